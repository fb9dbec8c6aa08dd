import type { Outage } from "../app/unavailable-models";
import { type Clock, sleepUntil } from "../base/clock";
import { formatDuration, formatLocalTime } from "../base/text";
import { formatModelRef, type ModelRef } from "../formats/model";
import type { LiveTask } from "../jobs/live-task";

/** The maximum wait for unattended work, unless `limits.quota_wait` is set. */
const UNATTENDED_WAIT_SECONDS = 24 * 3600;
/** How often to retry a provider that does not report when its quota resets. */
const RECHECK_INTERVAL_MS = 15 * 60_000;

interface ExhaustedQuota {
  model: ModelRef;
  cause: string;
  resetAt: number;
}

/** Lets a task with no fallback model left wait for an exhausted quota to reset. */
export class QuotaWaiter {
  private exhaustedQuotas: ExhaustedQuota[] = [];
  private remainingWaitMs: number;

  /** `maxWaitSeconds` is `limits.quota_wait`, which limits the total of the task's waits. */
  constructor(
    private readonly clock: Clock,
    private readonly task: LiveTask,
    maxWaitSeconds: number | undefined,
  ) {
    this.remainingWaitMs =
      1000 * (maxWaitSeconds ?? (task.job.origin.caller.waitsForQuota ? UNATTENDED_WAIT_SECONDS : 0));
  }

  recordOutage(model: ModelRef, { cause, resetAt, overQuota }: Outage): void {
    if (resetAt === undefined && !overQuota) return;
    this.exhaustedQuotas.push({ model, cause, resetAt: resetAt ?? this.clock.now() + RECHECK_INTERVAL_MS });
  }

  /**
   * Waits for the earliest quota reset and returns its model. Returns undefined if no reset is within the wait limit.
   */
  async waitForReset(): Promise<ModelRef | undefined> {
    const [earliestQuota] = this.exhaustedQuotas.toSorted((left, right) => left.resetAt - right.resetAt);
    if (!earliestQuota || this.remainingWaitMs <= 0) return undefined;
    const waitMs = Math.max(0, earliestQuota.resetAt - this.clock.now());
    if (waitMs > this.remainingWaitMs) return undefined;
    this.remainingWaitMs -= waitMs;
    this.exhaustedQuotas = [];
    const { task, clock } = this;
    const modelName = formatModelRef(earliestQuota.model);
    const resetTimeText = formatLocalTime(earliestQuota.resetAt).replace("T", " ").slice(0, -":00".length);
    const detail = `waiting until ${resetTimeText} for the quota of ${modelName}`;
    task.addNote("retry", `${earliestQuota.cause}: ${detail}`);
    await task.waitWithoutSlot({ state: "retrying", detail, until: earliestQuota.resetAt }, () =>
      sleepUntil(clock, earliestQuota.resetAt, task.signal),
    );
    if (!task.signal.aborted)
      task.addNote("info", `It waited ${formatDuration(waitMs)} for the quota of ${modelName}.`);
    return earliestQuota.model;
  }
}
