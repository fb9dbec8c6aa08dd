// Parses tool arguments leniently. Models send a string for a boolean, JSON text for a list, and a value for every
// optional key.
import * as z from "zod";
import { findMatchingName } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { isMap } from "../formats/source";
import { describeType, isNumericString, parseBoolean, tryParseJson } from "../formats/value";

/** The subset of JSON Schema that every provider accepts: each object declares its keys, and there are no unions. */
export type ArgumentSchema = {
  type?: string;
  description?: string;
  enum?: unknown[];
  items?: ArgumentSchema;
  properties?: Record<string, ArgumentSchema>;
  required?: string[];
};

const PLACEHOLDER = /^(<?(default|none|null|undefined|nil|n\/a|unset|string|optional)>?|-)$/i;

const TYPE_DESCRIPTIONS: Record<string, string> = {
  string: "text",
  boolean: "true or false",
  number: "a number",
  array: "a list",
  object: "an object",
};

/** Whether `value` is a string such as "none" or "n/a", which some models send in place of an omitted name or id. */
export function isPlaceholder(value: unknown): boolean {
  return typeof value === "string" && PLACEHOLDER.test(value.trim());
}

/** An optional name or id. A placeholder counts as omitted. */
export const optionalNameSchema: z.ZodType<string | undefined> = z
  .string()
  .transform((name) => (isPlaceholder(name) ? undefined : name.trim()))
  .optional();

/**
 * Creates a zod schema for a tool argument that is advertised to models as `advertisedSchema` but is parsed by `parse`,
 * which may accept other shapes too.
 */
export function createLenientSchema<T>(advertisedSchema: z.ZodType, parse: (rawValue: unknown) => T): z.ZodType<T> {
  return z.unknown().meta(toArgumentSchema(advertisedSchema)).transform(parse);
}

/**
 * A map of values by name. It is advertised as a list, because providers reject an object schema with no keys, or leave
 * the object empty.
 */
export const namedValuesSchema: z.ZodType<Record<string, unknown>> = createLenientSchema(
  z.array(z.object({ name: z.string(), value: z.string() })),
  parseNamedValues,
);

/**
 * Converts a tool argument to a record of values by name. Accepts an object, or a list of `{name, value}` pairs,
 * `name=value` strings or objects (OpenCode 2.x wraps an object in a list to fit the schema).
 */
export function parseNamedValues(rawValue: unknown): Record<string, unknown> {
  if (isMap(rawValue)) return rawValue;
  const pairs = [rawValue].flat().flatMap((element): [string, unknown][] => {
    if (isNameValuePair(element)) return [[element.name.trim(), element.value]];
    if (isMap(element)) return Object.entries(element);
    const [, name, value] = (typeof element === "string" && /^\s*([\w.-]+)=(.*)$/s.exec(element)) || [];
    if (name !== undefined) return [[name, value]];
    throw new UserError('Send variables as a list, such as [{"name": "file", "value": "a.js"}].', "usage");
  });
  return Object.fromEntries(pairs.filter(([name]) => name !== ""));
}

function isNameValuePair(element: unknown): element is { name: string; value: unknown } {
  return isMap(element) && typeof element.name === "string" && "value" in element && Object.keys(element).length === 2;
}

/**
 * Returns the JSON Schema for the arguments of the tool `name`, and a `parse` function that coerces and validates them.
 * `parse` throws a `UserError` that says what to send.
 */
export function createArgumentParser<Shape extends z.ZodRawShape>(
  name: string,
  shape: Shape,
): { schema: ArgumentSchema; parse(rawArguments: unknown): z.output<z.ZodObject<Shape>> } {
  const strictSchema = z.strictObject(shape);
  const schema = toArgumentSchema(strictSchema);
  return {
    schema,
    parse(rawArguments) {
      const coerced = coerceValue(rawArguments ?? {}, schema);
      const parsed = strictSchema.safeParse(coerced, { reportInput: true });
      if (parsed.success) return parsed.data;
      const acceptedNames = Object.keys(shape).join(", ") || "no arguments";
      throw new UserError(
        [...parsed.error.issues.map(describeIssue), `${name} takes: ${acceptedNames}.`].join("\n"),
        "usage",
      );
    },
  };
}

function toArgumentSchema(type: z.ZodType): ArgumentSchema {
  const { $schema: _, ...schema } = z.toJSONSchema(type, {
    io: "input",
    // Some providers reject `additionalProperties`.
    override({ jsonSchema }) {
      delete jsonSchema.additionalProperties;
    },
  });
  return schema as ArgumentSchema;
}

/**
 * Converts `value` to the type of `schema` if the conversion is unambiguous. Any other value is returned unchanged, for
 * validation to reject.
 */
function coerceValue(value: unknown, schema: ArgumentSchema): unknown {
  const text = typeof value === "string" ? value.trim() : undefined;
  switch (schema.type) {
    case "boolean":
      return (text !== undefined || typeof value === "number" ? parseBoolean(text ?? `${value}`) : undefined) ?? value;
    case "number":
      return isNumericString(value) ? Number(value) : value;
    case "string":
      if (typeof value === "number" || typeof value === "boolean") return `${value}`;
      return schema.enum?.find((choice) => choice === text?.toLowerCase()) ?? value;
    case "array":
      return coerceArray(value, schema.items ?? {});
    case "object": {
      const parsed = text === undefined ? value : tryParseJson(text);
      return isMap(parsed) ? coerceObject(parsed, schema) : value;
    }
    default:
      return value;
  }
}

function coerceArray(value: unknown, itemSchema: ArgumentSchema): unknown {
  const parsed = typeof value === "string" ? tryParseJson(value) : value;
  const list = typeof value === "string" && (typeof parsed !== "object" || parsed === null) ? [value] : parsed;
  if (!Array.isArray(list)) return list;
  // An object that lacks an item's required keys is not an item, so its key spellings and blank values are preserved.
  const lacksRequiredKeys = (element: unknown): boolean =>
    isMap(element) && !(itemSchema.required ?? []).every((key) => key in element);
  return list
    .map((element) => (lacksRequiredKeys(element) ? element : coerceValue(element, itemSchema)))
    .filter((element) => !isOmitted(element, itemSchema));
}

function coerceObject(rawValue: Record<string, unknown>, { properties = {}, required = [] }: ArgumentSchema): object {
  const entries = Object.entries(rawValue).flatMap(([rawKey, value]): [string, unknown][] => {
    const key = findMatchingName(Object.keys(properties), rawKey.replace(/(?<=[a-z])(?=[A-Z])/g, "_")) ?? rawKey;
    const schema = Object.hasOwn(properties, key) ? properties[key] : undefined;
    const coerced = coerceValue(value, schema ?? {});
    return !required.includes(key) && isOmitted(coerced, schema ?? { type: "string" }) ? [] : [[key, coerced]];
  });
  return Object.fromEntries(entries);
}

function isOmitted(value: unknown, { type, enum: choices }: ArgumentSchema): boolean {
  if (value === null || value === undefined) return true;
  // In a free-text argument, a word such as "none" may be the intended value.
  if (typeof value === "string") return !value.trim() || ((type !== "string" || !!choices) && isPlaceholder(value));
  if (Array.isArray(value)) return type === "array" && value.length === 0;
  return isMap(value) && type === "object" && Object.keys(value).length === 0;
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const argumentPath = issue.path.join(".");
  if (issue.code === "unrecognized_keys") return `There is no argument ${toSingleLine(issue.keys.join(", "))}.`;
  if (issue.code === "invalid_value") return `${argumentPath}: send one of ${issue.values.join(", ")}.`;
  if (issue.code !== "invalid_type") return `${argumentPath}: ${issue.message}.`;
  const expected = TYPE_DESCRIPTIONS[issue.expected] ?? issue.expected;
  if (issue.input === undefined) return `${argumentPath} is missing: send ${expected}.`;
  return `${argumentPath || "The arguments"}: send ${expected}, not ${describeType(issue.input)}.`;
}
