import * as z from "zod";
import { summarizeFailures } from "../base/failure-output";
import { UserError } from "../base/user-error";
import { listFailedTests } from "../checks/verdicts/compare-tests";
import { readMaskedText } from "../store/outputs";
import { defineStepFunction } from "./step-function";

const MAX_SUMMARY_LENGTH = 8000;

export const runTests = defineStepFunction({
  name: "run-tests",
  description:
    'Runs the project\'s tests, and gives their error lines as its output. "@checks" reuses the run as its baseline.',
  input: z.object({}),
  result: z.object({ passed: z.boolean(), failures: z.array(z.string()) }),
  access: "write",
  async run(_input, context) {
    const run = await context.runTests();
    if (!run) throw new UserError('No test command was detected. Set "checks.test" in the config.');
    const failures = listFailedTests(run.report).map(({ label }) => context.task.job.secrets.mask(label));
    const text = run.failure ? summarizeFailures(readMaskedText(run.output), MAX_SUMMARY_LENGTH) : "The tests pass.";
    return { data: { passed: !run.failure, failures }, text };
  },
});
