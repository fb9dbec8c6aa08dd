// Follows a job by polling its journal, whichever process runs the job, and forwards its questions to the user.
import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../../base/user-error";
import { getUnfinishedTasks, type Job } from "../../engine/job";
import type { PromptReply } from "../../hosts/host";
import type { UserWait } from "../../jobs/live-task";
import type { JobStore } from "../../store/job-store";

const POLL_INTERVAL_MS = 50;

/**
 * Asks the user `question` and resolves to the reply. `title` is the title of the asking task. `withdrawalSignal`
 * aborts if the question is resolved elsewhere.
 */
export type PromptHandler = (
  question: UserWait & { title?: string; canRevise?: true },
  withdrawalSignal: AbortSignal,
) => Promise<PromptReply>;

export interface FollowOptions {
  promptHandler?: PromptHandler;
  onProgress?(job: Job): void;
  /** Stops the polling, not the job. */
  signal?: AbortSignal;
}

/**
 * Polls the journal of job `id`, reporting progress and passing its questions to `promptHandler`. Returns the job once
 * it has ended, or its current state when `signal` aborts.
 */
export async function followJob(
  store: JobStore,
  id: string,
  { promptHandler, onProgress, signal }: FollowOptions = {},
): Promise<Job> {
  const readJob = store.createIncrementalReader(id);
  // Keyed by identity: each wait is a new object, even if it repeats the previous question.
  const openPrompts = new Map<UserWait, AbortController>();
  // Progress reports include the id.
  await store.sync();
  try {
    for (; ; await sleep(POLL_INTERVAL_MS)) {
      const job = readJob();
      if (!job) throw new UserError(`The journal of ${id} no longer exists. It may have been pruned.`);
      onProgress?.(job);
      if (job.outcome || signal?.aborted) return await store.sync([job]).then(() => job);
      if (promptHandler) syncOpenPrompts(store, job, promptHandler, openPrompts);
    }
  } finally {
    for (const controller of openPrompts.values()) controller.abort();
  }
}

/** Opens a prompt for each new wait of `job`, and aborts the prompts whose waits have ended. */
function syncOpenPrompts(
  store: JobStore,
  job: Job,
  promptHandler: PromptHandler,
  openPrompts: Map<UserWait, AbortController>,
): void {
  const stalePrompts = new Map(openPrompts);
  for (const { id, title, step, activity } of getUnfinishedTasks(job)) {
    if (activity.state !== "waiting" || stalePrompts.delete(activity)) continue;
    const controller = new AbortController();
    openPrompts.set(activity, controller);
    promptHandler({ ...activity, title, canRevise: job.run?.steps.get(step ?? "")?.canRevise }, controller.signal)
      // Decline a question that cannot be displayed, so that the task does not wait indefinitely.
      .catch((): PromptReply => ({ allow: false }))
      .then((reply) => (controller.signal.aborted ? undefined : store.sendRequest({ type: "answer", id, ...reply })))
      // The answer could not be stored, so the next poll asks again.
      .catch(() => openPrompts.delete(activity));
  }
  for (const [wait, controller] of stalePrompts) {
    controller.abort();
    openPrompts.delete(wait);
  }
}
