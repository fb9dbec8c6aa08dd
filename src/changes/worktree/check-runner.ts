// Separates what a `verify` command writes in a worktree from the task's own work.
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { ABSENT_MODE, type FileChange, getPaths } from "../../worktrees/git/trees";
import { type FileState, hasEdits } from "../change";
import type { ChangeContext } from "../context";
import { getEditBetween } from "../tree-edits";
import { applyFileChanges, checkoutFiles, readWorktreeFiles, restoreSavedFiles } from "./worktree-files";

/**
 * Runs `runCheck`, which returns undefined if it passes, in the worktree of `key`, and undoes its writes. Its edits to
 * existing files, such as a formatter's or updated snapshots, stay if it passes on them again and leaves them unchanged.
 * If the check passes, the worktree thus ends with exactly the files on which a passing run started.
 */
export async function runWorktreeCheck<Failure>(
  context: ChangeContext,
  key: string,
  runCheck: (tree: string) => Promise<Failure | undefined>,
  onEditsDropped?: (files: string[]) => void,
): Promise<Failure | undefined> {
  const { store, lock } = context;
  const saveFiles = (savedFiles?: FileState) => store.write(() => store.updateWorktree(key, { savedFiles }));
  const taskFiles = await readWorktreeFiles(context, key);
  await store.write(() => store.updateWorktree(key, { savedFiles: taskFiles, checkedAt: Date.now() }));
  try {
    const failure = await runCheck(taskFiles.tree);
    const checkedFiles = await readWorktreeFiles(context, key);
    if (!hasEdits(getEditBetween(taskFiles, checkedFiles))) await saveFiles(undefined);
    if (failure !== undefined) return failure;
    const edit = { base: store.getPending(key)?.base ?? taskFiles.tree, tree: taskFiles.tree };
    const runAgain = async (tree: string): Promise<Failure | undefined> => {
      await lock.run(() => checkoutFiles(context, key, { ...taskFiles, tree }));
      return runCheck(tree);
    };
    const editedTree = await findStableEdits(context, key, edit, runAgain, checkedFiles.tree);
    if (editedTree) await saveFiles({ ...taskFiles, tree: editedTree });
    const droppedEdits = await listModifications(context, editedTree ?? taskFiles.tree, checkedFiles.tree);
    if (droppedEdits.length > 0) onEditsDropped?.(getPaths(droppedEdits).map(decodeByteString));
    return undefined;
  } finally {
    await restoreSavedFiles(context, key);
  }
}

/**
 * For a check that has just passed on `tree` in the worktree of `key`. Returns `tree` with the check's edits to existing
 * files, if it passes on them again and leaves them unchanged. An edit that restores a file of `base` is omitted.
 */
export async function findStableEdits(
  context: ChangeContext,
  key: string,
  { base, tree }: { base: string; tree: string },
  runAgain: (tree: string) => Promise<unknown>,
  knownCheckedTree?: string,
): Promise<string | undefined> {
  const { repository } = context;
  const readTree = async (): Promise<string> => (await readWorktreeFiles(context, key)).tree;
  const listPaths = async (from: string, to: string) => new Set(getPaths(await repository.listFileChanges(from, to)));
  const checkedTree = knownCheckedTree ?? (await readTree());
  const modifications = await listModifications(context, tree, checkedTree);
  if (modifications.length === 0) return undefined;
  const changedPaths = await listPaths(base, checkedTree);
  // Each iteration drops at least one edit, or ends the loop.
  for (let edits = modifications.filter(({ path }) => changedPaths.has(path)); edits.length > 0;) {
    const editedTree = await applyFileChanges(context, tree, edits);
    if ((await runAgain(editedTree)) !== undefined) break;
    const volatilePaths = await listPaths(editedTree, await readTree());
    if (!edits.some(({ path }) => volatilePaths.has(path))) return editedTree;
    edits = edits.filter(({ path }) => !volatilePaths.has(path));
  }
  return undefined;
}

/** Returns the changes to files that exist in both trees. */
export async function listModifications(
  { repository }: ChangeContext,
  from: string,
  to: string,
): Promise<FileChange[]> {
  const changes = await repository.listFileChanges(from, to);
  return changes.filter(({ oldMode, newMode }) => oldMode !== ABSENT_MODE && newMode !== ABSENT_MODE);
}
