// A commit lacks the ignored files that a task wrote. Each key has two overlays, of its packages and of its other
// ignored files, which carry them to whatever builds on its change.
import { existsSync } from "node:fs";
import { getBaseName, resolveBytePath, toByteString } from "../../worktrees/filesystem/byte-paths";
import { isManifestFile } from "../../worktrees/filesystem/directory-kinds";
import { lstatIfExists, removeTree } from "../../worktrees/filesystem/files";
import { getPaths } from "../../worktrees/git/trees";
import {
  applyOverlay,
  deleteIgnoredFiles,
  listNewerOriginals,
  type OverlayEntry,
  saveOverlay,
  type WrittenEntry,
} from "../../worktrees/sync/overlay";
import { hasLanded } from "../change";
import type { ChangeContext } from "../context";
import { readBuildOutput, recordBuildOutput } from "./build-output";

export type EntryFilter = (entry: Pick<OverlayEntry, "location" | "path">) => boolean;

/** Saves the packages among `entries` of the worktree `root` for `key` and, with `includesAll`, the others too. */
export async function saveOverlays(
  { store }: ChangeContext,
  key: string,
  root: string,
  entries: WrittenEntry[],
  includesAll: boolean,
): Promise<void> {
  const { dependenciesDirectory, overlayDirectory } = store.getPaths(key);
  const { packages = [], others = [] } = Object.groupBy(entries, ({ isPackage }) =>
    isPackage ? "packages" : "others",
  );
  await saveOverlay(root, packages, dependenciesDirectory);
  await saveOverlay(root, includesAll ? others : [], overlayDirectory);
  const hasDependencies = listOverlayKeys({ store }, [key]).some((otherKey) =>
    existsSync(store.getPaths(otherKey).dependenciesDirectory),
  );
  await store.write(() =>
    store.updateWorktree(key, { hasDependencies: hasDependencies || undefined, hasOverlay: includesAll || undefined }),
  );
}

/**
 * Records the build output among `entries`, which `key` wrote on `tree` in the worktree `root`. A file of the user's
 * that a check has rewritten since `checkedAt`, such as a test database, is not build output.
 */
export function recordWrittenOutput(
  context: ChangeContext,
  key: string,
  root: string,
  entries: WrittenEntry[],
  { tree, checkedAt = Infinity }: { tree: string; checkedAt?: number },
): void {
  const isFromWork = ({ stats }: WrittenEntry): boolean => (stats?.ctimeMs ?? 0) < checkedAt;
  const outputEntries = entries.filter(
    (entry) =>
      entry.isOutput && (isFromWork(entry) || !lstatIfExists(resolveBytePath(context.repository.project, entry.path))),
  );
  recordBuildOutput(context, key, root, {
    paths: getPaths(outputEntries),
    tree,
    isFromWork: outputEntries.some((entry) => entry.stats && isFromWork(entry)),
  });
}

/** Returns `keys`, each after the keys of the steps whose changes it includes. */
export function listOverlayKeys({ store }: Pick<ChangeContext, "store">, keys: string[]): string[] {
  return keys.flatMap((key) => {
    const { includedIds = [] } = store.listByKey(key).at(-1)?.shared ?? {};
    return [...listOverlayKeys({ store }, store.listKeys(includedIds)), key];
  });
}

/**
 * Installs the saved packages of `keys` in the worktree `root`. They count as written by its task. The user's newer
 * copies stay, unless the task changed a manifest, which then says what is installed.
 */
export async function applyDependencies(
  { store, repository }: ChangeContext,
  keys: string[],
  root: string,
  isSelected: EntryFilter = () => true,
): Promise<void> {
  for (const key of keys) {
    const { dependenciesDirectory } = store.getPaths(key);
    if (!existsSync(dependenciesDirectory)) continue;
    const editsManifest = store.listByKey(key).some(({ files }) => files.map(getBaseName).some(isManifestFile));
    const newerPaths = new Set(
      editsManifest ? [] : listNewerOriginals(dependenciesDirectory, repository.project, root),
    );
    await applyOverlay(dependenciesDirectory, root, (entry) => isSelected(entry) && !newerPaths.has(entry.path));
  }
}

/**
 * Gives the worktree `root` the ignored files that the task of `key` wrote. Build output that is not saved is deleted:
 * the user's version of it lacks the task's edits.
 */
export async function restoreOverlays(
  context: ChangeContext,
  key: string,
  root: string,
  isSelected: EntryFilter = () => true,
): Promise<void> {
  const { store } = context;
  const change = store.listByKey(key).at(-1);
  // The build output of a shared worktree is restored with its steps.
  const { files, isDropped } = change?.shared ? { files: [], isDropped: false } : readBuildOutput(context, key);
  const outputPaths = new Set(getPaths(files)).difference(new Set(change?.files.map(toByteString)));
  await deleteIgnoredFiles(root, [...outputPaths], isSelected);
  await applyDependencies(context, [key], root, isSelected);
  const { overlayDirectory } = store.getPaths(key);
  await applyOverlay(
    overlayDirectory,
    root,
    (entry) => isSelected(entry) && !(isDropped && outputPaths.has(entry.path)),
  );
}

/** Deletes the saved ignored files of `key`, whose pending change was discarded, unless an earlier one has landed. */
export async function deleteOverlays({ store }: ChangeContext, key: string): Promise<void> {
  const { dependenciesDirectory, overlayDirectory, buildOutputFile } = store.getPaths(key);
  for (const path of [overlayDirectory, buildOutputFile]) removeTree(path);
  if (store.listByKey(key).some(hasLanded)) return;
  removeTree(dependenciesDirectory);
  await store.write(() => store.updateWorktree(key, { hasDependencies: undefined }));
}
