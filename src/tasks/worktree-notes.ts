// Tells the user what became of an isolated task's files.

import type { WorktreeStatus } from "../engine/task";
import { formatFileList } from "../jobs/change-text";

/** Describes the conflict of a change that has no worktree. */
export function formatStoredConflict(taskId: string, locations: string): string {
  return `Not merged: the task and the checkout both changed ${locations}. "opun runs checkout ${taskId}" gives a worktree with both sides.`;
}

export function formatWorktreeNotes(
  taskId: string,
  directory: string | undefined,
  { state, files, branch, reason, leftBehind, savedIn, unignored }: WorktreeStatus,
): string[] {
  const notes: string[] = [];
  if (state === "merged" && files.length > 0) notes.push(`Merged: ${formatFileList(files)}`);
  if (state === "branched") notes.push(`Committed to the branch ${branch}: ${formatFileList(files)}`);
  if (state === "held") notes.push([`Held, not merged: ${formatFileList(files)}.`, reason].filter(Boolean).join(" "));
  if (state === "kept" && files.length > 0) {
    const location = directory
      ? `They are kept in ${directory}.`
      : `"opun runs checkout ${taskId}" gives a worktree with them.`;
    notes.push(`Its changes are not merged. ${location}`);
  }
  if (unignored) notes.push(`No longer ignored by git with this work: ${formatFileList(unignored)}`);
  if (leftBehind) {
    const backupNote = savedIn ? ` Copies are in ${savedIn}.` : "";
    notes.push(
      `Not merged, since git ignores them, or they are in a submodule or outside the project: ${formatFileList(leftBehind)}.${backupNote}`,
    );
  }
  return notes;
}
