// Derives a toast from the difference between two states of the job tree.

import { toSingleLine } from "../base/text";
import type { Toast } from "../hosts/screen";
import { flattenRows, isRowActive, type TreeRow } from "../views/job-tree";
import { formatCostWithCache, formatRowElapsedTime, formatRowStatus, joinWithDots } from "../views/labels";

export const SLASH_COMMAND_NAME = "tasks";
export const MENU_TITLE = "Tasks and workflows";
const MAX_MESSAGE_LENGTH = 160;

/**
 * Returns a toast for the most urgent change from `previousRows` to `currentRows`, or undefined if there is none. The
 * host shows one toast at a time, so a new question takes precedence over a stopped run, and that over a completed run.
 */
export function getNotificationToast(previousRows: TreeRow[], currentRows: TreeRow[]): Toast | undefined {
  const previousRowsByKey = new Map(flattenRows(previousRows).map((row) => [row.key, row]));
  const newlyWaitingRows = flattenRows(currentRows).filter((row) => {
    const previousRow = previousRowsByKey.get(row.key);
    return row.waitsFor && !(previousRow?.waitsFor && previousRow.detail === row.detail);
  });
  const newlyEndedRuns = currentRows.filter(
    (row) => row.kind === "run" && !isRowActive(row) && previousRowsByKey.get(row.key)?.endedAt !== row.endedAt,
  );
  const row = newlyWaitingRows[0] ?? newlyEndedRuns.find(({ state }) => state !== "completed") ?? newlyEndedRuns[0];
  if (!row) return undefined;
  const otherCount = newlyWaitingRows.length + newlyEndedRuns.length - 1;
  const countSuffix = otherCount > 0 ? ` (and ${otherCount} more)` : "";
  const title = toSingleLine(row.title, 40);
  const status = toSingleLine(formatRowStatus(row), MAX_MESSAGE_LENGTH);
  // Do not suggest the slash command: the host may be showing its own permission prompt, where Enter approves.
  const hint = `In the command palette: ${MENU_TITLE}`;
  if (row.waitsFor)
    return { title: `${title} needs you${countSuffix}`, message: `${status}\n${hint}`, variant: "warning" };
  const metrics = joinWithDots([formatRowElapsedTime(row, 0), formatCostWithCache(row.usage)]);
  if (row.state === "completed")
    return { title: `${title} is done${countSuffix}`, message: metrics, variant: "success" };
  const variant = row.state === "cancelled" ? "info" : "error";
  return { title: `${title} has stopped${countSuffix}`, message: `${status}\n${hint}`, variant };
}
