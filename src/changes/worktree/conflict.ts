// Merge conflicts are resolved in the task's worktree, which contains both sides on top of the user's newer files.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { UserError } from "../../base/user-error";
import { decodeByteString, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { readByteStringChunks, saveStream } from "../../worktrees/filesystem/file-chunks";
import { lstatIfExists } from "../../worktrees/filesystem/files";
import { getTreeDiff } from "../../worktrees/git/patch";
import {
  type ConflictLocation,
  ConflictMarkerScanner,
  findConflictLocations,
  formatConflictLocations,
  mergeCommits,
} from "../../worktrees/git/three-way-merge";
import { type Change, getOwnTree } from "../change";
import type { ChangeContext } from "../context";
import { deleteStaleOutput } from "./build-output";
import { CONFLICT_NOTE_FILE, checkoutFiles, getWorktreeRoot, requireWorktreeRoot } from "./worktree-files";

const NOTE_INSTRUCTIONS =
  "The task and someone else both changed these. Leave each as it should end up, then delete this file.";

export interface MergeConflict {
  locations: ConflictLocation[];
  /** The worktree's root directory. */
  worktree: string;
  /** The path of a patch file with only the task's changes. */
  patchPath: string;
  /** Describes the conflict and how to resolve it, for the user or as the task's next prompt. */
  message: string;
}

/** Makes `tree`, which is `change` merged onto `destinationTree`, the task's files. */
export async function rebaseChange(
  context: ChangeContext,
  change: Change,
  { destinationTree, tree }: { destinationTree: string; tree: string },
  conflict?: Change["conflict"],
): Promise<void> {
  const { store, lock } = context;
  const { id, key, modeChanges } = change;
  await deleteStaleOutput(context, key, requireWorktreeRoot(context, key), tree);
  await lock.run(() =>
    checkoutFiles(context, key, { tree, modeChanges }, () => {
      const shared = change.shared && { originalBase: change.base, ...change.shared };
      store.update(id, { base: destinationTree, tree, originalTree: getOwnTree(change), conflict, shared });
      store.updateWorktree(key, { savedFiles: undefined, hasCheckFiles: true });
    }),
  );
}

/** Merges `change` onto `destinationTree` in its worktree, with conflict markers. `sides` are the trees as commits. */
export async function markConflict(
  context: ChangeContext,
  change: Change,
  destinationTree: string,
  sides: [string, string],
): Promise<MergeConflict> {
  const { repository, store } = context;
  const { key, base, tree } = change;
  const { refPrefix, conflictPatchFile } = store.getPaths(key);
  const root = requireWorktreeRoot(context, key);
  repository.setRefs(refPrefix, { task: sides[0], checkout: sides[1] });
  const mergeResult = await mergeCommits(repository, getConflictLabels(refPrefix));
  await saveStream(conflictPatchFile, (await getTreeDiff(repository, base, tree)).readPatch());
  const locations = await findConflictLocations(repository, tree, mergeResult);
  const unmarkedFiles = locations.filter(({ lines }) => lines.length === 0).map(({ file }) => file);
  const needsNote = unmarkedFiles.length > 0 || locations.length === 0;
  const note = needsNote ? `${NOTE_INSTRUCTIONS}\n\n${unmarkedFiles.join("\n")}\n` : undefined;
  if (note) writeFileSync(join(root, CONFLICT_NOTE_FILE), note);
  const conflict = { paths: mergeResult.conflictedPaths, note };
  await rebaseChange(context, change, { destinationTree, tree: mergeResult.tree }, conflict);
  const markedConflict = findUnresolvedConflict(context, { key, conflict });
  if (markedConflict) return markedConflict;
  throw new UserError(`Files in ${root} changed while a conflict was being marked. Nothing is lost; try again.`);
}

/** Returns the conflict that remains in the worktree, or undefined once all markers and the note are removed. */
export function findUnresolvedConflict(
  context: ChangeContext,
  { key, conflict }: Pick<Change, "key" | "conflict">,
): MergeConflict | undefined {
  const worktree = conflict && getWorktreeRoot(context, key);
  if (!worktree) return undefined;
  const { refPrefix, conflictPatchFile: patchPath } = context.store.getPaths(key);
  const hasNote = lstatIfExists(join(worktree, CONFLICT_NOTE_FILE)) !== undefined;
  const locations = conflict.paths
    .map((path) => {
      const [file, scanner] = [
        resolveBytePath(worktree, path),
        new ConflictMarkerScanner(getConflictLabels(refPrefix)),
      ];
      if (lstatIfExists(file)?.isFile()) for (const chunk of readByteStringChunks(file)) scanner.scan(chunk);
      return { file: decodeByteString(path), lines: scanner.finish() };
    })
    .filter((location) => hasNote || location.lines.length > 0);
  if (locations.length === 0 && !hasNote) return undefined;
  const message = [
    `Not merged: the task and the checkout both changed ${formatConflictLocations(locations)}.`,
    `The checkout is untouched. Both sides are in ${worktree}, and the task's side alone in ${patchPath}.`,
    `To merge, resolve the conflict markers in that worktree${hasNote ? ` and do as its ${CONFLICT_NOTE_FILE} says` : ""}.`,
  ].join(" ");
  return { locations, worktree, patchPath, message };
}

/** Returns the ref names of the task's side and the checkout's side, which label the conflict markers. */
function getConflictLabels(refPrefix: string): [string, string] {
  return [`${refPrefix}/task`, `${refPrefix}/checkout`];
}
