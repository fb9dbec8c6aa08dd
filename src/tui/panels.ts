// The permanently visible panels: the sidebar's job tree and the counts next to the prompt.

import { toSingleLine } from "../base/text";
import type { ScreenLine, TextSpan } from "../hosts/screen";
import { getLeafWorkRows, type TreeRow } from "../views/job-tree";
import { formatTotalCost, STATE_STYLES } from "../views/labels";
import { renderSummaryLines, renderTreeLines, truncateToWidth } from "../views/tree-lines";
import { SLASH_COMMAND_NAME } from "./notifications";

/** The host's own sections use the rest of the sidebar. */
const SIDEBAR_HEIGHT = { screenFraction: 0.55, minRows: 8, idleRows: 10 };
const BADGE_STATES = ["waiting", "retrying", "running", "queued"] as const;

/**
 * Renders the sidebar panel: a heading with the total cost, then the summary and job tree, or the journal's read error.
 */
export function renderSidebarLines(
  { rows, problem, isLive }: { rows: TreeRow[]; problem?: string; isLive: boolean },
  width: number,
  screenHeight: number,
): ScreenLine[] {
  if (rows.length === 0 && !problem) return [];
  const cost = ` ${formatTotalCost(rows)}`;
  const heading: TextSpan[] = [
    { text: "Tasks", tone: "text", bold: true },
    { text: cost + `/${SLASH_COMMAND_NAME}`.padStart(width - "Tasks".length - cost.length), tone: "muted" },
  ];
  if (problem)
    return [{ spans: heading }, { spans: [{ text: truncateToWidth(toSingleLine(problem), width), tone: "error" }] }];
  const summary = renderSummaryLines(rows, width);
  const availableHeight = Math.max(
    SIDEBAR_HEIGHT.minRows,
    Math.floor(screenHeight * SIDEBAR_HEIGHT.screenFraction) - summary.length,
  );
  const height = isLive ? availableHeight : Math.min(availableHeight, SIDEBAR_HEIGHT.idleRows);
  return [
    { spans: heading },
    ...summary,
    ...renderTreeLines(rows, { width, height, now: Date.now(), isCompact: true }),
  ];
}

/**
 * Renders the task counts by state for the badge next to the prompt. Only the most urgent count has a label, as in "? 1
 * waiting ● 3".
 */
export function renderBadgeLines(rows: TreeRow[]): ScreenLine[] {
  const workRows = getLeafWorkRows(rows);
  const counts = BADGE_STATES.map((state) => ({
    ...STATE_STYLES[state],
    count: workRows.filter((row) => row.state === state).length,
  }));
  const spans = counts
    .filter(({ count }) => count > 0)
    .map(
      ({ symbol, tone, label, count }, index): TextSpan => ({
        text: index === 0 ? `${symbol} ${count} ${label}` : ` ${symbol} ${count}`,
        tone,
      }),
    );
  return spans.length > 0 ? [{ spans }] : [];
}
