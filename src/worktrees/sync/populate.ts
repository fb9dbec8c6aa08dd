// Populates a worktree for a task, regardless of what an earlier task left in it.

import * as fs from "node:fs";
import { dirname, posix, resolve } from "node:path";
import type { Environment } from "../../base/environment";
import { isInside, toPortableRelativePath } from "../../base/paths";
import { resolveSymlinks } from "../../base/symlinks";
import { formatCount } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import type { IsolationSettings } from "../../config/schema";
import { getWorktreesDirectory } from "../../config/worktrees-directory";
import { type PythonEnvironment, savePythonEnvironment } from "../environments/python-environment";
import { getPipInstallDirectory, hasPipInstalledPackages, preparePythonStartup } from "../environments/python-startup";
import { listOriginalPaths, readSandboxPolicy, saveSandboxPolicy } from "../environments/sandbox-policy";
import { runSetupCommand } from "../environments/setup-command";
import { preparePackageManagers } from "../environments/worktree-variables";
import {
  decodeByteString,
  isWithinAnyPath,
  listAncestorDirectories,
  resolveBytePath,
  toByteString,
} from "../filesystem/byte-paths";
import { lstatIfExists, removeTree } from "../filesystem/files";
import {
  getMetadataPaths,
  readWorktreeMetadata,
  saveWorktreeMetadata,
  type WorktreeMetadata,
} from "../filesystem/worktree-metadata";
import { resolveCommit } from "../git/branches";
import { type GitRunner, splitNulTerminated } from "../git/git";
import { listSubmodulePaths, parseIndexListing, parseSpecialEntries, readIndexStamp } from "../git/git-index";
import { createModeBaseline } from "../git/mode-baseline";
import type { SnapshotRepository } from "../git/snapshot-repository";
import {
  copyIntentToAddEntries,
  initializeNestedGit,
  initializeWorktreeGit,
  resetWorktreeToCommit,
  rewriteTrackedSymlinks,
} from "../git/worktree-git";
import { findPossiblyChangedPaths } from "./change-detection";
import { readCopyRecord, refreshCopyRecord, updateCopyRecord } from "./copy-record";
import { DirectoryMirror } from "./directory-mirror";
import { createPackageFinder, findExcludedChanges } from "./excluded-paths";
import { ExternalCopier } from "./external-copier";
import { applyOverlay, listWrittenEntries, saveOverlay } from "./overlay";
import type { SourceState } from "./source-state";

export interface PopulateContext {
  readonly directories: AppDirectories;
  readonly repository: SnapshotRepository;
  getSettings(): IsolationSettings;
}

export interface PopulateOptions {
  /** Start from this commit in the user's repository, such as `HEAD`, without uncommitted changes. */
  commit?: string;
  /** Record the initial modes even with `commit`, although a branch cannot store them. */
  recordsModes?: boolean;
  /** A Python environment outside the checkout, to be copied. */
  python?: PythonEnvironment;
  /** The environment of the setup command. Defaults to `process.env`. */
  getEnvironment?: () => Environment;
  /** Receives a description of the current phase. It is called often. */
  onProgress?(detail: string): void;
  signal?: AbortSignal;
}

export interface SkippedPaths {
  /** Paths that were too large to copy, or unreadable. */
  omitted: string[];
  /** Paths outside the checkout that the worktree has no copy of and that its commands can modify, each with the reason. */
  uncopied: string[];
}

interface PopulateResult extends SkippedPaths {
  /** The ID of the git tree of the worktree's initial files. */
  base: string;
  head?: string;
}

/**
 * Copies the source's non-ignored files into the worktree `root`, and must be called while no merge can change the
 * source. Returns a function that completes the worktree (ignored files, `.git`, environments, setup), which may run
 * concurrently with merges.
 */
export async function beginPopulateWorktree(
  { directories, repository: snapshotRepository, getSettings }: PopulateContext,
  root: string,
  { source, repository, indexListing, ignored, siblings }: SourceState,
  { commit, recordsModes, python, getEnvironment, onProgress, signal }: PopulateOptions,
): Promise<() => Promise<PopulateResult>> {
  const settings = getSettings();
  const externalCopier = new ExternalCopier({
    project: directories.project,
    source,
    root,
    siblings,
    environment: python,
    shared: (settings.share ?? []).map((path) => resolveSymlinks(resolve(directories.project, path))),
    protectedPaths: [directories.project, directories.home, directories.data, root].map((path) =>
      resolveSymlinks(path),
    ),
    signal,
  });
  const { pathReplacer, resolveExternalTarget } = externalCopier;
  const sharedPaths = (settings.share ?? []).map((path) => toByteString(posix.normalize(path).replace(/\/$/, "")));
  const shared = new Set(sharedPaths.filter((path) => !path.startsWith("../")));
  requireUntracked(shared, indexListing);
  if (lstatIfExists(root)?.isDirectory() === false) removeTree(root);
  for (const directory of [root, getMetadataPaths(root).directory]) fs.mkdirSync(directory, { recursive: true });
  // An editor, or a process that outlived its task, may have written to the worktree since the last refresh.
  const [changedInWorktree, changedInSource] = await Promise.all([
    findPossiblyChangedPaths(root),
    findPossiblyChangedPaths(root, { source }),
  ]);
  const copyRecord = readCopyRecord(root);
  const refreshedPaths = await refreshCopyRecord(root, copyRecord, { possiblyChangedPaths: changedInWorktree });
  const isFirstSync = Object.keys(copyRecord.top.inside ?? {}).length === 0;
  const previousMetadata = isFirstSync ? undefined : readWorktreeMetadata(root);
  const hasSetup = settings.setup !== undefined;
  const modifiedPaths = [...refreshedPaths, ...(previousMetadata?.inheritedPackages ?? [])];
  const pathSets = { ignored, shared, skipped: getInternalDirectories(directories, source) };
  let totalEntryCount = 0;
  const onDirectory = (entryCount: number): void => {
    totalEntryCount += entryCount;
    onProgress?.(`copying: ${formatCount(totalEntryCount, "file")} so far`);
  };
  const mirror = new DirectoryMirror(
    { source, root, pathReplacer, resolveExternalTarget, ...pathSets, hasSetup, modifiedPaths, onDirectory, signal },
    copyRecord,
  );
  await mirror.copyVersionedFiles(changedInSource && changedInWorktree?.union(changedInSource));

  return async () => {
    const { recopiedPaths } = mirror;
    await awaitAllThenThrow([
      initializeWorktreeGit(snapshotRepository, root, {
        repository,
        indexListing,
        pathReplacer,
        shared,
        recopiedPaths,
      }),
      mirror.copyIgnoredFiles(),
    ]);
    for (const path of mirror.repositories)
      await initializeNestedGit(source, root, decodeByteString(path), pathReplacer);

    const git = snapshotRepository.createGitRunner(root, getMetadataPaths(root).indexFile);
    // A submodule that is not checked out is an empty directory, in which a task can still write.
    const submodules = listSubmodulePaths(parseSpecialEntries(indexListing));
    const repositories = [...new Set([...mirror.repositories, ...submodules])];
    const hasRemovedUnignored = await removeUnignoredOutput(git, root, mirror.retainedPaths);
    const head = commit
      ? await resetWorktreeToCommit(root, await requireCommit(directories.project, commit), [...ignored])
      : repository.head;
    await rewriteTrackedSymlinks(directories.project, root, resolveExternalTarget, commit ? undefined : indexListing);
    if (!commit) await copyIntentToAddEntries(snapshotRepository, source, root, indexListing);
    await externalCopier.copyAll();
    savePythonEnvironment(root, python, externalCopier.environmentCopyPath);
    preparePythonStartup(root, {
      source,
      sources: pathReplacer.sources,
      indexListing,
      environment: externalCopier.environmentCopyPath,
    });
    preparePackageManagers(root, indexListing);
    const env = getEnvironment?.() ?? process.env;
    const origin = { source, repository, indexListing, externalPaths: externalCopier.originalPaths, env };
    saveSandboxPolicy(root, directories, settings, listOriginalPaths(directories, origin));
    onProgress?.(hasSetup ? "running isolation.setup" : "recording the copy");
    if (settings.setup) await runSetupCommand(settings.setup, root, pathReplacer, env, signal);
    const metadata: WorktreeMetadata = {
      head,
      snapshotGitDirectory: snapshotRepository.gitDirectory,
      borrowed: [...ignored, ...shared, ...repositories],
      repositories,
      source: source === directories.project ? undefined : source,
      isForBranch: commit !== undefined,
      indexStamp: readIndexStamp(root),
    };
    saveWorktreeMetadata(root, metadata);
    if (hasSetup && metadata.source) {
      metadata.inheritedPackages = await inheritPackages(snapshotRepository, source, root);
      saveWorktreeMetadata(root, metadata);
    }
    // Record the files written so far, so that they are not attributed to the task.
    if (hasRemovedUnignored || commit || hasSetup) await refreshCopyRecord(root, copyRecord);
    if (hasPipInstalledPackages(root)) await updateCopyRecord(getPipInstallDirectory(root));
    const recordedAt = Date.now() + 1;
    const pendingSnapshot = snapshotRepository.takeSnapshot(root);
    // Stamp new directories concurrently with the snapshot; otherwise the next task would have to list each of them.
    await awaitAllThenThrow([pendingSnapshot, updateCopyRecord(root, copyRecord, { possiblyChangedPaths: new Set() })]);
    using snapshot = await pendingSnapshot;
    if (!commit || recordsModes) {
      const modeBaseline = await createModeBaseline(git, {
        snapshot,
        recordedAt,
        borrowed: metadata.borrowed,
        indexListing,
        previous: commit ? undefined : previousMetadata?.modeBaseline,
        recopiedPaths,
      });
      saveWorktreeMetadata(root, { ...metadata, modeBaseline });
    }
    const omitted = [...new Set([...mirror.omitted.map(decodeByteString), ...externalCopier.omitted])];
    return {
      base: snapshot.tree,
      head,
      omitted,
      uncopied: externalCopier.listWritableOriginals(readSandboxPolicy(root)),
    };
  };
}

/**
 * Applies to `root` the changes to the packages of the worktree `source`, which a setup command does not reproduce
 * unless a manifest lists them. Returns the package directories that they are in.
 */
async function inheritPackages(repository: SnapshotRepository, source: string, root: string): Promise<string[]> {
  const changes = await findExcludedChanges(repository, source);
  const entries = listWrittenEntries(source, { ...changes, external: [] }).filter(({ isPackage }) => isPackage);
  using overlayDirectory = repository.createScratchDirectory();
  await saveOverlay(source, entries, overlayDirectory.path);
  await applyOverlay(overlayDirectory.path, root);
  const findPackage = createPackageFinder(source);
  return [...new Set(changes.paths.flatMap((path) => findPackage(`${path}/`) ?? []))];
}

/**
 * Waits for all `promises` before throwing the first rejection, so that no write to the worktree outlasts the error.
 */
async function awaitAllThenThrow(promises: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(promises)) if (result.status === "rejected") throw result.reason;
}

/** Returns opun's directories that are inside `source`, as happens when the home directory is a repository. */
function getInternalDirectories(directories: AppDirectories, source: string): Set<string> {
  const internalDirectories = [directories.data, directories.cache, getWorktreesDirectory(directories)].flatMap(
    (directory) => [directory, dirname(directory)],
  );
  return new Set(
    internalDirectories
      .filter((directory) => isInside(source, directory))
      .map((directory) => toByteString(toPortableRelativePath(source, directory))),
  );
}

function requireUntracked(shared: Set<string>, indexListing: string): void {
  const trackedEntry =
    shared.size > 0 && parseIndexListing(indexListing).find(({ path }) => isWithinAnyPath(path, shared));
  if (!trackedEntry) return;
  throw new UserError(
    `isolation.share cannot cover ${decodeByteString(trackedEntry.path)}, which git tracks. Share only ignored paths.`,
  );
}

/**
 * Deletes those `retainedPaths` that git does not ignore, and returns whether there were any. A directory that is only
 * named like a dependency directory would otherwise appear as the user's uncommitted work.
 */
async function removeUnignoredOutput(git: GitRunner, root: string, retainedPaths: string[]): Promise<boolean> {
  if (retainedPaths.length === 0) return false;
  const pathspecs = retainedPaths.map((path) => `:(literal)${decodeByteString(path)}`);
  const args = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ...pathspecs];
  const visiblePaths = new Set(
    splitNulTerminated(await git(args)).flatMap((path) => [path, ...listAncestorDirectories(path)]),
  );
  const unignoredPaths = retainedPaths.filter((path) => visiblePaths.has(path));
  for (const path of unignoredPaths) removeTree(resolveBytePath(root, path));
  return unignoredPaths.length > 0;
}

async function requireCommit(project: string, name: string): Promise<string> {
  const commit = await resolveCommit(project, name);
  if (!commit) throw new UserError(`${project} has no commit ${name} to start from. Make a commit first.`);
  return commit;
}
