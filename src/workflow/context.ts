// The context that a step runs in. All of it is immutable: mutable state is in the journal, the schedule or the limits.

import type { SettingsSnapshot } from "../app/app";
import type { Environment } from "../base/environment";
import type { SharedWorktree } from "../changes/worktree/shared-worktree";
import type { Output } from "../engine/output";
import type { BatchLimits } from "../engine/plan-batches";
import type { LogLevel, Step, StepResult } from "../engine/run";
import type { StepScheduler } from "../engine/step-scheduler";
import type { Task } from "../engine/task";
import type { RenderedText } from "../formats/templates/template";
import type { Attachment, PromptReply, ToolUse } from "../hosts/host";
import type { Caller } from "../jobs/caller";
import type { LiveJob } from "../jobs/live-job";
import type { LiveTask } from "../jobs/live-task";
import type { SecretMasker } from "../jobs/secret-masker";
import type { Check, CheckFailure } from "../tasks/checks/check";
import type { MergeQueueMap } from "../tasks/merge-checks";
import type { WorkflowLimits } from "./limits";
import type { PlanStep, WorkflowPlan } from "./planning/plan";
import type { AgentRole } from "./planning/roles";

/** One side effect of a run: a model request, a command, an approval, a hook or a wait for a file. */
export interface StepEffect {
  kind: "agent" | "shell" | "approval" | "hook" | "file";
  /** The key of the step, item or round. */
  step: string;
  /** The rendered prompt, command, question or awaited path, without environment values. */
  prompt: string;
  model?: string;
  /** A hash of the whole request. */
  hash: string;
  /** The files that `{{file:…}}` inserted into the prompt. */
  readPaths: string[];
  task: LiveTask;
  instance: StepInstance;
  /** Set only if `kind` is "agent". */
  agentRequest?: AgentRequest;
}

export interface StepPrompt extends RenderedText {
  /** The outputs of earlier steps that the prompt refers to, by file path. */
  attachedOutputs: Map<string, Output>;
  /** The attachments that the step's `files` key names. */
  attachments: Attachment[];
  /** The paths read through `{{file:…}}` or `files`. */
  readPaths: string[];
  /** The pieces of `text`: each template text, value, inserted file and note. */
  segments: string[];
  /** The prefix of `text` that is the same for all items of the step. */
  sharedPrefix?: string;
  /** The names in the step's item that may be files. */
  expectedFiles?: string[];
}

export interface AgentRequest {
  role: AgentRole;
  prompt: StepPrompt;
  /** The request may continue an earlier attempt's session. */
  mayContinueSession: boolean;
}

/** The first attempt of an item of a step with `batch`. */
export interface BatchMember extends Pick<AgentRequest, "role" | "prompt"> {
  instance: StepInstance;
  task: LiveTask;
  /** The attempt that a resume goes on from. */
  previousTask?: Task;
  onTool?(use: ToolUse): unknown;
}

export interface ItemBatcher {
  /** Resolves when the member's batch has ended. Never rejects. */
  join(member: BatchMember): Promise<void>;
  /** Declares that the item `key` will not join. */
  leave(key: string): void;
}

/** Wraps every effect. It may observe the effect, or supply the result itself by not calling `perform`. */
export type EffectInterceptor = (
  effect: StepEffect,
  perform: (onTool?: (use: ToolUse) => unknown) => Promise<StepResult>,
) => Promise<StepResult>;

/** The data of one run. It holds no project services: see `services.ts`. */
export interface RunContext {
  readonly caller: Caller;
  readonly snapshot: SettingsSnapshot;
  readonly job: LiveJob;
  readonly secrets: SecretMasker;
  readonly intercept: EffectInterceptor;
  /** The user's answers to the approvals that interrupted the run, by step key. */
  readonly answers: Map<string, PromptReply>;
  /** The keys of the steps that the user approved in advance. */
  readonly preapprovedSteps: ReadonlySet<string>;
  /** Dollars that the run may spend, across resumes. */
  readonly maxCost?: number;
  /** The run had completed, so this resume retries the failures that it continued past. */
  readonly retriesFailures: boolean;
  /** The permission requests that are made once per run: one for each agent name, and those for saving outputs. */
  readonly permissionRequests: Map<string, Promise<void>>;
  /** The queues in which isolated work waits to land. */
  readonly mergeQueues: MergeQueueMap;
}

/** A step's result as later steps see it, which includes the state "skipped". */
export type VisibleStepResult = Omit<StepResult, "state"> & { state: StepResult["state"] | "skipped" };

/** Everything that templates and conditions can read in one workflow. */
export interface TemplateValues {
  readonly plan: WorkflowPlan;
  readonly variables: Record<string, unknown>;
  /** The steps were supplied inline by a model, so they may not read environment variables. */
  readonly isInline: boolean;
  readonly env: Environment;
  readonly runId: string;
  readonly timestamp: string;
  /** The directory of the steps' output files. */
  readonly outputDirectory: string;
  /** The results of the steps that have ended, by step id. */
  readonly results: ReadonlyMap<string, VisibleStepResult & { digest: string }>;
}

export interface SharedDirectory {
  readonly worktree: SharedWorktree;
  /** The worktree has the same path as in the previous attempt. */
  readonly isReused: boolean;
  /** The workflow was called by a step or an item that may run at the same time as others. */
  readonly hasConcurrentCaller?: boolean;
  /** Runs a `verify` command of `instance` in the worktree. Returns why it failed, if it did. */
  runCheck(instance: StepInstance, check: Check): Promise<CheckFailure | undefined>;
}

/** One executing workflow: the run's top-level workflow, or one that a step calls. */
export interface WorkflowScope extends TemplateValues {
  readonly run: RunContext;
  /** The step, item or round that called this workflow. */
  readonly parentInstance?: StepInstance;
  /** The working directory of the steps: the caller's directory, or a worktree. */
  readonly directory: string;
  /** Set if `directory` is a worktree that the steps share. */
  readonly shared?: SharedDirectory;
  readonly schedule: StepScheduler;
  readonly limits: WorkflowLimits;
}

export type WorkflowScopeOptions = Omit<WorkflowScope, "results" | "schedule" | "limits">;

/** A step, or one item or round of it. */
export interface StepInstance<S extends TemplateValues = WorkflowScope> {
  readonly scope: S;
  readonly step: PlanStep;
  readonly key: string;
  readonly title: string;
  /** `item`, `index` and `round`. */
  readonly locals: Record<string, unknown>;
  /** The highest start sequence among the instances that this one comes after. */
  readonly predecessorSequence?: number;
  /** Set for an item of a step with `pick`, whose change waits until one is picked. */
  readonly isCandidate?: true;
  /** Set for an item. Lets the next item start, and resolves once every item has ended or is waiting here. */
  readonly waitForSiblings?: () => Promise<unknown>;
  /** Set for an item of a step with `batch`. */
  readonly batcher?: ItemBatcher;
  /** Plain text that is appended to the prompt. */
  readonly promptSuffix?: string;
  /** The result that the step's own id refers to in templates: the previous round's, or the one being validated. */
  readonly ownResult?: VisibleStepResult;
}

/** A step instance's result. `unstarted` is set if the instance was blocked before it did anything. */
export type InstanceResult = StepResult & { unstarted?: true };

export function createFailedResult(cause: string, text = ""): InstanceResult {
  return { state: "failed", text, cause };
}

/** Returns the `interrupted` result of a step instance that `cause` prevented from starting. */
export function createBlockedResult(cause: string): InstanceResult {
  return { state: "interrupted", text: "", cause, unstarted: true };
}

/** Returns the state that the journal records for the step instance with `key`. */
export function getStepState({ scope, key }: Pick<StepInstance, "scope" | "key">): Step | undefined {
  return scope.run.job.state.run?.steps.get(key);
}

/**
 * Returns the journal key of the step `id`: the escaped id, prefixed with the key of the instance that called its
 * workflow.
 */
export function getStepKey({ parentInstance }: Pick<WorkflowScope, "parentInstance">, id: string): string {
  return (parentInstance ? `${parentInstance.key}/` : "") + id.replace(/[%/[#]/g, encodeURIComponent);
}

/** Whether `key` is `stepKey`, or the key of one of that step's items, rounds or inner steps. */
export function isKeyWithinStep(key: string, stepKey: string): boolean {
  return key.startsWith(stepKey) && "/[#".includes(key.charAt(stepKey.length));
}

export function getBatchLimits({ limits, run }: WorkflowScope): BatchLimits {
  return { concurrency: limits.concurrency, marksLastReply: run.snapshot.catalog.marksLastReply };
}

/** Returns `scope` followed by its enclosing scopes, innermost first. */
export function getScopeChain(scope: WorkflowScope): WorkflowScope[] {
  return scope.parentInstance ? [scope, ...getScopeChain(scope.parentInstance.scope)] : [scope];
}

/**
 * Returns why a step instance may not start new work (the workflow was stopped or halted, or a step failed), or
 * undefined if it may.
 */
export function getBlockingReason({ scope, step }: StepInstance): string | undefined {
  const { plan, schedule, limits, parentInstance } = scope;
  const failedStep = plan.steps[schedule.getStoppingFailure(plan.stepIndexes.get(step.id) ?? -1) ?? -1];
  const failureReason = failedStep && `"${failedStep.id}" failed, and stop_on_error is on.`;
  return (
    limits.stopReason?.cause ??
    limits.haltReason ??
    failureReason ??
    (parentInstance && getBlockingReason(parentInstance))
  );
}

/**
 * Marks a failed step in the schedule at once, which blocks other steps. Does nothing for an item, a round, or a step
 * with `continue_on_error`.
 */
export function propagateFailure({ scope, step, key }: StepInstance): void {
  const isWholeStep = key === getStepKey(scope, step.id);
  if (!isWholeStep || step.spec.settings.continue_on_error || scope.limits.stopReason) return;
  scope.schedule.markFailed(scope.plan.stepIndexes.get(step.id) ?? -1);
}

const LOG_LEVELS: LogLevel[] = ["debug", "info", "warn", "error"];

/** Records `text` in the run's log, if `level` is at or above the workflow's `log_level`. */
export function logRunMessage(
  { scope, key }: { scope: WorkflowScope; key?: string },
  level: LogLevel,
  text: string,
): void {
  const isEnabled = LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(scope.plan.workflow.settings.log_level);
  if (isEnabled) scope.run.job.record({ type: "run.logged", level, text, step: key });
}

/** Returns the `deny_commands` of the workflow and of the enclosing ones. */
export function listDeniedCommands(scope: WorkflowScope): string[] {
  return getScopeChain(scope).flatMap(({ plan }) => plan.workflow.settings.deny_commands ?? []);
}
