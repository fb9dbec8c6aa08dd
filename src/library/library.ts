import { formatSuggestion, normalizeName } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import type { AppDirectories } from "../config/directories";
import { type Diagnostic, formatDiagnostic } from "../formats/diagnostic";
import type { ItemKind, LibraryItem } from "../formats/items/item";
import type { OpunConfig } from "../formats/items/opun-config";
import type { Subagent } from "../formats/items/subagent";
import { ITEM_KINDS } from "./kinds";

export type LibraryScope = "user" | "project";

export interface ItemSummary {
  kind: ItemKind;
  name: string;
  description: string;
  /** Alternative names: a workflow's command, a stored prompt's id, a tool's display name, or the file name. */
  aliases: string[];
  /** A workflow's slash command. */
  command?: string;
  tags: string[];
  category?: string;
}

/** `value` is decoded on first access, so use the other fields when listing entries. */
export type LibraryEntry<K extends ItemKind = ItemKind> = LibraryItem<K> &
  Omit<ItemSummary, "kind"> & { scope: LibraryScope; file: string; isBuiltIn?: true };

/** An item that failed to parse. `names` are its probable names. */
export interface BrokenItem {
  kind: ItemKind;
  names: string[];
  scope: LibraryScope;
  file: string;
  diagnostics: Diagnostic[];
}

/** `mcpServers` contains only servers from user-scope files, never from a project's files. */
export interface Library extends OpunConfig {
  /** The directories that the library was loaded from, which are also searched for a step's skills. */
  directories: AppDirectories;
  /** One entry per kind and name, sorted by name. */
  entries: LibraryEntry[];
  /**
   * The built-in workflows. A user or project workflow with the same name overrides one. Those named `parts/…` are the
   * jobs' inner workflows, which are found by their exact name and never listed.
   */
  builtIn?: LibraryEntry[];
  /** The entries that another entry with the same name overrides. */
  shadowed: LibraryEntry[];
  broken: BrokenItem[];
  diagnostics: Diagnostic[];
}

/** Returns the user and project entries, followed by the built-in workflows that they do not override. */
export function getAllEntries({ entries, broken, builtIn = [] }: Library): LibraryEntry[] {
  const userItems = [...entries.map(({ kind, name, aliases }) => ({ kind, names: [name, ...aliases] })), ...broken];
  const overriddenNames = new Set(
    userItems.flatMap(({ kind, names }) => (kind === "workflow" ? names.map(normalizeName) : [])),
  );
  const jobs = builtIn.filter(({ name }) => !name.startsWith("parts/"));
  return [...entries, ...jobs.filter(({ name }) => !overriddenNames.has(normalizeName(name)))];
}

/** Returns the entries of `kind` that are in effect, including built-in ones. */
export function getEntriesByKind<K extends ItemKind>(library: Library, kind: K): LibraryEntry<K>[] {
  return (kind === "workflow" ? getAllEntries(library) : library.entries).filter(
    (entry): entry is LibraryEntry & LibraryEntry<K> => entry.kind === kind,
  );
}

export function getLibrarySubagents(library: Library): Subagent[] {
  return getEntriesByKind(library, "subagent").map(({ value }) => value);
}

/**
 * Finds an entry by name, or else by alias (command, id or file name). Ignores case and the difference between `_` and
 * `-`.
 */
export function findLibraryEntry<K extends ItemKind>(
  library: Library,
  kind: K,
  name: string,
): LibraryEntry<K> | undefined {
  const entries = getEntriesByKind(library, kind);
  const exactMatch = entries.find((entry) => entry.name === name);
  if (exactMatch) return exactMatch;
  const normalizedName = normalizeName(name);
  const nameMatch = entries.find((entry) => normalizeName(entry.name) === normalizedName);
  if (nameMatch || findBrokenItem(library, kind, name)) return nameMatch;
  const aliasMatches = entries.filter((entry) =>
    entry.aliases.some((alias) => normalizeName(alias) === normalizedName),
  );
  const part = library.builtIn?.find(
    (entry): entry is LibraryEntry & LibraryEntry<K> => entry.kind === kind && entry.name === name,
  );
  return aliasMatches.find((entry) => entry.scope === "project") ?? aliasMatches[0] ?? part;
}

/** Finds an item that failed to parse, by one of its probable names. */
export function findBrokenItem(library: Library, kind: ItemKind, name: string): BrokenItem | undefined {
  const normalizedName = normalizeName(name);
  return library.broken.findLast(
    (brokenItem) =>
      brokenItem.kind === kind && brokenItem.names.some((itemName) => normalizeName(itemName) === normalizedName),
  );
}

/** Also true for an item that failed to parse. */
function hasItem(library: Library, kind: ItemKind, name: string): boolean {
  return Boolean(findLibraryEntry(library, kind, name) ?? findBrokenItem(library, kind, name));
}

/** Returns the kinds that have an item called `name`. Built-in items count only if no user or project item matches. */
export function findKindsByName(library: Library, name: string): ItemKind[] {
  const userKinds = ITEM_KINDS.filter((kind) => hasItem({ ...library, builtIn: [] }, kind, name));
  return userKinds.length > 0 ? userKinds : ITEM_KINDS.filter((kind) => hasItem(library, kind, name));
}

/**
 * Like `findLibraryEntry`, but throws a `UserError` with the item's parse errors, or with the available names, if there
 * is no usable entry.
 */
export function requireLibraryEntry<K extends ItemKind>(library: Library, kind: K, name: string): LibraryEntry<K> {
  const entry = findLibraryEntry(library, kind, name);
  if (entry) return entry;
  const broken = findBrokenItem(library, kind, name);
  if (broken) throw createDiagnosticsError(`The ${kind} "${toSingleLine(name)}" cannot be read.`, broken.diagnostics);
  const choices = getEntriesByKind(library, kind).map((candidate) => candidate.name);
  throw new UserError(
    `There is no ${kind} named "${toSingleLine(name)}". ${formatSuggestion(name, choices)}`,
    "not-found",
  );
}

/** Creates a `UserError` whose message is `heading` followed by one line per diagnostic. */
export function createDiagnosticsError(heading: string, diagnostics: Diagnostic[]): UserError {
  return new UserError([heading, ...diagnostics.map(formatDiagnostic)].join("\n"));
}

export interface LibraryQuery {
  kind?: ItemKind;
  /** Every word must be in the name, description, tags or category, or in a prompt's text. */
  text?: string;
  tag?: string;
  category?: string;
}

/** Returns the entries that match the query. Entries whose name matches `text` come first. */
export function searchLibrary(library: Library, { kind, text = "", tag, category }: LibraryQuery): LibraryEntry[] {
  const words = text.split(/\s+/).filter(Boolean).map(normalizeName);
  const hasAllWords = (parts: string[]): boolean => {
    const haystack = normalizeName(parts.join(" "));
    return words.every((word) => haystack.includes(word));
  };
  const matches = getAllEntries(library).filter((entry) => {
    if (kind && entry.kind !== kind) return false;
    if (tag && !entry.tags.some((entryTag) => normalizeName(entryTag) === normalizeName(tag))) return false;
    if (category && normalizeName(entry.category ?? "") !== normalizeName(category)) return false;
    const summary = [entry.name, ...entry.aliases, entry.description, ...entry.tags, entry.category ?? ""];
    return hasAllWords(summary) || (entry.kind === "prompt" && hasAllWords([...summary, entry.value.content]));
  });
  return [...matches.filter(({ name }) => hasAllWords([name])), ...matches.filter(({ name }) => !hasAllWords([name]))];
}
