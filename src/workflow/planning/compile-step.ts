// Compiles one step's templates and conditions, and lists every name that they use.

import { type PreparedPrompt, preparePrompt } from "../../actions/prompts";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, getUserErrorCode } from "../../base/user-error";
import type { StepKind } from "../../engine/run";
import type { Diagnostic, SourcePosition } from "../../formats/diagnostic";
import { isProjectChecks, type StepHook, type StepSpec } from "../../formats/items/step";
import type { Variable } from "../../formats/schemas/fields";
import { validateJsonSchema } from "../../formats/schemas/json-schema";
import { getKeyPosition } from "../../formats/source";
import { type Condition, parseCondition } from "../../formats/templates/condition";
import type { TemplateProblem, TemplateReferences } from "../../formats/templates/scanner";
import { compileTemplate, type Template } from "../../formats/templates/template";
import type { Library } from "../../library/library";
import { readSkills, type Skill } from "../../library/skills";
import { compileFunctionCall, type FunctionCall } from "./function-call";
import { createJudgeStep, findLandingProblems } from "./landing";

type NameReference = TemplateReferences["names"][number];

/** One use of a name. `key` is the step's YAML key that contains it. */
export interface NameUse extends NameReference {
  key: string;
  /** The variable's declaration in a library prompt or an inner workflow. */
  declaration?: Variable;
}

export interface CompiledHook {
  type: StepHook["type"];
  /** The command or the message. */
  text: Template;
}

export interface CompiledStep {
  id: string;
  kind: StepKind;
  /** The step as parsed from the workflow file. */
  spec: StepSpec;
  prompt?: PreparedPrompt;
  skills: Skill[];
  run?: Template;
  /** Set for `uses` and `text`. */
  call?: FunctionCall;
  approve?: Template;
  /** The commands in `verify`. Set whenever that key is. */
  verify?: Template[];
  /** `verify` includes "@checks". */
  hasProjectChecks: boolean;
  output?: Template;
  waitFor?: Template;
  model?: Template;
  subagent?: Template;
  files: Template[];
  branch?: Template;
  onto?: Template;
  base?: Template;
  maxRunCost?: Template;
  /** `pick.run`. `judge` is the step for `pick.prompt`. */
  score?: Template;
  judge?: CompiledStep;
  condition?: Condition;
  until?: Condition;
  forEach?: Condition;
  /** The templates of the string entries of `variables`. Other entries are passed on unchanged. */
  variableTemplates: Map<string, Template>;
  hooks: Record<"on_success" | "on_failure", CompiledHook[]>;
  uses: NameUse[];
}

/** The diagnostics and environment variable references that are collected while a workflow is compiled. */
export interface CompileFindings {
  diagnostics: Diagnostic[];
  env: { name: string; required: boolean; position: SourcePosition }[];
}

export function addErrorDiagnostic(findings: CompileFindings, position: SourcePosition, cause: string, fix = ""): void {
  findings.diagnostics.push({ ...position, severity: "error", cause, fix });
}

export function addWarningDiagnostic(
  findings: CompileFindings,
  position: SourcePosition,
  cause: string,
  fix: string,
): void {
  findings.diagnostics.push({ ...position, severity: "warning", cause, fix });
}

/**
 * Returns the result of `performWork`. If it throws, adds the error to `findings` as a diagnostic at `position` and returns
 * undefined.
 */
export function catchAsDiagnostic<T>(
  findings: CompileFindings,
  position: SourcePosition,
  performWork: () => T,
): T | undefined {
  try {
    return performWork();
  } catch (error) {
    findings.diagnostics.push({
      ...position,
      severity: "error",
      cause: getErrorMessage(error),
      fix: "",
      code: getUserErrorCode(error),
    });
    return undefined;
  }
}

function recordReferences(
  findings: CompileFindings,
  position: SourcePosition,
  {
    env,
    problems = [],
  }: Pick<TemplateReferences, "env"> & { problems?: (TemplateProblem & Partial<SourcePosition>)[] },
): void {
  for (const problem of problems)
    findings.diagnostics.push(problem.file ? { ...position, ...problem } : { ...problem, ...position });
  for (const variable of env) findings.env.push({ ...variable, position });
}

/**
 * Compiles the template of any workflow key but `prompt`, and adds its problems and environment references to
 * `findings`.
 */
export function compileKeyTemplate(findings: CompileFindings, position: SourcePosition, source: string): Template {
  const template = compileTemplate(source);
  recordReferences(findings, position, template);
  if (template.files.length + template.includes.length > 0)
    addErrorDiagnostic(findings, position, "{{file:…}} and includes work only in a step's prompt.", "Move it there.");
  return template;
}

/**
 * Compiles a step's prompt, templates, conditions and hooks, and lists the names that they use. Adds any problems to
 * `findings`.
 */
export function compileStep(spec: StepSpec, library: Library, findings: CompileFindings): CompiledStep {
  const uses: NameUse[] = [];
  const locateKey = (key: string): SourcePosition => getKeyPosition(spec.at, key);
  const compileKey = (key: string, source: string, positionKey = key): Template => {
    const compiled = compileKeyTemplate(findings, locateKey(positionKey), source);
    for (const name of compiled.names) uses.push({ ...name, key });
    return compiled;
  };
  const compileOptionalKey = (key: string, source?: string): Template | undefined =>
    source === undefined ? undefined : compileKey(key, source);
  const compileExpression = (key: string, source: unknown): Condition | undefined => {
    const parsed =
      typeof source === "string"
        ? catchAsDiagnostic(findings, locateKey(key), () => parseCondition(source))
        : undefined;
    if (parsed) recordReferences(findings, locateKey(key), parsed);
    for (const name of parsed?.names ?? []) uses.push({ ...name, key });
    return parsed;
  };
  const compileHooks = (key: "on_success" | "on_failure"): CompiledHook[] =>
    spec[key].map(({ type, message, data }) => ({
      type,
      text: compileKey(key, (type === "execute" ? data?.command : message) ?? ""),
    }));
  const { prompt: text, output_schema: schema } = spec;
  const prompt =
    text === undefined
      ? undefined
      : catchAsDiagnostic(findings, locateKey("prompt"), () => preparePrompt(library, text));
  if (prompt) recordReferences(findings, locateKey("prompt"), prompt);
  const promptVariables = new Map(prompt?.variables.map((variable) => [variable.name, variable]));
  for (const name of prompt?.names ?? [])
    uses.push({ ...name, key: "prompt", declaration: promptVariables.get(name.name) });
  if (schema) catchAsDiagnostic(findings, locateKey("output_schema"), () => validateJsonSchema(schema, null));
  if (spec.known_failures !== undefined) {
    const name = spec.known_failures;
    uses.push({ key: "known_failures", name, path: [name, "exit_code"], required: true });
  }
  const variableEntries = Object.entries(spec.variables).flatMap(([name, value]): [string, Template][] =>
    typeof value === "string" ? [[name, compileKey("variables", value)]] : [],
  );
  if (Array.isArray(spec.for_each) && /\{\{\s*\w/.test(JSON.stringify(spec.for_each)))
    addWarningDiagnostic(
      findings,
      locateKey("for_each"),
      "The entries of a list are not templates.",
      "Put the {{…}} where {{item}} is used.",
    );
  const judgeSpec = createJudgeStep(spec);
  const judge = judgeSpec && compileStep(judgeSpec, library, findings);
  for (const use of judge?.uses ?? []) uses.push({ ...use, key: "pick.prompt" });
  for (const { key, cause, fix } of findLandingProblems(spec)) addErrorDiagnostic(findings, locateKey(key), cause, fix);
  const verifyEntries = [spec.verify ?? []].flat();
  const verifyCommands = verifyEntries.filter((entry) => !isProjectChecks(entry));
  for (const entry of verifyCommands.filter((command) => /^\s*@/.test(command)))
    addErrorDiagnostic(
      findings,
      locateKey("verify"),
      `"${toSingleLine(entry)}" is not a command.`,
      'Write "@checks" by itself. To add a command, make verify a list.',
    );
  const step: CompiledStep = {
    id: spec.id,
    kind: getStepKind(spec),
    spec,
    prompt,
    skills:
      catchAsDiagnostic(findings, locateKey("skill"), () => readSkills(library.directories, spec.skill ?? [])) ?? [],
    run: compileOptionalKey("run", spec.run),
    call: compileFunctionCall(spec, compileKey, (key, cause, fix) =>
      addErrorDiagnostic(findings, locateKey(key), cause, fix),
    ),
    approve: compileOptionalKey("approve", spec.approve),
    verify: spec.verify === undefined ? undefined : verifyCommands.map((source) => compileKey("verify", source)),
    hasProjectChecks: verifyEntries.some(isProjectChecks),
    output: compileOptionalKey("output", spec.output),
    waitFor: compileOptionalKey("settings.wait_for_file", spec.settings.wait_for_file),
    model: compileOptionalKey("model", spec.model),
    subagent: compileOptionalKey("subagent", spec.subagent),
    files: (spec.files ?? []).map((source) => compileKey("files", source)),
    branch: compileOptionalKey("branch", spec.branch),
    onto: compileOptionalKey("onto", spec.onto),
    base: compileOptionalKey("base", spec.base),
    maxRunCost: compileOptionalKey("max_run_cost", spec.max_run_cost?.toString()),
    score: compileOptionalKey("pick.run", typeof spec.pick === "object" ? spec.pick.run : undefined),
    judge,
    condition: compileExpression("condition", spec.condition),
    until: compileExpression("repeat", spec.repeat?.until),
    forEach: compileExpression("for_each", spec.for_each),
    variableTemplates: new Map(variableEntries),
    hooks: { on_success: compileHooks("on_success"), on_failure: compileHooks("on_failure") },
    uses,
  };
  reportIneffectiveKeys(step, findings);
  return step;
}

function getStepKind({ prompt, run, uses, text, workflow }: StepSpec): StepKind {
  if (prompt !== undefined) return "agent";
  // Resume and isolation treat a function like a command: it has no session, and an interrupted one starts again.
  if ((run ?? uses ?? text) !== undefined) return "shell";
  return workflow === undefined ? "approval" : "workflow";
}

const AGENT_KEYS = [
  ...["provider", "model", "subagent", "strategy", "capabilities", "patterns", "fallback", "max_attempts"],
  ...["escalate", "files", "skill", "batch"],
  ...["temperature", "max_tokens", "quality_mode", "tools", "mcp_servers", "interactive"].map(
    (key) => `settings.${key}`,
  ),
];

function reportIneffectiveKeys({ kind, spec }: CompiledStep, findings: CompileFindings): void {
  const isSet = (key: string): boolean => Object.hasOwn(spec.at.keys, key);
  const ineffectiveKeys =
    kind === "agent"
      ? []
      : [...AGENT_KEYS, ...(kind === "approval" ? ["isolate", "land", "branch", "onto", "base", "output"] : [])];
  for (const key of ineffectiveKeys.filter(isSet))
    addWarningDiagnostic(
      findings,
      getKeyPosition(spec.at, key),
      `"${key}" has no effect on a step without a prompt.`,
      "Remove it.",
    );
  if (spec.uses !== undefined && isSet("output_schema"))
    addErrorDiagnostic(
      findings,
      getKeyPosition(spec.at, "output_schema"),
      '"output_schema" cannot be combined with "uses": the function defines its data.',
      "Remove it.",
    );
  if (kind !== "workflow" && kind !== "agent" && isSet("max_run_cost"))
    addErrorDiagnostic(
      findings,
      getKeyPosition(spec.at, "max_run_cost"),
      '"max_run_cost" needs "workflow" or "prompt".',
      "Use settings.budget.",
    );
  // Silently ignoring a check would let bad work pass, so these are errors.
  for (const key of kind === "agent" || kind === "shell" ? [] : ["verify", "output_schema"].filter(isSet))
    addErrorDiagnostic(
      findings,
      getKeyPosition(spec.at, key),
      `"${key}" needs prompt or run.`,
      "Put it on the step that has one.",
    );
}
