// An overlay stores what a task wrote to paths that no snapshot includes, so that it outlives the task's worktree.
// Its directory has a manifest, and one subdirectory with the contents of the files, each named by its entry's index.

import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join, posix } from "node:path";
import * as z from "zod";
import { toPortableRelativePath } from "../../base/paths";
import { readPythonEnvironment } from "../environments/python-environment";
import { getPipInstallDirectory } from "../environments/python-startup";
import {
  type BytePath,
  isWithinAnyPath,
  listAncestorDirectories,
  resolveBytePath,
  toByteString,
} from "../filesystem/byte-paths";
import { isCacheDirectory } from "../filesystem/directory-kinds";
import {
  createEventLoopYielder,
  getEntryKind,
  ignoreAccessErrors,
  listDirectoryNames,
  lstatIfExists,
  readJsonFile,
  removeTree,
  writeFileAtomically,
} from "../filesystem/files";
import { PERMISSION_BITS } from "../filesystem/mode-changes";
import { pairParentDirectories } from "../filesystem/nesting";
import { getMetadataPaths, readWorktreeMetadata, saveWorktreeMetadata } from "../filesystem/worktree-metadata";
import { runGit, splitNulTerminated, stripTrailingSlashes } from "../git/git";
import { copyFileWithPathRewrite, createSymlink, isEscapingTarget } from "../rewriting/copy-file";
import { PathReplacer } from "../rewriting/path-replacer";
import { findEntry } from "./copy-entry";
import { readCopyRecord } from "./copy-record";
import { DirectoryMirror } from "./directory-mirror";
import { createPackageFinder, type ExcludedChanges } from "./excluded-paths";
import { readExternalCopyRecords } from "./external-copier";

const MANIFEST_FILE = "manifest.json";
const WORKTREE_LOCATION = "worktree";

const entrySchema = z.object({
  /** A key of `listLocations`. */
  location: z.string(),
  /** A byte string, relative to the location. */
  path: z.string(),
  kind: z.enum(["file", "symlink", "directory", "deletion"]),
  mode: z.number(),
  isPackage: z.boolean(),
  /** The file is a copy of one of the user's ignored files, at a path that git does not ignore. */
  isWithheld: z.boolean(),
});
export type OverlayEntry = z.infer<typeof entrySchema>;

export interface WrittenEntry extends OverlayEntry {
  stats?: fs.Stats;
  /** It may be derived from the sources: it is no package, directory, `.env` file or file of another repository. */
  isOutput: boolean;
}

const manifestSchema = z.object({
  root: z.string(),
  locations: z.record(z.string(), z.string()),
  contentDirectory: z.string(),
  /** When `root` got the user's files. */
  populatedAtMs: z.number().optional(),
  entries: z.array(entrySchema),
});

/**
 * Saves `entries` of the worktree `root` to `directory`, replacing its contents atomically. Deletes `directory` if there
 * are none.
 */
export async function saveOverlay(root: string, entries: WrittenEntry[], directory: string): Promise<void> {
  if (entries.length === 0) {
    removeTree(join(directory, MANIFEST_FILE));
    return removeTree(directory);
  }
  const contentDirectory = randomUUID();
  fs.mkdirSync(join(directory, contentDirectory), { recursive: true, mode: 0o700 });
  const [locations, populatedAtMs] = [listLocations(root), getPopulateTime(root)];
  const yieldIfBusy = createEventLoopYielder();
  for (const [index, { location, path, kind }] of entries.entries()) {
    await yieldIfBusy();
    const from = resolveBytePath(locations[location] ?? root, path);
    const to = join(directory, contentDirectory, `${index}`);
    if (kind === "symlink") fs.writeFileSync(to, readPortableTarget(from, path), "latin1");
    if (kind !== "file") continue;
    // The task may have made the file unreadable, and a process that it started may still be deleting files.
    ignoreAccessErrors(() => {
      // Build output must look older than every source file that has changed elsewhere since `root` was populated.
      const modifiedSeconds = Math.min(fs.lstatSync(from).mtimeMs, populatedAtMs) / 1000;
      fs.copyFileSync(from, to, fs.constants.COPYFILE_FICLONE);
      fs.utimesSync(to, modifiedSeconds, modifiedSeconds);
    });
  }
  const manifest = manifestSchema.parse({ root, locations, contentDirectory, populatedAtMs, entries });
  writeFileAtomically(join(directory, MANIFEST_FILE), JSON.stringify(manifest));
  for (const name of fs.readdirSync(directory))
    if (name !== MANIFEST_FILE && name !== contentDirectory) removeTree(join(directory, name));
}

/**
 * Applies a saved overlay to the populated worktree `root`, which may be a different one, with the saving worktree's
 * paths rewritten to `root`. Does nothing if `directory` does not exist. Safe to repeat. Several overlays can be applied
 * in order. The copy records are not updated, so the files count as written by the task.
 */
export async function applyOverlay(
  directory: string,
  root: string,
  isSelected = (_entry: OverlayEntry) => true,
): Promise<void> {
  const manifest = readJsonFile(join(directory, MANIFEST_FILE), manifestSchema);
  if (!manifest) return;
  const locations = listLocations(root);
  const pathReplacer = new PathReplacer([manifest.root], root, [
    ...pairParentDirectories(manifest.root, root),
    ...Object.entries(manifest.locations).flatMap(([name, path]): [string, string][] =>
      locations[name] ? [[path, locations[name]]] : [],
    ),
  ]);
  // The task may have replaced any directory below this one with a symlink.
  const trustedDirectory = dirname(pairParentDirectories(root, root).at(-1)?.[0] ?? root);
  const isUnversioned = await createUnversionedFilter(root, manifest.entries);
  const yieldIfBusy = createEventLoopYielder();
  for (const [index, entry] of manifest.entries.entries()) {
    await yieldIfBusy();
    const locationPath = locations[entry.location];
    const isSkipped = entry.location === WORKTREE_LOCATION && !isUnversioned(entry.path);
    if (!locationPath || isSkipped || !isSelected(entry)) continue;
    const path = posix.join(toByteString(toPortableRelativePath(trustedDirectory, locationPath)), entry.path);
    const contentFile = join(directory, manifest.contentDirectory, `${index}`);
    if (entry.kind === "deletion") deleteEntry(trustedDirectory, path);
    else writeEntry(trustedDirectory, path, entry, contentFile, pathReplacer);
  }
  // Git can tell only now what `root` does not ignore, since a virtual environment contains its own `.gitignore`.
  for (const path of await listVersionedPaths(root, ["--others"]))
    if (isUnversioned(path))
      for (const removedPath of [path, ...listAncestorDirectories(path)]) deleteEntry(root, removedPath);
}

export function readOverlayEntries(directory: string): OverlayEntry[] {
  return readJsonFile(join(directory, MANIFEST_FILE), manifestSchema)?.entries ?? [];
}

/** Returns an identifier that is the same in every worktree. A directory's is a prefix of those of its descendants. */
export function getEntryId({ location = WORKTREE_LOCATION, path }: { location?: string; path: string }): string {
  return `${location}\0${path}`;
}

/** Returns the files of the overlay in `directory` of which the worktree `root` got a newer version from `project`. */
export function listNewerOriginals(directory: string, project: string, root: string): string[] {
  const { entries = [], populatedAtMs = Infinity } = readJsonFile(join(directory, MANIFEST_FILE), manifestSchema) ?? {};
  const endTime = getPopulateTime(root);
  return entries.flatMap(({ location, path, kind }) => {
    const isFile = location === WORKTREE_LOCATION && kind !== "directory";
    const { ctimeMs = 0 } = (isFile && lstatIfExists(resolveBytePath(project, path))) || {};
    return ctimeMs > populatedAtMs && ctimeMs <= endTime ? path : [];
  });
}

function getPopulateTime(root: string): number {
  return lstatIfExists(getMetadataPaths(root).recordFile)?.mtimeMs ?? 0;
}

/** Deletes those files at `paths` of the worktree `root` that git ignores. */
export async function deleteIgnoredFiles(
  root: string,
  paths: string[],
  isSelected = (_entry: Pick<OverlayEntry, "location" | "path">) => true,
): Promise<void> {
  const entries = paths
    .map((path) => ({ location: WORKTREE_LOCATION, path }))
    .filter((entry) => isSelected(entry) && getEntryKind(root, entry.path) === "file");
  if (entries.length === 0) return;
  const isUnversioned = await createUnversionedFilter(root, entries);
  for (const { path } of entries) if (isUnversioned(path)) deleteEntry(root, path);
}

/** Puts `entries` of the worktree `root` back as they are in the directories that it was copied from. */
export async function restoreOriginals(project: string, root: string, entries: OverlayEntry[]): Promise<void> {
  const source = readWorktreeMetadata(root)?.source ?? project;
  const copies = [[source, readCopyRecord(root)] as const, ...Object.entries(readExternalCopyRecords(root))];
  const [locations, ids] = [listLocations(root), new Set(entries.map(getEntryId))];
  const pathReplacer = new PathReplacer([source, project], root);
  for (const { location, path, isPackage } of entries) {
    const [directory, parents] = [locations[location] ?? root, listAncestorDirectories(path)];
    if (parents.some((parent) => ids.has(getEntryId({ location, path: parent })))) continue;
    if (parents[0] && getEntryKind(directory, parents[0]) !== "directory") continue;
    removeTree(resolveBytePath(directory, path));
    const [original, record] = copies.find(([, copy]) => copy.root === directory) ?? [];
    if (!original || !record || !findEntry(record.top, path)) continue;
    const mirror = new DirectoryMirror({ source: original, root: directory, pathReplacer }, record);
    await mirror.copyIgnoredPath(path, isPackage && parents.length > 0);
  }
}

/** Returns the private directories of the worktree `root`, by names that are the same for every worktree. */
function listLocations(root: string): Record<string, string> {
  const pythonPath = readPythonEnvironment(root)?.path;
  const { directory, externalCopiesDirectory } = getMetadataPaths(root);
  return {
    [WORKTREE_LOCATION]: root,
    ...(pythonPath && { python: pythonPath }),
    pip: getPipInstallDirectory(root),
    metadata: directory,
    external: externalCopiesDirectory,
    ...Object.fromEntries(Object.entries(readExternalCopyRecords(root)).map(([path, record]) => [path, record.root])),
  };
}

/**
 * Returns the present state of what the task wrote in the worktree `root`, and of `knownIds`: the deletions, children
 * first, followed by the other entries, parents first.
 */
export function listWrittenEntries(root: string, changes: ExcludedChanges, knownIds: string[] = []): WrittenEntry[] {
  const locations = listLocations(root);
  const metadata = readWorktreeMetadata(root);
  const withheldPaths = new Set(metadata?.withheld?.filter((path) => getEntryKind(root, path) === "file"));
  const repositories = new Set(metadata?.repositories);
  const ownChanges = { ...changes, root, paths: [...changes.paths, ...withheldPaths] };
  const entries = [ownChanges, ...changes.external].flatMap(({ root: directory, paths, impliedPaths }) => {
    const location = Object.keys(locations).find((name) => locations[name] === directory);
    // A private copy of a single file has the path "".
    if (!location || paths.includes("")) return [];
    const findPackage = createPackageFinder(directory, directory === root ? metadata?.repositories : []);
    const prefix = getEntryId({ location, path: "" });
    const knownPaths = knownIds.flatMap((id) => (id.startsWith(prefix) ? id.slice(prefix.length) : []));
    return [...new Set([...paths, ...impliedPaths, ...knownPaths])].sort().map((path) => {
      const stats = lstatIfExists(resolveBytePath(directory, path));
      const isPackage = location === "python" || location === "pip" || findPackage(`${path}/`) !== undefined;
      const isWithheld = directory === root && withheldPaths.has(path);
      const isUnderived =
        isPackage || isWithheld || /(^|\/)\.env[^/]*$/.test(path) || isWithinAnyPath(path, repositories);
      const isOutput = directory === root && !isUnderived && !stats?.isDirectory();
      const mode = (stats?.mode ?? 0) & PERMISSION_BITS;
      return { location, path, kind: getKind(stats), mode, isPackage, isWithheld, isOutput, stats };
    });
  });
  const isDeletion = ({ kind }: OverlayEntry): boolean => kind === "deletion";
  return [...entries.filter(isDeletion).reverse(), ...entries.filter((entry) => !isDeletion(entry))];
}

/** A special file, such as a socket, is not stored. */
function getKind(stats: fs.Stats | undefined): OverlayEntry["kind"] {
  if (stats?.isSymbolicLink()) return "symlink";
  if (stats?.isDirectory()) return "directory";
  return stats?.isFile() ? "file" : "deletion";
}

/** Returns the target of `link`, as an absolute path if it leaves the directory that `path` is relative to. */
function readPortableTarget(link: BytePath, path: string): string {
  const target = fs.readlinkSync(link, "latin1");
  return isEscapingTarget(path, target) ? join(dirname(Buffer.from(link).toString("latin1")), target) : target;
}

/**
 * Returns a function that tells whether a path is one of `entries` and can be written without replacing a versioned
 * file of the worktree `root`. Adds the withheld ones to its metadata.
 */
async function createUnversionedFilter(
  root: string,
  entries: (Pick<OverlayEntry, "location" | "path"> & Partial<OverlayEntry>)[],
): Promise<(path: string) => boolean> {
  const versionedPaths = new Set(await listVersionedPaths(root, ["--cached", "--others"]));
  const versionedDirectories = new Set([...versionedPaths].flatMap(listAncestorDirectories));
  const allowedEntries = entries.filter(
    ({ location, path }) =>
      location === WORKTREE_LOCATION && !isWithinAnyPath(path, versionedPaths) && !versionedDirectories.has(path),
  );
  const metadata = readWorktreeMetadata(root);
  const withheld = allowedEntries.filter((entry) => entry.isWithheld).map(({ path }) => path);
  if (metadata && withheld.length > 0)
    saveWorktreeMetadata(root, { ...metadata, withheld: [...new Set([...(metadata.withheld ?? []), ...withheld])] });
  const allowedPaths = new Set(allowedEntries.map(({ path }) => path));
  return (path) => allowedPaths.has(path);
}

/** Returns the paths that `git ls-files` lists with `flags` and that a snapshot of `root` would include. */
async function listVersionedPaths(root: string, flags: string[]): Promise<string[]> {
  const { snapshotGitDirectory = join(root, ".git"), borrowed = [], withheld = [] } = readWorktreeMetadata(root) ?? {};
  const env = { GIT_DIR: snapshotGitDirectory, GIT_WORK_TREE: root, GIT_INDEX_FILE: getMetadataPaths(root).indexFile };
  const output = await runGit(root, ["ls-files", "-z", "--exclude-standard", ...flags], { env });
  const excludedPaths = new Set([...borrowed, ...withheld]);
  return stripTrailingSlashes(splitNulTerminated(output)).filter((path) => !isWithinAnyPath(path, excludedPaths));
}

/** Deletes a file, or a directory that contains only caches. Another overlay may have added files to the directory. */
function deleteEntry(root: string, path: string): void {
  const [kind, file] = [getEntryKind(root, path), resolveBytePath(root, path)];
  if (kind === "file" || (kind === "directory" && listDirectoryNames(file).every(isCacheDirectory))) removeTree(file);
}

/** Replaces `path` under `root`, and each of its ancestors that is not a directory, so that no symlink is followed. */
function writeEntry(root: string, path: string, entry: OverlayEntry, from: string, pathReplacer: PathReplacer): void {
  for (const directory of listAncestorDirectories(path).reverse()) ensureDirectory(resolveBytePath(root, directory));
  const [to, stats] = [resolveBytePath(root, path), lstatIfExists(from)];
  if (entry.kind === "directory") {
    ensureDirectory(to);
    fs.chmodSync(to, entry.mode | 0o700);
  }
  if (!stats) return;
  removeTree(to);
  if (entry.kind === "symlink") {
    const target = Buffer.from(pathReplacer.replaceInText(fs.readFileSync(from, "latin1"), true), "latin1");
    createSymlink(target, to, target);
    return;
  }
  copyFileWithPathRewrite({ path, from, to, stats }, entry.isPackage ? "package" : "ignored", pathReplacer);
  fs.chmodSync(to, entry.mode);
  fs.utimesSync(to, stats.mtimeMs / 1000, stats.mtimeMs / 1000);
}

function ensureDirectory(path: BytePath): void {
  if (lstatIfExists(path)?.isDirectory()) return;
  removeTree(path);
  fs.mkdirSync(path);
}
