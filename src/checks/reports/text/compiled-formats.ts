// Parses the output of `go test -v` and `cargo test`.
import type { RunnerTest } from "../test-report";
import { type ParsedText, sumMatches } from "./parsed-text";

const STATUSES: Record<string, RunnerTest["status"]> = {
  PASS: "passed",
  ok: "passed",
  FAIL: "failed",
  FAILED: "failed",
};

export function parseGoTest(lines: string[]): ParsedText {
  const tests: RunnerTest[] = [];
  const startedNames = new Set<string>();
  /** The lines that each test of the current package printed. */
  const logs = new Map<string, string[]>();
  let log: string[] = [];
  let packageTests: RunnerTest[] = [];
  let isIncomplete = false;
  for (const line of lines) {
    const [, event, activeName] = /^=== (RUN|CONT|NAME) +(\S+)$/.exec(line) ?? [];
    const [, outcome = "", name] = /--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$/.exec(line) ?? [];
    const [, packageOutcome, packageName] = /^(ok {2}|FAIL)\t(\S+)/.exec(line) ?? [];
    const logName = activeName ?? name;
    if (logName) {
      log = logs.get(logName) ?? [];
      logs.set(logName, log);
    }
    if (event === "RUN" && activeName) startedNames.add(activeName);
    // A test may log the output of another `go test`, whose tests were not started here.
    else if (name && (startedNames.size === 0 || startedNames.has(name)))
      packageTests.push({ path: name.split("/"), status: STATUSES[outcome] ?? "skipped" });
    else if (packageName) {
      if (packageOutcome === "FAIL") {
        const hasPanicked = log.some((logLine) => /^(panic|fatal error): /.test(logLine));
        isIncomplete ||= hasPanicked || startedNames.size > packageTests.length;
        if (!packageTests.some(({ status }) => status === "failed"))
          packageTests.push({ path: [], status: "failed", isLoadFailure: true });
      }
      for (const test of packageTests) {
        const message = (logs.get(test.path.join("/")) ?? log).join("\n");
        tests.push({ ...test, path: [packageName, ...test.path], message });
      }
      [packageTests, log] = [[], []];
      startedNames.clear();
      logs.clear();
    } else if (!/^(=== |FAIL$|exit status )/.test(line)) log.push(line.trim());
  }
  return { tests: [...tests, ...packageTests], isIncomplete: isIncomplete || packageTests.length > 0 };
}

export function parseCargoTest(lines: string[]): ParsedText {
  const tests: RunnerTest[] = [];
  let target: string[] = [];
  let pendingTest: RunnerTest | undefined;
  let isRunning = false;
  let isInFailureDetails = false;
  let isIncomplete = false;
  for (const line of lines) {
    const header = /^ +(?:Running (?:unittests )?(\S+) \(.*[\\/](.+?)-[\da-f]+(?:\.exe)?\)|Doc-tests (\S+))$/.exec(
      line,
    );
    const [, name, rest = ""] = /^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. ?(.*)$/.exec(line) ?? [];
    const [, uncompiledPackage] = /^error: could not compile `(.+?)`/.exec(line) ?? [];
    if (header || /^running \d+ tests?$/.test(line)) {
      if (!header && isInFailureDetails) continue;
      isIncomplete ||= isRunning && Boolean(header);
      if (header) target = header[3] ? [header[3], "doc"] : [header[2] ?? "", header[1] ?? ""];
      [isRunning, isInFailureDetails] = [!header, false];
    } else if (line.startsWith("test result: ")) [isRunning, isInFailureDetails] = [false, false];
    else if (line === "failures:") isInFailureDetails = true;
    else if (uncompiledPackage) {
      isIncomplete = true;
      if (!tests.some(({ path }) => path.join() === uncompiledPackage))
        tests.push({ path: [uncompiledPackage], status: "failed", isLoadFailure: true });
    } else if (isRunning && !isInFailureDetails) {
      if (name) {
        pendingTest = { path: [...target, name.replace(/ ?\(line \d+\)$/, "")], status: "failed" };
        tests.push(pendingTest);
      }
      // With --nocapture, a test's own output comes between its name and its result.
      const [, outcome] = /^(ok$|FAILED$|ignored)/.exec(name ? rest : line) ?? [];
      if (pendingTest && outcome) {
        pendingTest.status = STATUSES[outcome] ?? "skipped";
        pendingTest = undefined;
      }
    } else if (isInFailureDetails) {
      // `cargo test --quiet` names only the tests that failed.
      const [, failedName] = /^---- (.+?)(?: ?\(line \d+\))? stdout ----$/.exec(line) ?? [];
      if (failedName && !tests.some(({ path, status }) => status === "failed" && path.at(-1) === failedName))
        tests.push({ path: [...target, failedName], status: "failed" });
    }
  }
  const countLines = (pattern: RegExp): number => lines.filter((line) => pattern.test(line)).length;
  const failedTargetCount = countLines(/^error: (doc)?test failed, to rerun/);
  return {
    tests,
    passCount: sumMatches(lines, /^test result: \w+\. (\d+) passed/),
    isIncomplete:
      isIncomplete ||
      isRunning ||
      failedTargetCount > countLines(/^test result: FAILED/) ||
      // Only --no-fail-fast prints the number of failed targets.
      (failedTargetCount > 0 && countLines(/^error: \d+ targets? failed/) === 0),
  };
}
