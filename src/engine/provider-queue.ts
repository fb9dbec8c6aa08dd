export interface QueueLimits {
  concurrency: number;
  per_provider?: number | Record<string, number>;
}

interface ProviderLane<T> {
  /** Maps each item to its arrival sequence number across all lanes. */
  waitingItems: Map<T, number>;
  runningCount: number;
  pausedUntil: number;
}

/**
 * A FIFO queue with one lane per provider, so that a provider that is at its limit or paused does not block the others.
 */
export class ProviderQueue<T> {
  private readonly lanes = new Map<string, ProviderLane<T>>();
  private runningCount = 0;
  private nextSequence = 0;

  add(provider: string, item: T): void {
    this.getLane(provider).waitingItems.set(item, this.nextSequence++);
  }

  remove(provider: string, item: T): void {
    this.getLane(provider).waitingItems.delete(item);
  }

  /** Removes and returns the oldest item that may start, and counts it as running until `release` is called. */
  admitNext(limits: QueueLimits, now: number): T | undefined {
    if (this.runningCount >= limits.concurrency) return undefined;
    let oldest: { lane: ProviderLane<T>; item: T; sequence: number } | undefined;
    for (const [provider, lane] of this.lanes) {
      const [head] = lane.waitingItems;
      if (!head || lane.pausedUntil > now || lane.runningCount >= getProviderConcurrency(limits, provider)) continue;
      if (!oldest || head[1] < oldest.sequence) oldest = { lane, item: head[0], sequence: head[1] };
    }
    if (!oldest) return undefined;
    oldest.lane.waitingItems.delete(oldest.item);
    oldest.lane.runningCount++;
    this.runningCount++;
    return oldest.item;
  }

  release(provider: string): void {
    this.getLane(provider).runningCount--;
    this.runningCount--;
  }

  pauseProvider(provider: string, until: number): void {
    const lane = this.getLane(provider);
    lane.pausedUntil = Math.max(lane.pausedUntil, until);
  }

  /** Returns the earliest time at which a paused provider with waiting items is unpaused. */
  getNextUnpauseTime(now: number): number | undefined {
    const pausedLanes = [...this.lanes.values()].filter((lane) => lane.waitingItems.size > 0 && lane.pausedUntil > now);
    return pausedLanes.length > 0 ? Math.min(...pausedLanes.map((lane) => lane.pausedUntil)) : undefined;
  }

  private getLane(provider: string): ProviderLane<T> {
    return this.lanes.getOrInsertComputed(provider, () => ({
      waitingItems: new Map<T, number>(),
      runningCount: 0,
      pausedUntil: 0,
    }));
  }
}

/** The provider key for work that calls no model. */
export const NO_PROVIDER = "";

function getProviderConcurrency({ per_provider: providerLimits }: QueueLimits, provider: string): number {
  if (providerLimits === undefined || provider === NO_PROVIDER) return Infinity;
  if (typeof providerLimits === "number") return providerLimits;
  return (Object.hasOwn(providerLimits, provider) ? providerLimits[provider] : undefined) ?? Infinity;
}
