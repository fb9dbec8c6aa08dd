// Finds the errors and warnings in the user's files that can be detected without a host and without running anything.
import { basename, resolve } from "node:path";
import { prepareGardenPrompt } from "../actions/prompts";
import { listUserTools } from "../actions/user-tools/catalog";
import { resolveMcpServers } from "../actions/user-tools/mcp-servers";
import { buildAgentRegistry, mergeHostAgents } from "../agents/agent-registry";
import { getBuiltInAgents } from "../agents/built-ins";
import type { Environment } from "../base/environment";
import { getErrorMessage, isHostSpecificError } from "../base/user-error";
import { CONFIG_NAME } from "../config/defaults";
import type { AppDirectories } from "../config/directories";
import { findHostAgentFiles, readHostConfigs } from "../config/host-config";
import { readConfigLayer } from "../config/layer";
import { loadConfig } from "../config/load";
import { findUnknownAgentWarnings } from "../config/setting-origins";
import {
  type Diagnostic,
  deduplicateDiagnostics,
  formatDiagnostic,
  isError,
  type SourcePosition,
} from "../formats/diagnostic";
import type { LibraryItem } from "../formats/items/item";
import { getKeys, isMap } from "../formats/source";
import { getEntriesByKind, getLibrarySubagents, type Library, type LibraryEntry } from "../library/library";
import { inspectLibraryFile, loadLibrary } from "../library/load";
import { findMisplacedFiles } from "../library/misplaced-files";
import { findUnresolvedReferences, getItemReferences } from "../library/unresolved-references";
import { type ValidationContext, validatePlan } from "../workflow/launch/validate";
import { planWorkflow, type WorkflowPlan } from "../workflow/planning/plan";
import type { RunOrigin } from "../workflow/planning/roles";
import { createStandaloneCaller, openStandaloneApp } from "./standalone-app";

/**
 * Validates the whole library and config, or only `files`, which are read as if they were in the library. Returns the
 * diagnostics, sorted by position, and the number of items checked.
 */
export async function findProblems(
  directories: AppDirectories,
  env: Environment,
  files: string[] = [],
): Promise<{ diagnostics: Diagnostic[]; itemCount: number }> {
  const paths = files.map((file) => resolve(directories.directory, file));
  const isConfigFile = (path: string): boolean => basename(path).startsWith(`${CONFIG_NAME}.`);
  const loadedConfig = loadConfig(directories);
  const explicitFiles = await readItemFiles(
    paths.filter((path) => !isConfigFile(path) && path !== directories.libraryConfig),
  );
  const library = withEntries(await loadLibrary(directories), explicitFiles.entries);
  const layers = files.length > 0 ? paths.filter(isConfigFile).map(readConfigLayer) : loadedConfig.layers;
  const hostConfigNames = readHostConfigNames(directories, env);
  const subagents = getLibrarySubagents(library);
  const pluginAgents = buildAgentRegistry(loadedConfig.config, subagents);
  const agents = hostConfigNames.agents.map((name) => ({
    name,
    description: "",
    mode: "all" as const,
    hidden: false,
    native: false,
    rules: [],
  }));
  const agentRegistry = mergeHostAgents(pluginAgents, { agents, models: [], mcpServers: [] }, loadedConfig.config, []);
  const customAgents = [...loadedConfig.layers, ...layers].flatMap((layer) => layer.customAgents);
  const allAgentNames = [...getBuiltInAgents(), ...customAgents, ...subagents, ...agentRegistry].map(
    ({ name }) => name,
  );
  const entries = files.length > 0 ? explicitFiles.entries : library.entries;
  const danglingDiagnostics = findUnresolvedReferences(library, {
    subagent: agentRegistry.map(({ name }) => name),
    "MCP server": hostConfigNames.servers,
  });
  const origin = entries.some(({ kind }) => kind === "workflow")
    ? await createCliRunOrigin(directories, env)
    : undefined;
  const itemDiagnostics = entries.flatMap((entry) =>
    getItemDiagnostics(entry, library, { agentRegistry, env, origin }),
  );
  const projectDiagnostics = [
    ...loadedConfig.diagnostics,
    ...library.diagnostics,
    ...findMisplacedFiles(directories),
    ...getToolDiagnostics(library, danglingDiagnostics),
    ...resolveMcpServers(library, env, directories.home).diagnostics,
    // An undefined name that makes a workflow or a prompt invalid already has an error at the same position.
    ...excludePositions(itemDiagnostics.filter(isError), danglingDiagnostics),
  ];
  const allDiagnostics = [
    ...explicitFiles.diagnostics,
    ...layers.flatMap((layer) => layer.diagnostics),
    ...findUnknownAgentWarnings(layers, [...new Set([...allAgentNames, ...hostConfigNames.agents])]),
    ...itemDiagnostics,
    ...projectDiagnostics.filter(({ file }) => files.length === 0 || paths.includes(file)),
  ];
  return { diagnostics: deduplicateDiagnostics(allDiagnostics).sort(compareByPosition), itemCount: entries.length };
}

/**
 * Returns the diagnostics of the tools, except for a tool that is omitted because of an undefined name: that name
 * already has a warning on its own line.
 */
function getToolDiagnostics(library: Library, danglingDiagnostics: Diagnostic[]): Diagnostic[] {
  const danglingPositions = new Set(danglingDiagnostics.map(formatPositionKey));
  const reportedTools = getEntriesByKind(library, "tool").filter((tool) =>
    getItemReferences(tool).some(({ position }) => danglingPositions.has(formatPositionKey(position))),
  );
  const toolPositions = reportedTools.map(({ value }) => value.at);
  return excludePositions(toolPositions, listUserTools(library).diagnostics);
}

function excludePositions(positions: SourcePosition[], diagnostics: Diagnostic[]): Diagnostic[] {
  const excludedPositions = new Set(positions.map(formatPositionKey));
  return diagnostics.filter((diagnostic) => !excludedPositions.has(formatPositionKey(diagnostic)));
}

function formatPositionKey({ file, line, column }: SourcePosition): string {
  return `${file}:${line}:${column}`;
}

function compareByPosition(a: SourcePosition, b: SourcePosition): number {
  return a.file.localeCompare(b.file) || a.line - b.line || a.column - b.column;
}

async function readItemFiles(paths: string[]): Promise<{ entries: LibraryEntry[]; diagnostics: Diagnostic[] }> {
  const parsedFiles = await Promise.all(paths.map(async (file) => ({ file, ...(await inspectLibraryFile(file)) })));
  return {
    entries: parsedFiles.flatMap(({ file, items }) =>
      items.map((item): LibraryEntry => ({ ...item, file, scope: "project" })),
    ),
    diagnostics: parsedFiles.flatMap(({ diagnostics }) => diagnostics),
  };
}

function withEntries(library: Library, entries: LibraryEntry[]): Library {
  const overriddenKeys = new Set(entries.map(({ kind, name }) => `${kind} ${name}`));
  return {
    ...library,
    entries: [...entries, ...library.entries.filter(({ kind, name }) => !overriddenKeys.has(`${kind} ${name}`))],
  };
}

function getItemDiagnostics(
  { kind, name, value }: LibraryItem,
  library: Library,
  context: ValidationContext,
): Diagnostic[] {
  if (kind === "workflow") return getWorkflowDiagnostics(planWorkflow(value, library), context);
  if (kind !== "prompt") return [];
  const { file, line, column } = value.at;
  try {
    return prepareGardenPrompt(library, name).problems.map((problem) => ({ ...problem, file: problem.file ?? file }));
  } catch (error) {
    return [{ file, line, column, severity: "error", cause: getErrorMessage(error), fix: "" }];
  }
}

/** Runs the same checks as `opun run`, except those that need OpenCode. */
function getWorkflowDiagnostics(plan: WorkflowPlan, { agentRegistry, env, origin }: ValidationContext): Diagnostic[] {
  const baseDiagnostics = validatePlan(plan, { agentRegistry });
  const callerErrors = validatePlan(plan, { origin }).filter(
    (diagnostic) => isError(diagnostic) && !isHostSpecificError(diagnostic.code),
  );
  const reportedMessages = new Set(baseDiagnostics.map(formatDiagnostic));
  // An unset environment variable is only a warning, because it may be set where the workflow runs.
  const unsetEnvDiagnostics = validatePlan(plan, { env }).filter(
    (diagnostic) => !reportedMessages.has(formatDiagnostic(diagnostic)),
  );
  return [
    ...baseDiagnostics,
    ...callerErrors,
    ...unsetEnvDiagnostics.map((diagnostic): Diagnostic => ({ ...diagnostic, severity: "warning" })),
  ];
}

/** Creates the app, settings and caller with which a run from the command line starts. */
async function createCliRunOrigin(directories: AppDirectories, env: Environment): Promise<RunOrigin> {
  const app = await openStandaloneApp(directories, env);
  return {
    app,
    snapshot: await app.loadSnapshot(),
    caller: await createStandaloneCaller(app, new AbortController().signal),
  };
}

/** Returns the names of the agents and MCP servers in the user's OpenCode config. */
function readHostConfigNames(directories: AppDirectories, env: Environment): { agents: string[]; servers: string[] } {
  const configs = readHostConfigs(directories, env).map(({ keys }) => keys);
  const fileAgentNames = findHostAgentFiles(directories, env).map(({ name }) => name);
  return {
    agents: [
      "general",
      ...fileAgentNames,
      ...configs.flatMap(({ agent, agents }) => [...getKeys(agent), ...getKeys(agents)]),
    ],
    servers: configs.flatMap(({ mcp }) => [...getKeys(mcp), ...getKeys(isMap(mcp) && mcp.servers)]),
  };
}
