import { describe, expect, test } from "bun:test";
import { applyWork, checkoutWork } from "../../../../src/tasks/held-work";
import { useIsolatedProjects } from "../../../support/isolated-project";
import { writeFileTree } from "../../../support/repository";
import { ALLOW_ALL } from "../../../support/workflows";

const createProject = useIsolatedProjects();
const applyRun = (project, id) => applyWork(project.app, project.lookUpJob(id));

describe("what verify edits on a merge", () => {
  const files = { "src/a": "1\n", "src/b": "1\n", count: "2\n" };
  const verify = "cat src/* | wc -l | tr -d ' ' > count";

  test.each([
    ["items", [{ id: "s", for_each: ["a", "b"], isolate: true, run: "echo 2 >> src/{{item}}", verify }]],
    [
      "parallel steps",
      ["a", "b"].map((id) => ({ id, isolate: true, parallel: id === "b", run: `echo 2 >> src/${id}`, verify })),
    ],
  ])("lands with %s", async (_, agents) => {
    const project = await createProject(agents, { files });
    expect((await project.run({ name: "w" })).state).toBe("completed");
    expect(project.read("count")).toBe("4\n");
  });

  test.each([
    ["a step's", [{ id: "s", land: "hold", run: "echo 2 >> src/a", verify }]],
    ["a workflow's", { settings: { land: "hold" }, agents: [{ id: "s", run: "echo 2 >> src/a", verify }] }],
  ])("lands when %s held work is applied", async (_, workflow) => {
    const project = await createProject(workflow, { files });
    const { id } = await project.run({ name: "w" });
    project.write("src/b", "1\n2\n3\n");
    expect(await applyRun(project, id)).toEqual(["count", "src/a"]);
    expect([project.read("count"), project.read("src/b")]).toEqual(["5\n", "1\n2\n3\n"]);
  });

  test("lands after a resume on newer files", async () => {
    const agents = [
      { id: "s", run: "echo 2 >> src/a", verify },
      { id: "gate", run: "test -e ready" },
    ];
    const project = await createProject({ settings: { land: "merge" }, agents }, { files });
    const { id } = await project.run({ name: "w" });
    project.write("src/b", "1\n2\n3\n");
    project.write("ready", "");
    expect((await project.run({ resume: id })).state).toBe("completed");
    expect([project.read("count"), project.read("src/a")]).toEqual(["5\n", "1\n2\n"]);
  });

  test("does not overwrite what a later step wrote", async () => {
    const agents = [
      { id: "s", run: "echo 2 >> src/a", verify },
      { id: "later", run: "echo many > count" },
    ];
    const project = await createProject({ settings: { land: "hold" }, agents }, { files });
    const { id } = await project.run({ name: "w" });
    project.write("other", "");
    await applyRun(project, id);
    expect(project.read("count")).toBe("many\n");
  });

  test("is dropped if it differs on every run", async () => {
    const step = { id: "s", land: "hold", run: "echo 2 >> src/a", verify: "echo run >> count" };
    const project = await createProject([step], { files });
    const { id, text } = await project.run({ name: "w" });
    expect(text).toContain("Unverified: count, since the edits that verify made there");
    project.write("other", "");
    expect(await applyRun(project, id)).toEqual(["src/a"]);
  });

  test("stops the merge if two checks undo each other", async () => {
    const checks = ["first", "second"].map((name) => `test ! -e other || echo ${name} > count`);
    const project = await createProject([{ id: "s", land: "hold", run: "echo 2 >> src/a", verify: checks }], { files });
    const { id } = await project.run({ name: "w" });
    project.write("other", "");
    await expect(applyRun(project, id)).rejects.toThrow("undo each other's edits");
    expect(project.read("src/a")).toBe("1\n");
  });
});

describe("applying unfinished work", () => {
  const files = { a: "base\n" };
  const verify = "! grep bad a";

  test.each([
    ["failed verify", [{ id: "s", isolate: true, run: "echo bad >> a", verify }]],
    ["never reached verify", [{ id: "s", isolate: true, run: "echo bad >> a; exit 1", verify }]],
  ])("runs the verify of work that %s, until it passes", async (_, workflow) => {
    const project = await createProject(workflow, { files });
    const { id } = await project.run({ name: "w" });
    await expect(applyRun(project, id)).rejects.toThrow(/Not merged: verify exited with code 1.*git apply/s);
    expect(project.read("a")).toBe("base\n");
    writeFileTree(await checkoutWork(project.app, project.lookUpJob(id)), { a: "good\n" });
    await applyRun(project, id);
    expect(project.read("a")).toBe("good\n");
  });

  test("runs the verify of a failed step of a workflow that has one worktree", async () => {
    const agents = [{ id: "s", run: "echo bad >> a", verify }];
    const project = await createProject({ settings: { land: "merge" }, agents }, { files });
    const { job } = await project.run({ name: "w" });
    const task = job.tasks.values().find(({ step }) => step === "s");
    await expect(applyRun(project, task.id)).rejects.toThrow("Not merged: verify exited with code 1");
  });

  test("makes the step's verify one of its workflow's checks", async () => {
    const step = { id: "s", run: "echo new > b; exit 1", verify, settings: { continue_on_error: true } };
    const agents = [{ id: "first", run: "echo new > c" }, step];
    const project = await createProject({ settings: { land: "hold" }, agents }, { files });
    const { id, job } = await project.run({ name: "w" });
    await applyRun(project, job.tasks.values().find(({ step }) => step === "s").id);
    project.write("a", "bad\n");
    await expect(applyRun(project, id)).rejects.toThrow("verify exited with code 1");
    expect(project.has("b")).toBe(false);
  });

  test("is refused if verify needs the result that the step never gave", async () => {
    const step = { id: "s", isolate: true, run: "echo new >> a; exit 1", verify: "test -n {{s.output}}" };
    const project = await createProject([step], { files });
    const { id } = await project.run({ name: "w" });
    await expect(applyRun(project, id)).rejects.toThrow("has not passed its verify");
    expect(project.read("a")).toBe("base\n");
  });

  test("runs no verify that the caller may not run", async () => {
    const step = { id: "s", isolate: true, run: "echo new >> a; exit 1", verify: 'touch "$HOME/ran"' };
    const caller = { agentRules: [ALLOW_ALL, { action: "bash", resource: "touch *", effect: "ask" }], attended: false };
    const project = await createProject([step], { files, caller });
    const { id } = await project.run({ name: "w" });
    await expect(applyRun(project, id)).rejects.toThrow("has not passed its verify");
    expect(project.read("a")).toBe("base\n");
  });
});
