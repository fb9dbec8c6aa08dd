// Classifies paths outside the checkout: whether a worktree can have a copy of one, and which symlinks it contains.
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { isAtOrInside } from "../../base/paths";
import { ignoreErrorCode } from "../../base/system-error";
import { decodeByteString, getBaseName, resolveBytePath } from "../filesystem/byte-paths";
import {
  createEventLoopYielder,
  ignoreAccessErrors,
  listDirectoryNames,
  lstatIfExists,
  walkTree,
} from "../filesystem/files";
import { listPackageManifests } from "./siblings";

const COPY_LIMITS = { bytes: 1024 ** 3, entries: 200_000 };
const SYSTEM_PATH_PATTERN =
  /^(\/private)?\/(usr|s?bin|lib\w*|etc|opt|nix|gnu|snap|dev|proc|sys|run|boot|System|Library|Applications|var\/(lib|log|run|db))(\/|$)|^[a-z]:\\(Windows|Program Files[^\\]*)(\\|$)/i;
const INTERPRETER_NAME_PATTERN = /^(python|pypy|node|bun|deno|ruby|perl|php|java|go|rustc)[\d.]*t?(\.exe)?$/;
const TOOLCHAIN_EXECUTABLES = ["python3", "node", "ruby", "java", "go", "rustc"].map((name) => join("bin", name));

/**
 * Returns whether `path` is an interpreter, whose copy would not find its libraries, or a special file such as a device
 * or socket, which cannot be copied.
 */
export function isInterpreterOrSpecialFile(path: string): boolean {
  const stats = ignoreAccessErrors(() => lstatIfExists(path));
  if (!stats) return false;
  if (stats.isFile()) return INTERPRETER_NAME_PATTERN.test(basename(path));
  return !stats.isDirectory();
}

/** Returns whether `path` is a language installation or one of its environments, as opposed to a project. */
export function isToolchainDirectory(path: string): boolean {
  const hasFile = (name: string): boolean => fs.existsSync(join(path, name));
  return TOOLCHAIN_EXECUTABLES.some(hasFile) && listPackageManifests(path).length === 0;
}

/**
 * Returns whether `path` is in an operating system directory. Paths under the parent of `project` are exempt, since a
 * project may itself be in such a directory, as in `/usr/src/app`.
 */
export function isSystemPath(path: string, project: string): boolean {
  const parent = dirname(project);
  const isBesideProject = dirname(parent) !== parent && isAtOrInside(parent, path);
  return SYSTEM_PATH_PATTERN.test(path) && !isBesideProject;
}

/**
 * Returns the root of the git repository that contains the package at `path`, or undefined if `path` has no manifest or
 * is in no repository. The package may need that repository's workspace manifest or hoisted dependencies.
 */
export function findEnclosingRepository(path: string): string | undefined {
  if (listPackageManifests(path).length === 0) return undefined;
  for (let directory = path; dirname(directory) !== directory; directory = dirname(directory)) {
    if (fs.existsSync(join(directory, ".git"))) return directory;
  }
  return undefined;
}

/**
 * Returns the names of the subdirectories marked with `CACHEDIR.TAG`, except virtual environments. An example is
 * Cargo's `target`, which is large and which dependent projects do not need.
 */
export function listTaggedCacheDirectories(directory: string): string[] {
  const names = ignoreErrorCode("EACCES", () => listDirectoryNames(directory)) ?? [];
  return names.filter(
    (name) => fs.existsSync(resolveBytePath(directory, `${name}/CACHEDIR.TAG`)) && !name.endsWith("venv"),
  );
}

/** Returns the symlinks under `target`, or undefined if `target` is inaccessible or too large. Skips `sharedPaths`. */
export async function listSymlinksIfCopyable(target: string, sharedPaths: string[]): Promise<string[] | undefined> {
  const [targetStats, isAccessible] = ignoreAccessErrors(() => [lstatIfExists(target), true] as const) ?? [];
  if (!isAccessible) return undefined;
  if (!targetStats?.isDirectory()) return (targetStats?.size ?? 0) > COPY_LIMITS.bytes ? undefined : [];
  const cacheNames = listTaggedCacheDirectories(target);
  const toAbsolutePath = (path: string): string => join(target, decodeByteString(path));
  const isSkipped = (path: string): boolean =>
    getBaseName(path) === ".git" || cacheNames.includes(path) || sharedPaths.includes(toAbsolutePath(path));
  const usage = { bytes: 0, entries: 0 };
  const links: string[] = [];
  const yieldIfBusy = createEventLoopYielder();
  // An unreadable directory is reported later, when it is copied.
  for (const [path, stats] of walkTree(target, "", isSkipped)) {
    if (stats.isDirectory()) await yieldIfBusy();
    if (stats.isSymbolicLink()) links.push(toAbsolutePath(path));
    usage.bytes += stats.size;
    if (usage.bytes > COPY_LIMITS.bytes || ++usage.entries > COPY_LIMITS.entries) return undefined;
  }
  return links;
}
