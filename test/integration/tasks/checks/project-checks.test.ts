import { describe, expect, test } from "bun:test";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { performChangeAction } from "../../../../src/operations/changes";
import { handleBackgroundTask } from "../../../../src/tasks/background-task";
import { performChangeActionAsCaller } from "../../../../src/tools/changes";
import { PASSING_TESTS, scriptTurns, useCheckedProjects } from "../../../support/checked-project";
import { WHEN_READY } from "../../../support/isolated-project";

const createProject = useCheckedProjects();
const WORK = { id: "work", prompt: "Do it.", isolate: true, verify: "@checks" };
const REPORT = { id: "report", text: "{{work.evidence}}" };
const FEATURE = { "lib.js": "one two\n", "tests/b": "has two: grep -q two lib.js\nstill one: grep -q one lib.js\n" };
const createCommandStep = (run: string, keys = {}) => ({ id: "work", run, isolate: true, verify: "@checks", ...keys });

describe("evidence", () => {
  test.each([
    ["in a worktree of its own", [WORK, REPORT]],
    ["in the workflow's worktree", { settings: { land: "merge" }, agents: [{ ...WORK, isolate: false }, REPORT] }],
    ["in the user's files", [{ ...WORK, isolate: false }, REPORT]],
  ])("counts the new tests that fail without the change, %s", async (_, workflow) => {
    const checks = { lint: "true", types: "true" };
    const project = await createProject(workflow, { checks, script: scriptTurns({ files: FEATURE }) });
    const { job } = await project.run({ name: "w" });
    expect(job.outcome.text).toBe(
      "4 tests pass. 2 are new, and 1 of those fails without the change. None was removed. Types and lint pass.",
    );
    expect(project.countSuiteRuns()).toBe(3);
    expect(project.readFile("lib.js")).toBe("one two\n");
  });

  test("work whose new tests pass on the old code goes back once, and then lands as unverified", async () => {
    const files = { "README.md": "x\n", "lib.js": "one two\n", "tests/b": "empty: true\n" };
    const project = await createProject([{ ...WORK, max_attempts: 1 }], { script: scriptTurns({ files }) });
    const { state, text } = await project.run({ name: "w" });
    expect([state, project.prompts().length, project.countSuiteRuns()]).toEqual(["completed", 2, 3]);
    expect(project.prompts()[1]).toContain("also pass on the code as it was");
    expect(text).toContain("1 is new, and it also passes without the change");
    expect(text).toContain("Unverified: the edits to lib.js, which came with no test that fails without them");
  });

  test("an existing test that was edited to fit the change proves it too", async () => {
    const project = await createProject([createCommandStep("sed -i s/one/two/ lib.js tests/a"), REPORT]);
    expect((await project.run({ name: "w" })).job.outcome.text).toBe(
      "2 tests pass. None is new. 1 edited test fails without the change. None was removed.\nEdits to existing tests: tests/a:1",
    );
  });

  test("a suite that cannot run refuses a change, but not a step that changes nothing", async () => {
    const project = await createProject([createCommandStep("sh -c {{edit}}")], { checks: { test: "exit 3" } });
    expect((await project.run({ name: "w", variables: { edit: "touch new.js" } })).state).toBe("failed");
    const { state, text } = await project.run({ name: "w", variables: { edit: "true" } });
    expect([state, text]).toEqual(["completed", expect.stringContaining("Unverified: the tests, since `exit 3`")]);
  });

  test("names an edited assertion, and a check that names no tests", async () => {
    const project = await createProject([createCommandStep("sed -i 's/grep -q one/test -s/' tests/a"), REPORT]);
    expect((await project.run({ name: "w" })).job.outcome.text).toContain("Edits to existing tests: tests/a:1");
    project.write(".opencode/oh-my-opencode-lite.json", '{"checks":{"test":"true"}}');
    expect((await project.run({ name: "w" })).job.outcome.text).toContain("Unverified: whether a test was lost");
  });
});

describe("no test is lost", () => {
  test.each([
    ["skipped", "sed -i '1s/:.*/: skip/' tests/a"],
    ["deleted", "sed -i 1d tests/a"],
    ["never reached", "echo true > run-tests.sh"],
  ])("a test that is %s fails the step", async (_, run) => {
    const project = await createProject([createCommandStep(run)]);
    const { state, text } = await project.run({ name: "w" });
    expect([state, project.git("status", "--short")]).toEqual(["failed", ""]);
    expect(text).toMatch(/that ran before did not run: .*counts/);
  });

  test("known_failures has the same rule, and tolerates a failure from before", async () => {
    const before = { id: "before", run: "sh run-tests.sh", settings: { continue_on_error: true } };
    const work = createCommandStep("{{edit}}", { verify: "sh run-tests.sh", known_failures: "before" });
    const files = { "tests/known": "known: false\n" };
    const project = await createProject([before, { ...work, run: "sh -c {{edit}}" }], { files });
    expect((await project.run({ name: "w", variables: { edit: "sed -i 1d tests/a" } })).state).toBe("failed");
    expect((await project.run({ name: "w", variables: { edit: "echo two >> lib.js" } })).state).toBe("completed");
  });

  test("a check in the last step compares with the files on which the run began", async () => {
    const steps = [{ run: "echo broken > lib.js" }, { run: "true", verify: "@checks" }];
    for (const settings of [{ land: "merge" }, {}]) {
      const project = await createProject({ settings, agents: steps });
      expect((await project.run({ name: "w" })).text).toMatch(/not ok 1 - counts/);
    }
  });

  test("in the user's files, the baseline precedes the steps that change ignored files", async () => {
    const files = { ".gitignore": "dist\n", "dist/a": "one\n", "tests/b": "built: grep -q one dist/a\n" };
    const project = await createProject([{ run: "echo two > dist/a; touch x" }, { run: "true", verify: "@checks" }], {
      files,
    });
    const { id, text } = await project.run({ name: "w" });
    expect(text).toContain("not ok 3 - built");
    expect((await project.run({ resume: id })).state).toBe("failed");
  });

  test("a test whose name differs in each run is neither lost nor new", async () => {
    const runner = 'echo "ok 1 - port $$"; echo "ok 2 - stable"; echo 1..2\n';
    const project = await createProject([createCommandStep("echo two >> lib.js")], {
      files: { "run-tests.sh": runner },
    });
    expect((await project.run({ name: "w" })).text).toContain("2 tests pass. None is new. None was removed.");
  });

  test("a later step cannot delete the test that an earlier one added", async () => {
    const first = { run: "echo 'new: true' > tests/b", verify: "@checks" };
    for (const verify of ["@checks", undefined]) {
      const project = await createProject({
        settings: { land: "merge" },
        agents: [first, { run: "rm tests/b; touch x", verify }],
      });
      const { state, text } = await project.run({ name: "w" });
      expect([state, text]).toEqual(["failed", expect.stringContaining("1 test that ran before did not run: new")]);
    }
  });

  test("a test that the run itself has added can be replaced without the user", async () => {
    const script = scriptTurns(
      { files: { "lib.js": "one two\n", "tests/b": "first: grep -q two lib.js\n" } },
      { files: { "tests/b": "second: grep -q 'one two' lib.js\n" }, answer: "Removed test: first -- too weak" },
    );
    const project = await createProject(
      { settings: { land: "merge" }, agents: [WORK, { ...WORK, id: "review" }] },
      { script },
    );
    const { state, text } = await project.run({ name: "w" });
    expect([state, text]).toEqual(["completed", expect.stringMatching(/1 is new.* None was removed\.\n/)]);
    expect(project.readFile("tests/b")).toStartWith("second");
  });

  test("a declared removal waits for the user, also after a resume, and lands on apply", async () => {
    const files = { "tests/a": "exists: test -f lib.js\n" };
    const script = scriptTurns({ files }, { answer: "- **Removed test:** `counts` -- the counter is gone" });
    const project = await createProject([WORK], { script });
    const { id, text } = await project.run({ name: "w" });
    expect(project.prompts()[1]).toContain("1 test that ran before your change did not run");
    expect(text).toContain("It removes or skips 1 test.");
    expect(text.match(/.*the counter is gone.*/g)).toEqual(["Removed or skipped: counts (the counter is gone)"]);
    expect(await project.run({ resume: id })).toMatchObject({ cause: expect.stringContaining("It removes") });
    const caller = { ...project.caller, ask: async () => false };
    const modelAction = performChangeActionAsCaller(project.app, caller, "apply", project.lookUpJob(id));
    await expect(modelAction).rejects.toThrow(/Only the user can agree.*counts \(the counter is gone\)/);
    expect(project.readFile("tests/a")).toBe(PASSING_TESTS);
    project.write("notes.txt", "newer\n");
    await performChangeAction(project.app, "apply", project.lookUpJob(id));
    expect(project.readFile("tests/a")).toBe(files["tests/a"]);
  });

  test("a declared rename lands only if the new test exists", async () => {
    const answer = "Renamed test: counts -> has one";
    const script = scriptTurns(
      { files: { "tests/a": "exists: true\n" }, answer },
      { files: { "tests/a": PASSING_TESTS.replace("counts", "has one") } },
    );
    const project = await createProject([WORK], { script });
    const { state, text } = await project.run({ name: "w" });
    expect([state, project.prompts().length]).toEqual(["completed", 2]);
    expect(text).toContain("Renamed: counts → has one");
  });

  test("an agent that says that a test is wrong is not asked again", async () => {
    const script = scriptTurns({ files: { "lib.js": "two\n" }, answer: "Wrong test: counts -- the task says two" });
    const project = await createProject([{ ...WORK, escalate: "strong" }], { script });
    const { state, text } = await project.run({ name: "w" });
    expect([state, project.prompts().length]).toEqual(["failed", 1]);
    expect(text).toContain("a test is wrong: counts (the task says two)");
  });
});

describe("the project's other checks", () => {
  test("the formatter's edits land, but only in the change's files", async () => {
    const checks = { format: "sed -i 's/  */ /' lib.js other.js" };
    const project = await createProject([createCommandStep("echo 'one   two' > lib.js")], {
      checks,
      files: { "other.js": "a   b\n" },
    });
    await project.run({ name: "w" });
    expect([project.readFile("lib.js"), project.readFile("other.js")]).toEqual(["one two\n", "a   b\n"]);
  });

  test("a linter that failed before blocks only a new problem", async () => {
    const checks = { lint: "! grep -Hn bad *.js" };
    const project = await createProject([createCommandStep("sed -i 1i{{line}} old.js")], {
      checks,
      files: { "old.js": "bad one\n" },
    });
    const { state, text } = await project.run({ name: "w", variables: { line: "bad two" } });
    expect([state, text]).toEqual(["failed", expect.stringMatching(/had before:\s+old.js:1:bad two/)]);
    expect((await project.run({ name: "w", variables: { line: "good" } })).text).toContain("Unverified: lint, since");
  });

  test("a change to the linter's script or config is called unverified", async () => {
    const edit = "sed -i s/eslint/true/ package.json; touch eslint.config.js";
    const project = await createProject([createCommandStep(edit)], {
      checks: { lint: "npm run lint" },
      files: { "package.json": '{"scripts":{"lint":"eslint ."}}' },
    });
    expect((await project.run({ name: "w" })).text).toMatch(
      /Unverified: lint, since the change turns `eslint .` into `true .`; .* edits eslint.config.js/,
    );
  });

  test.each([
    ["code that git ignores", "mkdir cache; echo one > cache/a.js; echo 'new: test -f cache/a.js' > tests/b"],
    ["what their first run left", "echo 'new: ! mkdir .cache' > tests/b"],
  ])("tests that pass only on %s do not land", async (_, edit) => {
    const project = await createProject([createCommandStep(edit)], { files: { ".gitignore": "cache\n.cache\n" } });
    const { state, text } = await project.run({ name: "w" });
    expect([state, text]).toEqual(["failed", expect.stringContaining("only with files that git ignores")]);
  });

  test("a dependency that was not installed is called unverified", async () => {
    const files = { "package.json": '{"dependencies":{"a":"1"}}' };
    const project = await createProject([createCommandStep("sed -i s/1/2/ package.json")], { files });
    expect((await project.run({ name: "w" })).text).toContain("package.json, which were not installed");
  });

  test("a background task can ask for them", async () => {
    const script = scriptTurns({ files: { "lib.js": "two\n" } }, { files: FEATURE });
    const project = await createProject([], { script });
    const request = { prompt: "Do it.", agent: "frontend-ui-ux", isolate: true, verify: "@checks", sync: true };
    const { text } = await handleBackgroundTask(project.app, project.caller, request);
    expect(project.prompts()[1]).toContain("not ok 1 - counts");
    expect(text).toContain("Evidence: 4 tests pass. 2 are new");
  });

  test("a misspelled name is no command", async () => {
    const project = await createProject([{ ...WORK, verify: "@check" }]);
    await expect(project.start({ name: "w" })).rejects.toThrow('Write "@checks"');
  });
});

describe("what it costs", () => {
  const createItems = (count: number, keys = {}) => ({
    ...createCommandStep("echo {{item}} > {{item}}.txt"),
    for_each: Array.from({ length: count }, (_, index) => `item${index}`),
    ...keys,
  });

  test("items are checked together, with one baseline, in few worktrees", async () => {
    const project = await createProject({ settings: { max_concurrent: 2 }, agents: [createItems(8)] });
    const { state, job } = await project.run({ name: "w" });
    expect([state, project.countSuiteRuns()]).toEqual(["completed", 2]);
    expect(new Set(job.tasks.values().flatMap(({ worktree }) => worktree.roots)).size).toBeLessThan(5);
    expect(project.git("status", "--short").split("\n")).toHaveLength(8);
  });

  test("a broken item is found by bisection and sent back, and the others land", async () => {
    const script = ({ spec, text }) => {
      const [item] = /item\d/.exec(text) ?? [];
      if (item) writeFileSync(join(spec.directory, `${item}.txt`), "");
      else rmSync(join(spec.directory, "item2.txt"));
      return "Done.";
    };
    const step = createItems(4, { run: undefined, prompt: "Add {{item}}", verify: "sh run-tests.sh" });
    const project = await createProject([step], { script, files: { "tests/b": "absent: test ! -f *2.txt\n" } });
    expect((await project.run({ name: "w" })).state).toBe("completed");
    expect(project.prompts().slice(4)).toEqual([expect.stringContaining("not ok 3 - absent")]);
    expect(project.git("status", "--short").split("\n")).toHaveLength(3);
  });

  test("a half of a failed batch cannot pass on what the check built from the other half", async () => {
    const verify = "mkdir -p dist; cp *.txt dist; test -f dist/item1.txt && test ! -f item1.txt";
    const project = await createProject([createItems(2, { verify })], { files: { ".gitignore": "dist\n" } });
    expect([(await project.run({ name: "w" })).state, project.git("status", "--short")]).toEqual(["failed", ""]);
  });

  test("items that passed only with a sibling do not land once that is removed", async () => {
    const step = createItems(3, { verify: "test -f item2.txt" });
    const defineWorkflow = (items) => ({
      settings: { land: "merge" },
      agents: [{ ...step, for_each: items }, { run: WHEN_READY }],
    });
    const project = await createProject(defineWorkflow(step.for_each));
    const { id } = await project.run({ name: "w" });
    project.define("w", defineWorkflow(step.for_each.slice(0, 2)));
    project.markReady();
    expect([(await project.run({ resume: id })).state, project.has("item0.txt")]).toEqual(["failed", false]);
  });

  test("a shared check that edits files runs for each item, so that its edits land", async () => {
    const step = createItems(2, { verify: "sed -i s/item/formatted/ *.txt" });
    const project = await createProject([step]);
    const { id, job } = await project.run({ name: "w" });
    expect([...job.tasks.values()].map(({ worktree }) => worktree.files)).toEqual([["item0.txt"], ["item1.txt"]]);
    expect((await project.run({ resume: id, fromStep: "work" })).state).toBe("completed");
    expect([project.readFile("item0.txt"), project.readFile("item1.txt")]).toEqual(["formatted0\n", "formatted1\n"]);
  });

  test("a later step and a resume reuse the runs, unless a dependency has changed", async () => {
    const steps = [
      createCommandStep("echo two >> lib.js"),
      { ...createCommandStep(`echo three >> lib.js && ${WHEN_READY}`), id: "second" },
    ];
    const project = await createProject(steps, { files: { ".gitignore": "node_modules\n", "node_modules/a.js": "" } });
    const { id } = await project.run({ name: "w" });
    await project.run({ resume: id });
    expect(project.countSuiteRuns()).toBe(2);
    project.write("node_modules/a.js", "newer");
    project.markReady();
    expect((await project.run({ resume: id })).state).toBe("completed");
    expect(project.countSuiteRuns()).toBe(4);
  });

  test("suites do not overlap, and the winner of a pick is not checked again", async () => {
    const files = { "tests/b": 'exclusive: mkdir "$HOME/port" && sleep 0.1 && rmdir "$HOME/port"\n' };
    const project = await createProject([createItems(3, { pick: { run: "echo 1" } })], { files });
    const { state, text } = await project.run({ name: "w" });
    expect([state, project.countSuiteRuns()]).toEqual(["completed", 4]);
    expect(text).toContain("Evidence: 3 tests pass. None is new. None was removed.\n");
  });

  test.each([
    ["once with the change", "2"],
    ["twice with the change, and then without it", "[234]"],
  ])("a test that fails %s is reported as flaky", async (_, failingRuns) => {
    const files = { "tests/b": `unstable: ! wc -l < "$HOME/suite-runs" | grep -qx '${failingRuns}'\n` };
    const project = await createProject([createCommandStep("echo two >> lib.js")], { files });
    const { state, text } = await project.run({ name: "w" });
    expect([state, text]).toEqual(["completed", expect.stringContaining("Flaky: unstable")]);
  });
});
