// Compares a saved copy record with the disk. This module can run in a child process, so it keeps its imports minimal.

import * as fs from "node:fs";
import { joinChildPath, listAncestorDirectories, resolveBytePath } from "../filesystem/byte-paths";
import { readFileStamp } from "../filesystem/file-stamps";
import { forEachSerializedEntry } from "./copy-entry";

export interface RecordComparison {
  /** The path of the copy record file. */
  record: string;
  rootDirectory: string;
  /** The `CopyEntry` stamp to compare with: `is` for the copies, `from` for their source files. */
  stamp: "is" | "from";
  /** Restricts the comparison to these paths and their descendants. */
  only?: string[];
}

/** Returns the paths whose file stamp on disk differs from the copy record, plus their ancestor directories. */
export function compareRecordWithDisk({ record, rootDirectory, stamp, only }: RecordComparison): string[] {
  const includedPaths = new Set(only);
  const ancestorPaths = new Set(only?.flatMap(listAncestorDirectories));
  const possiblyChangedPaths: string[] = [];
  const visitDirectory = (directory: string, serializedEntries: string, isSubtreeIncluded: boolean): void =>
    forEachSerializedEntry(serializedEntries, (name, entry, serializedChildren) => {
      const path = joinChildPath(directory, name);
      const isIncluded = isSubtreeIncluded || includedPaths.has(path);
      if (!isIncluded && !ancestorPaths.has(path)) return;
      const previousCount = possiblyChangedPaths.length;
      if (serializedChildren) visitDirectory(path, serializedChildren, isIncluded);
      if (
        possiblyChangedPaths.length > previousCount ||
        !entry[stamp] ||
        entry[stamp] !== readFileStamp(resolveBytePath(rootDirectory, path))
      )
        possiblyChangedPaths.push(path);
    });
  const text = fs.readFileSync(record, "latin1");
  visitDirectory("", text.slice(text.indexOf("\n") + 1), !only);
  return possiblyChangedPaths;
}
