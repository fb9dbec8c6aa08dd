// Git trees and the differences between them.
import type { ModeChange } from "../filesystem/mode-changes";

export const SUBMODULE_MODE = "160000";
export const ABSENT_MODE = "000000";

export interface TreeSnapshot {
  root: string;
  tree: string;
  /** Relative to the modes that a worktree was populated with. Empty for the checkout. */
  modeChanges: ModeChange[];
  index: string;
  /** Untracked nested repositories, whose files a tree cannot contain. */
  repositories: string[];
  /** Files that contain the worktree's path on disk and the checkout's path in the tree. */
  rewrittenPaths: string[];
  /** The files whose stat data differs from the index that the snapshot started from. */
  editedFiles: FileChange[];
  /** The files in `tree` that this index lacks. */
  addedPaths: string[];
}

export interface FileChange {
  path: string;
  oldMode: string;
  newMode: string;
  oldBlob: string;
  newBlob: string;
}

/** Parses the output of a git diff command that ran with `-z --raw`. */
export function parseFileChanges(output: string): FileChange[] {
  return [...output.matchAll(/:(\d+) (\d+) (\w+) (\w+) \w+\0([^\0]+)\0/g)].map(
    ([, oldMode = "", newMode = "", oldBlob = "", blob = "", path = ""]) => ({
      path,
      oldMode,
      newMode,
      oldBlob,
      newBlob: blob,
    }),
  );
}

export function getPaths(entries: { path: string }[]): string[] {
  return entries.map((entry) => entry.path);
}
