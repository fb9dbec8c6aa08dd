// Attributes what has changed in a worktree since it was last recorded: to the attempt that was working there, or to
// the user. One writer at a time works in a directory, so nothing is guessed.
import { UserError } from "../../base/user-error";
import { restoreGitCheckpoint, saveGitState } from "../../worktrees/git/git-state";
import { getEntryId } from "../../worktrees/sync/overlay";
import { type Change, type FileState, hasEdits } from "../change";
import type { ChangeContext } from "../context";
import { getEditBetween, invertModeChange, listEditedFiles } from "../tree-edits";
import { claimIgnoredFiles, saveStepFiles } from "./shared-ignored-files";
import { checkoutFiles, readWorktreeFiles, requireWorktreeRoot, toFileState } from "./worktree-files";

export function requirePendingChange({ store }: ChangeContext, key: string): Change {
  const change = store.getPending(key);
  if (!change) throw new UserError(`${key} has no pending changes.`);
  return change;
}

/**
 * Records `files`, the present files of the worktree of `key`, in its pending change. For a shared worktree, this
 * requires the project lock and that no step is writing there.
 */
export async function recordEdits(context: ChangeContext, key: string, files: FileState): Promise<Change> {
  const { store } = context;
  const change = requirePendingChange(context, key);
  const edit = getEditBetween(change, files);
  const isManual = change.shared !== undefined || change.status !== "open";
  if (isManual && !hasEdits(edit)) return change;
  const manualEdits = [...(change.manualEdits ?? []), { ...edit, afterChangeId: store.getLastId() }];
  // An edit on top of a merge with newer files, such as a conflict's resolution, does not apply to the steps' changes.
  const shared = change.shared && change.originalTree ? { ...change.shared, startId: change.id } : change.shared;
  return store.write(() =>
    store.update(change.id, { ...toFileState(files), ...(isManual && { manualEdits, shared }) }),
  );
}

/** Adds the merged change `ids` to the shared worktree `key`, which now has `files`. Only inside a transaction. */
export function includeChanges(context: ChangeContext, key: string, ids: number[], files: FileState): void {
  const { id, shared } = requirePendingChange(context, key);
  const includedIds = [...(shared?.includedIds ?? []), ...ids];
  context.store.update(id, { ...toFileState(files), shared: { ...shared, includedIds } });
}

/**
 * Commits the edits of the step that has been writing in the shared worktree `key`, if there is one. Unless that step
 * `isCompleted`, they are then removed from the worktree, and the IDs of its ignored files are returned for the caller to
 * revert. Requires the project lock.
 */
export async function endWriter(context: ChangeContext, key: string, isCompleted: boolean): Promise<Set<string>> {
  const { store, repository } = context;
  const writer = store.get(store.getWorktree(key).writerId);
  if (!writer) return new Set();
  const { id } = writer;
  const root = requireWorktreeRoot(context, key);
  const before = requirePendingChange(context, key);
  const [after, entries] = await Promise.all([readWorktreeFiles(context, key), claimIgnoredFiles(context, key)]);
  const edit = getEditBetween(before, after);
  if (isCompleted || hasEdits(edit)) await saveStepFiles(context, key, { ...writer, ...edit }, entries);
  const files = await listEditedFiles(repository, edit);
  await saveGitState(root, store.getPaths(writer.key).gitStateDirectory, `${id}`);
  if (isCompleted) {
    const revertModeChanges = edit.modeChanges.map(invertModeChange);
    const merge = { before: before.tree, after: after.tree, at: Date.now(), revertModeChanges };
    await store.write(() => {
      store.update(id, { ...edit, files });
      store.transition({ id, status: "merged", merge });
      includeChanges(context, key, [id], after);
      store.updateWorktree(key, { writerId: undefined });
    });
    return new Set();
  }
  await checkoutFiles(context, key, before, () => {
    store.update(id, { ...edit, files });
    store.transition({ id, status: hasEdits(edit) ? "kept" : "discarded" });
    store.updateWorktree(key, { writerId: undefined });
  });
  restoreGitCheckpoint(root);
  return new Set(entries.map(getEntryId));
}
