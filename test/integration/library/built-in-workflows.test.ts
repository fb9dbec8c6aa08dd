import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { getBuiltInEntries } from "../../../src/library/built-ins";
import { readRawText } from "../../../src/store/outputs";
import { MissingVariablesError } from "../../../src/workflow/launch/prepare";
import { JOB_PROJECT } from "../../support/jobs";
import { execGit as runRawGit } from "../../support/repository";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const runTrimmedGit = (...args: Parameters<typeof runRawGit>) => runRawGit(...args).trim();
const FAILING_TEST_FILES = { "test/old.sh": "false\n" };

/**
 * Creates a git project with a scripted model. `answers` holds `[pattern, respond]` pairs: the first pair whose
 * `pattern` matches the prompt runs, and `respond` returns the agent's answer.
 */
async function createRepository(files, answers = [], caller = {}) {
  const project = await createProject({
    files: { ...JOB_PROJECT, ...files },
    caller: { ask: async () => true, ...caller },
  });
  runTrimmedGit(project.directory, "init", "-qb", "main");
  runTrimmedGit(project.directory, "config", "user.name", "Test");
  runTrimmedGit(project.directory, "config", "user.email", "test@example.invalid");
  runTrimmedGit(project.directory, "add", "-A");
  runTrimmedGit(project.directory, "commit", "-qm", "Start");
  project.host.script = ({ text, spec }) => {
    const writeWorkFile = (path, content) => writeFileSync(join(spec.directory, path), content);
    const [pattern, respond] = answers.find(([answerPattern]) => answerPattern.test(text));
    return respond({ write: writeWorkFile, text, match: pattern.exec(text) }) ?? "Done.";
  };
  const runJob = async (name, variables = {}, options = {}) => {
    const run = await project.run({ name, variables, ...options });
    return { ...run, report: run.cause ?? readRawText(run.job.outcome) };
  };
  const countSessions = () => new Set(project.host.turns.map(({ session }) => session)).size;
  return Object.assign(project, {
    runJob,
    countSessions,
    getGitStatus: () => runTrimmedGit(project.directory, "status", "--short"),
  });
}

test("a user's workflow overrides a built-in one, and an unknown test command is requested only once", async () => {
  const project = await createRepository({ Makefile: "" });
  expect(await project.start({ name: "fix-tests" }).catch((error) => error)).toBeInstanceOf(MissingVariablesError);
  await project.runJob("fix-tests", { test_command: "sh run-tests.sh" });
  expect((await project.runJob("fix-tests")).report).toBe("Nothing to do: sh run-tests.sh passes.\n");
  project.define("fix-tests", { agents: [{ run: "echo mine" }] });
  expect((await project.runJob("fix-tests")).report).toBe("mine\n");
});

test("no built-in output schema is truncated by an unquoted comma in a description", () => {
  const schemas = getBuiltInEntries().flatMap(({ value }) => value.steps.map((step) => step.output_schema ?? {}));
  expect(JSON.stringify(schemas)).not.toContain("null");
});

describe("fix-tests", () => {
  test("repairs the code, and reports any test that was changed", async () => {
    const repairCode = ({ write }) => void [write("src/a.txt", "fine\n"), write("test/old.sh", "true\n")];
    const project = await createRepository({ ...FAILING_TEST_FILES, "src/a.txt": "BROKEN\n" }, [
      [/not ok/, repairCode],
    ]);
    const { report } = await project.runJob("fix-tests");
    expect(report).toContain("2 tests pass. 2 of them failed before.");
    expect(report).toContain("Edits to existing tests: test/old.sh:1");
    expect(project.read("src/a.txt")).toBe("fine\n");
  });

  test("does not accept a test command that was narrowed to the passing tests", async () => {
    const narrowCommand = ({ write }) => write("Makefile", "test:\n\t@echo ok 1 - test/sound.sh\n.PHONY: test\n");
    const project = await createRepository(FAILING_TEST_FILES, [[/./, narrowCommand]]);
    const { state, cause } = await project.runJob("fix-tests");
    expect([state, project.getGitStatus()]).toEqual(["failed", ""]);
    expect(cause).toContain("1 test that ran before did not run: test/old.sh");
  });

  test("stops when an attempt fixes no failure, and changes no file", async () => {
    const project = await createRepository(FAILING_TEST_FILES, [[/./, ({ write }) => write("src/a.txt", "tried\n")]]);
    const { state, cause } = await project.runJob("fix-tests");
    expect([state, project.host.turns.length, project.getGitStatus()]).toEqual(["failed", 2, ""]);
    expect(cause).toContain("no progress");
  });
});

describe("review-diff", () => {
  test("repairs the findings when fix is set, and tolerates the tests that failed before", async () => {
    const findings = [{ file: "src/a.txt", line: 1, severity: "medium", summary: "A bug" }];
    const project = await createRepository(FAILING_TEST_FILES, [
      [/Review a change/, () => JSON.stringify({ findings })],
      [/Fix these faults.*A bug/s, ({ write }) => write("src/a.txt", "mended\n")],
    ]);
    project.write("src/a.txt", "new\n");
    const { report } = await project.runJob("review-diff", { fix: "true" });
    expect(report).toContain("Repaired, in src/a.txt.");
    expect(report).toContain("Failed before the change too (1): test/old.sh");
    expect(project.read("src/a.txt")).toBe("mended\n");
  });
});

describe("best-of", () => {
  test("the tests eliminate one candidate, the judge picks a winner, and only the winner lands", async () => {
    const files = ["src/a.txt", "src/b.txt:1-1", "missing.txt"];
    const project = await createRepository({}, [
      [/Several engineers/, () => JSON.stringify({ approaches: ["BROKEN", "plain", "clever"], files })],
      [/this approach: (\w+)/, ({ write, match }) => write(`src/${match[1]}.txt`, match[1])],
      [/<candidate/, () => '{"winner":2}'],
      [/./, () => "No idea."],
    ]);
    expect((await project.runJob("best-of", { task: "x" })).report).toStartWith("Kept: clever");
    expect(project.getGitStatus()).toBe("?? src/clever.txt");
    const attempts = project.host.turns.filter(({ text }) => text.includes("this approach"));
    expect(attempts.map(({ sharedPrefix, files }) => [sharedPrefix, files.map(({ name }) => name)])).toEqual(
      Array(3).fill([
        expect.stringContaining('<file path="src/a.txt">\nThe whole file:\n1: old\n</file>'),
        ["src/b.txt:1-1"],
      ]),
    );
  });

  test("each of the models makes one attempt, and the one that fixes a failing test wins without a judge", async () => {
    const project = await createRepository(FAILING_TEST_FILES);
    project.host.script = ({ spec, model }) => {
      writeFileSync(join(spec.directory, model.id === "m2" ? "test/old.sh" : "src/a.txt"), "true\n");
      return "Done.";
    };
    expect((await project.runJob("best-of", { task: "x", models: "m1,m2" })).report).toStartWith("Kept: m2");
    expect([project.countSessions(), project.getGitStatus()]).toEqual([2, "M test/old.sh"]);
  });
});
