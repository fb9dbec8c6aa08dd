// Hashes of a step's definition, by which a resume detects that the step was edited.
import type { DefinitionHashes } from "../../engine/run";
import { getValueAtPath } from "../../formats/value";
import { computeDigest } from "../digest";
import { hashStepDefinition, isPerItem } from "../outputs/template-values";
import { classifyName } from "../planning/names";
import type { PlanStep, WorkflowPlan } from "../planning/plan";

/** The keys that affect a step's result, other than its prompt or command, whose variables are hashed as inputs. */
const RESULT_AFFECTING_KEYS = ["verify", "output", "files", "pick.run", "pick.prompt"];

export interface StepDefinitionInput {
  plan: WorkflowPlan;
  step: PlanStep;
  variables: Record<string, unknown>;
  /** The locals of an item or a round. */
  locals?: Record<string, unknown>;
  /** The step belongs to an isolated workflow, so its edits are in a worktree until that workflow ends. */
  isInIsolatedWorkflow?: boolean;
}

/**
 * Computes the hashes of a step's definition, details, values, list and settings, which a resume compares with the
 * journal's to detect edits.
 */
export function computeDefinitionHashes({
  plan,
  step,
  variables,
  locals = {},
  isInIsolatedWorkflow = false,
}: StepDefinitionInput): DefinitionHashes {
  const getVariableValues = (keys: string[]): unknown[] =>
    step.uses
      .filter(({ key, path }) => keys.includes(key) && classifyName(plan, step, key, path) === "variable")
      .map(({ name }) => getValueAtPath(variables, [name]));
  // An item is identified by its value. Its index matters only to a step that uses `index`.
  const index = step.uses.some(({ name }) => name === "index") ? locals.index : undefined;
  const isItemOrRound = Object.keys(locals).length > 0;
  const until = "round" in locals ? undefined : step.spec.repeat?.until;
  const { for_each, pick, condition } = step.spec;
  const itemCondition = isPerItem(step, "condition") ? [condition, ...getVariableValues(["condition"])] : [undefined];
  return {
    definition: hashStepDefinition(step),
    details: computeDigest(
      getDefinitionDetails(step),
      getVariableValues(RESULT_AFFECTING_KEYS),
      index,
      until,
      isInIsolatedWorkflow,
    ),
    values: computeDigest(until && getVariableValues(["repeat"]), hashInnerDefaults(step)),
    list: isItemOrRound || for_each === undefined ? undefined : computeDigest(for_each, pick, ...itemCondition),
    settings: hashStepSettings(step),
  };
}

function getDefinitionDetails({ kind, spec, prompt, inner, skills }: PlanStep): unknown[] {
  const libraryPrompts = prompt && [prompt.root, ...prompt.included.values()].map(({ text }) => text);
  const innerSteps = inner?.steps.map((innerStep) => {
    const { id, condition, for_each, repeat, depends_on } = innerStep.spec;
    return computeDigest(
      id,
      hashStepDefinition(innerStep),
      getDefinitionDetails(innerStep),
      condition,
      for_each,
      repeat?.until,
      depends_on,
    );
  });
  const question = kind === "approval" ? spec.approve : undefined;
  return [
    spec.verify,
    spec.output,
    spec.files,
    question,
    libraryPrompts,
    innerSteps,
    // Journals store this hash, so a new key may contribute to it only when that key is set.
    ...skills.map(({ text }) => text),
    ...(spec.known_failures === undefined ? [] : [spec.known_failures]),
  ];
}

/** Returns a hash of each variable's default value, by variable name. */
export function hashVariableDefaults({ variables }: WorkflowPlan): Record<string, string> {
  const variablesWithDefault = variables.filter((variable) => variable.default !== undefined);
  return Object.fromEntries(variablesWithDefault.map((variable) => [variable.name, computeDigest(variable.default)]));
}

function hashInnerDefaults({ inner }: PlanStep): unknown[] {
  return inner ? [hashVariableDefaults(inner), ...inner.steps.flatMap(hashInnerDefaults)] : [];
}

export function hashStepCondition({ spec }: PlanStep): string {
  return computeDigest(spec.condition);
}

/**
 * Hashes the agent, model and limits apart from the definition, so that changing the model for failed items does not
 * rerun the others.
 */
function hashStepSettings({ spec }: PlanStep): string {
  const { provider, model, subagent, escalate, isolate, land, branch, max_attempts, settings } = spec;
  return computeDigest(provider, model, subagent, escalate, isolate, land, branch ?? spec.onto, max_attempts, settings);
}
