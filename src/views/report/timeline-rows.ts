// The report's timeline: a row for each step, which expands to show its prompts, outputs and diffs.

import { formatCount, toSingleLine, truncateMiddleToLine } from "../../base/text";
import { joinWithDots, STATE_STYLES } from "../labels";
import { STATES_BY_URGENCY } from "../row-fitting";
import { type ReportViewModel, renderEntryDetails } from "./details";
import { type Html, type HtmlContent, html } from "./html";
import { listEntryIncidents } from "./incidents";
import {
  describeEntryKind,
  formatEntryDuration,
  formatPhaseDurations,
  formatPreciseDuration,
  formatReportCost,
  formatTokenTotal,
  PHASE_NAMES,
  renderStateSymbol,
} from "./labels";
import { flattenReportEntries, type ReportEntry, sumReportUsage } from "./report-data";
import { mergeSpans, sumSpanDurations, type TimelinePhase, type TimeSpan } from "./timeline";

/** A list with more rows than this, including descendants, is collapsed. */
const MAX_ROWS = 50;

/** Renders the timeline's legend, time axis and one expandable row for each entry. */
export function renderTimeline(viewModel: ReportViewModel): Html {
  const { entries, timeline, criticalEntries } = viewModel;
  const phases: TimelinePhase[] = ["work", "queue", "wait", "retry"];
  if (entries.some(({ children }) => children.length > 0)) phases.push("parts");
  const legend = phases.map((phase) => html`<li><i class="swatch ${phase}"></i>${PHASE_NAMES[phase]}</li>`);
  const isFree = !formatReportCost(sumReportUsage(entries.map(({ usage }) => usage)));
  return html`<ul class="legend">${legend}${criticalEntries.size > 0 && html`<li><i class="swatch critical"></i>critical path</li>`}
    ${timeline.resumes.length > 0 && html`<li><i class="swatch resume"></i>resumed</li>`}</ul>
    <div class="timeline${isFree && " free"}"><div class="row heading"><span class="title">${viewModel.job.run ? "Step" : "Task"}</span>
    <span class="bar axis"><span>0</span><span>${formatPreciseDuration(timeline.time / 2)}</span><span>${formatPreciseDuration(timeline.time)}</span></span>
    <span class="time">Time</span><span class="tokens">Tokens</span><span class="cost">Cost</span></div>
    ${renderRowList(entries, viewModel, 0)}</div>`;
}

function renderRowList(entries: ReportEntry[], viewModel: ReportViewModel, offset: number): HtmlContent {
  if (entries.length <= MAX_ROWS) {
    const isCrowded =
      entries.length > 1 &&
      entries.some(({ step }) => step?.parent !== undefined) &&
      flattenReportEntries(entries).length > MAX_ROWS;
    return entries.map((entry) => renderEntryRow(entry, viewModel, isCrowded));
  }
  const groupSize = entries.length > MAX_ROWS ** 2 ? MAX_ROWS ** 2 : MAX_ROWS;
  return Array.from({ length: Math.ceil(entries.length / groupSize) }, (_, index) => {
    const groupEntries = entries.slice(index * groupSize, (index + 1) * groupSize);
    const firstIndex = offset + index * groupSize;
    return renderRowGroup(
      `${firstIndex + 1}–${firstIndex + groupEntries.length}`,
      groupEntries,
      renderRowList(groupEntries, viewModel, firstIndex),
      viewModel,
    );
  });
}

function renderEntryRow(entry: ReportEntry, viewModel: ReportViewModel, collapsesChildren: boolean): Html {
  const { title, state, lane, children, step } = entry;
  const isCritical = viewModel.criticalEntries.has(entry);
  const isOpen =
    viewModel.expandedEntries.has(entry) &&
    (collapsesChildren || !children.some((child) => viewModel.expandedEntries.has(child)));
  const childRows = children.length > 0 && html`<div class="parts">${renderRowList(children, viewModel, 0)}</div>`;
  const tags = [
    state !== "completed" && renderTag(STATE_STYLES[state].tone, STATE_STYLES[state].label),
    renderIncidentTags([entry]),
  ];
  return html`<details class="entry"${(!step || isOpen) && html` open`}><summary class="row${isCritical && " critical"}">
    <span class="title">${renderStateSymbol(state)} <span class="name">${toSingleLine(title)}</span>
    <span class="muted nature">${describeEntryKind(entry)}</span> ${tags}</span>
    ${renderTimeBar(lane.spans, isCritical, viewModel)}${renderMetricCells([entry], formatEntryDuration(state, sumSpanDurations(lane.spans)))}</summary>
    ${renderEntryDetails(entry, viewModel)}${collapsesChildren && childRows}</details>${!collapsesChildren && childRows}`;
}

function renderRowGroup(label: string, entries: ReportEntry[], rows: HtmlContent, viewModel: ReportViewModel): Html {
  const counts = STATES_BY_URGENCY.map((state) => ({
    state,
    count: entries.filter((entry) => entry.state === state).length,
  }));
  const nonZeroCounts = counts.filter(({ count }) => count > 0);
  const tags = nonZeroCounts.map(
    ({ state, count }) =>
      state !== "completed" && renderTag(STATE_STYLES[state].tone, `${count} ${STATE_STYLES[state].label}`),
  );
  const spans = mergeSpans(entries.flatMap(({ lane }) => lane.spans));
  const activeSpans = mergeSpans(spans.flatMap((span) => (span.phase === "queue" ? [] : { ...span, phase: "parts" })));
  const isCritical = entries.some((entry) => viewModel.criticalEntries.has(entry));
  return html`<details class="fold"${entries.some((entry) => viewModel.expandedEntries.has(entry)) && html` open`}><summary class="row${isCritical && " critical"}">
    <span class="title">${renderStateSymbol(nonZeroCounts[0]?.state ?? "pending")} <span class="name">${label}</span>
    <span class="muted nature">${truncateMiddleToLine(entries[0]?.title ?? "", 30)}, …</span> ${tags}${renderIncidentTags(flattenReportEntries(entries))}</span>
    ${renderTimeBar(spans, isCritical, viewModel)}${renderMetricCells(entries, formatPreciseDuration(sumSpanDurations(activeSpans)))}</summary>
    <div class="parts">${rows}</div></details>`;
}

function renderTag(kind: string, text: string): Html {
  return html`<span class="tag ${kind}">${text}</span> `;
}

function renderIncidentTags(entries: ReportEntry[]): HtmlContent {
  const kinds = entries.flatMap(listEntryIncidents).map(({ kind }) => kind);
  const [retries = 0, fallbacks = 0] = ["retry", "fallback"].map(
    (kind) => kinds.filter((incidentKind) => incidentKind === kind).length,
  );
  return [
    retries > 0 && renderTag("retry", formatCount(retries, "retry", "retries")),
    fallbacks > 0 && renderTag("fallback", formatCount(fallbacks, "fallback")),
  ];
}

function renderMetricCells(entries: ReportEntry[], time: string): Html {
  const usage = sumReportUsage(entries.map((entry) => entry.usage));
  const hasBegun = entries.some(({ lane }) => lane.spans.length > 0);
  return html`<span class="time">${hasBegun && time}</span><span class="tokens">${formatTokenTotal(usage)}</span>
    <span class="cost">${formatReportCost(usage)}</span>`;
}

function renderTimeBar(spans: TimeSpan[], isCritical: boolean, { timeline }: ReportViewModel): Html {
  const totalMs = Math.max(1, timeline.time);
  const toPercent = (time: number): string => `${Number(((100 * time) / totalMs).toFixed(2))}%`;
  // A work span is always drawn, however short. Other spans below this length are only gaps between events.
  const minVisibleMs = totalMs / 250;
  const visible = spans.filter(({ phase, from, to }) => phase === "work" || to - from >= minVisibleMs);
  const rects = visible.map(({ phase, from, to }) => {
    const [y, height] = phase === "parts" ? [6, 4] : [2, 12];
    const geometry = html`x="${toPercent(Math.min(from, totalMs - minVisibleMs))}" width="${toPercent(Math.max(minVisibleMs, to - from))}"`;
    return html`<rect class="${phase}" ${geometry} y="${y}" height="${height}"><title>${formatPreciseDuration(to - from)} ${PHASE_NAMES[phase]}</title></rect>`;
  });
  const resumes = timeline.resumes.map(
    ({ time }) => html`<line class="resume" x1="${toPercent(time)}" x2="${toPercent(time)}" y1="-6" y2="22"/>`,
  );
  return html`<svg class="bar" height="16" role="img" aria-label="${joinWithDots([isCritical ? "on the critical path" : "", formatPhaseDurations(spans)])}">${rects}${resumes}</svg>`;
}
