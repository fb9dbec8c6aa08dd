// No check passes on ignored files that do not belong to the files that land.
import { expect, test } from "bun:test";
import { applyWork, checkoutWork } from "../../../src/tasks/held-work";
import { useIsolatedProjects, WHEN_READY } from "../../support/isolated-project";
import { readProjectFile, writeFileTree } from "../../support/repository";

const createProject = useIsolatedProjects();
const files = { ".gitignore": "node_modules\ndist\n*.db\n", source: "old\n" };
const settings = { land: "merge" };
const build = { id: "build", run: "mkdir -p dist; cp source dist" };
const install = "mkdir -p node_modules/a; echo feature > node_modules/a/index.js";
const applyAndGetError = (project, id) => applyWork(project.app, project.lookUpJob(id)).then(() => "", String);
const countCall = (name) => `mkdir -p "$HOME"; echo ${name} >> "$HOME/calls"`;
const readCalls = (project) => readProjectFile(project.app.env.HOME, "calls").trim().split("\n");

test("apply does not pass verify on output that was built from the user's older files, and a resume rebuilds it", async () => {
  const agents = [{ ...build, verify: "grep old dist/source" }, { run: "touch edit" }];
  const project = await createProject(
    { settings: { land: "hold" }, agents },
    { files: { ...files, "dist/source": "old\n" } },
  );
  const { id } = await project.run({ name: "w" });
  project.write("source", "renamed\n");
  expect(await applyAndGetError(project, id)).toContain(`without dist/source`);
  expect([(await project.run({ resume: id })).state, project.has("edit")]).toEqual(["failed", false]);
});

test("work whose check needs its output lands after a resume, if the user has edited another file", async () => {
  const agents = [{ run: "touch edit" }, { ...build, verify: "grep old dist/source" }];
  const project = await createProject({ settings: { land: "hold" }, agents }, { files });
  const { id } = await project.run({ name: "w" });
  project.write("notes", "mine\n");
  expect(await applyAndGetError(project, id)).toContain(`opun run --resume ${id}`);
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect([await applyAndGetError(project, id), project.has("edit")]).toEqual(["", true]);
});

test("a held step is checked without its output, and with output that the user has rebuilt in its worktree", async () => {
  const step = { land: "hold", run: `touch edit; ${build.run}`, verify: "grep old dist/source" };
  const project = await createProject([step], { files: { ...files, "dist/source": "old\n" } });
  const { id } = await project.run({ name: "w" });
  project.write("source", "old\nnewer\n");
  expect(await applyAndGetError(project, id)).toContain("--from-step");
  writeFileTree(await checkoutWork(project.app, project.lookUpJob(id)), { "dist/source": "old\nnewer\n" });
  expect([await applyAndGetError(project, id), project.has("edit")]).toEqual(["", true]);
});

test("an agent that resolves a conflict does not pass verify on what it built before", async () => {
  const step = { isolate: true, prompt: "Edit.", verify: "grep task dist/source", max_attempts: 2 };
  const script = ({ spec }) => {
    if (project.prompts().length > 1) writeFileTree(spec.directory, { source: "resolved\n" });
    else writeFileTree(spec.directory, { source: "task\n", "dist/source": "task\n" });
    project.write("source", "user\n");
    return "Done.";
  };
  const project = await createProject([step], { files, script });
  expect([(await project.run({ name: "w" })).state, project.read("source")]).toEqual(["failed", "user\n"]);
  expect(project.prompts()[1]).toContain("source");
});

test("a file of the user's that verify writes is there for the check of a merge", async () => {
  const step = { land: "hold", run: "touch edit", verify: "sleep 0.02; grep schema test.db && echo row >> test.db" };
  const project = await createProject([step], { files: { ...files, "test.db": "schema\n" } });
  const { id } = await project.run({ name: "w" });
  project.write("source", "newer\n");
  expect(await applyAndGetError(project, id)).toBe("");
});

test("a resume does not pass verify on output that was built from a removed step's edit", async () => {
  const agents = [build, { id: "use", run: "touch edit", verify: `grep feature dist/source && ${WHEN_READY}` }];
  const provide = { id: "provide", run: "echo feature >> source" };
  const project = await createProject({ settings, agents: [provide, ...agents] }, { files });
  const { id } = await project.run({ name: "w" });
  project.define("w", { settings, agents });
  project.markReady();
  await project.run({ resume: id });
  expect(project.has("edit")).toBe(false);
});

test.each([
  [{ id: "use", run: "touch edit", verify: "grep feature node_modules/a/index.js" }],
  [{ id: "bundle", run: "mkdir dist; cat node_modules/a/index.js > dist/bundle" }],
])("a kept step does not stand on the ignored files of a removed step: %j", async (step) => {
  const agents = [step, { id: "gate", run: `touch edit; ${WHEN_READY}` }];
  const project = await createProject({ settings, agents: [{ id: "install", run: install }, ...agents] }, { files });
  const { id } = await project.run({ name: "w" });
  project.define("w", { settings, agents });
  project.markReady();
  expect([(await project.run({ resume: id })).state, project.has("edit")]).toEqual(["failed", false]);
});

test("the ignored writes of a step that failed under continue_on_error are taken out", async () => {
  const agents = [
    build,
    {
      run: `${install}; echo failed >> node_modules/b/index.js; rm -r node_modules/c; echo failed >> dist/source; false`,
      settings: { continue_on_error: true },
    },
    { run: "cat node_modules/*/index.js dist/source > seen" },
  ];
  const packages = { "node_modules/b/index.js": "b\n", "node_modules/c/index.js": "c\n" };
  const project = await createProject({ settings, agents }, { files: { ...files, ...packages } });
  await project.run({ name: "w" });
  expect(project.read("seen")).toBe("b\nc\nold\n");
});

test("a resume rebuilds output for the user's newer sources, and keeps the steps after the build", async () => {
  const agents = [build, { run: `touch edit; ${countCall("edit")}` }, { run: `${WHEN_READY} && cp dist/source built` }];
  const project = await createProject({ settings, agents }, { files });
  const { id } = await project.run({ name: "w" });
  for (const path of ["source", "dist/source"]) project.write(path, "fixed\n");
  project.markReady();
  const { text } = await project.run({ resume: id });
  expect([project.read("built"), project.has("edit"), readCalls(project)]).toEqual(["fixed\n", true, ["edit"]]);
  expect(text).toContain("its ignored output (dist/source) was built before source changed");
});

test("a resume rebuilds output for a manual edit in the worktree", async () => {
  const project = await createProject({ settings, agents: [build, { run: "grep fixed dist/source" }] }, { files });
  const { id } = await project.run({ name: "w" });
  writeFileTree(await checkoutWork(project.app, project.lookUpJob(id)), { source: "fixed\n", "manual.db": "" });
  expect([(await project.run({ resume: id })).state, project.read("source")]).toEqual(["completed", "fixed\n"]);
});

test("a build does not run again after an edit of the workflow, nor after its work has landed", async () => {
  const createWorkflow = (run) => ({
    settings,
    agents: [{ run: `${build.run}; ${countCall("build")}` }, { id: "use", run }],
  });
  const project = await createProject(createWorkflow("false"), { files });
  const { id } = await project.run({ name: "w" });
  project.define("w", createWorkflow("cat dist/source >> built"));
  for (const fromStep of [undefined, "use"]) await project.run({ resume: id, fromStep });
  expect([project.read("built"), readCalls(project)]).toEqual(["old\n", ["build"]]);
});

test("an agent is kept without its stale output", async () => {
  const agents = [{ prompt: "Edit." }, { run: `${WHEN_READY} && test ! -f dist/source` }];
  const script = ({ spec }) => {
    writeFileTree(spec.directory, { edit: "", "dist/source": "built\n" });
    return "Done.";
  };
  const project = await createProject({ settings, agents }, { files: { ...files, "dist/source": "old\n" }, script });
  const { id } = await project.run({ name: "w" });
  project.write("source", "newer\n");
  project.markReady();
  const { state, text } = await project.run({ resume: id });
  expect([state, project.prompts().length, project.has("edit")]).toEqual(["completed", 1, true]);
  expect(text).toContain("It is kept without its output");
});

test("a resume has the user's newer copy of a package", async () => {
  const agents = [{ run: install }, { run: `${WHEN_READY} && cp node_modules/a/index.js seen` }];
  const project = await createProject({ settings, agents }, { files });
  const { id } = await project.run({ name: "w" });
  project.write("node_modules/a/index.js", "renamed\n");
  project.markReady();
  await project.run({ resume: id });
  expect(project.read("seen")).toBe("renamed\n");
});

test("a resume installs packages again for a changed manifest", async () => {
  const agents = [
    { run: "mkdir -p node_modules; cp package.json node_modules/installed" },
    { run: `${WHEN_READY} && cp node_modules/installed seen` },
  ];
  const project = await createProject({ settings, agents }, { files: { ...files, "package.json": "1" } });
  const { id } = await project.run({ name: "w" });
  project.write("package.json", "2");
  project.markReady();
  await project.run({ resume: id });
  expect(project.read("seen")).toBe("2");
});

test.each([
  [{ branch: "topic" }, "git add -f dist"],
  [settings, "echo node_modules > .gitignore"],
])("a resume with %j keeps output that `%s` made part of the work", async (runSettings, command) => {
  const agents = [build, { run: `${command}; ${countCall("add")}` }, { run: WHEN_READY }];
  const project = await createProject({ settings: runSettings, agents }, { files });
  const { id } = await project.run({ name: "w" });
  project.markReady();
  expect([(await project.run({ resume: id })).state, readCalls(project)]).toEqual(["completed", ["add"]]);
  const text = runSettings.branch ? project.git("show", "topic:dist/source") : project.read("dist/source").trim();
  expect(text).toBe("old");
});
