// Formats a task or a run as plain text for a terminal, a dialog or an MCP client.
import { formatDuration } from "../base/text";
import { getJobState, type JobLookupResult } from "../engine/job";
import { getTaskState, type Task } from "../engine/task";
import { formatCacheLabel, formatCost } from "../engine/usage";
import { formatChangeAdvice } from "../jobs/change-text";
import { formatEvidenceLines } from "../jobs/evidence-text";
import { formatRunResult, formatTaskResult } from "../jobs/result-text";
import { readMaskedPrompt } from "../store/outputs";

/**
 * Formats the state, agent, model, duration, cost, notes and output of the task, or of the job if no task is selected.
 * `includePrompt` adds the title, token count, retry notes and prompt.
 */
export function describeJobOrTask({ job, task }: JobLookupResult, { includePrompt = false } = {}): string {
  const { id, title, outcome, usage, endedAt } = task ?? job;
  const startedAt = task ? task.startedAt : (job.resumedAt ?? job.openedAt);
  const attributes = [
    task?.agent,
    task?.model,
    startedAt !== undefined && formatDuration((endedAt ?? Date.now()) - startedAt),
    includePrompt && task?.model && `${usage.input + usage.output} tokens`,
    formatCost(usage),
    formatCacheLabel(usage),
  ];
  const outputText = outcome && (task ? formatTaskResult(task) : formatRunResult(job, "user"));
  const lines = [
    `${id} ${task ? getTaskState(task) : getJobState(job)} (${attributes.filter(Boolean).join(", ")})`,
    includePrompt && title,
    ...(task?.notes ?? []).filter(({ kind }) => includePrompt || kind !== "retry").map(({ text }) => `Note: ${text}`),
    ...formatEvidenceLines(task?.outcome?.state === "completed" ? task.evidence : undefined),
    task && formatChangeAdvice(task, "user"),
    task && (outcome ? outcome.cause : describeActivity(task)),
    includePrompt && task && `\nPrompt:\n${readMaskedPrompt(task)}`,
    includePrompt && outputText && (task?.commands.length ? "\nOutput:" : "\nAnswer:"),
    outputText,
  ];
  return lines.filter(Boolean).join("\n");
}

function describeActivity({ activity }: Task): string | undefined {
  const command = activity.state === "running" ? activity.command : undefined;
  if (!command) return activity.detail;
  return `${activity.detail}, for ${formatDuration(Date.now() - command.since)}\n${command.text ?? ""}`.trimEnd();
}
