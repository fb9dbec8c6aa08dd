// Turns a step's `verify` into the checks that its task's verifier runs.

import { type ProjectChecks, resolveProjectChecks } from "../../checks/project-checks";
import { pickOutputFields } from "../../engine/output";
import type { StepResult } from "../../engine/run";
import { extractJson } from "../../formats/schemas/json-schema";
import type { Template } from "../../formats/templates/template";
import type { LiveTask } from "../../jobs/live-task";
import { readRawText } from "../../store/outputs";
import type { Check, ProjectCheck } from "../../tasks/checks/check";
import { Verifier } from "../../tasks/checks/verifier";
import type { IsolationChecks } from "../../tasks/isolation-plan";
import { createFailedResult, getScopeChain, getStepKey, type StepInstance, type WorkflowScope } from "../context";
import { classifyName } from "../planning/names";
import type { CommandServices } from "../services";
import { authorizeStepCommand, createCheckContext, renderStepCommand } from "./commands";

const verifiers = new WeakMap<LiveTask, Verifier>();
/** A step must not choose its own checks by editing the files from which they are detected. */
const projectChecksByVariables = new WeakMap<WorkflowScope["variables"], ProjectChecks>();

export function createVerifier(services: CommandServices, instance: StepInstance, task: LiveTask): Verifier {
  return new Verifier({
    ...createCheckContext(services, instance, task),
    authorize: (command, mayAsk) => authorizeStepCommand(services, instance, task, command, { mayAsk }),
    checkoutBaseTree: task.job.state.run?.baseTree,
    isAgent: instance.step.kind === "agent",
  });
}

export function getVerifier(services: CommandServices, instance: StepInstance, task: LiveTask): Verifier {
  return verifiers.getOrInsertComputed(task, () => createVerifier(services, instance, task));
}

/** Returns what the merge queue needs to verify a step's work. */
export function createIsolationChecks(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
): IsolationChecks {
  return { queues: instance.scope.run.mergeQueues, verifier: getVerifier(services, instance, task) };
}

/** Returns the project's checks. Their test command is that of the nearest workflow with a variable for it. */
export function getProjectCheck(
  { directories }: Pick<CommandServices, "directories">,
  scope: WorkflowScope,
): ProjectCheck {
  const resolveChecks = (): ProjectChecks => {
    const testCommand = getScopeChain(scope)
      .flatMap(({ plan, variables }) => plan.variables.flatMap(({ name, detect }) => (detect ? [variables[name]] : [])))
      .find((value) => typeof value === "string" && value.trim() !== "");
    return resolveProjectChecks(directories, scope.run.snapshot.config.checks, testCommand?.toString());
  };
  return { project: projectChecksByVariables.getOrInsertComputed(scope.variables, resolveChecks) };
}

/** Returns the checks of the step's `verify`. The project's come first, because their formatter changes files. */
export function renderChecks(services: Pick<CommandServices, "directories">, instance: StepInstance): Check[] {
  const { scope, step } = instance;
  const { known_failures, output } = step.spec;
  const commands = (step.verify ?? []).map((template) => {
    const names = listTemplateNames(instance, template);
    const isOutputName = ({ name, path }: Template["names"][number]): boolean =>
      name === "output_dir" ||
      name === step.id ||
      (path[1] === "file" && classifyName(scope.plan, step, "verify", path) === "step");
    return {
      ...renderStepCommand(instance, "verify", template),
      knownFailures: known_failures && getStepKey(scope, known_failures),
      isPerItem: step.spec.for_each !== undefined && names.some(({ name }) => name === "item" || name === "index"),
      readsResults: output !== undefined || names.some(isOutputName),
    };
  });
  return step.hasProjectChecks ? [getProjectCheck(services, scope), ...commands] : commands;
}

/** Returns the step's checks before it has worked, or none if they need what it produces. */
export function renderPendingChecks(services: Pick<CommandServices, "directories">, instance: StepInstance): Check[] {
  const names = instance.step.verify?.flatMap((template) => listTemplateNames(instance, template)) ?? [];
  try {
    return names.some(({ name }) => name === instance.step.id) ? [] : renderChecks(services, instance);
  } catch {
    // If the error remains after the work, `verify` reports it.
    return [];
  }
}

/** Returns the step's `verify` as text, without environment values. */
export function describeVerify(instance: StepInstance): string {
  const { verify = [], hasProjectChecks } = instance.step;
  const commands = verify.map((template) => renderStepCommand(instance, "verify", template).masked);
  return [...(hasProjectChecks ? ["@checks"] : []), ...commands].join("\n");
}

/** Validates the completed `result` of a command or a function against `output_schema` and `verify`. */
export async function validateStepResult(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
  result: StepResult,
): Promise<StepResult> {
  const { verify, spec } = instance.step;
  const output = pickOutputFields(result);
  const extraction = spec.output_schema && extractJson(readRawText(output), spec.output_schema);
  if (extraction && !extraction.ok)
    return {
      ...createFailedResult(`Its output does not fit output_schema: ${extraction.problems.join("; ")}`),
      ...output,
    };
  const ownResult: StepResult = { ...result, data: extraction ? extraction.value : result.data };
  if (!verify) return ownResult;
  const checks = renderChecks(services, { ...instance, ownResult });
  const failure = await getVerifier(services, instance, task).verify(checks, output.text);
  return failure ? { ...createFailedResult(failure.cause), ...output } : ownResult;
}

/** Returns the names that `template` uses, directly or through the step's `variables`. */
function listTemplateNames({ step }: StepInstance, template: Template): Template["names"] {
  return template.names.flatMap((reference) => [
    reference,
    ...(step.variableTemplates.get(reference.name)?.names ?? []),
  ]);
}
