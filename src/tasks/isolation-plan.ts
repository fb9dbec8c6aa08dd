import type { BranchOptions, Change, ManualEdit } from "../changes/change";
import type { TaskChanges } from "../changes/change-diff";
import type { OpenedWorktree } from "../changes/worktrees";
import type { Outcome, WorktreeStatus } from "../engine/task";
import type { Verifier } from "./checks/verifier";
import type { MergeQueueMap } from "./merge-checks";

export type LandMode = "merge" | "hold" | "branch";

export interface IsolationPlan<R extends Outcome> {
  /** Identifies the work. Opening the same key again restores its changes. */
  key: string;
  /** The key of the task whose session this task continues. That task's directory is reused if possible. */
  predecessorKey?: string;
  /** See `OpenWorktreeOptions`. */
  isShared?: boolean;
  baseChange?: Change;
  manualEdits?: ManualEdit[];
  /** The shared worktree that the change merges into also gets all ignored files that the task wrote. */
  sharesIgnoredFiles?: boolean;
  hasVerify?: boolean;
  /** A `candidate` waits until one is picked. */
  land: LandMode | "discard" | "candidate";
  /** The branch to start from. Unless the changes are discarded, they are committed to it. */
  branch?: string;
  branchOptions?: BranchOptions;
  /** Returns the subject of the branch commit, unless the agent has written a message. Defaults to the task's title. */
  getCommitSubject?(result: Outcome): string | undefined;
  /** A pooled worktree is reused after its release, and may be a different directory on each open. */
  isPooled?: boolean;
  /** For a session that moves between worktrees with its task: the roots that it has used. */
  previousRoots?: string[];
  perform(openedWorktree: OpenedWorktree): Promise<R>;
  /** Sends `feedback` on changes that did not land back to the agent. Without it, the task fails instead. */
  repair?(feedback: string): Promise<R>;
  maxRepairAttempts?: number;
  checks?: IsolationChecks;
  deferral?: CheckDeferral<R>;
}

export interface IsolationChecks {
  queues: MergeQueueMap;
  verifier: Verifier;
}

/** How an item leaves the checks that it shares with its siblings to the merge queue. */
export interface CheckDeferral<R> {
  /** Calls `enqueue` when the siblings are ready too. The task holds no slot until that has settled. */
  waitForSiblings<T>(enqueue: () => Promise<T>): Promise<T>;
  /** Verifies `result` by itself after all. `notice` precedes the agent's next message. */
  verifyAlone(result: Outcome, notice: string): Promise<R>;
}

/** The final state of the changes, and the task's result, which a failed merge may have overridden. */
export interface WorktreeOutcome<R> {
  result: R;
  /** Undefined if the change has landed. */
  state?: "held" | "kept" | "passed-over" | "discarded";
  reason?: string;
  /** The conflict that the worktree has. */
  conflictLocations?: string;
}

export interface IsolatedResult<R> {
  result: R;
  worktree: WorktreeStatus;
  /** Undefined if no file's contents changed. */
  readPatch?: TaskChanges["readPatch"];
}

/** Returns the roots of the worktrees that a session has used, once it works in `root`. */
export function appendRoot(previousRoots: string[], root: string): string[] {
  return previousRoots.at(-1) === root ? previousRoots : [...previousRoots, root];
}
