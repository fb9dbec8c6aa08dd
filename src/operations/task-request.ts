// Sends a request to a task, in this process or another, and polls its journal for the effect.
import { setTimeout as sleep } from "node:timers/promises";
import type { App } from "../app/app";
import { UserError } from "../base/user-error";
import { getJobId, type Job } from "../engine/job";
import type { Task } from "../engine/task";
import type { JobRequest } from "../store/requests";

const RESPONSE_TIMEOUT_MS = 30_000;
const POLL_INTERVAL_MS = 50;

/**
 * Sends `request` to a task, and returns the task once the request has taken effect or the task has ended. Throws after
 * 30 seconds without either.
 * `createEffectPredicate` receives the task just before the request is sent. It either throws to reject the request, or
 * returns the predicate that detects the effect.
 */
export async function sendTaskRequest(
  app: App,
  request: JobRequest,
  createEffectPredicate: (taskBeforeRequest: Task) => (currentTask: Task) => boolean,
): Promise<Task> {
  const { id } = request;
  const liveJob = app.manager.getLiveJob(getJobId(id));
  const readJob = liveJob ? (): Job => liveJob.state : app.store.createIncrementalReader(getJobId(id));
  const readTask = (): Task => {
    const task = readJob()?.tasks.get(id);
    if (task) return task;
    throw new UserError(`The journal of ${id} no longer exists. It may have been pruned.`, "not-found");
  };
  const hasEffect = createEffectPredicate(readTask());
  await app.manager.submitRequest(request);
  for (const deadline = Date.now() + RESPONSE_TIMEOUT_MS; Date.now() < deadline; await sleep(POLL_INTERVAL_MS)) {
    const currentTask = readTask();
    if (currentTask.outcome || hasEffect(currentTask)) return app.store.sync().then(() => currentTask);
  }
  throw createNoResponseError(id);
}

/** Creates the error for a request to job or task `id` that timed out. */
export function createNoResponseError(id: string): UserError {
  return new UserError(
    `Timed out waiting for the process that runs ${id}. The request stays queued until that process handles it.`,
  );
}
