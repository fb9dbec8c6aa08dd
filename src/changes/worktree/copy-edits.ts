// Copies part of one change into another worktree.
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import type { TreeEdit } from "../change";
import type { ChangeContext } from "../context";
import { applyEdit } from "../tree-edits";
import { applyFileChanges, checkoutFiles, readWorktreeFiles } from "./worktree-files";

/**
 * Merges what `source` did to `files`, which are entries of `Change.files`, into the worktree of `key`. Returns false,
 * and writes nothing, if that conflicts. A second call changes nothing.
 */
export async function copyEdits(
  context: ChangeContext,
  source: TreeEdit,
  files: string[],
  key: string,
): Promise<boolean> {
  const { repository, lock } = context;
  const fileChanges = await repository.listFileChanges(source.base, source.tree);
  const selectedChanges = fileChanges.filter(({ path }) => files.includes(decodeByteString(path)));
  const modeChanges = source.modeChanges.filter(({ path }) =>
    files.some((file) => `${file}/`.startsWith(`${decodeByteString(path)}/`)),
  );
  const [tree, currentFiles] = await Promise.all([
    applyFileChanges(context, source.base, selectedChanges),
    readWorktreeFiles(context, key),
  ]);
  const mergedFiles = await applyEdit(repository, currentFiles, { base: source.base, tree, modeChanges });
  if (mergedFiles) await lock.run(() => checkoutFiles(context, key, mergedFiles));
  return mergedFiles !== undefined;
}
