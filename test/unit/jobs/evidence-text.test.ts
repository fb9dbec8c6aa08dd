import { expect, test } from "bun:test";
import { combineEvidence, createEvidence } from "../../../src/engine/evidence";
import { formatEvidence, formatEvidenceLines } from "../../../src/jobs/evidence-text";

const BUILD = createEvidence({
  addedTests: ["a", "b", "c"],
  provingTests: ["a", "b"],
  addedTestFiles: ["new.test.js"],
});
const REVIEW = createEvidence({
  passedTestCount: 9,
  isCompared: true,
  removedTests: ["a (replaced)", "a (old) (obsolete)"],
  renamedTests: ["b → d", "x → y"],
  previousLabels: { "a (replaced)": "a", "a (old) (obsolete)": "a (old)", "b → d": "b", "x → y": "x" },
  editedTests: ["new.test.js:3", "old.test.js:4,7"],
});

test("only tests from before the job count as removed, renamed or edited", () => {
  expect(formatEvidence(combineEvidence([BUILD, REVIEW])).split("\n")).toEqual([
    "9 tests pass. 2 are new, and 1 of those fails without the change. 1 was removed.",
    "Removed or skipped: a (old) (obsolete)",
    "Renamed: x → y",
    "Edits to existing tests: old.test.js:4,7",
  ]);
});

test("a summary omits each line of the evidence that the run's output has", () => {
  const report = formatEvidence({ ...REVIEW, passedTestCount: 8 });
  expect(formatEvidenceLines(REVIEW, report)).toEqual(["Evidence: 9 tests pass. None is new. 2 were removed."]);
  expect(formatEvidenceLines(REVIEW, formatEvidence(REVIEW))).toEqual([]);
});
