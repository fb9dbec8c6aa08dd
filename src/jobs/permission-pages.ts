// The hosts' permission prompts show ten rows and truncate the rest, so a long text is split into several prompts. Each
// fits in an 80 × 24 terminal.
import { formatCount } from "../base/text";
import type { PermissionRule } from "../formats/permissions/rules";
import {
  CONFIRM_ACTION,
  createConfirmationRequest,
  evaluatePermissionRequest,
  formatPermissionRequest,
  type PermissionPrompter,
  type PermissionRequest,
} from "../hosts/plugin";

/** A user will not read more prompts than this. */
export const MAX_PAGES = 20;
const PAGE_COLUMNS = 66;
const PAGE_ROWS = 9;
const CONTINUATION_PREFIX = "    + ";

/**
 * Splits `lines` into confirmation prompts of one page each. `finalAction` describes what allowing the last page does.
 */
export function buildConfirmationPages(lines: string[], finalAction: string): PermissionRequest[] {
  const rows = lines.flatMap(wrapLine);
  const pageCount = Math.ceil(rows.length / PAGE_ROWS);
  return Array.from({ length: pageCount }, (_, index) => {
    const heading = `Page ${index + 1} of ${pageCount}. Allow to ${index + 1 < pageCount ? "read on" : finalAction}.`;
    return {
      ...createConfirmationRequest(heading),
      detail: [heading, ...rows.slice(index * PAGE_ROWS, (index + 1) * PAGE_ROWS)].join("\n"),
    };
  });
}

/**
 * Wraps `ask` so that a long request is first shown page by page, and the user sees all that they approve. `rules`
 * determine which requests prompt at all.
 */
export function withPagination(ask: PermissionPrompter, rules: PermissionRule[]): PermissionPrompter {
  return async (request, settled) => {
    if (evaluatePermissionRequest(rules, request) !== "ask") return ask(request, settled);
    const isConfirmation = request.action === CONFIRM_ACTION;
    const rows = formatPermissionRequest(request).split("\n").flatMap(wrapLine);
    const isLong = rows.length > PAGE_ROWS + 1;
    if (request.task && (isLong || request.canRevise)) return ask(toPromptWithInstructions(request), settled);
    if (!isLong) return ask(request, settled);
    const maxRows = MAX_PAGES * PAGE_ROWS;
    const visibleRows =
      rows.length > maxRows
        ? [...rows.slice(0, maxRows - 1), `[${rows.length - maxRows + 1} more rows are NOT shown]`]
        : rows;
    for (const page of buildConfirmationPages(visibleRows, isConfirmation ? "AGREE" : "see the request itself")) {
      if (!(await ask(page, settled))) return false;
    }
    // The host makes the final decision on its own actions.
    return isConfirmation || ask(request, settled);
  };
}

/**
 * A plan is prose that should be read in one piece, so it gets a single prompt that starts with where to read the full
 * text.
 */
function toPromptWithInstructions(request: PermissionRequest): PermissionRequest {
  const text = formatPermissionRequest(request);
  const instructions = [
    `This has ${formatCount(text.split("\n").length, "line")}, and not all may show. ctrl+f shows more.`,
    "Allow approves all of it, and Reject stops. In a terminal:",
    `To ${request.canRevise ? "send it back" : "say why"}: opun runs reject ${request.task} -m NOTE`,
    `To read it: opun runs show ${request.task}`,
  ];
  return createConfirmationRequest([...instructions, text].join("\n"));
}

/** Wraps `line` to `PAGE_COLUMNS`, breaking after a space where possible. No character is dropped. */
function wrapLine(line: string): string[] {
  const rows: string[] = [];
  let row = "";
  for (const word of line.replaceAll("\t", "  ").match(/[^ ]+ ?| /gu) ?? []) {
    for (const segment of estimateDisplayWidth(CONTINUATION_PREFIX + word) > PAGE_COLUMNS ? word : [word]) {
      if (estimateDisplayWidth(row + segment) > PAGE_COLUMNS) {
        rows.push(row);
        row = CONTINUATION_PREFIX;
      }
      row += segment;
    }
  }
  return [...rows, row];
}

/** Overestimates: every character from U+1100 on counts as two columns. */
function estimateDisplayWidth(text: string): number {
  return text.replace(/[\u1100-\u{10ffff}]/gu, "  ").length;
}
