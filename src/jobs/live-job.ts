import { join } from "node:path";
import { createJobEndEvents, type Job, type JobEvent } from "../engine/job";
import type { Outcome } from "../engine/task";
import type { Usage } from "../engine/usage";
import { STORED_OUTPUT_DIRECTORY } from "../store/events";
import type { JobStore } from "../store/job-store";
import type { JobWriter } from "../store/job-writer";
import { OutputWriter } from "../store/output-writer";
import type { Caller } from "./caller";
import { toJournalEvent } from "./journal-event";
import type { SecretMasker } from "./secret-masker";

/** Why work is being ended early. It is the `reason` of every job's and task's abort signal. */
export interface StopReason extends Pick<Outcome, "isDeclined"> {
  state: Exclude<Outcome["state"], "completed">;
  cause: string;
}

/** The task count and usage caused by one user message, including nested jobs. `limits` apply to these totals. */
export interface MessageUsage {
  taskCount: number;
  usage: Usage;
}

export interface JobOrigin {
  caller: Caller;
  messageUsage: MessageUsage;
  /** The nesting depth: 1 for a job that a root session requested. */
  depth: number;
  /** Adds a nested job's usage to the task that requested it. */
  chargeParent?(usage: Usage): void;
}

/** A job that this process is running and writing. */
export class LiveJob {
  readonly id: string;
  readonly state: Job;
  /** The directory for the job's own files. */
  readonly directory: string;
  readonly signal: AbortSignal;
  /** Resolves when the job ends. Never rejects. */
  readonly done: Promise<Job>;
  readonly outputs: OutputWriter;
  private readonly controller = new AbortController();
  private readonly listeners = new Set<(event: JobEvent) => void>();
  private readonly stopListeners = new Set<() => void>();

  constructor(
    private readonly store: JobStore,
    private readonly writer: JobWriter,
    readonly origin: JobOrigin,
    readonly secrets: SecretMasker,
  ) {
    this.id = writer.job.id;
    this.state = writer.job;
    this.directory = store.getJobDirectory(this.id);
    this.outputs = new OutputWriter(join(this.directory, STORED_OUTPUT_DIRECTORY), secrets);
    this.signal = this.controller.signal;
    this.done = new Promise((resolve) => this.onEvent(() => this.state.outcome && resolve(this.state)));
    writer.onFailure = (cause) => this.stop({ state: "failed", cause });
  }

  /** The error message of the first failed write. From then on, the job exists only in memory. */
  get writeFailure(): string | undefined {
    return this.writer.failure;
  }

  /** False while the job's start waits for another process's write lock. */
  get isOwner(): boolean {
    return this.writer.isOwner;
  }

  /**
   * Applies and journals an event. Never throws: if the write fails, the job is stopped and its result so far is still
   * delivered.
   */
  record(rawEvent: JobEvent): void {
    if (this.state.outcome) return;
    const event = this.tryStoreOutputs(rawEvent) ?? this.secrets.maskFreeText(rawEvent);
    // A stop listener that reacted to a failed write may have ended the job.
    if (this.state.outcome) return;
    this.writer.append(event);
    if (this.state.outcome) this.writer.release();
    for (const listener of this.listeners) listener(event);
  }

  /** Whether recorded events are waiting for another process's write lock. */
  get hasUncommittedEvents(): boolean {
    return this.store.database.hasQueuedWrites;
  }

  /** Resolves once every recorded event has been committed, or the job has been stopped because one could not be. */
  waitForCommit(): Promise<void> {
    return this.store.database.waitForCommit();
  }

  applyExternalEvents(): void {
    this.writer.applyExternalEvents();
  }

  /** Calls `listener` after each event is applied. Returns the function that unsubscribes. */
  onEvent(listener: (event: JobEvent) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Like listening to `signal`, but takes constant time for any number of listeners. */
  onStop(listener: () => void): () => void {
    if (this.signal.aborted) listener();
    this.stopListeners.add(listener);
    return () => this.stopListeners.delete(listener);
  }

  /** Stops every task. The code that drives the job must then call `end`. */
  stop(reason: StopReason): void {
    this.controller.abort(reason);
    for (const listener of this.stopListeners) listener();
  }

  end(outcome: Outcome): void {
    for (const event of createJobEndEvents(this.state, outcome)) this.record(event);
  }

  private tryStoreOutputs(event: JobEvent): JobEvent | undefined {
    try {
      return this.writeFailure ? undefined : toJournalEvent(event, this.outputs, this.secrets);
    } catch (error) {
      this.writer.fail(error);
      return undefined;
    }
  }
}
