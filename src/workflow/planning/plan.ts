// Plans a workflow: its dependency graph, its variables, and every error that can be detected without a host.

import { findClosestName, formatSuggestion, normalizeName } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import {
  buildDependencyGraph,
  findDependencyCycles,
  invertDependencyGraph,
  MAX_DEPENDENCIES,
  type StepOrdering,
} from "../../engine/dependency-graph";
import type { ScheduledStep } from "../../engine/step-scheduler";
import type { SourcePosition } from "../../formats/diagnostic";
import type { Workflow } from "../../formats/items/workflow";
import type { Variable } from "../../formats/schemas/fields";
import { getKeyPosition } from "../../formats/source";
import type { Template } from "../../formats/templates/template";
import { isInputRequired } from "../../formats/variables/binding";
import { type Library, requireLibraryEntry } from "../../library/library";
import {
  addErrorDiagnostic,
  addWarningDiagnostic,
  type CompiledStep,
  type CompileFindings,
  catchAsDiagnostic,
  compileKeyTemplate,
  compileStep,
  type NameUse,
} from "./compile-step";
import { findBranchProblems } from "./landing";
import {
  CHANGE_FIELDS,
  classifyName,
  getLocalNames,
  RESULT_FIELDS,
  RUN_VARIABLE_NAMES,
  type WorkflowNamespace,
} from "./names";

const MAX_NESTING_DEPTH = 8;
export const MAX_STEP_INSTANCES = 100_000;
export const TOO_MANY_INSTANCES_MESSAGE = `A run may have ${MAX_STEP_INSTANCES} steps, items and rounds at most, with those of inner workflows.`;
/** Each suggestion compares a name with every step, so their number is limited. */
const MAX_SUGGESTIONS = 50;

export interface PlanStep extends CompiledStep, ScheduledStep {
  /** The workflow that this step calls. */
  inner?: WorkflowPlan;
}

/** A compiled workflow. `diagnostics` and `env` exclude those of inner workflows: see `collectPlans`. */
export interface WorkflowPlan extends WorkflowNamespace, CompileFindings {
  workflow: Workflow;
  steps: PlanStep[];
  /** The declared variables, followed by those inferred from use. */
  variables: Variable[];
  /** The steps' uses of each name. This and `baselineIds` spare a running step a scan of all the others. */
  usesByName: Map<string, NameUse[]>;
  /** The ids that a step's `known_failures` names. */
  baselineIds: Set<string>;
  outputDir?: Template;
  outputFile?: Template;
  branch?: Template;
  onto?: Template;
  /** The number of steps and literal items, including those of the workflows that it calls. */
  instanceCount: number;
  /** The number of levels of inner workflows below this one. */
  nestingDepth: number;
}

interface PlanningContext {
  library: Library;
  /** The workflows that call this one, outermost first. */
  callers: Workflow[];
  planCache: Map<Workflow, WorkflowPlan>;
}

/**
 * Compiles `workflow`, and the workflows that it calls, into a plan with dependencies, variables and diagnostics. Never
 * throws. A plan with an error diagnostic must not run.
 */
export function planWorkflow(workflow: Workflow, library: Library): WorkflowPlan {
  const plan = buildPlan(workflow, { library, callers: [], planCache: new Map() });
  if (plan.instanceCount > MAX_STEP_INSTANCES)
    addErrorDiagnostic(plan, workflow.at, TOO_MANY_INSTANCES_MESSAGE, "Split the job.");
  return plan;
}

/** Returns `plan` and the plans of all workflows that it calls, directly or not, each once. */
export function collectPlans(plan: WorkflowPlan): WorkflowPlan[] {
  const plans = new Set([plan]);
  for (const { steps } of plans) for (const { inner } of steps) if (inner) plans.add(inner);
  return [...plans];
}

function buildPlan(workflow: Workflow, context: PlanningContext): WorkflowPlan {
  const plan: WorkflowPlan = {
    workflow,
    steps: [],
    variables: [],
    usesByName: new Map(),
    baselineIds: new Set(workflow.steps.flatMap(({ known_failures }) => known_failures ?? [])),
    stepIndexes: new Map(workflow.steps.map(({ id }, stepIndex) => [id, stepIndex])),
    declaredVariables: new Map(workflow.variables.map((variable) => [variable.name, variable])),
    diagnostics: [...(workflow.warnings ?? [])],
    env: [],
    instanceCount: 0,
    nestingDepth: 0,
  };
  const inferred = new Map<string, Variable>();
  const indexesByLabel = indexStepsByLabel(workflow);
  const innerContext = { ...context, callers: [...context.callers, workflow] };
  const orderings = workflow.steps.map((spec): StepOrdering => {
    const step: PlanStep = { ...compileStep(spec, context.library, plan), needs: [], handles: new Set() };
    step.inner = planInnerWorkflow(step, plan, innerContext);
    // A workflow with `settings.land` lands as a whole when a step calls it, too.
    const innerLand = step.inner?.workflow.settings.land;
    if (innerLand) step.spec = { ...spec, isolate: true, land: spec.land ?? innerLand };
    plan.steps.push(step);
    const innerCount = step.inner?.instanceCount ?? 0;
    plan.instanceCount += 1 + (Array.isArray(spec.for_each) ? spec.for_each.length * (1 + innerCount) : innerCount);
    if (step.inner) plan.nestingDepth = Math.max(plan.nestingDepth, step.inner.nestingDepth + 1);
    return {
      parallel: spec.parallel,
      dependsOn: resolveDependsOn(step, plan, indexesByLabel),
      uses: resolveUses(step, plan, inferred),
    };
  });
  const compileWorkflowKey = (key: string, source?: string): Template | undefined => {
    const template =
      source === undefined ? undefined : compileKeyTemplate(plan, getKeyPosition(workflow.at, key), source);
    for (const name of template?.names ?? [])
      if (classifyName(plan, undefined, key, name.path) !== "run")
        inferVariable(plan, inferred, { ...name, key }, getKeyPosition(workflow.at, key));
    return template;
  };
  plan.outputDir = compileWorkflowKey("settings.output_dir", workflow.settings.output_dir);
  plan.branch = compileWorkflowKey("settings.branch", workflow.settings.branch);
  plan.onto = compileWorkflowKey("settings.onto", workflow.settings.onto);
  for (const { key, cause, fix } of findBranchProblems(workflow.settings)) {
    const causeWithFlags = cause.replace(/"(branch|onto|land)[^"]*"/g, "$& (--$1)");
    addErrorDiagnostic(plan, getKeyPosition(workflow.at, `settings.${key}`), causeWithFlags, fix);
  }
  plan.outputFile = compileWorkflowKey("output", workflow.output?.file);
  plan.variables = [...workflow.variables, ...inferred.values()];
  plan.usesByName = Map.groupBy(
    plan.steps.flatMap(({ uses }) => uses),
    ({ name }) => name,
  );
  linkDependencies(plan, orderings);
  for (const step of plan.steps) checkRevise(step, plan);
  for (const step of plan.steps) checkKnownFailures(step, plan);
  context.planCache.set(workflow, plan);
  return plan;
}

function planInnerWorkflow(
  { spec, uses }: PlanStep,
  plan: WorkflowPlan,
  context: PlanningContext,
): WorkflowPlan | undefined {
  const { workflow: name, variables } = spec;
  const position = getKeyPosition(spec.at, "workflow");
  const entry = name && catchAsDiagnostic(plan, position, () => requireLibraryEntry(context.library, "workflow", name));
  if (!entry) return undefined;
  const workflow = entry.value;
  const chain = [...context.callers, workflow].map((caller) => caller.name).join(" → ");
  if (context.callers.some((caller) => caller.name === workflow.name && caller.at.file === workflow.at.file)) {
    addErrorDiagnostic(plan, position, `A workflow calls itself: ${chain}.`, 'To loop, put "repeat" on the step.');
    return undefined;
  }
  const cachedPlan = context.planCache.get(workflow);
  const isTooDeep = context.callers.length + (cachedPlan?.nestingDepth ?? 0) > MAX_NESTING_DEPTH;
  const inner = isTooDeep ? undefined : (cachedPlan ?? buildPlan(workflow, context));
  if (!inner)
    addErrorDiagnostic(plan, position, `Workflows nest over ${MAX_NESTING_DEPTH} deep: ${chain}.`, "Flatten some.");
  const names = inner?.variables.map((variable) => variable.name) ?? [];
  for (const variableName of Object.keys(variables).filter((key) => inner && !names.includes(key)))
    addErrorDiagnostic(
      plan,
      getKeyPosition(spec.at, "variables"),
      `"${name}" has no variable "${variableName}".`,
      formatSuggestion(variableName, names),
    );
  for (const declaration of inner?.variables ?? [])
    uses.push({
      key: "workflow",
      name: declaration.name,
      path: [declaration.name],
      required: isInputRequired(declaration),
      declaration,
    });
  return inner;
}

function resolveDependsOn(
  { id, spec }: PlanStep,
  plan: WorkflowPlan,
  indexesByLabel: Map<string, number | undefined>,
): number[] {
  const position = getKeyPosition(spec.at, "depends_on");
  return spec.depends_on.flatMap((name) => {
    const stepIndex = plan.stepIndexes.get(name) ?? indexesByLabel.get(normalizeName(name));
    if (stepIndex === undefined) reportUnknownStep(plan, position, name);
    else if (stepIndex !== plan.stepIndexes.get(id)) return stepIndex;
    else addWarningDiagnostic(plan, position, `Step "${id}" depends on itself, which is ignored.`, "Remove that.");
    return [];
  });
}

/** Returns step indexes by normalized id and name. A label that two steps share maps to undefined. */
function indexStepsByLabel({ steps }: Workflow): Map<string, number | undefined> {
  const indexes = new Map<string, number | undefined>();
  for (const [stepIndex, { id, name = id }] of steps.entries())
    for (const label of new Set([normalizeName(id), normalizeName(name)]))
      indexes.set(label, indexes.has(label) ? undefined : stepIndex);
  return indexes;
}

function reportUnknownStep(plan: WorkflowPlan, position: SourcePosition, name: string): void {
  const fix = plan.diagnostics.length < MAX_SUGGESTIONS ? formatSuggestion(name, [...plan.stepIndexes.keys()]) : "";
  addErrorDiagnostic(plan, position, `There is no step "${toSingleLine(name)}".`, fix);
}

/**
 * Returns the indexes of the steps whose results `step` uses, and adds the undeclared variables that it uses to
 * `inferred`.
 */
function resolveUses(step: PlanStep, plan: WorkflowPlan, inferred: Map<string, Variable>): number[] {
  const usedIndexes: number[] = [];
  const handles = new Set<number>();
  for (const use of step.uses) {
    const { name, key } = use;
    const [, field = ""] = use.path;
    const position = getKeyPosition(step.spec.at, key);
    const nameKind = classifyName(plan, step, key, use.path);
    const stepIndex = plan.stepIndexes.get(name) ?? -1;
    if (nameKind === "variable" && !plan.declaredVariables.has(name)) {
      if (["output", "success", "data", "exit_code"].includes(field)) reportUnknownStep(plan, position, name);
      else if (getLocalNames(step).includes(name))
        addErrorDiagnostic(
          plan,
          position,
          `"${name}" has no value in ${key}, which is read once for the whole step.`,
          "Remove it.",
        );
      else inferVariable(plan, inferred, use, position);
    }
    if (nameKind !== "step") continue;
    const sourceStep = plan.workflow.steps[stepIndex];
    if (!RESULT_FIELDS.includes(field))
      addErrorDiagnostic(
        plan,
        position,
        `A step's result has no field "${field}".`,
        formatSuggestion(field, RESULT_FIELDS),
      );
    else if (
      field === "data" &&
      !sourceStep?.output_schema &&
      !sourceStep?.workflow &&
      !sourceStep?.uses &&
      sourceStep?.for_each === undefined
    )
      addErrorDiagnostic(plan, position, `Step "${name}" has no data.`, 'Give it an "output_schema".');
    else if (field === "file" && name === step.id && sourceStep?.prompt === undefined && !sourceStep?.output)
      addErrorDiagnostic(plan, position, `Step "${name}" has no file.`, 'Give it an "output".');
    else if (CHANGE_FIELDS.includes(field) && !sourceStep?.isolate && !sourceStep?.workflow)
      addErrorDiagnostic(plan, position, `Step "${name}" has no ${field}.`, 'Give it "isolate: true".');
    else if (field === "picked" && !sourceStep?.pick)
      addErrorDiagnostic(plan, position, `Step "${name}" has no "picked".`, 'Give it "pick".');
    if (name !== step.id) usedIndexes.push(stepIndex);
    else if (key === "for_each" || key === "condition")
      addErrorDiagnostic(plan, position, `Step "${name}" uses its own result in ${key}.`);
    if (key === "condition") handles.add(stepIndex);
  }
  const revisedIndex = plan.stepIndexes.get(step.spec.revise ?? "");
  if (revisedIndex !== undefined && step.spec.revise !== step.id) usedIndexes.push(revisedIndex);
  step.handles = handles;
  return usedIndexes;
}

function inferVariable(
  plan: WorkflowPlan,
  inferred: Map<string, Variable>,
  { name, required, declaration }: NameUse,
  position: SourcePosition,
): void {
  if (plan.declaredVariables.has(name)) return;
  const existing = inferred.get(name);
  // The prompt or inner workflow applies its own default.
  const variable = existing ?? { internal: false, ...declaration, name, default: undefined, description: "", required };
  const suggestion = existing
    ? undefined
    : findClosestName(name, [...plan.declaredVariables.keys(), ...RUN_VARIABLE_NAMES]);
  if (suggestion) variable.description = `Not declared. Did you mean "${suggestion}"?`;
  if (suggestion && !declaration)
    addWarningDiagnostic(plan, position, `The variable "${name}" is not declared.`, `Did you mean "${suggestion}"?`);
  if (plan.stepIndexes.has(name)) variable.description = `For that step's result, write ${name}.output.`;
  variable.description ||= declaration?.description ?? "";
  variable.required ||= required;
  inferred.set(name, variable);
}

function linkDependencies(plan: WorkflowPlan, orderings: StepOrdering[]): void {
  const needs = buildDependencyGraph(orderings, plan.workflow.settings.parallel);
  if (!needs) {
    const cause = `The steps have over ${MAX_DEPENDENCIES} dependencies.`;
    addErrorDiagnostic(
      plan,
      getKeyPosition(plan.workflow.at),
      cause,
      "Use for_each, or put one step between parallel groups.",
    );
  }
  for (const [stepIndex, step] of plan.steps.entries()) step.needs = needs?.[stepIndex] ?? [];
  for (const cycle of findDependencyCycles(needs ?? [])) {
    const steps = cycle.flatMap((stepIndex) => plan.steps[stepIndex] ?? []);
    const chain = [...steps, ...steps.slice(0, 1)].map(({ id }) => id).join(" → ");
    const position = getKeyPosition(steps[0]?.spec.at ?? plan.workflow.at, "depends_on");
    const fix = "Reorder them: a step with no depends_on waits for the one before it, and using a result waits for it.";
    addErrorDiagnostic(plan, position, `Steps wait for each other: ${toSingleLine(chain, 500)}.`, fix);
  }
}

function checkKnownFailures(step: PlanStep, plan: WorkflowPlan): void {
  const { known_failures: name, verify } = step.spec;
  if (name === undefined) return;
  const position = getKeyPosition(step.spec.at, "known_failures");
  const baselineStep = plan.steps[plan.stepIndexes.get(name) ?? -1];
  if (verify === undefined)
    addErrorDiagnostic(plan, position, '"known_failures" needs "verify".', "Add the command that runs the tests.");
  if (
    baselineStep &&
    (baselineStep.spec.run === undefined || baselineStep.spec.for_each !== undefined || baselineStep.until)
  )
    addErrorDiagnostic(
      plan,
      position,
      `"${name}" is not one command.`,
      "Name a step that runs the tests, with no for_each or repeat.",
    );
}

/** The revised step answers again, so no other step may use its answer before the approval. */
function checkRevise(step: PlanStep, plan: WorkflowPlan): void {
  const { revise, approve, for_each } = step.spec;
  if (revise === undefined) return;
  const position = getKeyPosition(step.spec.at, "revise");
  const stepIndex = plan.stepIndexes.get(revise) ?? -1;
  const revisedStep = plan.steps[stepIndex];
  if (!revisedStep) {
    reportUnknownStep(plan, position, revise);
    return;
  }
  if (!approve || for_each !== undefined)
    addErrorDiagnostic(
      plan,
      position,
      '"revise" needs a step with "approve" and no "for_each".',
      "Put it on an approval of its own.",
    );
  if (
    revisedStep === step ||
    revisedStep.kind !== "agent" ||
    revisedStep.spec.for_each !== undefined ||
    revisedStep.until
  )
    addErrorDiagnostic(
      plan,
      position,
      `"${revise}" cannot be revised.`,
      "Name an earlier step with a prompt, and no for_each or repeat.",
    );
  const dependents = invertDependencyGraph(plan.steps.map(({ needs }) => needs));
  const laterIndexes = new Set([plan.steps.indexOf(step)]);
  for (const laterIndex of laterIndexes)
    for (const dependent of dependents[laterIndex] ?? []) laterIndexes.add(dependent);
  const prematureStep = plan.steps[dependents[stepIndex]?.find((dependent) => !laterIndexes.has(dependent)) ?? -1];
  if (prematureStep)
    addErrorDiagnostic(
      plan,
      position,
      `"${prematureStep.id}" follows "${revise}" before it is approved.`,
      `Make it depend on "${step.id}".`,
    );
}
