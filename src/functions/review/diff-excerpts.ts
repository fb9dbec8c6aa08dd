// Formats a file's diff for a reviewer: each change within the code around it, with the numbers of added lines.

/** A line of a diff that has the whole file as context. */
export interface DiffLine {
  sign: " " | "+" | "-";
  text: string;
}

/** A top-level definition of up to this many lines is shown whole if any of it changed. */
const MAX_DEFINITION_LINES = 40;
const CONTEXT_LINES = 6;
/** Longer lines are data or minified code. */
const MAX_LINE_LENGTH = 2000;
const EXCERPT_RADIUS = 20;
const HUNK_HEADER_PREFIX = "@@ line ";

/** Returns the lines of every hunk in `patch`, without git's headers. */
export function parsePatch(patch: string): DiffLine[] {
  let isInHunk = false;
  return patch
    .split("\n")
    .slice(0, -1)
    .flatMap((line): DiffLine[] => {
      if (/^(@@|diff )/.test(line)) isInHunk = line.startsWith("@@");
      // With `diff.suppressBlankEmpty`, an empty context line has no sign.
      const [sign = " "] = line;
      return isInHunk && (sign === " " || sign === "+" || sign === "-") ? [{ sign, text: line.slice(1) }] : [];
    });
}

/** Returns the changed `lines` with their context. An added line starts with its number, as in `12+text`. */
export function formatDiffLines(lines: DiffLine[]): string[] {
  const shownIndexes = selectShownIndexes(lines);
  let lineNumber = 0;
  return lines.flatMap(({ sign, text }, index) => {
    const header = shownIndexes.has(index - 1) ? [] : [`${HUNK_HEADER_PREFIX}${lineNumber + 1}`];
    if (sign !== "-") lineNumber++;
    if (!shownIndexes.has(index)) return [];
    const content = text.length > MAX_LINE_LENGTH ? `${text.slice(0, MAX_LINE_LENGTH)}… [line truncated]` : text;
    return [...header, `${sign === "+" ? lineNumber : ""}${sign}${content}`];
  });
}

function selectShownIndexes(lines: DiffLine[]): Set<number> {
  // In most languages, a top-level definition starts with an unindented line that follows a blank one.
  const starts = [...lines.keys()].filter(
    (index) => index === 0 || (/^[^\s)\]}]/.test(lines[index]?.text ?? "") && !lines[index - 1]?.text.trim()),
  );
  const shownIndexes = new Set<number>();
  const showRange = (start: number, end: number): void => {
    for (let index = Math.max(0, start); index < end; index++) shownIndexes.add(index);
  };
  for (const [definitionIndex, start] of starts.entries()) {
    const end = starts[definitionIndex + 1] ?? lines.length;
    const changedIndexes = lines.slice(start, end).flatMap(({ sign }, offset) => (sign === " " ? [] : start + offset));
    if (changedIndexes.length === 0) continue;
    showRange(start, end - start <= MAX_DEFINITION_LINES ? end : start + 3);
    for (const index of changedIndexes) showRange(index - CONTEXT_LINES, index + CONTEXT_LINES + 1);
  }
  // A hunk header is as long as the lines that it would replace.
  for (const index of [...shownIndexes]) if (shownIndexes.has(index + 3)) showRange(index, index + 3);
  return shownIndexes;
}

/** Returns the parts of `diff`, as `formatDiffLines` wrote it, that are near any of `lineNumbers`. */
export function excerptDiff(diff: string, lineNumbers: number[]): string {
  let lineNumber = 0;
  let wasShown = false;
  const lines = diff.split("\n").flatMap((line) => {
    if (line.startsWith(HUNK_HEADER_PREFIX)) {
      lineNumber = Number(line.slice(HUNK_HEADER_PREFIX.length));
      wasShown = false;
      return [];
    }
    const isShown = lineNumbers.some((target) => Math.abs(target - lineNumber) <= EXCERPT_RADIUS);
    const header = isShown && !wasShown ? [`${HUNK_HEADER_PREFIX}${lineNumber}`] : [];
    wasShown = isShown;
    if (!line.startsWith("-")) lineNumber++;
    return isShown ? [...header, line] : [];
  });
  return lines.join("\n");
}
