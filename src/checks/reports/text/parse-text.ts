// Finds the runners' reports in the text that a command printed.
import { listFailureExcerpts } from "../../../base/failure-output";
import { renderTerminalOutput } from "../../../base/terminal-output";
import { getValueAtPath, tryParseJson } from "../../../formats/value";
import type { RunnerReport, RunnerTest } from "../test-report";
import { parseCargoTest, parseGoTest } from "./compiled-formats";
import { parseNodeSpec, parseTap } from "./nested-formats";
import type { ParsedText } from "./parsed-text";
import { parseBunTest, parseJest, parseMocha, parsePytest, parseUnittest, parseVitest } from "./script-formats";

const PARSERS: Record<string, (lines: string[]) => ParsedText> = {
  TAP: parseTap,
  node: parseNodeSpec,
  bun: parseBunTest,
  jest: parseJest,
  vitest: parseVitest,
  mocha: parseMocha,
  pytest: parsePytest,
  unittest: parseUnittest,
  go: parseGoTest,
  cargo: parseCargoTest,
};

/** Bounds the time that the parsers' patterns take on a line of minified code or data. */
const MAX_LINE_LENGTH = 2000;
const MAX_MESSAGE_COUNT = 200;
/** What pnpm and Bun ("api test: ") or Turborepo ("api:test: ") put before each line of a package's script. */
const PACKAGE_PREFIX = /^(?!error:)([\w@./-]+)[ :]test(?::[\w:-]+)?:(?: |$)/;
/** What npm prints before a package's script. */
const PACKAGE_HEADER = /^(?:>|npm notice run) (@?[^\s@]+)(?:@\S+)? test\S*$/;

/** Returns a report for each runner and workspace package in `output`. */
export function parseRunnerText(output: string): RunnerReport[] {
  return [...splitByPackage(output)].flatMap(([packageName, lines]) =>
    Object.entries(PARSERS).flatMap(([runner, parse]) => {
      const { tests, passCount, isIncomplete } = parse(lines);
      if (tests.length === 0 && passCount === undefined) return [];
      addMessages(tests, lines);
      return {
        runner,
        packageName,
        tests,
        problems: isIncomplete ? [`${runner} stopped before it had run every test`] : [],
        unnamedPassCount: Math.max(0, (passCount ?? 0) - tests.filter(({ status }) => status === "passed").length),
      };
    }),
  );
}

/** Lines that belong to no workspace package have the key "". */
function splitByPackage(output: string): Map<string, string[]> {
  const lines = renderTerminalOutput(output.replace(/^\uFEFF/, "")).split("\n");
  const linesByPackage = new Map<string, string[]>();
  const hasSeveralPackages = new Set(lines.flatMap((line) => PACKAGE_HEADER.exec(line)?.[1] ?? [])).size > 1;
  let currentPackage = "";
  for (const line of unwrapGoEvents(lines)) {
    if (hasSeveralPackages) currentPackage = PACKAGE_HEADER.exec(line)?.[1] ?? currentPackage;
    const [prefix = "", packageName = currentPackage] = PACKAGE_PREFIX.exec(line) ?? [];
    const packageLines = linesByPackage.get(packageName) ?? [];
    packageLines.push(line.slice(prefix.length, MAX_LINE_LENGTH).trimEnd());
    linesByPackage.set(packageName, packageLines);
  }
  return linesByPackage;
}

/** Replaces the events of `go test -json`, in which packages are interleaved, by each package's text. */
function unwrapGoEvents(lines: string[]): string[] {
  const { events = [], text = [] } = Object.groupBy(lines, (line) => (line.startsWith('{"Time":') ? "events" : "text"));
  const eventsByPackage = Map.groupBy(events.map(tryParseJson), (event) => getValueAtPath(event, ["Package"]));
  const outputs = [...eventsByPackage.values()].flat().map((event) => getValueAtPath(event, ["Output"]) ?? "");
  return [...text, ...outputs.join("").split("\n")];
}

function addMessages(tests: RunnerTest[], lines: string[]): void {
  const failedTests = tests
    .filter(({ status, message }) => status === "failed" && !message?.trim())
    .slice(0, MAX_MESSAGE_COUNT);
  const excerpts = failedTests.length > 0 ? listFailureExcerpts(lines.join("\n")) : [];
  for (const test of failedTests) {
    const name = test.path.at(-1) ?? test.file ?? "";
    const namePattern = new RegExp(`(?<!\\w)${RegExp.escape(name)}(?![\\w/])`);
    const index = excerpts.findIndex(([heading = ""]) => namePattern.test(heading));
    // Tests of the same name are printed in the order of their excerpts.
    const excerpt = index >= 0 ? excerpts.splice(index, 1)[0]?.slice(1) : test.isLoadFailure ? excerpts[0] : undefined;
    test.message = excerpt?.join("\n");
  }
}
