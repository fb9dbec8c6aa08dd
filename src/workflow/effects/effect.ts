// The only path by which a step's work becomes a task.

import { getErrorMessage } from "../../base/user-error";
import { pickOutputFields } from "../../engine/output";
import { NO_PROVIDER } from "../../engine/provider-queue";
import type { StepResult } from "../../engine/run";
import type { Outcome } from "../../engine/task";
import type { ToolUse } from "../../hosts/host";
import type { BackgroundManager } from "../../jobs/background-manager";
import type { LiveTask, TaskRequest } from "../../jobs/live-task";
import { createFailedResult, getStepState, type StepEffect, type StepInstance } from "../context";
import { computeDigest } from "../digest";
import type { EffectServices } from "../services";

type EffectTaskRequest = Pick<TaskRequest, "agent" | "prompt"> & Partial<TaskRequest>;

export interface EffectSpec
  extends Pick<StepEffect, "kind">,
    Partial<Pick<StepEffect, "model" | "hash" | "readPaths" | "agentRequest">> {
  request: EffectTaskRequest;
  perform(task: LiveTask, onTool?: (use: ToolUse) => unknown): Promise<StepResult>;
  /** Runs before the task ends, so that a crash cannot leave finished work in an unfinished step. */
  finalize?(result: StepResult): StepResult;
}

/**
 * Runs `performWork` as a queued task that is listed under the step instance and is stopped with its workflow. Never rejects.
 */
export async function runStepTask(
  manager: BackgroundManager,
  { scope, key, title }: StepInstance,
  request: EffectTaskRequest,
  performWork: (task: LiveTask) => Promise<StepResult>,
): Promise<StepResult> {
  const { job, secrets } = scope.run;
  const { signal } = scope.limits;
  const label = secrets.maskAndTruncate(title);
  let result: StepResult | undefined;
  const outcome = await manager.runTask(
    job,
    { provider: NO_PROVIDER, title: label, step: key, signal, ...request },
    async (task): Promise<Outcome> => {
      task.directory = scope.directory;
      result = await performWork(task).catch((error) => createFailedResult(getErrorMessage(error)));
      return { state: result.state, ...pickOutputFields(result), cause: result.cause };
    },
  );
  if (result?.state === "completed" && outcome.state === "completed") return result;
  const mergedResult = { ...result, ...outcome, ...pickOutputFields(outcome) };
  // A run that timed out has failed, but the step that the timeout stopped is only interrupted.
  return scope.limits.stopReason?.state === "failed" ? { ...mergedResult, state: "interrupted" } : mergedResult;
}

/**
 * Runs one side effect of a step as a task, through the run's interceptor. Agent and shell effects are journaled as
 * attempts.
 */
export function runEffect(
  services: EffectServices,
  instance: StepInstance,
  effectSpec: EffectSpec,
): Promise<StepResult> {
  const { job, intercept } = instance.scope.run;
  const { kind, request, model, readPaths = [], hash = computeDigest(request.prompt) } = effectSpec;
  return runStepTask(services.manager, instance, request, async (task) => {
    const step = instance.key;
    if (kind === "agent" || kind === "shell")
      job.record({
        type: "step.attempted",
        step,
        task: task.id,
        inputs: getStepState(instance)?.inputs ?? "",
        model,
        hash,
      });
    const effect: StepEffect = {
      kind,
      step,
      prompt: request.prompt,
      model,
      hash,
      readPaths,
      task,
      instance,
      agentRequest: effectSpec.agentRequest,
    };
    await instance.scope.shared?.worktree.synchronize();
    const result = await intercept(effect, (onTool) => effectSpec.perform(task, onTool));
    const finalResult = effectSpec.finalize && !task.state?.outcome ? effectSpec.finalize(result) : result;
    instance.scope.limits.addResultSize(finalResult.text.length);
    return finalResult;
  });
}
