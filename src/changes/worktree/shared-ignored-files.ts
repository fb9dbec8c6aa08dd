// The ignored files of a shared worktree are the user's, with the overlays of its steps on top. A file is *claimed* once
// it is attributed to a step or a check, so the unclaimed ones are the present writer's, or else the user's.
import { existsSync } from "node:fs";
import * as z from "zod";
import { runSetupCommand } from "../../worktrees/environments/setup-command";
import { getBaseName, isWithinAnyPath, toByteString } from "../../worktrees/filesystem/byte-paths";
import { isManifestFile } from "../../worktrees/filesystem/directory-kinds";
import { computeFileStamp } from "../../worktrees/filesystem/file-stamps";
import { readJsonFile, removeTree, writeFileAtomically } from "../../worktrees/filesystem/files";
import { getPaths } from "../../worktrees/git/trees";
import { PathReplacer } from "../../worktrees/rewriting/path-replacer";
import { findExcludedChanges } from "../../worktrees/sync/excluded-paths";
import {
  getEntryId,
  listNewerOriginals,
  listWrittenEntries,
  readOverlayEntries,
  restoreOriginals,
  type WrittenEntry,
} from "../../worktrees/sync/overlay";
import { type Change, hasLanded } from "../change";
import type { ChangeContext } from "../context";
import { formatPaths, readBuildOutput, recordBuildOutput } from "./build-output";
import {
  applyDependencies,
  type EntryFilter,
  listOverlayKeys,
  recordWrittenOutput,
  restoreOverlays,
  saveOverlays,
} from "./overlays";
import { requireWorktreeRoot } from "./worktree-files";

/** How much of a workflow's ignored files, apart from packages, is saved: while its work waits, and once it has landed. */
const MAX_SAVED_BYTES = { pending: 1024 ** 3, landed: 64 * 1024 ** 2 };

const claimsSchema = z.object({
  /** The total size of the claimed versions of all files but packages. */
  byteCount: z.number(),
  files: z.record(z.string(), z.object({ stamp: z.string(), isUsers: z.boolean().optional() })),
});

function readClaims({ store }: ChangeContext, key: string): z.infer<typeof claimsSchema> {
  return readJsonFile(store.getPaths(key).claimsFile, claimsSchema) ?? { byteCount: 0, files: {} };
}

/** A directory stays its creator's when files are added to it. */
function getStamp({ kind, stats }: WrittenEntry): string {
  return stats && kind !== "directory" ? computeFileStamp(stats) : kind;
}

async function listUnclaimedEntries(context: ChangeContext, key: string, includesUsers = false) {
  const [root, { files }] = [requireWorktreeRoot(context, key), readClaims(context, key)];
  // The scan omits a file that one step created and another deleted.
  const entries = listWrittenEntries(root, await findExcludedChanges(context.repository, root), Object.keys(files));
  return entries.filter((entry) => {
    const claim = files[getEntryId(entry)];
    return claim?.stamp !== getStamp(entry) || (includesUsers && claim.isUsers);
  });
}

/** Claims and returns the unclaimed files of the shared worktree `key` that pass `isSelected`. */
export async function claimIgnoredFiles(
  context: ChangeContext,
  key: string,
  { isSelected = () => true, isUsers }: { isSelected?: EntryFilter; isUsers?: boolean } = {},
): Promise<WrittenEntry[]> {
  const entries = (await listUnclaimedEntries(context, key)).filter(isSelected);
  const claims = readClaims(context, key);
  for (const entry of entries) {
    claims.files[getEntryId(entry)] = { stamp: getStamp(entry), isUsers };
    if (!entry.isPackage) claims.byteCount += entry.stats?.size ?? 0;
  }
  if (entries.length > 0) writeFileAtomically(context.store.getPaths(key).claimsFile, JSON.stringify(claims));
  return entries;
}

/** Saves `entries`, which were just claimed in the shared worktree `key`, as the ignored files of the step's `change`. */
export async function saveStepFiles(
  context: ChangeContext,
  key: string,
  change: Pick<Change, "key" | "tree">,
  entries: WrittenEntry[],
): Promise<void> {
  const { store } = context;
  if (entries.length === 0 && !store.getWorktree(change.key).hasOverlay) return;
  const root = requireWorktreeRoot(context, key);
  const hasRoom = readClaims(context, key).byteCount <= MAX_SAVED_BYTES.pending;
  recordWrittenOutput(context, change.key, root, entries, { ...store.getWorktree(key), tree: change.tree });
  await saveOverlays(context, change.key, root, hasRoom ? entries : entries.filter(({ isPackage }) => isPackage), true);
}

/** Saves what the user wrote in the shared worktree `key`, and records its steps' build output as built from its files. */
export async function saveSharedFiles(
  context: ChangeContext,
  { key, tree, files: editedFiles }: Change,
): Promise<void> {
  const { store } = context;
  const root = requireWorktreeRoot(context, key);
  if (store.getWorktree(key).hasCheckFiles) await claimIgnoredFiles(context, key);
  await store.write(() => store.updateWorktree(key, { hasCheckFiles: undefined }));
  const outputs = listIncludedKeys(context, key).flatMap((stepKey) =>
    sharesAllFiles(context, stepKey) ? readBuildOutput(context, stepKey) : [],
  );
  const editedPaths = new Set(editedFiles.map(toByteString));
  const paths = outputs.flatMap(({ files }) => getPaths(files)).filter((path) => !editedPaths.has(path));
  recordBuildOutput(context, key, root, { paths, tree, isFromWork: outputs.some(({ isFromWork }) => isFromWork) });
  await saveOverlays(context, key, root, await listUnclaimedEntries(context, key, true), true);
}

export function listIncludedKeys({ store }: ChangeContext, key: string): string[] {
  return store.listKeys(store.getPending(key)?.shared?.includedIds ?? []);
}

/** False for a step with `isolate`, which gives only its packages. */
function sharesAllFiles({ store }: ChangeContext, key: string): boolean {
  return store.getWorktree(key).hasOverlay === true && !store.listByKey(key).at(-1)?.shared;
}

/**
 * Gives the worktree of `key` the ignored files of `stepKeys`, in order. `key` itself stands for the user's files there.
 * While a step is writing, they count as that step's.
 */
export async function receiveIgnoredFiles(
  context: ChangeContext,
  key: string,
  stepKeys: string[],
  isSelected?: EntryFilter,
): Promise<void> {
  const { store } = context;
  const root = requireWorktreeRoot(context, key);
  for (const stepKey of stepKeys) {
    const overlayKeys = stepKey === key ? [key] : listOverlayKeys(context, [stepKey]);
    if (stepKey === key || sharesAllFiles(context, stepKey)) await restoreOverlays(context, stepKey, root, isSelected);
    else await applyDependencies(context, overlayKeys, root, isSelected);
    const ids = listSavedIds(context, overlayKeys, stepKey === key);
    if (ids.size === 0 || store.getWorktree(key).writerId || !store.getPending(key)?.shared) continue;
    await claimIgnoredFiles(context, key, {
      isSelected: (entry) => ids.has(getEntryId(entry)),
      isUsers: stepKey === key,
    });
    const isOverLimit = stepKey !== key && readClaims(context, key).byteCount > MAX_SAVED_BYTES.pending;
    if (isOverLimit) removeTree(store.getPaths(stepKey).overlayDirectory);
  }
}

/** Returns the IDs of the entries that restoring `keys` writes or deletes. */
export function listSavedIds(context: ChangeContext, keys: string[], omitsOutput = false): Set<string> {
  const entries = keys.flatMap((key) => {
    const { dependenciesDirectory, overlayDirectory } = context.store.getPaths(key);
    const outputFiles = omitsOutput ? [] : readBuildOutput(context, key).files;
    return [...[dependenciesDirectory, overlayDirectory].flatMap(readOverlayEntries), ...outputFiles];
  });
  return new Set(entries.map(getEntryId));
}

/** Puts the entries `ids` of the shared worktree `key` back as the user and the steps `stepKeys` left them. */
export async function revertIgnoredFiles(
  context: ChangeContext,
  key: string,
  ids: Set<string>,
  stepKeys = listIncludedKeys(context, key),
): Promise<void> {
  if (ids.size === 0) return;
  const root = requireWorktreeRoot(context, key);
  const isSelected: EntryFilter = (entry) => isWithinAnyPath(getEntryId(entry), ids);
  const entries = listWrittenEntries(root, await findExcludedChanges(context.repository, root)).filter(isSelected);
  const [{ project }, { setup }] = [context.directories, context.getSettings()];
  await restoreOriginals(project, root, entries);
  if (setup && entries.some(({ isPackage }) => isPackage))
    await runSetupCommand(setup, root, new PathReplacer([project], root), process.env);
  await claimIgnoredFiles(context, key);
  await receiveIgnoredFiles(context, key, [key, ...stepKeys], isSelected);
}

/**
 * Returns why the saved ignored files of the step's `key` are not what it would write now in the worktree `root`, if they
 * are not. `differences` are the paths in which the sources differ from those that it ran on.
 */
export function describeStaleFiles(
  context: ChangeContext,
  key: string,
  root: string,
  differences: string[],
): { output?: string; packages?: string } {
  const { dependenciesDirectory, overlayDirectory } = context.store.getPaths(key);
  const manifests = differences.filter((path) => isManifestFile(getBaseName(path)));
  const packages =
    manifests.length > 0 && existsSync(dependenciesDirectory)
      ? `it installed its packages for another version of ${formatPaths(manifests)}.`
      : undefined;
  const { files, isDropped } = readBuildOutput(context, key);
  if (files.length === 0 || !sharesAllFiles(context, key)) return { packages };
  const newerPaths = listNewerOriginals(overlayDirectory, context.repository.project, root);
  const reason =
    (differences.length > 0 && `was built before ${formatPaths(differences)} changed`) ||
    (newerPaths.length > 0 && `is older than your ${formatPaths(newerPaths)}`) ||
    ((isDropped || !existsSync(overlayDirectory)) && "is no longer stored");
  return { packages, output: reason ? `its ignored output (${formatPaths(getPaths(files))}) ${reason}.` : undefined };
}

/** Deletes those overlays of the steps of `key`, whose change has ended, that are too large or that no resume needs. */
export function pruneStepOverlays(context: ChangeContext, key: string): void {
  const { store } = context;
  const { includedIds = [] } = store.listByKey(key).findLast(hasLanded)?.shared ?? {};
  const isOverLimit = readClaims(context, key).byteCount > MAX_SAVED_BYTES.landed;
  const changes = (["merged", "undone"] as const).flatMap((status) => store.listMergedInto({ into: key }, status));
  const landedKeys = new Set(store.listKeys(includedIds));
  for (const { key: stepKey } of changes) {
    const { overlayDirectory, dependenciesDirectory } = store.getPaths(stepKey);
    if (isOverLimit || !landedKeys.has(stepKey)) removeTree(overlayDirectory);
    if (!landedKeys.has(stepKey) && !store.getPending(stepKey)) removeTree(dependenciesDirectory);
  }
}
