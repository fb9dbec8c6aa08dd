// Edge cases of checkouts and user actions that threaten a worktree's isolation or the integrity of its changes.
import { expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { Worktrees } from "../../../src/changes/worktrees";
import { getWorktreeVariables } from "../../../src/worktrees/environments/worktree-variables";
import { mergeWithoutChecks } from "../../support/merge";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../support/repository";
import { snapshotDirectory } from "../../support/worktree-pool";

const createScratchProject = useScratchProjects();
const getGitStatus = (root) => execGit(root, "status", "--porcelain");

function createProject(files, settings = {}) {
  const scratchProject = createScratchProject(files);
  const worktrees = new Worktrees(scratchProject.directories, () => settings);
  const openWorktree = async (key, options = {}) => (await worktrees.open(key, { isPooled: true, ...options })).root;
  const commitAll = () => {
    execGit(scratchProject.root, "add", "-A");
    execGit(scratchProject.root, "commit", "-qm", "More");
  };
  return { ...scratchProject, worktrees, openWorktree, commitAll };
}

function createProjectWithSymlinks() {
  const project = createProject({ "d/x": "x", a: "a" });
  writeFileTree(project.home, { outside: "outside" });
  fs.symlinkSync(join(project.root, "d"), join(project.root, "inner"));
  fs.symlinkSync("../../outside", join(project.root, "d/outer"));
  project.commitAll();
  return project;
}

test.each([undefined, "work"])(
  "tracked symlinks resolve, stay isolated and do not count as edits (branch: %p)",
  async (branch) => {
    const { root, worktrees, openWorktree } = createProjectWithSymlinks();
    const worktree = await openWorktree("t", { branch });
    expect([getGitStatus(worktree), readProjectFile(worktree, "d/outer")]).toEqual(["", "outside"]);
    writeFileTree(worktree, { "inner/x": "task" });
    expect(readProjectFile(root, "d/x")).toBe("x");
    expect(await worktrees.snapshotChanges("t")).toMatchObject({
      base: execGit(root, "rev-parse", "HEAD^{tree}").trim(),
    });
    for (const link of ["inner", "d/outer"]) fs.unlinkSync(join(worktree, link));
    expect((await mergeWithoutChecks(worktrees, "t", { branch })).merged).toEqual(["d/outer", "d/x", "inner"]);
  },
);

test("a merge candidate's symlinks never resolve into the checkout", async () => {
  const { root, worktrees, openWorktree } = createProjectWithSymlinks();
  const worktree = await openWorktree("t");
  writeFileTree(worktree, { a: "task" });
  fs.symlinkSync(join(root, "d"), join(root, "later"));
  const change = await worktrees.snapshotChanges("t");
  await worktrees.checkoutMergeCandidate(
    change,
    (await worktrees.land([change], {}, { shouldAccept: () => false })).tree,
  );
  expect(["inner", "later"].map((link) => fs.realpathSync(join(worktree, link)))).toEqual(
    Array(2).fill(join(worktree, "d")),
  );
  expect(readProjectFile(worktree, "d/outer")).toBe("outside");
  expect((await mergeWithoutChecks(worktrees, "t")).merged).toEqual(["a"]);
});

test("a worktree path in a file or symlink lands as the checkout path", async () => {
  const { root, worktrees, openWorktree } = createProject({ a: "a" });
  const worktree = await openWorktree("t");
  writeFileTree(worktree, { "deep/run.sh": `cd "${worktree}/deep"\n` });
  fs.chmodSync(join(worktree, "deep/run.sh"), 0o755);
  fs.symlinkSync(join(worktree, "a"), join(worktree, "link"));
  await mergeWithoutChecks(worktrees, "t");
  expect([readProjectFile(root, "deep/run.sh"), fs.readlinkSync(join(root, "link"))]).toEqual([
    `cd "${root}/deep"\n`,
    join(root, "a"),
  ]);
  expect(fs.statSync(join(root, "deep/run.sh")).mode & 0o100).toBe(0o100);
});

test("a virtual environment that git does not ignore is also rewritten to the worktree", async () => {
  const { root, worktrees, openWorktree } = createProject({ a: "a" });
  writeFileTree(root, { "env/pyvenv.cfg": "", "env/bin/activate": `VIRTUAL_ENV="${root}/env"` });
  const worktree = await openWorktree("t");
  expect(readProjectFile(worktree, "env/bin/activate")).toBe(`VIRTUAL_ENV="${worktree}/env"`);
  writeFileTree(worktree, { a: "task" });
  expect((await mergeWithoutChecks(worktrees, "t")).merged).toEqual(["a"]);
});

test("a file that only an uncommitted rule ignores stays out of a branch's history", async () => {
  const { root, worktrees, openWorktree } = createProject({ a: "a" });
  writeFileTree(root, { ".gitignore": "*.env", "local.env": "secret" });
  const worktree = await openWorktree("t", { branch: "work" });
  writeFileTree(worktree, { a: "task" });
  execGit(worktree, "add", "-A");
  execGit(worktree, "commit", "-qm", "Work");
  await mergeWithoutChecks(worktrees, "t", { branch: "work" });
  expect(execGit(root, "log", "--format=", "--name-only", "main..work")).toBe("a\n");
});

test("an in-place edit to an idle worktree does not reach the next task", async () => {
  const { worktrees, openWorktree } = createProject({ ".gitignore": "node_modules", "node_modules/x": "x", a: "a" });
  const worktree = await openWorktree("t");
  await worktrees.release("t");
  writeFileTree(worktree, { a: "stray", "node_modules/x": "stray" });
  expect([
    await openWorktree("next"),
    readProjectFile(worktree, "a"),
    readProjectFile(worktree, "node_modules/x"),
  ]).toEqual([worktree, "a", "x"]);
});

test("a task's branch is reported and saved after the task has run git gc", async () => {
  const { worktrees, openWorktree } = createProject({ a: "a" });
  const worktree = await openWorktree("t");
  execGit(worktree, "switch", "-qc", "idea");
  execGit(worktree, "commit", "--allow-empty", "-qm", "Idea");
  execGit(worktree, "gc", "-q");
  const { leftBehind, savedIn } = await mergeWithoutChecks(worktrees, "t");
  expect(leftBehind).toEqual([".git/refs/heads/idea"]);
  expect(execGit(worktree, "bundle", "list-heads", join(savedIn, "commits.bundle"))).toContain("refs/heads/idea");
});

test("work lands after the user has purged its base commit", async () => {
  const { root, worktrees, openWorktree, commitAll } = createProject({ a: "a" });
  writeFileTree(root, { secret: "s" });
  commitAll();
  writeFileTree(await openWorktree("t"), { a: "task" });
  execGit(root, "reset", "-q", "--hard", "HEAD~");
  execGit(root, "reflog", "expire", "--expire=now", "--all");
  execGit(root, "gc", "-q", "--prune=now");
  expect((await mergeWithoutChecks(worktrees, "t")).merged).toEqual(["a"]);
  expect(getGitStatus(root)).toBe(" M a\n");
});

test("on a detached HEAD, work lands after a new commit and is held after a switch to other history", async () => {
  const { root, worktrees, openWorktree, commitAll } = createProject({ a: "a" });
  execGit(root, "switch", "-q", "--detach");
  writeFileTree(await openWorktree("first"), { a: "first" });
  writeFileTree(root, { b: "b" });
  commitAll();
  expect((await mergeWithoutChecks(worktrees, "first")).merged).toEqual(["a"]);
  writeFileTree(await openWorktree("second"), { c: "c" });
  execGit(root, "switch", "-q", "--detach", "main");
  await expect(mergeWithoutChecks(worktrees, "second")).rejects.toThrow("left that line of history");
});

test("setup gets the caller's environment, with checkout paths mapped to the worktree", async () => {
  const { root, openWorktree } = createProject({ ".gitignore": "seen" }, { setup: 'echo "$PLACE" > seen' });
  const worktree = await openWorktree("t", {
    getEnvironment: () => ({ PATH: process.env.PATH, PLACE: `${root}/env` }),
  });
  expect(readProjectFile(worktree, "seen")).toBe(`${worktree}/env\n`);
});

test("packages that Bun installs in a subdirectory are not hard-linked to the user's packages", async () => {
  const manifest = JSON.stringify({ dependencies: { dep: "file:./dep.tgz" } });
  const { root, home, openWorktree, commitAll } = createProject({
    ".gitignore": "node_modules",
    "web/package.json": manifest,
  });
  writeFileTree(home, { "package/package.json": '{"name":"dep","version":"1.0.0"}', "package/index.js": "dep" });
  execFileSync("tar", ["czf", join(root, "web/dep.tgz"), "package"], { cwd: home });
  const installPackages = (directory, extraEnv = {}) =>
    execFileSync(process.execPath, ["install"], {
      cwd: join(directory, "web"),
      env: { HOME: home, ...extraEnv },
      stdio: "pipe",
    });
  installPackages(root);
  commitAll();
  const worktree = await openWorktree("t");
  const entriesBefore = snapshotDirectory(root);
  fs.rmSync(join(worktree, "web/node_modules"), { recursive: true });
  installPackages(worktree, getWorktreeVariables(worktree, {}));
  fs.appendFileSync(join(worktree, "web/node_modules/dep/index.js"), "wrecked");
  expect(snapshotDirectory(root)).toEqual(entriesBefore);
});

test.each([undefined, "work"])(
  "a file that a task stops tracking is never deleted or tracked again (branch: %p)",
  async (branch) => {
    const { root, worktrees, openWorktree } = createProject({ a: "a", ".env": "secret" });
    const worktree = await openWorktree("t", { branch });
    execGit(worktree, "rm", "-q", "--cached", ".env");
    writeFileTree(worktree, { ".gitignore": ".env" });
    const { leftBehind } = await mergeWithoutChecks(worktrees, "t", { branch });
    expect(readProjectFile(root, ".env")).toBe("secret");
    if (branch) expect(execGit(root, "ls-tree", "--name-only", branch)).toBe(".gitignore\na\n");
    else expect(leftBehind).toEqual([".env (its removal from git's index)"]);
  },
);

test("a directory that a task creates next to its worktree is not reused as a worktree", async () => {
  const { openWorktree } = createProject({ a: "a" });
  const siblingDirectory = join(await openWorktree("t"), "../beside");
  writeFileTree(siblingDirectory, { mine: "mine" });
  await openWorktree("other");
  expect(readProjectFile(siblingDirectory, "mine")).toBe("mine");
});

test("an edit to a file with the shared worktree's path merges there, and lands with the checkout's path", async () => {
  const { root, worktrees, openWorktree } = createProject({ a: "a" });
  const sharedWorktree = await openWorktree("shared");
  writeFileTree(sharedWorktree, { where: `${sharedWorktree}\n` });
  fs.appendFileSync(join(await openWorktree("t", { sourceKey: "shared" }), "where"), "more\n");
  expect((await mergeWithoutChecks(worktrees, "t", { into: "shared" })).merged).toEqual(["where"]);
  await mergeWithoutChecks(worktrees, "shared");
  expect(readProjectFile(root, "where")).toBe(`${root}\nmore\n`);
});
