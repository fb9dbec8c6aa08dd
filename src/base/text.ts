import { stripVTControlCharacters } from "node:util";

const DEFAULT_MAX_LINES = 30;

/** Removes terminal escape sequences, control characters and bidirectional overrides. Keeps newlines and tabs. */
export function stripControlCharacters(text: string): string {
  return stripVTControlCharacters(text).replace(/(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, "");
}

/**
 * Collapses whitespace, strips control characters and truncates the end to `maxLength` characters, with an ellipsis.
 */
export function toSingleLine(text: string, maxLength = 100): string {
  // Fast path: most names and descriptions need no change, and a long list has thousands of them.
  if (text.length <= maxLength && /^[!-~]+( [!-~]+)*$/.test(text)) return text;
  const characters = [
    ...stripControlCharacters(text.trimStart().slice(0, maxLength * 8))
      .replace(/\s+/g, " ")
      .trim(),
  ];
  return characters.length > maxLength
    ? `${characters.slice(0, Math.max(0, maxLength - 1)).join("")}…`
    : characters.join("");
}

/**
 * Truncates `text` to `maxLength` UTF-16 code units by replacing its middle with an ellipsis, since names and messages
 * can differ at either end.
 */
export function truncateMiddle(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  const keptLength = Math.max(0, maxLength - 1);
  const head = text.slice(0, Math.ceil(keptLength / 2)).replace(/[\ud800-\udbff]$/, "");
  const tail = text.slice(text.length - Math.floor(keptLength / 2)).replace(/^[\udc00-\udfff]/, "");
  return `${head}…${tail}`;
}

/**
 * Collapses `text` to one line without control characters, then applies `truncateMiddle`. The end of an error message
 * or path is often its most informative part.
 */
export function truncateMiddleToLine(text: string, maxLength: number): string {
  return truncateMiddle(stripControlCharacters(text).replace(/\s+/g, " ").trim(), maxLength);
}

/** Returns the first `maxLines` lines. If any are omitted, appends the line "and N more" followed by `suffix`. */
export function truncateLines(lines: string[], maxLines = DEFAULT_MAX_LINES, suffix = ""): string[] {
  return lines.length > maxLines
    ? [...lines.slice(0, maxLines), `and ${lines.length - maxLines} more${suffix}`]
    : lines;
}

/** Formats an epoch timestamp as `2027-01-02T15:45:00` in the local time zone. */
export function formatLocalTime(timestampMs: number): string {
  return new Date(timestampMs - new Date(timestampMs).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** Formats a duration as `1.5s`, `42s`, `3m 5s` or `2h 10m`. */
export function formatDuration(durationMs: number): string {
  const seconds = Math.round(durationMs / 1000);
  if (seconds < 10) return `${(durationMs / 1000).toFixed(1)}s`;
  if (seconds < 60) return `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m ${seconds % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

/** Formats `count` with the matching noun form, such as `1 file` or `1,200 files`. */
export function formatCount(count: number, singular: string, plural = `${singular}s`): string {
  return `${count.toLocaleString("en-US")} ${count === 1 ? singular : plural}`;
}
