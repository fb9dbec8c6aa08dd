// `batch`: collects the items of a step that need a model, and runs one session for several of them.
//
// A batch replaces only the first turn of each item's attempt. Everything after it (validation, the item's own worktree,
// landing, repairs and escalation) is the item's usual work: see batch-share.ts.
import { getErrorMessage } from "../../base/user-error";
import { planBatches } from "../../engine/plan-batches";
import { isWorktreePending } from "../../engine/worktree-changes";
import { renderTemplate } from "../../formats/templates/template";
import {
  type BatchMember,
  getBatchLimits,
  getBlockingReason,
  type ItemBatcher,
  logRunMessage,
  type StepInstance,
} from "../context";
import { createTemplateSources } from "../outputs/template-values";
import type { StepServices } from "../services";
import { BYTES_PER_TOKEN, listItemPaths, measureFiles } from "./batch-member";
import { type BatchItem, findInterruptedSession, needsWorktree, runBatchSession } from "./batch-session";
import { alignPrompts, listOwnValues } from "./batch-text";

export class Batcher implements ItemBatcher {
  /** The items that have neither joined nor left. No batch starts before this is empty. */
  private readonly expectedKeys = new Set<string>();
  /** The function that ends each member's wait. */
  private readonly batchEnds = new Map<BatchMember, () => void>();
  private execution?: Promise<void>;

  constructor(
    private readonly services: StepServices,
    private readonly instance: StepInstance,
  ) {}

  /** Call it for every item before the first one can join or leave. */
  expect(key: string): void {
    this.expectedKeys.add(key);
  }

  join(member: BatchMember): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.batchEnds.set(member, resolve);
    this.leave(member.instance.key);
    return promise;
  }

  leave(key: string): void {
    if (!this.expectedKeys.delete(key) || this.expectedKeys.size > 0) return;
    this.execution = this.runBatches().catch((error) => {
      logRunMessage(this.instance, "warn", `Its items run one by one: ${getErrorMessage(error)}`);
      for (const endWait of this.batchEnds.values()) endWait();
    });
  }

  /** A batch outlives its items if they are cancelled. */
  async waitForBatches(): Promise<void> {
    await this.execution;
  }

  private async runBatches(): Promise<void> {
    const { services, instance } = this;
    const { limits } = instance.scope;
    await discardInterruptedBatches(services, instance);
    const runBatch = async (items: BatchItem[]): Promise<void> => {
      await limits.withSlot(`${items[0]?.member.instance.key} batch`, async () => {
        const liveItems = items.filter(({ member }) => !member.task.signal.aborted);
        const [first, second] = liveItems;
        if (!first || (getBlockingReason(instance) ?? limits.haltIfOverBudget() ?? limits.countStep())) return;
        if (second || findInterruptedSession(first.member))
          await runBatchSession(services, instance, first.member, liveItems);
      });
      for (const { member } of items) this.batchEnds.get(member)?.();
    };
    await Promise.all(
      groupMembers([...this.batchEnds.keys()])
        .flatMap(divideGroup)
        .map(runBatch),
    );
  }
}

/** Groups the members that can share a session, in the order of their list. */
function groupMembers(members: BatchMember[]): BatchMember[][] {
  const countsByPath = new Map<string, number>();
  const getGroupKey = (member: BatchMember): string => {
    const { instance, role } = member;
    const { step } = instance;
    const startPoint = (["branch", "onto", "base"] as const).map(
      (key) => step[key] && renderTemplate(step[key], createTemplateSources(instance, key)).text,
    );
    // One session's edits to a file cannot be divided, so the items that name the same file are kept apart.
    const [path] = needsWorktree(member) ? listItemPaths(member) : [];
    const occurrence = path === undefined ? 0 : (countsByPath.get(path) ?? 0);
    if (path !== undefined) countsByPath.set(path, occurrence + 1);
    return JSON.stringify([role.agent.name, role.models, startPoint, occurrence, findInterruptedSession(member)?.id]);
  };
  const getIndex = ({ instance }: BatchMember): number => Number(instance.locals.index);
  const orderedMembers = members.toSorted((left, right) => getIndex(left) - getIndex(right));
  return [...Map.groupBy(orderedMembers, getGroupKey).values()];
}

function divideGroup(members: BatchMember[]): BatchItem[][] {
  const [first] = members;
  if (!first) return [];
  const sections = alignPrompts(members.map(({ prompt }) => prompt.segments));
  const fileSizes = members.map(measureFiles);
  const sharedFiles = fileSizes.map((sizes) => new Set(sizes.keys())).reduce((left, right) => left.intersection(right));
  const countTokens = (text: string, files: [string, number][]): number =>
    files.reduce((sum, [, size]) => sum + size, text.length) / BYTES_PER_TOKEN;
  const items = members.map((member, index) => {
    const ownFiles = [...(fileSizes[index] ?? [])].filter(([name]) => !sharedFiles.has(name));
    const tokens = countTokens(listOwnValues(sections, index).join(""), ownFiles);
    return { member, tokens, fileNames: ownFiles.map(([name]) => name) };
  });
  if (findInterruptedSession(first)) return [items];
  const sharedTokens = countTokens(
    sections.filter((section) => typeof section === "string").join(""),
    [...(fileSizes[0] ?? [])].filter(([name]) => sharedFiles.has(name)),
  );
  const { step, scope } = first.instance;
  return planBatches(items, { size: step.spec.batch ?? 1, sharedTokens, ...getBatchLimits(scope) });
}

/** The worktree of a batch that a crash interrupted holds edits that were never divided, and that are made again. */
async function discardInterruptedBatches(services: StepServices, { scope, key }: StepInstance): Promise<void> {
  for (const { step, worktree } of scope.run.job.state.tasks.values()) {
    if (step === key && worktree?.land === "discard" && isWorktreePending(worktree))
      await (await services.getWorktrees()).discard(worktree.key);
  }
}
