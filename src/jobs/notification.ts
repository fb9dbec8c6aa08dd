// Formats jobs and tasks for a model, in notifications and in tool results.

import { formatCount, formatDuration, toSingleLine, truncateLines } from "../base/text";
import { getJobId, getJobState, getUnfinishedTasks, getWaitingTasks, isRunId, type Job } from "../engine/job";
import type { Outcome, Task } from "../engine/task";
import { formatCachedPercent, formatCost, type Usage } from "../engine/usage";
import type { SessionNotification } from "../hosts/host";
import { formatChangeAdvice, formatWorktreeOutcome } from "./change-text";
import { formatEvidenceLines } from "./evidence-text";
import { formatRunResult, formatTaskResult } from "./result-text";
import { formatUserReport, REPORT_SHOWN_NOTE } from "./user-report";

/** Both hosts truncate tool output near 50 KB or 2,000 lines. A page stays under both limits, including its header. */
const PAGE_LIMITS = { bytes: 40_000, lines: 1_800 };
/** The size limits for the results in one notification. */
const NOTIFICATION_BYTES = { maxPerResult: 12_000, maxTotal: 60_000, minPerResult: 200 };

/**
 * Returns the part of `text` from `offset` that fits in one page. If text remains, appends the `background_output` call
 * that returns the next page.
 */
export function formatTextPage(
  toolArguments: { task_id: string; diff?: true },
  text: string,
  offset = 0,
  maxBytes = PAGE_LIMITS.bytes,
): string {
  const { read: characterCount } = new TextEncoder().encodeInto(
    text.slice(offset, offset + maxBytes + 1),
    new Uint8Array(maxBytes),
  );
  const pageText = text
    .slice(offset, offset + characterCount)
    .split("\n", PAGE_LIMITS.lines)
    .join("\n");
  const end = offset + pageText.length;
  if (end >= text.length) return pageText;
  return `${pageText}\n[${text.length - end} more characters: background_output ${JSON.stringify({ ...toolArguments, offset: end })}]`;
}

export interface PageRange {
  offset?: number;
  bytes?: number;
}

/** Formats a job's state and one page of its result as an `<opun-run>` or `<opun-task>` element for a model. */
export function describeJob(job: Job, range: PageRange = {}): string {
  const ownTask = job.tasks.get(job.id);
  if (ownTask) return describeTask(ownTask, range);
  const attributes = { id: job.id, title: job.title, state: getJobState(job), ...formatUsageAttributes(job.usage) };
  if (!job.outcome)
    return formatXmlElement("run", attributes, truncateLines(getUnfinishedTasks(job).map(formatTaskStatusLine)));
  const resumeHint =
    !shouldSuggestResume(job.outcome) || !isRunId(job.id) ? [] : [`To go on: workflow_run {"resume":"${job.id}"}`];
  const text = formatTextPage({ task_id: job.id }, formatRunResult(job, "model"), range.offset, range.bytes);
  return formatXmlElement("run", attributes, [text, ...resumeHint]);
}

/** Formats a task's state, notes and one page of its output as an `<opun-task>` element for a model. */
export function describeTask(task: Task, { offset, bytes }: PageRange = {}): string {
  const { id, title, agent, model, outcome, activity } = task;
  const attributes = { id, title, agent, model, state: outcome?.state ?? activity.state };
  if (!outcome) return formatXmlElement("task", attributes, [formatTaskStatusLine(task)]);
  const isCompleted = outcome.state === "completed";
  const text = formatTaskResult(task);
  const duration = formatDuration((task.endedAt ?? 0) - (task.startedAt ?? task.endedAt ?? 0));
  return formatXmlElement("task", { ...attributes, time: duration, ...formatUsageAttributes(task.usage) }, [
    ...task.notes.filter(({ kind }) => kind !== "retry").map(({ text }) => `Note: ${text}`),
    ...formatEvidenceLines(isCompleted || task.worktree?.state === "held" ? task.evidence : undefined),
    formatChangeAdvice(task, "model"),
    outcome.cause,
    !isCompleted && text ? (task.commands.length > 0 ? "Whole output:" : "Partial output:") : undefined,
    formatTextPage({ task_id: id }, text, offset, bytes),
    shouldSuggestResume(outcome) && task.session ? formatContinueHint(task) : undefined,
  ]);
}

function formatContinueHint({ id, step }: Task): string {
  if (step === undefined) return `To continue it: background_task with session_id "${id}".`;
  return `To go on, once its run has ended: workflow_run {"resume":"${getJobId(id)}"}`;
}

function formatUsageAttributes(usage: Usage): { cost: string; cached: string } {
  return { cost: formatCost(usage), cached: formatCachedPercent(usage) };
}

/** Cancelled work is unwanted, so the model is not invited to resume it. */
function shouldSuggestResume({ state }: Outcome): boolean {
  return state === "failed" || state === "interrupted";
}

/**
 * Returns a job's id, state and title on one line, followed for a run by a line for each task that waits for the user.
 */
export function formatJobStatusLine(job: Job): string {
  const ownTask = job.tasks.get(job.id);
  if (ownTask) return formatTaskStatusLine(ownTask);

  return [
    `${job.id} ${getJobState(job)}: ${toSingleLine(job.title)}`,
    ...truncateLines(getWaitingTasks(job).map(formatTaskStatusLine)),
  ].join("\n  ");
}

function formatTaskStatusLine({ id, agent, title, outcome, activity, worktree }: Task): string {
  const head = `${id} ${outcome?.state ?? activity.state}: ${toSingleLine(title)} (${agent})`;
  if (outcome && worktree && worktree.files.length > 0)
    return `${head}, its work is ${formatWorktreeOutcome(worktree)}`;
  if (outcome || !activity.detail) return head;
  if (activity.state === "waiting" && activity.on === "approval")
    return `${head}, ${formatApprovalLine(id, activity.detail)}`;
  const waitPrefix = activity.state === "waiting" ? `needs the user (${activity.on}): ` : "";
  const command = activity.state === "running" ? activity.command : undefined;
  const duration = command ? `, for ${formatDuration(command.asOf - command.since)}` : "";
  const indentedOutput = command?.text?.replace(/^/gm, "    ");
  return `${head}, ${waitPrefix}${toSingleLine(activity.detail, 300)}${duration}${indentedOutput ? `\n${indentedOutput}` : ""}`;
}

/**
 * Shows only the first line of `question`. Given part of a plan, a model would relay it as if it were the whole plan.
 */
function formatApprovalLine(id: string, question: string): string {
  const [firstLine = "", ...otherLines] = question.trim().split("\n");
  const questionSummary = `${toSingleLine(firstLine, 300)}${otherLines.length > 0 ? ` (and ${formatCount(otherLines.length, "more line")})` : ""}`;
  const instructions = `/tasks shows all of it. Only the user can answer: there, or with /opun approve ${id} or /opun reject ${id} NOTE`;
  return `needs the user (approval): ${questionSummary}\n    ${instructions}`;
}

/**
 * Builds the notification that gives a parent session the results of `endedJobs` and the status of `runningJobs`. The
 * user is shown the reports of `shownJobs`.
 */
export function composeNotification(
  key: string,
  endedJobs: Job[],
  runningJobs: Job[],
  shownJobs: Job[] = [],
): SessionNotification {
  const bytes = Math.max(
    NOTIFICATION_BYTES.minPerResult,
    Math.min(NOTIFICATION_BYTES.maxPerResult, Math.floor(NOTIFICATION_BYTES.maxTotal / endedJobs.length)),
  );
  const runningLines =
    runningJobs.length > 0 ? ["Still to come:", ...truncateLines(runningJobs.map(formatJobStatusLine))] : [];
  const results = endedJobs.flatMap((job) => [
    describeJob(job, { bytes }),
    ...(shownJobs.includes(job) ? [REPORT_SHOWN_NOTE] : []),
  ]);
  const text = ["Background results (automatic; not the user's words):", ...results, ...runningLines].join("\n");
  const report = shownJobs.map(formatUserReport).join("\n\n") || undefined;
  return { key, text, label: formatNotificationLabel(endedJobs), report };
}

function formatNotificationLabel(endedJobs: Job[]): string {
  const [firstJob] = endedJobs;
  if (!firstJob) return "Background work is waiting for you";
  if (endedJobs.length === 1)
    return `${isRunId(firstJob.id) ? "Workflow" : "Task"} ${getJobState(firstJob)}: ${toSingleLine(firstJob.title)}`;
  const states = endedJobs.map(getJobState);
  const counts = [...new Set(states)].map(
    (state) => `${states.filter((otherState) => otherState === state).length} ${state}`,
  );
  return `Background tasks: ${counts.join(", ")}`;
}

/** Escapes `opun-task` and `opun-run` tags in the body, so that a result cannot impersonate another result. */
function formatXmlElement(
  tag: string,
  attributes: Record<string, string | undefined>,
  lines: (string | undefined)[],
): string {
  const pairs = Object.entries(attributes).flatMap(([name, value]) =>
    value ? [`${name}=${JSON.stringify(toSingleLine(value))}`] : [],
  );
  const body = lines.filter(Boolean).join("\n");
  return `<opun-${tag} ${pairs.join(" ")}>\n${body.replace(/<(?=\/?opun-(task|run)\b)/g, "&lt;")}\n</opun-${tag}>`;
}
