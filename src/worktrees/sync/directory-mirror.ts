// Synchronizes a worktree's files with its source, copying only what changed on either side since the last sync. Files
// are copied instead of checked out, so that filters, sparse checkouts and line endings match the user's files.

import * as fs from "node:fs";
import { getBaseName, joinChildPath, listAncestorDirectories, resolveBytePath } from "../filesystem/byte-paths";
import {
  isCacheDirectory,
  isDependencyDirectory,
  isPackageDirectory,
  VIRTUALENV_MARKER_FILE,
} from "../filesystem/directory-kinds";
import { computeFileStamp, computeStableFileStamp } from "../filesystem/file-stamps";
import { createEventLoopYielder, listDirectoryNames, lstatIfExists, removeTree, walkTree } from "../filesystem/files";
import {
  copyFileWithPathRewrite,
  copySymlink,
  createSymlink,
  type ExternalTargetResolver,
  type FileCopyRequest,
  mapDestination,
  rewritePathsInPlace,
} from "../rewriting/copy-file";
import { PathReplacer } from "../rewriting/path-replacer";
import { type CopyEntry, findEntry, listDescendants } from "./copy-entry";
import type { CopyRecord } from "./copy-record";

/** The size limit of one ignored file or directory. Dependencies have no limit. */
const MAX_IGNORED_BYTES = 1024 ** 3;
const SHARED_STAMP = "shared";

export interface MirrorOptions {
  source: string;
  root: string;
  pathReplacer: PathReplacer;
  resolveExternalTarget?: ExternalTargetResolver;
  /** The paths that git ignores in the source, outermost paths only. */
  ignored?: Set<string>;
  /** Paths that are symlinked instead of copied. */
  shared?: Set<string>;
  /** Paths that are never copied, such as opun's own directories. */
  skipped?: Set<string>;
  /** A setup command installs the dependencies, so they are not copied. */
  hasSetup?: boolean;
  /** The paths in `root` that were written or deleted since the last setup command ended. */
  modifiedPaths?: string[];
  /** The whole source consists of installed packages. */
  isDependencyTree?: boolean;
  /** Called with the number of entries of each directory that is visited. */
  onDirectory?(entryCount: number): void;
  signal?: AbortSignal;
}

interface PathContext {
  isIgnored: boolean;
  isDependencyTree: boolean;
  /** Inside a submodule or another nested repository. */
  isInNestedRepository: boolean;
}

type CopyEntries = Record<string, CopyEntry>;

export class DirectoryMirror {
  /** The nested repositories that were found. Their `.git` is not copied. */
  readonly repositories: string[] = [];
  /** Paths that were too large to copy, or unreadable. */
  readonly omitted: string[] = [];
  /** Dependency directories that the setup command installed for an earlier task, and that are kept for reuse. */
  readonly retainedPaths: string[] = [];
  /** Non-ignored files whose copies were replaced. */
  readonly recopiedPaths = new Set<string>();
  private readonly deferredCopies: (() => Promise<void>)[] = [];
  private readonly yieldIfBusy = createEventLoopYielder();
  private readonly isFirstSync: boolean;
  /** Replaces the worktree's old path. Set if the worktree has been renamed since the last sync. */
  private readonly renameReplacer?: PathReplacer;
  private readonly options: MirrorOptions & Record<"ignored" | "shared" | "skipped", Set<string>>;
  private possiblyChangedPaths?: Set<string>;

  /** `copyRecord` must match the worktree's current files. It is updated in place. */
  constructor(
    options: MirrorOptions,
    private readonly copyRecord: CopyRecord,
  ) {
    this.options = { ignored: new Set(), shared: new Set(), skipped: new Set(), ...options };
    this.isFirstSync = Object.keys(copyRecord.top.inside ?? {}).length === 0;
    this.renameReplacer =
      copyRecord.root === options.root ? undefined : new PathReplacer([copyRecord.root], options.root);
    copyRecord.root = options.root;
  }

  /**
   * Copies the non-ignored files, which a merge may change. If `possiblyChangedPaths` (of both the source and the
   * worktree) is given, other paths are skipped.
   */
  async copyVersionedFiles(possiblyChangedPaths?: Set<string>): Promise<void> {
    const { ignored, shared, skipped, isDependencyTree = false } = this.options;
    const ancestorPaths = [...ignored, ...shared, ...skipped].flatMap(listAncestorDirectories);
    if (possiblyChangedPaths && !this.renameReplacer)
      this.possiblyChangedPaths = new Set([...possiblyChangedPaths, ...shared, ...skipped, ...ancestorPaths]);
    for (const path of ignored.symmetricDifference(new Set(this.copyRecord.ignored))) this.invalidatePath(path);
    this.copyRecord.ignored = [...ignored];
    const context = { isIgnored: false, isDependencyTree, isInNestedRepository: false };
    await this.syncDirectory("", this.copyRecord.top, context);
  }

  async copyIgnoredFiles(): Promise<void> {
    for (const runCopy of this.deferredCopies) await runCopy();
  }

  /** Copies the ignored `path`, which the worktree must lack. */
  async copyIgnoredPath(path: string, isDependencyTree: boolean): Promise<void> {
    await this.syncEntry(path, {}, { isIgnored: true, isDependencyTree, isInNestedRepository: false });
  }

  private async syncDirectory(
    directory: string,
    copyEntry: CopyEntry,
    parentContext: PathContext,
    stamp?: string,
  ): Promise<void> {
    await this.yieldIfBusy();
    const countUncopied = (): number => this.omitted.length + this.deferredCopies.length;
    const initialUncopiedCount = countUncopied();
    this.options.signal?.throwIfAborted();
    const names =
      this.tryRead(directory, () => listDirectoryNames(resolveBytePath(this.options.source, directory))) ?? [];
    const isRepository = directory !== "" && names.includes(".git");
    if (isRepository) this.repositories.push(directory);
    const context = {
      isIgnored: parentContext.isIgnored,
      isDependencyTree: parentContext.isDependencyTree || (directory !== "" && names.includes(VIRTUALENV_MARKER_FILE)),
      isInNestedRepository: parentContext.isInNestedRepository || isRepository,
    };
    const includedNames = new Set(
      names.filter((name) => this.shouldCopy(joinChildPath(directory, name), name, context)),
    );
    this.options.onDirectory?.(includedNames.size);
    copyEntry.inside ??= {};
    const entries = copyEntry.inside;
    // Remove first, since a new name may differ from an old one only in case.
    for (const key in entries) {
      const name = key.slice(1);
      if (!includedNames.has(name)) this.removeUnlessReusable(joinChildPath(directory, name), entries, context);
    }
    for (const name of includedNames) {
      const path = joinChildPath(directory, name);
      if (!context.isIgnored && this.options.ignored.has(path))
        this.deferredCopies.push(() => this.syncIgnoredPath(path, entries, context));
      else {
        // Most entries are files, which are copied synchronously and need no `await`.
        const pendingCopy = this.syncEntry(path, entries, context);
        if (pendingCopy) await pendingCopy;
      }
    }
    copyEntry.from =
      includedNames.size === names.length && countUncopied() === initialUncopiedCount ? stamp : undefined;
  }

  /** Forces `path` to be copied again. Ignored and non-ignored files are copied differently. */
  private invalidatePath(path: string): void {
    let copyEntry: CopyEntry | undefined = this.copyRecord.top;
    for (const name of path.split("/")) {
      copyEntry = copyEntry?.inside?.[`/${name}`];
      if (copyEntry) copyEntry.from = undefined;
    }
    for (const [, descendant] of listDescendants(path, copyEntry)) descendant.from = undefined;
  }

  private isUpToDate(path: string, entries: CopyEntries): boolean {
    return this.possiblyChangedPaths?.has(path) === false && entries[getEntryKey(path)]?.from !== undefined;
  }

  private shouldCopy(path: string, name: string, context: PathContext): boolean {
    if (name === ".git" || this.options.skipped.has(path)) return false;
    if (this.options.shared.has(path)) return true;
    if (!context.isIgnored && !this.options.ignored.has(path)) return true;
    if (this.options.hasSetup && (context.isDependencyTree || isDependencyDirectory(name))) return false;
    // `__pycache__` is validated against its source files. Other caches are keyed by the checkout's path.
    return (
      !isCacheDirectory(name) ||
      (context.isDependencyTree && (name === "__pycache__" || !/node_modules\/[^/]+$/.test(path)))
    );
  }

  /** Keeps only what the setup command installed. Anything that a task wrote could change a later check's result. */
  private removeUnlessReusable(path: string, entries: CopyEntries, context: PathContext): void {
    const [name, copyEntry] = [getBaseName(path), entries[getEntryKey(path)]];
    const isInstalled =
      context.isDependencyTree || isDependencyDirectory(name) || copyEntry?.inside?.[`/${VIRTUALENV_MARKER_FILE}`];
    const isReusable = this.options.hasSetup && isInstalled && name !== ".git";
    if (!copyEntry || !isReusable || !this.removeModifiedCaches(path, copyEntry)) {
      this.removeEntry(path, entries);
      return;
    }
    if (this.renameReplacer) this.rewriteRetainedPaths(path, copyEntry, this.renameReplacer);
    if (!context.isIgnored && !context.isInNestedRepository) this.retainedPaths.push(path);
  }

  /** Deletes the cache directories under `directory` that a task wrote. Returns false if it wrote anything else. */
  private removeModifiedCaches(directory: string, copyEntry: CopyEntry): boolean {
    for (const path of this.options.modifiedPaths ?? []) {
      if (!`${path}/`.startsWith(`${directory}/`)) continue;
      const names = path.slice(directory.length + 1).split("/");
      const cacheIndex = names.findIndex(isCacheDirectory);
      if (cacheIndex < 0) return false;
      const entries = findEntry(copyEntry, names.slice(0, cacheIndex).join("/"))?.inside;
      this.removeEntry([directory, ...names.slice(0, cacheIndex + 1)].join("/"), entries ?? {});
    }
    return true;
  }

  private rewriteRetainedPaths(path: string, copyEntry: CopyEntry, pathReplacer: PathReplacer): void {
    for (const [key, child] of Object.entries(copyEntry.inside ?? {}))
      this.rewriteRetainedPaths(path + key, child, pathReplacer);
    if (copyEntry.inside || path.endsWith("/.git")) return;
    const from = resolveBytePath(this.options.root, path);
    rewritePathsInPlace({ path, from, stats: fs.lstatSync(from) }, pathReplacer);
    copyEntry.is = computeFileStamp(fs.lstatSync(from));
  }

  private async syncIgnoredPath(path: string, entries: CopyEntries, context: PathContext): Promise<void> {
    if (this.isUpToDate(path, entries)) return;
    const isExemptFromLimit = context.isDependencyTree || isPackageDirectory(this.options.source, path);
    if (isExemptFromLimit || this.isWithinSizeLimit(path))
      return this.syncEntry(path, entries, { ...context, isIgnored: true });
    this.omitted.push(path);
    this.removeUnlessReusable(path, entries, context);
  }

  private isWithinSizeLimit(path: string): boolean {
    let byteCount = 0;
    return walkTree(this.options.source, path, (other) => this.options.shared.has(other)).every(([, { size }]) => {
      byteCount += size;
      return byteCount <= MAX_IGNORED_BYTES;
    });
  }

  private syncEntry(path: string, entries: CopyEntries, context: PathContext): Promise<void> | undefined {
    if (this.isUpToDate(path, entries)) return undefined;
    const key = getEntryKey(path);
    const from = resolveBytePath(this.options.source, path);
    if (this.options.shared.has(path)) return void this.linkSharedPath(path, entries);
    const stats = this.tryRead(path, () => this.statSource(path, from, context));
    if (stats?.isDirectory()) {
      const copyEntry = entries[key]?.inside ? entries[key] : this.createDirectory(path, entries);
      this.copyDirectoryMode(path, stats);
      const childContext = {
        ...context,
        isDependencyTree: context.isDependencyTree || isDependencyDirectory(key.slice(1)),
      };
      return this.syncDirectory(path, copyEntry, childContext, computeStableFileStamp(stats));
    }
    const recordedEntry = entries[key];
    const isOutdated = recordedEntry?.isRepointed && this.renameReplacer;
    if (stats && recordedEntry?.from === computeFileStamp(stats) && !isOutdated) return undefined;
    this.removeEntry(path, entries);
    if (!stats?.isFile() && !stats?.isSymbolicLink()) return undefined;
    const copyEntry = this.tryRead(path, () =>
      this.copyFileEntry({ path, from, to: resolveBytePath(this.options.root, path), stats }, context),
    );
    if (copyEntry) entries[key] = copyEntry;
    if (!this.isFirstSync && !context.isIgnored) this.recopiedPaths.add(path);
    return undefined;
  }

  /**
   * Returns the stats of a source path. Follows an ignored symlink to an external dependency directory or file, such as
   * `.env`, so that the target is copied.
   */
  private statSource(path: string, from: fs.PathLike, context: PathContext): fs.Stats | undefined {
    const stats = lstatIfExists(from);
    if (!stats?.isSymbolicLink() || !context.isIgnored || context.isDependencyTree) return stats;
    if (mapDestination(from, this.options.pathReplacer)) return stats;
    const targetStats = fs.statSync(from, { throwIfNoEntry: false });
    const isFollowed =
      targetStats?.isFile() || (targetStats?.isDirectory() && isDependencyDirectory(getBaseName(path)));
    return isFollowed ? targetStats : stats;
  }

  private copyFileEntry(file: FileCopyRequest, context: PathContext): CopyEntry {
    const { stats, to } = file;
    const isSource = !context.isIgnored && !(context.isInNestedRepository && context.isDependencyTree);
    // A virtual environment's scripts would run the user's environment, whether or not git ignores them.
    const category = context.isDependencyTree ? "package" : isSource ? "source" : "ignored";
    const { pathReplacer, resolveExternalTarget } = this.options;
    const linkKind = stats.isFile() ? undefined : copySymlink(file, pathReplacer, resolveExternalTarget);
    const isRewritten = linkKind ? linkKind === "inner" : copyFileWithPathRewrite(file, category, pathReplacer);
    if (stats.isFile()) {
      // A build cache outside the worktree may have the previous task's version, so a restored file must be newer.
      const modifiedSeconds = (isSource && !this.isFirstSync ? Date.now() : stats.mtimeMs) / 1000;
      fs.utimesSync(to, modifiedSeconds, modifiedSeconds);
    }
    return {
      // Store no source stamp for a symlink that leaves the checkout, so that its target is examined on every sync.
      from: linkKind === "outer" ? undefined : computeStableFileStamp(stats),
      is: computeFileStamp(fs.lstatSync(to)),
      isRepointed: isRewritten || undefined,
    };
  }

  private linkSharedPath(path: string, entries: CopyEntries): void {
    const [from, to] = [resolveBytePath(this.options.source, path), resolveBytePath(this.options.root, path)];
    this.removeEntry(path, entries);
    createSymlink(from, to, from);
    entries[getEntryKey(path)] = { from: SHARED_STAMP, is: computeFileStamp(fs.lstatSync(to)) };
  }

  private createDirectory(path: string, entries: CopyEntries): CopyEntry {
    this.removeEntry(path, entries);
    fs.mkdirSync(resolveBytePath(this.options.root, path), { mode: 0o700 });
    const copyEntry = { is: "", inside: {} };
    entries[getEntryKey(path)] = copyEntry;
    return copyEntry;
  }

  private copyDirectoryMode(path: string, sourceStats: fs.Stats): void {
    const [directory, mode] = [resolveBytePath(this.options.root, path), (sourceStats.mode & 0o777) | 0o700];
    if ((fs.lstatSync(directory).mode & 0o777) !== mode) fs.chmodSync(directory, mode);
  }

  /**
   * Deletes `path` and its entry. Never overwrite instead: a task may have replaced it with a link to a user's file.
   */
  private removeEntry(path: string, entries: CopyEntries): void {
    if (!entries[getEntryKey(path)]) return;
    removeTree(resolveBytePath(this.options.root, path));
    delete entries[getEntryKey(path)];
  }

  /**
   * Calls `read`, returning undefined if `path` was deleted concurrently by the user or is unreadable, as a database
   * directory that belongs to a container is. Unreadable paths are added to `omitted`.
   */
  private tryRead<T>(path: string, read: () => T): T | undefined {
    try {
      return read();
    } catch (error) {
      const code = error instanceof Error && "code" in error ? error.code : undefined;
      if (code === "EACCES" || code === "EPERM") this.omitted.push(path);
      else if (code !== "ENOENT" || lstatIfExists(resolveBytePath(this.options.source, path))) throw error;
      return undefined;
    }
  }
}

function getEntryKey(path: string): string {
  return `/${getBaseName(path)}`;
}
