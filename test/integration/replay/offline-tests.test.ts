import { expect, test } from "bun:test";
import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { runOfflineTest } from "../../../src/replay/run-test";
import { saveRunAsTest } from "../../../src/replay/save-test";
import { findTestFiles, readTestFile, writeTestFile } from "../../../src/replay/test-file";
import { waitUntil } from "../../support/driver";
import { useIsolatedProjects } from "../../support/isolated-project";
import { execGit } from "../../support/repository";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const createIsolatedProject = useIsolatedProjects();

const MAIN = {
  settings: { output_dir: "out/{{timestamp}}" },
  agents: [
    { id: "find", run: 'touch ran; echo "$PWD/a.ts"; echo b.ts' },
    {
      id: "port",
      for_each: "find.output",
      isolate: true,
      prompt: "Port {{item}} for {{env.API_TOKEN}}.\n{{file:rules.md}}",
      verify: "test -n {{item}}",
      settings: { retry_count: 1 },
      on_success: [{ type: "execute", data: { command: "touch hooked" } }],
    },
    { id: "rescue", condition: "port.failed", prompt: "Explain {{port.error}}" },
    { id: "loop", workflow: "judge", depends_on: ["port"], repeat: { until: "loop.data.good", max: 3 } },
    { id: "sum", approve: "Go on at {{timestamp}}?", prompt: "Sum up {{port.output}} in {{run_id}}", output: "sum.md" },
  ],
};
const JUDGE = { agents: [{ id: "ask", subagent: "oracle", prompt: "Good?", output_schema: { type: "object" } }] };

async function createSavedTest() {
  let judgeCallCount = 0;
  const project = await createProject({
    workflows: { main: MAIN, judge: JUDGE },
    files: { "rules.md": "the rules" },
    env: { API_TOKEN: "hunter2-hunter2" },
    caller: { ask: async () => true },
    script: ({ text, spec }) =>
      text.startsWith("Good?") ? `{"good": ${++judgeCallCount > 1}}` : `${text} at ${spec.directory}/x`,
  });
  execGit(project.directory, "init", "-q");
  const run = await project.run({ name: "main" });
  expect(run.cause).toBeUndefined();
  const { directories, env } = project.app;
  const file = await saveRunAsTest(directories, env, run.job);
  const editTest = (changes, topLevelChanges = {}) => {
    const savedTest = readTestFile(file);
    writeTestFile(file, {
      ...savedTest,
      ...topLevelChanges,
      steps: savedTest.steps.map((step) => ({ ...step, ...changes[step.step] })),
    });
  };
  const replayTest = async (shouldUpdate?) =>
    (await runOfflineTest(directories, file, shouldUpdate)).map(({ message }) => message).join("\n");
  return { project, run, file, editTest, replayTest };
}

function listFileStamps(root) {
  return readdirSync(root, { recursive: true }).map((name) => `${name} ${statSync(join(root, name)).mtimeMs}`);
}

test("a saved run replays without a model, and modifies no file", async () => {
  const { project, run, file, replayTest } = await createSavedTest();
  const root = dirname(project.directory);
  const text = readFileSync(file, "utf8");
  for (const part of [root, "hunter2", run.id, run.job.run.timestamp]) expect(text).not.toContain(part);
  expect(readTestFile(file).steps.map(({ step, state }) => `${step} ${state}`)).toEqual([
    "find completed",
    "port completed",
    "port[<project>/a.ts] completed",
    "port[b.ts] completed",
    "rescue skipped",
    "loop completed",
    "loop#1 completed",
    "loop#1/ask completed",
    "loop#2 completed",
    "loop#2/ask completed",
    "sum completed",
  ]);
  for (const name of ["ran", "hooked", "out", "rules.md"]) rmSync(join(project.directory, name), { recursive: true });
  await waitUntil(() => project.app.store.read(run.id).delivered);
  const [stampsBefore, turnCount] = [listFileStamps(root), project.host.turns.length];
  expect(await replayTest()).toBe("");
  expect(listFileStamps(root)).toEqual(stampsBefore);
  expect(project.host.turns).toHaveLength(turnCount);
  writeFileSync(file, `\uFEFF${text.replaceAll("\n", "\r\n")}`);
  expect(await replayTest()).toBe("");
});

test("a changed prompt, command, agent or path fails with the difference, until the test is updated", async () => {
  const { project, run, replayTest } = await createSavedTest();
  const [find, port, rescue, ...rest] = MAIN.agents;
  const editedStep = { ...port, prompt: port.prompt.replace("Port", "Move"), verify: "true", on_success: [] };
  project.define("main", {
    agents: [find, editedStep, { ...rescue, condition: "true" }, ...rest, { id: "new", run: "x" }],
  });
  project.define("judge", { agents: [{ ...JUDGE.agents[0], subagent: "explore" }] });
  const text = await replayTest();
  expect(text).toContain(
    'port[b.ts]: "prompt" differs (- test, + now):\n  - Port b.ts for {{env.API_TOKEN}}.\n  + Move b.ts',
  );
  for (const key of ["verify", "hooks", "agent"]) expect(text).toContain(`"${key}" differs`);
  expect(text).toContain("rescue: expected skipped, but it was completed");
  expect(text).toContain("new: completed, but the test does not list it");
  await replayTest(true);
  expect(await replayTest()).toBe("");
  await expect(saveRunAsTest(project.app.directories, {}, run.job, { name: "late" })).rejects.toThrow(
    "has been edited since",
  );
});

test("injected failures make the replay follow the expected failure path", async () => {
  const { editTest, replayTest } = await createSavedTest();
  editTest({ "port[b.ts]": { fail: "Rate limit.", fail_times: 1 } });
  expect(await replayTest()).toBe("");
  editTest({ "port[b.ts]": { fail_times: undefined } });
  expect(await replayTest()).toContain("The run should have completed, but failed.");
  const laterSteps = ["loop", "loop#1", "loop#1/ask", "loop#2", "loop#2/ask", "sum"].map((step) => [
    step,
    { state: "not run" },
  ]);
  const failurePathChanges = {
    port: { state: "failed", hooks: undefined },
    "port[b.ts]": { state: "failed" },
    ...Object.fromEntries(laterSteps),
  };
  editTest(
    { ...failurePathChanges, rescue: { state: "completed", prompt: "Explain 1 of 2 items failed." } },
    { outcome: "failed" },
  );
  expect(await replayTest()).toBe("");
});

test.each([
  [{ sum: { approved: false } }, "sum: expected completed, but it was failed. The user said no."],
  [{ find: { exit_code: 2 } }, "find: expected completed, but it was failed"],
  [{ find: { answer: "c.ts" } }, "port[c.ts]: completed, but the test does not list it"],
  [{ "loop#1/ask": { answer: "No idea." } }, "does not fit output_schema"],
  [{ "loop#1/ask": { answer: '{"good": true}' } }, "loop#2: the run had no such step"],
  [{ port: { fail: "Down." } }, '"fail" did nothing'],
])("editing %j changes the replay", async (changes, message) => {
  const { editTest, replayTest } = await createSavedTest();
  editTest(changes);
  expect(await replayTest()).toContain(message);
});

test("a misspelled key or test name is an error, with its position", async () => {
  const { project, file, replayTest } = await createSavedTest();
  writeFileSync(file, "workflow: main\nsteps:\n  - step: find\n    fial: x\n");
  await expect(replayTest()).rejects.toThrow(/main.yaml:4:5.*Did you mean "fail"/s);
  expect(() => findTestFiles(project.app.directories, ["mian"])).toThrow('Did you mean "main"');
});

test.each([
  ["after", "completed"],
  ["before", "not run"],
])("a failure that occurred %s a parallel branch advanced replays in that order", async (order, state) => {
  const agents = [
    { id: "bad", prompt: "bad" },
    { id: "one", parallel: true, prompt: "one" },
    { id: "two", depends_on: ["one"], prompt: "two" },
    { id: "last", depends_on: ["bad", "two"], prompt: "last" },
  ];
  const project = await createProject({
    workflows: { w: { agents } },
    async script({ text }) {
      const job = project.app.store.read(project.app.store.listJobIds()[0]);
      const [waiter, awaited] = order === "after" ? ["bad", "two"] : ["one", "bad"];
      if (text === waiter) await waitUntil(() => project.view(job.id).result(awaited)).then(() => Bun.sleep(5));
      return text === "bad" ? { ok: false, reason: "provider", cause: "No.", text: "" } : "fine";
    },
  });
  const file = await saveRunAsTest(project.app.directories, {}, (await project.run({ name: "w" })).job);
  expect(readTestFile(file).steps.find(({ step }) => step === "two").state).toBe(state);
  expect(await runOfflineTest(project.app.directories, file)).toEqual([]);
});

test("a condition that depends on the environment requires an explicit --env value", async () => {
  const agents = [{ id: "s", condition: "env.STAGE == 'live'", provider: "mock", model: "m2", prompt: "Go." }];
  const project = await createProject({ workflows: { w: { agents } }, env: { STAGE: "live" } });
  const { job } = await project.run({ name: "w" });
  const { directories, env } = project.app;
  await expect(saveRunAsTest(directories, env, job)).rejects.toThrow("--env NAME=value");
  expect(
    await runOfflineTest(directories, await saveRunAsTest(directories, env, job, { env: { STAGE: "live" } })),
  ).toEqual([]);
  await expect(saveRunAsTest(directories, env, job)).rejects.toThrow("--force");
  await expect(saveRunAsTest(directories, env, job, { name: "../w" })).rejects.toThrow("cannot be named");
});

test("later steps read what an isolated step changed, as they did in the run", async () => {
  const edit = { id: "edit", for_each: ["a", "b"], land: "branch", branch: "work", run: "echo $API_TOKEN > {{item}}" };
  const report = { id: "report", condition: "edit.files.length == 2", prompt: "On {{edit.branch}}: {{edit.files}}" };
  const review = { id: "review", depends_on: ["edit"], prompt: "Review {{edit.diff}}" };
  const project = await createIsolatedProject([edit, report, review], {
    workflows: { brief: { agents: [{ ...edit, branch: "other" }, report] } },
    env: { PATH: process.env.PATH, API_TOKEN: "hunter2-hunter2" },
  });
  const { directories, env } = project.app;
  const file = await saveRunAsTest(directories, env, (await project.run({ name: "w" })).job);
  const steps = Object.fromEntries(readTestFile(file).steps.map((step) => [step.step, step]));
  expect(steps["edit[a]"]).toMatchObject({ files: ["a"], branch: "work", diff: expect.stringContaining("+++ b/a") });
  expect(steps.report).toMatchObject({ state: "completed", prompt: expect.stringMatching(/^On work: .*a.*b/s) });
  expect(steps.review.prompt).toMatch(/\+\+\+ b\/a.*\+\+\+ b\/b/s);
  expect(readFileSync(file, "utf8")).not.toContain("hunter2");
  expect(await runOfflineTest(directories, file)).toEqual([]);
  const briefTestFile = await saveRunAsTest(directories, env, (await project.run({ name: "brief" })).job);
  expect(readFileSync(briefTestFile, "utf8")).not.toContain("+++");
});
