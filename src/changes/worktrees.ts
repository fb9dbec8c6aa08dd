import { existsSync, mkdirSync } from "node:fs";
import { join, relative } from "node:path";
import { isAtOrInside } from "../base/paths";
import { terminateOnExit } from "../base/process/watcher";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import type { IsolationSettings } from "../config/schema";
import { getJobId } from "../engine/job";
import { isPendingState } from "../engine/worktree-changes";
import { ProjectDatabase } from "../store/database";
import { isLeaseHeld, tryAcquireLease } from "../store/leases";
import { PythonEnvironmentFinder } from "../worktrees/environments/python-environment";
import { saveSandboxPolicy } from "../worktrees/environments/sandbox-policy";
import { decodeByteString } from "../worktrees/filesystem/byte-paths";
import { removeTree } from "../worktrees/filesystem/files";
import { saveGitState } from "../worktrees/git/git-state";
import { SnapshotRepository } from "../worktrees/git/snapshot-repository";
import { getPaths } from "../worktrees/git/trees";
import { collectExcludedPaths, type ExcludedChanges, findExcludedChanges } from "../worktrees/sync/excluded-paths";
import { listWrittenEntries, readOverlayEntries } from "../worktrees/sync/overlay";
import type { SkippedPaths } from "../worktrees/sync/populate";
import { SourceStateReader } from "../worktrees/sync/source-state";
import { WorktreePool } from "../worktrees/sync/worktree-pool";
import { type Change, type ChangeStatus, getLandingModeChanges, hasEdits, hasLanded } from "./change";
import { readTaskChanges, type TaskChanges } from "./change-diff";
import { ChangeStore } from "./change-store";
import type { ChangeContext } from "./context";
import { ensureImported } from "./import/ensure-imported";
import {
  landChanges,
  type MergeApproval,
  type MergeCandidate,
  type MergeRejection,
  type MergeRequest,
  type SubmittedChange,
} from "./merge/change-merger";
import { revertChanges } from "./merge/revert";
import { ProjectLock, withLease } from "./project-lock";
import { formatEditedFiles, removeManualEdits } from "./tree-edits";
import { deleteStaleOutput, formatMissingOutput } from "./worktree/build-output";
import { readChangeDetails } from "./worktree/change-details";
import { omitCheckOutput } from "./worktree/check-output";
import { findStableEdits, runWorktreeCheck } from "./worktree/check-runner";
import { findUnresolvedConflict, rebaseChange } from "./worktree/conflict";
import { checkoutWork, type OpenWorktreeOptions, populateWorktree, removeUndoneEdits } from "./worktree/open-worktree";
import {
  applyDependencies,
  deleteOverlays,
  listOverlayKeys,
  recordWrittenOutput,
  saveOverlays,
} from "./worktree/overlays";
import { endWriter, recordEdits, requirePendingChange } from "./worktree/record-edits";
import {
  pruneStepOverlays,
  receiveIgnoredFiles,
  revertIgnoredFiles,
  saveSharedFiles,
} from "./worktree/shared-ignored-files";
import { SharedWorktree } from "./worktree/shared-worktree";
import {
  CONFLICT_NOTE_FILE,
  checkoutFiles,
  getWorktreeRoot,
  requireWorktreeRoot,
  restoreSavedFiles,
  snapshotWorktree,
  toFileState,
} from "./worktree/worktree-files";

/** How many of a job's unfinished changes keep their worktrees, apart from the run's own. */
const MAX_WAITING_WORKTREES_PER_JOB = 2;
const RECOVERY_LEASE = "recovery";

export interface OpenedWorktree extends SkippedPaths {
  root: string;
  /** The equivalent of the caller's working directory within `root`. */
  directory: string;
  hasMoved: boolean;
  /** The worktree started without uncommitted changes. */
  isClean: boolean;
}

/**
 * The changes of a project's isolated tasks, and the worktrees that cache them. Every method is safe to repeat after a
 * crash. A caller that modifies a key holds its lease: see `withLeases`.
 */
export class Worktrees implements ChangeContext {
  readonly repository: SnapshotRepository;
  readonly pool: WorktreePool;
  readonly store: ChangeStore;
  readonly lock: ProjectLock;
  readonly pythonFinder: PythonEnvironmentFinder;
  readonly sourceStateReader: SourceStateReader;
  /** By key. `commit` starts each, and it is deleted when the worktree may have been written since. */
  private readonly excludedChangeScans = new Map<string, Promise<ExcludedChanges>>();
  private readonly sharedWorktrees = new Map<string, SharedWorktree>();

  constructor(
    readonly directories: AppDirectories,
    readonly getSettings: () => IsolationSettings = () => ({}),
  ) {
    this.repository = new SnapshotRepository(directories);
    this.pool = new WorktreePool(directories);
    this.store = new ChangeStore(ProjectDatabase.get(directories.data), this.repository);
    this.lock = new ProjectLock(this.store, this.repository);
    this.pythonFinder = new PythonEnvironmentFinder(directories);
    this.sourceStateReader = new SourceStateReader(this.repository, (action) => this.lock.run(action));
  }

  /** Call it before reading `store`. Throws if the project cannot be isolated. */
  async ensureReady(): Promise<void> {
    await this.repository.ensureReady();
    await this.pool.ensureReady();
    await ensureImported(this);
    await this.lock.recover();
  }

  /** Runs `action` while holding an exclusive lease on each key. Throws at once if a key is already leased. */
  async withLeases<T>(keys: string[], action: () => Promise<T>): Promise<T> {
    const { database } = this.store;
    await using leases = new AsyncDisposableStack();
    for (const key of new Set(keys)) {
      const release = await tryAcquireLease(database, `worktree ${key}`);
      if (!release) throw new UserError(`Another task is working in the worktree of ${key}. Wait for it to end.`);
      leases.defer(release);
      leases.defer(() => void this.excludedChangeScans.delete(key));
    }
    if (isLeaseHeld(database, RECOVERY_LEASE)) await withLease(database, RECOVERY_LEASE, async () => {});
    await this.ensureReady();
    return await action();
  }

  isLeased(key: string): boolean {
    return isLeaseHeld(this.store.database, `worktree ${key}`);
  }

  /** Runs `action` for the key of an ended task, unless it is leased. A task that starts meanwhile waits for `action`. */
  withIdleKey(key: string, action: () => Promise<unknown>): Promise<unknown> {
    const runAction = (): Promise<unknown> => action().finally(() => this.excludedChangeScans.delete(key));
    return withLease(this.store.database, RECOVERY_LEASE, async () => !this.isLeased(key) && runAction());
  }

  /**
   * Has the worktree of `key` committed as soon as this process dies, so that the user's later edits there are not taken
   * for the task's. Returns the function that cancels this.
   */
  commitOnExit(key: string): () => void {
    return terminateOnExit({ worktreeKey: key, directories: this.directories });
  }

  /** Opens the worktree of `key`, if possible in the directory that its session knows. */
  async open(key: string, options: OpenWorktreeOptions = {}): Promise<OpenedWorktree> {
    const { store, pool, directories } = this;
    const previousName = store.getWorktree(key).name;
    const pendingChange = await this.commit(key);
    const { attempt, sourceKey } = options;
    const keptRoot = pendingChange && (!attempt || pendingChange.refusal) && getWorktreeRoot(this, key);
    let skippedPaths: SkippedPaths = { omitted: [], uncopied: [] };
    if (keptRoot) {
      // The settings may have changed since the worktree was populated.
      saveSandboxPolicy(keptRoot, directories, this.getSettings());
      const tasks = [...pendingChange.tasks, attempt ?? ""];
      await store.write(() => attempt && store.insert({ ...pendingChange, attempt, tasks, status: "open" }));
    } else {
      await this.vacateWorktree(key, true);
      const { omitted, uncopied, ...populated } = await this.withoutWriter(sourceKey, attempt, () =>
        populateWorktree(this, key, options),
      );
      await checkoutWork(this, key, populated, options);
      skippedPaths = { omitted, uncopied };
    }
    this.excludedChangeScans.delete(key);
    if (attempt) this.sharedWorktrees.delete(key);
    const { name = "" } = store.getWorktree(key);
    const directory = this.getWorkingDirectory(name);
    mkdirSync(directory, { recursive: true });
    const isClean = !store.getPending(key)?.origin.headTree;
    return { root: pool.getRoot(name), directory, hasMoved: name !== (previousName ?? name), isClean, ...skippedPaths };
  }

  /** Opens a worktree with the pending change of `key` as it is, for a check or for the user. */
  openPending(key: string): Promise<OpenedWorktree> {
    const { into: sourceKey, branch } = requirePendingChange(this, key).destination;
    return this.open(key, { isPooled: true, sourceKey, branch, variables: process.env });
  }

  getSharedWorktree(key: string): SharedWorktree {
    return this.sharedWorktrees.getOrInsertComputed(key, () => new SharedWorktree(this, key));
  }

  /** Returns the key of the task whose worktree contains `directory`. */
  findKeyByDirectory(directory: string): string | undefined {
    const name = this.pool.listNames().find((candidate) => isAtOrInside(this.pool.getRoot(candidate), directory));
    return name && this.pool.getOwnerKey(name);
  }

  /** Returns the working directory in the worktree of `key`, if it has one. */
  getDirectory(key: string): string | undefined {
    return getWorktreeRoot(this, key) && this.getWorkingDirectory(this.store.getWorktree(key).name ?? "");
  }

  /** Returns whether the worktree of `key` was deleted externally, with files that are stored nowhere else. */
  isLost(key: string): boolean {
    return this.store.getWorktree(key).hasUnsavedFiles === true && !getWorktreeRoot(this, key);
  }

  /** Records the files in the worktree of `key`, if it has one, and returns the key's pending change. */
  async commit(key: string): Promise<Change | undefined> {
    await this.ensureReady();
    const { store, lock, repository } = this;
    const [root, pendingChange] = [getWorktreeRoot(this, key), store.getPending(key)];
    if (!root || !pendingChange) return pendingChange;
    await restoreSavedFiles(this, key);
    if (store.getWorktree(key).writerId)
      await revertIgnoredFiles(this, key, await lock.run(() => endWriter(this, key, false)));
    const recordFiles = async (): Promise<[Change, string | undefined]> => {
      using snapshot = await snapshotWorktree(this, key);
      return [await recordEdits(this, key, snapshot), snapshot.repositories[0]];
    };
    const recording = pendingChange.shared ? lock.run(recordFiles) : recordFiles();
    this.excludedChangeScans.delete(key);
    // A failed scan is repeated when its result is needed.
    this.scanExcludedChanges(key).catch(() => this.excludedChangeScans.delete(key));
    const [change, nestedRepository] = await recording;
    const fileChanges = await repository.listFileChanges(change.base, change.tree);
    const details =
      hasEdits(change) || change.destination.branch
        ? await readChangeDetails(this, root, await this.excludeUndoneWork(change), fileChanges)
        : {};
    const uneditedTree = await removeManualEdits(repository, change);
    const hasNote = existsSync(join(root, CONFLICT_NOTE_FILE));
    const { paths = [], note } = change.conflict ?? {};
    return store.write(() =>
      store.update(change.id, {
        ...{ head: undefined, integration: undefined, holdReason: undefined, unignoredPaths: undefined, ...details },
        uneditedTree,
        files: formatEditedFiles(getPaths(fileChanges), getLandingModeChanges(change)),
        conflict: findUnresolvedConflict(this, change) && { paths, note: hasNote ? note : undefined },
        refusal:
          nestedRepository &&
          `Cannot merge the git repository ${join(root, decodeByteString(nestedRepository))}. Remove its .git.`,
      }),
    );
  }

  /** Commits the worktree of `key`. Returns the pending change if there is one, or else the reason that it cannot land. */
  async snapshotChanges(key: string): Promise<Change | MergeRejection | undefined> {
    const change = await this.commit(key);
    if (!change) return undefined;
    if (change.conflict && !getWorktreeRoot(this, key)) await this.openPending(key);
    const conflict = findUnresolvedConflict(this, change);
    if (conflict) return { kind: "conflict", conflict };
    return change.refusal && getWorktreeRoot(this, key) ? { kind: "refused", message: change.refusal } : change;
  }

  /** Saves the packages that the task of `key` installed and, with `includesAll`, its other ignored files. */
  async saveIgnoredFiles(key: string, includesAll: boolean): Promise<void> {
    const [root, record] = [getWorktreeRoot(this, key), this.store.getWorktree(key)];
    const change = this.store.listByKey(key).at(-1);
    if (!root || !change || record.needsOverlay) return;
    if (change.shared) return saveSharedFiles(this, change);
    const entries = listWrittenEntries(root, await this.scanExcludedChanges(key));
    recordWrittenOutput(this, key, root, entries, { ...record, tree: change.tree });
    await saveOverlays(this, key, root, entries, includesAll);
  }

  /** Returns the names of the files that the work of `key` built and that its last check ran without, if there are any. */
  formatMissingOutput(key: string): string | undefined {
    const root = getWorktreeRoot(this, key);
    return root && formatMissingOutput(this, key, root);
  }

  /** Returns the saved ignored files of `key`, apart from packages. */
  listIgnoredFiles(key: string): string[] {
    const entries = readOverlayEntries(this.store.getPaths(key).overlayDirectory);
    return entries.flatMap(({ path, kind, isPackage }) =>
      kind === "file" && !isPackage ? decodeByteString(path) : [],
    );
  }

  /** Merges `changes` in order, and writes the result to the destination if `approval` accepts it. */
  land(changes: SubmittedChange[], request: MergeRequest, approval: MergeApproval): Promise<MergeCandidate> {
    const attempt = request.isUserRequested ? undefined : changes[0]?.attempt;
    return this.withoutWriter(request.into, attempt, () => landChanges(this, changes, request, approval)).finally(
      () => {
        // A change that has not landed goes to a check or back to its agent, which invalidates its scan.
        for (const { key } of changes) if (this.store.getPending(key)) this.excludedChangeScans.delete(key);
      },
    );
  }

  /** Lands a change that has no edits. A shared worktree still gets its ignored files. */
  async landEmpty({ id, key, attempt, base, destination: { into = "" } }: Change): Promise<void> {
    const { store } = this;
    if (getWorktreeRoot(this, into))
      await this.withoutWriter(into, attempt, () => receiveIgnoredFiles(this, into, [key]));
    const merge = { before: base, after: base, at: Date.now() };
    const status = store.listByKey(key).some((change) => change.status === "branched") ? "branched" : "merged";
    await store.write(() => store.transition({ id, status, merge }));
  }

  /**
   * Checks out `tree` in the change's worktree for a check, with the packages of `otherKeys` and of the changes that have
   * landed since it began, and without output that was built from other files. The next operation restores the task's own files.
   */
  async checkoutMergeCandidate(change: Change, tree: string, otherKeys: string[] = []): Promise<void> {
    const { store, lock } = this;
    const { key, destination, origin, modeChanges } = change;
    this.excludedChangeScans.delete(key);
    await store.write(() => store.updateWorktree(key, { savedFiles: toFileState(change), hasCheckFiles: true }));
    await deleteStaleOutput(this, key, requireWorktreeRoot(this, key), tree);
    await lock.run(() => checkoutFiles(this, key, { tree, modeChanges }));
    const landedChanges = store
      .listLandedWithDependencies(destination)
      .filter(({ merge }) => (merge?.at ?? 0) >= origin.beganAt);
    const keys = new Set([...landedChanges.map((landedChange) => landedChange.key), ...otherKeys]);
    keys.delete(key);
    await applyDependencies(this, listOverlayKeys(this, [...keys]), requireWorktreeRoot(this, key));
  }

  /** Makes the merge candidate, which must contain only this change, the task's new state. */
  async rebase(change: Change, candidate: MergeCandidate): Promise<Change> {
    await rebaseChange(this, change, candidate);
    return (await this.commit(change.key)) ?? change;
  }

  findStableEdits(
    key: string,
    edit: { base: string; tree: string },
    runAgain: (tree: string) => Promise<unknown>,
  ): Promise<string | undefined> {
    return findStableEdits(this, key, edit, runAgain);
  }

  /** See `runWorktreeCheck`. */
  runCheck<Failure>(
    key: string,
    runCheck: (tree: string) => Promise<Failure | undefined>,
    onEditsDropped?: (files: string[]) => void,
  ): Promise<Failure | undefined> {
    this.excludedChangeScans.delete(key);
    return runWorktreeCheck(this, key, runCheck, onEditsDropped);
  }

  /** Gives the pending change of `key`, if it has one, a new status, and returns it. */
  async setStatus(key: string, status: ChangeStatus, reason?: string): Promise<Change | undefined> {
    const { store } = this;
    const { id } = store.getPending(key) ?? {};
    return id === undefined ? undefined : store.database.write(() => store.transition({ id, status, reason }));
  }

  /** Commits the pending change of `key`, ends it with `status` and releases its worktree. Its diff stays readable. */
  async discard(
    key: string,
    status: "discarded" | "undone" | "passed-over" = "discarded",
  ): Promise<Change | undefined> {
    await this.commit(key);
    const change = await this.setStatus(key, status);
    await this.release(key);
    if (change && status !== "passed-over") await deleteOverlays(this, key);
    return change;
  }

  /** Commits and releases the worktree of `key`, unless its change cannot do without it. */
  async release(key: string, shouldDelete = false): Promise<void> {
    const { store, pool } = this;
    const pendingChange = this.excludedChangeScans.has(key) ? store.getPending(key) : await this.commit(key);
    if (pendingChange?.refusal && getWorktreeRoot(this, key)) return;
    // The command that scores a candidate needs its build output.
    await this.vacateWorktree(key, pendingChange?.status === "passed-over");
    const { name } = store.getWorktree(key);
    if (name && pool.getOwnerKey(name) === key) pool.release(name, shouldDelete);
  }

  /**
   * Leaves the committed worktree of `key` in place for the user, or releases it if its job has too many of those.
   * Returns its working directory if it stays.
   */
  async keepWorktree(key: string): Promise<string | undefined> {
    const { store, pool } = this;
    const { attempt } = requirePendingChange(this, key);
    const isWaiting = (otherKey: string | undefined): boolean => {
      const change = otherKey === key || otherKey === undefined ? undefined : store.getPending(otherKey);
      return change !== undefined && change.status !== "open" && getJobId(change.attempt) === getJobId(attempt);
    };
    const waitingCount = pool.listNames().filter((name) => isWaiting(pool.getOwnerKey(name))).length;
    if (key !== getJobId(attempt) && waitingCount >= MAX_WAITING_WORKTREES_PER_JOB) await this.release(key);
    else if (getWorktreeRoot(this, key)) {
      await this.saveIgnoredFiles(key, false);
      await store.write(() => store.updateWorktree(key, { usedAt: Date.now(), hasUnsavedFiles: undefined }));
    }
    this.excludedChangeScans.delete(key);
    return this.getDirectory(key);
  }

  /** Returns the pending or discarded change of `key` if it has edits, otherwise everything that the key has landed. */
  async getChanges(key: string): Promise<TaskChanges> {
    await this.ensureReady();
    return readTaskChanges(this, key);
  }

  /** Reverts all that `keys` merged into the user's files and returns those files, or throws and changes nothing. */
  async revertMerges(keys: string[], name: string): Promise<string[]> {
    await this.ensureReady();
    const changes = [...new Set(keys)]
      .map((key) =>
        this.store.listByKey(key).filter(({ status, destination }) => status === "merged" && !destination.into),
      )
      .filter((keyChanges) => keyChanges.some(hasEdits))
      .flat();
    if (changes.length === 0) throw new UserError(`${name} has no merged changes to revert.`);
    await revertChanges(this, { changes, destination: {}, status: "reverted", failure: `Cannot revert ${name}` });
    return [...new Set(changes.flatMap(({ files }) => files))];
  }

  /**
   * Ends `changes`, whose steps run again or no longer run. Those that have landed are taken out of their destination;
   * a shared worktree does that itself, in `synchronize`.
   */
  async undoChanges(changes: Change[]): Promise<void> {
    const { store } = this;
    for (const { key } of changes.filter(({ status }) => isPendingState(status))) await this.discard(key, "undone");
    const groups = Map.groupBy(changes.filter(hasLanded), ({ destination }) => JSON.stringify(destination));
    for (const [destinationJson, group] of groups) {
      const destination: Change["destination"] = JSON.parse(destinationJson);
      const isShared = destination.into !== undefined && store.listByKey(destination.into).some(({ shared }) => shared);
      const failure = `Cannot undo the earlier work of ${group[0]?.attempt}, which would land twice`;
      if (isShared || !group.some(hasEdits))
        await store.write(() => group.map(({ id }) => store.transition({ id, status: "undone" })));
      else await revertChanges(this, { changes: group, destination, status: "undone", failure });
      if (isShared) await this.getSharedWorktree(destination.into ?? "").undoRestOfGroups(group);
    }
  }

  /** A task of another job was started by the step that is writing in `into`, and cannot wait for that step. */
  private withoutWriter<T>(
    into: string | undefined,
    attempt: string | undefined,
    action: () => Promise<T>,
  ): Promise<T> {
    const sharedWorktree = this.sharedWorktrees.get(into ?? "");
    const isSameJob = sharedWorktree && attempt && getJobId(attempt) === getJobId(sharedWorktree.key);
    return isSameJob ? sharedWorktree.withoutWriter(action) : action();
  }

  /** What a shared worktree has landed, and has undone since it was populated, is not the user's uncommitted work. */
  private async excludeUndoneWork(change: Change): Promise<Change> {
    const { key, shared, origin } = change;
    if (!shared || !origin.headTree || !this.store.listByKey(key).some(hasLanded)) return change;
    const headTree = await removeUndoneEdits(this, origin.headTree, change);
    return { ...change, base: await removeUndoneEdits(this, change.base, change), origin: { ...origin, headTree } };
  }

  private getWorkingDirectory(name: string): string {
    return join(this.pool.getRoot(name), relative(this.directories.project, this.directories.directory));
  }

  private scanExcludedChanges(key: string): Promise<ExcludedChanges> {
    return this.excludedChangeScans.getOrInsertComputed(key, async () =>
      findExcludedChanges(this.repository, requireWorktreeRoot(this, key)),
    );
  }

  /** Saves what the commit of `key` lacks, so that its directory can be populated again. */
  private async vacateWorktree(key: string, keepsAllIgnoredFiles: boolean): Promise<void> {
    const { store, directories } = this;
    const { usedAt, hasDependencies, hasOverlay, leftBehind: previousPaths = [] } = store.getWorktree(key);
    using cleanups = new DisposableStack();
    cleanups.defer(() => this.excludedChangeScans.delete(key));
    if (usedAt === undefined) return;
    const [root, change] = [getWorktreeRoot(this, key), store.listByKey(key).at(-1)];
    const paths = store.getPaths(key);
    let leftBehind = previousPaths;
    if (root && change) {
      const isPending = isPendingState(change.status);
      if (isPending) await saveGitState(root, paths.gitStateDirectory, `${change.id}`);
      // These files have gone to the shared worktree, which reports them when it lands.
      const isMoved = hasOverlay && change.status === "merged" && change.destination.into && !change.shared;
      if (isPending || (hasLanded(change) && !hasDependencies && !hasOverlay))
        await this.saveIgnoredFiles(key, isPending && keepsAllIgnoredFiles);
      if (!isPending && !isMoved) removeTree(paths.overlayDirectory);
      if (!isPending && change.shared) pruneStepOverlays(this, key);
      const scan = await this.scanExcludedChanges(key);
      const changes = { ...scan, paths: isMoved ? [] : omitCheckOutput(this, key, root, scan.paths) };
      const newPaths = await collectExcludedPaths(directories.project, root, changes, paths.excludedFilesDirectory);
      leftBehind = [...new Set([...previousPaths, ...newPaths])];
    }
    const unusedRecord = {
      usedAt: undefined,
      savedFiles: undefined,
      writerId: undefined,
      needsOverlay: undefined,
      checkedAt: undefined,
      checkPeriods: undefined,
      hasCheckFiles: undefined,
    };
    await store.write(() =>
      store.updateWorktree(key, { ...unusedRecord, leftBehind, hasUnsavedFiles: this.isLost(key) || undefined }),
    );
  }
}
