// Limits and permissions protect the user, so an invalid one must not be silently dropped like any other invalid key.

import { findClosestName } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import type { Diagnostic } from "../formats/diagnostic";
import { type PermissionRule, parsePermissionConfig } from "../formats/permissions/rules";
import {
  actionRulesSchema,
  normalizeActionName,
  PERMISSION_ACTIONS,
  permissionSchema,
} from "../formats/permissions/schema";
import { nameListSchema } from "../formats/schemas/fields";
import { validateSource } from "../formats/schemas/validate";
import {
  createErrorAt,
  createWarningAt,
  findKey,
  formatKeyPath,
  getChildNode,
  getKeys,
  isMap,
  type KeyPath,
  type SourceNode,
} from "../formats/source";
import { type AgentSettings, agentConfigSchema, configFileSchema, customAgentSchema, limitsSchema } from "./schema";

const SAFETY_KEYS: string[] = ["limits", "permission"];
const TOOL_LIST_KEYS: string[] = ["tools", "allowed_tools", "disallowed_tools", "mcp_servers"];

/** Whether a key in `path`, or anywhere in `value`, is `limits` or `permission`, or a near misspelling of either. */
export function containsSafetySetting(path: KeyPath, value: unknown): boolean {
  if (path.some((key) => findClosestName(String(key), SAFETY_KEYS))) return true;
  return (
    typeof value === "object" && Object.entries(value ?? {}).some(([key, item]) => containsSafetySetting([key], item))
  );
}

/**
 * Returns diagnostics for the limits and permissions in a config file that are invalid or misplaced, and therefore
 * cannot be applied.
 */
export function findUnappliedSafetySettings(file: SourceNode): Diagnostic[] {
  const limits = getChildNode(file, ["limits"]);
  const agentPaths = listChildPaths(file, ["agents"]).filter((path) => isMap(getChildNode(file, path).value));
  const ignoredPaths = [
    ...listUnknownPaths(file, [], configFileSchema.shape),
    ...agentPaths.flatMap((path) => listUnknownPaths(file, path, agentConfigSchema.shape)),
    ...listCustomAgentPaths(file).flatMap((path) => listUnknownPaths(file, path, customAgentSchema.shape)),
    ...listChildPaths(file, ["presets"]).flatMap((preset) =>
      listChildPaths(file, preset).flatMap((path) => listChildPaths(file, path)),
    ),
    ...(isMap(getChildNode(file, ["agents"]).value) ? [] : [["agents"]]),
  ];
  const misplacedPaths = ignoredPaths.filter((path) => {
    const isLimit = path.length === 1 && findKey(limitsSchema.shape, String(path[0])) !== undefined;
    const isToolList = path.length === 3 && findClosestName(String(path[2]), TOOL_LIST_KEYS) !== undefined;
    return isLimit || isToolList || containsSafetySetting(path.slice(-1), getChildNode(file, path).value);
  });
  return [
    ...((limits.value ?? undefined) === undefined ? [] : validateSource(limitsSchema, limits).diagnostics),
    ...misplacedPaths.map((path) =>
      createErrorAt(
        file,
        path,
        `"${toSingleLine(formatKeyPath(path))}" seems to set a limit or a permission, but is ignored at this position.`,
        'Write limits under "limits", and permissions under "agents.NAME.permission", "tools" or "mcp_servers".',
      ),
    ),
  ];
}

/**
 * Returns the key path of each `custom_agents` entry in a config file, or the path of the key itself if its value is
 * not a list.
 */
export function listCustomAgentPaths(file: SourceNode): KeyPath[] {
  const { value } = getChildNode(file, ["custom_agents"]);
  return Array.isArray(value) ? value.map((_, index) => ["custom_agents", index]) : [["custom_agents"]];
}

/**
 * Reads an agent's permission rules and allow-lists from its config. Any invalid value denies; the file's schema
 * validation reports it.
 */
export function readAgentRestrictions(agent: SourceNode): { restrictions: AgentSettings; diagnostics: Diagnostic[] } {
  const diagnostics: Diagnostic[] = [];
  const restrictions: AgentSettings = {};
  for (const key of ["tools", "mcp_servers"] as const) {
    const list = getChildNode(agent, [key]);
    if (list.value !== undefined && list.value !== null && !validateSource(nameListSchema, list).value)
      restrictions[key] = [];
  }
  const permissionSource = getChildNode(agent, ["permission"]);
  if (isMap(permissionSource.value)) {
    restrictions.rules = Object.keys(permissionSource.value).flatMap((key) => {
      const entry = getChildNode(permissionSource, [key]);
      if (entry.value === null) return [];
      const rules = buildActionRules(normalizeActionName(key), validateSource(actionRulesSchema, entry).value);
      // An unknown name may be an MCP tool or a user-defined tool, so only a near match that restricts counts as a
      // typo.
      const intendedAction =
        PERMISSION_ACTIONS.includes(normalizeActionName(key)) || /[*?]/.test(key)
          ? undefined
          : findClosestName(key, PERMISSION_ACTIONS);
      if (intendedAction === undefined || rules.every(({ effect }) => effect === "allow")) return rules;
      const cause = `"${toSingleLine(key)}" is not one of OpenCode's permissions, so "${intendedAction}" is denied to be safe.`;
      diagnostics.push(createWarningAt(permissionSource, [key], cause, `Did you mean "${intendedAction}"?`));
      return [...rules, ...buildActionRules(intendedAction, "deny")];
    });
  } else if (permissionSource.value !== undefined && permissionSource.value !== null) {
    const { value } = validateSource(permissionSchema, permissionSource);
    restrictions.rules = buildActionRules("*", typeof value === "string" ? value : "deny");
  }
  return { restrictions, diagnostics };
}

function buildActionRules(
  action: string,
  effects: PermissionRule["effect"] | Record<string, PermissionRule["effect"]> = "deny",
): PermissionRule[] {
  return parsePermissionConfig({ [action]: effects });
}

function listChildPaths(file: SourceNode, path: KeyPath): KeyPath[] {
  return getKeys(getChildNode(file, path).value).map((key) => [...path, key]);
}

function listUnknownPaths(file: SourceNode, path: KeyPath, schemaShape: object): KeyPath[] {
  return listChildPaths(file, path).filter((child) => findKey(schemaShape, String(child.at(-1))) === undefined);
}
