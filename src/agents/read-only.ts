// A read-only agent asks before it calls an MCP tool that may write. The hosts do not forward a server's tool
// annotations, so the tool name is the only evidence.
import { createRule, evaluatePermission, type PermissionRule } from "../formats/permissions/rules";
import type { Agent } from "./agent";
import { toMcpToolPrefix } from "./allow-lists";

/** Name patterns of read-only tools. The last two are Context7's; a plain `query` may run any SQL. */
const READ_TOOL_PATTERNS = [
  "get*",
  "list*",
  "read*",
  "search*",
  "find*",
  "fetch*",
  "lookup*",
  "web?search*",
  "resolve?library?id",
  "query?docs",
];

/** Patterns of write tools whose names begin like a read-only tool's, such as `search_and_replace`. */
const WRITE_TOOL_PATTERNS = ["*_and_*", "*-and-*", "*_or_*", "*-or-*", "*replace*", "*delete*"];

/** Whether `rules` deny editing files. */
export function isReadOnly(rules: PermissionRule[]): boolean {
  return evaluatePermission([createRule("*", "allow"), ...rules], "edit", "*") === "deny";
}

/**
 * Returns narrowing rules that ask before each tool of `servers` whose name does not look read-only. An allow rule in
 * `userRules` that names a server or one of its tools still applies.
 */
export function buildMcpWriteAskRules(servers: string[], userRules: PermissionRule[]): PermissionRule[] {
  // Shortest first, so that the rules for `git_hub` override those for `git`, whose patterns match its tools too.
  const prefixes = servers.map((server) => `${toMcpToolPrefix(server)}_`).sort((a, b) => a.length - b.length);
  return prefixes.flatMap((prefix) => [
    createRule(`${prefix}*`, "ask"),
    ...READ_TOOL_PATTERNS.map((name) => createRule(prefix + name, "allow")),
    ...WRITE_TOOL_PATTERNS.map((name) => createRule(prefix + name, "ask")),
    ...userRules.filter(({ action, effect }) => action.startsWith(prefix) && effect === "allow"),
  ]);
}

/** Returns the `servers` for which `rules` do not yet contain the rules of `buildMcpWriteAskRules`. */
export function findUnrestrictedServers(servers: string[], rules: PermissionRule[]): string[] {
  return servers.filter(
    (server) => !rules.some(({ action }) => action === `${toMcpToolPrefix(server)}_${WRITE_TOOL_PATTERNS[0]}`),
  );
}

/**
 * Returns the rules with which an agent is registered in a host. A read-only subagent also gets the MCP ask rules, so
 * that they apply when the host's own tool starts it.
 */
export function buildAgentRegistrationRules(
  agent: Pick<Agent, "mode" | "rules">,
  servers: string[],
  globalRules: PermissionRule[],
): PermissionRule[] {
  if (agent.mode !== "subagent" || !isReadOnly(agent.rules)) return agent.rules;
  return [...buildMcpWriteAskRules(servers, globalRules), ...agent.rules];
}
