import {
  createRule,
  evaluatePermission,
  findMatchingRule,
  matchesRulePattern,
  narrowRules,
  type PermissionEffect,
  type PermissionRule,
  removeShadowedRules,
} from "../formats/permissions/rules";
import type { Agent } from "./agent";
import { type AllowLists, buildAllowListRules } from "./allow-lists";
import { buildMcpWriteAskRules, findUnrestrictedServers, isReadOnly } from "./read-only";

export const PLUGIN_TOOL_NAMES: string[] = [
  "background_task",
  "background_output",
  "background_cancel",
  "workflow_run",
  "opun_library",
  "manifest_install",
];

export const WRITING_ACTIONS: string[] = ["edit", "bash"];

/**
 * Hides the host's own delegation tool. The hosts match the pattern `task *` against the action `task`. With this
 * spelling, the rule can neither be mistaken for one of the user's `task` rules nor overwrite one.
 */
export const HIDE_HOST_TASK_RULE: PermissionRule = createDenyRule("task *");
export const READ_ONLY_RULES: PermissionRule[] = WRITING_ACTIONS.map(createDenyRule);
export const NO_DELEGATION_RULES: PermissionRule[] = PLUGIN_TOOL_NAMES.map(createDenyRule);

/**
 * OpenCode 2.x's tool for calling MCP servers, and its built-in tools in that mode. Without it, other plugins' tools
 * are offered directly.
 */
const CODE_MODE_TOOLS = ["execute", "opencode_models", "opencode_list_mcp_resources", "opencode_read_mcp_resource"];

/** `tools` and `mcpServers` are a step's allow-lists. They apply in addition to the child agent's own. */
export interface ChildPermissionContext extends AllowLists {
  child: Agent;
  /** The effective rules of the host's agent that will run the child. */
  childHostRules: PermissionRule[];
  parentSessionRules: PermissionRule[];
  parentAgentRules: PermissionRule[];
  /** `Catalog.mcpServers` */
  hostServers: string[];
  /** Whether the child is a coordinator that is below the nesting limit. */
  mayDelegate: boolean;
}

/**
 * Returns the complete permission rules for a child session. Session rules override the agent's rules in both
 * directions, so each is narrowed to what the agent may do.
 */
export function buildChildSessionRules(context: ChildPermissionContext): PermissionRule[] {
  const { child, childHostRules, parentSessionRules, hostServers, mayDelegate } = context;
  const inheritedLayers = [
    // Repeated, because on OpenCode 2.x the user's global allow rules come after an agent's deny rules and override
    // them.
    child.rules,
    parentSessionRules,
    isExplicitDelegate(context) ? [] : selectWriteRules(context.parentAgentRules),
  ];
  const servers = inheritedLayers.some(isReadOnly) ? findUnrestrictedServers(hostServers, childHostRules) : [];
  const layers = [
    ...inheritedLayers,
    buildMcpWriteAskRules(servers, [...childHostRules, ...child.rules]),
    ...buildAllowListRules([child, context], hostServers, mayDelegate ? [...PLUGIN_TOOL_NAMES, "task"] : []),
    mayDelegate ? [] : NO_DELEGATION_RULES,
  ];
  const baseRules = omitHideHostTaskRule(childHostRules);
  let rules: PermissionRule[] = [];
  for (const layer of layers)
    rules = removeShadowedRules([...rules, ...narrowRules([...baseRules, ...rules], omitHideHostTaskRule(layer))]);
  return [...rules, HIDE_HOST_TASK_RULE];
}

/**
 * Returns deny rules for the tools that a plain step does not need, because each offered tool costs tokens in every
 * call. Empty if the step or its agent has a tool allow-list.
 */
export function buildUnusedToolDenyRules(
  { tools, child, hostServers }: ChildPermissionContext,
  deniesQuestions: boolean,
): PermissionRule[] {
  if (tools ?? child.tools) return [];
  return [
    "todowrite",
    ...(deniesQuestions ? ["question"] : []),
    ...(hostServers.length === 0 ? CODE_MODE_TOOLS : []),
  ].map(createDenyRule);
}

/**
 * Returns the rules for the commands and reads that a user-defined tool performs. Tool allow-lists are ignored: they
 * decide which tools may be called, not whether those tools may use the shell.
 */
export function buildUserToolRules(context: ChildPermissionContext): PermissionRule[] {
  return buildChildSessionRules({ ...context, tools: undefined, child: { ...context.child, tools: undefined } });
}

/**
 * Evaluates the user's `task` rules for starting the agent `agentName`. `rules` are those of the caller's agent,
 * followed by those of its session.
 */
export function evaluateDelegationPermission(rules: PermissionRule[], agentName: string): PermissionEffect {
  return evaluatePermission([createRule("task", "allow"), ...omitHideHostTaskRule(rules)], "task", agentName);
}

/**
 * Whether the parent agent has its own `task` rule that allows the child by name. If so, a read-only parent's
 * restrictions are not inherited. Otherwise, as with Plan, they are.
 */
function isExplicitDelegate({ child, parentAgentRules, childHostRules }: ChildPermissionContext): boolean {
  const rule = findMatchingRule(omitHideHostTaskRule(parentAgentRules), "task", child.name);
  if (rule?.action !== "task" || rule.effect !== "allow" || !/[^*?]/.test(rule.resource)) return false;
  // The hosts copy the user's global rules into every agent's list, so a rule that the child also has is not the
  // parent's own.
  const countMatchingRules = (rules: PermissionRule[]): number =>
    rules.filter(
      (otherRule) =>
        otherRule.action === "task" && otherRule.resource === rule.resource && otherRule.effect === "allow",
    ).length;
  return countMatchingRules(parentAgentRules) > countMatchingRules(childHostRules);
}

function selectWriteRules(rules: PermissionRule[]): PermissionRule[] {
  return WRITING_ACTIONS.flatMap((action) =>
    removeShadowedRules(
      rules.filter((rule) => matchesRulePattern(rule.action, action)).map((rule) => ({ ...rule, action })),
    ),
  );
}

function omitHideHostTaskRule(rules: PermissionRule[]): PermissionRule[] {
  return rules.filter((rule) => rule.action !== HIDE_HOST_TASK_RULE.action);
}

function createDenyRule(action: string): PermissionRule {
  return createRule(action, "deny");
}
