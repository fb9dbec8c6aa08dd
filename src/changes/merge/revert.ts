// Takes landed changes out of their destination: for the user's `revert`, and before their steps run again.
import { UserError } from "../../base/user-error";
import { combineModeChanges } from "../../worktrees/filesystem/mode-changes";
import { isInOtherRef } from "../../worktrees/git/branches";
import type { SnapshotRepository } from "../../worktrees/git/snapshot-repository";
import { findConflictLocations, formatConflictLocations, mergeTrees } from "../../worktrees/git/three-way-merge";
import { createAbsenceError, findAbsentWork } from "../absent-work";
import { type Change, hasEdits, type MergeDestination, type MergeRecord } from "../change";
import type { ChangeContext } from "../context";
import { retryOnConcurrentWrite } from "../project-lock";
import { createUserCommit } from "./branch-commits";
import { readBranchTarget, readFilesTarget } from "./merge-targets";

export interface RevertRequest {
  /** All of them have landed in `destination`. */
  changes: Change[];
  destination: MergeDestination;
  status: "reverted" | "undone";
  /** The start of an error message, such as "Cannot revert bg_1". */
  failure: string;
}

/** Atomically removes the changes from their destination, newest first, or throws and changes nothing. */
export function revertChanges(context: ChangeContext, request: RevertRequest): Promise<unknown> {
  const { lock, repository } = context;
  const { changes, destination, status, failure } = request;
  const merges = changes
    .filter(hasEdits)
    .flatMap(({ merge }) => merge ?? [])
    .sort((first, second) => second.at - first.at);
  const transitions = changes.map(({ id }) => ({ id, status }));
  const revertInBranch = async (branch: string): Promise<void> => {
    const { tree, tip } = await readBranchTarget(context, branch, changes[0]);
    if (!tip) throw new UserError(`${failure}: the branch ${branch} no longer exists.`);
    let commit = await findUnpublishedBase(repository.project, branch, merges, tip);
    // After a commit that reverts a merge, git would take the merged commits for included.
    if (!commit && changes.some(({ integration }) => integration))
      throw new UserError(`${failure}: its merge or rebase of ${branch} has been pushed or built on. Start a new run.`);
    const message = `Revert the earlier work of ${changes[0]?.attempt}\n\nIts step runs again, and would otherwise make its edits twice.`;
    commit ??= await createUserCommit(
      repository,
      await revertMerges(repository, merges, tree, failure),
      [tip],
      message,
    );
    await lock.updateBranch({ branch, tip, commit, transitions });
  };
  const revertInFiles = async (): Promise<boolean> => {
    using target = await readFilesTarget(context, destination, merges[0]?.after);
    const absence = await findAbsentWork(repository, merges, target.tree);
    // Absent edits that are in no stash or branch were undone by hand, and do not prevent reverting the rest.
    if (absence.isRestorable || (absence.isTotal && status === "reverted")) throw createAbsenceError(failure, absence);
    const tree = absence.isTotal ? target.tree : await revertMerges(repository, merges, target.tree, failure);
    const modeChanges = combineModeChanges(merges.flatMap((merge) => merge.revertModeChanges ?? []));
    return target.write({ tree, modeChanges }, transitions);
  };
  const { branch } = destination;
  return lock.run<unknown>(() => (branch ? revertInBranch(branch) : retryOnConcurrentWrite(revertInFiles)));
}

/** Returns `startTree` without `merges`, which are ordered newest first. */
async function revertMerges(
  repository: SnapshotRepository,
  merges: MergeRecord[],
  startTree: string,
  failure: string,
): Promise<string> {
  let tree = startTree;
  for (const { before, after } of merges) {
    const result = tree === after ? undefined : await mergeTrees(repository, after, tree, before);
    if (result?.isClean === false) {
      const locations = formatConflictLocations(await findConflictLocations(repository, tree, result));
      throw new UserError(`${failure}: later edits overlap it in ${locations}. Undo those first.`);
    }
    tree = result?.tree ?? before;
  }
  return tree;
}

/** Returns the commit before `merges`, if they are the last commits of their branch and no other ref has them. */
async function findUnpublishedBase(
  project: string,
  branch: string,
  merges: MergeRecord[],
  tip: string,
): Promise<string | undefined> {
  let commit: string | undefined = tip;
  for (const { commits } of merges) commit = commits?.[1] === commit ? commits?.[0] : undefined;
  const ownCommits = merges.flatMap(({ commits }) => commits?.[1] ?? []);
  return commit && !(await isInOtherRef(project, branch, ownCommits)) ? commit : undefined;
}
