// Tells the failures that a branch may have caused from those that its base has too.

import { summarizeFailuresWithTail } from "../../base/failure-output";
import { formatCount } from "../../base/text";
import { parseTestOutput } from "../../checks/reports/collector";
import type { TestReport } from "../../checks/reports/test-report";
import { type CheckResult, listCheckResults, readCheckLog } from "../../forge/check-results";
import type { GitHubClient } from "../../forge/github-client";

const MAX_LOG_LENGTH = 6000;
const MAX_BASE_LOG_LENGTH = 2000;

export interface CheckTriage {
  check: CheckResult;
  /**
   * `inherited`: the base's tip fails in the same way. `fixed-in-base`: so did the commit that the branch started from,
   * and the base's tip passes. `unknown`: it takes an agent to tell.
   */
  origin: "inherited" | "fixed-in-base" | "unknown";
  /** What the agent is shown. */
  text: string;
}

export async function triageFailedChecks(
  client: GitHubClient,
  failedChecks: CheckResult[],
  { baseTip, mergeBase }: { baseTip: string; mergeBase: string },
): Promise<CheckTriage[]> {
  const baseChecks = await listCheckResults(client, baseTip);
  const mergeBaseChecks = mergeBase === baseTip ? baseChecks : await listCheckResults(client, mergeBase);
  const triages: CheckTriage[] = [];
  for (const check of failedChecks) {
    const findSameCheck = (checks: CheckResult[], state: CheckResult["state"]): CheckResult | undefined =>
      checks.find((other) => other.name === check.name && other.state === state);
    const failureAtTip = findSameCheck(baseChecks, "failed");
    const passesAtTip = findSameCheck(baseChecks, "passed") !== undefined;
    const baseFailure = failureAtTip ?? findSameCheck(mergeBaseChecks, "failed");
    const log = await readCheckLog(client, check);
    const baseLog = baseFailure && (await readCheckLog(client, baseFailure));
    const isSameFailure = baseLog !== undefined && hasOnlyFailuresOf(log, baseLog);
    const sections = [
      summarizeFailuresWithTail(log, MAX_LOG_LENGTH),
      check.attemptCount > 1 && `It has run ${formatCount(check.attemptCount, "time")} on this commit.`,
      baseLog
        ? `It has failed on the base branch too:\n${summarizeFailuresWithTail(baseLog, MAX_BASE_LOG_LENGTH)}`
        : passesAtTip && "It passes on the base branch.",
    ];
    const origin =
      isSameFailure && failureAtTip ? "inherited" : isSameFailure && passesAtTip ? "fixed-in-base" : "unknown";
    triages.push({ check, origin, text: sections.filter(Boolean).join("\n\n") });
  }
  return triages;
}

/** Whether `log` names failed tests, and `baseLog` has each of them and each of its other problems. */
function hasOnlyFailuresOf(log: string, baseLog: string): boolean {
  const [report, baseReport] = [parseTestOutput(log, "/"), parseTestOutput(baseLog, "/")];
  const listFailedIds = ({ tests }: TestReport): string[] =>
    tests.flatMap(({ id, status }) => (status === "failed" ? id : []));
  const failedIds = listFailedIds(report);
  const baseFailures = new Set([...listFailedIds(baseReport), ...baseReport.problems]);
  return failedIds.length > 0 && new Set([...failedIds, ...report.problems]).isSubsetOf(baseFailures);
}
