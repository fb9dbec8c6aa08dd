import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { requireLibraryEntry } from "../../../src/library/library";
import { runOfflineTest } from "../../../src/replay/run-test";
import { saveRunAsTest } from "../../../src/replay/save-test";
import { validateWorkflow } from "../../../src/workflow/launch/validate";
import { execGit, readProjectFile, writeFileTree } from "../../support/repository";
import { REPOSITORY_ROOT } from "../../support/sandbox";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const EXAMPLES_DIRECTORY = join(REPOSITORY_ROOT, "examples/workflows");
const workflows = Object.fromEntries(
  readdirSync(EXAMPLES_DIRECTORY).map((file) => [file.replace(".yaml", ""), readProjectFile(EXAMPLES_DIRECTORY, file)]),
);

async function createRepository(files, script) {
  const project = await createProject({ workflows, files, script });
  execGit(project.directory, "init", "-q");
  execGit(project.directory, "add", "-A");
  execGit(project.directory, "commit", "-qm", "Start");
  /** Runs a workflow, and asserts that it completes and that an offline test saved from the run passes. */
  async function run(request) {
    const finishedRun = await project.run(request);
    expect(finishedRun.cause).toBeUndefined();
    const { directories } = project.app;
    expect(
      await runOfflineTest(directories, await saveRunAsTest(directories, {}, finishedRun.job, { force: true })),
    ).toEqual([]);
    return finishedRun;
  }
  return { ...project, run };
}

test("the examples load and validate without a warning", async () => {
  const { library, agentRegistry } = (await createProject({ workflows })).app.initialSettings;
  expect(library.diagnostics).toEqual([]);
  for (const name of Object.keys(workflows))
    expect(
      validateWorkflow(requireLibraryEntry(library, "workflow", name).value, library, { agentRegistry, env: {} }),
    ).toEqual([]);
});

test("review-diff reviews each changed file, and with --changed only the one edited since", async () => {
  const project = await createRepository(
    { "a b.ts": "1\n", "é.ts": "1\n", "same.ts": "1\n" },
    ({ text }) => `On ${text.match(/^\+\w+/m)}`,
  );
  expect((await project.run({ name: "review-diff" })).states.report).toBe("skipped");
  writeFileTree(project.directory, { "a b.ts": "first\n", "é.ts": "second\n" });
  await project.run({ name: "review-diff" });
  expect(project.prompts()).toHaveLength(3);
  expect(project.prompts()[2]).toMatch(/On \+first.*On \+second/s);
  project.write("é.ts", "third\n");
  await project.run({ name: "review-diff", changed: true });
  expect(project.prompts()).toHaveLength(5);
});

test("review-diff excludes commits added to the base branch after the merge base", async () => {
  const project = await createRepository({ "ours.ts": "1\n", "theirs.ts": "1\n" }, () => "No findings");
  execGit(project.directory, "switch", "-qc", "ahead");
  project.write("theirs.ts", "2\n");
  execGit(project.directory, "commit", "-qam", "Theirs");
  execGit(project.directory, "switch", "-q", "-");
  project.write("ours.ts", "2\n");
  const { result } = await project.run({ name: "review-diff", variables: { base: "ahead" } });
  expect(result("files").text).toBe("ours.ts\n");
});

test("fix-tests retries with the failure output until the tests pass, and calls no model if they already do", async () => {
  const values = ["still wrong", "right"];
  const project = await createRepository({ value: "wrong" }, ({ spec }) => {
    writeFileTree(spec.directory, { value: values.shift() });
    return "Fixed.";
  });
  const request = { name: "fix-tests", variables: { test_command: "cat value; grep -qx right value" } };
  await project.run(request);
  expect(project.prompts()).toEqual([expect.stringMatching(/\nwrong$/m), expect.stringContaining("still wrong")]);
  expect(project.read("value")).toBe("right");
  expect((await project.run(request)).states.fix).toBe("skipped");
});

test("update-docs edits the pages that a change made outdated", async () => {
  const project = await createRepository({ "port.ts": "80\n", "README.md": "Port 80" }, ({ text, spec }) => {
    if (spec.agent === "explore") return '{"pages": [{"path": "README.md", "change": "The port is 81."}]}';
    writeFileTree(spec.directory, { [text.match(/Update (\S+):/)[1]]: "Port 81" });
    return "Done.";
  });
  expect((await project.run({ name: "update-docs" })).states).toMatchObject({ stale: "skipped", update: "skipped" });
  project.write("port.ts", "81\n");
  await project.run({ name: "update-docs" });
  expect(readProjectFile("", new URL(project.host.turns[0].files[0].url).pathname)).toContain("+81");
  expect(project.read("README.md")).toBe("Port 81");
});

test("migrate ports each matching file, and a second run changes nothing", async () => {
  const project = await createRepository(
    { "a.js": "old(1)\n", "it's b.js": "old(2)\n", "c.js": "fine\n" },
    ({ text, spec }) => {
      const file = text.match(/Migrate (.+\.js):/)[1];
      writeFileTree(spec.directory, { [file]: readProjectFile(spec.directory, file).replace("old", "fresh") });
      return "Ported.";
    },
  );
  const variables = { pattern: "old\\(", change: "Call fresh.", check: 'grep -q fresh "$1"' };
  const firstRun = await project.run({ name: "migrate", variables: { ...variables, test_command: "cat *.js" } });
  expect(firstRun.result("test").text).toBe("fresh(1)\nfine\nfresh(2)\n");
  expect((await project.run({ name: "migrate", variables })).states).toEqual({
    find: "completed",
    port: "completed",
    test: "skipped",
  });
});
