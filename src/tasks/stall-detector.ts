import type { Clock } from "../base/clock";
import type { ModelCallPhase } from "../hosts/host";

/** Inactivity is counted in timer ticks instead of clock time, so that a system suspend adds at most one tick. */
const TICKS_PER_TIMEOUT = 10;

/**
 * The allowed inactivity per phase, as a multiple of the timeout. Some providers send a tool call in one piece, with no
 * signal that it has started. In the `composing` phase only the host can detect a dead connection, and it closes that
 * connection itself.
 */
const TIMEOUT_MULTIPLIERS: Record<ModelCallPhase, number> = { asked: 1, writing: 2, composing: Infinity };

interface StallOptions {
  clock: Clock;
  timeoutMs: number;
  /** Returns true while no output is expected from the model. */
  isPaused(): boolean;
  onStall(cause: string): void;
}

/** Distinguishes a stalled model call from a slow one. */
export class StallDetector {
  phase: ModelCallPhase = "asked";
  private idleTicks = 0;
  private cancelTimer?: () => void;

  constructor(private readonly options: StallOptions) {
    this.scheduleTick();
  }

  recordActivity(): void {
    this.idleTicks = 0;
  }

  /** Defined once the inactivity exceeds `timeoutMs`, even if the current phase allows longer. */
  get timeoutMessage(): string | undefined {
    if (this.idleTicks <= TICKS_PER_TIMEOUT) return undefined;
    const seconds = (this.options.timeoutMs / 1000) * Math.floor(this.idleTicks / TICKS_PER_TIMEOUT);
    return `Stalled: the model sent nothing for ${seconds} s (limits.stall).`;
  }

  stop(): void {
    this.cancelTimer?.();
  }

  private scheduleTick(): void {
    const { clock, timeoutMs } = this.options;
    this.cancelTimer = clock.schedule(timeoutMs / TICKS_PER_TIMEOUT, () => this.onTick());
  }

  private onTick(): void {
    this.idleTicks = this.options.isPaused() ? 0 : this.idleTicks + 1;
    const { timeoutMessage } = this;
    if (timeoutMessage && this.idleTicks > TICKS_PER_TIMEOUT * TIMEOUT_MULTIPLIERS[this.phase])
      this.options.onStall(timeoutMessage);
    else this.scheduleTick();
  }
}
