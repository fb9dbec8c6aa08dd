// The copy record lists a worktree's files with their stamps, so that later changes in the worktree or its source are
// detected without reading file contents.

import * as fs from "node:fs";
import { ignoreErrorCode } from "../../base/system-error";
import { decodeByteString, listAncestorDirectories, resolveBytePath, toByteString } from "../filesystem/byte-paths";
import { computeFileStamp, computeStableFileStamp } from "../filesystem/file-stamps";
import { createEventLoopYielder, listDirectoryNames, lstatIfExists, writeFileAtomically } from "../filesystem/files";
import { getMetadataPaths } from "../filesystem/worktree-metadata";
import { type CopyEntry, LazyDirectoryEntry, listDescendants, serializeChildEntries } from "./copy-entry";

export interface CopyRecord {
  /** The worktree's path when the files were copied. */
  root: string;
  /** The entry of the root directory. */
  top: CopyEntry;
  /** The paths that git ignored in the source. Their copies contain the worktree's path instead of the checkout's. */
  ignored?: string[];
}

/**
 * Reads the copy record of the worktree `root`, or returns an empty record if none is saved. The file's first line is a
 * JSON header with every field except the entries.
 */
export function readCopyRecord(root: string): CopyRecord {
  const { recordFile } = getMetadataPaths(root);
  const text = ignoreErrorCode("ENOENT", () => fs.readFileSync(recordFile, "latin1"));
  // A power failure can leave the file empty.
  if (!text) return { root, top: { is: "", inside: {} } };
  const headerEnd = text.indexOf("\n");
  return {
    ...JSON.parse(decodeByteString(text.slice(0, headerEnd))),
    top: new LazyDirectoryEntry(text.slice(headerEnd + 1), { is: "" }),
  };
}

/** Writes the copy record of the worktree `root` atomically. */
export function saveCopyRecord(root: string, { top: rootEntry, ...header }: CopyRecord): void {
  const { recordFile } = getMetadataPaths(root);
  writeFileAtomically(
    recordFile,
    Buffer.from(`${toByteString(JSON.stringify(header))}\n${serializeChildEntries(rootEntry)}`, "latin1"),
  );
}

/** Refreshes and saves the copy record of `root`, so that its present files are not attributed to a task. */
export async function updateCopyRecord(
  root: string,
  record = readCopyRecord(root),
  scope?: RefreshScope,
): Promise<void> {
  await refreshCopyRecord(root, record, scope);
  saveCopyRecord(root, record);
}

interface RefreshScope {
  /** Restricts the refresh to these paths and their descendants. */
  only?: Set<string>;
  /** From `findPossiblyChangedPaths`. All other entries in the record are known to be current. */
  possiblyChangedPaths?: Set<string>;
  /** Receives the changes that the result omits: new directories, and the descendants of deleted ones. */
  impliedPaths?: string[];
}

/** Updates `record` in place to match the files under `root`. Returns the paths that were written or deleted. */
export async function refreshCopyRecord(
  root: string,
  record: CopyRecord,
  { only, possiblyChangedPaths, impliedPaths }: RefreshScope = {},
): Promise<string[]> {
  const ancestorPaths = new Set([...(only ?? [])].flatMap(listAncestorDirectories));
  const changedPaths: string[] = [];
  const yieldIfBusy = createEventLoopYielder();
  const refreshDirectory = async (
    directory: string,
    stats: fs.Stats,
    entry: CopyEntry,
    isSubtreeIncluded: boolean,
  ): Promise<void> => {
    await yieldIfBusy();
    // Restore owner permissions that a task removed, so that the directory can be read and replaced.
    if ((stats.mode & 0o700) !== 0o700) fs.chmodSync(resolveBytePath(root, directory), stats.mode | 0o700);
    entry.inside ??= {};
    const { inside: children } = entry;
    // A directory's stamp changes when entries are added or removed.
    if (entry.is !== computeFileStamp(stats)) {
      entry.is = computeStableFileStamp(stats) ?? "";
      for (const name of listDirectoryNames(resolveBytePath(root, directory))) children[`/${name}`] ??= { is: "" };
    }
    for (const key in children) {
      const [path, recordedChild] = [directory ? directory + key : key.slice(1), children[key]];
      const isIncluded = isSubtreeIncluded || only?.has(path) === true;
      if (!isIncluded && !ancestorPaths.has(path)) continue;
      if (recordedChild?.is && possiblyChangedPaths?.has(path) === false) continue;
      const childStats = lstatIfExists(resolveBytePath(root, path));
      if (!childStats) {
        delete children[key];
        entry.from = undefined;
        if (isIncluded && impliedPaths)
          for (const [descendant] of listDescendants(path, recordedChild)) impliedPaths.push(descendant);
      }
      if (key === "/.git") continue;
      if (childStats?.isDirectory()) {
        if (isIncluded && !recordedChild?.inside) impliedPaths?.push(path);
        children[key] = recordedChild?.inside ? recordedChild : { is: "" };
        await refreshDirectory(path, childStats, children[key], isIncluded);
      } else if (!childStats || recordedChild?.is !== computeFileStamp(childStats)) {
        if (childStats) children[key] = { is: computeFileStamp(childStats) };
        if (isIncluded) changedPaths.push(path);
      }
    }
  };
  await refreshDirectory("", fs.lstatSync(root), record.top, !only);
  return changedPaths;
}
