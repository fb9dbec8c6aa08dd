// Computes, from the history alone, which revision of each unit's edit may be in the user's files or on its branch.
import { createInitialFiles, type Files } from "./fixtures";
import {
  type Action,
  type Breakpoint,
  type Fault,
  getBranchName,
  getFinalLand,
  type History,
  isPick,
  isUnitBroken,
  listBlockingFaults,
  listConcurrentSteps,
  type Step,
  type Workflow,
} from "./history";

/** The revision of an edit that has not landed. */
export const ABSENT = 0;

export interface UnitExpectation {
  step: Step;
  /** Undefined for the checkout. */
  branch?: string;
  /**
   * It has one element once the run has completed, with two exceptions. An edit that had landed may stay or be
   * undone if its unit is removed, or if its replacement is held.
   */
  allowedRevisions: Set<number>;
}

export class Model {
  workflow: Workflow;
  faults: Fault[];
  /** The checkout without the steps' edits. */
  readonly userFiles: Files;
  readonly units = new Map<string, UnitExpectation>();
  /** The `pick: first` steps of which one candidate, any that passes, must have landed. */
  readonly decidedPicks = new Set<string>();

  constructor(history: History) {
    this.workflow = history.workflow;
    this.faults = history.faults;
    this.userFiles = createInitialFiles(history);
    this.registerUnits();
  }

  /** `breakpoint` is the action's breakpoint if it was hit. */
  recordAction(action: Action | Breakpoint["action"], breakpoint?: Breakpoint): void {
    switch (action.type) {
      case "edit-file":
        this.userFiles[action.path] = `${this.userFiles[action.path] ?? ""}${action.line}\n`;
        break;
      case "edit-workflow":
        this.workflow = action.workflow;
        this.registerUnits();
        break;
      case "add-fault":
        this.faults = [...this.faults, action.fault];
        break;
      case "fix-fault":
        this.faults = this.faults.filter((fault) => fault !== action.fault);
        delete this.userFiles[`faults/${action.fault.unit}`];
        break;
      case "run":
      case "resume":
        if (breakpoint) this.recordAction(breakpoint.action);
        this.recordRun(breakpoint);
        break;
      case "apply":
        for (const step of this.workflow.steps) {
          if (getFinalLand(this.workflow, step) === "hold") this.recordLanding(step, true);
        }
        break;
      case "revert":
        for (const unit of this.units.values()) {
          if (unit.branch) continue;
          unit.allowedRevisions = new Set([ABSENT]);
          this.decidedPicks.delete(unit.step.id);
        }
    }
  }

  private recordRun(breakpoint?: Breakpoint): void {
    const { workflow } = this;
    const { steps } = workflow;
    // A resume may undo the landed edits of any step that it runs again.
    for (const unit of this.units.values()) unit.allowedRevisions.add(ABSENT);
    this.decidedPicks.clear();

    const isKilled = breakpoint?.action.type === "kill";
    const isInterrupted = isKilled || breakpoint?.action.type === "switch-branch";
    const [fault] = listBlockingFaults(workflow, this.faults);
    // A shared worktree lands after its last step. A check also runs during the landing, and so does git.
    if (workflow.land && (fault || (isKilled && breakpoint.position === "command"))) return;
    const failedStep = fault && steps.find(({ units }) => units.includes(fault.unit));
    const lastSteps = failedStep ? listConcurrentSteps(workflow, failedStep) : [];
    for (const step of failedStep ? steps.slice(0, steps.indexOf(lastSteps[0]) + lastSteps.length) : steps) {
      const land = getFinalLand(workflow, step);
      if (land === "merge" || land === "branch") this.recordLanding(step, !isInterrupted && !lastSteps.includes(step));
    }
  }

  private recordLanding(step: Step, isCertain: boolean): void {
    const passingUnits = step.units.filter((unit) => !isUnitBroken(this.faults, unit));
    const landingUnits = step.shape === "pick-score" ? passingUnits.slice(0, 1) : passingUnits;
    for (const [unit, { allowedRevisions }] of this.units) {
      if (!step.units.includes(unit)) continue;
      if (isCertain) allowedRevisions.clear();
      if (landingUnits.includes(unit)) allowedRevisions.add(step.revision);
      if (!landingUnits.includes(unit) || step.shape === "pick-first") allowedRevisions.add(ABSENT);
    }
    if (isCertain && isPick(step)) this.decidedPicks.add(step.id);
  }

  private registerUnits(): void {
    for (const step of this.workflow.steps) {
      const branch = (this.workflow.land ?? step.land) === "branch" ? getBranchName(this.workflow, step) : undefined;
      for (const unit of step.units) {
        if (!this.units.has(unit)) this.units.set(unit, { step, branch, allowedRevisions: new Set([ABSENT]) });
      }
    }
  }
}
