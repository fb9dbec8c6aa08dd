// opun's private git repository, which stores every snapshot. It reads the user's objects, and only `publishCommit`
// writes to the user's `.git`.

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Mutex } from "async-mutex";
import { replaceFile } from "../../base/replace-file";
import { UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import { localDisk } from "../../store/disk";
import { readFileOrSymlink, syncPath } from "../filesystem/files";
import { getMetadataPaths, readWorktreeMetadata } from "../filesystem/worktree-metadata";
import { moveBranch } from "./branches";
import { createWorktreeGitRunner, type GitOptions, type GitRunner, runGit, streamGit } from "./git";
import type { GitSetting } from "./git-config";
import { readModeChanges } from "./mode-baseline";
import {
  copyCommitObjects,
  listReferencedObjects,
  pruneUnreachableObjects,
  secureObjects,
  writeCommitObject,
} from "./objects";
import {
  copyIndexFile,
  copySharedIndexes,
  type GitRepository,
  readRepository,
  resolveGitDirectory,
  syncGitDirectory,
} from "./repository";
import { type SnapshotOptions, takeTreeSnapshot } from "./snapshot";
import { type FileChange, parseFileChanges, type TreeSnapshot } from "./trees";

/** A snapshot includes every file, and its index is a single plain file. */
const SNAPSHOT_SETTINGS: GitSetting[] = [
  ["core.sparseCheckout", "false"],
  ["index.sparse", "false"],
  ["core.untrackedCache", "false"],
  ["core.logAllRefUpdates", "false"],
];

/** A change is compared with its base several times, while the changes of other tasks are too. */
const MAX_CACHED_OUTPUTS = 32;

export class SnapshotRepository {
  readonly gitDirectory: string;
  readonly project: string;
  private readonly stateDirectory: string;
  private initialization?: Promise<void>;
  /** Serializes `secureObjects`, so that tasks which start together copy their base once. */
  private readonly securingMutex = new Mutex();
  /** The output of recent commands that name objects only by ID, oldest first. */
  private readonly cachedOutputs = new Map<string, Promise<string>>();

  constructor(directories: AppDirectories) {
    this.project = directories.project;
    this.stateDirectory = join(directories.data, "worktrees");
    this.gitDirectory = join(this.stateDirectory, "store");
  }

  /** Initializes the repository once. Call it before any other method. Throws if the project cannot be isolated. */
  ensureReady(): Promise<void> {
    this.initialization ??= this.initialize().catch((error) => {
      this.initialization = undefined;
      throw error;
    });
    return this.initialization;
  }

  /** Copies the project's current git settings and keys, and returns the user's repository. */
  async refresh(): Promise<GitRepository> {
    const repository = await readRepository(this.project);
    syncGitDirectory(this.gitDirectory, repository, [...repository.settings, ...SNAPSHOT_SETTINGS]);
    return repository;
  }

  /** Runs git with `root` (by default the checkout) as the work tree. The `.git` in `root` is never read. */
  readonly runGit = (args: string[], { root = this.project, ...options }: GitOptions & { root?: string } = {}) =>
    runGit(root, args, { ...options, env: { GIT_DIR: this.gitDirectory, GIT_WORK_TREE: root, ...options.env } });

  /** Like `runGit`, for output of any size. */
  streamGit(args: string[]): AsyncGenerator<string> {
    return streamGit(this.project, args, { env: { GIT_DIR: this.gitDirectory, GIT_WORK_TREE: this.project } });
  }

  /** Returns a git runner for the work tree `root` that uses `index`, unless a call overrides `GIT_INDEX_FILE`. */
  createGitRunner(root: string, index = this.getIndexPath(root)): GitRunner {
    return (args, options) => this.runGit(args, { ...options, root, env: { GIT_INDEX_FILE: index, ...options?.env } });
  }

  /** Creates a directory for temporary git indexes, which is deleted on disposal. */
  createScratchDirectory(): { path: string } & Disposable {
    const path = join(this.stateDirectory, "scratch", randomUUID());
    mkdirSync(path, { recursive: true, mode: 0o700 });
    return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
  }

  /** Stores the files under `root` as a tree. Disposal deletes the snapshot's temporary index. */
  async takeSnapshot(root: string, options: SnapshotOptions = {}): Promise<TreeSnapshot & Disposable> {
    using cleanups = new DisposableStack();
    const index = join(cleanups.use(this.createScratchDirectory()).path, "index");
    copyIndexFile(this.getIndexPath(root), index);
    const git = this.createGitRunner(root, index);
    const snapshot = await takeTreeSnapshot(git, { project: this.project, root, index }, options);
    const modeChanges = root === this.project ? [] : await readModeChanges(git, snapshot);
    const movedCleanups = cleanups.move();
    return { ...snapshot, modeChanges, [Symbol.dispose]: () => movedCleanups.dispose() };
  }

  async listFileChanges(from: string, to: string): Promise<FileChange[]> {
    if (from === to) return [];
    return parseFileChanges(await this.queryObjects(["diff-tree", "-z", "-r", "--raw"], [from, to]));
  }

  async getCommitTree(commit: string): Promise<string> {
    return (await this.queryObjects(["rev-parse"], [`${commit}^{tree}`])).trim();
  }

  /** Creates a commit with a fixed author, time and message. */
  createCommit(tree: string, parent?: string): string {
    return writeCommitObject(this.gitDirectory, tree, parent);
  }

  /**
   * Like `setRefs`, but first copies the user's objects that the refs reach. Once a ref exists, its objects therefore
   * survive the user's `git gc`, the death of this process and a power failure.
   */
  async pinRefs(prefix: string, refs: Record<string, string | undefined>): Promise<void> {
    await this.secureObjects(Object.values(refs).flatMap((id) => id || []));
    this.setRefs(prefix, refs);
  }

  /**
   * Writes refs under `prefix`, which protect objects from `collectGarbage`. An undefined value deletes its ref. These
   * refs are never packed, so each is a file, and a key's lease covers its refs.
   */
  setRefs(prefix: string, refs: Record<string, string | undefined>): void {
    const directory = join(this.gitDirectory, prefix);
    const changedRefs = Object.entries(refs).filter(
      ([name, id]) => readFileOrSymlink(join(directory, name))?.trim() !== id,
    );
    for (const [name, id] of changedRefs) {
      if (id) replaceFile(join(directory, name), `${id}\n`, { mode: 0o600 });
      else rmSync(join(directory, name));
    }
    if (changedRefs.length > 0) syncPath(directory);
  }

  deleteRefs(prefix: string): void {
    rmSync(join(this.gitDirectory, prefix), { recursive: true, force: true });
  }

  /** Copies the user's objects that this repository's refs depend on, since the user's `git gc` may delete them. */
  async packBorrowedObjects(): Promise<void> {
    await this.secureObjects(await listReferencedObjects(this.runGit));
  }

  /**
   * Deletes unreachable objects. While any task has a worktree, recent objects are kept, as they may soon get a ref.
   */
  collectGarbage(): Promise<void> {
    const isBusy = localDisk.list(join(this.stateDirectory, "held")).length > 0;
    return pruneUnreachableObjects(this.runGit, this.gitDirectory, isBusy);
  }

  /** Copies a commit that a task made in its worktree, with its history, into this repository. */
  async importCommit(worktree: string, commit: string): Promise<void> {
    const lfsDirectories = [getMetadataPaths(worktree).lfsDirectory, join(worktree, ".git", "lfs")];
    const git = createWorktreeGitRunner(worktree);
    await copyCommitObjects(git, { lfsDirectories, to: this.gitDirectory }, await this.refresh(), commit);
  }

  /** Points `branch` in the user's repository at `commit`, if it still points at `expectedCommit` ("" for a new one). */
  async publishCommit(commit: string, branch: string, expectedCommit: string): Promise<void> {
    const userRepository = await this.refresh();
    const directories = { lfsDirectories: [join(this.gitDirectory, "lfs")], to: userRepository.commonDirectory };
    await copyCommitObjects(this.runGit, directories, userRepository, commit);
    await moveBranch(this.project, branch, commit, expectedCommit);
  }

  /** Runs a read-only command on `revisions`. Its output is cached if they are object IDs, whose content never changes. */
  private queryObjects(args: string[], revisions: string[]): Promise<string> {
    const runQuery = (): Promise<string> => this.runGit([...args, ...revisions]);
    if (!revisions.every((revision) => /^[0-9a-f]{40}/.test(revision))) return runQuery();
    const key = [...args, ...revisions].join(" ");
    for (const oldKey of [...this.cachedOutputs.keys()].slice(0, -MAX_CACHED_OUTPUTS))
      this.cachedOutputs.delete(oldKey);
    return this.cachedOutputs.getOrInsertComputed(key, () =>
      runQuery().catch((error) => {
        this.cachedOutputs.delete(key);
        throw error;
      }),
    );
  }

  private secureObjects(ids: string[]): Promise<void> {
    return this.securingMutex.runExclusive(() => secureObjects(this.runGit, this.gitDirectory, ids));
  }

  private getIndexPath(root: string): string {
    if (root !== this.project && readWorktreeMetadata(root)) return getMetadataPaths(root).indexFile;
    copySharedIndexes(resolveGitDirectory(root), this.gitDirectory);
    return join(resolveGitDirectory(root), "index");
  }

  private async initialize(): Promise<void> {
    if (!existsSync(join(this.project, ".git"))) {
      throw new UserError(
        `Isolation needs git, and ${this.project} is not a repository. Run "git init" or remove "isolate", "land" and "branch".`,
      );
    }
    const version = (await runGit(this.project, ["version"])).trim();
    if (/version (1\.|2\.([12]?\d|3[0-7])\.)/.test(version)) {
      throw new UserError(`Isolation needs git 2.38 or later, but found ${version}. Update git or remove "isolate".`);
    }
    localDisk.makeDirectory(this.stateDirectory);
    // The data directory can be inside the project, as when the home directory is a repository.
    localDisk.create(join(this.stateDirectory, ".gitignore"), "*\n");
    await this.refresh();
  }
}
