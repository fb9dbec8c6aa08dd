// Merges changes into their destination in a single atomic write.
import { UserError } from "../../base/user-error";
import { combineModeChanges, invertModeChanges } from "../../worktrees/filesystem/mode-changes";
import { BranchBlockedError, getBranchTip, isReachableFromRef } from "../../worktrees/git/branches";
import type { SnapshotRepository } from "../../worktrees/git/snapshot-repository";
import { mergeTrees, type TreeMergeResult } from "../../worktrees/git/three-way-merge";
import type { Change, MergeDestination, MergeRecord } from "../change";
import type { ChangeTransition } from "../change-store";
import type { ChangeContext } from "../context";
import { retryOnConcurrentWrite } from "../project-lock";
import { listEditedFiles } from "../tree-edits";
import { type MergeConflict, markConflict } from "../worktree/conflict";
import { receiveIgnoredFiles } from "../worktree/shared-ignored-files";
import { getWorktreeRoot } from "../worktree/worktree-files";
import { createChangeCommit } from "./branch-commits";
import { readBranchTarget, readFilesTarget } from "./merge-targets";

/** For a branch, `message` is the message of the commit that opun adds. */
export type SubmittedChange = Change & { message?: string };

/** With `isUserRequested`, no change is held back for confirmation. */
export type MergeRequest = MergeDestination & { isUserRequested?: boolean };

export type MergeRejection =
  /** The worktree now contains both sides. */
  | { kind: "conflict"; conflict: MergeConflict }
  /** A conflict in a change that has no worktree in which to write conflict markers. */
  | { kind: "overlap"; message: string }
  /** The change may be unintended for this destination, so the user must confirm it. */
  | { kind: "doubtful"; message: string }
  /** `git commit` would fail, for example in a hook. `isMessage`: because of the commit message. */
  | { kind: "uncommittable"; message: string; feedback: string; isMessage: boolean }
  | { kind: "refused"; message: string };

/** The result of merging changes in order into the destination's files. */
export interface MergeCandidate {
  /** The destination's tree before the merge. */
  destinationTree: string;
  tree: string;
  /**
   * The keys of the changes in `tree`. A change that is neither here nor in `rejections` conflicts with one of these.
   */
  keys: string[];
  rejections: Map<string, MergeRejection>;
  /** Changes whenever any process lands anything in the destination. */
  destinationRevision: number;
  hasLanded: boolean;
}

export interface MergeApproval {
  /** The candidate on which the checks last passed. */
  checkedCandidate?: MergeCandidate;
  /** Returns whether `candidate` may be written. `editedFiles` changed in the destination since `checkedCandidate`. */
  shouldAccept(candidate: MergeCandidate, editedFiles: string[]): boolean;
}

/** A change, with the destination's tree before and after merging it. */
interface MergeStep {
  change: SubmittedChange;
  merge: MergeRecord;
}

interface MergeTarget {
  tree: string;
  destination: MergeDestination;
  currentBranch?: string;
  /** Applies `steps`. Returns false, changing nothing, if the destination has changed since it was read. */
  write(steps: MergeStep[]): Promise<boolean>;
}

/** Merges `changes` in order, and writes the result to the destination if `approval` accepts it. */
export async function landChanges(
  context: ChangeContext,
  changes: SubmittedChange[],
  request: MergeRequest,
  { checkedCandidate, shouldAccept }: MergeApproval,
): Promise<MergeCandidate> {
  const { store, repository, lock } = context;
  const attemptMerge = async () => {
    const outdatedChange = changes.find(({ key, id, shared, tree }) => {
      const pendingChange = store.getPending(key);
      return pendingChange?.id !== id || (shared && pendingChange.tree !== tree);
    });
    if (outdatedChange) throw new UserError(`The work of ${outdatedChange.attempt} has changed meanwhile. Try again.`);
    using cleanups = new DisposableStack();
    const target = await (request.branch
      ? openBranchTarget(context, request.branch, changes)
      : openFilesTarget(context, request, changes, cleanups));
    const rejections = new Map<string, MergeRejection>();
    for (const change of request.isUserRequested ? [] : changes) {
      const message = (await describeBranchSwitch(repository.project, change, target)) ?? change.holdReason;
      if (message) rejections.set(change.key, { kind: "doubtful", message });
    }
    const eligibleChanges = changes.filter(({ key }) => !rejections.has(key));
    const destinationRevision = store.getLastMergeTime(target.destination);
    const { steps, conflicts } = await mergeSequentially(repository, eligibleChanges, target.tree, destinationRevision);
    const candidate: MergeCandidate = {
      destinationTree: target.tree,
      tree: steps.at(-1)?.merge.after ?? target.tree,
      keys: steps.map(({ change }) => change.key),
      rejections,
      destinationRevision,
      hasLanded: false,
    };
    const base = checkedCandidate?.destinationTree ?? target.tree;
    const editedFiles = await listEditedFiles(repository, { base, tree: target.tree, modeChanges: [] });
    if (steps.length === 0 || !shouldAccept(candidate, editedFiles)) return { candidate, conflicts };
    try {
      return (await target.write(steps)) && { candidate: { ...candidate, hasLanded: true }, conflicts };
    } catch (error) {
      if (!(error instanceof BranchBlockedError)) throw error;
      for (const key of candidate.keys) rejections.set(key, { kind: "doubtful", message: error.message });
      return { candidate, conflicts };
    }
  };
  const { candidate, conflicts } = await lock.run(() => retryOnConcurrentWrite(attemptMerge));
  for (const [change, { sides }] of conflicts) {
    const rejection: MergeRejection = getWorktreeRoot(context, change.key)
      ? { kind: "conflict", conflict: await markConflict(context, change, candidate.destinationTree, sides) }
      : { kind: "overlap", message: "Not merged: later edits overlap it." };
    candidate.rejections.set(change.key, rejection);
  }
  return candidate;
}

/** Returns how the user's checkout has left the line of history on which `change` began, if it has. */
async function describeBranchSwitch(
  project: string,
  { origin: { beganOn, detachedAt } }: Change,
  { currentBranch }: MergeTarget,
): Promise<string | undefined> {
  if (currentBranch !== undefined && (beganOn ?? currentBranch) !== currentBranch) {
    const [startLabel, currentLabel] = [beganOn, currentBranch].map((name) =>
      name ? `the branch ${name}` : "a detached HEAD",
    );
    return `It began on ${startLabel}, and the checkout is now on ${currentLabel}.`;
  }
  if (currentBranch !== "" || !detachedAt || (await isReachableFromRef(project, "HEAD", detachedAt))) return undefined;
  return `It began on the commit ${detachedAt.slice(0, 10)}, and the checkout has since left that line of history.`;
}

/**
 * Merges `changes` in order onto `destinationTree`. `conflicts` has those that conflict with the destination itself; a
 * change that conflicts after earlier changes were merged is omitted, to be retried later.
 */
async function mergeSequentially(
  repository: SnapshotRepository,
  changes: SubmittedChange[],
  destinationTree: string,
  lastMergeAt: number,
): Promise<{ steps: MergeStep[]; conflicts: Map<Change, TreeMergeResult> }> {
  const steps: MergeStep[] = [];
  const conflicts = new Map<Change, TreeMergeResult>();
  for (const change of changes) {
    const before = steps.at(-1)?.merge.after ?? destinationTree;
    const result = change.base === before ? undefined : await mergeTrees(repository, change.base, change.tree, before);
    const at = Math.max(Date.now(), (steps.at(-1)?.merge.at ?? lastMergeAt) + 0.01);
    const merge = { before, after: result?.tree ?? change.tree, at };
    if (!result || result.isClean) steps.push({ change, merge });
    else if (steps.length === 0) conflicts.set(change, result);
  }
  return { steps, conflicts };
}

async function openFilesTarget(
  context: ChangeContext,
  request: MergeRequest,
  changes: Change[],
  cleanups: DisposableStack,
): Promise<MergeTarget> {
  const target = cleanups.use(await readFilesTarget(context, request, changes[0]?.base));
  const { root, destination } = target;
  const write = async (steps: MergeStep[]): Promise<boolean> => {
    const modeChanges = combineModeChanges(steps.flatMap(({ change }) => change.modeChanges));
    const transitions = steps.map(({ change, merge }): ChangeTransition => {
      const revertModeChanges = invertModeChanges(root, change.modeChanges);
      return { id: change.id, status: "merged", destination, merge: { ...merge, revertModeChanges } };
    });
    if (!(await target.write({ tree: steps.at(-1)?.merge.after ?? target.tree, modeChanges }, transitions)))
      return false;
    const keys = steps.map(({ change }) => change.key);
    if (destination.into) await receiveIgnoredFiles(context, destination.into, keys);
    return true;
  };
  return { ...target, write };
}

async function openBranchTarget(context: ChangeContext, branch: string, changes: Change[]): Promise<MergeTarget> {
  const { repository, lock } = context;
  const { tree, tip, startCommit } = await readBranchTarget(context, branch, changes[0]);
  const write = async (steps: MergeStep[]): Promise<boolean> => {
    const transitions: ChangeTransition[] = [];
    let commit = startCommit;
    for (const { change, merge } of steps) {
      const parent = commit;
      commit = await createChangeCommit(context, change, { branch, tip: parent, tree: merge.after });
      transitions.push({
        id: change.id,
        status: "branched",
        destination: { branch },
        merge: { ...merge, commits: [parent, commit] },
      });
    }
    try {
      await lock.updateBranch({ branch, tip, commit, transitions });
      return true;
    } catch (error) {
      if ((await getBranchTip(repository.project, branch)) === tip) throw error;
      return false;
    }
  };
  return { tree, destination: { branch }, write };
}
