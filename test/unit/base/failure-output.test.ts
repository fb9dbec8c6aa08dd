import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { summarizeFailures, summarizeFailuresWithTail } from "../../../src/base/failure-output";
import { renderTerminalOutput } from "../../../src/base/terminal-output";

const readSampleOutput = (program) =>
  readFileSync(join(import.meta.dirname, "../../outputs", `${program}.txt`), "utf8");
const generateNoiseLines = (prefix) => Array.from({ length: 300 }, (_, index) => `${prefix} ${index}\n`).join("");

// For each program: a fragment of the summary's first line, then other fragments that the summary must contain.
const EXPECTED_FRAGMENTS = {
  mocha: ["should respond with json for null", 'got "text/json', "test/res.json.js:45", "9 failing"],
  "node-spec": ["adds tax", "119 !== 120", "n.test.mjs:3", "fail 1"],
  "node-tap": ["adds tax", "119 !== 120", "n.test.mjs:3", "fail 1"],
  jest: ["cart › adds tax", "Received: 119", "cart.test.js:1", "1 failed"],
  vitest: ["cart > adds tax", "expected 119 to be 120", "cart.test.js:1"],
  bun: ["adds tax", "Received: 119", "b.test.ts:3"],
  pytest: ["test_adds_tax", "assert 119 == 120", "test_cart.py:7", "KeyError: 'price'", "2 failed"],
  unittest: ["test_adds_tax", "119 != 120", "line 4"],
  "go-test": ["TestAddsTax", "cart_test.go:4: total(100) = 119"],
  "go-verbose": ["TestAddsTax", "cart_test.go:4: total(100) = 119"],
  "go-build": ["cart.go:2:23: undefined: missing"],
  "cargo-test": ["adds_tax", "src/lib.rs:2", "left: 119", "1 failed"],
  "cargo-build": ["mismatched types", "src/lib.rs:4", "expected `u32`"],
  tsc: ["cart.ts(1,7): error TS2322", "TS2339"],
  gcc: ["‘missing’ undeclared"],
  node: ["TypeError: Cannot read properties", "m.cjs:3"],
  python: ["KeyError: 'price'", "line 2"],
};

test.each(Object.entries(EXPECTED_FRAGMENTS))(
  "the summary of %s output starts with the failure",
  (program, [firstLineFragment, ...otherFragments]) => {
    const sampleOutput = readSampleOutput(program);
    const noisyOutput = `Error: a passing test logged this\n${generateNoiseLines("built")}${sampleOutput}\n${generateNoiseLines("covered")}`;
    for (const output of [sampleOutput, noisyOutput, sampleOutput.replaceAll("\n", "\r\n")]) {
      const summary = summarizeFailures(output);
      expect(summary.split("\n")[0]).toContain(firstLineFragment);
      for (const text of otherFragments) expect(summary).toContain(text);
      expect(summary).not.toMatch(
        /node:internal|node_modules|expected noise|logged this|unused variable|subtest failed|\[\d+m/,
      );
    }
  },
);

test("for an unknown program, the summary keeps the error lines and the tail", () => {
  const summary = summarizeFailures(
    `${generateNoiseLines("copying")}cp: cannot stat 'a'\n${generateNoiseLines("cleaning")}gave up\n`,
  ).split("\n");
  expect([summary[0], summary[1], summary.at(-1)]).toEqual(["cp: cannot stat 'a'", "…", "gave up"]);
  expect(summarizeFailures("one\n\ntwo\n")).toBe("one\ntwo");
  expect(summarizeFailures("")).toBe("");
});

test("progress output that was overwritten after a carriage return is removed", () => {
  expect(renderTerminalOutput("get 10%\rget 55%\r\u001b[Kget 100%\r\nnext\r")).toBe("get 100%\nnext");
});

test("summarizeFailuresWithTail returns all output if it fits, or else the failures and the tail", () => {
  expect(summarizeFailuresWithTail(readSampleOutput("pytest"), 8000)).toBe(readSampleOutput("pytest").trim());
  const summary = summarizeFailuresWithTail(`${readSampleOutput("mocha")}${generateNoiseLines("covered")}`, 8000);
  expect(summary).toMatch(/^1\) res .*9\) res .*covered 299$/s);
});

test("any output yields a well-formed summary within the length limit", async () => {
  const lines = Object.keys(EXPECTED_FRAGMENTS).flatMap((program) => readSampleOutput(program).split("\n"));
  const line = fc.oneof(fc.constantFrom(...lines), fc.constant("\u001b[31m😀".repeat(400)), fc.string());
  const property = fc.property(
    fc.array(line, { maxLength: 80 }),
    fc.integer({ min: 200, max: 2000 }),
    (outputLines, maxLength) => {
      for (const summary of [
        summarizeFailures(outputLines.join("\n"), maxLength),
        summarizeFailuresWithTail(outputLines.join("\n"), maxLength),
      ]) {
        expect(summary.length).toBeLessThanOrEqual(maxLength);
        expect(summary.isWellFormed()).toBe(true);
        expect(summary).not.toContain("31m");
      }
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
});
