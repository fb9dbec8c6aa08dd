// Brings the edits that the user made in an earlier attempt's worktree into a new one.
import type { FileState, ManualEdit } from "../change";
import type { ChangeContext } from "../context";
import { applyEdit } from "../tree-edits";
import { checkoutFiles, readWorktreeFiles, toFileState } from "./worktree-files";

/** Returns `files` with those missing `manualEdits` from before the change `changeId` that merge cleanly. */
export async function applyMissingEdits(
  { repository }: ChangeContext,
  startFiles: FileState,
  allEdits: ManualEdit[] = [],
  changeId = Infinity,
): Promise<{ files: FileState; manualEdits: ManualEdit[] }> {
  let files = toFileState(startFiles);
  const manualEdits: ManualEdit[] = [];
  for (const edit of allEdits) {
    const isDue = edit.isMissing && edit.afterChangeId < changeId;
    const mergedFiles = isDue ? await applyEdit(repository, files, edit) : undefined;
    manualEdits.push(mergedFiles ? { ...edit, isMissing: undefined } : edit);
    files = mergedFiles ?? files;
  }
  return { files, manualEdits };
}

/** Returns the manual edits that the worktree of `key` lacks. A shared worktree adds its own in `synchronize`. */
export function listMissingEdits({ store }: ChangeContext, key: string): ManualEdit[] {
  const { shared, manualEdits = [] } = store.getPending(key) ?? {};
  return shared ? [] : manualEdits.filter(({ isMissing }) => isMissing);
}

/** Adds the missing edits that merge cleanly now. One that builds on a step's work fits only when that step has run. */
export async function restoreMissingEdits(context: ChangeContext, key: string): Promise<void> {
  const change = context.store.getPending(key);
  if (!change || listMissingEdits(context, key).length === 0) return;
  const presentFiles = await readWorktreeFiles(context, key);
  const { files, manualEdits } = await applyMissingEdits(context, presentFiles, change.manualEdits);
  await context.lock.run(() =>
    checkoutFiles(context, key, files, () => context.store.update(change.id, { ...files, manualEdits })),
  );
}
