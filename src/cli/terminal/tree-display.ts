// Displays the job tree: redrawn in place on a terminal, or as one line per change in a file or a pipe.
import { styleText } from "node:util";
import { toSingleLine } from "../../base/text";
import type { Job } from "../../engine/job";
import type { ScreenLine, TextTone } from "../../hosts/screen";
import { buildJobTree, isRowActive, type TreeRow } from "../../views/job-tree";
import {
  formatCostWithCache,
  formatRowElapsedTime,
  formatRowStatus,
  formatTotalCost,
  joinWithDots,
  STATE_STYLES,
} from "../../views/labels";
import { getDisplayWidth, joinSpanText, renderSummaryLines, renderTreeLines } from "../../views/tree-lines";

export interface TerminalOutput {
  write(text: string): unknown;
  isTTY?: boolean;
  columns?: number;
  rows?: number;
  hasColors?(): boolean;
  once?(event: "error", listener: () => void): unknown;
}

const COLOR_BY_TONE = { muted: "dim", active: "cyan", success: "green", warning: "yellow", error: "red" } as const;
const NON_TTY_WIDTH = 160;
/** In a log, an activity gets a line once it has lasted this long. */
const MIN_LOGGED_ACTIVITY_MS = 10_000;

/** Formats the complete tree of `jobs` and its summary, using the width and color support of `output`. */
export function formatJobTree(jobs: Job[], output: TerminalOutput): string {
  return renderLines(layoutTreeLines(jobs, output, Infinity), output);
}

export interface TreeDisplay {
  show(jobs: Job[]): void;
  /** Erases the tree, so that other text can be printed. The next `show` draws it again. */
  clear(): void;
}

/**
 * Creates a live display of jobs on `output`. It redraws in place on a terminal, and otherwise appends one line per
 * status change.
 */
export function createTreeDisplay(output: TerminalOutput): TreeDisplay {
  return output.isTTY && process.env.TERM !== "dumb" ? createRedrawingDisplay(output) : createAppendingDisplay(output);
}

function createRedrawingDisplay(output: TerminalOutput): TreeDisplay {
  let drawnLines: ScreenLine[] = [];
  const getEraseSequence = (): string => {
    // If the terminal was narrowed, it has wrapped the drawn lines.
    const heights = drawnLines.map(
      ({ spans }) => Math.ceil(getDisplayWidth(joinSpanText(spans)) / (output.columns || Infinity)) || 1,
    );
    return drawnLines.length > 0 ? `\r\x1b[${heights.reduce((a, b) => a + b)}A\x1b[J` : "";
  };
  const drawLines = (lines: ScreenLine[]): void => {
    if (renderLines(lines, output) !== renderLines(drawnLines, output))
      output.write(getEraseSequence() + renderLines(lines, output));
    drawnLines = lines;
  };
  return {
    show: (jobs) => drawLines(layoutTreeLines(jobs, output, (output.rows || 24) - 2)),
    clear: () => drawLines([]),
  };
}

function createAppendingDisplay(output: TerminalOutput): TreeDisplay {
  const printedStatuses = new Map<string, string>();
  const activityStartTimes = new Map<string, number>();
  const printLongActivity = (row: TreeRow, path: string[]): void => {
    if (!row.detail || (row.state !== "running" && row.state !== "queued")) return;
    // A changed count does not make it another activity.
    const key = `${row.key} ${row.detail.replace(/[\d,]+/g, "")}`;
    if (Date.now() - activityStartTimes.getOrInsert(key, Date.now()) < MIN_LOGGED_ACTIVITY_MS) return;
    activityStartTimes.set(key, Infinity);
    output.write(`${row.id ?? row.job} ${path.join(" > ")}: ${formatRowStatus(row)}\n`);
  };
  const printRowChanges = (row: TreeRow, ancestorTitles: string[]): void => {
    const path = [...ancestorTitles, toSingleLine(row.title)];
    const hasNoOwnStatus =
      row.state === "pending" || row.state === "queued" || (isRowActive(row) && row.children.length > 0);
    const status =
      row.state === "running" || (hasNoOwnStatus && !row.waitsFor)
        ? STATE_STYLES.running.label
        : formatRowStatus(withShortCause(row));
    const hasChanged = row.state !== "pending" && row.state !== "queued" && printedStatuses.get(row.key) !== status;
    const metrics = isRowActive(row) ? [] : [formatRowElapsedTime(row, Date.now()), formatCostWithCache(row.usage)];
    const attributes = toSingleLine(joinWithDots([row.agent, row.model, ...metrics]), 200);
    const line = `${row.id ?? row.job} ${path.join(" > ")}${attributes && ` (${attributes})`}: ${status}\n`;
    if (hasChanged) printedStatuses.set(row.key, status);
    if (hasChanged && isRowActive(row)) output.write(line);
    printLongActivity(row, path);
    for (const child of row.children) printRowChanges(child, path);
    if (hasChanged && !isRowActive(row)) output.write(line);
  };
  return {
    show(jobs) {
      for (const row of buildJobTree(jobs)) printRowChanges(row, []);
    },
    clear() {},
  };
}

/**
 * Reduces a failure's cause to its first line, on the failed leaf row only. The summary that follows has the full
 * cause.
 */
function withShortCause(row: TreeRow): TreeRow {
  if (row.state !== "failed" && row.state !== "tolerated") return row;
  const hasFailedChild = row.children.some(({ state }) => state === "failed");
  return { ...row, detail: hasFailedChild ? undefined : row.detail?.split("\n")[0] };
}

function layoutTreeLines(jobs: Job[], output: TerminalOutput, height: number): ScreenLine[] {
  const rows = buildJobTree(jobs);
  // Some terminals wrap a line that fills the last column.
  const width = output.columns ? output.columns - 1 : NON_TTY_WIDTH;
  const summary = renderSummaryLines(rows, width, formatTotalCost(rows));
  return [...renderTreeLines(rows, { width, height: height - summary.length, now: Date.now() }), ...summary];
}

function renderLines(lines: ScreenLine[], output: TerminalOutput): string {
  const hasColors = output.hasColors?.() ?? false;
  const colorizeText = (text: string, tone: TextTone): string =>
    hasColors && tone !== "text" ? styleText(COLOR_BY_TONE[tone], text, { validateStream: false }) : text;
  const renderedLines = lines.map(({ spans }) => spans.map(({ text, tone }) => colorizeText(text, tone)).join(""));
  return renderedLines.map((line) => `${line.trimEnd()}\n`).join("");
}
