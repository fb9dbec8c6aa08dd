// The data that the generator, the driver and the oracle share.

export type Land = "merge" | "hold" | "branch" | "discard";

export interface Step {
  id: string;
  shape: "single" | "for_each" | "repeat" | "pick-first" | "pick-score";
  /** Undefined for a step that works in the worktree of `settings.land`. */
  land?: Land;
  /** One id for each item, round or candidate. Such a unit of work appends `<UNIT@REVISION>` to several files. */
  units: string[];
  /** Part of the command, so an increment is an edit to the step. */
  revision: number;
  isParallel: boolean;
  hasVerify: boolean;
  hasRetry: boolean;
  continuesOnError: boolean;
  /** Whether it also appends to `log.txt`, which makes its change depend on those of earlier steps. */
  writesLog: boolean;
}

export interface Workflow {
  land?: Exclude<Land, "discard">;
  isSerial: boolean;
  steps: Step[];
}

/** Makes `unit` fail after it has made its edits. */
export interface Fault {
  unit: string;
  /** `exit` fails the command and `verify` the check. `exclusive` fails the check if `partner` has its edits too. */
  symptom: "exit" | "verify" | "exclusive";
  /** `transient` affects one attempt. `project` is a tracked file, and `environment` a file outside the project. */
  source: "transient" | "project" | "environment";
  partner?: string;
}

export type UserAction =
  { type: "edit-file"; path: string; line: string } | { type: "commit" | "amend-and-gc" | "stash" | "pop-stash" };

/** Suspends one process of the run, so that the driver acts at a point that does not depend on timing. */
export interface Breakpoint {
  unit: string;
  /** In the unit's command or check, or else at the start of the nth git process after its command. */
  position: "command" | "verify" | number;
  /** After `switch-branch`, the driver switches back once the run has ended. */
  action: UserAction | { type: "kill" } | { type: "switch-branch" };
}

export type Action =
  | UserAction
  | { type: "run" | "resume"; fromStep?: string; breakpoint?: Breakpoint }
  | { type: "edit-workflow"; summary: string; workflow: Workflow }
  | { type: "add-fault"; fault: Fault }
  | { type: "fix-fault"; fault: Fault; isCommitted: boolean }
  | { type: "apply"; killAtGitProcess?: number }
  | { type: "revert"; isFirstTriedStashed: boolean }
  | { type: "discard" | "prune" | "prune-all" };

export interface History {
  workflow: Workflow;
  faults: Fault[];
  actions: Action[];
}

export const isPick = (step: Step) => step.shape.startsWith("pick");

/** Returns how the work of `step` finally lands. */
export const getFinalLand = (workflow: Workflow, step: Step) =>
  step.land === "discard" ? "discard" : (workflow.land ?? step.land);

export const getBranchName = (workflow: Workflow, step: Step) => `out/${workflow.land ? "workflow" : step.id}`;

/** Returns whether `unit` fails in every attempt, whatever other units do. */
export const isUnitBroken = (faults: Fault[], unit: string) =>
  faults.some((fault) => fault.unit === unit && fault.source !== "transient" && fault.symptom !== "exclusive");

/** Returns the faults that fail the run, in the order of the steps. */
export const listBlockingFaults = (workflow: Workflow, faults: Fault[]) =>
  workflow.steps
    .filter((step) => !step.continuesOnError && !isPick(step))
    .flatMap((step) => faults.filter((fault) => fault.source !== "transient" && step.units.includes(fault.unit)));

/** Returns the steps that may run at the same time as `step`, including itself. */
export function listConcurrentSteps({ steps }: Workflow, step: Step): Step[] {
  const start = steps.findLastIndex((other, index) => index <= steps.indexOf(step) && !(index && other.isParallel));
  const end = steps.findIndex((other, index) => index > start && !other.isParallel);
  return steps.slice(start, end < 0 ? undefined : end);
}

/** Returns every unit that any version of the workflow has. */
export function listAllUnits({ workflow, actions }: History): string[] {
  const versions = [workflow, ...actions.flatMap((action) => (action.type === "edit-workflow" ? action.workflow : []))];
  return [...new Set(versions.flatMap(({ steps }) => steps.flatMap(({ units }) => units)))];
}
