// Manages the worktrees' directories. The file `held/NAME` contains the key of the task that owns the worktree NAME. A
// worktree without that file has no unmerged changes, and is kept for reuse by the next task.
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { renameWithRetry } from "../../base/rename";
import { TEMP_FILE_PREFIX } from "../../base/replace-file";
import { ignoreErrorCode } from "../../base/system-error";
import { UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import { getWorktreesDirectory, listOtherWorktreesDirectories } from "../../config/worktrees-directory";
import { localDisk } from "../../store/disk";
import { lstatIfExists, removeTree, writeFileAtomically, writeFileDurably } from "../filesystem/files";
import { formatNestedName, getNestedRoot, parseNestingDepth } from "../filesystem/nesting";
import { EXTERNAL_COPIES_DIRECTORY, getMetadataPaths, METADATA_DIRECTORY } from "../filesystem/worktree-metadata";
import { repairObjectAlternates } from "../git/worktree-git";

const POOLED_NAME_PREFIX = "pool-";
const TRASH_DIRECTORY = ".trash";
const MAX_IDLE_WORKTREES = 8;
export const MAX_IDLE_MS = 7 * 24 * 60 * 60_000;

/** `allocateName`, `acquire`, `release` and `evictIdle` require the project lock. */
export class WorktreePool {
  private readonly stateDirectory: string;
  private readonly worktreesDirectory: string;
  private isReady = false;

  constructor(private readonly directories: AppDirectories) {
    this.stateDirectory = join(directories.data, "worktrees");
    this.worktreesDirectory = getWorktreesDirectory(directories);
  }

  /** Initializes the pool once. Call it before any other method. */
  async ensureReady(): Promise<void> {
    if (this.isReady) return;
    for (const name of localDisk.list(join(this.stateDirectory, "held")))
      await repairObjectAlternates(this.directories.project, this.getRoot(name));
    this.isReady = true;
  }

  getRoot(name: string): string {
    return getNestedRoot(this.getOuterDirectory(name));
  }

  /** Returns the worktree's root or, if the worktree is nested, its outermost private parent directory. */
  private getOuterDirectory(name: string): string {
    return localDisk.read(this.getLocationFile(name))?.toString() ?? join(this.worktreesDirectory, name);
  }

  /** Keeps the worktree `name` in `directory`, inside the state directory. Such a worktree is deleted on its release. */
  setLocation(name: string, directory: string): void {
    writeFileDurably(this.getLocationFile(name), directory);
  }

  private getLocationFile(name: string): string {
    return join(this.stateDirectory, "locations", name);
  }

  listNames(): string[] {
    const names = [this.worktreesDirectory, join(this.stateDirectory, "held")].flatMap((directory) =>
      localDisk.list(directory),
    );
    return [...new Set(names)].filter(
      (name) => !name.startsWith(".") && name !== EXTERNAL_COPIES_DIRECTORY && !name.startsWith(TEMP_FILE_PREFIX),
    );
  }

  getOwnerKey(name: string): string | undefined {
    return localDisk.read(join(this.stateDirectory, "held", name))?.toString();
  }

  isPooled(name: string): boolean {
    return name.startsWith(POOLED_NAME_PREFIX);
  }

  /**
   * Returns whether the pooled worktree `name` now belongs to a task other than `key`, or was deleted. Always false for
   * a worktree that is named after its task.
   */
  isReassignedOrDeleted(name: string, key: string): boolean {
    return (
      this.isPooled(name) && ((this.getOwnerKey(name) ?? key) !== key || !lstatIfExists(this.getOuterDirectory(name)))
    );
  }

  /**
   * Returns the name of an idle pooled worktree, or a new name. A new directory never reuses an earlier name: the host
   * keeps an instance per path, whose MCP and language servers would keep using the earlier, since renamed, directory.
   */
  allocateName(depth = 0): string {
    const idleName = this.listIdleNames(depth).find((name) => this.isPooled(name));
    if (idleName) return idleName;
    const counterFile = join(this.stateDirectory, "last-pooled");
    const usedNumbers = this.listNames().map(
      (name) => (this.isPooled(name) && Number.parseInt(name.slice(POOLED_NAME_PREFIX.length), 10)) || 0,
    );
    const nextNumber = Math.max(Number(localDisk.read(counterFile)?.toString()) || 0, ...usedNumbers) + 1;
    writeFileAtomically(counterFile, `${nextNumber}`);
    return formatNestedName(POOLED_NAME_PREFIX + nextNumber, depth);
  }

  /** Assigns the worktree `name` to `key`. If its directory does not exist, an idle worktree is renamed to it. */
  acquire(name: string, key: string): void {
    const ownerKey = this.getOwnerKey(name);
    if (ownerKey !== undefined && ownerKey !== key) {
      throw new UserError(
        `The worktree of ${key} is now in use by ${ownerKey}. Wait for that task, or start a new one.`,
      );
    }
    this.createWorktreesDirectory();
    const root = this.getOuterDirectory(name);
    // A directory without metadata was created by a task next to its worktree, and may still be in use.
    const reusableRoot = (lstatIfExists(root) ? [] : this.listIdleNames(parseNestingDepth(name)))
      .map((idleName) => this.getOuterDirectory(idleName))
      .find((idleRoot) => lstatIfExists(getMetadataPaths(idleRoot).directory));
    if (reusableRoot && dirname(reusableRoot) === dirname(root)) moveWorktree(reusableRoot, root);
    fs.rmSync(getMetadataPaths(root).idleMarkerFile, { force: true });
    writeFileAtomically(join(this.stateDirectory, "held", name), key);
  }

  release(name: string, shouldDelete = false): void {
    const root = this.getOuterDirectory(name);
    const isElsewhere = dirname(root) !== this.worktreesDirectory;
    if ((shouldDelete || isElsewhere) && lstatIfExists(root))
      moveToTrash(root, isElsewhere ? this.stateDirectory : this.worktreesDirectory);
    if (this.isPooled(name)) fs.rmSync(this.getLocationFile(name), { force: true });
    if (lstatIfExists(root)) writeFileAtomically(getMetadataPaths(root).idleMarkerFile, "");
    fs.rmSync(join(this.stateDirectory, "held", name), { force: true });
  }

  /** Moves idle worktrees to the trash: those over the count or age limit, or all. Returns their directories. */
  evictIdle(shouldEvictAll = false): string[] {
    const shouldEvict = (name: string, rank: number): boolean =>
      shouldEvictAll ||
      rank >= MAX_IDLE_WORKTREES ||
      Date.now() - getLastUseTime(this.getOuterDirectory(name)) > MAX_IDLE_MS;
    const roots = this.listIdleNames()
      .filter(shouldEvict)
      .map((name) => this.getOuterDirectory(name));
    for (const root of roots) moveToTrash(root);
    for (const root of this.listExpiredInOtherProjects()) moveToTrash(root, this.worktreesDirectory);
    return roots;
  }

  /** Deletes the trashed worktrees. This is the slow part of removal, and needs no lock. */
  async emptyTrash(): Promise<void> {
    const trashedDirectories = [this.worktreesDirectory, this.stateDirectory].flatMap((parent) =>
      localDisk.list(join(parent, TRASH_DIRECTORY)).map((name) => join(parent, TRASH_DIRECTORY, name)),
    );
    for (const directory of trashedDirectories) {
      await fs.promises
        .rm(directory, { recursive: true, force: true })
        .catch(() => removeTree(directory))
        // A directory that cannot be deleted now is retried on the next call.
        .catch(() => {});
    }
  }

  /**
   * Returns other projects' expired worktrees, since a project that is never opened again cannot remove its own. Only a
   * worktree that is marked idle is known to have no unmerged changes.
   */
  private listExpiredInOtherProjects(): string[] {
    return listOtherWorktreesDirectories(this.directories)
      .flatMap((directory) => localDisk.list(join(directory, METADATA_DIRECTORY)).map((name) => join(directory, name)))
      .filter(
        (root) =>
          lstatIfExists(root) &&
          lstatIfExists(getMetadataPaths(root).idleMarkerFile) &&
          Date.now() - getLastUseTime(root) > MAX_IDLE_MS,
      );
  }

  /** Returns the idle worktrees with the nesting `depth`, or all of them, most recently used first. */
  private listIdleNames(depth?: number): string[] {
    return this.listNames()
      .filter((name) => depth === undefined || parseNestingDepth(name) === depth)
      .filter((name) => this.getOwnerKey(name) === undefined && lstatIfExists(this.getOuterDirectory(name)))
      .map((name) => ({ name, time: getLastUseTime(this.getOuterDirectory(name)) }))
      .sort((first, second) => second.time - first.time)
      .map(({ name }) => name);
  }

  private createWorktreesDirectory(): void {
    localDisk.makeDirectory(this.worktreesDirectory);
    const ownerUid = fs.statSync(dirname(this.worktreesDirectory)).uid;
    if (ownerUid !== (process.getuid?.() ?? ownerUid)) {
      throw new UserError(
        `${dirname(this.worktreesDirectory)} belongs to another user. Set XDG_DATA_HOME to a directory you own.`,
      );
    }
    // The directory is inside the project when the home directory is a repository.
    localDisk.create(join(this.worktreesDirectory, ".gitignore"), "*\n");
  }
}

function getLastUseTime(root: string): number {
  return (lstatIfExists(getMetadataPaths(root).idleMarkerFile) ?? lstatIfExists(root))?.mtimeMs ?? 0;
}

/** Returns the directories beside the worktree `root` that belong to it. */
function listCompanionDirectories(root: string): string[] {
  return [getMetadataPaths(root).directory, getMetadataPaths(root).externalCopiesDirectory];
}

/** Renames a worktree and its metadata. If a crash separates the two, the only cost is a full copy. */
function moveWorktree(from: string, to: string): void {
  for (const directory of listCompanionDirectories(to)) removeTree(directory);
  // On Windows the rename fails while a process runs in the directory. The new worktree is then copied in full.
  ignoreErrorCode("EBUSY", () => ignoreErrorCode("EPERM", () => renameWithRetry(from, to)));
  for (const directory of lstatIfExists(to) ? listCompanionDirectories(from) : [])
    if (lstatIfExists(directory)) renameWithRetry(directory, join(dirname(directory), basename(to)));
}

function moveToTrash(root: string, worktreesDirectory = dirname(root)): void {
  const trash = join(worktreesDirectory, TRASH_DIRECTORY);
  fs.mkdirSync(trash, { recursive: true });
  for (const directory of [...listCompanionDirectories(root), root])
    if (lstatIfExists(directory)) renameWithRetry(directory, join(trash, randomUUID()));
}
