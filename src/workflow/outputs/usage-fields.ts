// `id.cost`, `id.tokens` and `id.seconds`: a step's usage, including its items, rounds and inner steps.
import { addUsage, ZERO_USAGE } from "../../engine/usage";
import { getStepKey, getStepState, isKeyWithinStep, type WorkflowScope } from "../context";

/**
 * Returns the `cost` (dollars), `tokens` or `seconds` of the step `id`, as `field` selects. The cost is null if a model
 * has no price.
 */
export function readUsageField(scope: WorkflowScope, id: string, field: string): number | null {
  const key = getStepKey(scope, id);
  if (field === "seconds") {
    const { startedAt = 0, endedAt = startedAt } = getStepState({ scope, key }) ?? {};
    return Math.round((endedAt - startedAt) / 1000);
  }
  const tasks = [...scope.run.job.state.tasks.values()].filter(({ step = "" }) => isKeyWithinStep(step, key));
  const { input, output, cost, unpriced } = tasks.reduce((sum, task) => addUsage(sum, task.usage), ZERO_USAGE);
  if (field === "tokens") return input + output;
  return unpriced ? null : Number(cost.toFixed(6));
}
