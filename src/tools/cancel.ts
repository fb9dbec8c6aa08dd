// Implements the `background_cancel` tool.
import type { App } from "../app/app";
import type { OperationResult } from "../app/operation";
import { UserError } from "../base/user-error";
import type { JobLookupResult } from "../engine/job";
import type { Caller } from "../jobs/caller";
import { describeJob } from "../jobs/notification";
import { cancelTargets, hasEnded } from "../operations/cancel";
import { describeSessionJobs, requireVisibleJobOrTask } from "../tasks/lookup";
import { createResultAnswer, withJobWait } from "../tasks/results";

const TOTAL_PARTIAL_OUTPUT_BYTES = 20_000;

/**
 * Implements `background_cancel`: cancels the job or task `task_id`, or with `all` every running job of the caller's
 * session. `revert` or `discard` then undoes or deletes the target's changes.
 */
export async function runCancelTool(
  app: App,
  caller: Caller,
  { task_id, all, revert, discard }: { task_id?: string; all?: boolean; revert?: boolean; discard?: boolean },
): Promise<OperationResult> {
  const action = (revert && "revert") || (discard && "discard") || undefined;
  if (all && !action && task_id === undefined) return cancelSessionJobs(app, caller);
  if (task_id === undefined) {
    const fix = `Give a task_id${action ? ` to ${action}` : ", or all"}.`;
    throw new UserError(`${fix} ${describeSessionJobs(app, caller.session)}`, "usage");
  }
  const target = requireVisibleJobOrTask(app, caller, task_id);
  const hadEnded = hasEnded(target);
  if (action && hadEnded) return (await import("./changes")).performChangeActionAsCaller(app, caller, action, target);
  if (!hadEnded) await cancelAndWait(app, caller, [target]);
  const stoppedTarget = requireVisibleJobOrTask(app, caller, task_id);
  const result = await createResultAnswer(app, caller, stoppedTarget);
  if (action) {
    const { performChangeActionAfterCancel } = await import("./changes");
    return {
      ...result,
      text: `${result.text}\n${await performChangeActionAfterCancel(app, caller, action, stoppedTarget)}`,
    };
  }
  return hadEnded ? { ...result, text: `It had already ended.\n${result.text}` } : result;
}

async function cancelSessionJobs(app: App, caller: Caller): Promise<OperationResult> {
  const jobs = app.manager.getSessionLiveJobs(caller.session).map((job) => job.state);
  await cancelAndWait(
    app,
    caller,
    jobs.map((job) => ({ job })),
  );
  const bytesPerJob = Math.ceil(TOTAL_PARTIAL_OUTPUT_BYTES / jobs.length);
  for (const job of jobs) if (!caller.signal.aborted) app.delivery.markRead(caller.session, job);
  const title = `Cancelled ${jobs.length}`;
  return { title, text: [`${title}.`, ...jobs.map((job) => describeJob(job, { bytes: bytesPerJob }))].join("\n") };
}

async function cancelAndWait(app: App, caller: Caller, targets: JobLookupResult[]): Promise<void> {
  const ids = targets.map(({ job }) => job.id);
  await withJobWait(app, caller, ids, () => cancelTargets(app, targets, { by: caller.agent, signal: caller.signal }));
}
