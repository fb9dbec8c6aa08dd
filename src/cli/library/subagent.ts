// `opun subagent list|info|create|delete`
import type { Agent } from "../../agents/agent";
import {
  buildAgentRegistry,
  getSelectableSubagents,
  mergeHostAgents,
  requireSubagent,
} from "../../agents/agent-registry";
import { getBuiltInAgents } from "../../agents/built-ins";
import { type HostAgentDefinition, readHostAgentDefinitions } from "../../agents/host-files";
import { HIDE_HOST_TASK_RULE, PLUGIN_TOOL_NAMES } from "../../agents/permissions";
import { UserError } from "../../base/user-error";
import { loadConfig } from "../../config/load";
import { createDraftFromData, readDraftsFromFile } from "../../library/drafts";
import { findLibraryEntry, getLibrarySubagents, type Library } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { promptSelect, promptText } from "../terminal/prompts";
import {
  formatTable,
  getCurrentDirectories,
  isInteractive,
  type JsonOption,
  printJson,
  printStdout,
  UsageError,
} from "../terminal/terminal";
import { type ItemOptions, runDeleteCommand, saveDrafts } from "./items";
import { printLibraryErrorSummary } from "./list";

interface CreateOptions extends Omit<ItemOptions, "prompt"> {
  provider?: string;
  model?: string;
  capabilities?: string[];
  strategy?: string;
  description?: string;
  prompt?: string;
}

/** Implements `opun subagent list`: prints each available subagent with its source and model. */
export async function listSubagents({ json }: JsonOption): Promise<void> {
  const { agentRegistry, library } = await loadAgentRegistry();
  const agents = getSelectableSubagents(agentRegistry);
  const rows = agents.map((agent) => [agent.name, agent.source, formatAgentModel(agent), agent.description]);
  if (json) printJson(agents.map(({ prompt: _, rules: __, ...agent }) => agent));
  else printStdout(formatTable([["NAME", "FROM", "MODEL", "DESCRIPTION"], ...rows]));
  printLibraryErrorSummary(library);
}

/** Implements `opun subagent info`: prints a subagent's settings and system prompt. */
export async function showSubagent(name: string | undefined, { json }: JsonOption): Promise<void> {
  const { agentRegistry, library, hostAgents } = await loadAgentRegistry();
  const agentName = name ?? (await promptForSubagentName());
  let registeredAgent: Agent;
  try {
    registeredAgent = requireSubagent(agentRegistry, agentName);
  } catch (error) {
    // An agent that another plugin defines is in no file, so only OpenCode knows it.
    return (await import("./host-subagent")).showHostSubagent(agentName, error, { json });
  }
  const hostDefinition =
    registeredAgent.source === "host"
      ? hostAgents.find((hostAgent) => hostAgent.name === registeredAgent.name)
      : undefined;
  const agent = { ...registeredAgent, prompt: hostDefinition?.prompt ?? registeredAgent.prompt };
  const file = agent.source === "opun" ? findLibraryEntry(library, "subagent", agent.name)?.file : hostDefinition?.file;
  if (json) return printJson({ ...agent, file });
  const fields = {
    name: agent.name,
    from: file ?? agent.source,
    description: agent.description,
    model: formatAgentModel(agent),
    variant: agent.variant,
    fallback: agent.fallback,
    strategy: agent.strategy,
    capabilities: agent.capabilities,
    patterns: agent.patterns,
    priority: agent.priority || undefined,
    tools: agent.tools,
    mcp_servers: agent.mcpServers,
    permission: formatPermissionRules(agent),
    temperature: agent.temperature,
    max_tokens: agent.maxTokens,
    timeout: agent.timeout,
    type: agent.coordinator ? "coordinator" : undefined,
  };
  const lines = Object.entries(fields).flatMap(([key, value]) => {
    const text = Array.isArray(value) ? value.join(", ") : String(value ?? "");
    return text ? `${`${key}:`.padEnd(14)}${text}` : [];
  });
  printStdout([...lines, "", agent.prompt.trimEnd()].join("\n"));
}

/**
 * Implements `opun subagent create`: saves a subagent that is defined by `file`, by flags or by interactive prompts.
 */
export async function createSubagent(file: string | undefined, options: CreateOptions): Promise<void> {
  const { name, project, force, prompt: system_prompt, ...otherOptions } = options;
  const definition = { ...otherOptions, ...(system_prompt && { system_prompt }) };
  if (file !== undefined && Object.keys(definition).length > 0)
    throw new UsageError("With a file, only --name, --project and --force apply. Put the other settings in the file.");
  const drafts =
    file === undefined
      ? [
          createDraftFromData(
            "subagent",
            name === undefined ? await promptForSubagentDefinition(definition) : { name, ...definition },
          ),
        ]
      : readDraftsFromFile(file, { kind: "subagent", name });
  await saveDrafts(drafts, { project, force });
}

/**
 * Implements `opun subagent delete`: deletes one of the user's subagents, asking for confirmation on a terminal.
 * A script without `--force` leaves a backup.
 */
export async function deleteSubagent(name: string | undefined, options: ItemOptions): Promise<void> {
  const isBuiltIn = getBuiltInAgents().some((agent) => agent.name === name);
  if (name && isBuiltIn && !findLibraryEntry(await loadLibrary(getCurrentDirectories()), "subagent", name))
    throw new UserError(`"${name}" is a built-in agent. To turn it off, add it to "disabled_agents" in the config.`);
  // The original opun CLI has no --force flag here, so its users' scripts pass none.
  return runDeleteCommand(["subagent"], { ...options, name, usesBackup: !isInteractive() });
}

/** Prompts the user to select an available subagent and returns its name. */
export async function promptForSubagentName(): Promise<string> {
  const choices = getSelectableSubagents((await loadAgentRegistry()).agentRegistry).map(({ name, description }) => ({
    value: name,
    hint: description,
  }));
  return promptSelect(
    { message: "Which subagent?", nonInteractiveError: 'Name a subagent. "opun subagent list" shows them.' },
    choices,
  );
}

async function promptForSubagentDefinition(flagValues: Record<string, unknown>): Promise<Record<string, unknown>> {
  const nonInteractiveError = "Give a subagent file, or define the subagent with flags, starting with --name NAME.";
  const definition: Record<string, unknown> = {
    name: (await promptText({ message: "Name", nonInteractiveError })).trim(),
    ...flagValues,
  };
  const questions = {
    description: "When should it be used?",
    provider: "Provider: claude, gemini, qwen or one of OpenCode's (Enter: the session's)",
    model: "Model (Enter: the usual one)",
    capabilities: "Capabilities, with commas between (Enter: none)",
    system_prompt: "System prompt (Enter: its description)",
  };
  for (const [key, message] of Object.entries(questions).filter(([key]) => !(key in flagValues))) {
    const answer = (await promptText({ message, nonInteractiveError, optional: true })).trim();
    if (answer)
      definition[key] =
        key === "capabilities" ? answer.split(",").flatMap((capability) => capability.trim() || []) : answer;
  }
  definition.strategy ??= await promptSelect({ message: "May tasks be routed to it?", nonInteractiveError }, [
    { value: "automatic", hint: "when it fits best" },
    { value: "proactive", hint: "whenever it matches" },
    { value: "explicit", hint: "only by name" },
  ]);
  return definition;
}

async function loadAgentRegistry(): Promise<{
  agentRegistry: Agent[];
  library: Library;
  hostAgents: HostAgentDefinition[];
}> {
  const directories = getCurrentDirectories();
  const library = await loadLibrary(directories);
  const { config } = loadConfig(directories);
  const hostAgents = readHostAgentDefinitions(directories, process.env);
  const catalog = { agents: hostAgents, models: [], mcpServers: [] };
  return {
    agentRegistry: mergeHostAgents(buildAgentRegistry(config, getLibrarySubagents(library)), catalog, config, []),
    library,
    hostAgents,
  };
}

/** Formats the agent's permission rules, except those that every subagent has. */
function formatPermissionRules({ rules }: Agent): string[] {
  return rules
    .filter(({ action }) => !PLUGIN_TOOL_NAMES.includes(action) && action !== HIDE_HOST_TASK_RULE.action)
    .map(({ action, resource, effect }) => `${effect} ${action}${resource === "*" ? "" : ` "${resource}"`}`);
}

function formatAgentModel({ provider, model }: Agent): string {
  return [provider, model].filter(Boolean).join(" ") || "the session's";
}
