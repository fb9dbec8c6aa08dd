// The functions that a tag can call.
import { isMap } from "../source";
import { areLooselyEqual, containsValue, isTruthy, joinList, toNumber, toText } from "../value";

interface TemplateFunction {
  arity: [min: number, max: number];
  apply(...args: unknown[]): unknown;
}

/** A piped value is passed as the first argument. */
export const TEMPLATE_FUNCTIONS: ReadonlyMap<string, TemplateFunction> = new Map<string, TemplateFunction>([
  ["default", { arity: [2, 2], apply: (value, fallback) => (toText(value) === "" ? fallback : value) }],
  ["upper", { arity: [1, 1], apply: (text) => toText(text).toUpperCase() }],
  ["lower", { arity: [1, 1], apply: (text) => toText(text).toLowerCase() }],
  ["title", { arity: [1, 1], apply: (text) => toText(text).replace(/(?<![\p{L}\p{N}_'])\p{L}/gu, capitalize) }],
  ["trim", { arity: [1, 1], apply: (text) => toText(text).trim() }],
  [
    "replace",
    { arity: [3, 3], apply: (text, search, replacement) => joinList(toText(text).split(toText(search)), replacement) },
  ],
  ["contains", { arity: [2, 2], apply: containsValue }],
  ["hasPrefix", { arity: [2, 2], apply: (text, start) => toText(text).startsWith(toText(start)) }],
  ["hasSuffix", { arity: [2, 2], apply: (text, end) => toText(text).endsWith(toText(end)) }],
  ["join", { arity: [2, 2], apply: joinList }],
  ["split", { arity: [2, 2], apply: (text, separator) => (toText(text) ? toText(text).split(toText(separator)) : []) }],
  ["json", { arity: [1, 1], apply: (value) => JSON.stringify(value ?? null) }],
  ["len", { arity: [1, 1], apply: getLength }],
  [
    "eq",
    { arity: [2, 16], apply: (value, ...candidates) => candidates.some((other) => areLooselyEqual(value, other)) },
  ],
  ["ne", { arity: [2, 2], apply: (left, right) => !areLooselyEqual(left, right) }],
  ["lt", { arity: [2, 2], apply: (left, right) => toNumber(left) < toNumber(right) }],
  ["le", { arity: [2, 2], apply: (left, right) => toNumber(left) <= toNumber(right) }],
  ["gt", { arity: [2, 2], apply: (left, right) => toNumber(left) > toNumber(right) }],
  ["ge", { arity: [2, 2], apply: (left, right) => toNumber(left) >= toNumber(right) }],
  ["not", { arity: [1, 1], apply: (value) => !isTruthy(value) }],
  ["and", { arity: [2, 16], apply: (...values) => values.find((value) => !isTruthy(value)) ?? values.every(isTruthy) }],
  ["or", { arity: [2, 16], apply: (...values) => values.find(isTruthy) ?? values.at(-1) }],
  ["now", { arity: [0, 0], apply: () => new Date().toISOString().replace(/\.\d+Z$/, "Z") }],
  ["date", { arity: [0, 1], apply: (layout = "2006-01-02") => formatDate(toText(layout), new Date()) }],
]);

function capitalize(letter: string): string {
  return letter.toUpperCase();
}

function getLength(value: unknown): number {
  return Array.isArray(value) || isMap(value) ? Object.keys(value).length : toText(value).length;
}

/** `layout` uses Go's reference date, 2006-01-02 15:04:05. */
function formatDate(layout: string, date: Date): string {
  const padTwoDigits = (number: number): string => String(number).padStart(2, "0");
  const fields: Record<string, string> = {
    "2006": String(date.getFullYear()),
    January: date.toLocaleString("en", { month: "long" }),
    Jan: date.toLocaleString("en", { month: "short" }),
    "01": padTwoDigits(date.getMonth() + 1),
    "02": padTwoDigits(date.getDate()),
    "2": String(date.getDate()),
    "15": padTwoDigits(date.getHours()),
    "04": padTwoDigits(date.getMinutes()),
    "05": padTwoDigits(date.getSeconds()),
  };
  return layout.replace(/2006|January|Jan|0[1245]|15|2/g, (field) => fields[field] ?? field);
}
