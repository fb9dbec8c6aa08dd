// Finds the excluded paths: those that a task wrote in its worktree and that no snapshot, and so no merge, includes.

import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { toPortableRelativePath } from "../../base/paths";
import { getPipInstallDirectory, hasPipInstalledPackages } from "../environments/python-startup";
import {
  decodeByteString,
  isWithinAnyPath,
  listAncestorDirectories,
  resolveBytePath,
  toByteString,
} from "../filesystem/byte-paths";
import { isBuildOutputDirectory, isCacheDirectory, isPackageDirectory } from "../filesystem/directory-kinds";
import { readFileStamp } from "../filesystem/file-stamps";
import {
  copyFileOrSymlink,
  createParentDirectories,
  listDirectoryNames,
  lstatIfExists,
  readFileOrSymlink,
} from "../filesystem/files";
import { getMetadataPaths, readWorktreeMetadata } from "../filesystem/worktree-metadata";
import { createWorktreeGitRunner, listIgnoredPaths, stripTrailingSlashes } from "../git/git";
import { listPathsUntrackedByTask, readTaskIndexEntries } from "../git/git-index";
import type { SnapshotRepository } from "../git/snapshot-repository";
import { getPaths } from "../git/trees";
import { findPossiblyChangedPaths } from "./change-detection";
import { type CopyRecord, readCopyRecord, refreshCopyRecord } from "./copy-record";
import { readExternalCopyRecords } from "./external-copier";

/** Build output above these limits is not backed up. It can be rebuilt. */
const BUILD_OUTPUT_BACKUP_LIMITS = { bytes: 256 * 1024 * 1024, files: 2000 };

const EXTERNAL_BACKUP_DIRECTORY = "outside-the-project";
const LOCAL_REF_PREFIXES = ["refs/heads", "refs/tags", "refs/stash"];
const BUNDLE_FILE = "commits.bundle";

interface DirectoryChanges {
  /** The paths that were written or deleted. */
  paths: string[];
  /** The new directories, and the descendants of the deleted ones. */
  impliedPaths: string[];
}

interface ExternalChanges extends DirectoryChanges {
  /** The private directory or file. If it is a file, or no longer a directory, its only path is "". */
  root: string;
  /** The path that `root` is a copy of. Unset for the directory that pip installs to. */
  originalPath?: string;
}

export interface ExcludedChanges extends DirectoryChanges {
  /** The changes in the worktree's private directories outside its root. */
  external: ExternalChanges[];
  /** Files that the task removed from the worktree's index and that still exist. */
  untrackedByTask: string[];
  /** The branches, tags and stash that the task created or updated. */
  refs: string[];
}

/**
 * Returns the task's changes that no snapshot includes: ignored files, index removals and refs. This read-only scan is
 * the slow input to `collectExcludedPaths`, because it visits every dependency file.
 */
export async function findExcludedChanges(
  snapshotRepository: SnapshotRepository,
  root: string,
): Promise<ExcludedChanges> {
  const metadata = readWorktreeMetadata(root);
  if (!metadata || !lstatIfExists(root)?.isDirectory())
    return { paths: [], impliedPaths: [], external: [], untrackedByTask: [], refs: [] };
  const git = snapshotRepository.createGitRunner(root);
  const unversionedPaths = new Set(metadata.borrowed);
  const [ignored, taskEntries, refs, possiblyChangedPaths] = await Promise.all([
    listIgnoredPaths(git),
    readTaskIndexEntries(git, root, metadata),
    listChangedRefs(root),
    findPossiblyChangedPaths(root, { only: metadata.borrowed }),
  ]);
  const copyRecord = readCopyRecord(root);
  const impliedPaths: string[] = [];
  const changedUnversionedPaths = await refreshCopyRecord(root, copyRecord, {
    only: unversionedPaths,
    possiblyChangedPaths,
    impliedPaths,
  });
  const newIgnoredPaths = new Set(
    stripTrailingSlashes(ignored).filter((path) => !isWithinAnyPath(path, unversionedPaths)),
  );
  const forceAddedPaths = new Set(getPaths(taskEntries));
  const changedIgnoredPaths = (
    await refreshCopyRecord(root, copyRecord, { only: newIgnoredPaths, impliedPaths })
  ).filter((path) => !forceAddedPaths.has(path));
  const untracked = metadata.isForBranch ? [] : await listPathsUntrackedByTask(git, taskEntries);
  return {
    paths: omitCaches([...changedUnversionedPaths, ...changedIgnoredPaths]),
    impliedPaths: omitCaches(impliedPaths),
    external: await findExternalChanges(root),
    untrackedByTask: untracked.filter((path) => lstatIfExists(resolveBytePath(root, path))),
    refs,
  };
}

async function findExternalChanges(worktreeRoot: string): Promise<ExternalChanges[]> {
  const copies: [string | undefined, CopyRecord][] = Object.entries(readExternalCopyRecords(worktreeRoot));
  if (hasPipInstalledPackages(worktreeRoot))
    copies.push([undefined, readCopyRecord(getPipInstallDirectory(worktreeRoot))]);
  const changes: ExternalChanges[] = [];
  for (const [originalPath, copyRecord] of copies) {
    const { root, top } = copyRecord;
    const stats = lstatIfExists(root);
    const impliedPaths: string[] = [];
    const isUnchangedFile = !top.inside && (readFileStamp(root) ?? "") === top.is;
    if (isUnchangedFile) continue;
    const paths =
      top.inside && stats?.isDirectory() ? await refreshCopyRecord(root, copyRecord, { impliedPaths }) : [""];
    changes.push({ root, originalPath, paths: omitCaches(paths), impliedPaths: omitCaches(impliedPaths) });
  }
  return changes;
}

function omitCaches(paths: string[]): string[] {
  return paths.filter((path) => !path.split("/").some(isCacheDirectory));
}

/**
 * Returns the sorted display names, relative to `root`, of a task's changes that no merge includes, and backs up the
 * files and commits to `backupDirectory` if it is given. A dependency directory is listed once, with a trailing slash,
 * and is not backed up.
 */
export async function collectExcludedPaths(
  project: string,
  root: string,
  { paths, external, untrackedByTask, refs }: ExcludedChanges,
  backupDirectory?: string,
): Promise<string[]> {
  const metadata = readWorktreeMetadata(root);
  if (!metadata || !lstatIfExists(root)?.isDirectory()) return [];
  const withheldPaths = (metadata.withheld ?? []).filter((path) => lstatIfExists(resolveBytePath(root, path)));
  const names = [
    ...untrackedByTask.map((path) => `${decodeByteString(path)} (its removal from git's index)`),
    ...refs.map((ref) => `.git/${ref}`),
    ...(hasPipInstalledPackages(root) ? ["what pip installed"] : []),
    ...collectPaths(root, [...paths, ...withheldPaths], backupDirectory, metadata.repositories),
    ...external.flatMap((changes) =>
      collectExternalPaths(project, changes, backupDirectory && join(backupDirectory, EXTERNAL_BACKUP_DIRECTORY)),
    ),
  ];
  if (backupDirectory && refs.length > 0) await bundleCommits(root, refs, backupDirectory);
  return [...new Set(names)].sort();
}

/** Returns the display names of `paths` under `root`, and backs up those that are not in a package directory. */
function collectPaths(root: string, paths: string[], backupDirectory?: string, repositories?: string[]): string[] {
  const findPackage = createPackageFinder(root, repositories);
  const files = paths.filter((path) => !findPackage(path));
  if (backupDirectory) backUpFiles(root, files, backupDirectory);
  return paths.map((path) => decodeByteString(findPackage(path)?.concat("/") ?? path));
}

/** Like `collectPaths`, for a private copy. The names are the originals' paths relative to `project`. */
function collectExternalPaths(
  project: string,
  { root, originalPath, paths }: ExternalChanges,
  backupDirectory?: string,
): string[] {
  if (!originalPath) return [];
  const name = toPortableRelativePath(project, originalPath);
  if (!paths.includes(""))
    return collectPaths(root, paths, backupDirectory && join(backupDirectory, basename(originalPath))).map(
      (path) => `${name}/${path}`,
    );
  if (backupDirectory) backUpFiles(dirname(root), [toByteString(basename(root))], backupDirectory);
  return [name];
}

async function listChangedRefs(root: string): Promise<string[]> {
  const directory = join(root, ".git");
  const initialRefs =
    readFileOrSymlink(getMetadataPaths(root).refsFile) ?? readFileOrSymlink(join(directory, "packed-refs")) ?? "";
  // The initial refs are all in `packed-refs`, and git writes a created or updated ref as a loose file.
  const isUnchanged =
    readFileOrSymlink(join(directory, "packed-refs")) === initialRefs &&
    LOCAL_REF_PREFIXES.every((name) => isMissingOrEmpty(join(directory, name)));
  if (isUnchanged) return [];
  const initialLines = new Set(initialRefs.split("\n"));
  const args = ["for-each-ref", "--format=%(objectname) %(refname)", ...LOCAL_REF_PREFIXES];
  // If the task has corrupted its `.git`, git exits with 128 and no refs are reported.
  const lines = (await createWorktreeGitRunner(root)(args, { allowedExitCode: 128 })).split("\n");
  return lines
    .filter((line) => line && !initialLines.has(line))
    .map((line) => decodeByteString(line.replace(/^\w+ /, "")));
}

function isMissingOrEmpty(path: string): boolean {
  const stats = lstatIfExists(path);
  return !stats || (stats.isDirectory() && listDirectoryNames(path).length === 0);
}

async function bundleCommits(root: string, refs: string[], directory: string): Promise<void> {
  fs.mkdirSync(directory, { recursive: true });
  const head = readWorktreeMetadata(root)?.head;
  const args = ["bundle", "create", "--quiet", join(directory, BUNDLE_FILE), ...refs, ...(head ? [`^${head}`] : [])];
  // Git exits with 128 if `refs` contain no new commit, in which case there is nothing to save.
  await createWorktreeGitRunner(root)(args, { allowedExitCode: 128 });
}

/**
 * Returns a function that finds the outermost package directory, such as `node_modules` or a virtual environment, that
 * contains a path under `root`. The files of a nested repository are not packages, even if it is in such a directory.
 */
export function createPackageFinder(root: string, repositories: string[] = []): (path: string) => string | undefined {
  const cache = new Map<string, boolean>();
  return (path) => {
    const directory = listAncestorDirectories(path).findLast((ancestor) =>
      cache.getOrInsertComputed(ancestor, () => isPackageDirectory(root, ancestor)),
    );
    const isInRepository = repositories.some((other) => path.startsWith(`${other}/`) && !directory?.startsWith(other));
    return isInRepository ? undefined : directory;
  };
}

function backUpFiles(root: string, paths: string[], directory: string): void {
  const files = paths.flatMap((path) => {
    const stats = lstatIfExists(resolveBytePath(root, path));
    const isOutput = path.split("/").slice(0, -1).some(isBuildOutputDirectory);
    return stats?.isFile() ? [{ path, size: stats.size, isOutput }] : [];
  });
  const outputFiles = files.filter((file) => file.isOutput);
  const outputBytes = outputFiles.reduce((sum, file) => sum + file.size, 0);
  const shouldSaveOutput =
    outputBytes <= BUILD_OUTPUT_BACKUP_LIMITS.bytes && outputFiles.length <= BUILD_OUTPUT_BACKUP_LIMITS.files;
  for (const { path } of files.filter((file) => shouldSaveOutput || !file.isOutput)) {
    createParentDirectories(directory, path);
    fs.rmSync(resolveBytePath(directory, path), { recursive: true, force: true });
    copyFileOrSymlink(resolveBytePath(root, path), resolveBytePath(directory, path));
  }
}
