// Creates a job's merge queues, and selects the checks that a task's changes must pass there.
import { join } from "node:path";
import type { App } from "../app/app";
import { isAtOrInside } from "../base/paths";
import { formatCount, truncateLines } from "../base/text";
import { getOwnTree, hasEdits } from "../changes/change";
import type { MergeRequest } from "../changes/merge/change-merger";
import { type MergeBackend, type MergeCheck, MergeQueue } from "../changes/merge/merge-queue";
import { readBuildOutput } from "../changes/worktree/build-output";
import type { Worktrees } from "../changes/worktrees";
import { combineEvidence } from "../engine/evidence";
import type { Job } from "../engine/job";
import type { Task } from "../engine/task";
import { type Check, type CheckFailure, getCheckId, readTaskChecks } from "./checks/check";
import { listNestedTasks } from "./nested-tasks";

export type TaskMergeQueue = MergeQueue<Check, CheckFailure>;

/** A job's merge queues, one per destination. */
export type MergeQueueMap = Map<string, TaskMergeQueue>;

/** Returns the checks of `task` itself. */
export function listOwnChecks(task: Task | undefined): MergeCheck<Check>[] {
  return readTaskChecks(task).map((check) => ({
    id: getCheckId(check),
    command: check,
    isRequired: "project" in check,
  }));
}

/**
 * Creates the merge queue that lands the changes of `job` in `destination`. It also reruns the checks of the job's
 * tasks that landed while an entry was running.
 */
export function createMergeQueue(
  { directories, clock }: Pick<App, "directories" | "clock">,
  worktrees: MergeBackend & Pick<Worktrees, "store">,
  job: Job,
  destination: MergeRequest,
): TaskMergeQueue {
  const outputDirectory = job.run?.outputFolder;
  return new MergeQueue({
    backend: worktrees,
    clock,
    destination,
    getMissedChecks(entries) {
      const beganAt = Math.min(...entries.map(({ change }) => change.origin.beganAt));
      // A new attempt starts on newer files, and may repeat the edit that broke the checks of what landed meanwhile.
      const previousAttempts = entries.flatMap(({ change }) => listPreviousAttempts(job, change.attempt));
      const firstAttemptAt = Math.min(...previousAttempts.map(({ queuedAt, startedAt = queuedAt }) => startedAt));
      const landedChanges = worktrees.store.listLandedSince(destination, Math.min(beganAt, firstAttemptAt));
      return landedChanges.filter(hasEdits).flatMap(({ attempt, merge }) => {
        const task = job.tasks.get(attempt);
        const isMissed = task && ((merge?.at ?? 0) >= beganAt || (task.endedAt ?? Infinity) >= firstAttemptAt);
        return isMissed && !previousAttempts.includes(task) ? listTaskChecks(job, task) : [];
      });
    },
    listReturnedAttempts: ({ returnedAttempts }) => returnedAttempts,
    isOutputFile: (file) =>
      outputDirectory !== undefined && isAtOrInside(outputDirectory, join(directories.project, file)),
  });
}

/** Returns the check that `task` passed or, for an isolated workflow, those that its steps passed. */
export function listTaskChecks(job: Job, task: Task): MergeCheck<Check>[] {
  return listCheckedTasks(job, task).flatMap(listOwnChecks);
}

/** Returns the checks of the steps of the isolated workflow `task`. Empty if `task` is not a workflow. */
export function listNestedChecks({ store }: Pick<Worktrees, "store">, job: Job, task: Task): MergeCheck<Check>[] {
  const checkedTasks = task.agent === "workflow" ? listCheckedTasks(job, task) : [];
  if (checkedTasks.length === 0) return [];
  const changes = new Map(
    store.listByAttempts(checkedTasks.map(({ id }) => id)).map((change) => [change.attempt, change]),
  );
  // A removed step's check does not count.
  const workflowChange = store.getPending(task.worktree?.key ?? "");
  const includedIds = new Set(workflowChange?.shared?.includedIds);
  // Without the steps' build output, a check may fail on their own files too, although it is not obsolete.
  const builtTree =
    workflowChange && readBuildOutput({ store }, workflowChange.key).isFromWork
      ? getOwnTree(workflowChange)
      : undefined;
  const includedTasks = checkedTasks.filter(({ id }) => {
    const change = changes.get(id);
    const isDirectChild = change && change.destination.into === task.worktree?.key;
    return !isDirectChild || !hasEdits(change) || includedIds.has(change.id);
  });
  const unprovedCheckIds = findUnprovedChecks(listNestedTasks(job, task), includedTasks);
  return includedTasks.flatMap((checkedTask) => {
    const change = changes.get(checkedTask.id);
    // Only a step that worked in the workflow's worktree left its build output there.
    const isWriter = change?.destination.into === task.worktree?.key && !checkedTask.worktree?.land;
    const passedTree = builtTree ?? (isWriter ? change?.merge?.after : undefined);
    return listOwnChecks(checkedTask).map((check) => ({
      ...check,
      passedTree,
      isRequired: check.isRequired || unprovedCheckIds.has(check.id),
    }));
  });
}

/** Returns the IDs of the checks that last passed on a batch of which a change is no longer in `includedTasks`. */
function findUnprovedChecks(allTasks: Task[], includedTasks: Task[]): Set<string> {
  const includedKeys = new Set(includedTasks.map(({ worktree }) => worktree?.key));
  const brokenBatches = new Set(
    allTasks.flatMap(({ worktree, evidence }) => (includedKeys.has(worktree?.key) ? [] : (evidence?.batchTree ?? []))),
  );
  const unprovedIds = new Set<string>();
  for (const task of includedTasks.toSorted((first, second) => (first.endedAt ?? 0) - (second.endedAt ?? 0)))
    for (const { id } of listOwnChecks(task))
      unprovedIds[brokenBatches.has(task.evidence?.batchTree ?? "") ? "add" : "delete"](id);
  return unprovedIds;
}

function listCheckedTasks(job: Job, task: Task): Task[] {
  // A failed step's work is merged if the user has applied it.
  const standingTasks = listNestedTasks(job, task).filter(
    ({ outcome, worktree }) =>
      (outcome?.state === "completed" && worktree?.state !== "undone") || worktree?.state === "merged",
  );
  return [task, ...standingTasks].filter(({ check }) => check);
}

/**
 * Returns why the work of `task` needs the user's consent to reach their files, if it removes tests. A summary needs no
 * names, since its evidence has them.
 */
export function describeRemovedTests(job: Job, task: Task, { includesNames = false } = {}): string | undefined {
  const { removedTests } = combineEvidence(
    listCheckedTasks(job, task)
      .sort((first, second) => (first.endedAt ?? Infinity) - (second.endedAt ?? Infinity))
      .flatMap(({ evidence }) => evidence ?? []),
  );
  if (removedTests.length === 0) return undefined;
  const names = includesNames ? `: ${truncateLines(removedTests, 5).join("; ")}` : "";
  return `It removes or skips ${formatCount(removedTests.length, "test")}${names}.`;
}

/** Returns the earlier attempts of the task's step since that step last restarted. */
function listPreviousAttempts({ run, tasks }: Job, id: string): Task[] {
  const attempts = run?.steps.get(tasks.get(id)?.step ?? "")?.attempts.filter(({ superseded }) => !superseded) ?? [];
  const index = attempts.findIndex(({ task }) => task === id);
  return index < 0 ? [] : attempts.slice(0, index).flatMap(({ task }) => tasks.get(task) ?? []);
}
