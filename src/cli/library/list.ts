// `opun list`

import { formatCount } from "../../base/text";
import type { ItemKind } from "../../formats/items/item";
import { ITEM_KINDS } from "../../library/kinds";
import { getAllEntries, type Library, type LibraryEntry, searchLibrary } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { getOverrideWarnings } from "../../library/override-warnings";
import { requireItemKind } from "../arguments/select-item";
import {
  formatTable,
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStderr,
  printStdout,
} from "../terminal/terminal";

interface ListOptions extends JsonOption {
  workflows?: boolean;
  prompts?: boolean;
  actions?: boolean;
  search?: string;
}

/** Implements `opun list`: prints the library's items, grouped by kind and filtered by kind or search text. */
export async function listLibraryItems(kindArgument: string | undefined, options: ListOptions): Promise<void> {
  const flags = { workflow: options.workflows, prompt: options.prompts, tool: options.actions, subagent: false };
  const positionalKind = kindArgument === undefined ? undefined : requireItemKind(kindArgument);
  const requestedKinds = ITEM_KINDS.filter((kind) => flags[kind] || kind === positionalKind);
  const kinds: readonly ItemKind[] = requestedKinds.length > 0 ? requestedKinds : ITEM_KINDS;
  const library = await loadLibrary(getCurrentDirectories());
  const matchingEntries = options.search ? searchLibrary(library, { text: options.search }) : getAllEntries(library);
  const entries = matchingEntries.filter(({ kind }) => kinds.includes(kind));
  if (options.json) printJson(entries.map(toEntryJson));
  else if (entries.length > 0) printStdout(kinds.flatMap((kind) => formatKindSection(kind, entries)).join("\n\n"));
  else if (options.search) printStderr("Nothing matches.");
  else printStderr(`There are no ${kinds.join("s or ")}s yet. Add something with: opun add`);
  for (const { cause } of getOverrideWarnings(library, (entry) => entries.includes(entry))) printStderr(cause);
  printLibraryErrorSummary(library);
}

/** Returns the `--json` object for a library entry. */
export function toEntryJson({
  kind,
  name,
  description,
  command,
  tags,
  category,
  scope,
  file,
  isBuiltIn,
}: LibraryEntry): object {
  return { kind, name, description, command, tags, category, scope: isBuiltIn ? "built-in" : scope, file };
}

/** Prints to stderr the number of library files that have errors, if there are any. */
export function printLibraryErrorSummary({ diagnostics }: Pick<Library, "diagnostics">): void {
  const files = new Set(diagnostics.flatMap(({ severity, file }) => (severity === "error" ? file : [])));
  if (files.size > 0)
    printStderr(
      `Errors in ${formatCount(files.size, "file")} exclude items from this list. To see the errors: opun check`,
    );
}

function formatKindSection(kind: ItemKind, entries: LibraryEntry[]): string[] {
  const rows = entries
    .filter((entry) => entry.kind === kind)
    .map((entry) => [formatEntryLabel(entry), entry.description]);
  return rows.length > 0 ? [`${kind[0]?.toUpperCase()}${kind.slice(1)}s\n${formatTable(rows, "  ")}`] : [];
}

function formatEntryLabel({ name, command, scope, isBuiltIn }: LibraryEntry): string {
  const notes = [
    command && command !== name && `/${command}`,
    scope === "project" && scope,
    isBuiltIn && "built in",
  ].filter(Boolean);
  return notes.length > 0 ? `${name} (${notes.join(", ")})` : name;
}
