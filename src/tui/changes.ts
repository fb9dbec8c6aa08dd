// The actions that the user can perform on a row's isolated changes.
import { stripControlCharacters, toSingleLine } from "../base/text";
import type { DialogChoice, Screen } from "../hosts/screen";
import {
  type ChangeAction,
  canPerformChangeAction,
  describeChangeActionResult,
  getChangeDiff,
  isIsolated,
  performChangeAction,
} from "../operations/changes";
import { isRowActive, type TreeRow } from "../views/job-tree";
import { showPagedText } from "./pager";
import type { SessionTree } from "./sessions";

/**
 * Returns the menu choices to show, apply or discard the isolated changes of an ended `row`. The list is empty for any
 * other row.
 */
export function getChangeChoices(screen: Screen, tree: SessionTree, row: TreeRow): DialogChoice<() => Promise<void>>[] {
  // A step with children has no id and no changes of its own: they belong to its children and its run.
  if (row.id === undefined || isRowActive(row)) return [];
  const target = tree.findTarget(row);
  if (!isIsolated(target)) return [];
  const title = toSingleLine(row.title, 40);

  async function runChangeAction(action: ChangeAction): Promise<void> {
    const text = describeChangeActionResult(
      await performChangeAction(await tree.getApp(), action, tree.findTarget(row)),
    );
    tree.refresh();
    screen.showToast({ title, message: toSingleLine(stripControlCharacters(text), 200), variant: "success" });
  }

  async function confirmAndDiscard(): Promise<void> {
    const answers = [
      { title: "Keep them", value: false },
      { title: "Discard them", value: true },
    ];
    if (await screen.choose(`Discard the changes of ${title}?`, answers)) await runChangeAction("discard");
  }

  async function applyChanges(): Promise<void> {
    screen.showToast({ title, message: "Applying. Its checks run again if your files have changed.", variant: "info" });
    await runChangeAction("apply");
  }

  const decisionChoices = canPerformChangeAction("apply", target)
    ? [
        { title: "Apply its changes", value: applyChanges },
        { title: "Discard its changes", value: confirmAndDiscard },
      ]
    : [];

  async function showDiff(): Promise<void> {
    const { maskedDiff } = await getChangeDiff(await tree.getApp(), target);
    await (await showPagedText(screen, title, maskedDiff, decisionChoices))?.value();
  }

  return [{ title: "Show its diff", value: showDiff }, ...decisionChoices];
}

/** Returns the ended `rows` whose changes are waiting to be applied or discarded. */
export function getRowsToReview(tree: SessionTree, rows: TreeRow[]): TreeRow[] {
  const heldJobIds = new Set(tree.jobs.filter((job) => canPerformChangeAction("apply", { job })).map(({ id }) => id));
  return rows.filter(
    (row) => !isRowActive(row) && heldJobIds.has(row.job) && canPerformChangeAction("apply", tree.findTarget(row)),
  );
}
