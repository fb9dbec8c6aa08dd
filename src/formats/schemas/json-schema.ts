// Users' JSON Schemas: tool inputs and outputs, and a step's `output_schema`.

import { runInNewContext } from "node:vm";
import type { OutputUnit } from "@cfworker/json-schema";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { findValidationErrors } from "../json-schema-validator";
import { getKeys, isMap } from "../source";
import { isRoundedInteger } from "../value";
import { findFinalJson } from "./json-answer";

type JsonSchema = Record<string, unknown>;
/** `isAbsent` is set if the text has no JSON at all. */
type JsonExtractionResult = { ok: true; value: unknown } | { ok: false; problems: string[]; isAbsent?: true };

const MAX_PROBLEMS = 10;
const MAX_VALUE_DEPTH = 100;
const VALIDATION_TIMEOUT_SECONDS = 5;

/**
 * Validates `value` against `schema` and returns one message per violation. Throws a `UserError` if the schema is
 * invalid or validation times out.
 */
export function validateJsonSchema(schema: JsonSchema, value: unknown): string[] {
  return runWithTimeout(() => collectSchemaProblems(schema, value));
}

/**
 * `pattern`, `uniqueItems` and nested `$ref`s can take unbounded time, and only `vm` can interrupt synchronous code.
 */
function runWithTimeout<T>(check: () => T): T {
  try {
    return runInNewContext("check()", { check }, { timeout: VALIDATION_TIMEOUT_SECONDS * 1000 });
  } catch (error) {
    if (Reflect.get(Object(error), "code") !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    const fix = 'Simplify its "pattern", "uniqueItems" or "$ref".';
    throw new UserError(`The JSON Schema takes over ${VALIDATION_TIMEOUT_SECONDS} s to apply. ${fix}`);
  }
}

function collectSchemaProblems(schema: JsonSchema, value: unknown): string[] {
  if (isDeeperThan(MAX_VALUE_DEPTH, value)) return [`The JSON is nested more than ${MAX_VALUE_DEPTH} levels deep.`];
  let errors: OutputUnit[];
  try {
    // The validator tests for properties with `in`, which would find `constructor` on any object.
    errors = findValidationErrors(schema, toValidatorInput(value));
    // `tryParseJson` keeps a long integer as a string, which must still satisfy `type: integer`.
    if (errors.length > 0 && findValidationErrors(schema, toValidatorInput(value, true)).length === 0) return [];
  } catch (error) {
    const cause = /call stack/.test(getErrorMessage(error)) ? 'a "$ref" leads back to itself.' : getErrorMessage(error);
    throw new UserError(`The JSON Schema cannot be applied: ${toSingleLine(cause, 200)}`);
  }
  const summaryKeywords = /^(properties|items|prefixItems|allOf|if|\$ref|false)$/;
  const specificErrors = errors.filter(({ keyword }) => !summaryKeywords.test(keyword));
  return (specificErrors.length > 0 ? specificErrors : errors)
    .slice(0, MAX_PROBLEMS)
    .map(
      ({ instanceLocation, error }) =>
        `${decodeURI(instanceLocation).slice(2) || "top level"}: ${toSingleLine(error, 300)}`,
    );
}

function isDeeperThan(levels: number, value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((child) => isDeeperThan(levels - 1, child));
}

function toValidatorInput(value: unknown, convertsLongIntegers = false): unknown {
  if (Array.isArray(value)) return value.map((item) => toValidatorInput(item, convertsLongIntegers));
  if (convertsLongIntegers && typeof value === "string" && isRoundedInteger(value)) return Number(value);
  if (!isMap(value)) return value ?? null;
  const entries = Object.entries(value).map(([key, child]) => [key, toValidatorInput(child, convertsLongIntegers)]);
  return Object.setPrototypeOf(Object.fromEntries(entries), null);
}

/** Returns `value` with each missing property that has a `default` in `schema` filled in, at any depth. */
export function applySchemaDefaults(schema: unknown, value: unknown): unknown {
  if (!isMap(schema)) return value;
  const valueOrDefault = value === undefined ? schema.default : value;
  if (Array.isArray(valueOrDefault)) return valueOrDefault.map((item) => applySchemaDefaults(schema.items, item));
  if (!isMap(valueOrDefault) || !isMap(schema.properties)) return valueOrDefault;
  const fields = new Map(Object.entries(valueOrDefault));
  for (const [name, property] of Object.entries(schema.properties)) {
    const field = applySchemaDefaults(property, fields.get(name));
    if (field !== undefined) fields.set(name, field);
  }
  return Object.fromEntries(fields);
}

/**
 * Extracts the final JSON value of a model's answer or a command's output, and validates it against `schema`. On
 * failure, `problems` lists the violations.
 */
export function extractJson(text: string, schema: JsonSchema): JsonExtractionResult {
  const keys = [...getKeys(schema.properties), ...(Array.isArray(schema.required) ? schema.required.map(String) : [])];
  const finalJson = findFinalJson(text, keys);
  const isPlainString =
    schema.type === "string" && !(finalJson && "value" in finalJson && typeof finalJson.value === "string");
  const answer = isPlainString ? { value: text.trim() } : finalJson;
  if (!answer) return { ok: false, problems: ["The text holds no valid JSON."], isAbsent: true };
  if ("problem" in answer) return { ok: false, problems: [answer.problem] };
  const value = applySchemaDefaults(schema, answer.value);
  const problems = validateJsonSchema(schema, value);
  return problems.length === 0 ? { ok: true, value } : { ok: false, problems };
}
