import { type Clock, onAbort } from "../base/clock";
import type { Environment } from "../base/environment";
import { terminateTaskProcesses } from "../base/process/termination";
import { UserError } from "../base/user-error";
import { getJobId, INTERRUPTED_OUTCOME, isRunId, type Job } from "../engine/job";
import type { QueueLimits } from "../engine/provider-queue";
import { getTaskState, type Outcome } from "../engine/task";
import { type Budget, describeExceededBudget, ZERO_USAGE } from "../engine/usage";
import type { JobStore } from "../store/job-store";
import type { JobWriter } from "../store/job-writer";
import { type JobRequest, watchRequests } from "../store/requests";
import type { Caller } from "./caller";
import { type JobOrigin, LiveJob, type MessageUsage, type StopReason } from "./live-job";
import { LiveTask, type TaskExecutor, type TaskRequest } from "./live-task";
import { SecretMasker } from "./secret-masker";
import { SlotPool } from "./slot-pool";
import { sendUserMessageToTask } from "./task-message";

const MAX_LISTED_ENDED_JOBS = 20;

export interface Limits extends QueueLimits, Budget {
  timeout: number;
  stall: number;
  quota_wait?: number;
  depth: number;
  tasks: number;
}

/** Manages all jobs that this process runs, with one queue, one budget and one cancel tree. */
export class BackgroundManager {
  readonly slots: SlotPool;
  private readonly jobs = new Map<string, LiveJob>();
  private readonly tasks = new Map<string, LiveTask>();
  private readonly tasksBySession = new Map<string, LiveTask>();
  private readonly messageUsageBySession = new Map<string, MessageUsage>();
  /** Ended jobs whose events are not yet committed, or could not be written. */
  private readonly unsavedJobs = new Map<string, Job>();
  private readonly openListeners: ((job: LiveJob) => void)[] = [];
  /** For each resumed job, a promise that resolves once the leftover processes of its interrupted tasks have ended. */
  private readonly pendingCleanups = new WeakMap<LiveJob, Promise<void>>();
  private stopWatching?: () => void;

  constructor(
    private readonly store: JobStore,
    private readonly clock: Clock,
    readonly getLimits: () => Limits,
    /** The credentials in this environment are masked in the journals. */
    private readonly env: Environment = {},
  ) {
    this.slots = new SlotPool(clock, getLimits);
  }

  onOpen(listener: (job: LiveJob) => void): void {
    this.openListeners.push(listener);
  }

  /**
   * Creates a job, which counts as one task against `limits.tasks`. The caller must end it: a background task with
   * `runStepTask`, a run with `job.end`.
   */
  openJob(prefix: "bg" | "run", title: string, caller: Caller): LiveJob {
    const origin = this.admitJob(caller);
    const parent = { session: caller.session, task: caller.task };
    const header = { title: new SecretMasker(caller.env ?? this.env).mask(title), parent, directory: caller.directory };
    return this.trackJob(this.store.create(prefix, header), origin);
  }

  /** Reopens a run that has ended or was interrupted. Its result is delivered to the new `caller`. */
  resumeJob(id: string, caller: Caller): LiveJob {
    const origin = this.admitJob(caller);
    const writer = this.store.resume(id, { session: caller.session, task: caller.task });
    this.unsavedJobs.delete(id);
    const job = this.trackJob(writer, origin);
    this.pendingCleanups.set(job, endInterruptedProcesses(job.state));
    return job;
  }

  /** Queues one task of `job`, runs it with `executor` and returns its outcome. Never rejects. */
  async runTask(job: LiveJob, request: TaskRequest, executor: TaskExecutor): Promise<Outcome> {
    const id = isRunId(job.id) ? `${job.id}.${job.state.tasks.size + 1}` : job.id;
    const task = new LiveTask(id, job, request, { clock: this.clock, slots: this.slots, limits: this.getLimits() });
    const pendingCleanup = this.pendingCleanups.get(job);
    this.tasks.set(id, task);
    try {
      return await task.run(pendingCleanup ? () => pendingCleanup.then(() => executor(task)) : executor);
    } finally {
      this.tasks.delete(id);
    }
  }

  /** Counts one task that a model requested against `limits.tasks`. Throws a `UserError` if the limit is reached. */
  countTask(messageUsage: MessageUsage): void {
    const limit = this.getLimits().tasks;
    if (messageUsage.taskCount + 1 > limit) {
      throw new UserError(
        `The limit of ${limit} tasks per user message (limits.tasks) is reached. Do the work yourself.`,
      );
    }
    messageUsage.taskCount++;
  }

  /** Reserves a child session for `task` until the returned function is called. */
  reserveSession(session: string, task: LiveTask): () => void {
    const occupyingTask = this.tasksBySession.get(session);
    if (occupyingTask)
      throw new UserError(
        `Session ${session} is in use by ${occupyingTask.id}. Wait for that task, or cancel it first.`,
      );
    this.tasksBySession.set(session, task);
    return () => this.tasksBySession.delete(session);
  }

  /** Ends the processes that an interrupted task left running in a session that is about to be continued. */
  async endSessionProcesses(session: string): Promise<void> {
    const job = this.readJob(getJobId(this.store.resolveId(session)));
    if (job) await endInterruptedProcesses(job);
  }

  getLiveJob(id: string): LiveJob | undefined {
    return this.jobs.get(id);
  }

  /** Returns the running task with this task id or child session id. */
  getLiveTask(id: string): LiveTask | undefined {
    return this.tasks.get(id) ?? this.tasksBySession.get(id);
  }

  getSessionLiveJobs(session: string): LiveJob[] {
    return [...this.jobs.values()].filter((job) => job.origin.caller.session === session);
  }

  /** Returns any job of this project, whichever process runs or ran it. */
  readJob(id: string): Job | undefined {
    return this.jobs.get(id)?.state ?? this.unsavedJobs.get(id) ?? this.store.read(id);
  }

  /** Returns the jobs that a session has started: all running jobs, then the latest ended jobs, newest first. */
  listSessionJobs(session: string): Job[] {
    const ids = [...new Set(this.store.listJobIds(session))];
    // A forked session also lists the running jobs of its source session.
    const liveJobs = new Set([...this.getSessionLiveJobs(session), ...ids.flatMap((id) => this.jobs.get(id) ?? [])]);
    const liveStates = [...liveJobs].map((job) => job.state);
    const otherIds = ids.reverse().filter((id) => !this.jobs.has(id));
    return [...liveStates, ...otherIds.slice(0, MAX_LISTED_ENDED_JOBS).flatMap((id) => this.readJob(id) ?? [])];
  }

  /** Handles `request` immediately if this process runs the job. Otherwise queues it for the owning process. */
  async submitRequest(request: JobRequest): Promise<void> {
    const job = this.jobs.get(getJobId(request.id));
    const task = this.tasks.get(request.id);
    if (!job) await this.store.sendRequest(request);
    else if (request.type === "answer") task?.reply({ allow: request.allow, text: request.text });
    else if (request.type === "message") void (task && sendUserMessageToTask(task, request.text));
    else {
      const cause = request.by ? `Cancelled by ${request.by}.` : "Cancelled on request.";
      (request.id === job.id ? job : task)?.stop({ state: "cancelled", cause });
    }
  }

  /** Resets the per-message limits of a session. Called when the user sends a message. */
  resetMessageUsage(session: string): void {
    this.messageUsageBySession.delete(session);
  }

  /** Stops the jobs that the session's current user message has started. */
  stopCurrentMessageJobs(session: string, reason: StopReason): void {
    const messageUsage = this.messageUsageBySession.get(session);
    for (const job of this.getSessionLiveJobs(session)) if (job.origin.messageUsage === messageUsage) job.stop(reason);
  }

  /** Records all running jobs as interrupted immediately, because the process may exit before they finish stopping. */
  close(): void {
    for (const job of [...this.jobs.values()]) {
      job.stop({ state: "interrupted", cause: INTERRUPTED_OUTCOME.cause });
      job.end(INTERRUPTED_OUTCOME);
    }
  }

  private admitJob(caller: Caller): JobOrigin {
    const parent = caller.task === undefined ? undefined : this.tasks.get(caller.task);
    if (caller.signal.aborted || (caller.task !== undefined && !parent))
      throw new UserError("The call was interrupted.");
    const limits = this.getLimits();
    const depth = (parent?.job.origin.depth ?? 0) + 1;
    if (depth > limits.depth) {
      throw new UserError(`Tasks may nest only ${limits.depth} deep (limits.depth). Do the work yourself.`);
    }
    const messageUsage = parent?.job.origin.messageUsage ?? this.getMessageUsage(caller.session);
    const exceededBudget = describeExceededBudget(limits, messageUsage.usage);
    if (exceededBudget)
      throw new UserError(`Over the configured limits for one user message: ${exceededBudget}. Tell the user.`);
    this.countTask(messageUsage);
    return { caller, messageUsage, depth, chargeParent: parent && ((usage) => parent.recordUsage(usage)) };
  }

  private getMessageUsage(session: string): MessageUsage {
    return this.messageUsageBySession.getOrInsert(session, { taskCount: 0, usage: ZERO_USAGE });
  }

  private trackJob(writer: JobWriter, origin: JobOrigin): LiveJob {
    const job = new LiveJob(this.store, writer, origin, new SecretMasker(origin.caller.env ?? this.env));
    const parent = this.tasks.get(origin.caller.task ?? "");
    const stopListening = onAbort(parent?.signal, () =>
      job.stop({ state: "cancelled", cause: "The task that started it has ended." }),
    );
    this.jobs.set(job.id, job);
    job.onEvent((event) => {
      if (parent && (event.type === "task.activity" || event.type === "task.ended")) {
        parent.setWaitingChild(this.tasks.values().find((task) => isWaitingChildTask(parent, task)));
      }
      if (!job.state.outcome) return;
      stopListening();
      this.jobs.delete(job.id);
      if (job.writeFailure || job.hasUncommittedEvents) {
        this.unsavedJobs.set(job.id, job.state);
        void job.waitForCommit().then(() => job.writeFailure || this.unsavedJobs.delete(job.id));
      }
      this.updateWatcher();
    });
    this.updateWatcher();
    for (const listener of this.openListeners) listener(job);
    return job;
  }

  /** Watches for requests and external events only while a job runs, so that an idle plugin holds no handle. */
  private updateWatcher(): void {
    if (this.jobs.size > 0) {
      this.stopWatching ??= watchRequests(this.store.database, {
        onNotification: () => {
          for (const job of this.jobs.values()) job.applyExternalEvents();
        },
        // Until a resume owns its job, the requests for that job's previous owner have not been deleted.
        isOwnJob: (id) => this.jobs.get(id)?.isOwner ?? false,
        onRequest: (request) => void this.submitRequest(request),
      });
      return;
    }
    this.stopWatching?.();
    this.stopWatching = undefined;
  }
}

/**
 * Ends the leftover processes of the job's interrupted tasks. The dead owner's watcher process has already done so,
 * unless it was killed too.
 */
function endInterruptedProcesses({ tasks }: Job): Promise<void> {
  const interruptedTasks = [...tasks.values()].filter(({ outcome }) => outcome?.state === "interrupted");
  return terminateTaskProcesses(interruptedTasks.map(({ id }) => id));
}

function isWaitingChildTask(parent: LiveTask, { job, state }: LiveTask): boolean {
  return job.origin.caller.task === parent.id && state !== undefined && getTaskState(state) === "waiting";
}
