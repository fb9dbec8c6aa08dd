// The virtual clock of a replay. Nothing waits in real time, and events occur in the same order however busy the
// machine is.
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Clock } from "../base/clock";
import type { LiveJob } from "../jobs/live-job";

/** Noon UTC, so that `{{timestamp}}` has the same length in every time zone. */
const START_TIME_MS = Date.UTC(2000, 0, 1, 12);

interface PendingCallback {
  rank: number;
  callback(): void;
}

export class ReplayClock implements Clock {
  private nowMs = START_TIME_MS;
  private readonly pendingAnswers = new Set<PendingCallback>();
  private readonly timers = new Set<PendingCallback>();

  now(): number {
    return this.nowMs;
  }

  schedule(ms: number, callback: () => void): () => void {
    const timer = { rank: this.nowMs + ms, callback };
    this.timers.add(timer);
    return () => this.timers.delete(timer);
  }

  /** Resolves when the run is idle and no answer of a lower `rank` is pending. */
  waitForRank(rank: number): Promise<void> {
    return new Promise((resolve) => this.pendingAnswers.add({ rank, callback: resolve }));
  }

  async runUntilJobEnds(job: LiveJob): Promise<void> {
    let isIdle = false;
    job.onEvent(() => {
      isIdle = false;
    });
    while (!job.state.outcome) {
      isIdle = true;
      await nextTurn();
      await nextTurn();
      if (isIdle) this.advance();
    }
  }

  private advance(): void {
    const waiters = this.pendingAnswers.size > 0 ? this.pendingAnswers : this.timers;
    if (waiters.size === 0) return;
    const earliest = waiters.values().reduce((lowest, next) => (next.rank < lowest.rank ? next : lowest));
    waiters.delete(earliest);
    if (waiters === this.timers) this.nowMs = earliest.rank;
    earliest.callback();
  }
}
