// Queries on the worktree changes of a job's isolated tasks.
import type { Task, WorktreeStatus } from "./task";

export interface WorktreeChange extends WorktreeStatus {
  /** The last task that ran in the worktree. */
  task: Task;
}

/**
 * Returns the current change of each worktree that `tasks` used. Attempts and steps can share a worktree, in which case
 * the last task's status wins.
 */
export function getWorktreeChanges(tasks: Iterable<Task>): WorktreeChange[] {
  const changesByKey = new Map<string, WorktreeChange>();
  for (const task of tasks) if (task.worktree) changesByKey.set(task.worktree.key, { ...task.worktree, task });
  return [...changesByKey.values()];
}

/** Returns the latest task that held the run-level worktree, or undefined if the run has no such worktree. */
export function findLastTaskInRunWorktree(tasks: Iterable<Task>): Task | undefined {
  return [...tasks].findLast(({ step, worktree }) => step === undefined && worktree);
}

/**
 * Whether the worktree's changes have neither landed nor been discarded, so that a task that continues the work takes
 * the worktree over.
 */
export function isWorktreePending({ state }: WorktreeStatus): boolean {
  return isPendingState(state);
}

export function isPendingState(state: string): boolean {
  return ["held", "kept", "open", "passed-over"].includes(state);
}

/** Whether the change is neither in the user's files nor on a branch, and the user can still apply it. */
export function isUnapplied({ state, into, land, task, files }: WorktreeChange): boolean {
  const isUnfinished =
    (state === "kept" && files.length > 0) || (state === "open" && task.outcome !== undefined && land !== "discard");
  return state === "held" || (isUnfinished && into === undefined);
}

/** Returns the worktree keys of steps with `land: discard`, and of all worktrees that merge into those. */
export function getScratchWorktreeKeys(tasks: Iterable<Task>): Set<string> {
  const keys = new Set<string>();
  // One pass suffices: a shared worktree is opened before the worktrees that are based on it.
  for (const { key, land, into = "" } of getWorktreeChanges(tasks))
    if (land === "discard" || keys.has(into)) keys.add(key);
  return keys;
}
