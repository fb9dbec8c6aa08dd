import { type Clock, onAbort } from "../base/clock";
import { ProviderQueue, type QueueLimits } from "../engine/provider-queue";

/** Grants concurrency slots from the single queue that all tasks wait in. */
export class SlotPool {
  private readonly queue = new ProviderQueue<() => void>();
  private cancelTimer?: () => void;

  constructor(
    private readonly clock: Clock,
    private readonly getLimits: () => QueueLimits,
  ) {}

  /**
   * Resolves to true once a slot is granted, which must be returned with `release`, or to false if `signal` aborts
   * first.
   */
  acquire(provider: string, signal: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const grantSlot = (): void => {
        stopListening();
        resolve(true);
      };
      this.queue.add(provider, grantSlot);
      const stopListening = onAbort(signal, () => {
        this.queue.remove(provider, grantSlot);
        resolve(false);
        this.scheduleUnpause();
      });
      this.admitAll();
    });
  }

  release(provider: string): void {
    this.queue.release(provider);
    this.admitAll();
  }

  /** Grants no new slots for a rate-limited `provider` before `until` (epoch ms). */
  pauseProvider(provider: string, until: number): void {
    this.queue.pauseProvider(provider, until);
    this.scheduleUnpause();
  }

  private admitAll(): void {
    const admitNext = (): (() => void) | undefined => this.queue.admitNext(this.getLimits(), this.clock.now());
    for (let grantSlot = admitNext(); grantSlot; grantSlot = admitNext()) grantSlot();
    this.scheduleUnpause();
  }

  private scheduleUnpause(): void {
    this.cancelTimer?.();
    const now = this.clock.now();
    const unpauseAt = this.queue.getNextUnpauseTime(now);
    this.cancelTimer =
      unpauseAt === undefined ? undefined : this.clock.schedule(unpauseAt - now, () => this.admitAll());
  }
}
