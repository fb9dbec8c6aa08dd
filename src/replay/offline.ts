// Prepares a workflow to run without a model or OpenCode, in a scratch directory that replaces all of the user's
// directories.
import { mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Agent } from "../agents/agent";
import { buildAgentRegistry, requireSubagent } from "../agents/agent-registry";
import { ORCHESTRATOR, STEP_AGENT } from "../agents/built-ins";
import { App } from "../app/app";
import type { Clock } from "../base/clock";
import { UserError } from "../base/user-error";
import { type AppDirectories, resolveAppDirectories } from "../config/directories";
import { loadConfig } from "../config/load";
import { isError } from "../formats/diagnostic";
import { getValueAtPath } from "../formats/value";
import { bindVariables, formatBindingProblems } from "../formats/variables/binding";
import { createStandaloneHost } from "../hosts/standalone";
import type { Caller } from "../jobs/caller";
import { SecretMasker } from "../jobs/secret-masker";
import { createDiagnosticsError, getLibrarySubagents, type Library } from "../library/library";
import { loadLibrary } from "../library/load";
import { type PreparedRun, resolveWorkflow } from "../workflow/launch/prepare";
import { validatePlan } from "../workflow/launch/validate";
import { collectPlans, planWorkflow, type WorkflowPlan } from "../workflow/planning/plan";
import type { OfflineTest } from "./test-file";

const OFFLINE_MODEL = { provider: "offline", id: "replay", variants: [] };

export type OfflineSetup = Pick<OfflineTest, "workflow" | "file" | "variables" | "env">;

/** Loads the project's library, and plans the workflow that an offline test names. */
export async function planOfflineWorkflow(
  directories: AppDirectories,
  { workflow: name, file }: OfflineSetup,
): Promise<{ plan: WorkflowPlan; library: Library }> {
  const library = await loadLibrary(directories);
  const { workflow } = await resolveWorkflow(library, directories, {
    name,
    file: file && resolve(directories.project, file),
  });
  return { plan: planWorkflow(workflow, library), library };
}

/**
 * Validates an offline test's workflow and variables, and prepares a run in `scratchDirectory` with a placeholder model
 * and no worktrees.
 */
export async function prepareOfflineRun(
  directories: AppDirectories,
  setup: OfflineSetup,
  scratchDirectory: string,
  clock: Clock,
): Promise<PreparedRun> {
  const { plan, library } = await planOfflineWorkflow(directories, setup);
  const { env = {}, variables: rawVariables = {} } = setup;
  const errors = validatePlan(plan, { env }).filter(isError);
  if (errors.length > 0) throw createDiagnosticsError(`The workflow "${plan.workflow.name}" cannot start.`, errors);
  const binding = bindVariables(plan.variables, (name) => getValueAtPath(rawVariables, [name]));
  const unknownNames = Object.keys(rawVariables).filter(
    (name) => !plan.variables.some((variable) => variable.name === name),
  );
  const problems = [
    ...unknownNames.map((name) => `There is no variable "${name}".`),
    ...formatBindingProblems(binding),
  ];
  if (problems.length > 0)
    throw new UserError(["The test's variables do not fit the workflow.", ...problems].join("\n"));

  const agentRegistry = buildOfflineRegistry(directories, library, plan);
  const app = await openScratchApp(scratchDirectory, env, clock);
  const catalog = { agents: [], models: [OFFLINE_MODEL], mcpServers: [] };
  const caller: Caller = {
    session: "replay",
    root: "replay",
    agent: ORCHESTRATOR,
    signal: new AbortController().signal,
    directory: app.directories.directory,
    agentRules: [{ action: "*", resource: "*", effect: "allow" }],
    sessionRules: [],
    attended: false,
    background: false,
  };
  for (const innerPlan of collectPlans(plan)) disableSideEffects(innerPlan);
  const snapshot = { ...app.initialSettings, library, agentRegistry, catalog };
  return {
    origin: { app, snapshot, caller, model: `${OFFLINE_MODEL.provider}/${OFFLINE_MODEL.id}` },
    plan,
    isInline: false,
    header: { workflow: plan.workflow.name, source: { file: plan.workflow.at.file }, variables: rawVariables },
    variables: binding.values,
    secrets: new SecretMasker({}),
    warnings: [],
  };
}

function openScratchApp(scratchDirectory: string, env: Record<string, string>, clock: Clock): Promise<App> {
  const [directory, home] = [join(scratchDirectory, "project"), join(scratchDirectory, "home")];
  mkdirSync(directory, { recursive: true });
  const defaultDirectories = resolveAppDirectories(directory, { HOME: home, USERPROFILE: home });
  const directories = { ...defaultDirectories, project: directory, projectConfigs: [] };
  const host = createStandaloneHost(directories, {}, { getAgents: () => [], partial: false, warn: () => {} });
  return App.open(host, directories, env, clock);
}

/** Removes every feature that touches the file system without passing through the effect interceptor. */
function disableSideEffects(plan: WorkflowPlan): void {
  plan.outputDir = undefined;
  plan.workflow = { ...plan.workflow, settings: { ...plan.workflow.settings, land: undefined } };
  for (const step of plan.steps) {
    step.spec = { ...step.spec, isolate: false };
    step.waitFor = undefined;
    if (step.prompt) step.prompt = { ...step.prompt, keepsFileTags: true };
  }
}

/** Only OpenCode knows the user's own OpenCode agents, so an unknown name is assumed to be one of those. */
function buildOfflineRegistry(directories: AppDirectories, library: Library, plan: WorkflowPlan): Agent[] {
  const subagents = getLibrarySubagents(library);
  const agentRegistry = buildAgentRegistry(loadConfig(directories).config, subagents);
  const stepAgent = requireSubagent(agentRegistry, STEP_AGENT);
  const agentNames = [
    ...collectPlans(plan).flatMap(({ steps }) => steps.flatMap(({ spec }) => [spec.subagent, ...spec.fallback])),
    ...subagents.flatMap(({ fallback }) => fallback ?? []),
  ];
  for (const name of new Set(agentNames)) {
    try {
      if (name !== undefined) requireSubagent(agentRegistry, name);
    } catch {
      agentRegistry.push({ ...stepAgent, name: name ?? "", source: "host", strategy: "explicit" });
    }
  }
  return agentRegistry.map((agent) => ({ ...agent, fallback: [], variant: undefined }));
}
