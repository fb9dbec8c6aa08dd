// Runs one entry of a `verify`: a command, or the project's own checks.
import { toSingleLine, truncateLines } from "../../base/text";
import { expandCommand } from "../../checks/detection/scripts";
import type { ProjectChecks } from "../../checks/project-checks";
import { findRunnerName, mayRunTests } from "../../checks/reports/problems";
import { compareTests, countPassedTests, findUnexplainedFailure } from "../../checks/verdicts/compare-tests";
import { listNewDiagnostics } from "../../checks/verdicts/diagnostics";
import { combineEvidence, createEvidence, type Evidence } from "../../engine/evidence";
import { readMaskedText } from "../../store/outputs";
import { renderBuiltInPrompt } from "../prompt-template";
import verifyPrompt from "../prompts/verify.md" with { type: "text" };
import { type Check, type CheckFailure, type CommandCheck, toPlainCommand } from "./check";
import type { CheckCommand, CheckRunner } from "./check-runner";
import type { CheckTarget } from "./check-target";
import { confirmInCleanCopy } from "./clean-run";
import { type CheckRun, MAX_PARSED_LENGTH } from "./run-cache";
import { readStepRun } from "./step-run";
import { getRunEvidence, proveNewTests } from "./test-evidence";
import { describeFailedRun, judgeTests } from "./test-verdict";

const SECOND_BASELINE = { variant: " again" };
const MAX_LISTED_DIAGNOSTICS = 40;

/** The evidence of each subject of the target, or why the check failed. */
export type CheckVerdict = Evidence[] | CheckFailure;

/** Returns the project's commands that do not write, cheapest first. */
export function listProjectCommands({ types, lint, test }: ProjectChecks): CheckCommand[] {
  return Object.entries({ types, lint, tests: test }).flatMap(([name, source]) =>
    source ? { name, command: toPlainCommand(source), isSuite: name === "tests", collectsTests: name === "tests" } : [],
  );
}

/** With `collectsTests`, a command shares its run with an equal command of the project's checks. */
export function runCheck(
  runner: CheckRunner,
  check: Check,
  target: CheckTarget,
  collectsTests = false,
): Promise<CheckVerdict> {
  return "project" in check
    ? runProjectChecks(runner, check.project, target)
    : runCommandCheck(runner, check, target, collectsTests);
}

async function runCommandCheck(
  runner: CheckRunner,
  command: CommandCheck,
  target: CheckTarget,
  collectsTests: boolean,
): Promise<CheckVerdict> {
  const { job, directories } = runner.context;
  const { base } = target;
  const stepRun = command.knownFailures ? readStepRun(job, command.knownFailures, directories.project) : undefined;
  const check: CheckCommand = {
    ...{ command, name: "verify" },
    isSuite: !command.isPerItem && !command.readsResults,
    collectsTests: stepRun?.isCollected ?? collectsTests,
  };
  const baseline = stepRun && {
    run: stepRun.run,
    isSameSuite: containsCommand(command.masked, stepRun.command),
    isOfSameFiles: false,
    runAgain: base && !base.isInCheckout ? () => runner.getBaseline(check, base, SECOND_BASELINE) : undefined,
  };
  const verdict = await judgeTests(check, target, await target.run(check, command.readsResults), baseline);
  if ("cause" in verdict) return verdict;
  const evidence = getRunEvidence(verdict, baseline?.isSameSuite ?? false);
  evidence.unverified.push(...describeHiddenChecks(runner, check, verdict.run));
  // The count of one item's tests would pass for the project's.
  if (command.isPerItem) evidence.passedTestCount = undefined;
  if (evidence.passedTestCount === undefined && !verdict.run.failure)
    evidence.passedChecks = [`\`${toSingleLine(command.masked, 60)}\``];
  return target.subjects.map(() => evidence);
}

/** A failure from before takes up the exit code, which is all that the other parts of a script report. */
function describeHiddenChecks({ context }: CheckRunner, { command }: CheckCommand, run: CheckRun): string[] {
  const parts = run.failure ? expandCommand(command.display, context.directories.directory) : [];
  return parts.some((part) => mayRunTests(part) && !findRunnerName(part))
    ? [`whatever \`${toSingleLine(command.masked, 60)}\` checks besides its tests, since it failed before too`]
    : [];
}

/** Whether `script` runs `command` without further arguments, which could select other tests. */
function containsCommand(script: string, command: string): boolean {
  return new RegExp(`(?:^|[\\s;&|(])${RegExp.escape(command.trim())}[ \\t]*(?:$|[\\n;&|)])`).test(script);
}

async function runProjectChecks(
  runner: CheckRunner,
  project: ProjectChecks,
  target: CheckTarget,
): Promise<CheckVerdict> {
  const evidence = createEvidence();
  if (!project.test)
    evidence.unverified.push('the tests, since "checks.test" is off, or is not set and was not detected');
  let testEvidence: Evidence[] = [];
  for (const check of listProjectCommands(project)) {
    const verdict = await (check.isSuite ? runProjectTests : runAnalysis)(runner, check, target);
    if ("cause" in verdict) return verdict;
    testEvidence = verdict.map((part, index) => combineEvidence([testEvidence[index] ?? evidence, part]));
  }
  return target.subjects.map((_, index) => testEvidence[index] ?? evidence);
}

/** Runs the linter or the type checker. It may fail only as it does without the change. */
async function runAnalysis(runner: CheckRunner, check: CheckCommand, target: CheckTarget): Promise<CheckVerdict> {
  const run = await target.run(check);
  if (!run.failure) return target.subjects.map(() => createEvidence({ passedChecks: [check.name] }));
  const baseline = target.base && (await runner.getBaseline(check, target.base));
  if (!baseline?.failure) return describeFailedRun(check, target, run, { newFailures: [], knownFailures: [] });
  const readText = ({ output, root }: CheckRun): string =>
    readMaskedText(output, MAX_PARSED_LENGTH).replaceAll(root, ".");
  const newDiagnostics = listNewDiagnostics(readText(run), readText(baseline));
  const { masked } = check.command;
  const unverified = [`${check.name}, since \`${masked}\` fails without the change too. It reports nothing new`];
  if (newDiagnostics.length === 0) return target.subjects.map(() => createEvidence({ unverified }));
  const output = truncateLines(
    newDiagnostics.map((line) => toSingleLine(line, 300)),
    MAX_LISTED_DIAGNOSTICS,
  ).join("\n");
  const failure = "reports these problems, apart from those that it had before";
  return {
    cause: `\`${masked}\` ${failure}:\n${output}`,
    feedback: renderBuiltInPrompt(verifyPrompt, { command: masked, failure, output }),
    failures: newDiagnostics,
  };
}

async function runProjectTests(runner: CheckRunner, check: CheckCommand, target: CheckTarget): Promise<CheckVerdict> {
  const { base, earlierBaseTree, declarations } = target;
  if (!base) throw new Error("The project's checks need a base.");
  const earlierRun = earlierBaseTree === undefined ? undefined : await runner.findRun(check, earlierBaseTree);
  // A task that changes nothing has its result in the baseline.
  let baselineRun = earlierRun ? await runner.findRun(check, base.tree) : await runner.getBaseline(check, base);
  const writes = await target.readIgnoredWrites?.();
  const run = await target.run(check);
  const isEarlierRunEnough =
    earlierRun && !run.failure && compareTests(earlierRun.report, run.report, declarations).lostTests.length === 0;
  baselineRun ??= isEarlierRunEnough ? earlierRun : await runner.getBaseline(check, base);
  const { masked } = check.command;
  // The run is the baseline itself if nothing has changed, and there is then nothing to blame.
  const unexplainedFailure = run === baselineRun && findUnexplainedFailure(run, run);
  if (unexplainedFailure) {
    const unverified = [`the tests, since \`${masked}\` fails on the unchanged files: ${unexplainedFailure}`];
    return target.subjects.map(() => createEvidence({ unverified }));
  }
  const verdict = await judgeTests(check, target, run, {
    ...{ run: baselineRun, isSameSuite: true, isOfSameFiles: true },
    runAgain: base.isInCheckout ? undefined : () => runner.getBaseline(check, base, SECOND_BASELINE),
  });
  if ("cause" in verdict) return verdict;
  const cleanFailure = await confirmInCleanCopy(runner, check, target, {
    passed: verdict,
    baseline: baselineRun,
    writes,
  });
  if (cleanFailure) return cleanFailure;
  if (countPassedTests(verdict.run.report) + verdict.run.report.tests.length === 0) {
    const unverified = [`whether a test was lost, since \`${masked}\` reports no test by name`];
    const evidence = createEvidence({ passedChecks: [`\`${masked}\``], flakyTests: verdict.flakyTests, unverified });
    return target.subjects.map(() => evidence);
  }
  if (baselineRun.failure && baselineRun.report.tests.length === 0) {
    const unverified = ["whether a test was lost, since the tests do not run without the change"];
    return target.subjects.map(() => ({ ...getRunEvidence(verdict, false), unverified }));
  }
  const evidenceList = await proveNewTests(runner, check, target, verdict);
  const hiddenChecks = describeHiddenChecks(runner, check, verdict.run);
  if ("cause" in evidenceList || hiddenChecks.length === 0) return evidenceList;
  return evidenceList.map((evidence) => ({ ...evidence, unverified: [...evidence.unverified, ...hiddenChecks] }));
}
