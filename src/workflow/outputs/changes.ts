// The changes of an isolated step, as templates read them through `id.diff`, `id.files` and `id.branch`.
import { join } from "node:path";
import type { ManualEdit } from "../../changes/change";
import type { Worktrees } from "../../changes/worktrees";
import type { StepChanges } from "../../engine/run";
import type { WorktreeStatus } from "../../engine/task";
import type { LiveJob } from "../../jobs/live-job";
import type { LiveTask } from "../../jobs/live-task";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { readByteStringChunks, saveStream } from "../../worktrees/filesystem/file-chunks";
import { getTreeDiff, type PatchReader } from "../../worktrees/git/patch";
import { logRunMessage, type StepInstance } from "../context";

/**
 * Saves the patch to a file in the job's directory, since it can be of any size, and returns the step's changed files,
 * branch and patch file.
 */
export async function saveStepChanges(
  { id, job }: LiveTask,
  { key, files, state, branch }: WorktreeStatus,
  readPatch: PatchReader | undefined,
): Promise<StepChanges> {
  const file = readPatch && (await savePatch(job, id, () => readPatch(true)));
  return { key, files, branches: state === "branched" && branch ? [branch] : [], patches: file ? [file] : [] };
}

/** Writes a patch, byte for byte, to `diffs/NAME.patch` in the job's directory and returns the path. */
async function savePatch({ directory }: LiveJob, name: string, readPatch: PatchReader): Promise<string> {
  const file = join(directory, "diffs", `${name}.patch`);
  await saveStream(file, readPatch());
  return file;
}

/** Combines the changes of a step's items or rounds into one record, without duplicates. */
export function combineStepChanges(parts: StepChanges[]): StepChanges {
  const collectUnique = (field: "files" | "branches" | "patches"): string[] => [
    ...new Set(parts.flatMap((part) => part[field])),
  ];
  return { files: collectUnique("files"), branches: collectUnique("branches"), patches: collectUnique("patches") };
}

/** Returns the concatenated contents of the patch files in `changes`. Stops reading soon after `maxBytes`. */
export function readStepDiff(changes: StepChanges | undefined, maxBytes = Infinity): string {
  let diff = "";
  for (const chunk of (changes?.patches ?? []).values().flatMap(readByteStringChunks)) {
    diff += chunk;
    if (diff.length > maxBytes) break;
  }
  return decodeByteString(diff);
}

/**
 * Returns the template value of `field` (`diff`, `files` or `branch`). `branch` is a list if the step's items landed on
 * several branches.
 */
export function readChangeField(changes: StepChanges | undefined, field: string): unknown {
  const { files = [], branches = [] } = changes ?? {};
  if (field === "diff") return readStepDiff(changes);
  // Workflows pass this list to commands that expect files, so it omits directories, whose names end in "/".
  if (field === "files") return files.filter((path) => !path.endsWith("/"));
  return branches.length > 1 ? branches : (branches[0] ?? null);
}

/** Saves each of the user's `edits` that the work lacks as a patch, and says where. */
export async function saveMissingEdits(
  { repository }: Worktrees,
  { scope, key }: Pick<StepInstance, "scope" | "key">,
  edits: ManualEdit[],
): Promise<void> {
  for (const { base, tree, afterChangeId } of edits) {
    const { readPatch } = await getTreeDiff(repository, base, tree);
    const file = await savePatch(scope.run.job, `manual-${afterChangeId}-${tree.slice(0, 8)}`, readPatch);
    const text = `An edit that you made in the worktree does not fit the steps' present work. It is saved in ${file}.`;
    logRunMessage({ scope, key: key || undefined }, "warn", text);
  }
}
