// Locates a run's failures: the innermost failed steps, items and rounds, which hold the original errors.
import type { Job } from "./job";
import { buildStepTree, getChildKind, type StepView } from "./run-view";
import type { CommandRecord, Task } from "./task";

export interface StepFailure {
  /** The steps from a top-level step down to the failed step. */
  path: StepView[];
  cause: string;
  /** The task of the last attempt, which holds the full output. */
  task?: Task;
  /** The command that failed. */
  command?: string;
}

/**
 * Returns the innermost failed steps, items and rounds of a run. Failures that ended the run come before those that the
 * run continued past.
 */
export function collectStepFailures(job: Job, views = buildStepTree(job)): StepFailure[] {
  const fatalStepKeys = new Set(job.outcome?.failedSteps);
  const sortedViews = views.toSorted(
    (a, b) => Number(fatalStepKeys.has(b.step.key)) - Number(fatalStepKeys.has(a.step.key)),
  );
  return sortedViews.flatMap((view) => collectFailuresInStep(view));
}

function collectFailuresInStep(view: StepView, ancestors: StepView[] = []): StepFailure[] {
  const path = [...ancestors, view];
  const childFailures = getRelevantChildren(view).flatMap((child) => collectFailuresInStep(child, path));
  if (!hasFailed(view) || getRelevantChildren(view).some(hasFailed)) return childFailures;
  const lastTaskId = view.step.attempts.at(-1)?.task;
  const task = view.tasks.find(({ id }) => id === lastTaskId);
  return [{ path, cause: view.reason ?? "", task, command: task && getFailedCommand(task)?.command }, ...childFailures];
}

function hasFailed({ state }: StepView): boolean {
  return state === "failed";
}

/**
 * Returns the children whose failures count. For `repeat`, only the last round counts, because each round supersedes
 * the previous one.
 */
function getRelevantChildren({ step, children }: StepView): StepView[] {
  const lastChild = children.at(-1);
  return lastChild && getChildKind(step.key, lastChild.step.key) === "round" ? [lastChild] : children;
}

/** Returns the task's last command if that command failed. */
export function getFailedCommand({ commands }: Task): CommandRecord | undefined {
  const lastCommand = commands.findLast(({ role }) => role === "run" || role === "verify");
  return lastCommand?.failure ? lastCommand : undefined;
}

/** Groups the failures that have the same top-level step and the same `cause`, so that each cause is reported once. */
export function groupIdenticalFailures(failures: StepFailure[]): [StepFailure, ...StepFailure[]][] {
  const groups = new Map<string, [StepFailure, ...StepFailure[]]>();
  for (const failure of failures) {
    const groupKey = `${failure.path[0]?.step.key}\n${failure.cause}`;
    const group = groups.get(groupKey);
    if (group) group.push(failure);
    else groups.set(groupKey, [failure]);
  }
  return [...groups.values()];
}

/**
 * Formats `path` as, for example, `Step "port", item "a.js", round 2`. A step with a name also shows its id, which
 * is what a resume accepts.
 */
export function formatStepPath(path: StepView[]): string {
  const names = path.map(({ step: { key, parent, title } }) => {
    const formatName = (id: string): string => (title === id ? `"${id}"` : `"${title}" (${id})`);
    if (parent === undefined) return `Step ${formatName(key)}`;
    const kind = getChildKind(parent, key);
    if (kind === "round") return title;
    return kind === "item" ? `item "${title}"` : `step ${formatName(key.slice(parent.length + 1))}`;
  });
  return names.join(", ");
}

/**
 * Returns why a job did not complete. If step failures explain the outcome, returns the location and error of the first
 * failure instead of a failure count.
 */
export function getJobFailureCause(job: Job, views?: StepView[]): string | undefined {
  const [firstFailure] = isExplainedByStepFailures(job) ? collectStepFailures(job, views) : [];
  return firstFailure ? `${formatStepPath(firstFailure.path)} failed: ${firstFailure.cause}` : job.outcome?.cause;
}

/**
 * Whether the run's `outcome.cause` only repeats its step failures. False for a timeout, an exceeded budget or a
 * cancelled step, whose cause adds information.
 */
export function isExplainedByStepFailures({ outcome, run }: Job): boolean {
  return outcome?.failedSteps?.every((key) => run?.steps.get(key)?.state === "failed") ?? false;
}
