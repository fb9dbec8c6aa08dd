// Bounds how long finished items wait for their siblings, so that one slow item does not keep the others from landing.
import type { Clock } from "../../base/clock";

const MIN_TIMEOUT_MS = 5000;

interface WaitingGroup extends PromiseWithResolvers<unknown> {
  arrivalCount: number;
  cancelTimer?(): void;
}

/** The items that are waiting, by the promise of their step. */
const groups = new WeakMap<Promise<unknown>, WaitingGroup>();

/**
 * Resolves for all waiting items at once: with `allReady`, or when none has joined them for as long as the step had run
 * by then, which keeps the number of batches logarithmic. A check could not start before `baselines` settles, so that
 * time does not count.
 */
export function waitForGroup(
  clock: Clock,
  allReady: Promise<unknown>,
  { startedAt, baselines }: { startedAt: number; baselines: Promise<unknown> },
): Promise<unknown> {
  const group = groups.getOrInsertComputed(allReady, () => ({ ...Promise.withResolvers(), arrivalCount: 0 }));
  const arrivalNumber = ++group.arrivalCount;
  const release = (): void => {
    group.arrivalCount++;
    group.cancelTimer?.();
    if (groups.get(allReady) === group) groups.delete(allReady);
    group.resolve(undefined);
  };
  group.cancelTimer?.();
  if (arrivalNumber === 1) void allReady.then(release);
  void baselines.then(() => {
    if (group.arrivalCount === arrivalNumber)
      group.cancelTimer = clock.schedule(Math.max(MIN_TIMEOUT_MS, clock.now() - startedAt), release);
  });
  return group.promise;
}
