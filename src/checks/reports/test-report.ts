// The per-test results of a command, and how they are built from each runner's report.
import { isAbsolute, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { isAtOrInside, toPortableRelativePath } from "../../base/paths";
import { resolveSymlinks } from "../../base/symlinks";
import { stripControlCharacters, truncateMiddle } from "../../base/text";

export interface TestResult {
  /**
   * Unique in a report, and equal between runs and between copies of the project: package, file, suites, name, and an
   * occurrence index for duplicates.
   */
  id: string;
  /** For people: "test/a.js > suite > name". */
  label: string;
  /** The test's own name. */
  name: string;
  /** From the project's root, where known. */
  file?: string;
  status: "passed" | "failed" | "skipped";
  /** A failure's assertion and first frames. */
  message?: string;
  /**
   * A failure that is no test's, and has no entry once it is fixed: a file, package or target that failed to load or
   * compile, or a suite's hook.
   */
  isLoadFailure?: boolean;
}

export interface TestReport {
  tests: TestResult[];
  /**
   * Why a failed command may have failed for more than its failed tests, or stopped early. Short, and stable between
   * runs. Empty if the command succeeded.
   */
  problems: string[];
  /** The number of passing tests that a runner counted without naming them. They are not in `tests`. */
  unnamedPassCount?: number;
}

/** A test as its runner reports it. */
export interface RunnerTest extends Pick<TestResult, "status" | "message" | "isLoadFailure"> {
  /** Absolute, or relative to the runner's directory. */
  file?: string;
  /** The enclosing suites, then the test's name. Empty for a file that failed to load. */
  path: string[];
}

/** One execution of one runner. The scripts in injected/ write this as JSON. */
export interface RunnerReport {
  runner: string;
  /** The runner's working directory, absolute or relative to the command's. */
  directory?: string;
  /** The workspace package that printed the output, if its directory is unknown. */
  packageName?: string;
  /** The package.json script that started the runner. */
  script?: string;
  tests: RunnerTest[];
  problems: string[];
  unnamedPassCount?: number;
}

const MAX_MESSAGE_LINES = 20;
const MAX_MESSAGE_LENGTH = 1500;
const THIRD_PARTY_FRAME = /^\s*(at|❯) .*(node_modules[\\/]|\bnode:|<anonymous>\)$)/;
/** Values in a generated name that differ between runs: memory addresses, UUIDs, timestamps, ports and temporary paths. */
const UNSTABLE_VALUE =
  /\b0x[\da-f]{9,}|\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\b\d{4}-\d\d-\d\dT[\d:]{8}\.\d+|\b1\d{12}\b|(?<=(localhost|127\.0\.0\.1):)\d{5}|(?<=\/(tmp|T)\/)[^\s/'"]+/gi;

/** Returns the tests of all `runs`, with ids and with paths relative to `root`. `cwd` is the command's directory. */
export function listTestResults(runs: RunnerReport[], root: string, cwd: string): TestResult[] {
  const realRoot = resolveSymlinks(root);
  const rootSpellings = [realRoot, root].flatMap((path) => [pathToFileURL(path).href, path]);
  const rootPattern = new RegExp(`(?:${rootSpellings.map(RegExp.escape).join("|")})(?![\\w.-])`, "g");
  const normalizeText = (text: string): string => stripControlCharacters(text).replace(rootPattern, ".");
  const toProjectPath = (path: string): string =>
    toPortableRelativePath(isAtOrInside(root, path) ? root : realRoot, path);
  const occurrenceCounts = new Map<string, number>();

  return runs.flatMap(({ directory = ".", packageName, tests }) => {
    const runDirectory = resolve(cwd, directory);
    return tests.map(({ file: runnerFile, path, status, message, isLoadFailure }): TestResult => {
      const file = runnerFile && toProjectPath(isAbsolute(runnerFile) ? runnerFile : join(runDirectory, runnerFile));
      const names = path.map(normalizeText);
      const parts = [packageName, file || toProjectPath(runDirectory), ...names].filter(Boolean);
      const label = parts.join(" > ").replace(/\s*\n\s*/g, " ") || "(unnamed)";
      const key = label.replace(UNSTABLE_VALUE, "…");
      const occurrence = (occurrenceCounts.get(key) ?? 0) + 1;
      occurrenceCounts.set(key, occurrence);
      return {
        // A label has no line break, so no test's name can produce the id of a duplicate.
        id: occurrence > 1 ? `${key}\n#${occurrence}` : key,
        label,
        name: names.at(-1) ?? file ?? label,
        ...(file && !packageName && { file }),
        status,
        ...(status === "failed" && message && { message: shortenMessage(normalizeText(message)) }),
        ...(isLoadFailure && { isLoadFailure }),
      };
    });
  });
}

function shortenMessage(message: string): string {
  const lines = message.split("\n").filter((line) => line.trim() !== "" && !THIRD_PARTY_FRAME.test(line));
  return truncateMiddle(lines.slice(0, MAX_MESSAGE_LINES).join("\n"), MAX_MESSAGE_LENGTH);
}
