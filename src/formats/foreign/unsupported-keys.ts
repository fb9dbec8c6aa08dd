// Warnings for keys in another tool's file that have no opun equivalent.
import { toSingleLine } from "../../base/text";
import type { Diagnostic } from "../diagnostic";
import {
  createWarningAt,
  findKey,
  formatKeyPath,
  getChildNode,
  getKeys,
  type KeyPath,
  normalizeKey,
  type SourceNode,
} from "../source";

/** Creates a warning that the key at `path` is not imported. `hint` describes the consequence or an alternative. */
export function createUnsupportedKeyWarning(source: SourceNode, path: KeyPath, hint = ""): Diagnostic {
  return createWarningAt(source, path, `"${toSingleLine(formatKeyPath(path))}" is not carried over.`, hint);
}

/**
 * Returns a warning for each non-null key under `path` that is not in `supportedKeys`, with its entry in `hints` as the
 * fix.
 */
export function getUnsupportedKeyWarnings(
  source: SourceNode,
  path: KeyPath,
  supportedKeys: string[],
  hints: Record<string, string> = {},
): Diagnostic[] {
  const normalizedKeys = new Set(supportedKeys.map(normalizeKey));
  return getKeys(getChildNode(source, path).value)
    .filter((key) => !normalizedKeys.has(normalizeKey(key)) && getChildNode(source, [...path, key]).value !== null)
    .map((key) => createUnsupportedKeyWarning(source, [...path, key], hints[findKey(hints, key) ?? ""]));
}
