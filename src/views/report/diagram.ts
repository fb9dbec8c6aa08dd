// Draws steps as boxes from left to right, by dependency depth. A box reserves its row up to its last dependent, so
// that no arrow passes behind another box.

import { formatCount, toSingleLine, truncateMiddleToLine } from "../../base/text";
import { computeStepDepths, invertDependencyGraph } from "../../engine/dependency-graph";
import { joinWithDots, STATE_STYLES } from "../labels";
import { STATES_BY_URGENCY } from "../row-fitting";
import { truncateNamesDistinctly } from "../short-names";
import { getSiblingDependencies } from "./critical-path";
import { type Html, html } from "./html";
import { describeEntryKind, formatPreciseDuration } from "./labels";
import type { ReportEntry } from "./report-data";
import { sumSpanDurations } from "./timeline";

const [BOX_WIDTH, BOX_HEIGHT, COLUMN_PITCH, ROW_PITCH, MARGIN] = [172, 44, 208, 56, 3];
/** If more steps than this have the same dependencies and dependents, they share one box. */
const MAX_UNGROUPED_STEPS = 8;
const NAME_WIDTH = 16;
const MAX_ARROWS = 20_000;

interface DiagramBox {
  members: ReportEntry[];
  dependencies: Set<DiagramBox>;
  column: number;
  /** The column of the box's furthest dependent. */
  lastDependentColumn: number;
  row: number;
}

/** Renders `siblings` and their dependencies as an SVG diagram, with `criticalEntries` highlighted. */
export function renderStepDiagram(siblings: ReportEntry[], criticalEntries: ReadonlySet<ReportEntry>): Html {
  const boxes = buildBoxes(siblings);
  const arrowCount = boxes.reduce((sum, { dependencies }) => sum + dependencies.size, 0);
  if (arrowCount > MAX_ARROWS)
    return html`<p class="muted">${formatCount(arrowCount, "dependency", "dependencies")} are too many to draw.</p>`;
  const isCritical = ({ members }: DiagramBox): boolean => members.some((entry) => criticalEntries.has(entry));
  // The critical path gets the top row wherever that is free, so that it is visible in a tall graph.
  const rowCount = assignRows(boxes.toSorted((a, b) => a.column - b.column || +isCritical(b) - +isCritical(a)));
  const boxByEntry = new Map(boxes.flatMap((box) => box.members.map((entry) => [entry, box])));
  const path = [...new Set([...criticalEntries].flatMap((entry) => boxByEntry.get(entry) ?? []))];
  const names = truncateNamesDistinctly(
    siblings.map(({ title }) => toSingleLine(title)),
    NAME_WIDTH,
  );
  const previousOnPath = new Map(path.map((box, index) => [box, path[index - 1]]));
  const buildArrowPaths = (isOnCriticalPath: boolean): string =>
    boxes
      .flatMap((box) =>
        [...box.dependencies].flatMap((dependency) =>
          (previousOnPath.get(box) === dependency) === isOnCriticalPath ? buildArrowPath(dependency, box) : [],
        ),
      )
      .join("");
  const width = (boxes.at(-1)?.column ?? 0) * COLUMN_PITCH + BOX_WIDTH + 2 * MARGIN;
  const height = (rowCount - 1) * ROW_PITCH + BOX_HEIGHT + 2 * MARGIN;
  return html`<div class="diagram" tabindex="0" role="group" aria-label="The steps and what each waits for">
    <svg width="${width}" height="${height}" viewBox="${-MARGIN} ${-MARGIN} ${width} ${height}">
    <path class="arrow" d="${buildArrowPaths(false)}"/><path class="arrow critical" d="${buildArrowPaths(true)}"/>
    ${boxes.map((box) => renderBox(box, isCritical(box), names))}</svg></div>`;
}

/** Returns the boxes, ordered by column. */
function buildBoxes(siblings: ReportEntry[]): DiagramBox[] {
  const dependencies = getSiblingDependencies(siblings);
  const dependents = invertDependencyGraph(dependencies);
  const signatures = dependencies.map((stepDependencies, index) => `${stepDependencies}>${dependents[index]}`);
  const counts = new Map<string | undefined, number>();
  for (const key of signatures) counts.set(key, (counts.get(key) ?? 0) + 1);
  const keys = signatures.map((key, index) => ((counts.get(key) ?? 0) > MAX_UNGROUPED_STEPS ? key : `${index}`));
  const boxes = new Map<string | undefined, DiagramBox>();
  for (const [index, column] of computeStepDepths(dependencies)) {
    const box: DiagramBox = boxes.getOrInsertComputed(keys[index], () => ({
      members: [],
      dependencies: new Set(),
      column,
      lastDependentColumn: column,
      row: 0,
    }));
    box.members.push(...siblings.slice(index, index + 1));
    for (const dependency of (dependencies[index] ?? []).flatMap(
      (dependencyIndex) => boxes.get(keys[dependencyIndex]) ?? [],
    )) {
      box.dependencies.add(dependency);
      dependency.lastDependentColumn = Math.max(dependency.lastDependentColumn, column);
    }
  }
  return [...boxes.values()];
}

/** Sets each box's `row`, and returns the number of rows. */
function assignRows(boxes: DiagramBox[]): number {
  const firstFreeColumns: number[] = [];
  for (const box of boxes) {
    const isFree = (row: number): boolean => (firstFreeColumns[row] ?? 0) <= box.column;
    const alignedRows = [...box.dependencies].map(({ row }) => row).filter(isFree);
    const firstFreeRow = firstFreeColumns.findIndex((_, row) => isFree(row));
    box.row = alignedRows.sort((a, b) => a - b)[0] ?? (firstFreeRow < 0 ? firstFreeColumns.length : firstFreeRow);
    firstFreeColumns[box.row] = Math.max(box.lastDependentColumn, box.column + 1);
  }
  return firstFreeColumns.length;
}

function buildArrowPath(from: DiagramBox, to: DiagramBox): string {
  const [start, end] = [from.row * ROW_PITCH + BOX_HEIGHT / 2, to.row * ROW_PITCH + BOX_HEIGHT / 2];
  const tip = to.column * COLUMN_PITCH - 1;
  const bend = tip - (COLUMN_PITCH - BOX_WIDTH) + 1;
  const middle = bend + 16;
  const line = `M${from.column * COLUMN_PITCH + BOX_WIDTH} ${start}H${bend}C${middle} ${start} ${middle - 6} ${end} ${tip - 8} ${end}`;
  return `${line}H${tip}m-5 -4l5 4l-5 4`;
}

function renderBox({ members, column, row }: DiagramBox, isCritical: boolean, names: Map<string, string>): Html {
  const state =
    STATES_BY_URGENCY.find((candidateState) => members.some((entry) => entry.state === candidateState)) ?? "pending";
  const { symbol, tone, label } = STATE_STYLES[state];
  // A group's box links to one of the members whose state it shows.
  const [first, ...sameState] = members.filter((entry) => entry.state === state);
  if (!first) return html``;
  const isGroup = members.length > 1;
  const title = isGroup ? formatCount(members.length, "step") : toSingleLine(first.title);
  const statusText = state === "completed" ? formatPreciseDuration(sumSpanDurations(first.lane.spans)) : label;
  const detail = isGroup
    ? `${sameState.length + 1} ${label}: ${first.title}`
    : joinWithDots([toSingleLine(describeEntryKind(first), 12), statusText]);
  return html`<a href="#${first.anchor}"><svg class="box ${state}${isCritical && " critical"}" x="${column * COLUMN_PITCH}"
    y="${row * ROW_PITCH}" width="${BOX_WIDTH}" height="${BOX_HEIGHT}"><title>${title}: ${label}</title>
    <rect x="1" y="1" width="${BOX_WIDTH - 2}" height="${BOX_HEIGHT - 2}" rx="7"/>
    <text class="${tone}" x="10" y="19">${symbol}</text><text class="name" x="26" y="19">${isGroup ? title : names.get(title)}</text>
    <text class="muted small" x="26" y="35">${truncateMiddleToLine(detail, 24)}</text></svg></a>`;
}
