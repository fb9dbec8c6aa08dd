import { isDeniedForCaller, isDeniedForTask } from "../actions/permissions/access";
import type { App } from "../app/app";
import { terminateTaskProcesses } from "../base/process/termination";
import { getErrorMessage } from "../base/user-error";
import { type Change, hasEdits } from "../changes/change";
import type { MergeResult } from "../changes/merge/merge-queue";
import type { OpenedWorktree, Worktrees } from "../changes/worktrees";
import { getJobId } from "../engine/job";
import type { Outcome } from "../engine/task";
import { getCallerEnv } from "../jobs/caller";
import { formatFileList } from "../jobs/change-text";
import type { LiveTask } from "../jobs/live-task";
import { formatConflictLocations } from "../worktrees/git/three-way-merge";
import { prepareBranchCommit } from "./branch-commit";
import type { CheckFailure } from "./checks/check";
import { toSubject } from "./commit-message";
import { prependWorktreeUpdate } from "./continuation";
import { appendRoot, type IsolationPlan, type WorktreeOutcome } from "./isolation-plan";
import { describeRemovedTests, listNestedChecks, listOwnChecks, type TaskMergeQueue } from "./merge-checks";
import { listNestedTasks } from "./nested-tasks";
import { renderBuiltInPrompt } from "./prompt-template";
import brokenPrompt from "./prompts/broken.md" with { type: "text" };
import conflictPrompt from "./prompts/conflict.md" with { type: "text" };

const DEFAULT_MAX_REPAIR_ATTEMPTS = 2;

type CommitPreparer = (change: Change) => ReturnType<typeof prepareBranchCommit>;

export async function runWithRepairs<R extends Outcome>(
  app: App,
  task: LiveTask,
  worktrees: Worktrees,
  queue: TaskMergeQueue,
  plan: IsolationPlan<R>,
  openedWorktree: OpenedWorktree,
): Promise<WorktreeOutcome<R | Outcome>> {
  const { land, repair, maxRepairAttempts = DEFAULT_MAX_REPAIR_ATTEMPTS } = plan;
  const toFailedOutcome = (error: unknown): Outcome => ({ state: "failed", text: "", cause: getErrorMessage(error) });
  let result = await plan.perform(openedWorktree).catch(toFailedOutcome);
  let isMessageRejected = false;
  const prepareCommit = (change: Change) =>
    prepareBranchCommit(worktrees, change, {
      directories: app.directories,
      task: task.state ?? { title: "", agent: "", prompt: "" },
      answer: result.text,
      subject: isMessageRejected ? toSubject(result.text) : plan.getCommitSubject?.(result),
      env: getCallerEnv(app, task.job.origin.caller),
      mask: (text) => task.job.secrets.mask(text),
      isShellDenied: isDeniedForCaller(task.job.origin.caller, "bash") && isDeniedForTask(task, "bash"),
      processes: task.processes,
      signal: task.signal,
    });
  if (plan.checks) plan.checks.verifier.mayDefer = false;
  let sessionWorktree = task.state?.worktree;
  const prependUpdate = (text: string): string => {
    const previousWorktree = sessionWorktree;
    sessionWorktree = task.state?.worktree;
    return prependWorktreeUpdate(text, previousWorktree, sessionWorktree);
  };
  for (let repairCount = 0, isFirstSubmission = true; ; isFirstSubmission = false) {
    await terminateProcesses(task);
    const toKeptOutcome = (state: Outcome["state"], cause?: string): WorktreeOutcome<Outcome> => ({
      result: { ...result, state, cause },
      state: "kept",
    });
    if (land === "discard" || result.isDeclined) return { result, state: "discarded" };
    if (result.state !== "completed") return { result, state: "kept" };
    if (task.signal.aborted) return toKeptOutcome("cancelled");
    if (land === "candidate") return { result, state: "passed-over" };

    const mergeResult = await submitChange(
      task,
      worktrees,
      queue,
      isFirstSubmission ? plan : { ...plan, deferral: undefined },
      prepareCommit,
    ).catch((error): MergeResult<CheckFailure> => ({ kind: "refused", message: getErrorMessage(error) }));
    if (mergeResult === "held" || mergeResult.kind === "doubtful") {
      return { result, state: "held", reason: mergeResult === "held" ? undefined : mergeResult.message };
    }
    if (mergeResult.kind === "withdrawn" || (mergeResult.kind === "uncommittable" && task.signal.aborted))
      return toKeptOutcome("cancelled");
    if (mergeResult.kind === "landed") {
      const { filesEditedAfterCheck } = mergeResult;
      if (filesEditedAfterCheck.length > 0)
        task.addNote("info", `Edited after its last check had begun: ${formatFileList(filesEditedAfterCheck)}`);
      return { result };
    }
    if (plan.checks?.verifier.isDeferred && mergeResult.kind !== "refused") {
      // The worktree may have hosted the check of a whole batch.
      if (mergeResult.kind === "broken") await worktrees.release(plan.key);
      await reopenWorktree(task, worktrees, plan.key);
      // The queue marks a conflict only in a worktree.
      if (mergeResult.kind === "overlap" && isFirstSubmission) continue;
      if (mergeResult.kind === "broken" && plan.deferral) {
        result = await plan.deferral.verifyAlone(result, prependUpdate("")).catch(toFailedOutcome);
        continue;
      }
    }
    const { cause, feedback } = describeMergeFailure(mergeResult, worktrees.formatMissingOutput(plan.key));
    const conflictLocations =
      mergeResult.kind === "conflict" ? formatConflictLocations(mergeResult.conflict.locations) : undefined;
    if (feedback === undefined || !repair || repairCount >= maxRepairAttempts)
      return { ...toKeptOutcome("failed", cause), conflictLocations };
    isMessageRejected ||= mergeResult.kind === "uncommittable" && mergeResult.isMessage;
    task.addNote("retry", `Sent back: ${cause}`);
    repairCount++;
    result = await repair(prependUpdate(feedback)).catch(toFailedOutcome);
  }
}

/** Gives a worktree to a change that has released its own while it waited. */
async function reopenWorktree(task: LiveTask, worktrees: Worktrees, key: string): Promise<void> {
  const worktree = task.state?.worktree;
  if (!worktree || worktrees.getDirectory(key)) return;
  const { root, directory } = await worktrees.openPending(key);
  task.directory = directory;
  const roots = appendRoot(worktree.roots ?? [], root);
  task.job.record({ type: "task.worktree", task: task.id, worktree: { ...worktree, roots } });
}

/** No process may keep writing to a worktree that is about to be snapshotted and then reused by another task. */
async function terminateProcesses(task: LiveTask): Promise<void> {
  const nestedTasks = task.state ? listNestedTasks(task.job.state, task.state) : [];
  await Promise.all([task.processes.terminate(), terminateTaskProcesses(nestedTasks.map(({ id }) => id))]);
}

async function submitChange(
  task: LiveTask,
  worktrees: Worktrees,
  queue: TaskMergeQueue,
  { key, land, checks, deferral, sharesIgnoredFiles }: Omit<IsolationPlan<Outcome>, "perform" | "repair">,
  prepareCommit: CommitPreparer,
): Promise<MergeResult<CheckFailure> | "held"> {
  const change = await worktrees.snapshotChanges(key);
  if (!change || "kind" in change) return change ?? { kind: "refused", message: "Its work has been discarded." };
  // Later steps, and the checks of the changes that land with this one, need its packages and must not see its stale output.
  if ((task.job.state.run || checks) && land !== "hold")
    await worktrees.saveIgnoredFiles(key, sharesIgnoredFiles === true);
  const ignoredFiles = sharesIgnoredFiles ? worktrees.listIgnoredFiles(key) : [];
  const result = await landChange(task, worktrees, queue, { land, checks, deferral }, change, prepareCommit);
  if (ignoredFiles.length === 0 || result === "held" || result.kind !== "landed") return result;
  const replacedFiles = worktrees
    .getSharedWorktree(change.destination.into ?? "")
    .registerIgnoredFiles(change, ignoredFiles);
  const text = `Steps that ran side by side both wrote the ignored ${formatFileList(replacedFiles)}. Later steps get only this step's version.`;
  if (replacedFiles.length > 0) task.job.record({ type: "run.logged", level: "warn", text, step: task.state?.step });
  return result;
}

async function landChange(
  task: LiveTask,
  worktrees: Worktrees,
  queue: TaskMergeQueue,
  { land, checks, deferral }: Pick<IsolationPlan<Outcome>, "land" | "checks" | "deferral">,
  change: Change,
  prepareCommit: CommitPreparer,
): Promise<MergeResult<CheckFailure> | "held"> {
  const { key } = change;
  if (!hasEdits(change)) {
    await task.withDeadlinePaused(() => worktrees.landEmpty(change));
    return { kind: "landed", filesEditedAfterCheck: [] };
  }
  const { caller } = task.job.origin;
  // The worktree may contain an earlier task's changes, made for a caller that had edit permission.
  if (key !== task.id && isDeniedForCaller(caller, "edit") && isDeniedForTask(task, "edit")) {
    return { kind: "refused", message: `${caller.agent} may not edit files. Switch agent.` };
  }
  if (land === "hold") return "held";
  // Held work goes through the hooks when it is applied, so that their edits are checked.
  const isForBranch = change.destination.branch && !change.holdReason;
  if (isForBranch) task.setActivity({ state: "running", detail: "committing" });
  const submittedChange = isForBranch ? await task.withDeadlinePaused(() => prepareCommit(change)) : change;
  if ("kind" in submittedChange) return submittedChange;
  const isEditedByHook = submittedChange.tree !== change.tree;
  if (isEditedByHook) task.addNote("info", "The pre-commit hook changed its files.");
  if (isEditedByHook && !hasEdits(submittedChange))
    return landChange(task, worktrees, queue, { land }, submittedChange, prepareCommit);
  const { state, job } = task;
  const { into, branch } = change.destination;
  // A run's own worktree is held as a whole, when it lands.
  const reachesUserFiles = !branch && (!into || getJobId(into) !== job.id);
  const removalMessage = reachesUserFiles && state && describeRemovedTests(job.state, state);
  if (removalMessage) return { kind: "doubtful", message: removalMessage };
  const { isDeferred = false, hasPassed = false } = checks?.verifier ?? {};
  let checkedTree: string | undefined;
  const enqueue = (): Promise<MergeResult<CheckFailure>> =>
    queue.enqueue({
      change: submittedChange,
      signal: task.signal,
      checks: listOwnChecks(state),
      hasCheckPassed: hasPassed && !isEditedByHook,
      isDeferred,
      earlierChecks: state ? listNestedChecks(worktrees, job.state, state) : [],
      async openWorktree(tree) {
        // What a check has built from other files must not be there. A new copy has none of it.
        if (isDeferred && checkedTree !== undefined && checkedTree !== tree) await worktrees.release(key);
        checkedTree = tree;
        await reopenWorktree(task, worktrees, key);
      },
      runCheck: async (check, combination) => checks?.verifier.checkCombination(check, combination),
    });
  if (isDeferred && deferral) return worktrees.release(key).then(() => deferral.waitForSiblings(enqueue));
  task.setActivity({ state: "running", detail: "waiting to land" });
  return task.withDeadlinePaused(enqueue);
}

/**
 * Returns why a change did not land: `cause` for the user, and `feedback` as a repair prompt if an agent could fix it.
 * `missingOutput` names the build output that a failed check ran without.
 */
export function describeMergeFailure(
  mergeResult: Exclude<MergeResult<CheckFailure>, { kind: "landed" | "withdrawn" }>,
  missingOutput?: string,
  resumeCommand = "a resume",
): Pick<CheckFailure, "cause"> & Partial<CheckFailure> {
  if (mergeResult.kind === "broken") {
    const { cause, feedback } = mergeResult.failure;
    const note = missingOutput && `The check ran without ${missingOutput}, which was built from older files`;
    return {
      cause: `Not merged: a check fails when the task's changes are merged with newer files. ${note ? `${note}: ${resumeCommand} builds it again. ` : ""}${cause}`,
      feedback: renderBuiltInPrompt(brokenPrompt, {
        feedback: note ? `${note}. Build it again.\n\n${feedback}` : feedback,
      }),
    };
  }
  if (mergeResult.kind === "uncommittable") return { cause: mergeResult.message, feedback: mergeResult.feedback };
  if (mergeResult.kind !== "conflict") return { cause: mergeResult.message };
  const { message, locations, worktree } = mergeResult.conflict;
  return {
    cause: message,
    feedback: renderBuiltInPrompt(conflictPrompt, { places: formatConflictLocations(locations), root: worktree }),
  };
}
