// Settles changes that no task is working on, bounds the disk use of worktrees, and deletes the changes of pruned jobs.
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { getErrorMessage } from "../base/user-error";
import { getJobId } from "../engine/job";
import { saveStream } from "../worktrees/filesystem/file-chunks";
import { removeTree } from "../worktrees/filesystem/files";
import { getTreeDiff } from "../worktrees/git/patch";
import { MAX_IDLE_MS } from "../worktrees/sync/worktree-pool";
import { hasEdits } from "./change";
import { applyEdit, invertModeChange } from "./tree-edits";
import { restoreSavedFiles, snapshotCheckout } from "./worktree/worktree-files";
import type { Worktrees } from "./worktrees";

/** How many of a project's unfinished changes keep their worktrees. */
const MAX_WAITING_WORKTREES = 4;

export interface KeptWorktree {
  key: string;
  directory: string;
  /** Set if the worktree was kept because it could not be examined. */
  problem?: string;
}

/** Commits the worktree of a task whose process has died. Its edits are unfinished work from then on. */
export async function commitAbandonedWorktree(worktrees: Worktrees, key: string): Promise<void> {
  // An `apply` that was killed in a check has left the check's files where the user goes on editing.
  if (worktrees.store.getPending(key)?.status !== "open") return restoreSavedFiles(worktrees, key);
  const change = await worktrees.commit(key);
  await worktrees.setStatus(key, "kept");
  if (change && (hasEdits(change) || change.shared)) await worktrees.keepWorktree(key);
  else await worktrees.release(key);
}

/**
 * Records as merged the pending changes of `jobId` that the user has copied into their files, as with `git apply`. A
 * step that runs again then undoes them, and does not make its edits twice.
 */
export async function adoptCopiedChanges(worktrees: Worktrees, jobId: string): Promise<void> {
  const { store, repository } = worktrees;
  await worktrees.ensureReady();
  const changes = store.listByJob(jobId, ["held", "kept"]).filter(({ destination, origin, base, tree, files }) => {
    if (destination.into || destination.branch || base === tree) return false;
    // Another task may have made the same edit.
    const landedFiles = store.listLandedSince({}, origin.beganAt).flatMap((change) => change.files);
    return new Set(landedFiles).isDisjointFrom(new Set(files));
  });
  if (changes.length === 0) return;
  using snapshot = await snapshotCheckout(worktrees);
  for (const change of changes) {
    if ((await applyEdit(repository, snapshot, change))?.tree !== snapshot.tree) continue;
    const { id, key, base, tree, modeChanges } = change;
    await worktrees.withIdleKey(key, async () => {
      if ((await worktrees.commit(key))?.tree !== tree) return;
      const merge = { before: base, after: tree, at: Date.now(), revertModeChanges: modeChanges.map(invertModeChange) };
      await store.database.write(() => store.transition({ id, status: "merged", merge }));
      await worktrees.release(key);
    });
  }
}

/**
 * Releases the worktrees that no task is using, apart from the `maxWaitingCount` most recent ones with pending changes.
 * Returns those that stay and have edits.
 */
export async function releaseUnusedWorktrees(
  worktrees: Worktrees,
  maxWaitingCount = MAX_WAITING_WORKTREES,
): Promise<KeptWorktree[]> {
  const { pool, store, lock, repository } = worktrees;
  if (!existsSync(join(repository.project, ".git"))) return [];
  await worktrees.ensureReady();
  if (pool.listNames().length === 0) return [];
  const heldWorktrees = pool
    .listNames()
    .flatMap((name) => {
      const key = pool.getOwnerKey(name);
      return key === undefined || worktrees.isLeased(key)
        ? []
        : [{ name, key, usedAt: store.getWorktree(key).usedAt ?? 0 }];
    })
    .sort((first, second) => second.usedAt - first.usedAt);
  const keptWorktrees: KeptWorktree[] = [];
  let waitingCount = 0;
  for (const { name, key, usedAt } of heldWorktrees) {
    const releaseIfUnused = async (): Promise<void> => {
      if (pool.getOwnerKey(name) !== key) return;
      if (store.getWorktree(key).name !== name) return pool.release(name);
      await commitAbandonedWorktree(worktrees, key);
      const [directory, previous] = [worktrees.getDirectory(key), store.getPending(key)];
      if (!directory || !previous) return worktrees.release(key);
      const isRecent = waitingCount < maxWaitingCount && Date.now() - usedAt < MAX_IDLE_MS;
      const change = (isRecent ? undefined : await worktrees.commit(key)) ?? previous;
      const isBeingEdited = maxWaitingCount > 0 && change.tree !== previous.tree;
      const isNeeded = change.refusal || (store.getWorktree(key).isOrphaned && hasEdits(change));
      // The user may still have a shell in this directory, so it must not become another task's.
      if (!isRecent && !isBeingEdited && !isNeeded) return worktrees.release(key, true);
      waitingCount++;
      if (isBeingEdited) await store.write(() => store.updateWorktree(key, { usedAt: Date.now() }));
      if (hasEdits(change) || change.refusal) keptWorktrees.push({ key, directory });
    };
    await worktrees
      .withIdleKey(key, releaseIfUnused)
      .catch((error) => keptWorktrees.push({ key, directory: pool.getRoot(name), problem: getErrorMessage(error) }));
  }
  await lock.run(async () => pool.evictIdle());
  await Promise.all([pool.emptyTrash(), repository.packBorrowedObjects()]);
  return keptWorktrees;
}

/**
 * Deletes the changes and worktrees of `keys`, all unused worktrees, and the git objects that only those used. The
 * pending changes of `savedKeys` are first saved as patches, whose paths are returned.
 */
export async function pruneChanges(
  worktrees: Worktrees,
  keys: string[],
  savedKeys = new Set<string>(),
): Promise<string[]> {
  const { pool, store, lock, repository } = worktrees;
  await worktrees.ensureReady();
  // A step in a shared worktree may have a change that its journal does not mention.
  const stepKeys = keys
    .flatMap((into) => [...store.listMergedInto({ into }, "merged"), ...store.listMergedInto({ into }, "undone")])
    .filter(({ attempt, destination }) => getJobId(attempt) === getJobId(destination.into ?? ""))
    .map(({ key }) => key);
  const patchFiles: string[] = [];
  for (const key of new Set([...keys, ...stepKeys])) {
    await worktrees.withIdleKey(key, async () => {
      const change = savedKeys.has(key) ? await worktrees.commit(key) : undefined;
      if (change?.refusal) return store.write(() => store.updateWorktree(key, { isOrphaned: true }));
      if (change && change.tree !== change.base) {
        const file = join(store.database.directory, "unfinished", `${change.attempt}.patch`);
        await saveStream(file, (await getTreeDiff(repository, change.base, change.tree)).readPatch());
        patchFiles.push(file);
      }
      const { name = "" } = store.getWorktree(key);
      await store.write(() => store.remove(key));
      if (name && pool.getOwnerKey(name) === key) pool.release(name);
      removeTree(store.getPaths(key).directory);
    });
  }
  await releaseUnusedWorktrees(worktrees, 0);
  await lock.run(async () => {
    pool.evictIdle(true);
    // A killed process leaves its temporary indexes behind.
    if (pool.listNames().length === 0) rmSync(join(store.stateDirectory, "scratch"), { recursive: true, force: true });
  });
  await Promise.all([pool.emptyTrash(), repository.collectGarbage()]);
  return patchFiles;
}
