// Runs another workflow as a step.

import { join } from "node:path";
import { UserError } from "../../base/user-error";
import { countsAsFailure } from "../../engine/resume";
import { bindVariables, formatBindingProblems } from "../../formats/variables/binding";
import {
  createBlockedResult,
  getStepState,
  type InstanceResult,
  type StepInstance,
  type TemplateValues,
} from "../context";
import { runStepTask } from "../effects/effect";
import { mayOverlap } from "../isolation/overlap";
import { type WorkflowDirectory, withInnerWorkflowWorktree } from "../isolation/shared-worktree";
import { saveOutput, toStepFileName } from "../outputs/output-files";
import { createMissingListError } from "../outputs/result-fields";
import { createTemplateSources, getExplicitOutputPath } from "../outputs/template-values";
import type { WorkflowPlan } from "../planning/plan";
import type { IsolationServices, StepServices } from "../services";
import { runWithRetries } from "./attempts";

/**
 * Returns the variables of the inner workflow `plan`: the calling step's `variables`, and the calling workflow's values
 * for the rest. Throws if one is missing or invalid.
 */
export function bindInnerVariables(
  instance: StepInstance<TemplateValues>,
  plan: WorkflowPlan,
): Record<string, unknown> {
  rejectFailedLists(instance, plan);
  const { lookup } = createTemplateSources(instance, "workflow");
  const binding = bindVariables(plan.variables, (name) => lookup([name]));
  const problems = formatBindingProblems(binding);
  if (problems.length > 0) throw new UserError(`"${plan.workflow.name}" cannot start: ${problems.join(" ")}`);
  return binding.values;
}

/**
 * Throws if a `for_each` in the inner workflow would iterate over a failed command's output, which is error text and
 * not a list.
 */
function rejectFailedLists({ scope, step }: StepInstance<TemplateValues>, plan: WorkflowPlan): void {
  const forEachUses = plan.steps.flatMap(({ uses }) => uses.filter(({ key }) => key === "for_each"));
  for (const { name, path } of forEachUses.flatMap(
    (forEachUse) => step.variableTemplates.get(forEachUse.name)?.names ?? [],
  )) {
    const result = scope.results.get(name);
    if (result && countsAsFailure(result) && path[1] === "output") throw createMissingListError(name);
  }
}

/** Runs the workflow `plan` as a step, with retries, and in its own worktree if the step has `isolate`. */
export async function runInnerWorkflow(
  services: IsolationServices & Pick<StepServices, "clock" | "runWorkflow">,
  instance: StepInstance,
  plan: WorkflowPlan,
): Promise<InstanceResult> {
  const { scope, step, key } = instance;
  const { run } = scope;
  const blockingReason = scope.limits.countStep();
  if (blockingReason) return createBlockedResult(blockingReason);
  const values = {
    plan,
    variables: bindInnerVariables(instance, plan),
    isInline: false,
    env: scope.env,
    runId: scope.runId,
    timestamp: scope.timestamp,
    outputDirectory: join(scope.outputDirectory, toStepFileName(key)),
  };
  const runInDirectory = ({ directory, shared }: WorkflowDirectory, signal: AbortSignal): Promise<InstanceResult> =>
    services.runWorkflow({ ...values, run, parentInstance: instance, directory, shared }, signal);
  const result = await runWithRetries(services.clock, instance, () => {
    const shared = scope.shared && { ...scope.shared, hasConcurrentCaller: mayOverlap(instance) };
    if (!step.spec.isolate) return runInDirectory({ directory: scope.directory, shared }, scope.limits.signal);
    return runStepTask(
      services.manager,
      instance,
      { agent: "workflow", prompt: plan.workflow.name, isPassive: true },
      (task) => {
        run.job.record({
          type: "step.attempted",
          step: key,
          task: task.id,
          inputs: getStepState(instance)?.inputs ?? "",
          hash: "",
        });
        task.setActivity({ state: "running" });
        return withInnerWorkflowWorktree(services, instance, task, values, (workingDirectory) =>
          runInDirectory(workingDirectory, task.signal),
        );
      },
    );
  });
  const file = result.state === "completed" ? getExplicitOutputPath(instance) : undefined;
  if (file) saveOutput(file, result);
  return { ...result, file: file ?? result.file };
}
