import { statSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { formatCount, formatDuration, truncateMiddle } from "../../base/text";
import { addUsage, formatCost, ZERO_USAGE } from "../../engine/usage";
import { defineStepFunction, type FunctionContext } from "../step-function";
import { type AgentPilot, estimateAgentWork } from "./estimate";
import { openMigrationWorktree, trialResultSchema } from "./script-steps";

const MAX_EXAMPLE_LENGTH_PER_FILE = 2000;
const MAX_EXAMPLE_FILES = 8;

export const forecastMigration = defineStepFunction({
  name: "forecast-migration",
  description:
    "Estimates the rest of a migration from the data of `try-script` and the usage of the agent `steps`. `diff` has the edits so far, and `example` is its short form.",
  input: z.object({ trial: trialResultSchema, steps: z.array(z.string()) }),
  result: z.object({ files: z.array(z.string()), diff: z.string(), example: z.string(), tokens: z.number() }),
  access: "read",
  async run({ trial, steps }, context) {
    const worktree = await openMigrationWorktree(context);
    const { tree } = await worktree.readFiles();
    const files = [...(await worktree.listChanges(worktree.baseTree, tree)).keys()];
    const { exactDiff, compactDiff } = await worktree.readDiffs(tree);
    const example = shortenDiff(compactDiff);

    const { left, scripted, timing } = trial;
    const measureFile = (file: string): number =>
      statSync(join(context.directory, file), { throwIfNoEntry: false })?.size ?? 0;
    const pilot = measurePilot(context, steps, trial.sample.map(measureFile));
    // Without a script, the agents' landing included a run of the checks, and took little time apart from that.
    const checksMs = timing.checks || pilot.landingMs;
    const agentFiles = [...new Set(left).difference(new Set(scripted))];
    const { sessionCount, tokens, cost, durationMs } = estimateAgentWork(
      trial.done.length > 0 ? pilot : { ...pilot, landingMs: 0 },
      agentFiles.map(measureFile),
      { exampleBytes: example.length, ...context.batchLimits },
    );
    const shares = [
      scripted.length > 0 && `${scripted.length} for the script`,
      agentFiles.length > 0 && `${agentFiles.length} for agents, in ${formatCount(sessionCount, "session")}`,
    ];
    const price = cost === undefined ? "" : ` (${formatCost({ ...ZERO_USAGE, cost })})`;
    const usage = tokens > 0 ? `about ${Number(tokens.toPrecision(2)).toLocaleString("en-US")} tokens${price}, ` : "";
    const duration = formatDuration(durationMs + timing.file * left.length + checksMs);
    const text = [
      `${formatCount(left.length, "file is", "files are")} left: ${shares.filter(Boolean).join(", and ")}.`,
      `If every check passes, that takes ${usage}one more run of the tests, and about ${duration}.`,
      trial.problem && "The first script failed. A corrected one may do some of the files for less.",
    ];
    return {
      data: { files, diff: exactDiff, example, tokens: Math.round(tokens) },
      text: text.filter(Boolean).join("\n"),
    };
  },
});

/** Drops the headers that a reader does not need, and the middle of a long file's diff. */
function shortenDiff(diff: string): string {
  return diff
    .split(/^diff --git .*\n/m)
    .filter((fileDiff) => fileDiff.includes("\n@@"))
    .slice(0, MAX_EXAMPLE_FILES)
    .map((fileDiff) => fileDiff.slice(fileDiff.search(/^\+\+\+ /m)).replace(/^@@.*/gm, "@@"))
    .map((fileDiff) => truncateMiddle(fileDiff, MAX_EXAMPLE_LENGTH_PER_FILE))
    .join("");
}

/** Returns what the items of the sibling steps `stepIds` have used. */
function measurePilot({ task, stepKey }: FunctionContext, stepIds: string[], fileBytes: number[]): AgentPilot {
  const keys = stepIds.map((id) => stepKey.slice(0, stepKey.lastIndexOf("/") + 1) + id);
  const tasks = [...task.job.state.tasks.values()].filter(({ step = "" }) =>
    keys.some((key) => step === key || step.startsWith(`${key}[`)),
  );
  const sessions = tasks.filter(({ session }) => session);
  // A batch's calls are recorded for each of its items.
  const callCount = Math.max(1, ...tasks.map((other) => other.callCount ?? 0));
  const durations = sessions.map(({ startedAt = 0, endedAt = startedAt }) => endedAt - startedAt);
  const getLastEnd = (list: typeof tasks): number => Math.max(0, ...list.map(({ endedAt = 0 }) => endedAt));
  return {
    fileBytes,
    callCount,
    usage: tasks.reduce((sum, { usage }) => addUsage(sum, usage), ZERO_USAGE),
    sessionMs: Math.max(0, ...durations),
    landingMs: getLastEnd(tasks) - getLastEnd(sessions),
  };
}
