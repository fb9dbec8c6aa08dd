// Runs one workflow's steps, each as soon as the schedule allows.

import { mkdirSync } from "node:fs";
import { countsAsFailure } from "../../engine/resume";
import type { StepResult } from "../../engine/run";
import { type ScheduleDecision, type StepEndStatus, StepScheduler } from "../../engine/step-scheduler";
import {
  getStepKey,
  getStepState,
  type StepInstance,
  type VisibleStepResult,
  type WorkflowScope,
  type WorkflowScopeOptions,
} from "../context";
import { computeResultDigest } from "../digest";
import { renderMaxRunCost } from "../effects/run-budget";
import { waitForProducerSequence } from "../effects/wait-for-file";
import { withRunWorktree } from "../isolation/shared-worktree";
import { WorkflowLimits, type WorkflowLimitsOptions } from "../limits";
import type { PlanStep } from "../planning/plan";
import { getSequenceAfter } from "../resume/keep-or-run";
import { findKeptFailures } from "../resume/previous-run";
import { listReplacedSteps, undoRemovedSteps } from "../resume/removed-steps";
import type { StepServices } from "../services";
import { runStep } from "./step";
import { buildWorkflowResult } from "./workflow-result";

type StepResultMap = Map<string, VisibleStepResult & { digest: string }>;

/**
 * Runs the steps of one workflow (top-level or inner) within its limits, and returns the workflow's result. Aborting
 * `signal` stops it.
 */
export async function executeWorkflow(
  services: StepServices,
  options: WorkflowScopeOptions,
  signal: AbortSignal,
): Promise<StepResult> {
  const { steps, workflow } = options.plan;
  const results: StepResultMap = new Map();
  options.run.secrets.registerSecrets(options.variables);
  using limits = new WorkflowLimits(createLimitsOptions(services, options), signal);
  const scope: WorkflowScope = {
    ...options,
    results,
    limits,
    schedule: new StepScheduler(steps, workflow.settings.stop_on_error),
  };
  return await withRunWorktree(services, scope, async (workingDirectory) => {
    const locatedScope = { ...scope, ...workingDirectory };
    await runSteps(services, locatedScope, results);
    return buildWorkflowResult(services, locatedScope);
  });
}

function createLimitsOptions(
  services: Pick<StepServices, "clock" | "manager">,
  options: WorkflowScopeOptions,
): WorkflowLimitsOptions {
  const { plan, run, parentInstance, isInline } = options;
  const { max_concurrent, timeout, budget } = plan.workflow.settings;
  const maxCost = parentInstance ? undefined : run.maxCost;
  const timeoutSeconds = Math.min(timeout ?? Infinity, parentInstance?.step.spec.settings.timeout ?? Infinity);
  return {
    job: run.job,
    clock: services.clock,
    manager: services.manager,
    max_concurrent,
    budget: maxCost === undefined ? budget : { ...budget, cost: Math.min(maxCost, budget?.cost ?? Infinity) },
    isMaxCost: maxCost !== undefined && maxCost < (budget?.cost ?? Infinity),
    maxRunCost: parentInstance && renderMaxRunCost(parentInstance),
    timeout: timeoutSeconds < Infinity ? timeoutSeconds : undefined,
    keyPrefix: getStepKey(options, ""),
    isInline,
    countsEarlierSpending: !parentInstance || getStepState(parentInstance)?.children.length !== 0,
    parentLimits: parentInstance?.scope.limits,
  };
}

async function runSteps(services: StepServices, scope: WorkflowScope, results: StepResultMap): Promise<void> {
  const { plan, schedule, run, parentInstance, limits } = scope;
  const instances = createStepInstances(scope);
  const earlierKeys = (parentInstance ? getStepState(parentInstance)?.children : run.job.state.run?.topLevelKeys) ?? [];
  const removedKeys = [...new Set(earlierKeys).difference(new Set(instances.map(({ key }) => key)))];
  if (removedKeys.length > 0) {
    const replacedKeys = listReplacedSteps(scope, removedKeys, instances);
    await undoRemovedSteps(services.getWorktrees, { scope, key: parentInstance?.key ?? "" }, removedKeys, replacedKeys);
  }
  recordPlannedSteps(scope);
  const keptFailures = run.retriesFailures ? new Set() : findKeptFailures(scope, run.job.state);
  /** For each decided step, the highest start sequence among it and all steps before it. */
  const sequences: number[] = [];
  const getDependencySequence = ({ step }: StepInstance): number =>
    step.needs.reduce(
      (latest, need) => Math.max(latest, sequences[need] ?? 0),
      parentInstance?.predecessorSequence ?? 0,
    );

  const onResult = ({ id }: PlanStep, result: VisibleStepResult): void => {
    results.set(id, { ...result, digest: computeResultDigest(result) });
  };

  const runStepAtIndex = async (stepIndex: number, instance: StepInstance): Promise<VisibleStepResult> => {
    const predecessorSequence = Math.max(
      getDependencySequence(instance),
      await waitForProducerSequence(services.clock, instance),
    );
    const result = await runStep(
      services,
      { ...instance, predecessorSequence },
      { keepsFailure: keptFailures.has(instance.step), onResult },
    );
    sequences[stepIndex] = getSequenceAfter({ ...instance, predecessorSequence });
    return result;
  };

  /** Repeats an approval while the user edits the outputs that it shows, or rejects them with a revision note. */
  const runAndRevise = async (stepIndex: number, instance: StepInstance): Promise<VisibleStepResult> => {
    const result = await runStepAtIndex(stepIndex, instance);
    if (result.wasEdited && !limits.stopReason) return runAndRevise(stepIndex, instance);
    const revisedIndex = plan.stepIndexes.get(instance.step.spec.revise ?? "") ?? -1;
    const revisedInstance = instances[revisedIndex];
    if (!revisedInstance || getStepState(revisedInstance)?.note === undefined || limits.stopReason) return result;
    const revisedResult = await runStepAtIndex(revisedIndex, revisedInstance);
    return revisedResult.state === "completed" ? runAndRevise(stepIndex, instance) : result;
  };

  const applyDecision = async ({ step: stepIndex, blockedBy }: ScheduleDecision): Promise<void> => {
    const instance = instances[stepIndex];
    if (!instance || limits.stopReason) return;
    if (blockedBy === undefined) {
      const result = await runAndRevise(stepIndex, instance);
      await applyDecisions(schedule.endStep(stepIndex, getEndStatus(instance, stepIndex, result)));
    } else {
      sequences[stepIndex] = getDependencySequence(instance);
      const reason = `It needs "${plan.steps[blockedBy]?.id}", which failed.`;
      run.job.record({ type: "step.passed", step: instance.key, state: "blocked", reason });
    }
  };
  const applyDecisions = async (decisions: ScheduleDecision[]): Promise<void> =>
    void (await Promise.all(decisions.map(applyDecision)));
  await applyDecisions(schedule.getInitialDecisions());
}

/** Records the workflow's steps in the journal. */
function recordPlannedSteps(scope: WorkflowScope): void {
  const { plan, run, parentInstance, limits } = scope;
  const keys = plan.steps.map(({ id }) => getStepKey(scope, id));
  const steps = plan.steps.map(({ id, kind, needs, spec }) => ({
    key: getStepKey(scope, id),
    title: spec.name ?? id,
    kind,
    needs: needs.flatMap((stepIndex) => keys[stepIndex] ?? []),
    mayFail: spec.settings.continue_on_error || undefined,
    canRevise: spec.revise !== undefined || undefined,
  }));
  limits.requireCapacity(steps);
  run.job.record({ type: "steps.planned", parent: parentInstance?.key, steps });
  const usesOutputDirectory = plan.steps.some(({ uses }) => uses.some(({ name }) => name === "output_dir"));
  if (usesOutputDirectory) mkdirSync(scope.outputDirectory, { recursive: true });
}

function createStepInstances(scope: WorkflowScope): StepInstance[] {
  const { plan, parentInstance } = scope;
  return plan.steps.map((step) => {
    const title = step.spec.name ?? step.id;
    return {
      scope,
      step,
      key: getStepKey(scope, step.id),
      title: parentInstance ? `${parentInstance.title}: ${title}` : title,
      locals: {},
    };
  });
}

function getEndStatus({ scope, step }: StepInstance, stepIndex: number, result: VisibleStepResult): StepEndStatus {
  if (scope.limits.stopReason) return "unfinished";
  if (result.state === "interrupted")
    return scope.schedule.getStoppingFailure(stepIndex) === undefined ? "unfinished" : "held";
  return countsAsFailure(result) && !step.spec.settings.continue_on_error ? "failed" : "clear";
}
