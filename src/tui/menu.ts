// The main dialog: lists the session's tasks and runs, and the actions for each.

import { toSingleLine } from "../base/text";
import type { DialogChoice, Screen } from "../hosts/screen";
import { flattenRows, isApprovalRow, isRowActive, type TreeRow } from "../views/job-tree";
import {
  formatCostCell,
  formatRowElapsedTime,
  formatRowProgress,
  formatRowStatus,
  joinWithDots,
  STATE_STYLES,
} from "../views/labels";
import { sortRowsByUrgency } from "../views/row-fitting";
import { getDisplayWidth, truncateToWidth } from "../views/tree-lines";
import { getCancelAllChoices, getRowActions, type MenuAction } from "./actions";
import { showApproval } from "./approval";
import { getRowsToReview } from "./changes";
import { MENU_TITLE } from "./notifications";
import { fitsInPromptDialog, showPagedText } from "./pager";
import type { SessionTree } from "./sessions";
import { showPresetDialog } from "./settings";

/** Limits a page of choices, because the hosts' lists render every choice, visible or not. */
const MAX_CHOICES = 300;
const DIALOG_SIZE = { maxWidth: 88, marginWidth: 14 };

/** Shows the dialog of the session's jobs, or with `rowKey` the actions of that row, and runs the selected action. */
export async function showMenu(screen: Screen, tree: SessionTree | undefined, rowKey?: string): Promise<void> {
  tree?.refresh();
  if (tree?.problem) return screen.showMessage("The journal cannot be read", tree.problem);
  if (tree && rowKey) return showRowMenu(screen, tree, rowKey);
  const generalActions: DialogChoice<MenuAction>[] = [
    { title: "Start a workflow", value: async () => (await import("./launch")).showStartWorkflowDialog(screen) },
    { title: "Switch preset", value: () => showPresetDialog(screen) },
    ...(tree ? getCancelAllChoices(tree) : []),
  ].map((choice) => ({ ...choice, category: "Actions" }));
  const rows = tree?.rows ?? [];
  const waitingRows = flattenRows(rows).filter((row) => row.waitsFor || row.unansweredQuestion !== undefined);
  const reviewRows = tree ? getRowsToReview(tree, rows) : [];
  const otherRows = sortRowsByUrgency(rows).filter((row) => !waitingRows.includes(row) && !reviewRows.includes(row));
  const toCategoryChoices = (category: string, categoryRows: TreeRow[]): DialogChoice<MenuAction>[] =>
    tree ? toRowChoices(screen, tree, categoryRows, category) : [];
  const action = await screen.choose(MENU_TITLE, [
    ...toCategoryChoices("Needs you", waitingRows),
    ...toCategoryChoices("Changes to review", reviewRows),
    ...toCategoryChoices(
      "Running",
      otherRows.filter((row) => isRowActive(row) && row.state !== "queued"),
    ),
    ...generalActions,
    ...toCategoryChoices(
      "Queued",
      otherRows.filter((row) => row.state === "queued"),
    ),
    ...toCategoryChoices(
      "Ended",
      otherRows.filter((row) => !isRowActive(row)),
    ),
  ]);
  await action?.();
}

async function showRowMenu(screen: Screen, tree: SessionTree, rowKey: string): Promise<void> {
  tree.refresh();
  const row = flattenRows(tree.rows).find((candidate) => candidate.key === rowKey);
  if (!row) return;
  if (isApprovalRow(row)) return showApproval(screen, tree, row);
  const question = row.waitsFor && row.detail;
  const isUnread =
    question &&
    !fitsInPromptDialog(screen, question) &&
    !(await showPagedText(screen, toSingleLine(row.title, 60), question, [{ title: "Answer" }]));
  if (isUnread) return;
  const childRows = row.children.length > MAX_CHOICES ? sortRowsByUrgency(row.children) : row.children;
  const action = await screen.choose(`${toSingleLine(row.title, 40)}: ${STATE_STYLES[row.state].label}`, [
    ...getRowActions(screen, tree, row),
    ...toRowChoices(screen, tree, childRows, row.kind === "task" ? "Its tasks" : "Steps"),
  ]);
  await action?.();
}

function toRowChoices(
  screen: Screen,
  tree: SessionTree,
  rows: TreeRow[],
  category: string,
): DialogChoice<MenuAction>[] {
  const width = Math.min(DIALOG_SIZE.maxWidth, screen.getSize().width - 2) - DIALOG_SIZE.marginWidth;
  const choices = rows.slice(0, MAX_CHOICES).map((row): DialogChoice<MenuAction> => {
    const footer = joinWithDots([
      formatRowProgress(row),
      formatRowElapsedTime(row, Date.now()),
      formatCostCell(row.usage),
    ]);
    const title = truncateToWidth(
      `${STATE_STYLES[row.state].symbol} ${toSingleLine(row.title)}`,
      Math.min(44, width - footer.length),
    );
    const agentLabel = row.waitsFor || row.unansweredQuestion !== undefined ? undefined : toSingleLine(row.agent ?? "");
    const descriptionWidth = width - footer.length - getDisplayWidth(title) - 2;
    const description =
      descriptionWidth > 4
        ? truncateToWidth(joinWithDots([agentLabel, formatRowStatus(row)]), descriptionWidth)
        : undefined;
    return { title, description, footer, category, value: () => showRowMenu(screen, tree, row.key) };
  });
  const remainingRows = rows.slice(MAX_CHOICES);
  const showRemainingRows: MenuAction = async () =>
    (await screen.choose(category, toRowChoices(screen, tree, remainingRows, category)))?.();
  return remainingRows.length > 0
    ? [...choices, { title: `${remainingRows.length} more`, category, value: showRemainingRows }]
    : choices;
}
