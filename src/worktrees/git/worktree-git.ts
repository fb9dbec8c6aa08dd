// A worktree's own `.git`, recreated for each task. It mirrors the user's repository and shares nothing writable with
// it.

import { hash } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { UserError } from "../../base/user-error";
import { decodeByteString, resolveBytePath, toByteString } from "../filesystem/byte-paths";
import { readFileStamp } from "../filesystem/file-stamps";
import { lstatIfExists, readFileOrSymlink, removeTree } from "../filesystem/files";
import { getMetadataPaths, readWorktreeMetadata } from "../filesystem/worktree-metadata";
import type { ExternalTargetResolver } from "../rewriting/copy-file";
import type { PathReplacer } from "../rewriting/path-replacer";
import { PathRewriter } from "../rewriting/path-rewriter";
import { createWorktreeGitRunner, type GitRunner, splitNulTerminated } from "./git";
import type { GitSetting } from "./git-config";
import {
  clearIndexFlags,
  getWorktreeIndexPath,
  LIST_INDEX_ARGS,
  listEmptyFilePaths,
  listSymlinkPaths,
  parseSpecialEntries,
  runUpdateIndex,
  syncIndex,
} from "./git-index";
import { START_HEAD_FILE } from "./git-state";
import {
  copyIndexFile,
  copyRefs,
  copySharedIndexes,
  type GitRepository,
  readRepository,
  syncGitDirectory,
  writeObjectAlternates,
} from "./repository";
import type { SnapshotRepository } from "./snapshot-repository";
import { SUBMODULE_MODE } from "./trees";

interface WorktreeGitOptions {
  repository: GitRepository;
  /** The listing of the source's git index. */
  indexListing: string;
  pathReplacer: PathReplacer;
  shared: Set<string>;
  /** Files that have been copied again. */
  recopiedPaths: Set<string>;
}

/** Recreates the `.git` of the worktree `root` with the source's refs, settings and index. */
export async function initializeWorktreeGit(
  snapshotRepository: SnapshotRepository,
  root: string,
  options: WorktreeGitOptions,
): Promise<void> {
  const { indexFile, indexSignatureFile } = getMetadataPaths(root);
  const git = snapshotRepository.createGitRunner(root, indexFile);
  fs.rmSync(`${indexFile}.lock`, { force: true });
  // Reuse the previous task's index: its cached stat data saves git from reading every file again.
  const listingHash = hash("sha1", options.indexListing);
  const getSignature = (): string => `${listingHash} ${readFileStamp(indexFile)}`;
  const isListingCurrent = readFileOrSymlink(indexSignatureFile) === getSignature();
  const oldListing = isListingCurrent ? options.indexListing : await git(LIST_INDEX_ARGS);
  await syncIndex(git, oldListing, options.indexListing, options.recopiedPaths);
  await git(["update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"], { allowedExitCode: 1 });
  fs.writeFileSync(indexSignatureFile, getSignature());
  removeTree(getMetadataPaths(root).lfsDirectory);
  createGitDirectory(root, options.repository, options.pathReplacer);
  fs.copyFileSync(join(root, ".git", "packed-refs"), getMetadataPaths(root).refsFile);
  copyIndexFile(indexFile, getWorktreeIndexPath(root));
  // An ignore rule such as `data/` does not match a symlink.
  addExcludeRules(root, [...options.shared]);
}

/**
 * Rewrites the tracked symlinks in the worktree `root` so that none points into the checkout `project`, and flags them
 * assume-unchanged so that git does not report them as modified.
 */
export async function rewriteTrackedSymlinks(
  project: string,
  root: string,
  resolveExternalTarget: ExternalTargetResolver,
  indexListing?: string,
): Promise<void> {
  const git = createFullIndexRunner(root);
  const rewrittenPaths = new PathRewriter(project, root).rewriteSymlinks(
    listSymlinkPaths(indexListing ?? (await git(LIST_INDEX_ARGS))),
    root,
    resolveExternalTarget,
  );
  await runUpdateIndex(git, ["--assume-unchanged"], rewrittenPaths);
}

/**
 * Recreates the intent-to-add entries (`git add -N`) of `source` in the index of the worktree `root`. An index listing
 * omits that flag, so they would appear as staged empty files.
 */
export async function copyIntentToAddEntries(
  snapshotRepository: SnapshotRepository,
  source: string,
  root: string,
  indexListing: string,
): Promise<void> {
  if (!listEmptyFilePaths(indexListing).some((path) => lstatIfExists(resolveBytePath(root, path))?.size)) return;
  const input = await snapshotRepository.createGitRunner(source)([
    "diff-files",
    "-z",
    "--name-only",
    "--diff-filter=A",
  ]);
  if (input === "") return;
  const git = createFullIndexRunner(root);
  await runUpdateIndex(git, ["--force-remove"], splitNulTerminated(input));
  const addArgs = ["add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"];
  await git(["--literal-pathspecs", ...addArgs], { input });
}

function addExcludeRules(root: string, paths: string[]): void {
  const rules = paths.map((path) => `\n/${path.replace(/[\\*?[ ]/g, "\\$&").replaceAll("\n", "?")}\n`);
  if (rules.length === 0) return;
  fs.mkdirSync(join(root, ".git", "info"), { recursive: true });
  fs.appendFileSync(join(root, ".git", "info", "exclude"), rules.join(""), "latin1");
}

/**
 * Creates a private `.git` in the worktree `root` for the submodule or other nested repository at `path` in `source`.
 */
export async function initializeNestedGit(
  source: string,
  root: string,
  path: string,
  pathReplacer: PathReplacer,
): Promise<void> {
  const repository = await readRepository(join(source, path)).catch((error) => {
    // Git cannot use this repository in the checkout either, so it is treated as a plain directory.
    if (error instanceof UserError) return undefined;
    throw error;
  });
  if (!repository) return;
  const nestedPath = join(root, path);
  createGitDirectory(root, repository, pathReplacer, path);
  copySharedIndexes(repository.gitDirectory, join(nestedPath, ".git"));
  copyIndexFile(join(repository.gitDirectory, "index"), getWorktreeIndexPath(nestedPath));
}

/** Replaces the `.git` at `nestedPath` in the worktree `root` with a private git directory that mirrors `source`. */
export function createGitDirectory(
  root: string,
  source: GitRepository,
  pathReplacer: PathReplacer,
  nestedPath = "",
): void {
  const directory = join(root, nestedPath, ".git");
  removeTree(directory);
  const settings = source.settings.map(([key, value]): GitSetting => [key, pathReplacer.replaceInText(value)]);
  const lfsSettings: GitSetting[] = lstatIfExists(join(source.commonDirectory, "lfs"))
    ? [["lfs.storage", toByteString(getMetadataPaths(root).lfsDirectory)]]
    : [];
  syncGitDirectory(directory, source, [...lfsSettings, ...settings]);
  copyRefs(directory, source);
}

/**
 * Resets a newly populated worktree to `commit`, removing uncommitted changes but keeping `ignoredPaths`. Returns
 * `commit`.
 */
export async function resetWorktreeToCommit(root: string, commit: string, ignoredPaths: string[]): Promise<string> {
  // The ignore rule that keeps a secret out of the task's commits may itself be uncommitted.
  addExcludeRules(root, ignoredPaths);
  await resetAndClean(root, commit);
  fs.writeFileSync(join(root, ".git", START_HEAD_FILE), `${commit}\n`);
  copyIndexFile(getWorktreeIndexPath(root), getMetadataPaths(root).indexFile);
  return commit;
}

/** Returns a runner for the worktree's own `.git` that never writes a sparse index. */
function createFullIndexRunner(root: string): GitRunner {
  return (args, options) => createWorktreeGitRunner(root)(["-c", "index.sparse=false", ...args], options);
}

async function resetAndClean(root: string, commit: string): Promise<void> {
  const git = createFullIndexRunner(root);
  await clearIndexFlags(
    git,
    parseSpecialEntries(await git(LIST_INDEX_ARGS)),
    (path) => lstatIfExists(resolveBytePath(root, path)) !== undefined,
  );
  // Clean first, while the user's ignore rules are still in effect.
  await git(["clean", "--quiet", "-ffd"]);
  await git(["reset", "--quiet", "--hard", commit]);
  // The first clean skips a directory at a path where the index had a file.
  await git(["clean", "--quiet", "-ffd"]);
  for (const { line, path } of parseSpecialEntries(await git(LIST_INDEX_ARGS))) {
    const [mode, id = ""] = line.split(" ");
    const nestedPath = join(root, decodeByteString(path));
    if (mode === SUBMODULE_MODE && lstatIfExists(join(nestedPath, ".git"))) await resetAndClean(nestedPath, id);
  }
}

/**
 * Points the object alternates of the worktree `root` and its nested repositories at `project` again, if they dangle
 * because the project has moved.
 */
export async function repairObjectAlternates(project: string, root: string): Promise<void> {
  for (const path of ["", ...(readWorktreeMetadata(root)?.repositories ?? [])].map(decodeByteString)) {
    const directory = join(root, path, ".git");
    const alternatesFile = join(directory, "objects", "info", "alternates");
    const isDangling = lstatIfExists(alternatesFile) && !lstatIfExists(fs.readFileSync(alternatesFile, "utf8").trim());
    if (isDangling && lstatIfExists(join(project, path, ".git")))
      writeObjectAlternates(directory, await readRepository(join(project, path)));
  }
}
