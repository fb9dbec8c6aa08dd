import { getChildNode, type ParseResult, type SourceNode } from "../source";
import type { ItemKind, LibraryItem } from "./item";
import { parseDataPrompt } from "./prompt";
import { parseSubagent } from "./subagent";
import { parseTool } from "./tool";
import { parseWorkflow } from "./workflow";

const TOOL_KEYS = ["script", "workflow_ref", "prompt_ref", "input_schema", "implementation"];

/**
 * Parses `source` as a library item of the given `kind`. `defaultName` is the file name if the file contains only this
 * item; without it, the item must declare a name.
 */
export function parseItem(kind: ItemKind, source: SourceNode, defaultName = ""): ParseResult<LibraryItem> {
  const result = parseByKind(kind, source, defaultName);
  if (result.value?.name !== "") return result;
  const cause = `This ${kind} has no name.`;
  const fix = `Add "${kind === "tool" ? "id" : "name"}".`;
  return { diagnostics: [{ ...source.locate([]), severity: "error", cause, fix }, ...result.diagnostics] };
}

function parseByKind(kind: ItemKind, source: SourceNode, defaultName: string): ParseResult<LibraryItem> {
  switch (kind) {
    case "workflow":
      return toItemResult(parseWorkflow(source, defaultName), (value) => ({ kind, name: value.name, value }));
    case "prompt":
      return toItemResult(parseDataPrompt(source, defaultName), (value) => ({ kind, name: value.name, value }));
    case "subagent":
      return toItemResult(parseSubagent(source, defaultName), (value) => ({ kind, name: value.name, value }));
    case "tool":
      return toItemResult(parseTool(source, defaultName), (value) => ({ kind, name: value.id, value }));
  }
}

/** Maps the value of a parse result to a `LibraryItem` with `toItem`, and keeps its diagnostics. */
export function toItemResult<T>(
  { value, diagnostics }: ParseResult<T>,
  toItem: (value: T) => LibraryItem,
): ParseResult<LibraryItem> {
  return { value: value && toItem(value), diagnostics };
}

/**
 * Infers an item's kind from its top-level keys. Keys unique to one kind take precedence over `kindHint`, which takes
 * precedence over shared keys.
 */
export function detectKind(source: SourceNode, kindHint?: ItemKind): ItemKind | undefined {
  const hasAnyKey = (...keys: string[]): boolean => keys.some((key) => getChildNode(source, [key]).value !== undefined);
  if (hasAnyKey("agents", "steps")) return "workflow";
  if (hasAnyKey(...TOOL_KEYS)) return "tool";
  if (hasAnyKey("system_prompt", "capabilities")) return "subagent";
  if (kindHint) return kindHint;
  if (hasAnyKey("provider", "model") || (hasAnyKey("content") && hasAnyKey("providers"))) return "subagent";
  if (hasAnyKey("content", "template")) return "prompt";
  return hasAnyKey("command", "workflow", "prompt") ? "tool" : undefined;
}
