// Supplies the values of a step's templates and conditions.

import { join } from "node:path";
import { renderTemplate, renderValue, type TemplateContext } from "../../formats/templates/template";
import { getValueAtPath, UnsetValue } from "../../formats/value";
import { getStepKey, getStepState, type StepInstance, type TemplateValues, type WorkflowScope } from "../context";
import { computeDigest } from "../digest";
import { classifyName, USAGE_FIELDS } from "../planning/names";
import type { PlanStep } from "../planning/plan";
import { readEvidenceField, readFailuresField } from "./check-fields";
import { getJobOutputDirectories, resolveOutputPath, toStepFileName } from "./output-files";
import { type AttachOutput, readResultField } from "./result-fields";
import { readUsageField } from "./usage-fields";

/** The keys whose values determine what a step does. */
const INPUT_KEYS = ["prompt", "run", "with", "text", "workflow", "approve", "variables"];

/**
 * Returns the name lookup and the environment with which a step instance's template is rendered. `key` is the YAML key
 * that holds the template.
 */
export function createTemplateSources(
  instance: StepInstance<TemplateValues>,
  key: string,
  attach?: AttachOutput,
): TemplateContext {
  const { scope, step, locals } = instance;
  const lookup = (path: readonly string[]): unknown => {
    const [name = "", ...rest] = path;
    switch (classifyName(scope.plan, step, key, path)) {
      case "given": {
        const template = step.variableTemplates.get(name);
        const value = template && renderValue(template, createTemplateSources(instance, "variables", attach));
        const variableValue = template ? value : step.spec.variables[name];
        if (isLiveScope(scope)) scope.run.secrets.registerSecrets({ [name]: variableValue });
        return getValueAtPath(variableValue, rest);
      }
      case "local":
        return getValueAtPath(locals, path);
      case "step":
        return readStepResult(instance, key, path, attach);
      default:
        return readWorkflowVariable(scope, path);
    }
  };
  return { lookup, env: scope.isInline ? undefined : scope.env };
}

/**
 * Returns the value at `path` in the workflow's variables, or in the run variables `timestamp`, `output_dir` and
 * `run_id`.
 */
export function readWorkflowVariable(
  values: Omit<TemplateValues, "results" | "isInline" | "env">,
  path: readonly string[],
): unknown {
  const runVariables = { timestamp: values.timestamp, output_dir: values.outputDirectory, run_id: values.runId };
  return getValueAtPath(
    classifyName(values.plan, undefined, "", path.slice(0, 1)) === "run" ? runVariables : values.variables,
    path,
  );
}

function readStepResult(
  instance: StepInstance<TemplateValues>,
  key: string,
  path: readonly string[],
  attach?: AttachOutput,
): unknown {
  const [id = "", field = ""] = path;
  const { scope, step } = instance;
  const result = id === step.id ? instance.ownResult : scope.results.get(id);
  if (result && USAGE_FIELDS.includes(field)) return isLiveScope(scope) ? readUsageField(scope, id, field) : null;
  if (result && field === "evidence") return isLiveScope(scope) ? readEvidenceField(scope, id) : null;
  if (result && field === "notes") {
    const notes = isLiveScope(scope) ? getStepState({ scope, key: getStepKey(scope, id) })?.notes : undefined;
    return getValueAtPath(notes ?? [], path.slice(2));
  }
  if (result && field === "failures")
    return getValueAtPath(readFailuresField(isLiveScope(scope) ? scope : undefined, id, result), path.slice(2));
  const maskSecrets = (text: string): string => (isLiveScope(scope) ? scope.run.secrets.mask(text) : text);
  if (result)
    return readResultField(result, path, { key, attach, maskSecrets, copyPath: getOutputCopyPath(instance, id) });
  const isPath = field === "file" || (field === "output" && !step.until);
  // As in opun, a step's own `output` is the path that it should write to.
  if (isPath && key !== "output") return getStepOutputPath(instance);
  return field === "output" && attach ? new UnsetValue("(This is the first round.)") : null;
}

/** Returns the path to which an output without a file is copied when a step reads `id.file`. A dry run has none. */
function getOutputCopyPath({ scope, step, key }: StepInstance<TemplateValues>, id: string): string | undefined {
  if (!isLiveScope(scope)) return undefined;
  return join(
    getJobOutputDirectories(scope.run.job).copies,
    `${toStepFileName(id === step.id ? key : getStepKey(scope, id))}.out`,
  );
}

function isLiveScope(values: TemplateValues): values is WorkflowScope {
  return "run" in values;
}

/** Whether the template in the step's YAML `key` has a different value for each `for_each` item. */
export function isPerItem(step: PlanStep, key: string): boolean {
  const isUsed = (useKey: string, names: string[]): boolean =>
    step.uses.some((use) => use.key === useKey && names.includes(use.name));
  const isIndirect = isUsed(key, [...step.variableTemplates.keys()]) && isUsed("variables", ["item", "index"]);
  return step.spec.for_each !== undefined && (isUsed(key, ["item", "index"]) || isIndirect);
}

/**
 * Returns the path that the step's `output` key names for this instance, if any. With `for_each`, a path that does not
 * depend on the item belongs to the whole step.
 */
export function getExplicitOutputPath(instance: StepInstance<TemplateValues>): string | undefined {
  const { step, scope, locals } = instance;
  const isItem = "item" in locals;
  const isOutputPerItem = isPerItem(step, "output");
  if (!step.output || isItem !== isOutputPerItem) return undefined;
  return resolveOutputPath(
    scope.outputDirectory,
    renderTemplate(step.output, createTemplateSources(instance, "output")).text,
  );
}

/**
 * Returns the instance's output file: the path that `output` names, or a default name in the run's output directory.
 */
export function getStepOutputPath(instance: StepInstance<TemplateValues>): string {
  return (
    getExplicitOutputPath(instance) ?? join(instance.scope.outputDirectory, `${toStepFileName(instance.key)}.out.md`)
  );
}

/** Returns the names of the variables and the ids of the steps that determine what `step` does. */
export function listStepInputs(
  { plan }: Pick<TemplateValues, "plan">,
  step: PlanStep,
): Record<"variable" | "step", string[]> {
  const listNames = (nameKind: string): string[] => {
    const uses = step.uses.filter(
      ({ key, path }) => INPUT_KEYS.includes(key) && classifyName(plan, step, key, path) === nameKind,
    );
    return [...new Set(uses.map(({ name }) => name))].sort();
  };
  return { variable: listNames("variable"), step: listNames("step").filter((id) => id !== step.id) };
}

/**
 * Returns a hash of the variable values and step results that `step` reads. A result stays valid while this hash is
 * unchanged. An item is part of the instance's key, and its index is not an input.
 */
export function hashStepInputs(scope: Pick<TemplateValues, "plan" | "variables" | "results">, step: PlanStep): string {
  const inputs = listStepInputs(scope, step);
  const variables = inputs.variable.map((name) => [name, getValueAtPath(scope.variables, [name])]);
  return computeDigest(
    variables,
    inputs.step.map((id) => scope.results.get(id)?.digest),
  );
}

/** Returns a hash of the step's work, `variables` and `output_schema`. */
export function hashStepDefinition({ spec }: PlanStep): string {
  // Journals store this hash, so a newer key contributes only when it is set.
  const call = (spec.uses ?? spec.text) === undefined ? [] : [spec.uses, spec.with, spec.text];
  return computeDigest(spec.prompt, spec.run, spec.workflow, spec.variables, spec.output_schema, ...call);
}
