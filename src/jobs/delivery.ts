// Notifies a parent session of each job result exactly once, at a time that costs it as few model calls as possible.

import { randomUUID } from "node:crypto";
import { Mutex } from "async-mutex";
import type { Clock } from "../base/clock";
import { truncateLines } from "../base/text";
import { getErrorMessage } from "../base/user-error";
import { getJobState, type Job, type JobEvent } from "../engine/job";
import type { Host, SessionNotification } from "../hosts/host";
import type { SessionListener } from "../hosts/plugin";
import type { JobStore } from "../store/job-store";
import type { BackgroundManager } from "./background-manager";
import type { LiveJob, StopReason } from "./live-job";
import { composeNotification, formatJobStatusLine } from "./notification";
import { formatUserReport, isSavedWorkflowRun } from "./user-report";

/** How long a result waits for the rest of its batch before it wakes an idle parent session. */
const BATCH_TIMEOUT_MS = 60_000;
const RETRY_DELAY_MS = { initial: 250, max: 60_000 };

export const USER_INTERRUPT_REASON: StopReason = { state: "cancelled", cause: "The user interrupted the session." };

interface MailboxEntry {
  job: Job;
  /** The number of the parent's turn that launched the job. */
  batch: number;
  /** When the job first had something to report: its result, or that it needs the user. */
  pendingSince?: number;
  /** When a notification for the job was last sent. The host may still be storing that notification. */
  announcedAt?: number;
  /** The number of tool calls that are waiting for this job, and will return its result themselves. */
  readerCount: number;
  pollCount?: number;
  isWaitReported?: boolean;
  /** The user is shown the job's report. */
  showsReport?(): boolean;
  /** The user started the job, so its result waits for no batch and wakes no model. */
  isSlashCommand?: boolean;
}

/** The jobs that one session has yet to be notified of. */
interface Mailbox {
  entries: Map<string, MailboxEntry>;
  batch: number;
  /** Set when the user interrupts the session. Nothing wakes it until the user's next message. */
  isMuted: boolean;
  failureCount: number;
  retryAt: number;
  sendMutex: Mutex;
  cancelTimer?: () => void;
  /** Callbacks of headless runs that wait for the session's next wake. */
  wakeWaiters: ((wasWoken: boolean) => void)[];
}

export class ResultDelivery implements SessionListener {
  private readonly mailboxes = new Map<string, Mailbox>();
  private readonly busySessions = new Set<string>();
  /** For each session, the prefix of its job list that is known to be delivered. */
  private readonly deliveredPrefixes = new Map<string, string[]>();
  /** For each job id, when its result last reached the session that started the job. */
  private readonly deliveryTimes = new Map<string, number>();
  /**
   * Copies of jobs that are pending for a forked session, or for a session after an undo. Their delivery is not
   * journaled.
   */
  private readonly jobCopies = new WeakSet<Job>();
  private readonly messageListeners = new Set<(session: string) => void>();
  private isClosed = false;

  constructor(
    private readonly host: Pick<Host, "notify" | "hasNotification" | "warn">,
    private readonly store: JobStore,
    private readonly manager: BackgroundManager,
    private readonly clock: Clock,
  ) {
    manager.onOpen((job) => this.trackJob(job));
  }

  /** Suppresses notifications for the jobs `ids` while `wait` runs, because a tool call is waiting for those jobs. */
  async withNotificationsPaused<T>(session: string, ids: string[], wait: () => Promise<T>): Promise<T> {
    const entries = ids.flatMap((id) => this.mailboxes.get(session)?.entries.get(id) ?? []);
    for (const entry of entries) entry.readerCount++;
    try {
      return await wait();
    } finally {
      for (const entry of entries) entry.readerCount--;
      this.scheduleWake(session);
    }
  }

  /**
   * Counts a poll of an unfinished job, and returns how long the poll must wait in ms: 0 the first time, then
   * `baseDelayMs`, doubling with each poll.
   */
  recordPoll(session: string, id: string, baseDelayMs: number): number {
    const entry = this.mailboxes.get(session)?.entries.get(id);
    if (!entry) return baseDelayMs;
    entry.pollCount = (entry.pollCount ?? 0) + 1;
    return entry.pollCount === 1 ? 0 : baseDelayMs * 2 ** (entry.pollCount - 2);
  }

  /** Records that the session is receiving the job's state directly, so that it needs no notification. */
  markRead(session: string, job: Job): void {
    const pendingJob = this.mailboxes.get(session)?.entries.get(job.id)?.job;
    if (pendingJob && this.jobCopies.has(pendingJob)) this.markDelivered(session, [pendingJob]);
    else if (job.parent.session === session && !job.delivered) this.markDelivered(session, [job]);
    this.scheduleWake(session);
  }

  /** Shows the report of a job whose result a tool call returns, if it has one for the user. Returns whether it did. */
  async showReport(liveJob: LiveJob): Promise<boolean> {
    if (!hasUserReport(liveJob)) return false;
    const notification = { key: randomUUID(), text: "", label: "", report: formatUserReport(liveJob.state) };
    return this.host.notify(liveJob.origin.caller.session, notification, false).then(
      () => true,
      () => false,
    );
  }

  /** Whether the session that started the job had received its result at `timestamp`. */
  wasDeliveredBy(job: Job, timestamp: number): boolean {
    return job.delivered && (this.deliveryTimes.get(job.id) ?? job.endedAt ?? Infinity) <= timestamp;
  }

  /**
   * Queues a result that the session's history lacks, even if it has already been delivered to this or another session.
   */
  enqueueCopy(session: string, job: Job): void {
    const mailbox = this.getMailbox(session);
    const copy: Job = { ...job, delivered: false, noticeKey: undefined };
    const entry: MailboxEntry = { job: copy, batch: -1, pendingSince: job.outcome && this.clock.now(), readerCount: 0 };
    this.jobCopies.add(copy);
    mailbox.entries.set(job.id, entry);
    const liveJob = this.manager.getLiveJob(job.id);
    liveJob?.onEvent(() => {
      Object.assign(copy, liveJob.state, { delivered: false, noticeKey: undefined });
      if (!copy.outcome) return;
      entry.pendingSince = this.clock.now();
      this.scheduleWake(session);
    });
  }

  /** Ensures that the session is not notified of `job`. */
  cancelDelivery(session: string, job: Job): void {
    this.mailboxes.get(session)?.entries.delete(job.id);
    if (job.parent.session === session && !job.delivered) this.markDelivered(session, [job]);
    this.scheduleWake(session);
  }

  /** Sets whether the session is muted. Nothing wakes a muted session, and the user's next message unmutes it. */
  setMuted(session: string, isMuted: boolean): void {
    const mailbox = this.mailboxes.get(session);
    if (mailbox) mailbox.isMuted = isMuted;
    this.scheduleWake(session);
  }

  /** Calls `listener` for each user message to `session`. Returns the function that unsubscribes. */
  onMessage(session: string, listener: () => void): () => void {
    const onSessionMessage = (promptedSession: string): void => {
      if (promptedSession === session) listener();
    };
    this.messageListeners.add(onSessionMessage);
    return () => this.messageListeners.delete(onSessionMessage);
  }

  async onUserMessage(session: string): Promise<SessionNotification | undefined> {
    for (const onSessionMessage of this.messageListeners) onSessionMessage(session);
    this.onBusy(session);
    this.manager.resetMessageUsage(session);
    this.recoverUndelivered(session);
    const mailbox = this.mailboxes.get(session);
    if (mailbox) mailbox.isMuted = false;
    // The host stores this notification after this method returns, so it counts as delivered only once the host
    // confirms it.
    const notification = await this.runSerialized(
      session,
      async () => (await this.prepareNotification(session))?.notification,
    );
    this.scheduleWake(session);
    return notification;
  }

  onBusy(session: string): void {
    this.busySessions.add(session);
  }

  async beforeNextModelCall(session: string): Promise<void> {
    this.onBusy(session);
    await this.sendNotification(session, false);
  }

  onIdle(session: string): void {
    const mailbox = this.mailboxes.get(session);
    if (this.busySessions.delete(session) && mailbox) mailbox.batch++;
    this.scheduleWake(session);
  }

  onInterrupted(session: string): void {
    this.setMuted(session, true);
    this.manager.stopCurrentMessageJobs(session, USER_INTERRUPT_REASON);
  }

  onDeleted(session: string): void {
    this.mailboxes.get(session)?.entries.clear();
    this.scheduleWake(session);
    for (const job of this.manager.getSessionLiveJobs(session))
      job.stop({ state: "cancelled", cause: "Its session was deleted." });
    this.manager.getLiveTask(session)?.stop({ state: "cancelled", cause: "Its session was deleted." });
    this.manager.resetMessageUsage(session);
    this.busySessions.delete(session);
    this.deliveredPrefixes.delete(session);
  }

  getCompactionContext(session: string): string | undefined {
    const jobs = this.warnOnStoreError(() => this.manager.listSessionJobs(session)) ?? [];
    if (jobs.length === 0) return undefined;
    const heading =
      "This session's background work. Results still to come arrive by themselves; background_output rereads any:";
    return [heading, ...truncateLines(jobs.map(formatJobStatusLine))].join("\n");
  }

  waitForNotification(session: string): Promise<boolean> {
    const wakePromise = new Promise<boolean>((resolve) => this.getMailbox(session).wakeWaiters.push(resolve));
    this.onIdle(session);
    return wakePromise;
  }

  hasPendingResult(session: string): boolean {
    const mailbox = this.mailboxes.get(session);
    return mailbox !== undefined && mailbox.entries.size > 0 && !mailbox.isMuted && !this.isClosed;
  }

  hasPendingDeliveries(): boolean {
    const mailboxes = [...this.mailboxes.values()];
    return mailboxes.some(({ isMuted, entries }) => !isMuted || entries.values().some(({ job }) => !job.outcome));
  }

  /** Stops delivering. Undelivered results stay in the journal, for the next process to deliver. */
  close(): void {
    this.isClosed = true;
    for (const session of [...this.mailboxes.keys()]) this.scheduleWake(session);
  }

  private trackJob(liveJob: LiveJob): void {
    const { session, background, isSlashCommand } = liveJob.origin.caller;
    const mailbox = this.getMailbox(session);
    const entry: MailboxEntry = {
      job: liveJob.state,
      batch: mailbox.batch,
      readerCount: 0,
      isSlashCommand,
      showsReport: () => hasUserReport(liveJob),
    };
    mailbox.entries.set(liveJob.id, entry);
    // A slash command starts work without a message.
    mailbox.isMuted = false;
    liveJob.onEvent((event) => {
      if (liveJob.state.outcome) entry.pendingSince = this.clock.now();
      else if (isWaitingEvent(event) && isWaitNew(entry, event)) entry.pendingSince ??= this.clock.now();
      else return;
      // A foreground caller cannot be woken: the call that started the job returns its result.
      if (!background && liveJob.state.outcome && liveJob.origin.caller.task) mailbox.entries.delete(liveJob.id);
      this.scheduleWake(session);
    });
  }

  /** Queues the results that an earlier process did not deliver before it exited. */
  private recoverUndelivered(session: string): void {
    const ids = this.warnOnStoreError(() => this.store.listJobIds(session)) ?? [];
    const prefix = this.deliveredPrefixes.get(session) ?? [];
    // Pruning removes entries from the list.
    let deliveredCount = prefix.every((id, index) => id === ids[index]) ? prefix.length : 0;
    const startIndex = deliveredCount;
    ids.slice(startIndex).forEach((id, index) => {
      if (this.mailboxes.get(session)?.entries.has(id)) return;
      const job = this.warnOnStoreError(() => this.manager.readJob(id));
      if (!job || job.delivered || job.parent.session !== session) {
        if (startIndex + index === deliveredCount) deliveredCount++;
      } else if (job.outcome) {
        this.getMailbox(session).entries.set(id, {
          job,
          batch: -1,
          pendingSince: this.clock.now(),
          readerCount: 0,
          showsReport: () => isSavedWorkflowRun(job),
        });
      }
    });
    if (deliveredCount > 0) this.deliveredPrefixes.set(session, ids.slice(0, deliveredCount));
  }

  /** Resets the mailbox's single wake timer, or deletes the mailbox if it is empty. */
  private scheduleWake(session: string): void {
    const mailbox = this.mailboxes.get(session);
    if (!mailbox) return;
    mailbox.cancelTimer?.();
    const isInactive = this.isClosed || mailbox.isMuted || mailbox.entries.size === 0;
    if (isInactive) for (const resolve of mailbox.wakeWaiters.splice(0)) resolve(false);
    if (mailbox.entries.size === 0) this.mailboxes.delete(session);
    const wakeAt = this.getWakeTime(session);
    if (wakeAt === undefined) return;
    mailbox.cancelTimer = this.clock.schedule(
      Math.max(0, wakeAt - this.clock.now()),
      () => void this.sendNotification(session, true),
    );
  }

  private getWakeTime(session: string): number | undefined {
    const mailbox = this.mailboxes.get(session);
    if (!mailbox || this.isClosed || mailbox.isMuted) return undefined;
    // A busy session is normally notified at its next step. It still gets a timeout, because its idle event may be
    // lost.
    const isBusy = this.busySessions.has(session);
    const entries = [...mailbox.entries.values()];
    const unfinishedBatches = new Set(
      entries.filter(({ job, isSlashCommand }) => !job.outcome && !isSlashCommand).map(({ batch }) => batch),
    );
    let earliest = Infinity;
    for (const { batch, isSlashCommand, pendingSince = 0, announcedAt = pendingSince } of entries.filter(
      hasPendingUpdate,
    )) {
      const wakeAt = isBusy
        ? announcedAt + BATCH_TIMEOUT_MS
        : pendingSince + (!isSlashCommand && unfinishedBatches.has(batch) ? BATCH_TIMEOUT_MS : 0);
      earliest = Math.min(earliest, wakeAt);
    }
    return earliest === Infinity ? undefined : Math.max(earliest, mailbox.retryAt);
  }

  private async sendNotification(session: string, shouldWake: boolean): Promise<void> {
    await this.runSerialized(session, async (mailbox) => {
      const shouldSend = (): boolean => !shouldWake || (this.getWakeTime(session) ?? Infinity) <= this.clock.now() + 1;
      const prepared = await this.prepareNotification(session, shouldSend);
      if (!prepared) return;
      const { notification, needsNoAnswer } = prepared;
      const startsTurn = shouldWake && !needsNoAnswer;
      await this.host.notify(session, { ...notification, needsNoAnswer }, startsTurn);
      mailbox.failureCount = 0;
      if (startsTurn) for (const resolve of mailbox.wakeWaiters.splice(0)) resolve(true);
      this.markDelivered(session, prepared.jobs);
    });
    this.scheduleWake(session);
  }

  /**
   * Composes the next notification and syncs its key and results to disk before it is sent. Omits results that an earlier notification
   * already delivered.
   */
  private async prepareNotification(
    session: string,
    shouldSend = (): boolean => true,
  ): Promise<{ notification: SessionNotification; jobs: Job[]; needsNoAnswer: boolean } | undefined> {
    const getEntries = (): MailboxEntry[] => [...(this.mailboxes.get(session)?.entries.values() ?? [])];
    const selectJobs = (predicate: (entry: MailboxEntry) => unknown): Job[] =>
      getEntries().flatMap((entry) => (predicate(entry) ? [entry.job] : []));
    for (const key of new Set(getEntries().map(({ job }) => job.noticeKey))) {
      if (key && (await this.host.hasNotification(session, key)))
        this.markDelivered(
          session,
          selectJobs(({ job }) => job.noticeKey === key),
        );
    }
    const jobsToReport = selectJobs(hasPendingUpdate);
    if (jobsToReport.length === 0 || this.isClosed || !shouldSend()) return undefined;
    const key = randomUUID();
    const endedJobs = jobsToReport.filter((job) => job.outcome);
    for (const job of endedJobs) {
      job.noticeKey = key;
      this.appendToJournal(job, { type: "job.announcing", key, resumes: job.resumes });
    }
    await this.store.sync(endedJobs).catch((error) => this.reportStoreError(error));
    // A tool call or the user may have intervened during the sync. The key is then never sent.
    const currentJobs = selectJobs(hasPendingUpdate);
    const hasChanged =
      currentJobs.length === 0 ||
      new Set(currentJobs.filter((job) => job.outcome)).symmetricDifference(new Set(endedJobs)).size > 0;
    if (hasChanged || this.isClosed || !shouldSend()) return this.prepareNotification(session, shouldSend);
    const pendingEntries = getEntries().filter(hasPendingUpdate);
    const shownJobs = pendingEntries.flatMap(({ job, showsReport }) => (showsReport?.() ? job : []));
    for (const entry of getEntries()) {
      if (!entry.job.outcome) markWaitReported(entry);
      else if (entry.job.noticeKey === key) entry.announcedAt = this.clock.now();
    }
    return {
      notification: composeNotification(
        key,
        endedJobs,
        selectJobs(({ job }) => !job.outcome),
        shownJobs,
      ),
      jobs: endedJobs,
      needsNoAnswer: pendingEntries.every(({ isSlashCommand }) => isSlashCommand),
    };
  }

  private markDelivered(session: string, jobs: Job[]): void {
    const entries = this.mailboxes.get(session)?.entries;
    for (const job of jobs) {
      const entry = entries?.get(job.id);
      if (!job.outcome) {
        if (entry) markWaitReported(entry);
        continue;
      }
      // The run may have been resumed in the meantime, in which case its next result is still pending.
      if (entry && entry.job.resumes > job.resumes) continue;
      entries?.delete(job.id);
      job.delivered = true;
      if (job.parent.session === session) this.deliveryTimes.set(job.id, this.clock.now());
      this.appendToJournal(job, { type: "job.delivered", resumes: job.resumes });
    }
  }

  private appendToJournal(job: Job, event: JobEvent): void {
    if (!this.jobCopies.has(job)) this.store.appendEvent(job.id, event).catch((error) => this.reportStoreError(error));
  }

  /** Runs one host operation at a time for each session. A failure sets `retryAt` with exponential backoff. */
  private runSerialized<T>(session: string, operation: (mailbox: Mailbox) => Promise<T>): Promise<T | undefined> {
    const mailbox = this.mailboxes.get(session);
    if (!mailbox) return Promise.resolve(undefined);
    return mailbox.sendMutex.runExclusive(async () => {
      try {
        return await operation(mailbox);
      } catch (error) {
        mailbox.retryAt =
          this.clock.now() + Math.min(RETRY_DELAY_MS.max, RETRY_DELAY_MS.initial * 2 ** mailbox.failureCount++);
        if (mailbox.failureCount === 5)
          this.host.warn(`Background results cannot be delivered yet: ${getErrorMessage(error)}`);
        return undefined;
      }
    });
  }

  private getMailbox(session: string): Mailbox {
    return this.mailboxes.getOrInsertComputed(session, () => ({
      entries: new Map<string, MailboxEntry>(),
      batch: 0,
      isMuted: false,
      failureCount: 0,
      retryAt: 0,
      sendMutex: new Mutex(),
      wakeWaiters: [],
    }));
  }

  /** Turns a store error into a warning, so that a failing disk does not also prevent the notification. */
  private warnOnStoreError<T>(operation: () => T): T | undefined {
    try {
      return operation();
    } catch (error) {
      this.reportStoreError(error);
      return undefined;
    }
  }

  private reportStoreError(error: unknown): void {
    this.host.warn(this.store.describeWriteFailure(error));
  }
}

/** Without a user, only what the model says is printed, and a coordinator's results are for the coordinator. */
function hasUserReport({ state, origin: { caller } }: LiveJob): boolean {
  return caller.attended && caller.background && !caller.task && (caller.isSlashCommand || isSavedWorkflowRun(state));
}

/** A wake costs a model call, so it is made for a job's first wait only. Showing the user each approval costs none. */
function isWaitNew({ isWaitReported, isSlashCommand }: MailboxEntry, event: JobEvent): boolean {
  const isApproval =
    event.type === "task.activity" && event.activity.state === "waiting" && event.activity.on === "approval";
  return !isWaitReported || (isSlashCommand === true && isApproval);
}

function isWaitingEvent(event: JobEvent): boolean {
  return event.type === "task.activity" && event.activity.state === "waiting";
}

function hasPendingUpdate({ job, pendingSince, readerCount }: MailboxEntry): boolean {
  return (
    pendingSince !== undefined && readerCount === 0 && (job.outcome !== undefined || getJobState(job) === "waiting")
  );
}

function markWaitReported(entry: MailboxEntry): void {
  if (getJobState(entry.job) !== "waiting") return;
  entry.isWaitReported = true;
  entry.pendingSince = undefined;
}
