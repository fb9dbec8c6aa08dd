import { normalizeName } from "../base/name-matching";
import { type Diagnostic, isError, type SourcePosition } from "./diagnostic";

export type KeyPath = readonly PropertyKey[];

/** A parsed value with the source positions of its keys and list items. */
export interface SourceNode {
  value: unknown;
  /** Returns the position of the key or list item at `path`, or of its nearest ancestor if `path` does not exist. */
  locate(path: KeyPath): SourcePosition;
  /**
   * Returns the source text of the number or boolean at `path`, so that `1.10` is not converted to the string `1.1`.
   */
  getRawScalar?(path: KeyPath): string | undefined;
}

/** `value` is missing if an error invalidated all of it. */
export interface ParseResult<T> {
  value?: T;
  diagnostics: Diagnostic[];
}

/** The position of an item, with the line and column of each of its keys. Query it with `getKeyPosition`. */
export interface KeyPositions extends SourcePosition {
  keys: Record<string, [number, number]>;
}

/** Returns the source position of `key`, or of the item itself if it has no such key. */
export function getKeyPosition({ file, line, column, keys }: KeyPositions, key = ""): SourcePosition {
  const lineAndColumn = Object.hasOwn(keys, normalizeKey(key)) ? keys[normalizeKey(key)] : undefined;
  return lineAndColumn ? { file, line: lineAndColumn[0], column: lineAndColumn[1] } : { file, line, column };
}

/** Whether `value` is an object other than null or an array. */
export function isMap(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Returns the keys of `value` if it is a map, otherwise an empty array. */
export function getKeys(value: unknown): string[] {
  return isMap(value) ? Object.keys(value) : [];
}

/** Normalizes case and separators, so that `dependsOn`, `Depends-On` and `depends_on` compare equal. */
export function normalizeKey(key: string): string {
  return normalizeName(key).replaceAll("-", "");
}

/** Wraps data that has no source text, such as a tool call's arguments. Every position is line 1 of `file`. */
export function createSourceNode(value: unknown, file: string): SourceNode {
  return { value, locate: () => ({ file, line: 1, column: 1 }) };
}

/**
 * Returns the node at `path` under `source`, matching keys with `findKey`. Its `value` is undefined if `path` does not
 * exist.
 */
export function getChildNode(source: SourceNode, path: KeyPath): SourceNode {
  const actualPath: PropertyKey[] = [];
  let { value } = source;
  for (const segment of path) {
    if (Array.isArray(value) && typeof segment === "number") {
      actualPath.push(segment);
      value = value[segment];
    } else if (typeof segment !== "number") {
      const key = isMap(value) ? findKey(value, String(segment)) : undefined;
      actualPath.push(key ?? segment);
      value = key !== undefined && isMap(value) ? value[key] : undefined;
    }
  }
  return {
    value,
    locate: (subpath) => source.locate([...actualPath, ...subpath]),
    getRawScalar: (subpath) => source.getRawScalar?.([...actualPath, ...subpath]),
  };
}

/** Returns the key of `map` that equals `key`, ignoring case and separators. An exact match takes precedence. */
export function findKey(map: object, key: string): string | undefined {
  if (Object.hasOwn(map, key)) return key;
  const normalizedKey = normalizeKey(key);
  return Object.keys(map).find((actualKey) => normalizeKey(actualKey) === normalizedKey);
}

/** Records the position of `source`, of each of its top-level keys, and of each key under `settings`. */
export function collectKeyPositions(source: SourceNode): KeyPositions {
  const keys = [[], ["settings"], ["with"]].flatMap((parent) => {
    const parentNode = getChildNode(source, parent);
    return getKeys(parentNode.value).map((key): [string, [number, number]] => {
      const { line, column } = parentNode.locate([key]);
      return [[...parent, normalizeKey(key)].join("."), [line, column]];
    });
  });
  return { ...source.locate([]), keys: Object.fromEntries(keys) };
}

/** Creates an error diagnostic positioned at `path` in `source`. */
export function createErrorAt(source: SourceNode, path: KeyPath, cause: string, fix: string): Diagnostic {
  return { ...getChildNode(source, path).locate([]), severity: "error", cause, fix };
}

/** Creates a warning diagnostic positioned at `path` in `source`. */
export function createWarningAt(source: SourceNode, path: KeyPath, cause: string, fix: string): Diagnostic {
  return { ...createErrorAt(source, path, cause, fix), severity: "warning" };
}

/** Returns a result with `diagnostics` that includes `value` only if none of them is an error. */
export function toParseResult<T>(value: T, diagnostics: Diagnostic[]): ParseResult<T> {
  return diagnostics.some(isError) ? { diagnostics } : { value, diagnostics };
}

/** Formats `path` as in `agents[2].settings.timeout`. */
export function formatKeyPath(path: KeyPath): string {
  return path
    .map((segment, index) => (typeof segment === "number" ? `[${segment}]` : `${index ? "." : ""}${String(segment)}`))
    .join("");
}
