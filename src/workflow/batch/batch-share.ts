// An item's side of a batch. Its share is an answer and a list of files, recorded in its attempt, so a resume finds it.
import { onAbort } from "../../base/clock";
import type { StepResult } from "../../engine/run";
import type { LiveTask } from "../../jobs/live-task";
import {
  type BatchMember,
  createBlockedResult,
  getBlockingReason,
  getStepState,
  type InstanceResult,
  type StepInstance,
} from "../context";
import type { WorktreesProvider } from "../services";

/**
 * Obtains the share of an item's first attempt: that of the interrupted attempt, whose answer is `previousAnswer`, or one
 * from a new batch. An item that has worked alone goes on alone. Returns a result if the attempt must end without work.
 */
export async function obtainBatchShare(
  member: BatchMember,
  previousAnswer: StepResult | undefined,
): Promise<InstanceResult | undefined> {
  const { instance, task, previousTask } = member;
  const { batcher, key, scope } = instance;
  const { batch, session, worktree, model } = previousTask ?? {};
  const isAbandoned = worktree?.files.length && ["discarded", "reverted", "undone"].includes(worktree.state);
  const hasShare = previousAnswer && batch?.files && !session && !isAbandoned;
  if (hasShare) {
    task.job.record({ type: "task.batched", task: task.id, batch, model });
    task.job.record({ type: "step.answered", step: key, result: previousAnswer });
  }
  if (!batcher || hasShare || session || worktree) return void batcher?.leave(key);
  const { promise: batchEnded, resolve: endWait } = Promise.withResolvers<void>();
  const stopListening = onAbort(task.signal, endWait);
  void batcher.join(member).then(endWait);
  await task.waitWithoutSlot({ state: "queued" }, () => scope.limits.waitWithoutSlot(key, () => batchEnded));
  stopListening();
  if (task.signal.aborted) return { ...task.signal.reason, text: "" };
  const blockingReason = task.state?.batch?.files ? undefined : getBlockingReason(instance);
  return blockingReason ? createBlockedResult(blockingReason) : undefined;
}

/** Copies the item's edits into the task's worktree and returns its answer, or undefined if it must run alone. */
export async function applyBatchShare(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  task: LiveTask,
): Promise<StepResult | undefined> {
  const { task: batchTaskId = "", files } = task.state?.batch ?? {};
  const answer = getStepState(instance)?.attempts.at(-1)?.answer;
  if (!files || !answer) return undefined;
  if (files.length > 0) {
    const [worktrees, { copyEdits }] = await Promise.all([getWorktrees(), import("../../changes/worktree/copy-edits")]);
    const change = worktrees.store.listByAttempts([batchTaskId]).at(-1);
    const key = worktrees.findKeyByDirectory(task.directory);
    if (!change || !key || !(await copyEdits(worktrees, change, files, key))) {
      task.job.record({ type: "step.answered", step: instance.key });
      return void task.addNote("retry", "It runs alone. Its edits from the batch conflict with newer files.");
    }
  }
  task.addNote("info", `Answered in the batch ${batchTaskId}.`);
  return answer;
}
