// Waiting work is a commit: it needs no worktree, and whatever builds on it has its packages.
import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { applyWork, checkoutWork } from "../../../src/tasks/held-work";
import { useIsolatedProjects, WHEN_READY } from "../../support/isolated-project";
import { readProjectFile, writeFileTree } from "../../support/repository";

const createProject = useIsolatedProjects();
const files = { ".gitignore": "node_modules\ndist\n", library: "old\n" };
const install = (name: string) => `mkdir -p node_modules/${name}; touch node_modules/${name}/index.js ${name}.lock`;

test("failed items keep two worktrees, and each of the others can be checked out, edited and applied", async () => {
  const agents = [{ for_each: [1, 2, 3, 4, 5], isolate: true, run: "echo item > {{item}}; false" }];
  const project = await createProject({ settings: { max_concurrent: 1 }, agents });
  const { id } = await project.run({ name: "w" });
  const { pool } = await project.app.getWorktrees();
  expect([pool.listNames().length, pool.listNames().filter((name) => pool.getOwnerKey(name)).length]).toEqual([3, 2]);
  const directory = await checkoutWork(project.app, project.lookUpJob(`${id}.4`));
  writeFileTree(directory, { 4: `${readProjectFile(directory, "4")}manual\n` });
  expect(await applyWork(project.app, project.lookUpJob(`${id}.4`))).toEqual(["4"]);
  expect(project.read("4")).toBe("item\nmanual\n");
});

test.each([
  ["old\nnewer\n", true],
  ["renamed\n", false],
])("apply runs verify with the task's packages, on the library %j", async (library, isApplied) => {
  const verify = "test -f node_modules/a/index.js && grep old library";
  const project = await createProject([{ land: "hold", run: install("a"), verify }], { files });
  const { id } = await project.run({ name: "w" });
  project.write("library", library);
  const error = await applyWork(project.app, project.lookUpJob(id)).then(() => "", String);
  expect([project.has("a.lock"), error.includes("a check fails")]).toEqual([isApplied, !isApplied]);
});

test("apply refuses work whose check cannot run any more", async () => {
  const project = await createProject([{ land: "hold", run: "touch a", verify: `! ${WHEN_READY}` }], { files });
  const { id } = await project.run({ name: "w" });
  project.markReady();
  project.write("library", "newer\n");
  await expect(applyWork(project.app, project.lookUpJob(id))).rejects.toThrow("a check fails");
});

test.each([undefined, "merge", "branch"])("later steps have each item's packages, with land: %p", async (land) => {
  const agents = [
    { for_each: ["a", "b"], isolate: true, run: install("{{item}}"), verify: "test -d node_modules/{{item}}" },
    { id: "list", isolate: true, run: "ls node_modules" },
  ];
  const project = await createProject({ settings: { land }, agents }, { files });
  expect((await project.run({ name: "w" })).result("list").text.split(/\s+/, 2)).toEqual(["a", "b"]);
  expect(project.has("node_modules")).toBe(false);
});

test("parallel steps' build output reaches the next step, also after its worktree was released", async () => {
  const agents = [
    { for_each: ["a", "b"], run: "mkdir -p dist; touch dist/{{item}}" },
    { run: `${WHEN_READY} && ls dist > built` },
  ];
  const project = await createProject({ settings: { land: "merge" }, agents }, { files });
  const { id } = await project.run({ name: "w" });
  const worktrees = await project.app.getWorktrees();
  await worktrees.release(id, true);
  project.markReady();
  const { job } = await project.run({ resume: id });
  expect(project.read("built")).toBe("a\nb\n");
  expect([...job.tasks.values()].filter(({ prompt }) => prompt.includes("touch"))).toHaveLength(2);
});

test("a command that runs again keeps the user's edit in its worktree, and not its own", async () => {
  const project = await createProject([{ isolate: true, run: "echo entry >> log; test -f fix" }]);
  const { id } = await project.run({ name: "w" });
  const directory = await checkoutWork(project.app, project.lookUpJob(id));
  expect(readdirSync(directory)).toContain("log");
  writeFileTree(directory, { fix: "manual" });
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect([project.read("log"), project.read("fix")]).toEqual(["entry\n", "manual"]);
});

test("that edit also outlives a change to an earlier step", async () => {
  const createSteps = (word) => [{ run: `echo ${word}` }, { isolate: true, run: "echo entry >> log; test -f fix" }];
  const project = await createProject(createSteps("one"));
  const { id } = await project.run({ name: "w" });
  writeFileTree(await checkoutWork(project.app, project.lookUpJob(id)), { fix: "manual" });
  project.define("w", { agents: createSteps("two") });
  await project.run({ resume: id });
  expect([project.read("log"), project.read("fix")]).toEqual(["entry\n", "manual"]);
});

test("a manual edit in a held workflow must pass its steps' checks, on every apply", async () => {
  const agents = [{ run: "touch a", verify: "grep old library" }];
  const project = await createProject({ settings: { land: "hold" }, agents }, { files });
  const { id } = await project.run({ name: "w" });
  writeFileTree(await checkoutWork(project.app, project.lookUpJob(id)), { library: "broken\n" });
  for (const _ of [1, 2]) await expect(applyWork(project.app, project.lookUpJob(id))).rejects.toThrow("a check fails");
});

test("a resume has the packages of the steps that it keeps, and not those of a removed step", async () => {
  const createStep = (name) => ({ id: name, run: install(name) });
  const list = { id: "list", run: `${WHEN_READY} && ls node_modules` };
  const project = await createProject(
    { settings: { land: "merge" }, agents: [createStep("a"), createStep("b"), list] },
    { files },
  );
  const { id } = await project.run({ name: "w" });
  project.define("w", { settings: { land: "merge" }, agents: [createStep("b"), list] });
  project.markReady();
  for (const fromStep of [undefined, "list"])
    expect((await project.run({ resume: id, fromStep })).result("list").text.trim()).toBe("b");
});

test("the log names an ignored file that two concurrent items wrote", async () => {
  const run =
    'mkdir -p dist "$HOME"; touch dist/index "$HOME/{{item}}"; until test -f "$HOME/a" -a -f "$HOME/b"; do sleep 0.02; done';
  const project = await createProject(
    { settings: { land: "merge" }, agents: [{ for_each: ["a", "b"], run }] },
    { files },
  );
  expect((await project.run({ name: "w" })).text).toContain("both wrote the ignored dist/index");
});

test("a step that runs again does not find the build output of its undone attempt", async () => {
  const createWorkflow = (word) => ({
    settings: { land: "merge" },
    agents: [
      { run: "mkdir -p dist; echo kept > dist/first" },
      { run: `echo ${word} >> dist/second` },
      { run: `cat dist/* > built; ${WHEN_READY}` },
    ],
  });
  const project = await createProject(createWorkflow("old"), { files });
  const { id } = await project.run({ name: "w" });
  project.define("w", createWorkflow("new"));
  await project.run({ resume: id });
  project.markReady();
  await project.run({ resume: id });
  expect(project.read("built")).toBe("kept\nnew\n");
});

test.each(["echo publish >> dist/list", "rm -r dist"])(
  "a resume has a kept step's output after a failed `%s`",
  async (run) => {
    const agents = [
      { run: "mkdir dist; echo build > dist/list" },
      { run: `cp dist/list built; ${run}; ${WHEN_READY}` },
    ];
    const project = await createProject({ settings: { land: "merge" }, agents }, { files });
    const { id } = await project.run({ name: "w" });
    await project.run({ resume: id });
    project.markReady();
    await project.run({ resume: id });
    expect(project.read("built")).toBe("build\n");
  },
);
