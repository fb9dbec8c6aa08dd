// Runs jobs for MCP calls, and formats their progress and results.

import { onAbort } from "../base/clock";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { getJobState, getUnfinishedTasks, isRunId, type Job } from "../engine/job";
import { buildStepTree } from "../engine/run-view";
import { getTaskState, type Task } from "../engine/task";
import { describeJobOrTask } from "../operations/describe";
import type { Launcher } from "../operations/launch/launcher";
import type { JobStartRequest } from "../operations/launch/request";
import type { McpCallContext, ToolResult } from "./catalog";

const MAX_TASKS_IN_PROGRESS_MESSAGE = 4;
export const CANCELLED_BY_CLIENT = "the MCP client";

/** Returns the job's result, or its ID if `call.deadline` aborts first. Until then, `call.signal` cancels the job. */
export async function runJob(launcher: Launcher, work: JobStartRequest, call: McpCallContext): Promise<ToolResult> {
  const { promptUser, signal, deadline, reportProgress } = call;
  const onProgress = (job: Job): void => reportProgress(formatJobProgress(job));
  const forecastLines: string[] = [];
  const { id, done, cancel } = await launcher.launch(work, {
    promptHandler: promptUser,
    onProgress,
    onForecast: (text) => forecastLines.push(text),
  });
  call.trackJob(id);
  const removeAbortListener = onAbort(signal, () => cancel(CANCELLED_BY_CLIENT));
  const deadlineExpired = new Promise<undefined>((resolve) => onAbort(deadline, () => resolve(undefined)));
  const job = (await Promise.race([done, deadlineExpired]).finally(removeAbortListener)) ?? launcher.store.read(id);
  if (!job) throw new UserError(`The journal of ${id} does not exist.`, "not-found");
  const result = formatJobResult(job);
  return { ...result, text: [...forecastLines, result.text].join("\n") };
}

export function formatJobResult(job: Job): ToolResult {
  const { id, outcome } = job;
  if (!outcome)
    return {
      text: `${formatJobProgress(job)}\nIt goes on. Get its result with task_status ${JSON.stringify({ task_id: id, wait: true })}.`,
    };
  const isError = outcome.state !== "completed";
  const resumeHint = isError && isRunId(id) ? `\nTo go on: task_resume, or for the user: opun run --resume ${id}` : "";
  return { text: describeJobOrTask({ job, task: job.tasks.get(id) }) + resumeHint, isError };
}

export function formatJobProgress(job: Job): string {
  const stepStates = buildStepTree(job).map(({ step }) => step.state);
  const finishedCount = stepStates.filter((state) => state !== "pending" && state !== "running").length;
  const summary = `${job.id} ${getJobState(job)}${stepStates.length > 0 ? `, ${finishedCount}/${stepStates.length} steps` : ""}`;
  return [summary, ...getUnfinishedTasks(job).slice(0, MAX_TASKS_IN_PROGRESS_MESSAGE).map(formatTaskActivity)].join(
    "; ",
  );
}

function formatTaskActivity(task: Task): string {
  const { title, activity } = task;
  return `${toSingleLine(title, 60)}: ${toSingleLine((activity.state !== "queued" && activity.detail) || getTaskState(task))}`;
}
