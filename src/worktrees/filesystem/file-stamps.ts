import { lstatSync, type PathLike, type Stats } from "node:fs";
import { getTimestampResolutionMs } from "../../base/clock";

/**
 * Returns a signature of `stats` (inode, size, ctime) that changes when the file is written, replaced or has its mode
 * changed.
 */
export function computeFileStamp(stats: Stats): string {
  return `${stats.ino} ${stats.size} ${stats.ctimeMs}`;
}

/** Returns the file stamp of `path`, or undefined if it is missing or inaccessible. */
export function readFileStamp(path: PathLike): string | undefined {
  try {
    return computeFileStamp(lstatSync(path));
  } catch {
    return undefined;
  }
}

/**
 * Returns the file stamp, or undefined if the file changed within the current tick of the file system's clock. A second
 * write within that tick would not change the stamp.
 */
export function computeStableFileStamp(stats: Stats): string | undefined {
  return Date.now() - stats.ctimeMs > getTimestampResolutionMs(stats.ctimeMs) ? computeFileStamp(stats) : undefined;
}
