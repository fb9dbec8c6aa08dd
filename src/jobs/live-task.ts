import { type Clock, Countdown, onAbort, waitWithTimeout } from "../base/clock";
import { TaskProcesses } from "../base/process/task-processes";
import { getErrorMessage } from "../base/user-error";
import { EMPTY_OUTPUT, type Output, pickOutputFields } from "../engine/output";
import { NO_PROVIDER } from "../engine/provider-queue";
import type { Activity, Outcome, Task, TaskHeader, TaskNote } from "../engine/task";
import { addUsage, type Budget, describeExceededBudget, divideUsage, type Usage } from "../engine/usage";
import type { PermissionRule } from "../formats/permissions/rules";
import type { PromptReply } from "../hosts/host";
import type { LiveJob, StopReason } from "./live-job";
import type { SlotPool } from "./slot-pool";

/** How long a stopped executor has to return its partial output, before the task ends without it. */
const STOP_GRACE_PERIOD_MS = 20_000;
/** How long a cancel call waits, so that its response can include the partial output. */
export const CANCEL_TIMEOUT_MS = STOP_GRACE_PERIOD_MS + 5_000;

export interface TaskRequest extends TaskHeader {
  /** The queue's lane: the first model's provider, or NO_PROVIDER. */
  provider: string;
  /** In seconds, excluding time spent queued or waiting for the user. Defaults to `limits.timeout`. */
  timeout?: number;
  /** Returns a message once the task's own budget is exhausted, and undefined until then. */
  describeExceededBudget?(): string | undefined;
  /** Stops only this task. Its `reason` is a `StopReason`. */
  signal?: AbortSignal;
  /** The task only waits, and needs no slot. */
  isPassive?: boolean;
  /** The task works for these tasks, by ID. Its usage is recorded as theirs, in proportion to their weights. */
  usageWeights?: Map<string, number>;
}

/** Does a task's work. It must return soon after `task.signal` aborts. A thrown error fails the task. */
export type TaskExecutor = (task: LiveTask) => Promise<Outcome>;

export type UserWait = Omit<Extract<Activity, { state: "waiting" }>, "state">;

interface TaskContext {
  clock: Clock;
  slots: SlotPool;
  limits: Budget & { timeout: number };
}

/** One task from queue to outcome: manages its slot, its deadline and its usage. */
export class LiveTask {
  readonly signal: AbortSignal;
  readonly processes: TaskProcesses;
  /** The task's working directory: the caller's directory, or a worktree. */
  directory: string;
  /** Messages that arrived before the task started, to be sent with its first turn. */
  readonly inbox: string[] = [];
  /** Set by the executor while it can accept a message. */
  steer?: (text: string) => Promise<boolean>;
  /** Set while the task waits for the user. */
  answer?: (reply: PromptReply) => void;
  /**
   * Set by an agent's executor. Returns the session's permission rules for the commands and reads of user-defined
   * tools.
   */
  getUserToolRules?: () => PermissionRule[];
  private readonly controller = new AbortController();
  private readonly deadline: Countdown;
  private provider: string;
  private hasSlot = false;
  private isDeadlineSuspended = false;
  private slotAcquisition?: Promise<void>;
  private slotlessWaitCount = 0;
  private ownActivity: Activity = { state: "queued" };
  /** A task that this task started, and that is waiting for the user. */
  private waitingChild?: LiveTask;

  constructor(
    readonly id: string,
    readonly job: LiveJob,
    private readonly request: TaskRequest,
    private readonly context: TaskContext,
  ) {
    const timeoutSeconds = request.timeout ?? context.limits.timeout;
    const cause = `Timed out after ${timeoutSeconds} s.`;
    this.signal = this.controller.signal;
    this.processes = new TaskProcesses(id);
    this.directory = job.origin.caller.directory;
    this.provider = request.provider;
    this.deadline = new Countdown(context.clock, timeoutSeconds * 1000, () => this.stop({ state: "failed", cause }));
  }

  get state(): Task | undefined {
    return this.job.state.tasks.get(this.id);
  }

  get callsModel(): boolean {
    return this.request.provider !== NO_PROVIDER;
  }

  async run(executor: TaskExecutor): Promise<Outcome> {
    const { title, agent, prompt, step, verify, signal } = this.request;
    this.job.record({ type: "task.queued", task: this.id, title, agent, prompt, step, ...(verify && { verify }) });
    const unsubscribers = [this.job.onStop(() => this.stop(this.job.signal.reason))];
    unsubscribers.push(onAbort(signal, () => this.stop(signal?.reason)));
    await this.acquireSlot();
    await this.waitForCommit();
    const outcome = this.signal.aborted ? this.createStoppedOutcome(EMPTY_OUTPUT) : await this.execute(executor);
    for (const stopListening of unsubscribers) stopListening();
    // Commands that this plugin runs end their own process groups, but a host's shell tool does not.
    if (this.callsModel || this.signal.aborted) await this.processes.terminate({ keepDaemons: !this.signal.aborted });
    this.processes.release();
    this.stop({ state: "cancelled", cause: "The task that started it has ended." });
    this.job.record({ type: "task.ended", task: this.id, outcome });
    this.releaseSlot();
    return this.state?.outcome ?? outcome;
  }

  stop(reason: StopReason): void {
    this.controller.abort(reason);
  }

  setActivity(ownActivity: Activity): void {
    this.ownActivity = ownActivity;
    const activity =
      ownActivity.state === "waiting" ? ownActivity : (this.waitingChild?.state?.activity ?? ownActivity);
    if (this.state?.outcome || JSON.stringify(activity) === JSON.stringify(this.state?.activity)) return;
    if (activity.state === "waiting" || !this.hasSlot || this.isDeadlineSuspended) this.deadline.pause();
    else this.deadline.run();
    this.job.record({ type: "task.activity", task: this.id, activity });
  }

  addNote(kind: TaskNote["kind"], text: string): void {
    this.job.record({ type: "task.noted", task: this.id, kind, text });
  }

  recordUsage(usage: Usage): void {
    const { messageUsage, chargeParent } = this.job.origin;
    const { usageWeights } = this.request;
    for (const [task, share] of usageWeights ? divideUsage(usage, usageWeights) : new Map([[this.id, usage]]))
      this.job.record({ type: "task.usage", task, usage: share });
    if (chargeParent) chargeParent(usage);
    else messageUsage.usage = addUsage(messageUsage.usage, usage);
  }

  /** Stops the task if a budget is exhausted, so that it makes no further model call. */
  enforceBudget(): void {
    const exceededLimit = describeExceededBudget(this.context.limits, this.job.origin.messageUsage.usage);
    const cause = exceededLimit
      ? `Over the configured limits: ${exceededLimit}.`
      : this.request.describeExceededBudget?.();
    if (cause) this.stop({ state: "failed", cause });
  }

  /**
   * Releases the slot and pauses the deadline while `wait` runs, so that the awaited work can get a slot. Calls may
   * overlap.
   */
  async waitWithoutSlot<T>(activity: Activity, wait: () => Promise<T>): Promise<T> {
    this.slotlessWaitCount++;
    this.releaseSlot();
    this.setActivity(activity);
    try {
      return await wait();
    } finally {
      if (--this.slotlessWaitCount === 0) await this.acquireSlot();
    }
  }

  /** Keeps the slot but pauses the deadline while `wait` runs, for work whose duration the task does not control. */
  async withDeadlinePaused<T>(wait: () => Promise<T>): Promise<T> {
    const wasSuspended = this.isDeadlineSuspended;
    this.isDeadlineSuspended = true;
    this.deadline.pause();
    try {
      return await wait();
    } finally {
      this.isDeadlineSuspended = wasSuspended;
      if (this.hasSlot && !wasSuspended) this.deadline.run();
    }
  }

  /**
   * Resolves once the job's events are committed, or the task is stopped. Await it before an effect that a resume must
   * know about, and then check `signal`.
   */
  async waitForCommit(): Promise<void> {
    if (!this.job.hasUncommittedEvents) return;
    const { promise, resolve } = Promise.withResolvers<void>();
    const stopListening = onAbort(this.signal, resolve);
    await this.withDeadlinePaused(() => Promise.race([this.job.waitForCommit(), promise]));
    stopListening();
  }

  /** Resolves when the user answers from any view, or with `allow: false` when the task is stopped. */
  waitForUser(wait: UserWait): Promise<PromptReply> {
    const replyPromise = new Promise<PromptReply>((resolve) => {
      const stopListening = onAbort(this.signal, () => resolve({ allow: false }));
      this.answer = (reply) => {
        stopListening();
        this.answer = undefined;
        resolve(reply);
      };
    });
    return this.waitWithoutSlot({ state: "waiting", ...wait }, () => replyPromise);
  }

  /** Passes the user's answer to this task or, if a child task is the one that waits, to that child. */
  reply(reply: PromptReply): void {
    if (this.answer) this.answer(reply);
    else this.waitingChild?.reply(reply);
  }

  setWaitingChild(child: LiveTask | undefined): void {
    this.waitingChild = child;
    this.setActivity(this.ownActivity);
  }

  /** Exchanges the task's slot for one in the lane of `provider`. */
  async switchProvider(provider: string): Promise<void> {
    if (provider === this.provider) return;
    this.releaseSlot();
    this.provider = provider;
    await this.acquireSlot();
  }

  private async execute(executor: TaskExecutor): Promise<Outcome> {
    const execution = Promise.try(executor, this).catch(
      (error): Outcome => ({ state: "failed", text: "", cause: getErrorMessage(error) }),
    );
    await Promise.race([execution, new Promise<void>((resolve) => onAbort(this.signal, resolve))]);
    if (!this.signal.aborted) return execution;
    if (!(await waitWithTimeout(this.context.clock, STOP_GRACE_PERIOD_MS, execution)))
      return this.createStoppedOutcome(EMPTY_OUTPUT);
    const outcome = await execution;
    return outcome.state === "completed" ? outcome : this.createStoppedOutcome(outcome);
  }

  private createStoppedOutcome(partialOutput: Output): Outcome {
    return { ...this.signal.reason, ...pickOutputFields(partialOutput) };
  }

  private acquireSlot(): Promise<void> {
    if (this.request.isPassive || this.hasSlot) return Promise.resolve();
    this.setActivity({ state: "queued" });
    this.slotAcquisition ??= this.context.slots.acquire(this.provider, this.signal).then((isGranted) => {
      this.slotAcquisition = undefined;
      this.hasSlot = isGranted;
      if (this.slotlessWaitCount > 0 || this.signal.aborted) this.releaseSlot();
      else this.setActivity({ state: "running" });
    });
    return this.slotAcquisition;
  }

  private releaseSlot(): void {
    this.deadline.pause();
    if (!this.hasSlot) return;
    this.hasSlot = false;
    this.context.slots.release(this.provider);
  }
}
