// Lists what one library item can do on the user's machine, quoting the item's own commands and paths.

import type { LibraryItem } from "../formats/items/item";
import type { StepSpec } from "../formats/items/step";
import type { Subagent } from "../formats/items/subagent";
import type { Tool } from "../formats/items/tool";
import type { Workflow } from "../formats/items/workflow";
import type { Variable } from "../formats/schemas/fields";
import { parseCondition } from "../formats/templates/condition";
import { collectPaths } from "../formats/templates/expression";
import { scanTemplate } from "../formats/templates/scanner";
import { toText } from "../formats/value";
import { getItemReferences } from "../library/unresolved-references";

/** One thing that an item can do, displayed as "ITEM `action`: `text`". `text` is never truncated. */
export interface Capability {
  action: string;
  text: string;
}

/**
 * Returns the distinct capabilities of `item`, such as the commands that it runs and the files, environment variables,
 * models and tools that it uses.
 */
export function getItemCapabilities(item: LibraryItem): Capability[] {
  const capabilities = [...getDirectCapabilities(item), ...getTemplateCapabilities(item)];
  // A preset value can supply a whole command or path, in this item or in an item that it calls.
  const usesValues =
    item.kind === "tool" ||
    capabilities.some(({ text }) => text.includes("{{")) ||
    getItemReferences(item).some(({ kind }) => kind === "workflow" || kind === "prompt");
  const allCapabilities = usesValues
    ? [...capabilities, ...toCapabilities("sets", formatPresetValues(item))]
    : capabilities;
  return [
    ...new Map(
      allCapabilities.map((capability): [string, Capability] => [
        `${capability.action} ${capability.text}`,
        capability,
      ]),
    ).values(),
  ];
}

function getDirectCapabilities({ kind, value }: LibraryItem): Capability[] {
  switch (kind) {
    case "workflow":
      return getWorkflowCapabilities(value);
    case "subagent":
      return getSubagentCapabilities(value);
    case "tool":
      return [...getToolCapabilities(value), ...getFileVariableCapabilities(value.arguments)];
    case "prompt":
      return getFileVariableCapabilities(value.variables);
  }
}

function getWorkflowCapabilities({ command, steps, settings, output, variables }: Workflow): Capability[] {
  return [
    ...toCapabilities("adds the slash command", [command && `/${command}`]),
    ...steps.flatMap(getStepCapabilities),
    ...getFileVariableCapabilities(variables),
    ...toCapabilities("writes files under", [settings.output_dir]),
    ...toCapabilities("writes the file", [output?.file]),
  ];
}

function getStepCapabilities(step: StepSpec): Capability[] {
  const hooks = [...step.on_success, ...step.on_failure].filter(({ type }) => type === "execute");
  const model = [step.provider, step.model].filter(Boolean).join(" ") || "your model";
  const pick = typeof step.pick === "object" ? step.pick : undefined;
  const judgeModel = pick?.prompt && (pick.model ?? "your model");
  return [
    ...getShellCapabilities("runs the command", step.run),
    ...getShellCapabilities("runs the command", pick?.run),
    ...toCapabilities("calls the function", [step.uses && `${step.uses} ${JSON.stringify(step.with ?? {})}`]),
    ...[step.verify ?? []].flat().flatMap((entry) => getShellCapabilities("runs the check", entry)),
    ...hooks.flatMap(({ data }) => getShellCapabilities("runs the hook", data?.command)),
    ...toCapabilities("prompts an agent on", [step.prompt && model, ...step.escalate, judgeModel]),
    ...toCapabilities("reads the file", step.files),
    ...toCapabilities("uses the skill", step.skill),
    ...toCapabilities("uses the MCP server", step.settings.mcp_servers),
    ...toCapabilities("uses the tool", step.settings.tools),
    ...toCapabilities("waits for the file", [step.settings.wait_for_file]),
    ...toCapabilities("writes the output", [step.output]),
  ];
}

function getSubagentCapabilities({
  provider,
  model,
  type,
  tools,
  mcp_servers,
  strategy,
  ...routing
}: Subagent): Capability[] {
  const routingTerms = strategy === "explicit" ? [] : [...routing.patterns, ...routing.capabilities];
  return [
    ...toCapabilities("works on", [[provider, model].filter(Boolean).join(" ") || "your model"]),
    ...toCapabilities("uses the tool", tools ?? ["any that your permissions allow"]),
    ...toCapabilities("uses the MCP server", mcp_servers),
    ...toCapabilities("starts", [type === "coordinator" ? "other subagents and workflows" : undefined]),
    ...toCapabilities("is chosen for tasks about", [routingTerms.join(", ")]),
  ];
}

function getToolCapabilities(tool: Tool): Capability[] {
  if (tool.type === "command") return getShellCapabilities("runs the command", tool.command);
  if (tool.type === "script") return getShellCapabilities("runs the script", tool.script);
  if (tool.type !== "mcp") return [];
  if (tool.code) return toCapabilities("runs sandboxed JavaScript", [tool.code]);
  return toCapabilities("uses the MCP server", [`any of yours that has a tool named ${tool.id}`]);
}

function getShellCapabilities(action: string, source: string | undefined): Capability[] {
  const matchNames = (pattern: RegExp): (string | undefined)[] =>
    [...(source ?? "").matchAll(pattern)].map(([, name]) => name);
  const assignedNames = new Set(matchNames(/^[ \t]*(?:local |export )?([A-Za-z_]\w*)=(?!.*\$\{?\1\b)/gm));
  const referencedNames = matchNames(/\$\{?([A-Z_][A-Z\d_]*)\b/g).filter((name) => !assignedNames.has(name));
  return [...toCapabilities(action, [source]), ...toCapabilities("reads the environment variable", referencedNames)];
}

function getFileVariableCapabilities(variables: Variable[]): Capability[] {
  const files = variables.filter(({ type }) => type === "file");
  return toCapabilities(
    "reads the file",
    files.map(({ name }) => `{{${name}}}`),
  );
}

/** Scans every string of the item, so that a key that becomes a template in a later version cannot be missed. */
function getTemplateCapabilities(item: LibraryItem): Capability[] {
  const scannedTemplates = collectStrings(item.value)
    .filter((text) => text.includes("{{"))
    .map((text) => scanTemplate(text, { allowsGoSyntax: item.kind === "prompt" }));
  // Read the names from the tags, because the scan's own list omits a name that a loop alias appears to shadow.
  const templateEnvNames = scannedTemplates
    .flatMap(({ slots }) => slots)
    .flatMap((slot) => ("expression" in slot ? [slot.expression] : slot.type === "file" ? slot.path : []))
    .flatMap((expression) => collectPaths(expression, false))
    .map(({ pathExpression: { path } }) => (path[0] === "env" ? path[1] : undefined));
  const steps = item.kind === "workflow" ? item.value.steps : [];
  const conditionEnvNames = steps.flatMap((step) =>
    [step.condition, step.repeat?.until, step.for_each].flatMap(getConditionEnvNames),
  );
  const files = scannedTemplates.flatMap((template) => template.files);
  return [
    ...toCapabilities("reads the environment variable", [...templateEnvNames, ...conditionEnvNames]),
    ...toCapabilities("reads the file", files),
  ];
}

function getConditionEnvNames(condition: unknown): string[] {
  try {
    return typeof condition === "string" ? parseCondition(condition).env.map(({ name }) => name) : [];
  } catch {
    // A workflow with a condition that does not parse never starts.
    return [];
  }
}

function collectStrings(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(collectStrings) : [];
}

function formatPresetValues({ kind, value }: LibraryItem): string[] {
  const declaredVariables = kind === "tool" ? value.arguments : kind === "subagent" ? [] : value.variables;
  const defaults = declaredVariables.map(({ name, default: presetValue }): [string, unknown] => [name, presetValue]);
  const stepValueMaps =
    kind === "workflow" ? value.steps.flatMap((step) => [step.variables, { for_each: step.for_each }]) : [];
  const toolValueMaps = kind === "tool" ? [value.context, value.config] : [];
  return [
    ...defaults,
    ...[...stepValueMaps, ...toolValueMaps].flatMap((map): [string, unknown][] => Object.entries(map)),
  ].flatMap(([name, presetValue]) => (presetValue === undefined ? [] : `${name} = ${toText(presetValue)}`));
}

function toCapabilities(action: string, texts: (string | undefined)[] = []): Capability[] {
  return texts.flatMap((text) => (text ? { action, text } : []));
}
