// Chooses which rows fit on screen: those that need attention come first, and the rest are shown as counts.
import { isRowActive, type RowState, type TreeRow } from "./job-tree";

/** From most to least in need of attention. */
export const STATES_BY_URGENCY: RowState[] = [
  "waiting",
  "retrying",
  "running",
  "failed",
  "interrupted",
  "queued",
  "pending",
  "blocked",
  "cancelled",
  "dropped",
  "tolerated",
  "completed",
  "skipped",
];

export type VisibleEntry = { depth: number } & ({ row: TreeRow } | { hidden: TreeRow[] });

interface FitOptions {
  height: number;
  getRowHeight(row: TreeRow): number;
  /** Whether the row's children stay hidden, even if they would fit. */
  isCollapsed(row: TreeRow): boolean;
}

interface RowNode {
  row: TreeRow;
  depth: number;
  parent?: RowNode;
}

/**
 * Returns the rows that fit in `options.height` lines, with hidden siblings grouped into one-line count entries. Jobs
 * are sorted by urgency, and steps keep file order.
 */
export function fitRowsToHeight(rows: TreeRow[], options: FitOptions): VisibleEntry[] {
  const roots = sortRowsByUrgency(rows);
  const visibleRows = selectVisibleRows(roots, options);
  const buildEntries = (siblings: TreeRow[], depth: number): VisibleEntry[] => {
    const hidden = siblings.filter((row) => !visibleRows.has(row));
    if (depth > 0 && hidden.length === siblings.length) return [];
    const entries = siblings.flatMap((row) =>
      visibleRows.has(row) ? [{ row, depth }, ...buildEntries(row.children, depth + 1)] : [],
    );
    return hidden.length > 0 ? [...entries, { hidden, depth }] : entries;
  };
  return buildEntries(roots, 0);
}

/**
 * Sorts job rows as waiting, running, queued, then ended (latest first). Active jobs otherwise keep their start order,
 * so that rows do not jump.
 */
export function sortRowsByUrgency(rows: TreeRow[]): TreeRow[] {
  const activeRows = rows.filter(isRowActive);
  const getSortRank = ({ state }: TreeRow): number => (state === "waiting" ? 0 : state === "queued" ? 2 : 1);
  const endedRows = rows.filter((row) => !isRowActive(row)).sort((a, b) => (b.endedAt ?? 0) - (a.endedAt ?? 0));
  return [...activeRows.sort((a, b) => getSortRank(a) - getSortRank(b)), ...endedRows];
}

function selectVisibleRows(roots: TreeRow[], { height, getRowHeight, isCollapsed }: FitOptions): Set<TreeRow> {
  const buildNodes = (rows: TreeRow[], depth: number, parent?: RowNode): RowNode[] =>
    rows.flatMap((row) => {
      const node = { row, depth, parent };
      return isCollapsed(row) ? node : [node, ...buildNodes(row.children, depth + 1, node)];
    });
  const nodes = buildNodes(roots, 0);
  if (nodes.reduce((sum, { row }) => sum + getRowHeight(row), 0) <= height) return new Set(nodes.map(({ row }) => row));
  const visibleRows = new Set<TreeRow>();
  const visibleChildCounts = new Map<RowNode | undefined, number>();
  // Showing the first child adds a count line for its siblings, and showing the last child removes that line.
  const getLineCost = ({ row, parent }: RowNode): number => {
    const visibleSiblingCount = visibleChildCounts.get(parent) ?? 0;
    const isLast = visibleSiblingCount + 1 === (parent?.row.children ?? roots).length;
    return getRowHeight(row) + Number(visibleSiblingCount === 0 && parent !== undefined) - Number(isLast);
  };
  let remainingLines = height - 1;
  for (const node of nodes.sort((a, b) => getUrgencyRank(a) - getUrgencyRank(b) || a.depth - b.depth)) {
    const path: RowNode[] = [];
    for (
      let ancestor: RowNode | undefined = node;
      ancestor && !visibleRows.has(ancestor.row);
      ancestor = ancestor.parent
    )
      path.push(ancestor);
    const cost = path.reduce((sum, pathNode) => sum + getLineCost(pathNode), 0);
    if (cost > remainingLines) break;
    remainingLines -= cost;
    for (const { row, parent } of path) {
      visibleRows.add(row);
      visibleChildCounts.set(parent, (visibleChildCounts.get(parent) ?? 0) + 1);
    }
  }
  return visibleRows;
}

/** All states from `queued` on rank equally, so that a run's top-level steps are shown before any step's items. */
function getUrgencyRank({ row }: RowNode): number {
  if (row.unansweredQuestion !== undefined) return STATES_BY_URGENCY.indexOf("waiting");
  return Math.min(STATES_BY_URGENCY.indexOf(row.state), STATES_BY_URGENCY.indexOf("queued"));
}
