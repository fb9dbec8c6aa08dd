// A report is one HTML page with no scripts and no network requests.
import { createHash } from "node:crypto";
import { formatCount, toSingleLine, truncateMiddleToLine } from "../../base/text";
import { collectStepFailures, isExplainedByStepFailures } from "../../engine/failures";
import { getJobState } from "../../engine/job";
import type { Output } from "../../engine/output";
import { findLastTaskInRunWorktree } from "../../engine/worktree-changes";
import { formatChangeLines } from "../../jobs/change-text";
import { getOutputByteCount } from "../../store/outputs";
import { joinWithDots, STATE_STYLES } from "../labels";
import { findCriticalPath } from "./critical-path";
import { DIFF_LABELS, getSeparateStepResult, type ReportViewModel, renderCause, renderEntryLinks } from "./details";
import { renderStepDiagram } from "./diagram";
import { renderFailureSummary } from "./failures";
import { type Html, type HtmlContent, html } from "./html";
import { listEntryIncidents, type ReportIncident } from "./incidents";
import {
  formatEntryDuration,
  formatPhaseDurations,
  formatPreciseDuration,
  formatReportCost,
  formatTokenBreakdown,
  formatTokenTotal,
  formatUtcDateTime,
  renderStateSymbol,
} from "./labels";
import css from "./report.css" with { type: "text" };
import {
  flattenReportEntries,
  getTaskReportUsage,
  type ReportData,
  type ReportEntry,
  sumReportUsage,
} from "./report-data";
import { computeMaxTextLength, renderDiffBlock, renderOutputBlock } from "./text-blocks";
import { sumSpanDurations } from "./timeline";
import { renderTimeline } from "./timeline-rows";

const MAX_VISIBLE_INCIDENTS = 8;
const MAX_PATH_LINKS = 12;
const MAX_EXPANDED_ROWS = 20;
const MAX_INCIDENT_LENGTH = 400;

/** Renders a job's report as a self-contained HTML document. */
export function renderReportPage(reportData: ReportData): string {
  const viewModel = buildViewModel(reportData);
  // Collapse to one line, because a browser normalizes line endings before it checks the CSP hash.
  const style = css.replace(/\s+/g, " ");
  const hash = createHash("sha256").update(style).digest("base64");
  const policy = `default-src 'none'; style-src 'sha256-${hash}'; base-uri 'none'; form-action 'none'`;
  return html`<!doctype html><html lang="en"><head><meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="${policy}">
    <meta name="viewport" content="width=device-width, initial-scale=1"><meta name="referrer" content="no-referrer">
    <title>${toSingleLine(reportData.job.title)} · ${reportData.job.id}</title><style>${{ markup: style }}</style></head>
    <body><main>${renderHeader(viewModel)}${renderSections(viewModel)}</main></body></html>`.markup;
}

function buildViewModel(reportData: ReportData): ReportViewModel {
  const { job, entries, patches } = reportData;
  const allEntries = flattenReportEntries(entries);
  const byKey = new Map(allEntries.map((entry) => [entry.key, entry]));
  const outputs = [
    ...[...job.tasks.values()].flatMap(({ prompt, storedPrompt, outcome, commands }) => [
      { text: prompt, stored: storedPrompt },
      ...(outcome ? [outcome] : []),
      ...commands.map(({ printed }) => printed),
    ]),
    ...allEntries.flatMap((entry) => getSeparateStepResult(entry) ?? []),
    ...[...patches.values()].map((text) => ({ text })),
  ];
  // Older browsers do not expand a `<details>` element for a link into it, so the rows that lead to a failure start
  // expanded.
  const failurePathViews = collectStepFailures(job)
    .slice(0, MAX_EXPANDED_ROWS)
    .flatMap(({ path }) => path);
  return {
    ...reportData,
    criticalEntries: new Set(job.run ? findCriticalPath(entries) : []),
    byKey,
    expandedEntries: new Set(failurePathViews.flatMap(({ step }) => byKey.get(step.key) ?? [])),
    maxTextLength: computeMaxTextLength(outputs.map(getOutputByteCount)),
  };
}

function renderHeader(viewModel: ReportViewModel): Html {
  const { job, entries, timeline, now } = viewModel;
  const isCauseShownBelow = isExplainedByStepFailures(job) || (!job.run && entries.length > 0);
  const state = getJobState(job);
  const runFailure = html`<section class="failure"><h2>The run failed</h2><pre tabindex="0">${job.outcome?.cause}</pre></section>`;
  const fatalFailures = collectStepFailures(job).filter(({ path }) => !path.some(({ step }) => step.mayFail));
  const usage = sumReportUsage([...job.tasks.values()].map(getTaskReportUsage));
  const leafEntries = flattenReportEntries(entries).filter(({ children }) => children.length === 0);
  const countInState = (targetState: ReportEntry["state"]): number =>
    leafEntries.filter((entry) => entry.state === targetState).length;
  const otherStates = [...new Set(leafEntries.map((entry) => entry.state))].filter(
    (otherState) => otherState !== "completed",
  );
  const stoppedMs = timeline.resumes.reduce((sum, resume) => sum + resume.stoppedMs, 0);
  const resumes = `${formatCount(timeline.resumes.length, "resume")}, ${formatPreciseDuration(stoppedMs)} stopped`;
  const renderStatistic = (name: string, value: string, note: HtmlContent): Html =>
    html`<div><dt>${name}</dt><dd>${value}</dd><dd class="muted small">${note}</dd></div>`;
  const progress = `${countInState("completed").toLocaleString("en-US")} of ${leafEntries.length.toLocaleString("en-US")}`;
  return html`<header><h1>${toSingleLine(job.title, 200)}
    <span class="state ${STATE_STYLES[state].tone}">${renderStateSymbol(state)} ${STATE_STYLES[state].label}</span></h1>
    <p class="muted">${joinWithDots([job.id, `started ${formatUtcDateTime(job.openedAt)}`, job.outcome ? "" : `unfinished, as of ${formatUtcDateTime(now)}`])}</p>
    ${!isCauseShownBelow && (state === "failed" ? runFailure : renderCause(job.outcome?.cause))}
    ${state !== "completed" && renderFailureSummary(fatalFailures, viewModel)}
    <dl class="figures">
    ${job.run && renderStatistic("Steps done", progress, otherStates.map((otherState) => `${countInState(otherState)} ${STATE_STYLES[otherState].label}`).join(", "))}
    ${renderStatistic("Time", formatEntryDuration(state, timeline.time), timeline.resumes.length > 0 && resumes)}
    ${renderStatistic("Tokens", formatTokenTotal(usage) || "0", formatTokenBreakdown(usage))}
    ${renderStatistic("Cost", formatReportCost(usage) || "$0.00", usage.unpriced && "some calls reported no price")}</dl></header>`;
}

function renderSections(viewModel: ReportViewModel): HtmlContent {
  const { job, entries, criticalEntries, maxTextLength } = viewModel;
  if (entries.length === 0) return html`<p class="muted">Nothing has started.</p>`;
  const changeParagraphs = formatChangeLines(job, "user").map((line) => html`<p>${line}</p>`);
  // With `settings.land`, the diff belongs to a task that has no step, and so no row.
  const sharedTask = job.run && findLastTaskInRunWorktree(job.tasks.values());
  const sharedDiff =
    sharedTask?.worktree &&
    renderDiffBlock(DIFF_LABELS[sharedTask.worktree.state], viewModel.patches.get(sharedTask.id), maxTextLength);
  const changes =
    (changeParagraphs.length > 0 || sharedDiff) && renderSection("Changes", [changeParagraphs, sharedDiff]);
  if (!job.run) return [changes, renderSection("Timeline", renderTimeline(viewModel))];
  const { variables, log } = job.run;
  const lines = log.map(({ at: timestamp, level, step, text }) =>
    joinWithDots([formatUtcDateTime(timestamp), level, step, text]),
  );
  const variablesJson = Object.keys(variables).length > 0 ? JSON.stringify(variables, null, 2) : "";
  const renderCollapsedOutput = (label: string, output: Output | undefined): HtmlContent =>
    output?.text &&
    html`<details class="more"><summary>${label}</summary>${renderOutputBlock(label, output, maxTextLength)}</details>`;
  const runDetails = [
    renderCollapsedOutput("Result", job.outcome),
    renderCollapsedOutput("Variables", { text: variablesJson }),
    renderCollapsedOutput("Log", { text: lines.join("\n") }),
  ];
  return [
    changes,
    renderSection("Graph", renderStepDiagram(entries, criticalEntries)),
    renderSection("Timeline", [renderCriticalPath(viewModel), renderTimeline(viewModel)]),
    renderIncidentSection(flattenReportEntries(entries).flatMap(listEntryIncidents), viewModel),
    renderSection("Run", runDetails),
  ];
}

function renderSection(title: string, body: HtmlContent): Html {
  return html`<section><h2>${title}</h2>${body}</section>`;
}

function renderCriticalPath({ criticalEntries }: ReportViewModel): HtmlContent {
  const path = [...criticalEntries];
  // The wait for a slot is already on the path, as the work of the step that held the slot.
  const spans = path.flatMap(({ lane, children }) =>
    lane.spans.filter(({ phase }) => phase !== "queue" || (!lane.slotReleasedBy && children.length === 0)),
  );
  const phaseDurations = formatPhaseDurations(spans.filter(({ phase }) => phase !== "parts"));
  const topLevelEntries = path.filter(({ step }) => step?.parent === undefined);
  const slowestEntries = new Set(
    topLevelEntries
      .toSorted((a, b) => sumSpanDurations(b.lane.spans) - sumSpanDurations(a.lane.spans))
      .slice(0, MAX_PATH_LINKS),
  );
  const omittedCount = topLevelEntries.length - slowestEntries.size;
  const links = renderEntryLinks(
    topLevelEntries.filter((entry) => slowestEntries.has(entry)),
    " → ",
  );
  return (
    topLevelEntries.length > 0 &&
    html`<p class="path">Critical path: ${links}${omittedCount > 0 && `, and ${formatCount(omittedCount, "faster step")}`} <span class="muted">${phaseDurations && `(${phaseDurations})`}</span></p>`
  );
}

function renderIncidentSection(incidents: ReportIncident[], { byKey }: ReportViewModel): HtmlContent {
  const getSortPriority = ({ kind }: ReportIncident): number => Number(kind === "failed" || kind === "interrupted");
  const formatEntryPath = ({ step, title }: ReportEntry): string => {
    const parent = step?.parent === undefined ? undefined : byKey.get(step.parent);
    return `${parent ? `${formatEntryPath(parent)} › ` : ""}${toSingleLine(title)}`;
  };
  const items = incidents
    .toSorted((a, b) => getSortPriority(b) - getSortPriority(a))
    .map(
      ({ entry, kind, text }) => html`<p class="note"><span class="tag ${kind}">${kind}</span>
        <a href="#${entry.anchor}">${formatEntryPath(entry)}</a> ${truncateMiddleToLine(text, MAX_INCIDENT_LENGTH)}</p>`,
    );
  const collapsedItems = items.slice(MAX_VISIBLE_INCIDENTS);
  const collapsedSection = html`<details class="more"><summary>${formatCount(collapsedItems.length, "more", "more")}</summary>${collapsedItems}</details>`;
  const body = html`<div id="setbacks">${items.slice(0, MAX_VISIBLE_INCIDENTS)}${collapsedItems.length > 0 && collapsedSection}</div>`;
  return items.length > 0 && renderSection("Failures, retries and fallbacks", body);
}
