// Converts a Claude Code or OpenCode agent in Markdown to a subagent.
import * as z from "zod";
import { findClosestName } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import type { Diagnostic } from "../diagnostic";
import { parseSubagent, type Subagent } from "../items/subagent";
import { createRule, type PermissionRule, parsePermissionConfig } from "../permissions/rules";
import { normalizeActionName, permissionSchema, ruleListSchema } from "../permissions/schema";
import { itemNameSchema, nameListSchema, temperatureSchema, trimmedStringSchema } from "../schemas/fields";
import {
  createErrorAt,
  createWarningAt,
  findKey,
  getChildNode,
  getKeys,
  isMap,
  type ParseResult,
  type SourceNode,
} from "../source";
import type { MarkdownDocument } from "../yaml/front-matter";
import { convertAllowedTools, convertDeniedTools, getHookedActions, type ToolRestrictions } from "./claude-tools";
import { validateKnownKeys } from "./known-keys";
import { createUnsupportedKeyWarning, getUnsupportedKeyWarnings } from "./unsupported-keys";

const toolListSchema = z.array(z.string());

const foreignAgentSchema = z.object({
  name: itemNameSchema.optional(),
  description: z.string().optional(),
  model: trimmedStringSchema.optional(),
  temperature: temperatureSchema.optional(),
  color: trimmedStringSchema.optional(),
  category: trimmedStringSchema.optional(),
  tags: nameListSchema.optional(),
  version: z.unknown().optional(),
  author: z.unknown().optional(),
  // Claude Code uses a list of names, and OpenCode a boolean for each tool.
  tools: z.union([z.record(z.string(), z.boolean()), toolListSchema]).optional(),
  allowed_tools: toolListSchema.optional(),
  disallowed_tools: toolListSchema.default([]),
  permission_mode: trimmedStringSchema.toLowerCase().optional(),
  permission: permissionSchema.optional(),
  permissions: z.union([ruleListSchema, permissionSchema]).optional(),
  mode: trimmedStringSchema.toLowerCase().optional(),
  hidden: z.boolean().optional(),
  disable: z.boolean().optional(),
  disabled: z.boolean().optional(),
});

type ForeignAgentFields = z.output<typeof foreignAgentSchema>;

const TURN_LIMIT_HINT = 'Limit it with "timeout".';
const UNSUPPORTED_KEY_HINTS = {
  ...{ max_turns: TURN_LIMIT_HINT, max_steps: TURN_LIMIT_HINT, steps: TURN_LIMIT_HINT },
  hooks: "Whatever a PreToolUse hook checked now asks first.",
  skills: 'Name a skill in a workflow step, with "skill".',
  isolation: 'Ask for "isolate" on the task or the step.',
  mcp_servers: "Add the servers to OpenCode.",
  variant: "Set it under agents in the config.",
};

/**
 * Converts a Claude Code or OpenCode agent file to a `Subagent`, with a warning for each setting that has no
 * equivalent.
 */
export function parseForeignAgent({ frontMatter, body }: MarkdownDocument, defaultName: string): ParseResult<Subagent> {
  const { value: fields, diagnostics } = validateKnownKeys(foreignAgentSchema, frontMatter);
  if (!fields) return { diagnostics };
  const [misspellingError] = findMisspelledRestrictions(frontMatter);
  if (misspellingError) return { diagnostics: [misspellingError] };
  if (fields.disable || fields.disabled) {
    const key = fields.disable ? "disable" : "disabled";
    return {
      diagnostics: [createErrorAt(frontMatter, [key], "This agent is turned off.", `Remove "${key}" to use it.`)],
    };
  }
  const restrictions = getRestrictions(fields, frontMatter);
  const { name, description, model, category, tags, color } = fields;
  const subagentData = {
    ...{ name, description, model, category, tags },
    system_prompt: body.trim() || undefined,
    strategy: fields.hidden ? "explicit" : undefined,
    tools: restrictions.tools,
    mcp_servers: restrictions.servers,
    permission: restrictions.rules,
    settings: { temperature: fields.temperature },
    metadata: { color },
  };
  const result = parseSubagent(
    { value: JSON.parse(JSON.stringify(subagentData)), locate: frontMatter.locate },
    defaultName,
  );
  const warnings = [
    ...getUnsupportedKeyWarnings(frontMatter, [], Object.keys(foreignAgentSchema.shape), UNSUPPORTED_KEY_HINTS),
    ...getModeWarnings(fields, frontMatter),
  ];
  return {
    value: result.value,
    diagnostics: [...diagnostics, ...result.diagnostics, ...restrictions.warnings, ...warnings],
  };
}

/**
 * Ignoring a misspelled restriction would give the agent more permissions than its author intended, so each one is an
 * error.
 */
function findMisspelledRestrictions(head: SourceNode): Diagnostic[] {
  const restrictionKeys = ["tools", "disallowedTools", "permission", "permissionMode"];
  return getKeys(head.value).flatMap((key) => {
    const suggestion =
      findKey(foreignAgentSchema.shape, key) === undefined ? findClosestName(key, restrictionKeys) : undefined;
    return suggestion
      ? createErrorAt(
          head,
          [key],
          `"${toSingleLine(key)}" seems to limit the agent, but is not read.`,
          `Write "${suggestion}".`,
        )
      : [];
  });
}

function getRestrictions(
  fields: ForeignAgentFields,
  head: SourceNode,
): Omit<ToolRestrictions, "unsupportedEntries"> & { warnings: Diagnostic[] } {
  const toolNames = Array.isArray(fields.tools) ? fields.tools : fields.allowed_tools;
  const allowed = convertAllowedTools(toolNames ?? ["*"]);
  const denied = convertDeniedTools(fields.disallowed_tools);
  const explicitRules = [fields.permission, fields.permissions].flatMap((permissionConfig) =>
    Array.isArray(permissionConfig) ? permissionConfig : parsePermissionConfig(permissionConfig),
  );
  // Hook rules come first, so that they cannot weaken a later `deny` to `ask`. A later `allow` of a hooked action
  // becomes `ask`.
  const hookRules = getHookRules(head);
  const isHooked = ({ action }: PermissionRule): boolean =>
    hookRules.some((rule) => rule.action === action || rule.action === "*");
  const allowListRules = allowed.rules.map(
    (rule): PermissionRule => (rule.effect === "allow" && isHooked(rule) ? { ...rule, effect: "ask" } : rule),
  );
  const planModeRules =
    fields.permission_mode === "plan" ? [createRule("edit", "deny"), createRule("bash", "deny")] : [];
  const rules = [
    ...hookRules,
    ...getToolSwitchRules(fields.tools),
    ...explicitRules,
    ...allowListRules,
    ...denied.rules,
    ...planModeRules,
  ];
  const createWarnings = (key: string, entries: string[], cause: string): Diagnostic[] =>
    entries.length > 0 ? [createWarningAt(head, [key], `${cause}: ${toSingleLine(entries.join(", "), 300)}.`, "")] : [];
  const warnings = [
    ...createWarnings(
      "tools",
      allowed.unsupportedEntries,
      "These tools are not carried over, so the agent goes without them",
    ),
    ...createWarnings(
      "disallowedTools",
      denied.unsupportedEntries,
      "These cannot be denied in part, so each tool is denied whole",
    ),
  ];
  return { tools: allowed.tools, servers: allowed.servers, rules, warnings };
}

/** `write`, `edit` and `patch` map to one permission, which is denied if any of them is disabled. */
function getToolSwitchRules(tools: ForeignAgentFields["tools"]): PermissionRule[] {
  const switches = Object.entries(isMap(tools) ? tools : {}).map(([tool, isEnabled]) => ({
    action: normalizeActionName(tool),
    isEnabled,
  }));
  const isDisabled = (action: string): boolean =>
    switches.some((toolSwitch) => toolSwitch.action === action && !toolSwitch.isEnabled);
  return switches.map(({ action }) => createRule(action, isDisabled(action) ? "deny" : "allow"));
}

/**
 * A PreToolUse hook may be the agent's only safeguard, so the actions that it matches require the user's approval
 * instead.
 */
function getHookRules(head: SourceNode): PermissionRule[] {
  const hooks = [getChildNode(head, ["hooks", "PreToolUse"]).value ?? []].flat();
  const actions = hooks.flatMap((hook) => getHookedActions(isMap(hook) ? hook.matcher : undefined));
  return [...new Set(actions)].map((action) => createRule(action, "ask"));
}

function getModeWarnings(
  { mode, permission_mode: permissionMode }: ForeignAgentFields,
  head: SourceNode,
): Diagnostic[] {
  const isPermissive = permissionMode !== undefined && !["plan", "default"].includes(permissionMode);
  return [
    ...(mode === "primary"
      ? [createUnsupportedKeyWarning(head, ["mode"], "It is a subagent here, not an agent to chat with.")]
      : []),
    ...(isPermissive
      ? [createUnsupportedKeyWarning(head, ["permissionMode"], "Your OpenCode permissions decide what needs asking.")]
      : []),
  ];
}
