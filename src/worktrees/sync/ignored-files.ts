// Tracks the user's ignored files in a worktree. They may be secrets, so no change or commit may contain one, under any
// name.

import { findNamedCredentials, URL_PASSWORD } from "../../jobs/credentials";
import {
  getBaseName,
  isWithinAnyPath,
  joinChildPath,
  listAncestorDirectories,
  resolveBytePath,
  toByteString,
} from "../filesystem/byte-paths";
import {
  isBuildOutputDirectory,
  isCacheDirectory,
  isDependencyDirectory,
  VIRTUALENV_MARKER_FILE,
} from "../filesystem/directory-kinds";
import { computeFileStamp } from "../filesystem/file-stamps";
import { ignoreAccessErrors, lstatIfExists, readFileOrSymlink } from "../filesystem/files";
import { saveWorktreeMetadata, type WorktreeMetadata } from "../filesystem/worktree-metadata";
import { type GitRunner, omitIgnoredPaths, stripTrailingSlashes } from "../git/git";
import type { WorktreePaths } from "../git/snapshot";
import type { SnapshotRepository } from "../git/snapshot-repository";
import { getPaths } from "../git/trees";
import { type CopyEntry, findEntry } from "./copy-entry";
import { type CopyRecord, readCopyRecord } from "./copy-record";

/** A shorter file, such as `{}`, can equal an unrelated one by chance, so its name must match too. */
const MIN_DISTINCTIVE_BYTES = 8;
/** Edited copies are found by their lines, which is affordable only for a number of small files. */
const LINE_COMPARISON_LIMITS = { bytes: 64 * 1024, files: 200 };

/** A file that may be a copy of an ignored file. */
export interface CandidateFile {
  path: string;
  size: number;
  /** The blob ID of the unfiltered content. Computed from the worktree's file if omitted. */
  blob?: string;
}

interface IgnoredFile {
  path: string;
  /** The original's size. The worktree's copy differs if it contains a rewritten path. */
  sizes: number[];
}

/**
 * Returns the new and force-added paths that a snapshot of the worktree `root` may include. The others are saved in
 * its metadata, so that they stay excluded after further edits, and so that the result names them.
 */
export async function withholdIgnoredFiles(
  repository: SnapshotRepository,
  root: string,
  metadata: WorktreeMetadata,
  { newPaths, forceAddedPaths, ...paths }: WorktreePaths,
): Promise<string[]> {
  const hasIgnoredFiles = metadata.borrowed.length > 0 || metadata.withheld !== undefined;
  if (newPaths.length + forceAddedPaths.length === 0 || !hasIgnoredFiles) return newPaths;
  const ignoredFiles = new IgnoredFiles(repository, root);
  const withheldPaths = new Set(metadata.withheld);
  const candidatePaths = [
    ...newPaths.filter((path) => !withheldPaths.has(path)),
    ...forceAddedPaths.filter((path) => ignoredFiles.isTaskOutput(path)),
  ];
  const relocatedPaths = await ignoredFiles.findRelocatedPaths({ ...paths, newPaths: candidatePaths });
  const includedPaths = new Set(candidatePaths).difference(new Set(relocatedPaths));
  const withheld = [...new Set([...withheldPaths, ...relocatedPaths, ...forceAddedPaths]).difference(includedPaths)];
  if (withheld.join("\0") !== [...withheldPaths].join("\0")) saveWorktreeMetadata(root, { ...metadata, withheld });
  return [...includedPaths];
}

export class IgnoredFiles {
  private readonly copyRecord: CopyRecord;
  /** The outermost ignored paths. */
  private readonly ignoredPaths: Set<string>;
  private readonly source: string;
  private readonly git: GitRunner;

  constructor(
    repository: SnapshotRepository,
    private readonly root: string,
  ) {
    this.source = repository.project;
    this.git = repository.createGitRunner(root);
    this.copyRecord = readCopyRecord(root);
    this.ignoredPaths = new Set(this.copyRecord.ignored);
  }

  /** Returns whether `path` is in an ignored directory, and is a new file or build output that the task rebuilt. */
  isTaskOutput(path: string): boolean {
    if (!isWithinAnyPath(path, this.ignoredPaths)) return false;
    return (
      !findEntry(this.copyRecord.top, path) ||
      (this.isRewritten(path) && path.split("/").slice(0, -1).some(isBuildOutputDirectory))
    );
  }

  /** Returns whether `path` is a file of the user's in an ignored directory, and the task has written to it. */
  isRewritten(path: string): boolean {
    const [entry, stats] = [findEntry(this.copyRecord.top, path), lstatIfExists(resolveBytePath(this.root, path))];
    const isInIgnoredDirectory = listAncestorDirectories(path).some((directory) => this.ignoredPaths.has(directory));
    return isInIgnoredDirectory && entry !== undefined && stats !== undefined && computeFileStamp(stats) !== entry.is;
  }

  /** Returns the `withheldPaths` that the task copied on their own, not as part of a renamed or an ignored directory. */
  findSeparateCopies(withheldPaths: string[], deletedPaths: string[], newPaths: string[]): string[] {
    const renamedPaths = this.mapThroughRenames(findDirectoryRenames(deletedPaths, newPaths));
    const explainedPaths = renamedPaths.union(this.ignoredPaths);
    return withheldPaths.filter(
      (path) => !isWithinAnyPath(path, explainedPaths) && lstatIfExists(resolveBytePath(this.root, path)),
    );
  }

  /** Returns those `newPaths` that are ignored files which the task moved or copied. */
  async findRelocatedPaths({
    newPaths,
    deletedPaths,
    isVersionedBlob,
  }: Omit<WorktreePaths, "forceAddedPaths">): Promise<string[]> {
    if (this.ignoredPaths.size === 0) return [];
    const renamedPaths = this.mapThroughRenames(findDirectoryRenames(deletedPaths, newPaths));
    const candidates = newPaths.flatMap((path) => {
      const stats = lstatIfExists(resolveBytePath(this.root, path));
      return stats?.isFile() ? [{ path, size: stats.size }] : [];
    });
    const copiedPaths = new Set([...(await this.findCopies(candidates)), ...(await this.findEditedCopies(candidates))]);
    const matchedFiles = candidates.filter(({ path }) => copiedPaths.has(path) || isWithinAnyPath(path, renamedPaths));
    const blobs = await this.hashFiles(getPaths(matchedFiles), []);
    const versionedPaths = new Set(
      matchedFiles.filter(({ size }, index) => size > 0 && isVersionedBlob(blobs[index] ?? "")).map(({ path }) => path),
    );
    return newPaths.filter(
      (path) => (copiedPaths.has(path) || isWithinAnyPath(path, renamedPaths)) && !versionedPaths.has(path),
    );
  }

  /** Returns the paths of the `candidates` that have the content of an ignored file. Reads only files of equal size. */
  async findCopies(candidates: CandidateFile[]): Promise<string[]> {
    const candidateSizes = new Set(candidates.map(({ size }) => size).filter(Boolean));
    if (candidateSizes.size === 0) return [];
    const ignoredFiles = this.listFiles().filter(({ sizes }) => sizes.some((size) => candidateSizes.has(size)));
    const originals = ignoredFiles.flatMap(({ path }) =>
      [this.source, this.root].flatMap((directory) => {
        const file = resolveBytePath(directory, path);
        const stats = lstatIfExists(file);
        // The task may have replaced the worktree's copy with its own output.
        const isOriginal =
          stats?.isFile() &&
          (directory === this.source || computeFileStamp(stats) === findEntry(this.copyRecord.top, path)?.is);
        return isOriginal ? [{ path, file: `${toByteString(directory)}/${path}` }] : [];
      }),
    );
    const ignoredSizes = new Set(ignoredFiles.flatMap(({ sizes }) => sizes));
    const sameSizeFiles = candidates.filter(({ size }) => size > 0 && ignoredSizes.has(size));
    const unhashedPaths = sameSizeFiles.flatMap(({ path, blob }) => (blob ? [] : path));
    const blobs = await this.hashFiles([...originals.map(({ file }) => file), ...unhashedPaths], ["--no-filters"]);
    const originalsByBlob = Map.groupBy(originals, (_, index) => blobs[index]);
    const blobsByPath = new Map(unhashedPaths.map((path, index) => [path, blobs[originals.length + index]]));
    const isCopy = ({ path, size, blob = blobsByPath.get(path) }: CandidateFile): boolean | undefined =>
      originalsByBlob
        .get(blob)
        ?.some((original) => size >= MIN_DISTINCTIVE_BYTES || getBaseName(original.path) === getBaseName(path));
    return sameSizeFiles.filter(isCopy).map(({ path }) => path);
  }

  /**
   * Returns the paths of the `candidates` that have all lines of an ignored file, or one of its lines with a credential,
   * unless git tracks those lines anyway, as in `.env.example`.
   */
  private async findEditedCopies(candidates: CandidateFile[]): Promise<string[]> {
    const { bytes, files } = LINE_COMPARISON_LIMITS;
    const readLines = (directory: string, path: string): Set<string> => {
      const text = ignoreAccessErrors(() => readFileOrSymlink(resolveBytePath(directory, path))) ?? "";
      const lines = text.includes("\0") ? [] : text.split("\n").map((line) => line.trim());
      return new Set(lines.filter((line) => line.length >= MIN_DISTINCTIVE_BYTES));
    };
    const originals = (candidates.length > 0 ? this.listFiles() : [])
      .filter(({ sizes }) => sizes.some((size) => size <= bytes))
      .toSorted((first, second) => first.path.split("/").length - second.path.split("/").length)
      .slice(0, files)
      .map(({ path }) => readLines(this.source, path));
    const hasCredential = (line: string): boolean => URL_PASSWORD.test(line) || !findNamedCredentials(line).next().done;
    const copiedPaths: string[] = [];
    for (const { path } of candidates.filter(({ size }) => originals.length > 0 && size <= 2 * bytes)) {
      const lines = readLines(this.root, path);
      const copiedLines = originals.flatMap((original) =>
        [...original.intersection(lines)].filter((line) => original.isSubsetOf(lines) || hasCredential(line)),
      );
      if (copiedLines.length === 0) continue;
      const args = ["grep", "--cached", "--no-color", "-h", "-o", "-I", "-F", "-f", "-"];
      const output = await this.git(args, { input: `${copiedLines.join("\n")}\n`, allowedExitCode: 1 });
      if (copiedLines.some((line) => !output.includes(line))) copiedPaths.push(path);
    }
    return copiedPaths;
  }

  /** Returns whether one of `paths` has the base name of an ignored file. */
  hasMatchingName(paths: string[]): boolean {
    const names = new Set(paths.map(getBaseName));
    return names.size > 0 && this.listFiles().some(({ path }) => names.has(getBaseName(path)));
  }

  /** Returns the ignored paths of the source that the worktree's current rules do not ignore. */
  async findUnignoredPaths(): Promise<string[]> {
    const paths = [...this.ignoredPaths].flatMap((path) => {
      const stats = lstatIfExists(resolveBytePath(this.source, path));
      // A rule such as `data/` matches a missing directory only if the path has a trailing slash.
      const isMissingDirectory = stats?.isDirectory() && !lstatIfExists(resolveBytePath(this.root, path));
      return stats ? `${path}${isMissingDirectory ? "/" : ""}` : [];
    });
    // Git rejects a path that the task has put behind a symlink. Every path then counts as unignored.
    return stripTrailingSlashes(await omitIgnoredPaths(this.git, paths).catch(() => paths));
  }

  /** Returns where the ignored paths are if their directories were renamed as `renames` specifies. */
  private mapThroughRenames(renames: Map<string, Set<string>>): Set<string> {
    return new Set(
      [...this.ignoredPaths].flatMap((path) =>
        listAncestorDirectories(path).flatMap((directory) =>
          [...(renames.get(directory) ?? [])].map((target) => joinChildPath(target, path.slice(directory.length + 1))),
        ),
      ),
    );
  }

  /** Lists the ignored files, except packages and build output: copying from those is a normal edit. */
  private listFiles(): IgnoredFile[] {
    const listEntry = (path: string, entry?: CopyEntry): IgnoredFile[] => {
      if (!entry) return [];
      if (!entry.inside) return [{ path, sizes: [entry.from, entry.is].map((stamp) => Number(stamp?.split(" ")[1])) }];
      const isGenerated = [isDependencyDirectory, isBuildOutputDirectory, isCacheDirectory].some((isKind) =>
        isKind(getBaseName(path)),
      );
      if (isGenerated || entry.inside[`/${VIRTUALENV_MARKER_FILE}`]) return [];
      return Object.entries(entry.inside).flatMap(([key, child]) => listEntry(path + key, child));
    };
    return [...this.ignoredPaths].flatMap((path) => listEntry(path, findEntry(this.copyRecord.top, path)));
  }

  private async hashFiles(paths: string[], flags: string[]): Promise<string[]> {
    if (paths.length === 0) return [];
    const input = paths.map((path) => `"${path.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"\n`).join("");
    return (await this.git(["hash-object", ...flags, "--stdin-paths"], { input })).split("\n");
  }
}

/** Maps each directory to those in which one of its deleted files reappears under the same relative path. */
function findDirectoryRenames(deletedPaths: string[], newPaths: string[]): Map<string, Set<string>> {
  const renames = new Map<string, Set<string>>();
  const newPathsByName = Map.groupBy(newPaths, getBaseName);
  for (const deletedPath of deletedPaths) {
    for (const newPath of newPathsByName.get(getBaseName(deletedPath)) ?? []) {
      const [oldNames, newNames] = [deletedPath.split("/"), newPath.split("/")];
      while (oldNames.length > 1 && oldNames.pop() === newNames.pop())
        renames.getOrInsertComputed(oldNames.join("/"), () => new Set()).add(newNames.join("/"));
    }
  }
  return renames;
}
