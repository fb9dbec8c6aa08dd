// Generates a history from a seed alone. It omits sequences of actions whose result the documentation leaves open.
import {
  generateEdit,
  generateFault,
  generateInitialFaults,
  generateWorkflow,
  removeUnit,
  type WorkflowEdit,
} from "./generate-workflow";
import {
  type Action,
  type Breakpoint,
  getFinalLand,
  type History,
  isPick,
  isUnitBroken,
  type Land,
  listBlockingFaults,
  listConcurrentSteps,
  type Step,
  type UserAction,
} from "./history";
import { createRandom, type Random } from "./random";

const MAX_GIT_PROCESS_INDEX = 20;

export const generateHistory = (seed: number): History => new HistoryGenerator(createRandom(seed)).generateHistory();

class HistoryGenerator {
  private readonly actions: Action[] = [];
  private workflow: History["workflow"];
  private faults: History["faults"];
  /** The units that are certain to run, or to have run, since the last `apply`. */
  private pendingUnits = new Set<string>();
  private remainingInterruptionCount = 2;

  constructor(private readonly random: Random) {
    this.workflow = generateWorkflow(random);
    this.faults = generateInitialFaults(random, this.workflow);
  }

  generateHistory(): History {
    const { random, actions } = this;
    const history = { workflow: this.workflow, faults: this.faults, actions };
    this.markAllPending();
    this.addUserActions();
    this.addRunsUntilCompleted("run");
    if (random.drawBoolean(0.55)) {
      if (random.drawBoolean(0.6)) this.addApply();
      this.addUserActions();
      this.addRunsUntilCompleted("resume", this.addRerunCause(true));
    }
    const isDiscarded = this.hasHeldWork() && random.drawBoolean(0.25);
    if (isDiscarded) actions.push({ type: "discard" });
    else this.addApply();
    if (this.hasWork("merge") || (this.hasWork("hold") && !isDiscarded)) this.addRevert(!isDiscarded);
    if (random.drawBoolean(0.15)) actions.push({ type: "prune-all" });
    actions.push({ type: "pop-stash" });
    return history;
  }

  private addRunsUntilCompleted(firstType: "run" | "resume", firstFromStep?: string): void {
    const { random, actions } = this;
    for (let type = firstType, fromStep = firstFromStep; ; type = "resume") {
      const breakpoint = random.drawBoolean(0.45) ? this.generateBreakpoint() : undefined;
      actions.push({ type, fromStep, breakpoint });
      const isInterrupted = breakpoint?.action.type === "kill" || breakpoint?.action.type === "switch-branch";
      if (!isInterrupted && listBlockingFaults(this.workflow, this.faults).length === 0) return;
      this.addUserActions();
      if (random.drawBoolean(0.12)) actions.push({ type: "prune" });
      for (const fault of listBlockingFaults(this.workflow, this.faults)) {
        const isInWorkflow = this.workflow.steps.some(({ units }) => units.includes(fault.unit));
        if (!isInWorkflow || random.drawBoolean(0.15)) continue;
        const removal = this.canRemoveUnits() && random.drawBoolean(0.35) && removeUnit(this.workflow, fault.unit);
        if (removal) this.addEdit(removal);
        else {
          // Work for a branch starts from the last commit.
          const isCommitted =
            fault.source === "project" && (this.workflow.land === "branch" || random.drawBoolean(0.5));
          actions.push({ type: "fix-fault", fault, isCommitted });
          this.faults = this.faults.filter((other) => other !== fault);
        }
      }
      fromStep = random.drawBoolean(0.35) ? this.addRerunCause(false) : undefined;
    }
  }

  /** Edits the workflow, or returns a value for `--from-step`. */
  private addRerunCause(canAddFault: boolean): string | undefined {
    const { random } = this;
    if (random.drawBoolean(0.25)) {
      const step = random.drawElement(this.workflow.steps);
      this.markPending(step, step.units);
      return step.id;
    }
    const edit = generateEdit(random, this.workflow, this.actions.length, this.canRemoveUnits());
    this.addEdit(edit);
    const step = edit.rerunStep;
    if (canAddFault && step && step.units === edit.rerunUnits && !step.continuesOnError && !isPick(step)) {
      const fault = generateFault(random, step);
      if (random.drawBoolean(0.25) && !this.faults.some(({ unit }) => unit === fault.unit)) {
        this.actions.push({ type: "add-fault", fault });
        this.faults = [...this.faults, fault];
      }
    }
    return undefined;
  }

  private addEdit({ summary, workflow, rerunStep, rerunUnits = [] }: WorkflowEdit): void {
    this.workflow = workflow;
    this.actions.push({ type: "edit-workflow", summary, workflow });
    if (rerunStep) this.markPending(rerunStep, rerunUnits);
  }

  private addApply(): void {
    // Without held work, `apply` would land the unfinished work of a failed step, which the oracle does not model.
    if (!this.hasHeldWork()) return;
    const { random, actions } = this;
    if (random.drawBoolean(0.25)) actions.push({ type: "prune-all" });
    this.addUserActions();
    const isKilled = this.faults.every(({ source }) => source === "transient") && random.drawBoolean(0.35);
    actions.push({ type: "apply", ...(isKilled && { killAtGitProcess: this.drawGitProcessIndex() }) });
    this.pendingUnits.clear();
  }

  private addRevert(canResume: boolean): void {
    const { random, actions } = this;
    if (!random.drawBoolean(0.4)) return;
    this.addUserActions();
    const hasCommit = actions.some(
      (action) => action.type === "commit" || ("breakpoint" in action && action.breakpoint?.action.type === "commit"),
    );
    actions.push({ type: "revert", isFirstTriedStashed: !hasCommit && random.drawBoolean(0.25) });
    // Only a run whose work is all reverted runs again, and `revert` leaves branches.
    if (!canResume || this.hasWork("branch") || !random.drawBoolean(0.3)) return;
    this.markAllPending();
    actions.push({ type: "resume" });
    this.addApply();
  }

  private addUserActions(): void {
    for (let count = this.random.drawInteger(0, 2); count > 0; count--) this.actions.push(this.generateUserAction());
  }

  private generateUserAction(): UserAction {
    const type = this.random.drawElement(["edit-file", "edit-file", "edit-file", "commit", "amend-and-gc", "stash"]);
    if (type !== "edit-file") return { type };
    const path = this.random.drawElement(["tracked.txt", "untracked.txt", "sections.txt"]);
    return { type, path, line: `user edit ${this.actions.length}` };
  }

  private generateBreakpoint(): Breakpoint | undefined {
    const { random, workflow } = this;
    const step = random.drawElement(workflow.steps);
    const unit = random.drawElement(step.units);
    const position = step.hasVerify && random.drawBoolean(0.4) ? "verify" : "command";
    // A breakpoint suspends one unit. Git commands of the user would race with the merges of concurrent units.
    const isOnlyUnit = step.shape === "single" || step.shape === "repeat";
    const isAlone = isOnlyUnit && listConcurrentSteps(workflow, step).length === 1;
    if (isAlone && random.drawBoolean(0.45)) return { unit, position, action: this.generateUserAction() };
    if (this.remainingInterruptionCount-- <= 0) return undefined;
    if (isAlone && random.drawBoolean(0.3)) return { unit, position, action: { type: "switch-branch" } };
    return {
      unit,
      position: random.drawBoolean(0.4) ? this.drawGitProcessIndex() : position,
      action: { type: "kill" },
    };
  }

  private drawGitProcessIndex = () => this.random.drawInteger(1, MAX_GIT_PROCESS_INDEX);

  /** A removed unit that has landed may stay, and would then exclude its partner for ever. */
  private canRemoveUnits = () => this.faults.every(({ symptom }) => symptom !== "exclusive");

  private markPending(step: Step, units: string[]): void {
    const { steps } = this.workflow;
    const laterSteps = steps.slice(steps.indexOf(listConcurrentSteps(this.workflow, step).at(-1) ?? step) + 1);
    for (const unit of [...units, ...laterSteps.flatMap((later) => later.units)]) this.pendingUnits.add(unit);
  }

  private markAllPending(): void {
    this.pendingUnits = new Set(this.workflow.steps.flatMap(({ units }) => units));
  }

  private listPassingUnits = (land: Land) =>
    this.workflow.steps
      // The rounds of a `repeat` share one change, which a failed round leaves unfinished.
      .filter(({ shape, units }) => shape !== "repeat" || !units.some((unit) => isUnitBroken(this.faults, unit)))
      .flatMap((step) => (getFinalLand(this.workflow, step) === land ? step.units : []))
      .filter((unit) => !isUnitBroken(this.faults, unit));

  private hasWork = (land: Land) => this.listPassingUnits(land).length > 0;

  private hasHeldWork = () => this.listPassingUnits("hold").some((unit) => this.pendingUnits.has(unit));
}
