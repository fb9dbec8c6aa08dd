// `opun runs list|show|events|watch`

import { formatDuration, formatLocalTime } from "../../base/text";
import { isRunId, type JobSummary } from "../../engine/job";
import { formatCachedPercent, formatCost } from "../../engine/usage";
import { formatRunResult } from "../../jobs/result-text";
import { describeJobOrTask } from "../../operations/describe";
import { encodeEvent } from "../../store/events";
import { JobStore } from "../../store/job-store";
import { createJobsReader } from "../../views/live-refresh";
import { listRecentJobs, selectJobOrTask } from "../arguments/select-job";
import {
  formatTable,
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStderr,
  printStdout,
} from "../terminal/terminal";
import { formatJobTree } from "../terminal/tree-display";
import { toJobJson, toJobSummaryJson, toTaskJson } from "./job-json";
import { formatNextSteps } from "./next-steps";
import { watchRuns } from "./watch";

/** Implements `opun runs list`: prints all running jobs and the `limit` most recent ended jobs. */
export async function listRuns({ limit, json }: JsonOption & { limit: number }): Promise<void> {
  const store = await JobStore.open(getCurrentDirectories().data);
  const jobs = listRecentJobs(store, limit);
  await store.sync();
  if (json) printJson(jobs.map(toJobSummaryJson));
  else if (jobs.length === 0) printStderr("Nothing has run in this project yet.");
  else printStdout(formatTable([["ID", "STATE", "STARTED", "TIME", "COST", "CACHED", "TITLE"], ...jobs.map(toJobRow)]));
}

/** Implements `opun runs show`: prints a run's result, step tree and next steps, or a task's details. */
export async function showRun(id: string | undefined, { json }: JsonOption): Promise<void> {
  const store = await JobStore.open(getCurrentDirectories().data);
  const { job, task } = await selectJobOrTask(store, id);
  if (json) return printJson(task && isRunId(job.id) ? toTaskJson(task) : toJobJson(job));
  if (task) return printStdout(describeJobOrTask({ job, task }, { includePrompt: true }));
  if (job.outcome) printStdout(`${formatRunResult(job, "user")}\n`);
  process.stdout.write(formatJobTree(createJobsReader(store, () => [job.id])().jobs, process.stdout));
  const nextStepsText = formatNextSteps(job);
  if (nextStepsText) printStdout(`\n${nextStepsText}`);
}

/** Implements `opun runs events`: prints a job's journal as JSON Lines. */
export async function printRunEvents(id: string | undefined): Promise<void> {
  const store = await JobStore.open(getCurrentDirectories().data);
  const { job } = await selectJobOrTask(store, id);
  for (const { at, event } of store.readEvents(job.id)) process.stdout.write(`${encodeEvent({ at, ...event })}\n`);
}

/** Implements `opun runs watch`: displays the live progress of job `id`, or of all jobs in the project. */
export async function runWatchCommand(id: string | undefined, { exit }: { exit?: boolean }): Promise<void> {
  const store = await JobStore.open(getCurrentDirectories().data);
  await watchRuns(store, { id: id && (await selectJobOrTask(store, id)).job.id, exit });
}

function toJobRow(job: JobSummary): string[] {
  const startTime = formatLocalTime(job.openedAt).slice(0, 16).replace("T", " ");
  const duration = formatDuration((job.endedAt ?? Date.now()) - job.openedAt);
  return [job.id, job.state, startTime, duration, formatCost(job.usage), formatCachedPercent(job.usage), job.title];
}
