// The parts of a step that need the user: permission prompts and conversations.

import { stripControlCharacters, toSingleLine } from "../../base/text";
import type { Outcome } from "../../engine/task";
import { createConfirmationRequest, type PermissionPrompter } from "../../hosts/plugin";
import type { BackgroundManager } from "../../jobs/background-manager";
import type { LiveTask } from "../../jobs/live-task";
import { askUser } from "../../tasks/ask-user";
import { createFailedResult, logRunMessage, type StepInstance } from "../context";
import conversationPrompt from "../prompts/conversation.md" with { type: "text" };
import { runStepTask } from "./effect";

/**
 * Returns the function with which a step asks the user for a permission, or undefined in an unattended run. The wait is
 * shown on `task`, or on a new task.
 */
export function createPermissionPrompter(
  manager: BackgroundManager,
  instance: StepInstance,
  task?: LiveTask,
): PermissionPrompter | undefined {
  if (!instance.scope.run.caller.attended) return undefined;
  return async (request) => {
    const { detail } = request;
    const requestPermission = async (waitingTask: LiveTask): Promise<boolean> =>
      (await askUser(waitingTask, { on: "permission", detail }, request)).allow;
    if (task) return requestPermission(task);
    const { state } = await runStepTask(
      manager,
      instance,
      { agent: "permission", prompt: detail, isPassive: true },
      async (permissionTask) =>
        (await requestPermission(permissionTask))
          ? { state: "completed", text: "Allowed." }
          : createFailedResult("Declined."),
    );
    return state === "completed";
  };
}

/**
 * Lets the user talk with an interactive step's agent, one turn for each message, and returns the last outcome.
 * Confirming the host's prompt continues the run; declining it keeps the conversation open.
 */
export async function converseWithUser(
  instance: StepInstance,
  task: LiveTask,
  firstOutcome: Outcome,
  sendMessage: (text: string) => Promise<Outcome>,
): Promise<Outcome> {
  const { caller } = instance.scope.run;
  if (!caller.attended) logRunMessage(instance, "info", "Nobody is here to talk with, so the run went on.");
  let outcome = firstOutcome;
  const conversationController = new AbortController();
  const promptSignal = AbortSignal.any([conversationController.signal, task.signal]);
  let isAsking = false;
  let isReleased = !caller.attended;
  const isWaiting = (): boolean =>
    task.state?.activity.state === "waiting" && task.state.activity.on === "conversation";
  while (outcome.state === "completed" && !isReleased) {
    const pendingReply = task.waitForUser({ on: "conversation", detail: outcome.text });
    task.steer = async (text) => {
      task.answer?.({ allow: true, text });
      return true;
    };
    if (!isAsking && caller.ask) {
      isAsking = true;
      const question = `Let the run go on from "${toSingleLine(instance.title)}"? To talk with ${task.id} first, decline.`;
      void caller.ask(createConfirmationRequest(stripControlCharacters(question)), promptSignal).then((allow) => {
        [isAsking, isReleased] = [false, allow];
        if (allow && isWaiting()) task.answer?.({ allow });
      });
    }
    const { allow, text } = await pendingReply;
    task.steer = undefined;
    if (!allow) return { state: "failed", text: outcome.text, cause: `The user stopped it${text ? `: ${text}` : "."}` };
    if (!text?.trim()) break;
    outcome = await sendMessage(`${text}\n\n${conversationPrompt.trim()}`);
  }
  conversationController.abort();
  return outcome;
}
