// Journals a step, item or round: keeps its earlier result if that is still valid, and otherwise records a new
// execution.

import { toSingleLine } from "../../base/text";
import { getErrorMessage } from "../../base/user-error";
import type { RestoreFailure } from "../../changes/worktree/shared-worktree";
import { decideKeepOrRerun, getInvalidationReason, type RerunDecision, type ResumeInput } from "../../engine/resume";
import type { DefinitionHashes } from "../../engine/run";
import {
  createBlockedResult,
  createFailedResult,
  getBlockingReason,
  getScopeChain,
  getStepState,
  type InstanceResult,
  logRunMessage,
  type StepInstance,
  type VisibleStepResult,
} from "../context";
import type { WorktreesProvider } from "../services";
import { computeDefinitionHashes, hashStepCondition } from "./definition";
import { listObsoleteChildren, undoRemovedSteps } from "./removed-steps";
import { prepareRestart, restoreKeptChanges, undoEarlierChanges } from "./step-changes";

/** For a step whose earlier change no longer applies. */
const RESTART: RerunDecision = { hadFailed: false, afresh: true, asksAgain: true };

/** Executes a step instance. `hadFailed` is true if the instance had failed before this resume. */
export type InstanceWork = (instance: StepInstance, hadFailed: boolean) => Promise<InstanceResult>;

/**
 * Returns the instance's journaled result if that is still valid; otherwise runs `performWork` and journals its start and end.
 * With `keepsFailure`, an earlier failure is kept, because the run has continued past it. Never rejects.
 */
export async function keepOrRunInstance(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  { inputs, keepsFailure = false }: { inputs: string; keepsFailure?: boolean },
  performWork: InstanceWork,
): Promise<InstanceResult> {
  const { scope, key } = instance;
  const { job } = scope.run;
  const stepState = getStepState(instance);
  const definitions = computeInstanceHashes(instance);
  const toFailedResult = (error: unknown): InstanceResult => createFailedResult(getErrorMessage(error));
  let decision = decideKeepOrRun(instance, { ...definitions, inputs, keepsFailure });
  let isRebuild: true | undefined;
  if (decision.keep) {
    const restoreFailure = await restoreKeptChanges(getWorktrees, instance, [key]).catch((error): RestoreFailure => {
      // The step could not run either, and starting it would undo its change and those of its successors.
      return { reason: scope.limits.haltRun(getErrorMessage(error)) };
    });
    const result = decision.keep;
    if (!restoreFailure && stepState?.state !== result.state) job.record({ type: "step.ended", step: key, result });
    if (!restoreFailure) return result;
    if (!getBlockingReason(instance)) logRunMessage(instance, "warn", `It runs again, since ${restoreFailure.reason}`);
    isRebuild = restoreFailure.isRebuild || undefined;
    decision = RESTART;
  }
  const blockingReason = getBlockingReason(instance);
  if (blockingReason) return recordEnd(instance, createBlockedResult(blockingReason));
  // An item's successors are those of its step, which has already undone their changes.
  const isItem = "item" in instance.locals && !("round" in instance.locals);
  let failure: InstanceResult | undefined;
  try {
    const mayHaveChanges = stepState?.startSequence !== undefined || job.state.resumes > 0;
    const obsoleteKeys = listObsoleteChildren(instance);
    if (obsoleteKeys.length > 0) await undoRemovedSteps(getWorktrees, instance, [], obsoleteKeys);
    if (mayHaveChanges && !(await prepareRestart(getWorktrees, instance, decision, !isItem && !isRebuild)))
      decision = RESTART;
  } catch (error) {
    failure = toFailedResult(error);
  }
  const predecessorSequence = getPredecessorSequence(instance);
  const { hadFailed, afresh, asksAgain } = decision;
  job.record({ type: "step.started", step: key, ...definitions, inputs, afresh, asksAgain, isRebuild });
  return recordEnd(
    instance,
    failure || (await performWork({ ...instance, predecessorSequence }, hadFailed).catch(toFailedResult)),
  );
}

/**
 * Undoes the changes of the step's items that run again or have left the list, and restores those of the kept `items`.
 * Items that were verified together, or that edited adjacent lines, are best handled together.
 */
export async function prepareItems(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  items: StepInstance[],
  inputs: string,
): Promise<void> {
  const decisions = items.map((item) => ({
    ...decideKeepOrRun(item, { ...computeInstanceHashes(item), inputs, keepsFailure: false }),
    instance: item,
  }));
  const itemKeys = new Set(items.map(({ key }) => key));
  const removedKeys = getStepState(instance)?.children.filter((key) => !itemKeys.has(key)) ?? [];
  // An edit of the step reruns all of its items, whose values may only be spelled differently now.
  const { definition } = computeInstanceHashes(instance);
  const isEdited = (key: string): boolean => {
    const item = getStepState({ ...instance, key });
    return item?.result?.state === "completed" && item.definition !== definition && !key.endsWith("#judge");
  };
  // They are undone together, since a later item may have edited the same lines.
  const replacedKeys = removedKeys.some(isEdited) ? [...itemKeys, ...removedKeys].filter(isEdited) : [];
  await undoRemovedSteps(getWorktrees, instance, removedKeys, replacedKeys);
  const restarts = decisions.filter((decision) => !decision.keep);
  await undoEarlierChanges(getWorktrees, instance, restarts, false);
  // If they do not apply together, each item finds out whether its own change does.
  const keptKeys = decisions.flatMap((decision) => (decision.keep ? decision.instance.key : []));
  await restoreKeptChanges(getWorktrees, instance, keptKeys);
}

function decideKeepOrRun(
  instance: StepInstance,
  current: Omit<ResumeInput, "predecessorSequence" | "retriesFailures">,
): ReturnType<typeof decideKeepOrRerun> {
  return decideKeepOrRerun(getStepState(instance), {
    ...current,
    predecessorSequence: getPredecessorSequence(instance),
    retriesFailures: instance.scope.run.retriesFailures,
  });
}

/** Whether the instance has started before with its current definition and `inputs`. */
export function hasStartedUnchanged(instance: StepInstance, inputs: string): boolean {
  const stepState = getStepState(instance);
  return (
    stepState !== undefined &&
    !getInvalidationReason(stepState, {
      ...computeInstanceHashes(instance),
      inputs,
      predecessorSequence: getPredecessorSequence(instance),
    })
  );
}

/**
 * Returns the `predecessorSequence` for the instances that come after `instance`: the highest start sequence among it
 * and its predecessors.
 */
export function getSequenceAfter(instance: Pick<StepInstance, "scope" | "key" | "predecessorSequence">): number {
  return Math.max(getPredecessorSequence(instance), getStepState(instance)?.startSequence ?? 0);
}

function getPredecessorSequence(instance: Pick<StepInstance, "scope" | "key" | "predecessorSequence">): number {
  return Math.max(instance.predecessorSequence ?? 0, getStepState(instance)?.resetSequence ?? 0);
}

function computeInstanceHashes({ scope, step, locals }: StepInstance): DefinitionHashes {
  const isInIsolatedWorkflow = getScopeChain(scope).some(({ parentInstance }) => parentInstance?.step.spec.isolate);
  return computeDefinitionHashes({ plan: scope.plan, variables: scope.variables, step, locals, isInIsolatedWorkflow });
}

/**
 * Records in the journal that a step instance is skipped, by default because its condition is false, and returns the
 * skipped result.
 */
export function recordSkip({ scope, step, key }: StepInstance, explicitReason?: string): VisibleStepResult {
  const reason = explicitReason ?? `Its condition is false: ${toSingleLine(step.condition?.source ?? "", 200)}`;
  scope.run.job.record({
    type: "step.passed",
    step: key,
    state: "skipped",
    reason,
    skippedBy: hashStepCondition(step),
  });
  return { state: "skipped", text: "" };
}

/**
 * Records the items or rounds of a step in the journal. With `shouldAppend`, they are added to the step's existing
 * children.
 */
export function recordPlannedChildren(
  instance: StepInstance,
  children: { key: string; title: string }[],
  shouldAppend?: true,
): void {
  const { job, secrets } = instance.scope.run;
  instance.scope.limits.requireCapacity(children);
  const { kind } = instance.step;
  const steps = children.map(({ key, title }) => ({ key, title: secrets.maskAndTruncate(title), kind, needs: [] }));
  job.record({ type: "steps.planned", parent: instance.key, steps, more: shouldAppend });
}

function recordEnd(instance: StepInstance, result: InstanceResult): InstanceResult {
  const { job } = instance.scope.run;
  const step = instance.key;
  if (result.unstarted) job.record({ type: "step.passed", step, state: "blocked", reason: result.cause ?? "" });
  // A task that completes has already recorded the result, before it ended.
  else if (getStepState(instance)?.state !== "completed") job.record({ type: "step.ended", step, result });
  return result;
}
