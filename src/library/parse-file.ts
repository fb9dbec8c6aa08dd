import { readFileSync, statSync } from "node:fs";
import { basename, dirname, parse } from "node:path";
import { getErrorMessage } from "../base/user-error";
import { createFileError, type Diagnostic } from "../formats/diagnostic";
import { type ItemParseResult, parseItemFile } from "../formats/item-file";
import type { ItemKind, LibraryItem } from "../formats/items/item";
import { type OpunConfig, parseOpunConfig } from "../formats/items/opun-config";
import type { ParseResult } from "../formats/source";
import { parseSingleYamlDocument } from "../formats/yaml/parse";
import { ITEM_KINDS, LAYOUT_BY_KIND, LIBRARY_CONFIG_FILES } from "./kinds";
import type { BrokenItem, ItemSummary } from "./library";

const MAX_FILE_BYTES = 4 * 1024 * 1024;

export interface ParsedLibraryFile {
  items: (LibraryItem & ItemSummary)[];
  broken: Omit<BrokenItem, "scope" | "file">[];
  diagnostics: Diagnostic[];
  config?: OpunConfig;
  /**
   * Set if reading the file failed. The result must not be cached, because the cause can go away without a change to
   * the file.
   */
  unreadable?: true;
}

/** Reads and parses a library item file or config file. Never throws: all problems are returned as diagnostics. */
export function parseLibraryFile(
  file: string,
  fileType: ItemKind | "config" | undefined = getKindFromDirectory(file),
): ParsedLibraryFile {
  const kindHint = fileType === "config" ? undefined : fileType;
  const stem = parse(file).name;
  const { value: text, diagnostics } = readTextFile(file);
  if (text === undefined)
    return {
      items: [],
      broken: kindHint ? [{ kind: kindHint, names: [stem], diagnostics }] : [],
      diagnostics,
      unreadable: true,
    };
  if (fileType === "config" || (!kindHint && LIBRARY_CONFIG_FILES.includes(basename(file))))
    return parseConfig(text, file);
  const results = parseItemFile(text, file, kindHint);
  return {
    items: results.flatMap(({ value }) =>
      value ? { ...value, ...summarizeItem(value, results.length === 1 && stem) } : [],
    ),
    broken: results.flatMap(({ value, kind, names, diagnostics }: ItemParseResult) =>
      kind && !value ? { kind, names, diagnostics } : [],
    ),
    diagnostics: results.flatMap((result) => result.diagnostics),
  };
}

/** Reads `file` as UTF-8 text of at most 4 MB. Returns a diagnostic instead of throwing on failure. */
export function readTextFile(file: string): ParseResult<string> {
  const createFailure = (cause: string, fix: string): ParseResult<string> => ({
    diagnostics: [createFileError(file, cause, fix)],
  });
  try {
    const stats = statSync(file, { throwIfNoEntry: false });
    if (!stats) return createFailure("There is no such file.", "Check the path, or the target of the link.");
    if (!stats.isFile()) return createFailure("This is not a file.", "Give the path of a file.");
    if (stats.size > MAX_FILE_BYTES)
      return createFailure("The file is over 4 MB.", "Move long texts to files of their own.");
    return { value: new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(file)), diagnostics: [] };
  } catch (error) {
    if (error instanceof TypeError) return createFailure("The file is not UTF-8 text.", "Save it as UTF-8.");
    return createFailure(`The file cannot be read (${getErrorMessage(error)}).`, "Check its permissions.");
  }
}

/**
 * Returns the item kind that the name of the parent directory of `file` implies, such as "workflow" for `workflows`.
 */
export function getKindFromDirectory(file: string): ItemKind | undefined {
  return ITEM_KINDS.find((kind) => LAYOUT_BY_KIND[kind].directories.includes(basename(dirname(file))));
}

function parseConfig(text: string, file: string): ParsedLibraryFile {
  const yaml = parseSingleYamlDocument(text, file);
  const { value: config, diagnostics } = yaml.value ? parseOpunConfig(yaml.value) : { ...yaml, value: undefined };
  return { items: [], broken: [], diagnostics, config };
}

function summarizeItem(item: LibraryItem, stem: string | false): Omit<ItemSummary, "kind" | "name"> {
  const { tags = [], category } = item.kind === "workflow" ? item.value.metadata : item.value;
  const command = item.kind === "workflow" ? item.value.command : undefined;
  const aliasCandidates = [
    command,
    item.kind === "prompt" && item.value.id,
    item.kind === "tool" && item.value.name,
    stem,
  ];
  const aliases = [...new Set(aliasCandidates)].flatMap((alias) => (alias && alias !== item.name ? alias : []));
  return { description: item.value.description, aliases, command, tags, category };
}
