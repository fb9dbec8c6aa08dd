export interface Clock {
  now(): number;
  /** Calls `callback` after `delayMs`. Returns a function that cancels the timer. */
  schedule(delayMs: number, callback: () => void): () => void;
}

/** setTimeout fires immediately for any longer delay. */
const MAX_TIMER_DELAY_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: Date.now,
  schedule(delayMs, callback) {
    const timer = setTimeout(callback, Math.min(delayMs, MAX_TIMER_DELAY_MS));
    return () => clearTimeout(timer);
  },
};

/**
 * Long waits are split into slices of this length. Timers stop during system suspend on some platforms and not on
 * others, so neither a timer nor the wall clock alone measures elapsed time.
 */
const SLICE_MS = 30_000;

/**
 * A pausable timeout that counts only time during which it is running and the system is not suspended. Starts paused.
 */
export class Countdown {
  private slice?: { startedAt: number; durationMs: number; cancel: () => void };

  constructor(
    private readonly clock: Clock,
    private remainingMs: number,
    private readonly onExpiry: () => void,
  ) {}

  run(): void {
    if (this.slice) return;
    const durationMs = Math.min(this.remainingMs, SLICE_MS);
    const cancel = this.clock.schedule(durationMs, () => {
      this.slice = undefined;
      this.remainingMs -= durationMs;
      if (this.remainingMs > 0) this.run();
      else this.onExpiry();
    });
    this.slice = { startedAt: this.clock.now(), durationMs, cancel };
  }

  pause(): void {
    if (!this.slice) return;
    this.slice.cancel();
    this.remainingMs -= Math.min(this.slice.durationMs, this.clock.now() - this.slice.startedAt);
    this.slice = undefined;
  }
}

/**
 * Calls `callback` when `signal` aborts, or immediately if it already has. Returns a function that removes the
 * listener.
 */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (signal?.aborted) callback();
  else signal?.addEventListener("abort", callback, { once: true });
  return () => signal?.removeEventListener("abort", callback);
}

/**
 * Waits until `promise` settles, `timeoutMs` elapses or `signal` aborts. Returns true only if `promise` resolved, and
 * rejects if it rejects.
 */
export function waitWithTimeout(
  clock: Clock,
  timeoutMs: number,
  promise: Promise<unknown>,
  signal?: AbortSignal,
): Promise<boolean> {
  const cleanups: (() => void)[] = [];
  return new Promise<boolean>((resolve, reject) => {
    cleanups.push(
      clock.schedule(timeoutMs, () => resolve(false)),
      onAbort(signal, () => resolve(false)),
    );
    promise.then(() => resolve(true), reject);
  }).finally(() => {
    for (const runCleanup of cleanups) runCleanup();
  });
}

/** Waits until `promise` settles or `signal` aborts. */
export async function waitUnlessAborted(promise: unknown, signal: AbortSignal | undefined): Promise<void> {
  const { promise: aborted, resolve } = Promise.withResolvers<void>();
  const stopListening = onAbort(signal, resolve);
  await Promise.race([promise, aborted]).finally(stopListening);
}

/** Sleeps for `delayMs`. Resolves early, without an error, if `signal` aborts. */
export async function sleepWithSignal(clock: Clock, delayMs: number, signal: AbortSignal): Promise<void> {
  await waitWithTimeout(clock, delayMs, new Promise(() => {}), signal);
}

/**
 * Sleeps until the wall-clock time `deadlineMs` (epoch), even across a system suspend. Resolves early if `signal`
 * aborts.
 */
export async function sleepUntil(clock: Clock, deadlineMs: number, signal: AbortSignal): Promise<void> {
  while (clock.now() < deadlineMs && !signal.aborted)
    await sleepWithSignal(clock, Math.min(deadlineMs - clock.now(), SLICE_MS), signal);
}

/**
 * Estimates the file system's timestamp resolution from one of its timestamps. Two writes within that interval can
 * leave a file with the same modification time.
 */
export function getTimestampResolutionMs(fileTimeMs: number): number {
  return fileTimeMs % 1000 === 0 ? 2000 : 20;
}
