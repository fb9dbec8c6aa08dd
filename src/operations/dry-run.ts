// Describes what a run would do, without starting or writing anything.
import { join } from "node:path";
import { getCallerAccess } from "../actions/permissions/access";
import type { App } from "../app/app";
import { getErrorMessage } from "../base/user-error";
import { formatDiagnostic } from "../formats/diagnostic";
import { formatModelRef } from "../formats/model";
import { prepareCommand } from "../formats/shell/command";
import { evaluateCondition } from "../formats/templates/condition";
import { renderTemplate, type Template, type TemplateContext } from "../formats/templates/template";
import { type Caller, getCallerEnv } from "../jobs/caller";
import { forecastRun } from "../reuse/forecast";
import { renderStepPrompt } from "../workflow/agent/agent-step";
import { getStepKey, type StepInstance, type TemplateValues } from "../workflow/context";
import { bindInnerVariables } from "../workflow/execution/inner-workflow";
import { evaluateItems } from "../workflow/execution/items";
import { createOutputDirectoryResolver } from "../workflow/launch/launch";
import { prepareRun, type RunRequest } from "../workflow/launch/prepare";
import { formatRunTimestamp, toStepFileName } from "../workflow/outputs/output-files";
import { createTemplateSources, getStepOutputPath, isPerItem } from "../workflow/outputs/template-values";
import { buildStepGraph } from "../workflow/planning/graph";
import { classifyName } from "../workflow/planning/names";
import { type RunOrigin, resolveModelAndSubagent, resolveStepRoles } from "../workflow/planning/roles";

/**
 * Returns a text description of the steps that `request` would run, with a forecast, and starts nothing. Throws the
 * same errors as `prepareRun`. With `request.resume`, describes which steps would run again and why.
 */
export async function describeDryRun(app: App, caller: Caller, request: RunRequest): Promise<string> {
  const prepared = await prepareRun(app, caller, request);
  const { plan, variables, origin, isInline, secrets, warnings, resumed } = prepared;
  if (resumed) return `${resumed.summary}\nThis is a dry run: nothing was started.`;
  const [runId, timestamp] = ["run_id", formatRunTimestamp(app.clock.now())];
  const outputDirectory =
    createOutputDirectoryResolver(prepared, runId)?.(timestamp) ?? join(app.store.getJobDirectory(runId), "outputs");
  const values = {
    plan,
    variables,
    isInline,
    env: getCallerEnv(app, caller),
    runId,
    timestamp,
    outputDirectory,
    results: new Map(),
  };
  const lines = [`Dry run of "${plan.workflow.name}": nothing was started.`, ...warnings.map(formatDiagnostic)];
  const forecastLines = forecastRun(prepared, getStaticItemCounts(values));
  return secrets.mask([...lines, ...(await describeSteps(origin, values)), "", ...forecastLines].join("\n"));
}

/** Returns the length of each `for_each` list that depends on no step's result, by step id. */
function getStaticItemCounts(scope: TemplateValues): Map<string, number> {
  const itemCounts = scope.plan.steps.flatMap((step): [string, number][] => {
    const stepInstance = { scope, step, key: "", title: "", locals: {} };
    const items =
      step.spec.for_each !== undefined &&
      isStaticKey(stepInstance, "for_each") &&
      tryOrUndefined(() => evaluateItems(stepInstance));
    return items ? [[step.id, items.length]] : [];
  });
  return new Map(itemCounts);
}

/** Whether the step's value for `key` can be evaluated without any step's result. */
function isStaticKey({ scope, step }: StepInstance<TemplateValues>, key: string): boolean {
  return step.uses.every((use) => use.key !== key || classifyName(scope.plan, step, key, use.path) !== "step");
}

/** Whether the template under `key` branches on a step's result. Rendering such a template would hide one branch. */
function branchesOnStepResult({ scope, step }: StepInstance<TemplateValues>, key: string): boolean {
  const conditionalUses = step.uses.filter((use) => use.key === key && !use.required);
  return conditionalUses.some(({ path }) => classifyName(scope.plan, step, key, path) === "step");
}

/** Describes each step, numbered by its depth in the graph. Steps with the same number can run concurrently. */
async function describeSteps(origin: RunOrigin, values: TemplateValues): Promise<string[]> {
  const results = new Map(values.results);
  const scope = { ...values, results };
  const lines: string[] = [];
  for (const { id, needs, depth } of buildStepGraph(scope.plan)) {
    const step = scope.plan.steps[scope.plan.stepIndexes.get(id) ?? -1];
    if (!step) continue;
    const stepInstance: StepInstance<TemplateValues> = { scope, step, key: getStepKey({}, id), title: id, locals: {} };
    const details = await describeStep(origin, stepInstance).catch((error) => [
      `cannot be shown yet: ${getErrorMessage(error)}`,
    ]);
    lines.push(
      "",
      `${depth + 1}. ${id}${needs.length > 0 ? ` (after ${needs.join(", ")})` : ""}`,
      ...indentLines(details),
    );
    const file =
      step.kind === "agent" || step.output ? tryOrUndefined(() => getStepOutputPath(stepInstance)) : undefined;
    results.set(id, { state: "completed", text: `<${id}.output>`, file, digest: "" });
  }
  return lines;
}

async function describeStep(origin: RunOrigin, stepInstance: StepInstance<TemplateValues>): Promise<string[]> {
  const { step } = stepInstance;
  const { condition, spec } = step;
  const isConditionMet =
    condition && isStaticKey(stepInstance, "condition") && !isPerItem(step, "condition")
      ? evaluateCondition(condition, createTemplateSources(stepInstance, "condition"))
      : true;
  if (!isConditionMet) return [`skipped, since this is false: ${condition?.source}`];
  const items =
    spec.for_each !== undefined && isStaticKey(stepInstance, "for_each") ? evaluateItems(stepInstance) : undefined;
  const firstItemLocals = spec.for_each === undefined ? {} : { item: items?.[0] ?? "<item>", index: 0 };
  const instance = { ...stepInstance, locals: { ...firstItemLocals, round: 1 } };
  const describeCommand = (key: "run" | "verify", template?: Template): string | undefined => {
    if (!template) return undefined;
    const renderedCommand = tryOrUndefined(() => prepareCommand(template, createTemplateSources(instance, key)).masked);
    return `${key}: ${renderedCommand === undefined || branchesOnStepResult(instance, key) ? spec[key] : renderedCommand}`;
  };
  const renderMaskedText = (key: string, template: Template): string =>
    renderTemplate(template, withPlaceholders(createTemplateSources(instance, key))).masked;
  const detailLines = [
    condition && `if: ${condition.source}`,
    spec.for_each !== undefined &&
      (items ? `for each of ${items.length} items, such as:` : `for each of: ${spec.for_each}`),
    spec.repeat && `until: ${spec.repeat.until} (at most ${spec.repeat.max} rounds)`,
    spec.isolate && `in its own worktree${spec.land ? `, with land: ${spec.land}` : ""}`,
    step.approve && `asks: ${renderMaskedText("approve", step.approve)}`,
    describeCommand("run", step.run),
    spec.uses !== undefined && `uses: ${spec.uses}${spec.with ? ` with ${JSON.stringify(spec.with)}` : ""}`,
    spec.text !== undefined && `text: ${spec.text}`,
    step.hasProjectChecks && "verify: @checks",
    ...(step.verify ?? []).map((template) => describeCommand("verify", template)),
    ...(["on_success", "on_failure"] as const).flatMap((key) =>
      spec[key].flatMap(({ data }) => (data?.command ? `${key}: ${data.command}` : [])),
    ),
  ];
  return [...detailLines.flatMap((line) => line || []), ...(await describeStepBody(origin, instance))];
}

async function describeStepBody(origin: RunOrigin, instance: StepInstance<TemplateValues>): Promise<string[]> {
  const { scope, step, key } = instance;
  const { app, caller } = origin;
  if (step.inner) {
    const variables = bindInnerVariables(instance, step.inner);
    const innerScope = {
      ...scope,
      plan: step.inner,
      variables,
      isInline: false,
      outputDirectory: join(scope.outputDirectory, toStepFileName(key)),
    };
    const steps = await describeSteps(origin, { ...innerScope, results: new Map() });
    return [`workflow: ${step.inner.workflow.name}`, ...steps];
  }
  if (!step.prompt) return [];
  const promptContext = {
    access: getCallerAccess(app, caller),
    directory: caller.directory,
    home: app.directories.home,
  };
  const prompt = await renderStepPrompt(instance, step.prompt, promptContext, withPlaceholders).then(
    ({ masked }) => masked,
    (error) => `${step.spec.prompt}\n(Not filled in: ${getErrorMessage(error)})`,
  );
  const roles = resolveStepRoles(
    origin,
    resolveModelAndSubagent(step, (key, template) =>
      tryOrUndefined(() => renderTemplate(template, createTemplateSources(instance, key)).text),
    ),
    prompt,
  ).map(
    ({ agent, models, routingReason }) =>
      `${agent.name} on ${models.map(formatModelRef).join(", else ")}${routingReason ? ` (${routingReason})` : ""}`,
  );
  return [`agent: ${roles.join("; then ")}`, "prompt:", ...indentLines([prompt])];
}

/** Wraps the sources so that a value that is known only at run time renders as `<name>`. */
function withPlaceholders({ lookup, env }: TemplateContext): TemplateContext {
  return {
    env,
    lookup: (path) => (lookup(path) === undefined && path.length > 1 ? `<${path.join(".")}>` : lookup(path)),
  };
}

function tryOrUndefined<T>(callback: () => T): T | undefined {
  try {
    return callback();
  } catch {
    return undefined;
  }
}

function indentLines(lines: string[]): string[] {
  return lines.flatMap((line) => line.split("\n")).map((line) => line && `   ${line}`);
}
