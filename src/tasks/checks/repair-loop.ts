// Sends an agent's work back, in the same session, until it is valid.
import type { StepResult } from "../../engine/run";
import type { Outcome } from "../../engine/task";
import type { LiveTask } from "../../jobs/live-task";
import type { CheckFailure } from "./check";

export const DEFAULT_MAX_ATTEMPTS = 3;

export interface RepairOptions {
  maxAttempts?: number;
  /** The first answer is from before a resume, and is validated without counting as an attempt. */
  isFirstAnswerFree?: boolean;
  stopsWhenStuck?: boolean;
  /** Returns the completed result, or why the answer is not valid. */
  validate(outcome: Outcome): Promise<StepResult | CheckFailure>;
  sendFeedback(text: string): Promise<Outcome>;
}

export async function repairUntilValid(
  task: LiveTask,
  firstOutcome: Outcome,
  options: RepairOptions,
): Promise<StepResult> {
  const { maxAttempts = DEFAULT_MAX_ATTEMPTS, isFirstAnswerFree, stopsWhenStuck } = options;
  const failuresByAttempt: string[][] = [];
  let attemptCount = isFirstAnswerFree ? -1 : 0;
  let outcome = firstOutcome;
  while (outcome.state === "completed") {
    const verdict = await options.validate(outcome);
    if ("state" in verdict) return verdict;
    const { cause, failures, isAdvisory, isFinal } = verdict;
    if (isFinal) return { state: "failed", text: outcome.text, cause: `It stopped, since ${cause}` };
    if (!isAdvisory) {
      attemptCount++;
      // If the output names no failing test, compare the whole output without its numbers (durations and counts).
      if (stopsWhenStuck && failures)
        failuresByAttempt.push(failures.length > 0 ? failures : [cause.replace(/\d+/g, "")]);
    }
    const stuckSuffix = isStuck(failuresByAttempt) ? ", the last with no progress" : "";
    if (stuckSuffix || attemptCount >= maxAttempts || task.signal.aborted) {
      const attempts = `After ${attemptCount} attempt(s)${stuckSuffix}`;
      return { state: "failed", text: outcome.text, cause: `${attempts}, ${cause}`, rejected: true };
    }
    task.addNote("retry", `Sent back: ${cause}`);
    outcome = await options.sendFeedback(verdict.feedback);
  }
  return outcome;
}

/**
 * Whether repair attempts make no progress: the last attempt fixed none of the previous failures, or has the same
 * failures as an earlier one. `failuresByAttempt` is ordered oldest first.
 */
export function isStuck(failuresByAttempt: string[][]): boolean {
  const [previous, last] = failuresByAttempt.slice(-2);
  if (!previous || !last) return false;
  const isRepeated = failuresByAttempt
    .slice(0, -1)
    .some((earlierFailures) => earlierFailures.join("\n") === last.join("\n"));
  return isRepeated || previous.every((failure) => last.includes(failure));
}
