// Deletes old jobs, with their outputs and undo snapshots.
import type { App } from "../app/app";
import type { Job } from "../engine/job";
import { listUnlandedTasks } from "../tasks/held-work";
import { deleteWorktreeState, releaseUnusedWorktrees } from "../tasks/unused-worktrees";
import { hasPendingQuestion } from "./answer";

export interface PrunePlan {
  /** The ids of the jobs to delete. */
  expiredIds: string[];
  /** The jobs that are old enough to delete but are kept, each with the reason. */
  keptJobs: { id: string; why: string }[];
  /** The worktree keys of every job, by job id. */
  worktreeKeys: Map<string, string[]>;
  /** The keys with held or unfinished work, which is saved as a patch if its job is deleted. */
  unfinishedKeys: Set<string>;
}

/**
 * Determines which of the jobs that ended before `cutoffTime` to delete, without deleting them. A job with unmerged
 * changes, a pending approval or an undelivered result is kept unless `force` is set.
 */
export async function planPruning(app: App, cutoffTime: number, force = false): Promise<PrunePlan> {
  // This commits the work of killed tasks, so that the journals show it.
  await releaseUnusedWorktrees(app);
  const plan: PrunePlan = { expiredIds: [], keptJobs: [], worktreeKeys: new Map(), unfinishedKeys: new Set() };
  for (const id of app.store.listJobIds()) {
    const job = app.store.read(id);
    plan.worktreeKeys.set(id, job ? getWorktreeKeys(job) : []);
    if (!job?.outcome || (job.endedAt ?? job.openedAt) >= cutoffTime) continue;
    for (const { worktree } of listUnlandedTasks({ job })) plan.unfinishedKeys.add(worktree.key);
    const keepReason = force ? undefined : await getKeepReason(app, job);
    if (keepReason) plan.keptJobs.push({ id, why: keepReason });
    else plan.expiredIds.push(id);
  }
  return plan;
}

/**
 * Deletes the expired jobs of a prune plan and their worktree data. Returns the deleted ids, and the patch files with
 * their unfinished work. A run that was resumed since planning is kept.
 */
export async function pruneJobs(app: App, plan: PrunePlan): Promise<{ removedIds: string[]; patchFiles: string[] }> {
  const removedIds = await app.store.removeJobs(plan.expiredIds);
  const keys = getExclusiveWorktreeKeys(new Set(removedIds), plan.worktreeKeys);
  return { removedIds, patchFiles: await deleteWorktreeState(app, keys, plan.unfinishedKeys) };
}

async function getKeepReason(app: App, job: Job): Promise<string | undefined> {
  for (const { worktree } of listUnlandedTasks({ job })) {
    if (worktree.state === "held") return "it holds work that you have neither applied nor discarded";
    // The user may have edited a waiting worktree since its task ended.
    const { files } = await (await app.getWorktrees()).getChanges(worktree.key).catch(() => worktree);
    if (files.length > 0) return "it has unfinished work that you have neither applied nor discarded";
  }
  if (hasPendingQuestion(job)) return "it is waiting for an approval";
  return job.delivered ? undefined : "its result has not reached whoever started it";
}

function getWorktreeKeys(job: Job): string[] {
  return [...job.tasks.values()].flatMap(({ worktree }) => worktree?.key ?? []);
}

/**
 * Returns the worktree keys that only the removed jobs use. A continued task shares its worktree with the task that it
 * continues.
 */
function getExclusiveWorktreeKeys(removedIds: Set<string>, keysByJob: Map<string, string[]>): string[] {
  const exclusiveKeys = new Set([...removedIds].flatMap((id) => keysByJob.get(id) ?? []));
  for (const [id, keys] of keysByJob) if (!removedIds.has(id)) for (const key of keys) exclusiveKeys.delete(key);
  return [...exclusiveKeys];
}
