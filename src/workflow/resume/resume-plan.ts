// Determines which steps a resume keeps and which it runs, and why, as far as that is known before it starts.
import { formatSuggestion } from "../../base/name-matching";
import { toSingleLine, truncateLines } from "../../base/text";
import { UserError } from "../../base/user-error";
import {
  type AbandonedWork,
  findAbandonedWork,
  getRerunRootKey,
  getRevertedStepKeys,
} from "../../engine/abandoned-work";
import { computeStepDepths } from "../../engine/dependency-graph";
import type { Job } from "../../engine/job";
import { hasItemListChanged, isDefinitionEdited, isResultReusable } from "../../engine/resume";
import { buildStepTree, type StepView } from "../../engine/run-view";
import { findLastTaskInRunWorktree, getWorktreeChanges, isWorktreePending } from "../../engine/worktree-changes";
import { getStepKey, isKeyWithinStep } from "../context";
import type { PlanStep, WorkflowPlan } from "../planning/plan";
import { computeDefinitionHashes, hashStepCondition } from "./definition";
import { findKeptFailures } from "./previous-run";

/** A finished step is kept even if a variable used in one of these keys has changed. */
const INCIDENTAL_KEYS = [
  "model",
  "subagent",
  "branch",
  "onto",
  "base",
  "condition",
  "on_success",
  "on_failure",
  "settings.wait_for_file",
];

export interface ResumeRequest {
  job: Job;
  plan: WorkflowPlan;
  variables: Record<string, unknown>;
  /** The names of the variables that have new values. */
  changedVariables: string[];
  /** The step to run again from, as the user named it. */
  fromStep?: string;
}

export interface ResumePlan {
  /** The text that tells the user what is kept and what runs. */
  summary: string;
  /** The keys of the finished steps that will run again. */
  reopenedKeys: string[];
  /** The keys of the instances that run again although they are unchanged. */
  resetKeys: string[];
  /** The run had completed, so this resume retries the failures that it continued past. */
  retriesFailures: boolean;
}

/**
 * Determines which steps a resume keeps and which it runs again, with a summary for the user. Throws if the run has
 * completed and nothing needs to run.
 */
export function planResume(request: ResumeRequest): ResumePlan {
  const { job, plan } = request;
  const fromKey = request.fromStep === undefined ? undefined : resolveStepKey(request, request.fromStep);
  const views = new Map(buildStepTree(job).map((view) => [view.step.key, view]));
  const getStepView = ({ id }: PlanStep): StepView | undefined => views.get(getStepKey({}, id));
  const abandonedWork = findAbandonedWork(job);
  const reasons = getReasonsToRun(request, getStepView, fromKey, abandonedWork);
  // The pending work of a removed step must not be applied.
  const keys = new Set(plan.steps.map(({ id }) => getStepKey({}, id)));
  const dropsWork =
    job.run?.topLevelKeys.some((key) => !keys.has(key)) &&
    getWorktreeChanges(job.tasks.values()).some(isWorktreePending);
  // Work that could not be applied is rebuilt on the newer files.
  const isUnapplied = findLastTaskInRunWorktree(job.tasks.values())?.worktree?.state === "kept";
  if (reasons.size === 0 && !dropsWork && !isUnapplied && job.outcome?.state === "completed") {
    const fix = "Start a new run, or name a step to run again from with --from-step.";
    throw new UserError(`${job.id} has completed, and nothing in it failed or was edited. ${fix}`);
  }

  const stepsToRun = plan.steps.filter((step) => reasons.has(step));
  const keptSteps = plan.steps.filter((step) => !reasons.has(step) && getStepView(step)?.state !== "skipped");
  const hasOtherSettings = (step: PlanStep): boolean => {
    const { settings } = computeDefinitionHashes({ ...request, step });
    return (getStepView(step)?.step.settings ?? settings) !== settings;
  };
  const settingsNotes = keptSteps
    .filter(hasOtherSettings)
    .map(({ id }) => `${id} is kept, as only its model or settings were edited. --from-step ${id} runs it again.`);
  const abortNotes = keptSteps
    .filter(
      (step) =>
        getStepView(step)?.state === "completed" &&
        hasPendingAbortHook(step, getStepView(step)?.step.completedHookCount),
    )
    .map(({ id }) => `${id} is kept, so its abort hook stops the run again. --from-step ${id} runs it again.`);
  const revertedKeys = getRevertedStepKeys(job).filter((key) =>
    keptSteps.some(({ id }) => isKeyWithinStep(key, getStepKey({}, id))),
  );
  const revertedNotes = revertedKeys.map(
    (key) => `${key} is kept, though its work was reverted. --from-step ${key} runs it again.`,
  );
  const summary = [
    `Resuming ${job.id}. Kept: ${toSingleLine(keptSteps.map(({ id }) => id).join(", "), 500) || "no whole step"}.`,
    ...truncateLines([...abortNotes, ...revertedNotes, ...settingsNotes]),
    ...truncateLines(stepsToRun.map((step) => `- ${step.id}: ${reasons.get(step)}`)),
  ].join("\n");
  const reopenedKeys = stepsToRun
    .filter((step) => getStepView(step)?.state === "completed")
    .map(({ id }) => getStepKey({}, id));
  const resetKeys = [...(fromKey === undefined ? [] : [fromKey]), ...(abandonedWork?.steps ?? [])];
  return { summary, reopenedKeys, resetKeys, retriesFailures: shouldRetryFailures(request) };
}

/** With `fromStep`, no earlier step should run, so failures are not retried. */
function shouldRetryFailures({ job, fromStep }: ResumeRequest): boolean {
  return job.outcome?.state === "completed" && fromStep === undefined;
}

function hasPendingAbortHook({ hooks }: PlanStep, hooksDone = 0): boolean {
  return hooks.on_success.slice(hooksDone).some(({ type }) => type === "abort");
}

/** `name` is a step's id, or the key of an item, a round or a step of an inner workflow. */
function resolveStepKey({ job, plan }: ResumeRequest, name: string): string {
  if (plan.stepIndexes.has(name)) return getStepKey({}, name);
  if (job.run?.steps.has(name)) return getRerunRootKey(job, name);
  throw new UserError(
    `There is no step "${toSingleLine(name)}". ${formatSuggestion(name, [...plan.stepIndexes.keys()])}`,
    "not-found",
  );
}

function getReasonsToRun(
  request: ResumeRequest,
  getStepView: (step: PlanStep) => StepView | undefined,
  fromKey: string | undefined,
  abandonedWork: AbandonedWork | undefined,
): Map<PlanStep, string> {
  const { job, plan, changedVariables } = request;
  const retriesFailures = shouldRetryFailures(request);
  const keptFailures = retriesFailures ? new Set() : findKeptFailures({ plan }, job);
  const reasons = new Map<PlanStep, string>();
  const sequences = new Map<PlanStep, number>();

  const getReason = (step: PlanStep, needs: PlanStep[], predecessorSequence: number): string | undefined => {
    const view = getStepView(step);
    if (!view) return "is new";
    const stepState = view.step;
    if (fromKey === stepState.key) return "runs again, as you asked";
    if (fromKey && isKeyWithinStep(fromKey, stepState.key)) return `runs again from ${fromKey}, as you asked`;
    const rerunDependency = needs.find((need) => reasons.has(need));
    const affectingVariables = changedVariables.filter((name) => isResultAffectedBy(step, name));
    if (view.state === "skipped") {
      const hasOtherCondition = (stepState.skippedBy ?? hashStepCondition(step)) !== hashStepCondition(step);
      if (hasOtherCondition) return "was skipped; its condition was edited";
      return rerunDependency || changedVariables.length > 0 ? "was skipped; its condition is read again" : undefined;
    }
    if (stepState.startSequence === undefined) return "has not run";
    if (abandonedWork?.steps.some((key) => isKeyWithinStep(key, stepState.key)))
      return `runs again, since its work was ${abandonedWork.abandonedState}`;
    if (affectingVariables.length > 0) return `runs again, since ${affectingVariables.join(" and ")} changed`;
    const definitions = computeDefinitionHashes({ ...request, step });
    if (isDefinitionEdited(stepState, definitions)) return "was edited";
    const keepsFailure = keptFailures.has(step);
    if (!stepState.result || !isResultReusable(stepState.result, { keepsFailure, retriesFailures }))
      return describeUnfinishedStep(view);
    if (rerunDependency) return `runs again, since it comes after ${rerunDependency.id}`;
    if (hasItemListChanged(stepState, definitions)) return "its list was edited, so the new items run";
    return stepState.startSequence < predecessorSequence ? "runs again, since a step before it has" : undefined;
  };

  const depths = [...computeStepDepths(plan.steps.map(({ needs }) => needs))].sort(
    ([, first], [, second]) => first - second,
  );
  for (const step of depths.flatMap(([stepIndex]) => plan.steps[stepIndex] ?? [])) {
    const needs = step.needs.flatMap((stepIndex) => plan.steps[stepIndex] ?? []);
    const stepState = getStepView(step)?.step;
    const predecessorSequence = needs.reduce(
      (latest, need) => Math.max(latest, sequences.get(need) ?? 0),
      stepState?.resetSequence ?? 0,
    );
    sequences.set(step, Math.max(predecessorSequence, stepState?.startSequence ?? 0));
    const reason = getReason(step, needs, predecessorSequence);
    if (reason) reasons.set(step, reason);
  }
  return reasons;
}

function isResultAffectedBy({ uses }: PlanStep, variable: string): boolean {
  return uses.some(({ name, key }) => name === variable && !INCIDENTAL_KEYS.includes(key));
}

function describeUnfinishedStep(view: StepView): string {
  const { state, children, reason = "", step } = view;
  const unfinishedChildren = children.filter(
    (child) => !["completed", "skipped"].includes(child.state) && !child.step.result?.dropped,
  );
  if (unfinishedChildren.length > 0) {
    const names = unfinishedChildren.slice(0, 20).map((child) => child.step.title);
    return `${unfinishedChildren.length} of its ${children.length} parts failed or are unfinished (${toSingleLine(names.join(", "), 200)})`;
  }
  if (state === "completed") return "a part of it failed";
  if (state === "failed") return `failed: ${toSingleLine(reason.split("\n")[0] ?? "", 200)}`;
  if (state === "pending" || state === "blocked") return "has not run";
  if (step.approval?.granted === false) return "needs an approval";
  return `was cut off${view.tasks.at(-1)?.session ? ", and goes on in its own session" : ""}`;
}
