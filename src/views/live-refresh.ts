// Keeps a view up to date with the journals.
import { isRunId, type Job } from "../engine/job";
import type { JobStore } from "../store/job-store";

const REFRESH_INTERVAL_MS = 500;
/** Long enough for a batch of new tasks to be read in one refresh. */
const DEBOUNCE_MS = 50;

export interface JobsSnapshot {
  /** Includes the jobs that their tasks started. */
  jobs: Job[];
  isLive: boolean;
}

/**
 * Returns a function that reads the jobs listed by `getRootJobIds` and their nested jobs. Each call reads only what can
 * have changed.
 */
export function createJobsReader(store: JobStore, getRootJobIds: () => string[]): () => JobsSnapshot {
  const readersById = new Map<string, { read(): Job | undefined; job?: Job }>();
  const childJobIdsByEndedTask = new Map<string, string[]>();
  return () => {
    const snapshot: JobsSnapshot = { jobs: [], isLive: false };
    const jobIds = new Set(getRootJobIds());
    for (const id of jobIds) {
      const entry = readersById.getOrInsertComputed(id, () => ({ read: store.createIncrementalReader(id) }));
      // An ended job can change only if it is a run, which can be resumed, or has a worktree, whose changes can be
      // applied later.
      if (!entry.job?.outcome || isRunId(id) || entry.job.tasks.get(id)?.worktree) {
        snapshot.isLive ||= store.isOwned(id);
        entry.job = entry.read();
      }
      if (!entry.job) continue;
      snapshot.jobs.push(entry.job);
      snapshot.isLive ||= !entry.job.outcome;
      for (const task of entry.job.tasks.values()) {
        const childJobIds = childJobIdsByEndedTask.get(task.id) ?? (task.session ? store.listJobIds(task.session) : []);
        if (task.outcome) childJobIdsByEndedTask.set(task.id, childJobIds);
        for (const childJobId of childJobIds) jobIds.add(childJobId);
      }
    }
    return snapshot;
  };
}

/**
 * Calls `refresh` immediately, whenever a job starts or its changes are applied, discarded or reverted, and
 * periodically while `refresh` returns true. Returns the function that stops refreshing.
 */
export function startAutoRefresh(store: JobStore, refresh: () => boolean): () => void {
  let timer: NodeJS.Timeout | undefined;
  let isStopped = false;
  const runRefresh = (): void => {
    timer = refresh() && !isStopped ? setTimeout(runRefresh, REFRESH_INTERVAL_MS) : undefined;
  };
  const stopWatching = store.watch(() => {
    timer ??= setTimeout(runRefresh, DEBOUNCE_MS);
  });
  const stop = (): void => {
    isStopped = true;
    stopWatching();
    clearTimeout(timer);
  };
  try {
    runRefresh();
  } catch (error) {
    stop();
    throw error;
  }
  return stop;
}
