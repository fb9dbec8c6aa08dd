// Value semantics shared by templates and conditions: lookup, conversion, truthiness and equality.

import { UserError } from "../base/user-error";
import { isMap } from "./source";

/**
 * Returns the value at a path such as `["find", "data", "files"]`: undefined if the path is unknown, null if it is
 * known but unset.
 */
export type ValueLookup = (path: readonly string[]) => unknown;

/** Applies to a rendered template and to every intermediate value. */
const MAX_TEXT_LENGTH = 16_000_000;

/** A value derived from the environment. `masked` replaces it wherever it would be stored or displayed. */
export class Secret {
  constructor(
    readonly value: unknown,
    readonly masked: string,
  ) {}
}

/**
 * An unset value with an explanation for prompts. `note` is rendered only by a tag that consists of just the value's
 * path.
 */
export class UnsetValue {
  constructor(readonly note: string) {}
}

/** Returns the raw value of a `Secret`, and any other value unchanged. */
export function unwrapSecret(value: unknown): unknown {
  return value instanceof Secret ? value.value : value;
}

/**
 * Returns a lookup that calls `lookup` once per path. An arrow function reads the same paths on every iteration, and a
 * lookup may be expensive.
 */
export function memoizeLookup(lookup: ValueLookup): ValueLookup {
  const cache = new Map<string, unknown>();
  return (path) => cache.getOrInsertComputed(path.join("."), () => lookup(path));
}

/**
 * Returns the value at `path`, following own properties, list indexes and `length`. A path through null or undefined
 * returns that value, and one through a `Secret` returns a `Secret`.
 */
export function getValueAtPath(value: unknown, path: readonly string[]): unknown {
  let current = value;
  for (const [index, key] of path.entries()) {
    if (current instanceof Secret) {
      const innerValue = getValueAtPath(current.value, path.slice(index));
      return innerValue === undefined ? undefined : new Secret(innerValue, current.masked);
    }
    if (current === undefined || current === null) return current;
    const container: Record<string, unknown> = Object(current);
    current = Object.hasOwn(container, key) ? container[key] : undefined;
  }
  return current;
}

/**
 * Template truthiness: empty lists and maps are false. So are "", "false" and "0", because command-line values are
 * strings.
 */
export function isTruthy(value: unknown): boolean {
  if (typeof value === "string") return !/^(false|0(\.0+)?|)$/i.test(value.trim());
  if (typeof value === "object" && value !== null) return Object.keys(value).length > 0;
  return Boolean(value);
}

/** Parses true/yes/y/on/1 and false/no/n/off/0, ignoring case. Returns undefined for any other word. */
export function parseBoolean(word: string): boolean | undefined {
  if (/^(true|yes|y|on|1)$/i.test(word)) return true;
  return /^(false|no|n|off|0)$/i.test(word) ? false : undefined;
}

/** Converts `value` to a string: "" for null and undefined, and JSON for objects and arrays. */
export function toText(value: unknown): string {
  if (value === undefined || value === null) return "";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/**
 * Converts `value` to an array. A string is parsed as a JSON array, or else split into its non-blank lines, which are
 * not trimmed. A single line is split at commas, unless `expression` shows that it is a step's output. Null and
 * undefined become `[]`; other types throw.
 */
export function toList(value: unknown, expression = ""): unknown[] {
  if (Array.isArray(value)) return value;
  if (value === undefined || value === null) return [];
  if (typeof value !== "string") throw new UserError(`Expected a list, but got ${describeType(value)}.`);
  const text = value.replace(/^\uFEFF/, "");
  const parsed = /^\s*\[/.test(text) ? tryParseExactJson(text) : undefined;
  if (Array.isArray(parsed)) return parsed;
  const isCommaSeparated = text.includes(",") && !text.includes("\n") && !/\.output\s*(\}\}|as\s|$)/.test(expression);
  const parts = isCommaSeparated ? text.split(",").map((part) => part.trim()) : text.split(/\r?\n|\r$/);
  return parts.filter((part) => part.trim());
}

/** Throws a `UserError` if `length` exceeds the limit for rendered text. */
export function assertTextLength(length: number): void {
  if (length > MAX_TEXT_LENGTH)
    throw new UserError(`The text is over ${MAX_TEXT_LENGTH} characters. Pass a file's path in place of its content.`);
}

/**
 * Converts `list` with `toList` and joins its items with `separator`. Checks the length first, since it can reach the
 * product of the two inputs' sizes.
 */
export function joinList(list: unknown, separator: unknown): string {
  const [parts, separatorText] = [toList(list).map(toText), toText(separator)];
  assertTextLength(parts.reduce((sum, part) => sum + part.length + separatorText.length, 0));
  return parts.join(separatorText);
}

/** Returns undefined if `text` is not valid JSON. An integer that a double would round becomes a string of its digits. */
export function tryParseJson(text: string): unknown {
  return parseJsonKeepingNumbers(text, /\d{16}/.test(text) ? isRoundedInteger : undefined);
}

/** Like `tryParseJson`, but every number that would print differently, such as `3.10`, becomes a string. */
export function tryParseExactJson(text: string): unknown {
  return parseJsonKeepingNumbers(text, (source) => String(Number(source)) !== source);
}

function parseJsonKeepingNumbers(text: string, shouldKeepSource?: (source: string) => boolean): unknown {
  const reviveNumber = (_: string, value: unknown, { source = "" } = {}): unknown =>
    typeof value === "number" && shouldKeepSource?.(source) ? source : value;
  try {
    return JSON.parse(text, shouldKeepSource && reviveNumber);
  } catch {
    return undefined;
  }
}

/** Whether `text` is an integer that is too large to be an exact `number`. */
export function isRoundedInteger(text: string): boolean {
  return /^[-+]?\d{16,}$/.test(text) && !Number.isSafeInteger(Number(text));
}

/** Whether `value` contains a number that was too large for its JSON parser to keep exact. */
export function containsRoundedInteger(value: unknown): boolean {
  if (typeof value === "number") return isRoundedInteger(String(value));
  return typeof value === "object" && value !== null && Object.values(value).some(containsRoundedInteger);
}

/**
 * Returns the type of `value` for error messages, such as "a list" or "text". Omits the content, which may be secret.
 */
export function describeType(value: unknown): string {
  if (value === undefined || value === null) return "nothing";
  if (typeof value === "object") return Array.isArray(value) ? "a list" : "an object";
  return typeof value === "string" ? "text" : `a ${typeof value}`;
}

/** Converts a number or numeric string to a number. Throws a `UserError` for any other value. */
export function toNumber(value: unknown): number {
  if (typeof value === "number") return value;
  if (isNumericString(value)) return Number(value);
  throw new UserError(`Expected a number, but got ${describeType(value)}.`);
}

export function isNumericString(value: unknown): boolean {
  return typeof value === "string" && /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i.test(value.trim());
}

/**
 * Template equality: a number or boolean equals its string form, and an unset value equals "". Throws when comparing an
 * object with a scalar.
 */
export function areLooselyEqual(left: unknown, right: unknown): boolean {
  if (left === undefined || left === null || right === undefined || right === null) {
    return toText(left) === toText(right);
  }
  if (typeof left === typeof right) return toText(left) === toText(right);
  if (typeof left === "object" || typeof right === "object") {
    throw new UserError(`Cannot compare ${describeType(left)} with ${describeType(right)}.`);
  }
  if (isNumericString(left) || isNumericString(right)) return Number(left) === Number(right);
  return toText(left).trim().toLowerCase() === toText(right).trim().toLowerCase();
}

/**
 * Whether a list has an item loosely equal to `searchValue`, or a text has it as a substring. Throws if `container` is
 * a map.
 */
export function containsValue(container: unknown, searchValue: unknown): boolean {
  if (isMap(container)) throw new UserError("Expected text or a list, but got an object.");
  return Array.isArray(container)
    ? container.some((item) => areLooselyEqual(item, searchValue))
    : toText(container).includes(toText(searchValue));
}
