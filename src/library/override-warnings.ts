import { normalizeName } from "../base/name-matching";
import type { Diagnostic } from "../formats/diagnostic";
import type { Library, LibraryEntry } from "./library";

/**
 * Returns a warning for each project item that overrides a user item of the same name, so that the user does not
 * mistake a cloned project's item for their own.
 */
export function getOverrideWarnings(
  library: Library,
  shouldInclude: (entry: LibraryEntry) => boolean = () => true,
): Diagnostic[] {
  const shadowedUserEntries = new Map(
    library.shadowed.filter(({ scope }) => scope === "user").map((entry) => [getEntryKey(entry), entry]),
  );
  if (shadowedUserEntries.size === 0) return [];
  return library.entries.flatMap((entry): Diagnostic[] => {
    const overridden = entry.scope === "project" ? shadowedUserEntries.get(getEntryKey(entry)) : undefined;
    if (!overridden || !shouldInclude(entry)) return [];
    const { file, line, column } = entry.value.at;
    const cause = `This project's ${entry.kind} "${entry.name}" replaces your own, in ${overridden.file}.`;
    return [{ file, line, column, severity: "warning", cause, fix: "To have both, rename one." }];
  });
}

function getEntryKey({ kind, name }: LibraryEntry): string {
  return `${kind} ${normalizeName(name)}`;
}
