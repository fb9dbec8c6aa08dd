import { join } from "node:path";
import { readCacheFile, writeCacheFile } from "../config/cache-file";
import type { ItemSummary } from "./library";
import type { ParsedLibraryFile } from "./parse-file";

interface IndexRow extends Omit<ParsedLibraryFile, "items"> {
  file: string;
  /** The file stamp, which changes when the file does. Empty if this parse result must not be reused. */
  stamp: string;
  /** `length` is the byte length of the item's serialized value. */
  items: (ItemSummary & { length: number })[];
}

/**
 * A parsed file whose item values are consecutive JSON strings in `bytes`, starting at `offset`. They are decoded
 * lazily, since most are never read.
 */
export interface CachedLibraryFile {
  row: IndexRow;
  bytes: Buffer;
  offset: number;
}

/** Converts a parsed file to its cache form: an index row, and the item values serialized as JSON. */
export function toCachedFile(file: string, stamp: string, { items, ...rest }: ParsedLibraryFile): CachedLibraryFile {
  const values: Buffer[] = [];
  const summaries = items.map(({ value, ...summary }) => {
    const json = Buffer.from(JSON.stringify(value));
    values.push(json);
    return { ...summary, length: json.length };
  });
  return { row: { ...rest, file, stamp, items: summaries }, bytes: Buffer.concat(values), offset: 0 };
}

/**
 * Reads the library cache in `directory`, keyed by file path. The format is one JSON line with the index, followed by
 * the item values.
 */
export function readLibraryCache(directory: string): Map<string, CachedLibraryFile> {
  const files = new Map<string, CachedLibraryFile>();
  const bytes = readCacheFile(getCachePath(directory));
  if (!bytes) return files;
  let offset = bytes.indexOf("\n") + 1;
  const rows: IndexRow[] = JSON.parse(bytes.toString("utf8", 0, offset));
  for (const row of rows) {
    files.set(row.file, { row, bytes, offset });
    offset += getValuesByteLength(row);
  }
  return files;
}

/** Replaces the library cache in `directory` with `files`. */
export function writeLibraryCache(directory: string, files: CachedLibraryFile[]): void {
  const body = Buffer.concat([
    Buffer.from(`${JSON.stringify(files.map(({ row }) => row))}\n`),
    ...files.map(({ row, bytes, offset }) => bytes.subarray(offset, offset + getValuesByteLength(row))),
  ]);
  writeCacheFile(getCachePath(directory), body);
}

function getCachePath(directory: string): string {
  return join(directory, "library.cache");
}

function getValuesByteLength({ items }: IndexRow): number {
  return items.reduce((sum, { length }) => sum + length, 0);
}
