// Groups a backlog's items into stacks, and walks through one stack.

import { posix } from "node:path";
import * as z from "zod";
import { defineStepFunction, type FunctionContext } from "../step-function";
import {
  backlogItemSchema,
  createUnbuiltOutcome,
  type ItemOutcome,
  outcomeSchema,
  type PlannedItem,
  plannedItemSchema,
  planSchema,
} from "./schemas";

export const stackBacklog = defineStepFunction({
  name: "stack-backlog",
  description:
    "Puts the `items` whose `plans` share a file or depend on each other into one stack, dependencies first. Branch names end in `suffix`.",
  input: z.object({ items: z.array(backlogItemSchema), plans: z.array(planSchema).default([]), suffix: z.string() }),
  result: z.object({
    stacks: z.array(z.object({ title: z.string(), items: z.array(plannedItemSchema) })),
    skipped: z.array(outcomeSchema),
  }),
  access: "none",
  async run({ items, plans, suffix }) {
    const [plannedItems, skipped]: [PlannedItem[], ItemOutcome[]] = [[], []];
    for (const item of items) {
      const plan = plans.findLast((candidate) => candidate.item === item.number);
      const branch = `opun/${item.number}-${item.task.slug}-${suffix}`;
      if (plan?.parts.length) plannedItems.push({ ...item, plan, branch });
      else skipped.push(createUnbuiltOutcome(item, plan ? `Not built: ${plan.summary}` : "The plan left it out."));
    }
    const stacks = groupRelatedItems(plannedItems).map((group) => {
      const sortedItems = sortByDependencies(group);
      return { title: sortedItems.map(({ label }) => label).join(", then "), items: sortedItems };
    });
    return { data: { stacks, skipped }, text: stacks.map(({ title }) => title).join("\n") };
  },
});

/** Returns the connected components, in the order of their first items. */
function groupRelatedItems(items: PlannedItem[]): PlannedItem[][] {
  const ungroupedItems = new Set(items);
  const groups: PlannedItem[][] = [];
  for (const firstItem of ungroupedItems) {
    const group = new Set([firstItem]);
    for (const member of group) {
      ungroupedItems.delete(member);
      for (const other of ungroupedItems) if (isRelated(member, other) || isRelated(other, member)) group.add(other);
    }
    groups.push(items.filter((item) => group.has(item)));
  }
  return groups;
}

function isRelated(item: PlannedItem, other: PlannedItem): boolean {
  const otherPaths = listPaths(other);
  const sharesPath = listPaths(item).some((path) =>
    otherPaths.some((otherPath) => `${path}/`.startsWith(`${otherPath}/`)),
  );
  return sharesPath || item.plan.depends_on.includes(other.number);
}

/** Paths that differ only in letter case are one file on some systems. */
function listPaths({ plan }: PlannedItem): string[] {
  const paths = plan.parts.flatMap(({ files }) => files);
  return paths.map((path) =>
    posix
      .normalize(
        path
          .trim()
          .replaceAll("\\", "/")
          .replace(/(:\d+(-\d+)?|\/)$/, ""),
      )
      .toLowerCase(),
  );
}

/** Keeps the backlog's order where dependencies allow. A cycle is broken at its first item. */
function sortByDependencies(items: PlannedItem[]): PlannedItem[] {
  const [visitedItems, sortedItems] = [new Set<PlannedItem>(), [] as PlannedItem[]];
  const visitItem = (item: PlannedItem): void => {
    if (visitedItems.has(item)) return;
    visitedItems.add(item);
    for (const other of items) if (item.plan.depends_on.includes(other.number)) visitItem(other);
    sortedItems.push(item);
  };
  for (const item of items) visitItem(item);
  return sortedItems;
}

const stackProgressSchema = z.object({ outcomes: z.array(outcomeSchema), isDone: z.boolean() });
const stackPositionShape = {
  items: z.array(plannedItemSchema).min(1),
  progress: stackProgressSchema.default({ outcomes: [], isDone: false }),
};

const nextItemSchema = z.object({
  item: plannedItemSchema,
  /** The last branch of the stack that was built. */
  parent: z.string().nullable(),
  /** The label of an unbuilt item that this one needs. */
  missingDependency: z.string().nullable(),
});

export const getNextStackItem = defineStepFunction({
  name: "get-next-stack-item",
  description: "Returns the first of `items` that has no outcome in `progress`, and the branch to build it on.",
  input: z.object(stackPositionShape),
  result: nextItemSchema,
  access: "none",
  async run({ items, progress: { outcomes } }) {
    const item = plannedItemSchema.parse(items[outcomes.length]);
    const parent = outcomes.findLast(({ branch }) => branch)?.branch ?? null;
    const missingOutcome = outcomes.find(({ number, branch }) => !branch && item.plan.depends_on.includes(number));
    return { data: { item, parent, missingDependency: missingOutcome?.label ?? null }, text: item.label };
  },
});

export const recordStackItem = defineStepFunction({
  name: "record-stack-item",
  description: "Adds the outcome of the item in `next` to `progress`.",
  input: z.object({
    ...stackPositionShape,
    next: nextItemSchema,
    build: z
      .object({
        branch: z.string().nullable(),
        evidence: z.string(),
        checks: z.string().optional(),
        review: z.string().optional(),
        left: z.array(z.string()),
      })
      .optional(),
    pull_request: z.object({ url: z.string().nullable() }).optional(),
    build_error: z.string().default(""),
    pull_request_error: z.string().default(""),
    cost: z.number().optional(),
  }),
  result: stackProgressSchema,
  access: "read",
  async run({ items, progress, next, build, build_error, pull_request, pull_request_error, cost }, context) {
    const { item, parent, missingDependency } = next;
    const left = [
      ...(build?.left ?? []),
      build_error && describeBuildFailure(context, item.branch, build_error),
      pull_request_error,
      missingDependency && `Not built, as it needs ${missingDependency}.`,
      pull_request?.url === null && "The branch is pushed. Open its pull request.",
    ].filter((line) => typeof line === "string" && line !== "");
    const outcome = outcomeSchema.parse({
      ...{ number: item.number, label: item.label, parent, left, cost: cost ?? null },
      ...{ branch: build?.branch ?? null, url: pull_request?.url },
      ...{ evidence: build?.checks ?? build?.evidence, review: build?.review },
    });
    const outcomes = [...progress.outcomes, outcome];
    return { data: { outcomes, isDone: outcomes.length === items.length }, text: "" };
  },
});

/** `error` only counts the failed parts, so the cause is taken from the last task that failed on `branch`. */
function describeBuildFailure({ task: { job } }: FunctionContext, branch: string, error: string): string {
  const tasks = [...job.state.tasks.values()].filter(({ worktree }) => worktree?.branch === branch);
  const failedTask = tasks.findLast(({ outcome }) => outcome?.state === "failed");
  const hasCommits = tasks.some(({ worktree }) => worktree?.state === "branched");
  const location = hasCommits
    ? `Unfinished on ${branch}`
    : failedTask
      ? `Failed (opun runs diff ${failedTask.id})`
      : "Not built";
  return `${location}: ${failedTask?.outcome?.cause ?? error}`;
}
