// Composes a pull request's description.

import { truncateMiddle } from "../base/text";

/** GitHub rejects a body of more than 65,536 characters. */
const MAX_SECTION_LENGTH = 20_000;
const SUMMARY_HEADING = /summary|description|what|why|overview|motivation|changes|purpose/i;
const EVIDENCE_HEADING = /test|verif|evidence|\bQA\b/i;
const HEADING_LINE = /^(#{1,6} .*|\*\*[^*]+\*\*:?)\s*$/;
const CLOSING_PLACEHOLDER = /^([-*] )?(close[sd]?|fix(?:e[sd])?|resolve[sd]?):? *#(?! *\d).*$/im;
const EVIDENCE_BLOCK = /<!-- opun:evidence -->.*?<!-- \/opun:evidence -->/s;

export interface PullRequestText {
  summary: string;
  evidence: string;
  /** The issue to close: `#12` or `OWNER/NAME#12`. */
  issue?: string;
  /** Identifies the task, so that a second run finds this pull request. */
  taskKey?: string;
}

export function formatTaskMarker(taskKey: string): string {
  return `<!-- opun:task ${taskKey} -->`;
}

/**
 * Puts the summary and the evidence under the matching headings of `template`, or else before and after it. Checkboxes
 * stay unchecked, since they are statements by a person.
 */
export function createPullRequestBody(template: string, text: PullRequestText): string {
  const lines = template
    .replace(/^\uFEFF/, "")
    .trim()
    .split(/\r?\n/);
  const findHeading = (pattern: RegExp, excludedIndex?: number): number =>
    lines.findIndex((line, index) => index !== excludedIndex && HEADING_LINE.test(line) && pattern.test(line));
  const evidenceIndex = findHeading(EVIDENCE_HEADING);
  const summaryIndex = findHeading(SUMMARY_HEADING, evidenceIndex);
  const summary = truncateMiddle(text.summary.trim(), MAX_SECTION_LENGTH);
  const filledLines = lines.map((line, index) => {
    if (index === summaryIndex) return `${line}\n\n${summary}`;
    if (index === evidenceIndex) return `${line}\n\n${formatEvidenceBlock(text.evidence)}`;
    return text.issue ? line.replace(CLOSING_PLACEHOLDER, `$1Closes ${text.issue}`) : line;
  });
  const sections = [summaryIndex < 0 ? summary : "", filledLines.join("\n")];
  return updateManagedParts(sections.filter(Boolean).join("\n\n"), text);
}

/** Replaces the evidence in `body`, and appends what it lacks. All else stays, since a person may have edited it. */
export function updateManagedParts(body: string, { evidence, issue, taskKey }: PullRequestText): string {
  const block = formatEvidenceBlock(evidence);
  const closesIssue = issue && new RegExp(`(close[sd]?|fix(e[sd])?|resolve[sd]?):? ${RegExp.escape(issue)}\\b`, "i");
  return [
    body.replace(EVIDENCE_BLOCK, () => block).trimEnd(),
    !EVIDENCE_BLOCK.test(body) && block,
    closesIssue && !closesIssue.test(body) && `Closes ${issue}`,
    taskKey && !body.includes(formatTaskMarker(taskKey)) && formatTaskMarker(taskKey),
  ]
    .filter(Boolean)
    .join("\n\n");
}

function formatEvidenceBlock(evidence: string): string {
  const text = truncateMiddle(evidence.trim(), MAX_SECTION_LENGTH).replaceAll("<!--", "&lt;!--");
  return `<!-- opun:evidence -->\n${text}\n<!-- /opun:evidence -->`;
}
