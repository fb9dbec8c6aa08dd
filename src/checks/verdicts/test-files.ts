// Tells a change's tests from its code, by path and by patch.
import { posix } from "node:path";

const TEST_DIRECTORY_PATTERN = /(^|\/)(tests?|specs?|e2e|testdata|fixtures|__(tests|mocks|snapshots|fixtures)__)\//i;
const TEST_FILE_PATTERN =
  /(^|\/)(test_[^/]*|conftest\.py|tests?\.\w+|[^/]*[._-](test|spec)s?\.[\w.]+|[^/]*Tests?\.\w+)$/;
const CODE_FILE_PATTERN =
  /\.([cm]?[jt]sx?|vue|svelte|py|go|rs|java|kts?|scala|rb|php|cs|swift|exs?|c|cc|cpp|h|hpp|sh|sql)$/;
/** In these languages a test file can be empty without breaking the others. */
const SCRIPT_FILE_PATTERN = /\.([cm]?[jt]sx?|py)$/;
/** Imports, comments, and lines of punctuation. */
const NEUTRAL_LINE_PATTERN =
  /^\s*(?:(?:import|from|use|package)\s|\/\/|\/?\*|#(?!\[)|\W*$)|\brequire\([^)]*\)[\w.]*;?\s*$/;

export function isTestPath(path: string): boolean {
  return TEST_DIRECTORY_PATTERN.test(path) || TEST_FILE_PATTERN.test(path);
}

export function isCodePath(path: string): boolean {
  return CODE_FILE_PATTERN.test(path);
}

/** Returns those of the test files `paths` that can be left out of a run of the tests whose source is `testSource`. */
export function listUnrelatedTestFiles(paths: string[], testSource: string): string[] {
  const importLines = testSource
    .split("\n")
    .filter((line) => /\b(import|require|from)\b/.test(line))
    .join("\n");
  return paths.filter(
    (path) => SCRIPT_FILE_PATTERN.test(path) && isTestPath(path) && !importLines.includes(posix.parse(path).name),
  );
}

/**
 * Returns the old line number of the first line of each hunk of `patch` that edits or deletes test code. `patch` is one
 * file's diff without context. In a file that also has other code, only assertions count.
 */
export function listEditedTestLines(patch: string, isTestFile: boolean): number[] {
  const compact = (line: string): string =>
    line
      .slice(1)
      .replace(/[\s,;]/g, "")
      .replaceAll("'", '"');
  const hunks = patch.split(/^(?=@@ )/m).slice(1);
  // A line that was moved or reformatted is still there.
  const addedText = hunks
    .flatMap((hunk) => hunk.split("\n").filter((line) => line.startsWith("+")))
    .map(compact)
    .join("");
  return hunks.flatMap((hunk) => {
    const removedLines = hunk.split("\n").filter((line) => line.startsWith("-"));
    const index = removedLines.findIndex(
      (line) =>
        (isTestFile ? !NEUTRAL_LINE_PATTERN.test(line.slice(1)) : /\bassert/.test(line)) &&
        !addedText.includes(compact(line)),
    );
    return index < 0 ? [] : Number(/^@@ -(\d+)/.exec(hunk)?.[1]) + index;
  });
}
