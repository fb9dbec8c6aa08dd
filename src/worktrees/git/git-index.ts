import { join } from "node:path";
import { decodeByteString } from "../filesystem/byte-paths";
import { readContentStamp } from "../filesystem/files";
import { readWorktreeMetadata, type WorktreeMetadata } from "../filesystem/worktree-metadata";
import { type GitRunner, joinNulTerminated, splitNulTerminated } from "./git";
import { type FileChange, getPaths, SUBMODULE_MODE } from "./trees";

/** The maximum number of paths on one git command line, which is within the limit of every platform. */
export const MAX_PATHSPEC_COUNT = 100;

export interface GitIndexEntry {
  /** `MODE ID STAGE\tPATH` */
  line: string;
  path: string;
  /** The skip-worktree flag: the path is outside a sparse checkout, or was flagged manually. */
  isSkipped: boolean;
  isAssumedUnchanged: boolean;
}

/** The git arguments that produce an index listing for `parseIndexListing`. */
export const LIST_INDEX_ARGS = ["ls-files", "-z", "-v", "--stage"];

/** Returns the index listing (see `LIST_INDEX_ARGS`), and the paths that are neither tracked nor ignored. */
export async function listIndexAndUntracked(git: GitRunner): Promise<{ indexListing: string; untracked: string[] }> {
  const output = await git([...LIST_INDEX_ARGS, "--others", "--exclude-standard"]);
  // Git prints untracked files first.
  const untrackedEnd = output.search(/(?<=^|\0)(?!\? )/);
  return {
    indexListing: output.slice(untrackedEnd),
    untracked: splitNulTerminated(output.slice(0, untrackedEnd)).map((entry) => entry.slice(2)),
  };
}

export function parseIndexListing(indexListing: string): GitIndexEntry[] {
  return splitNulTerminated(indexListing).map(parseIndexEntry);
}

/**
 * Parses only the entries of submodules and of files flagged skip-worktree or assume-unchanged, which avoids allocating
 * an object per file in a large project.
 */
export function parseSpecialEntries(indexListing: string): GitIndexEntry[] {
  return [...`\0${indexListing}`.matchAll(/\0((?:[a-zS] |. 160000 )[^\0]+)/g)].map(([, entry = ""]) =>
    parseIndexEntry(entry),
  );
}

/** Returns the paths of the tracked symlinks in `indexListing`. */
export function listSymlinkPaths(indexListing: string): string[] {
  return [...`\0${indexListing}`.matchAll(/\0. 120000 [^\t]+\t([^\0]+)/g)].map(([, path = ""]) => path);
}

/**
 * Returns the paths of the empty files in `indexListing`. Git also lists intent-to-add files (`git add -N`) as empty.
 */
export function listEmptyFilePaths(indexListing: string): string[] {
  const emptyBlobPattern =
    / (?:e69de29bb2d1d6434b8b29ae775ad8c2e48c5391|473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813) 0\t([^\0]+)/g;
  return [...indexListing.matchAll(emptyBlobPattern)].map(([, path = ""]) => path);
}

export function listSubmodulePaths(entries: GitIndexEntry[]): string[] {
  return getPaths(entries.filter(({ line }) => line.startsWith(SUBMODULE_MODE)));
}

/**
 * Clears the skip-worktree and assume-unchanged flags, which hide edits from git, on those `entries` whose files exist.
 * Returns their paths.
 */
export async function clearIndexFlags(
  git: GitRunner,
  entries: GitIndexEntry[],
  pathExists: (path: string) => boolean,
): Promise<string[]> {
  const paths = getPaths(entries.filter((entry) => entry.isSkipped || entry.isAssumedUnchanged)).filter(pathExists);
  await runUpdateIndex(git, ["--no-assume-unchanged"], paths);
  await runUpdateIndex(git, ["--no-skip-worktree"], paths);
  return paths;
}

function parseIndexEntry(entry: string): GitIndexEntry {
  const tag = entry.charAt(0);
  return {
    line: entry.slice(2),
    path: entry.slice(entry.indexOf("\t") + 1),
    isSkipped: tag === "S" || tag === "s",
    isAssumedUnchanged: tag >= "a",
  };
}

/** Runs `git update-index` with `flags` on `paths`. Does nothing if `paths` is empty. */
export async function runUpdateIndex(git: GitRunner, flags: string[], paths: string[]): Promise<void> {
  if (paths.length > 0) await git(["update-index", ...flags, "-z", "--stdin"], { input: joinNulTerminated(paths) });
}

/**
 * Updates a git index whose listing is `oldListing` so that its listing becomes `newListing`. Unchanged entries keep
 * their cached stat data, except those in `recopiedPaths`: git treats a file of a different size as modified, even if
 * only its line endings differ.
 */
export async function syncIndex(
  git: GitRunner,
  oldListing: string,
  newListing: string,
  recopiedPaths: Set<string>,
): Promise<void> {
  if (oldListing === newListing && recopiedPaths.size === 0) return;
  // In a large project, building sets of all entries takes longer than running git.
  const toEntrySet = (listing: string) => new Set(oldListing === newListing ? [] : splitNulTerminated(listing));
  const [oldEntries, newEntries] = [toEntrySet(oldListing), toEntrySet(newListing)];
  const removed = [...oldEntries.difference(newEntries)].map(parseIndexEntry);
  const missingEntries = newEntries.difference(oldEntries);
  // Removing a path removes all of its merge stages.
  const stalePaths = recopiedPaths.union(new Set(getPaths(removed)));
  const added = splitNulTerminated(newListing)
    .filter((entry) => missingEntries.has(entry) || stalePaths.has(entry.slice(entry.indexOf("\t") + 1)))
    .map(parseIndexEntry);
  const lines = [...removed.map(({ line }) => line.replace(/^\d+/, "0")), ...added.map(({ line }) => line)];
  if (lines.length === 0) return;
  await git(["update-index", "--add", "--replace", "-z", "--index-info"], { input: joinNulTerminated(lines) });
  await runUpdateIndex(git, ["--skip-worktree"], getPaths(added.filter((entry) => entry.isSkipped)));
  await runUpdateIndex(git, ["--assume-unchanged"], getPaths(added.filter((entry) => entry.isAssumedUnchanged)));
}

/** Returns the path of the index in the worktree's own `.git` directory. */
export function getWorktreeIndexPath(worktree: string): string {
  return join(worktree, ".git", "index");
}

/**
 * Returns the content stamp of the worktree's own index, or undefined if it has none. A git checkpoint is a hard link to
 * the index, and so changes its ctime.
 */
export function readIndexStamp(worktree: string): string | undefined {
  return readContentStamp(worktree, ".git/index");
}

function hasTaskWrittenIndex(worktree: string, metadata = readWorktreeMetadata(worktree)): boolean {
  const stamp = readIndexStamp(worktree);
  return stamp !== undefined && stamp !== metadata?.indexStamp;
}

/**
 * Returns the entries of the worktree's own index if the task has modified that index, otherwise an empty array. They
 * show which files the task force-added or made sparse.
 */
export async function readTaskIndexEntries(
  git: GitRunner,
  worktree: string,
  metadata: WorktreeMetadata,
): Promise<GitIndexEntry[]> {
  if (!hasTaskWrittenIndex(worktree, metadata)) return [];
  // An index that the task has corrupted yields no entries; the task's files are still included in snapshots.
  return parseIndexListing(
    await git(LIST_INDEX_ARGS, { env: { GIT_INDEX_FILE: getWorktreeIndexPath(worktree) }, allowedExitCode: 128 }),
  );
}

/**
 * Returns the ignored files that the task removed from its index, as `git rm --cached` does. `git` must use the index
 * that the task started with.
 */
export async function listPathsUntrackedByTask(git: GitRunner, taskEntries: GitIndexEntry[]): Promise<string[]> {
  if (taskEntries.length === 0) return [];
  const tracked = new Set(getPaths(taskEntries));
  const ignored = splitNulTerminated(await git(["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]));
  return ignored.filter((path) => !tracked.has(path));
}

/**
 * Returns the paths of those uncommitted `changes` whose files git overwrote in `worktree` with the version in HEAD or
 * in the index, as `git checkout` does. Git caches a file's stat data in an index entry only when the two have the same
 * content, so new stat data for such a version shows this even after further edits. `git` must use the index that the
 * task started with. A path that the task has "staged" since no longer shows it.
 */
export async function listPathsRestoredByGit(
  git: GitRunner,
  worktree: string,
  changes: FileChange[],
): Promise<Map<string, "restored" | "staged" | undefined>> {
  if (!hasTaskWrittenIndex(worktree)) return new Map();
  const pathspecs = changes.length <= MAX_PATHSPEC_COUNT ? getPaths(changes).map(decodeByteString) : [];
  const readEntries = async (env?: Record<string, string>) => {
    const args = ["--literal-pathspecs", "ls-files", "-z", "--stage", "--debug", "--", ...pathspecs];
    const output = await git(args, { env, allowedExitCode: 128 });
    const matches = output.matchAll(/ (\w+) 0\t([^\0]+)\0 {2}ctime: (\S+)/g);
    return new Map(matches.map(([, blob, path, ctime]) => [path, { blob, ctime }]));
  };
  const [initialEntries, taskEntries] = await Promise.all([
    readEntries(),
    readEntries({ GIT_INDEX_FILE: getWorktreeIndexPath(worktree) }),
  ]);
  const getState = ({ path, oldBlob, newBlob }: FileChange) => {
    const [initialEntry, entry] = [initialEntries.get(path), taskEntries.get(path)];
    if (!entry || entry.ctime === "0:0" || entry.ctime === initialEntry?.ctime || entry.blob === newBlob)
      return undefined;
    return entry.blob === oldBlob || entry.blob === initialEntry?.blob ? "restored" : "staged";
  };
  return new Map(changes.map((change) => [change.path, getState(change)]));
}
