import * as fs from "node:fs";
import { dirname } from "node:path";
import { setImmediate } from "node:timers/promises";
import type * as z from "zod";
import { replaceFile } from "../../base/replace-file";
import { ignoreErrorCode } from "../../base/system-error";
import { type BytePath, joinChildPath, listAncestorDirectories, resolveBytePath } from "./byte-paths";

/** Returns the result of `operation`, or undefined if it fails because a path is missing or inaccessible. */
export function ignoreAccessErrors<T>(operation: () => T): T | undefined {
  const runUnlessMissing = () => ignoreErrorCode("ENOENT", () => ignoreErrorCode("ENOTDIR", operation));
  return ignoreErrorCode("EACCES", () => ignoreErrorCode("EPERM", () => ignoreErrorCode("ELOOP", runUnlessMissing)));
}

/** Returns the `lstat` of `path`, or undefined if it does not exist, including when an ancestor is a file. */
export function lstatIfExists(path: fs.PathLike): fs.Stats | undefined {
  return ignoreErrorCode("ENOTDIR", () => fs.lstatSync(path, { throwIfNoEntry: false }));
}

/**
 * Returns whether `path` under `root` is a file or a directory. A symlink counts as a file. Returns undefined for a
 * missing path, a special file, or a path that goes through a symlink.
 */
export function getEntryKind(root: string, path: string): "file" | "directory" | undefined {
  const stats = lstatIfExists(resolveBytePath(root, path));
  if (
    !stats ||
    !listAncestorDirectories(path).every((directory) => lstatIfExists(resolveBytePath(root, directory))?.isDirectory())
  )
    return undefined;
  if (stats.isDirectory()) return "directory";
  return stats.isFile() || stats.isSymbolicLink() ? "file" : undefined;
}

/** Returns a signature that changes when the file is edited. It omits the ctime, which a new hard link changes. */
export function readContentStamp(root: string, path: string): string | undefined {
  const stats = getEntryKind(root, path) === "file" ? lstatIfExists(resolveBytePath(root, path)) : undefined;
  return stats && `${stats.ino} ${stats.size} ${stats.mtimeMs} ${stats.mode}`;
}

export function createParentDirectories(root: string, path: string): void {
  fs.mkdirSync(resolveBytePath(root, listAncestorDirectories(path)[0] ?? ""), { recursive: true });
}

/** Returns a file's contents or a symlink's target as a byte string, or undefined for anything else. */
export function readFileOrSymlink(path: fs.PathLike): string | undefined {
  const stats = lstatIfExists(path);
  if (stats?.isSymbolicLink()) return fs.readlinkSync(path, "latin1");
  return stats?.isFile() ? fs.readFileSync(path, "latin1") : undefined;
}

/** Returns the parsed contents of the JSON file `path`, or undefined if it does not exist. */
export function readJsonFile<T>(path: string, schema: z.ZodType<T>): T | undefined {
  const text = ignoreErrorCode("ENOENT", () => fs.readFileSync(path, "utf8"));
  return text === undefined ? undefined : schema.parse(JSON.parse(text));
}

/** Copies a file, or recreates a symlink without following it. */
export function copyFileOrSymlink(from: fs.PathLike, to: fs.PathLike): void {
  if (fs.lstatSync(from).isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(from, "buffer"), to);
  else fs.copyFileSync(from, to, fs.constants.COPYFILE_FICLONE);
}

/** Replaces the file at `path` atomically, with mode 0600 and without `fsync`. */
export function writeFileAtomically(path: string, text: string | Buffer): void {
  replaceFile(path, text, { mode: 0o600, flush: false });
}

/** Like `writeFileAtomically`, but the file survives a power failure once this returns. */
export function writeFileDurably(path: string, text: string): void {
  replaceFile(path, text, { mode: 0o600 });
  syncPath(dirname(path));
}

/** Flushes a file or a directory to the disk, if `path` is one. Windows cannot flush what is open only for reading. */
export function syncPath(path: fs.PathLike): void {
  const stats = process.platform === "win32" ? undefined : lstatIfExists(path);
  const descriptor =
    stats?.isFile() || stats?.isDirectory() ? ignoreAccessErrors(() => fs.openSync(path, "r")) : undefined;
  if (descriptor === undefined) return;
  try {
    ignoreErrorCode("EINVAL", () => fs.fsyncSync(descriptor));
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Returns the names of a directory's entries as byte strings. */
export function listDirectoryNames(directory: fs.PathLike): string[] {
  return fs.readdirSync(directory, "latin1");
}

/**
 * Yields `path` under `root` and everything in it, parents first, apart from what is inaccessible or `isSkipped`. Never
 * follows symlinks.
 */
export function* walkTree(
  root: string,
  path: string,
  isSkipped = (_path: string) => false,
): Generator<[string, fs.Stats]> {
  const file = resolveBytePath(root, path);
  const stats = isSkipped(path) ? undefined : ignoreAccessErrors(() => fs.lstatSync(file));
  if (stats) yield [path, stats];
  const names = stats?.isDirectory() ? ignoreAccessErrors(() => listDirectoryNames(file)) : [];
  for (const name of names ?? []) yield* walkTree(root, joinChildPath(path, name), isSkipped);
}

/** Deletes `path` recursively, including read-only directories such as Go's packages. Never follows symlinks. */
export function removeTree(path: BytePath): void {
  const stats = lstatIfExists(path);
  if (!stats?.isDirectory()) {
    if (stats) fs.unlinkSync(path);
    return;
  }
  if ((stats.mode & 0o700) !== 0o700) fs.chmodSync(path, 0o700);
  for (const name of listDirectoryNames(path))
    removeTree(Buffer.concat([Buffer.from(path), Buffer.from(`/${name}`, "latin1")]));
  fs.rmdirSync(path);
}

/** Each child process that runs concurrently with a directory traversal is delayed by several multiples of this. */
const MAX_BLOCKING_MS = 1;

/**
 * Returns a function that yields to the event loop if `MAX_BLOCKING_MS` has passed since it last did. Await it
 * regularly in a long traversal, which would otherwise block the host process.
 */
export function createEventLoopYielder(): () => Promise<void> {
  let lastYieldTime = performance.now();
  return async () => {
    if (performance.now() - lastYieldTime < MAX_BLOCKING_MS) return;
    await setImmediate();
    lastYieldTime = performance.now();
  };
}
