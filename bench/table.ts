export interface Table {
  title: string;
  head: string[];
  rows: string[][];
  /** Whether the table is only printed, and omitted from docs/benchmarks.md. */
  isDetail?: boolean;
}

/** A benchmark section's tables and targets. */
export interface SectionResult {
  tables: Table[];
  targets: Target[];
}

export interface Target {
  description: string;
  goal: string;
  measuredValue: string;
  /** Undefined if the value or the limit was not measured. */
  isMet: boolean | undefined;
}

export function computeMedian(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/**
 * Formats `value` with two decimals below 10, one below 100 and none above, followed by `unit`. A non-finite value is a
 * dash.
 */
export function formatNumber(value: number, unit = ""): string {
  if (!Number.isFinite(value)) return "–";
  const digits = Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 10 ? 1 : 2;
  return `${value.toLocaleString("en-US", { maximumFractionDigits: digits })}${unit && ` ${unit}`}`;
}

/** Returns a target that is met if `value` is at most `limit`. `limitLabel` says how the limit was derived. */
export function createUpperBoundTarget(
  description: string,
  value: number,
  limit: number,
  unit: string,
  limitLabel = "",
): Target {
  const goal = limitLabel ? `${limitLabel}: ${formatNumber(limit, unit)}` : formatNumber(limit, unit);
  const isKnown = Number.isFinite(value) && Number.isFinite(limit);
  return {
    description,
    goal: `≤ ${goal}`,
    measuredValue: formatNumber(value, unit),
    isMet: isKnown ? value <= limit : undefined,
  };
}

export function createTargetTable(targets: Target[]): Table {
  const formatVerdict = (met?: boolean): string => (met === undefined ? "not measured" : met ? "met" : "**missed**");
  const rows = targets.map(({ description, goal, measuredValue, isMet }) => [
    description,
    goal,
    measuredValue,
    formatVerdict(isMet),
  ]);
  return { title: "Targets", head: ["", "Target", "Measured", ""], rows };
}

export function renderMarkdownTable({ title, head, rows }: Table): string {
  const formatRow = (cells: string[]): string => `| ${cells.join(" | ")} |`;
  return [`### ${title}`, "", formatRow(head), formatRow(head.map(() => "---")), ...rows.map(formatRow)].join("\n");
}
