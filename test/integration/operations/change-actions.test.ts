// Tests what a run reports and does after its work was applied, discarded, reverted or pruned.
import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { App } from "../../../src/app/app";
import { resolveAppDirectories } from "../../../src/config/directories";
import {
  canPerformChangeAction,
  describeChangeActionResult,
  performChangeAction,
} from "../../../src/operations/changes";
import { planPruning, pruneJobs } from "../../../src/operations/prune";
import { applyWork, checkoutWork, discardWork, getWorkDiff, revertWork } from "../../../src/tasks/held-work";
import { requireVisibleJobOrTask } from "../../../src/tasks/lookup";
import { prepareRun } from "../../../src/workflow/launch/prepare";
import { waitUntil } from "../../support/driver";
import { useIsolatedProjects, WHEN_READY } from "../../support/isolated-project";

const createProject = useIsolatedProjects();
const createTwoSteps = (stepOptions = {}) => [
  { id: "s1", run: "echo one >> a", ...stepOptions },
  { id: "s2", run: `${WHEN_READY} && echo two >> b`, ...stepOptions },
];
const getResumeSummary = async (project, request) =>
  (await prepareRun(project.app, project.caller, request)).resumed.summary;
const pruneAll = async ({ app }) => pruneJobs(app, await planPruning(app, Infinity, true));

test("apply runs a check in the task's directory, whichever directory apply is called from", async () => {
  const verify = "test -f b && ! grep -q bad b";
  const project = await createProject([{ run: "echo one > a", land: "hold", verify }], {
    files: { b: "", "sub/x": "" },
  });
  const { id } = await project.run({ name: "w" });
  project.write("b", "bad");
  const { env } = project.app;
  const subdirectoryApp = await App.open(project.host, resolveAppDirectories(join(project.directory, "sub"), env), env);
  await expect(
    applyWork(subdirectoryApp, project.lookUpJob(id)).finally(() => subdirectoryApp.close()),
  ).rejects.toThrow("merged with newer files");
});

test("after a partial apply, only the remaining work is held, discarded and rerun", async () => {
  const project = await createProject({ settings: { land: "hold" }, agents: createTwoSteps() });
  const { id } = await project.run({ name: "w" });
  await applyWork(project.app, project.lookUpJob(id));
  project.markReady();
  expect((await project.run({ resume: id })).text).toMatch(/Held, not in your files: .*\): b$/m);
  expect(await getWorkDiff(project.app, project.lookUpJob(id))).not.toContain("+one");
  expect(await discardWork(project.app, project.lookUpJob(id))).toEqual(["b"]);
  expect(canPerformChangeAction("revert", project.lookUpJob(id))).toBe(true);
  expect(await getResumeSummary(project, { resume: id })).toMatch(/Kept: s1\.\n- s2: .*its work was discarded/);
  await project.run({ resume: id });
  await applyWork(project.app, project.lookUpJob(id));
  expect([project.read("a"), project.read("b")]).toEqual(["one\n", "two\n"]);
  expect(await revertWork(project.app, project.lookUpJob(id))).toEqual(["a", "b"]);
  expect(canPerformChangeAction("revert", project.lookUpJob(id))).toBe(false);
});

test("a reverted run reruns its steps when it is resumed", async () => {
  const project = await createProject(createTwoSteps({ isolate: true }));
  const { id } = await project.run({ name: "w" });
  await revertWork(project.app, project.lookUpJob(id));
  project.markReady();
  expect(await getResumeSummary(project, { resume: id })).toContain("s1: runs again, since its work was reverted");
  await project.run({ resume: id });
  expect([project.read("a"), project.read("b")]).toEqual(["one\n", "two\n"]);
});

test("a single reverted step is not rerun, and the resume summary reports it", async () => {
  const project = await createProject([
    { id: "s0", isolate: true, run: "touch unwanted" },
    ...createTwoSteps({ isolate: true }),
  ]);
  const { id } = await project.run({ name: "w" });
  await revertWork(project.app, project.lookUpJob(`${id}.1`));
  project.markReady();
  expect(await getResumeSummary(project, { resume: id })).toContain("s0 is kept, though its work was reverted");
  await project.run({ resume: id });
  expect(["unwanted", "a", "b"].map(project.has)).toEqual([false, true, true]);
});

test("a resume does not recreate a deleted branch", async () => {
  const project = await createProject(createTwoSteps({ branch: "topic" }));
  const { id } = await project.run({ name: "w" });
  project.git("merge", "--quiet", "topic");
  project.git("branch", "--delete", "topic");
  project.markReady();
  expect((await project.run({ resume: id })).cause).toContain("The branch topic, which had the earlier work");
  project.git("branch", "topic");
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect(project.git("show", "topic:a", "topic:b")).toBe("one\ntwo");
});

test("apply reports the destination of work that did not land in the checkout", async () => {
  const branchProject = await createProject([{ run: "touch a; false", branch: "topic" }]);
  const branchResult = await performChangeAction(
    branchProject.app,
    "apply",
    branchProject.lookUpJob((await branchProject.run({ name: "w" })).id),
  );
  expect(describeChangeActionResult(branchResult)).toContain("committed to the branch topic");

  const agents = [{ run: "touch a" }, { run: "touch b", land: "hold" }, { run: "false" }];
  const sharedProject = await createProject({ settings: { land: "merge" }, agents });
  const { id } = await sharedProject.run({ name: "w" });
  expect(await performChangeAction(sharedProject.app, "apply", sharedProject.lookUpJob(id))).toMatchObject({
    files: ["b"],
    waitsWith: id,
  });
  expect(sharedProject.has("b")).toBe(false);
});

test("no work from the steps of a discarded workflow is pending or lands", async () => {
  const inner = {
    agents: [
      { run: "touch a", land: "hold" },
      { run: "touch b", branch: "topic" },
      { run: "touch c; false", isolate: true },
    ],
  };
  const project = await createProject([{ workflow: "inner", land: "discard" }], { workflows: { inner } });
  const { id, text } = await project.run({ name: "w" });
  expect(text).not.toContain("not in your files");
  expect([canPerformChangeAction("apply", project.lookUpJob(id)), project.git("branch")]).toEqual([false, "* main"]);
  expect(await planPruning(project.app, Infinity, true)).toMatchObject({ expiredIds: [id], keptJobs: [] });
});

test.each([
  ["discard", false],
  ["merge", true],
])("after a host restart, the work of a step with land: %s is pending: %p", async (land, isPending) => {
  const project = await createProject([{ land, run: 'touch a "$HOME.began"; sleep 60' }]);
  const { id } = await project.start({ name: "w" });
  await waitUntil(() => project.has("../home.began"));
  await project.restart();
  expect(canPerformChangeAction("apply", project.lookUpJob(id))).toBe(isPending);
  expect(project.view(id).text.includes("Unfinished, not in your files")).toBe(isPending);
});

test("a superseded attempt's diff can be read by its task id", async () => {
  const command = `${WHEN_READY} && touch second || { touch first; false; }`;
  const project = await createProject([{ isolate: true, run: command }]);
  const { id } = await project.run({ name: "w" });
  project.markReady();
  await project.run({ resume: id });
  const getTaskDiff = (taskNumber) =>
    getWorkDiff(project.app, requireVisibleJobOrTask(project.app, project.caller, `${id}.${taskNumber}`));
  expect([await getTaskDiff(1), await getTaskDiff(2)]).toEqual([
    expect.stringContaining("first"),
    expect.stringContaining("second"),
  ]);
});

test("work that failed another step's check must pass it on a retry, and then leaves nothing unfinished", async () => {
  const waitForMergeCommand = 'until test -f "$HOME.merged"; do sleep 0.02; done';
  const agents = [
    {
      id: "a",
      isolate: true,
      run: 'until test -f "$HOME.began"; do sleep 0.02; done; touch a',
      verify: "! test -e bad",
      on_success: [{ type: "execute", data: { command: 'touch "$HOME.merged"' } }],
    },
    {
      id: "b",
      isolate: true,
      run: `touch "$HOME.began"; ${waitForMergeCommand}; if ${WHEN_READY}; then touch good; else touch bad; fi`,
      settings: { retry_count: 1 },
    },
  ];
  const project = await createProject({ settings: { parallel: true }, agents });
  const { id, cause } = await project.run({ name: "w" });
  expect([cause, project.has("bad")]).toEqual([expect.stringContaining("merged with newer files"), false]);
  project.markReady();
  const { state, text } = await project.run({ resume: id });
  expect([state, project.has("good"), project.has("bad")]).toEqual(["completed", true, false]);
  expect(text).not.toContain("Unfinished");
});

test("a prune keeps unfinished work without its worktree, and deletes all of its state when forced", async () => {
  const agents = [
    { isolate: true, run: "touch a saved.log" },
    { isolate: true, run: "touch b; false" },
  ];
  const project = await createProject(agents, { files: { ".gitignore": "*.log" } });
  const listTaskDirectories = () => readdirSync(join(project.app.directories.data, "worktrees/tasks"));
  const { id } = await project.run({ name: "w" });
  const plan = await planPruning(project.app, Infinity);
  expect(plan.keptJobs).toEqual([{ id, why: expect.stringContaining("unfinished work") }]);
  await pruneJobs(project.app, plan);
  expect((await project.app.getWorktrees()).pool.listNames()).toEqual([]);
  expect(readdirSync(await checkoutWork(project.app, project.lookUpJob(id)))).toContain("b");
  await pruneAll(project);
  expect(listTaskDirectories()).toEqual([]);
});
