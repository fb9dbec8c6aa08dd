// Converts Claude Code's tool lists to subagent restrictions. An entry with no exact equivalent is made stricter, never
// more permissive.
import { createRule, type PermissionRule } from "../permissions/rules";
import { normalizeActionName } from "../permissions/schema";

export interface ToolRestrictions {
  tools?: string[];
  servers: string[];
  rules: PermissionRule[];
  /** The entries that could not be converted exactly. */
  unsupportedEntries: string[];
}

/** The permission actions for each Claude Code tool. OpenCode files use the same tool names in lowercase. */
const ACTIONS_BY_TOOL = new Map<string, string[]>([
  ...["read", "edit", "bash", "grep", "webfetch", "websearch", "todowrite", "skill", "lsp", "question"].map(
    (action): [string, string[]] => [action, [action]],
  ),
  ["glob", ["glob", "list"]],
  ["ls", ["list"]],
  ["list", ["list"]],
  ["askuserquestion", ["question"]],
]);
/** These tools also write files or run commands, so denying one denies that action. Allowing one grants nothing. */
const DENY_ONLY_ACTIONS = new Map([
  ["notebookedit", "edit"],
  ["powershell", "bash"],
]);

interface ToolListEntry {
  raw: string;
  name: string;
  /** The text in parentheses after the name. */
  specifier?: string;
}

/** Converts a Claude Code list of allowed tools to a subagent's tools, MCP servers and permission rules. */
export function convertAllowedTools(list: string[]): ToolRestrictions {
  const entries = parseToolList(list);
  if (entries.some(({ name }) => name === "*")) return { servers: [], rules: [], unsupportedEntries: [] };
  const restrictions: ToolRestrictions = { servers: [], rules: [], unsupportedEntries: [] };
  const tools = new Set<string>();
  const commandRules: PermissionRule[] = [];
  for (const { raw, name, specifier } of entries) {
    const [server, tool] = parseMcpToolName(name);
    const actions = getToolActions(name);
    if (server && tool) tools.add(`${server}_${tool}`);
    else if (server) restrictions.servers.push(server);
    else if (actions && specifier === undefined) for (const action of actions) tools.add(action);
    else if (actions?.[0] === "bash" && specifier) commandRules.push(createCommandRule(specifier, "allow"));
    else restrictions.unsupportedEntries.push(raw);
  }
  if (commandRules.length > 0 && !tools.has("bash"))
    restrictions.rules.push(createRule("bash", "deny"), ...commandRules);
  // A subagent's tool list grants these two implicitly.
  if (!tools.has("read")) restrictions.rules.push(createRule("read", "deny"));
  if (tools.has("websearch") && !tools.has("webfetch")) restrictions.rules.push(createRule("webfetch", "deny"));
  // Always include "read", because an empty tool list would mean no restriction.
  return { ...restrictions, tools: [...new Set(["read", ...tools, ...(commandRules.length > 0 ? ["bash"] : [])])] };
}

/** Converts a Claude Code list of disallowed tools to `deny` rules. */
export function convertDeniedTools(list: string[]): Pick<ToolRestrictions, "rules" | "unsupportedEntries"> {
  const unsupportedEntries: string[] = [];
  const rules = parseToolList(list).flatMap(({ raw, name, specifier }): PermissionRule[] => {
    const [server, tool = "*"] = parseMcpToolName(name);
    if (server) return [createRule(`${server}_${tool}`, "deny")];
    const actions = getToolActions(name) ?? [DENY_ONLY_ACTIONS.get(name.toLowerCase()) ?? name.toLowerCase()];
    if (actions[0] === "bash" && specifier) return [createCommandRule(specifier, "deny")];
    if (specifier !== undefined) unsupportedEntries.push(raw);
    return actions.map((action) => createRule(action, "deny"));
  });
  return { rules, unsupportedEntries };
}

/**
 * Returns the permission actions that a Claude Code hook's `matcher` can match, or `["*"]` if they cannot be
 * determined.
 */
export function getHookedActions(matcher: unknown): string[] {
  const names = typeof matcher === "string" && /^[\w|, ]+$/.test(matcher) ? matcher.split(/[|, ]+/) : [];
  const actions = names.map((name) => getToolActions(name));
  return names.length > 0 && actions.every(Boolean) ? actions.flatMap((toolActions) => toolActions ?? []) : ["*"];
}

function getToolActions(name: string): string[] | undefined {
  return ACTIONS_BY_TOOL.get(normalizeActionName(name).toLowerCase());
}

/** Entries are separated by commas and whitespace, except inside parentheses. */
function parseToolList(list: string[]): ToolListEntry[] {
  const matches = list.flatMap((line) => [...line.matchAll(/([^\s,(]+)(?:\(((?:[^()]|\([^()]*\))*)\)|\((.*))?/g)]);
  return matches.map(([raw, name = "", closed, unclosed]) => {
    const specifier = (closed ?? unclosed)?.trim();
    return { raw, name, specifier: specifier === "*" ? undefined : specifier };
  });
}

/** Parses `mcp__server__tool`. A missing tool or `*` means the whole server. */
function parseMcpToolName(name: string): [server?: string, tool?: string] {
  const [, server, tool] = /^mcp__(.+?)(?:__(.+))?$/i.exec(name) ?? [];
  return [server, tool === "*" ? undefined : tool];
}

/** `git diff:*` is the legacy syntax for `git diff *`. */
function createCommandRule(specifier: string, effect: PermissionRule["effect"]): PermissionRule {
  return { action: "bash", resource: specifier.replace(/\s*:\*$/, " *"), effect };
}
