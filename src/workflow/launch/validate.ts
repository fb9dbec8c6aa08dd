// Static validation: every error in a workflow that can be detected before it runs.

import type { Agent } from "../../agents/agent";
import { requireSubagent } from "../../agents/agent-registry";
import { evaluateDelegationPermission } from "../../agents/permissions";
import type { Environment } from "../../base/environment";
import { formatSuggestion, normalizeName } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { type Diagnostic, deduplicateDiagnostics, type SourcePosition } from "../../formats/diagnostic";
import type { Workflow } from "../../formats/items/workflow";
import { prepareCommand } from "../../formats/shell/command";
import { evaluateShellPermission } from "../../formats/shell/permission";
import { getKeyPosition } from "../../formats/source";
import type { Template } from "../../formats/templates/template";
import { getValueAtPath } from "../../formats/value";
import { getCallerRules } from "../../jobs/caller";
import type { Library } from "../../library/library";
import { requireSkillsAllowed } from "../agent/skills";
import { requireShellPermission } from "../effects/commands";
import { MAX_ITEMS } from "../execution/items";
import { resolveOutputPath } from "../outputs/output-files";
import {
  addErrorDiagnostic,
  addWarningDiagnostic,
  type CompileFindings,
  catchAsDiagnostic,
} from "../planning/compile-step";
import { findDataShapeProblems } from "../planning/data-shapes";
import { collectPlans, type PlanStep, planWorkflow, type WorkflowPlan } from "../planning/plan";
import type { RunOrigin } from "../planning/roles";
import { isRouted, resolveModelAndSubagent, resolveStepRoles } from "../planning/roles";

const MAX_ROUNDS = 1000;
const MAX_RETRIES = 100;

/** The checks that need an omitted member are skipped. */
export interface ValidationContext {
  agentRegistry?: Agent[];
  env?: Environment;
  /** The steps were supplied inline by a model. */
  isInline?: boolean;
  /** Enables the checks of agents, models and the caller's permissions. */
  origin?: RunOrigin;
}

/** Plans `workflow` and returns its errors and warnings, including those of the workflows that it calls. */
export function validateWorkflow(workflow: Workflow, library: Library, context: ValidationContext = {}): Diagnostic[] {
  return validatePlan(planWorkflow(workflow, library), context);
}

/** Returns the errors and warnings of `rootPlan` and of every workflow that it calls. */
export function validatePlan(rootPlan: WorkflowPlan, context: ValidationContext): Diagnostic[] {
  const diagnostics = collectPlans(rootPlan).flatMap((plan) => {
    const findings: CompileFindings = {
      diagnostics: [
        ...plan.diagnostics,
        ...findDataShapeProblems(plan, plan === rootPlan && context.isInline === true),
      ],
      env: [],
    };
    for (const { name, required, position } of plan.env) {
      if (required && context.env && getValueAtPath(context.env, [name]) === undefined)
        addErrorDiagnostic(
          findings,
          position,
          `The environment variable ${name} is not set.`,
          "Set it, or give it a default.",
        );
    }
    for (const step of plan.steps) validateStep(step, context, findings);
    return findings.diagnostics.sort((a, b) => a.line - b.line || a.column - b.column);
  });
  return deduplicateDiagnostics(diagnostics);
}

function validateStep(
  step: PlanStep,
  { origin, agentRegistry = origin?.snapshot.agentRegistry }: ValidationContext,
  findings: CompileFindings,
): void {
  const { output } = step;
  // A `model` or `subagent` that comes from a template is validated when the step runs.
  const spec = resolveModelAndSubagent(step, () => undefined);
  const locateKey = (key: string): SourcePosition => getKeyPosition(spec.at, key);
  const limits: [string, number | undefined, number][] = [
    ["repeat", spec.repeat?.max, MAX_ROUNDS],
    ["max_attempts", spec.max_attempts, MAX_RETRIES],
    ["settings.retry_count", spec.settings.retry_count, MAX_RETRIES],
    ["for_each", Array.isArray(spec.for_each) ? spec.for_each.length : 0, MAX_ITEMS],
  ];
  for (const [key, value = 0, maximum] of limits)
    if (value > maximum)
      addErrorDiagnostic(findings, locateKey(key), `"${key}" is ${value}, but the maximum is ${maximum}.`, "Lower it.");
  if (output?.names.length === 0)
    catchAsDiagnostic(findings, locateKey("output"), () => resolveOutputPath("/outputs", spec.output ?? ""));
  for (const key of ["run", "verify"] as const) {
    // A step with a condition may never run, so the caller's permissions are checked only when it does.
    for (const command of [step[key] ?? []].flat())
      catchAsDiagnostic(findings, locateKey(key), () => validateCommand(command, step.condition ? undefined : origin));
  }
  if (step.kind !== "agent" || !agentRegistry) return;
  if (origin && !step.condition)
    catchAsDiagnostic(findings, locateKey("skill"), () =>
      requireSkillsAllowed(step.skills, getCallerRules(origin.caller)),
    );
  const servers = origin?.snapshot.catalog.mcpServers;
  for (const name of spec.settings.mcp_servers ?? []) {
    if (servers && !["*", ...servers].map(normalizeName).includes(normalizeName(name)))
      addWarningDiagnostic(
        findings,
        locateKey("settings.mcp_servers"),
        `The step runs without the MCP server "${name}".`,
        formatSuggestion(name, servers),
      );
  }
  const diagnosticCount = findings.diagnostics.length;
  const subagentNames = spec.subagent === undefined || isRouted(spec) ? [] : [spec.subagent];
  for (const name of subagentNames)
    catchAsDiagnostic(findings, locateKey("subagent"), () => requireSubagent(agentRegistry, name));
  for (const name of spec.fallback)
    catchAsDiagnostic(findings, locateKey("fallback"), () => requireSubagent(agentRegistry, name));
  if (!origin || findings.diagnostics.length > diagnosticCount) return;
  const key = ["model", "escalate", "provider", "subagent", "strategy"].find((candidateKey) =>
    Object.hasOwn(spec.at.keys, candidateKey),
  );
  const roles = catchAsDiagnostic(findings, locateKey(key ?? "prompt"), () =>
    resolveStepRoles(origin, spec, spec.prompt ?? ""),
  );
  const { caller } = origin;
  const name = isRouted(spec) || step.condition ? undefined : roles?.[0]?.agent.name;
  if (name && evaluateDelegationPermission(getCallerRules(caller), name) === "deny")
    addErrorDiagnostic(
      findings,
      locateKey("subagent"),
      `The "task" permission does not let ${caller.agent} start ${name}.`,
    );
}

function validateCommand(template: Template, origin: RunOrigin | undefined): void {
  if (origin) requireShellPermission(origin.caller);
  // Blocks and functions in the template need real values, and template errors are already reported.
  const isPlain = template.slots.every(
    (slot) => slot.type === "text" || (slot.type === "value" && slot.expression.type === "path"),
  );
  if (!isPlain || template.problems.length > 0) return;
  const env = Object.fromEntries(template.env.map(({ name }) => [name, "1"]));
  const { display } = prepareCommand(template, { lookup: () => "1", env });
  const isConstant = origin && template.names.length + template.env.length === 0;
  if (isConstant && evaluateShellPermission(getCallerRules(origin.caller), display) === "deny")
    throw new UserError(`The bash permission denies \`${toSingleLine(display)}\`. Only the user can change that.`);
}
