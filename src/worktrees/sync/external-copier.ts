// Creates a worktree's private copies of paths outside the checkout: siblings, symlink targets and the Python
// environment.

import * as fs from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { isAtOrInside, isInside, toPortableRelativePath } from "../../base/paths";
import { getSandboxSupport, isReadOnlyPath, type SandboxPolicy } from "../../base/process/sandbox";
import { resolveSymlinks } from "../../base/symlinks";
import { ignoreErrorCode } from "../../base/system-error";
import type { PythonEnvironment } from "../environments/python-environment";
import { decodeByteString, toByteString } from "../filesystem/byte-paths";
import { computeFileStamp, computeStableFileStamp, readFileStamp } from "../filesystem/file-stamps";
import { copyFileOrSymlink, lstatIfExists, removeTree, writeFileAtomically } from "../filesystem/files";
import { pairParentDirectories } from "../filesystem/nesting";
import { getMetadataPaths } from "../filesystem/worktree-metadata";
import { createSymlink } from "../rewriting/copy-file";
import { PathReplacer } from "../rewriting/path-replacer";
import { getProxySymlinkPath } from "../rewriting/proxy-symlinks";
import { type CopyRecord, refreshCopyRecord } from "./copy-record";
import { DirectoryMirror } from "./directory-mirror";
import {
  findEnclosingRepository,
  isInterpreterOrSpecialFile,
  isSystemPath,
  isToolchainDirectory,
  listSymlinksIfCopyable,
  listTaggedCacheDirectories,
} from "./external-paths";

export interface ExternalCopierOptions {
  project: string;
  /** The checkout, or the worktree that is copied instead. */
  source: string;
  root: string;
  siblings: string[];
  environment?: PythonEnvironment;
  /** The real paths that the user shares through `isolation.share`. */
  shared: string[];
  /** A directory that contains one of these paths is never copied. */
  protectedPaths: string[];
  signal?: AbortSignal;
}

/** Returns the copy records of the external copies of the worktree `root`, keyed by the original's path. */
export function readExternalCopyRecords(root: string): Record<string, CopyRecord> {
  const text = ignoreErrorCode("ENOENT", () => fs.readFileSync(getMetadataPaths(root).externalRecordsFile, "utf8"));
  // Not validated: the file is too large to check per entry, and is always written atomically.
  return JSON.parse(text ?? "{}");
}

export class ExternalCopier {
  /** Maps each external path that was not copied, so that the worktree refers to the original, to the reason. */
  private readonly skipReasons = new Map<string, string>();
  /** Paths that are unreadable, or siblings for which the worktree is not nested deeply enough. */
  readonly omitted: string[] = [];
  /** Replaces the paths of the checkout and of its siblings. */
  readonly pathReplacer: PathReplacer;
  /** Also replaces the Python environment's paths. Used for the files inside that environment. */
  private readonly environmentPathReplacer: PathReplacer;
  private readonly parentPairs: [worktreeParent: string, projectParent: string][];
  /** Maps each proxy symlink to the real path that it represents. */
  private readonly proxySymlinks = new Map<string, string>();
  private copiedPaths: string[] = [];

  constructor(private readonly options: ExternalCopierOptions) {
    const { project, source, root, siblings, environment } = options;
    this.parentPairs = pairParentDirectories(root, project);
    const siblingMappings = siblings.flatMap((path): [string, string][] => {
      const copyPath = this.getSiblingCopyPath(path);
      return copyPath ? [[path, copyPath]] : [];
    });
    const extraMappings = [...siblingMappings, ...pairParentDirectories(source, root)];
    this.pathReplacer = new PathReplacer([source, project], root, extraMappings);
    const environmentMappings =
      environment?.names.map((name): [string, string] => [name, this.getCopyPath(environment.path)]) ?? [];
    this.environmentPathReplacer = new PathReplacer([source, project], root, [
      ...extraMappings,
      ...environmentMappings,
    ]);
  }

  /**
   * Returns the symlink target to use instead of `target`, an absolute path outside the checkout, and registers its
   * proxy.
   */
  readonly resolveExternalTarget = (target: string): string => {
    const realPath = resolveSymlinks(decodeByteString(target));
    if (this.shouldSkipCopy(realPath)) return target;
    const proxySymlink = getProxySymlinkPath(this.options.root, target);
    this.proxySymlinks.set(decodeByteString(proxySymlink), realPath);
    return proxySymlink;
  };

  /**
   * Creates the copies and proxy symlinks. Call it after `resolveExternalTarget` has seen every symlink of the
   * worktree.
   */
  async copyAll(): Promise<void> {
    const { root, siblings, environment } = this.options;
    const referencedPaths = [...siblings.map((path) => resolveSymlinks(path)), ...this.proxySymlinks.values()];
    await this.selectPathsToCopy(environment ? [environment.path, ...referencedPaths] : referencedPaths);
    const previousRecords = readExternalCopyRecords(root);
    // Delete the records first, so that copies are recreated if this process is killed partway.
    fs.rmSync(getMetadataPaths(root).externalRecordsFile, { force: true });
    this.removeAllExcept(this.copiedPaths.filter((target) => previousRecords[target]));
    const records: Record<string, CopyRecord> = {};
    for (const target of this.copiedPaths) records[target] = await this.copyTarget(target, previousRecords[target]);
    for (const [proxySymlink, realPath] of this.proxySymlinks)
      createSymlinkWithParents(proxySymlink, this.getSubstitutePath(realPath));
    this.linkSiblings();
    if (this.copiedPaths.length > 0)
      writeFileAtomically(getMetadataPaths(root).externalRecordsFile, JSON.stringify(records));
  }

  /** The path of the Python environment's copy, once `copyAll` has created it. */
  get environmentCopyPath(): string | undefined {
    const path = this.options.environment?.path;
    return path !== undefined && this.isCopied(path) ? this.getCopyPath(path) : undefined;
  }

  /** The real paths outside the checkout that it refers to, once `copyAll` has run. Those without a copy come first. */
  get originalPaths(): string[] {
    return [...this.skipReasons.keys(), ...this.copiedPaths];
  }

  /** Returns the external paths that have no copy and that commands under `policy` can modify, each with the reason. */
  listWritableOriginals(policy: SandboxPolicy | undefined): string[] {
    return [...this.skipReasons]
      .filter(([path]) => !(policy && isReadOnlyPath(policy, path) && getSandboxSupport().tool))
      .map(([path, reason]) => `${path} (${reason})`);
  }

  private shouldSkipCopy(realPath: string): boolean {
    if (this.options.shared.some((path) => isAtOrInside(path, realPath)) || isInterpreterOrSpecialFile(realPath))
      return true;
    const reason = this.getSkipReason(realPath);
    if (reason) this.skipReasons.set(realPath, reason);
    return Boolean(reason);
  }

  private getSkipReason(realPath: string): string | undefined {
    if (this.containsProtectedPath(realPath)) return "it holds the project, your home directory or the worktrees";
    if (realPath === this.options.environment?.path) return undefined;
    if (isSystemPath(realPath, this.options.project)) return "it belongs to the system";
    return isToolchainDirectory(realPath) ? "it holds an interpreter" : undefined;
  }

  private containsProtectedPath(realPath: string): boolean {
    return this.options.protectedPaths.some((path) => isAtOrInside(realPath, path));
  }

  /** Fills `copiedPaths` from `paths`, transitively adding the targets of the symlinks in each selected path. */
  private async selectPathsToCopy(paths: string[]): Promise<void> {
    const { shared, signal } = this.options;
    const pendingPaths = new Set(paths);
    for (const realPath of pendingPaths) {
      signal?.throwIfAborted();
      if (this.isCopied(realPath) || this.pathReplacer.mapPath(realPath) || this.shouldSkipCopy(realPath)) continue;
      const repositoryRoot = findEnclosingRepository(realPath);
      const shouldCopyRepository =
        repositoryRoot !== undefined && repositoryRoot !== realPath && !this.containsProtectedPath(repositoryRoot);
      const repositoryLinks = shouldCopyRepository ? await listSymlinksIfCopyable(repositoryRoot, shared) : undefined;
      const target = repositoryRoot && repositoryLinks ? repositoryRoot : realPath;
      const links = repositoryLinks ?? (await listSymlinksIfCopyable(realPath, shared));
      if (!links) {
        this.skipReasons.set(realPath, "it is too large, or not readable");
        continue;
      }
      this.copiedPaths = [...this.copiedPaths.filter((other) => !isInside(target, other)), target];
      for (const path of links) pendingPaths.add(resolveSymlinks(path));
    }
  }

  private isCopied(realPath: string): boolean {
    return this.copiedPaths.some((target) => isAtOrInside(target, realPath));
  }

  private getSubstitutePath(realPath: string): string {
    return this.pathReplacer.mapPath(realPath) ?? (this.isCopied(realPath) ? this.getCopyPath(realPath) : realPath);
  }

  private getSiblingCopyPath(path: string): string | undefined {
    const parent = this.parentPairs.find(([, userPath]) => isInside(userPath, path));
    return parent && join(parent[0], relative(parent[1], path));
  }

  /** Returns the path of the copy of `realPath`. Relative paths between copies are preserved. */
  private getCopyPath(realPath: string): string {
    return (
      this.getSiblingCopyPath(realPath) ??
      join(getMetadataPaths(this.options.root).externalCopiesDirectory, "files", realPath.replace(/^(\w):/, "$1"))
    );
  }

  /**
   * Deletes everything in the private directories except the copies of `targets`. A task may have left anything there,
   * including symlinks to the user's files.
   */
  private removeAllExcept(targets: string[]): void {
    const { root } = this.options;
    const metadataPaths = getMetadataPaths(root);
    const keptPaths = [root, metadataPaths.directory, ...targets.map((target) => this.getCopyPath(target))];
    const cleanPath = (path: string): void => {
      if (keptPaths.includes(path)) return;
      const isAncestorOfKept =
        keptPaths.some((keptPath) => isInside(path, keptPath)) && lstatIfExists(path)?.isDirectory();
      if (isAncestorOfKept) for (const name of fs.readdirSync(path)) cleanPath(join(path, name));
      else removeTree(path);
    };
    cleanPath(this.parentPairs.at(-1)?.[0] ?? metadataPaths.externalCopiesDirectory);
  }

  private async copyTarget(target: string, previousRecord?: CopyRecord): Promise<CopyRecord> {
    const copyPath = this.getCopyPath(target);
    const stats = lstatIfExists(target);
    fs.mkdirSync(dirname(copyPath), { recursive: true });
    if (!stats?.isDirectory()) return this.copyFile(target, copyPath, previousRecord);
    const isReusable = previousRecord?.top.inside !== undefined && lstatIfExists(copyPath)?.isDirectory();
    const copyRecord = isReusable ? previousRecord : { root: copyPath, top: { is: "", inside: {} } };
    if (!isReusable) removeTree(copyPath);
    fs.mkdirSync(copyPath, { recursive: true });
    await refreshCopyRecord(copyPath, copyRecord);
    const shared = this.options.shared.filter((path) => isInside(target, path));
    const environment = this.options.environment?.path;
    const containsEnvironment = environment !== undefined && isAtOrInside(target, environment);
    const mirror = new DirectoryMirror(
      {
        source: target,
        root: copyPath,
        pathReplacer: containsEnvironment ? this.environmentPathReplacer : this.pathReplacer,
        isDependencyTree: target === environment,
        resolveExternalTarget: this.resolveExternalTarget,
        shared: new Set(shared.map((path) => toByteString(toPortableRelativePath(target, path)))),
        skipped: new Set(listTaggedCacheDirectories(target)),
        signal: this.options.signal,
      },
      copyRecord,
    );
    await mirror.copyVersionedFiles();
    this.omitted.push(...mirror.omitted.map((path) => join(target, decodeByteString(path))));
    return copyRecord;
  }

  /**
   * Copies a single file. If the original is missing, no copy is made, and a file that a task writes there is private.
   */
  private copyFile(target: string, copyPath: string, previousRecord?: CopyRecord): CopyRecord {
    const [stats, top] = [lstatIfExists(target), previousRecord?.top];
    const isUpToDate = stats && top?.from === computeFileStamp(stats) && top.is === readFileStamp(copyPath);
    if (isUpToDate) return { root: copyPath, top };
    removeTree(copyPath);
    if (stats) ignoreErrorCode("EACCES", () => copyFileOrSymlink(target, copyPath));
    const copyStamp = readFileStamp(copyPath);
    if (stats && !copyStamp) this.omitted.push(target);
    return { root: copyPath, top: { from: stats && computeStableFileStamp(stats), is: copyStamp ?? "" } };
  }

  /**
   * Creates symlinks for siblings that are symlinks or were not copied, and for a sibling's references to the checkout.
   */
  private linkSiblings(): void {
    const { project, root, siblings } = this.options;
    const createdLinks: string[] = [];
    for (const sibling of [...siblings].sort()) {
      const copyPath = this.getSiblingCopyPath(sibling);
      // The worktree's nesting depth was fixed before the project referred to this sibling.
      if (!copyPath) this.omitted.push(sibling);
      if (!copyPath || this.isCopied(sibling) || createdLinks.some((other) => isAtOrInside(other, copyPath))) continue;
      if (lstatIfExists(copyPath)) continue;
      createSymlinkWithParents(copyPath, this.getSubstitutePath(resolveSymlinks(sibling)));
      createdLinks.push(copyPath);
    }
    const levels = [[root, project] as const, ...this.parentPairs].slice(0, -1);
    for (const [worktreePath, userPath] of levels) {
      const alias = join(dirname(worktreePath), basename(userPath));
      if (!lstatIfExists(alias)) createSymlinkWithParents(alias, worktreePath);
    }
  }
}

function createSymlinkWithParents(path: string, target: string): void {
  fs.mkdirSync(dirname(path), { recursive: true });
  createSymlink(target, path, target);
}
