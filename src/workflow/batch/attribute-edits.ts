// Divides the edits in a batch's worktree among its items, file by file.
import { join, sep } from "node:path";
import type { Outcome } from "../../engine/task";
import type { LiveTask } from "../../jobs/live-task";
import { renderBuiltInPrompt } from "../../tasks/prompt-template";
import batchOwnersPrompt from "../prompts/batch-owners.md" with { type: "text" };
import type { CommandServices } from "../services";
import { toRelativePath } from "./batch-member";
import { mentionsPath, parseBatchAnswers } from "./batch-text";

const MAX_ASKED_FILES = 100;

export interface ItemEdits {
  /** The entries of the batch's `Change.files` that are this item's. */
  files: string[];
  /** Why the item cannot take its edits from the batch. */
  problem?: string;
}

export interface AttributionRequest {
  /** For each item, the files and directories that it names, and the short texts that only its prompt has. */
  references: { paths: string[]; text: string }[];
  reply: string;
  /** Whether the ignored files that an item writes are part of its work. */
  keepsIgnoredFiles: boolean;
  sendMessage(text: string): Promise<Outcome>;
}

/**
 * Returns each item's edits. A file belongs to the one item that names it, and to those that claim it in the reply. The
 * agent is asked once about any other file.
 */
export async function attributeEdits(
  { getWorktrees, directories }: CommandServices,
  task: LiveTask,
  { references, reply, keepsIgnoredFiles, sendMessage }: AttributionRequest,
): Promise<ItemEdits[]> {
  const worktrees = await getWorktrees();
  const toPath = (file: string): string => toRelativePath(directories.directory, join(directories.project, file));
  const replies = [parseBatchAnswers(reply, references.length)];
  const findOwners = (file: string): number[] => {
    const path = toPath(file);
    const isMentioned = (text = ""): boolean =>
      mentionsPath(text.replaceAll(task.directory + sep, "").replaceAll(directories.directory + sep, ""), path);
    const namingIndexes = references.flatMap(({ paths, text }, index) =>
      paths.some((other) => `${path}/`.startsWith(`${other}/`)) || isMentioned(text) ? index : [],
    );
    const isClaimedBy = (index: number): boolean =>
      replies.some((answers) => isMentioned(answers.get(index)?.claimedFiles));
    return [...references.keys()].filter(
      (index) => isClaimedBy(index) || (namingIndexes.length === 1 && namingIndexes[0] === index),
    );
  };

  const { files = [], refusal, tree } = (await worktrees.commit(task.id)) ?? {};
  await worktrees.saveIgnoredFiles(task.id, true);
  const ignoredFiles = worktrees.listIgnoredFiles(task.id);
  const rejectAll = (problem: string): ItemEdits[] => references.map(() => ({ files: [], problem }));
  if (refusal) return rejectAll(refusal);
  if (worktrees.store.getWorktree(task.id).hasDependencies) return rejectAll("Its batch installed packages.");

  const isUnowned = (file: string): boolean => findOwners(file).length === 0;
  const unownedFiles = [...files, ...(keepsIgnoredFiles ? ignoredFiles : [])].filter(isUnowned);
  if (unownedFiles.length > MAX_ASKED_FILES) return rejectAll("Its batch changed many files that no item names.");
  if (unownedFiles.length > 0) {
    const answer = await sendMessage(
      renderBuiltInPrompt(batchOwnersPrompt, { files: unownedFiles.map(toPath).join("\n") }),
    );
    if (answer.state !== "completed" || (await worktrees.commit(task.id))?.tree !== tree)
      return rejectAll("Its batch did not say which item each edit is for.");
    replies.push(parseBatchAnswers(answer.text, references.length));
  }
  const unownedFile = files.find(isUnowned);
  if (unownedFile) return rejectAll(`Its batch changed ${unownedFile} for no particular item.`);

  const edits = references.map((): ItemEdits => ({ files: [] }));
  for (const file of [...files, ...ignoredFiles]) {
    const owners = findOwners(file).flatMap((index) => edits[index] ?? []);
    for (const owner of owners) {
      owner.files.push(file);
      if (owners.length > 1) owner.problem ??= `Its batch changed ${file} for other items too.`;
      if (ignoredFiles.includes(file)) owner.problem ??= `Its batch wrote ${file}, which git ignores.`;
    }
  }
  return edits;
}
