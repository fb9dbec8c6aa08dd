import { expect, test } from "bun:test";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { join } from "node:path";
import { releaseUnusedWorktrees } from "../../../src/changes/maintenance";
import { Worktrees } from "../../../src/changes/worktrees";
import { resolveAppDirectories } from "../../../src/config/directories";
import { mergeWithoutChecks } from "../../support/merge";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../support/repository";

const createScratchProject = useScratchProjects();
const createLines = (changes = {}) =>
  Array.from({ length: 20 }, (_, i) => `${changes[i + 1] ?? `line ${i + 1}`}\n`).join("");
const pathExists = (root, path) => fs.existsSync(join(root, path));

function createProject(files, kind) {
  const scratchProject = createScratchProject(files, kind);
  const worktrees = new Worktrees(scratchProject.directories);
  const openTask = async (key, changes = {}, options = {}) => {
    const { directory } = await worktrees.open(key, options);
    writeFileTree(directory, changes);
    return directory;
  };
  return { ...scratchProject, worktrees, openTask };
}

async function mergeInSubprocess(directories, keys, crashAtWrite = 0, extraEnv = {}) {
  const args = [join(import.meta.dir, "../../support/merge-process.ts"), JSON.stringify(directories), ...keys];
  const env = { PATH: process.env.PATH, CRASH_AT: `${crashAtWrite}`, ...extraEnv };
  const [code] = await once(spawn(process.execPath, args, { env, stdio: "inherit" }), "exit");
  return code;
}

test("starts from the user's files and does not touch their index, branch, stash or hooks", async () => {
  const { root, home, worktrees, openTask } = createProject({ a: createLines(), staged: "0", gone: "0" });
  writeFileTree(root, { staged: "stashed" });
  execGit(root, "stash");
  writeFileTree(root, { staged: "1" });
  execGit(root, "add", "staged");
  writeFileTree(root, { staged: "2", a: createLines({ 1: "user" }), untracked: "u" });
  fs.rmSync(join(root, "gone"));
  for (const hook of ["post-checkout", "reference-transaction", "post-index-change"]) {
    fs.writeFileSync(join(root, ".git/hooks", hook), `#!/bin/sh\ntouch ${home}/hooked\n`, { mode: 0o755 });
  }
  const readGitState = () => [
    readProjectFile(root, ".git/index"),
    readProjectFile(root, ".git/HEAD"),
    execGit(root, "rev-parse", "main", "stash"),
  ];
  const stateBefore = readGitState();
  const directory = await openTask("t", { a: createLines({ 1: "user", 10: "task" }) });
  expect([
    readProjectFile(directory, "staged"),
    readProjectFile(directory, "untracked"),
    pathExists(directory, "gone"),
  ]).toEqual(["2", "u", false]);
  expect((await worktrees.getChanges("t")).patch).toContain("+task");
  writeFileTree(root, { a: createLines({ 1: "user", 20: "later" }) });
  const result = await mergeWithoutChecks(worktrees, "t");
  expect(result.merged).toEqual(["a"]);
  expect(result.patch).toContain("+task");
  expect(await mergeWithoutChecks(worktrees, "t")).toEqual(result);
  expect(readProjectFile(root, "a")).toBe(createLines({ 1: "user", 10: "task", 20: "later" }));
  expect(readGitState()).toEqual(stateBefore);
  expect([pathExists(home, "hooked"), worktrees.findKeyByDirectory(directory)]).toEqual([false, undefined]);
  expect(execGit(root, "worktree", "list").trim().split("\n")).toHaveLength(1);
});

test("merges and reverts every kind of change, after a gc too", async () => {
  const { root, worktrees, openTask } = createProject({
    old: createLines(),
    run: "x",
    "dir/f": "f",
    file: "f",
    secret: "s",
    bin: "\0a",
  });
  fs.chmodSync(join(root, "secret"), 0o600);
  const unusualNames = ["-n", 'q"\n\t*é', ":(top)x", "constructor"];
  const directory = await openTask("t", {
    bin: "\0b",
    secret: "t",
    ...Object.fromEntries(unusualNames.map((name) => [name, name])),
  });
  execGit(directory, "mv", "old", "new");
  execGit(directory, "commit", "-qm", "Rename");
  fs.chmodSync(join(directory, "run"), 0o755);
  fs.rmSync(join(directory, "dir"), { recursive: true });
  fs.symlinkSync("file", join(directory, "dir"));
  fs.rmSync(join(directory, "file"));
  writeFileTree(directory, { "file/f": "f" });
  const getLatin1Path = (directory) => Buffer.concat([Buffer.from(`${directory}/`), Buffer.from([0xe9])]);
  if (process.platform === "linux") fs.writeFileSync(getLatin1Path(directory), "x");
  writeFileTree(root, { old: createLines({ 3: "user" }) });
  await mergeWithoutChecks(worktrees, "t");
  expect(unusualNames.map((name) => readProjectFile(root, name))).toEqual(unusualNames);
  expect([readProjectFile(root, "new"), pathExists(root, "old"), readProjectFile(root, "bin")]).toEqual([
    createLines({ 3: "user" }),
    false,
    "\0b",
  ]);
  expect([fs.readlinkSync(join(root, "dir")), readProjectFile(root, "file/f")]).toEqual(["file", "f"]);
  expect(fs.statSync(join(root, "run")).mode & 0o100).toBe(0o100);
  expect(fs.statSync(join(root, "secret")).mode & 0o777).toBe(0o600);
  expect(fs.existsSync(getLatin1Path(root))).toBe(process.platform === "linux");
  execGit(root, "gc", "-q", "--prune=now");
  await worktrees.revertMerges(["t"], "t");
  expect(execGit(root, "status", "--porcelain")).toBe(" M old\n");
  expect(readProjectFile(root, "old")).toBe(createLines({ 3: "user" }));
});

test.each(["true", "input", "false"])("keeps each file's line endings with autocrlf=%s", async (setting) => {
  const toCrlf = (text) => text.replaceAll("\n", "\r\n");
  const { root, worktrees, openTask } = createProject({ unix: createLines(), windows: toCrlf(createLines()) }, "empty");
  execGit(root, "config", "core.autocrlf", setting);
  execGit(root, "add", "-A");
  const directory = await openTask("t");
  for (const name of ["unix", "windows"])
    writeFileTree(directory, { [name]: readProjectFile(directory, name).replace("line 5", "task") });
  writeFileTree(root, { windows: toCrlf(createLines({ 15: "user" })) });
  await mergeWithoutChecks(worktrees, "t");
  expect(readProjectFile(root, "unix")).toBe(createLines({ 5: "task" }));
  expect(readProjectFile(root, "windows")).toBe(toCrlf(createLines({ 5: "task", 15: "user" })));
});

test("copies ignored dependencies and config, and neither merges them nor modifies the originals", async () => {
  const { root, worktrees, openTask } = createProject({
    ".gitignore": "node_modules/\n.env\n*.local\n.venv/\nout/\n",
    ".env": "KEY=1",
    "only/a.local": "a",
    ".venv/lib/x.py": "x",
    ".opencode/.gitignore": "*",
    ".opencode/opencode.json": "{}",
    "node_modules/dep/index.js": "module.exports = 'dep'",
    "packages/own/node_modules/inner/index.js": "module.exports = 'inner'",
    "packages/own/index.js": "module.exports = 'old'",
  });
  fs.mkdirSync(join(root, "node_modules/@me"));
  fs.symlinkSync("../../packages/own", join(root, "node_modules/@me/own"));
  const directory = await openTask("t", { "packages/own/index.js": "module.exports = require('inner')" });
  const script = "require('dep') + require('@me/own')";
  expect(execFileSync("node", ["-p", script], { cwd: directory, encoding: "utf8" })).toBe("depinner\n");
  const copiedPaths = [".env", "only/a.local", ".venv/lib/x.py", ".opencode/opencode.json"];
  expect(copiedPaths.map((path) => readProjectFile(directory, path))).toEqual(["KEY=1", "a", "x", "{}"]);
  writeFileTree(directory, { ".env": "KEY=2", ".gitignore": "out/\n", "only/new": "n", "out/report": "r" });
  execGit(directory, "add", "-A");
  const { merged, savedIn: saveDirectory } = await mergeWithoutChecks(worktrees, "t");
  expect(merged).toEqual([".gitignore", "only/new", "packages/own/index.js"]);
  expect(fs.readdirSync(saveDirectory, { recursive: true }).sort()).toEqual([".env", "out", "out/report"]);
  expect(copiedPaths.map((path) => readProjectFile(root, path))).toEqual(["KEY=1", "a", "x", "{}"]);
  expect(readProjectFile(root, "node_modules/dep/index.js")).toContain("dep");
});

test("a conflict changes nothing, reports its location, and merges once it is resolved", async () => {
  const { root, worktrees, openTask } = createProject({ a: createLines(), b: "b" });
  const directory = await openTask("t", { a: createLines({ 5: "task" }), b: "task" });
  writeFileTree(root, { a: createLines({ 5: "user" }) });
  const { conflict } = await mergeWithoutChecks(worktrees, "t");
  expect(conflict.locations).toEqual([{ file: "a", lines: [[5, 9]] }]);
  expect(conflict.message).toContain("a (lines 5-9)");
  expect([readProjectFile(root, "a"), readProjectFile(root, "b")]).toEqual([createLines({ 5: "user" }), "b"]);
  expect(readProjectFile(directory, "a")).toMatch(/task\n=======\nuser/);
  expect(fs.readFileSync(conflict.patchPath, "utf8")).toContain("+task");
  expect(await mergeWithoutChecks(worktrees, "t")).toEqual({ conflict });
  await worktrees.release("t");
  expect((await mergeWithoutChecks(worktrees, "t")).conflict.locations).toEqual(conflict.locations);
  expect(await openTask("t", { a: createLines({ 5: "both" }) })).toBe(directory);
  expect((await mergeWithoutChecks(worktrees, "t")).merged).toEqual(["a", "b"]);
  expect(readProjectFile(root, "a")).toBe(createLines({ 5: "both" }));
});

test("a retried merge never picks a side of a conflict in a binary or deleted file", async () => {
  const { root, worktrees, openTask } = createProject({ bin: "\0", doomed: createLines() });
  const directory = await openTask("t", { bin: "\0task", doomed: createLines({ 1: "task" }) });
  writeFileTree(root, { bin: "\0user" });
  fs.rmSync(join(root, "doomed"));
  await mergeWithoutChecks(worktrees, "t");
  expect((await mergeWithoutChecks(worktrees, "t")).conflict.locations.map((location) => location.file)).toEqual([
    "bin",
    "doomed",
  ]);
  expect([readProjectFile(root, "bin"), readProjectFile(directory, "bin")]).toEqual(["\0user", "\0task"]);
  fs.rmSync(join(directory, "OPUN-CONFLICTS.txt"));
  expect((await mergeWithoutChecks(worktrees, "t")).merged).toEqual(["bin", "doomed"]);
});

test("never overwrites edits that git does not show", async () => {
  const { root, worktrees, openTask } = createProject({
    a: createLines(),
    b: createLines(),
    "dir/f": "f",
    ".gitignore": "*.log",
  });
  execGit(root, "update-index", "--assume-unchanged", "a");
  execGit(root, "update-index", "--skip-worktree", "b");
  const directory = await openTask("t", {
    a: createLines({ 1: "task" }),
    b: createLines({ 1: "task" }),
    "x.log": "task",
  });
  execGit(directory, "add", "-f", "x.log");
  fs.rmSync(join(directory, "dir"), { recursive: true });
  writeFileTree(directory, { dir: "now a file" });
  writeFileTree(root, {
    a: createLines({ 9: "user" }),
    b: createLines({ 9: "user" }),
    "x.log": "user",
    "dir/y.log": "user",
  });
  await expect(mergeWithoutChecks(worktrees, "t")).rejects.toThrow("dir/y.log blocks a path that the merge creates");
  fs.rmSync(join(root, "dir/y.log"));
  fs.mkdirSync(join(root, "dir/only/folders"), { recursive: true });
  await expect(mergeWithoutChecks(worktrees, "t")).rejects.toThrow("x.log blocks a path that the merge creates");
  expect([readProjectFile(root, "a"), readProjectFile(root, "dir/f")]).toEqual([createLines({ 9: "user" }), "f"]);
  fs.rmSync(join(root, "x.log"));
  await mergeWithoutChecks(worktrees, "t");
  expect(readProjectFile(root, "dir")).toBe("now a file");
  for (const name of ["a", "b"]) expect(readProjectFile(root, name)).toBe(createLines({ 1: "task", 9: "user" }));
});

test("a file that the task stops tracking is not deleted", async () => {
  const { root, worktrees, openTask } = createProject({ local: "mine" });
  execGit(await openTask("t", { ".gitignore": "local" }), "rm", "--cached", "local");
  expect((await mergeWithoutChecks(worktrees, "t")).merged).toEqual([".gitignore"]);
  expect(readProjectFile(root, "local")).toBe("mine");
});

test("revert undoes one task, continued or not, or reports the overlapping lines", async () => {
  const { root, worktrees, openTask } = createProject({ a: createLines() });
  const edits = {};
  for (const [key, line] of Object.entries({ one: 1, two: 7, "one ": 13 })) {
    edits[line] = key.trim();
    await openTask(key.trim(), { a: createLines(edits) });
    await mergeWithoutChecks(worktrees, key.trim());
  }
  writeFileTree(root, { a: createLines({ ...edits, 7: "user" }) });
  await expect(worktrees.revertMerges(["two"], "two")).rejects.toThrow("a (lines 7-11)");
  expect(await worktrees.revertMerges(["one"], "one")).toEqual(["a"]);
  expect(readProjectFile(root, "a")).toBe(createLines({ 7: "user" }));
  await expect(worktrees.revertMerges(["one"], "one")).rejects.toThrow("no merged changes");
});

test("a merge that is killed at any write can be repeated and reverted", async () => {
  const { root, directories, worktrees, openTask } = createProject({ a: createLines(), b: "b", gone: "g" });
  let crashAtWrite = 0;
  for (let code = null; code === null;) {
    const key = `t${++crashAtWrite}`;
    fs.rmSync(join(await openTask(key, { a: createLines({ 1: "task" }), b: "task", "new/c": "c" }), "gone"));
    writeFileTree(root, { a: createLines({ 9: key }) });
    code = await mergeInSubprocess(directories, [key], crashAtWrite);
    expect((await mergeWithoutChecks(worktrees, key)).merged).toEqual(["a", "b", "gone", "new/c"]);
    expect(readProjectFile(root, "a")).toBe(createLines({ 1: "task", 9: key }));
    await worktrees.revertMerges([key], key);
    expect(execGit(root, "status", "--porcelain")).toBe(" M a\n");
    writeFileTree(root, { a: createLines() });
  }
  expect(crashAtWrite).toBeGreaterThan(6);
});

test("a commit to a branch that is killed at any write is made exactly once", async () => {
  const { root, directories, worktrees, openTask } = createProject({ a: "a" });
  let crashAtWrite = 0;
  for (let code = null; code === null;) {
    const branch = `t${++crashAtWrite}`;
    await openTask(branch, { a: "task" }, { branch });
    code = await mergeInSubprocess(directories, [branch], crashAtWrite, { BRANCH: branch });
    expect((await mergeWithoutChecks(worktrees, branch, { branch })).merged).toEqual(["a"]);
    expect([execGit(root, "rev-list", "--count", `main..${branch}`), execGit(root, "show", `${branch}:a`)]).toEqual([
      "1\n",
      "task",
    ]);
  }
  expect(crashAtWrite).toBeGreaterThan(2);
});

test("two processes merge into one file without losing an edit", async () => {
  const { root, directories, openTask } = createProject({ a: createLines() });
  const keys = ["1", "4", "7", "10", "13", "16"];
  await Promise.all(keys.map((key) => openTask(key, { a: createLines({ [key]: key }) }, { isPooled: true })));
  const halves = [keys.slice(0, 3), keys.slice(3)];
  expect(await Promise.all(halves.map((half) => mergeInSubprocess(directories, half)))).toEqual([0, 0]);
  expect(readProjectFile(root, "a")).toBe(createLines(Object.fromEntries(keys.map((key) => [key, key]))));
});

test("a pooled worktree is reused with nothing left of its last task", async () => {
  const { root, worktrees, openTask } = createProject({ a: "a", ".gitignore": "*.log" });
  const first = await openTask("one", { b: "b", "x.log": "x" }, { isPooled: true });
  execGit(first, "switch", "-c", "side");
  await mergeWithoutChecks(worktrees, "one");
  fs.rmSync(join(root, "b"));
  expect(await openTask("two", {}, { isPooled: true })).toBe(first);
  expect(fs.readdirSync(first).sort()).toEqual([".git", ".gitignore", "a"]);
  expect([execGit(root, "branch", "--list", "side"), execGit(first, "branch", "--list", "side")]).toEqual(["", ""]);
  await expect(worktrees.open("one")).rejects.toThrow("in use by two");
});

test("releaseUnusedWorktrees keeps live tasks and unmerged work, which can be reopened", async () => {
  const { root, directories, openTask } = createProject({ a: "a" });
  const [live, idle, busy] = [await openTask("live"), await openTask("idle"), await openTask("busy", { a: "work" })];
  execGit(busy, "commit", "-qam", "Work");
  execGit(root, "gc", "-q", "--prune=now");
  const reopenedWorktrees = new Worktrees(directories);
  expect(await reopenedWorktrees.withLeases(["live"], () => releaseUnusedWorktrees(reopenedWorktrees))).toEqual([
    { key: "busy", directory: busy },
  ]);
  expect([live, idle].map((path) => reopenedWorktrees.findKeyByDirectory(path))).toEqual(["live", undefined]);
  expect(readProjectFile((await reopenedWorktrees.open("busy")).directory, "a")).toBe("work");
});

test("works from a subdirectory of a linked worktree that contains a submodule and the data directory", async () => {
  const { root, home } = createProject({ "sub/a": "a" });
  const linkedWorktree = join(home, "linked");
  execGit(root, "worktree", "add", linkedWorktree);
  execGit(linkedWorktree, "-c", "protocol.file.allow=always", "submodule", "add", root, "module");
  execGit(linkedWorktree, "init", "-q", "nested");
  const worktrees = new Worktrees(
    resolveAppDirectories(join(linkedWorktree, "sub"), { HOME: linkedWorktree, USERPROFILE: linkedWorktree }),
  );
  for (const key of ["one", "two"]) {
    const { directory } = await worktrees.open(key, { isPooled: true });
    expect(readProjectFile(directory, "../module/sub/a")).toBe("a");
    writeFileTree(directory, { a: key });
    expect(await mergeWithoutChecks(worktrees, key)).toMatchObject({ merged: ["sub/a"], leftBehind: [] });
  }
  await releaseUnusedWorktrees(worktrees);
  expect([
    readProjectFile(linkedWorktree, "sub/a"),
    readProjectFile(root, "sub/a"),
    readProjectFile(linkedWorktree, "module/sub/a"),
  ]).toEqual(["two", "a", "a"]);
});

test("works in an empty repository, and throws outside a git repository", async () => {
  const { root, worktrees, openTask } = createProject({}, "empty");
  await openTask("t", { a: "a" });
  await mergeWithoutChecks(worktrees, "t");
  expect([readProjectFile(root, "a"), pathExists(root, ".git/index")]).toEqual(["a", false]);
  const nonGitWorktrees = createProject({}, "plain").worktrees;
  await expect(nonGitWorktrees.open("t")).rejects.toThrow("git init");
  expect(await releaseUnusedWorktrees(nonGitWorktrees)).toEqual([]);
});

test("works in a sparse checkout and in the middle of the user's own merge", async () => {
  const { root, worktrees, openTask } = createProject({ "in/a": "a", "out/b": createLines(), c: "c" });
  execGit(root, "switch", "-c", "side");
  writeFileTree(root, { c: "side" });
  execGit(root, "commit", "-qam", "Side");
  execGit(root, "switch", "main");
  writeFileTree(root, { c: "main" });
  execGit(root, "commit", "-qam", "Main");
  execGit(root, "sparse-checkout", "set", "in");
  expect(() => execGit(root, "merge", "side")).toThrow();
  const directory = await openTask("t", { "in/a": "task" });
  expect(pathExists(directory, "out/b")).toBe(false);
  expect((await mergeWithoutChecks(worktrees, "t")).merged).toEqual(["in/a"]);
  expect(execGit(root, "status", "--porcelain")).toBe("UU c\n M in/a\n");
});
