// The content of an expanded report row.

import { formatCount, truncateMiddleToLine } from "../../base/text";
import { type Output, pickOutputFields } from "../../engine/output";
import { getChildKind } from "../../engine/run-view";
import { type CommandRecord, getTaskState, type Task, type WorktreeStatus } from "../../engine/task";
import { readMaskedPrompt } from "../../store/outputs";
import { joinWithDots, STATE_STYLES } from "../labels";
import { renderStepDiagram } from "./diagram";
import { type Html, type HtmlContent, html } from "./html";
import {
  formatEntryDuration,
  formatPhaseDurations,
  formatPreciseDuration,
  formatUsageSummary,
  getAttemptTasks,
  renderStateSymbol,
} from "./labels";
import { getTaskReportUsage, type ReportData, type ReportEntry } from "./report-data";
import { renderDiffBlock, renderOutputBlock, renderTextBlock } from "./text-blocks";

const MAX_LINKS = 12;

/** `ReportData` plus the values that are computed once for the whole page. */
export interface ReportViewModel extends ReportData {
  criticalEntries: ReadonlySet<ReportEntry>;
  byKey: ReadonlyMap<string, ReportEntry>;
  /** The rows that are initially expanded, including their ancestors. */
  expandedEntries: ReadonlySet<ReportEntry>;
  maxTextLength: number;
}

const PROMPT_LABELS = new Map([
  ["shell", "Command"],
  ["function", "Function"],
  ["text", "Text"],
  ["hook", "Command"],
  ["approval", "Question"],
  ["permission", "Request"],
  ["workflow", "Workflow"],
  ["wait", "File"],
]);

export const DIFF_LABELS: Record<WorktreeStatus["state"], string> = {
  open: "Diff",
  merged: "Diff, merged",
  branched: "Diff, committed to a branch",
  held: "Diff, held",
  kept: "Diff, not merged",
  "passed-over": "Diff, not picked",
  discarded: "Diff, discarded",
  reverted: "Diff, merged and then reverted",
  undone: "Diff, undone by a resume",
};

/** Renders the HTML of an expanded row: its state, dependencies, tasks and result. */
export function renderEntryDetails(entry: ReportEntry, viewModel: ReportViewModel): Html {
  const { key, step, state, reason, tasks, children, lane, usage } = entry;
  const dependencies = (step?.needs ?? []).flatMap((dependency) => viewModel.byKey.get(dependency) ?? []);
  const summary = joinWithDots([
    STATE_STYLES[state].label,
    formatPhaseDurations(lane.spans),
    formatUsageSummary(usage),
  ]);
  const attemptLabels = new Map(getAttemptTasks(entry).map((task, index) => [task, `Attempt ${index + 1}`]));
  const callsWorkflow = children.some((child) => getChildKind(key, child.key) === "step");
  return html`<div class="details" id="${entry.anchor}">
    <p><b>${entry.title}</b> · ${summary}${dependencies.length > 0 && html` · after ${renderEntryLinks(dependencies, ", ")}`}</p>
    ${reason !== tasks.at(-1)?.outcome?.cause && renderCause(reason)}
    ${callsWorkflow && renderStepDiagram(children, viewModel.criticalEntries)}
    ${tasks.map((task) => renderTaskSection(task, attemptLabels.size > 1 ? attemptLabels.get(task) : undefined, viewModel))}
    ${renderOutputBlock("Result of the step", getSeparateStepResult(entry), viewModel.maxTextLength)}</div>`;
}

/**
 * Returns the step's output if the report must show it separately: the step has no children, and none of its tasks has
 * the same output.
 */
export function getSeparateStepResult({ step, tasks, children }: ReportEntry): Output | undefined {
  const result = step?.result;
  if (!result || children.length > 0 || tasks.some(({ outcome }) => isSameOutput(result, outcome))) return undefined;
  return pickOutputFields(result);
}

function isSameOutput(first: Output, second: Output | undefined): boolean {
  return first.text === second?.text && first.stored?.sha256 === second.stored?.sha256;
}

/** Renders a failure cause as a paragraph, or nothing if there is none. */
export function renderCause(cause: string | undefined): HtmlContent {
  return cause && html`<p class="cause">${cause}</p>`;
}

/** Renders in-page links to the first `MAX_LINKS` of `entries`, followed by a count of the rest. */
export function renderEntryLinks(entries: ReportEntry[], separator: string): HtmlContent {
  const anchors = entries
    .slice(0, MAX_LINKS)
    .map(
      ({ anchor, title }, index) =>
        html`${index > 0 && separator}<a href="#${anchor}">${truncateMiddleToLine(title, 100)}</a>`,
    );
  return [
    anchors,
    entries.length > MAX_LINKS && `${separator}${formatCount(entries.length - MAX_LINKS, "more", "more")}`,
  ];
}

function renderTaskSection(
  task: Task,
  attemptLabel: string | undefined,
  { patches, maxTextLength, now }: ReportViewModel,
): Html {
  const { id, agent, model, prompt, outcome, activity, notes, startedAt, endedAt = now, worktree } = task;
  const usage = getTaskReportUsage(task);
  const time =
    startedAt === undefined ? undefined : formatEntryDuration(getTaskState(task), Math.max(0, endedAt - startedAt));
  const currentActivity = !outcome && "detail" in activity ? activity.detail : undefined;
  const command = !outcome && activity.state === "running" ? activity.command : undefined;
  // If a command's process was killed, only the task's last activity records what the command printed.
  const lastLines = activity.state === "running" && !outcome?.text ? activity.command?.text : undefined;
  return html`<section class="task">
    <h3>${renderStateSymbol(getTaskState(task))} ${joinWithDots([attemptLabel, agent, model])}
    <span class="muted">${joinWithDots([time, formatUsageSummary(usage), id])}</span></h3>
    ${notes.map(({ kind, text }) => html`<p class="note">${kind !== "info" && html`<span class="tag ${kind}">${kind}</span>`} ${text}</p>`)}
    ${renderCause(outcome?.cause)}
    ${renderTextBlock(PROMPT_LABELS.get(agent) ?? "Prompt", readMaskedPrompt(task, maxTextLength), Infinity)}
    ${currentActivity !== prompt && renderTextBlock("Now", currentActivity, maxTextLength)}
    ${renderTextBlock(command ? `Last lines, after ${formatPreciseDuration(now - command.since)}` : "Last lines", lastLines, maxTextLength)}
    ${renderOutputBlock("Output", outcome, maxTextLength)}
    ${task.commands.map((commandRecord) => renderCommandSection(commandRecord, task, maxTextLength))}
    ${renderDiffBlock(DIFF_LABELS[worktree?.state ?? "open"], patches.get(id), maxTextLength)}</section>`;
}

function renderCommandSection(
  { role, command, failure, printed }: CommandRecord,
  { outcome }: Task,
  maxLength: number,
): HtmlContent {
  if (role !== "run") {
    return [
      renderTextBlock(`${role} ${failure ?? "passed"}`, command, maxLength),
      renderOutputBlock(`Output of ${role}`, printed, maxLength),
    ];
  }
  return (
    !isSameOutput(printed, outcome) && renderOutputBlock(failure ? "Printed" : "Standard error", printed, maxLength)
  );
}
