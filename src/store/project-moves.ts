// A journal holds paths as they were when it was written. This module translates them for a project that has since
// moved.
import { join, relative } from "node:path";
import { isAtOrInside } from "../base/paths";
import type { ProjectMove } from "../config/data-directory";
import type { JobEvent } from "../engine/job";

/** Returns `event` with its paths translated by the project moves that happened after `recordedAt`. */
export function relocateEventPaths(moves: ProjectMove[], event: JobEvent, recordedAt: number): JobEvent {
  if (moves.length === 0) return event;
  const toCurrentPath = (path: string): string => relocatePath(moves, path, recordedAt);
  switch (event.type) {
    case "job.opened":
      return { ...event, directory: toCurrentPath(event.directory) };
    case "run.started": {
      const source = "file" in event.source ? { file: toCurrentPath(event.source.file) } : event.source;
      return { ...event, source, outputFolder: toCurrentPath(event.outputFolder) };
    }
    case "step.merging":
    case "step.ended":
      return event.result?.file
        ? { ...event, result: { ...event.result, file: toCurrentPath(event.result.file) } }
        : event;
    default:
      return event;
  }
}

/** Returns the current location of `path`, by applying the project moves that happened after `recordedAt`. */
export function relocatePath(moves: ProjectMove[], path: string, recordedAt: number): string {
  return moves.filter((move) => move.at > recordedAt).reduce(applyMove, path);
}

function applyMove(path: string, { from, to }: ProjectMove): string {
  return isAtOrInside(from, path) ? join(to, relative(from, path)) : path;
}
