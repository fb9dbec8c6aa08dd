import { findClosestName, formatSuggestion } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { toAgentKey } from "../config/defaults";
import type { AgentSettings, Config } from "../config/schema";
import type { Subagent } from "../formats/items/subagent";
import { parseTier } from "../formats/model";
import { createRule, evaluatePermission } from "../formats/permissions/rules";
import type { Agent, HostAgent, HostCatalog } from "./agent";
import { getBuiltInAgents, ORCHESTRATOR, STEP_AGENT } from "./built-ins";
import { HIDE_HOST_TASK_RULE, NO_DELEGATION_RULES, WRITING_ACTIONS } from "./permissions";

const ESSENTIAL_AGENT_NAMES: string[] = [ORCHESTRATOR, STEP_AGENT];
/** A subagent registered under one of these names would replace a required agent, so its name gets a prefix. */
const RESERVED_AGENT_NAMES: string[] = [...ESSENTIAL_AGENT_NAMES, "build", "plan", "title", "summary", "compaction"];
const RESERVED_NAME_PREFIX = "opun-";
const COLORS = new Map<string, string>([
  ["red", "#e5484d"],
  ["orange", "#f76b15"],
  ["yellow", "#d6a400"],
  ["green", "#30a46c"],
  ["cyan", "#00a2c7"],
  ["blue", "#3e8bff"],
  ["purple", "#8e4ec6"],
  ["pink", "#d6409f"],
]);
const MAX_DESCRIBED_AGENTS = 40;
const MAX_DESCRIPTION_LENGTH = 240;

/**
 * Returns all enabled agents, with the config applied. Among agents with the same name, a custom agent overrides an
 * opun subagent, which overrides a built-in.
 */
export function buildAgentRegistry(config: Config, subagents: Subagent[]): Agent[] {
  const customAgents = config.custom_agents.map(({ name, ...settings }) => ({
    ...applyAgentSettings(createEmptyAgent(name, "custom"), settings),
    disabled: settings.disable,
  }));
  const userAgents = [...subagents.map(toAgent), ...customAgents].map((agent) =>
    RESERVED_AGENT_NAMES.includes(toAgentKey(agent.name))
      ? { ...agent, name: RESERVED_NAME_PREFIX + agent.name }
      : agent,
  );
  const byName = new Map<string, Agent & { disabled?: boolean }>(
    [...getBuiltInAgents(), ...userAgents].map((agent) => [toAgentKey(agent.name), agent]),
  );
  return [...byName.values()]
    .flatMap(({ disabled, ...agent }) =>
      isDisabled(agent.name, config, disabled) ? [] : applyAgentConfig(agent, config),
    )
    .map((agent) => ({
      ...agent,
      rules: [...agent.rules, ...(agent.coordinator ? [] : NO_DELEGATION_RULES), HIDE_HOST_TASK_RULE],
    }));
}

/**
 * Merges the host's agents into `agentRegistry`. `registeredAgents` are those that the host was given at start-up:
 * where the host's version differs, the difference comes from the user's OpenCode config, which wins.
 */
export function mergeHostAgents(
  agentRegistry: Agent[],
  catalog: HostCatalog,
  config: Config,
  registeredAgents: Agent[],
): Agent[] {
  const hostAgentsByName = new Map(catalog.agents.map((agent) => [agent.name, agent]));
  const registeredByName = new Map(registeredAgents.map((agent) => [agent.name, agent]));
  const pluginAgents = agentRegistry.flatMap((agent) => {
    const [hostAgent, registeredAgent] = [hostAgentsByName.get(agent.name), registeredByName.get(agent.name)];
    if (!hostAgent) return registeredAgent ? [] : agent;
    return registeredAgent ? applyHostOverrides(agent, hostAgent, registeredAgent) : agent;
  });
  const takenKeys = new Set([...agentRegistry, ...registeredAgents].map(({ name }) => toAgentKey(name)));
  const hostOnlyAgents = catalog.agents
    .filter(({ name, mode, native }) => mode !== "primary" && (!native || name === "general"))
    .filter(({ name }) => !takenKeys.has(toAgentKey(name)) && !isDisabled(name, config))
    .map((hostAgent) => {
      // The step agent does what the host's `general` does, with a shorter prompt, so `general` is hidden unless the
      // user changed its description.
      const isDefaultGeneralAgent = hostAgent.native && hostAgent.description.startsWith("General-purpose agent for");
      const agent = { ...createEmptyAgent(hostAgent.name, "host"), hidden: hostAgent.hidden || isDefaultGeneralAgent };
      return applyHostOverrides(applyAgentConfig(agent, config), hostAgent, agent);
    });
  return [...pluginAgents, ...hostOnlyAgents];
}

/**
 * Returns the enabled subagent named `name`, in any spelling. Throws a `UserError` with suggestions if there is none.
 */
export function requireSubagent(agentRegistry: Agent[], name: string): Agent {
  const subagents = agentRegistry.filter(({ mode }) => mode === "subagent");
  const key = toAgentKey(name);
  const match =
    subagents.find((agent) => agent.name === name) ??
    subagents.find(
      (agent) => toAgentKey(agent.name) === (RESERVED_AGENT_NAMES.includes(key) ? RESERVED_NAME_PREFIX + key : key),
    );
  if (match) return match;
  const names = getModelVisibleAgents(agentRegistry).map((agent) => agent.name);
  const choices = formatSuggestion("", names, MAX_DESCRIBED_AGENTS);
  const fix = findClosestName(name, names) ? `${formatSuggestion(name, names)} ${choices}` : choices;
  throw new UserError(`There is no enabled subagent "${toSingleLine(name)}". ${fix}`, "no-agent");
}

/**
 * Formats the list of subagents for the orchestrator's prompt. If there are too many, library subagents are omitted
 * first, because a tool can search for them.
 */
export function formatAgentListPrompt(agentRegistry: Agent[]): string {
  const agents = getModelVisibleAgents(agentRegistry);
  const orderedAgents = [
    ...agents.filter(({ source }) => source !== "opun"),
    ...agents.filter(({ source }) => source === "opun"),
  ];
  const lines = orderedAgents.slice(0, MAX_DESCRIBED_AGENTS).map(formatAgentLine);
  const omittedAgents = orderedAgents.slice(MAX_DESCRIBED_AGENTS);
  const unsearchableNames = omittedAgents.filter(({ source }) => source !== "opun").map(({ name }) => name);
  if (unsearchableNames.length > 0)
    lines.push(`Also: ${toSingleLine(unsearchableNames.join(", "), 10 * MAX_DESCRIPTION_LENGTH)}`);
  const searchableCount = omittedAgents.length - unsearchableNames.length;
  if (searchableCount > 0)
    lines.push(`${searchableCount} more: search them with \`opun_library\`, or use the agent \`auto\`.`);
  return ["## Subagents", "Read-only ones have no shell.", ...lines].join("\n");
}

function formatAgentLine(agent: Agent): string {
  const description = toSingleLine(agent.description || agent.capabilities.join(", "), MAX_DESCRIPTION_LENGTH);
  const rules = [createRule("*", "allow"), ...agent.rules];
  const isReadOnly = WRITING_ACTIONS.every((action) => evaluatePermission(rules, action, "*") === "deny");
  const traits = [description, isReadOnly && !/read-only/i.test(description) && "read-only"].filter(Boolean).join("; ");
  return traits ? `- ${agent.name}: ${traits}` : `- ${agent.name}`;
}

/**
 * Returns the subagents that are listed to a model. The step agent is hidden only from the host's lists and from
 * routing.
 */
function getModelVisibleAgents(agentRegistry: Agent[]): Agent[] {
  return [...agentRegistry.filter(({ name }) => name === STEP_AGENT), ...getSelectableSubagents(agentRegistry)];
}

/** Returns the non-hidden subagents, which are offered to users and to routing. */
export function getSelectableSubagents(agentRegistry: Agent[]): Agent[] {
  return agentRegistry.filter(({ mode, hidden }) => mode === "subagent" && !hidden);
}

function createEmptyAgent(name: string, source: Agent["source"]): Agent {
  const lists = { rules: [], fallback: [], capabilities: [], patterns: [] };
  return { ...lists, name, source, description: "", prompt: "", mode: "subagent", coordinator: false, priority: 0 };
}

function toAgent(subagent: Subagent): Agent {
  const { name, description, provider, model, capabilities, patterns, priority, strategy, tools, settings } = subagent;
  return {
    ...createEmptyAgent(name, "opun"),
    ...{ description, provider, model, capabilities, patterns, priority, strategy, tools },
    prompt: buildSubagentPrompt(subagent),
    rules: subagent.permission ?? [],
    retries: subagent.max_retries,
    answersInJson: subagent.output_format === "json",
    color: toHexColor(subagent.color),
    coordinator: subagent.type === "coordinator",
    mcpServers: subagent.mcp_servers,
    temperature: settings.temperature,
    maxTokens: settings.max_tokens,
    qualityMode: settings.quality_mode,
    timeout: settings.timeout,
  };
}

function buildSubagentPrompt({ name, description, system_prompt, output_format, output_path }: Subagent): string {
  return [
    system_prompt || `You are ${name}. ${description}`.trim(),
    output_format && `Give your final answer as ${output_format}.`,
    output_path && `Before you give your final answer, also write it to the file ${output_path}`,
  ]
    .filter(Boolean)
    .join("\n\n");
}

/** OpenCode's TUI fails to start if it cannot parse a colour. */
function toHexColor(color = ""): string | undefined {
  return /^#[0-9a-f]{6}$/i.test(color) ? color : COLORS.get(color.toLowerCase());
}

function isDisabled(name: string, config: Config, isDisabledByDefinition = false): boolean {
  const key = toAgentKey(name);
  return (
    !ESSENTIAL_AGENT_NAMES.includes(key) &&
    (config.disabled_agents.includes(key) || (config.agents.get(key)?.disable ?? isDisabledByDefinition))
  );
}

function applyAgentConfig(agent: Agent, config: Config): Agent {
  const key = toAgentKey(agent.name);
  const preset = config.preset === undefined ? undefined : config.presets.get(config.preset);
  const presetSettings = preset?.get(key) ?? (agent.mode === "subagent" ? preset?.get("*") : undefined);
  return resolveTierModel(
    applyAgentSettings(applyAgentSettings(agent, config.agents.get(key) ?? {}), presetSettings ?? {}),
    config,
  );
}

/**
 * Replaces `fast` or `strong` with the configured model. After an @mention the hosts run an agent themselves, and they
 * do not know tier names.
 */
function resolveTierModel(agent: Agent, config: Config): Agent {
  const tier = agent.provider ? undefined : parseTier(agent.model);
  return tier ? { ...agent, model: config.models[tier] } : agent;
}

function applyAgentSettings(agent: Agent, settings: AgentSettings): Agent {
  const {
    model,
    prompt = agent.prompt,
    prompt_append,
    rules = [],
    tools,
    mcp_servers,
    disable: _,
    ...otherSettings
  } = settings;
  // A permission that the user grants to a read-only built-in has no effect unless its tool is also on the allow-list.
  const grantedRules = rules.filter(({ effect }) => effect !== "deny" && agent.source === "built-in");
  return {
    ...agent,
    // A provider and a variant apply only to the model that they were specified with.
    ...(model && { model, provider: undefined, variant: undefined }),
    ...otherSettings,
    prompt: [prompt, prompt_append].filter(Boolean).join("\n\n"),
    rules: [...agent.rules, ...rules],
    tools: tools ?? (agent.tools && [...agent.tools, ...grantedRules.map(({ action }) => action)]),
    mcpServers: mcp_servers ?? agent.mcpServers,
  };
}

function applyHostOverrides(agent: Agent, hostAgent: HostAgent, registeredAgent: Agent): Agent {
  const model = hostAgent.model && `${hostAgent.model.provider}/${hostAgent.model.id}`;
  const hasModelOverride = model !== undefined && model.toLowerCase() !== registeredAgent.model?.toLowerCase();
  const variant = hostAgent.model?.variant;
  return {
    ...agent,
    ...(hostAgent.description &&
      hostAgent.description !== registeredAgent.description && { description: hostAgent.description }),
    ...(hasModelOverride && { model, provider: undefined, variant: undefined }),
    ...(variant && variant !== registeredAgent.variant && { variant }),
  };
}
