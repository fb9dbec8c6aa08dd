// Operations on edits that need no worktree.
import { decodeByteString } from "../worktrees/filesystem/byte-paths";
import { combineModeChanges, listModeOnlyPaths, type ModeChange } from "../worktrees/filesystem/mode-changes";
import type { SnapshotRepository } from "../worktrees/git/snapshot-repository";
import { mergeTrees } from "../worktrees/git/three-way-merge";
import { getPaths } from "../worktrees/git/trees";
import type { Change, FileState, MergeRecord, TreeEdit } from "./change";

/** Returns `files` with `edit` merged in, or undefined if the two conflict. */
export async function applyEdit(
  repository: SnapshotRepository,
  files: FileState,
  edit: TreeEdit,
): Promise<FileState | undefined> {
  const modeChanges = combineModeChanges([...files.modeChanges, ...edit.modeChanges]);
  if (edit.base === edit.tree) return { tree: files.tree, modeChanges };
  if (edit.base === files.tree) return { tree: edit.tree, modeChanges };
  const { tree, isClean } = await mergeTrees(repository, edit.base, edit.tree, files.tree);
  return isClean ? { tree, modeChanges } : undefined;
}

/** Returns the edit that leads from `before` to `after`, which are two states of the same worktree. */
export function getEditBetween(before: FileState, after: FileState): TreeEdit {
  const earlierChanges = new Map(before.modeChanges.map((change) => [change.path, change]));
  const laterPaths = new Set(getPaths(after.modeChanges));
  const modeChanges = [
    ...after.modeChanges.map((change) => ({ ...change, from: earlierChanges.get(change.path)?.to ?? change.from })),
    ...before.modeChanges.filter(({ path }) => !laterPaths.has(path)).map(invertModeChange),
  ];
  return { base: before.tree, tree: after.tree, modeChanges };
}

export function invertModeChange({ path, from, to }: ModeChange): ModeChange {
  return { path, from: to, to: from };
}

/** Returns the edit that undoes `merge`. */
export function invertMerge({ before, after, revertModeChanges = [] }: MergeRecord): TreeEdit {
  return { base: after, tree: before, modeChanges: revertModeChanges };
}

/** Returns the tree of `change` without its manual edits, or undefined if it has none. */
export async function removeManualEdits(repository: SnapshotRepository, change: Change): Promise<string | undefined> {
  let files: FileState | undefined;
  for (const { base, tree } of change.manualEdits?.filter(({ isMissing }) => !isMissing).toReversed() ?? []) {
    const inverse = { base: tree, tree: base, modeChanges: [] };
    files = (await applyEdit(repository, files ?? change, inverse)) ?? inverse;
  }
  return files?.tree;
}

/** Returns the paths that `edit` changes, relative to the project's root. */
export async function listEditedFiles(repository: SnapshotRepository, edit: TreeEdit): Promise<string[]> {
  const fileChanges = await repository.listFileChanges(edit.base, edit.tree);
  return formatEditedFiles(getPaths(fileChanges), edit.modeChanges);
}

export function formatEditedFiles(treePaths: string[], modeChanges: ModeChange[]): string[] {
  return [...new Set([...treePaths, ...listModeOnlyPaths(modeChanges)])].map(decodeByteString);
}
