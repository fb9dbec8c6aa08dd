// Detects landed work that the user's files no longer have: it was undone by hand, stashed, or left on another branch.
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { decodeByteString } from "../worktrees/filesystem/byte-paths";
import { hasUnmergedCommitsFor } from "../worktrees/git/branches";
import type { SnapshotRepository } from "../worktrees/git/snapshot-repository";
import { mergeTrees } from "../worktrees/git/three-way-merge";
import { getPaths } from "../worktrees/git/trees";
import { type Change, hasEdits, type MergeRecord } from "./change";
import { applyEdit, invertMerge } from "./tree-edits";

interface AbsentWork {
  paths: string[];
  /** None of the work is left. */
  isTotal: boolean;
  /** A stash or another branch may have it. */
  isRestorable: boolean;
}

/** Finds the edits of `merges`, which are ordered newest first, that `startTree` lacks. */
export async function findAbsentWork(
  repository: SnapshotRepository,
  merges: MergeRecord[],
  startTree: string,
): Promise<AbsentWork> {
  const absentPaths = new Set<string>();
  let tree: string | undefined = startTree;
  for (const merge of joinConsecutiveMerges(merges)) {
    if (tree === undefined) break;
    if (tree !== merge.after) {
      // An edit is absent if repeating the merge would make it.
      const repeated = await mergeTrees(repository, merge.before, tree, merge.after);
      const changedPaths = new Set(getPaths(await repository.listFileChanges(tree, repeated.tree)));
      for (const path of changedPaths.difference(new Set(repeated.conflictedPaths))) absentPaths.add(path);
    }
    tree = (await applyEdit(repository, { tree, modeChanges: [] }, invertMerge(merge)))?.tree;
  }
  const paths = [...absentPaths].map(decodeByteString);
  const isRestorable =
    paths.length > 0 && (await hasUnmergedCommitsFor(repository.project, paths, merges.at(-1)?.at ?? 0));
  return { paths, isTotal: paths.length > 0 && tree === startTree, isRestorable };
}

/**
 * Returns whether `tree` has none of the work of a workflow's `landedChanges`, which are ordered oldest first. Throws if
 * some of it may come back from a stash or a branch, since a resume would then make it twice.
 */
export async function isAbsent(
  repository: SnapshotRepository,
  landedChanges: Change[],
  tree: string,
): Promise<boolean> {
  const mergedChanges = landedChanges.filter((change) => change.status === "merged" && hasEdits(change));
  const absence = await findAbsentWork(
    repository,
    mergedChanges.flatMap(({ merge }) => merge ?? []).toReversed(),
    tree,
  );
  if (absence.isRestorable)
    throw createAbsenceError(`Cannot go on from the work of ${mergedChanges[0]?.attempt}`, absence);
  return absence.isTotal;
}

export function createAbsenceError(failure: string, { paths }: AbsentWork): UserError {
  return new UserError(
    `${failure}: its edits to ${toSingleLine(paths.join(", "), 200)} are not in your files. ` +
      "If they are stashed or on another branch, restore the stash or check out that branch, then try again.",
  );
}

/** Where two merges edited adjacent lines, the later one alone conflicts with files that lack both. */
function joinConsecutiveMerges(merges: MergeRecord[]): MergeRecord[] {
  const joinedMerges: MergeRecord[] = [];
  for (const merge of merges) {
    const laterMerge = joinedMerges.at(-1);
    if (laterMerge?.before === merge.after) laterMerge.before = merge.before;
    else joinedMerges.push({ ...merge });
  }
  return joinedMerges;
}
