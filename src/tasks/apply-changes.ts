// Lands the changes of ended tasks. Their checks run unless they have passed on the files that land, but no agent is
// available to repair a failure.
import { mkdirSync } from "node:fs";
import { join, relative } from "node:path";
import type { App } from "../app/app";
import { getErrorMessage } from "../base/user-error";
import { hasEdits, hasLanded } from "../changes/change";
import type { MergeRequest } from "../changes/merge/change-merger";
import type { MergeResult } from "../changes/merge/merge-queue";
import type { Worktrees } from "../changes/worktrees";
import { resolveAppDirectories } from "../config/directories";
import { loadConfig } from "../config/load";
import type { Job } from "../engine/job";
import type { Task, WorktreeStatus } from "../engine/task";
import { SecretMasker } from "../jobs/secret-masker";
import { formatConflictLocations } from "../worktrees/git/three-way-merge";
import { prepareBranchCommit } from "./branch-commit";
import { type CheckFailure, hasUnrunnableChecks } from "./checks/check";
import { CheckRunner } from "./checks/check-runner";
import { runMergeCheck } from "./checks/merge-check";
import { findUnrepeatedStep } from "./isolation";
import { describeMergeFailure } from "./landing";
import { createMergeQueue, listNestedChecks, listOwnChecks } from "./merge-checks";
import { formatStoredConflict } from "./worktree-notes";

const CHECK_TIMEOUT_MS = 30 * 60_000;
/** Each change in a batch may need a worktree for its check. */
const MAX_BATCH_SIZE = 8;

type ApplyContext = Pick<App, "directories" | "env" | "clock">;
type PendingTask = Task & { worktree: WorktreeStatus };

/**
 * Lands the pending changes of the ended `tasks` through the merge queue. Returns why each one that did not land failed,
 * by task ID. Changes for a shared worktree go first, so that they land together with that worktree's changes.
 */
export async function applyTaskChanges(
  context: ApplyContext,
  worktrees: Worktrees,
  job: Job,
  tasks: PendingTask[],
): Promise<Map<string, string>> {
  const causes = new Map<string, string>();
  const groups = Map.groupBy(
    tasks.toSorted((first, second) => Number(!first.worktree.into) - Number(!second.worktree.into)),
    ({ worktree: { into, branch } }) => JSON.stringify({ into, branch }),
  );
  for (const [destinationJson, group] of groups) {
    const destination: MergeRequest = { ...JSON.parse(destinationJson), isUserRequested: true };
    const target = worktrees.store.getPending(destination.into ?? "");
    if (target && !worktrees.getDirectory(target.key)) await worktrees.openPending(target.key);
    const applyTask = createTaskApplier(context, worktrees, job, destination);
    for (let start = 0; start < group.length; start += MAX_BATCH_SIZE) {
      const batch = group.slice(start, start + MAX_BATCH_SIZE);
      const batchCauses = await Promise.all(batch.map(applyTask));
      for (const [index, { id }] of batch.entries()) if (batchCauses[index]) causes.set(id, batchCauses[index]);
    }
    if (target && target.status !== "open") {
      await worktrees.commit(target.key);
      await worktrees.setStatus(target.key, target.status);
    }
  }
  return causes;
}

function createTaskApplier(
  context: ApplyContext,
  worktrees: Worktrees,
  job: Job,
  destination: MergeRequest,
): (task: PendingTask) => Promise<string | undefined> {
  const directories = new Map<string, string>();
  const openWorktree = async (key: string): Promise<void> => {
    if (directories.has(key)) return;
    const directory = join((await worktrees.openPending(key)).root, getJobSubdirectory(job));
    mkdirSync(directory, { recursive: true });
    directories.set(key, directory);
  };
  const queue = createMergeQueue(context, worktrees, job, destination);

  const mergeTask = async (task: PendingTask): Promise<MergeResult<CheckFailure>> => {
    const { key } = task.worktree;
    // Commit hooks run in a worktree.
    if (destination.branch && worktrees.store.getPending(key)) await openWorktree(key);
    const change = await worktrees.snapshotChanges(key);
    // Another process, or the recovery from a crash, has ended the change since the journal was read.
    const endedChange = change ? undefined : worktrees.store.listByKey(key).at(-1);
    if (endedChange && hasLanded(endedChange)) return { kind: "landed", filesEditedAfterCheck: [] };
    if (!change) return { kind: "refused", message: `Its work has been ${endedChange?.status ?? "pruned"}.` };
    if ("kind" in change) return change;
    const unrepeatedStep = change.status === "held" ? undefined : findUnrepeatedStep(worktrees, job, key);
    if (unrepeatedStep) {
      const message = `It would remove the landed work of ${unrepeatedStep}, which has not completed again. Resume the run, or discard this work.`;
      return { kind: "refused", message };
    }
    if (!hasEdits(change))
      return worktrees.landEmpty(change).then(() => ({ kind: "landed", filesEditedAfterCheck: [] }));
    if (hasUnrunnableChecks(task)) {
      const message = `It has not passed its verify, which needs the task's result or your permission. ${job.run ? "Resume the run" : "Continue the task"}. ${formatOverrideHint(task)}`;
      return { kind: "refused", message };
    }
    await worktrees.saveIgnoredFiles(key, false);
    const { env } = context;
    const mask = (text: string): string => new SecretMasker(env).mask(text);
    const commitOptions = { directories: context.directories, env, mask, task, answer: task.outcome?.text ?? "" };
    const submittedChange = destination.branch ? await prepareBranchCommit(worktrees, change, commitOptions) : change;
    if ("kind" in submittedChange) return submittedChange;
    const runner = new CheckRunner({
      ...context,
      job,
      getWorktrees: async () => worktrees,
      database: worktrees.store.database,
      taskId: task.id,
      timeoutMs: CHECK_TIMEOUT_MS,
      suiteConcurrency: loadConfig(context.directories).config.checks?.concurrency,
    });
    const mergeResult = await queue.enqueue({
      change: submittedChange,
      signal: new AbortController().signal,
      checks: listOwnChecks(task),
      hasCheckPassed:
        task.outcome?.state === "completed" && !change.originalTree && !submittedChange.manualEdits?.length,
      earlierChecks: listNestedChecks(worktrees, job, task),
      openWorktree: () => openWorktree(key),
      runCheck: (check, combination) => runMergeCheck(runner, check, directories.get(key) ?? "", combination),
    });
    if (mergeResult.kind !== "overlap") return mergeResult;
    await openWorktree(key);
    return mergeTask(task);
  };

  return async (task) => {
    const { key } = task.worktree;
    using cleanups = new DisposableStack();
    if (worktrees.getDirectory(key)) cleanups.defer(worktrees.commitOnExit(key));
    const mergeResult = await mergeTask(task).catch(
      (error): MergeResult<CheckFailure> => ({ kind: "refused", message: getErrorMessage(error) }),
    );
    // On failure, the next `releaseUnusedWorktrees` retries.
    if (mergeResult.kind === "landed") return void (await worktrees.release(key).catch(() => {}));
    if (mergeResult.kind === "withdrawn") return "The merge was cancelled.";
    const fromStepOption = task.step === undefined ? "" : ` --from-step ${task.step}`;
    const resumeCommand = job.run ? `"opun run --resume ${job.id}${fromStepOption}"` : "continuing the task";
    const { cause, feedback } = describeMergeFailure(mergeResult, worktrees.formatMissingOutput(key), resumeCommand);
    if (feedback === undefined) return cause;
    await worktrees.commit(key);
    await worktrees.setStatus(key, "kept");
    const directory = await worktrees.keepWorktree(key);
    if (mergeResult.kind !== "conflict") {
      const hasNeverPassed = mergeResult.kind === "broken" && !task.evidence && task.outcome?.state !== "completed";
      const fixHint = `Fix it in ${directory ?? `the worktree that "opun runs checkout ${task.id}" gives`}, then apply ${task.id} again.`;
      return hasNeverPassed && task.agent !== "workflow"
        ? `Not merged: ${mergeResult.failure.cause}\n${fixHint} ${formatOverrideHint(task)}`
        : `${cause}\n${fixHint}`;
    }
    const locations = formatConflictLocations(mergeResult.conflict.locations);
    return `${directory ? cause : formatStoredConflict(task.id, locations)}\nThen apply ${task.id} again.`;
  };
}

function formatOverrideHint({ id }: Task): string {
  return `To take the work unchecked, run "opun runs diff ${id} | git apply".`;
}

/**
 * Returns the job's directory relative to its project root. Checks run there, wherever the apply command is invoked.
 */
function getJobSubdirectory({ directory }: Job): string {
  return relative(resolveAppDirectories(directory, process.env).project, directory);
}
