import type { Change } from "../../changes/change";
import type { StepResult } from "../../engine/run";
import type { LiveTask } from "../../jobs/live-task";
import { appendRoot } from "../../tasks/isolation-plan";
import type { SharedDirectory } from "../context";

/**
 * Runs `performWork` as the only writer of the workflow's worktree. Its edits stay there only if it completes.
 * `previous` is the change of an earlier attempt to go on from, and `previousRoots` are the roots that its session used.
 */
export async function runInSharedWorktree(
  { worktree }: SharedDirectory,
  task: LiveTask,
  { previous, previousRoots = [] }: { previous?: Change; previousRoots?: string[] },
  performWork: (hasPreviousEdits: boolean) => Promise<StepResult>,
): Promise<StepResult> {
  // The time that another writer, such as a parallel step's hook, takes does not count against the task's timeout.
  const { promise: writeLockAcquired, resolve: endWait } = Promise.withResolvers<void>();
  const deadlineResumed = task.withDeadlinePaused(() => writeLockAcquired);
  using cleanups = new DisposableStack();
  cleanups.defer(endWait);
  const result = await worktree.runAttempt({ attempt: task.id, previous }, async (hasPreviousEdits) => {
    endWait();
    await deadlineResumed;
    const status = task.state?.worktree;
    const roots = appendRoot(previousRoots, worktree.root);
    if (status) task.job.record({ type: "task.worktree", task: task.id, worktree: { ...status, roots } });
    const attemptResult = await performWork(hasPreviousEdits);
    // Nothing may keep writing once the attempt's edits have been removed.
    if (attemptResult.state !== "completed") await task.processes.terminate();
    return attemptResult;
  });
  if (task.state?.worktree?.state === "kept")
    task.addNote("info", `Its edits are not in the workflow's worktree. "opun runs diff ${task.id}" shows them.`);
  return result;
}
