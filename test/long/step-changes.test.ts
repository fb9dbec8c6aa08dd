// A resume keeps the changes of the steps that stand, and a step that runs again starts without its earlier change.
import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { applyWork, getWorkDiff } from "../../src/tasks/held-work";
import { waitUntil } from "../support/driver";
import { useIsolatedProjects, WHEN_READY } from "../support/isolated-project";
import { readProjectFile, writeFileTree } from "../support/repository";
import { selectCount } from "../support/test-scale";

const openProject = useIsolatedProjects();
const openSharedProject = (land, agents, options = {}) => openProject({ settings: { land }, agents }, options);
const STALLS_ONCE = 'mkdir -p "$HOME"; if mkdir "$HOME/began" 2>/dev/null; then sleep 60; fi';

async function startAndInterrupt(project) {
  const liveJob = await project.start({ name: "w" });
  await waitUntil(() => existsSync(join(project.app.env.HOME, "began")));
  liveJob.stop({ state: "cancelled", cause: "Stopped." });
  await liveJob.done;
  return liveJob.id;
}

async function applyAndReadLines(project, id, file = "a") {
  await applyWork(project.app, project.lookUpJob(id));
  return project.read(file).trim().split("\n");
}

test("an interrupted command reruns from the files as they were when it started", async () => {
  const project = await openSharedProject("merge", [
    { run: "echo first > a" },
    { run: `echo entry >> a; ${STALLS_ONCE}` },
  ]);
  expect((await project.run({ resume: await startAndInterrupt(project) })).state).toBe("completed");
  expect(project.read("a")).toBe("first\nentry\n");
});

test.each(["", "echo entry >> a;"])(
  "the user's edits before a resume are kept, after %j was interrupted",
  async (edit) => {
    const project = await openSharedProject("merge", [{ run: `${edit} ${STALLS_ONCE}; touch last` }], {
      files: { b: "" },
    });
    project.write("b", "before\n");
    const id = await startAndInterrupt(project);
    if (edit) await applyWork(project.app, project.lookUpJob(id));
    project.write("b", "before\nafter\n");
    project.write("notes", "mine");
    expect((await project.run({ resume: id })).state).toBe("completed");
    expect([project.read("b"), project.read("notes"), project.has("last")]).toEqual(["before\nafter\n", "mine", true]);
  },
);

test("a failed command's edit is applied once, and the user's repair in the worktree is kept", async () => {
  const project = await openSharedProject("merge", [{ run: "echo entry >> a; pwd > $HOME.at; test -f mended" }]);
  const { id } = await project.run({ name: "w" });
  writeFileTree(readProjectFile("/", `${project.app.env.HOME}.at`).trim(), { mended: "by hand" });
  const { state, job } = await project.run({ resume: id });
  expect([state, project.read("a"), project.read("mended")]).toEqual(["completed", "entry\n", "by hand"]);
  const [, failedTask] = job.run.log.at(-1).text.match(/"opun runs diff (.*)" shows it/);
  expect(await getWorkDiff(project.app, project.lookUpJob(failedTask))).toContain("+entry");
});

test("a retry of a command starts without the failed attempt's edits", async () => {
  const run = 'echo entry >> a; mkdir -p "$HOME"; ! mkdir "$HOME/failed"';
  const project = await openSharedProject("merge", [{ run, settings: { retry_count: 1 } }]);
  expect([(await project.run({ name: "w" })).state, project.read("a")]).toEqual(["completed", "entry\n"]);
});

test("an edited step has its edits reverted, as do its hooks and concurrent items", async () => {
  const createSteps = (word) => [
    { id: "keep", run: "echo kept >> a" },
    { id: "one", run: `echo ${word} >> a`, on_success: [{ type: "execute", data: { command: "echo hook >> a" } }] },
    { id: "each", for_each: ["x", "y", "z"], run: `echo ${word} >> {{item}}; sleep 0.1` },
  ];
  const project = await openSharedProject("hold", createSteps("wrong"));
  const { id } = await project.run({ name: "w" });
  project.define("w", { settings: { land: "hold" }, agents: createSteps("right") });
  await project.run({ resume: id });
  project.define("w", { settings: { land: "hold" }, agents: createSteps("right").with(2, createSteps("best")[2]) });
  await project.run({ resume: id });
  expect(await applyAndReadLines(project, id)).toEqual(["kept", "right", "hook"]);
  expect(["x", "y", "z"].map(project.read)).toEqual(["best\n", "best\n", "best\n"]);
});

test("an item that failed beside another lands its edit once", async () => {
  const run = `echo entry >> {{item}}; sleep 0.2; test {{item}} = good || ${WHEN_READY}`;
  const project = await openSharedProject("merge", [{ for_each: ["good", "late"], run }]);
  const { id } = await project.run({ name: "w" });
  project.markReady();
  const { state } = await project.run({ resume: id });
  expect([state, project.read("good"), project.read("late")]).toEqual(["completed", "entry\n", "entry\n"]);
});

test("an agent resumes with its unfinished edits, and reruns without its finished edits", async () => {
  let turnCount = 0;
  const project = await openSharedProject("hold", [{ id: "s", prompt: "Edit.", verify: WHEN_READY, max_attempts: 1 }], {
    files: { a: "" },
    script({ spec }) {
      writeFileTree(spec.directory, { a: `${readProjectFile(spec.directory, "a")}${++turnCount}\n` });
      return "Done.";
    },
  });
  const { id } = await project.run({ name: "w" });
  project.markReady();
  expect((await project.run({ resume: id })).job.run.log.map(({ text }) => text).join()).not.toContain("undone");
  await project.run({ resume: id, fromStep: "s" });
  expect(await applyAndReadLines(project, id)).toEqual(["2"]);
});

test("a failed round of held work applies its edit once", async () => {
  const run = `echo {{round}} >> a; test {{round}} != 2 || ${WHEN_READY}`;
  const project = await openProject([{ id: "s", land: "hold", run, repeat: { until: "round == 3", max: 3 } }]);
  const { id } = await project.run({ name: "w" });
  project.markReady();
  await project.run({ resume: id });
  await project.run({ resume: id, fromStep: "s#2" });
  expect(await applyAndReadLines(project, id)).toEqual(["1", "2", "3"]);
});

const createAppendStep = (id, extraKeys = {}) => ({ id, run: `echo ${id} >> a`, ...extraKeys });
const createPickStep = (items) => ({ id: "p", for_each: items, run: "echo {{item}} >> a", pick: { run: "tail -1 a" } });
const createItemsStep = (items) => ({ id: "e", for_each: items, run: "echo {{item}} >> a", isolate: true });
const createHookedStep = (word) => ({
  id: "h",
  for_each: ["x"],
  run: `echo ${word} >> a`,
  on_success: [{ type: "execute", data: { command: "echo hook >> a" } }],
});

test.each([
  [
    "a step is inserted",
    [createAppendStep("one"), createAppendStep("two")],
    [createAppendStep("one"), createAppendStep("new"), createAppendStep("two")],
    "one new two",
  ],
  [
    "a step is renamed",
    [createAppendStep("one"), createAppendStep("two")],
    [{ ...createAppendStep("one"), id: "first" }, createAppendStep("two")],
    "one two",
  ],
  [
    "an item is added",
    [createItemsStep(["x"]), createAppendStep("two")],
    [createItemsStep(["x", "y"]), createAppendStep("two")],
    "x y two",
  ],
  [
    "a condition becomes true",
    [createAppendStep("c", { condition: "1 == 2" }), createAppendStep("two")],
    [createAppendStep("c"), createAppendStep("two")],
    "c two",
  ],
  ["a failed command is removed", [{ id: "bad", run: "echo bad >> a; false" }], [createAppendStep("two")], "two"],
  ["a finished step is removed", [createAppendStep("one")], [createAppendStep("two")], "two"],
  ["a candidate is added", [createPickStep([5, 7])], [createPickStep([5, 7, 3])], "3"],
  ["a step with items and a hook is edited", [createHookedStep("old")], [createHookedStep("new")], "new hook"],
])("a resume after %s", async (_, originalSteps, editedSteps, expectedLines) => {
  const project = await openSharedProject("hold", originalSteps);
  const { id } = await project.run({ name: "w" });
  project.define("w", { settings: { land: "hold" }, agents: editedSteps });
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect((await applyAndReadLines(project, id)).join(" ")).toBe(expectedLines);
});

test("the picked candidate reruns when --from-step names it", async () => {
  const project = await openSharedProject("hold", [createPickStep([5, 7])]);
  const { id, job } = await project.run({ name: "w" });
  await project.run({ resume: id, fromStep: job.run.steps.get("p").picked });
  expect(await applyAndReadLines(project, id)).toEqual(["5"]);
});

test("an isolated workflow that is edited lands once", async () => {
  const createInnerWorkflow = (word) => ({
    agents: [createAppendStep("kept"), { id: "edited", run: `echo ${word} >> a` }],
  });
  const agents = [{ workflow: "inner", isolate: true }, createAppendStep("two")];
  const project = await openSharedProject("hold", agents, { workflows: { inner: createInnerWorkflow("old") } });
  const { id } = await project.run({ name: "w" });
  project.define("inner", createInnerWorkflow("new"));
  await project.run({ resume: id });
  expect(await applyAndReadLines(project, id)).toEqual(["kept", "new", "two"]);
});

test("two concurrent interrupted commands, and an interrupted hook, each apply their edit once", async () => {
  const waitCommand = `until ${WHEN_READY}; do sleep 0.02; done`;
  const agents = [
    { id: "one", run: `echo one >> a; touch "$HOME.one"; ${waitCommand}` },
    { id: "two", parallel: true, run: `echo two >> b; until test -f "$HOME.one"; do sleep 0.02; done; ${STALLS_ONCE}` },
  ];
  const project = await openSharedProject("hold", agents);
  const id = await startAndInterrupt(project);
  project.markReady();
  await project.run({ resume: id });
  expect([await applyAndReadLines(project, id), project.read("b")]).toEqual([["one"], "two\n"]);

  const on_success = [{ type: "execute", data: { command: `echo hook >> a; ${STALLS_ONCE}` } }];
  const hookProject = await openSharedProject("merge", [createAppendStep("one", { on_success })]);
  await hookProject.run({ resume: await startAndInterrupt(hookProject) });
  expect(hookProject.read("a")).toBe("one\nhook\n");
});

test("an edit that the user also made is kept in their files", async () => {
  const createCommand = (fixCommand) => `${fixCommand} echo step > a`;
  const project = await openSharedProject("hold", [{ id: "s", run: createCommand("echo fix > b;") }], {
    files: { a: "", b: "" },
  });
  const { id } = await project.run({ name: "w" });
  project.write("a", "mine\n");
  project.write("b", "fix\n");
  const { message } = await applyWork(project.app, project.lookUpJob(id)).catch((error) => error);
  writeFileTree(message.match(/Both sides are in (\S+),/)[1], { a: "step\n" });
  project.define("w", { settings: { land: "hold" }, agents: [{ id: "s", run: createCommand("") }] });
  await project.run({ resume: id });
  expect(await applyAndReadLines(project, id, "b")).toEqual(["fix"]);
});

test("a step's commits, branches and moves are reverted, and a kept step's directory remains", async () => {
  const createSteps = (word) => [
    { id: "keep", run: "mkdir out; touch staged; git add staged" },
    {
      id: "s",
      run: `git checkout -qb mine && git mv a c && touch out/${word} && git add out && git commit -qm ${word} && ${WHEN_READY}`,
    },
  ];
  const project = await openProject(
    { settings: { branch: "topic" }, agents: createSteps("wrong") },
    { files: { a: "a" } },
  );
  const { id } = await project.run({ name: "w" });
  project.define("w", { settings: { branch: "topic" }, agents: createSteps("right") });
  project.markReady();
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect(project.git("log", "--format=%s", "--name-only", "main..topic")).toBe("right\n\nc\nout/right\nstaged");
});

test("files ignored only by a reverted .gitignore rule do not land", async () => {
  const agents = [{ id: "s", run: "echo deps > .gitignore" }, { run: "mkdir deps; touch deps/x" }];
  const project = await openSharedProject("hold", agents);
  const { id } = await project.run({ name: "w" });
  for (const _ of [1, 2]) expect((await project.run({ resume: id, fromStep: "s" })).state).toBe("completed");
  expect(await applyWork(project.app, project.lookUpJob(id))).toEqual([".gitignore"]);
});

const STEP_FACTORIES = {
  plain: (run) => ({ run }),
  isolated: (run) => ({ run, isolate: true }),
  rounds: (run) => ({ run, repeat: { until: "round == 2", max: 2 } }),
  items: (run) => ({ run, for_each: ["only"] }),
  called: (_, name) => ({ workflow: name }),
  calledApart: (_, name) => ({ workflow: name, isolate: true }),
};
const historyArbitrary = fc.record({
  kinds: fc.array(fc.constantFrom(...Object.keys(STEP_FACTORIES)), { minLength: 3, maxLength: 3 }),
  failing: fc.nat(3),
  from: fc.array(fc.nat(2), { minLength: 1, maxLength: 2 }),
});

const sampledHistories = await fc.sample(historyArbitrary, { seed: 12, numRuns: selectCount(6, 12) });

test.each(sampledHistories)("resumes produce the same files as one clean run: %j", async (history) => {
  const { kinds, failing: failingIndex, from: fromStepIndexes } = history;
  const commands = kinds.map((_, index) => `echo ${index} >> a; ${index === failingIndex ? WHEN_READY : "true"}`);
  const agents = kinds.map((kind, index) => ({
    id: `s${index}`,
    ...STEP_FACTORIES[kind](commands[index], `inner${index}`),
  }));
  const workflows = Object.fromEntries(commands.map((run, index) => [`inner${index}`, { agents: [{ run }] }]));
  const project = await openSharedProject("hold", agents, { workflows });
  const { id, state } = await project.run({ name: "w" });
  project.markReady();
  if (state === "failed") await project.run({ resume: id });
  for (const index of fromStepIndexes)
    expect((await project.run({ resume: id, fromStep: `s${index}` })).state).toBe("completed");
  const expectedLines = kinds.flatMap((kind, index) => Array(kind === "rounds" ? 2 : 1).fill(`${index}`));
  expect(await applyAndReadLines(project, id)).toEqual(expectedLines);
});

test("kept steps are restored in the order in which they merged, so that none runs again", async () => {
  const agents = [
    { id: "late", run: `${WHEN_READY} && echo second >> a && echo ran >> "$HOME/runs"` },
    { id: "early", run: "echo first >> a" },
    { run: 'test -f "$HOME/last"', depends_on: ["late", "early"] },
  ];
  const settings = { land: "merge", parallel: true, max_concurrent: 1, stop_on_error: false };
  const project = await openProject({ settings, agents });
  const { id } = await project.run({ name: "w" });
  project.markReady();
  for (let count = 0; count < 2; count++) await project.run({ resume: id });
  writeFileTree(project.app.env.HOME, { last: "" });
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect([project.read("a"), readProjectFile(project.app.env.HOME, "runs")]).toEqual(["first\nsecond\n", "ran\n"]);
});

test("items that merged out of order, after a conflict, are restored and undone in that order", async () => {
  const { promise: firstStarted, resolve: markFirstStarted } = Promise.withResolvers<void>();
  const agents = [{ id: "s", for_each: ["x", "y"], prompt: "{{item}}" }, { run: WHEN_READY }];
  const project = await openSharedProject("merge", agents, {
    async script({ spec, text }) {
      const isRepair = !/^[xy]\b/.test(text);
      if (text.startsWith("x")) {
        markFirstStarted();
        await waitUntil(() => getMergedCount() > 0);
      } else await firstStarted;
      writeFileTree(spec.directory, { a: isRepair ? "y\nx\n" : `${text[0]}\n` });
      return "Done.";
    },
  });
  const { id, done, state } = await project.start({ name: "w" });
  const getMergedCount = () => [...state.tasks.values()].filter(({ worktree }) => worktree?.state === "merged").length;
  await done;
  project.markReady();
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect([project.read("a"), project.prompts().length]).toEqual(["y\nx\n", 3]);
  project.git("add", "-A");
  project.git("commit", "-qm", "Keep");
  project.define("w", {
    settings: { land: "merge" },
    agents: [{ id: "s", for_each: ["x", "y"], run: "touch {{item}}" }],
  });
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect(["a", "x", "y"].map(project.has)).toEqual([false, true, true]);
});

test("a run that has landed may take back its own uncommitted file when its step is edited", async () => {
  const createWorkflow = (name) => ({ settings: { land: "merge" }, agents: [{ run: `echo ${name} > ${name}` }] });
  const project = await openProject(createWorkflow("a"));
  const { id } = await project.run({ name: "w" });
  project.define("w", createWorkflow("b"));
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect(["a", "b"].map(project.has)).toEqual([false, true]);
});

test("a command that has merged does not run again after a crash and a cancel of its resume", async () => {
  const project = await openProject([{ isolate: true, run: "echo entry >> a" }]);
  const crashedJob = await project.start({ name: "w" });
  const { app } = project;
  crashedJob.onEvent(({ worktree }) => worktree?.state === "merged" && queueMicrotask(() => app.close()));
  await crashedJob.done;
  await project.restart();
  const { id } = crashedJob;
  await waitUntil(async () => !(await project.app.getWorktrees()).isLeased(`${id}.1`));
  const cancelledJob = await project.start({ resume: id });
  cancelledJob.onEvent(
    ({ type }) => type === "task.worktree" && cancelledJob.stop({ state: "cancelled", cause: "Stopped." }),
  );
  await cancelledJob.done;
  expect([(await project.run({ resume: id })).state, project.read("a")]).toEqual(["completed", "entry\n"]);
});

test("a removed step is left out of a worktree in which the user has resolved a conflict", async () => {
  const kept = { id: "kept", run: "echo kept > b" };
  const steps = [kept, { id: "removed", run: "touch c" }];
  const project = await openSharedProject("hold", steps, { files: { b: "" } });
  const { id } = await project.run({ name: "w" });
  project.write("b", "mine\n");
  const { message } = await applyWork(project.app, project.lookUpJob(id)).catch((error) => error);
  writeFileTree(message.match(/Both sides are in (\S+),/)[1], { b: "both\n" });
  project.define("w", { settings: { land: "hold" }, agents: [kept] });
  await project.run({ resume: id });
  expect([await applyAndReadLines(project, id, "b"), project.has("c")]).toEqual([["both"], false]);
});
