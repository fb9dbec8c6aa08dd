// `opun test`: offline tests of workflows.
import { relative } from "node:path";
import { formatCount, truncateLines } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import { runOfflineTest, type TestDifference } from "../../replay/run-test";
import { saveRunAsTest } from "../../replay/save-test";
import { findTestFiles, getTestName, getTestsDirectory } from "../../replay/test-file";
import { JobStore } from "../../store/job-store";
import { selectJobOrTask } from "../arguments/select-job";
import { requireAssignment } from "../arguments/variables";
import {
  EXIT_CODES,
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStdout,
  UsageError,
} from "../terminal/terminal";

const MAX_LISTED_DIFFERENCES = 20;

interface TestCommandOptions extends JsonOption {
  /** A run's id, or `last`. */
  save?: string;
  env?: string[];
  force?: boolean;
  update?: boolean;
}

interface TestResult {
  name: string;
  file: string;
  result: "passed" | "failed" | "updated";
  differences: TestDifference[];
  /** The reason that the test could not be replayed. */
  error?: string;
}

/**
 * Implements `opun test`: replays the offline tests `names`, or all tests, and sets a failing exit code if any fails.
 * With `save`, records a run as a test instead.
 */
export async function runTestCommand(names: string[], options: TestCommandOptions): Promise<void> {
  const directories = getCurrentDirectories();
  if (options.save !== undefined) return recordRunAsTest(directories, options.save, names, options);
  if (options.env || options.force) throw new UsageError("--env and --force require --save RUN_ID.");
  const files = findTestFiles(directories, names);
  if (files.length === 0)
    throw new UserError(
      `There are no tests in ${getTestsDirectory(directories)}. Run a workflow, then "opun test --save last".`,
    );
  const testResults: TestResult[] = [];
  for (const file of files) {
    const testResult = await runTestFile(directories, file, options.update);
    testResults.push(testResult);
    if (!options.json) printStdout(formatTestResult(testResult));
  }
  const failureCount = testResults.filter(({ result }) => result === "failed").length;
  if (failureCount > 0) process.exitCode = EXIT_CODES.failed;
  if (options.json) return printJson({ passed: failureCount === 0, tests: testResults });
  const hint = testResults.some(({ result, error }) => result === "failed" && !error)
    ? ' If the change is meant, add "--update".'
    : "";
  printStdout(`${formatCount(testResults.length, "test")}, ${failureCount} failed.${hint}`);
}

async function recordRunAsTest(
  directories: AppDirectories,
  id: string,
  [name, extraArgument]: string[],
  options: TestCommandOptions,
): Promise<void> {
  if (extraArgument !== undefined || options.update)
    throw new UsageError("--save takes at most one test name, and no --update. Usage: opun test [name] --save <run>");
  const pairs = (options.env ?? []).map((text) => requireAssignment("--env", text));
  const { job } = await selectJobOrTask(await JobStore.open(directories.data), id, { runsOnly: true });
  const file = await saveRunAsTest(directories, process.env, job, {
    name,
    env: Object.fromEntries(pairs),
    force: options.force,
  });
  if (options.json) printJson({ name: getTestName(file), file, run: job.id });
  else
    printStdout(
      `Saved ${job.id} as ${relative(directories.directory, file)}. It holds the steps' answers: read it before you commit it.`,
    );
}

async function runTestFile(directories: AppDirectories, file: string, update?: boolean): Promise<TestResult> {
  const name = getTestName(file);
  try {
    const differences = await runOfflineTest(directories, file, update);
    return { name, file, result: differences.length === 0 ? "passed" : update ? "updated" : "failed", differences };
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return { name, file, result: "failed", differences: [], error: error.message };
  }
}

function formatTestResult({ name, result, differences, error }: TestResult): string {
  const messages = differences.map(({ message }) => message);
  const details = [
    ...(error ? [error] : []),
    ...truncateLines(messages, MAX_LISTED_DIFFERENCES, "; --json has them all."),
  ];
  return [`${result}: ${name}`, ...details.map((text) => text.replace(/^/gm, "  "))].join("\n");
}
