// Summarizes a run for a model or a user: its failures first, then its steps, then where its changes are.

import { toRelativeIfInside } from "../base/paths";
import { formatCount, formatDuration, truncateLines, truncateMiddleToLine } from "../base/text";
import { collectStepFailures, isExplainedByStepFailures, type StepFailure } from "../engine/failures";
import type { Job } from "../engine/job";
import { buildStepTree, flattenStepTree, isExpectedFailure, type StepView } from "../engine/run-view";
import type { Task } from "../engine/task";
import { formatCost } from "../engine/usage";
import { getWorktreeChanges } from "../engine/worktree-changes";
import { readMaskedText } from "../store/outputs";
import { formatChangeLines } from "./change-text";
import { collectEvidence, formatEvidenceLines } from "./evidence-text";
import { type Audience, formatFailureLines, formatToleratedFailure } from "./failure-text";
import { formatReuseReport } from "./reuse-summary";

/** With more steps than this, completed steps are counted but not listed. */
const MAX_STEPS = 30;
/** How much of the run's output is searched for the lines of its evidence. */
const MAX_SEARCHED_BYTES = 1_000_000;
const MAX_LOG_LINES = 10;
const MAX_LISTED_FILES = 3;
const MAX_LISTED_DROPPED_ITEMS = 10;
const MAX_LENGTH = { reason: 500, log: 300 };

/**
 * Returns a text summary of a run's failures, steps, changes and log, without the run's output. Returns "" if there is
 * nothing to report.
 */
export function formatRunSummary(job: Job, audience: Audience): string {
  const { outcome, run, directory } = job;
  const views = buildStepTree(job);
  const isCompleted = outcome?.state === "completed";
  const skippedViews = isCompleted ? views.filter(({ state }) => state === "skipped") : [];
  const listedViews = isCompleted ? views.filter(({ state }) => state !== "skipped") : views;
  const visibleViews =
    listedViews.length > MAX_STEPS ? listedViews.filter(({ state }) => state !== "completed") : listedViews;
  const failures = collectStepFailures(job, views);
  const toleratedFailures = findToleratedFailures(failures, views);
  const reportedFailures = failures.filter(({ path }) => !path.some((view) => toleratedFailures.has(view)));
  const formatStepLine = (view: StepView): string => {
    const [line, toleratedFailure] = [describeStep(view, directory, outcome?.cause), toleratedFailures.get(view)];
    return toleratedFailure ? `${line}. ${formatToleratedFailure(toleratedFailure, audience)}` : line;
  };
  const logLines = (run?.log ?? []).filter(({ level }) => level !== "debug").slice(-MAX_LOG_LINES);
  // In an unfinished run, the checks of a task that changed no file would read as evidence for the missing work.
  const evidence = collectEvidence(
    job,
    ({ worktree }) => (isCompleted && !outcome.isDeclined) || worktree?.files.length !== 0,
  );
  const lines = [
    !isExplainedByStepFailures(job) && outcome?.cause,
    ...formatFailureLines(reportedFailures, audience),
    views.length > 0 && `Steps (${formatStateCounts(views)}):`,
    ...truncateLines(visibleViews.map(formatStepLine)),
    skippedViews.length > 0 && `- Skipped: ${truncateLines(skippedViews.map(({ step }) => step.title)).join(", ")}`,
    ...formatEvidenceLines(evidence, evidence && outcome && readMaskedText(outcome, MAX_SEARCHED_BYTES)),
    ...formatChangeLines(job, audience),
    ...formatReuseReport(job),
    ...logLines.map(({ text, step }) => `Log: ${step ? `${step}: ` : ""}${truncateMiddleToLine(text, MAX_LENGTH.log)}`),
  ];
  return lines.filter(Boolean).join("\n");
}

/**
 * Finds the failed commands that later steps depend on, such as a test run before a change. These are
 * informational and not faults.
 */
function findToleratedFailures(failures: StepFailure[], views: StepView[]): Map<StepView, StepFailure> {
  const dependencyKeys = new Set(views.flatMap(({ step }) => step.needs));
  const toleratedFailures = new Map<StepView, StepFailure>();
  for (const failure of failures) {
    const [view] = failure.path;
    if (view && isExpectedFailure(view) && view.step.kind === "shell" && dependencyKeys.has(view.step.key))
      toleratedFailures.set(view, failure);
  }
  return toleratedFailures;
}

function formatStepState(view: StepView): string {
  if (view.isDropped) return "dropped";
  if (isExpectedFailure(view)) return "did not pass";
  return view.state === "pending" ? "not run" : view.state;
}

function formatStateCounts(views: StepView[]): string {
  const counts = new Map<string, number>();
  for (const view of views) counts.set(formatStepState(view), (counts.get(formatStepState(view)) ?? 0) + 1);
  return [...counts].map(([state, count]) => `${count} ${state}`).join(", ");
}

/** Whether the step is a `pick`'s score or judge step, as opposed to a candidate. */
function isPickEvaluationStep({ step }: StepView): boolean {
  return /#(score|judge)$/.test(step.key);
}

function describeStep(view: StepView, directory: string, runCause?: string): string {
  const { step, state, children, usage, reason } = view;
  const subtreeViews = flattenStepTree([view]);
  const tasks = subtreeViews.flatMap((subtreeView) => subtreeView.tasks);
  const models = new Set(tasks.flatMap(({ model }) => model ?? []));
  const file = state === "completed" ? step.result?.file : undefined;
  const details = [
    children.length > 0 && formatStateCounts(children.filter((child) => !isPickEvaluationStep(child))),
    ...models,
    formatStepDuration(view, tasks),
    models.size > 0 && formatCost(usage),
    state === "completed" && formatVerifyStatus(tasks),
    formatChangedFiles(tasks),
    file && toRelativeIfInside(directory, file),
  ].filter(Boolean);
  const head = `- ${step.title}: ${formatStepState(view)}${details.length > 0 ? ` (${details.join("; ")})` : ""}`;
  const isAlreadyReported = state === "failed" || reason === runCause;
  const droppedTitles = subtreeViews.flatMap((subtreeView) => (subtreeView.isDropped ? subtreeView.step.title : []));
  return [
    reason && !isAlreadyReported ? `${head}. ${truncateMiddleToLine(reason, MAX_LENGTH.reason)}` : head,
    ...(droppedTitles.length > 0
      ? [`  Dropped: ${truncateLines(droppedTitles, MAX_LISTED_DROPPED_ITEMS).join(", ")}`]
      : []),
  ].join("\n");
}

/** Measures from when the step last left the queue. Tasks from before a resume do not count. */
function formatStepDuration({ step: { startedAt, endedAt } }: StepView, tasks: Task[]): string | undefined {
  if (startedAt === undefined || endedAt === undefined) return undefined;
  const startTimes = tasks.flatMap((task) => task.startedAt ?? []).filter((start) => start >= startedAt);
  const durationMs = endedAt - startTimes.reduce((earliest, next) => Math.min(earliest, next), Infinity);
  return durationMs > 0 ? formatDuration(durationMs) : undefined;
}

function formatVerifyStatus(tasks: Task[]): string | undefined {
  const evidenceList = tasks.flatMap(({ outcome, evidence }) => (outcome?.state === "completed" && evidence) || []);
  if (evidenceList.length === 0) return undefined;
  const hasKnownFailures = evidenceList.some(({ knownFailures }) => knownFailures.length > 0);
  return hasKnownFailures ? "verify passed but for known failures" : "verify passed";
}

/**
 * Covers only changes to the user's files. Changes merged into a shared worktree are reported by the task that owns
 * that worktree.
 */
function formatChangedFiles(tasks: Task[]): string | undefined {
  const mergedChanges = getWorktreeChanges(tasks).filter(({ state, into }) => state === "merged" && into === undefined);
  const files = [...new Set(mergedChanges.flatMap((change) => change.files))];
  if (files.length === 0) return undefined;
  return `changed ${files.length > MAX_LISTED_FILES ? formatCount(files.length, "file") : files.join(" ")}`;
}
