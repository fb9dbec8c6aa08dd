// Estimates a run's cost and duration from the workflow's earlier runs.

import { formatDuration } from "../base/text";
import type { Job } from "../engine/job";
import { buildStepTree, flattenStepTree, type StepView } from "../engine/run-view";
import type { Task } from "../engine/task";
import { formatCost } from "../engine/usage";
import { getReuseVerdicts } from "../jobs/reuse-summary";
import { getStepKey } from "../workflow/context";
import type { PreparedRun } from "../workflow/launch/prepare";
import { RunHistory } from "./history";

const MAX_SAMPLES = 5;
/** The agents of tasks that only wait for the user, or for other tasks. */
const PASSIVE_AGENTS = new Set(["approval", "permission", "workflow"]);

interface RunSample {
  cost: number;
  tokens: number;
  durationMs: number;
}

/**
 * Returns lines of text that estimate a run's cost, tokens and time from the workflow's earlier runs. `itemCounts` has
 * the length of each `for_each` list that is known before the run, by step id.
 */
export function forecastRun({ origin, header, plan }: PreparedRun, itemCounts: Map<string, number>): string[] {
  const { app } = origin;
  const runs: Job[] = [];
  let skippedCount = 0;
  for (const job of new RunHistory(app, header).readRuns()) {
    const isFullRun = job.outcome?.state === "completed" && !getReuseVerdicts(job).some(({ reused }) => reused);
    if (!isFullRun) skippedCount++;
    else if (runs.push(job) === MAX_SAMPLES) break;
  }
  if (runs.length === 0)
    return [
      `No forecast: this workflow has no earlier ${skippedCount > 0 ? "run that completed in full" : "runs"} in this project.`,
    ];
  const sameModelRuns = runs.filter(({ run }) => run?.model === header.model);
  const sampledRuns = sameModelRuns.length > 0 ? sameModelRuns : runs;
  const concurrency = Math.min(plan.workflow.settings.max_concurrent ?? Infinity, app.manager.getLimits().concurrency);
  const counts = new Map([...itemCounts].map(([id, count]) => [getStepKey({}, id), count]));
  const samples = sampledRuns.map((job) => createSample(job, counts, concurrency));
  const unpriced = sampledRuns.some(({ usage }) => usage.unpriced) || undefined;
  const formatMetric = (metric: keyof RunSample, format: (value: number) => string): string =>
    formatRange(
      samples.map((sample) => sample[metric]),
      format,
    );
  const cost = formatMetric("cost", (dollars) => formatCost({ cost: dollars, unpriced }));
  const tokens = formatMetric("tokens", (count) => Math.round(count).toLocaleString("en-US"));
  const forEachKeys = new Set(
    plan.steps.flatMap(({ id, spec }) => (spec.for_each === undefined ? [] : getStepKey({}, id))),
  );
  const forEachViews = sampledRuns
    .slice(0, 1)
    .flatMap(buildStepTree)
    .filter(({ step, children }) => forEachKeys.has(step.key) && children.length > 0);
  return [
    `Forecast from ${sampledRuns.length} earlier run${sampledRuns.length > 1 ? "s" : ""}${sameModelRuns.length > 0 ? "" : " on another model"}: cost ${cost}, tokens ${tokens}, time ${formatMetric("durationMs", formatDuration)}.`,
    ...forEachViews.map((view) => describeList(view, counts.get(view.step.key))),
  ];
}

/** Returns the usage of `job`, scaled to the list lengths in `counts`. */
function createSample(job: Job, counts: Map<string, number>, concurrency: number): RunSample {
  const sample = {
    cost: job.usage.cost,
    tokens: job.usage.input + job.usage.output,
    durationMs: getBusyTimeMs([...job.tasks.values()]),
  };
  for (const view of buildStepTree(job)) {
    const [itemCount, previousCount] = [counts.get(view.step.key), view.children.length];
    if (itemCount === undefined || previousCount === 0) continue;
    const growth = itemCount / previousCount - 1;
    sample.cost += view.usage.cost * growth;
    sample.tokens += (view.usage.input + view.usage.output) * growth;
    const busyMs = getBusyTimeMs(flattenStepTree([view]).flatMap(({ tasks }) => tasks));
    sample.durationMs += busyMs * (Math.ceil(itemCount / concurrency) / Math.ceil(previousCount / concurrency) - 1);
  }
  return sample;
}

/** Returns how long at least one task was running, which excludes approvals and the time between resumes. */
function getBusyTimeMs(tasks: Task[]): number {
  const spans = tasks.flatMap(({ agent, startedAt, endedAt }) =>
    startedAt === undefined || endedAt === undefined || PASSIVE_AGENTS.has(agent) ? [] : { startedAt, endedAt },
  );
  let [totalMs, coveredUntil] = [0, 0];
  for (const { startedAt, endedAt } of spans.sort((a, b) => a.startedAt - b.startedAt)) {
    totalMs += Math.max(0, endedAt - Math.max(startedAt, coveredUntil));
    coveredUntil = Math.max(coveredUntil, endedAt);
  }
  return totalMs;
}

/** Formats the median of `values`, followed by the minimum and the maximum if those differ. */
function formatRange(values: number[], format: (value: number) => string): string {
  const sorted = values.map((value) => Math.max(0, value)).sort((a, b) => a - b);
  const getQuantile = (fraction: number, round = Math.floor): number =>
    sorted[round((sorted.length - 1) * fraction)] ?? 0;
  const [minimum, median, maximum] = [
    getQuantile(0),
    (getQuantile(0.5) + getQuantile(0.5, Math.ceil)) / 2,
    getQuantile(1),
  ].map(format);
  return minimum === maximum ? `${median}` : `${median} (${minimum} to ${maximum})`;
}

function describeList({ step, children, usage }: StepView, itemCount: number | undefined): string {
  const costPerItem = formatCost({ ...usage, cost: usage.cost / children.length });
  const countNote = itemCount === undefined ? "This run's number is not known yet" : `The forecast is for ${itemCount}`;
  return `${step.key} last had ${children.length} item(s), at a cost of ${costPerItem} each. ${countNote}.`;
}
