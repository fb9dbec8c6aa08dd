import { describe, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parseTestOutput } from "../../../../src/checks/reports/collector";

const readSampleOutput = (program) =>
  readFileSync(join(import.meta.dirname, "../../../outputs", `${program}.txt`), "utf8");
const parseOutput = (output) => parseTestOutput(output, "/home/me/shop");
const listFailures = (output) => parseOutput(output).tests.filter(({ status }) => status === "failed");
const listStatuses = (...lines) => parseOutput(lines.join("\n")).tests.map(({ status, id }) => `${status} ${id}`);

const EXPECTED_FAILURE_IDS = {
  "node-spec": ["cart > adds tax"],
  "node-tap": ["cart > adds tax"],
  jest: [expect.stringMatching(/^\S+\.test\.js > cart > adds tax$/)],
  vitest: ["cart.test.js > cart > adds tax"],
  bun: [expect.stringMatching(/^\S+\.test\.[jt]s > adds tax$/)],
  pytest: [expect.stringMatching(/\.py > test_adds_tax$/), expect.stringMatching(/\.py > test_lookup$/)],
  unittest: [expect.stringMatching(/ > test_adds_tax$/)],
  "go-test": ["cart > TestAddsTax"],
  "go-verbose": ["cart > TestAddsTax"],
  "cargo-test": [expect.stringMatching(/ > src\/lib\.rs > .*adds_tax$/)],
  mocha: expect.arrayContaining([expect.stringMatching(/^res > .* > should respond with json for null$/)]),
};

describe.each(Object.keys(EXPECTED_FAILURE_IDS))("%s", (program) => {
  const output = readSampleOutput(program);

  test("names each failure once, with its message", () => {
    expect(listFailures(output).map(({ id }) => id)).toEqual(EXPECTED_FAILURE_IDS[program]);
    for (const { message } of listFailures(output)) expect(message).toMatch(/\w/);
  });

  test("gives the same ids with other durations, line numbers, line endings and colours", () => {
    const otherOutput = output
      .replace(/\d+\.\d+(?= ?m?s)/g, "7.77")
      .replace(/(?<=\.\w+:)\d+/g, "99")
      .replace(/^.+$/gm, "\x1b[31m$&\x1b[0m\r");
    expect(parseOutput(`\uFEFF${otherOutput}`).tests.map(({ id }) => id)).toEqual(
      parseOutput(output).tests.map(({ id }) => id),
    );
  });

  test("is read behind the line prefix of a workspace's package", () => {
    const failures = listFailures(output.replace(/^/gm, "packages/api test: "));
    expect(failures.map(({ id }) => id)).toEqual(listFailures(output).map(({ id }) => `packages/api > ${id}`));
  });

  test("is no problem unless a compiler fails too", () => {
    // Without --no-fail-fast, Cargo does not start the later targets.
    expect(parseOutput(output).problems).toHaveLength(program === "cargo-test" ? 1 : 0);
    for (const compiler of ["tsc", "gcc"])
      expect(parseOutput(output + readSampleOutput(compiler)).problems).toContain("a file failed to compile");
  });
});

test.each([
  ["a missing program", "sh: 1: mocha: not found\n"],
  ["a crash", readSampleOutput("node")],
  ["Go's compiler", readSampleOutput("go-build")],
  ["Rust's compiler", readSampleOutput("cargo-build")],
  ["node:test", "not ok 1 - ./a.test.js\n1..1\n# tests 1\n# pass 0\n# fail 1\n# duration_ms 5\n"],
  ["Jest", "FAIL ./a.test.js\n  ● Test suite failed to run\nTest Suites: 1 failed, 1 total\nTests:       0 total\n"],
  ["Vitest", " FAIL  a.test.js [ a.test.js ]\n Test Files  1 failed (1)\n      Tests  no tests\n"],
  ["pytest", "ERROR test_a.py\n!!! Interrupted: 1 error during collection !!!\n1 error in 0.01s\n"],
  ["unittest", "ERROR: test_a (unittest.loader._FailedTest.test_a)\nRan 1 test in 0.000s\nFAILED (errors=1)\n"],
  ["truncated TAP", readSampleOutput("node-tap").split("# Subtest: last")[0]],
  ["a TAP plan that is not met", "1..3\nnot ok 1 - a\nok 2 - b\n"],
  ["a Go panic", "=== RUN   TestA\n--- FAIL: TestA (0.00s)\npanic: nil map\nFAIL\tcart\t0.01s\n"],
  [
    "a coverage threshold",
    `${readSampleOutput("jest")}Jest: "global" coverage threshold for lines (90%) not met: 80%\n`,
  ],
  ["an unhandled error in Vitest", `${readSampleOutput("vitest")}⎯⎯⎯⎯ Unhandled Rejection ⎯⎯⎯⎯⎯\n`],
])("%s is a problem", (_, output) => {
  expect(parseOutput(output).problems).not.toEqual([]);
});

test.each([
  ["bun", "bun test v1.5.0\ntax.test.js:\n# Unhandled error between tests\n 0 pass\n"],
  ["go-test", "FAIL\tcart/tax [build failed]\n"],
  ["vitest", " FAIL  tax.test.js [ tax.test.js ]\n"],
  ["jest", "FAIL ./tax.test.js\n  ● Test suite failed to run\n"],
])("%s: a file that fails to load is a further failure", (program, loadError) => {
  expect(listFailures(loadError + readSampleOutput(program))).toMatchObject([
    { id: expect.stringContaining("tax"), isLoadFailure: true },
    { name: expect.stringMatching(/adds.?tax/i) },
  ]);
});

test("TAP directives, escapes, duplicates, diagnostics and paths", () => {
  expect(
    listStatuses(
      "ok 1 - a \\# b",
      "ok 2 - later # SKIP no database",
      "not ok 3 - planned # TODO",
      "not ok 4 - /home/me/shop/a.txt on localhost:41234",
      "  ---",
      "  error: |-",
      "    not ok 1 - quoted",
      "  ...",
      "# sums",
      "ok 5 should be equal",
      "ok 6 should be equal",
    ),
  ).toEqual([
    "passed a # b",
    "skipped later",
    "skipped planned",
    "failed ./a.txt on localhost:…",
    "passed sums > should be equal",
    "passed sums > should be equal\n#2",
  ]);
});

test("Jest's closing summary adds no failures, and its passes are counted", () => {
  const failure = "FAIL ./a.test.js\n  ● known\n\n    Error\n";
  const totals = "Tests:       1 failed, 20 passed, 21 total\n";
  expect(parseOutput(`${failure}Summary of all failing tests\n${failure}${totals}`)).toMatchObject({
    tests: [{ id: "a.test.js > known", name: "known", file: "a.test.js" }],
    unnamedPassCount: 20,
  });
});

test("Cargo with --nocapture, and with --quiet", () => {
  const header = "     Running tests/api.rs (target/debug/deps/api-0123abcd)";
  expect(listStatuses(header, "running 1 test", "test logs ... text", "ok")).toEqual([
    "passed api > tests/api.rs > logs",
  ]);
  const quietOutput = "running 3 tests\n..F\nfailures:\n---- adds stdout ----\ntest result: FAILED. 2 passed; 1 failed";
  expect(parseOutput(quietOutput)).toMatchObject({ tests: [{ id: "adds", status: "failed" }], unnamedPassCount: 2 });
});
