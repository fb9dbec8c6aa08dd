import { UserError } from "../../base/user-error";

const MAX_STEPS = 2_000_000;
const CHARACTERS_PER_STEP = 32;

/**
 * Limits the work of one template rendering or formula evaluation, since nested loops can run long without producing
 * output.
 */
export class WorkLimit {
  private stepCount = 0;

  charge(steps: number): void {
    this.stepCount += steps;
    if (this.stepCount > MAX_STEPS)
      throw new UserError(`Evaluation takes over ${MAX_STEPS} steps. Use a shorter list.`);
  }

  /**
   * Charges for the serialized size of `value` and returns it. A list that references another twice is small in memory,
   * but not when serialized.
   */
  chargeForSize<T>(value: T): T {
    const pending: unknown[] = [value];
    while (pending.length > 0) {
      const current = pending.pop();
      this.charge(typeof current === "string" ? 1 + current.length / CHARACTERS_PER_STEP : 1);
      if (typeof current === "object" && current !== null)
        for (const child of Object.values(current)) pending.push(child);
    }
    return value;
  }
}
