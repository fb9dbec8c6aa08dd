// A step that runs again after the user has acted on its work by hand makes its edit once, and loses nothing.
import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { applyWork, checkoutWork, getWorkDiff } from "../../../src/tasks/held-work";
import { useIsolatedProjects, WHEN_READY } from "../../support/isolated-project";
import { readProjectFile, writeFileTree } from "../../support/repository";

const createProject = useIsolatedProjects();
const files = { first: "base\n", second: "base\n" };
const append = (id, file = "first") => ({ id, run: `echo ${id} >> ${file}` });

test.each([
  [{ settings: { land: "hold" }, agents: [append("a"), append("b")] }, "base\na\nb\n"],
  [{ agents: [{ ...append("a"), land: "hold" }] }, "base\na\n"],
])("work that the user took with git apply is not doubled: %j", async (workflow, expectedText) => {
  const project = await createProject(workflow, { files });
  const { id } = await project.run({ name: "w" });
  writeFileTree(project.app.env.HOME, { patch: await getWorkDiff(project.app, project.lookUpJob(id)) });
  project.git("apply", join(project.app.env.HOME, "patch"));
  expect((await project.run({ resume: id, fromStep: "a" })).state).toBe("completed");
  await applyWork(project.app, project.lookUpJob(id)).catch((error) => expect(`${error}`).toContain("no pending"));
  expect(project.read("first")).toBe(expectedText);
});

test("apply after a failed rerun leaves the landed work", async () => {
  const agents = [{ id: "a", run: `echo a >> first; ! ${WHEN_READY}` }];
  const project = await createProject({ settings: { land: "merge" }, agents }, { files });
  const { id } = await project.run({ name: "w" });
  project.markReady();
  await project.run({ resume: id, fromStep: "a" });
  await expect(applyWork(project.app, project.lookUpJob(id))).rejects.toThrow("would remove the landed work of a");
  expect(project.read("first")).toBe("base\na\n");
});

test("a step runs again after the user has resolved its conflict, and the resolution is saved", async () => {
  const createWorkflow = (word) => ({ settings: { land: "hold" }, agents: [{ ...append(word), id: "s" }] });
  const project = await createProject(createWorkflow("old"), { files });
  const { id } = await project.run({ name: "w" });
  project.write("first", "base\nuser\n");
  await expect(applyWork(project.app, project.lookUpJob(id))).rejects.toThrow("both changed");
  writeFileTree(await checkoutWork(project.app, project.lookUpJob(id)), { first: "base\nuser\nresolved\n" });
  project.define("w", createWorkflow("new"));
  const { job } = await project.run({ resume: id });
  await applyWork(project.app, project.lookUpJob(id));
  expect(project.read("first")).toBe("base\nuser\nnew\n");
  expect(readProjectFile("/", job.run.log.at(-1).text.match(/saved in (.*)\.$/)[1])).toContain("+resolved");
});

test("the summary does not list a file whose landed edits the user has removed", async () => {
  const agents = [append("a"), append("b", "second")];
  const project = await createProject({ settings: { land: "merge" }, agents }, { files });
  const { id } = await project.run({ name: "w" });
  project.git("checkout", "first");
  expect((await project.run({ resume: id, fromStep: "b" })).text).toMatch(/Merged into your files: second$/m);
});

test("a step's diff reproduces a Latin-1 file", async () => {
  const project = await createProject([
    { id: "s", land: "discard", run: String.raw`printf 'caf\351\n' > menu; echo é > text` },
    { run: "printf %s {{s.diff}} > patch; echo >> patch; git apply patch" },
  ]);
  await project.run({ name: "w" });
  expect([readFileSync(join(project.directory, "menu"), "latin1"), project.read("text")]).toEqual(["café\n", "é\n"]);
  expect(project.read("patch")).toContain("+é");
});
