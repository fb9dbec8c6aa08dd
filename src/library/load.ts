import { resolve } from "node:path";
import type { AppDirectories } from "../config/directories";
import { isError } from "../formats/diagnostic";
import type { ItemKind, LibraryItem } from "../formats/items/item";
import type { Workflow } from "../formats/items/workflow";
import { assembleLibrary, type LoadedLibraryFile } from "./assemble";
import { getBuiltInEntries } from "./built-ins";
import { readLibraryCache, toCachedFile, writeLibraryCache } from "./cache";
import { createDiagnosticsError, type Library } from "./library";
import type { ParsedLibraryFile } from "./parse-file";
import { recoverPendingTransactions } from "./pending-transactions";
import { getLibraryRoots, scanLibraryRoots } from "./scan";

/**
 * Loads the user, project and built-in items, after completing interrupted transactions. Cheap enough to call for every
 * operation: only changed files are parsed, and the parsers are imported only then.
 */
export async function loadLibrary(directories: AppDirectories): Promise<Library> {
  const recoveryDiagnostics = await recoverPendingTransactions(directories);
  const { files, diagnostics } = scanLibraryRoots(getLibraryRoots(directories));
  const cache = readLibraryCache(directories.cache);
  const loadedFiles: LoadedLibraryFile[] = [];
  let hasNewCacheEntries = false;
  for (const { file, stamp, kindHint, root } of files) {
    let cached = cache.get(file);
    if (!stamp || cached?.row.stamp !== stamp) {
      const { parseLibraryFile } = await import("./parse-file");
      const parsed = parseLibraryFile(file, kindHint ?? "config");
      cached = toCachedFile(file, parsed.unreadable ? "" : stamp, parsed);
      hasNewCacheEntries ||= cached.row.stamp !== "";
    }
    loadedFiles.push({ cached, root });
  }
  const cacheableFiles = loadedFiles.map(({ cached }) => cached).filter(({ row }) => row.stamp);
  if (hasNewCacheEntries || cacheableFiles.length !== cache.size) writeLibraryCache(directories.cache, cacheableFiles);
  return {
    ...assembleLibrary(loadedFiles, [...recoveryDiagnostics, ...diagnostics], directories),
    builtIn: getBuiltInEntries(),
  };
}

/**
 * Parses one file and returns its items and diagnostics, without throwing. `kind` is the kind to assume if the file's
 * keys do not determine one, and defaults to that of its directory.
 */
export async function inspectLibraryFile(path: string, kind?: ItemKind): Promise<ParsedLibraryFile> {
  const { parseLibraryFile } = await import("./parse-file");
  return parseLibraryFile(resolve(path), kind);
}

/** Returns the items of one file, which need not be in a library. Throws if the file has any error or no items. */
export async function loadItemsFromFile(path: string, kind?: ItemKind): Promise<LibraryItem[]> {
  const { items, diagnostics } = await inspectLibraryFile(path, kind);
  const hasFailed = items.length === 0 || diagnostics.some(isError);
  if (hasFailed) throw createDiagnosticsError(`${path} holds no ${kind ?? "item"} that can be used.`, diagnostics);
  return items;
}

export async function loadWorkflowsFromFile(path: string): Promise<Workflow[]> {
  return (await loadItemsFromFile(path, "workflow")).flatMap((item) => (item.kind === "workflow" ? item.value : []));
}
