// Keeps the changes in step with the results: a kept step's change is restored in its workflow's worktree, and the
// change of a step that runs again is undone first, wherever it has landed, or the step would make its edits twice.

import { UserError } from "../../base/user-error";
import { type Change, hasEdits, hasLanded } from "../../changes/change";
import type { RestoreFailure, RestoreOptions } from "../../changes/worktree/shared-worktree";
import type { Job } from "../../engine/job";
import type { RerunDecision } from "../../engine/resume";
import type { Step } from "../../engine/run";
import { getDownstreamSteps, getStepWithDescendants } from "../../engine/step-order";
import { isPendingState } from "../../engine/worktree-changes";
import { listTaskChecks } from "../../tasks/merge-checks";
import { getScopeChain, getStepState, logRunMessage, type StepInstance, type WorkflowScope } from "../context";
import type { WorktreesProvider } from "../services";

/** A step, item or round that is about to run. */
export interface InstanceRestart extends Pick<RerunDecision, "afresh" | "invalidationReason"> {
  instance: StepInstance;
}

/**
 * Restores the changes of the kept steps `keys` and their descendants, all or none. Returns why they must run again, or
 * undefined if their changes stand.
 */
export async function restoreKeptChanges(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  keys: string[],
): Promise<RestoreFailure | undefined> {
  const steps = listSteps(instance.scope, keys).filter((step) => !isSkipped(step));
  const changes = await listChanges(getWorktrees, instance.scope, steps.flatMap(listTaskIds));
  const lastAttempts = new Set(
    steps.map(({ result, attempts }) => result?.state === "completed" && attempts.at(-1)?.task),
  );
  const isUndone = changes.some(({ status, attempt }) => status === "undone" && lastAttempts.has(attempt));
  return isUndone ? { reason: "its work has been undone." } : restoreInSharedWorktree(instance, changes);
}

/**
 * Undoes the changes that `instance` makes again, and restores those that it goes on from. Returns false if those no
 * longer apply, so that it must start from scratch. Call it before recording the start, which a crash may prevent.
 */
export async function prepareRestart(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  decision: RerunDecision,
  includesSuccessors: boolean,
): Promise<boolean> {
  const { scope, key } = instance;
  await undoEarlierChanges(getWorktrees, instance, [{ ...decision, instance }], includesSuccessors);
  const step = getStepState(instance);
  if (!step || !scope.shared) return true;
  const steps = step.picked === undefined ? [step] : listSteps(scope, [key]);
  const failure = await restoreInSharedWorktree(
    instance,
    await listChanges(getWorktrees, scope, steps.flatMap(listTaskIds)),
  );
  if (!failure) return true;
  if (scope.limits.stopReason) throw new UserError(failure.reason);
  logRunMessage(instance, "warn", `It starts again, since ${failure.reason}`);
  await undoChanges(getWorktrees, instance, await listChanges(getWorktrees, scope, steps.flatMap(listTaskIds)));
  return false;
}

/** Undoes the earlier changes of `restarts`, which are `instance` or its items, and those of its successors. */
export async function undoEarlierChanges(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  restarts: InstanceRestart[],
  includesSuccessors: boolean,
): Promise<void> {
  const { scope, key } = instance;
  const { run } = scope.run.job.state;
  // A step that is sent back goes on from its work, and what comes between it and its question does not run again.
  if (!run || getStepState(instance)?.note !== undefined) return;
  // Finding the successors takes time in the size of the workflow.
  const hasIsolatedTasks = includesSuccessors && hasWorktreeTasks(scope.run.job.state);
  const wholeSteps = [
    ...restarts.flatMap((restart) => (startsOverAsWhole(restart) ? listSteps(scope, [restart.instance.key]) : [])),
    ...(hasIsolatedTasks ? getDownstreamSteps(run, key) : []),
  ];
  const changes = await listChanges(getWorktrees, scope, wholeSteps.flatMap(listTaskIds));
  // An attempt's own pending change is continued or discarded when the next attempt starts.
  const ownChanges = (await listChanges(getWorktrees, scope, restarts.flatMap(listRepeatedTaskIds))).filter(hasLanded);
  // A step that has lost its `isolate` does neither, and `apply` would then add that change to the step's new edits.
  const unisolatedSteps =
    scope.shared || instance.step.spec.isolate ? [] : restarts.flatMap(({ instance }) => getStepState(instance) ?? []);
  const abandonedChanges = await listChanges(getWorktrees, scope, unisolatedSteps.flatMap(listTaskIds));
  const pendingChanges = abandonedChanges.filter(({ status }) => isPendingState(status));
  await undoChanges(getWorktrees, instance, [...changes, ...ownChanges, ...pendingChanges]);
}

/** Undoes the change of a hook that a crash kept from being recorded as done, since the hook runs again. */
export async function undoUnrecordedHooks(getWorktrees: WorktreesProvider, instance: StepInstance): Promise<void> {
  const { scope, key } = instance;
  const { tasks, resumes } = scope.run.job.state;
  if (!scope.shared || resumes === 0) return;
  const { hookTasks = [] } = getStepState(instance) ?? {};
  const taskIds = [...tasks.values()].flatMap(({ id, agent, step }) =>
    agent === "hook" && step === key && !hookTasks.includes(id) ? id : [],
  );
  await undoChanges(getWorktrees, instance, await listChanges(getWorktrees, scope, taskIds));
}

const worktreeTaskFlags = new WeakMap<Job, boolean>();

/** Only the tasks from before a resume can be successors of a step that starts, so the answer is cached. */
function hasWorktreeTasks(job: Job): boolean {
  const compute = (): boolean => job.tasks.values().some(({ worktree }) => worktree);
  return job.resumes > 0 ? worktreeTaskFlags.getOrInsertComputed(job, compute) : compute();
}

/** After a pick, no candidate can run again without the others. */
function startsOverAsWhole({ instance, afresh, invalidationReason }: InstanceRestart): boolean {
  const isPicked = getStepState(instance)?.picked !== undefined;
  return invalidationReason === "outdated" || (isPicked && (afresh ?? invalidationReason) !== undefined);
}

/** Returns the step's hooks, and those of its attempts that the next attempt does not go on from. */
function listRepeatedTaskIds({ instance, afresh, invalidationReason }: InstanceRestart): string[] {
  const { attempts = [], hookTasks = [] } = getStepState(instance) ?? {};
  // A command whose result was recorded is not run again: only its landing is repeated.
  const isCommandRepeated = instance.step.kind === "shell" && !attempts.at(-1)?.merging;
  const startsOver = afresh || invalidationReason !== undefined || isCommandRepeated;
  return [...attempts.filter(({ superseded }) => startsOver || superseded).map(({ task }) => task), ...hookTasks];
}

export async function undoChanges(
  getWorktrees: WorktreesProvider,
  instance: Pick<StepInstance, "scope" | "key">,
  allChanges: Change[],
): Promise<void> {
  const changesById = new Map(allChanges.map((change) => [change.id, change]));
  const changes = [...changesById.values()].filter((change) => hasLanded(change) || isPendingState(change.status));
  if (changes.length === 0) return;
  await (await getWorktrees()).undoChanges(changes);
  // A held step's work goes to the user's files if it is applied after its workflow has landed.
  const appliedChanges = changes.filter(
    ({ status, destination }) => status === "merged" && !destination.into && !destination.branch,
  );
  const sharedWorktrees = new Set(getScopeChain(instance.scope).flatMap(({ shared }) => shared?.worktree ?? []));
  for (const worktree of appliedChanges.length > 0 ? sharedWorktrees : [])
    await worktree.removeFromBase(appliedChanges);
  await instance.scope.shared?.worktree.removeUndoneChanges();
  const attempts = changes.filter(hasEdits).map(({ attempt }) => attempt);
  const list =
    attempts.length > 5 ? `${attempts.slice(0, 5).join(", ")} and ${attempts.length - 5} more` : attempts.join(", ");
  if (list)
    logRunMessage(
      { scope: instance.scope, key: instance.key || undefined },
      "warn",
      `The earlier work of ${list} was undone. "opun runs diff TASK" shows it.`,
    );
}

function restoreInSharedWorktree(
  instance: StepInstance,
  changes: Change[],
): Promise<RestoreFailure | undefined> | undefined {
  const { shared, run } = instance.scope;
  const mergedChanges = changes.filter(
    ({ status, destination }) => status === "merged" && destination.into === shared?.worktree.key,
  );
  if (!shared || mergedChanges.length === 0) return undefined;
  const lastChange = mergedChanges.toSorted((first, second) => (first.merge?.at ?? 0) - (second.merge?.at ?? 0)).at(-1);
  const checks = new Map(
    mergedChanges.flatMap((change) => {
      const task = run.job.state.tasks.get(change.attempt);
      // A later step may have made an earlier check obsolete, in which case it failed before the resume too.
      const baselineTree = change === lastChange && task?.check ? undefined : lastChange?.merge?.after;
      return (task ? listTaskChecks(run.job.state, task) : []).map(({ id, command }) => [
        id,
        { command, baselineTree },
      ]);
    }),
  );
  const runChecks: RestoreOptions["runChecks"] = async (checkoutTree, tree, lacksOutput) => {
    for (const { command, baselineTree } of checks.values()) {
      const runOnTree = (checkedTree: string) =>
        checkoutTree(checkedTree).then(() => shared.runCheck(instance, command));
      const findProblem = async (checkedTree: string): Promise<string | undefined> =>
        (await runOnTree(checkedTree))?.cause ??
        ((await shared.worktree.findStableEdits(checkedTree, runOnTree)) && "its verify edits files.");
      const problem = await findProblem(tree);
      if (problem && !(baselineTree && !lacksOutput && (await findProblem(baselineTree))))
        return `with the newer files, ${problem}`;
    }
    return instance.scope.limits.stopReason?.cause;
  };
  return shared.worktree.restoreChanges(mergedChanges, {
    runChecks,
    isFromAgent: ({ attempt }) => run.job.state.tasks.get(attempt)?.session !== undefined,
    onOutputDropped({ attempt }, reason) {
      const { step = instance.key } = run.job.state.tasks.get(attempt) ?? {};
      const text = `It is kept without its output, since ${reason} If later steps need that, resume with --from-step ${step}.`;
      logRunMessage({ ...instance, key: step }, "warn", text);
    },
  });
}

export async function listChanges(
  getWorktrees: WorktreesProvider,
  scope: WorkflowScope,
  taskIds: string[],
): Promise<Change[]> {
  const isolatedIds = taskIds.filter((id) => scope.shared || scope.run.job.state.tasks.get(id)?.worktree);
  if (isolatedIds.length === 0) return [];
  const worktrees = await getWorktrees();
  await worktrees.ensureReady();
  return worktrees.store.listByAttempts(isolatedIds);
}

/** Returns the steps `keys` with their descendants. */
export function listSteps(scope: WorkflowScope, keys: string[]): Step[] {
  const { run } = scope.run.job.state;
  return keys.flatMap((key) => {
    const step = run?.steps.get(key);
    return run && step ? getStepWithDescendants(run, step) : [];
  });
}

export function listTaskIds({ attempts, hookTasks = [] }: Step): string[] {
  return [...attempts.map(({ task }) => task), ...hookTasks];
}

function isSkipped({ state, stateBeforeResume }: Step): boolean {
  return (state === "pending" ? stateBeforeResume?.state : state) === "skipped";
}
