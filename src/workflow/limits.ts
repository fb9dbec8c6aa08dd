// The limits of one executing workflow: concurrency, timeout, budget and the maximum size of a run.
import { setMaxListeners } from "node:events";
import { Semaphore } from "async-mutex";
import { type Clock, Countdown, onAbort } from "../base/clock";
import { getErrorMessage, UserError } from "../base/user-error";
import { shouldPauseDeadline } from "../engine/task";
import { addUsage, type Budget, describeExceededBudget, type Usage, ZERO_USAGE } from "../engine/usage";
import type { WorkflowSettings } from "../formats/items/workflow";
import type { BackgroundManager } from "../jobs/background-manager";
import type { LiveJob, StopReason } from "../jobs/live-job";
import { MAX_STEP_INSTANCES, TOO_MANY_INSTANCES_MESSAGE } from "./planning/plan";

const MAX_RESULT_CHARACTERS = 100_000_000;

export interface WorkflowLimitsOptions extends Pick<WorkflowSettings, "max_concurrent" | "timeout" | "budget"> {
  job: LiveJob;
  clock: Clock;
  manager: BackgroundManager;
  /** The prefix of the keys of the workflow's steps. */
  keyPrefix: string;
  /** A model supplied the steps, so each counts against `limits.tasks`. */
  isInline: boolean;
  /** The usage of the workflow's tasks before a resume counts toward its budget. */
  countsEarlierSpending: boolean;
  /** The cost of the whole run, in dollars, at which this workflow is over budget. */
  maxRunCost?: number;
  /** Whether the cost limit of `budget` comes from `--max-cost`. */
  isMaxCost?: boolean;
  /** The limits of the calling workflow, which apply to this one too. */
  parentLimits?: WorkflowLimits;
}

export class WorkflowLimits {
  /** Aborted when the workflow must stop immediately. Its reason is a `StopReason`. */
  readonly signal: AbortSignal;
  /** The maximum number of steps and items that run at one time. */
  readonly concurrency: number;
  private readonly controller = new AbortController();
  /** These limits, followed by those of the enclosing workflows. */
  private readonly chain: WorkflowLimits[];
  /** Limits how many of the workflow's tasks are in the shared queue, so that a wide run does not starve other jobs. */
  private readonly semaphore?: Semaphore;
  private readonly slotHolders = new Set<string>();
  private readonly cleanups = new DisposableStack();
  /** Shared by all workflows of a run. */
  private readonly totals: { inlineSteps: number; characters: number };
  private usage: Usage = ZERO_USAGE;
  private haltCause?: string;

  /** Aborting `signal` stops the workflow. Dispose of the limits when the workflow has ended. */
  constructor(
    private readonly options: WorkflowLimitsOptions,
    signal: AbortSignal,
  ) {
    const { parentLimits, manager, max_concurrent = Infinity, timeout, budget } = options;
    const ownConcurrency = parentLimits ? max_concurrent : Math.min(max_concurrent, manager.getLimits().concurrency);
    this.semaphore = ownConcurrency < Infinity ? new Semaphore(ownConcurrency) : undefined;
    this.concurrency = Math.min(ownConcurrency, parentLimits?.concurrency ?? Infinity);
    this.chain = [this, ...(parentLimits?.chain ?? [])];
    this.totals = parentLimits?.totals ?? { inlineSteps: 0, characters: 0 };
    this.signal = this.controller.signal;
    setMaxListeners(0, this.signal);
    this.cleanups.defer(onAbort(signal, () => this.stop(signal.reason)));
    if (timeout !== undefined) this.startTimeout(timeout);
    if (budget) this.trackUsage();
  }

  get stopReason(): StopReason | undefined {
    return this.signal.reason;
  }

  /** Why no new work may start in the workflow. Running work may still finish. */
  get haltReason(): string | undefined {
    return this.haltCause;
  }

  /** The budgets of this workflow and of the enclosing ones. */
  get budgets(): Budget[] {
    return this.chain.flatMap(({ options }) => [options.budget ?? {}, { cost: options.maxRunCost }]);
  }

  stop(reason: StopReason): void {
    this.controller.abort(reason);
  }

  [Symbol.dispose](): void {
    this.cleanups.dispose();
  }

  /** Runs `performWork` for the step instance `key` once this workflow and each enclosing workflow has a free slot. */
  async withSlot<T>(key: string, performWork: () => Promise<T>): Promise<T> {
    await this.acquireSlot(key);
    try {
      return await performWork();
    } finally {
      this.releaseSlot(key);
    }
  }

  /** Gives the slot of the step instance `key` to another one while `wait` runs. */
  async waitWithoutSlot<T>(key: string, wait: () => Promise<T>): Promise<T> {
    if (!this.releaseSlot(key)) return wait();
    try {
      return await wait();
    } finally {
      await this.acquireSlot(key);
    }
  }

  private async acquireSlot(key: string): Promise<void> {
    await this.semaphore?.acquire();
    for (const { semaphore } of this.chain.slice(1)) await semaphore?.acquire();
    this.slotHolders.add(key);
  }

  private releaseSlot(key: string): boolean {
    const hasSlot = this.slotHolders.delete(key);
    for (const { semaphore } of hasSlot ? this.chain : []) semaphore?.release();
    return hasSlot;
  }

  /** Returns a message if a step's own `maxRunCost`, or the budget of this workflow or an enclosing one, is exhausted. */
  getBudgetOverrun(maxRunCost?: number): string | undefined {
    return (
      this.getRunCostOverrun(maxRunCost) ?? this.getOwnBudgetOverrun() ?? this.options.parentLimits?.getBudgetOverrun()
    );
  }

  /**
   * Halts each workflow whose budget, or whose run's configured limits, allow no further model call. Returns the
   * reason.
   */
  haltIfOverBudget(): string | undefined {
    const { manager, job } = this.options;
    const globalOverrun = describeExceededBudget(manager.getLimits(), job.origin.messageUsage.usage);
    const globalCause = globalOverrun && `Over the configured limits: ${globalOverrun}.`;
    for (const limits of this.chain) limits.haltCause ??= limits.getOwnBudgetOverrun() ?? globalCause;
    return this.chain.find(({ haltReason }) => haltReason)?.haltReason;
  }

  addResultSize(characters: number): void {
    this.totals.characters += characters;
  }

  /** Halts the run if its results exceed `MAX_RESULT_CHARACTERS`, and returns the reason. */
  haltIfResultsTooLarge(): string | undefined {
    if (this.totals.characters <= MAX_RESULT_CHARACTERS) return undefined;
    return this.haltRun(
      `The run's results are over ${MAX_RESULT_CHARACTERS} characters. Have its steps write to files.`,
    );
  }

  /**
   * Halts the run and throws if adding `instances` would exceed the run's maximum. The limit is per run, because items,
   * rounds and inner workflows multiply.
   */
  requireCapacity(instances: { key: string }[]): void {
    const existingSteps = this.options.job.state.run?.steps;
    const addedCount = instances.filter(({ key }) => !existingSteps?.has(key)).length;
    if ((existingSteps?.size ?? 0) + addedCount > MAX_STEP_INSTANCES)
      throw new UserError(this.haltRun(`${TOO_MANY_INSTANCES_MESSAGE} Split the job.`));
  }

  /**
   * Counts an inline step against `limits.tasks`, and returns the reason if the step may not start. The run itself was
   * counted for the first step.
   */
  countStep(): string | undefined {
    const { isInline, manager, job } = this.options;
    try {
      if (isInline && this.totals.inlineSteps++ > 0) manager.countTask(job.origin.messageUsage);
    } catch (error) {
      this.haltCause ??= getErrorMessage(error);
    }
    return this.haltCause;
  }

  /** Prevents new work from starting anywhere in the run. Returns `cause`. */
  haltRun(cause: string): string {
    for (const limits of this.chain) limits.haltCause ??= cause;
    return cause;
  }

  private getRunCostOverrun(maxRunCost: number | undefined): string | undefined {
    if (maxRunCost === undefined) return undefined;
    const runUsage = this.options.job.state.tasks.values().reduce((sum, { usage }) => addUsage(sum, usage), ZERO_USAGE);
    const overrun = describeExceededBudget({ cost: maxRunCost }, runUsage);
    return overrun && `Over the run's budget: ${overrun}.`;
  }

  private getOwnBudgetOverrun(): string | undefined {
    const { budget, maxRunCost } = this.options;
    const runOverrun = this.getRunCostOverrun(maxRunCost);
    if (runOverrun) return runOverrun;
    const overrun = budget && describeExceededBudget(budget, this.usage);
    const advice = this.options.isMaxCost ? " To continue, resume it with a higher --max-cost." : "";
    return overrun && `Over the workflow's budget: ${overrun}.${advice}`;
  }

  private isOwnTask(task: string): boolean {
    const { job, keyPrefix } = this.options;
    return job.state.tasks.get(task)?.step?.startsWith(keyPrefix) ?? false;
  }

  /** Starts the workflow's timeout, which pauses while any of its tasks waits for the user or for a quota. */
  private startTimeout(seconds: number): void {
    const { job, clock } = this.options;
    const cause = `The workflow timed out after ${seconds} s.`;
    const countdown = new Countdown(clock, seconds * 1000, () => this.stop({ state: "failed", cause }));
    const waitingTasks = new Set<string>();
    const stopListening = job.onEvent((event) => {
      if (event.type !== "task.activity" && event.type !== "task.ended") return;
      if (!this.isOwnTask(event.task)) return;
      if (event.type === "task.activity" && shouldPauseDeadline(event.activity)) waitingTasks.add(event.task);
      else waitingTasks.delete(event.task);
      if (waitingTasks.size > 0) countdown.pause();
      else countdown.run();
    });
    countdown.run();
    this.cleanups.defer(stopListening);
    this.cleanups.defer(() => countdown.pause());
  }

  private trackUsage(): void {
    const { job, countsEarlierSpending } = this.options;
    const addTaskUsage = (task: string, usage: Usage): void => {
      if (this.isOwnTask(task)) this.usage = addUsage(this.usage, usage);
    };
    if (countsEarlierSpending) for (const { id, usage } of job.state.tasks.values()) addTaskUsage(id, usage);
    this.cleanups.defer(job.onEvent((event) => event.type === "task.usage" && addTaskUsage(event.task, event.usage)));
  }
}
