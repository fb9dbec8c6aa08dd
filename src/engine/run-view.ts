// The view model of a run: its step tree, with each step's tasks, state and cost.
import type { Job } from "./job";
import type { Step } from "./run";
import { getTaskState, type Task, type TaskState } from "./task";
import { addUsage, type Usage, ZERO_USAGE } from "./usage";

export interface StepView {
  step: Step;
  /** A running step has the state of its current task. In an ended run, `pending` means that the step never started. */
  state: Step["state"] | TaskState;
  /** Set for an item that was cancelled individually while its step continued. That is not a failure. */
  isDropped?: true;
  /** Why the step was skipped, was blocked or did not complete. */
  reason?: string;
  /** The step's own attempts, approvals and hooks, oldest first. */
  tasks: Task[];
  /** Includes the usage of `children`. */
  usage: Usage;
  children: StepView[];
}

/**
 * Returns the views of the run's top-level steps, with nested steps, items and rounds as `children`. Takes linear time
 * in the run's size.
 */
export function buildStepTree(job: Job): StepView[] {
  const tasksByStep = Map.groupBy(job.tasks.values(), (task) => task.step);
  const buildViews = (keys: string[]): StepView[] =>
    keys.flatMap((key) => {
      const step = job.run?.steps.get(key);
      return step ? buildStepView(job, step, tasksByStep.get(key) ?? [], buildViews(step.children)) : [];
    });
  return buildViews(job.run?.topLevelKeys ?? []);
}

function buildStepView(job: Job, step: Step, tasks: Task[], children: StepView[]): StepView {
  const usage = [...tasks, ...children].reduce((sum, part) => addUsage(sum, part.usage), ZERO_USAGE);
  const view = {
    step,
    tasks,
    children,
    usage,
    isDropped: step.state === "cancelled" ? step.result?.dropped : undefined,
  };
  if (step.state === "pending") return { ...view, state: "pending" };
  if (job.outcome?.state === "cancelled" && isEndedByCancellation(step, children))
    return { ...view, state: "cancelled", reason: job.outcome.cause };
  if (step.state !== "running") return { ...view, state: step.state, reason: step.reason ?? step.result?.cause };
  if (tasks.length + children.length === 0) return { ...view, state: job.outcome ? "pending" : "queued" };
  if (job.outcome) return { ...view, state: "interrupted", reason: job.outcome.cause };
  const unfinishedTask = tasks.findLast((task) => !task.outcome);
  return { ...view, state: unfinishedTask && children.length === 0 ? getTaskState(unfinishedTask) : "running" };
}

/** The journal has a step as failed if its items were cancelled, and as interrupted if its inner workflow was. */
function isEndedByCancellation({ state }: Step, children: StepView[]): boolean {
  const childStates = new Set(children.flatMap((child) => (child.isDropped ? [] : child.state)));
  return (
    childStates.has("cancelled") && (state === "interrupted" || (state === "failed" && !childStates.has("failed")))
  );
}

/** Whether the step itself failed under `continue_on_error`. Failed items and nested steps are still failures. */
export function isExpectedFailure({ state, step, children }: StepView): boolean {
  return state === "failed" && step.mayFail === true && children.length === 0;
}

/**
 * Returns whether the child `key` of `parentKey` is an item, a round or a nested step, based on the key syntax
 * described in run.ts.
 */
export function getChildKind(parentKey: string, key: string): "item" | "round" | "step" {
  const separator = key[parentKey.length];
  return separator === "[" ? "item" : separator === "#" ? "round" : "step";
}

/** Returns all views of the tree in pre-order: parents before their children. */
export function flattenStepTree(views: StepView[]): StepView[] {
  return views.flatMap((view) => [view, ...flattenStepTree(view.children)]);
}

/** Returns the steps whose approval question is unanswered, in a running or ended run. */
export function getPendingApprovalSteps(job: Job): Step[] {
  const isAwaitingApproval = ({ step }: StepView): boolean =>
    step.approval?.granted === false &&
    step.state !== "skipped" &&
    step.result?.state !== "failed" &&
    !step.result?.isDeclined;
  return flattenStepTree(buildStepTree(job))
    .filter(isAwaitingApproval)
    .map(({ step }) => step);
}
