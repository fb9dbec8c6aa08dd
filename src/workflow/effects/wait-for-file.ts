import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Clock } from "../../base/clock";
import { sleepWithSignal } from "../../base/clock";
import { getJobState } from "../../engine/job";
import type { Step, StepResult } from "../../engine/run";
import { renderTemplate, type Template } from "../../formats/templates/template";
import {
  createBlockedResult,
  createFailedResult,
  getBlockingReason,
  getStepKey,
  getStepState,
  type InstanceResult,
  type StepInstance,
  type WorkflowScope,
} from "../context";
import { createTemplateSources, getExplicitOutputPath } from "../outputs/template-values";
import type { PlanStep } from "../planning/plan";
import type { AccessServices, EffectServices, StepServices } from "../services";
import { runEffect } from "./effect";
import { authorizeFileWatch } from "./file-access";

const POLL_INTERVAL_MS = 100;

/**
 * Waits until the file that the step's `wait_for_file` names exists, or until the step's timeout. If another step
 * writes that file, waits until that step has ended, in any state.
 */
export async function waitForFile(
  services: AccessServices & EffectServices & Pick<StepServices, "clock">,
  instance: StepInstance,
): Promise<InstanceResult> {
  const { scope, step } = instance;
  const completedResult: StepResult = { state: "completed", text: "" };
  if (!step.waitFor) return completedResult;
  const { path, masked, candidatePaths, producer } = resolveAwaitedFile(instance, step.waitFor);
  if (!producer) await authorizeFileWatch(services, instance, path, masked);
  const isWaitOver = (): boolean => (producer ? hasEnded(scope, producer) : candidatePaths.some(existsSync));
  if (isWaitOver()) return completedResult;
  const { clock, manager } = services;
  const timeoutSeconds = step.spec.settings.timeout ?? manager.getLimits().timeout;
  return runEffect(services, instance, {
    kind: "file",
    request: { agent: "wait", prompt: masked, isPassive: true },
    async perform(task): Promise<InstanceResult> {
      let deadline = clock.now() + timeoutSeconds * 1000;
      task.setActivity({ state: "running", detail: `waiting for ${masked}` });
      while (!isWaitOver()) {
        const blockingReason = task.signal.reason?.cause ?? getBlockingReason(instance);
        if (blockingReason) return createBlockedResult(blockingReason);
        if (producer && isAwaitingResume(scope, producer))
          return createBlockedResult(`It needs "${producer.id}", which is unfinished.`);
        if (getJobState(task.job.state) === "waiting") deadline += POLL_INTERVAL_MS;
        if (clock.now() >= deadline) return createFailedResult(`${masked} did not appear within ${timeoutSeconds} s.`);
        await sleepWithSignal(clock, POLL_INTERVAL_MS, task.signal);
      }
      return completedResult;
    },
  });
}

/**
 * For a step that completed before this resume, waits for the step that writes its `wait_for_file` file. Returns that
 * producer's start sequence if it has run again since, and otherwise 0, so that the resume can tell whether this step
 * is outdated.
 */
export async function waitForProducerSequence(clock: Clock, instance: StepInstance): Promise<number> {
  const { scope, step } = instance;
  if (!step.waitFor || getStepState(instance)?.result?.state !== "completed") return 0;
  let producer: PlanStep | undefined;
  try {
    ({ producer } = resolveAwaitedFile(instance, step.waitFor));
  } catch {
    // The step fails with this error later, in `waitForFile`.
  }
  if (!producer) return 0;
  const getProducerState = (): Step | undefined => getStepState({ scope, key: getStepKey(scope, producer.id) });
  const endedAt = getStepState(instance)?.endedAt ?? Infinity;
  // The two steps may have started together, in either order, so compare with this step's end time.
  const hasRunSince = (): boolean => (getProducerState()?.startedAt ?? 0) > endedAt;
  const isSettled = (): boolean => hasRunSince() || hasEnded(scope, producer) || isAwaitingResume(scope, producer);
  while (!isSettled() && !getBlockingReason(instance))
    await sleepWithSignal(clock, POLL_INTERVAL_MS, scope.limits.signal);
  return hasRunSince() ? (getProducerState()?.startSequence ?? 0) : 0;
}

function resolveAwaitedFile(
  instance: StepInstance,
  template: Template,
): { path: string; masked: string; candidatePaths: string[]; producer?: PlanStep } {
  const { scope, step } = instance;
  const { text, masked } = renderTemplate(template, createTemplateSources(instance, "settings.wait_for_file"));
  const path = resolve(scope.directory, text);
  const candidatePaths = [path, resolve(scope.outputDirectory, text)];
  const producer = scope.plan.steps.find(
    (otherStep) => otherStep !== step && isOutputAmong(scope, otherStep, candidatePaths),
  );
  return { path, masked, candidatePaths, producer };
}

function hasEnded(scope: WorkflowScope, { id }: PlanStep): boolean {
  const result = scope.results.get(id);
  return result
    ? result.state !== "interrupted"
    : getStepState({ scope, key: getStepKey(scope, id) })?.state === "blocked";
}

function isAwaitingResume({ schedule, plan }: WorkflowScope, { id }: PlanStep): boolean {
  return schedule.isAwaitingResume(plan.stepIndexes.get(id) ?? -1);
}

/**
 * Whether the output file of `step` is one of `candidatePaths`. A name that cannot be rendered yet counts as a
 * different file.
 */
function isOutputAmong(scope: WorkflowScope, step: PlanStep, candidatePaths: string[]): boolean {
  try {
    const { outputDirectory, timestamp, plan } = scope;
    const file = getExplicitOutputPath({ scope, step, key: "", title: "", locals: {} });
    // The output directory differs from the configured one if an earlier run has claimed that.
    const configuredDirectory =
      plan.workflow.settings.output_dir?.replaceAll("{{timestamp}}", timestamp) ?? outputDirectory;
    return (
      file !== undefined &&
      [file, file.replace(outputDirectory, () => resolve(scope.directory, configuredDirectory))].some((path) =>
        candidatePaths.includes(path),
      )
    );
  } catch {
    return false;
  }
}
