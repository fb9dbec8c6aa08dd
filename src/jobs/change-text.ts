// Describes a job's isolated changes as text: what is merged, held, on a branch, or excluded from the merge.
import { formatCount, truncateLines, truncateMiddleToLine } from "../base/text";
import type { Job } from "../engine/job";
import type { Task, WorktreeStatus } from "../engine/task";
import { getWorktreeChanges, isUnapplied, type WorktreeChange } from "../engine/worktree-changes";
import type { Audience } from "./failure-text";

const MAX_LISTED_FILES = 10;
const MAX_LINES = 10;
const MAX_LENGTH = { name: 100, reason: 300 };

const FINAL_STATE_LABELS: Partial<Record<WorktreeChange["state"], string>> = {
  merged: "merged",
  branched: "committed to its branch",
  discarded: "discarded",
  reverted: "reverted",
  undone: "undone by a resume",
};

/**
 * Returns the summary lines that say which of the job's changes are merged, on a branch, unapplied or excluded, with
 * review instructions for `audience`.
 */
export function formatChangeLines(job: Job, audience: Audience): string[] {
  const changes = getWorktreeChanges(job.tasks.values());
  const worktrees = [...job.tasks.values()].flatMap(({ worktree }) => worktree ?? []);
  const unappliedChanges = changes.filter(isUnapplied);
  // A step's summary line lists what that step merged. A run that shares one worktree has no such line.
  const runLevelChanges = changes.filter(({ task, state }) => job.run && task.step === undefined && state === "merged");
  return [
    ...runLevelChanges.flatMap(({ files }) =>
      files.length > 0 ? `Merged into your files: ${formatFileList(files)}` : [],
    ),
    ...(audience === "model" ? formatMergedLine(changes.filter(({ task }) => task.step !== undefined)) : []),
    ...truncateLines(formatBranchLines(changes), MAX_LINES),
    ...truncateLines(unappliedChanges.map(formatUnappliedLine), MAX_LINES),
    ...(unappliedChanges.length > 0 ? [formatReviewHint(job.id, audience)] : []),
    ...truncateLines(changes.flatMap(formatExcludedPathsLine), MAX_LINES),
    ...formatPathsLine(
      "No longer ignored by git with this work",
      changes.filter(({ state }) => state === "merged" || state === "held"),
      "unignored",
    ),
    ...formatPathsLine("Left out of worktrees, as too large or not readable", worktrees, "omitted"),
    ...formatPathsLine("Not copied into worktrees, so writes there change the original", worktrees, "uncopied"),
  ];
}

/** Returns a label for what happened to a worktree's changes, such as "merged", "discarded" or "not merged". */
export function formatWorktreeOutcome({ state }: WorktreeStatus): string {
  return FINAL_STATE_LABELS[state] ?? "not merged";
}

/**
 * Returns a short status for a change that needs attention, such as "held: 2 files" or "on branch x". Returns undefined
 * for any other change.
 */
export function formatLandingStatus(change: WorktreeChange): string | undefined {
  const { state, files, branch, leftBehind = [] } = change;
  const countSuffix = files.length > 0 ? `: ${formatCount(files.length, "file")}` : "";
  const parts = [
    isUnapplied(change) && `${state === "held" ? "held" : "unfinished work"}${countSuffix}`,
    state === "branched" && `on branch ${truncateMiddleToLine(branch ?? "", MAX_LENGTH.name)}`,
    state === "passed-over" && "a candidate",
    leftBehind.length > 0 && `${formatCount(leftBehind.length, "file")} did not land`,
  ];
  return parts.filter(Boolean).join(", ") || undefined;
}

export function formatFileList(files: string[]): string {
  const names = files.slice(0, MAX_LISTED_FILES).map((file) => truncateMiddleToLine(file, MAX_LENGTH.name));
  const omittedCount = files.length - names.length;
  return omittedCount > 0 ? `${names.join(", ")} and ${formatCount(omittedCount, "more file")}` : names.join(", ");
}

/** Lists the merged files. Without this line, a model spends a tool call to find them. */
function formatMergedLine(changes: WorktreeChange[]): string[] {
  const mergedChanges = changes.filter(({ state, into, files }) => state === "merged" && !into && files.length > 0);
  if (mergedChanges.length === 0) return [];
  const files = formatFileList([...new Set(mergedChanges.flatMap((change) => change.files))]);
  const isChecked = mergedChanges.length > 1 && mergedChanges.every(({ task }) => task.check);
  const verifyNote = isChecked ? ". Each part passed its verify together with the parts merged before it." : "";
  return [`Merged into the user's files: ${files}${verifyNote}`];
}

function formatBranchLines(changes: WorktreeChange[]): string[] {
  const filesByBranch = new Map<string, string[]>();
  for (const { state, branch, files } of changes) {
    if (state === "branched" && branch) filesByBranch.set(branch, [...(filesByBranch.get(branch) ?? []), ...files]);
  }
  return [...filesByBranch].map(([branch, files]) => `On the branch ${branch}: ${formatFileList([...new Set(files)])}`);
}

/** Returns one line for a held or unfinished change, with its task, its files and the reason. */
export function formatUnappliedLine({ state, task, files, reason }: WorktreeChange): string {
  const head = `${state === "held" ? "Held" : "Unfinished"}, not in your files: ${formatTaskName(task)}`;
  return `${head}${files.length > 0 ? `: ${formatFileList(files)}` : ""}${reason ? `. ${truncateMiddleToLine(reason, MAX_LENGTH.reason)}` : ""}`;
}

/**
 * Returns what an ended task's notes lack: the current state of its changes, or how to review and apply them. Undefined
 * if there is nothing to add.
 */
export function formatChangeAdvice(task: Task, audience: Audience): string | undefined {
  const { id, worktree } = task;
  if (worktree?.state === "held") return formatReviewHint(id, audience);
  if (worktree?.state === "open" && isUnapplied({ ...worktree, task }))
    return `Any changes that it made are not merged. ${formatReviewHint(id, audience)}`;
  const finalStateLabel = worktree?.isSettledSince && FINAL_STATE_LABELS[worktree.state];
  return finalStateLabel ? `Since then, its work has been ${finalStateLabel}.` : undefined;
}

function formatReviewHint(id: string, audience: Audience): string {
  if (audience === "model") {
    const options = 'background_output with "apply":true, or background_cancel with "discard":true';
    return `To read it: background_output {"task_id":"${id}","diff":true}. Once the user has decided: ${options}.`;
  }
  return `To review it: opun runs diff ${id}. Then: opun runs apply ${id}, or opun runs discard ${id}`;
}

function formatExcludedPathsLine({ task, leftBehind = [], savedIn }: WorktreeChange): string[] {
  const copiesNote = savedIn ? `. Copies are in ${savedIn}` : "";
  return leftBehind.length > 0
    ? [`Written by ${formatTaskName(task)}, but did not land: ${formatFileList(leftBehind)}${copiesNote}`]
    : [];
}

function formatPathsLine(
  label: string,
  worktrees: WorktreeStatus[],
  field: "omitted" | "uncopied" | "unignored",
): string[] {
  const paths = [...new Set(worktrees.flatMap((worktree) => worktree[field] ?? []))];
  return paths.length > 0 ? [`${label}: ${formatFileList(paths)}`] : [];
}

function formatTaskName({ id, title }: WorktreeChange["task"]): string {
  return `${truncateMiddleToLine(title, MAX_LENGTH.name)} (${id})`;
}
