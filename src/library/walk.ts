import { readdirSync, realpathSync, statSync } from "node:fs";
import { join } from "node:path";
import { ignoreErrorCode } from "../base/system-error";
import { getErrorMessage, UserError } from "../base/user-error";

const MAX_ENTRIES = 50_000;
const SKIPPED_DIRECTORIES = new Set([".git", "node_modules"]);

/**
 * Lists every file under `root` in name order, skipping `.git` and `node_modules`. Follows symlinks, and visits each
 * directory once.
 */
export function listFilesRecursively(root: string): string[] {
  const files: string[] = [];
  const visited = new Set<string>();
  let entryCount = 0;

  function visitDirectory(directory: string): void {
    const realPath = realpathSync(directory);
    if (visited.has(realPath)) return;
    visited.add(realPath);
    for (const name of readdirSync(directory).sort()) {
      if (++entryCount > MAX_ENTRIES) throw new Error(`it holds over ${MAX_ENTRIES} files`);
      const path = join(directory, name);
      // Skip dangling and circular symlinks.
      const stats = ignoreErrorCode("ELOOP", () => statSync(path, { throwIfNoEntry: false }));
      if (stats?.isFile()) files.push(path);
      else if (stats?.isDirectory() && !SKIPPED_DIRECTORIES.has(name)) visitDirectory(path);
    }
  }

  try {
    visitDirectory(root);
  } catch (error) {
    throw new UserError(`${root} cannot be searched: ${getErrorMessage(error)}.`);
  }
  return files;
}
