// Resolves what a name in a step's templates and conditions refers to.
import type { Variable } from "../../formats/schemas/fields";
import type { CompiledStep } from "./compile-step";

/** The result fields that only an isolated step has. */
export const CHANGE_FIELDS = ["diff", "files", "branch"];
export const USAGE_FIELDS = ["cost", "tokens", "seconds"];
export const RESULT_FIELDS = [
  ...["output", "data", "success", "failed", "skipped", "state", "error", "exit_code", "file", "picked"],
  ...["failures", "error_lines", "masked", "evidence", "notes"],
  ...CHANGE_FIELDS,
  ...USAGE_FIELDS,
];
export const RUN_VARIABLE_NAMES = ["timestamp", "output_dir", "run_id"];

/** These keys are evaluated once for the whole step, not for each item or round. */
const WHOLE_STEP_KEYS = ["condition", "for_each", "on_success", "on_failure", "settings.wait_for_file", "pick.prompt"];

export interface WorkflowNamespace {
  /** Each step's index in the workflow, by id. */
  stepIndexes: ReadonlyMap<string, number>;
  declaredVariables: ReadonlyMap<string, Variable>;
}

/**
 * What a template name refers to: an entry of the step's own `variables` ("given"), `item`, `index` or `round`
 * ("local"), a step's result, a run variable such as `run_id`, or a workflow variable.
 */
export type NameKind = "given" | "local" | "step" | "run" | "variable";

/** Returns what kind of value the template `path` refers to. `key` is the step's YAML key in which the path is used. */
export function classifyName(
  namespace: WorkflowNamespace,
  step: CompiledStep | undefined,
  key: string,
  path: readonly string[],
): NameKind {
  const [name = "", field] = path;
  const isDeclared = namespace.declaredVariables.has(name);
  if (step && key !== "variables" && Object.hasOwn(step.spec.variables, name) && !WHOLE_STEP_KEYS.includes(key))
    return "given";
  // A condition that uses the item is evaluated for each item.
  const isEvaluatedPerInstance = !WHOLE_STEP_KEYS.includes(key) || (key === "condition" && name !== "round");
  if (step && getLocalNames(step).includes(name) && isEvaluatedPerInstance) return "local";
  // A step's id is always followed by a field, so a variable may have the same name.
  if (field !== undefined && namespace.stepIndexes.has(name) && (!isDeclared || RESULT_FIELDS.includes(field)))
    return "step";
  return RUN_VARIABLE_NAMES.includes(name) && !isDeclared ? "run" : "variable";
}

/** Returns the names that a step's `for_each` and `repeat` define for its templates: `item`, `index` and `round`. */
export function getLocalNames({ spec }: CompiledStep): string[] {
  return [...(spec.for_each === undefined ? [] : ["item", "index"]), ...(spec.repeat ? ["round"] : [])];
}
