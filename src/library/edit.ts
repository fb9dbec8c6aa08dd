import { existsSync, readFileSync, rmSync } from "node:fs";
import { extname, join } from "node:path";
import { normalizeName } from "../base/name-matching";
import { replaceFile } from "../base/replace-file";
import { toSingleLine } from "../base/text";
import { getErrorMessage, UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { getFileNameProblem } from "../formats/file-name";
import { type ItemParseResult, parseItemFile } from "../formats/item-file";
import type { ItemDraft, ItemKind } from "../formats/items/item";
import { findDuplicates } from "../formats/schemas/fields";
import { editYaml } from "../formats/yaml/parse";
import { findYamlKey, renameDraft, verifyDraftText } from "./drafts";
import { LAYOUT_BY_KIND } from "./kinds";
import { findBrokenItem, findLibraryEntry, type Library, type LibraryScope, requireLibraryEntry } from "./library";
import { loadLibrary } from "./load";
import { getKindFromDirectory, readTextFile } from "./parse-file";

/** Identifies a library item and its file, even if the item is invalid. */
export interface ItemLocation {
  kind: ItemKind;
  name: string;
  scope: LibraryScope;
  file: string;
}

/** Maps each file path to its new text, or to undefined to delete the file. */
export type LibraryFileChanges = Map<string, string | undefined>;

/**
 * Returns the file path for a new item. Throws if the draft's name would escape the directory or be ignored by the
 * library.
 */
export function getNewItemPath(directories: AppDirectories, scope: LibraryScope, draft: ItemDraft): string {
  const {
    directories: [defaultDirectory],
    filePattern,
    extension,
  } = LAYOUT_BY_KIND[draft.kind];
  const problem =
    getFileNameProblem(draft.name) ?? (filePattern.test(draft.name + extension) ? undefined : "it is reserved");
  if (problem) throw new UserError(`"${toSingleLine(draft.name)}" cannot be a name: ${problem}. Choose another.`);
  const directory = draft.kind === "tool" && draft.value.type === "mcp" ? "mcp/tools" : defaultDirectory;
  return join(getLibraryRoot(directories, scope), directory, draft.name + extension);
}

/** Returns the root directory to which items of `scope` are written. */
export function getLibraryRoot(directories: AppDirectories, scope: LibraryScope): string {
  return scope === "user" ? directories.userLibrary : join(directories.project, ".opencode", "opun");
}

/**
 * Writes all of `drafts` to the library, or none of them on failure, and returns their locations. Throws on a name
 * conflict unless `overwrite` is set.
 */
export async function addLibraryItems(
  directories: AppDirectories,
  scope: LibraryScope,
  drafts: ItemDraft[],
  { overwrite = false } = {},
): Promise<ItemLocation[]> {
  const { changes, locations } = planItemAdditions(
    await loadLibrary(directories),
    directories,
    scope,
    drafts,
    overwrite,
  );
  applyFileChanges(changes);
  return locations;
}

/**
 * Computes the file changes that `addLibraryItems` would make, without writing. `replaced` lists, for each draft, the
 * existing item with its name.
 */
export function planItemAdditions(
  fullLibrary: Library,
  directories: AppDirectories,
  scope: LibraryScope,
  drafts: ItemDraft[],
  overwrite: boolean,
): { changes: LibraryFileChanges; locations: ItemLocation[]; replaced: (ItemLocation | undefined)[] } {
  const [duplicate] = findDuplicates(drafts.map(({ kind, name }) => `${kind} "${normalizeName(name)}"`));
  if (duplicate) throw new UserError(`The ${duplicate[1]} is defined twice. Rename one.`);
  const library = filterByScope(fullLibrary, scope);
  const byName = new Map<string, ItemLocation>();
  for (const { kind, names, file } of library.broken)
    byName.set(`${kind} ${normalizeName(names[0] ?? "")}`, { kind, name: names[0] ?? "", scope, file });
  for (const entry of library.entries.toReversed()) byName.set(`${entry.kind} ${normalizeName(entry.name)}`, entry);
  const changes: LibraryFileChanges = new Map();
  const replaced = drafts.map((draft) => byName.get(`${draft.kind} ${normalizeName(draft.name)}`));
  const locations = drafts.map((draft, index) => {
    const existing = replaced[index];
    if (existing && !overwrite)
      throw new UserError(
        `There is already a ${existing.kind} "${existing.name}", in ${existing.file}. Update it, or choose another name.`,
      );
    return stageDraft(changes, directories, scope, draft, existing);
  });
  return { changes, locations, replaced };
}

/**
 * Replaces the item called `name` with `draft`, keeping the name. Without `scope`, updates the item that is in effect.
 */
export async function updateLibraryItem(
  directories: AppDirectories,
  name: string,
  draft: ItemDraft,
  scope?: LibraryScope,
): Promise<ItemLocation> {
  const existing = await locateLibraryItem(directories, draft.kind, name, scope);
  const changes: LibraryFileChanges = new Map();
  const location = stageDraft(changes, directories, existing.scope, renameDraft(draft, existing.name), existing);
  applyFileChanges(changes);
  return location;
}

/**
 * Removes an item from its file, and deletes the file if it contains no other items. Returns the item's former
 * location.
 */
export async function deleteLibraryItem(
  directories: AppDirectories,
  kind: ItemKind,
  name: string,
  scope?: LibraryScope,
): Promise<ItemLocation> {
  const existing = await locateLibraryItem(directories, kind, name, scope);
  applyFileChanges(new Map([[existing.file, removeItemFromText(existing)]]));
  return existing;
}

/**
 * Returns the location of the item that `updateLibraryItem` or `deleteLibraryItem` would change, so that the user can
 * confirm first. Throws if the item is missing or built in.
 */
export async function locateLibraryItem(
  directories: AppDirectories,
  kind: ItemKind,
  name: string,
  scope?: LibraryScope,
): Promise<ItemLocation> {
  const fullLibrary = await loadLibrary(directories);
  const library = scope ? filterByScope(fullLibrary, scope) : fullLibrary;
  const broken = findLibraryEntry(library, kind, name) ? undefined : findBrokenItem(library, kind, name);
  const item = broken ? { ...broken, name: broken.names[0] ?? name } : requireLibraryEntry(library, kind, name);
  if ("isBuiltIn" in item)
    throw new UserError(
      `"${item.name}" is built in, so it cannot be changed or deleted. To override it with a copy, run: opun add ${item.name}`,
    );
  return { kind, name: item.name, scope: item.scope, file: item.file };
}

function filterByScope(library: Library, scope: LibraryScope): Library {
  const entries = [...library.entries, ...library.shadowed].filter((entry) => entry.scope === scope);
  return { ...library, entries, broken: library.broken.filter((brokenItem) => brokenItem.scope === scope) };
}

function stageDraft(
  changes: LibraryFileChanges,
  directories: AppDirectories,
  scope: LibraryScope,
  draft: ItemDraft,
  existing?: ItemLocation,
): ItemLocation {
  const { kind, name, text } = draft;
  const getDefaultPath = (): string => getNewItemPath(directories, scope, draft);
  if (!existing) getDefaultPath();
  verifyDraftText(kind, name, text);
  if (existing) changes.set(existing.file, removeItemFromText(existing, changes.get(existing.file)));
  const isFileVacated = existing && changes.get(existing.file) === undefined;
  const canReuseFile =
    isFileVacated && extname(existing.file).toLowerCase().replace(".yml", ".yaml") === LAYOUT_BY_KIND[kind].extension;
  const file = canReuseFile ? existing.file : getDefaultPath();
  if (changes.has(file) ? changes.get(file) !== undefined : existsSync(file))
    throw new UserError(`${file} holds something else. Rename that file, or choose another name.`);
  changes.set(file, text);
  return { kind, name, scope, file };
}

/** Returns the file's text without this item, or undefined if the file has no other items or cannot be read as text. */
function removeItemFromText({ kind, name, file }: ItemLocation, text = readTextFile(file).value): string | undefined {
  if (text === undefined) return undefined;
  const parseContent = (content: string): ItemParseResult[] => parseItemFile(content, file, getKindFromDirectory(file));
  const results = parseContent(text);
  const result = results.find(
    (candidate) => candidate.kind === kind && (candidate.value?.name ?? candidate.names[0]) === name,
  );
  if (!result) throw new UserError(`${file} was modified during this operation. Try again.`);
  const otherResults = results.filter((other) => other !== result);
  if (otherResults.length === 0) return undefined;
  const documentText = text.slice(result.start, result.end);
  const isInToolList = otherResults.some(({ start }) => start === result.start);
  const remainingText =
    text.slice(0, result.start) +
    (isInToolList ? removeToolFromList(documentText, result) : "") +
    text.slice(result.end);
  const joinNames = (list: ItemParseResult[]): string => list.flatMap(({ value }) => value?.name ?? []).join("\n");
  if (joinNames(parseContent(remainingText)) === joinNames(otherResults)) return remainingText;
  throw new UserError(
    `Taking "${name}" out of ${file} would rename or break what else it holds. Edit the file by hand.`,
  );
}

function removeToolFromList(yaml: string, { index }: ItemParseResult): string {
  try {
    return editYaml(yaml, (document) => document.deleteIn([findYamlKey(yaml, "tools"), index]));
  } catch {
    // Another tool uses an anchor that this tool defines. The caller detects the missing tools and throws.
    return "";
  }
}

/** Replaces each file atomically. A failure rolls back the files that were already changed. */
function applyFileChanges(changes: LibraryFileChanges): void {
  const originalContents = new Map<string, Buffer | undefined>();
  // Create new files first and delete last, so that a crash can duplicate an item but never lose it.
  const getWriteOrder = ([file, text]: [string, string | undefined]): number =>
    text === undefined ? 2 : Number(existsSync(file));
  try {
    for (const [file, text] of [...changes].sort((a, b) => getWriteOrder(a) - getWriteOrder(b))) {
      const originalContent = existsSync(file) ? readFileSync(file) : undefined;
      writeOrDeleteFile(file, text);
      originalContents.set(file, originalContent);
    }
  } catch (error) {
    for (const [file, text] of originalContents) writeOrDeleteFile(file, text);
    throw new UserError(`Nothing was changed, as the library cannot be written: ${getErrorMessage(error)}`);
  }
}

function writeOrDeleteFile(file: string, text: string | Buffer | undefined): void {
  if (text === undefined) rmSync(file);
  else replaceFile(file, text);
}
