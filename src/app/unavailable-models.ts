import type { Clock } from "../base/clock";
import { formatModelRef, type ModelRef } from "../formats/model";
import type { TurnFailure } from "../hosts/host";

/** After this time the next task tries the model again: the user may have paid, or changed accounts. */
const OUTAGE_TTL_MS = 60_000;

export type Outage = Pick<TurnFailure, "cause" | "overQuota" | "resetAt">;

/** Caches the models that recently rejected a request, so that later tasks can skip them without a failed call. */
export class UnavailableModels {
  private readonly outages = new Map<string, { outage: Outage; expiresAt: number }>();

  constructor(private readonly clock: Clock) {}

  add(model: ModelRef, outage: Outage): void {
    const expiresAt = Math.min(this.clock.now() + OUTAGE_TTL_MS, outage.resetAt ?? Infinity);
    this.outages.set(formatModelRef(model), { outage, expiresAt });
  }

  /**
   * Returns the outage that is a reason to skip `model`. If `isLastCandidate`, only an outage with the provider's own
   * `resetAt` counts.
   */
  findOutage(model: ModelRef, isLastCandidate: boolean): Outage | undefined {
    const entry = this.outages.get(formatModelRef(model));
    if (!entry || entry.expiresAt <= this.clock.now()) return undefined;
    return entry.outage.resetAt !== undefined || !isLastCandidate ? entry.outage : undefined;
  }

  clear(): void {
    this.outages.clear();
  }
}
