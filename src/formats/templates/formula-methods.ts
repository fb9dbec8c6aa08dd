// The operators and methods of a formula.
import { UserError } from "../../base/user-error";
import { isMap } from "../source";
import { areLooselyEqual, containsValue, describeType, isTruthy, joinList, toNumber, toText } from "../value";

export const OPERATORS = new Map<string, (left: unknown, right: unknown) => unknown>([
  ["==", areLooselyEqual],
  ["===", areLooselyEqual],
  ["!=", (left, right) => !areLooselyEqual(left, right)],
  ["!==", (left, right) => !areLooselyEqual(left, right)],
  ["<", (left, right) => toNumber(left) < toNumber(right)],
  ["<=", (left, right) => toNumber(left) <= toNumber(right)],
  [">", (left, right) => toNumber(left) > toNumber(right)],
  [">=", (left, right) => toNumber(left) >= toNumber(right)],
  ["+", (left, right) => toNumber(left) + toNumber(right)],
  ["-", (left, right) => toNumber(left) - toNumber(right)],
  ["*", (left, right) => toNumber(left) * toNumber(right)],
  ["/", (left, right) => toNumber(left) / requireNonZero(right)],
  ["%", (left, right) => toNumber(left) % requireNonZero(right)],
]);

export const METHODS = new Map<string, { arity: number[]; apply(subject: unknown, ...args: unknown[]): unknown }>([
  ["includes", { arity: [1], apply: containsValue }],
  ["startsWith", { arity: [1], apply: (text, start) => requireText(text).startsWith(toText(start)) }],
  ["endsWith", { arity: [1], apply: (text, end) => requireText(text).endsWith(toText(end)) }],
  ["toLowerCase", { arity: [0], apply: (text) => requireText(text).toLowerCase() }],
  ["toUpperCase", { arity: [0], apply: (text) => requireText(text).toUpperCase() }],
  ["trim", { arity: [0], apply: (text) => requireText(text).trim() }],
  [
    "split",
    { arity: [1], apply: (text, separator) => (requireText(text) ? requireText(text).split(toText(separator)) : []) },
  ],
  ["join", { arity: [1], apply: joinList }],
  [
    "slice",
    {
      arity: [1, 2],
      apply: (subject, ...bounds) =>
        (Array.isArray(subject) ? subject : requireText(subject)).slice(...bounds.map(toNumber)),
    },
  ],
]);

type ListMethod = (list: unknown[], callback: (item: unknown, index: number) => unknown) => unknown;

/** The methods that take an arrow function. */
export const LIST_METHODS = new Map<string, ListMethod>([
  ["map", (list, callback) => list.map(callback)],
  ["filter", (list, callback) => list.filter((item, index) => isTruthy(callback(item, index)))],
  // An unset result counts as an empty list, so a skipped item adds nothing.
  ["flatMap", (list, callback) => list.flatMap((item, index) => callback(item, index) ?? [])],
  ["some", (list, callback) => list.some((item, index) => isTruthy(callback(item, index)))],
  ["every", (list, callback) => list.every((item, index) => isTruthy(callback(item, index)))],
]);

function requireText(value: unknown): string {
  if (Array.isArray(value) || isMap(value)) throw new UserError(`Expected text, but got ${describeType(value)}.`);
  return toText(value);
}

function requireNonZero(value: unknown): number {
  if (toNumber(value) === 0) throw new UserError("Cannot divide by zero.");
  return toNumber(value);
}
