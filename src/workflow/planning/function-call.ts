// Compiles a step's `uses` and `with`, or its `text`, and validates the inputs that are known before the run.

import * as z from "zod";
import { findMatchingName, formatSuggestion } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import type { StepSpec } from "../../formats/items/step";
import { validateSource } from "../../formats/schemas/validate";
import { createSourceNode, findKey, isMap } from "../../formats/source";
import type { Template } from "../../formats/templates/template";
import { STEP_FUNCTIONS } from "../../functions/registry";
import { defineStepFunction, type StepFunction } from "../../functions/step-function";

export interface FunctionCall {
  definition: StepFunction;
  /** The YAML key that holds the inputs. */
  key: "with" | "text";
  inputs: Record<string, unknown>;
  /** The template of each string in `inputs`, at any depth, by its source. */
  templates: Map<string, Template>;
}

const renderText = defineStepFunction({
  name: "text",
  description: "Returns the rendered template.",
  input: z.object({ text: z.string() }),
  result: z.undefined(),
  access: "none",
  run: async ({ text }) => ({ text, data: undefined }),
});

function findStepFunction(name: string | undefined): StepFunction | undefined {
  const match = name && findMatchingName(listFunctionNames(), name);
  return STEP_FUNCTIONS.find((definition) => definition.name === match);
}

function listFunctionNames(): string[] {
  return STEP_FUNCTIONS.map(({ name }) => name);
}

/** Returns undefined for a step that has neither `uses` nor `text`, or whose function is unknown. */
export function compileFunctionCall(
  spec: StepSpec,
  compileKey: (key: string, source: string, positionKey: string) => Template,
  reportError: (key: string, cause: string, fix: string) => void,
): FunctionCall | undefined {
  const { text, uses, with: givenInputs = {} } = spec;
  if (text !== undefined) {
    const templates = new Map([[text, compileKey("text", text, "text")]]);
    return { definition: renderText, key: "text", inputs: { text }, templates };
  }
  if (uses === undefined) {
    if (spec.with) reportError("with", '"with" needs "uses".', 'For a prompt or a workflow, write "variables".');
    return undefined;
  }
  const definition = findStepFunction(uses);
  if (!definition) {
    reportError("uses", `There is no function "${toSingleLine(uses)}".`, formatSuggestion(uses, listFunctionNames()));
    return undefined;
  }
  const fields: Record<string, z.ZodType> = definition.input.shape;
  const call: FunctionCall = { definition, key: "with", inputs: {}, templates: new Map() };
  for (const name of Object.keys(givenInputs).filter((givenName) => !findKey(fields, givenName)))
    reportError(
      `with.${name}`,
      `"${definition.name}" has no input "${toSingleLine(name)}".`,
      formatSuggestion(name, Object.keys(fields)),
    );
  for (const [name, field] of Object.entries(fields)) {
    const value = givenInputs[findKey(givenInputs, name) ?? name] ?? undefined;
    const positionKey = value !== undefined ? `with.${name}` : spec.with ? "with" : "uses";
    const sources = listStrings(value);
    for (const source of sources) call.templates.set(source, compileKey("with", source, positionKey));
    if (value !== undefined) call.inputs[name] = value;
    if (sources.some((source) => source.includes("{{"))) continue;
    const { diagnostics } = validateSource(z.object({ [name]: field }), createSourceNode({ [name]: value }, ""));
    for (const { cause, fix } of diagnostics) reportError(positionKey, `${definition.name}: ${cause}`, fix);
  }
  return call;
}

function listStrings(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return Array.isArray(value) || isMap(value) ? Object.values(value).flatMap(listStrings) : [];
}
