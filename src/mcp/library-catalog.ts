// The catalog of the user's library, under opun's tool names, plus the task tools.

import { getCallerAccess } from "../actions/permissions/access";
import { prepareGardenPrompt, renderPrompt } from "../actions/prompts";
import { buildVariablesSchema, createUniqueToolName, listUserTools } from "../actions/user-tools/catalog";
import type { UserToolContext } from "../actions/user-tools/context";
import { executeUserTool, isToolAvailableToModel } from "../actions/user-tools/execute";
import type { Environment } from "../base/environment";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { loadConfig } from "../config/load";
import type { ModelRef } from "../formats/model";
import type { Variable } from "../formats/schemas/fields";
import { isMap } from "../formats/source";
import { getValueAtPath, toText } from "../formats/value";
import { findRestVariableName, parseArgumentText } from "../formats/variables/arguments";
import { excludeInternalVariables, getNonEmptyEntries } from "../formats/variables/binding";
import { maskEnvironment } from "../jobs/secret-masker";
import { findLibraryEntry, getEntriesByKind, type Library, type LibraryEntry } from "../library/library";
import { loadLibrary } from "../library/load";
import { getLibraryRoots, scanLibraryRoots } from "../library/scan";
import type { Launcher } from "../operations/launch/launcher";
import { planWorkflow } from "../workflow/planning/plan";
import {
  type CatalogPrompt,
  type CatalogTool,
  CONSERVATIVE_HINTS,
  type McpCallContext,
  type McpCatalog,
  READ_ONLY_HINTS,
} from "./catalog";
import { runJob } from "./jobs";
import { createTaskTools } from "./task-tools";

/** The library is polled, because a file watcher would miss a directory that does not exist yet. */
const POLL_INTERVAL_MS = 2000;
const ARGS_SCHEMA = {
  type: "string",
  description: "In place of the other arguments: their values in order, or name=value",
};

interface CatalogDependencies {
  directories: AppDirectories;
  env: Environment;
  launcher: Launcher;
}

export function createLibraryCatalog(dependencies: CatalogDependencies): McpCatalog {
  const { directories, launcher } = dependencies;
  const builtInTools = createTaskTools(launcher);
  return {
    async listTools(clientName) {
      const library = await loadLibrary(directories);
      const usedNames = new Set<string>();
      const uniquelyNamedTools = createLibraryTools(dependencies, library, clientName).map((tool) => {
        const name = createUniqueToolName(tool.name, usedNames);
        usedNames.add(name.toLowerCase());
        return { ...tool, name };
      });
      return [...uniquelyNamedTools, ...builtInTools];
    },
    async listPrompts() {
      const library = await loadLibrary(directories);
      return getEntriesByKind(library, "prompt").map((entry) => createPrompt(dependencies, library, entry));
    },
    watchChanges(listener) {
      const getFingerprint = (): string =>
        JSON.stringify(scanLibraryRoots(getLibraryRoots(directories)).files.map(({ file, stamp }) => [file, stamp]));
      let fingerprint = getFingerprint();
      const timer = setInterval(() => {
        const previousFingerprint = fingerprint;
        fingerprint = getFingerprint();
        if (fingerprint !== previousFingerprint) listener();
      }, POLL_INTERVAL_MS).unref();
      return () => clearInterval(timer);
    },
  };
}

function createLibraryTools(dependencies: CatalogDependencies, library: Library, clientName: string): CatalogTool[] {
  const createTool = (name: string, entry: LibraryEntry<"workflow" | "prompt">): CatalogTool =>
    entry.kind === "workflow"
      ? createWorkflowTool(name, dependencies, library, entry)
      : createPromptTool(name, createPrompt(dependencies, library, entry));
  const workflows = getEntriesByKind(library, "workflow");
  const prompts = getEntriesByKind(library, "prompt").filter(({ name }) => !name.endsWith("-template"));
  const commands = library.slashCommands.flatMap(({ name, description, kind, target, hidden }) => {
    const entry = hidden ? undefined : findLibraryEntry(library, kind, target);
    const tool = entry && createTool(`command_${name}`, entry);
    return tool ? { ...tool, description: description || tool.description } : [];
  });
  return [
    ...workflows.map((entry) => createTool(`workflow_${entry.name}`, entry)),
    ...prompts.map((entry) => createTool(`prompt_${entry.name}`, entry)),
    ...createUserTools(dependencies, library, clientName),
    ...commands,
  ];
}

function createWorkflowTool(
  name: string,
  { launcher }: CatalogDependencies,
  library: Library,
  entry: LibraryEntry<"workflow">,
): CatalogTool {
  const getVariables = (): Variable[] => excludeInternalVariables(planWorkflow(entry.value, library).variables);
  return {
    name,
    title: `Workflow: ${entry.name}`,
    hints: CONSERVATIVE_HINTS,
    description: entry.description || `Run the workflow ${entry.name}.`,
    getInputSchema: () => buildVariablesSchema(getVariables(), { args: ARGS_SCHEMA }),
    execute: async (input, call) =>
      runJob(launcher, { run: { name: entry.name, variables: parseVariableValues(input, getVariables()) } }, call),
  };
}

function createPromptTool(name: string, prompt: CatalogPrompt): CatalogTool {
  return {
    name,
    title: `Prompt: ${prompt.name}`,
    hints: READ_ONLY_HINTS,
    description: prompt.description || `Get the prompt ${prompt.name}.`,
    getInputSchema: () => buildVariablesSchema(prompt.getVariables()),
    execute: async (input, call) => ({ text: await prompt.render(input, call) }),
  };
}

function createPrompt(
  dependencies: CatalogDependencies,
  library: Library,
  { name, description, ...entry }: LibraryEntry<"prompt">,
): CatalogPrompt {
  return {
    name,
    description,
    getVariables() {
      try {
        return excludeInternalVariables(prepareGardenPrompt(library, name).variables);
      } catch {
        // An invalid include must not fail the list request. `render` reports the error.
        return entry.value.variables;
      }
    },
    async render(input, call) {
      const prompt = prepareGardenPrompt(library, name);
      const values = parseVariableValues(input, prompt.variables);
      const context = await createToolContext(dependencies, library, call);
      const env = maskEnvironment(context.env);
      return (await renderPrompt(prompt, { ...context, env, lookup: (path) => getValueAtPath(values, path) })).text;
    },
  };
}

function createUserTools(dependencies: CatalogDependencies, library: Library, clientName: string): CatalogTool[] {
  const modelFilter = {
    model: inferModel(clientName),
    providers: loadConfig(dependencies.directories).config.providers,
  };
  return listUserTools(library, true)
    .tools.filter(({ tool }) => isToolAvailableToModel(tool, modelFilter))
    .map((userTool) => ({
      name: `${userTool.tool.type === "mcp" ? "tool" : "action"}_${userTool.tool.id}`,
      title: userTool.tool.name,
      hints: CONSERVATIVE_HINTS,
      description: userTool.description,
      getInputSchema: () => userTool.input,
      execute: async (input, call) =>
        executeUserTool(userTool, input, await createToolContext(dependencies, library, call)),
    }));
}

/** Derives the provider from an agent CLI's `clientName`, for matching against a tool's `providers`. */
function inferModel(clientName: string): ModelRef | undefined {
  const provider = /^(claude|gemini|qwen)\b/i.exec(clientName)?.[1]?.toLowerCase();
  return provider ? { provider, id: "", cli: true } : undefined;
}

async function createToolContext(
  { directories, env, launcher }: CatalogDependencies,
  library: Library,
  call: McpCallContext,
): Promise<UserToolContext> {
  const { signal, promptUser } = call;
  const { app, caller } = await launcher.getLocalContext(signal);
  // A failed elicitation counts as a denial.
  const ask = async ({ detail }: { detail: string }): Promise<boolean> =>
    (await promptUser?.({ on: "permission", detail }, signal).catch(() => undefined))?.allow === true;
  return {
    library,
    access: getCallerAccess(app, { ...caller, attended: promptUser !== undefined, ask }),
    directory: directories.directory,
    home: directories.home,
    env,
    signal,
    async runWorkflow(name, variables) {
      const { text, isError } = await runJob(launcher, { run: { name, offered: variables } }, call);
      if (isError) throw new UserError(text);
      return { title: name, text };
    },
  };
}

/** Merges `input.args` (a string), `input.variables` (an object) and named arguments, which take precedence. */
function parseVariableValues(input: Record<string, unknown>, variables: Variable[]): Record<string, unknown> {
  const names = variables.map(({ name }) => name);
  const namedArguments = new Map(getNonEmptyEntries(input));
  const takeReservedArgument = (key: string): unknown => {
    const value = names.includes(key) ? undefined : namedArguments.get(key);
    if (value !== undefined) namedArguments.delete(key);
    return value;
  };
  const [args, nestedValues = {}] = [takeReservedArgument("args"), takeReservedArgument("variables")];
  if (!isMap(nestedValues)) throw new UserError("variables must be an object.");
  const explicitValues = { ...nestedValues, ...Object.fromEntries(namedArguments) };
  const { values, rest } = parseArgumentText(
    toText(args),
    names.filter((name) => !Object.hasOwn(explicitValues, name)),
    findRestVariableName(variables.filter(({ name }) => !Object.hasOwn(explicitValues, name))),
  );
  const usage = `This takes: ${names.join(", ") || "no arguments"}.`;
  if (rest) throw new UserError(`No variable is left for "${toSingleLine(rest)}". ${usage}`);
  const unknownName = Object.keys(explicitValues).find((name) => !names.includes(name));
  if (unknownName !== undefined) throw new UserError(`There is no argument "${toSingleLine(unknownName)}". ${usage}`);
  return { ...values, ...explicitValues };
}
