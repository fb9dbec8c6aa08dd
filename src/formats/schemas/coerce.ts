import * as z from "zod";
import { findClosestName, normalizeName } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import type { Diagnostic } from "../diagnostic";
import { createWarningAt, findKey, formatKeyPath, isMap, type KeyPath, normalizeKey, type SourceNode } from "../source";
import { containsRoundedInteger, isNumericString, parseBoolean } from "../value";
import { exactValueSchema } from "./fields";
import type { GuardKey } from "./guard-keys";

type Schema = z.core.$ZodType;

export type GuardKeyFinder = (path: KeyPath, value: unknown, validKeys: string[]) => GuardKey | undefined;

const MAX_UNKNOWN_KEYS = 100;
/** Zod omits this key from records. */
const DROPPED_KEY = "__proto__";

/**
 * Converts loosely typed user input to the types that `schema` expects, wherever the conversion is unambiguous. Other
 * values are left for the schema to reject. Each unknown key is dropped with a warning, or with an error if `findGuard`
 * identifies it as a misspelled guard key.
 */
export function coerceToSchema(
  schema: Schema,
  source: SourceNode,
  findGuard?: GuardKeyFinder,
): { value: unknown; diagnostics: Diagnostic[] } {
  const diagnostics: Diagnostic[] = [];
  let guardErrorCount = 0;

  function visit(wrappedSchema: Schema, value: unknown, path: KeyPath): unknown {
    const expected = getInputSchema(wrappedSchema);
    if (expected === exactValueSchema) return restoreNumbers(value, path);
    if (expected instanceof z.ZodUnknown) return value;
    if (value === null || value === undefined) return undefined;
    if (expected instanceof z.ZodUnion) return visitUnion(expected.options, value, path);
    if (expected instanceof z.ZodObject) return isMap(value) ? visitObject(expected, value, path) : value;
    if (expected instanceof z.ZodRecord && isMap(value)) {
      if (Object.hasOwn(value, DROPPED_KEY))
        diagnostics.push(
          createWarningAt(source, [...path, DROPPED_KEY], `"${DROPPED_KEY}" is ignored here.`, "Rename it."),
        );
      const pairs = Object.entries(value).map(([key, item]) => [key, visit(expected.valueType, item, [...path, key])]);
      return Object.fromEntries(pairs.filter(([, item]) => item !== undefined));
    }
    if (expected instanceof z.ZodArray) {
      if (Array.isArray(value)) return value.map((item, index) => visit(expected.element, item, [...path, index]));
      return [visit(expected.element, value, path)];
    }
    return typeof value === "object"
      ? value
      : coerceScalar(expected, value, source.getRawScalar?.(path) ?? String(value));
  }

  function restoreNumbers(value: unknown, path: KeyPath): unknown {
    if (Array.isArray(value)) return value.map((item, index) => restoreNumbers(item, [...path, index]));
    if (isMap(value))
      return Object.fromEntries(
        Object.entries(value).map(([key, item]) => [key, restoreNumbers(item, [...path, key])]),
      );
    if (typeof value !== "number") return value;
    const rawText = source.getRawScalar?.(path);
    if (rawText === undefined && containsRoundedInteger(value)) {
      const cause = `"${formatKeyPath(path)}" is a number of over 15 digits, which has been rounded.`;
      diagnostics.push({ ...source.locate(path), severity: "error", cause, fix: "Write it as a string." });
    }
    return rawText === undefined || (rawText === String(value) && !containsRoundedInteger(value)) ? value : rawText;
  }

  function visitUnion(options: readonly Schema[], value: unknown, path: KeyPath): unknown {
    const rawText = typeof value === "number" ? source.getRawScalar?.(path) : undefined;
    const acceptsString = options.some((option) => getInputSchema(option) instanceof z.ZodString);
    if (acceptsString && rawText !== undefined && rawText !== String(value)) return rawText;
    const valueType = Array.isArray(value) ? "array" : typeof value;
    const sameTypeOption = options.find(
      (option) => getInputSchema(option)._zod.def.type.replace("record", "object") === valueType,
    );
    if (sameTypeOption) return visit(sameTypeOption, value, path);
    if (typeof value === "object") return value;
    for (const option of options) {
      const coerced = visit(option, value, path);
      if (z.safeParse(option, coerced).success) return coerced;
    }
    return value;
  }

  function visitObject(expected: z.ZodObject, map: Record<string, unknown>, path: KeyPath): unknown {
    const entries = new Map<string, unknown>();
    const seenKeys = new Set<string>();
    for (const [rawKey, item] of Object.entries(map)) {
      const keyPath = [...path, rawKey];
      const key = findKey(expected.shape, rawKey);
      if (key === undefined) {
        const { catchall } = expected.def;
        if (catchall && !(catchall instanceof z.ZodNever)) entries.set(rawKey, visit(catchall, item, keyPath));
        else if (!/^(x-|\$schema$)/.test(rawKey)) reportUnknownKey(expected, keyPath, item);
      } else if (seenKeys.has(key)) {
        const cause = `"${formatKeyPath(keyPath)}" repeats the key "${key}".`;
        diagnostics.push({ ...source.locate(keyPath), severity: "error", cause, fix: "Keep one of them." });
      } else {
        seenKeys.add(key);
        const fieldSchema = getInputSchema(expected.shape[key]);
        const isBlank = item === "" && !(fieldSchema instanceof z.ZodUnion || fieldSchema instanceof z.ZodUnknown);
        const coerced = isBlank ? undefined : visit(fieldSchema, item, keyPath);
        if (coerced !== undefined) entries.set(key, coerced);
      }
    }
    return Object.fromEntries(entries);
  }

  function reportUnknownKey(parent: z.ZodObject, path: KeyPath, value: unknown): void {
    if (guardErrorCount >= MAX_UNKNOWN_KEYS) return;
    const validKeys = Object.keys(parent.shape);
    const guard = findGuard?.(path, value, validKeys);
    if (guard) {
      guardErrorCount++;
      diagnostics.push(createGuardKeyError(guard, validKeys, path, source));
    } else if (diagnostics.length < MAX_UNKNOWN_KEYS) diagnostics.push(createUnknownKeyWarning(parent, path, source));
  }

  return { value: visit(schema, source.value, []), diagnostics };
}

function coerceScalar(expected: Schema, value: unknown, rawText: string): unknown {
  const trimmedText = rawText.trim();
  if (expected instanceof z.ZodString) return typeof value === "string" ? value : rawText;
  if (expected instanceof z.ZodNumber) return isNumericString(trimmedText) ? Number(trimmedText) : value;
  if (expected instanceof z.ZodBoolean) return parseBoolean(trimmedText) ?? value;
  if (expected instanceof z.ZodEnum)
    return expected.options.find((option) => normalizeName(String(option)) === normalizeName(trimmedText)) ?? value;
  return value;
}

function createGuardKeyError(
  { name, validLocation }: GuardKey,
  validKeys: string[],
  path: KeyPath,
  source: SourceNode,
): Diagnostic {
  const suggestion = validKeys.includes(name) ? name : findClosestName(String(path.at(-1)), validKeys);
  const isInsideGuard = normalizeKey(String(path.at(-2))) === normalizeKey(name);
  const defaultFix = isInsideGuard
    ? `The keys here are: ${validKeys.join(", ")}.`
    : `Write "${name}" ${validLocation}.`;
  return {
    ...source.locate(path),
    severity: "error",
    cause: `Unknown key "${toSingleLine(formatKeyPath(path))}" is an error, because ignoring it would disable "${name}".`,
    fix: suggestion ? `Did you mean "${suggestion}"?` : defaultFix,
  };
}

function createUnknownKeyWarning(parent: z.ZodObject, path: KeyPath, source: SourceNode): Diagnostic {
  const key = String(path.at(-1));
  const keys = Object.keys(parent.shape);
  const parentKey = keys.find((name) => {
    const child = getInputSchema(parent.shape[name]);
    return (
      child instanceof z.ZodObject &&
      Object.keys(child.shape).some((childKey) => normalizeKey(childKey) === normalizeKey(key))
    );
  });
  const match = findClosestName(key, keys);
  const defaultFix = match ? `Did you mean "${match}"?` : `The keys here are: ${keys.join(", ")}.`;
  return {
    ...source.locate(path),
    severity: "warning",
    cause: `Unknown key "${toSingleLine(formatKeyPath(path))}" is ignored.`,
    fix: parentKey ? `Move it under "${parentKey}".` : defaultFix,
  };
}

/** Unwraps optional, default and transform wrappers to get the schema that validates the input. */
function getInputSchema(schema: Schema): Schema {
  if (schema instanceof z.ZodPipe) return getInputSchema(schema.in);
  const isWrapper =
    schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault;
  return isWrapper ? getInputSchema(schema.unwrap()) : schema;
}
