// Limits how many whole test suites run at once in a project, across processes, so that their ports and databases do
// not collide.
import { type Clock, waitWithTimeout } from "../../base/clock";
import type { ProjectDatabase } from "../../store/database";
import { isLeaseHeld, tryAcquireLease } from "../../store/leases";

/** Only a suite of another process has to be polled for. */
const POLL_INTERVAL_MS = 250;

export interface SuiteLockRequest {
  database: ProjectDatabase;
  clock: Clock;
  signal: AbortSignal;
  /** `checks.concurrency`. */
  concurrency: number;
  /** Names the run for those that wait for it. */
  label: string;
  /** Called with the label of a running suite whenever the request has to wait. */
  onWait(label: string): void;
}

/** The callbacks that wake this process's waiting requests, oldest first. */
const waiters = new WeakMap<ProjectDatabase, Set<() => void>>();

/** Waits until a suite may run. Resolves at once, without the lock, if `signal` aborts. */
export async function acquireSuiteLock(request: SuiteLockRequest): Promise<AsyncDisposable> {
  const { database, clock, signal, concurrency, label } = request;
  const wakeCallbacks = waiters.getOrInsertComputed(database, () => new Set());
  const leaseNames = Array.from({ length: concurrency }, (_, index) => `suite ${index}`);
  let released = Promise.withResolvers<void>();
  const wake = (): void => released.resolve();
  using cleanups = new DisposableStack();
  wakeCallbacks.add(wake);
  cleanups.defer(() => void wakeCallbacks.delete(wake));
  while (!signal.aborted) {
    released = Promise.withResolvers();
    for (const name of leaseNames) {
      const release = !isLeaseHeld(database, name) && (await tryAcquireLease(database, name));
      if (!release) continue;
      const saveLabel = () => database.run("INSERT OR REPLACE INTO last_writes VALUES (?, ?)", name, label);
      // The label is only for display, so a full disk must not leave the lease held.
      await database.write(saveLabel, { isDurable: false }).catch(() => {});
      return {
        async [Symbol.asyncDispose]() {
          await release();
          for (const wakeWaiter of wakeCallbacks) wakeWaiter();
        },
      };
    }
    const [holder] = database.query<{ value: string }>("SELECT value FROM last_writes WHERE name = ?", "suite 0");
    request.onWait(holder?.value ?? "another test run");
    await waitWithTimeout(clock, POLL_INTERVAL_MS, released.promise, signal);
  }
  return new AsyncDisposableStack();
}
