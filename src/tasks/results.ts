// Returns job results to the tool call that requests them, immediately or after a wait.

import type { App } from "../app/app";
import type { OperationResult } from "../app/operation";
import { onAbort, waitWithTimeout } from "../base/clock";
import { toSingleLine } from "../base/text";
import { getJobState, isRunId, type Job, type JobLookupResult } from "../engine/job";
import { DELEGATING_ACTIVITY, getTaskState } from "../engine/task";
import type { Caller } from "../jobs/caller";
import type { LiveJob } from "../jobs/live-job";
import { describeJob, describeTask } from "../jobs/notification";

/** Another process's journal emits no events, so it is polled at this interval during a wait. */
const JOURNAL_POLL_INTERVAL_MS = 250;

/**
 * Returns the answer to the call that started `job`: its ID at once or, if `shouldWait` is set or the caller cannot be
 * notified later, its result. The job is cancelled if the waiting call is aborted.
 */
export async function respondWithJob(
  app: App,
  job: LiveJob,
  caller: Caller,
  shouldWait = false,
  detail = "",
): Promise<OperationResult> {
  const startedAnswer: OperationResult = {
    title: `${toSingleLine(job.state.title)}: started`,
    text: `Started ${job.id}${detail && ` (${detail})`}. Its result will arrive by itself.`,
  };
  if (!shouldWait && caller.background) return startedAnswer;
  const stopListening = onAbort(caller.signal, () =>
    job.stop({ state: "cancelled", cause: "The call was interrupted." }),
  );
  await withJobWait(app, caller, [job.id], () => waitForEndOrUserMessage(app, job, caller));
  stopListening();
  if (job.state.outcome) return createResultAnswer(app, caller, { job: job.state });
  return { ...startedAnswer, text: `${startedAnswer.text} The user has sent a message, so this call waits no longer.` };
}

/** Waits until `job` ends or the user sends a message. Only a caller that can be notified later stops for a message. */
async function waitForEndOrUserMessage(app: App, job: LiveJob, caller: Caller): Promise<void> {
  let stopListening: (() => void) | undefined;
  const message = new Promise<void>((resolve) => {
    if (caller.background) stopListening = app.delivery.onMessage(caller.session, resolve);
  });
  await Promise.race([job.done, message]).finally(() => stopListening?.());
}

/** Returns the description of a job, or of one of a run's tasks, from `offset`. For a job, marks its result as read. */
export async function createResultAnswer(
  app: App,
  caller: Caller,
  { job, task }: JobLookupResult,
  offset?: number,
): Promise<OperationResult> {
  const isStep = task !== undefined && isRunId(job.id);
  if ((task ?? job).outcome)
    await app.delivery.withNotificationsPaused(caller.session, [job.id], () => app.store.sync([job]));
  // An interrupted call's answer never reaches the model, which is instead notified with the user's next message.
  if (!isStep && !caller.signal.aborted) app.delivery.markRead(caller.session, job);
  return {
    title: `${toSingleLine((task ?? job).title)}: ${task ? getTaskState(task) : getJobState(job)}`,
    text: isStep ? describeTask(task, { offset }) : describeJob(job, { offset }),
  };
}

/** Resolves when the job or task ends or starts waiting for the user, after `timeoutMs`, or when `signal` aborts. */
export async function waitForEndOrPrompt(
  app: App,
  { job, task }: JobLookupResult,
  timeoutMs: number,
  signal: AbortSignal,
): Promise<void> {
  const getState = (currentJob: Job | undefined): string => {
    const currentTask = task && currentJob?.tasks.get(task.id);
    if (!currentJob || (currentTask ?? currentJob).outcome) return "ended";
    return currentTask ? getTaskState(currentTask) : getJobState(currentJob);
  };
  const wasWaiting = getState(job) === "waiting";
  const shouldStopWaiting = (state: string): boolean => state === "ended" || (state === "waiting" && !wasWaiting);
  const liveJob = app.manager.getLiveJob(job.id);
  const readJob = liveJob ? (): Job => liveJob.state : app.store.createIncrementalReader(job.id);
  let stopWatching: (() => void) | undefined;
  const stateChanged = new Promise<void>((resolve) => {
    const checkState = (): void => {
      if (shouldStopWaiting(getState(readJob()))) resolve();
      else if (!liveJob) stopWatching = app.clock.schedule(JOURNAL_POLL_INTERVAL_MS, checkState);
    };
    stopWatching = liveJob?.onEvent(checkState);
    checkState();
  });
  await waitWithTimeout(app.clock, timeoutMs, stateChanged, signal).finally(() => stopWatching?.());
}

/**
 * Runs `wait` while deferring the notifications of `jobIds`. A coordinator releases its queue slot meanwhile, so that
 * its children can run.
 */
export function withJobWait<T>(app: App, caller: Caller, jobIds: string[], wait: () => Promise<T>): Promise<T> {
  const coordinator = app.manager.getLiveTask(caller.session);
  return app.delivery.withNotificationsPaused(
    caller.session,
    jobIds,
    () => coordinator?.waitWithoutSlot(DELEGATING_ACTIVITY, wait) ?? wait(),
  );
}
