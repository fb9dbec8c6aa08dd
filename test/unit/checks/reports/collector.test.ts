import { describe, expect, test } from "bun:test";
import { existsSync, readdirSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { openTestCollector } from "../../../../src/checks/reports/collector";
import { useScratchProjects } from "../../../support/repository";
import { collectReport } from "../../../support/test-collector";

const createScratchProject = useScratchProjects();
const createRoot = (files) => createScratchProject(files, "plain").root;
const NODE_TEST = { "a.test.js": 'require("node:test")("known", () => { throw new Error(); });' };

test("a command that runs no tests behaves as it does without a collector", () => {
  const root = createRoot({ "main.js": "console.log(process.argv[2], process.title); process.exitCode = 3;" });
  const report = collectReport(root, "node main.js argument", { NODE_OPTIONS: "--title=own" });
  expect(report).toMatchObject({ output: "argument own\n", exitCode: 3, tests: [] });
  expect(report.problems).toEqual(["the command failed, and reported no failed test"]);
  expect(readdirSync(root)).toEqual(["main.js"]);
});

test("disposal removes the temporary directory, and the user's CI variable is kept", () => {
  const root = createRoot({});
  const collector = openTestCollector({ root, cwd: root, env: { CI: "false" } });
  expect([existsSync(collector.env.PYTHONPATH), collector.env.CI]).toEqual([true, "false"]);
  collector[Symbol.dispose]();
  expect(existsSync(collector.env.PYTHONPATH)).toBe(false);
});

test("a script of assertions is one test of node --test, and an empty file is none", () => {
  const root = createRoot({ "a.test.js": 'const assert = require("assert");\nassert.ok(true);', "b.test.js": "" });
  expect(collectReport(root, "node --test").statuses).toEqual({ "a.test.js": "passed" });
});

test("a runner that is killed is a problem", () => {
  const root = createRoot({ "a.js": 'require("node:test")("ends", () => process.kill(process.pid, "SIGKILL"));' });
  expect(collectReport(root, "node a.js").problems).toContain("node stopped before it had run every test");
});

describe("a failed test in a sequence of commands", () => {
  const listProblems = (command, files = {}) => {
    const root = createRoot(files);
    using collector = openTestCollector({ root, cwd: root, env: {} });
    const output = "FAIL a.test.js\n  ● known\nTests:       1 failed, 1 passed, 2 total\n";
    return collector.readReport({ output, exitCode: 1, command }).problems;
  };
  const createPackage = (scripts) => ({ "package.json": JSON.stringify({ scripts }) });

  test.each([
    ["cd . && tsc && jest | tee log"],
    ["npm run build && ./run-tests"],
    ["npm test", createPackage({ pretest: "./prepare", test: "jest" })],
    ["make test", { Makefile: "test: build\n\t@jest\n\trm -rf tmp\nbuild:\n\ttsc\n" }],
  ])("explains the failure of %s", (command, files = {}) => {
    expect(listProblems(command, files)).toEqual([]);
  });

  test.each([
    ["sh unit.sh && sh integration.sh", "sh integration.sh"],
    ["sh -c 'jest unit && jest integration'", "jest integration"],
    ["jest; eslint .", "eslint ."],
    ["npm test", "tsc", createPackage({ test: "jest", posttest: "tsc" })],
    ["pnpm test", "mocha", createPackage({ test: "run-s test:*", "test:a": "jest", "test:b": "mocha" })],
    ["make test", "pytest", { Makefile: "RUNNER = pytest\r\ntest: unit\r\n\t$(RUNNER)\r\nunit:\r\n\tjest\r\n" }],
    ["./test.sh", "go test ./...", { "test.sh": "#!/bin/sh\nset -e\njest\ngo test ./...\n" }],
  ])("in %s leaves %s unreached", (command, unreachedCommand, files = {}) => {
    expect(listProblems(command, files)).toEqual([expect.stringContaining(`\`${unreachedCommand}\` may not have run`)]);
  });

  test("is found in the script that started the runner, whatever the command", () => {
    const root = createRoot({ ...NODE_TEST, ...createPackage({ test: "node --test && tsc" }) });
    const { problems } = collectReport(root, "node --test", { npm_lifecycle_event: "test" });
    expect(problems).toEqual([expect.stringContaining("`tsc` may not have run")]);
  });
});

describe("JUnit XML", () => {
  const XML = `\uFEFF<?xml version="1.0"?>\r
<testsuite name="shop.CartTest">\r
  <testcase name="adds &quot;tax&quot; &#x3e; 0" classname='shop.CartTest'>
    <failure message="119 &lt; 120"><![CDATA[at <testcase name="quoted"/>]]></failure>
  </testcase>
  <!-- <testcase name="comment"/> -->
  <testcase name="ships" classname="shop.CartTest"><skipped/></testcase>
  <testcase name="is retried" classname="shop.CartTest"><flakyFailure message="once"/></testcase>
</testsuite>`;
  const STATUSES = {
    'api > shop.CartTest > adds "tax" > 0': "failed",
    "api > shop.CartTest > ships": "skipped",
    "api > shop.CartTest > is retried": "passed",
  };
  const REPORT_FILE = "api/build/test-results/test/TEST-Cart.xml";
  const createStaleProject = (files) => {
    const root = createRoot(files);
    for (const file of Object.keys(files)) utimesSync(join(root, file), 1, 1);
    return root;
  };

  test("is read only from the files that the command wrote", () => {
    const root = createStaleProject({ [REPORT_FILE]: XML, "old.xml": XML, "run.sh": `touch ${REPORT_FILE}; exit 1` });
    const report = collectReport(root, "sh run.sh");
    expect([report.statuses, report.problems]).toEqual([STATUSES, []]);
    expect(report.tests[0].message).toBe('119 < 120\nat <testcase name="quoted"/>');
  });

  test("is read from a Gradle task that is up to date", () => {
    const root = createStaleProject({ [REPORT_FILE]: XML, "run.sh": "echo '> Task :api:test UP-TO-DATE'" });
    expect(collectReport(root, "sh run.sh").statuses).toEqual(STATUSES);
  });
});
