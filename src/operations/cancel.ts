// Cancels tasks and runs, whichever process runs them.
import type { App } from "../app/app";
import { findJobOrTaskById, type JobLookupResult } from "../engine/job";
import { CANCEL_TIMEOUT_MS } from "../jobs/live-task";
import { waitForEndOrPrompt } from "../tasks/results";
import { createNoResponseError } from "./task-request";

export const USER_ACTOR = "the user";

export interface CancelOptions {
  /** Who requests the cancellation: `USER_ACTOR`, or an agent's name. */
  by: string;
  /** Aborts the wait for the targets to stop, not the cancellation. */
  signal?: AbortSignal;
}

/**
 * Cancels the jobs and tasks in `targets`, waits for them to stop, and returns their updated states. A returned target
 * without an outcome did not stop before the timeout.
 */
export async function cancelTargets(
  app: App,
  targets: JobLookupResult[],
  { by, signal }: CancelOptions,
): Promise<JobLookupResult[]> {
  const activeTargets = targets.filter((target) => !hasEnded(target));
  // Cancel the newest first. Otherwise each queued task would start in the slot that a cancelled task releases.
  await Promise.all(
    activeTargets
      .toReversed()
      .map((target) => app.manager.submitRequest({ type: "cancel", id: getTargetId(target), by })),
  );
  const waitSignal = signal ?? new AbortController().signal;
  await Promise.all(activeTargets.map((target) => waitForEndOrPrompt(app, target, CANCEL_TIMEOUT_MS, waitSignal)));
  const results = targets.map(
    (target) => findJobOrTaskById(getTargetId(target), (id) => app.manager.readJob(id)) ?? target,
  );
  await app.store.sync([...new Set(results.map(({ job }) => job))]);
  return results;
}

/**
 * Cancels `target` on behalf of the user and returns a one-line message with its final state. Throws if it does not
 * stop before the timeout.
 */
export async function cancelForUser(app: App, target: JobLookupResult): Promise<string> {
  const hadEnded = hasEnded(target);
  const [{ job, task } = target] = await cancelTargets(app, [target], { by: USER_ACTOR });
  const { id, outcome } = task ?? job;
  if (!outcome) throw createNoResponseError(id);
  return hadEnded ? `${id} had already ended: ${outcome.state}.` : `${id} ${outcome.state}.`;
}

/** Whether the task, or the job if no task is selected, has an outcome. */
export function hasEnded({ job, task }: JobLookupResult): boolean {
  return (task ?? job).outcome !== undefined;
}

function getTargetId({ job, task }: JobLookupResult): string {
  return (task ?? job).id;
}
