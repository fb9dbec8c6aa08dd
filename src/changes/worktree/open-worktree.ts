// Gives a key a worktree: a copy of the user's present files, with the work that the key goes on from.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Environment } from "../../base/environment";
import { getJobId } from "../../engine/job";
import { removeTree } from "../../worktrees/filesystem/files";
import { formatNestedName } from "../../worktrees/filesystem/nesting";
import { getBranchTip, requireHeadCommit } from "../../worktrees/git/branches";
import { createGitCheckpoint, restoreGitState } from "../../worktrees/git/git-state";
import { updateCopyRecord } from "../../worktrees/sync/copy-record";
import { beginPopulateWorktree, type PopulateOptions, type SkippedPaths } from "../../worktrees/sync/populate";
import { getRequiredNestingDepth } from "../../worktrees/sync/siblings";
import { isAbsent } from "../absent-work";
import {
  type BranchOptions,
  type Change,
  type ChangeOrigin,
  type FileState,
  hasEdits,
  hasLanded,
  type ManualEdit,
  type MergeDestination,
  sortByMergeOrder,
} from "../change";
import type { NewChange } from "../change-store";
import type { ChangeContext } from "../context";
import { applyEdit, invertMerge } from "../tree-edits";
import { deleteStaleOutput, recordBuildOutput } from "./build-output";
import { applyMissingEdits } from "./manual-edits";
import { applyDependencies, listOverlayKeys, restoreOverlays } from "./overlays";
import { claimIgnoredFiles, listIncludedKeys, receiveIgnoredFiles } from "./shared-ignored-files";
import { CONFLICT_NOTE_FILE, checkoutFiles, getWorktreeRoot, toFileState } from "./worktree-files";

export interface OpenWorktreeOptions extends Pick<PopulateOptions, "getEnvironment" | "onProgress" | "signal"> {
  /** The ID of the task that starts to work. Without it, the key's pending change is checked out as it is. */
  attempt?: string;
  /** The steps of a workflow share the worktree, and each restores its own change in it. */
  isShared?: boolean;
  /** The change to start from, unless the key has a later pending one. */
  baseChange?: Change;
  /** The user's edits in the worktree of a discarded attempt. */
  manualEdits?: ManualEdit[];
  /** The key of the worktree to copy instead of the checkout. */
  sourceKey?: string;
  destination?: MergeDestination;
  /** Start from this branch, or from HEAD if the branch does not exist yet, without any uncommitted changes. */
  branch?: string;
  branchOptions?: BranchOptions;
  /** The worktree is reused by another key after its release, and may be a different directory on each open. */
  isPooled?: boolean;
  /** The key whose last directory to use, if this key has not had one, and whose packages to install. */
  predecessorKey?: string;
  /** See `WorktreeRecord`. */
  runPaths?: string[];
  /** The initial environment variables of the task's commands. */
  variables?: Environment;
}

interface PopulatedWorktree {
  name: string;
  base: string;
  origin: ChangeOrigin;
}

/** Acquires a directory for `key`, and makes it a copy of its source. */
export async function populateWorktree(
  context: ChangeContext,
  key: string,
  options: OpenWorktreeOptions,
): Promise<PopulatedWorktree & SkippedPaths> {
  const { repository, pool, store, pythonFinder, sourceStateReader } = context;
  const { sourceKey = "", isShared, branch, variables = {}, getEnvironment, onProgress, signal } = options;
  const { project } = repository;
  const source = getWorktreeRoot(context, sourceKey) ?? project;
  const python = await pythonFinder.find(source, variables);
  const { name, finishPopulate, ...origin } = await sourceStateReader.withSourceState(source, async (sourceState) => {
    const startCommit = (branch && (await getBranchTip(project, branch))) || options.branchOptions?.base;
    const commit = startCommit ?? (branch && (await requireHeadCommit(project)));
    const name = chooseWorktreeName(context, key, options, getRequiredNestingDepth(project, sourceState.siblings));
    pool.acquire(name, key);
    const populateOptions = { commit, python, getEnvironment, onProgress, signal, recordsModes: isShared };
    const finishPopulate = await beginPopulateWorktree(context, pool.getRoot(name), sourceState, populateOptions);
    return { name, finishPopulate, commit, beganAt: Date.now(), beganOn: sourceState.branch };
  });
  const { base, head, omitted, uncopied } = await finishPopulate();
  const commitTree = head && (await repository.getCommitTree(head));
  const headTree =
    commitTree && commitTree !== base ? await removeUndoneEdits(context, commitTree, options) : undefined;
  await repository.pinRefs(store.getPaths(key).refPrefix, {
    [base]: base,
    start: origin.commit,
    ...(headTree && { [headTree]: headTree }),
  });
  if (source === project)
    await inheritDependencies(context, listInheritedKeys(context, key, options), pool.getRoot(name));
  createGitCheckpoint(pool.getRoot(name));
  const detachedAt = origin.beganOn === "" ? head : undefined;
  return { name, base, origin: { ...origin, detachedAt, headTree }, omitted, uncopied };
}

/**
 * Returns the tree of HEAD without the job's undone changes. If the user had committed those, their absence would
 * otherwise count as the user's uncommitted work, which a step drops by making its edit again.
 */
export async function removeUndoneEdits(
  { store, repository }: ChangeContext,
  headTree: string,
  { attempt = "" }: { attempt?: string },
): Promise<string> {
  let files: FileState = { tree: headTree, modeChanges: [] };
  for (const { merge } of sortByMergeOrder(store.listByJob(getJobId(attempt), ["undone", "reverted"])).toReversed())
    files = (merge && (await applyEdit(repository, files, invertMerge(merge)))) ?? files;
  return files.tree;
}

function chooseWorktreeName(
  { pool, store }: ChangeContext,
  key: string,
  { isPooled, predecessorKey = key }: OpenWorktreeOptions,
  depth: number,
): string {
  const name = store.getWorktree(key).name ?? store.getWorktree(predecessorKey).name;
  if (name !== undefined && !(isPooled && pool.isReassignedOrDeleted(name, key))) return name;
  return isPooled ? pool.allocateName(depth) : formatNestedName(store.getPaths(key).id, depth);
}

/** Installs the saved packages of `keys` in the newly populated worktree `root`, as part of its initial files. */
async function inheritDependencies(context: ChangeContext, keys: string[], root: string): Promise<void> {
  if (keys.length === 0) return;
  await applyDependencies(context, listOverlayKeys(context, keys), root);
  await updateCopyRecord(root);
}

/** Packages never land in the user's files, so a task gets those that its job has installed for earlier changes. */
function listInheritedKeys(
  { store }: ChangeContext,
  key: string,
  { attempt = store.getPending(key)?.attempt ?? key, branch, predecessorKey }: OpenWorktreeOptions,
): string[] {
  const landedChanges = store.listLandedWithDependencies({ branch });
  const inheritedChanges = landedChanges.filter(
    (change) => change.key === predecessorKey || getJobId(change.attempt) === getJobId(attempt),
  );
  return [...new Set(inheritedChanges.map((change) => change.key))].filter((otherKey) => otherKey !== key);
}

/**
 * Puts the work that `key` goes on from into its newly populated worktree, and records the change of the new attempt.
 * Until that is done, the worktree counts as unused.
 */
export async function checkoutWork(
  context: ChangeContext,
  key: string,
  populated: PopulatedWorktree,
  options: OpenWorktreeOptions,
): Promise<void> {
  const { store, lock, pool } = context;
  const root = pool.getRoot(populated.name);
  const pendingChange = store.getPending(key);
  const isNewAttempt = options.attempt !== undefined || !pendingChange;
  const { change, start } = isNewAttempt
    ? await planAttempt(context, key, populated, options)
    : { change: pendingChange, start: pendingChange };
  const { gitStateDirectory, claimsFile, buildOutputFile } = store.getPaths(key);
  const isUnchanged = !hasEdits({ ...toFileState(change), base: populated.base });
  const needsOverlay = isNewAttempt && options.isShared;
  for (const file of needsOverlay ? [claimsFile, buildOutputFile] : [claimsFile]) removeTree(file);
  await store.write(() => {
    if (isNewAttempt) store.insert(change);
    const savedFiles = isUnchanged ? undefined : toFileState(change);
    store.updateWorktree(key, {
      name: populated.name,
      usedAt: Date.now(),
      savedFiles,
      needsOverlay: true,
      hasUnsavedFiles: true,
      ...(options.runPaths && { runPaths: options.runPaths }),
    });
  });
  if (change.conflict?.note) writeFileSync(join(root, CONFLICT_NOTE_FILE), change.conflict.note);
  if (start) restoreGitState(root, gitStateDirectory, `${start.id}`);
  if (!isUnchanged) await lock.run(() => checkoutFiles(context, key, change));
  // On a resume, each kept step restores its own ignored files.
  if (change.shared)
    await receiveIgnoredFiles(context, key, [...(needsOverlay ? [] : listIncludedKeys(context, key)), key]);
  else await restoreOverlays(context, key, root);
  recordBuildOutput(context, key, root, {});
  await deleteStaleOutput(context, key, root, change.tree);
  if (change.shared && !needsOverlay) await claimIgnoredFiles(context, key);
  await store.write(() => store.updateWorktree(key, { savedFiles: undefined, needsOverlay }));
}

/** Returns the initial change of a new attempt, and the earlier change that it contains. */
async function planAttempt(
  context: ChangeContext,
  key: string,
  { base, origin }: PopulatedWorktree,
  {
    attempt = key,
    isShared,
    baseChange,
    branchOptions,
    sourceKey,
    destination = { into: sourceKey },
    manualEdits: otherEdits,
  }: OpenWorktreeOptions,
): Promise<{ change: NewChange; start?: Change }> {
  const { store, repository } = context;
  const pendingChange = store.getPending(key);
  const previous = pendingChange?.id === baseChange?.id ? undefined : pendingChange;
  const start = (isShared ? store.get(previous?.shared?.startId) : previous) ?? store.get(baseChange?.id);
  // Work that conflicts with the newer files stays on its old ones, and the conflict is reported when it lands.
  const rebasedFiles = start?.conflict
    ? undefined
    : start && (await applyEdit(repository, { tree: base, modeChanges: [] }, start));
  const isOnOldFiles = start !== undefined && !rebasedFiles;
  const startFiles = rebasedFiles ?? start ?? { tree: base, modeChanges: [] };
  const keyChanges = store.listByKey(key);
  const undoneChange = keyChanges.at(-1)?.status === "undone" ? keyChanges.at(-1) : undefined;
  const inheritedEdits = (isShared ? (previous ?? undoneChange)?.manualEdits : otherEdits) ?? [];
  const newEdits = inheritedEdits.slice(isShared ? start?.manualEdits?.length : 0);
  const allEdits = [...(start?.manualEdits ?? []), ...newEdits.map((edit) => ({ ...edit, isMissing: true }))];
  const { files, manualEdits } = await applyMissingEdits(context, startFiles, allEdits, isShared ? 0 : Infinity);
  const landedChanges = isShared && !start ? keyChanges.filter(hasLanded) : [];
  const landedChange = (await isAbsent(repository, landedChanges, base)) ? undefined : landedChanges.at(-1);
  const includedIds = (start ?? landedChange)?.shared?.includedIds ?? [];
  const { beganOn, detachedAt } = start?.origin ?? origin;
  const change: NewChange = {
    key,
    attempt,
    tasks: [...((pendingChange ?? start)?.tasks ?? []), attempt],
    status: "open",
    destination,
    branchOptions,
    messages: (pendingChange ?? start)?.messages,
    origin: isOnOldFiles ? start.origin : { ...origin, beganOn, detachedAt },
    base: isOnOldFiles ? start.base : base,
    ...files,
    files: [],
    conflict: start?.conflict,
    // The checks of the steps in `start` run again when it lands with other files.
    originalTree:
      isShared && start ? (start.originalTree ?? (start.base === base ? undefined : start.tree)) : undefined,
    manualEdits,
    shared: isShared
      ? { includedIds, startId: start?.id, originalBase: start?.shared?.originalBase ?? start?.base }
      : undefined,
  };
  return { change, start };
}
