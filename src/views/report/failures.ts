// The first section of a failed run's report: where the run failed, and the error.
import { formatCount } from "../../base/text";
import { formatStepPath, groupIdenticalFailures, type StepFailure } from "../../engine/failures";
import { type ReportViewModel, renderEntryLinks } from "./details";
import { type Html, type HtmlContent, html } from "./html";

const MAX_DETAILED_FAILURES = 3;

/** Renders the first `MAX_DETAILED_FAILURES` distinct failures in full, with a link to the rest. */
export function renderFailureSummary(failures: StepFailure[], viewModel: ReportViewModel): HtmlContent {
  const groups = groupIdenticalFailures(failures);
  const omittedCount = groups.slice(MAX_DETAILED_FAILURES).flat().length;
  return [
    groups
      .slice(0, MAX_DETAILED_FAILURES)
      .map(([first, ...duplicates]) => renderFailureBox(first, duplicates, viewModel)),
    omittedCount > 0 && html`<p><a href="#setbacks">${formatCount(omittedCount, "more failure")}</a></p>`,
  ];
}

function renderFailureBox(
  { path, cause, command }: StepFailure,
  duplicates: StepFailure[],
  { byKey }: ReportViewModel,
): Html {
  const findEntry = (stepPath: StepFailure["path"]) => byKey.get(stepPath.at(-1)?.step.key ?? "");
  const anchor = findEntry(path)?.anchor;
  const duplicateEntries = duplicates.flatMap((duplicate) => findEntry(duplicate.path) ?? []);
  return html`<section class="failure"><h2><a href="#${anchor}">${formatStepPath(path)}</a> failed</h2>
    <pre tabindex="0">${cause}</pre>
    ${command && html`<p class="command"><span class="muted">Command</span> <code>${command}</code></p>`}
    <p><a href="#${anchor}">Whole output</a>${duplicateEntries.length > 0 && html` · the same for ${renderEntryLinks(duplicateEntries, ", ")}`}</p>
    </section>`;
}
