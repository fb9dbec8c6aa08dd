// Changes working files atomically. New versions are first copied to the work tree's file system, and old versions stay
// there until the end, so that both the swap and its rollback are renames, which a full disk does not stop.
//
// The name of the plan file is the phase. `prepared`: the work tree has only gained temporary directories. `plan`: files
// are being swapped, and recovery rolls back unless the caller has committed the transaction's ID.

import * as fs from "node:fs";
import { join } from "node:path";
import { renameWithRetry } from "../../base/rename";
import { replaceFile } from "../../base/replace-file";
import { getErrorMessage, UserError } from "../../base/user-error";
import { type BytePath, listAncestorDirectories, resolveBytePath } from "../filesystem/byte-paths";
import { hasSameContents } from "../filesystem/file-chunks";
import {
  copyFileOrSymlink,
  createParentDirectories,
  getEntryKind,
  lstatIfExists,
  readContentStamp,
  removeTree,
  syncPath,
} from "../filesystem/files";
import { type ModeChange, PERMISSION_BITS, readMode } from "../filesystem/mode-changes";
import { splitNulTerminated } from "../git/git";
import type { SnapshotRepository } from "../git/snapshot-repository";
import { getPaths, type TreeSnapshot } from "../git/trees";
import { getStagingDirectory, stageFiles } from "./file-staging";
import { createPlan, type PlannedFile, readPlan, type TransactionPlan } from "./transaction-plan";

const MAX_PATHSPEC_COUNT = 20;

export interface TransactionTarget {
  tree: string;
  /** The permissions and directories that go with `tree`. */
  modeChanges: ModeChange[];
  /** The files are flushed to the disk before `commit` is called. */
  isDurable: boolean;
  /** Stores the transaction's ID, once all files are in place. If it throws, they are rolled back. */
  commit(id: string): Promise<void>;
}

/** A planned file, with the absolute paths of its current version and of its versions in the temporary directory. */
interface FileSwap extends PlannedFile {
  currentPath: BytePath;
  oldPath: BytePath;
  newPath: BytePath;
}

/**
 * Atomically updates the working files from `snapshot` to `tree`. Returns false, changing nothing, if an affected file
 * has been edited since the snapshot.
 */
export async function applyTreeAtomically(
  snapshotRepository: SnapshotRepository,
  transactionDirectory: string,
  snapshot: TreeSnapshot,
  { tree, modeChanges, isDurable, commit }: TransactionTarget,
): Promise<boolean> {
  const { root } = snapshot;
  const changes = await snapshotRepository.listFileChanges(snapshot.tree, tree);
  const request = { root, tree, changes, modeChanges };
  let committedId: string | undefined;
  try {
    const versions = new Map(changes.map(({ path }) => [path, readContentStamp(root, path)]));
    await stageFiles(snapshotRepository, transactionDirectory, request);
    if (await hasEditsSinceSnapshot(snapshotRepository, snapshot, getPaths(changes))) return false;
    const plan = createPlan(request);
    prepareFiles(transactionDirectory, plan, isDurable);
    setPhase(transactionDirectory, "prepared", "plan");
    if (isDurable) syncPath(transactionDirectory);
    if (!swapFiles(plan, versions)) return false;
    const directories = new Set(["", ...getPaths(changes).flatMap(listAncestorDirectories)]);
    for (const directory of isDurable ? directories : []) syncPath(resolveBytePath(root, directory));
    await commit(plan.id);
    committedId = plan.id;
    return true;
  } catch (error) {
    throw new UserError(`No file in ${root} was changed: ${getErrorMessage(error)}`);
  } finally {
    recoverFileTransaction(transactionDirectory, committedId);
  }
}

/** Rolls back a transaction other than `committedId`, and deletes its temporary files and `transactionDirectory`. */
export function recoverFileTransaction(transactionDirectory: string, committedId: string | undefined): void {
  const startedPlan = readPlan(transactionDirectory, "plan");
  if (startedPlan && startedPlan.id !== committedId) rollBack(transactionDirectory, startedPlan);
  if (startedPlan) setPhase(transactionDirectory, "plan", "prepared");
  const plan = startedPlan ?? readPlan(transactionDirectory, "prepared");
  for (const directory of plan ? listTempDirectories(plan) : []) removeTree(directory);
  // Delete the plan first: it must never outlive the staged files that it describes.
  for (const name of ["prepared", ""]) fs.rmSync(join(transactionDirectory, name), { recursive: true, force: true });
}

function setPhase(transactionDirectory: string, from: string, to: string): void {
  renameWithRetry(join(transactionDirectory, from), join(transactionDirectory, to));
}

async function hasEditsSinceSnapshot(
  snapshotRepository: SnapshotRepository,
  { root, index, rewrittenPaths }: TreeSnapshot,
  paths: string[],
): Promise<boolean> {
  if (paths.length === 0) return false;
  // With few and ASCII paths, git can skip the other files.
  const pathspecs = paths.length <= MAX_PATHSPEC_COUNT && paths.every((path) => /^[ -~]+$/.test(path)) ? paths : [];
  const args = ["--literal-pathspecs", "diff-files", "-z", "--name-only", "--", ...pathspecs];
  const editedPaths = new Set(splitNulTerminated(await snapshotRepository.createGitRunner(root, index)(args)));
  return paths.some((path) => editedPaths.has(path) && !rewrittenPaths.includes(path));
}

function listFileSwaps({ root, files }: TransactionPlan): FileSwap[] {
  return files.map((file, index) => ({
    ...file,
    currentPath: resolveBytePath(root, file.path),
    oldPath: resolveBytePath(root, `${file.tempDirectory}/old-${index}`),
    newPath: resolveBytePath(root, `${file.tempDirectory}/new-${index}`),
  }));
}

function listTempDirectories({ root, files }: TransactionPlan): BytePath[] {
  return [...new Set(files.map((file) => file.tempDirectory))].map((path) => resolveBytePath(root, path));
}

/** Makes every write that needs disk space, before any working file changes. */
function prepareFiles(transactionDirectory: string, plan: TransactionPlan, isDurable: boolean): void {
  replaceFile(join(transactionDirectory, "prepared"), JSON.stringify(plan), { mode: 0o600, flush: isDurable });
  for (const directory of listTempDirectories(plan)) fs.mkdirSync(directory, { mode: 0o700 });
  for (const { path, newPath } of listFileSwaps(plan).filter(({ isDeleted }) => !isDeleted)) {
    copyFileOrSymlink(resolveBytePath(getStagingDirectory(transactionDirectory), path), newPath);
    if (isDurable) syncPath(newPath);
  }
}

/** Returns false at the first file that no longer has its version in `versions`. */
function swapFiles(plan: TransactionPlan, versions: Map<string, string | undefined>): boolean {
  const { root } = plan;
  const swaps = listFileSwaps(plan);
  // Deletions run first, to free their paths.
  for (const { path, currentPath, oldPath } of swaps.filter(({ isDeleted }) => isDeleted)) {
    const version = readContentStamp(root, path);
    if (version !== versions.get(path)) return false;
    if (version) renameWithRetry(currentPath, oldPath);
  }
  for (const { path } of plan.removedDirectories) removeDirectoryIfEmpty(root, path);
  for (const { path, mode } of plan.createdDirectories) createDirectory(root, path, mode);
  for (const { path, to } of plan.permissionChanges) setPermissions(root, path, to);
  for (const { path, currentPath, oldPath, newPath } of swaps.filter(({ isDeleted }) => !isDeleted)) {
    const version = readContentStamp(root, path);
    if (version && version !== versions.get(path)) return false;
    if (version) backUpFile(currentPath, oldPath);
    else createParentDirectories(root, path);
    renameWithRetry(newPath, currentPath);
  }
  return true;
}

/** Prefers a hard link, so that readers never find `path` missing. */
function backUpFile(path: BytePath, backupPath: BytePath): void {
  try {
    // On macOS, `link` follows a symlink.
    if (fs.lstatSync(path).isFile()) fs.linkSync(path, backupPath);
    else renameWithRetry(path, backupPath);
  } catch {
    renameWithRetry(path, backupPath);
  }
}

/** Undoes any part of `swapFiles`, except in files that have been edited since. It is safe to repeat. */
function rollBack(transactionDirectory: string, plan: TransactionPlan): void {
  const { root } = plan;
  const swaps = listFileSwaps(plan).filter(({ tempDirectory }) => getEntryKind(root, tempDirectory));
  for (const { path, isAdded, isDeleted, currentPath, oldPath, newPath } of swaps) {
    if (isDeleted || lstatIfExists(newPath)) continue;
    if (!hasSameContents(currentPath, resolveBytePath(getStagingDirectory(transactionDirectory), path))) continue;
    if (lstatIfExists(oldPath)) renameWithRetry(oldPath, currentPath);
    else if (isAdded) renameWithRetry(currentPath, newPath);
  }
  for (const { path, from, to } of plan.permissionChanges)
    if (readMode(root, path) === to) setPermissions(root, path, from);
  for (const { path } of plan.createdDirectories.toReversed()) removeDirectoryIfEmpty(root, path);
  for (const { path, from } of plan.removedDirectories.toReversed()) createDirectory(root, path, from);
  for (const { path, currentPath, oldPath } of swaps) {
    if (!lstatIfExists(oldPath) || lstatIfExists(currentPath)) continue;
    createParentDirectories(root, path);
    renameWithRetry(oldPath, currentPath);
  }
}

export function removeDirectoryIfEmpty(root: string, path: string): void {
  const directory = resolveBytePath(root, path);
  if (getEntryKind(root, path) !== "directory" || directory.toString() === process.cwd()) return;
  if (fs.readdirSync(directory).length === 0) fs.rmdirSync(directory);
}

function createDirectory(root: string, path: string, mode: number | undefined): void {
  if (lstatIfExists(resolveBytePath(root, path))) return;
  fs.mkdirSync(resolveBytePath(root, path), { recursive: true });
  if (mode !== undefined) setPermissions(root, path, mode);
}

/** Keeps the special bits, such as the setgid bit that a directory inherits. */
function setPermissions(root: string, path: string, mode: number): void {
  const target = resolveBytePath(root, path);
  fs.chmodSync(target, (fs.lstatSync(target).mode & 0o7000) | (mode & PERMISSION_BITS));
}
