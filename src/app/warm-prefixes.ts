// A provider's prompt cache entry is readable only after the response to the request that wrote it has started.
// Concurrent requests with the same prefix would each pay for the write, so the others wait for the first.
import { type Clock, sleepWithSignal } from "../base/clock";

const MAX_WAIT_MS = 5000;
/** Providers keep a cache entry for at least five minutes after its last use. */
const CACHE_TTL_MS = 4 * 60_000;

/** Called with true when the first request's response has started, or with false if it never will. */
export type CacheWriteCallback = (hasResponseStarted: boolean) => void;

interface PrefixEntry {
  lastUsedAt: number;
  /** Aborted when the cache write has finished, failed or timed out. */
  pendingWrite: AbortController;
}

export class WarmPrefixes {
  private readonly prefixes = new Map<string, PrefixEntry>();

  constructor(private readonly clock: Clock) {}

  /**
   * Resolves when a request with the prefix `key` should be sent. The first such request receives a callback that it
   * must call.
   */
  async waitUntilCached(key: string, signal: AbortSignal): Promise<CacheWriteCallback | undefined> {
    const now = this.clock.now();
    for (const [otherKey, { lastUsedAt }] of this.prefixes)
      if (now - lastUsedAt > CACHE_TTL_MS) this.prefixes.delete(otherKey);
    const entry = this.prefixes.get(key);
    if (!entry) return this.beginCacheWrite(key);
    entry.lastUsedAt = now;
    if (entry.pendingWrite.signal.aborted) return undefined;
    await sleepWithSignal(this.clock, MAX_WAIT_MS, AbortSignal.any([signal, entry.pendingWrite.signal]));
    // After one timeout, later requests do not wait for the slow first request.
    if (!signal.aborted) entry.pendingWrite.abort();
    return undefined;
  }

  private beginCacheWrite(key: string): CacheWriteCallback {
    const pendingWrite = new AbortController();
    this.prefixes.set(key, { lastUsedAt: this.clock.now(), pendingWrite });
    return (hasResponseStarted) => {
      if (!hasResponseStarted && !pendingWrite.signal.aborted) this.prefixes.delete(key);
      pendingWrite.abort();
    };
  }
}
