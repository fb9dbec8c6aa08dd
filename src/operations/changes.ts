// Shows, applies, discards and reverts the changes of an isolated task or run.
import type { App } from "../app/app";
import { formatCount, toSingleLine, truncateLines } from "../base/text";
import type { Job, JobLookupResult } from "../engine/job";
import { getWorktreeChanges } from "../engine/worktree-changes";
import { SecretMasker } from "../jobs/secret-masker";
import {
  applyWork,
  discardWork,
  listMergedTasks,
  listUnlandedTasks,
  listWorkChanges,
  revertWork,
} from "../tasks/held-work";

const MAX_INLINE_FILE_COUNT = 3;
const MAX_LISTED_FILE_COUNT = 100;

const CHANGE_ACTIONS = {
  apply: { perform: applyWork, getEligibleTasks: listUnlandedTasks, pastTense: "Applied" },
  discard: { perform: discardWork, getEligibleTasks: listUnlandedTasks, pastTense: "Discarded" },
  revert: { perform: revertWork, getEligibleTasks: listMergedTasks, pastTense: "Reverted" },
};

export type ChangeAction = keyof typeof CHANGE_ACTIONS;

export interface ChangeActionResult {
  id: string;
  verb: ChangeAction;
  files: string[];
  /** Set if the applied changes were committed to these branches instead of being merged into the user's files. */
  branches?: string[];
  /**
   * The id of the run, if the changes were applied to the worktree of that unfinished run and land together with it.
   */
  waitsWith?: string;
}

/**
 * Applies, discards or reverts the isolated changes of `target`, and returns the affected files and where applied
 * changes went.
 */
export async function performChangeAction(
  app: App,
  action: ChangeAction,
  target: JobLookupResult,
): Promise<ChangeActionResult> {
  const { id } = target.task ?? target.job;
  if (action !== "apply") return { id, verb: action, files: await CHANGE_ACTIONS[action].perform(app, target) };
  const worktreeKeys = new Set(listUnlandedTasks(target).map(({ worktree }) => worktree.key));
  const files = await applyWork(app, target);
  return {
    id,
    verb: action,
    files,
    ...getChangeDestinations(app.manager.readJob(target.job.id) ?? target.job, worktreeKeys),
  };
}

function getChangeDestinations(
  job: Job,
  worktreeKeys: Set<string>,
): Pick<ChangeActionResult, "branches" | "waitsWith"> {
  const changes = getWorktreeChanges(job.tasks.values());
  const appliedChanges = changes.filter(({ key }) => worktreeKeys.has(key));
  const branches = [...new Set(appliedChanges.flatMap(({ state, branch }) => (state === "branched" && branch) || []))];
  const pendingKeys = new Set(
    changes.filter(({ state }) => !["merged", "branched"].includes(state)).map(({ key }) => key),
  );
  const isInPendingWorktree = appliedChanges.some(
    ({ state, into = "" }) => state === "merged" && pendingKeys.has(into),
  );
  return { ...(branches.length > 0 && { branches }), ...(isInPendingWorktree && { waitsWith: job.id }) };
}

/**
 * Formats the result of an apply, discard or revert: the affected files, and the branch or worktree that received them.
 */
export function describeChangeActionResult(result: ChangeActionResult): string {
  const { branches, waitsWith } = result;
  return [
    describeFiles(result),
    ...(branches ? [`It is committed to the branch ${toSingleLine(branches.join(", "), 300)}.`] : []),
    ...(waitsWith ? [`It is in the worktree of ${waitsWith}, and reaches your files when the rest of that does.`] : []),
  ].join("\n");
}

function describeFiles({ id, verb, files }: ChangeActionResult): string {
  const names = truncateLines(files, MAX_LISTED_FILE_COUNT).map((file) => toSingleLine(file, 300));
  const heading = `${CHANGE_ACTIONS[verb].pastTense} ${id}:`;
  if (files.length <= MAX_INLINE_FILE_COUNT) return `${heading} ${names.join(", ") || "no file changed"}`;
  return [`${heading} ${formatCount(files.length, "file")}`, ...names].join("\n  ");
}

/**
 * Whether `target` has changes to which `action` applies: unlanded ones for apply and discard, merged ones for revert.
 */
export function canPerformChangeAction(action: ChangeAction, target: JobLookupResult): boolean {
  return CHANGE_ACTIONS[action].getEligibleTasks(target).length > 0;
}

/** Whether the task, or any task of the job if no task is selected, ran in a worktree. */
export function isIsolated({ job, task }: JobLookupResult): boolean {
  return (task ? [task] : [...job.tasks.values()]).some(({ worktree }) => worktree);
}

/**
 * Returns the diff of the isolated changes of `target`. `readPatches` yields the exact bytes of a patch that can be
 * applied. `maskedDiff` is for display: credentials are masked, and it is never empty.
 */
export async function getChangeDiff(
  app: App,
  target: JobLookupResult,
): Promise<{ hasPatch: boolean; maskedDiff: string; readPatches(): AsyncIterable<Buffer> }> {
  const changes = await listWorkChanges(app, target);
  const preview = changes.map(({ patch }) => patch).join("");
  const { id } = target.task ?? target.job;
  const files = changes.flatMap((change) => change.files);
  const emptyMessage =
    files.length > 0
      ? `${id} changes only permissions or empty directories: ${toSingleLine(files.join(", "), 1000)}`
      : `${id} has no changes.`;
  return {
    hasPatch: preview !== "",
    maskedDiff: new SecretMasker(app.env).mask(preview) || emptyMessage,
    async *readPatches() {
      for (const { readPatch } of changes) for await (const chunk of readPatch()) yield Buffer.from(chunk, "latin1");
    },
  };
}
