// Parses the default output of Bun, Jest, Vitest, Mocha, pytest and unittest. Except for Bun, it is read only if the
// runner could not be observed, and it may count the passing tests without naming them.
import type { RunnerTest } from "../test-report";
import { type ParsedText, sumMatches } from "./parsed-text";

const BUN_STATUSES: Record<string, RunnerTest["status"]> = {
  "(pass)": "passed",
  "✓": "passed",
  "(fail)": "failed",
  "✗": "failed",
};

export function parseBunTest(lines: string[]): ParsedText {
  const tests: RunnerTest[] = [];
  let file: string | undefined;
  let isRunning = false;
  let hasStopped = false;
  for (const line of lines) {
    if (line.startsWith("bun test v")) [isRunning, hasStopped] = [true, hasStopped || isRunning];
    // Failed and skipped tests are repeated before the totals.
    else if (/^\d+ tests? (failed|skipped|todo):$|^ *\d+ pass$/.test(line)) isRunning = false;
    if (!isRunning) continue;
    file = /^(?:::group::)?(\S.*\.[cm]?[jt]sx?):$/.exec(line)?.[1] ?? file;
    const [, symbol = "", name] =
      /^(\((?:pass|fail|skip|todo)\)|[✓✗»✎]) (.*?)(?: \(attempt \d+\))?(?: \[[\d.]+m?s\])?$/.exec(line) ?? [];
    if (name) tests.push({ file, path: name.split(" > "), status: BUN_STATUSES[symbol] ?? "skipped" });
    else if (line === "# Unhandled error between tests")
      tests.push({ file, path: [], status: "failed", isLoadFailure: true });
  }
  return { tests, passCount: sumMatches(lines, /^ +(\d+) pass$/), isIncomplete: isRunning || hasStopped };
}

export function parseJest(lines: string[]): ParsedText {
  let file: string | undefined;
  const tests = lines.flatMap((line) => {
    file = /^ ?(?:FAIL|PASS) +(\S.*?)(?: \([\d.]+ m?s.*\))?$/.exec(line)?.[1] ?? file;
    const [, name] = /^ {2}● (?!Console$)(.+)$/.exec(line) ?? [];
    if (!name || !file) return [];
    return createFailure(file, name === "Test suite failed to run" ? [] : name.split(" › "));
  });
  const passCount = sumMatches(lines, /^Tests: +(?:.*?(\d+) passed, )?.*\d+ total$/);
  const hasBailed = lines.some((line) => /^Test Suites: .*\d+ of \d+ total$/.test(line) && !line.includes("skipped"));
  return { tests: removeRepeats(tests), passCount, isIncomplete: hasBailed || passCount === undefined };
}

export function parseVitest(lines: string[]): ParsedText {
  const tests = lines.flatMap((line) => {
    const [, name] = /^ FAIL {2}(?:\|.+?\| +)?(.+ > .+|\S+(?= \[ .+ \]$))/.exec(line) ?? [];
    const [file, ...path] = name?.split(" > ") ?? [];
    return file ? createFailure(file, path) : [];
  });
  const passCount = sumMatches(lines, /^ +Tests {2}(?:.*?(\d+) passed)?/);
  const hasUnhandledErrors = lines.some((line) => /^⎯+ Unhandled /.test(line));
  return { tests: removeRepeats(tests), passCount, isIncomplete: hasUnhandledErrors || passCount === undefined };
}

export function parseMocha(lines: string[]): ParsedText {
  let isInFailureList = false;
  const tests = lines.flatMap((line, index) => {
    if (/^ {2}\d+ (passing|failing)\b/.test(line)) isInFailureList = line.endsWith("failing");
    if (/Exception during run: /.test(line)) return { ...createFailure(undefined, []), path: ["mocha"], message: line };
    if (!isInFailureList || !/^ {2}\d+\) \S/.test(line)) return [];
    const nameLines = lines.slice(index, index + 20);
    const path = nameLines.slice(0, nameLines.findIndex((nameLine) => nameLine.endsWith(":")) + 1);
    return createFailure(
      undefined,
      path.map((name) => name.replace(/^ {2}\d+\) |^ +|:$/g, "")),
    );
  });
  return { tests, passCount: sumMatches(lines, /^ {2}(\d+) passing \(/) };
}

export function parsePytest(lines: string[]): ParsedText {
  const tests = lines.flatMap((line): RunnerTest[] => {
    const [, outcome, file, name = "", parameters = ""] =
      /^(PASSED|FAILED|ERROR) ([^\s:]+\.\w+)(?:::([^\s[]+)(\[.*?\])?)?(?: - .*)?$/.exec(line) ?? [];
    if (!file) return [];
    const path = name ? name.split("::") : [];
    if (parameters) path.push(`${path.pop()}${parameters}`);
    return [outcome === "PASSED" ? { file, path, status: "passed" } : createFailure(file, path)];
  });
  const passCount = sumMatches(lines, /^(?:=+ )?(?=\d+ (?:passed|failed|error))(?:.*?(\d+) passed)?.* in [\d.]+s\b/);
  const isInterrupted = lines.some((line) => /^!+ .+ !+$/.test(line));
  return { tests: removeRepeats(tests), passCount, isIncomplete: isInterrupted || passCount === undefined };
}

export function parseUnittest(lines: string[]): ParsedText {
  const failures = lines.flatMap((line) => {
    const [, name, owner = ""] = /^(?:FAIL|ERROR): (\S+) \(([\w.]+)\)/.exec(line) ?? [];
    if (!name) return [];
    const isLoadFailure = owner.includes("._FailedTest");
    return {
      ...createFailure(undefined, isLoadFailure ? [name] : [owner.replace(`.${name}`, ""), name]),
      isLoadFailure,
    };
  });
  const tests = removeRepeats(failures);
  const runCount = sumMatches(lines, /^Ran (\d+) tests? in [\d.]+s$/);
  const skipCount = sumMatches(lines, /^(?:OK|FAILED) \(.*skipped=(\d+)/) ?? 0;
  const passCount = runCount && Math.max(0, runCount - skipCount - tests.length);
  return { tests, passCount, isIncomplete: runCount === undefined };
}

function createFailure(file: string | undefined, path: string[]): RunnerTest {
  return { file, path, status: "failed", isLoadFailure: path.length === 0 };
}

/** A test is printed once for each of its errors, and again in a closing summary. The last entry is kept. */
function removeRepeats(tests: RunnerTest[]): RunnerTest[] {
  return [...new Map(tests.map((test) => [JSON.stringify([test.file, test.path]), test])).values()];
}
