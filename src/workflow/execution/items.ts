// `for_each`: runs a step's items and combines their results.

import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { countsAsFailure } from "../../engine/resume";
import { isMap } from "../../formats/source";
import { evaluateExpression } from "../../formats/templates/condition";
import { toList, toText } from "../../formats/value";
import type { OutputWriter } from "../../store/output-writer";
import { combineItemData } from "../../store/result-data";
import { Batcher } from "../batch/batcher";
import {
  createBlockedResult,
  getBlockingReason,
  getStepState,
  type InstanceResult,
  type StepInstance,
  type TemplateValues,
  type VisibleStepResult,
} from "../context";
import { computeDigest } from "../digest";
import { authorizeStepOutput } from "../effects/file-access";
import { combineStepChanges } from "../outputs/changes";
import { joinOutputSections, saveOutput } from "../outputs/output-files";
import { createTemplateSources, getExplicitOutputPath } from "../outputs/template-values";
import { recordPlannedChildren } from "../resume/keep-or-run";
import type { AccessServices, StepServices } from "../services";

export const MAX_ITEMS = 10_000;

const TITLE_FIELDS = ["title", "name", "summary"];

type ItemDescriptor = Pick<StepInstance, "key" | "title" | "locals">;

/** Evaluates the step's `for_each` and returns its items. Throws if there are more than `MAX_ITEMS`. */
export function evaluateItems(instance: StepInstance<TemplateValues>): unknown[] {
  const { forEach, spec } = instance.step;
  const value = forEach ? evaluateExpression(forEach, createTemplateSources(instance, "for_each")) : spec.for_each;
  // A command's single line of output is one item, even if it contains commas.
  const isOutput = typeof value === "string" && /\.output\s*(\}\}\s*)?$/.test(forEach?.source ?? "");
  const items = toList(isOutput ? `${value}\n` : value);
  if (items.length <= MAX_ITEMS) return items;
  throw new UserError(`for_each gives ${items.length} items, but the maximum is ${MAX_ITEMS}. Split the list.`);
}

/**
 * Calls `runItem` concurrently for each of `items`, and combines the results. A failed item stops no other item; the
 * step fails after all have ended.
 */
export async function runItems(
  services: AccessServices,
  instance: StepInstance,
  items: unknown[],
  runItem: (item: StepInstance) => Promise<VisibleStepResult>,
  workerCount = instance.scope.limits.concurrency,
): Promise<InstanceResult> {
  const descriptors = createItemDescriptors(instance.key, items);
  rejectDuplicateOutputs(instance, descriptors);
  const file = await authorizeStepOutput(services, instance);
  resetRemovedItems(instance, descriptors);
  recordPlannedChildren(instance, descriptors);

  const results: VisibleStepResult[] = [];
  const pendingItems = descriptors.entries();
  const runningItems: Promise<unknown>[] = [];
  const allDispatched = Promise.withResolvers<unknown>();
  const runWorker = async (): Promise<void> => {
    for (const [index, descriptor] of pendingItems) {
      if (getBlockingReason(instance)) return;
      const { promise: isWaiting, resolve: releaseWorker } = Promise.withResolvers<void>();
      const waitForSiblings = (): Promise<unknown> => {
        releaseWorker();
        return allDispatched.promise;
      };
      const title = `${instance.title}: ${descriptor.title}`;
      const runningItem = runItem({ ...instance, ...descriptor, title, waitForSiblings }).then((result) => {
        results[index] = result;
      });
      runningItems.push(runningItem);
      await Promise.race([runningItem, isWaiting]);
    }
  };
  const workers = Array.from({ length: Math.min(items.length, workerCount) }, runWorker);
  allDispatched.resolve(Promise.allSettled(workers));
  await allDispatched.promise;
  await Promise.all(runningItems);

  const itemResults = descriptors.map(
    (_, index) => results[index] ?? createBlockedResult(getBlockingReason(instance) ?? ""),
  );
  return combineItemResults(instance.scope.run.job.outputs, descriptors, itemResults, file);
}

/** Like `runItems`, for a step with `batch`. All items start at once, since they hold no slot while they wait for a batch. */
export async function runItemsInBatches(
  services: StepServices,
  instance: StepInstance,
  items: unknown[],
  runItem: (item: StepInstance) => Promise<VisibleStepResult>,
): Promise<InstanceResult> {
  const batcher = new Batcher(services, instance);
  const runBatchedItem = (item: StepInstance): Promise<VisibleStepResult> => {
    batcher.expect(item.key);
    return runItem({ ...item, batcher }).finally(() => batcher.leave(item.key));
  };
  const result = await runItems(services, instance, items, runBatchedItem, items.length);
  await batcher.waitForBatches();
  return result;
}

/**
 * If the step uses `index`, resets the items that left the list: another item takes over the numbered file, so a
 * returning item must write it again.
 */
function resetRemovedItems(instance: StepInstance, descriptors: ItemDescriptor[]): void {
  if (!instance.step.uses.some(({ name }) => name === "index")) return;
  const currentKeys = new Set(descriptors.map(({ key }) => key));
  const removedKeys = (getStepState(instance)?.children ?? []).filter((key) => !currentKeys.has(key));
  for (const step of removedKeys) instance.scope.run.job.record({ type: "step.reopened", step, reset: true });
}

/**
 * Returns the key, title and locals of each item. The key is derived from the item's value, so that a resume finds it
 * in a reordered list.
 */
export function createItemDescriptors(stepKey: string, items: unknown[]): ItemDescriptor[] {
  const countsByHash = new Map<string, number>();
  return items.map((item, index) => {
    const hash = computeDigest(item).slice(0, 12);
    const duplicateIndex = countsByHash.get(hash) ?? 0;
    countsByHash.set(hash, duplicateIndex + 1);
    return {
      key: `${stepKey}[${hash}${duplicateIndex ? `~${duplicateIndex}` : ""}]`,
      title: getItemTitle(item),
      locals: { item, index },
    };
  });
}

/** Returns a readable title for `item`, avoiding JSON where possible. */
function getItemTitle(item: unknown): string {
  if (Array.isArray(item) && item.length > 0) return item.map(getItemTitle).join(", ");
  const title = TITLE_FIELDS.map((field) => isMap(item) && item[field]).find((value) => typeof value === "string");
  return title || toText(item);
}

function combineItemResults(
  outputs: OutputWriter,
  descriptors: ItemDescriptor[],
  itemResults: VisibleStepResult[],
  file: string | undefined,
): InstanceResult {
  const interruptedResult = itemResults.find(({ state }) => state === "interrupted");
  if (interruptedResult) return { state: "interrupted", text: "", cause: interruptedResult.cause };
  const sections = itemResults.flatMap((result, index) => {
    if (result.state === "skipped" || result.dropped) return [];
    const body = countsAsFailure(result) ? { text: `(Failed: ${result.cause})` } : result;
    return { heading: `## ${toSingleLine(toText(descriptors[index]?.locals.item), 300)}`, body };
  });
  const output = joinOutputSections(outputs, sections);
  if (file) saveOutput(file, output);
  const data = combineItemData(
    outputs,
    itemResults.map((result) => (result.state === "completed" ? result : null)),
  );
  const itemChanges = itemResults.flatMap(({ state, changes }) => (state === "completed" && changes ? [changes] : []));
  const changes = itemChanges.length > 0 ? combineStepChanges(itemChanges) : undefined;
  const combinedResult = { ...output, ...data, file, changes, flawed: itemResults.some(({ flawed }) => flawed) };
  const failureCount = itemResults.filter(countsAsFailure).length;
  if (failureCount === 0) return { ...combinedResult, state: "completed" };
  return { ...combinedResult, state: "failed", cause: `${failureCount} of ${itemResults.length} items failed.` };
}

/**
 * Throws if two items have the same output file: each would overwrite the other, and could read the other's result as
 * its own.
 */
function rejectDuplicateOutputs(instance: StepInstance, descriptors: ItemDescriptor[]): void {
  const titlesByFile = new Map<string, string>();
  for (const { locals } of descriptors) {
    const title = toText(locals.item);
    let file: string | undefined;
    try {
      file = getExplicitOutputPath({ ...instance, locals: { ...locals, round: 1 } });
    } catch {
      // That item fails with the same error when it runs.
    }
    if (file === undefined) continue;
    const otherTitle = titlesByFile.get(file) ?? title;
    titlesByFile.set(file, title);
    if (otherTitle === title) continue;
    const names = [otherTitle, title]
      .map((itemTitle) => `"${instance.scope.run.secrets.maskAndTruncate(itemTitle)}"`)
      .join(" and ");
    throw new UserError(`The items ${names} have the same output, ${file}. Put {{index}} in its name.`);
  }
}
