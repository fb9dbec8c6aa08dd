import * as z from "zod";
import { toSingleLine } from "../base/text";
import { collectEvidence, formatEvidence } from "../jobs/evidence-text";
import { defineStepFunction } from "./step-function";

const MAX_LINE_LENGTH = 600;

const reviewSchema = z.object({
  /** Empty if the review was skipped or failed. */
  data: z.union([
    z.object({ findings: z.array(z.object({ fault: z.string(), status: z.string() })), summary: z.string().nullish() }),
    z.literal(""),
  ]),
  files: z.array(z.string()),
  error: z.string(),
});

export const reportBuild = defineStepFunction({
  name: "report-build",
  description:
    "Reports what the run has committed to `branch` for `plan`, what its checks and `reviews` showed, and what is left for a person.",
  input: z.object({
    branch: z.string().trim(),
    plan: z.object({ title: z.string(), summary: z.string(), parts: z.array(z.object({ title: z.string() })) }),
    /** One for each part, which is null if that was cancelled. */
    answers: z.array(z.unknown()).default([]),
    reviews: z.array(reviewSchema),
  }),
  result: z.object({
    branch: z.string().nullable(),
    summary: z.string(),
    /** All of `checks`, `review` and `left`, as lines. */
    evidence: z.string(),
    checks: z.string(),
    review: z.string(),
    left: z.array(z.string()),
  }),
  access: "read",
  async run({ branch: name, plan, answers, reviews }, { task }) {
    // A reviewer's fixes can make the plan's summary false.
    const summaries = reviews.map(({ data, files }) => data && files.length > 0 && data.summary?.trim());
    const summary = summaries.findLast(Boolean) || plan.summary;
    // `onto` may have a remote's prefix.
    const tasks = [...task.job.state.tasks.values()].filter(
      ({ worktree }) => worktree?.branch === name || (worktree?.isOnto && name.endsWith(`/${worktree.branch}`)),
    );
    const landedWork = tasks.flatMap(({ worktree }) => (worktree?.state === "branched" ? worktree : []));
    const branch = landedWork[0]?.branch;
    if (!branch) {
      const left = ["there was a plan, but no file was changed."];
      return {
        data: { branch: null, summary, evidence: "", checks: "", review: "", left },
        text: [`NOT DONE: ${left[0]}`, ...answers].join("\n"),
      };
    }
    const cancelledParts = plan.parts.filter((_, index) => answers[index] === null).map(({ title }) => title);
    const { lines, left } = describeReviews(reviews);
    if (cancelledParts.length > 0)
      left.unshift(`these parts were cancelled, and are not on the branch: ${cancelledParts.join("; ")}`);
    const checkEvidence = collectEvidence(task.job.state, (candidate) => tasks.includes(candidate));
    const [checks, review] = [checkEvidence ? formatEvidence(checkEvidence) : "", lines.join("\n")];
    const evidence = [checks, review, ...left.map((line) => `LEFT: ${line}`)].filter(Boolean).join("\n");
    const text = `${plan.title}\n\n${summary}\n\nBranch: ${branch}\n${evidence}`;
    return { data: { branch, summary, evidence, checks, review, left }, text };
  },
});

function describeReviews(reviews: z.output<typeof reviewSchema>[]): { lines: string[]; left: string[] } {
  const lines: string[] = [];
  const left: string[] = [];
  for (const [index, { data, files, error }] of reviews.entries()) {
    const label = index === 0 ? "Review" : "Review of the fixes";
    if (error)
      left.push(
        `the ${label.toLowerCase()} failed, and its fixes are not on the branch: ${toSingleLine(error, MAX_LINE_LENGTH)}`,
      );
    if (!data) continue;
    if (data.findings.length === 0)
      lines.push(`${label}: ${files.length > 0 ? `changed ${files.join(", ")}` : "no findings"}.`);
    for (const { fault, status } of data.findings) {
      const line = toSingleLine(fault, MAX_LINE_LENGTH);
      // A finding counts as fixed only if the reviewer changed a file.
      if (status === "note") lines.push(`${label}, note: ${line}`);
      else if (status === "fixed" && files.length > 0) lines.push(`${label}, fixed: ${line}`);
      else left.push(line);
    }
    if (index > 0 && files.length > 0) left.push("these last fixes are tested, but nobody has reviewed them.");
  }
  return { lines, left };
}
