import { expect, test } from "bun:test";
import { describeDryRun } from "../../../../src/operations/dry-run";
import { readJournal } from "../../../support/journal";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const gateStep = { id: "gate", run: "test -f mended" };
const readTrail = (project) => project.read("trail").trim().split("\n").join(" ");
const describeRequest = (project, request) => describeDryRun(project.app, project.caller, request);

test("a dry run reports an edited default, and resuming the completed run applies it", async () => {
  const createWorkflow = (value) => ({
    variables: [{ name: "n", default: value }],
    agents: [{ id: "a", run: "echo {{n}} >> trail" }],
  });
  const project = await createProject({ workflows: { w: createWorkflow("one") } });
  const { id } = await project.run({ name: "w" });
  project.define("w", createWorkflow("two"));
  expect(await describeRequest(project, { resume: id })).toContain("- a: runs again, since n changed");
  await project.run({ resume: id });
  expect(readTrail(project)).toBe("one two");
  await expect(describeRequest(project, { resume: id })).rejects.toThrow("nothing in it failed or was edited");
});

test("a resume applies an inner workflow's edited default", async () => {
  const createInnerWorkflow = (value) => ({
    variables: [{ name: "n", default: value }],
    agents: [
      { id: "first", run: "echo first >> trail" },
      { id: "second", run: "echo {{n}} >> trail" },
    ],
  });
  const project = await createProject({
    workflows: { inner: createInnerWorkflow("one"), w: { agents: [{ id: "a", workflow: "inner" }, gateStep] } },
  });
  const { id } = await project.run({ name: "w" });
  project.define("inner", createInnerWorkflow("two"));
  await project.run({ resume: id });
  expect(readTrail(project)).toBe("first one two");
});

test("a skipped step whose condition was edited is reported by a dry run, and runs on resume", async () => {
  const createWorkflow = (condition) => ({ agents: [{ id: "a", condition, run: "echo a >> trail" }] });
  const project = await createProject({ workflows: { w: createWorkflow("1 == 2") } });
  const { id } = await project.run({ name: "w" });
  project.define("w", createWorkflow("1 == 1"));
  expect(await describeRequest(project, { resume: id })).toContain("- a: was skipped; its condition was edited");
  await project.run({ resume: id });
  expect(readTrail(project)).toBe("a");
});

test.each([
  ["`until`", { repeat: { until: "round >= n", max: 5 }, run: "echo {{round}} >> trail" }],
  ["an item's condition", { for_each: [1, 2, 3], condition: "item <= n", run: "echo {{item}} >> trail" }],
  ["a condition on `index`", { for_each: [1, 2, 3], condition: "index < n", run: "echo {{item}} >> trail" }],
])("a new value in %s runs only the additional rounds or items", async (_, step) => {
  const variables = [{ name: "n", type: "number", default: 1 }];
  const project = await createProject({ workflows: { w: { variables, agents: [{ id: "a", ...step }, gateStep] } } });
  const { id } = await project.run({ name: "w" });
  await project.run({ resume: id, variables: { n: 2 } });
  expect(readTrail(project)).toBe("1 2");
});

test("an item that is removed and added again gets its own output in its indexed file", async () => {
  const createWorkflow = (for_each) => ({
    settings: { output_dir: "out" },
    agents: [{ id: "a", for_each, run: "printf {{item}}", output: "{{index}}.txt" }, gateStep],
  });
  const project = await createProject({ workflows: { w: createWorkflow(["x", "y"]) } });
  const { id } = await project.run({ name: "w" });
  for (const list of [["y"], ["x", "y"]]) {
    project.define("w", createWorkflow(list));
    await project.run({ resume: id });
  }
  expect([project.read("out/0.txt"), project.read("out/1.txt")]).toEqual(["x", "y"]);
});

test("a resume stops at an abort hook again until the hook's step reruns", async () => {
  const agents = [
    { id: "look", run: "test -f thawed || echo frozen" },
    { id: "stop", condition: "look.output == 'frozen'", run: "true", on_success: [{ type: "abort", message: "No." }] },
    { id: "deploy", run: "echo deploy >> trail" },
  ];
  const project = await createProject({ workflows: { w: { agents } } });
  const { id } = await project.run({ name: "w" });
  expect(await describeRequest(project, { resume: id })).toContain(
    "stop is kept, so its abort hook stops the run again.",
  );
  expect(await project.run({ resume: id })).toMatchObject({ cause: "Aborted: No.", states: { deploy: "pending" } });
  project.write("thawed", "");
  expect([(await project.run({ resume: id, fromStep: "look" })).state, readTrail(project)]).toEqual([
    "completed",
    "deploy",
  ]);
});

test("a failed or skipped item's null entry is not rendered as an empty string", async () => {
  const agents = [
    {
      id: "a",
      for_each: ["x", "y", "z"],
      condition: "item != 'z'",
      run: "test {{item}} = x && echo x",
      settings: { continue_on_error: true },
    },
    { id: "clear", for_each: "a.data", run: "echo out/{{item}} >> trail" },
    { id: "list", for_each: "a.data", condition: "index == 1", run: "echo {{item | default: 'none'}} >> trail" },
  ];
  const project = await createProject({ workflows: { w: { agents } } });
  await project.run({ name: "w" });
  expect(readTrail(project)).toBe("out/x none");
});

test("a credential among a step's variables or an item's fields is masked", async () => {
  const agents = [
    { id: "a", variables: { gh_token: "of-the-step" }, run: "echo {{gh_token}}" },
    { id: "b", for_each: [{ host: "db", password: "of-the-item" }], run: "echo {{item.password}}" },
  ];
  const project = await createProject({ workflows: { w: { agents } } });
  const { id, state } = await project.run({ name: "w" });
  const journal = readJournal(project.app.store, id);
  expect([state, journal.match(/of-the-\w+/)]).toEqual(["completed", null]);
});

test("a template tag in a literal for_each list gets a warning, because it is not rendered", async () => {
  const agents = [{ id: "a", for_each: ["{{folder}}/a"], run: "echo {{item}}" }];
  const project = await createProject({ workflows: { w: { agents } } });
  expect(await describeRequest(project, { name: "w" })).toContain("The entries of a list are not templates.");
});

const lintStep = { id: "lint", run: "echo lint >> trail; false", settings: { continue_on_error: true } };
const workStep = { id: "work", run: "echo work >> trail" };

test.each([
  ["an item", [{ id: "each", for_each: ["work", "mended"], run: "test {{item}} = work && echo work >> trail" }]],
  ["a step after a skipped one", [{ id: "off", condition: "false", run: "true" }, workStep, gateStep]],
  ["a step after another such failure", [{ ...lintStep, id: "types", run: "false" }, workStep, gateStep]],
])("a continue_on_error failure is not retried once %s has finished", async (_, laterSteps) => {
  const project = await createProject({ workflows: { w: { agents: [lintStep, ...laterSteps] } } });
  const { id } = await project.run({ name: "w" });
  await project.run({ resume: id });
  expect(readTrail(project)).toBe("lint work");
});

test("a resume does not treat failures caused by the step as known failures", async () => {
  const testCommand = "echo 'not ok 1 - old'; test -f broken && echo 'not ok 2 - new'; exit 1";
  const agents = [
    { id: "before", run: testCommand, settings: { continue_on_error: true } },
    { id: "work", run: "touch broken", verify: testCommand, known_failures: "before" },
  ];
  const project = await createProject({ workflows: { w: { agents } } });
  const { id } = await project.run({ name: "w" });
  expect((await project.run({ resume: id })).state).toBe("failed");
});

test("fromStep on a completed run does not retry failures before that step", async () => {
  const project = await createProject({
    workflows: { w: { agents: [lintStep, workStep, { id: "tell", run: "echo tell >> trail" }] } },
  });
  const { id } = await project.run({ name: "w" });
  await project.run({ resume: id, fromStep: "tell" });
  expect(readTrail(project)).toBe("lint work tell tell");
});

test("a kept step's output is available to later steps after its file is deleted", async () => {
  const agents = [
    { id: "a", run: "echo a >> trail; echo data", output: "a.txt" },
    { id: "gate", run: "test -f mended || { rm -r out; touch mended; false; }" },
    { id: "b", run: "cat {{a.file}} | cat >> trail" },
  ];
  const project = await createProject({ workflows: { w: { settings: { output_dir: "out" }, agents } } });
  const { id } = await project.run({ name: "w" });
  await project.run({ resume: id });
  expect(readTrail(project)).toBe("a data");
});
