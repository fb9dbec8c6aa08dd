import { expect, test } from "bun:test";
import { formatFirstSteps } from "../../../src/cli/setup/first-steps";
import { identifyOtherToolFile } from "../../../src/formats/foreign/other-tools";
import { initRepository, runOpunFromSource } from "../../support/reports";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const PACKAGE_FILES = { "package.json": '{"scripts":{"test":"node --test"}}' };

test("setup names the jobs, and one that suits the project", async () => {
  const project = await createProject({ files: PACKAGE_FILES });
  const formatText = () => formatFirstSteps(project.app.initialSettings.library, project.app.directories);
  initRepository(project);
  expect(formatText()).toMatch(/\/fix-tests +Make.*Next: .*\/ship .*"npm test"/s);
  project.write("package.json", "{}");
  expect(formatText()).toMatch(/Next: .*\/review-diff/);
});

test("run NAME --help lists the workflow's variables", async () => {
  const { stdout } = runOpunFromSource(await createProject({ files: PACKAGE_FILES }), "run", "ship", "--help");
  expect(stdout).toMatch(
    /^Usage: opun run ship <task>.*--task <text> .*\(required\).*--pr <true\|false>.*npm test.*--max-cost/s,
  );
});

test("prompt appends words that no variable takes", async () => {
  const project = await createProject({ files: { ".opencode/opun/promptgarden/explain.md": "Explain this." } });
  expect(runOpunFromSource(project, "prompt", "explain", "the", "parser").stdout).toMatch(
    /^Explain this\.\n+the parser\n$/,
  );
});

test("add refuses a workflow whose inner workflow is missing", async () => {
  const project = await createProject({
    files: { "outer.yaml": "steps: [{workflow: fix-tests}, {workflow: absent}]" },
  });
  const { status, stderr } = runOpunFromSource(project, "add", "outer.yaml");
  expect([status, stderr.match(/no workflow named ".*?"/g)]).toEqual([1, ['no workflow named "absent"']]);
});

test.each([
  ["---\r\ndescription: Triage\r\non:\r\n  issues:\r\n---\r\nTriage it.", "a GitHub Agentic Workflow (gh-aw)"],
  ['schema_version: "1.0"\nworkflow:\n  id: speckit\nsteps:\n  - command: speckit.plan\n', "a Spec Kit workflow"],
  ["on: push\njobs:\n  test:\n    runs-on: ubuntu-latest\n", "a GitHub Actions workflow"],
  ["---\ndescription: Explain\n---\non: this line is prose", undefined],
  ["steps:\n  - run: specify init\n", undefined],
])("identifies %j as %s", (text, description) => {
  expect(identifyOtherToolFile(text)).toBe(description);
});
