// The resume rule: a finished step is kept, unless it was edited or one of its predecessors has run again.
import type { DefinitionHashes, Step, StepResult } from "./run";

/** The current definition and inputs of a step, item or round that is about to be executed. */
export interface ResumeInput extends DefinitionHashes {
  /** A hash of the variables and results that the step reads. */
  inputs: string;
  /** The highest start sequence number among the step's predecessors. */
  predecessorSequence: number;
  /** Whether an earlier failure is kept, because the run has already continued past it. */
  keepsFailure: boolean;
  /** Whether the run had completed, so that this resume retries the failures that the run continued past. */
  retriesFailures: boolean;
}

/**
 * Why a step's journaled result no longer applies: a predecessor ran later, its definition was edited, or its inputs
 * changed.
 */
export type InvalidationReason = "outdated" | "edited" | "inputs";

export interface RerunDecision {
  keep?: undefined;
  /** Whether the step previously failed with the same inputs. */
  hadFailed: boolean;
  /** The step does not continue in an earlier attempt's session or worktree. */
  afresh?: true;
  invalidationReason?: InvalidationReason;
  /** An earlier approval is invalid, and so is an answer to the question at which the step stopped. */
  asksAgain?: true;
}

/**
 * Decides whether a resume keeps the journaled result of `recordedStep` or runs the step again and, if it runs, how.
 */
export function decideKeepOrRerun(
  recordedStep: Step | undefined,
  current: ResumeInput,
): { keep: StepResult } | RerunDecision {
  if (recordedStep?.startSequence === undefined) return { hadFailed: false };
  const { result } = recordedStep;
  const invalidationReason = getInvalidationReason(recordedStep, current);
  if (!invalidationReason && result && isResultReusable(result, current)) return { keep: result };
  const wasCompleted = result?.state === "completed";
  const isApprovalConsumed = recordedStep.approval?.granted === true && !canContinueAttempt(recordedStep);
  return {
    hadFailed: result?.state === "failed" && recordedStep.inputs === current.inputs,
    afresh: wasCompleted || invalidationReason === "outdated" || undefined,
    invalidationReason,
    asksAgain: invalidationReason !== undefined || isApprovalConsumed || undefined,
  };
}

/**
 * Returns why the journaled result of `recordedStep` no longer applies to `current`, or undefined if it still applies.
 */
export function getInvalidationReason(
  recordedStep: Step,
  current: DefinitionHashes & Pick<ResumeInput, "inputs" | "predecessorSequence">,
): InvalidationReason | undefined {
  if ((recordedStep.startSequence ?? 0) < current.predecessorSequence) return "outdated";
  if (isDefinitionEdited(recordedStep, current)) return "edited";
  return recordedStep.inputs === current.inputs && !hasItemListChanged(recordedStep, current) ? undefined : "inputs";
}

/**
 * Whether the step's definition hashes differ from the journaled ones. `details` and `values` are ignored where an
 * older journal lacks them.
 */
export function isDefinitionEdited(recordedStep: Step, { definition, details, values }: DefinitionHashes): boolean {
  const haveDetailsChanged =
    (recordedStep.details ?? details) !== details || (recordedStep.values ?? values) !== values;
  return recordedStep.definition !== definition || haveDetailsChanged;
}

/**
 * Whether the hash of the step's `for_each` item source differs from the journaled one. False if the journal has none.
 */
export function hasItemListChanged(recordedStep: Step, { list }: DefinitionHashes): boolean {
  return (recordedStep.list ?? list) !== list;
}

/** Whether a resume can keep `result`, given that the step's definition and inputs are unchanged. */
export function isResultReusable(
  result: StepResult,
  current: Pick<ResumeInput, "keepsFailure" | "retriesFailures">,
): boolean {
  if (result.state === "completed") return !(result.flawed && current.retriesFailures);
  return result.dropped === true || (countsAsFailure(result) && current.keepsFailure);
}

/**
 * Whether a result counts as a failure of the run. An individually cancelled step does; an item that the user dropped
 * does not.
 */
export function countsAsFailure({ state, dropped }: { state: string; dropped?: true }): boolean {
  return state === "failed" || (state === "cancelled" && !dropped);
}

/**
 * Whether the step continues where it stopped. An interrupted agent or workflow does, whereas a command that had
 * started runs again.
 */
function canContinueAttempt({ kind, result, attempts, children }: Step): boolean {
  if (result?.state === "completed" || result?.state === "failed") return false;
  return kind !== "shell" || attempts.length + children.length === 0;
}
