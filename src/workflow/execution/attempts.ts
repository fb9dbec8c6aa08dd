// Attempts a step's prompt or command until it completes: retries, fallback agents, sessions and worktrees.

import type { PreparedPrompt } from "../../actions/prompts";
import type { Clock } from "../../base/clock";
import { sleepWithSignal } from "../../base/clock";
import { truncateMiddle } from "../../base/text";
import { getErrorMessage } from "../../base/user-error";
import { countsAsFailure } from "../../engine/resume";
import type { StepResult } from "../../engine/run";
import type { Task } from "../../engine/task";
import { formatModelRef } from "../../formats/model";
import { renderTemplate } from "../../formats/templates/template";
import type { LiveJob } from "../../jobs/live-job";
import type { LiveTask } from "../../jobs/live-task";
import { authorizeAgents } from "../../tasks/agent-task";
import { type AgentAttempt, createAttachmentContext, renderStepPrompt, runAgentAttempt } from "../agent/agent-step";
import { applyBatchShare, obtainBatchShare } from "../batch/batch-share";
import {
  createBlockedResult,
  createFailedResult,
  getBlockingReason,
  getStepState,
  type InstanceResult,
  logRunMessage,
  propagateFailure,
  type StepInstance,
} from "../context";
import { computeDigest, getDigestContent } from "../digest";
import { renderStepCommand, runShellStep } from "../effects/commands";
import { runEffect } from "../effects/effect";
import { callStepFunction, renderFunctionCall } from "../effects/functions";
import { renderMaxRunCost } from "../effects/run-budget";
import { createPermissionPrompter } from "../effects/user-prompts";
import { validateStepResult } from "../effects/verify";
import { mayWrite } from "../isolation/overlap";
import { hasWorktreeWork, withStepWorktree } from "../isolation/step-worktree";
import { OutputFile } from "../outputs/output-files";
import { createTemplateSources, getExplicitOutputPath, getStepOutputPath } from "../outputs/template-values";
import { type AgentRole, resolveModelAndSubagent } from "../planning/roles";
import type { AgentServices, IsolationServices, StepServices } from "../services";

const INITIAL_BACKOFF_MS = 250;
const MAX_BACKOFF_MS = 30_000;
/** The inputs of a function can be whole diffs, and the journal records the call. */
const MAX_CALL_LENGTH = 4000;

/** One strategy for executing a step: its command, its agent, an escalation model or a fallback agent. */
interface AttemptStrategy {
  role?: AgentRole;
  /** `previousTask` is the attempt to continue from. `isResumed` is true if that attempt predates this resume. */
  attempt(previousTask: Task | undefined, isResumed: boolean): Promise<StepResult>;
}

/**
 * Runs an agent or shell step, with retries, escalation and fallback agents, once the workflow has a free slot.
 * `hadFailed` is true if the step had failed before this resume.
 */
export function runAttempts(
  services: StepServices,
  instance: StepInstance,
  hadFailed: boolean,
): Promise<InstanceResult> {
  const { limits } = instance.scope;
  const runInSlot = async (): Promise<InstanceResult> => {
    const blockingReason =
      getBlockingReason(instance) ??
      haltIfOverBudget(instance) ??
      limits.haltIfResultsTooLarge() ??
      // A batch counts once for all of its items.
      (instance.batcher ? undefined : limits.countStep());
    if (blockingReason) return createBlockedResult(blockingReason);
    const result = await runStrategies(services, instance, hadFailed).catch((error) =>
      createFailedResult(getErrorMessage(error)),
    );
    // Propagate the failure before the slot is released to the next step.
    if (countsAsFailure(result)) propagateFailure(instance);
    return result;
  };
  return instance.step.call?.definition.isLongRunning ? runInSlot() : limits.withSlot(instance.key, runInSlot);
}

/** Calls `attempt` until it does not fail, with up to `settings.retry_count` retries and exponential backoff. */
export async function runWithRetries(
  clock: Clock,
  instance: StepInstance,
  attempt: (retryCount: number) => Promise<InstanceResult>,
): Promise<InstanceResult> {
  const { scope, step } = instance;
  for (let retryCount = 0; ; retryCount++) {
    const result = await attempt(retryCount);
    if (result.state !== "failed" || retryCount >= step.spec.settings.retry_count || getBlockingReason(instance))
      return result;
    logRunMessage(instance, "debug", `Trying again: ${result.cause}`);
    const backoffMs = Math.min(MAX_BACKOFF_MS, INITIAL_BACKOFF_MS * 2 ** retryCount);
    await sleepWithSignal(clock, backoffMs, scope.limits.signal);
    if (getBlockingReason(instance)) return result;
  }
}

async function runStrategies(
  services: StepServices,
  instance: StepInstance,
  hadFailed: boolean,
): Promise<InstanceResult> {
  const { prompt, run, call } = instance.step;
  const strategies = prompt ? await createAgentStrategies(services, instance, prompt) : [];
  if (run) {
    const command = renderStepCommand(instance, "run", run);
    const work = { agent: "shell", prompt: command.masked };
    strategies.push(
      createShellStrategy(services, instance, work, (task) => runShellStep(services, instance, task, command)),
    );
  } else if (call) {
    const { inputs, masked } = renderFunctionCall(instance, call);
    const work = {
      agent: call.key === "text" ? "text" : "function",
      prompt: truncateMiddle(instance.scope.run.secrets.mask(masked), MAX_CALL_LENGTH),
      hash: computeDigest(masked),
      isReadOnly: call.definition.access !== "write" && !instance.step.verify,
    };
    strategies.push(
      createShellStrategy(services, instance, work, (task) => callStepFunction(services, instance, task, call, inputs)),
    );
  }
  const lastTask = findLastAttempt(instance);
  // On a resume a failed step starts from scratch, unless its work is still in a worktree.
  const resumedTask = !hadFailed || hasWorktreeWork(lastTask) ? lastTask : undefined;
  const escalationIndex = strategies.findIndex(
    ({ role }) => role?.isEscalation && getPrimaryModelLabel(role) === resumedTask?.model,
  );
  let result: InstanceResult | undefined;
  for (const { role, attempt } of strategies.slice(Math.max(0, escalationIndex))) {
    const isFirst = result === undefined;
    if (result && role?.isEscalation && !result.rejected) continue;
    if (result)
      logRunMessage(
        instance,
        "warn",
        `${role?.isEscalation ? getPrimaryModelLabel(role) : "A fallback agent"} takes over: ${result.cause}`,
      );
    result = await runWithRetries(services.clock, instance, async (retryCount) => {
      const isResumed = isFirst && retryCount === 0;
      const shouldContinue = retryCount > 0 || role?.isEscalation;
      const attemptResult = await attempt(
        isResumed ? resumedTask : shouldContinue ? findLastAttempt(instance) : undefined,
        isResumed,
      );
      const budgetHaltCause = attemptResult.state === "failed" && haltIfOverBudget(instance);
      return budgetHaltCause ? { ...attemptResult, state: "interrupted" } : attemptResult;
    });
    if (result.state !== "failed" || getBlockingReason(instance)) break;
  }
  return result ?? createFailedResult("The step has no prompt or run command.");
}

/**
 * Returns the latest attempt with the current inputs, preferring one that has a session, a worktree or a batch over one
 * that was interrupted before it had any.
 */
function findLastAttempt(instance: StepInstance): Task | undefined {
  const { attempts = [], inputs } = getStepState(instance) ?? {};
  const startIndex = attempts.findLastIndex((attempt) => attempt.superseded || attempt.inputs !== inputs) + 1;
  const tasks = attempts.slice(startIndex).flatMap(({ task }) => instance.scope.run.job.state.tasks.get(task) ?? []);
  return tasks.findLast(({ session, worktree, batch }) => session ?? worktree ?? batch) ?? tasks.at(-1);
}

function getPrimaryModelLabel({ models: [first] }: AgentRole): string | undefined {
  return first && formatModelRef(first);
}

async function createAgentStrategies(
  services: StepServices,
  instance: StepInstance,
  preparedPrompt: PreparedPrompt,
): Promise<AttemptStrategy[]> {
  const { scope, step } = instance;
  const { run, directory } = scope;
  const prompt = await renderStepPrompt(
    instance,
    preparedPrompt,
    createAttachmentContext(services, instance, directory),
  );
  // After a revision note, the output file holds the rejected answer.
  const isRevising = getStepState(instance)?.note !== undefined;
  const outputFile = new OutputFile(
    getStepOutputPath(instance),
    run.job.outputs,
    isRevising ? undefined : findLastAttempt(instance)?.queuedAt,
  );
  const spec = resolveModelAndSubagent(
    step,
    (key, template) => renderTemplate(template, createTemplateSources(instance, key)).text,
  );
  return services.resolveRoles(spec, prompt.text).map((role) => ({
    role,
    async attempt(previousTask, isResumed) {
      const { name } = role.agent;
      const permission =
        run.permissionRequests.get(name) ??
        authorizeAgents(run.snapshot, { ...run.caller, ask: createPermissionPrompter(services.manager, instance) }, [
          role.agent,
        ]);
      run.permissionRequests.set(name, permission);
      await permission;
      return runAgentEffect(services, instance, { role, prompt, outputFile }, previousTask, isResumed);
    },
  }));
}

function runAgentEffect(
  services: IsolationServices & AgentServices,
  instance: StepInstance,
  baseAttempt: AgentAttempt,
  previousTask: Task | undefined,
  isResumed: boolean,
): Promise<StepResult> {
  const { role, prompt, outputFile } = baseAttempt;
  const { agent, models, routingReason } = role;
  const {
    temperature,
    max_tokens,
    quality_mode,
    tools,
    mcp_servers,
    timeout = agent.timeout,
  } = instance.step.spec.settings;
  const model = getPrimaryModelLabel(role);
  const requestParts = [
    prompt.masked,
    [...prompt.attachedOutputs.values()].map(getDigestContent),
    agent.name,
    agent.prompt,
    model,
  ];
  const hash = computeDigest(...requestParts, temperature, max_tokens, quality_mode, tools, mcp_servers);
  const previousAttempt = getStepState(instance)?.attempts.find(({ task }) => task === previousTask?.id);
  const isEscalating = role.isEscalation && previousAttempt?.model !== model;
  const isAnswered = isResumed && previousAttempt?.hash === hash && getStepState(instance)?.note === undefined;
  const maxRunCost = renderMaxRunCost(instance);
  const getBudgetOverrun = (): string | undefined => instance.scope.limits.getBudgetOverrun(maxRunCost);
  return runEffect(services, instance, {
    kind: "agent",
    model,
    hash,
    readPaths: prompt.readPaths,
    agentRequest: { role, prompt, mayContinueSession: (previousTask?.session ?? previousTask?.batch) !== undefined },
    request: {
      agent: agent.name,
      prompt: prompt.masked,
      provider: models[0]?.provider ?? "",
      timeout,
      describeExceededBudget: getBudgetOverrun,
    },
    async perform(task, onTool) {
      if (routingReason) task.addNote("routing", `Routed to ${agent.name}: ${routingReason}.`);
      const journaledAnswer = isAnswered ? previousAttempt.answer : undefined;
      const earlyResult =
        isResumed && (await obtainBatchShare({ instance, task, role, prompt, previousTask, onTool }, journaledAnswer));
      if (earlyResult) return earlyResult;
      const wasBatched = (task.state?.batch ?? previousTask?.batch) !== undefined;
      return withStepWorktree(
        services,
        instance,
        task,
        { previousTask, isReadOnly: !mayWrite(instance.step, agent) },
        async (isSameDirectory, feedback, uncheckedResult) => {
          if (feedback !== undefined) {
            return runAgentAttempt(services, instance, task, {
              ...baseAttempt,
              previousTask: task.state?.session ? task.state : undefined,
              previousAnswer: uncheckedResult,
              feedback,
              wasBatched,
              onTool,
            });
          }
          const continuedTask =
            isSameDirectory && previousTask?.session && previousTask.agent === agent.name && !isEscalating
              ? previousTask
              : undefined;
          const previousAnswer = continuedTask
            ? journaledAnswer
            : await applyBatchShare(services.getWorktrees, instance, task);
          const escalationCause = isEscalating ? previousTask?.outcome?.cause : undefined;
          return runAgentAttempt(services, instance, task, {
            ...baseAttempt,
            previousTask: continuedTask,
            previousAnswer,
            wasBatched,
            escalationCause,
            onTool,
          });
        },
      );
    },
    finalize: (result) =>
      result.state === "completed" ? finalizeResult(instance.scope.run.job, instance.key, result, outputFile) : result,
  });
}

/** Creates the strategy of a step without a model: `performWork` runs its command or calls its function. */
function createShellStrategy(
  services: IsolationServices,
  instance: StepInstance,
  { agent, prompt, hash, isReadOnly }: { agent: string; prompt: string; hash?: string; isReadOnly?: boolean },
  performWork: (task: LiveTask) => Promise<StepResult>,
): AttemptStrategy {
  const path = getExplicitOutputPath(instance);
  const runAttempt = (previousTask: Task | undefined): Promise<StepResult> => {
    const outputFile = path === undefined ? undefined : new OutputFile(path, instance.scope.run.job.outputs);
    return runEffect(services, instance, {
      kind: "shell",
      hash,
      request: { agent, prompt, timeout: instance.step.spec.settings.timeout },
      perform: (task) =>
        withStepWorktree(
          services,
          instance,
          task,
          { previousTask, isReadOnly },
          async (_isSameDirectory, _feedback, uncheckedResult) => {
            const result = uncheckedResult ?? (await performWork(task));
            return result.state === "completed" ? validateStepResult(services, instance, task, result) : result;
          },
        ),
      finalize: (result) => finalizeResult(instance.scope.run.job, instance.key, result, outputFile),
    });
  };
  return { attempt: runAttempt };
}

function finalizeResult(job: LiveJob, key: string, answer: StepResult, outputFile?: OutputFile): StepResult {
  const result = outputFile ? { ...answer, ...outputFile.finalize(answer), file: outputFile.path } : answer;
  if (result.state === "completed") job.record({ type: "step.ended", step: key, result });
  return result;
}

function haltIfOverBudget({ scope, step }: StepInstance): string | undefined {
  return step.kind === "agent" ? scope.limits.haltIfOverBudget() : undefined;
}
