// Finds the permissions and directories that a task changed, by comparing its worktree with a baseline.
//
// No file is visited needlessly. `chmod` updates a file's ctime, so a snapshot lists the file as edited, and the
// baseline names only the exceptions: directories, files with an unusual mode, and files that git would not list.

import * as fs from "node:fs";
import { ignoreErrorCode } from "../../base/system-error";
import { isWithinAnyPath, joinChildPath, listAncestorDirectories, resolveBytePath } from "../filesystem/byte-paths";
import { isCacheDirectory, isDependencyDirectory } from "../filesystem/directory-kinds";
import { ignoreAccessErrors, listDirectoryNames, lstatIfExists } from "../filesystem/files";
import { getMode, hasSameType, isDirectoryMode, type ModeChange, withExecutableBits } from "../filesystem/mode-changes";
import { type ModeBaseline, readWorktreeMetadata } from "../filesystem/worktree-metadata";
import { type GitRunner, joinNulTerminated, omitIgnoredPaths, splitNulTerminated } from "./git";
import { parseIndexListing } from "./git-index";
import { getPaths, type TreeSnapshot } from "./trees";

/** Git compares ctimes in whole seconds, and some file systems store times in steps of two. */
const TIMESTAMP_MARGIN_MS = 2000;
const DEFAULT_FILE_MODE = fs.constants.S_IFREG | 0o644;

export interface BaselineRequest {
  /** The snapshot of the newly populated worktree. */
  snapshot: TreeSnapshot;
  /** A time after the worktree's last write. */
  recordedAt: number;
  /** The paths that no snapshot includes. */
  borrowed: string[];
  indexListing: string;
  /** The baseline of the worktree's previous task, and the files that have been copied again since. */
  previous?: ModeBaseline;
  recopiedPaths: Set<string>;
}

/** Records the modes that a worktree starts with. */
export async function createModeBaseline(git: GitRunner, request: BaselineRequest): Promise<ModeBaseline> {
  const { snapshot, recordedAt, previous } = request;
  const listedPaths = new Set([...getPaths(snapshot.editedFiles), ...snapshot.addedPaths]);
  const copiedPaths = previous ? [...request.recopiedPaths] : getPaths(parseIndexListing(request.indexListing));
  const borrowedPaths = new Set(request.borrowed);
  const knownPaths = parseModes(previous)
    .keys()
    .filter((path) => !isWithinAnyPath(path, borrowedPaths));
  const paths = [...withAncestors([...copiedPaths, ...listedPaths]), ...knownPaths];
  const statsByPath = await readStats(git, snapshot.root, paths, request.borrowed, previous?.recordedAt ?? 0);
  const fileMode = previous?.fileMode ?? findCommonFileMode(statsByPath.values());
  const entries = statsByPath.entries().flatMap(([path, stats]) => {
    const isImplied =
      !listedPaths.has(path) &&
      isUsualMode(getMode(stats), fileMode) &&
      stats.ctimeMs < recordedAt - TIMESTAMP_MARGIN_MS;
    return isImplied ? [] : [`${getMode(stats)} ${path}`];
  });
  return { recordedAt, fileMode, entries: joinNulTerminated([...entries]) };
}

/** Returns how the modes in the snapshot's worktree differ from its baseline. Empty if it has no baseline. */
export async function readModeChanges(
  git: GitRunner,
  { root, editedFiles, addedPaths }: Omit<TreeSnapshot, "modeChanges">,
): Promise<ModeChange[]> {
  const { modeBaseline: baseline, borrowed = [] } = readWorktreeMetadata(root) ?? {};
  if (!baseline) return [];
  const initialModes = parseModes(baseline);
  const paths = [...withAncestors([...getPaths(editedFiles), ...addedPaths]), ...initialModes.keys()];
  const statsByPath = await readStats(git, root, paths, borrowed, baseline.recordedAt);
  for (const { path, oldMode } of editedFiles) {
    if (initialModes.has(path) || !oldMode.startsWith("100")) continue;
    const mode = getMode(statsByPath.get(path));
    const isUsual = isUsualMode(mode, baseline.fileMode);
    initialModes.set(path, isUsual ? mode : withExecutableBits(baseline.fileMode, oldMode === "100755"));
  }

  const isEmpty = (path: string): boolean =>
    ignoreErrorCode("EACCES", () => listDirectoryNames(resolveBytePath(root, path)))?.length === 0;
  const newEmptyDirectories = statsByPath
    .entries()
    .filter(([path, stats]) => stats.isDirectory() && !initialModes.has(path) && isEmpty(path))
    .map(([path]) => path);
  // A directory that has, or had, only ignored files is no part of the change.
  const versionedPaths = withAncestors([...getPaths(editedFiles), ...addedPaths, ...newEmptyDirectories]);
  const borrowedParents = new Set(borrowed.flatMap(listAncestorDirectories));
  const changes = new Map<string, ModeChange>();
  for (const path of new Set([...initialModes.keys(), ...versionedPaths])) {
    const from = initialModes.get(path) ?? 0;
    const to = getIntendedMode(from, statsByPath.get(path), baseline.recordedAt);
    if (from !== to && (to !== 0 || !borrowedParents.has(path))) changes.set(path, { path, from, to });
  }
  for (const path of [...changes.keys(), ...getPaths(editedFiles)].flatMap(listAncestorDirectories)) {
    const mode = getMode(statsByPath.get(path));
    if (mode && !changes.has(path)) changes.set(path, { path, from: mode, to: mode });
  }
  return [...changes.values()].sort((first, second) => (first.path < second.path ? -1 : 1));
}

/**
 * A program that replaces a private file, as `git checkout` does, gives the new one the default mode. Only `chmod` on
 * the original may therefore give others more access.
 */
function getIntendedMode(initialMode: number, stats: fs.Stats | undefined, recordedAt: number): number {
  const mode = isDirectoryMode(getMode(stats)) ? getMode(stats) | 0o700 : getMode(stats);
  if (!stats || !hasSameType(initialMode, mode) || (stats.birthtimeMs > 0 && stats.birthtimeMs <= recordedAt))
    return mode;
  return mode & (initialMode | 0o700 | (stats.isFile() ? withExecutableBits(initialMode, true) : 0));
}

/**
 * Returns the stats of the files and directories among `paths`, and of the directories that git does not ignore and
 * that have been created in them since `sinceTime`.
 */
async function readStats(
  git: GitRunner,
  root: string,
  paths: string[],
  borrowed: string[],
  sinceTime: number,
): Promise<Map<string, fs.Stats>> {
  const borrowedPaths = new Set(borrowed);
  const statsByPath = new Map<string, fs.Stats>();
  // Sorted, so that a path below a symlink is never followed.
  for (let pendingPaths = ["", ...new Set(paths)].sort(); pendingPaths.length > 0;) {
    const subdirectories: string[] = [];
    for (const path of pendingPaths) {
      const parent = path.slice(0, Math.max(0, path.lastIndexOf("/")));
      if (path && !statsByPath.get(parent)?.isDirectory()) continue;
      const stats = ignoreErrorCode("EACCES", () => lstatIfExists(resolveBytePath(root, path)));
      if (!stats || getMode(stats) === 0) continue;
      statsByPath.set(path, stats);
      if (stats.isDirectory() && !borrowedPaths.has(path) && stats.ctimeMs >= sinceTime - TIMESTAMP_MARGIN_MS)
        for (const subdirectory of listSubdirectories(root, path)) subdirectories.push(subdirectory);
    }
    const unknownPaths = subdirectories.filter((path) => !statsByPath.has(path) && !borrowedPaths.has(path));
    pendingPaths = await omitIgnoredPaths(git, unknownPaths);
  }
  statsByPath.delete("");
  return statsByPath;
}

function listSubdirectories(root: string, directory: string): string[] {
  const options = { withFileTypes: true, encoding: "latin1" } as const;
  // Git also skips a directory that is unreadable or has just been deleted.
  const entries = ignoreAccessErrors(() => fs.readdirSync(resolveBytePath(root, directory), options)) ?? [];
  if (directory && entries.some(({ name }) => name === ".git")) return [];
  return entries
    .filter((entry) => entry.isDirectory())
    .filter(({ name }) => name !== ".git" && !isCacheDirectory(name) && !isDependencyDirectory(name))
    .map(({ name }) => joinChildPath(directory, name));
}

function withAncestors(paths: string[]): Set<string> {
  return new Set([...paths, ...paths.flatMap(listAncestorDirectories)]);
}

function parseModes(baseline: ModeBaseline | undefined): Map<string, number> {
  return new Map(
    splitNulTerminated(baseline?.entries ?? "").map((entry) => [
      entry.slice(entry.indexOf(" ") + 1),
      Number.parseInt(entry, 10),
    ]),
  );
}

function isUsualMode(mode: number, fileMode: number): boolean {
  return mode === fileMode || mode === withExecutableBits(fileMode, true);
}

function findCommonFileMode(allStats: IteratorObject<fs.Stats>): number {
  const files = allStats.filter((stats) => stats.isFile());
  const groups = [...Map.groupBy(files, (stats) => withExecutableBits(getMode(stats), false))];
  return groups.sort(([, first], [, second]) => second.length - first.length)[0]?.[0] ?? DEFAULT_FILE_MODE;
}
