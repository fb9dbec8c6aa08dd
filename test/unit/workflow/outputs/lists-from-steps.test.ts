import { expect, test } from "bun:test";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();

test("an inner workflow can use a failed command's output as text, but not as a list", async () => {
  const variables = [{ name: "given" }];
  const createWorkflowStep = (workflow) => ({ id: workflow, workflow, variables: { given: "{{find.output}}" } });
  const findStep = { id: "find", run: "echo denied; false", settings: { continue_on_error: true } };
  const workflows = {
    tell: { variables, agents: [{ id: "a", run: "echo told {{given}} >> trail" }] },
    loop: { variables, agents: [{ id: "a", for_each: "given", run: "echo item {{item}} >> trail" }] },
    w: { agents: [findStep, createWorkflowStep("tell"), createWorkflowStep("loop")] },
  };
  const project = await createProject({ workflows });
  expect((await project.run({ name: "w" })).cause).toContain('"find" failed, so it gave no list');
  expect(project.read("trail")).toBe("told denied\n");
});

test("item outputs that are not UTF-8 are rejected, not passed to a command altered", async () => {
  const agents = [
    { id: "latin", for_each: ["a"], run: "printf 'caf\\351'" },
    { id: "count", run: "echo {{latin.data.length}} >> trail" },
    { id: "use", for_each: "latin.data", run: "echo {{item}} >> trail" },
  ];
  const project = await createProject({ workflows: { w: { agents } } });
  expect((await project.run({ name: "w" })).cause).toContain("not UTF-8 text");
  expect(project.read("trail")).toBe("1\n");
});
