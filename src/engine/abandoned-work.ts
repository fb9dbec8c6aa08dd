// Finds finished steps whose isolated changes the user has since discarded or reverted. A resume cannot build on those
// steps.

import type { Job } from "./job";
import type { Task } from "./task";
import { findLastTaskInRunWorktree } from "./worktree-changes";

export interface AbandonedWork {
  /** The keys of the steps, items and rounds that must run again. */
  steps: string[];
  abandonedState: "discarded" | "reverted";
}

/**
 * Returns the steps that a resume must rerun because the user discarded or reverted their changes, or undefined if
 * there are none.
 */
export function findAbandonedWork(job: Job): AbandonedWork | undefined {
  const lastTask = findLastTaskInRunWorktree(job.tasks.values());
  if (lastTask) {
    const abandonedState = getAbandonedState(job, lastTask);
    return abandonedState && { steps: getStepKeysSinceLanding(job, lastTask), abandonedState };
  }
  // A user who reverts one step's changes but keeps another's wants the run to continue without the reverted changes.
  const landedTasks = getCompletedStepTasks(job).filter(
    ({ worktree }) => worktree?.state === "merged" && worktree.files.length > 0,
  );
  const steps = getRevertedStepKeys(job);
  return steps.length > 0 && landedTasks.every(({ worktree }) => worktree?.into)
    ? { steps, abandonedState: "reverted" }
    : undefined;
}

/** Returns "discarded" or "reverted" if the work of the task's key is in that state and had changed files. */
export function getAbandonedState(job: Job, { worktree }: Task): AbandonedWork["abandonedState"] | undefined {
  const { state, key } = worktree ?? {};
  if (state !== "discarded" && state !== "reverted") return undefined;
  const statuses = job.tasks.values().flatMap((task) => (task.worktree ? [task.worktree] : []));
  return statuses.some((other) => other.key === key && other.state === state && other.files.length > 0)
    ? state
    : undefined;
}

/** Returns the keys to rerun for the completed steps whose changes were reverted. */
export function getRevertedStepKeys(job: Job): string[] {
  return getCompletedStepTasks(job).flatMap(({ step, worktree }) =>
    step && worktree?.state === "reverted" ? [getRerunRootKey(job, step)] : [],
  );
}

/**
 * Returns the keys of the steps that ran in the worktree of `lastTask` since that worktree last landed. If it never
 * landed, these are all steps of its workflow.
 */
export function getStepKeysSinceLanding(job: Job, lastTask: Task): string[] {
  const tasks = [...job.tasks.values()];
  const landingIndex = tasks.findLastIndex((task) => isLandingOfSameWorktree(lastTask, task));
  if (landingIndex < 0 && lastTask.step === undefined) return job.run?.topLevelKeys ?? [];
  const nextTaskIndex = tasks.findIndex(
    ({ worktree }, index) => index > landingIndex && worktree?.key === lastTask.worktree?.key,
  );
  const prefix = lastTask.step === undefined ? "" : `${lastTask.step}/`;
  const tasksSinceLanding = nextTaskIndex < 0 ? [] : tasks.slice(nextTaskIndex);
  return [
    ...new Set(tasksSinceLanding.flatMap(({ step }) => (step?.startsWith(prefix) ? [getRerunRootKey(job, step)] : []))),
  ];
}

/**
 * Returns the key of the step to rerun in order to rerun `key`: the outermost enclosing step that has picked a
 * candidate, or else `key`. After a pick, no candidate can rerun without the others.
 */
export function getRerunRootKey({ run }: Job, key: string): string {
  let rootKey = key;
  for (let step = run?.steps.get(key); step; step = run?.steps.get(step.parent ?? ""))
    if (step.picked !== undefined) rootKey = step.key;
  return rootKey;
}

/** Whether any task of `job` merged the worktree of `lastTask` or committed it to a branch. */
export function hasLandedBefore(job: Job, lastTask: Task): boolean {
  return job.tasks.values().some((task) => isLandingOfSameWorktree(lastTask, task));
}

function isLandingOfSameWorktree(lastTask: Task, { worktree }: Task): boolean {
  return worktree?.key === lastTask.worktree?.key && (worktree?.state === "merged" || worktree?.state === "branched");
}

/** Returns the task of the last attempt of each completed step. */
function getCompletedStepTasks({ run, tasks }: Job): Task[] {
  return [...(run?.steps.values() ?? [])].flatMap(({ result, attempts }) =>
    result?.state === "completed" ? (tasks.get(attempts.at(-1)?.task ?? "") ?? []) : [],
  );
}
