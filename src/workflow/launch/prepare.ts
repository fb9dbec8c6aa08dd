// Resolves and validates a run request before anything starts, and rejects it with all of its errors.

import { resolve } from "node:path";
import { detectVariableValues } from "../../actions/test-command";
import type { App } from "../../app/app";
import type { Environment } from "../../base/environment";
import { findMatchingName, formatSuggestion } from "../../base/name-matching";
import { toSingleLine, truncateLines } from "../../base/text";
import { isHostSpecificError, UserError } from "../../base/user-error";
import type { Job, JobEvent } from "../../engine/job";
import type { Run, RunHeader } from "../../engine/run";
import { type Diagnostic, formatDiagnostic, isError } from "../../formats/diagnostic";
import { parseInlineSteps, type Workflow } from "../../formats/items/workflow";
import type { Variable } from "../../formats/schemas/fields";
import { getValueAtPath } from "../../formats/value";
import { bindVariables, excludeInternalVariables, formatBindingProblems } from "../../formats/variables/binding";
import { type Caller, getCallerEnv } from "../../jobs/caller";
import { SecretMasker } from "../../jobs/secret-masker";
import { createDiagnosticsError, type Library, requireLibraryEntry } from "../../library/library";
import { loadWorkflowsFromFile } from "../../library/load";
import { getOverrideWarnings } from "../../library/override-warnings";
import { readStoredRunArguments } from "../../store/run-arguments";
import { computeDigest } from "../digest";
import { validateApprovalNames } from "../effects/approval";
import { collectPlans, planWorkflow, type WorkflowPlan } from "../planning/plan";
import type { RunOrigin } from "../planning/roles";
import { hashVariableDefaults } from "../resume/definition";
import { requireResumableRun, type StepAnswer } from "../resume/previous-run";
import { planResume, type ResumePlan } from "../resume/resume-plan";
import { createResumeQueries } from "../resume/resume-queries";
import { validatePlan } from "./validate";

/** Has one of `name`, `file`, `steps` and `resume`. A resume of inline steps may include corrected `steps`. */
export interface RunRequest {
  name?: string;
  /** Accepted only from the user, because the file is read without a permission check. */
  file?: string;
  steps?: unknown[];
  /** The id of the run to resume. */
  resume?: string;
  variables?: Record<string, unknown>;
  /** Additional values. The workflow takes those that it has variables for, and ignores the others. */
  offered?: Record<string, unknown>;
  /** Replaces the model of every step. */
  model?: string;
  /** Overrides the workflow's own settings. `branch` and `onto` imply `land`. */
  land?: RunHeader["land"];
  branch?: string;
  onto?: string;
  /** Requires `resume`, and is accepted only from the user. */
  answer?: StepAnswer;
  /** Requires `resume`. This step and all steps after it run again. */
  fromStep?: string;
  /**
   * The steps that the user approves in advance, accepted only from the user. A step of an inner workflow is
   * `outer/inner`.
   */
  approved?: string[];
  /** Dollars that the run may spend, across resumes. */
  maxCost?: number;
  /** Reuses the earlier result of each step whose inputs are unchanged. */
  changed?: boolean;
}

/** Thrown when missing variables are the only error, so that an interface can prompt for them and retry. */
export class MissingVariablesError extends UserError {
  constructor(
    message: string,
    readonly variables: Variable[],
  ) {
    super(message, "missing-variables");
  }
}

export interface PreparedRun {
  origin: RunOrigin;
  plan: WorkflowPlan;
  isInline: boolean;
  header: Omit<RunHeader, "timestamp" | "outputFolder">;
  /** Converted to their declared types, with defaults applied. */
  variables: Record<string, unknown>;
  secrets: SecretMasker;
  warnings: Diagnostic[];
  resumed?: ResumePlan & { job: Job & { run: Run } };
  /** For an imported run: the events that restore its results, and the environment values to mask in them. */
  restored?: { events: JobEvent[]; envValues: Environment[] };
  /** The keys of the steps that the user approved in advance. */
  preapprovedSteps?: Set<string>;
}

/**
 * Finds, plans and validates the workflow of `request`, binds its variables and plans a resume, without starting
 * anything. Throws a `UserError` that lists every problem.
 */
export async function prepareRun(app: App, caller: Caller, request: RunRequest): Promise<PreparedRun> {
  const snapshot = await app.loadSnapshot();
  if (snapshot.config.blocked) throw new UserError(snapshot.config.blocked);
  const { fromStep } = request;
  const env = getCallerEnv(app, caller);
  if (fromStep !== undefined && request.resume === undefined)
    throw new UserError("--from-step (from_step) requires --resume RUN_ID (resume).", "usage");
  const resumedJob = request.resume === undefined ? undefined : await requireResumableRun(app, caller, request.resume);
  const previousRun = resumedJob && { ...resumedJob.run, ...readStoredRunArguments(resumedJob.run) };
  const restorer = resumedJob && (await app.store.loadValueRestorer(resumedJob.id));
  if (previousRun && restorer)
    previousRun.variables =
      restorer.restoreVariables(app.store.readEvents(resumedJob.id), env, request.variables) ?? previousRun.variables;
  const { workflow, source } = await resolveWorkflow(snapshot.library, caller, request, previousRun);
  const landing = resolveLanding(request, previousRun);
  const plan = planWithLanding(workflow, snapshot.library, landing);
  const origin = { app, snapshot, caller, model: request.model ?? previousRun?.model };
  const isInline = "steps" in source;
  const diagnostics = [
    ...validatePlan(plan, { origin, env, isInline }),
    ...(isInline ? findInlineErrors(app, plan) : []),
    ...getOverrideWarnings(snapshot.library, ({ file }) =>
      collectPlans(plan).some((innerPlan) => innerPlan.workflow.at.file === file),
    ),
  ];
  const names = plan.variables.map(({ name }) => name);
  const requestedEntries = Object.entries(request.variables ?? {}).map(([rawName, value]): [string, unknown] => [
    findMatchingName(names, rawName) ?? rawName,
    value,
  ]);
  const offeredEntries = Object.entries(request.offered ?? {}).filter(([name]) => names.includes(name));
  const detectedVariables = detectVariableValues(plan.variables, app.directories);
  const rawVariables = {
    ...detectedVariables,
    ...Object.fromEntries(offeredEntries),
    ...previousRun?.variables,
    ...Object.fromEntries(requestedEntries),
  };
  const binding = bindVariables(plan.variables, (name) => getValueAtPath(rawVariables, [name]));
  const unknownEntries = requestedEntries.filter(([name]) => !names.includes(name));
  const errors = [
    ...diagnostics
      .filter(isError)
      .map((diagnostic) => (isInline ? formatInlineDiagnostic(plan, diagnostic) : formatDiagnostic(diagnostic))),
    ...unknownEntries.map(([name]) => `There is no variable "${toSingleLine(name)}". ${formatSuggestion(name, names)}`),
  ];
  const problems = [...truncateLines(errors), ...formatBindingProblems(binding)];
  const message = [`The workflow "${workflow.name}" cannot start.`, ...problems].join("\n");
  const promptableVariables = excludeInternalVariables(binding.missing);
  if (problems.length > 0 && problems.length === promptableVariables.length)
    throw new MissingVariablesError(message, promptableVariables);
  if (problems.length > 0) throw new UserError(message, diagnostics.map(({ code }) => code).find(isHostSpecificError));

  const previousValues = bindVariables(plan.variables, (name) => getValueAtPath(previousRun?.variables, [name])).values;
  const defaults = hashVariableDefaults(plan);
  const hasOtherDefault = (name: string): boolean =>
    getValueAtPath(rawVariables, [name]) === undefined &&
    getValueAtPath(previousRun?.defaults ?? defaults, [name]) !== getValueAtPath(defaults, [name]);
  const hasOtherValue = (name: string): boolean =>
    computeDigest(getValueAtPath(previousValues, [name])) !== computeDigest(getValueAtPath(binding.values, [name]));
  const changedVariables = names.filter((name) => hasOtherValue(name) || hasOtherDefault(name));
  const resumed = resumedJob && {
    job: resumedJob,
    ...planResume({ job: resumedJob, plan, variables: binding.values, changedVariables, fromStep }),
  };
  const readValues = { plan, variables: { ...binding.values, ...previousValues } };
  return {
    origin,
    plan,
    isInline,
    header: {
      workflow: workflow.name,
      source,
      variables: rawVariables,
      defaults,
      model: origin.model,
      maxCost: request.maxCost ?? previousRun?.maxCost,
      ...landing,
    },
    variables: binding.values,
    secrets: new SecretMasker(env, binding.values),
    warnings: diagnostics.filter((diagnostic) => !isError(diagnostic)),
    resumed,
    restored:
      resumed &&
      restorer?.restoreResults(resumed.job.run, env, createResumeQueries(resumed.job.run, resumed, readValues)),
    preapprovedSteps: validateApprovalNames(plan, request.approved ?? []),
  };
}

type Landing = Pick<RunHeader, "land" | "branch" | "onto">;

/** A resume keeps the earlier values that `request` does not contradict. */
function resolveLanding({ land, branch, onto }: Landing, previous: Landing = {}): Landing {
  if ((branch ?? onto) !== undefined) return { land: land ?? "branch", branch, onto };
  const mode = land ?? previous.land;
  return { land: mode, ...omitUnusableBranch(mode, previous) };
}

function omitUnusableBranch(land: Landing["land"], { branch, onto }: Landing): Landing {
  return { branch: land === "branch" ? branch : undefined, onto: land === "merge" ? undefined : onto };
}

/** If the steps commit to a branch themselves, `branch` or `onto` renames it. Otherwise the whole workflow lands. */
function planWithLanding(workflow: Workflow, library: Library, { land, branch, onto }: Landing): WorkflowPlan {
  if (!land) return planWorkflow(workflow, library);
  const isNamed = (branch ?? onto) !== undefined;
  const plan = isNamed && land === "branch" && !workflow.settings.land ? planWorkflow(workflow, library) : undefined;
  const stepBranches = (plan ? collectPlans(plan) : []).map(
    ({ steps }) =>
      new Set(steps.flatMap(({ spec }) => (spec.land === "branch" ? (spec.branch ?? spec.onto ?? "") : []))),
  );
  if (stepBranches.some(({ size }) => size > 1))
    throw new UserError(
      `The steps of "${workflow.name}" commit to several branches, so --branch and --onto cannot name one. Edit the steps.`,
    );
  if (plan && stepBranches.some(({ size }) => size > 0)) return plan;
  const branchSettings = isNamed ? { branch, onto } : omitUnusableBranch(land, workflow.settings);
  return planWorkflow({ ...workflow, settings: { ...workflow.settings, land, ...branchSettings } }, library);
}

/**
 * Loads the workflow that a run request refers to (inline steps, a file, a library name, or the source of
 * `previousRun`), and returns it with its source.
 */
export async function resolveWorkflow(
  library: Library,
  caller: Pick<Caller, "directory">,
  { name, file, steps }: RunRequest,
  previousRun?: Pick<RunHeader, "source" | "workflow">,
): Promise<{ workflow: Workflow; source: RunHeader["source"] }> {
  const source = previousRun?.source;
  if (source && "file" in source && steps)
    throw new UserError(`"steps" cannot replace the steps of a run from a file. Edit ${source.file} instead.`);
  const inlineSteps = steps ?? (source && "steps" in source ? source.steps : undefined);
  if (inlineSteps) {
    const { value, diagnostics } = parseInlineSteps(inlineSteps, name ?? previousRun?.workflow);
    if (!value) throw createDiagnosticsError("The steps cannot be read.", diagnostics);
    // Inline steps have no source lines, so each step's position in the list is used as its line.
    for (const [index, step] of value.steps.entries()) {
      const keys = Object.keys(step.at.keys).map((key): [string, [number, number]] => [key, [index + 1, 1]]);
      step.at = { ...step.at, line: index + 1, keys: Object.fromEntries(keys) };
    }
    return { workflow: value, source: { steps: inlineSteps } };
  }
  const path = source && "file" in source ? source.file : file && resolve(caller.directory, file);
  if (!path) {
    if (!name) throw new UserError("Give a workflow's name, inline steps, or a run to resume.");
    const entry = requireLibraryEntry(library, "workflow", name);
    return { workflow: entry.value, source: { file: entry.file } };
  }
  const workflows = await loadWorkflowsFromFile(path);
  const workflowName = previousRun?.workflow ?? name;
  const workflow =
    workflows.length === 1 ? workflows[0] : workflows.find((candidate) => candidate.name === workflowName);
  if (workflow) return { workflow, source: { file: path } };
  throw new UserError(`${path} holds ${workflows.length} workflows. Add it to the library, and run one by name.`);
}

function findInlineErrors(app: App, plan: WorkflowPlan): Diagnostic[] {
  const { tasks } = app.manager.getLimits();
  const tooManyStepsError = {
    ...plan.workflow.at,
    cause: `There are over ${tasks} steps (limits.tasks).`,
    fix: "Give fewer.",
  };
  const envErrors = plan.env.map(({ name, position }) => ({
    ...position,
    cause: `Inline steps cannot read {{env.${name}}}.`,
    fix: "Use a saved workflow.",
  }));
  return [...envErrors, ...(plan.steps.length > tasks ? [tooManyStepsError] : [])].map((diagnostic) => ({
    ...diagnostic,
    severity: "error",
  }));
}

function formatInlineDiagnostic({ workflow }: WorkflowPlan, diagnostic: Diagnostic): string {
  const { file, line, cause, fix } = diagnostic;
  if (file !== workflow.at.file) return formatDiagnostic(diagnostic);
  return `Step "${workflow.steps[line - 1]?.id}": ${cause} ${fix}`.trimEnd();
}
