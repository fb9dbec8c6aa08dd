// `opun runs watch`
import { isRunId } from "../../engine/job";
import type { JobStore } from "../../store/job-store";
import { createJobsReader, startAutoRefresh } from "../../views/live-refresh";
import { createTreeDisplay, type TerminalOutput } from "../terminal/tree-display";

export interface WatchOptions {
  /** The job to watch until it ends. Without it, watches all running jobs of the project and all that start later. */
  id?: string;
  /** Return once no job is running. */
  exit?: boolean;
}

/**
 * Displays the live tree of one job, or of all active jobs in `store`, on `output`, and resolves when the watch ends.
 */
export async function watchRuns(
  store: JobStore,
  { id, exit }: WatchOptions,
  output: TerminalOutput = process.stdout,
): Promise<void> {
  const readJobs = createJobsReader(store, id === undefined ? createActiveJobLister(store) : () => [id]);
  const display = createTreeDisplay(output);
  const watchesIndefinitely = id === undefined && !exit;
  if (watchesIndefinitely) output.write("Watching this project's tasks and runs. Ctrl+C ends this.\n");
  else if (readJobs().jobs.length === 0) output.write("Nothing is running.\n");
  const redrawTree = (): void => display.show(readJobs().jobs);
  let stopWatching: (() => void) | undefined;
  process.on("SIGWINCH", redrawTree);
  try {
    await new Promise<void>((resolve, reject) => {
      // The reader of the pipe, such as `head`, has exited.
      output.once?.("error", () => resolve());
      stopWatching = startAutoRefresh(store, () => {
        try {
          const { jobs, isLive } = readJobs();
          display.show(jobs);
          if (!isLive && !watchesIndefinitely) resolve();
          return isLive;
        } catch (error) {
          reject(error);
          return false;
        }
      });
    });
  } finally {
    process.off("SIGWINCH", redrawTree);
    stopWatching?.();
  }
}

/**
 * Returns a function that lists the ids of the jobs that are running now or start later. It checks only each job's
 * ownership, and reads no journal. An ended run is listed again once it is resumed.
 */
function createActiveJobLister(store: JobStore): () => string[] {
  const endedIds = new Set(store.listJobIds().filter((id) => !store.isOwned(id)));
  return () => {
    for (const id of endedIds) if (isRunId(id) && store.isOwned(id)) endedIds.delete(id);
    return store.listJobIds().filter((id) => !endedIds.has(id));
  };
}
