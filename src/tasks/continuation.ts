// Continuing the session of an isolated task: whether that is allowed, and what its agent must be told.
import type { App } from "../app/app";
import { isAtOrInside } from "../base/paths";
import { UserError } from "../base/user-error";
import { getWorktreeLocations } from "../config/worktrees-directory";
import { getJobId, type Job } from "../engine/job";
import type { Task, WorktreeStatus } from "../engine/task";
import { isWorktreePending } from "../engine/worktree-changes";
import { formatWorktreeMoveMessage } from "../hosts/shared-prefix";
import type { Caller } from "../jobs/caller";
import { listNestedTasks } from "./nested-tasks";

/**
 * Throws a `UserError` if continuing `previousTask` would bypass the worktree that its work belongs in, or its `verify`
 * check.
 */
export function requireContinuableTask({ directories, manager }: App, caller: Caller, previousTask: Task): void {
  const job = manager.readJob(getJobId(previousTask.id));
  if (!job) return;
  const resumeHint = `To go on with it: workflow_run {"resume":"${job.id}"}`;
  if (isInSharedWorktree(job, previousTask))
    throw new UserError(
      `${previousTask.id} worked in the worktree of its workflow. ${resumeHint}. For other work, start a new task.`,
    );
  const { worktree, check } = previousTask;
  if (job.run && worktree && isWorktreePending(worktree) && (worktree.hasVerify || check)) {
    const fixHint = previousTask.outcome?.state === "completed" ? "Apply or discard it first." : resumeHint;
    throw new UserError(
      `The work of ${previousTask.id} has to pass a verify, which a continued task would not run. ${fixHint}`,
    );
  }
  const isWorktree = (directory: string): boolean =>
    getWorktreeLocations(directories).some((worktreesDirectory) => isAtOrInside(worktreesDirectory, directory));
  if (isWorktree(job.directory) && !isWorktree(caller.directory)) {
    const owner = job.parent.task;
    throw new UserError(
      `${previousTask.id} worked in the worktree of ${owner}. Continue ${owner}, or start a new task.`,
    );
  }
}

function isInSharedWorktree(job: Job, { id }: Task): boolean {
  return job.tasks
    .values()
    .some((task) => task.worktree && listNestedTasks(job, task).some((nestedTask) => nestedTask.id === id));
}

/**
 * Prefixes `prompt` with a message if the session's worktree has moved or no longer contains the agent's earlier edits.
 */
export function prependWorktreeUpdate(
  prompt: string,
  previousWorktree: WorktreeStatus | undefined,
  currentWorktree: WorktreeStatus | undefined,
): string {
  if (!previousWorktree || !currentWorktree) return prompt;
  const [previousRoot, currentRoot] = [previousWorktree.roots?.at(-1), currentWorktree.roots?.at(-1)];
  const hasMoved = previousRoot !== undefined && currentRoot !== undefined && previousRoot !== currentRoot;
  const missingReason = getMissingEditsReason(previousWorktree, currentWorktree);
  const editsMessage = missingReason
    ? `Your earlier edits are not in these files: ${missingReason}.`
    : hasMoved && "Your earlier work is there.";
  const update = [hasMoved && formatWorktreeMoveMessage(previousRoot, currentRoot), editsMessage]
    .filter(Boolean)
    .join(" ");
  return update ? `${update}\n\n${prompt}` : prompt;
}

function getMissingEditsReason(
  { state, files, branch }: WorktreeStatus,
  currentWorktree: WorktreeStatus,
): string | undefined {
  if (files.length === 0) return undefined;
  if (state === "discarded" || state === "reverted" || state === "undone") return `they were ${state}`;
  return state === "branched" && branch !== currentWorktree.branch ? `they are on the branch ${branch}` : undefined;
}
