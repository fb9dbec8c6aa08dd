// The labels for a row, shared by every view.

import { formatDuration, truncateMiddleToLine } from "../base/text";
import { addUsage, formatCacheLabel, formatCost, type Usage, ZERO_USAGE } from "../engine/usage";
import type { TextTone } from "../hosts/screen";
import { getLeafWorkRows, isRowActive, type RowState, type TreeRow } from "./job-tree";
import { STATES_BY_URGENCY } from "./row-fitting";

/** Each state has its own symbol, so that no state is distinguished by colour alone. */
export const STATE_STYLES: Record<RowState, { symbol: string; tone: TextTone; label: string }> = {
  waiting: { symbol: "?", tone: "warning", label: "waiting" },
  retrying: { symbol: "↻", tone: "warning", label: "retrying" },
  running: { symbol: "●", tone: "active", label: "running" },
  failed: { symbol: "✗", tone: "error", label: "failed" },
  interrupted: { symbol: "!", tone: "warning", label: "interrupted" },
  queued: { symbol: "○", tone: "muted", label: "queued" },
  pending: { symbol: "·", tone: "muted", label: "not started" },
  blocked: { symbol: "×", tone: "muted", label: "blocked" },
  cancelled: { symbol: "⊘", tone: "muted", label: "cancelled" },
  dropped: { symbol: "⊘", tone: "muted", label: "dropped" },
  tolerated: { symbol: "◦", tone: "muted", label: "did not pass" },
  completed: { symbol: "✓", tone: "success", label: "done" },
  skipped: { symbol: "–", tone: "muted", label: "skipped" },
};

const WAIT_PREFIXES = { permission: "allow?", question: "asks:", approval: "approve?", conversation: "your turn:" };
const MAX_DETAIL_LENGTH = 300;

/** Returns a row's status text: its current activity, its pending question, or how it ended. */
export function formatRowStatus(row: TreeRow): string {
  const { label } = STATE_STYLES[row.state];
  const detail = truncateMiddleToLine(row.unansweredQuestion ?? row.detail ?? "", MAX_DETAIL_LENGTH);
  if (row.waitsFor) return `${WAIT_PREFIXES[row.waitsFor]} ${detail}`;
  if (row.unansweredQuestion !== undefined) return `${WAIT_PREFIXES.approval} ${detail}`;
  if (!detail) return row.landing && !isRowActive(row) ? `${label}, ${row.landing}` : label;
  return row.state === "running" ? detail : `${label}: ${detail}`;
}

/** Formats how long a row has been running, or ran. Returns "" if it has not started. */
export function formatRowElapsedTime(row: TreeRow, now: number): string {
  if (row.startedAt === undefined) return "";
  const durationMs = Math.max(0, (isRowActive(row) ? now : (row.endedAt ?? row.startedAt)) - row.startedAt);
  // A killed process records no end time, so the journal gives only a lower bound.
  if (row.state === "interrupted") return durationMs < 1000 ? "" : `${formatElapsedTime(durationMs)}+`;
  return formatElapsedTime(durationMs);
}

/** Formats a duration for a live display. Short durations use whole seconds, because tenths would flicker. */
export function formatElapsedTime(durationMs: number): string {
  return durationMs < 10_000 ? `${Math.floor(durationMs / 1000)}s` : formatDuration(durationMs);
}

/** Formats a cost for a table cell, with "?" for calls without a known price. Returns "" if there was no usage. */
export function formatCostCell(usage: Usage): string {
  if (usage.unpriced) return usage.cost > 0 ? `${formatCost({ ...usage, unpriced: undefined })}+?` : "$?";
  return usage.input + usage.output + usage.cost > 0 ? formatCost(usage) : "";
}

/** Formats the summed cost and cached share of `rows`, such as "$0.25 · 82% cached". */
export function formatTotalCost(rows: TreeRow[]): string {
  return formatCostWithCache(rows.map(({ usage }) => usage).reduce(addUsage, ZERO_USAGE));
}

/** Formats the cost and the cached share, such as "$0.25 · 82% cached". */
export function formatCostWithCache(usage: Usage): string {
  return joinWithDots([formatCostCell(usage), formatCacheLabel(usage)]);
}

/** Formats a cost in whole cents, for narrow views. */
export function formatShortCost(usage: Usage): string {
  return formatCostCell(usage).replace(/\$0\.\d{4}/, usage.cost < 0.005 ? "<$$0.01" : `$$${usage.cost.toFixed(2)}`);
}

/** Formats finished and total child steps, such as "3/5". Returns "" for a row without child steps. */
export function formatRowProgress({ children }: TreeRow): string {
  const steps = children.filter(({ kind, state }) => kind === "step" && state !== "dropped");
  const finishedSteps = steps.filter(({ state }) => ["completed", "skipped", "tolerated"].includes(state));
  return steps.length > 0 ? `${finishedSteps.length}/${steps.length}` : "";
}

/** Returns a label such as "2 running" for each state among the leaf rows, most urgent first. */
export function countRowsByState(rows: TreeRow[]): { text: string; state: RowState }[] {
  const leafRows = getLeafWorkRows(rows);
  return STATES_BY_URGENCY.flatMap((state) => {
    const count = leafRows.filter((row) => row.state === state).length;
    return count > 0 ? { text: `${count} ${STATE_STYLES[state].label}`, state } : [];
  });
}

/** Joins the non-empty `parts` with " · ". */
export function joinWithDots(parts: (string | undefined)[]): string {
  return parts.filter(Boolean).join(" · ");
}
