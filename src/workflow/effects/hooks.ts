import { toSingleLine } from "../../base/text";
import { getErrorMessage } from "../../base/user-error";
import type { StepResult } from "../../engine/run";
import { renderTemplate } from "../../formats/templates/template";
import type { LiveTask } from "../../jobs/live-task";
import { createFailedResult, getStepState, logRunMessage, type StepInstance } from "../context";
import { createTemplateSources } from "../outputs/template-values";
import type { CompiledHook } from "../planning/compile-step";
import { undoUnrecordedHooks } from "../resume/step-changes";
import type { CommandServices, EffectServices, StepServices } from "../services";
import { describeCommandFailure, executeStepCommand, renderStepCommand } from "./commands";
import { runEffect } from "./effect";
import { runInSharedWorktree } from "./shared-attempt";

const HOOK_TIMEOUT_SECONDS = 300;

/**
 * Runs the step's `on_success` or `on_failure` hooks that have not yet run for `result`. A hook's failure is logged and
 * does not fail the step.
 */
export async function runHooks(
  services: CommandServices & EffectServices & Pick<StepServices, "warn">,
  instance: StepInstance,
  result: StepResult,
): Promise<void> {
  const { scope, step, key } = instance;
  const hookKey = result.state === "completed" ? "on_success" : "on_failure";
  for (const hook of step.hooks[hookKey].slice(getStepState(instance)?.completedHookCount)) {
    if (scope.limits.stopReason) return;
    const recordHookDone = (commandTask?: string): void =>
      scope.run.job.record({ type: "step.hooked", step: key, commandTask });
    const completedHookCount = getStepState(instance)?.completedHookCount;
    const hookResult = await runHook(services, { ...instance, ownResult: result }, hookKey, hook, recordHookDone).catch(
      (error) => createFailedResult(getErrorMessage(error)),
    );
    // An abort hook is never recorded as done: while this result is kept, the hook stops a resume too.
    if (scope.limits.stopReason && (hookResult.state !== "completed" || hook.type === "abort")) return;
    if (hookResult.state !== "completed")
      logRunMessage(instance, "warn", `An ${hookKey} hook failed: ${hookResult.cause}`);
    if (getStepState(instance)?.completedHookCount === completedHookCount) recordHookDone();
  }
}

async function runHook(
  services: CommandServices & EffectServices & Pick<StepServices, "warn">,
  instance: StepInstance,
  hookKey: string,
  { type, text }: CompiledHook,
  recordHookDone: (task: string) => void,
): Promise<StepResult> {
  const { scope, step } = instance;
  if (type === "execute") {
    const command = renderStepCommand(instance, hookKey, text);
    await undoUnrecordedHooks(services.getWorktrees, instance);
    const runCommand = async (task: LiveTask): Promise<StepResult> => {
      const commandResult = await executeStepCommand(services, instance, task, command, "hook");
      const cause = commandResult.failure && `The command ${describeCommandFailure(commandResult)}`;
      return { ...(cause ? createFailedResult(cause) : { state: "completed" }), ...commandResult.output };
    };
    return runEffect(services, instance, {
      kind: "hook",
      request: { agent: "hook", prompt: command.masked, timeout: HOOK_TIMEOUT_SECONDS },
      async perform(task) {
        const { shared } = scope;
        const result = await (shared
          ? runInSharedWorktree(shared, task, {}, () => runCommand(task))
          : runCommand(task));
        if (result.state === "completed") recordHookDone(task.id);
        // Nothing goes on from a failed hook.
        else if (shared) await (await services.getWorktrees()).discard(task.id);
        return result;
      },
    });
  }
  const message =
    renderTemplate(text, createTemplateSources(instance, hookKey)).masked ||
    `"${step.id}" ${instance.ownResult?.state}.`;
  if (type === "abort") scope.limits.stop({ state: "failed", cause: `Aborted: ${message}` });
  else logRunMessage(instance, type === "log" && hookKey === "on_success" ? "info" : "warn", message);
  if (type === "notify") services.warn(toSingleLine(scope.run.secrets.mask(message), 500));
  return { state: "completed", text: message };
}
