// Checks template paths into step data against the steps' output schemas, so that a wrong path costs no model call.
import * as z from "zod";
import { findClosestName } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import type { Diagnostic } from "../../formats/diagnostic";
import { getKeyPosition, isMap } from "../../formats/source";
import type { NameUse } from "./compile-step";
import { classifyName } from "./names";
import type { PlanStep, WorkflowPlan } from "./plan";

/** The statically known type of a value. Undefined means any type. */
type DataShape =
  | { type: "list"; element?: DataShape; note?: string }
  | { type: "object"; fields: Map<string, DataShape | undefined>; isClosed: boolean }
  | { type: "string" | "number" | "boolean" };

interface ShapeMismatch {
  cause: string;
  fix: string;
  /** True if the path cannot exist, false if the schema merely does not declare it. */
  isCertain: boolean;
}

const MAX_DISPLAY_DEPTH = 4;

/**
 * Returns a diagnostic for each template path into a step's data that does not match that step's `output_schema`. With
 * `isStrict`, probable mismatches are errors too, because a model would not read a warning in time.
 */
export function findDataShapeProblems(plan: WorkflowPlan, isStrict: boolean): Diagnostic[] {
  return plan.steps.flatMap((step) => {
    const forEachShape = getForEachShape(plan, step);
    const mismatches = step.uses.flatMap((use) => {
      const mismatch = findMismatch(plan, step, use, forEachShape);
      const isError = use.required && (mismatch?.isCertain || isStrict);
      return mismatch ? { ...mismatch, key: use.key, isError } : [];
    });
    if (forEachShape?.type === "object") {
      const cause = `for_each needs a list, and ${step.forEach?.source} is ${describeShape(forEachShape)}.`;
      mismatches.push({ key: "for_each", cause, fix: "Name the list in it.", isCertain: true, isError: true });
    }
    return mismatches.map(({ key, cause, fix, isError }): Diagnostic => {
      return { ...getKeyPosition(step.spec.at, key), severity: isError ? "error" : "warning", cause, fix };
    });
  });
}

function findMismatch(
  plan: WorkflowPlan,
  step: PlanStep,
  { key, name, path }: NameUse,
  forEachShape?: DataShape,
): ShapeMismatch | undefined {
  const nameKind = classifyName(plan, step, key, path);
  if (nameKind === "local" && name === "item")
    return resolvePath(forEachShape?.type === "list" ? forEachShape.element : undefined, path, 1).mismatch;
  if (nameKind !== "step" || path[1] !== "data") return undefined;
  return resolvePath(getStepDataShape(plan, name, step, key), path, 2).mismatch;
}

/** Returns the shape of the `for_each` value, if its expression is a plain path into a step's data. */
function getForEachShape(plan: WorkflowPlan, step: PlanStep): DataShape | undefined {
  const path = step.forEach?.names[0]?.path ?? [];
  const isPlain = step.forEach?.source.replace(/[{}\s]/g, "") === path.join(".");
  if (!isPlain || path[1] !== "data") return undefined;
  return resolvePath(getStepDataShape(plan, path[0] ?? "", step, "for_each"), path, 2).shape;
}

function getStepDataShape(plan: WorkflowPlan, id: string, readingStep: PlanStep, key: string): DataShape | undefined {
  const sourceStep = plan.steps[plan.stepIndexes.get(id) ?? -1];
  if (!sourceStep || sourceStep.inner) return undefined;
  const { output_schema, for_each, pick } = sourceStep.spec;
  const resultSchema = sourceStep.call?.key === "with" ? sourceStep.call.definition.result : undefined;
  const itemShape = convertSchemaToShape(
    resultSchema ? z.toJSONSchema(resultSchema, { unrepresentable: "any" }) : output_schema,
  );
  // Within a step, its own id refers to one item. In its hooks, the id refers to all items.
  const isOneItem = sourceStep === readingStep && !key.startsWith("on_");
  if (pick !== undefined) return undefined;
  if (for_each === undefined || isOneItem) return itemShape;
  return { type: "list", element: itemShape, note: `"${id}" has for_each, so its data has one entry for each item.` };
}

function convertSchemaToShape(schema: unknown): DataShape | undefined {
  if (!isMap(schema)) return undefined;
  const { type, items, properties, additionalProperties } = schema;
  if (["$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties"].some((key) => key in schema)) return undefined;
  if (type === "array") return { type: "list", element: convertSchemaToShape(items) };
  if (type === "string" || type === "boolean" || type === "number") return { type };
  if (type === "integer") return { type: "number" };
  if (type !== "object" || !isMap(properties)) return undefined;
  const fields = new Map(Object.entries(properties).map(([name, field]) => [name, convertSchemaToShape(field)]));
  for (const name of Array.isArray(schema.required) ? schema.required : []) fields.set(name, fields.get(name));
  return { type: "object", fields, isClosed: additionalProperties === false };
}

/** Follows the segments of `path` through `shape`, from `startIndex`. */
function resolvePath(
  shape: DataShape | undefined,
  path: readonly string[],
  startIndex: number,
): { shape?: DataShape; mismatch?: ShapeMismatch } {
  const segment = path[startIndex];
  if (!shape || segment === undefined) return { shape };
  if (shape.type === "list" && /^\d+$/.test(segment)) return resolvePath(shape.element, path, startIndex + 1);
  if (shape.type === "object" && shape.fields.has(segment))
    return resolvePath(shape.fields.get(segment), path, startIndex + 1);
  if (shape.type !== "object" && segment === "length") return {};
  const resolvedPath = path.slice(0, startIndex).join(".");
  const cause = `${resolvedPath} has no "${toSingleLine(segment)}": it is ${describeShape(shape)}.`;
  if (shape.type === "list") {
    const fix = `Write ${resolvedPath}.map(one => one.${segment}), or flatMap to join lists.`;
    return { mismatch: { cause: [cause, shape.note].filter(Boolean).join(" "), fix, isCertain: true } };
  }
  if (shape.type !== "object") return { mismatch: { cause, fix: `Write ${resolvedPath}.`, isCertain: true } };
  const suggestion = findClosestName(segment, [...shape.fields.keys()]);
  const fix = suggestion
    ? `Did you mean "${suggestion}"?`
    : shape.isClosed
      ? "Use one of those fields."
      : "Add it to output_schema.";
  return { mismatch: { cause, fix, isCertain: shape.isClosed } };
}

function describeShape(shape: DataShape | undefined, depth = 0): string {
  if (!shape || depth > MAX_DISPLAY_DEPTH) return "…";
  if (shape.type === "list") return `${depth === 0 ? "a list, " : ""}[${describeShape(shape.element, depth + 1)}]`;
  if (shape.type !== "object") return depth === 0 ? `a ${shape.type}` : shape.type;
  const fields = [...shape.fields].map(([name, field]) => `${name}: ${describeShape(field, depth + 1)}`);
  return toSingleLine(`{${fields.join(", ")}}`, 400);
}
