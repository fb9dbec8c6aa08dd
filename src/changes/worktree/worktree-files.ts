import { existsSync } from "node:fs";
import { join } from "node:path";
import { UserError } from "../../base/user-error";
import { getRestoringModeChanges } from "../../worktrees/filesystem/mode-changes";
import { joinNulTerminated } from "../../worktrees/git/git";
import type { FileChange, TreeSnapshot } from "../../worktrees/git/trees";
import { withholdIgnoredFiles } from "../../worktrees/sync/ignored-files";
import { type FileState, hasEdits } from "../change";
import type { ChangeContext } from "../context";
import { retryOnConcurrentWrite } from "../project-lock";
import { getEditBetween } from "../tree-edits";

/** Lists the conflicted files that cannot contain conflict markers, so that a retry never picks a side implicitly. */
export const CONFLICT_NOTE_FILE = "OPUN-CONFLICTS.txt";

type WorktreeSnapshot = TreeSnapshot & Disposable;

/** Returns the root of the worktree of `key`, or undefined if it has none. */
export function getWorktreeRoot({ store, pool }: ChangeContext, key: string): string | undefined {
  const { name, usedAt } = store.getWorktree(key);
  const root = name && usedAt !== undefined && pool.getRoot(name);
  return root && existsSync(root) ? root : undefined;
}

export function requireWorktreeRoot(context: ChangeContext, key: string): string {
  const root = getWorktreeRoot(context, key);
  if (!root) throw new UserError(`The worktree of ${key} has been deleted.`);
  return root;
}

/** Takes a snapshot of the user's working files, including those of the tree `base` that git now ignores. */
export function snapshotCheckout({ repository }: ChangeContext, base?: string): Promise<WorktreeSnapshot> {
  return repository.takeSnapshot(repository.project, { base });
}

export function snapshotWorktree(context: ChangeContext, key: string): Promise<WorktreeSnapshot> {
  const { store } = context;
  const base = store.getWorktree(key).savedFiles?.tree ?? store.getPending(key)?.base;
  return snapshotWorktreeRoot(context, requireWorktreeRoot(context, key), base);
}

export function snapshotWorktreeRoot(context: ChangeContext, root: string, base?: string): Promise<WorktreeSnapshot> {
  return context.repository.takeSnapshot(root, {
    base,
    excludedPaths: [CONFLICT_NOTE_FILE],
    selectNewPaths: (metadata, paths) => withholdIgnoredFiles(context.repository, root, metadata, paths),
  });
}

export async function readWorktreeFiles(context: ChangeContext, key: string): Promise<FileState> {
  using snapshot = await snapshotWorktree(context, key);
  return toFileState(snapshot);
}

export function toFileState({ tree, modeChanges }: FileState): FileState {
  return { tree, modeChanges };
}

/**
 * Replaces the files of the worktree of `key` with `files`, and calls `update` in the same transaction. Requires the
 * project lock.
 */
export async function checkoutFiles(
  context: ChangeContext,
  key: string,
  files: FileState,
  update: () => void = () => {},
): Promise<void> {
  const previousTree = await retryOnConcurrentWrite(async () => {
    using snapshot = await snapshotWorktree(context, key);
    const modeChanges = getRestoringModeChanges(snapshot.root, snapshot.modeChanges, files.modeChanges);
    if (!hasEdits(getEditBetween(snapshot, files))) await context.store.write(update);
    else if (!(await context.lock.writeFiles(snapshot, { tree: files.tree, modeChanges }, update))) return false;
    return snapshot.tree;
  });
  const fileChanges = await context.repository.listFileChanges(previousTree, files.tree);
  if (!fileChanges.some(({ path }) => /(^|\/)\.gitignore$/.test(path))) return;
  // The files that only a removed rule ignored have become visible, and would pass for edits.
  using snapshot = await snapshotWorktree(context, key);
  if (snapshot.tree !== files.tree) await context.lock.writeFiles(snapshot, { ...files, modeChanges: [] }, () => {});
}

/** Restores the task's own files, if a check has replaced them. */
export async function restoreSavedFiles(context: ChangeContext, key: string): Promise<void> {
  const { store, lock } = context;
  const { savedFiles } = store.getWorktree(key);
  if (!savedFiles || !getWorktreeRoot(context, key)) return;
  await lock.run(() => checkoutFiles(context, key, savedFiles));
  await store.write(() => store.updateWorktree(key, { savedFiles: undefined }));
}

/** Returns `tree` with the new versions of the files in `edits`. */
export async function applyFileChanges(context: ChangeContext, tree: string, edits: FileChange[]): Promise<string> {
  const { repository } = context;
  using scratchDirectory = repository.createScratchDirectory();
  const git = repository.createGitRunner(repository.project, join(scratchDirectory.path, "index"));
  const input = joinNulTerminated(edits.map(({ newMode, newBlob, path }) => `${newMode} ${newBlob}\t${path}`));
  await git(["read-tree", tree]);
  await git(["update-index", "-z", "--index-info"], { input });
  return (await git(["write-tree", "--missing-ok"])).trim();
}
