// The record of a change, and the statuses that it can pass through.
import type { WorktreeStatus } from "../engine/task";
import { isPendingState } from "../engine/worktree-changes";
import { listModeOnlyPaths, type ModeChange } from "../worktrees/filesystem/mode-changes";

/** A `superseded` change is contained in the change of a later attempt, which went on from it. */
export type ChangeStatus = WorktreeStatus["state"] | "superseded";

/** A git tree, with the permissions and directories that a tree cannot store. */
export interface FileState {
  tree: string;
  modeChanges: ModeChange[];
}

/** The edits that lead from the tree `base` to `tree`. */
export interface TreeEdit extends FileState {
  base: string;
}

/** Edits that were made in a worktree while no task was working there. */
export interface ManualEdit extends TreeEdit {
  /** The highest change ID at that time. It orders the edit among the changes of a shared worktree. */
  afterChangeId: number;
  /** The worktree has been rebuilt, and does not have this edit yet. */
  isMissing?: boolean;
}

/** Where a change is merged. Without `into` and `branch`, the destination is the user's working files. */
export interface MergeDestination {
  /** The key of the worktree that the task was started in. */
  into?: string;
  branch?: string;
}

/** How a change relates to its branch. */
export interface BranchOptions {
  /** The branch was given as `onto`, so it may be checked out, and the task may rewrite it. */
  isExisting?: true;
  /** The commit that a new branch starts from. By default, HEAD. */
  base?: string;
  /** The edits are folded into the job's unpublished commits. */
  isFixup?: true;
}

/** The state of the user's checkout when a worktree was populated. */
export interface ChangeOrigin {
  /** `base` includes all merges from before this time. */
  beganAt: number;
  /** The checkout's branch; empty if HEAD was detached. */
  beganOn?: string;
  /** The checkout's commit, if HEAD was detached. */
  detachedAt?: string;
  /** The starting commit, if the work started without the user's uncommitted changes. */
  commit?: string;
  /** The tree of HEAD without the job's undone changes, if `base` includes uncommitted changes. */
  headTree?: string;
}

/** The destination's trees before and after one merge. */
export interface MergeRecord {
  before: string;
  after: string;
  /** A timestamp that orders merges. */
  at: number;
  /** The first value of `at`, if a resume has merged the change again. */
  firstAt?: number;
  /** The changes to permissions and directories that undo the merge. */
  revertModeChanges?: ModeChange[];
  /** For a branch: its tip before and after the merge. */
  commits?: [string, string];
}

/** What only the worktree can tell about a change. */
export interface ChangeDetails {
  /** Why the user must confirm the change before it lands. */
  holdReason?: string;
  /** Why the change cannot land, and cannot do without its worktree. */
  refusal?: string;
  /** The user's ignored paths that the rules in `tree` no longer ignore. */
  unignoredPaths?: string[];
  /** `tree` without the user's manual edits, if it has any. */
  uneditedTree?: string;
  /** For a branch: the task's own last commit. */
  head?: string;
  /** The commit that the task's own commits started from. */
  headBase?: string;
  /** Set if the task merged or rebased. `mergeHeads` are the further parents of a merge that it has not committed. */
  integration?: { mergeHeads: string[] };
}

/** One attempt's edits. While the attempt works, each snapshot replaces `commit`. */
export interface Change extends TreeEdit, ChangeDetails {
  id: number;
  /** Attempts that go on from each other share a key, which has at most one pending change and one worktree. */
  key: string;
  /** The ID of the task that made the change. */
  attempt: string;
  /** `attempt`, and the tasks of the changes that this one supersedes. All of them show its status. */
  tasks: string[];
  status: ChangeStatus;
  /** A commit of `tree`, whose parent has the tree `base`. */
  commit: string;
  destination: MergeDestination;
  branchOptions?: BranchOptions;
  /** For a branch: the commit messages that agents wrote, by the key of their step if the worktree is shared. */
  messages?: Record<string, string>;
  origin: ChangeOrigin;
  /** The changed paths, relative to the project's root. */
  files: string[];
  /** The value of `tree` before newer files were first merged into the worktree. */
  originalTree?: string;
  /** Set while `tree` may have conflict markers. `note` is the text of `CONFLICT_NOTE_FILE`. */
  conflict?: { paths: string[]; note?: string };
  manualEdits?: ManualEdit[];
  /** Set for the worktree that a workflow's steps share. */
  shared?: {
    /** The IDs of the steps' changes that are in `tree`, including those that had landed before. */
    includedIds: number[];
    /** The change that a resume starts from as a whole, since it cannot be divided into its steps' changes. */
    startId?: number;
    /** The value of `base` before newer files were first merged into the worktree. */
    originalBase?: string;
  };
  /** Changes with the same group were recorded as one edit of a shared worktree, and can only be undone together. */
  group?: string;
  merge?: MergeRecord;
}

const TRANSITIONS_AFTER_LANDING: Partial<Record<ChangeStatus, ChangeStatus[]>> = {
  merged: ["reverted", "undone"],
  branched: ["undone"],
};

export function canTransition(from: ChangeStatus, to: ChangeStatus): boolean {
  return isPendingState(from) ? to !== "reverted" : (TRANSITIONS_AFTER_LANDING[from] ?? []).includes(to);
}

/** Returns the files that the change had before any newer files or manual edits, which are the ones that were checked. */
export function getOwnTree({ originalTree, uneditedTree, tree }: Change): string {
  return originalTree ?? uneditedTree ?? tree;
}

export function hasLanded({ status }: Change): boolean {
  return status === "merged" || status === "branched";
}

/** Returns when `change` was first merged. It may build on any change that was merged before that, whatever their IDs. */
export function getFirstMergeTime({ merge }: Change): number {
  return merge?.firstAt ?? merge?.at ?? 0;
}

export function sortByMergeOrder(changes: Change[]): Change[] {
  return changes.toSorted((first, second) => getFirstMergeTime(first) - getFirstMergeTime(second));
}

/** Returns whether merging `edit` could alter any file, directory or history. */
export function hasEdits(edit: TreeEdit & Partial<Pick<Change, "destination" | "integration">>): boolean {
  return (
    edit.tree !== edit.base ||
    edit.integration !== undefined ||
    listModeOnlyPaths(getLandingModeChanges(edit)).length > 0
  );
}

/** A branch stores neither permissions nor empty directories. */
export function getLandingModeChanges(change: FileState & Partial<Pick<Change, "destination">>): ModeChange[] {
  return change.destination?.branch ? [] : change.modeChanges;
}
