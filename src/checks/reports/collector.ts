// Collects per-test results from any command, through its environment. The command's text is never changed.
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, join, resolve } from "node:path";
import type { Environment } from "../../base/environment";
import { isAtOrInside } from "../../base/paths";
import { findOnPath } from "../../base/process/executables";
import { resolveSymlinks } from "../../base/symlinks";
import { tryParseJson } from "../../formats/value";
import { expandCommand } from "../detection/scripts";
import nodeObserver from "./injected/node-observer.cjs" with { type: "text" };
import shim from "./injected/shim.sh" with { type: "text" };
import siteCustomize from "./injected/sitecustomize.py" with { type: "text" };
import { readJunitReports } from "./junit";
import { type FinishedCommand, findRunnerName, listProblems, mayRunTests } from "./problems";
import { listTestResults, type RunnerReport, type TestReport } from "./test-report";
import { parseRunnerText } from "./text/parse-text";

const SHIMMED_PROGRAMS = ["go", "cargo", "bun", "mvn"];

export interface TestCollector extends Disposable {
  /** The environment in which to run the command, once. */
  env: Environment;
  readReport(run: FinishedCommand): TestReport;
}

/**
 * Prepares to collect the results of one command that runs in `cwd`. `root` is the root of the project or worktree.
 * Disposal removes the collector's temporary directory.
 */
export function openTestCollector({ root, cwd, env }: { root: string; cwd: string; env: Environment }): TestCollector {
  // The injected scripts use this directory's name as the name of an environment variable.
  const directory = resolveSymlinks(mkdtempSync(join(tmpdir(), "opun_tests_")));
  const collectorEnv = injectScripts(directory, env);
  // File times come from a coarser clock than Date.now().
  const startTimeMs = statSync(directory).mtimeMs;
  return {
    env: collectorEnv,
    readReport(run) {
      const commands = run.command === undefined ? [""] : expandCommand(run.command, cwd);
      // `node --test --test-isolation=none` cannot be observed, but a process that its tests start may save no results.
      const isReplacedByText = ({ runner, tests }: RunnerReport): boolean =>
        tests.length === 0 && runner === "node" && /^(ℹ|#) tests [1-9]/m.test(run.output);
      const savedRuns = readSavedRuns(directory, root).filter((savedRun) => !isReplacedByText(savedRun));
      // `node FILE` is a runner if that file uses node:test or starts one.
      const isObserved = (command: string): boolean =>
        savedRuns.some(({ runner }) => runner === (findRunnerName(command) ?? command.split(" ")[0]));
      // Text that looks like a runner's is then a test's own output.
      if (savedRuns.length > 0 && commands.filter(mayRunTests).every(isObserved))
        return createReport(run, savedRuns, root, cwd);
      const textRuns = parseRunnerText(run.output)
        .filter((textRun) => !savedRuns.some(({ runner }) => runner === textRun.runner))
        .map((textRun) => addDirectory(textRun, commands, cwd));
      const runs = addNewRuns(savedRuns, textRuns);
      const hasNamedPasses = runs.some(({ tests }) => tests.some(({ status }) => status === "passed"));
      const mayHaveJunitFiles =
        commands.some(mayRunTests) && (!hasNamedPasses || /\bBUILD (SUCCESS|FAIL)/.test(run.output));
      const junitRuns = mayHaveJunitFiles ? readJunitReports(root, startTimeMs, run.output) : [];
      const otherRuns = hasNamedPasses || junitRuns.length === 0 ? runs : savedRuns;
      return createReport(run, addNewRuns(otherRuns, junitRuns), root, cwd);
    },
    [Symbol.dispose]: () => rmSync(directory, { recursive: true, force: true, maxRetries: 3 }),
  };
}

/**
 * Returns the report of a failed command from its `output` alone, for output that was stored without a collector. Its
 * ids may differ from a collector's.
 */
export function parseTestOutput(output: string, root: string): TestReport {
  return createReport({ output, exitCode: 1 }, parseRunnerText(output), root, root);
}

function createReport(run: FinishedCommand, runs: RunnerReport[], root: string, cwd: string): TestReport {
  const unnamedPassCount = runs.reduce((sum, { unnamedPassCount: count = 0 }) => sum + count, 0);
  return {
    tests: listTestResults(runs, root, cwd),
    problems: listProblems(run, runs, root, cwd),
    ...(unnamedPassCount > 0 && { unnamedPassCount }),
  };
}

/** Writes the injected scripts to `directory`, and returns `env` with the variables that load them. */
function injectScripts(directory: string, env: Environment): Environment {
  const preloadFile = join(directory, "node-preload.cjs");
  // A project may use a version of Node that cannot parse the observer.
  writeFileSync(preloadFile, 'try { require("./node-observer.cjs"); } catch (error) {}');
  writeFileSync(join(directory, "node-observer.cjs"), nodeObserver);
  writeFileSync(join(directory, "sitecustomize.py"), siteCustomize);
  mkdirSync(join(directory, "bin"));
  for (const program of SHIMMED_PROGRAMS.filter((name) => findOnPath(name, env)))
    writeFileSync(join(directory, "bin", program), shim.replaceAll("NESTED_VARIABLE", basename(directory)), {
      mode: 0o755,
    });

  const joinValues = (separator: string, ...values: (string | undefined)[]) => values.filter(Boolean).join(separator);
  // Variable names are case-insensitive on Windows.
  const pathName = Object.keys(env).find((name) => name.toUpperCase() === "PATH");
  return {
    // Runners that would watch for changes run once.
    CI: "true",
    pnpm_config_bail: "false",
    ...env,
    ...(pathName && { [pathName]: joinValues(delimiter, join(directory, "bin"), env[pathName]) }),
    // Bun omits its passing tests if a variable says that an agent runs it, and this one overrides the others.
    AGENT: "0",
    NODE_OPTIONS: joinValues(" ", env.NODE_OPTIONS, `--require ${JSON.stringify(preloadFile)}`),
    PYTHONPATH: joinValues(delimiter, directory, env.PYTHONPATH),
    PYTEST_ADDOPTS: joinValues(" ", "-rpfE", env.PYTEST_ADDOPTS),
    MAVEN_ARGS: joinValues(" ", "--fail-at-end", env.MAVEN_ARGS),
    GRADLE_OPTS: joinValues(" ", "-Dorg.gradle.continue=true", env.GRADLE_OPTS),
  };
}

/** Returns the reports that the injected scripts saved, in the order in which the runners started. */
function readSavedRuns(directory: string, root: string): RunnerReport[] {
  const realRoot = resolveSymlinks(root);
  const names = readdirSync(directory).filter((name) => name.endsWith(".json"));
  return (
    names
      .sort((first, second) => Number.parseFloat(first) - Number.parseFloat(second))
      .flatMap((name) => (tryParseJson(readFileSync(join(directory, name), "utf8")) as RunnerReport | undefined) ?? [])
      // A runner outside of the project was started by a test, on a temporary project.
      .filter((run) => isAtOrInside(realRoot, resolveSymlinks(run.directory ?? root)))
  );
}

/** Text does not name its runner's directory. It follows from the command's leading `cd`, and from pnpm's line prefix. */
function addDirectory(run: RunnerReport, commands: string[], cwd: string): RunnerReport {
  const directory = resolve(cwd, /^cd (.+)/.exec(commands[0] ?? "")?.[1] ?? ".");
  const packageDirectory = join(directory, run.packageName ?? "");
  return existsSync(join(packageDirectory, "package.json"))
    ? { ...run, directory: packageDirectory, packageName: undefined }
    : { ...run, directory };
}

/** Omits each of `otherRuns` that repeats one of `runs`, as a runner's TAP or JUnit reporter does. */
function addNewRuns(runs: RunnerReport[], otherRuns: RunnerReport[]): RunnerReport[] {
  const names = new Set(runs.flatMap(({ tests }) => tests.flatMap(({ path }) => [path.at(-1), path.join(" ")])));
  const isRepeat = ({ runner, tests }: RunnerReport): boolean =>
    ["TAP", "JUnit"].includes(runner) &&
    tests.filter(({ path }) => names.has(path.at(-1)?.split(" > ").at(-1))).length > tests.length / 2;
  return [...runs, ...otherRuns.filter((run) => !isRepeat(run))];
}
