// Keeps background jobs consistent with their session's history: undo, redo, fork and stop.
import { relative, resolve } from "node:path";
import type { App } from "../app/app";
import { formatCount, toSingleLine } from "../base/text";
import { getErrorMessage } from "../base/user-error";
import type { Job } from "../engine/job";
import type { ForkSource, HistoryListener } from "../hosts/plugin";
import { USER_INTERRUPT_REASON } from "../jobs/delivery";
import { type FileEdit, getJobStartTime } from "../jobs/edit-history";
import type { StopReason } from "../jobs/live-job";

const JOB_ID_PATTERN = /\b(bg|run)_[0-9a-z]{8}\b/g;
const UNDO_STOP_REASON: StopReason = { state: "cancelled", cause: "The user undid the message that started it." };

/** The effects of an undo, which a redo reverses. */
interface UndoRecord {
  /** Jobs that the undone messages started, and whose results were not delivered before the undo. */
  withdrawnJobs: Job[];
  /** Jobs that started earlier, and whose results were delivered in the undone messages. */
  redeliveredJobs: Job[];
  /** Oldest first. */
  edits: FileEdit[];
}

export class SessionHistoryHandler implements HistoryListener {
  private readonly undoRecords = new Map<string, UndoRecord>();

  constructor(private readonly app: App) {}

  async onUndo(session: string, { since, files }: { since: number; files: boolean }): Promise<void> {
    const { store, manager, delivery, edits, host } = this.app;
    const undeliveredIds = new Set(this.reverseUndo(session)?.withdrawnJobs.map(({ id }) => id));
    const isUndone = (job: Job): boolean => getJobStartTime(job) >= since;
    // A notification that starts a turn would make the host delete the undone messages permanently.
    delivery.setMuted(session, true);
    const runningJobs = manager.getSessionLiveJobs(session).filter(({ state }) => isUndone(state));
    for (const job of runningJobs) job.stop(UNDO_STOP_REASON);
    await Promise.all(runningJobs.map((job) => job.done));
    const { undone, skippedPaths } = files ? edits.undo(session, since) : { undone: [], skippedPaths: [] };
    if (skippedPaths.length > 0)
      host.warn(`Not undone, as they have changed since: ${toSingleLine(skippedPaths.join(", "), 400)}`);

    const jobs = this.readJobs(store.listJobIds(session));
    const undoneJobs = jobs.filter(isUndone);
    // A fork does not undo the jobs of the session that it was copied from.
    const ownJobs = undoneJobs.filter(({ parent }) => parent.session === session);
    const isUndelivered = (job: Job): boolean => !job.delivered || undeliveredIds.has(job.id);
    const undoRecord: UndoRecord = {
      withdrawnJobs: undoneJobs.filter(isUndelivered),
      redeliveredJobs: jobs.filter(
        (job) => !isUndone(job) && !isUndelivered(job) && !delivery.wasDeliveredBy(job, since),
      ),
      edits: undone,
    };
    this.undoRecords.set(session, undoRecord);
    for (const job of undoneJobs) delivery.cancelDelivery(session, job);
    for (const job of undoRecord.redeliveredJobs) delivery.enqueueCopy(session, job);
    delivery.setMuted(session, true);
    if (!files) return;
    undoRecord.edits.unshift(...(await this.revertMerges(ownJobs, since)));
    await this.reportCommandWrites(ownJobs, [...skippedPaths, ...undoRecord.edits.map(({ path }) => path)]);
  }

  onRedo(session: string): void {
    this.reverseUndo(session);
    this.app.delivery.setMuted(session, false);
  }

  onUndoCommitted(session: string): void {
    this.app.edits.remove(this.undoRecords.get(session)?.edits ?? []);
    this.undoRecords.delete(session);
  }

  onFork(session: string, source: ForkSource, forkTime: number): void {
    const { store, manager, delivery } = this.app;
    const ids =
      "session" in source ? store.listJobIds(source.session) : (source.transcript.match(JOB_ID_PATTERN) ?? []);
    for (const job of this.readJobs(ids).filter(({ openedAt, parent }) => openedAt <= forkTime && !parent.task)) {
      store.addToSession(session, job.id).catch((error) => this.app.host.warn(store.describeWriteFailure(error)));
      // No event is emitted here when another process's job ends. The fork can still list and read that job.
      const canFollow = job.outcome !== undefined || manager.getLiveJob(job.id) !== undefined;
      if (canFollow && !delivery.wasDeliveredBy(job, forkTime)) delivery.enqueueCopy(session, job);
    }
  }

  onIdleAbort(session: string): void {
    const runningJobs = this.app.manager.getSessionLiveJobs(session);
    if (runningJobs.length > 0) this.app.delivery.setMuted(session, true);
    for (const job of runningJobs) job.stop(USER_INTERRUPT_REASON);
  }

  /** Names the files that the commands of `jobs` may have written, except `handledPaths`. */
  private async reportCommandWrites(jobs: Job[], handledPaths: string[]): Promise<void> {
    const { edits, host, directories } = this.app;
    const commandJobs = jobs.filter((job) => edits.hasRunCommands(job));
    if (commandJobs.length === 0) return;
    const { listFilesChangedDuring } = await import("./command-writes");
    const paths = (await listFilesChangedDuring(directories.project, commandJobs))
      .filter((path) => !handledPaths.includes(path))
      .map((path) => relative(directories.project, path));
    if (paths.length === 0) return;
    host.warn(
      `Not undone: ${formatCount(paths.length, "file")} that you or a command of ${commandJobs.map(({ id }) => id).join(", ")} ` +
        `changed while it ran: ${toSingleLine(paths.join(", "), 400)}`,
    );
  }

  /** Reverts the changes that `jobs` merged into the checkout, and returns them as edits. */
  private async revertMerges(jobs: Job[], since: number): Promise<FileEdit[]> {
    const { app } = this;
    const merges = jobs
      .flatMap((job) => [...job.tasks.values()].map((task) => ({ job, task })))
      .filter(
        ({ task: { worktree, endedAt = 0 } }) => worktree?.state === "merged" && !worktree.into && endedAt >= since,
      )
      .sort((first, second) => (second.task.endedAt ?? 0) - (first.task.endedAt ?? 0));
    const revertedEdits: FileEdit[] = [];
    for (const { job, task } of merges) {
      const { revertWork } = await import("./held-work");
      const paths = task.worktree?.files.map((file) => resolve(app.directories.project, file)) ?? [];
      try {
        const edits = await app.edits.recordExternalUndo(paths, () => revertWork(app, { job, task }));
        // After a redo these are plain edits, since a merge can be reverted only once.
        revertedEdits.unshift(
          ...edits.map((edit) => ({
            ...edit,
            session: job.parent.session,
            jobId: job.id,
            startedAt: getJobStartTime(job),
          })),
        );
      } catch (error) {
        app.host.warn(`What ${task.id} merged is not undone: ${getErrorMessage(error)}`);
      }
    }
    for (const edit of revertedEdits) app.edits.add(edit);
    return revertedEdits;
  }

  /** Restores the state from before the session's undo. A cancelled job stays cancelled, and is reported as such. */
  private reverseUndo(session: string): UndoRecord | undefined {
    const { delivery, edits, manager } = this.app;
    const undoRecord = this.undoRecords.get(session);
    if (!undoRecord) return undefined;
    this.undoRecords.delete(session);
    for (const job of undoRecord.redeliveredJobs) delivery.cancelDelivery(session, job);
    for (const job of undoRecord.withdrawnJobs) delivery.enqueueCopy(session, manager.readJob(job.id) ?? job);
    edits.redo(undoRecord.edits);
    return undoRecord;
  }

  private readJobs(ids: string[]): Job[] {
    return [...new Set(ids)].flatMap((id) => this.app.manager.readJob(id) ?? []);
  }
}
