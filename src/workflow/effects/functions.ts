// Runs the function of a `uses` or `text` step.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { quote } from "shlex";
import { getCheckoutRoot } from "../../actions/permissions/access";
import { runCommand } from "../../actions/shell";
import { STEP_AGENT } from "../../agents/built-ins";
import { sleepWithSignal } from "../../base/clock";
import { resolveSymlinks } from "../../base/symlinks";
import { UserError } from "../../base/user-error";
import type { StepResult } from "../../engine/run";
import { isError } from "../../formats/diagnostic";
import { matchesRulePattern, type PermissionRule } from "../../formats/permissions/rules";
import { validateSource } from "../../formats/schemas/validate";
import { createSourceNode, isMap } from "../../formats/source";
import { renderTemplate, renderValue } from "../../formats/templates/template";
import { Secret } from "../../formats/value";
import type { FunctionContext } from "../../functions/step-function";
import type { LiveTask } from "../../jobs/live-task";
import {
  createFailedResult,
  getBatchLimits,
  listDeniedCommands,
  type StepInstance,
  type TemplateValues,
} from "../context";
import { createTemplateSources } from "../outputs/template-values";
import type { FunctionCall } from "../planning/function-call";
import type { CommandServices } from "../services";
import { authorizeStepCommand } from "./commands";
import { getProjectCheck, getVerifier } from "./verify";

/** A function parses what its commands print, so their output is not truncated. */
const MAX_OUTPUT_LENGTH = 256_000_000;

export interface RenderedCall {
  inputs: Record<string, unknown>;
  /** The call as text, without environment values. */
  masked: string;
}

/** Renders the templates in the inputs of `call`. A template that is a single tag keeps its value's type. */
export function renderFunctionCall(instance: StepInstance<TemplateValues>, call: FunctionCall): RenderedCall {
  const sources = createTemplateSources(instance, call.key);
  const values = mapLeaves(call.inputs, (leaf) => {
    const template = typeof leaf === "string" && call.templates.get(leaf);
    if (!template) return leaf;
    if (call.key === "with") return renderValue(template, sources);
    const { text, masked } = renderTemplate(template, sources);
    return new Secret(text, masked);
  });
  const [inputs, maskedInputs] = (["value", "masked"] as const).map((field) =>
    Object(mapLeaves(values, (leaf) => (leaf instanceof Secret ? leaf[field] : leaf))),
  );
  const masked = call.key === "text" ? maskedInputs.text : `${call.definition.name} ${JSON.stringify(maskedInputs)}`;
  return { inputs, masked };
}

function mapLeaves(value: unknown, transform: (leaf: unknown) => unknown): unknown {
  if (Array.isArray(value)) return value.map((element) => mapLeaves(element, transform));
  if (!isMap(value) || value instanceof Secret) return transform(value);
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, mapLeaves(field, transform)]));
}

/** Validates `inputs` and calls the function in the task's directory. */
export async function callStepFunction(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
  { definition }: FunctionCall,
  inputs: RenderedCall["inputs"],
): Promise<StepResult> {
  const givenInputs = Object.fromEntries(Object.entries(inputs).filter(([, value]) => value !== null));
  // Coercion is for values that were written as text. It would also alter valid data, such as an empty string.
  const exactInput = definition.input.safeParse(givenInputs);
  const { value: input, diagnostics } = exactInput.success
    ? { value: exactInput.data, diagnostics: [] }
    : validateSource(definition.input, createSourceNode(givenInputs, ""));
  if (!input) {
    const problems = diagnostics.filter(isError).map(({ cause, fix }) => `${cause} ${fix}`);
    return createFailedResult(`Invalid "with" for ${definition.name}: ${problems.join(" ")}`);
  }
  const { text, data, failure } = await definition.run(input, createFunctionContext(services, instance, task));
  return { ...(failure === undefined ? { state: "completed" } : createFailedResult(failure)), text, data };
}

/** Returns the `bash` rules of a plain step's agent, with the workflows' `deny_commands`. */
function listAgentShellRules({ scope }: StepInstance): PermissionRule[] {
  const agentRules = scope.run.snapshot.catalog.agents.find(({ name }) => name === STEP_AGENT)?.rules ?? [];
  return [
    ...agentRules.filter(({ action }) => matchesRulePattern(action, "bash")),
    ...listDeniedCommands(scope).map((resource) => ({ resource, effect: "deny" as const })),
  ].map((rule) => ({ ...rule, action: "bash" }));
}

function createFunctionContext(services: CommandServices, instance: StepInstance, task: LiveTask): FunctionContext {
  const { directories, clock, getWorktrees } = services;
  const { signal, job } = task;
  const toActivity = (detail: string) => ({ state: "running" as const, detail: job.secrets.maskAndTruncate(detail) });
  const throwIfStopped = (): void => {
    if (signal.aborted) throw new UserError(signal.reason?.cause ?? "The step was cancelled.");
  };
  return {
    ...{ directories, clock, getWorktrees, signal, task },
    directory: task.directory,
    env: instance.scope.env,
    stepKey: instance.key,
    batchLimits: getBatchLimits(instance.scope),
    runProjectChecks() {
      const check = getProjectCheck(services, instance.scope);
      return getVerifier(services, instance, task).checkPresentFiles(check, check.project.format);
    },
    async runTests() {
      const { test } = getProjectCheck(services, instance.scope).project;
      return test === undefined ? undefined : getVerifier(services, instance, task).runTests(test);
    },
    setActivity: (detail) => task.setActivity(toActivity(detail)),
    async sleep(durationMs, detail) {
      await task.waitWithoutSlot(toActivity(detail), () => sleepWithSignal(clock, durationMs, signal));
      throwIfStopped();
    },
    async runCommand(commandLine, { directory, env, agentCommand, ...options } = {}) {
      const source = typeof commandLine === "string" ? commandLine : commandLine.map(quote).join(" ");
      const display = agentCommand ?? source;
      const unmappedCommand = { source, values: {}, display, masked: job.secrets.mask(display) };
      const { command, ...authorized } = await authorizeStepCommand(services, instance, task, unmappedCommand, {
        cwd: directory,
        restrictions: agentCommand === undefined ? [] : listAgentShellRules(instance),
      });
      using cleanups = new DisposableStack();
      const temporaryDirectory = agentCommand && mkdtempSync(join(tmpdir(), "opun-script-"));
      if (temporaryDirectory) cleanups.defer(() => rmSync(temporaryDirectory, { recursive: true, force: true }));
      if (temporaryDirectory && authorized.sandbox) {
        const writable = ["/dev", getCheckoutRoot(directories, directory ?? task.directory), temporaryDirectory];
        authorized.sandbox = { readOnly: ["/"], writable: writable.map((path) => resolveSymlinks(path)) };
      }
      const { exitCode, failure, stdout, stderr, output } = await runCommand(command, {
        ...authorized,
        ...options,
        env: { ...authorized.env, ...env, ...(temporaryDirectory && { TMPDIR: temporaryDirectory }) },
        maxOutputLength: MAX_OUTPUT_LENGTH,
      });
      throwIfStopped();
      return { exitCode, failure, stdout, stderr, output };
    },
  };
}
