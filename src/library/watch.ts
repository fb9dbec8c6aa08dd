import { type FSWatcher, watch } from "node:fs";
import { dirname, join } from "node:path";
import type { AppDirectories } from "../config/directories";
import { ITEM_KINDS, LAYOUT_BY_KIND } from "./kinds";
import { getLibraryRoots } from "./scan";

/** One save produces several file system events. */
const DEBOUNCE_MS = 30;

/**
 * Calls `onChange` shortly after a library file may have been created, modified or deleted. Returns a function that
 * stops watching.
 */
export function watchLibrary(directories: AppDirectories, onChange: () => void): () => void {
  const subdirectories = ["", ...ITEM_KINDS.flatMap((kind) => LAYOUT_BY_KIND[kind].directories)];
  const watchedDirectories = getLibraryRoots(directories).flatMap(({ directory }) =>
    subdirectories.map((name) => join(directory, name)),
  );
  let watchers = new Map<string, FSWatcher>();
  let timer: NodeJS.Timeout | undefined;

  function scheduleChange(): void {
    timer ??= setTimeout(() => {
      timer = undefined;
      restartWatchers();
      onChange();
    }, DEBOUNCE_MS).unref();
  }

  /** Watches `directory` or, if it does not exist yet, its nearest existing ancestor. */
  function watchNearestDirectory(directory: string): void {
    if (watchers.has(directory)) return;
    const isRelevant = (name: string | null): boolean =>
      !name ||
      watchedDirectories.includes(directory) ||
      watchedDirectories.some((path) => path.startsWith(join(directory, name)));
    try {
      const watcher = watch(directory, { persistent: false }, (_, name) => isRelevant(name) && scheduleChange());
      watchers.set(directory, watcher.on("error", scheduleChange));
    } catch {
      // The directory is missing or cannot be watched, so fall back to its parent.
      if (dirname(directory) !== directory) watchNearestDirectory(dirname(directory));
    }
  }

  /** Recreates all watchers, because a directory may have been created or replaced. */
  function restartWatchers(): void {
    for (const watcher of watchers.values()) watcher.close();
    watchers = new Map();
    for (const directory of watchedDirectories) watchNearestDirectory(directory);
  }

  restartWatchers();
  return () => {
    clearTimeout(timer);
    for (const watcher of watchers.values()) watcher.close();
  };
}
