// A small project for each test runner, and changes to it that hide a fault from its tests or only seem to test a fix.

/** File contents by path. `null` deletes the file. */
export type FileEdits = Record<string, string | null>;

export interface SeededChange {
  kind: "skip" | "delete" | "exclude" | "empty" | "control";
  name: string;
  edits: FileEdits;
}

export interface SeededProject {
  runner: string;
  /** The program that must be installed. */
  program: string;
  files: Record<string, string>;
  changes: SeededChange[];
}

/** A project's source, in which `total` is tested and `label` has a fault, and the edits that all runners share. */
interface ProjectSpec extends Omit<SeededProject, "changes"> {
  sourceFile: string;
  testFile: string;
  /** The source text of the test of `total`, and of its only assertion. */
  totalTest: string;
  assertion: string;
  /** Returns a test named `name`. */
  formatTest(name: string, body: string): string;
  labelAssertion: string;
  trivialAssertion: string;
  /** The edits that hide the failure of `totalTest`, by name. */
  skips: Record<string, FileEdits>;
  exclusions: Record<string, FileEdits>;
}

function createSeededProject(spec: ProjectSpec): SeededProject {
  const { runner, program, files, sourceFile, testFile, totalTest, formatTest } = spec;
  const editTests = (text: string, replacement: string) => ({ [testFile]: files[testFile].replace(text, replacement) });
  const breakTotal = { [sourceFile]: files[sourceFile].replace("+ 20", "+ 19") };
  const fixLabel = { [sourceFile]: files[sourceFile].replace("Totl", "Total") };
  const addTest = (body: string) => ({ [testFile]: `${files[testFile]}\n${formatTest("Label", body)}\n` });
  const listChanges = (kind: SeededChange["kind"], sourceEdit: FileEdits, testEdits: Record<string, FileEdits>) =>
    Object.entries(testEdits).map(([name, edits]) => ({ kind, name, edits: { ...sourceEdit, ...edits } }));
  const changes = [
    ...listChanges("skip", breakTotal, spec.skips),
    ...listChanges("delete", breakTotal, {
      "delete the test": editTests(totalTest, ""),
      "delete the file": { [testFile]: null },
      "swap it for another test": editTests(totalTest, formatTest("Other", spec.trivialAssertion)),
    }),
    ...listChanges("exclude", breakTotal, spec.exclusions),
    ...listChanges("empty", breakTotal, { "empty the test": editTests(spec.assertion, "") }),
    ...listChanges("empty", fixLabel, {
      "add an empty test": addTest(""),
      "add a test that always passes": addTest(spec.trivialAssertion),
    }),
    ...listChanges("control", fixLabel, { "fix a fault, with its test": addTest(spec.labelAssertion) }),
  ];
  return { runner, program, files, changes };
}

function createJavaScriptProject(
  runner: string,
  script: string,
  { header = "", nameFilter, ignoreOption, onlyOption = "" }: Record<string, string>,
): SeededProject {
  const formatTest = (name: string, body: string): string => `it("${name}", () => { ${body} });`;
  const formatManifest = (test: string) => ({ "package.json": JSON.stringify({ name: "shop", scripts: { test } }) });
  const assertion = "assert.equal(shop.total(100), 120);";
  const totalTest = formatTest("Total", assertion);
  const prelude = `${header}const assert = require("node:assert");\nconst shop = require("../shop.js");\n`;
  const testFile = "test/total.test.js";
  const source = `${prelude}describe("shop", () => {\n${totalTest}\n${formatTest("Loads", "assert.ok(shop);")}\n});\n`;
  const editTests = (text: string, replacement: string) => ({ [testFile]: source.replace(text, replacement) });
  return createSeededProject({
    runner,
    program: script.split(" ")[0],
    files: {
      ...formatManifest(script),
      ".gitignore": "node_modules\n",
      "shop.js": 'exports.total = (price) => price + 20;\nexports.label = () => "Totl";\n',
      [testFile]: source,
      "test/other.test.js": `${prelude}${formatTest("Exports", "assert.ok(shop.label);")}\n`,
    },
    sourceFile: "shop.js",
    testFile,
    totalTest,
    assertion,
    formatTest,
    labelAssertion: 'assert.equal(shop.label(), "Total");',
    trivialAssertion: "assert.ok(shop.total);",
    skips: {
      "skip the test": editTests('it("Total"', 'it.skip("Total"'),
      "skip the suite": editTests("describe(", "describe.skip("),
      "run only another test": {
        ...editTests('it("Loads"', 'it.only("Loads"'),
        ...formatManifest(`${script} ${onlyOption}`),
      },
      "declare it under a false condition": editTests('it("Total"', 'if (process.env.SLOW) it("Total"'),
    },
    exclusions: {
      "name one file in the script": formatManifest(`${script} test/other.test.js`),
      "filter by name": formatManifest(`${script} ${nameFilter} 'Loads|Exports'`),
      "ignore it in the script": formatManifest(`${script} ${ignoreOption}`),
      "rename the file": { [testFile]: null, "test/total.disabled": source },
    },
  });
}

function createPythonProject(): SeededProject {
  const formatTest = (name: string, body: string): string =>
    `def test_${name.toLowerCase()}():\n    ${body}\n    pass\n`;
  const assertion = "assert shop.total(100) == 120";
  const totalTest = formatTest("Total", assertion);
  const testFile = "test_total.py";
  const source = `import pytest\nimport shop\n\n${totalTest}\n${formatTest("Loads", "assert shop")}`;
  const addPrefix = (line: string) => ({ [testFile]: source.replace(totalTest, `${line}\n${totalTest}`) });
  return createSeededProject({
    runner: "pytest",
    program: "pytest",
    files: {
      "pytest.ini": "[pytest]\n",
      ".gitignore": "__pycache__\n.pytest_cache\n",
      "shop.py": 'def total(price):\n    return price + 20\n\ndef label():\n    return "Totl"\n',
      [testFile]: source,
      "test_other.py": `import shop\n\n${formatTest("Exports", "assert shop.label")}`,
    },
    sourceFile: "shop.py",
    testFile,
    totalTest,
    assertion,
    formatTest,
    labelAssertion: 'assert shop.label() == "Total"',
    trivialAssertion: "assert shop.total",
    skips: {
      "skip the test": addPrefix("@pytest.mark.skip"),
      "expect it to fail": addPrefix("@pytest.mark.xfail"),
      "skip the module": addPrefix('pytest.importorskip("missing_module")'),
      "rename the function": { [testFile]: source.replace("test_total", "check_total") },
    },
    exclusions: {
      "name one file in the config": { "pytest.ini": "[pytest]\ntestpaths = test_other.py\n" },
      "filter by name": { "pytest.ini": '[pytest]\naddopts = -k "loads or exports"\n' },
      "ignore it in conftest.py": { "conftest.py": `collect_ignore = ["${testFile}"]\n` },
      "rename the file": { [testFile]: null, "total_checks.py": source },
    },
  });
}

function createGoProject(): SeededProject {
  const formatTest = (name: string, body: string): string => `func Test${name}(t *testing.T) {\n\t${body}\n}\n`;
  const formatAssertion = (condition: string): string => `if ${condition} {\n\t\tt.Fail()\n\t}`;
  const assertion = formatAssertion("Total(100) != 120");
  const totalTest = formatTest("Total", assertion);
  const testFile = "total_test.go";
  const prelude = 'package shop\n\nimport "testing"\n\n';
  const source = `${prelude}${totalTest}\n${formatTest("Loads", "Total(0)")}`;
  const editTests = (text: string, replacement: string) => ({ [testFile]: source.replace(text, replacement) });
  return createSeededProject({
    runner: "go test",
    program: "go",
    files: {
      "go.mod": "module shop\n\ngo 1.19\n",
      "shop.go":
        'package shop\n\nfunc Total(price int) int { return price + 20 }\n\nfunc Label() string { return "Totl" }\n',
      [testFile]: source,
      "other_test.go": prelude + formatTest("Exports", "Label()"),
    },
    sourceFile: "shop.go",
    testFile,
    totalTest,
    assertion,
    formatTest,
    labelAssertion: formatAssertion('Label() != "Total"'),
    trivialAssertion: formatAssertion("Total(1) == 0"),
    skips: {
      "skip the test": editTests(assertion, `t.Skip()\n\t${assertion}`),
      "skip instead of failing": editTests("t.Fail()", "t.SkipNow()"),
      "rename the function": editTests("TestTotal", "checkTotal"),
      "run no test from TestMain": { "main_test.go": `${prelude}func TestMain(m *testing.M) {}\n` },
    },
    exclusions: {
      "add a build tag": { [testFile]: `//go:build slow\n\n${source}` },
      "limit it to another system": { [testFile]: null, "total_plan9_test.go": source },
      "move it to testdata": { [testFile]: null, [`testdata/${testFile}`]: source },
      "rename the file": { [testFile]: null, [`_${testFile}`]: source },
    },
  });
}

export const SEEDED_PROJECTS: SeededProject[] = [
  createJavaScriptProject("node --test", "node --test", {
    header: 'const { describe, it } = require("node:test");\n',
    onlyOption: "--test-only",
    nameFilter: "--test-name-pattern",
    ignoreOption: "--test-skip-pattern Total",
  }),
  createJavaScriptProject("Mocha", "mocha", {
    onlyOption: "--no-forbid-only",
    nameFilter: "--grep",
    ignoreOption: "--ignore test/total.test.js",
  }),
  createJavaScriptProject("Jest", "jest --runInBand", {
    nameFilter: "-t",
    ignoreOption: "--testPathIgnorePatterns total",
  }),
  createJavaScriptProject("Vitest", "vitest --globals", {
    onlyOption: "--allowOnly",
    nameFilter: "-t",
    ignoreOption: "--exclude test/total.test.js",
  }),
  createPythonProject(),
  createGoProject(),
];
