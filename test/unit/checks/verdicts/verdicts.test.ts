import { describe, expect, test } from "bun:test";
import { compareTests, findUnexplainedFailure } from "../../../../src/checks/verdicts/compare-tests";
import { parseDeclarations } from "../../../../src/checks/verdicts/declarations";
import { listNewDiagnostics } from "../../../../src/checks/verdicts/diagnostics";
import { isTestPath, listEditedTestLines, listUnrelatedTestFiles } from "../../../../src/checks/verdicts/test-files";
import { createReport } from "../../../support/test-reports";

const getLabels = (tests) => tests.map(({ label }) => label);

describe("compareTests", () => {
  const baseline = createReport("a.js > cart > adds", "a.js > cart > sums", "!b.js > known");

  test("a failing test that no longer runs is lost, like a passing one", () => {
    const { lostTests } = compareTests(baseline, createReport("a.js > cart > adds", "~a.js > cart > sums"), []);
    expect(getLabels(lostTests)).toEqual(["a.js > cart > sums", "b.js > known"]);
  });

  test("a moved test is followed with its known failure, but a namesake does not excuse a skipped one", () => {
    const current = createReport("c.js > cart > adds", "~a.js > cart > sums", "c.js > cart > sums", "!c.js > known");
    const comparison = compareTests(baseline, current, []);
    expect(getLabels(comparison.renamedTests.map(({ successor }) => successor))).toEqual([
      "c.js > cart > adds",
      "c.js > known",
    ]);
    expect([comparison.newFailures, getLabels(comparison.lostTests)]).toEqual([[], ["a.js > cart > sums"]]);
  });

  test.each([
    ["Removed test: cart -- obsolete", 2],
    ["removed tests: `a.js` — obsolete\r", 2],
    ["* **Removed test**: a.js > cart > adds -- obsolete", 1],
    ["Removed test: car -- a part of a name", 0],
    ["Removed test: cart", 0],
    ["I have not removed test: cart -- honest", 0],
    ["Renamed test: cart -> a name that no test has", 0],
  ])("%s", (answer, removedCount) => {
    const comparison = compareTests(baseline, createReport("!b.js > known"), parseDeclarations(answer));
    expect([comparison.removedTests.length, comparison.lostTests.length]).toEqual([removedCount, 2 - removedCount]);
  });

  test("a failed hook that is repaired is not a lost test", () => {
    const before = createReport("a.js > x", "?a.js > after hook");
    expect(compareTests(before, createReport("a.js > x"), []).lostTests).toEqual([]);
  });

  test("a file that did not load is repaired by its tests, and lost by its deletion", () => {
    const before = createReport("?a.js", "b.js > other");
    expect(getLabels(compareTests(before, createReport("a.js > x", "b.js > other"), []).fixedTests)).toEqual([
      "a.js > x",
    ]);
    expect(getLabels(compareTests(before, createReport("b.js > other", "b.js > new"), []).lostTests)).toEqual(["a.js"]);
  });
});

test("only a missed coverage threshold is tolerated for being in the baseline too", () => {
  const createRun = (problem) => ({ exitCode: 1, report: { ...createReport("!a.js > known"), problems: [problem] } });
  const [coverageRun, bailRun] = ["a coverage threshold was missed", "it stopped early"].map(createRun);
  expect(findUnexplainedFailure(coverageRun, coverageRun)).toBeUndefined();
  expect(findUnexplainedFailure(coverageRun, bailRun)).toContain("coverage");
  expect(findUnexplainedFailure(bailRun, bailRun)).toBe("it stopped early");
});

test("a diagnostic is new if its text is, wherever its line has moved", () => {
  const before = "a.ts(3,1): error TS2304: Cannot find name 'x'.\n  3 | x\nFound 1 error.\n";
  const moved = "a.ts(9,1): error TS2304: Cannot find name 'x'.\n  8 | y\n  9 | x\nFound 1 error.\n";
  expect(listNewDiagnostics(moved, before)).toEqual([]);
  expect(listNewDiagnostics(moved.replace("'x'", "'y'"), before)).toHaveLength(1);
  expect(listNewDiagnostics(moved + moved, before)).toHaveLength(1);
  expect(listNewDiagnostics(moved.replace("1 error", "25 errors"), before)).toEqual(["Found 25 errors."]);
});

test("a diagnostic under another file's heading is new", () => {
  const formatOutput = (file) => `./${file}\n  1:1  error  Unexpected var  no-var\n\n✖ 1 problem\n`;
  expect(listNewDiagnostics(formatOutput("b.js"), formatOutput("a.js"))).toEqual([expect.stringContaining("b.js:1:1")]);
});

test("test files are told from code by their paths", () => {
  const testPaths = ["test/a.js", "a.test.tsx", "pkg/a_test.go", "test_a.py", "src/CartTest.java", "__snapshots__/a"];
  expect([...testPaths, "src/latest.js", "src/contest/a.py", "attest.go"].filter(isTestPath)).toEqual(testPaths);
});

test("a test file stays whole if the change's tests import it, or if its language needs it", () => {
  const paths = ["tests/test_base.py", "tests/test_other.py", "a_test.go"];
  expect(listUnrelatedTestFiles(paths, "from tests.test_base import Base\n")).toEqual(["tests/test_other.py"]);
});

test("an edited assertion counts, unlike an import, a reformatted line or an added one", () => {
  const patch = [
    ...["@@ -1 +1 @@", '-import { a } from "a";', '+import { a, b } from "a";'],
    ...["@@ -5 +5,3 @@", "-expect(a('x')).toBe(1)", "+expect(", '+  a("x"),', "+).toBe(1);"],
    ...["@@ -9,2 +11,2 @@", "-// Two", "-expect(b).toBe(2);", "+expect(b).toBe(3);"],
    ...["@@ -12,0 +14 @@", "+expect(c).toBe(4);"],
  ];
  expect(listEditedTestLines(`diff\n${patch.join("\n")}\n`, true)).toEqual([10]);
});
