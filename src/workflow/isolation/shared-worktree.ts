// One worktree for all steps of a workflow: the run's own with `settings.land`, or that of an isolated step that calls
// a workflow.

import { onAbort } from "../../base/clock";
import { getAbandonedState, getStepKeysSinceLanding, hasLandedBefore } from "../../engine/abandoned-work";
import { NO_PROVIDER } from "../../engine/provider-queue";
import type { StepResult } from "../../engine/run";
import type { Task } from "../../engine/task";
import { findLastTaskInRunWorktree, getWorktreeChanges, isWorktreePending } from "../../engine/worktree-changes";
import { renderTemplate } from "../../formats/templates/template";
import type { LiveTask } from "../../jobs/live-task";
import type { BranchRequest } from "../../tasks/branch-name";
import {
  getStepState,
  logRunMessage,
  type SharedDirectory,
  type StepInstance,
  type TemplateValues,
  type WorkflowScope,
} from "../context";
import { createIsolationChecks, createVerifier } from "../effects/verify";
import { saveMissingEdits } from "../outputs/changes";
import { readWorkflowVariable } from "../outputs/template-values";
import type { IsolationServices, WorktreesProvider } from "../services";
import { discardOtherAttempts, findPreviousRoundChange, runAndLandStep } from "./step-worktree";

export type WorkflowDirectory = Pick<WorkflowScope, "directory" | "shared">;

type WorkflowWork = (workingDirectory: WorkflowDirectory) => Promise<StepResult>;

/**
 * Runs `performWork` in the run's worktree and lands it, if the top-level workflow has `settings.land`; otherwise runs `performWork`
 * in place. A run that started in a worktree stays there, even if its workflow file has changed.
 */
export async function withRunWorktree(
  services: IsolationServices,
  scope: WorkflowScope,
  performWork: WorkflowWork,
): Promise<StepResult> {
  const { job } = scope.run;
  const { workflow, steps } = scope.plan;
  if (!scope.parentInstance && getWorktreeChanges(job.state.tasks.values()).some(isWorktreePending))
    await (await import("../../changes/maintenance")).adoptCopiedChanges(await services.getWorktrees(), job.id);
  const lastTask = findLastTaskInRunWorktree(job.state.tasks.values());
  const land = workflow.settings.land ?? lastTask?.worktree?.land;
  const step = steps.at(-1);
  if (scope.parentInstance || !land || !step) return performWork(scope);
  // The resume plan has already handled work that was discarded or reverted.
  if (lastTask && (await isWorktreeDeleted(services.getWorktrees, lastTask)))
    resetLostSteps(scope, lastTask, "deleted");
  const hasStarted = job.state.tasks.values().some((task) => task.step !== undefined);
  const instance: StepInstance = { scope, step, key: "", title: workflow.name, locals: {} };
  const title = workflow.description?.split("\n")[0] || workflow.name;
  const request = { provider: NO_PROVIDER, agent: "workflow", title, prompt: workflow.name, isPassive: true };
  let result: StepResult | undefined;
  const outcome = await services.manager.runTask(job, request, async (task) => {
    task.setActivity({ state: "running" });
    // Cancelling this task cancels the run.
    const stopListening = onAbort(task.signal, () => scope.limits.stop(task.signal.reason));
    result = await runAndLandStep(
      services,
      instance,
      task,
      {
        key: job.id,
        land,
        isPooled: false,
        isShared: true,
        perform: ({ directory }) =>
          performSteps(services, instance, task, directory, lastTask !== undefined || !hasStarted, performWork),
        checks: createIsolationChecks(services, instance, task),
      },
      renderWorkflowBranch(scope) ?? { [lastTask?.worktree?.isOnto ? "onto" : "branch"]: lastTask?.worktree?.branch },
    ).finally(stopListening);
    return { state: result.state, text: "", cause: result.cause };
  });
  return result ?? outcome;
}

/**
 * Runs `performWork` in one worktree, and lands it, for an isolated step that calls a workflow. `innerValues` holds that
 * workflow's template values.
 */
export async function withInnerWorkflowWorktree(
  services: IsolationServices,
  instance: StepInstance,
  task: LiveTask,
  innerValues: Omit<TemplateValues, "results">,
  performWork: WorkflowWork,
): Promise<StepResult> {
  const { scope } = instance;
  const { job } = scope.run;
  // An attempt may have ended before it opened the worktree that holds the finished steps' edits.
  const lastTask = getStepState(instance)
    ?.attempts.map((attempt) => job.state.tasks.get(attempt.task))
    .findLast((attemptTask) => attemptTask?.worktree);
  const lossReason =
    lastTask &&
    (getAbandonedState(job.state, lastTask) ??
      ((await isWorktreeDeleted(services.getWorktrees, lastTask)) && "deleted"));
  if (lastTask && lossReason) resetLostSteps(scope, lastTask, lossReason);
  const hasStarted = getStepState(instance)?.children.length !== 0;
  const baseChange = await findPreviousRoundChange(services.getWorktrees, instance);
  const key = baseChange?.key ?? lastTask?.worktree?.key ?? task.id;
  await discardOtherAttempts(services.getWorktrees, instance, key);
  return runAndLandStep(
    services,
    instance,
    task,
    {
      key,
      baseChange,
      isShared: true,
      perform: ({ directory, hasMoved }) =>
        performSteps(
          services,
          instance,
          task,
          directory,
          !hasMoved && (lastTask !== undefined || !hasStarted),
          performWork,
        ),
      checks: createIsolationChecks(services, instance, task),
    },
    renderWorkflowBranch(innerValues),
  );
}

/** Runs the steps in the worktree that `task` has opened, and leaves it with the changes of those that stand. */
async function performSteps(
  services: IsolationServices,
  instance: StepInstance,
  task: LiveTask,
  directory: string,
  isReused: boolean,
  performWork: WorkflowWork,
): Promise<StepResult> {
  const worktrees = await services.getWorktrees();
  const worktree = worktrees.getSharedWorktree(task.state?.worktree?.key ?? "");
  const runCheck: SharedDirectory["runCheck"] = (step, check) =>
    createVerifier(services, step, task).checkPresentFiles(check);
  const result = await performWork({ directory, shared: { worktree, isReused, runCheck } });
  await saveMissingEdits(worktrees, instance, await worktree.synchronize());
  return result;
}

async function isWorktreeDeleted(getWorktrees: WorktreesProvider, { worktree }: Task): Promise<boolean> {
  return worktree !== undefined && (await getWorktrees()).isLost(worktree.key);
}

/** Resets the finished steps whose edits were lost with the worktree, so that they run again. */
function resetLostSteps(scope: WorkflowScope, lastTask: Task, lossReason: string): void {
  const { job } = scope.run;
  logRunMessage({ scope, key: lastTask.step }, "warn", `Its work has been ${lossReason}, so it starts again.`);
  if (lastTask.step !== undefined && !hasLandedBefore(job.state, lastTask))
    job.record({ type: "step.emptied", step: lastTask.step });
  else
    for (const step of getStepKeysSinceLanding(job.state, lastTask))
      job.record({ type: "step.reopened", step, reset: true });
}

function renderWorkflowBranch(values: Omit<TemplateValues, "results">): BranchRequest | undefined {
  const { plan, env } = values;
  const [branch, onto] = [plan.branch, plan.onto].map(
    (template) =>
      template && renderTemplate(template, { lookup: (path) => readWorkflowVariable(values, path), env }).text,
  );
  return (branch ?? onto) === undefined ? undefined : { branch, onto };
}
