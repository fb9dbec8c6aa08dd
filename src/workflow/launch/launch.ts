import { join, relative, resolve } from "node:path";
import { isDeniedForCaller } from "../../actions/permissions/access";
import type { App } from "../../app/app";
import { expandHome, isInside } from "../../base/paths";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { pickOutputFields } from "../../engine/output";
import type { RunHeader, StepResult } from "../../engine/run";
import { evaluatePermission } from "../../formats/permissions/rules";
import { joinSegments, renderSegments } from "../../formats/templates/template";
import { toText } from "../../formats/value";
import { findRestVariableName } from "../../formats/variables/arguments";
import { type Caller, getCallerEnv, getCallerRules } from "../../jobs/caller";
import type { LiveJob } from "../../jobs/live-job";
import { SecretMasker } from "../../jobs/secret-masker";
import { runAgentTask } from "../../tasks/agent-task";
import { readCheckoutTree } from "../../tasks/checks/verifier";
import { runIsolated } from "../../tasks/isolation";
import { releaseUnusedWorktrees } from "../../tasks/unused-worktrees";
import { createFailedResult, type EffectInterceptor, type RunContext } from "../context";
import { executeWorkflow } from "../execution/run-workflow";
import {
  claimOutputDirectory,
  formatRunTimestamp,
  getJobOutputDirectories,
  hasParentSegment,
} from "../outputs/output-files";
import { readWorkflowVariable } from "../outputs/template-values";
import type { WorkflowPlan } from "../planning/plan";
import { type RunOrigin, resolveStepRoles } from "../planning/roles";
import { mapAnswerToStep, type StepAnswer } from "../resume/previous-run";
import type { ResumePlan } from "../resume/resume-plan";
import type { StepServices } from "../services";
import type { PreparedRun } from "./prepare";

const MAX_TITLE_TASK_LENGTH = 80;

type OutputLocation = Pick<RunHeader, "timestamp" | "outputFolder">;

/**
 * Starts or resumes a prepared run in the background, and returns its job, which ends by itself. A resume logs what
 * will run, and why.
 */
export function launchRun(prepared: PreparedRun, intercept: EffectInterceptor, answer?: StepAnswer): LiveJob {
  const { origin, variables, resumed, warnings } = prepared;
  const { app, caller, snapshot } = origin;
  const answers = mapAnswerToStep(resumed?.job, answer);
  const job = resumed
    ? app.manager.resumeJob(resumed.job.id, caller)
    : app.manager.openJob("run", formatRunTitle(prepared), caller);
  const { secrets } = job;
  secrets.registerSecrets(variables);
  app.reportDiagnostics(warnings);
  const run: RunContext = {
    caller,
    snapshot,
    job,
    secrets,
    answers,
    preapprovedSteps: prepared.preapprovedSteps ?? new Set(),
    maxCost: prepared.header.maxCost,
    intercept,
    retriesFailures: resumed?.retriesFailures ?? false,
    permissionRequests: new Map(),
    mergeQueues: new Map(),
  };
  void executeRun(createStepServices(origin), run, prepared)
    .catch((error) => createFailedResult(getErrorMessage(error)))
    .then((result) => finishRun(app, job, result));
  return job;
}

/** Returns the workflow's name and the run's task, which is the value of the variable with `rest`. */
function formatRunTitle({ plan, header, variables, origin }: PreparedRun): string {
  const task = toText(header.variables[findRestVariableName(plan.variables) ?? ""]).trim();
  if (!task) return header.workflow;
  const masker = new SecretMasker(getCallerEnv(origin.app, origin.caller));
  masker.registerSecrets(variables);
  return `${header.workflow}: ${toSingleLine(masker.mask(task), MAX_TITLE_TASK_LENGTH)}`;
}

function createStepServices(origin: RunOrigin): StepServices {
  const { app, snapshot } = origin;
  const services: StepServices = {
    clock: app.clock,
    directories: app.directories,
    store: app.store,
    fileLocks: app.fileLocks,
    manager: app.manager,
    getWorktrees: () => app.getWorktrees(),
    resolveRoles: (step, promptText) => resolveStepRoles(origin, step, promptText),
    runAgentTask: (task, request) => runAgentTask(app, snapshot, task, request),
    runIsolated: (task, plan) => runIsolated(app, task, plan),
    runWorkflow: (options, signal) => executeWorkflow(services, options, signal),
    warn: (text) => app.host.warn(text),
  };
  return services;
}

async function executeRun(services: StepServices, run: RunContext, prepared: PreparedRun): Promise<StepResult> {
  const { job, caller } = run;
  const { plan, header, variables, isInline, resumed, restored } = prepared;
  // Until then, another process may turn out to own the run.
  if (!job.isOwner) await job.waitForCommit();
  if (job.writeFailure) throw new UserError(job.writeFailure);
  job.outputs.loadSavedMasks();
  for (const values of restored?.envValues ?? []) job.secrets.registerSecrets(values, "env.");
  for (const event of restored?.events ?? []) job.record(event);
  const usesJobDirectory = resumed && resumed.job.run.outputFolder === getJobOutputDirectories(job).outputs;
  if (
    resumed &&
    !usesJobDirectory &&
    !canWriteDirectory(services.directories.project, caller, resumed.job.run.outputFolder)
  )
    throw new UserError(`${caller.agent} may not edit files, and this run writes its outputs to the project.`);
  const { timestamp, outputFolder: outputDirectory } =
    resumed?.job.run ?? chooseOutputLocation(services, job, prepared);
  const earlierBaseTree = resumed?.retriesFailures ? undefined : resumed?.job.run.baseTree;
  const baseTree =
    earlierBaseTree ?? (checksInCheckout(plan) ? ((await readCheckoutTree(services)) ?? job.id) : undefined);
  job.record({ type: "run.started", ...header, baseTree, timestamp, outputFolder: outputDirectory });
  if (resumed) recordResume(job, resumed);
  const values = {
    plan,
    variables,
    isInline,
    env: getCallerEnv(prepared.origin.app, caller),
    runId: job.id,
    timestamp,
    outputDirectory,
  };
  return executeWorkflow(services, { ...values, run, directory: caller.directory }, job.signal);
}

/** Whether a step runs the project's checks in the user's own files. */
function checksInCheckout({ steps, workflow }: WorkflowPlan): boolean {
  return (
    !workflow.settings.land &&
    steps.some(
      ({ spec, hasProjectChecks, inner }) => !spec.isolate && (hasProjectChecks || (inner && checksInCheckout(inner))),
    )
  );
}

function recordResume(job: LiveJob, { summary, reopenedKeys, resetKeys }: ResumePlan): void {
  for (const step of resetKeys) job.record({ type: "step.reopened", step, reset: true });
  for (const step of reopenedKeys) job.record({ type: "step.reopened", step });
  job.record({ type: "run.logged", level: "debug", text: summary });
}

function canWriteDirectory(projectDirectory: string, caller: Caller, directory: string): boolean {
  const file = join(directory, "output");
  const externalEffect = evaluatePermission(getCallerRules(caller), "external_directory", join(directory, "*"));
  const isAccessible = externalEffect !== "deny" || isInside(projectDirectory, file);
  return isAccessible && !isDeniedForCaller(caller, "edit", relative(projectDirectory, file));
}

/** If the caller may not write to `output_dir`, the outputs go to the job's directory. */
function chooseOutputLocation(
  { clock, directories }: Pick<StepServices, "clock" | "directories">,
  job: LiveJob,
  prepared: PreparedRun,
): OutputLocation {
  const timestamp = formatRunTimestamp(clock.now());
  const resolveDirectory = createOutputDirectoryResolver(prepared, job.id);
  if (!resolveDirectory || !canWriteDirectory(directories.project, prepared.origin.caller, resolveDirectory(timestamp)))
    return { timestamp, outputFolder: getJobOutputDirectories(job).outputs };
  return claimOutputDirectory(resolveDirectory, timestamp, join(directories.data, "output-folders"));
}

/**
 * Returns a function that renders the workflow's `output_dir` for a timestamp, as an absolute path. Returns undefined
 * if the workflow has no `output_dir`.
 */
export function createOutputDirectoryResolver(
  { plan, variables, origin }: PreparedRun,
  runId: string,
): ((timestamp: string) => string) | undefined {
  const { app, caller } = origin;
  const { outputDir } = plan;
  if (!outputDir) return undefined;
  return (timestamp) => {
    const values = { plan, variables, runId, timestamp, outputDirectory: "" };
    const pieces = renderSegments(outputDir, {
      lookup: (path) => readWorkflowVariable(values, path),
      env: getCallerEnv(app, caller),
    });
    const { text, masked } = joinSegments(pieces);
    // A value at the start of the path names the whole location, which is then checked against the caller's
    // permissions.
    if (pieces.slice(1).some((piece) => piece.type === "value" && hasParentSegment(toText(piece.value))))
      throw new UserError(`A variable in the output_dir "${masked}" contains "..". Remove the ".." from its value.`);
    return resolve(caller.directory, expandHome(text, app.directories.home));
  };
}

async function finishRun(
  app: Pick<App, "directories" | "getWorktrees">,
  job: LiveJob,
  result: StepResult,
): Promise<void> {
  const { state, cause, failedSteps } = result;
  // A worktree that cannot be removed now is removed when the project is next opened.
  if (job.state.tasks.values().some(({ worktree }) => worktree)) await releaseUnusedWorktrees(app).catch(() => {});
  job.end({ state, cause, failedSteps, ...pickOutputFields(result) });
}
