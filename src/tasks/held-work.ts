// Operations on the isolated changes of a task or a whole run: diff, apply, discard and revert. None needs a host.

import type { App } from "../app/app";
import { systemClock } from "../base/clock";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { hasEdits, hasLanded } from "../changes/change";
import type { TaskChanges } from "../changes/change-diff";
import type { Worktrees } from "../changes/worktrees";
import { getJobId, type JobLookupResult } from "../engine/job";
import type { Task, WorktreeStatus } from "../engine/task";
import { getScratchWorktreeKeys, isWorktreePending } from "../engine/worktree-changes";
import { appendJobEvent } from "../store/events";

export type WorkContext = Pick<App, "directories" | "env" | "getWorktrees">;

export type IsolatedTask = Task & { worktree: WorktreeStatus };

/** Returns the last task for each worktree key. An interrupted task's worktree still has the state `open`. */
function listIsolatedTasks({ job, task }: JobLookupResult): IsolatedTask[] {
  const byKey = new Map<string, IsolatedTask>();
  for (const jobTask of job.tasks.values()) {
    if (jobTask.worktree) byKey.set(jobTask.worktree.key, { ...jobTask, worktree: jobTask.worktree });
  }
  const isolatedTasks = [...byKey.values()].sort(
    (first, second) => (first.endedAt ?? Infinity) - (second.endedAt ?? Infinity),
  );
  return task ? isolatedTasks.filter(({ worktree }) => worktree.key === task.worktree?.key) : isolatedTasks;
}

/**
 * Returns the ended tasks whose changes are pending, which `applyWork` and `discardWork` act on. A candidate that was
 * not picked is included only if `target` names it.
 */
export function listUnlandedTasks(target: JobLookupResult): IsolatedTask[] {
  const scratchKeys = getScratchWorktreeKeys(target.job.tasks.values());
  const pendingTasks = listIsolatedTasks(target)
    .filter(({ outcome, worktree }) => outcome && isWorktreePending(worktree) && !scratchKeys.has(worktree.key))
    .filter(({ worktree }) => target.task || worktree.state !== "passed-over");
  return target.task ? pendingTasks : [...pendingTasks, ...listUndecidedCandidates(target)];
}

/**
 * Returns the tasks whose changes were merged into the user's files, which `revertWork` acts on. Later tasks with the
 * same key may have other changes pending.
 */
export function listMergedTasks({ job, task }: JobLookupResult): IsolatedTask[] {
  return [...job.tasks.values()].flatMap((jobTask) => {
    const { worktree } = jobTask;
    const isMerged = worktree?.state === "merged" && !worktree.into && worktree.files.length > 0;
    return isMerged && (!task || task.worktree?.key === worktree.key) ? [{ ...jobTask, worktree }] : [];
  });
}

/**
 * Returns every file that a diff, apply, discard or revert of the job or task can show or change. Includes files that a
 * continued task changed after the journal's record.
 */
export async function listWorkFiles(
  context: WorkContext,
  { job, task, requestedTask }: JobLookupResult,
): Promise<string[]> {
  const worktreeStatuses = (task ? [task, requestedTask] : [...job.tasks.values()]).flatMap(
    (jobTask) => jobTask?.worktree ?? [],
  );
  const files = new Set(worktreeStatuses.flatMap((status) => status.files));
  for (const key of new Set(
    worktreeStatuses.filter((status) => task || isWorktreePending(status)).map((status) => status.key),
  ))
    for (const file of (await (await context.getWorktrees()).getChanges(key)).files) files.add(file);
  return [...files];
}

/** Returns the patch of an isolated task or run as text to display. See `listWorkChanges`. */
export async function getWorkDiff(context: WorkContext, target: JobLookupResult): Promise<string> {
  return (await listWorkChanges(context, target)).map(({ patch }) => patch).join("");
}

/**
 * Returns the changes of an isolated task or run. For a run, it covers the landed and pending changes or, if there are
 * none, the discarded ones.
 */
export async function listWorkChanges(context: WorkContext, target: JobLookupResult): Promise<TaskChanges[]> {
  const isIncludedInDiff = ({ state, into }: WorktreeStatus): boolean =>
    state === "merged" || state === "kept" ? into === undefined : ["open", "held", "branched"].includes(state);
  const isDiscarded = ["discarded", "undone"].includes(target.requestedTask?.worktree?.state ?? "");
  const isolatedTasks = requireIsolatedTasks(isDiscarded ? { ...target, task: target.requestedTask } : target);
  const includedTasks = isolatedTasks.filter(({ worktree }) => target.task || isIncludedInDiff(worktree));
  const tasks =
    includedTasks.length > 0 ? includedTasks : isolatedTasks.filter(({ worktree }) => worktree.state === "discarded");
  const worktrees = await context.getWorktrees();
  const changes: TaskChanges[] = [];
  for (const { worktree } of tasks) changes.push(await worktrees.getChanges(worktree.key));
  return changes;
}

/**
 * Lands the held changes of `target` and returns the changed files. Unfinished work lands only if its task is named or
 * the run has nothing else. Changes that conflict, or fail their `verify` on newer files, stay pending and cause a
 * `UserError`.
 */
export async function applyWork(context: WorkContext, target: JobLookupResult): Promise<string[]> {
  const unlandedTasks = requireUnlandedTasks(target);
  const heldTasks = unlandedTasks.filter(({ worktree }) => worktree.state === "held");
  const tasks = heldTasks.length > 0 ? heldTasks : requireSingleUnfinishedTask(target, unlandedTasks);
  const worktrees = await context.getWorktrees();
  const { applyTaskChanges } = await import("./apply-changes");
  // A shared worktree whose run is going on accepts merges without its lease.
  const targetKeys = tasks.flatMap(({ worktree: { into } }) => (into && !worktrees.isLeased(into) ? into : []));
  return worktrees.withLeases([...getWorktreeKeys(tasks), ...targetKeys], async () => {
    const applyContext = { directories: context.directories, env: context.env, clock: systemClock };
    const causes = await applyTaskChanges(applyContext, worktrees, target.job, tasks);
    return reportSettledWork(worktrees, tasks, causes, "applied");
  });
}

/** Gives the pending change of `target` a worktree in which the user can edit it, and returns its directory. */
export async function checkoutWork(context: WorkContext, target: JobLookupResult): Promise<string> {
  const { key } = requireSingleUnfinishedTask(target, requireUnlandedTasks(target))[0]?.worktree ?? { key: "" };
  const worktrees = await context.getWorktrees();
  return worktrees.withLeases([key], async () => (await worktrees.openPending(key)).directory);
}

/**
 * Discards the pending changes of `target` and returns their files. The diff stays readable until the run is pruned.
 */
export async function discardWork(context: WorkContext, target: JobLookupResult): Promise<string[]> {
  const tasks = requireUnlandedTasks(target);
  const worktrees = await context.getWorktrees();
  return worktrees.withLeases(getWorktreeKeys(tasks), async () => {
    const causes = new Map<string, string>();
    // The recovery of a merge that a crash interrupted can have ended a change just now.
    for (const { id, worktree } of tasks)
      if (!(await worktrees.discard(worktree.key))) causes.set(id, "Its work has landed already.");
    return reportSettledWork(worktrees, tasks, causes, "discarded");
  });
}

/** Atomically reverts everything that `target` merged into the user's files, and returns the changed files. */
export async function revertWork(context: WorkContext, target: JobLookupResult): Promise<string[]> {
  const { id, outcome } = target.task ?? target.job;
  const isolatedTasks = requireIsolatedTasks(target);
  if (!outcome) throw new UserError(`${id} is still running. Cancel it first.`);
  const worktrees = await context.getWorktrees();
  await worktrees.ensureReady();
  const landedTasks = isolatedTasks.filter(({ worktree }) =>
    worktrees.store.listByKey(worktree.key).some((change) => hasLanded(change) && hasEdits(change)),
  );
  const tasks = landedTasks.filter(({ worktree }) => !worktree.into && !worktree.branch);
  const [landedTask] = tasks.length === 0 ? landedTasks : [];
  if (landedTask?.worktree.branch) {
    const { branch, isOnto } = landedTask.worktree;
    if (isOnto)
      throw new UserError(`The work of ${id} is committed to the branch ${branch}. Undo it with "git revert".`);
    throw new UserError(
      `${id} changed none of your files. Its work is on a branch: "git branch -D ${branch}" deletes it.`,
    );
  }
  if (landedTask && target.task) {
    const parentJobId = target.job.run ? target.job.id : getJobId(target.job.parent.task ?? "");
    throw new UserError(`${id} was merged into the worktree of ${parentJobId}, which can only be reverted as a whole.`);
  }
  return worktrees.revertMerges(getWorktreeKeys(tasks), id);
}

/**
 * Records what the tasks' released worktrees left behind, and returns their changed files. Throws if there are `causes`,
 * which say by task ID why the action failed.
 */
async function reportSettledWork(
  worktrees: Worktrees,
  tasks: IsolatedTask[],
  causes: Map<string, string>,
  actionVerb: string,
): Promise<string[]> {
  const { store } = worktrees;
  const allFiles = new Set<string>();
  const settledTasks = tasks.filter(({ id }) => !causes.has(id));
  for (const { id: task, worktree } of settledTasks) {
    const { files, leftBehind, savedIn } = await worktrees.getChanges(worktree.key);
    for (const file of files) allFiles.add(file);
    const event = { type: "task.excluded", task, leftBehind, savedIn } as const;
    if (leftBehind.length > 0) await store.database.write(() => appendJobEvent(store.database, getJobId(task), event));
  }
  if (causes.size === 0) return [...allFiles];
  const lines = [...causes].map(([id, cause]) => `${id}: ${cause}`);
  if (settledTasks.length > 0)
    lines.push(`The work of the other ${settledTasks.length} task(s) has been ${actionVerb}.`);
  throw new UserError(lines.join("\n"));
}

/** Returns the run's only unfinished task, or throws. Unfinished tasks within a shared worktree count only if named. */
function requireSingleUnfinishedTask({ job, task }: JobLookupResult, unfinishedTasks: IsolatedTask[]): IsolatedTask[] {
  const topLevelTasks = task ? unfinishedTasks : unfinishedTasks.filter(({ worktree }) => !worktree.into);
  if (topLevelTasks.length === 1) return topLevelTasks;
  const ids = toSingleLine(unfinishedTasks.map(({ id }) => id).join(", "), 400);
  throw new UserError(`${job.id} has only unfinished work. Name the task whose work you want: ${ids}`, "ambiguous");
}

/** Returns the candidates that remain in their worktrees because the run stopped before picking one. */
function listUndecidedCandidates({ job }: JobLookupResult): IsolatedTask[] {
  const steps = job.run?.steps;
  const isUndecided = ({ step = "" }: Task): boolean => steps?.get(steps.get(step)?.parent ?? "")?.picked === undefined;
  return listIsolatedTasks({ job }).filter((task) => task.worktree.state === "passed-over" && isUndecided(task));
}

function requireIsolatedTasks(target: JobLookupResult): IsolatedTask[] {
  const tasks = listIsolatedTasks(target);
  if (tasks.length > 0) return tasks;
  const { id } = target.task ?? target.job;
  throw new UserError(`${id} has no recorded diff: it ran without "isolate: true".`);
}

function requireUnlandedTasks(target: JobLookupResult): IsolatedTask[] {
  const { id, outcome } = target.task ?? target.job;
  const [lastTask] = requireIsolatedTasks(target).slice(-1);
  if (!outcome) throw new UserError(`${id} is still running. Wait for it, or cancel it first.`);
  const tasks = listUnlandedTasks(target);
  if (tasks.length > 0) return tasks;
  const { state, branch } = lastTask?.worktree ?? {};
  if (state === "branched") throw new UserError(`${id} has no pending changes: its work is on the branch ${branch}.`);
  throw new UserError(`${id} has no pending changes${target.task ? `: its work was ${state}` : ""}.`);
}

function getWorktreeKeys(tasks: IsolatedTask[]): string[] {
  return tasks.map(({ worktree }) => worktree.key);
}
