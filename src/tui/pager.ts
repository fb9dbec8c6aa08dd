// Displays long text in the TUI: in full in a scrolling dialog, or truncated in a dialog that does not scroll.
import { formatCount, stripControlCharacters } from "../base/text";
import type { Screen } from "../hosts/screen";
import { getDisplayWidth } from "../views/tree-lines";

/** Long text is split into pages because the hosts lay out all of a text, visible or not. */
const MAX_PAGE_LENGTH = 100_000;

/**
 * Shows `fullText` in a scrolling dialog, one page at a time. Returns the one of `buttons` that the user pressed, which
 * is possible only once the end of the text has been shown.
 */
export async function showPagedText<T extends { title: string }>(
  screen: Screen,
  title: string,
  fullText: string,
  buttons: T[] = [],
): Promise<T | undefined> {
  const pages = splitIntoPages(stripControlCharacters(fullText).replaceAll("\t", "    ").trimEnd());
  let buttonIndex: number | undefined;
  for (const [index, text] of pages.entries()) {
    const pageLabel = pages.length > 1 ? `, part ${index + 1} of ${pages.length}` : "";
    const pageButtons = index < pages.length - 1 ? ["Next part"] : buttons.map((button) => button.title);
    const keyHint =
      pageButtons.length > 0 ? "← → choose (none at first), Enter at the end · Esc later" : "Enter closes";
    const footer = `${formatCount(text.split("\n").length, "line")} · ↑ ↓ PgUp PgDn · ${keyHint}`;
    const rows = Math.min(countWrappedRows(screen, text), Math.max(3, Math.floor(screen.getSize().height * 0.75) - 9));
    buttonIndex = await screen.showScrollDialog({ title: title + pageLabel, text, footer, rows, buttons: pageButtons });
    if (buttonIndex === undefined) return undefined;
  }
  return buttons[buttonIndex ?? 0];
}

/** Whether a prompt dialog can display all of `text` next to its input field. */
export function fitsInPromptDialog(screen: Screen, text: string): boolean {
  return countWrappedRows(screen, stripControlCharacters(text).trim()) <= getPromptTextRowLimit(screen);
}

/**
 * Truncates `fullText` to fit a prompt dialog and appends the number of omitted lines, so that the user does not
 * approve hidden text unknowingly.
 */
export function truncateForPromptDialog(screen: Screen, fullText: string): string {
  const text = stripControlCharacters(fullText).trim();
  if (fitsInPromptDialog(screen, text)) return text;
  const lines = text.split("\n");
  let remainingRows = getPromptTextRowLimit(screen) - 1;
  const visibleLines = lines.filter((line) => {
    remainingRows -= countWrappedRows(screen, line);
    return remainingRows >= 0;
  });
  return [
    ...visibleLines,
    `[and ${formatCount(lines.length - visibleLines.length, "more line")}: "Show details" has all]`,
  ].join("\n");
}

function getPromptTextRowLimit(screen: Screen): number {
  return Math.max(3, Math.floor(screen.getSize().height * 0.75) - 11);
}

function countWrappedRows(screen: Screen, text: string): number {
  const columns = Math.max(20, Math.min(88, screen.getSize().width - 2) - 10);
  return text.split("\n").reduce((rows, line) => rows + Math.max(1, Math.ceil(getDisplayWidth(line) / columns)), 0);
}

/** Splits at line breaks where possible. */
function splitIntoPages(text: string): string[] {
  const pages: string[] = [];
  let remainingText = text;
  while (remainingText.length > MAX_PAGE_LENGTH) {
    const end = remainingText.lastIndexOf("\n", MAX_PAGE_LENGTH) + 1 || MAX_PAGE_LENGTH;
    pages.push(remainingText.slice(0, end));
    remainingText = remainingText.slice(end);
  }
  return [...pages, remainingText];
}
