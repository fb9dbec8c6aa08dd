// Repeats tests that have passed in a clean copy, if they may have passed on files that do not land.
import { truncateLines } from "../../base/text";
import { compareTests } from "../../checks/verdicts/compare-tests";
import type { CheckFailure } from "./check";
import type { CheckCommand, CheckRunner } from "./check-runner";
import type { CheckTarget } from "./check-target";
import type { IgnoredWrites } from "./ignored-writes";
import type { CheckRun } from "./run-cache";
import { describeFailedRun, type PassedTests } from "./test-verdict";

/**
 * A test is suspect if the task has written ignored code, or if it passed only after a failure, whose run may have left
 * what it needs. A clean copy lacks the task's packages, so it is of no use if there are any.
 */
export async function confirmInCleanCopy(
  runner: CheckRunner,
  check: CheckCommand,
  target: CheckTarget,
  { passed, baseline, writes }: { passed: PassedTests; baseline: CheckRun; writes?: IgnoredWrites },
): Promise<CheckFailure | undefined> {
  const { base, tree, cleanCopyFailures } = target;
  if (!base || tree === undefined || !writes || writes.hasPackages) return undefined;
  const hasNewCode = writes.newCodeFiles.length > 0;
  const flakyLabels = new Set(passed.flakyTests);
  const suspectedTests = passed.run.report.tests.filter(
    ({ id, label, status }) => status === "passed" && (flakyLabels.has(label) || cleanCopyFailures.has(id)),
  );
  if (!hasNewCode && suspectedTests.length === 0) return undefined;
  const run = await runner.getBaseline(check, { ...base, tree }, { variant: " clean" });
  const suspectedIds = new Set(suspectedTests.map(({ id }) => id));
  const { newFailures: allFailures, knownFailures } = compareTests(baseline.report, run.report, []);
  const newFailures = allFailures.filter(({ id }) => hasNewCode || suspectedIds.has(id));
  if (newFailures.length === 0) return undefined;
  for (const { id } of newFailures) cleanCopyFailures.add(id);
  const files = hasNewCode ? `, such as ${truncateLines(writes.newCodeFiles, 5).join(", ")}` : "";
  const note = target.maskSecrets(`The tests pass only with files that git ignores, which do not land${files}.`);
  const failure = describeFailedRun(check, target, run, { newFailures, knownFailures });
  return {
    ...failure,
    cause: `${failure.cause}\n${note}`,
    feedback: `${note} In a clean copy:\n\n${failure.feedback}`,
  };
}
