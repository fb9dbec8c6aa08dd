// Formats a run for the transcript, where the user reads it with no model in between.

import { stripControlCharacters, toSingleLine, truncateMiddle } from "../base/text";
import { getJobState, getWaitingTasks, type Job } from "../engine/job";
import type { Task } from "../engine/task";
import { formatCost } from "../engine/usage";
import { formatRunResult } from "./result-text";

/** A TUI renders a message at once, and keeps it for as long as the session is open. */
const MAX_REPORT_LENGTH = 200_000;

/** Tells the model that rewording a result would be wasted. */
export const REPORT_SHOWN_NOTE =
  "The user has been shown that whole report. Do not repeat or summarize it: go on with what is left, or end in a line.";

/** Whether the job runs a saved workflow. The result of inline steps is for the model that wrote them. */
export function isSavedWorkflowRun({ run }: Job): boolean {
  return run !== undefined && "file" in run.source;
}

/** Returns the result of an ended run, or what a waiting run needs from the user. */
export function formatUserReport(job: Job): string {
  const { id, title, outcome, usage } = job;
  const heading = `${toSingleLine(title)}: ${getJobState(job)} (${[id, formatCost(usage)].filter(Boolean).join(", ")})`;
  const body = outcome ? formatRunResult(job, "user") : getWaitingTasks(job).map(formatWait).join("\n\n");
  const lines = [
    heading,
    truncateMiddle(body, MAX_REPORT_LENGTH),
    body.length > MAX_REPORT_LENGTH && `For all of it: opun runs show ${id}`,
    outcome && outcome.state !== "completed" && `To go on: /opun resume ${id}`,
  ];
  return stripControlCharacters(lines.filter(Boolean).join("\n"));
}

function formatWait({ id, activity }: Task): string {
  const question = activity.state === "waiting" ? activity.detail.trim() : "";
  return `${question}\nAnswer in /tasks, or with /opun approve ${id} or /opun reject ${id} NOTE`;
}
