// The data that the review functions pass to each other.

import * as z from "zod";

/** A line of a command's stdout that starts with this says that the command has observed its fault. */
export const FAULT_MARKER = "FAULT:";

export const changeSchema = z.object({
  /** A commit, or the empty tree. */
  base: z.string(),
  base_label: z.string(),
  /** The commit messages and the pull request's text. */
  intent: z.string(),
  /** Paths are relative to the step's directory. */
  files: z.array(z.string()),
  groups: z.array(
    z.object({
      title: z.string(),
      parts: z.array(z.object({ path: z.string(), status: z.string(), diff: z.string() })),
    }),
  ),
  skipped: z.array(z.object({ path: z.string(), reason: z.string() })),
  /** The project declares npm dependencies that are not installed. */
  lacks_packages: z.boolean(),
  warning: z.string().optional(),
});

export const findingSchema = z.object({
  file: z.string(),
  line: z.int(),
  severity: z.enum(["high", "medium", "low"]),
  summary: z.string(),
  command: z.string().optional(),
});

/** One entry for each group. It is null if the group's reviewer was cancelled. */
export const reviewsSchema = z.array(z.object({ findings: z.array(findingSchema) }).nullable()).default([]);

export const proofSchema = z.object({
  command: z.string(),
  /** `proved`: it printed the fault on the new code only. `not-shown`: it passed on the new code. */
  outcome: z.enum(["proved", "not-shown", "inconclusive"]),
  detail: z.string(),
});

export type ReviewedChange = z.output<typeof changeSchema>;
export type Finding = z.output<typeof findingSchema>;
export type Proof = z.output<typeof proofSchema>;
