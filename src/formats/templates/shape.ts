// Describes the structure of a value for errors about a missing path. Shows keys and types, never content.
import { toSingleLine } from "../../base/text";
import { isMap } from "../source";
import { describeType, Secret, type ValueLookup } from "../value";

const MAX_DEPTH = 4;
const MAX_KEYS = 12;
const MAX_SHAPE_LENGTH = 400;

/** Describes the shape of the value at the longest proper prefix of `path` that has one. Returns "" if none has. */
export function describeNearestParent(path: readonly string[], lookup: ValueLookup): string {
  for (let length = path.length - 1; length > 0; length--) {
    const prefix = path.slice(0, length);
    const value = lookup(prefix);
    if (value !== undefined) return describeShape(prefix.join("."), value);
  }
  return "";
}

/**
 * Returns a sentence that describes the keys and types of `value`, such as `scan.data is {files: [text, …], count:
 * number}.`
 */
export function describeShape(label: string, value: unknown): string {
  if (value instanceof Secret) return `${label} is ${describeType(value.value)}.`;
  if (typeof value !== "object" || value === null) return `${label} is ${describeType(value)}.`;
  const shape = toSingleLine(formatShape(value, MAX_DEPTH), MAX_SHAPE_LENGTH);
  return `${label} is ${Array.isArray(value) ? `a list of ${value.length}: ` : ""}${shape}.`;
}

function formatShape(value: unknown, remainingDepth: number): string {
  if (Array.isArray(value)) {
    if (value.length === 0) return "[]";
    const sample = value.find((item) => item !== null && item !== undefined);
    return remainingDepth === 0
      ? "[…]"
      : `[${formatShape(sample, remainingDepth - 1)}${value.length > 1 ? ", …" : ""}]`;
  }
  if (!isMap(value)) return describeType(value).replace(/^a /, "");
  if (remainingDepth === 0) return "{…}";
  const keys = Object.keys(value);
  const fields = keys
    .slice(0, MAX_KEYS)
    .map((key) => `${toSingleLine(key, 40)}: ${formatShape(value[key], remainingDepth - 1)}`);
  return `{${fields.join(", ")}${keys.length > MAX_KEYS ? ", …" : ""}}`;
}
