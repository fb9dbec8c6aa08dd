// The values that the steps of /backlog pass to each other.

import * as z from "zod";
import { taskSchema } from "../pull-requests/read-task";

/** `number` is the item's index in the backlog plus 1, by which the planner refers to it. */
export const backlogItemSchema = z.object({ number: z.int(), label: z.string(), text: z.string(), task: taskSchema });

export const planSchema = z.looseObject({
  item: z.int(),
  title: z.string(),
  summary: z.string(),
  depends_on: z.array(z.int()),
  parts: z.array(z.looseObject({ files: z.array(z.string()) })),
});

export const plannedItemSchema = backlogItemSchema.extend({ plan: planSchema, branch: z.string() });

/** One row of the final table. */
export const outcomeSchema = z.object({
  number: z.int(),
  label: z.string(),
  /** Null unless the item was built. */
  branch: z.string().nullable(),
  /** The branch that it is stacked on. */
  parent: z.string().nullable().default(null),
  url: z.string().nullable().default(null),
  evidence: z.string().default(""),
  review: z.string().default(""),
  /** Null if a model has no price. */
  cost: z.number().nullable().default(0),
  /** What needs a person. */
  left: z.array(z.string()),
});

export type BacklogItem = z.output<typeof backlogItemSchema>;
export type PlannedItem = z.output<typeof plannedItemSchema>;
export type ItemOutcome = z.output<typeof outcomeSchema>;

export function createUnbuiltOutcome({ number, label }: BacklogItem, reason: string): ItemOutcome {
  return outcomeSchema.parse({ number, label, branch: null, left: [reason] });
}
