// Resolves a command's id argument to a run or a task, reading as few journals as possible.

import { existsSync } from "node:fs";
import type { App } from "../../app/app";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { type AppDirectories, resolveAppDirectories } from "../../config/directories";
import {
  findJobOrTaskById,
  getJobId,
  getJobState,
  isRunId,
  type Job,
  type JobLookupResult,
  type JobSummary,
} from "../../engine/job";
import type { JobStore } from "../../store/job-store";
import { resolveLatestAttempt } from "../../tasks/lookup";
import { promptSelect } from "../terminal/prompts";
import { getCurrentDirectories } from "../terminal/terminal";

const MAX_PROMPT_CHOICES = 30;
const MAX_SEARCHED_JOBS = 500;
const NO_ELIGIBLE_JOB_MESSAGE =
  'This project has no recent run or task that this command accepts. "opun runs" lists all of them.';

/**
 * Opens the `App` of the project in the working directory, for commands that modify jobs. Read-only commands need only
 * a `JobStore`.
 */
export async function openCurrentProject(): Promise<App> {
  return (await import("../../operations/standalone-app")).openStandaloneApp(getCurrentDirectories(), process.env);
}

/** Returns the summaries of all running jobs and of the `endedLimit` most recent ended jobs, newest first. */
export function listRecentJobs(store: JobStore, endedLimit: number): JobSummary[] {
  const jobs: JobSummary[] = [];
  let endedCount = 0;
  for (const id of store.listJobIds().reverse()) {
    const job = endedCount < endedLimit || store.isOwned(id) ? store.readSummary(id) : undefined;
    if (job) jobs.push(job);
    if (job?.endedAt !== undefined) endedCount++;
  }
  return jobs;
}

/** Selects the jobs to which a command applies. */
export interface JobFilter {
  /** Whether the command has anything to do for `job`. */
  isEligible?(job: Job): boolean;
  /** Whether to exclude single tasks. */
  runsOnly?: boolean;
}

/**
 * Resolves `idArgument` (an id, an id prefix, a child session's id or `last`) to a job or a task. A step's task
 * resolves to its latest attempt. `last` is the latest job that passes `filter`. Without `idArgument`, prompts the user
 * to select one of those jobs.
 */
export async function selectJobOrTask(
  store: JobStore,
  idArgument?: string,
  filter: JobFilter = {},
): Promise<JobLookupResult> {
  const reference = idArgument?.trim() ?? (await promptForJobId(store, filter));
  const id = reference === "last" ? resolveLastJobId(store, filter) : expandIdPrefix(store, store.resolveId(reference));
  const target = findJobOrTaskById(id, (jobId) => store.read(jobId));
  if (target) return store.sync([target.job]).then(() => resolveLatestAttempt(target));
  throw new UserError(
    `There is no run or task "${toSingleLine(reference)}" in this project. "opun runs" lists them.`,
    "not-found",
  );
}

/**
 * Returns the project directories for the working directory in which `job` started, where a resume must continue.
 * Throws if that directory no longer exists.
 */
export function getJobDirectories(job: Job): AppDirectories {
  if (existsSync(job.directory)) return resolveAppDirectories(job.directory, process.env);
  throw new UserError(`${job.id} ran in ${job.directory}, which no longer exists.`);
}

function expandIdPrefix(store: JobStore, prefix: string): string {
  if (!prefix || store.read(getJobId(prefix))) return prefix;
  const matches = store
    .listJobIds()
    .filter((id) => id.startsWith(prefix) || id.replace(/^\w+?_/, "").startsWith(prefix));
  if (matches.length > 1)
    throw new UserError(
      `${matches.length} ids begin with "${toSingleLine(prefix)}". Use a longer prefix.`,
      "ambiguous",
    );
  return matches[0] ?? prefix;
}

/**
 * `last` means the latest job, and is an error if the command does not apply to that job: an older one may have been
 * abandoned on purpose.
 */
function resolveLastJobId(store: JobStore, filter: JobFilter): string {
  const latestJob = findLatestJob(store, filter);
  if (!latestJob) throw new UserError(NO_ELIGIBLE_JOB_MESSAGE, "not-found");
  if (filter.isEligible?.(latestJob) !== false) return latestJob.id;
  const [olderJob] = listEligibleJobs(store, filter, 1);
  // The command itself says why it does not apply.
  if (!olderJob) return latestJob.id;
  throw new UserError(
    `"last" refers to ${formatJobLabel(latestJob)}, but this command does not apply to it. Pass ${latestJob.id} instead of "last" to see the reason.\nIf you mean ${formatJobLabel(olderJob)}, give its id.`,
  );
}

/**
 * Returns the job that was started or resumed last. Tasks started by a coordinator belong to its job and are excluded.
 */
function findLatestJob(store: JobStore, { runsOnly }: JobFilter): Job | undefined {
  for (const id of store.listJobIdsBy("started_at").reverse()) {
    const job = runsOnly && !isRunId(id) ? undefined : store.read(id);
    if (job && job.parent.task === undefined) return job;
  }
  return undefined;
}

function listEligibleJobs(store: JobStore, { isEligible, runsOnly }: JobFilter, limit: number): Job[] {
  const jobs: Job[] = [];
  for (const id of store.listJobIds().slice(-MAX_SEARCHED_JOBS).reverse()) {
    const job = runsOnly && !isRunId(id) ? undefined : store.read(id);
    if (job && isEligible?.(job) !== false) jobs.push(job);
    if (jobs.length === limit) break;
  }
  return jobs;
}

function promptForJobId(store: JobStore, filter: JobFilter): Promise<string> {
  const choices = listEligibleJobs(store, filter, MAX_PROMPT_CHOICES).map((job) => ({
    value: job.id,
    label: `${job.id}  ${getJobState(job)}  ${job.title}`,
  }));
  if (choices.length === 0) throw new UserError(NO_ELIGIBLE_JOB_MESSAGE, "not-found");
  return promptSelect(
    { message: "Which one?", nonInteractiveError: `Give a run or task id, such as ${choices[0]?.value}, or "last".` },
    choices,
  );
}

function formatJobLabel(job: Job): string {
  return `${job.id} (${toSingleLine(job.title, 60)}, ${getJobState(job)})`;
}
