import { parse } from "node:path";
import { createFileError } from "./diagnostic";
import { detectForeignFileByKeys, detectForeignFileByName } from "./foreign/data-files";
import { parseMarkdownItem } from "./foreign/markdown";
import type { ItemKind, LibraryItem } from "./items/item";
import { validateManifest } from "./items/manifest";
import { detectKind, parseItem } from "./items/parse-item";
import {
  createErrorAt,
  createWarningAt,
  getChildNode,
  getKeys,
  isMap,
  type ParseResult,
  type SourceNode,
} from "./source";
import { parseYamlDocuments, type YamlDocument } from "./yaml/parse";

/** The result of parsing one item of a file. `value` is missing if the item is invalid. */
export interface ItemParseResult extends ParseResult<LibraryItem> {
  /** Missing for a manifest, and for content that is not an item of any kind. */
  kind?: ItemKind;
  /** The probable names of the item, for looking it up when it fails to parse. */
  names: string[];
  /** The start and end offsets of the item's YAML document in the file's text. */
  start: number;
  end: number;
  /** The item's index in the document's `tools:` list, if it is in one. */
  index?: number;
  /** Whether the item was converted from another tool's format, so that it must be serialized instead of copied. */
  isTranslated?: boolean;
}

/**
 * Parses the Markdown, YAML or JSON `text` of a file and returns one result per library item. `kindHint` is the kind
 * implied by the file's directory.
 */
export function parseItemFile(text: string, file: string, kindHint?: ItemKind): ItemParseResult[] {
  const { name: stem, ext } = parse(file);
  const fullRange = { start: 0, end: text.length };
  if (/^\.(md|markdown|txt)$/i.test(ext))
    return [{ ...fullRange, ...parseMarkdownItem(text, file, kindHint), names: [...guessItemNames(text), stem] }];
  // Inside a library, a workflow file may have any name.
  const foreignFileError = kindHint ? undefined : detectForeignFileByName(file);
  if (foreignFileError) return [{ ...fullRange, names: [], diagnostics: [foreignFileError] }];
  const documents = parseYamlDocuments(text, file);
  if (documents.length === 0) {
    const emptyFileError = createFileError(file, "The file is empty.", "Fill or remove it.");
    return [{ ...fullRange, kind: kindHint, names: [stem], diagnostics: [emptyFileError] }];
  }
  return documents.flatMap((document) =>
    parseDocument(document, text, kindHint, documents.length === 1 ? stem : undefined),
  );
}

function parseDocument(document: YamlDocument, text: string, kindHint?: ItemKind, stem?: string): ItemParseResult[] {
  const { value: source, start, end, diagnostics } = document;
  const commonFields = { start, end, names: [...guessItemNames(text.slice(start, end)), ...(stem ? [stem] : [])] };
  if (!source) return [{ ...commonFields, kind: kindHint, diagnostics }];
  if (getChildNode(source, ["imports"]).value !== undefined) {
    const manifestWarning = createWarningAt(
      source,
      [],
      "This is a manifest, whose items are not in use.",
      "Install it with `opun add --path`.",
    );
    return [{ ...commonFields, diagnostics: [manifestWarning, ...validateManifest(source).diagnostics] }];
  }
  const foreignFileError = detectForeignFileByKeys(source);
  if (foreignFileError) return [{ ...commonFields, kind: kindHint, diagnostics: [foreignFileError] }];
  const tools = getChildNode(source, ["tools"]).value;
  const kind = detectKind(source, kindHint);
  if (Array.isArray(tools) && tools.some(isMap) && (kind ?? "tool") === "tool")
    return parseToolList(source, tools, commonFields);
  if (kind) return [{ ...commonFields, kind, ...parseItem(kind, source, stem) }];
  const fix = "A workflow has agents, a subagent a system_prompt, and a tool a command.";
  return [
    {
      ...commonFields,
      diagnostics: [createErrorAt(source, [], "This is not a workflow, subagent, prompt or tool.", fix)],
    },
  ];
}

function parseToolList(source: SourceNode, tools: unknown[], range: { start: number; end: number }): ItemParseResult[] {
  const ignoredKeyWarnings = getKeys(source.value)
    .filter((key) => !/^(tools$|x-)/i.test(key))
    .map((key) =>
      createWarningAt(source, [key], `"${key}" is ignored beside a list of tools.`, "Move it into a tool."),
    );
  return tools.map((_, index) => {
    const toolNode = getChildNode(source, ["tools", index]);
    const names = ["id", "name"]
      .map((key) => getChildNode(toolNode, [key]).value)
      .filter((name) => typeof name === "string");
    const { value, diagnostics } = parseItem("tool", toolNode);
    return {
      ...range,
      kind: "tool",
      names,
      index,
      value,
      diagnostics: index ? diagnostics : [...diagnostics, ...ignoredKeyWarnings],
    };
  });
}

/**
 * Uses regular expressions, which work on unparsable text, so that looking up a broken item by name can report its
 * errors.
 */
function guessItemNames(text: string): string[] {
  return ["id", "name", "command"].flatMap(
    (key) => new RegExp(`^${key}: *["']?/?([\\p{L}\\p{N}_.-]+)["']? *(#.*)?$`, "imu").exec(text)?.[1] ?? [],
  );
}
