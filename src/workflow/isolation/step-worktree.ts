// Decides where a step's work is done, and how it lands.

import { waitUnlessAborted } from "../../base/clock";
import { type Change, hasEdits, hasLanded } from "../../changes/change";
import { listMissingEdits, restoreMissingEdits } from "../../changes/worktree/manual-edits";
import type { Worktrees } from "../../changes/worktrees";
import type { StepResult } from "../../engine/run";
import type { Outcome, Task } from "../../engine/task";
import { isPendingState, isWorktreePending } from "../../engine/worktree-changes";
import { renderTemplate } from "../../formats/templates/template";
import { getValueAtPath } from "../../formats/value";
import type { LiveTask } from "../../jobs/live-task";
import { type BranchRequest, getDefaultBranchName, resolveBranch } from "../../tasks/branch-name";
import { readTaskChecks } from "../../tasks/checks/check";
import { DEFAULT_MAX_ATTEMPTS } from "../../tasks/checks/repair-loop";
import { findSubjectInAnswer } from "../../tasks/commit-message";
import type { CheckDeferral, IsolatedResult, IsolationPlan } from "../../tasks/isolation-plan";
import { getScopeChain, getStepKey, getStepState, logRunMessage, type StepInstance } from "../context";
import { runInSharedWorktree } from "../effects/shared-attempt";
import {
  createIsolationChecks,
  getProjectCheck,
  getVerifier,
  renderChecks,
  renderPendingChecks,
} from "../effects/verify";
import { combineStepChanges, saveMissingEdits, saveStepChanges } from "../outputs/changes";
import { createTemplateSources, getStepOutputPath } from "../outputs/template-values";
import type { PlanStep } from "../planning/plan";
import type { IsolationServices, WorktreesProvider } from "../services";
import { mayOverlap } from "./overlap";
import { waitForGroup } from "./sibling-wait";

/**
 * `isSameDirectory`: the directory is that of the previous attempt, which a session needs in order to continue.
 * `feedback`: why the work did not land. With `uncheckedResult`, only its validation is repeated, and `feedback` precedes
 * the agent's next message.
 */
type AttemptWork = (isSameDirectory: boolean, feedback?: string, uncheckedResult?: StepResult) => Promise<StepResult>;

/** Returns the key of the worktree in which the task's work is still waiting to land. */
function getPendingWorktreeKey(task: Task | undefined): string | undefined {
  return task?.worktree && isWorktreePending(task.worktree) ? task.worktree.key : undefined;
}

/** Whether a failed attempt left work to continue from: in a pending worktree, or merged by the user since. */
export function hasWorktreeWork(task: Task | undefined): boolean {
  return getPendingWorktreeKey(task) !== undefined || task?.worktree?.state === "merged";
}

/**
 * Runs `performWork` for an agent or shell step: in a worktree of its own from which it lands, as the only writer of its
 * workflow's worktree, or in the working directory. `previousTask` is the attempt to continue from.
 */
export async function withStepWorktree(
  services: IsolationServices,
  instance: StepInstance,
  task: LiveTask,
  { previousTask, isReadOnly }: { previousTask?: Task; isReadOnly?: boolean },
  performOwnWork: AttemptWork,
): Promise<StepResult> {
  const { scope, step } = instance;
  const { shared } = scope;
  const performWork: AttemptWork = async (...args) => {
    if (step.verify && task.directory !== services.directories.directory)
      await getVerifier(services, instance, task).recordPendingChecks(renderPendingChecks(services, instance));
    // In the checkout, a later baseline would have the packages and the build output of the earlier steps.
    const precedesCheck =
      !isReadOnly &&
      task.directory === services.directories.directory &&
      scope.run.job.state.run?.baseTree !== undefined;
    if (!step.hasProjectChecks && !precedesCheck) return performOwnWork(...args);
    await using _baseline = await getVerifier(services, instance, task).startBaseline(getProjectCheck(services, scope));
    return await performOwnWork(...args);
  };
  const isAgent = step.kind === "agent";
  if (!step.spec.isolate && (!shared || isReadOnly))
    return performWork(shared?.isReused ?? previousTask?.worktree === undefined);
  const worktrees = await services.getWorktrees();
  await worktrees.ensureReady();
  const passedResult = previousTask && findPassedResult(worktrees, instance, previousTask);
  if (previousTask && passedResult) {
    const result = await retryLanding(services, instance, task, previousTask, passedResult, performWork);
    if (isAgent || result.state !== "failed" || task.signal.aborted) return result;
    logRunMessage(instance, "info", `It starts again from the newer files. ${result.cause}`);
    // The earlier result does not vouch for the edits that the command makes from here on.
    scope.run.job.record({ type: "step.merging", step: instance.key });
    task.directory = scope.directory;
  }
  // A command cannot continue from where it stopped: it would make its first edits twice.
  const pendingKey = isAgent ? getPendingWorktreeKey(previousTask) : undefined;
  const isLost = pendingKey !== undefined && worktrees.isLost(pendingKey);
  if (isLost) logRunMessage(instance, "warn", "Its worktree has been deleted, so it starts again.");
  const continuedKey = isLost ? undefined : pendingKey;
  const attemptIds = getStepState(instance)?.attempts.map((attempt) => attempt.task) ?? [];
  const lastChange = worktrees.store.listByAttempts(attemptIds).at(-1);
  await discardOtherAttempts(services.getWorktrees, instance, continuedKey);
  // The user's edits in the last attempt's worktree outlive that attempt, unless they have landed or were discarded.
  const isReplaced =
    lastChange && (lastChange.status === "undone" || (isPendingState(lastChange.status) && !continuedKey));
  const manualEdits = isReplaced ? worktrees.store.get(lastChange.id)?.manualEdits : undefined;
  const previousRoots = previousTask?.worktree?.roots;
  // A session whose turn has ended can move to another directory, unless it belongs to an agent CLI.
  const canContinueIn = (root: string, hasMoved: boolean): boolean =>
    previousRoots ? previousRoots.at(-1) === root || !previousTask.cli : !hasMoved;

  if (shared && !step.spec.isolate && !mayOverlap(instance)) {
    const previous = continuedKey === undefined ? undefined : await worktrees.commit(continuedKey);
    if (previous) await worktrees.release(previous.key);
    await saveMissingEdits(worktrees, instance, manualEdits ?? []);
    return runInSharedWorktree(shared, task, { previous, previousRoots }, async (hasPreviousEdits) => {
      if (previous && !hasPreviousEdits) await discardOtherAttempts(services.getWorktrees, instance, task.id);
      const isUndone = worktrees.store.listByAttempts([previousTask?.id ?? ""]).at(-1)?.status === "undone";
      const hasLostEdits = isLost || isUndone || (previous !== undefined && !hasPreviousEdits);
      return performWork(!hasLostEdits && canContinueIn(shared.worktree.root, !shared.isReused));
    });
  }
  const isRevised = isAgent && !isLost && getStepState(instance)?.note !== undefined;
  const sessionKey = continuedKey ?? (isRevised ? previousTask?.worktree?.key : undefined);
  const baseChange = await findPreviousRoundChange(services.getWorktrees, instance);
  const key = sessionKey ?? baseChange?.key ?? task.id;
  return runAndLandStep(services, instance, task, {
    key,
    baseChange,
    manualEdits,
    previousRoots: sessionKey === undefined ? undefined : previousRoots,
    async perform({ root, hasMoved }) {
      const result = await performWork(sessionKey !== undefined && canContinueIn(root, hasMoved));
      // The verifier has restored them before its checks.
      if (!step.verify) await restoreMissingEdits(worktrees, key);
      if (result.state === "completed") await saveMissingEdits(worktrees, instance, listMissingEdits(worktrees, key));
      return recordPassedResult(instance, result);
    },
    ...createRepairOptions(instance, performWork),
    checks: createIsolationChecks(services, instance, task),
    deferral: createDeferral(services, instance, task, performWork),
  });
}

/**
 * Returns the change that a round of held work builds on: that of the last round before it that completed, whose edits
 * are not in the user's files. The pending change of a failed round is discarded.
 */
export async function findPreviousRoundChange(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
): Promise<Change | undefined> {
  const { scope, step, locals } = instance;
  if (step.spec.land !== "hold" || !step.until) return undefined;
  const worktrees = await getWorktrees();
  for (let round = Number(locals.round) - 1; round > 0; round--) {
    const previousRound = { ...instance, key: `${getStepState(instance)?.parent}#${round}` };
    const { result, attempts = [] } = getStepState({ scope, key: previousRound.key }) ?? {};
    if (result?.state !== "completed") await discardOtherAttempts(getWorktrees, previousRound, undefined);
    else {
      const change = worktrees.store.listByAttempts(attempts.map(({ task }) => task)).at(-1);
      const isUnlanded = change && !hasLanded(change) && !worktrees.store.listByKey(change.key).some(hasLanded);
      return isUnlanded && change.status !== "discarded" ? change : undefined;
    }
  }
  return undefined;
}

/**
 * Runs the work of a step, or of a whole workflow, in a worktree and lands it as `land` specifies. Returns the result
 * with the step's changes.
 */
export async function runAndLandStep(
  services: IsolationServices,
  instance: StepInstance,
  task: LiveTask,
  plan: Omit<IsolationPlan<StepResult>, "land"> & Partial<Pick<IsolationPlan<StepResult>, "land">>,
  workflowBranch: BranchRequest = {},
): Promise<StepResult> {
  const { scope, step } = instance;
  const { job } = scope.run;
  const configuredMode = plan.land ?? step.spec.land ?? "merge";
  const isInDiscardedWorkflow = getScopeChain(scope).some(
    ({ parentInstance }) => parentInstance?.step.spec.land === "discard",
  );
  const landMode = configuredMode === "branch" && isInDiscardedWorkflow ? "discard" : configuredMode;
  const land = instance.isCandidate ? "candidate" : landMode;
  const request = plan.land ? workflowBranch : renderBranchRequest(instance, workflowBranch);
  const title = plan.land ? scope.plan.workflow.name : step.id;
  const needsName = landMode === "branch" && !request.branch?.trim() && !request.onto?.trim();
  const resolvedBranch =
    landMode === "merge" || (landMode === "hold" && !request.onto)
      ? {}
      : await resolveBranch(
          services.directories,
          needsName ? { ...request, branch: getDefaultBranchName(title, job.id) } : request,
          () => [...job.state.tasks.values()].map(({ worktree }) => worktree),
          landMode === "discard",
        );
  const getSubject = plan.land
    ? undefined
    : (result: Outcome) => deriveCommitSubject(step.kind, instance.locals, result.text);
  return toStepResult(
    instance,
    task,
    await services.runIsolated(task, {
      isPooled: true,
      hasVerify: step.verify !== undefined,
      sharesIgnoredFiles: !step.spec.isolate && !plan.isShared,
      ...plan,
      land,
      ...resolvedBranch,
      getCommitSubject: getSubject,
    }),
  );
}

/**
 * Returns the step's branch keys, with `workflowBranch` from the settings of the workflow that it calls. `--branch` or
 * `--onto` replaces the name, unless the whole run lands there.
 */
function renderBranchRequest(instance: StepInstance, workflowBranch: BranchRequest): BranchRequest {
  const { scope, step } = instance;
  const [branch, onto, base] = (["branch", "onto", "base"] as const).map(
    (key) => step[key] && renderTemplate(step[key], createTemplateSources(instance, key)).text,
  );
  const { run } = scope.run.job.state;
  const hasOwnBranch = (branch ?? onto) !== undefined;
  const isRenamed =
    (run?.branch ?? run?.onto) !== undefined &&
    !getScopeChain(scope).at(-1)?.plan.workflow.settings.land &&
    (hasOwnBranch || step.spec.land === "branch");
  const names = isRenamed ? { branch: run?.branch, onto: run?.onto } : hasOwnBranch ? { branch, onto } : workflowBranch;
  return { ...names, base, fixup: step.spec.fixup };
}

/** Returns the item's `title`, or else the first line of an agent's answer if that is a short sentence. */
function deriveCommitSubject(kind: PlanStep["kind"], locals: StepInstance["locals"], text: string): string | undefined {
  const title = getValueAtPath(locals, ["item", "title"]);
  if (typeof title === "string" && title.trim() !== "") return title;
  return kind === "agent" ? findSubjectInAnswer(text) : undefined;
}

/** Returns how an item is verified together with its siblings, or undefined if it has none that run beside it. */
function createDeferral(
  services: IsolationServices,
  instance: StepInstance,
  task: LiveTask,
  performWork: AttemptWork,
): CheckDeferral<StepResult> | undefined {
  const { scope, key, waitForSiblings } = instance;
  const { children = [], startedAt = 0 } = getStepState({ scope, key: getStepKey(scope, instance.step.id) }) ?? {};
  if (!waitForSiblings || children.length < 2 || scope.limits.concurrency < 2) return undefined;
  return {
    waitForSiblings: (enqueue) =>
      task.waitWithoutSlot({ state: "running", detail: "waiting to be checked with the other items" }, () =>
        scope.limits.waitWithoutSlot(key, async () => {
          const baselines = getVerifier(services, instance, task).waitForBaselines();
          await waitUnlessAborted(
            waitForGroup(services.clock, waitForSiblings(), { startedAt, baselines }),
            task.signal,
          );
          return enqueue();
        }),
      ),
    verifyAlone: (result, notice) => reopenResult(instance, () => performWork(true, notice, result)),
  };
}

/**
 * Ends the pending changes of the step's attempts, except that of `keptKey`. They would otherwise be applied together
 * with the current attempt's.
 */
export async function discardOtherAttempts(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  keptKey: string | undefined,
  status: "discarded" | "passed-over" = "discarded",
): Promise<void> {
  const { tasks } = instance.scope.run.job.state;
  const attemptIds = (getStepState(instance)?.attempts ?? []).map(({ task }) => task);
  if (!attemptIds.some((id) => getPendingWorktreeKey(tasks.get(id)))) return;
  const worktrees = await getWorktrees();
  for (const { key, attempt, status: previousStatus } of worktrees.store.listByAttempts(attemptIds)) {
    if (key === keptKey || !isPendingState(previousStatus)) continue;
    const change = await worktrees.discard(key, status);
    if (status === "discarded" && change?.files.length)
      logRunMessage(
        instance,
        "warn",
        `The work of an earlier attempt was discarded: "opun runs diff ${attempt}" shows it.`,
      );
  }
}

/**
 * Returns the result of an attempt that passed but has not finished landing. A landing can be repeated, whereas a model
 * that is asked again might make its edit twice.
 */
function findPassedResult(worktrees: Worktrees, instance: StepInstance, previousTask: Task): StepResult | undefined {
  const { attempts = [], note } = getStepState(instance) ?? {};
  const { merging, hash } = attempts.find(({ task }) => task === previousTask.id) ?? {};
  const { worktree, outcome } = previousTask;
  if (merging?.state !== "completed" || !worktree || note !== undefined) return undefined;
  if (worktree.state === "merged" || worktree.state === "branched") return merging;
  // An attempt that is cancelled while it repeats a finished landing discards only its own empty change.
  const changes = worktree.state === "discarded" ? worktrees.store.listByKey(worktree.key) : [];
  const lastEdit = changes.findLast(hasEdits);
  if (lastEdit && hasLanded(lastEdit)) return merging;
  if (!isWorktreePending(worktree) || worktrees.isLost(worktree.key)) return undefined;
  if (instance.step.kind === "shell") return hash === attempts.at(-1)?.hash ? merging : undefined;
  return outcome?.state === "failed" ? undefined : merging;
}

/** `task` takes over the session of `previousTask`, in case the work is returned for repair. */
function retryLanding(
  services: IsolationServices,
  instance: StepInstance,
  task: LiveTask,
  previousTask: Task,
  passedResult: StepResult,
  performWork: AttemptWork,
): Promise<StepResult> {
  const { job } = instance.scope.run;
  const { verify, kind } = instance.step;
  const { worktree, session, model = "", cli, evidence } = previousTask;
  recordPassedResult(instance, passedResult);
  const ownResult = kind === "agent" ? { ...passedResult, file: getStepOutputPath(instance) } : passedResult;
  // The merge queue runs the checks, since the worktree may have been edited after they passed.
  if (verify) {
    const { declarations, isDeferred = false } = readTaskChecks(previousTask)[0] ?? {};
    getVerifier(services, instance, task).isDeferred = isDeferred;
    const checks = renderChecks(services, { ...instance, ownResult }).map((check) => ({
      ...check,
      declarations,
      isDeferred,
    }));
    job.record({ type: "task.verified", task: task.id, check: { text: JSON.stringify(checks) } });
    if (evidence) job.record({ type: "task.proved", task: task.id, data: evidence });
  }
  return runAndLandStep(services, instance, task, {
    key: worktree?.key ?? task.id,
    previousRoots: worktree?.roots,
    async perform({ hasMoved }) {
      if (session && (!hasMoved || (!cli && worktree?.roots)))
        job.record({ type: "task.session", task: task.id, session, model, cli });
      return passedResult;
    },
    ...createRepairOptions(instance, performWork),
    checks: createIsolationChecks(services, instance, task),
    deferral: createDeferral(services, instance, task, performWork),
  });
}

function createRepairOptions(
  instance: StepInstance,
  performWork: AttemptWork,
): Pick<IsolationPlan<StepResult>, "repair" | "maxRepairAttempts"> {
  if (instance.step.kind !== "agent") return {};
  return {
    // An answer from a batch does not count as an attempt.
    maxRepairAttempts: (instance.step.spec.max_attempts ?? DEFAULT_MAX_ATTEMPTS) - (instance.batcher ? 0 : 1),
    repair: (feedback) => reopenResult(instance, () => performWork(true, feedback)),
  };
}

/** A resume must not treat the files that `performWork` is changing or rejecting as finished work. */
async function reopenResult(instance: StepInstance, performWork: () => Promise<StepResult>): Promise<StepResult> {
  const { job } = instance.scope.run;
  job.record({ type: "step.answered", step: instance.key });
  job.record({ type: "step.merging", step: instance.key });
  return recordPassedResult(instance, await performWork());
}

function recordPassedResult({ scope, key }: StepInstance, result: StepResult): StepResult {
  if (result.state === "completed") scope.run.job.record({ type: "step.merging", step: key, result });
  return result;
}

async function toStepResult(
  instance: StepInstance,
  task: LiveTask,
  { result, worktree, readPatch }: IsolatedResult<StepResult>,
): Promise<StepResult> {
  if (worktree.state === "held" && worktree.reason !== undefined) {
    const cause = `Held, not merged. ${worktree.reason} To land it anyway, run "opun runs apply ${task.id}". A resume tries again.`;
    // Later steps would otherwise continue without this work, and on the other branch.
    instance.scope.limits.haltRun(cause);
    return { ...result, state: "interrupted", cause };
  }
  const changes = await saveStepChanges(task, worktree, readPatch);
  const previousChanges = instance.ownResult?.changes?.key === worktree.key ? undefined : instance.ownResult?.changes;
  return { ...result, changes: previousChanges ? combineStepChanges([previousChanges, changes]) : changes };
}
