// Decides whether a run of the tests lets a change pass, and rules out flaky tests before it blames the change.
import { summarizeFailures, summarizeFailuresWithTail } from "../../base/failure-output";
import { formatCount, toSingleLine, truncateLines, truncateMiddle } from "../../base/text";
import type { TestResult } from "../../checks/reports/test-report";
import {
  compareTests,
  countPassedTests,
  findUnexplainedFailure,
  hasRun,
  indexTests,
  isSameFailure,
  listFailedTests,
  omitRegeneratedTests,
  type TestComparison,
} from "../../checks/verdicts/compare-tests";
import { readMaskedText } from "../../store/outputs";
import { renderBuiltInPrompt } from "../prompt-template";
import lostTestsPrompt from "../prompts/lost-tests.md" with { type: "text" };
import verifyPrompt from "../prompts/verify.md" with { type: "text" };
import type { CheckFailure } from "./check";
import type { CheckCommand } from "./check-runner";
import type { CheckTarget } from "./check-target";
import { type CheckRun, MAX_PARSED_LENGTH } from "./run-cache";

/** The number of characters of a failed check's output that are sent to the model. */
const MAX_FEEDBACK_LENGTH = 8000;
const MAX_CAUSE_LENGTH = 1500;
const MAX_LISTED_TESTS = 50;
/** The exit codes of a command that was stopped for its time or its output. Repeating it would take as long again. */
const STOPPED_EXIT_CODES = [124, 130, 141];

export interface TestBaseline {
  run: CheckRun;
  /** It is a run of the same tests, so each of them has to run again. */
  isSameSuite: boolean;
  /** Returns a second run without the change, if the files that the change started from are still to be had. */
  runAgain?(): Promise<CheckRun>;
  /** A test that fails in `runAgain` is flaky, as opposed to broken by other work since `run`. */
  isOfSameFiles: boolean;
}

export interface PassedTests {
  run: CheckRun;
  comparison: TestComparison;
  flakyTests: string[];
}

/** Judges `firstRun` of `check` on `target`. Without `baseline`, only the exit code counts. */
export async function judgeTests(
  check: CheckCommand,
  target: CheckTarget,
  firstRun: CheckRun,
  baseline?: TestBaseline,
): Promise<CheckFailure | PassedTests> {
  const baselineReport = baseline?.run.report ?? { tests: [], problems: [] };
  const flakyTests = new Map<string, string>();
  let run = firstRun;
  let comparison = compareTests(baselineReport, run.report, target.declarations);

  const isUnconfirmed = ({ id }: TestResult): boolean => !target.confirmedFailures.has(id);
  const isOpaque = comparison.newFailures.length === 0 && baseline?.run.exitCode === 0;
  const mayBeFlaky = run.failure && (comparison.newFailures.some(isUnconfirmed) || isOpaque);
  if (target.isFinal && mayBeFlaky && !STOPPED_EXIT_CODES.includes(run.exitCode)) {
    run = await target.run(check, true);
    for (const { id, label } of [...listFixedTests(firstRun, run), ...listFixedTests(run, firstRun)])
      flakyTests.set(id, label);
    if (!run.failure && flakyTests.size === 0) flakyTests.set("", `\`${check.command.masked}\``);
    comparison = compareTests(baselineReport, run.report, target.declarations);
  }
  const baselineTests = indexTests(baselineReport);
  let newFailures = comparison.newFailures.filter(({ id }) => !flakyTests.has(id));
  let lostTests = baseline?.isSameSuite ? comparison.lostTests : [];
  // The baseline's own failure may have been a collision.
  const alteredFailures = comparison.knownFailures.filter((test) => !isSameFailure(test, baselineTests.get(test.id)));
  const hasOnlyOldFailures = newFailures.every(({ id }) => baselineTests.has(id));
  const suspectedCount = lostTests.length + (baseline?.isOfSameFiles ? newFailures.length + alteredFailures.length : 0);
  if (baseline?.runAgain && suspectedCount > 0 && hasOnlyOldFailures && !findUnexplainedFailure(run, baseline.run)) {
    const secondBaseline = await baseline.runAgain();
    const secondTests = indexTests(secondBaseline.report);
    const getStatus = ({ id }: TestResult): string | undefined => secondTests.get(id)?.status;
    const isComplete = secondTests.size >= baselineTests.size || !findUnexplainedFailure(secondBaseline, baseline.run);
    if (isComplete && secondTests.size > 0) {
      const unstableTests = lostTests.filter(({ id }) => baseline.isOfSameFiles && !hasRun(secondTests.get(id)));
      comparison = { ...comparison, addedTests: omitRegeneratedTests(comparison.addedTests, unstableTests) };
      lostTests = lostTests.filter(({ id }) => hasRun(secondTests.get(id)));
      const flakyFailures = newFailures.filter((test) => baseline.isOfSameFiles && getStatus(test) === "failed");
      for (const { id, label } of flakyFailures) flakyTests.set(id, label);
      newFailures = [...newFailures, ...alteredFailures.filter((test) => getStatus(test) === "passed")];
      newFailures = newFailures.filter(({ id }) => !flakyTests.has(id));
    }
  }
  for (const { id } of target.isFinal ? listFailedTests(run.report) : [])
    if (!flakyTests.has(id)) target.confirmedFailures.add(id);

  newFailures.push(...comparison.knownFailures.filter(({ label }) => target.earlierTests.includes(label)));
  const unexplainedFailure = findUnexplainedFailure(run, baseline?.run);
  const hasFailed = baseline ? newFailures.length > 0 || unexplainedFailure !== undefined : run.failure !== undefined;
  if (hasFailed) return describeFailedRun(check, target, run, { ...comparison, newFailures }, unexplainedFailure);
  const lostCount = baseline?.isSameSuite ? countLostUnnamedTests(baseline.run, run, comparison) : 0;
  if (baseline?.isOfSameFiles) lostTests = [...lostTests, ...listLostEarlierTests(target, run)];
  if (lostTests.length + lostCount > 0) return describeLostTests(target, lostTests, lostCount);
  return { run, comparison, flakyTests: [...flakyTests.values()] };
}

/** Returns the tests that fail in `failedRun` and pass in `otherRun`. */
function listFixedTests(failedRun: CheckRun, otherRun: CheckRun): TestResult[] {
  const otherTests = indexTests(otherRun.report);
  return listFailedTests(failedRun.report).filter(({ id }) => otherTests.get(id)?.status === "passed");
}

function listLostEarlierTests({ earlierTests, declarations }: CheckTarget, { report }: CheckRun): TestResult[] {
  if (earlierTests.length === 0) return [];
  const testsByLabel = new Map(report.tests.map((test) => [test.label, test]));
  const tests = earlierTests.map((label): TestResult => {
    const parts = label.split(" > ");
    return {
      id: label,
      label,
      name: parts.at(-1) ?? label,
      file: parts[0],
      ...testsByLabel.get(label),
      status: "passed",
    };
  });
  return compareTests({ tests, problems: [] }, report, declarations).lostTests;
}

/** A runner that only counts its passing tests shows a loss as a lower count. */
function countLostUnnamedTests(baseline: CheckRun, run: CheckRun, { removedTests }: TestComparison): number {
  if (!baseline.report.unnamedPassCount) return 0;
  return Math.max(0, countPassedTests(baseline.report) - countPassedTests(run.report) - removedTests.length);
}

export function describeFailedRun(
  { command }: CheckCommand,
  { maskSecrets }: CheckTarget,
  { failure = "reported failed tests", output }: CheckRun,
  { newFailures, knownFailures }: Pick<TestComparison, "newFailures" | "knownFailures">,
  unexplainedFailure?: string,
): CheckFailure {
  const text = readMaskedText(output, MAX_PARSED_LENGTH);
  const describeTests = (maxLength: number): string =>
    truncateMiddle(
      maskSecrets(
        truncateLines(newFailures.map(({ label, message }) => `New failure: ${label}\n${message ?? ""}`.trim())).join(
          "\n",
        ),
      ),
      maxLength,
    );
  // The output would bury a new failure among the known ones.
  const isFiltered = knownFailures.length > 0 && newFailures.length > 0;
  const refusal =
    knownFailures.length > 0 &&
    unexplainedFailure &&
    `The failures from before cannot be tolerated, since the rest is unproved: ${unexplainedFailure}.`;
  const knownFailuresNote =
    knownFailures.length > 0 && `These failed before you began, and may go on failing:\n${listLabels(knownFailures)}`;
  const feedback = renderBuiltInPrompt(verifyPrompt, {
    command: command.masked,
    failure,
    output: isFiltered ? describeTests(MAX_FEEDBACK_LENGTH) : summarizeFailuresWithTail(text, MAX_FEEDBACK_LENGTH),
  });
  const summary = isFiltered ? describeTests(MAX_CAUSE_LENGTH) : summarizeFailures(text);
  return {
    cause: maskSecrets([`verify ${failure}.`, refusal, summary].filter(Boolean).join("\n")),
    feedback: maskSecrets([feedback, refusal || knownFailuresNote].filter(Boolean).join("\n\n")),
    failures: [...newFailures, ...knownFailures].map(({ id }) => id),
  };
}

function describeLostTests({ maskSecrets }: CheckTarget, lostTests: TestResult[], unnamedCount: number): CheckFailure {
  const count = formatCount(Math.max(lostTests.length, unnamedCount), "test");
  const names = toSingleLine(
    truncateLines(
      lostTests.map(({ label }) => label),
      5,
    ).join("; "),
    MAX_CAUSE_LENGTH,
  );
  return {
    cause: maskSecrets(`verify failed: ${count} that ran before did not run${names ? `: ${names}` : "."}`),
    feedback: maskSecrets(renderBuiltInPrompt(lostTestsPrompt, { count, tests: listLabels(lostTests) })),
    failures: lostTests.map(({ id }) => id),
  };
}

function listLabels(tests: TestResult[]): string {
  return truncateLines(
    tests.map(({ label }) => label),
    MAX_LISTED_TESTS,
  ).join("\n");
}
