// Ends the changes of steps, items and rounds that an edited workflow no longer has. What a removed one has landed
// stays. What a replaced one has landed is undone, or its replacement would make the same edits a second time.

import { type Change, hasLanded } from "../../changes/change";
import { getDownstreamSteps } from "../../engine/step-order";
import { isPendingState } from "../../engine/worktree-changes";
import { getStepState, type StepInstance, type WorkflowScope } from "../context";
import { saveMissingEdits } from "../outputs/changes";
import { hashStepDefinition } from "../outputs/template-values";
import type { WorktreesProvider } from "../services";
import { listChanges, listSteps, listTaskIds, undoChanges } from "./step-changes";

/** Ends the unlanded changes of `removedKeys`, and all changes of `replacedKeys` and their successors. */
export async function undoRemovedSteps(
  getWorktrees: WorktreesProvider,
  instance: Pick<StepInstance, "scope" | "key">,
  removedKeys: string[],
  replacedKeys: string[] = [],
): Promise<void> {
  const { scope } = instance;
  const { run } = scope.run.job.state;
  const listOwnChanges = (keys: string[]) =>
    listChanges(getWorktrees, scope, listSteps(scope, keys).flatMap(listTaskIds));
  const isUnlanded = (change: Change): boolean =>
    isPendingState(change.status) ||
    (change.status === "merged" && scope.shared?.worktree.hasUnlanded(change) === true);
  const unlandedChanges = (await listOwnChanges([...removedKeys, ...replacedKeys])).filter(isUnlanded);
  const replacedChanges = (await listOwnChanges(replacedKeys)).filter(hasLanded);
  if (!run || unlandedChanges.length + replacedChanges.length === 0) return;
  const worktrees = await getWorktrees();
  if (replacedChanges.length > 0) {
    const successorKeys = replacedKeys.flatMap((key) => getDownstreamSteps(run, key)).map(({ key }) => key);
    const successorChanges = await listOwnChanges([...new Set(successorKeys)]);
    await undoChanges(getWorktrees, instance, [...replacedChanges, ...successorChanges]);
  }
  const presentChanges = unlandedChanges.flatMap(({ id }) => worktrees.store.get(id) ?? []);
  await worktrees.undoChanges(presentChanges.filter(isUnlanded));
  // No later attempt inherits what the user edited in these worktrees.
  const pendingChanges = unlandedChanges.filter(({ status }) => isPendingState(status));
  const manualEdits = pendingChanges.flatMap(({ id }) => worktrees.store.get(id)?.manualEdits ?? []);
  await saveMissingEdits(worktrees, instance, manualEdits);
}

/**
 * Returns those of the `removedKeys` whose work one of `instances` may have taken over: a step that is new, that was
 * edited after it had completed, or that now has the same prompt or command. Correcting a failed step takes over none.
 */
export function listReplacedSteps(scope: WorkflowScope, removedKeys: string[], instances: StepInstance[]): string[] {
  const changedSteps = instances
    .map((instance) => ({ recorded: getStepState(instance), definition: hashStepDefinition(instance.step) }))
    .filter(({ recorded, definition }) => recorded?.definition !== definition);
  if (changedSteps.some(({ recorded }) => !recorded || recorded.result?.state === "completed")) return removedKeys;
  const definitions = new Set(changedSteps.map(({ definition }) => definition));
  return removedKeys.filter((key) => definitions.has(getStepState({ scope, key })?.definition ?? ""));
}

/** Returns the recorded items, rounds or inner steps of a step that no longer has `for_each`, `repeat` or `workflow`. */
export function listObsoleteChildren(instance: StepInstance): string[] {
  const { key, step, locals } = instance;
  const hasItems = step.spec.for_each !== undefined && !("item" in locals);
  const hasRounds = step.until !== undefined && !("round" in locals);
  const separator = (hasItems && "[") || (hasRounds && "#") || (step.inner && "/");
  // The score and the judge of a `pick` are children too.
  const isObsolete = (childKey: string): boolean =>
    childKey[key.length] !== separator && !/#(score|judge)$/.test(childKey);
  return getStepState(instance)?.children.filter(isObsolete) ?? [];
}
