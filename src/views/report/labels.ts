// Labels and small fragments that several parts of the report share.
import { STEP_AGENT } from "../../agents/built-ins";
import { formatCount, formatDuration } from "../../base/text";
import { getChildKind } from "../../engine/run-view";
import type { Task } from "../../engine/task";
import { formatCachedPercent, formatCost, type Usage } from "../../engine/usage";
import { joinWithDots, STATE_STYLES } from "../labels";
import { type Html, html } from "./html";
import type { ReportEntry, ReportUsage } from "./report-data";
import { sumSpanDurations, type TimelinePhase, type TimeSpan } from "./timeline";

export const PHASE_NAMES: Record<TimelinePhase, string> = {
  work: "working",
  queue: "queued",
  wait: "waiting for a person or file",
  retry: "waiting to retry",
  parts: "in its items, rounds or steps",
};

/** Formats a duration, using milliseconds if it is under one second. */
export function formatPreciseDuration(durationMs: number): string {
  return durationMs < 1000 ? `${Math.round(durationMs)}ms` : formatDuration(durationMs);
}

/**
 * Formats a duration. For an interrupted entry it is shown as a lower bound, because a killed process records no end
 * time.
 */
export function formatEntryDuration(state: ReportEntry["state"], durationMs: number): string {
  if (state !== "interrupted") return formatPreciseDuration(durationMs);
  return durationMs < 1000 ? "unknown" : `${formatPreciseDuration(durationMs)}+`;
}

export function formatUtcDateTime(timestamp: number): string {
  return `${new Date(timestamp).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/**
 * Formats the sum of input and output tokens, adding "unknown" if a model reported none. Returns "" if no model ran.
 */
export function formatTokenTotal({ input, output, hasUnknownTokens }: ReportUsage): string {
  const knownTotal = input + output > 0 && (input + output).toLocaleString("en-US");
  return [knownTotal, hasUnknownTokens && "unknown"].filter(Boolean).join(" + ");
}

/** Formats the cost in dollars. Returns "" if no model ran. */
export function formatReportCost(usage: ReportUsage): string {
  return usage.cost > 0 || usage.unpriced || formatTokenTotal(usage) ? formatCost(usage) : "";
}

/** Formats token counts as, for example, "1,000 in (82% from the cache), 200 out". Returns "" if there are none. */
export function formatTokenBreakdown(usage: Usage): string {
  const { input, output } = usage;
  if (input + output === 0) return "";
  const cached = usage.cached ? ` (${formatCachedPercent(usage)} from the cache)` : "";
  return `${input.toLocaleString("en-US")} in${cached}, ${output.toLocaleString("en-US")} out`;
}

/** Formats the token breakdown and the cost on one line. */
export function formatUsageSummary(usage: ReportUsage): string {
  const [tokens, price] = [formatTokenBreakdown(usage), formatReportCost(usage)];
  return joinWithDots([tokens && `tokens ${tokens}`, price && `cost ${price}`]);
}

/** Formats the time in each phase, such as "5s working, 2s queued". Negligible waits are omitted. */
export function formatPhaseDurations(spans: TimeSpan[]): string {
  const phases: TimelinePhase[] = ["work", "queue", "wait", "retry"];
  const totalMs = sumSpanDurations(spans) + sumSpanDurations(spans, "queue");
  return phases
    .filter((phase) => sumSpanDurations(spans, phase) > (phase === "work" ? 0 : totalMs / 200))
    .map((phase) => `${formatPreciseDuration(sumSpanDurations(spans, phase))} ${PHASE_NAMES[phase]}`)
    .join(", ");
}

export function renderStateSymbol(state: ReportEntry["state"]): Html {
  const { symbol, tone, label } = STATE_STYLES[state];
  return html`<span class="mark ${tone}" role="img" aria-label="${label}" title="${label}">${symbol}</span>`;
}

/** Returns the entry's tasks that are attempts at its step, excluding approvals and hooks. */
export function getAttemptTasks({ step, tasks }: ReportEntry): Task[] {
  const ids = new Set(step?.attempts.map(({ task }) => task));
  return step ? tasks.filter(({ id }) => ids.has(id)) : tasks;
}

/**
 * Returns a short label for an entry: its number of children, such as "3 items", or else the agent, model or step kind
 * that ran it.
 */
export function describeEntryKind(entry: ReportEntry): string {
  const { key, children, step } = entry;
  const [firstChild] = children;
  if (firstChild) return formatCount(children.length, getChildKind(key, firstChild.key));
  const { agent = step?.kind ?? "", model } = getAttemptTasks(entry).at(-1) ?? {};
  return agent === STEP_AGENT ? (model?.replace(/.*\//, "") ?? "agent") : agent;
}
