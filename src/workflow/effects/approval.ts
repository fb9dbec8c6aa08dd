// `approve`: the user's approval, which is valid for the exact question shown and for one execution of the step.

import { formatSuggestion } from "../../base/name-matching";
import { stripControlCharacters, toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { StepResult } from "../../engine/run";
import { renderTemplate, type Template } from "../../formats/templates/template";
import type { PromptReply } from "../../hosts/host";
import { createConfirmationRequest } from "../../hosts/plugin";
import type { LiveTask } from "../../jobs/live-task";
import { askUser } from "../../tasks/ask-user";
import { createFailedResult, getScopeChain, getStepKey, getStepState, type StepInstance } from "../context";
import { computeDigest } from "../digest";
import { findEditedOutputs } from "../outputs/edited-outputs";
import { createTemplateSources } from "../outputs/template-values";
import type { WorkflowPlan } from "../planning/plan";
import type { EffectServices } from "../services";
import { runEffect } from "./effect";

/**
 * Asks the user to approve a step. The result is `completed` if the step needs no approval or is approved. In an
 * unattended run it is `interrupted`, so that a resume can supply the answer.
 */
export async function requestApproval(services: EffectServices, instance: StepInstance): Promise<StepResult> {
  const { step, key, scope } = instance;
  const { job, caller, answers, secrets } = scope.run;
  if (!step.approve) return createApprovedResult();
  const question = renderQuestion(instance, step.approve);
  const askedEvent = {
    type: "step.asked",
    step: key,
    question,
    inputs: computeDigest(question, getStepState(instance)?.inputs),
  } as const;
  const previousApproval = getStepState(instance)?.approval;
  const isSameQuestion = previousApproval?.inputs === askedEvent.inputs;
  if (isSameQuestion && previousApproval.granted) return createApprovedResult(previousApproval.text);
  const presetReply =
    (isSameQuestion ? answers.get(key) : undefined) ?? (isPreapproved(instance) ? { allow: true } : undefined);
  job.record({ ...askedEvent, granted: false });
  const askForApproval = (task: LiveTask): Promise<PromptReply> =>
    askUser(
      task,
      { on: "approval", detail: question },
      { ...createConfirmationRequest(stripControlCharacters(secrets.mask(question))), task: task.id },
    );
  return runEffect(services, instance, {
    kind: "approval",
    request: { agent: "approval", prompt: question, isPassive: true },
    async perform(task) {
      if (!presetReply && !caller.attended)
        return {
          state: "interrupted",
          text: "",
          cause: `It needs a person's approval: ${toSingleLine(question, 300)}`,
        };
      const { allow, text } = presetReply ?? (await askForApproval(task));
      if (!allow && text) job.record({ ...askedEvent, granted: false, text });
      const [editedOutput] = allow && !presetReply ? findEditedOutputs(instance) : [];
      if (editedOutput && key === getStepKey(scope, step.id))
        return {
          state: "interrupted",
          text: "",
          cause: `${editedOutput.file} was edited after the approval was requested.`,
          wasEdited: true,
        };
      return allow ? createApprovedResult(text) : handleRejection(instance, task, text);
    },
    finalize(result) {
      if (result.state === "completed") job.record({ ...askedEvent, granted: true, text: result.text });
      return result;
    },
  });
}

/** Returns the pre-approved step `names` as a set. Throws if one is not the name of a step with `approve` in `plan`. */
export function validateApprovalNames(plan: WorkflowPlan, names: string[]): Set<string> {
  const approvalSteps = names.length > 0 ? listApprovalSteps(plan) : [];
  for (const name of names) {
    if (approvalSteps.includes(name)) continue;
    const fix = approvalSteps.length > 0 ? formatSuggestion(name, approvalSteps) : "The workflow has no approvals.";
    throw new UserError(`There is no step "${toSingleLine(name)}" that asks for approval. ${fix}`, "usage");
  }
  return new Set(names);
}

function listApprovalSteps({ steps }: WorkflowPlan): string[] {
  return steps.flatMap(({ id, approve, inner }) => [
    ...(approve ? [id] : []),
    ...(inner ? listApprovalSteps(inner).map((name) => `${id}/${name}`) : []),
  ]);
}

function isPreapproved({ scope, step }: StepInstance): boolean {
  const callerIds = getScopeChain(scope).flatMap(({ parentInstance }) => parentInstance?.step.id ?? []);
  return scope.run.preapprovedSteps.has([...callerIds.toReversed(), step.id].join("/"));
}

function renderQuestion(instance: StepInstance, template: Template): string {
  return renderTemplate(template, createTemplateSources(instance, "approve")).masked;
}

function createApprovedResult(text?: string): StepResult {
  return { state: "completed", text: text || "Approved." };
}

/**
 * Returns the result of a rejected approval. With `revise`, the user's `note` is sent to the step that it names, and
 * the question is then asked again.
 */
function handleRejection({ scope, step }: StepInstance, task: LiveTask, note: string | undefined): StepResult {
  const { revise, on_no } = step.spec;
  if (revise === undefined || !note?.trim() || scope.results.get(revise)?.state !== "completed") {
    const cause = `The user said no${note ? `: ${note}` : "."}`;
    if (on_no === "stop" && !task.signal.aborted) scope.limits.stop({ state: "cancelled", cause, isDeclined: true });
    return createFailedResult(cause);
  }
  scope.run.job.record({ type: "step.returned", step: getStepKey(scope, revise), text: note });
  return { state: "interrupted", text: "", cause: `The user sent "${revise}" back: ${note}` };
}
