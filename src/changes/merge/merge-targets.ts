// Reads and writes the destinations of merges: the user's files, another worktree, or a branch.
import { UserError } from "../../base/user-error";
import { combineModeChanges } from "../../worktrees/filesystem/mode-changes";
import { getBranchTip, getCurrentBranch, requireHeadCommit, requireNotCheckedOut } from "../../worktrees/git/branches";
import type { Change, FileState, MergeDestination } from "../change";
import type { ChangeTransition } from "../change-store";
import type { ChangeContext } from "../context";
import { includeChanges, recordEdits } from "../worktree/record-edits";
import { getWorktreeRoot, snapshotCheckout, snapshotWorktree } from "../worktree/worktree-files";

export interface FilesTarget extends Disposable {
  root: string;
  tree: string;
  /** Lacks `into` if that worktree no longer exists, so that the target is the user's files. */
  destination: MergeDestination;
  /** The checked-out branch, if the target is the user's files. */
  currentBranch?: string;
  /** Returns false, changing nothing, if the files have changed since they were read. */
  write(files: FileState, transitions: ChangeTransition[]): Promise<boolean>;
}

export interface BranchTarget {
  tree: string;
  /** Empty if the branch does not exist yet. */
  tip: string;
  /** The commit to build on. */
  startCommit: string;
}

/**
 * Reads the worktree of the key `into`, or else the user's files, including those of the tree `base` that git now
 * ignores. Requires the project lock.
 */
export async function readFilesTarget(
  context: ChangeContext,
  { into, isUserRequested }: MergeDestination & { isUserRequested?: boolean },
  base?: string,
): Promise<FilesTarget> {
  const { store, lock, repository } = context;
  const owner = into !== undefined && getWorktreeRoot(context, into) ? store.getPending(into) : undefined;
  const { writerId, savedFiles } = owner ? store.getWorktree(owner.key) : {};
  // If that step or check failed, the merged edits would be removed together with its own.
  if (savedFiles || (writerId && isUserRequested))
    throw new UserError(`A step or a check is running in the worktree of ${into}. Try again when it has ended.`);
  const [snapshot, currentBranch] = await Promise.all([
    owner ? snapshotWorktree(context, owner.key) : snapshotCheckout(context, base),
    owner ? undefined : getCurrentBranch(repository.project),
  ]);
  // What the tasks of a step's agent merge is part of that step's change.
  const sharedKey = owner?.shared && !writerId ? owner.key : undefined;
  if (sharedKey) await recordEdits(context, sharedKey, snapshot);
  const write: FilesTarget["write"] = (files, transitions) =>
    lock.writeFiles(snapshot, files, () => {
      for (const transition of transitions) store.transition(transition);
      const ids = transitions.flatMap(({ id, status }) => (status === "merged" ? id : []));
      const modeChanges = combineModeChanges([...snapshot.modeChanges, ...files.modeChanges]);
      if (sharedKey) includeChanges(context, sharedKey, ids, { tree: files.tree, modeChanges });
    });
  return { ...snapshot, destination: { into: owner?.key }, currentBranch, write };
}

/** A new branch starts where `change` began. Requires the project lock. */
export async function readBranchTarget(
  { repository }: ChangeContext,
  branch: string,
  change?: Change,
): Promise<BranchTarget> {
  const { project } = repository;
  if (!change?.branchOptions?.isExisting) await requireNotCheckedOut(project, branch);
  const tip = await getBranchTip(project, branch);
  const startCommit = tip || change?.origin.commit || (await requireHeadCommit(project));
  return { tree: await repository.getCommitTree(startCommit), tip, startCommit };
}
