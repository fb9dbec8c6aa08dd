import type * as z from "zod";
import { formatSuggestion } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import type { Diagnostic } from "../diagnostic";
import {
  createErrorAt,
  formatKeyPath,
  getChildNode,
  isMap,
  type KeyPath,
  type ParseResult,
  type SourceNode,
  toParseResult,
} from "../source";
import { coerceToSchema, type GuardKeyFinder } from "./coerce";

type Issue = z.core.$ZodIssue;

/** Limits the output to a readable length. Further errors are reported once these are fixed. */
const MAX_ERRORS = 100;

const TYPE_NAMES: Record<string, string> = {
  string: "a string",
  number: "a number",
  int: "an integer",
  boolean: "true or false",
  array: "a list",
  object: "a mapping (key: value)",
  record: "a mapping (key: value)",
};

/**
 * Coerces `source` leniently and validates it against `schema`. On any error, the result has diagnostics but no value.
 */
export function validateSource<T>(
  schema: z.ZodType<T>,
  source: SourceNode,
  findGuard?: GuardKeyFinder,
): ParseResult<T> {
  const { value, diagnostics } = coerceToSchema(schema, source, findGuard);
  const result = schema.safeParse(value);
  if (result.success) return toParseResult(result.data, diagnostics);
  return { diagnostics: [...toDiagnostics(result.error.issues, source), ...diagnostics] };
}

/**
 * Like `validateSource`, but removes each invalid key or list item, and any parent that requires it, and returns the
 * remaining value.
 */
export function validateSourcePartially<T>(schema: z.ZodType<T>, source: SourceNode): ParseResult<T> {
  const { value, diagnostics } = coerceToSchema(schema, source);
  let result = schema.safeParse(value);
  const errors = result.success ? [] : toDiagnostics(result.error.issues, source);
  while (!result.success && removeInvalidEntries(value, result.error.issues)) result = schema.safeParse(value);
  return { value: result.data, diagnostics: [...errors, ...diagnostics] };
}

function removeInvalidEntries(root: unknown, issues: Issue[]): boolean {
  const invalidKeys = new Map<object, Set<PropertyKey>>();
  for (const { path } of issues) {
    const [container, key] = findDeepestEntry(root, path) ?? [];
    if (container && key !== undefined) invalidKeys.getOrInsert(container, new Set()).add(key);
  }
  for (const [container, keys] of invalidKeys) {
    if (Array.isArray(container))
      for (const index of [...keys].map(Number).sort((a, b) => b - a)) container.splice(index, 1);
    else for (const key of keys) Reflect.deleteProperty(container, key);
  }
  return invalidKeys.size > 0;
}

/** Returns the last key along the path that exists, with the map or list that contains it. */
function findDeepestEntry(value: unknown, [key, ...rest]: KeyPath): [object, PropertyKey] | undefined {
  if (key === undefined || typeof value !== "object" || value === null || !Object.hasOwn(value, key)) return undefined;
  return findDeepestEntry(Reflect.get(value, key), rest) ?? [value, key];
}

function toDiagnostics(issues: Issue[], source: SourceNode, parentPath: KeyPath = []): Diagnostic[] {
  return issues.slice(0, MAX_ERRORS).flatMap((issue) => {
    const path = [...parentPath, ...issue.path];
    const matchingBranchIssues =
      issue.code === "invalid_union" ? issue.errors.find((errors) => !errors.some(isWrongType)) : undefined;
    if (matchingBranchIssues) return toDiagnostics(matchingBranchIssues, source, path);
    const name = path.length ? `"${toSingleLine(formatKeyPath(path))}"` : "The content";
    const { value } = getChildNode(source, path);
    if (value === undefined || value === null || value === "") {
      const [state, fix] = value === undefined ? ["missing", "Add it."] : ["empty", "Give it a value."];
      return createErrorAt(source, path, `${name} is ${state}.`, fix);
    }
    return createErrorAt(source, path, `${name} cannot be ${describeValue(value)}.`, getFixHint(issue, value));
  });
}

function isWrongType({ code, path }: Issue): boolean {
  return code === "invalid_type" && path.length === 0;
}

function getFixHint(issue: Issue, value: unknown): string {
  switch (issue.code) {
    case "invalid_type":
      return issue.expected === "string" && isMap(value)
        ? 'Write a string; put it in quotes if it holds ": ".'
        : `Write ${formatExpectedTypes([issue])}.`;
    case "invalid_union":
      return `Write ${formatExpectedTypes(issue.errors.flat())}.`;
    case "invalid_value":
      return formatSuggestion(String(value), issue.values.map(String));
    case "too_small":
      if (issue.origin !== "number") return `Give at least ${issue.minimum} ${getSizeUnit(issue.origin)}.`;
      return `Write a number ${issue.inclusive ? "of at least" : "above"} ${issue.minimum}.`;
    case "too_big":
      if (issue.origin !== "number") return `Give at most ${issue.maximum} ${getSizeUnit(issue.origin)}.`;
      return `Write a number ${issue.inclusive ? "of at most" : "below"} ${issue.maximum}.`;
    default:
      return issue.message;
  }
}

function formatExpectedTypes(issues: Issue[]): string {
  const names = issues.flatMap((issue) =>
    issue.code === "invalid_type" ? (TYPE_NAMES[issue.expected] ?? issue.expected) : [],
  );
  return [...new Set(names)].join(" or ");
}

function getSizeUnit(origin: string): string {
  return origin === "array" ? "item(s)" : "character(s)";
}

function describeValue(value: unknown): string {
  if (Array.isArray(value)) return value.length === 0 ? "an empty list" : "a list";
  if (isMap(value)) return "a mapping";
  return typeof value === "string" ? `"${toSingleLine(value, 60)}"` : String(value);
}
