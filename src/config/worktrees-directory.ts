import { readdirSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { basename, dirname, join, sep } from "node:path";
import { resolveSymlinks } from "../base/symlinks";
import { ignoreErrorCode } from "../base/system-error";
import type { AppDirectories } from "./directories";

/**
 * The name of a worktree that is nested among private copies of its project's sibling directories, and of its parents
 * up to `NAME.upN`.
 */
export const NESTED_WORKTREE_NAME = "opun-tree";

/**
 * Returns the directory that holds this project's worktrees. It avoids paths with a hidden directory, such as
 * `~/.local`: static-file servers and many globs skip those, so tests that pass in the checkout would fail in a
 * worktree.
 */
export function getWorktreesDirectory({ data, home }: Pick<AppDirectories, "data" | "home">): string {
  const project = basename(data).replace(/^\.+/, "");
  const candidates = [join(data, "trees"), join(home, "opun-worktrees", project)];
  return (
    candidates.find(hasNoHiddenSegment) ??
    join(getPersistentTempDirectory(), `opun-worktrees-${userInfo().uid}`, project)
  );
}

/** Returns the worktrees directories of other projects, next to this project's. */
export function listOtherWorktreesDirectories(directories: Pick<AppDirectories, "data" | "home">): string[] {
  const ownDirectory = getWorktreesDirectory(directories);
  const [projectDirectory, subdirectory] =
    dirname(ownDirectory) === directories.data ? [directories.data, basename(ownDirectory)] : [ownDirectory, ""];
  const projects =
    ignoreErrorCode("ENOENT", () => readdirSync(dirname(projectDirectory), { withFileTypes: true })) ?? [];
  return projects
    .filter((entry) => entry.isDirectory() && entry.name !== basename(projectDirectory))
    .map(({ name }) => join(dirname(projectDirectory), name, subdirectory));
}

function hasNoHiddenSegment(directory: string): boolean {
  return !`${directory}${resolveSymlinks(directory)}`.includes(`${sep}.`);
}

/** A worktree may hold unmerged changes, and `/tmp` is emptied at each boot. */
function getPersistentTempDirectory(): string {
  return process.platform === "win32" ? tmpdir() : "/var/tmp";
}

/**
 * Returns the directories under which this project's worktrees can be: the data directory, and the one used if the data
 * directory is hidden.
 */
export function getWorktreeLocations(directories: AppDirectories): string[] {
  return [directories.data, getWorktreesDirectory(directories)];
}
