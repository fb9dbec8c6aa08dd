// The user may edit a step's output file before approving it. The edited file then becomes that step's result, so that
// the question shows exactly what later steps receive.

import { existsSync } from "node:fs";
import { UserError } from "../../base/user-error";
import { pickOutputFields } from "../../engine/output";
import type { StepResult } from "../../engine/run";
import { extractJson } from "../../formats/schemas/json-schema";
import { readFileChunks, readRawChunks, readRawText } from "../../store/outputs";
import { pickDataFields } from "../../store/result-data";
import { getStepKey, getStepState, type StepInstance } from "../context";
import type { PlanStep } from "../planning/plan";

export interface EditedOutput {
  step: PlanStep;
  file: string;
}

/**
 * Returns the steps whose outputs the instance's `approve` question shows, and whose output files differ from their
 * recorded results.
 */
export function findEditedOutputs({ scope, step }: StepInstance): EditedOutput[] {
  const displayedUses = step.uses.filter(
    ({ key, path }) => key === "approve" && ["output", "data", "file"].includes(path[1] ?? ""),
  );
  return [...new Set(displayedUses.map(({ name }) => name))].flatMap((id) => {
    const sourceStep = scope.plan.steps[scope.plan.stepIndexes.get(id) ?? -1];
    const result = scope.results.get(id);
    if (!sourceStep || result?.state !== "completed" || !result.file || !existsSync(result.file)) return [];
    const isSame = Buffer.concat([...readFileChunks(result.file)]).equals(Buffer.concat([...readRawChunks(result)]));
    return isSame ? [] : { step: sourceStep, file: result.file };
  });
}

/**
 * Whether the approval step, or a step that depends on it, has yet to complete. After that, a change to an output file
 * no longer counts as the user's edit.
 */
export function isApprovalUnconsumed(instance: StepInstance): boolean {
  const { scope, step } = instance;
  if (getStepState(instance)?.state !== "completed") return true;
  const stepIndex = scope.plan.stepIndexes.get(step.id) ?? -1;
  const dependents = step.kind === "approval" ? scope.plan.steps.filter(({ needs }) => needs.includes(stepIndex)) : [];
  return dependents.some(
    ({ id }) => !["completed", "skipped"].includes(getStepState({ scope, key: getStepKey(scope, id) })?.state ?? ""),
  );
}

/**
 * Records the content of an edited output file as its step's result, and returns that result. Throws if the content
 * does not match the step's `output_schema`.
 */
export function adoptEditedOutput({ scope }: StepInstance, { step, file }: EditedOutput): StepResult {
  const { job } = scope.run;
  const output = job.outputs.store(readFileChunks(file));
  const { output_schema, for_each } = step.spec;
  const extraction =
    output_schema && for_each === undefined ? extractJson(readRawText(output), output_schema) : undefined;
  if (extraction && !extraction.ok)
    throw new UserError(`${file} was edited, and no longer fits output_schema: ${extraction.problems.join("; ")}`);
  const key = getStepKey(scope, step.id);
  const data = extraction ? pickDataFields({ data: extraction.value }) : {};
  const result: StepResult = {
    ...getStepState({ scope, key })?.result,
    state: "completed",
    ...pickOutputFields(output),
    ...data,
  };
  job.record({ type: "step.ended", step: key, result });
  return result;
}
