// Adds the plugin's agents, commands and MCP servers to the user's merged config.
import type { AgentConfig, Config, McpLocalConfig, PermissionConfig, PermissionRuleConfig } from "@opencode-ai/sdk/v2";
import { buildAgentRegistrationRules } from "../../agents/read-only";
import {
  evaluatePermission,
  matchesRulePattern,
  narrowRules,
  type PermissionEffect,
  type PermissionRule,
  parsePermissionConfig,
} from "../../formats/permissions/rules";
import { type AgentDefinition, CONFIRM_ACTION, type Plugin } from "../plugin";

/**
 * The host runs any !`command` in a template's arguments without asking. A placeholder index that no argument reaches
 * keeps the arguments out of the template; the plugin reads them from the hook instead.
 */
export const COMMAND_TEMPLATE = "$999999999";

/** In the config's schema, these actions take a single effect and no patterns. */
const ACTIONS_WITHOUT_PATTERNS: string[] = ["todowrite", "question", "webfetch", "websearch", "doom_loop"];

/** The rules that the host inserts before the user's rules in every agent. */
const HOST_DEFAULT_RULES: PermissionRule[] = parsePermissionConfig({
  "*": "allow",
  doom_loop: "ask",
  external_directory: "ask",
  question: "deny",
  plan_enter: "deny",
  plan_exit: "deny",
  read: { "*": "allow", "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow" },
});

/**
 * Adds the plugin's agents, commands and MCP servers to `config` in place, and returns the names of the agents whose
 * model comes from the plugin's config. Replaces top-level keys only, since the host shares nested objects between
 * projects.
 */
export function registerPluginInConfig(config: Config, plugin: Plugin): Set<string> {
  const globalRules = parsePermissionConfig(config.permission);
  const agents = new Map(Object.entries(config.agent ?? {}));
  const serverNames = [...new Set([...Object.keys(config.mcp ?? {}), ...plugin.mcpServers.map(({ name }) => name)])];
  const agentsWithPluginModel = new Set<string>();
  for (const definition of plugin.agents) {
    const userAgentConfig = agents.get(definition.name) ?? {};
    // The plugin's `explore` is merged with the host's, which has no MCP tools. An `ask` rule would enable them.
    const rules = buildAgentRegistrationRules(
      definition,
      definition.name === "explore" ? [] : serverNames,
      globalRules,
    );
    const agent = mergeAgentConfig({ ...definition, rules }, userAgentConfig, globalRules);
    if (agent.model && !userAgentConfig.model) agentsWithPluginModel.add(definition.name);
    agents.set(definition.name, agent);
  }
  config.permission = addConfirmationRule(config.permission);
  config.agent = Object.fromEntries(
    [...agents].map(([name, agent]) => [name, { ...agent, permission: addConfirmationRule(agent?.permission) }]),
  );
  const defaultAgentConfig = agents.get(plugin.defaultAgent);
  if (
    defaultAgentConfig &&
    !defaultAgentConfig.disable &&
    !defaultAgentConfig.hidden &&
    defaultAgentConfig.mode !== "subagent"
  )
    config.default_agent ??= plugin.defaultAgent;

  const commands = plugin.commands.map(({ name, description }) => [
    name,
    { description, template: COMMAND_TEMPLATE, subtask: false },
  ]);
  config.command = { ...Object.fromEntries(commands), ...config.command };

  const servers = new Map(Object.entries((config.mcp ?? {}) as Record<string, Partial<McpLocalConfig>>));
  for (const { name, command, environment } of plugin.mcpServers) {
    const userServerConfig = servers.get(name) ?? {};
    // A definition without a command only adds environment variables to the user's own local server.
    if ("url" in userServerConfig || (command.length === 0 && !userServerConfig.command)) continue;
    servers.set(name, {
      type: "local",
      command,
      ...userServerConfig,
      environment: { ...environment, ...userServerConfig.environment },
    });
  }
  config.mcp = Object.fromEntries(servers) as Config["mcp"];
  return agentsWithPluginModel;
}

function mergeAgentConfig(
  definition: AgentDefinition,
  userAgentConfig: AgentConfig,
  globalRules: PermissionRule[],
): AgentConfig {
  const { description, prompt, mode, hidden, color, model, variant, temperature } = definition;
  // By default the host allows the `question` tool only for its built-in primary agents.
  const questionRule: PermissionRule = { action: "question", resource: "*", effect: "allow" };
  const grantedRules =
    mode === "primary"
      ? [{ ...questionRule, effect: evaluatePermission([questionRule, ...globalRules], "question", "*") }]
      : [];
  const pluginRules = [
    ...grantedRules,
    ...narrowRules([...HOST_DEFAULT_RULES, ...grantedRules, ...globalRules], definition.rules),
  ];
  return {
    description,
    mode,
    hidden,
    color,
    temperature,
    // A variant is valid only with the model that it was configured for.
    ...(!userAgentConfig.model && { model: model?.includes("/") ? model : undefined, variant }),
    ...Object.fromEntries(Object.entries(userAgentConfig).filter(([, value]) => value !== undefined)),
    prompt: userAgentConfig.prompt || prompt,
    permission: toPermissionConfig([...pluginRules, ...parsePermissionConfig(userAgentConfig.permission)]),
  };
}

/** Appends an `ask` rule for `CONFIRM_ACTION`, which matches that action with or without trailing text. */
function addConfirmationRule(permission: PermissionConfig | undefined): PermissionConfig {
  return { ...toPermissionObject(permission), [`${CONFIRM_ACTION} *`]: "ask" };
}

function toPermissionObject(permission: PermissionConfig = {}): Exclude<PermissionConfig, string> {
  return typeof permission === "string" ? { "*": permission } : permission;
}

/**
 * A config lists each action once, so an action's rules are grouped at the index of its last rule. Wildcard rules that
 * lie between them are copied into the group, to keep their precedence.
 */
function toPermissionConfig(rules: PermissionRule[]): PermissionConfig {
  const actions = new Map<string, Map<string, PermissionEffect>>();
  rules.forEach(({ action }, lastIndex) => {
    if (rules.findLastIndex((rule) => rule.action === action) !== lastIndex) return;
    const firstIndex = rules.findIndex((rule) => rule.action === action);
    const resources = new Map<string, PermissionEffect>();
    for (const rule of rules.slice(firstIndex, lastIndex + 1)) {
      if (!matchesRulePattern(rule.action, action)) continue;
      resources.delete(rule.resource);
      resources.set(rule.resource, rule.effect);
    }
    actions.set(action, resources);
  });
  return Object.fromEntries([...actions].map(([action, resources]) => toPermissionEntry(action, resources)));
}

/**
 * The TUI does not start if the config violates the schema. The key `name *` also matches `name`, and accepts patterns.
 */
function toPermissionEntry(action: string, resources: Map<string, PermissionEffect>): [string, PermissionRuleConfig] {
  const wildcardEffect = resources.size === 1 && resources.get("*");
  if (wildcardEffect) return [action, wildcardEffect];
  return [ACTIONS_WITHOUT_PATTERNS.includes(action) ? `${action} *` : action, Object.fromEntries(resources)];
}
