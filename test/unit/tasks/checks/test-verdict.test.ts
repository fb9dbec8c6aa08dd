import { expect, test } from "bun:test";
import { toPlainCommand } from "../../../../src/tasks/checks/check";
import { judgeTests } from "../../../../src/tasks/checks/test-verdict";
import { createReport } from "../../../support/test-reports";

const CHECK = { name: "tests", command: toPlainCommand("npm test") };
const FLAKY_RUN_RATE = 0.05;
const CHANGE_COUNT = 10_000;

/** Returns the share of changes that are blamed, if a flaky run fails one of the first `flakyTestCount` of five tests. */
async function simulateChanges({ flakyTestCount, isBroken }) {
  let state = 1;
  const getRandom = () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
  const runSuite = async (brokenIndex?: number) => {
    const flakyIndex = getRandom() < FLAKY_RUN_RATE ? Math.floor(getRandom() * flakyTestCount) : undefined;
    const entries = [0, 1, 2, 3, 4].map(
      (index) => `${[flakyIndex, brokenIndex].includes(index) ? "!" : ""}a.js > ${index}`,
    );
    const exitCode = Number(entries.some((entry) => entry.startsWith("!")));
    return {
      exitCode,
      failure: exitCode ? "failed" : undefined,
      output: { text: "" },
      report: createReport(...entries),
    };
  };
  let blamedCount = 0;
  for (let index = 0; index < CHANGE_COUNT; index++) {
    const run = () => runSuite(isBroken ? 4 : undefined);
    const target = {
      run,
      declarations: [],
      earlierTests: [],
      isFinal: true,
      confirmedFailures: new Set(),
      maskSecrets: String,
    };
    const baseline = { run: await runSuite(), isSameSuite: true, isOfSameFiles: true, runAgain: () => runSuite() };
    if ("cause" in (await judgeTests(CHECK, target, await run(), baseline))) blamedCount++;
  }
  return blamedCount / CHANGE_COUNT;
}

test.each([1, 4])(
  "with 5%% of runs flaky in %d tests, under 1%% of good changes are blamed",
  async (flakyTestCount) => {
    const blamedShare = await simulateChanges({ flakyTestCount, isBroken: false });
    expect(blamedShare).toBeLessThan(0.01);
  },
);

test("flaky tests do not hide a test that the change breaks", async () => {
  expect(await simulateChanges({ flakyTestCount: 4, isBroken: true })).toBe(1);
});
