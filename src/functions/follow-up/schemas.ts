// The values that the steps of /follow-up pass to each other.

import * as z from "zod";
import { repositorySchema } from "../../forge/github-client";

export const targetSchema = z.object({
  /** The local branch. */
  branch: z.string(),
  base: z.string(),
  note: z.string(),
  /** The name or URL of the remote that has the branch, or "". */
  remote: z.string(),
  remoteBranch: z.string(),
  baseRemote: z.string(),
  pullRequest: z.object({ repository: repositorySchema, number: z.int() }).nullable(),
  /** The first line of the report. */
  heading: z.string(),
});

const workItemSchema = z.object({
  /** A comment's or a check's ID. */
  id: z.string(),
  kind: z.enum(["note", "thread", "comment", "check"]),
  title: z.string(),
  url: z.string(),
  threadId: z.string().optional(),
  path: z.string().optional(),
});

export const workSchema = z.object({
  /** Agents refer to these by their index plus 1. */
  items: z.array(workItemSchema),
  merge: z
    .object({ name: z.string(), commit: z.string(), command: z.string(), conflicts: z.array(z.string()) })
    .nullable(),
  /** The commits that a push would publish, and that this run did not make. */
  unpushed: z.array(z.string()),
  tip: z.string(),
  remoteTip: z.string(),
  /** The commits after this one need a review. */
  reviewedTip: z.string(),
  hasChecks: z.boolean(),
  /** What the branch changes, for the agent that fixes `items`. */
  diff: z.string().default(""),
  /** Set if there is nothing to do: whether the pull request can merge, and why. */
  verdict: z.object({ isMergeable: z.boolean(), text: z.string() }).nullable(),
  /** What was left alone. */
  remarks: z.array(z.string()),
});

export const progressSchema = z.object({
  isDone: z.boolean(),
  isMergeable: z.boolean(),
  roundCount: z.int(),
  /** The report of the rounds so far. */
  lines: z.array(z.string()),
  /** By item ID, why it led to no change. */
  dismissals: z.record(z.string(), z.string()),
  /** The failed checks that were started again. */
  rerunIds: z.array(z.string()),
  hadChecks: z.boolean(),
  /** Set if the round ran without `push`, and has something to push, post or rerun. */
  isPublishable: z.boolean().optional(),
  /** Set if the remote's branch moved during the round, so that `tip` could not be pushed on top of `remoteTip`. */
  rejectedPush: z.object({ tip: z.string(), remoteTip: z.string() }).optional(),
});

export type FollowUpTarget = z.output<typeof targetSchema>;
export type WorkItem = z.output<typeof workItemSchema>;
export type FollowUpWork = z.output<typeof workSchema>;
export type FollowUpProgress = z.output<typeof progressSchema>;

export const INITIAL_PROGRESS: FollowUpProgress = {
  isDone: false,
  isMergeable: false,
  roundCount: 0,
  lines: [],
  dismissals: {},
  rerunIds: [],
  hadChecks: false,
};
