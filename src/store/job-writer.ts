import { UserError } from "../base/user-error";
import { applyJobEvent, type Job, type JobEvent } from "../engine/job";
import { createWriteError } from "./connection";
import type { ProjectDatabase } from "./database";
import { getJobLeaseName, insertEvent, readEvents, saveSummary } from "./events";
import { Lease } from "./leases";

/**
 * Writes the events of a job that this process owns. No method throws or waits: `job` changes at once, and the write
 * is queued if another process holds the lock.
 */
export class JobWriter {
  /** The error message of the first failed write. From then on, the job exists only in memory. */
  failure?: string;
  onFailure?: (message: string) => void;
  /** Whether the transaction of `acquire` has been committed. */
  isOwner = false;
  private readonly lease: Lease;

  /** `job` holds the stored events up to `sequence`. */
  constructor(
    private readonly database: ProjectDatabase,
    readonly job: Job,
    private sequence: number,
    private readonly now: () => number,
  ) {
    this.lease = new Lease(database, getJobLeaseName(job.id));
  }

  /** Takes the job's lease, runs `prepare` and appends `event`, in one transaction. */
  acquire(event: JobEvent, at: number, prepare: () => void): void {
    const { database, job } = this;
    applyJobEvent(job, event, at);
    const acquireJob = (): void => {
      if (!this.lease.tryAcquire()) throw createStillRunningError(job.id);
      prepare();
      this.insertEvent(event, at);
      database.notifyOnCommit();
    };
    const onCommit = (): void => {
      this.isOwner = true;
    };
    database.submit(acquireJob, onCommit, (error) => this.fail(error));
  }

  append(event: JobEvent): void {
    const at = this.now();
    applyJobEvent(this.job, event, at);
    this.submit(() => this.insertEvent(event, at));
  }

  /** Applies the events that `appendJobEvent` has added since this writer's last event. */
  applyExternalEvents(): void {
    try {
      if (this.isOwner) this.readExternalEvents();
    } catch (error) {
      this.fail(error);
    }
  }

  release(): void {
    if (this.job.outcome) this.submit(() => saveSummary(this.database, this.job));
    void this.lease.release();
  }

  fail(error: unknown): void {
    if (this.failure) return;
    this.failure = createWriteError(this.database.directory, error).message;
    this.onFailure?.(this.failure);
  }

  private submit(action: () => void): void {
    if (this.failure) return;
    const writeAsOwner = (): void => {
      // An earlier write in the queue may have failed, and a journal must have no gap.
      if (this.failure) return;
      if (!this.lease.isAcquired()) throw new Error(`${this.job.id} was deleted from it`);
      action();
    };
    this.database.submit(
      writeAsOwner,
      () => {},
      (error) => this.fail(error),
    );
  }

  private insertEvent(event: JobEvent, at: number): void {
    // The number is taken if `appendJobEvent` has added an event. Imported events have negative numbers.
    while (!insertEvent(this.database, this.job.id, event, at, Math.max(this.sequence, 0) + 1))
      this.readExternalEvents();
    this.sequence = Math.max(this.sequence, 0) + 1;
  }

  private readExternalEvents(): void {
    for (const { sequence, at, event } of readEvents(this.database, this.job.id, this.sequence)) {
      if (event.type === "job.resumed") throw new UserError(`Another process has resumed ${this.job.id}.`);
      // These events record the interruption of the previous owner, which `job` already holds.
      if (event.type !== "task.ended" && event.type !== "job.ended") applyJobEvent(this.job, event, at);
      this.sequence = sequence;
    }
  }
}

export function createStillRunningError(id: string): UserError {
  return new UserError(`${id} is still running. Wait for it, or cancel it first.`);
}
