// A step whose work has landed is undone before it runs again.
import { expect, test } from "bun:test";
import { applyWork } from "../../../src/tasks/held-work";
import { useIsolatedProjects } from "../../support/isolated-project";

const createProject = useIsolatedProjects();
const files = { log: "start\n" };
const createSteps = (keys) => ["one", "two"].map((id) => ({ id, run: `echo ${id} >> log`, ...keys }));

test.each([
  ["steps", { agents: createSteps({ isolate: true }) }],
  ["a workflow", { settings: { land: "merge" }, agents: createSteps({}) }],
])("the committed work of %s lands once", async (_, workflow) => {
  const project = await createProject(workflow, { files });
  const { id } = await project.run({ name: "w" });
  project.git("commit", "-qam", "Work");
  expect((await project.run({ resume: id, fromStep: "one" })).state).toBe("completed");
  expect(project.read("log")).toBe("start\none\ntwo\n");
});

test.each([
  ["steps", { agents: createSteps({ isolate: true }) }],
  ["a workflow", { settings: { land: "merge" }, agents: createSteps({}) }],
])("an overlapping edit of the user's stops %s from running again, until it is undone", async (_, workflow) => {
  const project = await createProject(workflow, { files });
  const { id } = await project.run({ name: "w" });
  project.write("log", "start\none\nmine\n");
  expect((await project.run({ resume: id, fromStep: "two" })).text).toContain("later edits overlap it in log");
  expect(project.read("log")).toBe("start\none\nmine\n");
  project.write("log", "start\none\ntwo\n");
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect(project.read("log")).toBe("start\none\ntwo\n");
});

test.each([
  [false, "2"],
  [true, "4"],
])("a branch's commits are dropped, or reverted if another ref has them: %p", async (isPublished, commitCount) => {
  const project = await createProject(createSteps({ branch: "topic" }), { files });
  const { id } = await project.run({ name: "w" });
  if (isPublished) project.git("update-ref", "refs/remotes/origin/topic", "topic");
  await project.run({ resume: id, fromStep: "two" });
  expect(project.git("show", "topic:log")).toBe("start\none\ntwo");
  expect(project.git("rev-list", "--count", "main..topic")).toBe(commitCount);
});

test("a held step that was applied after its workflow had landed is held again, with its whole edit", async () => {
  const agents = [{ id: "s", land: "hold", run: "sed -i s/start/new/ log" }];
  const project = await createProject({ settings: { land: "merge" }, agents }, { files });
  const { id } = await project.run({ name: "w" });
  await applyWork(project.app, project.lookUpJob(id));
  await project.run({ resume: id, fromStep: "s" });
  expect(project.read("log")).toBe("start\n");
  await applyWork(project.app, project.lookUpJob(id));
  expect(project.read("log")).toBe("new\n");
});

test.each([
  ["steps", { agents: createSteps({ isolate: true }) }],
  ["a workflow", { settings: { land: "merge" }, agents: createSteps({}) }],
])("%s cannot run again while the work is stashed, and can once it is gone", async (_, workflow) => {
  const project = await createProject(workflow, { files });
  const { id } = await project.run({ name: "w" });
  project.git("stash");
  expect((await project.run({ resume: id, fromStep: "one" })).text).toContain("stashed");
  project.git("stash", "drop");
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect(project.read("log")).toBe("start\none\ntwo\n");
});

test("a branch whose work comes out the same is not reported as merged", async () => {
  const project = await createProject({ settings: { branch: "topic" }, agents: createSteps({}) }, { files });
  const { id } = await project.run({ name: "w" });
  expect((await project.run({ resume: id, fromStep: "two" })).text).toContain("On the branch topic: log");
});
