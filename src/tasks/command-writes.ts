// An undo cannot tell what a command wrote from what the user edited meanwhile, so it names those files and keeps them.
import { lstatSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Job } from "../engine/job";
import { getJobStartTime } from "../jobs/edit-history";
import { decodeByteString } from "../worktrees/filesystem/byte-paths";
import { runGit, splitNulTerminated } from "../worktrees/git/git";

/** File times come from a coarser clock than `Date.now`, and lag behind it. */
const FILE_TIME_TOLERANCE_MS = 20;

/** Returns the absolute paths in `project` that git does not ignore, and that last changed while one of `jobs` ran. */
export async function listFilesChangedDuring(project: string, jobs: Job[]): Promise<string[]> {
  const listing = await runGit(project, ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  return [...new Set(splitNulTerminated(listing))]
    .map((path) => join(project, decodeByteString(path)))
    .filter((path) => {
      const { changedAt, exists } = getChangeTime(path);
      // The directory of a deleted file may have changed again since.
      return jobs.some(
        (job) =>
          changedAt >= getJobStartTime(job) - FILE_TIME_TOLERANCE_MS &&
          (!exists || Math.floor(changedAt) <= (job.endedAt ?? Infinity)),
      );
    });
}

/** For a deleted `path`, returns the time of the nearest directory that still exists. */
function getChangeTime(path: string): { changedAt: number; exists: boolean } {
  try {
    return { changedAt: lstatSync(path).ctimeMs, exists: true };
  } catch {
    return { changedAt: getChangeTime(dirname(path)).changedAt, exists: false };
  }
}
