// Implements the `background_output` tool.

import type { App } from "../app/app";
import type { OperationResult } from "../app/operation";
import { waitWithTimeout } from "../base/clock";
import { formatDuration } from "../base/text";
import { UserError } from "../base/user-error";
import type { JobLookupResult } from "../engine/job";
import type { Caller } from "../jobs/caller";
import { hasEnded } from "../operations/cancel";
import { describeSessionJobs, requireVisibleJobOrTask } from "../tasks/lookup";
import { createResultAnswer, waitForEndOrPrompt, withJobWait } from "../tasks/results";

const DEFAULT_WAIT_MS = 120_000;
/** The second poll of an unfinished job waits this long, and each later poll twice as long as the previous one. */
const POLLING_WAIT_MS = 30_000;

interface OutputRequest {
  task_id?: string;
  block?: boolean;
  timeout?: number;
  offset?: number;
  diff?: boolean;
  apply?: boolean;
}

/**
 * Implements `background_output`: returns the status or output of `task_id`, optionally after waiting, or lists the
 * session's jobs without it. `diff` returns the target's changes, and `apply` merges them.
 */
export async function runOutputTool(app: App, caller: Caller, request: OutputRequest): Promise<OperationResult> {
  const { task_id, offset, diff, apply } = request;
  if (diff && apply)
    throw new UserError("Send diff to read the changes, or apply to merge them, but not both.", "usage");
  if (task_id === undefined && (diff || apply)) {
    throw new UserError(
      `Give the task_id whose changes you mean. ${describeSessionJobs(app, caller.session)}`,
      "usage",
    );
  }
  if (task_id === undefined) return listSessionJobs(app, caller, request);
  const initialTarget = requireVisibleJobOrTask(app, caller, task_id);
  if (hasEnded(initialTarget)) return getEndedResult(app, caller, initialTarget, request);
  const { id } = initialTarget.job;
  const { waitMs, isExplicit } = getWaitDuration(app, caller, request, [id]);
  if (waitMs > 0)
    await withJobWait(app, caller, [id], () => waitForEndOrPrompt(app, initialTarget, waitMs, caller.signal));
  const updatedTarget = requireVisibleJobOrTask(app, caller, task_id);
  if (hasEnded(updatedTarget)) return getEndedResult(app, caller, updatedTarget, request);
  if (apply) throw new UserError(`${id} is still running, so nothing was applied. Ask again once its result is in.`);
  return withPollingAdvice(
    await createResultAnswer(app, caller, updatedTarget, offset),
    caller,
    isExplicit ? 0 : waitMs,
  );
}

async function getEndedResult(
  app: App,
  caller: Caller,
  target: JobLookupResult,
  request: OutputRequest,
): Promise<OperationResult> {
  if (request.diff) return (await import("./changes")).getDiffForCaller(app, caller, target, request.offset);
  if (request.apply) return (await import("./changes")).performChangeActionAsCaller(app, caller, "apply", target);
  return createResultAnswer(app, caller, target, request.offset);
}

/**
 * Lists the session's jobs. An explicit wait lasts until all of them end, and the implicit wait of a polling caller
 * until any one ends.
 */
async function listSessionJobs(app: App, caller: Caller, request: OutputRequest): Promise<OperationResult> {
  const runningJobs = app.manager.getSessionLiveJobs(caller.session);
  const ids = runningJobs.map(({ id }) => id);
  const { waitMs, isExplicit } = getWaitDuration(app, caller, request, ids);
  if (runningJobs.length > 0 && waitMs > 0) {
    const completions = runningJobs.map((job) => job.done);
    const completion = isExplicit ? Promise.all(completions) : Promise.race(completions);
    await withJobWait(app, caller, [], () => waitWithTimeout(app.clock, waitMs, completion, caller.signal));
  }
  const result = { title: "Background work", text: describeSessionJobs(app, caller.session) };
  const isUnchanged = runningJobs.length > 0 && runningJobs.every(({ state }) => !state.outcome);
  return isUnchanged ? withPollingAdvice(result, caller, isExplicit ? 0 : waitMs) : result;
}

/**
 * `block` and `timeout` determine the wait. Only a caller that passes neither, and polls repeatedly, gets an implicit
 * wait.
 */
function getWaitDuration(
  app: App,
  caller: Caller,
  { block, timeout }: OutputRequest,
  jobIds: string[],
): { waitMs: number; isExplicit: boolean } {
  if (block === false) return { waitMs: 0, isExplicit: true };
  if (block || timeout !== undefined) return { waitMs: timeout ?? DEFAULT_WAIT_MS, isExplicit: true };
  const waitDurations = jobIds.map((id) => app.delivery.recordPoll(caller.session, id, POLLING_WAIT_MS));
  return { waitMs: Math.min(...waitDurations), isExplicit: false };
}

function withPollingAdvice(result: OperationResult, caller: Caller, implicitWaitMs: number): OperationResult {
  const lines = [
    result.text,
    implicitWaitMs > 0 &&
      `You had looked before, so this call waited for news, up to ${formatDuration(implicitWaitMs)}.`,
    caller.background && "Do not look again: the result arrives by itself, also after your turn has ended.",
  ];
  return { ...result, text: lines.filter(Boolean).join("\n") };
}
