// What a git tree cannot store about a change: permissions other than the executable bit, and directories.
import { constants, type Stats } from "node:fs";
import * as z from "zod";
import { listAncestorDirectories, resolveBytePath } from "./byte-paths";
import { getEntryKind, lstatIfExists } from "./files";

/**
 * The mode of a file or directory before and after a change. A mode has the file type and permission bits, and is 0 for
 * a path that does not exist or is a symlink. Equal modes mark a directory that stays even if it becomes empty.
 */
export const modeChangeSchema = z.object({ path: z.string(), from: z.number(), to: z.number() });
export type ModeChange = z.infer<typeof modeChangeSchema>;

export const PERMISSION_BITS = 0o777;

export function getMode(stats: Stats | undefined): number {
  return stats?.isFile() || stats?.isDirectory() ? stats.mode & (constants.S_IFMT | PERMISSION_BITS) : 0;
}

/** Returns the mode of `path` under `root`, or 0 if the path goes through a symlink. */
export function readMode(root: string, path: string): number {
  return getEntryKind(root, path) ? getMode(lstatIfExists(resolveBytePath(root, path))) : 0;
}

export function isDirectoryMode(mode: number): boolean {
  return (mode & constants.S_IFMT) === constants.S_IFDIR;
}

export function hasSameType(firstMode: number, secondMode: number): boolean {
  return (firstMode & constants.S_IFMT) === (secondMode & constants.S_IFMT);
}

/** Returns `mode` with an executable bit for each read bit, or with none. */
export function withExecutableBits(mode: number, isExecutable: boolean): number {
  return (mode & ~0o111) | (isExecutable ? (mode & 0o444) >> 2 : 0);
}

/**
 * Returns the result of applying a change to a path whose mode is `currentMode`. If someone else has set that mode
 * since, the change can only remove permissions from it.
 */
export function mergeMode(currentMode: number, { from, to }: ModeChange): number {
  if (currentMode === from || !hasSameType(currentMode, to)) return to;
  return hasSameType(from, to) ? currentMode & ~(from & ~to) : currentMode & to;
}

/** Combines consecutive changes into one for each path. */
export function combineModeChanges(changes: ModeChange[]): ModeChange[] {
  const changesByPath = new Map<string, ModeChange>();
  for (const change of changes) {
    const previous = changesByPath.get(change.path);
    if (!previous) changesByPath.set(change.path, change);
    else if (change.from !== change.to)
      changesByPath.set(change.path, { ...previous, to: mergeMode(previous.to, change) });
  }
  return [...changesByPath.values()];
}

/** Returns the changes that undo `changes`. Call it before they are applied to `root`. */
export function invertModeChanges(root: string, changes: ModeChange[]): ModeChange[] {
  return changes.map((change) => {
    const currentMode = readMode(root, change.path);
    return { path: change.path, from: mergeMode(currentMode, change), to: currentMode };
  });
}

/** Returns the changes that take the worktree `root`, which has `currentChanges`, back to having `earlierChanges`. */
export function getRestoringModeChanges(
  root: string,
  currentChanges: ModeChange[],
  earlierChanges: ModeChange[],
): ModeChange[] {
  const earlierModes = new Map([
    ...currentChanges.map(({ path, from }) => [path, from] as const),
    ...earlierChanges.map(({ path, to }) => [path, to] as const),
  ]);
  return [...earlierModes].map(([path, to]) => ({ path, from: readMode(root, path), to }));
}

/**
 * Returns the paths of those `changes` that a diff of trees may not show: changed permissions, and empty directories
 * that were created or deleted. A directory has a trailing slash.
 */
export function listModeOnlyPaths(changes: ModeChange[] = []): string[] {
  const parents = new Set(changes.flatMap(({ path }) => listAncestorDirectories(path)));
  return changes.flatMap(({ path, from, to }) => {
    if (from === to) return [];
    if (hasSameType(from, to)) return [isDirectoryMode(to) ? `${path}/` : path];
    return (isDirectoryMode(from) || isDirectoryMode(to)) && !(from && to) && !parents.has(path) ? [`${path}/`] : [];
  });
}
