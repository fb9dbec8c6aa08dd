// Compares the output of a linter or a type checker that fails with and without a change.
import { renderTerminalOutput } from "../../base/terminal-output";

const DIAGNOSTIC_PATTERN = /\b(?:error|warning)\b|[✖×]|\.\w+[:(]\d+|^\s*\d+:\d+\s/i;
const TOTAL_PATTERN = /\b(\d+) (?:error|problem)s?\b/gi;
/** A line of source in a code frame, which changes when a neighbouring line does. */
const CODE_FRAME_PATTERN = /^\s*>?\s*\d*\s*[│|]/;

/** Returns the diagnostics in `output` that `baselineOutput` lacks. An edit moves lines, so numbers are ignored. */
export function listNewDiagnostics(output: string, baselineOutput: string): string[] {
  const [lines = [], baselineLines = []] = [output, baselineOutput].map((text) =>
    addFileHeadings(
      renderTerminalOutput(text)
        .split("\n")
        .filter((line) => line.trim() && !CODE_FRAME_PATTERN.test(line)),
    ),
  );
  const hasKnownFormat = baselineLines.some((line) => DIAGNOSTIC_PATTERN.test(line) && !hasTotal(line));
  const isCompared = (line: string): boolean => !hasTotal(line) && (!hasKnownFormat || DIAGNOSTIC_PATTERN.test(line));
  const unmatchedLines = Map.groupBy(baselineLines.filter(isCompared), normalizeLine);
  const newLines = lines.filter((line) => isCompared(line) && !unmatchedLines.get(normalizeLine(line))?.pop());
  // A tool may print only its first diagnostics.
  const hasMoreErrors = sumTotals(lines) > sumTotals(baselineLines);
  return newLines.length === 0 && hasMoreErrors ? lines.filter(hasTotal) : newLines;
}

/** ESLint names a file once, above its indented diagnostics. */
function addFileHeadings(lines: string[]): string[] {
  let file = "";
  return lines.map((line) => {
    if (/^\S/.test(line)) file = /^\S+\.\w+$/.test(line) ? line : "";
    return /^\s+\d+:\d+\s/.test(line) && file ? `${file}:${line.trim()}` : line;
  });
}

function normalizeLine(line: string): string {
  return line.replace(/\d+|[\s━─]+/g, "");
}

function hasTotal(line: string): boolean {
  return line.search(TOTAL_PATTERN) >= 0;
}

function sumTotals(lines: string[]): number {
  return lines.flatMap((line) => [...line.matchAll(TOTAL_PATTERN)]).reduce((sum, [, count]) => sum + Number(count), 0);
}
