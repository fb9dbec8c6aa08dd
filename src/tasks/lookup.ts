import type { App } from "../app/app";
import { toSingleLine, truncateLines } from "../base/text";
import { UserError } from "../base/user-error";
import { findJobOrTaskById, type JobLookupResult } from "../engine/job";
import type { Caller } from "../jobs/caller";
import { formatJobStatusLine } from "../jobs/notification";

/**
 * Looks up a job or task by the ID of a task, run or child session. A coordinator sees only the jobs that it started.
 */
export function findVisibleJobOrTask(app: App, caller: Caller, rawId: string): JobLookupResult | undefined {
  const lookupResult = findJobOrTaskById(app.store.resolveId(rawId.trim()), (id) => app.manager.readJob(id));
  const isVisible = caller.task === undefined || lookupResult?.job.parent.session === caller.session;
  return lookupResult && isVisible ? resolveLatestAttempt(lookupResult) : undefined;
}

/** Like `findVisibleJobOrTask`, but throws a `not-found` error if there is no match. */
export function requireVisibleJobOrTask(app: App, caller: Caller, rawId: string): JobLookupResult {
  const lookupResult = findVisibleJobOrTask(app, caller, rawId);
  if (lookupResult) return lookupResult;
  throw createJobNotFoundError(app, caller, rawId);
}

/** Returns the `not-found` error for `rawId`, with `fixHint` and a list of the jobs in the caller's session. */
export function createJobNotFoundError(app: App, caller: Caller, rawId: string, fixHint?: string): UserError {
  const sentences = [
    `There is no task or run "${toSingleLine(rawId)}".`,
    fixHint,
    describeSessionJobs(app, caller.session),
  ];
  return new UserError(sentences.filter(Boolean).join(" "), "not-found");
}

/**
 * If `task` is an attempt of a step, returns the step's latest attempt, which has its current state, with the original
 * task as `named`.
 */
export function resolveLatestAttempt({ job, task }: JobLookupResult): JobLookupResult {
  const attempts = job.run?.steps.get(task?.step ?? "")?.attempts ?? [];
  if (!attempts.some((attempt) => attempt.task === task?.id)) return { job, task };
  return { job, task: job.tasks.get(attempts.at(-1)?.task ?? "") ?? task, requestedTask: task };
}

/** Returns text that lists the jobs that `session` has started, one per line. */
export function describeSessionJobs(app: App, session: string): string {
  const lines = truncateLines(app.manager.listSessionJobs(session).map(formatJobStatusLine));
  return lines.length > 0 ? ["This session has:", ...lines].join("\n") : "This session has started none.";
}
