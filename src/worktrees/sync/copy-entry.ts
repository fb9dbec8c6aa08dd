// Serialization of a copy record's entries. A task changes few directories of a large project, so a directory's entries
// are parsed only when it is visited, and are otherwise written back verbatim.
//
// An entry is `NAME\0IS\0FROM\0KIND\0`. KIND is empty, `REWRITTEN_KIND` or, for a directory, the length of the entries
// that follow.

export interface CopyEntry {
  /**
   * The source file's stamp when it was copied. Unset if the copy has been written since, and for a directory that did
   * not receive all of the source's entries.
   */
  from?: string;
  /** The copy's own file stamp. */
  is: string;
  /** The copy was rewritten to contain the worktree's path. */
  isRepointed?: true;
  /** A directory's children. Each key is a slash followed by the name, since a file may be named `__proto__`. */
  inside?: Record<string, CopyEntry>;
}

const REWRITTEN_KIND = "r";

/** Returns the entry of the relative `path` under the directory `parent`. The path "" is `parent` itself. */
export function findEntry(parent: CopyEntry, path: string): CopyEntry | undefined {
  const names = path.split("/").filter(Boolean);
  return names.reduce<CopyEntry | undefined>((entry, name) => entry?.inside?.[`/${name}`], parent);
}

/** Yields the path and the entry of everything under `entry`, whose own path is `path`. */
export function* listDescendants(path: string, entry?: CopyEntry): Generator<[string, CopyEntry]> {
  for (const [key, child] of Object.entries(entry?.inside ?? {})) {
    yield [path + key, child];
    yield* listDescendants(path + key, child);
  }
}

/**
 * Parses the top-level entries in `text` and calls `visitEntry` for each. `serializedChildren` is set for a directory.
 */
export function forEachSerializedEntry(
  text: string,
  visitEntry: (name: string, entry: CopyEntry, serializedChildren?: string) => void,
): void {
  let offset = 0;
  const readField = (): string => {
    const start = offset;
    offset = text.indexOf("\0", start) + 1 || text.length;
    return text.slice(start, offset - 1);
  };
  while (offset < text.length) {
    const [name, stamp, sourceStamp, kind] = [readField(), readField(), readField() || undefined, readField()];
    const length = kind === "" || kind === REWRITTEN_KIND ? undefined : Number(kind);
    const serializedChildren = length === undefined ? undefined : text.slice(offset, offset + length);
    offset += length ?? 0;
    visitEntry(
      name,
      { is: stamp, from: sourceStamp, isRepointed: kind === REWRITTEN_KIND || undefined },
      serializedChildren,
    );
  }
}

export class LazyDirectoryEntry implements CopyEntry {
  is: string;
  from?: string;
  private entries?: Record<string, CopyEntry>;

  constructor(
    private readonly serializedEntries: string,
    { is: stamp, from: sourceStamp }: CopyEntry,
  ) {
    this.is = stamp;
    this.from = sourceStamp;
  }

  get inside(): Record<string, CopyEntry> {
    if (this.entries) return this.entries;
    const entries: Record<string, CopyEntry> = {};
    forEachSerializedEntry(this.serializedEntries, (name, entry, serializedChildren) => {
      entries[`/${name}`] =
        serializedChildren === undefined ? entry : new LazyDirectoryEntry(serializedChildren, entry);
    });
    this.entries = entries;
    return entries;
  }

  /** The serialized entries, or undefined once they have been parsed and so may have changed. */
  get unparsedText(): string | undefined {
    return this.entries ? undefined : this.serializedEntries;
  }
}

/** Serializes the children of a directory's entry, recursively. Returns undefined for a file. */
export function serializeChildEntries(parentEntry: CopyEntry): string | undefined {
  const unparsedText = parentEntry instanceof LazyDirectoryEntry ? parentEntry.unparsedText : undefined;
  if (unparsedText !== undefined || !parentEntry.inside) return unparsedText;
  const entries = Object.entries(parentEntry.inside).map(([key, entry]) => {
    const serializedChildren = serializeChildEntries(entry);
    const kind = serializedChildren?.length ?? (entry.isRepointed ? REWRITTEN_KIND : "");
    return `${key.slice(1)}\0${entry.is}\0${entry.from ?? ""}\0${kind}\0${serializedChildren ?? ""}`;
  });
  return entries.join("");
}
