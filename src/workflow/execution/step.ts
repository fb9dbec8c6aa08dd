// Runs one step, from ready to ended. Each function calls the ones below it.

import { getErrorMessage } from "../../base/user-error";
import { countsAsFailure } from "../../engine/resume";
import { evaluateCondition } from "../../formats/templates/condition";
import {
  createFailedResult,
  getStepState,
  type InstanceResult,
  logRunMessage,
  propagateFailure,
  type StepInstance,
  type VisibleStepResult,
} from "../context";
import { computeDigest } from "../digest";
import { requestApproval } from "../effects/approval";
import { authorizeStepOutput } from "../effects/file-access";
import { runHooks } from "../effects/hooks";
import { waitForFile } from "../effects/wait-for-file";
import { adoptEditedOutput, findEditedOutputs, isApprovalUnconsumed } from "../outputs/edited-outputs";
import { createTemplateSources, hashStepInputs, isPerItem } from "../outputs/template-values";
import type { PlanStep } from "../planning/plan";
import { type InstanceWork, keepOrRunInstance, prepareItems, recordSkip } from "../resume/keep-or-run";
import { undoRemovedSteps } from "../resume/removed-steps";
import type { StepServices, WorktreesProvider } from "../services";
import { runAttempts } from "./attempts";
import { runInnerWorkflow } from "./inner-workflow";
import { createItemDescriptors, evaluateItems, runItems, runItemsInBatches } from "./items";
import { runPick } from "./pick";
import { runRounds } from "./rounds";

export interface RunStepOptions {
  /** An earlier failure is kept, because the run has continued past it. */
  keepsFailure: boolean;
  /**
   * Called with the step's result before its hooks run, and with the result of any step whose output file the user
   * edited.
   */
  onResult(step: PlanStep, result: VisibleStepResult): void;
}

/** Evaluates the step's condition, obtains its result and runs its hooks. Never rejects. */
export async function runStep(
  services: StepServices,
  instance: StepInstance,
  options: RunStepOptions,
): Promise<VisibleStepResult> {
  const result = await obtainStepResult(services, instance, options);
  options.onResult(instance.step, result);
  if (result.state === "skipped") return result;
  logRunMessage(instance, "debug", `${result.state}${result.cause ? `: ${result.cause}` : "."}`);
  if (result.state === "interrupted" || instance.scope.limits.stopReason) return result;
  if (countsAsFailure(result)) propagateFailure(instance);
  await runHooks(services, instance, { ...result, state: result.state });
  return result;
}

/** Returns the journaled result if it is still valid, and otherwise runs the step. */
async function obtainStepResult(
  services: StepServices,
  instance: StepInstance,
  { keepsFailure, onResult }: RunStepOptions,
): Promise<VisibleStepResult> {
  const { scope, step } = instance;
  try {
    if (!isPerItem(step, "condition") && !isConditionMet(instance)) {
      await undoRemovedSteps(services.getWorktrees, instance, [instance.key]);
      return recordSkip(instance);
    }
    if (step.approve && isApprovalUnconsumed(instance))
      for (const editedOutput of findEditedOutputs(instance))
        onResult(editedOutput.step, adoptEditedOutput(instance, editedOutput));
    const items = step.spec.for_each === undefined ? undefined : evaluateItems(instance);
    scope.run.secrets.registerSecrets({ item: items });
    const inputs = hashStepInputs(scope, step);
    const keepOptions = { inputs: items ? computeDigest(inputs, items) : inputs, keepsFailure };
    return await keepOrRunInstance(services.getWorktrees, instance, keepOptions, (startedInstance, hadFailed) =>
      runWholeStep(services, startedInstance, inputs, items, hadFailed),
    );
  } catch (error) {
    return recordFailure(services.getWorktrees, instance, error);
  }
}

/** Waits for `wait_for_file`, then runs the step once, or once for each item. */
async function runWholeStep(
  services: StepServices,
  instance: StepInstance,
  inputs: string,
  items: unknown[] | undefined,
  hadFailed: boolean,
): Promise<InstanceResult> {
  const waitResult = await waitForFile(services, instance);
  if (waitResult.state !== "completed") return waitResult;
  if (!items) return runWithApproval(services, instance, inputs, hadFailed);
  if (hasSingleApproval(instance.step)) {
    const approval = await requestApproval(services, instance);
    if (approval.state !== "completed") return approval;
  }
  if (getStepState(instance)?.children.length) {
    const itemInstances = createItemDescriptors(instance.key, items).map((item) => ({ ...instance, ...item }));
    const isStillDue = (item: StepInstance): boolean => {
      try {
        return !isPerItem(item.step, "condition") || isConditionMet(item);
      } catch {
        // The item fails with this error when it runs.
        return false;
      }
    };
    await prepareItems(services.getWorktrees, instance, itemInstances.filter(isStillDue), inputs);
  }
  const runItem = (item: StepInstance): Promise<VisibleStepResult> => obtainItemResult(services, item, inputs);
  const performWork: InstanceWork = (...args) => performStepWork(services, ...args);
  const { pick, batch, prompt } = instance.step.spec;
  if (pick) return runPick(services, instance, { items, runItem, performWork });
  return (batch && prompt ? runItemsInBatches : runItems)(services, instance, items, runItem);
}

async function obtainItemResult(
  services: StepServices,
  item: StepInstance,
  inputs: string,
): Promise<VisibleStepResult> {
  try {
    if (isPerItem(item.step, "condition") && !isConditionMet(item)) return recordSkip(item);
    if (isRequiredItemNull(item.step, item.locals.item)) return recordSkip(item, "The item is null.");
  } catch (error) {
    return recordFailure(services.getWorktrees, item, error);
  }
  return keepOrRunInstance(services.getWorktrees, item, { inputs }, async (startedInstance, hadFailed) => {
    const result = await runWithApproval(services, startedInstance, inputs, hadFailed);
    // Until a candidate is picked, a resume needs every candidate.
    const isNeeded =
      item.isCandidate && getStepState({ ...item, key: getStepState(item)?.parent ?? "" })?.picked === undefined;
    const isDropped = result.state === "cancelled" && !item.scope.limits.stopReason && !isNeeded;
    return isDropped ? { ...result, dropped: true } : result;
  });
}

/** Runs a step without items, or one item: its approval, then its work, in rounds if it has `repeat`. */
async function runWithApproval(
  services: StepServices,
  instance: StepInstance,
  inputs: string,
  hadFailed: boolean,
): Promise<InstanceResult> {
  if (instance.step.kind !== "approval" && !hasSingleApproval(instance.step)) {
    const approval = await requestApproval(services, instance);
    if (approval.state !== "completed") return approval;
  }
  return instance.step.until
    ? runRounds(services.getWorktrees, instance, { inputs, hadFailed }, (...args) => performStepWork(services, ...args))
    : performStepWork(services, instance, hadFailed);
}

/** Performs the step's own work: an approval, an inner workflow, a prompt or a command. */
async function performStepWork(
  services: StepServices,
  instance: StepInstance,
  hadFailed: boolean,
): Promise<InstanceResult> {
  const { kind, inner } = instance.step;
  if (kind === "approval") return requestApproval(services, instance);
  await authorizeStepOutput(services, instance);
  // The steps of an inner workflow that works in the same directory first restore their own changes.
  if (!inner || instance.step.spec.isolate) await instance.scope.shared?.worktree.synchronize();
  return inner ? runInnerWorkflow(services, instance, inner) : runAttempts(services, instance, hadFailed);
}

function isConditionMet(instance: StepInstance): boolean {
  const { condition } = instance.step;
  return !condition || evaluateCondition(condition, createTemplateSources(instance, "condition"));
}

/**
 * An earlier `for_each` step's `data` has null for an item without a result. With that item, `rm -r out/{{item}}` would
 * delete everything.
 */
function isRequiredItemNull(step: PlanStep, item: unknown): boolean {
  const requiresItem = step.uses.some(({ name, key, required }) => name === "item" && key !== "condition" && required);
  return item === null && requiresItem;
}

/** Records an error that occurred before the instance's inputs were known. */
function recordFailure(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  error: unknown,
): Promise<InstanceResult> {
  const cause = getErrorMessage(error);
  return keepOrRunInstance(getWorktrees, instance, { inputs: computeDigest(cause) }, async () =>
    createFailedResult(cause),
  );
}

function hasSingleApproval(step: PlanStep): boolean {
  return step.spec.for_each !== undefined && step.kind !== "approval" && !isPerItem(step, "approve");
}
