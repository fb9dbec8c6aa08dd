import { extname, resolve } from "node:path";
import { UserError } from "../base/user-error";
import { isError } from "../formats/diagnostic";
import { identifyOtherToolFile } from "../formats/foreign/other-tools";
import { type ItemParseResult, parseItemFile } from "../formats/item-file";
import type { ItemDraft, ItemKind, LibraryItem } from "../formats/items/item";
import { parseItem } from "../formats/items/parse-item";
import { serializeItem } from "../formats/items/serialize-item";
import { createSourceNode, findKey, isMap } from "../formats/source";
import { parseFrontMatter } from "../formats/yaml/front-matter";
import { editYaml, parseSingleYamlDocument } from "../formats/yaml/parse";
import { LAYOUT_BY_KIND } from "./kinds";
import { createDiagnosticsError } from "./library";
import { getKindFromDirectory, readTextFile } from "./parse-file";

interface DraftOptions {
  /** The required kind. An item of any other kind is an error. */
  kind?: ItemKind;
  /** The kind to assume if the file's keys do not determine one. */
  hint?: ItemKind;
  name?: string;
}

/**
 * Reads the file at `path` and returns a draft for each item in it. YAML and Markdown keep their comments; JSON is
 * converted to one of those formats. Throws if any item is invalid.
 */
export function readDraftsFromFile(path: string, { kind, name, hint = kind }: DraftOptions = {}): ItemDraft[] {
  const file = resolve(path);
  const text = requireFileText(file);
  const otherToolFile = identifyOtherToolFile(text);
  if (otherToolFile)
    throw new UserError(
      `${path} is ${otherToolFile}, which opun cannot run or convert. For a workflow to start from, run: opun show fix-tests`,
    );
  const results = parseItemFile(text, file, hint ?? getKindFromDirectory(file));
  const diagnostics = results.flatMap((result) => result.diagnostics);
  if (results.some((result) => !result.value) || diagnostics.some(isError))
    throw createDiagnosticsError(`${path} cannot be used.`, diagnostics);
  const drafts = results.flatMap((result) =>
    result.value
      ? { ...result.value, text: extractItemText(result, result.value, text, file), notes: getImportWarnings(result) }
      : [],
  );
  const mismatchedDraft = kind && drafts.find((draft) => draft.kind !== kind);
  if (mismatchedDraft)
    throw new UserError(`${path} holds a ${mismatchedDraft.kind}, not a ${kind}. Add it as a ${mismatchedDraft.kind}.`);
  if (name === undefined) return drafts;
  if (drafts.length > 1)
    throw new UserError(`${path} holds ${drafts.length} items, which cannot share one name. Omit the name.`);
  return drafts.map((draft) => renameDraft(draft, name));
}

/**
 * Creates a draft from an item's fields, such as the flags of `subagent create` or a model's `{name, steps}`. Throws if
 * `data` is invalid.
 */
export function createDraftFromData(kind: ItemKind, data: Record<string, unknown>): ItemDraft {
  const { value, diagnostics } = parseItem(kind, createSourceNode(data, kind));
  if (value) return { ...value, text: serializeItem(value) };
  throw new UserError(diagnostics.map(({ cause, fix }) => `${cause} ${fix}`).join("\n"));
}

/** Returns `draft` with `name` set in both its value and its text. */
export function renameDraft(draft: ItemDraft, name: string): ItemDraft {
  return draft.name === name
    ? draft
    : { ...verifyDraftText(draft.kind, name, replaceNameInText(draft, name)), notes: draft.notes };
}

/**
 * Parses `text` as if it were saved under `name`, and returns the draft. Throws unless it yields exactly one item of
 * this `kind` and `name`.
 */
export function verifyDraftText(kind: ItemKind, name: string, text: string): ItemDraft {
  const results = parseItemFile(text, `${name}${LAYOUT_BY_KIND[kind].extension}`, kind);
  const item = results.length === 1 ? results[0]?.value : undefined;
  if (item?.kind === kind && item.name === name) return { ...item, text };
  throw createDiagnosticsError(
    `This cannot be saved as the ${kind} "${name}".`,
    results.flatMap((result) => result.diagnostics),
  );
}

/** Reads `file` as UTF-8 text. Throws a `UserError` if it is missing, too large or unreadable. */
export function requireFileText(file: string): string {
  const { value, diagnostics } = readTextFile(file);
  if (value === undefined) throw createDiagnosticsError(`${file} cannot be used.`, diagnostics);
  return value;
}

/** Only a converted item needs its warnings kept: those of a copied file are reported again when the copy is parsed. */
function getImportWarnings({ isTranslated, diagnostics }: ItemParseResult): ItemDraft["notes"] {
  return isTranslated ? diagnostics : undefined;
}

function extractItemText(
  { start, end, index, isTranslated }: ItemParseResult,
  item: LibraryItem,
  text: string,
  file: string,
): string {
  const copyableExtension = item.kind === "prompt" ? /^\.(md|markdown|txt)$/i : /^(?!\.json$)/i;
  if (isTranslated || !copyableExtension.test(extname(file))) return serializeItem(item);
  const documentText = text.slice(start, end);
  if (index === undefined) return documentText;
  try {
    return editYaml(documentText, (document) => {
      document.contents = document.createNode(document.getIn([findYamlKey(documentText, "tools"), index], true));
    });
  } catch {
    // The tool uses a YAML anchor that is defined elsewhere in the file.
    return serializeItem(item);
  }
}

function replaceNameInText({ kind, text }: ItemDraft, name: string): string {
  const key = kind === "tool" ? "id" : "name";
  const setName = (yaml: string): string => editYaml(yaml, (document) => document.set(findYamlKey(yaml, key), name));
  if (kind !== "prompt") return setName(text);
  const range = parseFrontMatter(text, "").value?.frontMatterRange;
  return range ? text.slice(0, range[0]) + setName(text.slice(...range)) + text.slice(range[1]) : text;
}

/**
 * Returns the top-level key of the `yaml` document that matches `key`, ignoring case and separators, or `key` if none
 * does.
 */
export function findYamlKey(yaml: string, key: string): string {
  const value = parseSingleYamlDocument(yaml, "").value?.value;
  return (isMap(value) && findKey(value, key)) || key;
}
