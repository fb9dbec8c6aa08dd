// Renders the job tree as lines of a given width. Each view maps the tones to its own colours.
import measure from "fast-string-truncated-width";
import { toSingleLine } from "../base/text";
import { formatCacheLabel } from "../engine/usage";
import type { ScreenLine, TextSpan } from "../hosts/screen";
import { getLeafWorkRows, hasFailedRow, hasLandingStatus, isRowActive, type TreeRow } from "./job-tree";
import {
  countRowsByState,
  formatCostCell,
  formatElapsedTime,
  formatRowElapsedTime,
  formatRowProgress,
  formatRowStatus,
  formatShortCost,
  joinWithDots,
  STATE_STYLES,
} from "./labels";
import { fitRowsToHeight, type VisibleEntry } from "./row-fitting";
import { truncateNamesDistinctly } from "./short-names";

export interface TreeViewport {
  width: number;
  /** Infinity shows every row. */
  height: number;
  now: number;
  /** Hides the children of a completed row, unless one of them failed or has changes that did not merge. */
  isCompact?: boolean;
}

/** The minimum widths at which the agent and model, the cached share and the status appear on the title's line. */
const MIN_WIDTH = { agentAndModel: 72, cache: 100, status: 120 };
const MAX_COLUMN_WIDTH = { title: 44, agent: 18, model: 28 };
const MIN_TITLE_WIDTH = 14;
const INDENT_WIDTH = 2;
const MAX_OUTPUT_LINES = 3;
const GRAPHEME_SEGMENTER = new Intl.Segmenter();
/** Three lines for the agent's row, plus its share of the other rows. */
const LINES_PER_AGENT = 5;

/** Renders `rows` as styled lines that fit the viewport. Rows that do not fit are replaced with counts. */
export function renderTreeLines(rows: TreeRow[], viewport: TreeViewport): ScreenLine[] {
  const { width, height, now, isCompact } = viewport;
  const isCrowded = getLeafWorkRows(rows).filter(({ state }) => state === "running").length * LINES_PER_AGENT > height;
  const entries = fitRowsToHeight(rows, {
    height,
    getRowHeight: (row) => 1 + renderDetailLines(row, viewport, isCrowded).length,
    isCollapsed: (row) =>
      Boolean(isCompact) && row.state === "completed" && !hasFailedRow(row) && !hasLandingStatus(row),
  });
  const formatColumns =
    width >= MIN_WIDTH.agentAndModel
      ? createColumnFormatter(entries, width, now)
      : (row: TreeRow): string => formatCompactColumns(row, now);
  const longestTitleWidth = entries.reduce((maxWidth, entry) => Math.max(maxWidth, getTitleWidth(entry)), 0);
  const preferredTitleWidth =
    width >= MIN_WIDTH.status
      ? Math.min(longestTitleWidth, MAX_COLUMN_WIDTH.title)
      : width >= MIN_WIDTH.agentAndModel
        ? longestTitleWidth
        : width;
  const truncateTitle = createTitleTruncator(entries);
  return entries.flatMap((entry): ScreenLine[] => {
    const indent = " ".repeat(entry.depth * INDENT_WIDTH);
    if ("hidden" in entry) {
      const counts = countRowsByState(entry.hidden).map(({ text }) => text);
      const fitsWidth = getDisplayWidth(`${indent}+ ${counts.join(", ")}`) <= width;
      const text = fitsWidth ? counts.join(", ") : `${getLeafWorkRows(entry.hidden).length} more: ${counts.join(", ")}`;
      return [{ spans: clipSpans([createMutedSpan(`${indent}+ ${text}`)], width) }];
    }
    const { row } = entry;
    const columns = formatColumns(row);
    const title = renderTitle(
      row,
      indent,
      Math.max(MIN_TITLE_WIDTH, Math.min(width - getDisplayWidth(columns), preferredTitleWidth)),
      truncateTitle,
    );
    const status = width >= MIN_WIDTH.status && hasStatus(row) ? [createMutedSpan("  "), renderStatus(row, now)] : [];
    const detailLines = renderDetailLines(row, viewport, isCrowded).map((detailLine) => [
      createMutedSpan(`${indent}  `),
      detailLine,
    ]);
    return [[...title, createMutedSpan(columns), ...status], ...detailLines].map((spans) => ({
      spans: clipSpans(spans, width),
      row: row.key,
    }));
  });
}

/** Renders the row counts by state, followed by `trailingText`, wrapped to `width`. */
export function renderSummaryLines(rows: TreeRow[], width: number, trailingText = ""): ScreenLine[] {
  const counts = countRowsByState(rows).map(({ text, state }): TextSpan => ({ text, tone: STATE_STYLES[state].tone }));
  const lines: TextSpan[][] = [];
  for (const span of [...counts, createMutedSpan(trailingText)].filter(({ text }) => text)) {
    const line = lines.at(-1);
    if (line && getDisplayWidth(joinWithDots([joinSpanText(line), span.text])) <= width)
      line.push(createMutedSpan(" · "), span);
    else lines.push([span]);
  }
  return lines.map((spans) => ({ spans: clipSpans(spans, width) }));
}

export function joinSpanText(spans: TextSpan[]): string {
  return spans.map(({ text }) => text).join("");
}

/** Returns the number of terminal columns that `text` occupies. */
export function getDisplayWidth(text: string): number {
  return measure(text).width;
}

function getTitleWidth(entry: VisibleEntry): number {
  return "row" in entry
    ? entry.depth * INDENT_WIDTH + getDisplayWidth(`● ${toSingleLine(entry.row.title)} ${formatRowProgress(entry.row)}`)
    : 0;
}

type TitleTruncator = (title: string, width: number) => string;

/** Returns a function that truncates a title so that it stays distinguishable from the other visible titles. */
function createTitleTruncator(entries: VisibleEntry[]): TitleTruncator {
  const titles = entries.flatMap((entry) => ("row" in entry ? toSingleLine(entry.row.title) : []));
  const truncatedByWidth = new Map<number, Map<string, string>>();
  return (title, width) => {
    if (getDisplayWidth(title) <= width) return title;
    const truncatedTitles = truncatedByWidth.getOrInsertComputed(width, () => truncateNamesDistinctly(titles, width));
    return truncatedTitles.get(title) ?? title;
  };
}

function renderTitle(row: TreeRow, indent: string, width: number, truncateTitle: TitleTruncator): TextSpan[] {
  const { symbol, tone } = STATE_STYLES[row.state];
  const progress = formatRowProgress(row) && ` ${formatRowProgress(row)}`;
  const remainingWidth = width - indent.length - 2 - progress.length;
  const title = truncateTitle(toSingleLine(row.title), Math.max(1, remainingWidth));
  return [
    { text: `${indent}${symbol} `, tone },
    { text: title, tone: isRowActive(row) && row.state !== "queued" ? "text" : "muted" },
    createMutedSpan(progress + " ".repeat(Math.max(0, remainingWidth - getDisplayWidth(title)))),
  ];
}

/**
 * Returns a function that formats a row's agent, model, time and cost as aligned columns. A run shows its id in the
 * agent column.
 */
function createColumnFormatter(entries: VisibleEntry[], width: number, now: number): (row: TreeRow) => string {
  const getCells = (row: TreeRow): string[] => [
    row.kind === "run" ? row.job : truncateToWidth(toSingleLine(row.agent ?? ""), MAX_COLUMN_WIDTH.agent),
    truncateToWidth(toSingleLine(formatModelName(row, width)), MAX_COLUMN_WIDTH.model),
    getStateLabelInsteadOfTime(row) ?? formatRowElapsedTime(row, now),
    formatCostCell(row.usage),
    width >= MIN_WIDTH.cache ? formatCacheLabel(row.usage) : "",
  ];
  const widths = entries
    .flatMap((entry) => ("row" in entry ? [getCells(entry.row)] : []))
    .reduce<number[]>(
      (maxWidths, cells) => cells.map((text, column) => Math.max(maxWidths[column] ?? 0, getDisplayWidth(text))),
      [],
    );
  const padCell = (text: string, column: number): string => {
    const padding = " ".repeat((widths[column] ?? 0) - getDisplayWidth(text));
    return text + padding && `  ${column < 2 ? text + padding : padding + text}`;
  };
  return (row) => getCells(row).map(padCell).join("");
}

function formatCompactColumns(row: TreeRow, now: number): string {
  const columns =
    getStateLabelInsteadOfTime(row) ?? `${formatRowElapsedTime(row, now)} ${formatShortCost(row.usage)}`.trim();
  return columns && ` ${columns}`;
}

/** Returns the state's label for the states in which an elapsed time is not informative. */
function getStateLabelInsteadOfTime({ state }: TreeRow): string | undefined {
  return ["queued", "skipped", "blocked", "cancelled", "dropped", "tolerated"].includes(state)
    ? STATE_STYLES[state].label
    : undefined;
}

/** Renders the lines below a row's title: whatever did not fit next to it, and the last output of a running command. */
function renderDetailLines(row: TreeRow, viewport: TreeViewport, isCrowded: boolean): TextSpan[] {
  const outputLines = row.command?.text?.split("\n") ?? [];
  const visibleLines = isCrowded
    ? []
    : outputLines.slice(viewport.width < MIN_WIDTH.agentAndModel ? -1 : -MAX_OUTPUT_LINES);
  return [
    ...renderOverflowLines(row, viewport, isCrowded),
    ...visibleLines.map((line) => createMutedSpan(`│ ${toSingleLine(line, viewport.width)}`)),
  ];
}

function renderOverflowLines(row: TreeRow, { width, now }: TreeViewport, isCrowded: boolean): TextSpan[] {
  if (width >= MIN_WIDTH.status || !hasStatus(row)) return [];
  const agentAndModel =
    width < MIN_WIDTH.agentAndModel &&
    isRowActive(row) &&
    row.model &&
    joinWithDots([row.agent, formatModelName(row, width)]);
  if (!agentAndModel) return [renderStatus(row, now)];
  if (isCrowded && row.state === "running")
    return [createMutedSpan(toSingleLine(row.detail ? joinWithDots([row.agent, row.detail]) : agentAndModel))];
  return [createMutedSpan(toSingleLine(agentAndModel)), renderStatus(row, now)];
}

/** A running agent always has a status, so that rows do not move as tool calls start and end. */
function hasStatus(row: TreeRow): boolean {
  if (row.waitsFor || row.unansweredQuestion !== undefined || row.state === "retrying") return true;
  if (row.state === "running") return row.model !== undefined || row.detail !== undefined;
  if (row.state === "queued") return row.detail !== undefined;
  if (row.state === "completed") return row.landing !== undefined;
  return (row.state === "failed" || row.state === "interrupted") && row.detail !== undefined;
}

function renderStatus(row: TreeRow, now: number): TextSpan {
  // A check starts after the agent's work, so it shows its own elapsed time.
  const commandDelayMs = (row.command?.since ?? 0) - (row.startedAt ?? 0);
  const time =
    row.command && commandDelayMs >= 1000 ? `${formatElapsedTime(Math.max(0, now - row.command.since))} · ` : "";
  return { text: time + formatRowStatus(row), tone: row.state === "running" ? "muted" : STATE_STYLES[row.state].tone };
}

function formatModelName({ model = "" }: TreeRow, width: number): string {
  return width >= MIN_WIDTH.status ? model : model.slice(model.lastIndexOf("/") + 1);
}

function clipSpans(spans: TextSpan[], width: number): TextSpan[] {
  let remainingWidth = width;
  return spans.flatMap((span) => {
    const text = remainingWidth > 0 ? truncateToWidth(span.text, remainingWidth) : "";
    remainingWidth -= getDisplayWidth(span.text);
    return text ? { ...span, text } : [];
  });
}

/** Truncates `text` to `maxWidth` terminal columns, ending with "…" if it is too wide. */
export function truncateToWidth(text: string, maxWidth: number): string {
  if (getDisplayWidth(text) <= maxWidth) return text;
  // The library's own truncation can split a grapheme.
  let remainingWidth = maxWidth - 1;
  for (const { segment, index } of GRAPHEME_SEGMENTER.segment(text)) {
    remainingWidth -= getDisplayWidth(segment);
    if (remainingWidth < 0) return `${text.slice(0, index)}…`;
  }
  return text;
}

function createMutedSpan(text: string): TextSpan {
  return { text, tone: "muted" };
}
