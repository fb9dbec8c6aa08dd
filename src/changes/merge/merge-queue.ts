// Lands changes in batches, each checked as a whole on top of the destination's current files. A failing batch is
// bisected until the change that causes the failure is isolated.
import { type Clock, waitWithTimeout } from "../../base/clock";
import { getErrorMessage } from "../../base/user-error";
import { getOwnTree } from "../change";
import type { MergeApproval, MergeCandidate, MergeRejection, MergeRequest, SubmittedChange } from "./change-merger";

/** How many times a batch that passed is checked again because the user edited files during the check. */
const MAX_RECHECKS = 2;
/** How many times the checks of one change may edit its merged files. More means that they undo each other's edits. */
const MAX_CHECK_EDITS = 4;
/** How long a batch waits for more entries, as a multiple of the duration of the previous batch's checks. */
const BATCH_TIMEOUT_FACTOR = 2;
/** A short delay before a batch closes, since a task that has just ended may be followed by the next item. */
const BATCH_DEBOUNCE_MS = 50;

/** How many worktrees the checks of a batch's deferred entries use at once. */
const MAX_DEFERRED_WORKTREES = 4;

/** The subset of `Worktrees` that the merge queue uses. */
export interface MergeBackend {
  land(changes: SubmittedChange[], request: MergeRequest, approval: MergeApproval): Promise<MergeCandidate>;
  /** `otherKeys` are the changes that `tree` is being checked together with. */
  checkoutMergeCandidate(change: SubmittedChange, tree: string, otherKeys: string[]): Promise<void>;
  rebase(change: SubmittedChange, candidate: MergeCandidate): Promise<SubmittedChange>;
  /** Returns `edit.tree` with the edits that are to land of the check that has just passed there, if it made any. */
  findStableEdits(
    key: string,
    edit: { base: string; tree: string },
    runAgain: (tree: string) => Promise<unknown>,
  ): Promise<string | undefined>;
}

export interface MergeCheck<Command> {
  /** Checks with the same `id` run once per batch. */
  id: string;
  command: Command;
  /** A tree on which it has passed. If it fails there now, it cannot run, and has not become obsolete. */
  passedTree?: string;
  /** It must pass on what lands, and no later step makes it obsolete. */
  isRequired?: boolean;
}

/** The files on which a check runs. */
export interface CheckedCombination {
  tree: string;
  destinationTree: string;
  /** The changes in `tree` that have the check. */
  changes: SubmittedChange[];
  /** The attempts among `changes` that have not passed it by themselves. */
  deferredAttempts: string[];
  /** A failure is blamed on a change, without a further check. */
  isFinal: boolean;
  /** The check has just failed on other files. An earlier pass on these would not show that the changes are at fault. */
  needsFreshRun: boolean;
}

export interface MergeQueueEntry<Command, Failure> {
  change: SubmittedChange;
  signal: AbortSignal;
  checks: MergeCheck<Command>[];
  /** Whether `checks` are known to pass on the current files of `change`. */
  hasCheckPassed: boolean;
  /** `change` has left checks to the queue. It has no ignored files of its own, so any worktree can check it. */
  isDeferred?: boolean;
  /** The checks of the steps that produced `change`. Later steps may have made them obsolete. */
  earlierChecks: MergeCheck<Command>[];
  /** Gives `change` a worktree in which `tree` can be checked out. */
  openWorktree?(tree: string): Promise<void>;
  /** Runs `command` in this entry's worktree. */
  runCheck(command: Command, combination: CheckedCombination): Promise<Failure | undefined>;
}

export type MergeResult<Failure> =
  /** `filesEditedAfterCheck`: files that the user saved after the last check started. */
  | { kind: "landed"; filesEditedAfterCheck: string[] }
  /** A check failed. Unless the failure returned the entry, its worktree now contains the failing merge candidate. */
  | { kind: "broken"; failure: Failure }
  | { kind: "withdrawn" }
  | MergeRejection;

export interface MergeQueueOptions<Command, Failure> {
  backend: MergeBackend;
  clock: Clock;
  destination: MergeRequest;
  /** Returns the checks of the changes that landed after `entries` started, which `entries` have not yet run. */
  getMissedChecks(entries: MergeQueueEntry<Command, Failure>[]): MergeCheck<Command>[];
  /** Returns whether the run itself writes `file` as an output, so that a change to it is not a user's edit. */
  isOutputFile(file: string): boolean;
  /** Returns the attempts that `failure` concerns, if it names them. Their batch then needs no bisection. */
  listReturnedAttempts?(failure: Failure): string[] | undefined;
}

interface PendingEntry<Command, Failure> extends MergeQueueEntry<Command, Failure> {
  resolve(result: MergeResult<Failure>): void;
  hasLanded?: boolean;
}

/** A check, and the entry in whose worktree it runs. A failure is ignored if the check also fails on `baselineTree`. */
interface ScheduledCheck<Command, Failure> {
  check: MergeCheck<Command>;
  entry: PendingEntry<Command, Failure>;
  baselineTree?: string;
  /** The entries that have the check. */
  owners: PendingEntry<Command, Failure>[];
}

/** Why a candidate cannot land as it is: a check fails, or passes and edits its files, as a code generator does. */
type CheckObjection<Failure> = { failure: Failure } | { editedTree: string };

export class MergeQueue<Command, Failure> {
  private readonly pendingEntries: PendingEntry<Command, Failure>[] = [];
  /** IDs of the checks that fail with or without the new changes. */
  private readonly failingBaselineCheckIds = new Set<string>();
  /** Files that have already changed during an earlier check, such as logs. */
  private readonly volatileFiles = new Set<string>();
  private expectedEntryCount = 0;
  private isDraining = false;
  private lastCheckDurationMs = 0;
  private onArrival?: () => void;

  constructor(private readonly options: MergeQueueOptions<Command, Failure>) {}

  /**
   * Registers a running task that will enqueue a change, so that batches wait for it. Returns the unregister function.
   */
  expectEntry(): () => void {
    this.expectedEntryCount++;
    this.onArrival?.();
    return () => {
      this.expectedEntryCount--;
      this.onArrival?.();
    };
  }

  /** Adds `entry` to the queue and resolves with its result. Never rejects. */
  enqueue(entry: MergeQueueEntry<Command, Failure>): Promise<MergeResult<Failure>> {
    return new Promise((resolve) => {
      const pendingEntry = { ...entry, resolve };
      this.pendingEntries.push(pendingEntry);
      entry.signal.addEventListener("abort", () => this.withdrawEntry(pendingEntry), { once: true });
      this.onArrival?.();
      if (!this.isDraining) void this.drainQueue();
    });
  }

  private withdrawEntry(entry: PendingEntry<Command, Failure>): void {
    if (!this.pendingEntries.includes(entry)) return;
    this.pendingEntries.splice(this.pendingEntries.indexOf(entry), 1);
    entry.resolve({ kind: "withdrawn" });
  }

  private async drainQueue(): Promise<void> {
    this.isDraining = true;
    while (this.pendingEntries.length > 0) {
      await this.waitForBatch();
      await this.processBatch(this.pendingEntries.splice(0));
    }
    this.isDraining = false;
  }

  /** Waits a limited time for expected entries, since a check costs the same for one entry as for many. */
  private async waitForBatch(): Promise<void> {
    if (this.lastCheckDurationMs === 0) return;
    const { clock } = this.options;
    let cancelDebounce: (() => void) | undefined;
    const batchComplete = new Promise<void>((resolve) => {
      this.onArrival = () => {
        cancelDebounce?.();
        if (this.pendingEntries.length >= this.expectedEntryCount)
          cancelDebounce = clock.schedule(BATCH_DEBOUNCE_MS, resolve);
      };
      this.onArrival();
    });
    await waitWithTimeout(clock, BATCH_TIMEOUT_FACTOR * this.lastCheckDurationMs, batchComplete);
    this.onArrival = undefined;
    cancelDebounce?.();
  }

  /** With `isKnownToFail`, the batch is split without a check. Returns whether all of it has landed. */
  private async processBatch(batch: PendingEntry<Command, Failure>[], isKnownToFail = false): Promise<boolean> {
    const unresolvedEntries = new Set(batch);
    if (!isKnownToFail || batch.length === 1) {
      const failure = await this.landBatch(unresolvedEntries).catch((error): MergeResult<Failure> => {
        return { kind: "refused", message: getErrorMessage(error) };
      });
      if (!failure) return batch.every(({ hasLanded }) => hasLanded);
      for (const entry of unresolvedEntries.size === 1 ? unresolvedEntries : []) entry.resolve(failure);
      if (unresolvedEntries.size <= 1) return false;
    }
    const failedEntries = [...unresolvedEntries];
    const middleIndex = Math.ceil(failedEntries.length / 2);
    // If the first half lands, the second would be checked on the very files that have failed.
    await this.processBatch(
      failedEntries.slice(middleIndex),
      await this.processBatch(failedEntries.slice(0, middleIndex)),
    );
    return false;
  }

  /**
   * Checks and lands a batch, removing each resolved or requeued entry from `unresolvedEntries`. Returns the failure of
   * the remaining entries, if there are any.
   */
  private async landBatch(
    unresolvedEntries: Set<PendingEntry<Command, Failure>>,
  ): Promise<MergeResult<Failure> | undefined> {
    const { backend, destination } = this.options;
    const resolveEntry = (entry: PendingEntry<Command, Failure>, result: MergeResult<Failure>): void => {
      unresolvedEntries.delete(entry);
      entry.hasLanded = result.kind === "landed";
      entry.resolve(result);
    };
    let checkedCandidate: MergeCandidate | undefined;
    for (let recheckCount = 0, editCount = 0; ;) {
      for (const entry of unresolvedEntries) if (entry.signal.aborted) resolveEntry(entry, { kind: "withdrawn" });
      if (unresolvedEntries.size === 0) return undefined;
      let filesEditedAfterCheck: string[] = [];
      const shouldAccept = (candidate: MergeCandidate, editedFiles: string[]): boolean => {
        if (this.scheduleChecks(candidate, [...unresolvedEntries]).length === 0) return true;
        if (!checkedCandidate || !hasSameChanges(checkedCandidate, candidate)) return false;
        filesEditedAfterCheck = editedFiles.filter((file) => !this.options.isOutputFile(file));
        const areAllVolatile = filesEditedAfterCheck.every((file) => this.volatileFiles.has(file));
        for (const file of filesEditedAfterCheck) this.volatileFiles.add(file);
        return areAllVolatile || recheckCount++ >= MAX_RECHECKS;
      };
      const changes = [...unresolvedEntries].map(({ change }) => change);
      const candidate = await backend.land(changes, destination, { checkedCandidate, shouldAccept });
      const mergedKeys = new Set(candidate.keys);
      for (const entry of unresolvedEntries) {
        const rejection = candidate.rejections.get(entry.change.key);
        if (rejection) resolveEntry(entry, rejection);
        else if (!mergedKeys.has(entry.change.key)) this.requeueEntry(entry, unresolvedEntries);
        else if (candidate.hasLanded) resolveEntry(entry, { kind: "landed", filesEditedAfterCheck });
      }
      if (unresolvedEntries.size === 0) return undefined;

      const objection = await this.runChecks(candidate, [...unresolvedEntries]);
      // The result of an aborted check is meaningless.
      const wasAborted = [...unresolvedEntries].some(({ signal }) => signal.aborted);
      checkedCandidate = wasAborted ? undefined : candidate;
      if (objection === undefined || wasAborted) continue;
      checkedCandidate = undefined;
      const [onlyEntry] = unresolvedEntries.size === 1 ? unresolvedEntries : [];
      const rebaseOnlyEntry = async (tree: string): Promise<void> => {
        if (!onlyEntry) return;
        await onlyEntry.openWorktree?.(tree);
        const { message } = onlyEntry.change;
        onlyEntry.change = { ...(await backend.rebase(onlyEntry.change, { ...candidate, tree })), message };
        onlyEntry.hasCheckPassed = false;
      };
      if ("editedTree" in objection) {
        // A larger batch is bisected, so that the edits become part of the change that needs them.
        if (!onlyEntry || editCount++ >= MAX_CHECK_EDITS)
          return {
            kind: "refused",
            message:
              "Not merged: its checks keep editing the merged files. They undo each other's edits, or their inputs keep changing.",
          };
        await rebaseOnlyEntry(objection.editedTree);
        continue;
      }
      const { failure } = objection;
      const returnedAttempts = new Set(this.options.listReturnedAttempts?.(failure));
      const returnedEntries = [...unresolvedEntries].filter(({ change }) => returnedAttempts.has(change.attempt));
      for (const entry of returnedEntries) resolveEntry(entry, { kind: "broken", failure });
      if (returnedEntries.length > 0) continue;
      await rebaseOnlyEntry(candidate.tree);
      return { kind: "broken", failure };
    }
  }

  private requeueEntry(
    entry: PendingEntry<Command, Failure>,
    unresolvedEntries: Set<PendingEntry<Command, Failure>>,
  ): void {
    unresolvedEntries.delete(entry);
    this.pendingEntries.push(entry);
  }

  /**
   * Returns the checks to run on `candidate`. An entry's checks run in its own worktree, which has its installed
   * packages.
   */
  private scheduleChecks(
    candidate: MergeCandidate,
    batch: PendingEntry<Command, Failure>[],
  ): ScheduledCheck<Command, Failure>[] {
    const mergedKeys = new Set(candidate.keys);
    const entries = batch.filter(({ change }) => mergedKeys.has(change.key));
    const deferredEntries = entries.filter(({ isDeferred }) => isDeferred).slice(0, MAX_DEFERRED_WORKTREES);
    const scheduledChecks = new Map<string, ScheduledCheck<Command, Failure>>();
    const passedCheckIds = new Set<string>();
    const scheduleCheck = (
      check: MergeCheck<Command>,
      owner: PendingEntry<Command, Failure>,
      treeWithoutChanges?: string,
    ): void => {
      const baselineTree = check.isRequired ? undefined : treeWithoutChanges;
      const failsOnBaseline = baselineTree !== undefined && this.failingBaselineCheckIds.has(check.id);
      if (failsOnBaseline || passedCheckIds.has(check.id)) return;
      const entry = (owner.isDeferred && deferredEntries[scheduledChecks.size % deferredEntries.length]) || owner;
      const scheduledCheck = scheduledChecks.getOrInsert(check.id, { check, entry, baselineTree, owners: [] });
      // If several steps share the check, it must pass as soon as one of them requires that.
      if (baselineTree === undefined) scheduledCheck.baselineTree = undefined;
      if (!scheduledCheck.owners.includes(owner)) scheduledCheck.owners.push(owner);
    };
    for (const { checks, hasCheckPassed, change } of entries)
      for (const { id } of hasCheckPassed && change.tree === candidate.tree ? checks : []) passedCheckIds.add(id);
    for (const entry of entries) for (const check of entry.checks) scheduleCheck(check, entry);
    for (const entry of entries) {
      const originalTree = getOwnTree(entry.change);
      for (const check of entry.earlierChecks)
        if (originalTree !== candidate.tree || check.isRequired)
          scheduleCheck(check, entry, check.passedTree === originalTree ? undefined : originalTree);
    }
    for (const check of entries.length > 0 ? this.options.getMissedChecks(entries) : []) {
      const entry = entries[scheduledChecks.size % entries.length];
      if (entry && !scheduledChecks.has(check.id)) scheduleCheck(check, entry, candidate.destinationTree);
    }
    return [...scheduledChecks.values()];
  }

  /** Runs checks concurrently across worktrees and sequentially within each. Returns the first objection. */
  private async runChecks(
    candidate: MergeCandidate,
    batch: PendingEntry<Command, Failure>[],
  ): Promise<CheckObjection<Failure> | undefined> {
    const { clock } = this.options;
    const scheduledChecks = this.scheduleChecks(candidate, batch);
    const startTime = clock.now();
    const objections: CheckObjection<Failure>[] = [];
    const isFinal = batch.length === 1 && !batch[0]?.isDeferred;
    const runEntryChecks = async (entryChecks: ScheduledCheck<Command, Failure>[]): Promise<void> => {
      for (const scheduledCheck of entryChecks) {
        const objection = objections.length === 0 && (await this.runCheck(scheduledCheck, candidate, isFinal));
        if (objection) objections.push(objection);
      }
    };
    // Wait for every check, so that no worktree is still in use when its task receives an error.
    const results = await Promise.allSettled(
      Map.groupBy(scheduledChecks, ({ entry }) => entry)
        .values()
        .map(runEntryChecks),
    );
    this.lastCheckDurationMs = clock.now() - startTime;
    for (const result of results) if (result.status === "rejected") throw result.reason;
    return objections[0];
  }

  private async runCheck(
    { check, entry, baselineTree, owners }: ScheduledCheck<Command, Failure>,
    { tree, keys, destinationTree }: MergeCandidate,
    isFinal: boolean,
  ): Promise<CheckObjection<Failure> | undefined> {
    const { backend } = this.options;
    const changes = owners.map(({ change }) => change);
    const deferredAttempts = owners.flatMap(({ isDeferred, change }) => (isDeferred ? change.attempt : []));
    const runOnTree = async (treeToCheck: string): Promise<Failure | undefined> => {
      await entry.openWorktree?.(treeToCheck);
      await backend.checkoutMergeCandidate(entry.change, treeToCheck, keys);
      return entry.runCheck(check.command, {
        tree: treeToCheck,
        destinationTree,
        changes,
        deferredAttempts,
        isFinal,
        needsFreshRun: treeToCheck !== tree,
      });
    };
    const findEdits = (checkedTree: string): Promise<string | undefined> =>
      backend.findStableEdits(entry.change.key, { base: destinationTree, tree: checkedTree }, runOnTree);
    const failure = await runOnTree(tree);
    if (failure === undefined) {
      const editedTree = await findEdits(tree);
      // If it edits the baseline too, the merge is not the cause, and the edits might overwrite a later step's.
      const isObsolete =
        editedTree && baselineTree && (await runOnTree(baselineTree)) === undefined && (await findEdits(baselineTree));
      return editedTree && !isObsolete ? { editedTree } : undefined;
    }
    if (baselineTree === undefined || entry.signal.aborted) return { failure };
    if ((await runOnTree(baselineTree)) === undefined || entry.signal.aborted) return { failure };
    this.failingBaselineCheckIds.add(check.id);
    return undefined;
  }
}

/** Returns whether both candidates contain the same changes, and nothing else landed between them. */
function hasSameChanges(first: MergeCandidate, second: MergeCandidate): boolean {
  return first.destinationRevision === second.destinationRevision && first.keys.join("\0") === second.keys.join("\0");
}
