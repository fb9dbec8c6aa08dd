// `repeat`: runs a step's rounds.

import { EMPTY_OUTPUT, pickOutputFields } from "../../engine/output";
import { evaluateCondition } from "../../formats/templates/condition";
import { createFailedResult, type InstanceResult, type StepInstance } from "../context";
import { createTemplateSources } from "../outputs/template-values";
import type { PlanStep } from "../planning/plan";
import {
  getSequenceAfter,
  hasStartedUnchanged,
  type InstanceWork,
  keepOrRunInstance,
  recordPlannedChildren,
} from "../resume/keep-or-run";
import type { WorktreesProvider } from "../services";

/**
 * Runs `performWork` in rounds until the step's `repeat.until` is true, and fails after `repeat.max` rounds. A failed round
 * ends the step, unless `until` tests how the round ended.
 */
export async function runRounds(
  getWorktrees: WorktreesProvider,
  instance: StepInstance,
  { inputs, hadFailed }: { inputs: string; hadFailed: boolean },
  performWork: InstanceWork,
): Promise<InstanceResult> {
  const { until, spec } = instance.step;
  const maxRounds = spec.repeat?.max ?? 1;
  const startedCount = countStartedRounds(instance, inputs);
  // A step that used all its rounds gets `maxRounds` more on a resume, and keeps those if it is then interrupted.
  const finishedCount = hadFailed ? startedCount : Math.max(0, startedCount - 1);
  const lastRound = (Math.floor(finishedCount / maxRounds) + 1) * maxRounds;

  let ownResult: InstanceResult | undefined;
  let { predecessorSequence } = instance;
  for (let roundNumber = 1; roundNumber <= lastRound; roundNumber++) {
    const round = { ...createRoundInstance(instance, roundNumber), predecessorSequence, ownResult };
    recordPlannedChildren(instance, [{ key: round.key, title: `round ${roundNumber}` }], roundNumber > 1 || undefined);
    ownResult = await keepOrRunInstance(
      getWorktrees,
      round,
      { inputs, keepsFailure: roundNumber < startedCount },
      performWork,
    );
    predecessorSequence = getSequenceAfter(round);
    const shouldEvaluateUntil =
      ownResult.state === "completed" || (ownResult.state === "failed" && isOutcomeTestedByUntil(instance.step));
    if (!shouldEvaluateUntil) return { ...ownResult, unstarted: undefined };
    if (!until || evaluateCondition(until, createTemplateSources({ ...round, ownResult }, "repeat"))) return ownResult;
  }
  return {
    ...ownResult,
    ...createFailedResult(
      `repeat.until \`${until?.source}\` was still false after ${lastRound} round(s). Increase repeat.max, or change the condition.`,
    ),
    ...pickOutputFields(ownResult ?? EMPTY_OUTPUT),
  };
}

function createRoundInstance(instance: StepInstance, round: number): StepInstance {
  const { key, title, locals } = instance;
  return { ...instance, key: `${key}#${round}`, title: `${title}, round ${round}`, locals: { ...locals, round } };
}

/** Returns how many rounds had started before this resume. */
function countStartedRounds(instance: StepInstance, inputs: string): number {
  let { predecessorSequence } = instance;
  for (let startedCount = 0; ; startedCount++) {
    const round = { ...createRoundInstance(instance, startedCount + 1), predecessorSequence };
    if (!hasStartedUnchanged(round, inputs)) return startedCount;
    predecessorSequence = getSequenceAfter(round);
  }
}

function isOutcomeTestedByUntil({ until, id }: PlanStep): boolean {
  return until?.names.some(({ name, path }) => name === id && path[1] !== "data" && path[1] !== "output") ?? false;
}
