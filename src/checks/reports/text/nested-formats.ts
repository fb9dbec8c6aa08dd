// Parses the formats that nest tests by indentation and print a suite's result after its tests: TAP, and the spec
// reporter of node:test.
import type { RunnerTest } from "../test-report";
import type { ParsedText } from "./parsed-text";

interface NestedResult extends Pick<RunnerTest, "status" | "path"> {
  indent: number;
  isSuite?: boolean;
}

const SCRIPT_FILE = /^\S+\.[cm]?[jt]sx?$/;

export function parseTap(lines: string[]): ParsedText {
  const results: NestedResult[] = [];
  let comment: string[] = [];
  let yamlEnd: string | undefined;
  for (const [index, line] of lines.entries()) {
    const previousResult = results.at(-1);
    const [, indent = "", not, dash, description] = /^( *)(not )?ok \d+( -)?(?: (.*))?$/.exec(line) ?? [];
    if (yamlEnd !== undefined) {
      if (line === yamlEnd) yamlEnd = undefined;
      else if (previousResult && line === yamlEnd.replace("...", "type: 'suite'")) previousResult.isSuite = true;
    } else if (/^ +---$/.test(line) && /^ *(not )?ok \d/.test(lines[index - 1] ?? "")) {
      yamlEnd = line.replace("---", "...");
    } else if (/^ *(not )?ok \d+( |$)/.test(line)) {
      const [name = "", directive = ""] = (description ?? "").split(/(?:^| )# (?=skip|todo|time=)/i);
      const status = /^(skip|todo)/i.test(directive) ? "skipped" : not ? "failed" : "passed";
      // tape prints a test's name as a comment, and then one result for each assertion.
      const path = [...(dash ? [] : comment), name.replace(/\\([#\\])/g, "$1")];
      results.push({ indent: indent.length, path, status });
    } else if (line.startsWith("# ")) comment = [line.slice(2)];
  }
  const countLines = (pattern: RegExp): number => lines.filter((line) => pattern.test(line)).length;
  const plannedCount = lines.reduce((sum, line) => sum + Number(/^1\.\.(\d+)/.exec(line)?.[1] ?? 0), 0);
  return {
    tests: nestResults(results, countLines(/^# duration_ms /) > 0),
    isIncomplete:
      countLines(/^\s*Bail out!/) > 0 ||
      countLines(/^TAP version /) > countLines(/^1\.\.\d/) ||
      plannedCount > results.filter(({ indent }) => indent === 0).length,
  };
}

export function parseNodeSpec(lines: string[]): ParsedText {
  if (!lines.some((line) => /^ℹ tests \d/.test(line))) return { tests: [] };
  const results = lines.flatMap((line, index): NestedResult[] => {
    const [, indent = "", symbol, name, directive] = /^( *)([✔✖﹣⚠]) (.*) \([\d.]+ms\)( # .*)?$/.exec(line) ?? [];
    // Each failure is repeated after the totals, below its location.
    if (name === undefined || lines[index - 1]?.startsWith("test at ")) return [];
    const status = directive ? "skipped" : symbol === "✖" ? "failed" : "passed";
    return [{ indent: indent.length, path: [name], status }];
  });
  return { tests: nestResults(results, true) };
}

/** Prefixes each test with its suites. node:test reports a file by its name only if it has no tests or fails to load. */
function nestResults(results: NestedResult[], isNodeTest: boolean): RunnerTest[] {
  const tests: (RunnerTest & { indent: number })[] = [];
  for (const { indent, path, status, isSuite } of results) {
    const children = tests.slice(tests.findLastIndex((test) => test.indent <= indent) + 1);
    for (const child of children) Object.assign(child, { indent, path: [...path, ...child.path] });
    const isOwnFailure = status === "failed" && children.every((child) => child.status !== "failed");
    if (isNodeTest && indent === 0 && children.length === 0 && SCRIPT_FILE.test(path.join())) {
      if (isOwnFailure) tests.push({ indent, file: path.join(), path: [], status, isLoadFailure: true });
    } else if (isOwnFailure || (children.length === 0 && !isSuite))
      tests.push({ indent, path, status, isLoadFailure: isSuite || children.length > 0 });
  }
  return tests;
}
