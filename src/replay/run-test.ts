// Replays an offline test, and compares the result with its expectations.

import { diffArrays } from "diff";
import { formatSuggestion } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import type { AppDirectories } from "../config/directories";
import { type ReplayedStep, type ReplayResult, replayWorkflow } from "./replay";
import { type OfflineTest, readTestFile, type TestStep, writeTestFile } from "./test-file";

const REQUEST_KEYS = ["agent", "question", "prompt", "run", "uses", "text", "verify", "hooks"] as const;
const MAX_DIFF_LINES = 20;
/** Beyond this, both texts are shown whole, because the search for a minimal diff is quadratic. */
const MAX_CHANGED_LINES = 1000;
const MAX_DIFF_LINE = 300;

export interface TestDifference {
  /** Absent for a difference in the run as a whole. */
  step?: string;
  /** The test key whose expectation failed. */
  key: string;
  expected?: string;
  actual?: string;
  /** A message for the user, which may have several lines. */
  message: string;
}

/**
 * Replays the offline test in `file`, and returns its differences from the expectations. With `shouldUpdate`, rewrites
 * the file to expect the actual results. Throws if the test or its workflow cannot be read.
 */
export async function runOfflineTest(
  directories: AppDirectories,
  file: string,
  shouldUpdate = false,
): Promise<TestDifference[]> {
  const test = readTestFile(file);
  const answersByName = new Map(
    test.steps.map((scriptedAnswer, rank) => [scriptedAnswer.step, { scriptedAnswer, rank }]),
  );
  const replayResult = await replayWorkflow(directories, test, ({ name }) => answersByName.get(name));
  const differences = compareWithReplay(test, replayResult);
  if (shouldUpdate && differences.length > 0) writeTestFile(file, updateExpectations(test, replayResult));
  return differences;
}

function compareWithReplay(
  test: OfflineTest,
  { outcome, cause = "", steps, maskSecrets }: ReplayResult,
): TestDifference[] {
  const stepsByName = new Map(steps.map((step) => [step.name, step]));
  const listedNames = new Set(test.steps.map(({ step }) => step));
  const unlistedSteps = steps.filter(({ name, state }) => !listedNames.has(name) && state !== "not run");
  const message = `The run should have ${test.outcome}, but ${outcome}. ${toSingleLine(cause, 300)}`.trim();
  return [
    ...(test.outcome && test.outcome !== outcome
      ? [{ key: "outcome", expected: test.outcome, actual: outcome, message }]
      : []),
    ...test.steps.flatMap((step) => compareStep(step, stepsByName.get(step.step), unlistedSteps, maskSecrets)),
    ...unlistedSteps.map(({ name, state }) => {
      return { step: name, key: "state", actual: state, message: `${name}: ${state}, but the test does not list it.` };
    }),
  ];
}

function compareStep(
  expectedStep: TestStep,
  actual: ReplayedStep | undefined,
  unlistedSteps: ReplayedStep[],
  maskSecrets: ReplayResult["maskSecrets"],
): TestDifference[] {
  const { step, state: expected } = expectedStep;
  const state = actual?.state ?? "not run";
  if (!actual && expected !== "not run") {
    const hint =
      unlistedSteps.length > 0
        ? formatSuggestion(
            step,
            unlistedSteps.slice(0, 10).map(({ name }) => name),
          )
        : "";
    return [
      { step, key: "state", expected, actual: state, message: `${step}: the run had no such step. ${hint}`.trim() },
    ];
  }
  if (expected && expected !== state) {
    const message =
      `${step}: expected ${expected}, but it was ${state}. ${toSingleLine(actual?.reason ?? "", 300)}`.trim();
    return [{ step, key: "state", expected, actual: state, message }];
  }
  if (!actual || state === "not run" || state === "skipped") return [];
  if (state === "completed" && actual.definition === undefined && expectedStep.fail !== undefined) {
    const message = `${step}: "fail" did nothing. Put it on an item, a round or an inner step, or write "approved: false".`;
    return [{ step, key: "fail", message }];
  }
  return REQUEST_KEYS.flatMap((key) => {
    const [expectedText, actualText] = [expectedStep[key], actual.rendered[key]]
      .map(normalizeWhitespace)
      .map((text) => text && maskSecrets(text));
    // A failure ends a step before it has sent every request, and runs different hooks.
    const isExemptFromComparison = key === "hooks" ? false : state !== "completed" && actualText === undefined;
    if (expectedText === undefined || expectedText === actualText || isExemptFromComparison) return [];
    const message = [`${step}: "${key}" differs (- test, + now):`, ...formatLineDiff(expectedText, actualText)].join(
      "\n",
    );
    return { step, key, expected: expectedText, actual: actualText, message };
  });
}

/** Normalizes line endings and trailing whitespace, which editors and git may change. */
function normalizeWhitespace(value: string | string[] | undefined): string | undefined {
  return (
    value &&
    [value]
      .flat()
      .join("\n")
      .replace(/[ \t\r]+$/gm, "")
      .trim()
  );
}

/** Returns the removed lines, then the added lines. A long first line is shown from near its first difference. */
function formatLineDiff(expectedText: string, actualText = ""): string[] {
  const [expectedLines, actualLines] = [expectedText.split("\n"), actualText.split("\n")];
  const changes = diffArrays(expectedLines, actualLines, { maxEditLength: MAX_CHANGED_LINES });
  const removedLines = changes?.flatMap(({ removed, value }) => (removed ? value : [])) ?? expectedLines;
  const addedLines = changes?.flatMap(({ added, value }) => (added ? value : [])) ?? actualLines;
  const column =
    removedLines[0]?.split("").findIndex((character, offset) => character !== addedLines[0]?.[offset]) ?? 0;
  const startColumn = Math.max(0, (column < 0 ? (removedLines[0]?.length ?? 0) : column) - MAX_DIFF_LINE / 2);
  const formatLines = (sign: string, lines: string[]): string[] => [
    ...lines.slice(0, MAX_DIFF_LINES).map((line, index) => {
      const visibleText = index === 0 && startColumn > 0 ? `…${line.slice(startColumn)}` : line;
      return `  ${sign} ${visibleText.length > MAX_DIFF_LINE ? `${visibleText.slice(0, MAX_DIFF_LINE)}…` : visibleText}`;
    }),
    ...(lines.length > MAX_DIFF_LINES ? [`  ${sign} (${lines.length - MAX_DIFF_LINES} more lines)`] : []),
  ];
  return [...formatLines("-", removedLines), ...formatLines("+", addedLines)];
}

/** Keeps every answer, even those of steps that no longer run, because only a model could reproduce them. */
function updateExpectations(test: OfflineTest, { outcome, steps }: ReplayResult): OfflineTest {
  const stepsByName = new Map(steps.map((step) => [step.name, step]));
  const listedNames = new Set(test.steps.map(({ step }) => step));
  const addedSteps = steps.flatMap(({ name }): TestStep[] => (listedNames.has(name) ? [] : [{ step: name }]));
  const clearedRequests = Object.fromEntries(REQUEST_KEYS.map((key) => [key, undefined]));
  return {
    ...test,
    outcome: outcome === "completed" || outcome === "interrupted" ? outcome : "failed",
    steps: [...test.steps, ...addedSteps].map((step) => {
      const actual = stepsByName.get(step.step);
      return { ...step, ...clearedRequests, ...actual?.rendered, state: actual?.state ?? "not run" };
    }),
  };
}
