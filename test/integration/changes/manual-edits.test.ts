import { expect, test } from "bun:test";
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { checkoutWork } from "../../../src/tasks/held-work";
import { useIsolatedProjects, WHEN_READY } from "../../support/isolated-project";

const createProject = useIsolatedProjects();

/** Runs `step` until it fails, appends a line to `a` in its worktree, and resumes the run. */
async function resumeAfterEdit(step) {
  const project = await createProject([{ id: "s", isolate: true, ...step }], { files: { a: "base\n" } });
  const { id } = await project.run({ name: "w" });
  appendFileSync(join(await checkoutWork(project.app, project.lookUpJob(id)), "a"), "mine\n");
  project.markReady();
  return { project, run: await project.run({ resume: id }) };
}

test.each([
  ["with verify", { run: "echo step >> a", verify: "grep mine a" }],
  ["without verify", { run: `echo step >> a; ${WHEN_READY}` }],
])("an edit on top of a failed command's work lands once after a resume, %s", async (_, step) => {
  const { project, run } = await resumeAfterEdit(step);
  expect([run.state, project.read("a")]).toEqual(["completed", "base\nstep\nmine\n"]);
});

test("an edit that no longer fits the command's work is saved as a patch", async () => {
  const { project, run } = await resumeAfterEdit({
    run: `${WHEN_READY} && echo new >> a || { echo old >> a; false; }`,
  });
  expect(project.read("a")).toBe("base\nnew\n");
  expect(readFileSync(run.text.match(/It is saved in (\S+)\./)[1], "utf8")).toContain("+mine");
});

test("an edit to a failed step's work in a workflow that has one worktree is saved as a patch", async () => {
  const agents = [{ id: "s", run: `echo step >> a; ${WHEN_READY}` }];
  const project = await createProject({ settings: { land: "merge" }, agents }, { files: { a: "base\n" } });
  const { id, job } = await project.run({ name: "w" });
  const task = job.tasks.values().find(({ step }) => step === "s");
  appendFileSync(join(await checkoutWork(project.app, project.lookUpJob(task.id)), "a"), "mine\n");
  project.markReady();
  const { text } = await project.run({ resume: id });
  expect(readFileSync(text.match(/It is saved in (\S+)\./)[1], "utf8")).toContain("+mine");
});
