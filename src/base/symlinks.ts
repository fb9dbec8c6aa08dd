import { readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";

const MAX_SYMLINK_DEPTH = 40;

/**
 * Returns the real path of `path`. Unlike `realpath`, also works for a file that does not exist yet and for a dangling
 * symlink.
 */
export function resolveSymlinks(path: string, depth = 0): string {
  try {
    return realpathSync.native(path);
  } catch {
    if (dirname(path) === path || depth > MAX_SYMLINK_DEPTH) return path;
    const parentDirectory = resolveSymlinks(dirname(path), depth);
    try {
      return resolveSymlinks(resolve(parentDirectory, readlinkSync(path)), depth + 1);
    } catch {
      return join(parentDirectory, basename(path));
    }
  }
}
