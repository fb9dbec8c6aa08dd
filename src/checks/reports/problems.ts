// Finds the reasons why a failed command's failed tests may not be its only failure.
import { resolve } from "node:path";
import { resolveSymlinks } from "../../base/symlinks";
import { renderTerminalOutput } from "../../base/terminal-output";
import { truncateMiddleToLine } from "../../base/text";
import { expandCommand, listWorkspacePackages, readPackageScripts } from "../detection/scripts";
import type { RunnerReport } from "./test-report";

/** A command that has exited. */
export interface FinishedCommand {
  /** Its stdout and stderr, interleaved. */
  output: string;
  exitCode: number | null;
  /** Its text. Without this, a part of it that was never reached is not noticed. */
  command?: string;
}

const RUNNER_COMMANDS: Record<string, RegExp> = {
  node: /\b(node|tsx) (.* )?--test( |$)/,
  jest: /(^|[ /])(jest(\.js)?|react-scripts test)( |$)/,
  vitest: /(^|[ /])vitest( |$)/,
  mocha: /(^|[ /])_?mocha( |$)/,
  bun: /\bbun test( |$)/,
  pytest: /(^|[ /])py\.?test( |$)/,
  unittest: /-m unittest( |$)/,
  go: /\bgo test( |$)/,
  cargo: /\bcargo (\+\S+ )?test( |$)/,
  JUnit: /(^|\/)(mvnw?|gradlew?) /,
};
/** Commands that check nothing, so that it does not matter whether they ran. */
const TRIVIAL_COMMAND =
  /^(cd|echo|printf|export|set|unset|source|\.|exit|true|rm|mkdir|cp|mv|touch|tee|cat|tail|sleep|trap|mktemp|pwd|dirname|find|ls|which|date|nproc)( |$)/;
/** Commands that run no tests. */
const NON_TEST_COMMAND =
  /^(\S*\/)?(grep|test|\[|git|tsc|eslint|biome|prettier|standard|xo|ruff|mypy|flake8|rimraf|tsup|esbuild|rollup|webpack)( |$)|^\S+( run)? (build|install|ci|sync|vet|clippy|fmt)( |$)/;
/** Commands that skip the remaining tests or packages after a failure, and do not say so. */
const FAIL_FAST_COMMAND =
  /\bgo test .*-failfast|\bturbo (?!.*--continue)|\blerna run (?!.*--no-bail)|\byarn workspaces /;

const OUTPUT_PROBLEMS: Record<string, RegExp> = {
  "a coverage threshold was missed":
    /coverage.{0,200}(threshold.{0,80} not met|does not meet)|Required test coverage of .{1,20} not reached|Coverage failure: /i,
  "an error was thrown after a test had ended": /generated asynchronous activity after the test ended/,
  "pnpm stopped at the first package that failed": /ERR_PNPM_RECURSIVE_(RUN|EXEC)_FIRST_FAIL/,
  "Maven skipped a module": /^\[INFO\] .* SKIPPED$/m,
  "a Maven goal failed for another reason than its tests":
    /^\[ERROR\] Failed to execute goal (?!.*There (are|were) test failures)|The forked VM terminated/m,
  "a Gradle task failed for another reason than its tests":
    /^Execution failed for task .*\n(?!> There were failing tests)/m,
};
const COMPILE_ERROR = /^\S.{0,300}(\(\d+,\d+\):|:\d+:\d+(:| -)) (fatal )?error\b/m;
/** The shell's exit codes for a missing program or a signal start here. */
const MIN_ABNORMAL_EXIT_CODE = 126;

/** Returns the runner that the simple command `command` starts, if it is a known one. */
export function findRunnerName(command: string): string | undefined {
  return Object.keys(RUNNER_COMMANDS).find((runner) => RUNNER_COMMANDS[runner]?.test(command));
}

/** Whether the simple command `command` may run tests. */
export function mayRunTests(command: string): boolean {
  return !TRIVIAL_COMMAND.test(command) && !NON_TEST_COMMAND.test(command);
}

/** Returns the `problems` of a command that ran in `cwd`, given the reports of its runners. */
export function listProblems(
  { output, exitCode, command }: FinishedCommand,
  runs: RunnerReport[],
  root: string,
  cwd: string,
): string[] {
  if (exitCode === 0) return [];
  const text = renderTerminalOutput(output);
  const tests = runs.flatMap((run) => run.tests);
  const problems = [
    ...runs.flatMap((run) => run.problems),
    ...Object.keys(OUTPUT_PROBLEMS).filter((problem) => OUTPUT_PROBLEMS[problem]?.test(text)),
    ...listUnreachedCommands(command ?? "", runs, cwd),
    // In a workspace, each package has a script of its own.
    ...runs.filter(hasFailedTest).flatMap(({ script, directory = cwd }) => {
      const packageRuns = runs.filter((run) => (run.directory ?? directory) === directory);
      return script ? listUnreachedCommands(`npm run ${script}`, packageRuns, resolve(cwd, directory)) : [];
    }),
  ];
  if (text.includes("ERR_PNPM_RECURSIVE_FAIL")) problems.push(...listSkippedDependents(runs, root, cwd));
  const failedPackageCount = Math.max(
    Number(/failed in (\d+) packages|^Summary: (\d+) fails/m.exec(text)?.slice(1).join("") ?? 0),
    text.match(/^npm error workspace /gm)?.length ?? 0,
  );
  const explainedCount = new Set(runs.filter(hasFailedTest).map((run) => run.packageName ?? run.directory)).size;
  if (failedPackageCount > explainedCount)
    problems.push(`${failedPackageCount - explainedCount} package(s) failed without a failed test`);
  // Mocha's exit code is its number of failures.
  const isMocha = runs.some(({ runner }) => runner === "mocha");
  if (exitCode === null || (exitCode >= MIN_ABNORMAL_EXIT_CODE && !isMocha))
    problems.push("the command crashed or was stopped");
  if (!runs.some(hasFailedTest)) problems.push("the command failed, and reported no failed test");
  else if (tests.every((test) => test.isLoadFailure) && !runs.some((run) => run.unnamedPassCount))
    problems.push("no test could be loaded");
  // A test may print a compiler's error, so one counts only if the command can run a compiler beside its runners.
  const hasOnlyRunners = command && expandCommand(command, cwd).every(findRunnerName);
  if (!hasOnlyRunners && COMPILE_ERROR.test(text)) problems.push("a file failed to compile");
  return [...new Set(problems)];
}

function hasFailedTest({ tests }: RunnerReport): boolean {
  return tests.some(({ status }) => status === "failed");
}

/** Even with `--no-bail`, pnpm silently skips the packages that depend on one whose script failed. */
function listSkippedDependents(runs: RunnerReport[], root: string, cwd: string): string[] {
  const packages = listWorkspacePackages(root);
  const getRuns = (directory: string): RunnerReport[] =>
    runs.filter((run) => resolveSymlinks(resolve(cwd, run.directory ?? ".")) === resolveSymlinks(directory));
  const blockedPackages = new Set(packages.filter(({ directory }) => getRuns(directory).some(hasFailedTest)));
  for (const { name } of blockedPackages)
    for (const dependent of packages) if (dependent.dependencies.includes(name)) blockedPackages.add(dependent);
  const script = runs.find(hasFailedTest)?.script ?? "test";
  return [...blockedPackages]
    .filter(({ directory }) => readPackageScripts(directory).has(script) && getRuns(directory).length === 0)
    .map(({ name }) => `pnpm skipped ${name}, which depends on a package that failed`);
}

/** In a sequence such as `a && b`, failed tests explain the exit code only if they come from the last command. */
function listUnreachedCommands(command: string, runs: RunnerReport[], cwd: string): string[] {
  const commands = expandCommand(command, cwd).filter((part) => !TRIVIAL_COMMAND.test(part));
  const lastCommand = commands.at(-1);
  if (!lastCommand || !runs.some(hasFailedTest)) return [];
  const formatCommand = (text: string): string => `\`${truncateMiddleToLine(text, 80)}\``;
  if (FAIL_FAST_COMMAND.test(lastCommand)) return [`${formatCommand(lastCommand)} stops at the first failure`];
  const getRuns = (part: string): RunnerReport[] => runs.filter(({ runner }) => runner === findRunnerName(part));
  const isSameRunner = (part: string): boolean => findRunnerName(part) === findRunnerName(lastCommand);
  const hasPassed = (part: string): boolean =>
    !mayRunTests(part) || (getRuns(part).length > 0 && !getRuns(part).some(hasFailedTest));
  const wasReached =
    commands.slice(0, -1).every(hasPassed) || getRuns(lastCommand).length >= commands.filter(isSameRunner).length;
  return wasReached ? [] : [`${formatCommand(lastCommand)} may not have run, because it follows a command that failed`];
}
