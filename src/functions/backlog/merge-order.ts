// Merges a backlog's branches in memory, and reports the backlog.

import * as z from "zod";
import { formatCount, toSingleLine } from "../../base/text";
import { formatCost } from "../../engine/usage";
import { getBranchTip } from "../../worktrees/git/branches";
import { runGit } from "../../worktrees/git/git";
import { mergeCommits } from "../pull-requests/merge-commits";
import { defineStepFunction } from "../step-function";
import { type ItemOutcome, outcomeSchema } from "./schemas";

const MAX_CELL_LENGTH = 400;

const combinationSchema = z.object({
  /** Each branch in merge order, with the commit that has it and those before it. */
  merges: z.array(z.object({ title: z.string(), commit: z.string() })),
  /** The last of those commits, or null. */
  commit: z.string().nullable(),
  /** By branch, why it is not in the merge order. */
  exclusions: z.record(z.string(), z.string()),
});

export const combineBranches = defineStepFunction({
  name: "combine-branches",
  description:
    "Merges the branches of `outcomes` into the commit `start` in order, leaving out those that conflict. It changes no file or ref.",
  input: z.object({ start: z.string().min(1), outcomes: z.array(outcomeSchema).default([]) }),
  result: combinationSchema,
  access: "read",
  async run({ start, outcomes }, { directory }) {
    const data: z.output<typeof combinationSchema> = { merges: [], commit: null, exclusions: {} };
    const { merges, exclusions } = data;
    for (const { branch, parent } of outcomes) {
      if (!branch) continue;
      const [current, tip] = [data.commit ?? start, await getBranchTip(directory, branch)];
      const { tree, conflicts } = await mergeCommits(directory, current, tip || current);
      if (!tip) exclusions[branch] = "The branch has been deleted.";
      else if (parent && parent in exclusions)
        exclusions[branch] = `It is stacked on ${parent}, which cannot merge yet.`;
      else if (conflicts.length > 0)
        exclusions[branch] =
          `It conflicts with earlier branches in ${conflicts.join(", ")}. Merge those, then run /follow-up on it.`;
      else {
        const args = ["commit-tree", "--no-gpg-sign", "-p", current, "-p", tip, "-m", `Merge ${branch}`, tree];
        data.commit = (await runGit(directory, args)).trim();
        merges.push({ title: branch, commit: data.commit });
      }
    }
    return { data, text: merges.map(({ title }) => title).join("\n") };
  },
});

export const reportBacklog = defineStepFunction({
  name: "report-backlog",
  description:
    "Formats a backlog's table in merge order. If the checks failed on the `combination`, `passes` has an entry for each of its merges, which is null where they failed.",
  input: z.object({
    outcomes: z.array(outcomeSchema).default([]),
    skipped: z.array(z.array(outcomeSchema)).default([]),
    base: z.string(),
    combination: combinationSchema,
    evidence: z.string().default(""),
    error: z.string().default(""),
    passes: z.array(z.unknown()).default([]),
    planning_cost: z.number().optional(),
  }),
  result: z.object({ order: z.array(z.string()), outcomes: z.array(outcomeSchema) }),
  access: "none",
  async run({ outcomes, skipped, base, combination: { merges, exclusions }, evidence, error, passes, planning_cost }) {
    const branches = merges.map(({ title }) => title);
    // The last merge is the whole combination, so it is the one at fault if no earlier one failed.
    const failureIndex = error
      ? branches.findIndex((_, index) => passes[index] == null || index === branches.length - 1)
      : Infinity;
    const order = branches.slice(0, failureIndex);
    const getMergeProblem = (branch: string): string | undefined => {
      const index = branches.indexOf(branch);
      if (index === failureIndex) return `The checks fail once it is merged after those above. ${error}`;
      return index > failureIndex
        ? `Its merge is unproved, as it follows ${branches[failureIndex]}.`
        : exclusions[branch];
    };
    const getRank = ({ branch }: ItemOutcome): number =>
      branch && branches.includes(branch) ? branches.indexOf(branch) : branches.length;
    const rows = [...outcomes, ...skipped.flat()]
      .map((outcome) => ({
        ...outcome,
        left: outcome.left.concat((outcome.branch && getMergeProblem(outcome.branch)) || []),
      }))
      .sort((first, second) => getRank(first) - getRank(second) || first.number - second.number);
    const costs = [planning_cost ?? null, ...rows.map(({ cost }) => cost)];
    const totalCost = costs.includes(null) ? null : costs.reduce<number>((sum, cost) => sum + (cost ?? 0), 0);
    const lines = [
      `Built ${rows.filter(({ branch }) => branch).length} of ${formatCount(rows.length, "item")}${totalCost === null ? "" : `, for ${formatCost({ cost: totalCost })} with the planning`}.`,
      order.length > 0 && `The numbered branches merge into ${base} in that order, and the checks pass on the result.`,
      !error && evidence,
    ].filter(Boolean);
    const table = [
      ["Order", "Item", "Branch or pull request", "Evidence", "Review", "Cost", "Needs a person"],
      Array(7).fill("---"),
      ...rows.map((row) => formatCells(row, order)),
    ].map(
      (cells) => `| ${cells.map((cell) => toSingleLine(cell, MAX_CELL_LENGTH).replaceAll("|", "\\|")).join(" | ")} |`,
    );
    return { data: { order, outcomes: rows }, text: [...lines, "", ...table].join("\n") };
  },
});

function formatCells(
  { label, branch, parent, url, evidence, review, cost, left }: ItemOutcome,
  order: string[],
): string[] {
  const getOrderNumber = (name: string | null): number => order.indexOf(name ?? "") + 1;
  const stacking = branch && parent ? ` (on ${getOrderNumber(parent) || parent})` : "";
  return [
    `${getOrderNumber(branch) || ""}`,
    label,
    `${url ?? branch ?? "none"}${stacking}`,
    joinSentences(evidence.split("\n")),
    joinSentences(review.replace(/^Review[:,] /gm, "").split("\n")),
    formatCost(cost === null ? { cost: 0, unpriced: true } : { cost }),
    joinSentences(left),
  ];
}

/** A cell has one line, so each of `lines` but the last needs final punctuation. */
function joinSentences(lines: string[]): string {
  return lines.map((line, index) => (index === lines.length - 1 || /[.!?]$/.test(line) ? line : `${line}.`)).join(" ");
}
