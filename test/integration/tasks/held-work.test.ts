import { expect, test } from "bun:test";
import { releaseUnusedWorktrees } from "../../../src/changes/maintenance";
import { describeJobOrTask } from "../../../src/operations/describe";
import { handleBackgroundTask } from "../../../src/tasks/background-task";
import { applyWork, discardWork, getWorkDiff, listUnlandedTasks, revertWork } from "../../../src/tasks/held-work";
import { getTaskNotesText, useIsolatedProjects } from "../../support/isolated-project";
import { readProjectFile, writeFileTree } from "../../support/repository";

const createProject = useIsolatedProjects();
const files = { a: "one\n\n\n\ntwo\n" };

test("held work changes nothing, is read by later steps, and is applied and reverted after a restart", async () => {
  const agents = [
    { id: "s", land: "hold", run: "sed -i.bak s/one/ONE/ a; rm a.bak; echo new > b" },
    { id: "show", run: "echo {{s.files}} {{s.diff}}" },
  ];
  const project = await createProject(agents, { files });
  const run = await project.run({ name: "w" });
  expect([run.state, project.git("status", "--porcelain")]).toEqual(["completed", ""]);
  expect(run.result("show").text).toMatch(/a.*b.*\+ONE/s);
  expect(getTaskNotesText(run)).toContain("Held, not merged: a, b.");
  const task = run.job.tasks.get(`${run.id}.1`);
  expect(describeJobOrTask({ job: run.job, task })).toContain(`opun runs apply ${task.id}`);
  await project.restart();
  project.write("a", "one\n\n\n\nmine\n");
  expect(await getWorkDiff(project.app, project.lookUpJob(run.id))).toContain("+ONE");
  expect(await applyWork(project.app, project.lookUpJob(run.id))).toEqual(["a", "b"]);
  expect(project.read("a")).toBe("ONE\n\n\n\nmine\n");
  await expect(applyWork(project.app, project.lookUpJob(run.id))).rejects.toThrow("has no pending changes");
  expect(await revertWork(project.app, project.lookUpJob(run.id))).toEqual(["a", "b"]);
  expect([project.read("a"), project.has("b")]).toEqual(["one\n\n\n\nmine\n", false]);
});

test("discarded work cannot be applied, but can be read", async () => {
  const project = await createProject([{ id: "s", land: "hold", run: "echo new > b" }]);
  const { id } = await project.run({ name: "w" });
  expect(await discardWork(project.app, project.lookUpJob(id))).toEqual(["b"]);
  await expect(applyWork(project.app, project.lookUpJob(`${id}.1`))).rejects.toThrow("was discarded");
  for (const targetId of [id, `${id}.1`])
    expect(await getWorkDiff(project.app, project.lookUpJob(targetId))).toContain("+new");
});

test.each([
  { first: discardWork, second: applyWork, expectedError: "has been discarded", state: "discarded" },
  { first: applyWork, second: discardWork, expectedError: "has landed already", state: "merged" },
])("work that was $state after the journal was read keeps that state", async (testCase) => {
  const project = await createProject([{ id: "s", land: "hold", run: "echo new > b" }]);
  const { id } = await project.run({ name: "w" });
  const staleTarget = project.lookUpJob(id);
  await testCase.first(project.app, project.lookUpJob(id));
  await expect(testCase.second(project.app, staleTarget)).rejects.toThrow(testCase.expectedError);
  expect([project.lookUpJob(`${id}.1`).task.worktree.state, project.has("b")]).toEqual([
    testCase.state,
    testCase.state === "merged",
  ]);
});

test("held work that conflicts gets a worktree to resolve it in", async () => {
  const project = await createProject([{ id: "s", land: "hold", run: "echo task > a" }], { files });
  const { id } = await project.run({ name: "w" });
  project.write("a", "mine\n");
  const { message } = await applyWork(project.app, project.lookUpJob(id)).catch((error) => error);
  expect(project.read("a")).toBe("mine\n");
  writeFileTree(message.match(/Both sides are in (\S+),/)[1], { a: "both\n" });
  await applyWork(project.app, project.lookUpJob(id));
  expect(project.read("a")).toBe("both\n");
});

test("a run is reverted atomically", async () => {
  const agents = [
    { id: "s", isolate: true, for_each: ["x", "y"], run: "echo 1 > {{item}}" },
    { id: "t", isolate: true, run: "echo 2 > x" },
  ];
  const project = await createProject(agents);
  const { id } = await project.run({ name: "w" });
  project.write("y", "mine\n");
  await expect(revertWork(project.app, project.lookUpJob(id))).rejects.toThrow("overlap it in y");
  expect(project.read("x")).toBe("2\n");
  project.write("y", "1\n");
  await revertWork(project.app, project.lookUpJob(id));
  expect(project.git("status", "--porcelain")).toBe("");
});

test("a branch contains only the work, one commit per item, and the checkout is unchanged", async () => {
  const agents = [
    { id: "s", branch: "fix/{{name}}", for_each: ["x", "y"], run: "test ! -e secret && cp a {{item}}", verify: "true" },
    { id: "show", run: "echo {{s.branch}}" },
  ];
  const project = await createProject(agents, { files });
  project.write("a", "dirty\n");
  project.write("secret", "s");
  const statusBefore = project.git("status", "--porcelain", "--branch");
  const run = await project.run({ name: "w", variables: { name: "it" } });
  expect(run.result("show").text).toBe("fix/it\n");
  expect(project.git("status", "--porcelain", "--branch")).toBe(statusBefore);
  expect(project.git("log", "--format=%an %s", "main..fix/it").split("\n").sort()).toEqual(["Ada s: x", "Ada s: y"]);
  expect(project.git("diff", "--name-only", "main", "fix/it")).toBe("x\ny");
  expect(project.git("show", "fix/it:x")).toBe(files.a.trim());
  project.git("fsck", "--full");
  await expect(revertWork(project.app, project.lookUpJob(run.id))).rejects.toThrow("git branch -D fix/it");
  await expect(applyWork(project.app, project.lookUpJob(run.id))).rejects.toThrow("is on the branch fix/it");

  const tip = project.git("rev-parse", "fix/it");
  for (const [name, expectedError] of [
    ["it", "already exists"],
    ["it/more", "already exists"],
    ["a..b", "not a valid git branch name"],
  ]) {
    const { job } = await project.run({ name: "w", variables: { name } });
    expect([...job.tasks.values()][0].outcome.cause).toContain(expectedError);
  }
  expect(project.git("rev-parse", "fix/it")).toBe(tip);
});

const sharedSteps = [
  { id: "first", run: "echo 1 > first && git add first && git commit -qm 'Add the first'" },
  { id: "parts", isolate: true, for_each: ["x", "y"], run: "cp first {{item}}" },
  { id: "last", run: 'cat x y > last; test -e "$HOME/ready"' },
];

test.each(["merge", "hold", "branch"])("with land: %s all steps share a worktree, across a resume", async (land) => {
  const project = await createProject(sharedSteps);
  const { id, state } = await project.run({ name: "w", land });
  expect([state, project.git("status", "--porcelain"), project.git("branch")]).toEqual(["failed", "", "* main"]);
  writeFileTree(project.app.env.HOME, { ready: "" });
  await project.restart();
  const run = await project.run({ resume: id });
  expect(run.state).toBe("completed");
  expect(project.has("last")).toBe(land === "merge");
  expect((await getWorkDiff(project.app, project.lookUpJob(id))).match(/^diff --git/gm)).toHaveLength(4);
  if (land === "branch") {
    const branch = `opun/w-${id.slice(4)}`;
    expect(project.git("log", "--format=%s", `main..${branch}`)).toBe("Update first and 3 more files\nAdd the first");
    expect(project.git("show", `${branch}:last`)).toBe("1\n1");
    return;
  }
  if (land === "hold") await applyWork(project.app, project.lookUpJob(id));
  expect(project.read("last")).toBe("1\n1\n");
  expect(await revertWork(project.app, project.lookUpJob(id))).toEqual(["first", "last", "x", "y"]);
});

test("a run whose shared work was discarded restarts from its first step", async () => {
  const project = await createProject({ settings: { land: "merge" }, agents: sharedSteps });
  const { id } = await project.run({ name: "w" });
  await discardWork(project.app, project.lookUpJob(id));
  writeFileTree(project.app.env.HOME, { ready: "" });
  expect((await project.run({ resume: id })).state).toBe("completed");
  expect(project.read("last")).toBe("1\n1\n");
});

test("a whole workflow does not land if the user's edits break one of its checks", async () => {
  const agents = [{ id: "s", prompt: "Edit.", verify: "cmp a copy" }];
  const project = await createProject(
    { settings: { land: "merge" }, agents },
    {
      files,
      script({ spec }) {
        writeFileTree(spec.directory, { copy: files.a });
        project.write("a", "mine\n");
        return "Done.";
      },
    },
  );
  const { id, cause } = await project.run({ name: "w" });
  expect(cause).toContain("merged with newer files");
  // The kept step's check fails on the user's present files, so the step runs again.
  expect((await project.run({ resume: id })).cause).toContain("After 3 attempt(s), verify");
  expect(project.has("copy")).toBe(false);
});

test("the rounds of held work build on each other", async () => {
  const project = await createProject([
    { id: "s", land: "hold", run: "echo x >> b", repeat: { until: "round == 2", max: 2 } },
  ]);
  await applyWork(project.app, project.lookUpJob((await project.run({ name: "w" })).id));
  expect(project.read("b")).toBe("x\nx\n");
  expect(project.read("b")).toBe("x\nx\n");
});

test.each(["hold", "branch"])("a background task with land: %s keeps that mode when it is continued", async (land) => {
  const project = await createProject([{ run: "true" }], {
    files,
    script({ spec, text }) {
      writeFileTree(spec.directory, { a: `${readProjectFile(spec.directory, "a")}${text.split("\n")[0]}\n` });
      return "Done.";
    },
  });
  const runTask = (request) =>
    handleBackgroundTask(project.app, project.caller, { agent: "document-writer", sync: true, ...request });
  await runTask({ prompt: "three", description: "Count on", land });
  const [first] = project.app.store.listJobIds();
  await runTask({ prompt: "four", session_id: first });
  expect(project.git("status", "--porcelain")).toBe("");
  const second = project.app.store.listJobIds().find((id) => id !== first);
  if (land === "hold") await applyWork(project.app, project.lookUpJob(second));
  else project.git("merge", "--ff-only", `opun/count-on-${first.slice(3)}`);
  expect(project.read("a")).toBe(`${files.a}three\nfour\n`);
});

test("a task and its continuation report the same worktree state", async () => {
  const project = await createProject([{ run: "true" }], {
    script({ spec, text }) {
      writeFileTree(spec.directory, { [text.split("\n").at(-1)]: "x" });
      return "Done.";
    },
  });
  async function runTask(request) {
    await handleBackgroundTask(project.app, project.caller, { agent: "document-writer", sync: true, ...request });
    return project.app.store.listJobIds().at(-1);
  }
  const getWorktreeStates = (...ids) => ids.map((id) => project.lookUpJob(id).task.worktree.state);

  const first = await runTask({ prompt: "a", land: "hold" });
  const second = await runTask({ prompt: "b", session_id: first });
  expect(await applyWork(project.app, project.lookUpJob(first))).toEqual(["a", "b"]);
  expect(getWorktreeStates(first, second)).toEqual(["merged", "merged"]);
  await revertWork(project.app, project.lookUpJob(second));
  expect(getWorktreeStates(first, second)).toEqual(["reverted", "reverted"]);

  const third = await runTask({ prompt: "c", land: "hold" });
  const fourth = await runTask({ prompt: "d", session_id: third, land: "merge" });
  const fifth = await runTask({ prompt: "e", session_id: third, land: "hold" });
  await discardWork(project.app, project.lookUpJob(fifth));
  expect(getWorktreeStates(third, fourth, fifth)).toEqual(["merged", "merged", "discarded"]);
  expect(["a", "b", "c", "d", "e"].filter(project.has)).toEqual(["c", "d"]);
});

test("a run's unfinished work is applied only by task id", async () => {
  const project = await createProject([{ id: "s", isolate: true, for_each: ["x", "y"], run: "touch {{item}}; false" }]);
  const { id } = await project.run({ name: "w" });
  await expect(applyWork(project.app, project.lookUpJob(id))).rejects.toThrow("Name the task");
  expect(await applyWork(project.app, project.lookUpJob(`${id}.1`))).toHaveLength(1);
});

test("later steps start from the branch's tip, and land: discard leaves no changes or worktree", async () => {
  const agents = [
    { id: "parts", branch: "work", for_each: [{ title: "Add the first file" }], run: "echo 1 > first" },
    { id: "review", branch: "work", land: "discard", run: "cat first; echo 2 > first" },
    { id: "broken", land: "discard", run: "touch litter; false", settings: { continue_on_error: true } },
    { id: "more", branch: "work", prompt: "Copy it." },
  ];
  const project = await createProject(agents, {
    script({ spec }) {
      writeFileTree(spec.directory, { second: readProjectFile(spec.directory, "first") });
      return "**Copy the first file.**\n\nIt was easy.";
    },
  });
  const run = await project.run({ name: "w" });
  expect([run.result("review").text, project.git("show", "work:second")]).toEqual(["1\n", "1"]);
  expect(project.git("log", "--format=%s", "main..work")).toBe("Copy the first file\nAdd the first file");
  expect([project.git("status", "--porcelain"), listUnlandedTasks(project.lookUpJob(run.id))]).toEqual(["", []]);
  expect(await releaseUnusedWorktrees(await project.app.getWorktrees())).toEqual([]);
  expect(await getWorkDiff(project.app, project.lookUpJob(`${run.id}.2`))).toContain("+2");
});
