// Answers questions about a run's steps that require its plan.
import type { Run, Step, StepResult } from "../../engine/run";
import type { ResumeQueries } from "../../store/import/restore-values";
import { getStepKey, isKeyWithinStep, type TemplateValues } from "../context";
import { computeResultDigest } from "../digest";
import { hashStepDefinition, hashStepInputs, listStepInputs } from "../outputs/template-values";
import type { PlanStep } from "../planning/plan";
import type { ResumePlan } from "./resume-plan";

type PlanValues = Pick<TemplateValues, "plan" | "variables">;

const SKIPPED = { state: "skipped", text: "" } as const;

export function createResumeQueries(
  run: Run,
  { resetKeys, reopenedKeys }: ResumePlan,
  values: PlanValues,
): ResumeQueries {
  const { steps } = values.plan;
  const findStep = (key: string): PlanStep | undefined =>
    steps.find(({ id }) => isKeyWithinStep(key, getStepKey({}, id)));
  const resetSteps = resetKeys.map(findStep);
  const isAfterReset = (step: PlanStep | undefined): boolean => {
    const indexes = new Set(step?.needs);
    for (const index of indexes) for (const need of steps[index]?.needs ?? []) indexes.add(need);
    return indexes.values().some((index) => resetSteps.includes(steps[index]));
  };
  const listReaders = (key: string): PlanStep[] =>
    steps.filter(({ uses }) =>
      uses.some(({ name, path }) => getStepKey({}, name) === key && (path[1] === "output" || path[1] === "data")),
    );
  return {
    isResultUnused(key) {
      const step = findStep(key);
      if (!step || reopenedKeys.includes(key) || resetKeys.some((resetKey) => isKeyWithinStep(key, resetKey)))
        return true;
      const isRetried = run.steps.get(key)?.result?.state === "failed" && !step.spec.settings.continue_on_error;
      return isRetried || isAfterReset(step);
    },
    wasReadDifferently: (key, restore) =>
      listReaders(key).some((reader) => hasReadOtherResults(run, reader, values, restore)),
  };
}

/** A step that has started left a hash of what it read. */
function hasReadOtherResults(
  run: Run,
  step: PlanStep,
  values: PlanValues,
  restore: (result: StepResult) => StepResult,
): boolean {
  const getState = (id: string): Step | undefined => run.steps.get(getStepKey({}, id));
  const stepState = getState(step.id);
  if (stepState?.definition !== hashStepDefinition(step)) return false;
  const sources = listStepInputs(values, step).step.map((id) => ({ id, state: getState(id) }));
  if (sources.some(({ state }) => (state?.endedAt ?? 0) > (stepState.startedAt ?? 0))) return false;
  const results = new Map(
    sources.map(({ id, state }) => {
      const result = state?.result && state.state !== "skipped" ? restore(state.result) : SKIPPED;
      return [id, { ...result, digest: computeResultDigest(result) }];
    }),
  );
  const inputs = hashStepInputs({ ...values, results }, step);
  // A list's own hash holds its items too, but each item has the plain one.
  const recorded =
    step.spec.for_each === undefined ? stepState.inputs : run.steps.get(stepState.children[0] ?? "")?.inputs;
  return recorded !== undefined && recorded !== inputs;
}
