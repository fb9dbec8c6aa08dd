// Notes that tell a step's agent how its answer will be processed. They are not part of the step's own prompt, so a
// change of wording here marks no finished step as edited, and breaks no saved test.
import { STEP_AGENT } from "../../agents/built-ins";
import { isProjectChecks, type StepSpec } from "../../formats/items/step";
import { toPlainCommand } from "../../tasks/checks/check";
import { formatCheckNote } from "../../tasks/checks/check-note";
import type { StepInstance } from "../context";
import { getProjectCheck, renderChecks } from "../effects/verify";
import type { PlanStep } from "../planning/plan";
import interactivePrompt from "../prompts/interactive.md" with { type: "text" };
import schemaFirstPrompt from "../prompts/schema-first.md" with { type: "text" };
import type { AccessServices } from "../services";

/**
 * Returns the additions to the system prompt for a step with `interactive` or `output_schema`. They are the same for
 * all items of a step, so that the items share a cached prefix.
 */
export function buildSystemNotes(
  { settings, output_schema }: StepSpec,
  agentName: string,
  isAttended: boolean,
): string | undefined {
  const notes = [
    settings.interactive && isAttended && interactivePrompt.trim(),
    output_schema && agentName !== STEP_AGENT && schemaFirstPrompt.trim(),
  ];
  return notes.filter(Boolean).join("\n\n") || undefined;
}

/**
 * Returns `prompt` followed by a note that names the step's `verify` command, if it has one. A command that reads the
 * step's own result cannot be rendered yet, so its template is shown.
 */
export function appendVerifyNote(services: AccessServices, instance: StepInstance, prompt: string): string {
  const { scope, step } = instance;
  if (!step.verify) return prompt;
  const sources = [step.spec.verify ?? []].flat().filter((entry) => !isProjectChecks(entry));
  const checks = isOwnResultVerified(step)
    ? [...(step.hasProjectChecks ? [getProjectCheck(services, scope)] : []), ...sources.map(toPlainCommand)]
    : renderChecks(services, instance);
  return `${prompt}\n\n${scope.run.secrets.mask(formatCheckNote(checks))}`;
}

/** Whether the step's `verify` command refers to the step's own result. */
export function isOwnResultVerified(step: PlanStep): boolean {
  return step.uses.some(({ key, name }) => key === "verify" && name === step.id);
}
