// The worktree that a workflow's steps share. Its files are always its base plus a list of changes, and it has one
// writer at a time.

import { setImmediate } from "node:timers/promises";
import { Semaphore } from "async-mutex";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { toByteString } from "../../worktrees/filesystem/byte-paths";
import { createGitCheckpoint, restoreGitState } from "../../worktrees/git/git-state";
import { mergeTrees } from "../../worktrees/git/three-way-merge";
import { getPaths } from "../../worktrees/git/trees";
import { deleteIgnoredFiles, getEntryId } from "../../worktrees/sync/overlay";
import {
  type Change,
  type FileState,
  getFirstMergeTime,
  getOwnTree,
  hasEdits,
  hasLanded,
  type ManualEdit,
  type MergeRecord,
  sortByMergeOrder,
  type TreeEdit,
} from "../change";
import type { ChangeContext } from "../context";
import { applyEdit, getEditBetween, invertMerge, invertModeChange } from "../tree-edits";
import {
  deleteStaleOutput,
  formatPaths,
  listSourceDifferences,
  readBuildOutput,
  recordBuildOutput,
  saveBuildOutput,
} from "./build-output";
import { findStableEdits } from "./check-runner";
import { applyMissingEdits } from "./manual-edits";
import { applyDependencies, listOverlayKeys, restoreOverlays } from "./overlays";
import { endWriter, includeChanges, recordEdits, requirePendingChange } from "./record-edits";
import {
  claimIgnoredFiles,
  describeStaleFiles,
  listIncludedKeys,
  listSavedIds,
  receiveIgnoredFiles,
  revertIgnoredFiles,
} from "./shared-ignored-files";
import { applyFileChanges, checkoutFiles, readWorktreeFiles, requireWorktreeRoot, toFileState } from "./worktree-files";

const PERMIT_COUNT = Number.MAX_SAFE_INTEGER;

export interface SharedAttempt {
  /** The ID of the task. */
  attempt: string;
  /** The pending change of an earlier attempt, to go on from. */
  previous?: Change;
}

export interface RestoreOptions {
  /**
   * Runs the changes' checks in the worktree, and returns why one fails. With `lacksOutput`, a check that also fails on
   * other files has not become obsolete.
   */
  runChecks(
    checkoutTree: (tree: string) => Promise<void>,
    tree: string,
    lacksOutput: boolean,
  ): Promise<string | undefined>;
  /** An agent's change is kept without its stale output, which is mostly a by-product of running tests. */
  isFromAgent(change: Change): boolean;
  onOutputDropped(change: Change, reason: string): void;
}

export interface RestoreFailure {
  reason: string;
  /** Only ignored files must be written again, so the work of later steps stands. */
  isRebuild?: boolean;
}

export class SharedWorktree {
  /** A step that writes here takes all permits. Copying the worktree, or merging into it, takes one. */
  private readonly permits = new Semaphore(PERMIT_COUNT);
  private restoreCount = 0;
  /** When the worktree last got each ignored file from a copy of itself. */
  private readonly ignoredFileTimes = new Map<string, number>();
  /** The changes that the worktree was opened with, and whose ignored files it lacks. */
  private readonly inheritedIds: Set<number>;
  private readonly initialTree: string;

  constructor(
    private readonly context: ChangeContext,
    readonly key: string,
  ) {
    const { shared, tree = "" } = context.store.getPending(key) ?? {};
    this.inheritedIds = new Set(shared?.includedIds);
    this.initialTree = tree;
  }

  get root(): string {
    return requireWorktreeRoot(this.context, this.key);
  }

  findStableEdits(tree: string, runAgain: (tree: string) => Promise<unknown>): Promise<string | undefined> {
    const { context, key } = this;
    return findStableEdits(context, key, { base: context.store.getPending(key)?.base ?? tree, tree }, runAgain);
  }

  /** Runs `action` while no step writes in the worktree. */
  withoutWriter<T>(action: () => Promise<T>): Promise<T> {
    return this.permits.runExclusive(action);
  }

  /**
   * Runs `perform` as the worktree's only writer, and records its edits as a change. They stay in the worktree only if
   * it returns a completed result. `hasPreviousEdits` is false if those of `previous` no longer apply.
   */
  runAttempt<R extends { state: string }>(
    { attempt, previous }: SharedAttempt,
    perform: (hasPreviousEdits: boolean) => Promise<R>,
  ): Promise<R> {
    const { context, key } = this;
    const { store, lock, repository } = context;
    return this.withWriteLock(async () => {
      const hasPreviousEdits = await lock.run(async () => {
        const head = await this.recordHead();
        const files = previous && (await applyEdit(repository, head, previous));
        createGitCheckpoint(this.root);
        const insertWriter = (): void => {
          const { id } = store.insert({
            key: files ? previous.key : attempt,
            attempt,
            tasks: [...(files ? previous.tasks : []), attempt],
            status: "open",
            destination: { into: key },
            origin: { ...head.origin, beganAt: Date.now() },
            ...getEditBetween(head, files ?? head),
            files: [],
          });
          store.updateWorktree(key, { writerId: id, checkedAt: undefined });
        };
        await (files ? checkoutFiles(context, key, files, insertWriter) : store.write(insertWriter));
        if (!files) return false;
        this.restoreGitStates([previous]);
        await restoreOverlays(context, previous.key, this.root);
        recordBuildOutput(context, previous.key, this.root, {});
        await deleteStaleOutput(context, previous.key, this.root, files.tree);
        return true;
      });
      let isCompleted = false;
      try {
        const result = await perform(hasPreviousEdits);
        isCompleted = result.state === "completed";
        return result;
      } finally {
        await this.revertIgnoredFiles(await lock.run(() => endWriter(context, key, isCompleted)));
      }
    });
  }

  /**
   * Adds those of the merged `changes` that the worktree lacks, with their ignored files, all or none. If the result
   * differs from the files that they last led to, it must pass their checks. Returns why they no longer apply, or
   * undefined if they are in the worktree.
   */
  async restoreChanges(changes: Change[], options: RestoreOptions): Promise<RestoreFailure | undefined> {
    const { context, key } = this;
    const { store, lock, repository } = context;
    const listInherited = (): Change[] => sortByMergeOrder(changes.filter(({ id }) => this.inheritedIds.has(id)));
    if (this.listMissing(changes).length + listInherited().length === 0) return undefined;
    await this.waitForEarlierChanges(changes);
    return this.withWriteLock(async () => {
      const missingChanges = sortByMergeOrder(this.listMissing(changes));
      const restoredChanges = [...listInherited(), ...missingChanges];
      const head = await lock.run(() => this.updateHead(this.listMissing(changes)[0]?.id));
      const merges = new Map<number, MergeRecord>();
      let files = head;
      for (const change of missingChanges) {
        const mergedFiles = await applyEdit(repository, files, change);
        if (!mergedFiles)
          return { reason: `newer edits overlap its edits to ${toSingleLine(change.files.join(", "), 200)}.` };
        const revertModeChanges = change.modeChanges.map(invertModeChange);
        const times = { at: Date.now(), firstAt: getFirstMergeTime(change) };
        merges.set(change.id, { before: files.tree, after: mergedFiles.tree, ...times, revertModeChanges });
        files = mergedFiles;
      }
      const removedChanges = this.listRemovedWithIgnoredFiles(changes);
      const droppedChanges = new Map<Change, string | undefined>();
      for (const change of restoredChanges.filter((other) => listSavedIds(context, [other.key]).size > 0)) {
        const differences = await this.listDifferences(change, head.tree, merges.get(change.id)?.after);
        for (const removed of removedChanges)
          if (getFirstMergeTime(removed) <= change.origin.beganAt) differences.push(`the work of ${removed.attempt}`);
        const stale = describeStaleFiles(context, change.key, this.root, differences);
        const outputReason = readBuildOutput(context, change.key).isFromWork ? stale.output : undefined;
        const reason = options.isFromAgent(change) ? undefined : (outputReason ?? stale.packages);
        if (reason) return { reason, isRebuild: !hasEdits(change) };
        if (stale.output) droppedChanges.set(change, outputReason);
      }
      for (const { key: stepKey } of droppedChanges.keys())
        saveBuildOutput(context, stepKey, { ...readBuildOutput(context, stepKey), isDropped: true });

      const stepKeys = restoredChanges.map((change) => change.key);
      const checkoutTree = (tree: string) => lock.run(() => checkoutFiles(context, key, { ...files, tree }));
      const isChecked =
        droppedChanges.size + removedChanges.length === 0 &&
        (merges.size === 0 || missingChanges.some(({ merge }) => merge?.after === files.tree));
      // A step may have made an earlier step's output part of the work.
      const outputIds = listSavedIds(context, listIncludedKeys(context, key));
      const trackedOutput = missingChanges
        .flatMap((change) => change.files.map((path) => ({ path: toByteString(path) })))
        .filter((file) => outputIds.has(getEntryId(file)));
      const restoreAndCheck = async (): Promise<string | undefined> => {
        await deleteIgnoredFiles(this.root, getPaths(trackedOutput));
        await checkoutTree(files.tree);
        await receiveIgnoredFiles(context, key, stepKeys);
        return isChecked
          ? undefined
          : options.runChecks(checkoutTree, files.tree, droppedChanges.size + removedChanges.length > 0);
      };
      await store.write(() => store.updateWorktree(key, { savedFiles: head }));
      const reason = await restoreAndCheck().catch(getErrorMessage);
      const checkEntries = isChecked && trackedOutput.length === 0 ? [] : await claimIgnoredFiles(context, key);
      const commitRestore = (): void => {
        store.updateWorktree(key, { savedFiles: undefined });
        if (reason) return;
        for (const [id, merge] of merges) store.update(id, { merge });
        includeChanges(context, key, [...merges.keys()], files);
      };
      await (isChecked && !reason
        ? store.write(commitRestore)
        : lock.run(() => checkoutFiles(context, key, reason ? head : files, commitRestore)));
      if (reason) {
        const savedIds = listSavedIds(context, listOverlayKeys(context, stepKeys));
        await this.revertIgnoredFiles(savedIds.union(new Set(checkEntries.map(getEntryId))));
        return { reason };
      }
      for (const { id } of restoredChanges) this.inheritedIds.delete(id);
      for (const [change, dropReason] of droppedChanges) if (dropReason) options.onOutputDropped(change, dropReason);
      this.restoreGitStates(missingChanges);
      this.restoreCount++;
      return undefined;
    });
  }

  /**
   * Prepares the worktree for new work, or for landing: removes the changes that have been undone, and adds the user's
   * edits and the ignored files that it had before a resume. Returns the user's edits that it still lacks.
   */
  async synchronize(): Promise<ManualEdit[]> {
    const { context, key } = this;
    const { store, lock } = context;
    const listMissingEdits = (): ManualEdit[] =>
      requirePendingChange(context, key).manualEdits?.filter(({ isMissing }) => isMissing) ?? [];
    const isCurrent = this.listUndoneChanges().length + listMissingEdits().length === 0;
    if (isCurrent && !store.getWorktree(key).needsOverlay) return [];
    await this.withWriteLock(async () => {
      if (!isCurrent) await lock.run(() => this.updateHead(Infinity));
      if (!store.getWorktree(key).needsOverlay) return;
      // Work that has landed keeps its packages, even if its step is gone.
      const inheritedKeys = store.listKeys(this.listIncludedIds().filter((id) => this.inheritedIds.has(id)));
      await applyDependencies(context, listOverlayKeys(context, inheritedKeys), this.root);
      if (inheritedKeys.length > 0) await claimIgnoredFiles(context, key);
      // Again, since the kept steps may have overwritten the user's files, or added the rules that ignore them.
      await receiveIgnoredFiles(context, key, [key]);
      await store.write(() => store.updateWorktree(key, { needsOverlay: undefined }));
    });
    return listMissingEdits();
  }

  /** Whether the worktree has `change`, and its base does not. A resume from `startId` begins with such changes. */
  hasUnlanded({ id }: Change): boolean {
    const landedChange = this.context.store.listByKey(this.key).findLast(hasLanded);
    return this.listIncludedIds().includes(id) && !landedChange?.shared?.includedIds.includes(id);
  }

  /** Takes the changes that have been undone out of the worktree, or throws. */
  async removeUndoneChanges(): Promise<void> {
    if (this.listUndoneChanges().length > 0)
      await this.withWriteLock(() => this.context.lock.run(() => this.updateHead()));
  }

  /** Returns the ignored files of the merged `change` that replaced those of a change that ran beside it. */
  registerIgnoredFiles({ origin }: Change, paths: string[]): string[] {
    const replacedPaths = paths.filter((path) => (this.ignoredFileTimes.get(path) ?? 0) >= origin.beganAt);
    for (const path of paths) this.ignoredFileTimes.set(path, Date.now());
    return replacedPaths;
  }

  /** Takes `changes`, which have just been undone in the user's files, out of this copy of those files too. */
  removeFromBase(changes: Change[]): Promise<void> {
    const { context, key } = this;
    const { repository, store, lock } = context;
    const removeChanges = async (): Promise<void> => {
      const head = await this.recordHead();
      let states: (FileState | undefined)[] = [{ tree: head.base, modeChanges: [] }, head];
      for (const { merge } of sortByMergeOrder(changes).toReversed())
        states = await Promise.all(
          states.map((files) => (files && merge ? applyEdit(repository, files, invertMerge(merge)) : files)),
        );
      const [base, files] = states;
      if (!base || !files) throw createOverlapError(changes[0]?.attempt ?? key, "the workflow's worktree");
      await checkoutFiles(context, key, files, () => store.update(head.id, { base: base.tree, ...toFileState(files) }));
    };
    return this.withWriteLock(() => lock.run(removeChanges));
  }

  /** Undoes the changes that share a `group` with `undoneChanges`. Throws if there are any: their steps may have been kept. */
  async undoRestOfGroups(undoneChanges: Change[]): Promise<void> {
    const { store } = this.context;
    const groups = new Set(undoneChanges.flatMap(({ group }) => group ?? []));
    if (groups.size === 0) return;
    const includedIds = new Set(store.getPending(this.key)?.shared?.includedIds);
    const changes = store
      .listMergedInto({ into: this.key }, "merged")
      .filter(({ id, group = "" }) => groups.has(group) && includedIds.has(id));
    if (changes.length === 0) return;
    await store.write(() => changes.map(({ id }) => store.transition({ id, status: "undone" })));
    const attempts = toSingleLine(changes.map(({ attempt }) => attempt).join(", "), 200);
    throw new UserError(
      `Its earlier edits could only be undone together with those of ${attempts}. Resume again to run all of them.`,
    );
  }

  private withWriteLock<T>(action: () => Promise<T>): Promise<T> {
    return this.permits.runExclusive(action, PERMIT_COUNT);
  }

  private listIncludedIds(): number[] {
    return requirePendingChange(this.context, this.key).shared?.includedIds ?? [];
  }

  private listMissing(changes: Change[]): Change[] {
    const includedIds = new Set(this.listIncludedIds());
    return changes.filter(({ id }) => !includedIds.has(id));
  }

  /**
   * Lets parallel steps restore the changes that `changes` may build on. It waits only while some are being restored,
   * since the others belong to steps that no longer run.
   */
  private async waitForEarlierChanges(changes: Change[]): Promise<void> {
    const ids = new Set(changes.map(({ id }) => id));
    const lastTime = Math.max(...changes.map(getFirstMergeTime));
    const earlierChanges = this.context.store
      .listMergedInto({ into: this.key }, "merged")
      .filter((change) => !ids.has(change.id) && getFirstMergeTime(change) < lastTime);
    for (let count = -1; count < this.restoreCount && this.listMissing(earlierChanges).length > 0;) {
      count = this.restoreCount;
      await setImmediate();
      await this.withoutWriter(async () => {});
    }
  }

  /** Returns the changes that had landed with an earlier attempt, and whose steps have restarted since. */
  private listUndoneChanges(): Change[] {
    const { store } = this.context;
    const undoneChanges = store.listMergedInto({ into: this.key }, "undone");
    const includedIds = new Set(undoneChanges.length > 0 ? store.getPending(this.key)?.shared?.includedIds : []);
    return undoneChanges.filter(({ id }) => includedIds.has(id));
  }

  private async recordHead(): Promise<Change> {
    return recordEdits(this.context, this.key, await readWorktreeFiles(this.context, this.key));
  }

  /** Removes the undone changes, and adds the missing manual edits that were made before the change `changeId`. */
  private async updateHead(changeId = 0): Promise<FileState> {
    const { context, key } = this;
    const head = await this.recordHead();
    const undoneChanges = this.listUndoneChanges();
    let remainingFiles = toFileState(head);
    const resetPaths = new Set<string>();
    for (const change of sortByMergeOrder(undoneChanges).toReversed())
      remainingFiles = await this.removeChange(head, remainingFiles, change, resetPaths);
    const allEdits = await Array.fromAsync(head.manualEdits ?? [], async (edit) => {
      const fileChanges = resetPaths.size > 0 ? await context.repository.listFileChanges(edit.base, edit.tree) : [];
      return fileChanges.some(({ path }) => resetPaths.has(path)) ? { ...edit, isMissing: true } : edit;
    });
    const { files, manualEdits } = await applyMissingEdits(context, remainingFiles, allEdits, changeId);
    const hasNewEdits = manualEdits.some((edit, index) => edit !== head.manualEdits?.[index]);
    if (undoneChanges.length === 0 && !hasNewEdits) return files;
    const undoneIds = new Set(undoneChanges.map(({ id }) => id));
    const shared = { ...head.shared, includedIds: head.shared?.includedIds.filter((id) => !undoneIds.has(id)) ?? [] };
    await checkoutFiles(context, key, files, () => context.store.update(head.id, { ...files, manualEdits, shared }));
    const restoredKeys = context.store.listKeys([...undoneIds.difference(this.inheritedIds)]);
    await this.revertIgnoredFiles(listSavedIds(context, listOverlayKeys(context, restoredKeys)));
    return files;
  }

  /**
   * Returns `files` without the edits of the included `change`. If it has not landed, a file in which later edits overlap
   * it, such as a conflict's resolution, is built again from the other changes and added to `resetPaths`.
   */
  private async removeChange(
    head: Change,
    files: FileState,
    change: Change,
    resetPaths: Set<string>,
  ): Promise<FileState> {
    const { repository, store } = this.context;
    const isInBase = !this.hasUnlanded(change);
    const requireMerge = async (startFiles: FileState, edit: TreeEdit): Promise<FileState> => {
      const mergedFiles = await applyEdit(repository, startFiles, edit);
      if (mergedFiles) return mergedFiles;
      const { tree, conflictedPaths } = await mergeTrees(repository, edit.base, edit.tree, startFiles.tree);
      const locations = formatPaths(conflictedPaths);
      if (isInBase) throw createOverlapError(change.attempt, locations);
      let rebuiltTree = head.base;
      for (const other of this.listIncludedIds().flatMap((id) => store.get(id) ?? [])) {
        if (other.status !== "merged" || !this.hasUnlanded(other)) continue;
        const result = await mergeTrees(repository, other.base, other.tree, rebuiltTree);
        const fix = `To drop them and start the steps again, run "opun runs discard ${head.attempt}" and resume.`;
        if (result.conflictedPaths.some((path) => conflictedPaths.includes(path)))
          throw createOverlapError(change.attempt, locations, fix);
        rebuiltTree = result.tree;
      }
      for (const path of conflictedPaths) resetPaths.add(path);
      const resets = (await repository.listFileChanges(tree, rebuiltTree)).filter(({ path }) =>
        conflictedPaths.includes(path),
      );
      return { ...startFiles, tree: await applyFileChanges(this.context, tree, resets) };
    };
    const remainingFiles = change.merge ? await requireMerge(files, invertMerge(change.merge)) : files;
    const { originalBase: base = head.base } = head.shared ?? {};
    if (isInBase || base === head.base) return remainingFiles;
    // The user's newer files, which have been merged in since, may have the very same edit.
    const paths = new Set(change.files.map(toByteString));
    const userEdits = (await repository.listFileChanges(base, head.base)).filter(({ path }) => paths.has(path));
    return requireMerge(remainingFiles, {
      base,
      tree: await applyFileChanges(this.context, base, userEdits),
      modeChanges: [],
    });
  }

  /**
   * Returns the paths in which the sources differ from those that `change` last ran on. It is being added to `headTree`,
   * which gives `mergedTree`, unless the worktree was opened with it. The user's edits that come later count too.
   */
  private async listDifferences(change: Change, headTree: string, mergedTree?: string): Promise<string[]> {
    const { context, key } = this;
    const { store } = context;
    const compare = (first: string, second: string) => listSourceDifferences(context, key, first, second);
    const { shared, manualEdits = [] } = requirePendingChange(context, key);
    const start = store.get(shared?.startId) ?? store.listByKey(key).findLast(hasLanded) ?? change;
    let paths = await (mergedTree
      ? compare(change.merge?.after ?? change.tree, mergedTree)
      : compare(getOwnTree(start), this.initialTree));
    // A step that ran in a copy did not see the steps beside it.
    if (mergedTree && paths.length > 0 && (await compare(change.base, headTree)).length === 0) paths = [];
    for (const { base, tree, isMissing } of manualEdits) if (isMissing) paths.push(...(await compare(base, tree)));
    return paths;
  }

  /** Returns the changes whose ignored files the worktree had before `changes` when it last had those, and now lacks. */
  private listRemovedWithIgnoredFiles(changes: Change[]): Change[] {
    const { store } = this.context;
    const ids = new Set(changes.map(({ id }) => id));
    const lists = store.listByKey(this.key).map(({ shared }) => shared?.includedIds ?? []);
    const previousIds = lists.findLast((list) => list.some((id) => ids.has(id))) ?? [];
    const earlierIds = new Set(
      previousIds.slice(
        0,
        previousIds.findLastIndex((id) => ids.has(id)),
      ),
    );
    return [...earlierIds.difference(ids).difference(new Set(lists.at(-1)))]
      .flatMap((id) => store.get(id) ?? [])
      .filter(({ key, status }) => status === "merged" && listSavedIds(this.context, [key]).size > 0);
  }

  private revertIgnoredFiles(ids: Set<string>): Promise<void> {
    const { context, key } = this;
    if (ids.size === 0) return Promise.resolve();
    const stepKeys = context.store.listKeys(this.listIncludedIds().filter((id) => !this.inheritedIds.has(id)));
    return revertIgnoredFiles(context, key, ids, stepKeys);
  }

  private restoreGitStates(changes: Change[]): void {
    const { store } = this.context;
    // Only a change that was made in this worktree has a git state that belongs here.
    for (const { id, key } of changes)
      if (!store.getWorktree(key).name) restoreGitState(this.root, store.getPaths(key).gitStateDirectory, `${id}`);
  }
}

function createOverlapError(attempt: string, locations: string, fix = "Undo those first."): UserError {
  return new UserError(
    `Cannot undo the earlier work of ${attempt}, which would land twice: later edits overlap it in ${locations}. ${fix}`,
  );
}
