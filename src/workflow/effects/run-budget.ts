// A step's `max_run_cost`: a limit on the cost of the whole run, which stops only that step.
import { UserError } from "../../base/user-error";
import { renderTemplate } from "../../formats/templates/template";
import type { StepInstance } from "../context";
import { createTemplateSources } from "../outputs/template-values";

/** Returns undefined if the step has no limit, or if its template is blank. */
export function renderMaxRunCost(instance: StepInstance): number | undefined {
  const { maxRunCost } = instance.step;
  const text = maxRunCost && renderTemplate(maxRunCost, createTemplateSources(instance, "max_run_cost")).text.trim();
  if (!text) return undefined;
  if (Number(text) > 0) return Number(text);
  throw new UserError(`max_run_cost is "${text}", but must be a number of dollars above 0.`);
}
