import type { App } from "../app/app";
import { toPortableRelativePath } from "../base/paths";
import { getErrorMessage } from "../base/user-error";
import { hasEdits, hasLanded } from "../changes/change";
import type { TaskChanges } from "../changes/change-diff";
import { toJournalPatch } from "../changes/journal-patch";
import type { Worktrees } from "../changes/worktrees";
import type { Job } from "../engine/job";
import type { Outcome, WorktreeStatus } from "../engine/task";
import { getWorktreeChanges } from "../engine/worktree-changes";
import { getCallerEnv } from "../jobs/caller";
import { formatFileList } from "../jobs/change-text";
import type { LiveTask } from "../jobs/live-task";
import { toByteString } from "../worktrees/filesystem/byte-paths";
import { appendRoot, type IsolatedResult, type IsolationPlan, type WorktreeOutcome } from "./isolation-plan";
import { runWithRepairs } from "./landing";
import { createMergeQueue, type MergeQueueMap } from "./merge-checks";
import { listNestedTasks } from "./nested-tasks";
import { replaceWorktreePathsInResult } from "./result-paths";
import { releaseUnusedWorktrees } from "./unused-worktrees";
import { formatStoredConflict, formatWorktreeNotes } from "./worktree-notes";

const UNDO_REASON = "Steps whose earlier work has landed did not complete again, so resume the run.";

/**
 * Runs `plan.perform` in a worktree, then lands, holds or discards its change according to `plan.land`. A change that
 * fails to land is never lost: it stays pending.
 */
export async function runIsolated<R extends Outcome>(
  app: App,
  task: LiveTask,
  plan: IsolationPlan<R>,
): Promise<IsolatedResult<R | Outcome>> {
  const worktrees = await app.getWorktrees();
  const { key, branch, previousRoots = [] } = plan;
  return worktrees.withLeases([key], async () => {
    using cleanups = new DisposableStack();
    const outerDirectory = task.directory;
    const into =
      outerDirectory === app.directories.directory ? undefined : worktrees.findKeyByDirectory(outerDirectory);
    const destination = branch && plan.land !== "discard" ? { branch } : { into };
    const queues: MergeQueueMap = plan.checks?.queues ?? new Map();
    const queue = queues.getOrInsertComputed(JSON.stringify(destination), () =>
      createMergeQueue(app, worktrees, task.job.state, destination),
    );
    const isQueued = plan.land === "merge" || plan.land === "branch";
    if (isQueued) cleanups.defer(queue.expectEntry());
    if (plan.checks) plan.checks.verifier.mayDefer = isQueued && plan.deferral !== undefined;

    if (worktrees.isLost(key)) task.addNote("info", "Its worktree had been deleted, so its unsaved edits are gone.");
    // A resume undoes a step by its files, which cannot undo a merge or a rebase. It lands again with the kept steps.
    const landedChanges = plan.isShared ? worktrees.store.listByKey(key).filter(hasLanded) : [];
    if (landedChanges.some(({ integration }) => integration)) await worktrees.undoChanges(landedChanges);
    const variables = getCallerEnv(app, task.job.origin.caller);
    const { source, outputFolder } = task.job.state.run ?? {};
    const runPaths = [outputFolder, source && "file" in source && source.file].flatMap((path) =>
      path ? toByteString(toPortableRelativePath(app.directories.project, path)) : [],
    );
    const opening = withSlowActivity(task, "copying the project", (onProgress) =>
      worktrees.open(key, {
        ...plan,
        runPaths,
        attempt: task.id,
        sourceKey: into,
        destination,
        variables,
        getEnvironment: () => ({ ...variables, ...task.processes.createMarkerEnvironment() }),
        signal: task.signal,
        onProgress,
      }),
    );
    // A copy of a shared worktree waits for the step that is writing there.
    const openedWorktree = await (into ? task.withDeadlinePaused(() => opening) : opening);
    cleanups.defer(worktrees.commitOnExit(key));
    const { root, directory, omitted, uncopied, isClean } = openedWorktree;
    task.directory = directory;
    const roots = appendRoot(previousRoots, root);
    const worktree: WorktreeStatus = {
      key,
      state: "open",
      files: [],
      land: plan.land,
      hasVerify: plan.hasVerify || undefined,
      isOnto: plan.branchOptions?.isExisting,
      beganClean: isClean || undefined,
      ...(omitted.length > 0 && { omitted }),
      ...(uncopied.length > 0 && { uncopied }),
      roots,
      ...destination,
    };
    task.job.record({ type: "task.worktree", task: task.id, worktree });
    if (omitted.length > 0)
      task.addNote("info", `Left out of its worktree, as too large or not readable: ${formatFileList(omitted)}`);
    if (uncopied.length > 0)
      task.addNote(
        "info",
        `Not copied into its worktree, so writes there change the original: ${formatFileList(uncopied)}`,
      );

    const outcome = await runWithRepairs(app, task, worktrees, queue, plan, openedWorktree);
    const isolatedResult = await finalizeWorktree(app, task, worktree, outcome);
    // The paths of a worktree that waits with unfinished work remain valid.
    if (isolatedResult.worktree.state === "kept" && worktrees.getDirectory(key)) return isolatedResult;
    const { outputs } = task.job;
    const result = replaceWorktreePathsInResult(
      app.directories,
      outputs,
      isolatedResult.result,
      isolatedResult.worktree.roots ?? roots,
      outerDirectory,
    );
    return { ...isolatedResult, result };
  });
}

/** Shows the latest progress of `perform` as the task's activity, once a second. Faster work writes no event. */
async function withSlowActivity<T>(
  task: LiveTask,
  initialDetail: string,
  perform: (onProgress: (detail: string) => void) => Promise<T>,
): Promise<T> {
  let detail = initialDetail;
  const timer = setInterval(() => task.setActivity({ state: "running", detail }), 1000);
  try {
    return await perform((latestDetail) => {
      detail = latestDetail;
    });
  } finally {
    clearInterval(timer);
    if (task.state?.activity.state === "running") task.setActivity({ state: "running" });
  }
}

/**
 * Gives a change that has not landed its status, and releases its worktree or leaves it for the user. Errors in cleaning
 * up are logged and do not change the outcome.
 */
async function finalizeWorktree<R extends Outcome>(
  app: App,
  task: LiveTask,
  initialStatus: WorktreeStatus,
  { result, state, reason, conflictLocations }: WorktreeOutcome<R>,
): Promise<IsolatedResult<R>> {
  const { key } = initialStatus;
  const worktrees = await app.getWorktrees();
  const logErrors = <T>(description: string, action: Promise<T>): Promise<T | undefined> =>
    action.catch((error) => void task.addNote("info", `${description}: ${getErrorMessage(error)}`));
  const settleChange = async (): Promise<string | undefined> => {
    const change = state === "held" ? worktrees.store.getPending(key) : state && (await worktrees.commit(key));
    const isEmpty = state === "kept" && change && !hasEdits(change) && !change.shared && !change.refusal;
    if (state === "discarded") await discardNestedChanges(task, worktrees);
    if (state === "discarded" || isEmpty) return void (await worktrees.discard(key));
    const undoesLandedWork = state === "kept" && findUnrepeatedStep(worktrees, task.job.state, key) !== undefined;
    if (state) await worktrees.setStatus(key, state, undoesLandedWork ? UNDO_REASON : reason);
    return state === "kept" || state === "passed-over"
      ? worktrees.keepWorktree(key)
      : void (await worktrees.release(key));
  };
  const directory = await logErrors("Its worktree could not be cleared", settleChange());
  const changes = await logErrors("Its diff could not be recorded", worktrees.getChanges(key));
  // A run does maintenance once, at its end.
  if (!task.job.state.run) await logErrors("Idle worktrees could not be cleared", releaseUnusedWorktrees(app));

  const { files = [], patch = "", leftBehind = [], savedIn }: Partial<TaskChanges> = changes ?? {};
  const worktree: WorktreeStatus = {
    ...initialStatus,
    ...task.state?.worktree,
    files,
    ...(leftBehind.length > 0 && state !== "discarded" && { leftBehind, savedIn }),
  };
  task.job.record({ type: "task.worktree", task: task.id, worktree });
  if (patch) task.job.record({ type: "task.changed", task: task.id, patch: toJournalPatch(patch, task.job.secrets) });
  for (const note of formatWorktreeNotes(task.id, directory, worktree)) task.addNote("info", note);
  const cause = conflictLocations && !directory ? formatStoredConflict(task.id, conflictLocations) : result.cause;
  return { result: { ...result, cause }, worktree, readPatch: patch ? changes?.readPatch : undefined };
}

/** Returns the key of a step whose landed edits the shared worktree `key` lacks, and that has not completed again. */
export function findUnrepeatedStep({ store }: Worktrees, { run, tasks }: Job, key: string): string | undefined {
  const landedIds = store.listByKey(key).findLast(hasLanded)?.shared?.includedIds ?? [];
  return landedIds
    .flatMap((id) => store.get(id) ?? [])
    .flatMap((change) => (change.status === "undone" && hasEdits(change) && tasks.get(change.attempt)?.step) || [])
    .find((step) => isPlannedAndUnfinished(run, step));
}

function isPlannedAndUnfinished(run: Job["run"], key: string): boolean {
  const step = run?.steps.get(key);
  const siblingKeys = step?.parent === undefined ? run?.topLevelKeys : run?.steps.get(step.parent)?.children;
  return siblingKeys?.includes(key) === true && step?.state !== "completed" && step?.state !== "skipped";
}

/**
 * Discards the pending changes of an isolated workflow's steps. Once the workflow's worktree is gone, they would land
 * on their own.
 */
async function discardNestedChanges({ job, state }: LiveTask, worktrees: Worktrees): Promise<void> {
  for (const change of getWorktreeChanges(state ? listNestedTasks(job.state, state) : []))
    if (change.state === "held" || change.state === "kept") await worktrees.discard(change.key);
}
