// Generates workflows, their faults and edits to them.
import { type Fault, isPick, listConcurrentSteps, type Step, type Workflow } from "./history";
import type { Random } from "./random";

const UNIT_SUFFIXES = { single: [""], repeat: ["1", "2"] };

function generateStep(random: Random, workflow: Workflow, id: string): Step {
  const shape = random.drawElement([
    ...(["single", "single", "single", "for_each", "for_each", "for_each", "repeat"] as const),
    random.drawElement(["pick-first", "pick-score"]),
  ]);
  const land = workflow.land
    ? random.drawElement([undefined, undefined, undefined, undefined, "merge", "merge", "discard"])
    : random.drawElement(["merge", "merge", "merge", "hold", "hold", "branch", "branch", "discard"]);
  const step: Step = {
    id,
    shape,
    land,
    units: (UNIT_SUFFIXES[shape] ?? ["x", "y"]).map((suffix: string) => id + suffix),
    revision: 1,
    isParallel: false,
    hasVerify: random.drawBoolean(0.8),
    hasRetry: random.drawBoolean(0.25),
    continuesOnError: random.drawBoolean(0.2),
    writesLog: false,
  };
  if (isPick(step) && (!land || land === "discard")) step.land = "merge";
  step.writesLog = shape in UNIT_SUFFIXES && (step.land ?? "merge") === "merge" && random.drawBoolean(0.6);
  return step;
}

export function generateWorkflow(random: Random): Workflow {
  const land = random.drawElement([undefined, undefined, undefined, undefined, "merge", "merge", "hold", "branch"]);
  const workflow: Workflow = { land, isSerial: random.drawBoolean(0.4), steps: [] };
  for (const id of ["a", "b", "c"].slice(0, random.drawElement([1, 2, 2, 2, 3]))) {
    const step = generateStep(random, workflow, id);
    step.isParallel = id !== "a" && !workflow.isSerial && random.drawBoolean(0.25);
    workflow.steps.push(step);
  }
  // Concurrent appends to one file conflict in a clean run too.
  for (const step of workflow.steps) step.writesLog &&= listConcurrentSteps(workflow, step).length === 1;
  return workflow;
}

export function generateFault(random: Random, step: Step): Fault {
  // A fault in an earlier round would also prevent the later round.
  const unit = step.shape === "repeat" ? step.units[1] : random.drawElement(step.units);
  return { unit, symptom: step.hasVerify && random.drawBoolean(0.6) ? "verify" : "exit", source: "environment" };
}

export function generateInitialFaults(random: Random, workflow: Workflow): Fault[] {
  return workflow.steps.flatMap((step): Fault | Fault[] => {
    const fault = generateFault(random, step);
    if (step.hasRetry && random.drawBoolean(0.7)) return { ...fault, source: "transient" };
    if (!random.drawBoolean(step.continuesOnError ? 0.8 : 0.4)) return [];
    const areItemsCombined = step.shape === "for_each" && step.land !== "hold" && step.land !== "discard";
    if (areItemsCombined && step.hasVerify && !step.continuesOnError && random.drawBoolean(0.3)) {
      return { ...fault, unit: step.units[0], partner: step.units[1], symptom: "exclusive" };
    }
    // A step with its own branch starts from that branch's tip, which does not get the user's later commits.
    return step.land !== "branch" && random.drawBoolean(0.5) ? { ...fault, source: "project" } : fault;
  });
}

export interface WorkflowEdit {
  summary: string;
  workflow: Workflow;
  /** A step of `workflow` in which the edit makes `rerunUnits` run. */
  rerunStep?: Step;
  rerunUnits?: string[];
}

/** Removes `unit`, or its whole step if it is not one of several items. Returns undefined if no step would remain. */
export function removeUnit(original: Workflow, unit: string): WorkflowEdit | undefined {
  const workflow = structuredClone(original);
  const index = workflow.steps.findIndex(({ units }) => units.includes(unit));
  const step = workflow.steps[index];
  if (step.shape === "for_each" && step.units.length > 1) {
    step.units = step.units.filter((other) => other !== unit);
    return { summary: `remove item ${unit}`, workflow };
  }
  if (workflow.steps.length === 1) return undefined;
  workflow.steps.splice(index, 1);
  // The next step must not become concurrent with a step that it used to follow.
  if (workflow.steps[index] && !step.isParallel) workflow.steps[index].isParallel = false;
  return { summary: `remove step ${step.id}`, workflow };
}

/** `serialNumber` makes the id of a new step or item unique. */
export function generateEdit(
  random: Random,
  original: Workflow,
  serialNumber: number,
  canRemove: boolean,
): WorkflowEdit {
  const workflow = structuredClone(original);
  const step = random.drawElement(workflow.steps);
  const kind = random.drawElement(["change", "change", "add-step", "add-item", "remove", "remove"]);
  const removal = kind === "remove" && canRemove && removeUnit(original, random.drawElement(step.units));
  if (removal) return removal;
  if (kind === "add-item" && step.shape === "for_each") {
    const unit = `${step.id}z${serialNumber}`;
    step.units.splice(random.drawInteger(0, step.units.length), 0, unit);
    return { summary: `add item ${unit}`, workflow, rerunStep: step, rerunUnits: [unit] };
  }
  if (kind === "add-step") {
    const newStep = generateStep(random, workflow, `new${serialNumber}s`);
    const index = random.drawInteger(0, workflow.steps.length);
    workflow.steps.splice(workflow.steps[index]?.isParallel ? workflow.steps.length : index, 0, newStep);
    return { summary: `add step ${newStep.id}`, workflow, rerunStep: newStep, rerunUnits: newStep.units };
  }
  step.revision++;
  return { summary: `change step ${step.id}`, workflow, rerunStep: step, rerunUnits: step.units };
}
