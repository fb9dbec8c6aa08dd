// Lets a model read, apply, discard and revert isolated changes, subject to its own permissions.
import { isPermitted } from "../actions/permissions/access";
import type { App } from "../app/app";
import type { OperationResult } from "../app/operation";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import type { JobLookupResult } from "../engine/job";
import { createConfirmationRequest } from "../hosts/plugin";
import { type Caller, getCallerRules } from "../jobs/caller";
import { formatTextPage } from "../jobs/notification";
import { hasEnded } from "../operations/cancel";
import {
  type ChangeAction,
  canPerformChangeAction,
  describeChangeActionResult,
  getChangeDiff,
  performChangeAction,
} from "../operations/changes";
import { listUnlandedTasks, listWorkFiles } from "../tasks/held-work";

/**
 * Returns the page at `offset` of the masked diff of `target`. `caller` needs the `read` permission for the changed
 * files.
 */
export async function getDiffForCaller(
  app: App,
  caller: Caller,
  target: JobLookupResult,
  offset?: number,
): Promise<OperationResult> {
  const { id, title } = target.task ?? target.job;
  await requireChangePermission(app, caller, "read", target, `read the diff of ${id}`);
  const { maskedDiff } = await getChangeDiff(app, target);
  return {
    title: `${toSingleLine(title)}: diff`,
    text: formatTextPage({ task_id: id, diff: true }, maskedDiff, offset),
  };
}

/**
 * Applies, discards or reverts the changes of `target`. `caller` needs the `edit` permission for the changed files,
 * even to discard, because that deletes edits.
 */
export async function performChangeActionAsCaller(
  app: App,
  caller: Caller,
  changeAction: ChangeAction,
  target: JobLookupResult,
): Promise<OperationResult> {
  const { id, title } = target.task ?? target.job;
  await requireChangePermission(app, caller, "edit", target, `${changeAction} the changes of ${id}`);
  if (changeAction === "apply") await confirmRemovedTests(caller, target);
  return {
    title: `${toSingleLine(title)}: ${changeAction}`,
    text: describeChangeActionResult(await performChangeAction(app, changeAction, target)),
  };
}

/**
 * Discards or reverts the changes of a `target` that was just cancelled, and returns the result text. Does nothing if
 * the target has not stopped yet or has no such changes.
 */
export async function performChangeActionAfterCancel(
  app: App,
  caller: Caller,
  changeAction: "discard" | "revert",
  target: JobLookupResult,
): Promise<string> {
  if (!hasEnded(target) || !canPerformChangeAction(changeAction, target)) return `Nothing was ${changeAction}ed.`;
  return (await performChangeActionAsCaller(app, caller, changeAction, target)).text;
}

/** Throws if the work of `target` removes tests from the user's files, unless the user agrees now. */
async function confirmRemovedTests(caller: Caller, target: JobLookupResult): Promise<void> {
  const { describeRemovedTests } = await import("../tasks/merge-checks");
  for (const task of listUnlandedTasks(target)) {
    const removal = task.worktree.branch ? undefined : describeRemovedTests(target.job, task, { includesNames: true });
    const request = createConfirmationRequest(`Apply ${task.id}? ${removal}`);
    if (removal && !(caller.attended && (await caller.ask?.(request))))
      throw new UserError(
        `Only the user can agree to this, with "opun runs apply ${task.id}". ${removal}`,
        "not-permitted",
      );
  }
}

async function requireChangePermission(
  app: App,
  caller: Caller,
  action: string,
  target: JobLookupResult,
  operationLabel: string,
): Promise<void> {
  const files = await listWorkFiles(app, target);
  const request = { action, resources: files.length > 0 ? files : ["*"], detail: `To ${operationLabel}` };
  if (await isPermitted({ rules: getCallerRules(caller), ask: caller.ask }, request)) return;
  throw new UserError(
    `Cannot ${operationLabel}: it needs the ${action} permission, which ${caller.agent} lacks.`,
    "not-permitted",
  );
}
