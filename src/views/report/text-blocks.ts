// Renders prompts, outputs and diffs as HTML blocks.

import { renderTerminalOutput } from "../../base/terminal-output";
import { formatCount, stripControlCharacters } from "../../base/text";
import type { Output } from "../../engine/output";
import { getMaskedFilePath, getOutputByteCount, readMaskedText } from "../../store/outputs";
import { type Html, type HtmlContent, html } from "./html";

/** In characters. */
const MAX_TEXT_LENGTH = 1_000_000;
const MAX_TOTAL_TEXT_LENGTH = 30_000_000;

/**
 * Returns the length to truncate each text to, so that texts with these `sizes` fit in a page that a browser can open.
 * Only the longest texts are truncated.
 */
export function computeMaxTextLength(sizes: number[]): number {
  const lengths = sizes.map((size) => Math.min(size, MAX_TEXT_LENGTH)).sort((a, b) => a - b);
  let remainingLength = MAX_TOTAL_TEXT_LENGTH;
  for (const [index, length] of lengths.entries()) {
    const share = Math.floor(remainingLength / (lengths.length - index));
    if (length > share) return share;
    remainingLength -= length;
  }
  return MAX_TEXT_LENGTH;
}

/**
 * Renders `text` under the heading `label`, truncated in the middle past `maxLength`. Returns undefined for blank text.
 */
export function renderTextBlock(label: string, text: string | undefined, maxLength: number): HtmlContent {
  return text?.trim() ? renderBlock(label, text, maxLength, (part) => part) : undefined;
}

/** Renders a masked `output` under the heading `label`. If a stored output is truncated, adds the path of its file. */
export function renderOutputBlock(label: string, output: Output | undefined, maxLength: number): HtmlContent {
  if (!output?.stored) return renderTextBlock(label, output && renderTerminalOutput(output.text), maxLength);
  const file = getOutputByteCount(output) > maxLength && getMaskedFilePath(output);
  return [
    renderTextBlock(label, renderTerminalOutput(readMaskedText(output, maxLength)), Infinity),
    file && html`<p class="muted small">All of it is in <code>${file}</code></p>`,
  ];
}

/** Renders a highlighted `patch` under the heading `label`, truncated in the middle past `maxLength`. */
export function renderDiffBlock(label: string, patch: string | undefined, maxLength: number): HtmlContent {
  return patch && renderBlock(label, patch, maxLength, highlightDiff);
}

/** Truncation keeps the end of the text as well, because that is where a command reports its error. */
function renderBlock(
  label: string,
  fullText: string,
  maxLength: number,
  renderText: (text: string) => HtmlContent,
): Html {
  // Remove colour codes before truncating, so that none is split.
  const text = stripControlCharacters(fullText).trimEnd();
  const half = Math.ceil(maxLength / 2);
  const omissionMarker = html`<mark>… ${formatCount(text.length - 2 * half, "more character")} in the journal …</mark>`;
  const body =
    text.length > 2 * half
      ? [renderText(text.slice(0, half)), omissionMarker, renderText(text.slice(-half))]
      : renderText(text);
  return html`<h4>${label}</h4><pre tabindex="0">${body}</pre>`;
}

function highlightDiff(patch: string): HtmlContent {
  let isInHunk = false;
  return patch.split(/(?<=\n)/).map((line) => {
    if (line.startsWith("diff --git ")) {
      isInHunk = false;
      return html`<b>${decodeGitFileNames(line)}</b>`;
    }
    isInHunk ||= line.startsWith("@@");
    if (!isInHunk) return html`<span class="muted">${decodeGitFileNames(line)}</span>`;
    if (line.startsWith("@@")) return html`<span class="muted">${line}</span>`;
    if (line.startsWith("+")) return html`<ins>${line}</ins>`;
    return line.startsWith("-") ? html`<del>${line}</del>` : line;
  });
}

/** Git escapes each non-ASCII byte of a file name in octal, such as `\303`. */
function decodeGitFileNames(header: string): string {
  return header.replace(/\\\\|(?:\\[23][0-7]{2})+/g, (match) => {
    const bytes = match.match(/[0-7]{3}/g)?.map((digits) => Number.parseInt(digits, 8));
    return bytes ? Buffer.from(bytes).toString() : match;
  });
}
