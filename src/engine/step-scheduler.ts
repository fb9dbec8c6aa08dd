// Decides which steps of one workflow run next, as a function of how its steps have ended so far.
import { invertDependencyGraph } from "./dependency-graph";

export interface ScheduledStep {
  needs: number[];
  /**
   * The steps that this step's condition references. Their failure is left to the condition, and does not block this
   * step.
   */
  handles: ReadonlySet<number>;
}

/**
 * `clear`: completed, skipped, or failed under `continue_on_error`.
 * `held`: prevented from finishing by another step's failure, under `stop_on_error`.
 * `unfinished`: stopped, or in need of user input. Its dependents wait for a resume.
 */
export type StepEndStatus = "clear" | "failed" | "held" | "unfinished";

/** `step` is ready to run, unless `blockedBy` holds the index of a failed step that blocks it. */
export interface ScheduleDecision {
  step: number;
  blockedBy?: number;
}

/**
 * Tracks which steps are ready or blocked. All calls together take linear time in the number of steps and dependencies.
 */
export class StepScheduler {
  private readonly dependents: number[][];
  private readonly unmetCounts: number[];
  /** For each step, the failed steps that blocked one of its predecessors. */
  private readonly inheritedFailures = new Map<number, ReadonlySet<number>>();
  private readonly failedSteps = new Set<number>();
  private readonly stepsAwaitingResume = new Set<number>();

  constructor(
    private readonly steps: ScheduledStep[],
    private readonly stopOnError: boolean,
  ) {
    this.dependents = invertDependencyGraph(steps.map(({ needs }) => needs));
    this.unmetCounts = steps.map(({ needs }) => needs.length);
  }

  getInitialDecisions(): ScheduleDecision[] {
    return this.unmetCounts.flatMap((count, step) => (count === 0 ? [{ step }] : []));
  }

  /**
   * Records a failure before the step's hooks have run and the step has ended, so that the failure stops other steps
   * immediately.
   */
  markFailed(step: number): void {
    this.failedSteps.add(step);
  }

  /**
   * Records that `step` has ended, and returns the steps that become ready or blocked as a result. No step is returned
   * twice.
   */
  endStep(step: number, endStatus: StepEndStatus): ScheduleDecision[] {
    if (endStatus === "unfinished") {
      this.markAwaitingResume(step);
      return [];
    }
    if (endStatus === "failed") this.markFailed(step);
    if (endStatus === "held") this.addInheritedFailures(step, new Set([this.getStoppingFailure(step) ?? step]));
    const decisions: ScheduleDecision[] = [];
    const resolvedSteps = [step];
    for (const dependency of resolvedSteps) {
      for (const dependent of this.dependents[dependency] ?? []) {
        this.unmetCounts[dependent] = (this.unmetCounts[dependent] ?? 0) - 1;
        if (this.unmetCounts[dependent] !== 0) continue;
        const decision = this.decideStep(dependent);
        decisions.push(decision);
        if (decision.blockedBy !== undefined) resolvedSteps.push(dependent);
      }
    }
    return decisions;
  }

  /** Returns the failed step that forbids `step` to start new work under `stop_on_error`, if there is one. */
  getStoppingFailure(step: number): number | undefined {
    const [firstFailure] = this.failedSteps;
    if (!this.stopOnError || firstFailure === undefined) return undefined;
    const handledSteps = [...(this.steps[step]?.handles ?? [])];
    return handledSteps.some((handledStep) => this.failedSteps.has(handledStep)) ? undefined : firstFailure;
  }

  /** Whether `step` ended as `unfinished`, or depends on a step that did. */
  isAwaitingResume(step: number): boolean {
    return this.stepsAwaitingResume.has(step);
  }

  private markAwaitingResume(unfinishedStep: number): void {
    const queue = [unfinishedStep];
    for (const step of queue) {
      if (this.stepsAwaitingResume.has(step)) continue;
      this.stepsAwaitingResume.add(step);
      for (const dependent of this.dependents[step] ?? []) queue.push(dependent);
    }
  }

  /**
   * A step runs if its condition references every upstream failure. A step that was blocked in between has still not
   * run, so the failure continues to block the steps after the handler.
   */
  private decideStep(step: number): ScheduleDecision {
    const { needs = [], handles } = this.steps[step] ?? {};
    const isUnhandled = (failure: number): boolean => !handles?.has(failure);
    for (const dependency of needs) this.addInheritedFailures(step, this.inheritedFailures.get(dependency));
    this.addInheritedFailures(
      step,
      new Set(needs.filter((dependency) => this.failedSteps.has(dependency) && isUnhandled(dependency))),
    );
    for (const failure of this.inheritedFailures.get(step) ?? [])
      if (isUnhandled(failure)) return { step, blockedBy: failure };
    return { step };
  }

  /** Reuses the `failures` object where possible, so that a chain of steps shares one set. */
  private addInheritedFailures(step: number, failures: ReadonlySet<number> | undefined): void {
    const existingFailures = this.inheritedFailures.get(step);
    if (!failures?.size || failures === existingFailures) return;
    this.inheritedFailures.set(step, existingFailures?.union(failures) ?? failures);
  }
}
