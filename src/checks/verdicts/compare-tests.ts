// Compares a run of the tests with a baseline run, test by test.
import type { TestReport, TestResult } from "../reports/test-report";
import { isTestNamed, type TestDeclaration } from "./declarations";

export interface TestRun {
  exitCode: number;
  report: TestReport;
}

export interface TestComparison {
  /** Tests that fail, and did not fail in the baseline. */
  newFailures: TestResult[];
  knownFailures: TestResult[];
  /** Tests that ran in the baseline, and are now skipped or absent without a declaration. */
  lostTests: TestResult[];
  removedTests: { test: TestResult; reason: string }[];
  renamedTests: { test: TestResult; successor: TestResult }[];
  addedTests: TestResult[];
  fixedTests: TestResult[];
}

/** Cargo's exit code for failed tests, which is the highest of any runner. */
const MAX_FAILURE_EXIT_CODE = 101;
/** The problems of a run in which every test has run. */
const COMPLETE_RUN_PROBLEM = /coverage|after a test had ended|package\(s\) failed/;

export function compareTests(
  baseline: TestReport,
  current: TestReport,
  declarations: TestDeclaration[],
): TestComparison {
  const [before, after] = [indexTests(baseline), indexTests(current)];
  const newTests = current.tests.filter((test) => hasRun(test) && !test.isLoadFailure && !hasRun(before.get(test.id)));
  const unmatchedTests = new Set(newTests);
  const successorsByPath = Map.groupBy(newTests, getLabelWithoutFile);
  const comparison: TestComparison = {
    newFailures: [],
    knownFailures: [],
    lostTests: [],
    removedTests: [],
    renamedTests: [],
    addedTests: [],
    fixedTests: [],
  };

  for (const test of baseline.tests.filter(({ id, status }) => status !== "skipped" && !hasRun(after.get(id)))) {
    const declaration = declarations.find(({ kind, name }) => kind !== "wrong" && isTestNamed(test, name));
    if (test.isLoadFailure) {
      const loadedTests = newTests.filter((newTest) => isFromFile(newTest, test));
      for (const loadedTest of loadedTests) unmatchedTests.delete(loadedTest);
      comparison.fixedTests.push(...loadedTests.filter(({ status }) => status === "passed"));
      // A failed hook has such an entry too, beside its file's tests.
      const isFileRun = current.tests.some((other) => other.file && other.file === test.file && hasRun(other));
      if (loadedTests.length > 0 || isFileRun) continue;
    }
    // A skipped test still exists, so a namesake elsewhere is not its successor.
    const namesakes = after.has(test.id) ? [] : (successorsByPath.get(getLabelWithoutFile(test)) ?? []);
    const renamedTests = newTests.filter(
      (newTest) => declaration?.kind === "renamed" && isTestNamed(newTest, declaration.reason),
    );
    const successor = [...namesakes, ...renamedTests].find((newTest) => unmatchedTests.has(newTest));
    if (successor) {
      unmatchedTests.delete(successor);
      before.set(successor.id, test);
      comparison.renamedTests.push({ test, successor });
    } else if (declaration?.kind === "removed") comparison.removedTests.push({ test, reason: declaration.reason });
    else comparison.lostTests.push(test);
  }

  for (const test of current.tests) {
    const hadFailed = before.get(test.id)?.status === "failed";
    if (test.status === "failed") (hadFailed ? comparison.knownFailures : comparison.newFailures).push(test);
    else if (test.status === "passed" && hadFailed) comparison.fixedTests.push(test);
  }
  return { ...comparison, addedTests: [...unmatchedTests] };
}

/**
 * Returns why the failed command of `run` may have failed for more than the failed tests that it names, or undefined if
 * those explain it.
 */
export function findUnexplainedFailure(
  { exitCode, report }: TestRun,
  baseline: TestRun | undefined,
): string | undefined {
  if (exitCode === 0) return undefined;
  const { problems } = report;
  // Every other problem can hide tests that did not run, whether or not the baseline has it too.
  const isKnown =
    problems.some((problem) => COMPLETE_RUN_PROBLEM.test(problem)) &&
    problems.every(
      (problem) =>
        (COMPLETE_RUN_PROBLEM.test(problem) || problem.includes("no failed test")) &&
        baseline?.report.problems.includes(problem),
    );
  if (problems.length > 0 && !isKnown) return problems.join("; ");
  // Mocha exits with its number of failures, and a crash with a higher code than failed tests.
  const isExpected = exitCode <= Math.max(baseline?.exitCode || MAX_FAILURE_EXIT_CODE, listFailedTests(report).length);
  return isExpected ? undefined : `its exit code is ${exitCode}`;
}

/** Returns `addedTests` without the closest match of each of `unstableTests`, whose names differ in every run. */
export function omitRegeneratedTests(addedTests: TestResult[], unstableTests: TestResult[]): TestResult[] {
  const remainingTests = new Set(addedTests);
  for (const { file, label } of unstableTests) {
    const countSharedCharacters = (test: TestResult): number =>
      `${label}\0`.split("").findIndex((character, index) => character !== test.label[index]);
    const [match] = [...remainingTests]
      .filter((test) => test.file === file)
      .sort((first, second) => countSharedCharacters(second) - countSharedCharacters(first));
    if (match) remainingTests.delete(match);
  }
  return [...remainingTests];
}

export function countPassedTests({ tests, unnamedPassCount = 0 }: TestReport): number {
  return tests.filter(({ status }) => status === "passed").length + unnamedPassCount;
}

export function listFailedTests({ tests }: TestReport): TestResult[] {
  return tests.filter(({ status }) => status === "failed");
}

export function indexTests({ tests }: TestReport): Map<string, TestResult> {
  return new Map(tests.map((test) => [test.id, test]));
}

export function hasRun(test: TestResult | undefined): boolean {
  return test !== undefined && test.status !== "skipped";
}

/** Whether `test` can be one of those that `loadFailure` stands for. Its `file` may be a package's directory. */
export function isFromFile({ file }: TestResult, loadFailure: TestResult): boolean {
  if (file === undefined || loadFailure.file === undefined) return true;
  return file === loadFailure.file || file.startsWith(`${loadFailure.file}/`);
}

/** Whether two failures of one test have the same message, apart from numbers and stack frames. */
export function isSameFailure(first: TestResult, second: TestResult | undefined): boolean {
  const normalize = (message = ""): string => (message.trim().split("\n")[0] ?? "").replace(/\S*[\\/]\S*|\d+/g, "");
  return normalize(first.message) === normalize(second?.message);
}

/** Returns the part of the test's label that stays the same when it moves to another file. */
function getLabelWithoutFile({ label, file, name }: TestResult): string {
  return file === undefined ? name : label.slice(file.length);
}
