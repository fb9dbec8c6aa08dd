import { expect, test } from "bun:test";
import { estimateAgentWork } from "../../../src/functions/migration/estimate";
import { findPassingSubset } from "../../../src/functions/migration/undo-breaking-files";

test("bisecting keeps all but the breaking files, and gives up after a bounded number of runs", async () => {
  const files = Array.from({ length: 200 }, (_, index) => index);
  let runCount = 0;
  const bisect = (isBreaking: (file: number) => boolean) => {
    runCount = 0;
    return findPassingSubset(files, async (subset) => ++runCount > 0 && !subset.some(isBreaking));
  };
  expect(await bisect((file) => file === 77)).toEqual(files.filter((file) => file !== 77));
  expect(runCount).toBeLessThanOrEqual(16);
  expect([await bisect(() => true), runCount]).toEqual([[], 24]);
});

test.each([
  { callCount: 2, fixedTokens: 3000, fileTokens: 400, fileCount: 18 },
  { callCount: 4, fixedTokens: 9000, fileTokens: 150, fileCount: 200 },
  { callCount: 3, fixedTokens: 5000, fileTokens: 3000, fileCount: 40 },
])("the forecast is within a fifth of simulated sessions: %j", ({ callCount, fixedTokens, fileTokens, fileCount }) => {
  const outputPerFile = 120;
  /** The edits are made in the call before the answer. A token has 3.7 bytes. */
  const simulateSessions = (sessionCount: number, count: number) => {
    const [input, output] = [callCount * (sessionCount * fixedTokens + count * fileTokens), count * outputPerFile];
    const written = fixedTokens + count * fileTokens + output;
    const cached = input + output - written;
    return { input: input + output, cached, output, cost: 1.25 * written + 0.1 * cached + 5 * output };
  };
  const listSizes = (count: number) => Array(count).fill(fileTokens * 3.7);
  const pilot = { fileBytes: listSizes(2), usage: simulateSessions(1, 2), callCount, sessionMs: 1000, landingMs: 0 };
  const forecast = estimateAgentWork(pilot, listSizes(fileCount), { exampleBytes: 0, concurrency: 8 });
  const { input, output, cost } = simulateSessions(forecast.sessionCount, fileCount);
  for (const ratio of [forecast.tokens / (input + output), forecast.cost / cost]) expect(ratio).toBeWithin(0.8, 1.2);
});
