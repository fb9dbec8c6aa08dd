import type { RunnerTest } from "../test-report";

/** What a parser finds in a command's output. It finds no tests in the output of another runner. */
export interface ParsedText {
  tests: RunnerTest[];
  /** Whether the runner crashed or stopped early. */
  isIncomplete?: boolean;
  /** The number of passing tests according to the runner's totals, whether or not they are in `tests`. */
  passCount?: number;
}

/** Returns the sum of the numbers that the first group of `pattern` matches, or undefined if no line matches. */
export function sumMatches(lines: string[], pattern: RegExp): number | undefined {
  const counts = lines.flatMap((line) => (pattern.test(line) ? Number(pattern.exec(line)?.[1] ?? 0) : []));
  return counts.length > 0 ? counts.reduce((sum, count) => sum + count) : undefined;
}
