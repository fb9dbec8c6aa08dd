// `id.evidence` and `id.failures`.
import { parseTestOutput } from "../../checks/reports/collector";
import { listFailedTests } from "../../checks/verdicts/compare-tests";
import { countsAsFailure } from "../../engine/resume";
import { collectEvidence, formatEvidence } from "../../jobs/evidence-text";
import { readMaskedText } from "../../store/outputs";
import { readStepRun } from "../../tasks/checks/step-run";
import { getStepKey, isKeyWithinStep, type VisibleStepResult, type WorkflowScope } from "../context";

/** Returns what the checks of the step `id` have proved, including those of its items, rounds and inner steps. */
export function readEvidenceField(scope: WorkflowScope, id: string): string {
  const key = getStepKey(scope, id);
  const evidence = collectEvidence(scope.run.job.state, ({ step = "" }) => isKeyWithinStep(step, key));
  return evidence ? formatEvidence(evidence) : "";
}

/** Returns the names of the failed tests or compile errors of the command step `id`. A dry run has no `scope`. */
export function readFailuresField(scope: WorkflowScope | undefined, id: string, result: VisibleStepResult): string[] {
  if (!scope || !countsAsFailure(result)) return [];
  const { job, caller, secrets } = scope.run;
  const { report } = readStepRun(job.state, getStepKey(scope, id), caller.directory)?.run ?? {};
  const failedTests = listFailedTests(report ?? parseTestOutput(readMaskedText(result), caller.directory));
  return failedTests.map(({ label }) => secrets.mask(label));
}
