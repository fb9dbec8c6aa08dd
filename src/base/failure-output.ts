// Extracts the lines that describe failures from the output of a failed command.
// test/outputs holds sample output of each program named here.
import { renderTerminalOutput } from "./terminal-output";
import { truncateMiddle } from "./text";

const DEFAULT_SUMMARY_LENGTH = 700;
const MAX_LINE_LENGTH = 240;
const MAX_LINES_PER_FAILURE = 14;
const MAX_KEYWORD_LINES = 3;
const ELLIPSIS = "…";

/** The patterns that identify a failure in the output of one test runner or compiler. */
interface FailureFormat {
  /** Matches the first line of a failure. */
  heading: RegExp;
  /** Failures are recognized only after a line that matches this pattern. */
  sectionHeading?: RegExp;
  /** Matches the last line of a failure name that spans several lines. */
  nameEnd?: RegExp;
  /** Selects the detail lines to keep, for formats in which most are irrelevant. */
  relevantLine?: RegExp;
  /** Matches the first detail line, for formats that print the details above the heading. */
  detailsStart?: RegExp;
  /** Report only the last match, since only that one can have terminated the program. */
  isLastOnly?: true;
}

/** In priority order: a failed test is more informative than an error that a passing test logged. */
const FAILURE_FORMATS: FailureFormat[] = [
  // mocha
  { heading: /^ {2}\d+\) \S/, sectionHeading: /^\s*\d+ failing$/, nameEnd: /:$/ },
  // jest
  { heading: /^ {2}● (?!Console$)/ },
  // vitest
  { heading: /^ FAIL {2}\S/ },
  // node:test, with its spec reporter and as TAP
  { heading: /^✖ /, sectionHeading: /^✖ failing tests:$/ },
  { heading: /^\s*not ok \d+(?!.*# (TODO|SKIP))/ },
  // bun test
  { heading: /^(\(fail\)|✗) /, detailsStart: /^(error|\w*Error): / },
  // pytest
  { heading: /^_+ \S.* _+$/, sectionHeading: /^=+ (FAILURES|ERRORS) =+$/, relevantLine: /^(E |> |\S+:\d+: )/ },
  // unittest
  { heading: /^(FAIL|ERROR): \S+ \(/ },
  // go test, which with -v prints the details before the test's name
  { heading: /^\s*--- FAIL: /, detailsStart: /^=== (RUN|CONT|NAME) / },
  // cargo test
  { heading: /^---- .+ stdout ----$/ },
  // rustc
  { heading: /^error\[E\d+\]: / },
  // tsc, gcc, clang, javac, mypy and go build
  { heading: /^\S.*?(\(\d+,\d+\):|:\d+(:\d+)?(:| -)) (fatal )?error\b|^\S+\.go:\d+:\d+: / },
  // An uncaught exception or a panic
  {
    heading: /^([\w.]*(Error|Exception)( \[\w+\])?: |panic: |thread .* panicked)/,
    detailsStart: /^ {2}File "/,
    isLastOnly: true,
  },
];

const combinePatterns = (patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"));

/** Matches the summary line with the number of failed tests or errors. */
const FAILURE_COUNT_LINE = combinePatterns([
  /^\s*\d+ (failing|fail)$/,
  /^\s*Tests:? +\d+ failed/,
  /^[#ℹ] fail \d+$/,
  /^(=+ )?\d+ (failed|errors?)\b/,
  /^FAILED \(/,
  /^test result: FAILED/,
  /^Found \d+ errors?/,
]);

/** Matches a line that does not belong to the preceding failure. */
const FAILURE_END = combinePatterns([
  FAILURE_COUNT_LINE,
  /^\s*(ok \d+|[✓✔] |\(pass\) |--- (PASS|SKIP): |=== [A-Z]+ |# Subtest: |\.\.\.$)/,
  /^(PASS|FAIL)(\s|$)|^ok\s|^=+ .+ =+$|^-+ Captured |^\s*Test (Suites:|Files )|^test at |^Ran \d+ tests?|^ \d+ pass$/,
  /^(warning|error): |^\S+:\d+(:\d+)?: (warning|note): /,
  /^(stack backtrace:|failures:|For more information about)/,
]);

/** Matches uninformative detail lines: separators, third-party stack frames and reporter metadata. */
const NOISE_LINE = combinePatterns([
  /^[\s\-=_⎯^~|{}]*$|^⎯/,
  /^\s*(at |❯ |File ")?.*(node_modules|site-packages)[\\/].*(:\d+\)?|, in \S+)$/,
  /\bnode:[\w/]+:\d+:\d+|\(<anonymous>\)/,
  /^\s*(duration_ms|failureType|type|code|name|operator|generatedMessage|stack): |^\s*error: \|-$/,
  /^\s*\d+ ?\|( |$)(?!.*\S)|^Traceback \(|^Node\.js v\d/,
]);

/** node:test also reports the enclosing suite as failed, after its tests. */
const SUITE_FAILURE = /error: '\d+ subtests? failed'$/;

const ERROR_KEYWORD = /\b(error|fatal|failed|failure|cannot|denied|not found|no such)\b/i;

/**
 * Summarizes a failed command's `output` in about `maxLength` characters: the failures that fit, then the closing
 * summary line.
 */
export function summarizeFailures(output: string, maxLength = DEFAULT_SUMMARY_LENGTH): string {
  const lines = splitOutputLines(output);
  const failures = findFailures(lines);
  if (failures.length === 0) return summarizeUnknownFormat(lines, maxLength);
  const lastLine =
    lines.findLast((line) => FAILURE_COUNT_LINE.test(line)) ?? lines.findLast((line) => !NOISE_LINE.test(line)) ?? "";
  const footer = truncateMiddle(lastLine.replace(/^[\s=]+|[\s=]+$/g, ""), Math.floor(maxLength / 4));
  const summaryLines = selectFailureLines(failures, maxLength - footer.length - 1);
  return (summaryLines.some((line) => line.includes(lastLine.trim())) ? summaryLines : [...summaryLines, footer]).join(
    "\n",
  );
}

/**
 * Returns all of `output` if it fits in `maxLength`, otherwise a summary of its failures followed by its last lines.
 */
export function summarizeFailuresWithTail(output: string, maxLength: number): string {
  const fullOutput = renderTerminalOutput(output).trim();
  if (fullOutput.length <= maxLength) return fullOutput;
  const summary = summarizeFailures(output, Math.floor(maxLength * 0.75));
  const heading = `\n\n${ELLIPSIS} The output ends:\n`;
  return (
    summary + heading + getTailLines(splitOutputLines(output), maxLength - summary.length - heading.length).join("\n")
  );
}

/** Returns the lines of each failed test or error in a command's `output`: its heading, then its details. */
export function listFailureExcerpts(output: string): string[][] {
  return findFailures(splitOutputLines(output));
}

function splitOutputLines(output: string): string[] {
  const lines = renderTerminalOutput(output).split("\n");
  return lines.map((line) => truncateMiddle(line.trimEnd(), MAX_LINE_LENGTH)).filter(Boolean);
}

function findFailures(lines: string[]): string[][] {
  for (const format of FAILURE_FORMATS) {
    const { heading, sectionHeading, isLastOnly } = format;
    const sectionIndex = sectionHeading ? lines.findIndex((line) => sectionHeading.test(line)) : -1;
    if (sectionHeading && sectionIndex < 0) continue;
    const headingIndexes = lines.flatMap((line, index) => (index > sectionIndex && heading.test(line) ? index : []));
    const failures = headingIndexes.slice(isLastOnly ? -1 : 0).map((index) => extractFailure(lines, index, format));
    if (failures.length > 0) return failures.filter((failure) => !failure.some((line) => SUITE_FAILURE.test(line)));
  }
  return [];
}

function extractFailure(lines: string[], index: number, format: FailureFormat): string[] {
  const headingAndBody = [lines[index] ?? "", ...getDetailsBelow(lines, index, format)];
  const nameLineCount =
    1 +
    Math.max(
      0,
      headingAndBody.findIndex((line) => format.nameEnd?.test(line)),
    );
  const nameLines = headingAndBody.slice(0, nameLineCount).map((line) => line.trim().replace(/^_+ | _+$/g, ""));
  const detailLines = [...getDetailsAbove(lines, index, format), ...headingAndBody.slice(nameLineCount)];
  const relevantLines = detailLines.filter((line) => format.relevantLine?.test(line) ?? !NOISE_LINE.test(line));
  const uniqueLines = [...new Set(relevantLines)].slice(0, MAX_LINES_PER_FAILURE);
  const indent = Math.min(...uniqueLines.map((line) => line.search(/\S/)));
  return [nameLines.join(" "), ...uniqueLines.map((line) => `  ${line.slice(indent)}`)];
}

function getDetailsAbove(lines: string[], index: number, { heading, detailsStart }: FailureFormat): string[] {
  if (!detailsStart) return [];
  for (let start = index - 1; start >= 0; start--) {
    const line = lines[start] ?? "";
    if (detailsStart.test(line))
      return lines.slice(start, index).filter((detailLine) => !detailLine.startsWith("=== "));
    if (heading.test(line) || FAILURE_END.test(line)) break;
  }
  return [];
}

function getDetailsBelow(lines: string[], index: number, { heading, detailsStart }: FailureFormat): string[] {
  let end = index + 1;
  for (; end < lines.length; end++) {
    const line = lines[end] ?? "";
    // When details precede the heading, an unindented line starts the details of the next failure.
    if (heading.test(line) || FAILURE_END.test(line) || (detailsStart && /^\S/.test(line))) break;
  }
  return lines.slice(index + 1, end);
}

/**
 * Returns the lines of the failures that fit whole in `maxLength`. The first failure is always included, truncated if
 * necessary.
 */
function selectFailureLines([first = [], ...laterFailures]: string[][], maxLength: number): string[] {
  const formatOmittedCount = (omittedCount: number): string[] =>
    omittedCount > 0 ? [`${ELLIPSIS} and ${omittedCount} more`] : [];
  const availableLength = maxLength - getTotalLength(formatOmittedCount(laterFailures.length));
  const summaryLines = [truncateMiddle(first[0] ?? "", Math.max(1, availableLength - 1))];
  for (const line of first.slice(1))
    if (getTotalLength([...summaryLines, line]) <= availableLength) summaryLines.push(line);
  let omittedCount = laterFailures.length;
  for (const failure of laterFailures) {
    if (getTotalLength(summaryLines) + getTotalLength(failure) > availableLength) break;
    summaryLines.push(...failure);
    omittedCount--;
  }
  return [...summaryLines, ...formatOmittedCount(omittedCount)];
}

/** For output in no known format: returns the last lines, preceded by earlier lines that contain an error keyword. */
function summarizeUnknownFormat(lines: string[], maxLength: number): string {
  if (getTotalLength(lines) <= maxLength) return lines.join("\n");
  const linesBeforeTail = lines.slice(0, -getTailLines(lines, maxLength / 2).length);
  const keywordLines = [...new Set(linesBeforeTail.filter((line) => ERROR_KEYWORD.test(line)))].slice(
    0,
    MAX_KEYWORD_LINES,
  );
  while (getTotalLength(keywordLines) > maxLength / 2) keywordLines.pop();
  const tail = getTailLines(lines, maxLength - getTotalLength([...keywordLines, ELLIPSIS]));
  return [...keywordLines.filter((line) => !tail.includes(line)), ELLIPSIS, ...tail].join("\n");
}

/** Returns the last lines that fit in `maxLength`, and always at least one. */
function getTailLines(lines: string[], maxLength: number): string[] {
  const tail = [truncateMiddle(lines.at(-1) ?? "", Math.floor(maxLength))];
  for (let index = lines.length - 2; index >= 0; index--) {
    const line = lines[index] ?? "";
    if (getTotalLength(tail) + line.length > maxLength) break;
    tail.unshift(line);
  }
  return tail;
}

/** Counts a line break after each line. */
function getTotalLength(lines: string[]): number {
  return lines.reduce((sum, line) => sum + line.length + 1, 0);
}
