import { expect, test } from "bun:test";
import * as fs from "node:fs";
import { join } from "node:path";
import { CURRENT_PROCESS_IDENTITY } from "../../../../src/base/process/identity";
import { computeSha256 } from "../../../../src/base/sha256";
import { pruneChanges, releaseUnusedWorktrees } from "../../../../src/changes/maintenance";
import { Worktrees } from "../../../../src/changes/worktrees";
import { listProjectData } from "../../../../src/operations/remove-data";
import { appendOldEvents } from "../../../support/journal";
import { mergeWithoutChecks } from "../../../support/merge";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";

const createScratchProject = useScratchProjects();

/**
 * Creates worktree state in the layout of 0.1.0: task `done` is merged, task `kept` has unmerged changes, and the
 * worktree `pool-2` is idle.
 */
function createOldLayout() {
  const scratchProject = createScratchProject({
    a: "a",
    b: "b",
    ".gitignore": "node_modules\n.env*",
    "node_modules/dep/index.js": "dep",
  });
  const { root, directories } = scratchProject;
  writeFileTree(root, { untracked: "u", ".env": "A=1", ".env.test": "T=1" });
  const home = join(directories.data, "worktrees");
  const getTaskId = (key) => computeSha256(`${home}\0${key}`).slice(0, 16);
  const saveState = (key, state) =>
    writeFileTree(home, { [`tasks/${getTaskId(key)}/state.json`]: JSON.stringify(state) });
  const writeTree = () => {
    execGit(root, "add", "-A");
    const tree = execGit(root, "write-tree").trim();
    execGit(root, "reset", "-q");
    return tree;
  };

  const before = writeTree();
  writeFileTree(root, { a: "done" });
  const after = writeTree();
  for (const tree of [before, after]) execGit(root, "update-ref", `refs/opun/${getTaskId("done")}/${tree}`, tree);
  saveState("done", { worktree: getTaskId("done"), merges: [{ before, after }] });

  const commitTreeArguments = [
    "-c",
    "user.name=opun",
    "-c",
    "user.email=opun@localhost",
    "commit-tree",
    "-p",
    "HEAD",
    after,
  ];
  const startCommit = execGit(root, ...commitTreeArguments, "-m", "Files at the start of an isolated task").trim();
  for (const name of ["pool-1", "pool-2"])
    execGit(root, "worktree", "add", "--detach", join(home, "trees", name), startCommit);
  const worktree = join(home, "trees", "pool-1");
  writeFileTree(worktree, { b: "kept", ".env": "A=2", ".env.test": "T=1" });
  execGit(worktree, "commit", "-qam", "Work");
  fs.utimesSync(join(worktree, ".env.test"), new Date("1990-01-01"), new Date("1990-01-01"));
  fs.mkdirSync(join(worktree, "node_modules"));
  fs.symlinkSync(join(root, "node_modules/dep"), join(worktree, "node_modules/dep"));
  execGit(root, "update-ref", `refs/opun/${getTaskId("kept")}/base`, after);
  writeFileTree(home, { "held/pool-1": "kept" });
  const borrowed = [".env", ".env.test", "node_modules"];
  saveState("kept", { worktree: "pool-1", borrowed, merges: [], work: { base: after, conflicted: [] } });
  for (const [index, [key, state]] of Object.entries({ done: "merged", kept: "kept" }).entries()) {
    const [id, task] = [`bg_0000000${index}`, `bg_0000000${index}`];
    appendOldEvents(directories.data, id, [
      { type: "job.opened", format: 1, id, title: key, parent: { session: "s" }, directory: root },
      { type: "task.queued", task, title: key, agent: "general", prompt: key, provider: "p" },
      { type: "task.worktree", task, worktree: { key, state, files: [] } },
    ]);
  }
  return { ...scratchProject, worktree, doneWorktree: join(home, "trees", getTaskId("done")) };
}

test("unmerged work continues in its directory, which is converted to a private repository", async () => {
  const { root, directories, worktree } = createOldLayout();
  const head = execGit(root, "rev-parse", "HEAD");
  execGit(root, "commit", "--allow-empty", "-qm", "Later");
  const worktrees = new Worktrees(directories);
  await worktrees.ensureReady();
  expect(worktrees.isLost("kept")).toBe(false);
  expect((await worktrees.open("kept")).root).toBe(worktree);
  expect([execGit(worktree, "rev-parse", "HEAD"), execGit(worktree, "status", "-s")]).toEqual([
    head,
    " M a\n M b\n?? untracked\n",
  ]);
  expect(execGit(root, "worktree", "list").trim().split("\n")).toHaveLength(1);
  execGit(root, "gc", "-q", "--prune=now");
  writeFileTree(worktree, { "node_modules/dep/index.js": "changed" });
  expect(await mergeWithoutChecks(worktrees, "kept")).toMatchObject({
    merged: ["b"],
    leftBehind: [".env", "node_modules/"],
  });
  expect([readProjectFile(root, "b"), readProjectFile(root, "node_modules/dep/index.js")]).toEqual(["kept", "dep"]);
  expect((await worktrees.open("new", { isPooled: true })).root).not.toContain("/.");
});

test("undo snapshots are moved out of the user's repository, and can still be reverted", async () => {
  const { root, directories, doneWorktree } = createOldLayout();
  execGit(root, "update-ref", "refs/opun/0123456789abcdef/base", "HEAD");
  await releaseUnusedWorktrees(new Worktrees(directories));
  expect(execGit(root, "for-each-ref", "--format=%(refname)", "refs/opun")).toBe("refs/opun/0123456789abcdef/base\n");
  execGit(root, "gc", "-q", "--prune=now");
  const worktrees = new Worktrees(directories);
  await pruneChanges(worktrees, []);
  expect(await worktrees.revertMerges(["done"], "done")).toEqual(["a"]);
  expect(readProjectFile(root, "a")).toBe("a");
  // The task's session can be continued only in its original directory.
  expect((await worktrees.open("done")).root).toBe(doneWorktree);
});

test("unfinished work is named before all data is removed, also once it has no worktree", async () => {
  const { directories } = createOldLayout();
  await pruneChanges(new Worktrees(directories), []);
  expect(await listProjectData(directories)).toMatchObject([{ unmergedChanges: ["bg_00000001: b"] }]);
});

test("a deleted worktree counts as lost", async () => {
  const { directories, worktree } = createOldLayout();
  fs.rmSync(worktree, { recursive: true });
  const worktrees = new Worktrees(directories);
  await releaseUnusedWorktrees(worktrees);
  expect(worktrees.isLost("kept")).toBe(true);
});

test("a damaged state file stops the import, which keeps the old files and succeeds once that is deleted", async () => {
  const { directories } = createOldLayout();
  const worktrees = new Worktrees(directories);
  const getStateFile = (key) => join(worktrees.store.getPaths(key).directory, "state.json");
  fs.writeFileSync(getStateFile("done"), "");
  await expect(worktrees.ensureReady()).rejects.toThrow(getStateFile("done"));
  fs.rmSync(getStateFile("done"));
  expect((await worktrees.getChanges("kept")).files).toEqual(["b"]);
  expect(fs.existsSync(getStateFile("kept"))).toBe(false);
});

test("a live process's old lease prevents the import, and afterwards no old lease can be acquired", async () => {
  const { directories } = createScratchProject({ a: "a" });
  const worktrees = new Worktrees(directories);
  writeFileTree(directories.data, { "leases/0123/owner.1": CURRENT_PROCESS_IDENTITY });
  await expect(worktrees.ensureReady()).rejects.toThrow(`in process ${process.pid}`);
  writeFileTree(directories.data, { "leases/0123/owner.1": `${process.pid}0 0` });
  await worktrees.ensureReady();
  expect(fs.statSync(join(directories.data, "leases")).isFile()).toBe(true);
});

test("a project without old data gets the marker too", async () => {
  const { directories } = createScratchProject({ a: "a" });
  await new Worktrees(directories).ensureReady();
  expect(fs.statSync(join(directories.data, "leases")).isFile()).toBe(true);
});

test("a transaction with copies of the old files is rolled back, except in a file that was edited since", async () => {
  const { root, directories } = createScratchProject({ a: "new", b: "old", "added/c": "new", edited: "mine" });
  const paths = ["a", "b", "added/c", "deleted", "edited"];
  writeFileTree(join(directories.data, "worktrees"), {
    "tasks/0123/scratch/index": "",
    "transaction/plan": JSON.stringify({ root, paths, receipt: [] }),
    ...Object.fromEntries(["a", "b", "deleted", "edited"].map((path) => [`transaction/old/${path}`, "old"])),
    ...Object.fromEntries(["a", "b", "added/c", "edited"].map((path) => [`transaction/new/${path}`, "new"])),
  });
  await new Worktrees(directories).ensureReady();
  const files = fs.globSync("*", { cwd: root }).sort();
  expect(files.map((path) => `${path}=${readProjectFile(root, path)}`)).toEqual([
    "a=old",
    "b=old",
    "deleted=old",
    "edited=mine",
  ]);
});
