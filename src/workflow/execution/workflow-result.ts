// Computes how a workflow ended, and its final output.

import { truncateMiddleToLine } from "../../base/text";
import { type Output, pickOutputFields } from "../../engine/output";
import { countsAsFailure } from "../../engine/resume";
import type { StepResult } from "../../engine/run";
import { renderTemplate } from "../../formats/templates/template";
import type { SecretMasker } from "../../jobs/secret-masker";
import { isOutputBlank, readRawText } from "../../store/outputs";
import { hasData, pickDataFields, readRawData } from "../../store/result-data";
import { getStepKey, logRunMessage, type VisibleStepResult, type WorkflowScope } from "../context";
import { authorizeOutputFile } from "../effects/file-access";
import { joinOutputSections, resolveOutputPath, saveOutput } from "../outputs/output-files";
import { readWorkflowVariable } from "../outputs/template-values";
import type { PlanStep } from "../planning/plan";
import type { AccessServices } from "../services";

const MAX_CAUSES = 3;

interface EndedStep {
  step: PlanStep;
  result: VisibleStepResult;
}

/**
 * Combines the results of a workflow's ended steps into the workflow's result, and saves the final output if the
 * workflow has `output`.
 */
export async function buildWorkflowResult(services: AccessServices, scope: WorkflowScope): Promise<StepResult> {
  const endedSteps = scope.plan.steps.flatMap((step) => {
    const stepResult = scope.results.get(step.id);
    return stepResult ? { step, result: stepResult } : [];
  });
  const completedSteps = endedSteps.filter(({ result }) => result.state === "completed");
  // An earlier step's output is not the result of a workflow that did not complete.
  const text = "";
  const flawed = endedSteps.some(({ result }) => result.flawed || countsAsFailure(result));
  const stopReason = scope.limits.stopReason;
  const failures = endedSteps.filter(
    ({ step, result }) => countsAsFailure(result) && !step.spec.settings.continue_on_error,
  );
  const interruptedSteps = endedSteps.filter(({ result }) => result.state === "interrupted");
  const isParentStopped = scope.parentInstance?.scope.limits.stopReason !== undefined;
  if (stopReason?.isDeclined && !isParentStopped && failures.every(({ result }) => result.state !== "failed")) {
    const hasOwnWorktree = scope.directory !== (scope.parentInstance?.scope ?? scope.run.caller).directory;
    const discardNote = hasOwnWorktree ? "\nThe work so far was discarded." : "";
    return { state: "completed", text: stopReason.cause + discardNote, isDeclined: true };
  }
  if (stopReason) return { state: isParentStopped ? "interrupted" : stopReason.state, text, cause: stopReason.cause };
  if (failures.length > 0) {
    const failedSteps = failures.map(({ step }) => getStepKey(scope, step.id));
    return { state: "failed", text, cause: formatCauses(scope.run.secrets, failures), failedSteps };
  }
  if (scope.limits.haltReason && !scope.parentInstance?.scope.limits.haltReason)
    return { state: "failed", text, cause: scope.limits.haltReason };
  if (interruptedSteps.length > 0)
    return { state: "interrupted", text, cause: formatCauses(scope.run.secrets, interruptedSteps) };
  const finalOutput = buildFinalOutput(scope, completedSteps);
  const data = pickDataFields(completedSteps.findLast(({ result }) => hasData(result))?.result ?? {});
  const workflowResult: StepResult = { state: "completed", ...pickOutputFields(finalOutput), ...data, flawed };
  return { ...workflowResult, file: (await saveFinalOutput(services, scope, workflowResult)) ?? finalOutput.file };
}

function formatCauses(secrets: SecretMasker, steps: EndedStep[]): string {
  const describeStep = ({ step, result }: EndedStep): string => {
    const cause = secrets.maskAndTruncate(result.cause ?? "", (text) => truncateMiddleToLine(text, 500));
    return `Step "${step.id}"${countsAsFailure(result) ? " failed" : ""}: ${cause}`;
  };
  return steps.slice(0, MAX_CAUSES).map(describeStep).join("\n");
}

/**
 * Joins the outputs of the completed steps that no other step with output comes after. An approval has no output of its
 * own.
 */
function buildFinalOutput(scope: WorkflowScope, completedSteps: EndedStep[]): Output & Pick<StepResult, "file"> {
  const { steps } = scope.plan;
  const stepsWithOutput = completedSteps.filter(
    ({ step, result }) => step.kind !== "approval" && !isOutputBlank(result),
  );
  const ancestorIndexes = new Set(stepsWithOutput.flatMap(({ step }) => step.needs));
  for (const stepIndex of ancestorIndexes) for (const need of steps[stepIndex]?.needs ?? []) ancestorIndexes.add(need);
  const finalSteps = stepsWithOutput.filter(
    ({ step }) => !ancestorIndexes.has(scope.plan.stepIndexes.get(step.id) ?? -1),
  );
  const sections = finalSteps.map(({ step, result }) => ({
    heading: `# ${step.id}`,
    body: result,
  }));
  return sections.length === 1 && sections[0] ? sections[0].body : joinOutputSections(scope.run.job.outputs, sections);
}

async function saveFinalOutput(
  services: AccessServices,
  scope: WorkflowScope,
  result: StepResult,
): Promise<string | undefined> {
  const { outputFile, workflow, steps } = scope.plan;
  const step = steps.at(-1);
  if (!workflow.output || !step) return undefined;
  const isJson = workflow.output.format === "json";
  const name =
    outputFile && renderTemplate(outputFile, { lookup: (path) => readWorkflowVariable(scope, path), env: scope.env });
  const file = resolveOutputPath(scope.outputDirectory, name?.text ?? (isJson ? "result.json" : "result.md"));
  await authorizeOutputFile(
    services,
    { scope, step, key: getStepKey(scope, step.id), title: step.id, locals: {} },
    file,
  );
  const toJson = (): string => JSON.stringify(readRawData(result) ?? { output: readRawText(result) }, null, 2);
  saveOutput(file, isJson ? { text: toJson() } : result);
  logRunMessage({ scope }, "info", `The result is in ${file}`);
  return file;
}
