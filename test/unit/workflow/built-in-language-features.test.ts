// Workflow language features that the built-in workflows need, apart from known_failures.
import { describe, expect, test } from "bun:test";
import { join } from "node:path";
import { detectVariableValues } from "../../../src/actions/test-command";
import { resolveArgumentValues } from "../../../src/cli/arguments/variables";
import { parseArgumentText } from "../../../src/formats/variables/arguments";
import { readRawText } from "../../../src/store/outputs";
import { execGit, useScratchProjects } from "../../support/repository";
import { useWorkflowProjects } from "../../support/workflows";

const createScratchProject = useScratchProjects();
const createProject = useWorkflowProjects();
const PACKAGE_JSON = JSON.stringify({ scripts: { test: "mocha" } });

describe("the test command", () => {
  test("in a subdirectory is that directory's, or else the project's", () => {
    const { directories, root } = createScratchProject(
      { "package.json": PACKAGE_JSON, "src/lib/a.js": "", "native/Cargo.toml": "" },
      "plain",
    );
    const detectFromDirectory = (path) =>
      detectVariableValues([{ name: "tests", detect: "test_command" }], {
        ...directories,
        directory: join(root, path),
      });
    expect([detectFromDirectory("native"), detectFromDirectory("src/lib")]).toEqual([
      { tests: "cargo test" },
      { tests: "cd ../.. && npm test" },
    ]);
  });
});

describe("a variable with rest", () => {
  const variables = [{ name: "pr" }, { name: "task", rest: true }, { name: "base" }];
  const names = variables.map(({ name }) => name);

  test.each([
    ["fix", { task: "fix" }],
    ["fix the bug", { task: "fix the bug" }],
    ["fix the bug pr=true", { task: "fix the bug", pr: "true" }],
    ["set px=2 in it's file", { task: "set px=2 in it's file" }],
    ["base=main", { base: "main" }],
  ])("collects the words of %p, in chat and in a terminal", (text, values) => {
    expect(parseArgumentText(text, names, "task")).toEqual({ values, rest: "" });
    expect(
      Object.fromEntries(resolveArgumentValues(variables, { positional: text.split(" "), namedValues: [] })),
    ).toEqual(values);
  });

  test("keeps the quotes and line breaks of a message", () => {
    const text = 'rename "old name" to\n  "new name"';
    expect(parseArgumentText(text, names, "task").values).toEqual({ task: text });
  });
});

test("diff:BASE:path shows one file or directory since the merge base, new files included", async () => {
  const files = ["diff:main:a[1].txt", "diff:main:new", "diff::a1.txt"];
  const project = await createProject({
    files: { "a[1].txt": "old\n", "a1.txt": "old\n" },
    workflows: { job: { steps: [{ prompt: "x", files }] } },
  });
  execGit(project.directory, "init", "-qb", "main");
  execGit(project.directory, "add", "-A");
  execGit(project.directory, "commit", "-qm", "Start");
  execGit(project.directory, "switch", "-qc", "work");
  project.write("a[1].txt", "committed\n");
  execGit(project.directory, "commit", "-qam", "Work");
  for (const path of ["a1.txt", "new/b.txt", "new/c.txt", "other.txt"]) project.write(path, "uncommitted\n");
  await project.run({ name: "job" });
  const diffedPaths = project.host.turns[0].files.map(({ url }) =>
    atob(url.split(",")[1]).match(/(?<=^\+\+\+ b\/).*/gm),
  );
  expect(diffedPaths).toEqual([["a[1].txt"], ["new/b.txt", "new/c.txt"], ["a1.txt"]]);
});

test("a later step can read a command's failures, error lines, tokens and cost", async () => {
  const steps = [
    { id: "tests", run: "echo 'not ok 1 - adds tax'; exit 1", settings: { continue_on_error: true } },
    { id: "fine", run: "echo 'not ok 1 - only printed'" },
    { run: "echo {{tests.failures}} / {{tests.error_lines}} / {{fine.failures.length}} {{fine.tokens}} {{fine.cost}}" },
  ];
  const project = await createProject({ workflows: { job: { steps } } });
  expect(readRawText((await project.run({ name: "job" })).job.outcome)).toBe(
    "adds tax / not ok 1 - adds tax / 0 0 0\n",
  );
});
