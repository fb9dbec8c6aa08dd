// Decides which files and directories a file transaction changes, and stores that plan for recovery.
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { TEMP_FILE_PREFIX } from "../../base/replace-file";
import { UserError } from "../../base/user-error";
import { decodeByteString, joinChildPath, listAncestorDirectories, resolveBytePath } from "../filesystem/byte-paths";
import { getEntryKind, lstatIfExists, readJsonFile, walkTree } from "../filesystem/files";
import { hasSameType, isDirectoryMode, mergeMode, modeChangeSchema, readMode } from "../filesystem/mode-changes";
import { ABSENT_MODE, getPaths } from "../git/trees";
import type { StagingRequest } from "./file-staging";

const plannedFileSchema = z.object({
  path: z.string(),
  isAdded: z.boolean(),
  isDeleted: z.boolean(),
  /** A temporary directory in the work tree, on the file system of `path`, for its old and new versions. */
  tempDirectory: z.string(),
});
export type PlannedFile = z.infer<typeof plannedFileSchema>;

const planSchema = z.object({
  id: z.string(),
  root: z.string(),
  files: z.array(plannedFileSchema),
  /** Deleted if they are empty, innermost first. `from` is the mode to restore. */
  removedDirectories: z.array(modeChangeSchema),
  /** Outermost first. Without `mode`, the umask applies. */
  createdDirectories: z.array(z.object({ path: z.string(), mode: z.number().optional() })),
  /** The permission changes of paths that are not replaced. */
  permissionChanges: z.array(modeChangeSchema),
});
export type TransactionPlan = z.infer<typeof planSchema>;

export function readPlan(transactionDirectory: string, name: string): TransactionPlan | undefined {
  return readJsonFile(join(transactionDirectory, name), planSchema);
}

/** Plans the changes against the current contents of `root`. Throws if an ignored file blocks one of them. */
export function createPlan({ root, changes, modeChanges }: StagingRequest): TransactionPlan {
  const deletedPaths = getPaths(changes.filter(({ newMode }) => newMode === ABSENT_MODE));
  const writtenPaths = getPaths(changes.filter(({ newMode }) => newMode !== ABSENT_MODE));
  const directoryModes = new Map(modeChanges.filter(({ to }) => isDirectoryMode(to)).map(({ path, to }) => [path, to]));
  const newDirectories = getPaths(modeChanges.filter(({ from, to }) => isDirectoryMode(to) && !isDirectoryMode(from)));
  const addedPaths = getPaths(changes.filter(({ oldMode }) => oldMode === ABSENT_MODE));
  requireUnobstructedPaths(root, addedPaths, deletedPaths);

  const changedPaths = new Set(getPaths(changes));
  const isBlockedByFile = (directory: string): boolean =>
    [directory, ...listAncestorDirectories(directory)].some((path) =>
      changedPaths.has(path) ? writtenPaths.includes(path) : getEntryKind(root, path) === "file",
    );
  const requiredDirectories = new Set([
    ...writtenPaths.flatMap(listAncestorDirectories),
    ...newDirectories
      .filter((path) => !isBlockedByFile(path))
      .flatMap((path) => [path, ...listAncestorDirectories(path)]),
  ]);
  const obsoleteDirectories = new Set([
    ...[
      ...deletedPaths.flatMap(listAncestorDirectories),
      ...getPaths(modeChanges.filter(({ from }) => isDirectoryMode(from))),
    ].filter((path) => !directoryModes.has(path) && !requiredDirectories.has(path)),
    ...addedPaths.flatMap((path) => listTree(root, path)),
  ]);
  const removedDirectories = [...obsoleteDirectories]
    .sort()
    .reverse()
    .map((path) => ({ path, from: readMode(root, path), to: 0 }))
    .filter(({ from }) => isDirectoryMode(from));

  const getTempDirectory = createTempDirectoryResolver(root, getPaths(removedDirectories));
  return {
    id: randomUUID(),
    root,
    files: changes.map(({ path, oldMode, newMode }) => ({
      path,
      isAdded: oldMode === ABSENT_MODE,
      isDeleted: newMode === ABSENT_MODE,
      tempDirectory: getTempDirectory(path),
    })),
    removedDirectories,
    createdDirectories: [...requiredDirectories]
      .filter((path) => !isDirectory(root, path))
      .sort()
      .map((path) => ({ path, mode: directoryModes.get(path) })),
    permissionChanges: modeChanges.flatMap((change) => {
      const { path } = change;
      // A file that exists although the change adds it is already as it should be.
      if (changedPaths.has(path) || !(change.from || isDirectoryMode(change.to))) return [];
      const from = readMode(root, path);
      const to = mergeMode(from, change);
      return from !== to && hasSameType(from, to) ? [{ path, from, to }] : [];
    }),
  };
}

/** Returns a function that chooses a file's temporary directory, in its nearest ancestor that exists throughout. */
function createTempDirectoryResolver(root: string, removedDirectories: string[]): (path: string) => string {
  const name = TEMP_FILE_PREFIX + randomUUID();
  const rootDevice = fs.statSync(root).dev;
  const readStats = (path: string): fs.Stats => fs.lstatSync(resolveBytePath(root, path));
  // Compare inodes, since a rename may change only the case of a name on a case-insensitive file system.
  const removedInodes = new Set(removedDirectories.map((path) => readStats(path).ino));
  const isUsable = (directory: string): boolean => {
    if (!isDirectory(root, directory)) return false;
    const { ino, dev } = readStats(directory);
    return !removedInodes.has(ino) || dev !== rootDevice;
  };
  return (path) => joinChildPath(listAncestorDirectories(path).find(isUsable) ?? "", name);
}

/**
 * Throws if an existing file blocks one of `addedPaths`. Ignored files are in no tree, so the merge cannot detect them.
 */
function requireUnobstructedPaths(root: string, addedPaths: string[], deletedPaths: string[]): void {
  const readInode = (path: string): number | undefined => lstatIfExists(resolveBytePath(root, path))?.ino;
  const deletedInodes = new Set(deletedPaths.map(readInode));
  for (const addedPath of addedPaths) {
    const blockingFile = [...listAncestorDirectories(addedPath), addedPath, ...listTree(root, addedPath)].find(
      (path) => isNonDirectory(root, path) && !deletedInodes.has(readInode(path)),
    );
    if (blockingFile)
      throw new UserError(
        `${decodeByteString(blockingFile)} blocks a path that the merge creates. Move it and try again.`,
      );
  }
}

/** Returns the directory `path` and everything in it, or an empty array if `path` is not a directory. */
function listTree(root: string, path: string): string[] {
  return isDirectory(root, path) ? Array.from(walkTree(root, path), ([entryPath]) => entryPath) : [];
}

function isDirectory(root: string, path: string): boolean {
  return getEntryKind(root, path) === "directory";
}

/** Unlike `getEntryKind`, this counts special files such as sockets. */
function isNonDirectory(root: string, path: string): boolean {
  const [parent] = listAncestorDirectories(path);
  const stats = lstatIfExists(resolveBytePath(root, path));
  return stats?.isDirectory() === false && (parent === undefined || isDirectory(root, parent));
}
