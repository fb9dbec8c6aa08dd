// Tests the collector against each real runner. A test is skipped if its runner is not installed.
import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { parseTestOutput } from "../../../src/checks/reports/collector";
import { useScratchProjects } from "../../support/repository";
import { collectReport, findInstalledProgram } from "../../support/test-collector";

const createScratchProject = useScratchProjects();
const createRoot = (files) => createScratchProject(files, "plain").root;
const findMessage = ({ tests }, name) => tests.find((result) => result.name === name && result.message).message;
const countStatus = ({ tests }, status) => tests.filter((result) => result.status === status).length;

/** The runner's text alone must give the same number of passes and failures as its report. */
function expectSameCountsFromText(report, root) {
  const textReport = parseTestOutput(report.output, root);
  expect([
    countStatus(textReport, "passed") + (textReport.unnamedPassCount ?? 0),
    countStatus(textReport, "failed"),
  ]).toEqual([countStatus(report, "passed"), countStatus(report, "failed")]);
  expect(textReport.problems).toEqual([]);
}

const SUITE = `
describe("cart", () => {
  it("adds tax", () => { throw new Error("119 is not 120"); });
  for (const index of [1, 2]) it("rounds", () => {});
  it.skip("ships", () => {});
});
describe("order", () => { it("adds tax", () => console.error(new Error("handled"))); });
`;
const SUITE_STATUSES = {
  "test/a.test.js > cart > adds tax": "failed",
  "test/a.test.js > cart > rounds": "passed",
  "test/a.test.js > cart > rounds\n#2": "passed",
  "test/a.test.js > cart > ships": "skipped",
  "test/a.test.js > order > adds tax": "passed",
};
const NODE_IMPORT = 'const { describe, it } = require("node:test");';
const BROKEN_FILE = { "test/b.test.js": 'throw new Error("cannot load");' };
const BROKEN_STATUS = { "test/b.test.js": "load failure" };

test("node --test without isolation is read from its text, also if a test starts a process that loads node:test", () => {
  const child = `require("node:child_process").spawnSync(process.execPath, ["-e", "require('node:test').mock; require('node:test').before(() => {})"])`;
  const root = createRoot({ "a.test.js": `require("node:test")("adds", () => { ${child}; });` });
  expect(collectReport(root, "node --test --test-isolation=none").statuses).toEqual({ adds: "passed" });
});

test.each(["spec", "tap"])("node --test with the %s reporter", (reporter) => {
  const root = createRoot({
    "test/a.test.js": `${NODE_IMPORT}${SUITE} it("is planned", { todo: true }, () => { throw new Error(); });`,
    "test/empty.test.js": "",
    ...BROKEN_FILE,
  });
  const report = collectReport(root, `node --test --test-reporter=${reporter}`);
  expect(report.statuses).toEqual({ ...SUITE_STATUSES, ...BROKEN_STATUS, "test/a.test.js > is planned": "skipped" });
  expect(report).toMatchObject({ exitCode: 1, problems: [] });
  expect(findMessage(report, "adds tax")).toMatch(/^Error: 119 is not 120\n.*\(\.\/test\/a\.test\.js:3:\d+\)$/);
  expect(findMessage(report, "test/b.test.js")).toContain("cannot load");
  expectSameCountsFromText(report, root);
});

test("node:test without --test, with .only, and with a test that starts another runner", () => {
  const root = createRoot({
    "fixture.js": `${NODE_IMPORT} it("inner", () => { throw new Error(); });`,
    "main.js": `${NODE_IMPORT} it("other", () => {});
      it.only("outer", () => {
        require("node:assert").equal(process.env.NODE_OPTIONS, undefined);
        require("node:child_process").spawnSync("node", ["--test", "--test-reporter=tap", "fixture.js"], { stdio: "inherit" });
      });`,
  });
  expect(collectReport(root, "node --test-only main.js").statuses).toEqual({ "main.js > outer": "passed" });
});

test.skipIf(!findInstalledProgram("mocha"))("Mocha", () => {
  const retriedTest =
    'let count = 0; it("is retried", function () { this.retries(1); if (!count++) throw new Error(); });';
  const root = createRoot({ "test/a.test.js": SUITE + retriedTest });
  const statuses = { ...SUITE_STATUSES, "test/a.test.js > is retried": "passed" };
  const report = collectReport(root, "mocha --check-leaks --watch", { FORCE_COLOR: "1" });
  expect(report).toMatchObject({ exitCode: 1, problems: [] });
  expect(report.statuses).toEqual(statuses);
  expectSameCountsFromText(report, root);
  expect(collectReport(root, "mocha --parallel --jobs 2 --reporter tap | cat").statuses).toEqual(statuses);
  expect(collectReport(root, "mocha --bail").problems).toEqual(["mocha stopped before it had run every test"]);
});

test.skipIf(!findInstalledProgram("mocha"))("a failed hook is not a test", () => {
  const suite = 'describe("cart", () => { after(() => { throw new Error(); }); it("adds", () => {}); });';
  const root = createRoot({
    "mocha.js": suite,
    "node.js": `const { after, describe, it } = require("node:test"); ${suite}`,
  });
  for (const command of ["mocha mocha.js", "node --test node.js"])
    expect(Object.values(collectReport(root, command).statuses)).toEqual(["passed", "load failure"]);
});

test.skipIf(!findInstalledProgram("jest"))("Jest, with the project's reporters", () => {
  const root = createRoot({
    "package.json": JSON.stringify({ jest: { reporters: ["default", "./reporter.js"], transform: {} } }),
    "reporter.js": 'module.exports = class { onRunComplete() { console.log("own reporter"); } };',
    "test/a.test.js": `${SUITE} it.todo("is planned");`,
    ...BROKEN_FILE,
  });
  const report = collectReport(root, "jest --runInBand --no-cache --watchAll");
  expect(report.statuses).toEqual({ ...SUITE_STATUSES, ...BROKEN_STATUS, "test/a.test.js > is planned": "skipped" });
  expect(report).toMatchObject({ exitCode: 1, problems: [], output: expect.stringContaining("own reporter") });
  expect(findMessage(report, "adds tax")).toContain("119 is not 120");
  expectSameCountsFromText(report, root);
  const bailedReport = collectReport(root, "jest --runInBand --no-cache --bail");
  expect(bailedReport.problems).toEqual(["jest stopped before it had run every test"]);
});

test.skipIf(!findInstalledProgram("vitest"))("Vitest, with the project's reporters", () => {
  const root = createRoot({
    "vitest.config.mjs": `export default { test: { globals: true, cache: false,
      reporters: ["default", { onTestRunEnd: () => console.log("own reporter") }] } };`,
    "test/a.test.js": SUITE,
    ...BROKEN_FILE,
  });
  const report = collectReport(root, "vitest --watch");
  expect(report.statuses).toEqual({ ...SUITE_STATUSES, ...BROKEN_STATUS });
  expect(report).toMatchObject({ exitCode: 1, problems: [], output: expect.stringContaining("own reporter") });
  expect(findMessage(report, "adds tax")).toContain("119 is not 120");
  expectSameCountsFromText(report, root);
});

test.each([{ AGENT: "1", CLAUDECODE: "1" }, { FORCE_COLOR: "1" }])("Bun, with %j", (env) => {
  const retriedTest = 'let count = 0; it("is retried", () => { if (!count++) throw new Error(); }, { retry: 1 });';
  const manyTests = "for (let index = 0; index < 25; index++) it(`case ${index}`, () => {});";
  const root = createRoot({ "test/a.test.js": SUITE + retriedTest + manyTests, ...BROKEN_FILE });
  const report = collectReport(root, "bun test", env);
  expect(report.statuses).toMatchObject({
    ...SUITE_STATUSES,
    ...BROKEN_STATUS,
    "test/a.test.js > is retried": "passed",
  });
  expect(report.tests).toHaveLength(32);
  expect(report).toMatchObject({ exitCode: 1, problems: [] });
  expect(findMessage(report, "adds tax")).toContain("119 is not 120");
});

test.skipIf(!findInstalledProgram("pytest"))("pytest", () => {
  const root = createRoot({
    "test_a.py": `import pytest
class TestCart:
    def test_tax(self): assert 119 == 120
@pytest.mark.parametrize("text", ["a::b", "c - d"])
def test_parse(text): pass
@pytest.mark.skip
def test_ship(): pass
@pytest.mark.xfail
def test_planned(): assert False
`,
    "broken/b.py": "import missing_module",
  });
  const command = "pytest -p no:cacheprovider -W error";
  const statuses = {
    "test_a.py > TestCart > test_tax": "failed",
    "test_a.py > test_parse[a::b]": "passed",
    "test_a.py > test_parse[c - d]": "passed",
  };
  const report = collectReport(root, command);
  expect(report.statuses).toEqual({
    ...statuses,
    "test_a.py > test_ship": "skipped",
    "test_a.py > test_planned": "skipped",
  });
  expect(report).toMatchObject({ exitCode: 1, problems: [], output: expect.not.stringContaining("PASSED") });
  expect(findMessage(report, "test_tax")).toContain("assert 119 == 120");
  expectSameCountsFromText(report, root);
  expect(collectReport(root, `PYTHONPATH=. ${command}`).statuses).toEqual(statuses);
  expect(collectReport(root, `${command} test_a.py broken/b.py`)).toMatchObject({
    statuses: { ...statuses, "broken/b.py": "load failure" },
    problems: [],
  });
  expect(collectReport(root, `${command} -x`).problems).toEqual(["pytest stopped before it had run every test"]);
});

test.skipIf(!findInstalledProgram("python3"))("unittest, beside the project's own sitecustomize", () => {
  const root = createRoot({
    "site/sitecustomize.py": "VALUE = 1",
    "test_a.py": `import sitecustomize, unittest
class Cart(unittest.TestCase):
    def test_tax(self):
        for rate in (1, 2):
            with self.subTest(rate=rate): self.assertEqual(119, 120)
    def test_site(self): self.assertEqual(sitecustomize.VALUE, 1)
    @unittest.skip("later")
    def test_ship(self): pass
`,
    "test_b.py": "import missing_module",
  });
  const report = collectReport(root, "python3 -m unittest", { PYTHONPATH: join(root, "site") });
  expect(report.statuses).toEqual({
    "test_a.py > Cart > test_tax": "failed",
    // The second failing subtest is kept, so that a failure from before cannot hide it.
    "test_a.py > Cart > test_tax\n#2": "load failure",
    "test_a.py > Cart > test_site": "passed",
    "test_a.py > Cart > test_ship": "skipped",
    test_b: "load failure",
  });
  expect(report).toMatchObject({ exitCode: 1, problems: [] });
  expect(findMessage(report, "test_tax")).toContain("119 != 120");
  // The text has one result for a test, however many of its subtests fail.
  expectSameCountsFromText({ ...report, tests: report.tests.filter(({ id }) => !id.endsWith("#2")) }, root);
});

test.skipIf(!findInstalledProgram("go"))("go test", () => {
  const root = createRoot({
    "go.mod": "module shop\ngo 1.19\n",
    "cart/a_test.go": `package cart
import "testing"
func TestTax(t *testing.T) {
	t.Run("low rate", func(t *testing.T) { t.Parallel() })
	t.Run("high", func(t *testing.T) { t.Fatal("119 is not 120") })
}
func TestShip(t *testing.T) { t.Skip() }`,
    "broken/a_test.go": "package broken\nvar value = missing\n",
  });
  const statuses = {
    "shop/cart > TestTax": "failed",
    "shop/cart > TestTax > low_rate": "passed",
    "shop/cart > TestTax > high": "failed",
    "shop/cart > TestShip": "skipped",
  };
  const report = collectReport(root, "go test ./...");
  expect(report.statuses).toEqual({ ...statuses, "shop/broken": "load failure" });
  expect(findMessage(report, "high")).toContain("119 is not 120");
  const jsonReport = collectReport(root, "go test -json ./cart");
  expect([jsonReport.statuses, jsonReport.problems]).toEqual([statuses, []]);
});

test.skipIf(!findInstalledProgram("cargo"))("cargo test runs the targets after one that fails", () => {
  const root = createRoot({
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": `/// \`\`\`\n/// shop::run();\n/// \`\`\`\npub fn run() {}
#[test] fn adds_tax() { assert_eq!(119, 120) }
#[test] #[ignore = "later"] fn ships() {}
#[test] #[should_panic] fn panics() { panic!() }`,
    "tests/api.rs": "#[test] fn adds_tax() {}",
  });
  const report = collectReport(root, "cargo test");
  expect(report.statuses).toEqual({
    "shop > src/lib.rs > adds_tax": "failed",
    "shop > src/lib.rs > ships": "skipped",
    "shop > src/lib.rs > panics": "passed",
    "api > tests/api.rs > adds_tax": "passed",
    "shop > doc > src/lib.rs - run": "passed",
  });
  expect(report).toMatchObject({ exitCode: 101, problems: [] });
  expect(findMessage(report, "adds_tax")).toContain("left: 119");
});

const createPackage = (name, body, fields = {}) => ({
  [`packages/${name}/package.json`]: JSON.stringify({
    name,
    version: "1.0.0",
    scripts: { test: "node --test" },
    ...fields,
  }),
  [`packages/${name}/a.test.js`]: `${NODE_IMPORT} it("works", () => { ${body} });`,
});
const PNPM_WORKSPACE = "packages: [packages/*]\nupdateNotifier: false\nverifyDepsBeforeRun: false\n";

test.each(["npm", "pnpm"])("a %s workspace runs every package, and keeps tests of the same name apart", (manager) => {
  const root = createRoot({
    "package.json": '{"name":"root","workspaces":["packages/*"]}',
    "pnpm-workspace.yaml": PNPM_WORKSPACE,
    ...createPackage("api", "throw new Error();"),
    ...createPackage("web", ""),
  });
  const report = collectReport(root, manager === "npm" ? "npm test --workspaces" : "pnpm -r test");
  expect(report.statuses).toEqual({
    "packages/api/a.test.js > works": "failed",
    "packages/web/a.test.js > works": "passed",
  });
  expect(report).toMatchObject({ exitCode: 1, problems: [] });
  expectSameCountsFromText(report, root);
  expect(
    parseTestOutput(report.output, root)
      .tests.map(({ id }) => id)
      .sort(),
  ).toEqual([expect.stringMatching(/api > works$/), expect.stringMatching(/web > works$/)]);
});

test("a package that pnpm skips, because its dependency failed, is a problem", () => {
  const root = createRoot({
    "package.json": "{}",
    "pnpm-workspace.yaml": PNPM_WORKSPACE,
    ...createPackage("api", "throw new Error();"),
    ...createPackage("web", "", { dependencies: { api: "workspace:*" } }),
  });
  expect(collectReport(root, "pnpm -r test").problems).toEqual([
    "pnpm skipped web, which depends on a package that failed",
  ]);
});

const MAVEN_PLUGINS = { resources: "3.3.1", compiler: "3.13.0", surefire: "3.5.4" };
/** Without this, Maven 3.8 adds version 1.1 to each plugin, which a local repository may lack. */
const PLEXUS_DEPENDENCY = `<dependencies><dependency><groupId>org.codehaus.plexus</groupId>
  <artifactId>plexus-utils</artifactId><version>3.6.0</version></dependency></dependencies>`;
const hasMavenArtifacts = [
  "codehaus/plexus/plexus-utils/3.6.0",
  "apache/maven/surefire/surefire-junit-platform/3.5.4",
  "junit/jupiter/junit-jupiter/5.13.4",
].every((path) => existsSync(join(homedir(), ".m2/repository/org", path)));

test.skipIf(!findInstalledProgram("mvn") || !hasMavenArtifacts)("Maven runs the modules after one that fails", () => {
  const createPom = (content) => `<project><modelVersion>4.0.0</modelVersion>${content}</project>`;
  const coordinates = "<groupId>shop</groupId><artifactId>root</artifactId><version>1</version>";
  const plugins = Object.entries(MAVEN_PLUGINS).map(
    ([name, version]) =>
      `<plugin><artifactId>maven-${name}-plugin</artifactId><version>${version}</version>${PLEXUS_DEPENDENCY}</plugin>`,
  );
  const createModule = (name, methods) => ({
    [`${name}/pom.xml`]: createPom(`<parent>${coordinates}</parent><artifactId>${name}</artifactId>`),
    [`${name}/src/test/java/CartTest.java`]: `import org.junit.jupiter.api.*; class CartTest { ${methods} }`,
  });
  const root = createRoot({
    "pom.xml":
      createPom(`${coordinates}<packaging>pom</packaging><modules><module>api</module><module>web</module></modules>
      <dependencies><dependency><groupId>org.junit.jupiter</groupId><artifactId>junit-jupiter</artifactId>
      <version>5.13.4</version></dependency></dependencies><build><plugins>${plugins.join("")}</plugins></build>`),
    ...createModule(
      "api",
      "@Test void addsTax() { Assertions.assertEquals(120, 119); } @Test @Disabled void ships() {}",
    ),
    ...createModule("web", "@Test void addsTax() {}"),
  });
  const report = collectReport(root, "mvn --offline test -DforkCount=0", { MAVEN_OPTS: "-XX:TieredStopAtLevel=1" });
  expect(report.statuses, report.output).toEqual({
    "api > CartTest > addsTax": "failed",
    "api > CartTest > ships": "skipped",
    "web > CartTest > addsTax": "passed",
  });
  expect(report).toMatchObject({ exitCode: 1, problems: [] });
  expect(findMessage(report, "addsTax")).toContain("expected: <120> but was: <119>");
});
