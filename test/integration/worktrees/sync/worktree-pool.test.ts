import { expect, test } from "bun:test";
import * as fs from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { resolveAppDirectories } from "../../../../src/config/directories";
import { getWorktreesDirectory } from "../../../../src/config/worktrees-directory";
import { getMetadataPaths } from "../../../../src/worktrees/filesystem/worktree-metadata";
import { decodeProxyTarget } from "../../../../src/worktrees/rewriting/proxy-symlinks";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";
import { applyChange, createPoolFixture, snapshotDirectory } from "../../../support/worktree-pool";

const createScratchProject = useScratchProjects();
const pathExists = (root, path) => fs.existsSync(join(root, path));
const listFileEntries = (root) => snapshotDirectory(root, (name) => name === ".git");
const getGitStatus = (root) => execGit(root, "status", "--porcelain");

function createProject(content, settings = {}, kind = "committed") {
  const scratchProject = createScratchProject(content, kind);
  return { ...scratchProject, ...createPoolFixture(scratchProject, settings) };
}

test("git reports the same state in a worktree as in the checkout, and cannot modify the user's repository", async () => {
  const { root, open, store } = createProject({ a: "a", staged: "0", gone: "0", hidden: "0" });
  writeFileTree(root, { staged: "stashed" });
  execGit(root, "stash");
  execGit(root, "tag", "v1");
  execGit(root, "config", "my.odd key.name", 'a "b" \\ #c\nd');
  writeFileTree(root, { staged: "1", added: "n" });
  execGit(root, "add", "staged", "added");
  execGit(root, "update-index", "--assume-unchanged", "hidden");
  writeFileTree(root, { staged: "2", untracked: "u", hidden: "1" });
  fs.rmSync(join(root, "gone"));
  const entriesBefore = snapshotDirectory(root);
  const task = await open();
  expect(task.base).toBe((await store.takeSnapshot(root)).tree);
  for (const gitArgs of [
    ["status", "--porcelain"],
    ["rev-parse", "HEAD", "main"],
    ["describe", "--tags"],
    ["diff", "HEAD"],
  ]) {
    expect(execGit(task.root, ...gitArgs)).toBe(execGit(root, ...gitArgs));
  }
  expect(execGit(task.root, "config", "my.odd key.name")).toBe('a "b" \\ #c\nd\n');
  execGit(task.root, "stash", "--include-untracked");
  execGit(task.root, "stash", "clear");
  execGit(task.root, "branch", "-D", "main");
  execGit(task.root, "tag", "-d", "v1");
  execGit(task.root, "config", "user.name", "Other");
  execGit(task.root, "commit", "--amend", "-qm", "Other");
  execGit(task.root, "gc", "-q", "--prune=now");
  writeFileTree(task.root, { ".git/hooks/pre-commit": "exit 1" });
  await task.close();
  expect(snapshotDirectory(root)).toEqual(entriesBefore);
  const next = await open();
  expect([getGitStatus(next.root), execGit(next.root, "tag"), pathExists(next.root, ".git/hooks/pre-commit")]).toEqual([
    getGitStatus(root),
    "v1\n",
    false,
  ]);
});

test("a merge in progress in the checkout is also in progress in the worktree", async () => {
  const { root, open } = createProject({ a: "0" });
  for (const branch of ["other", "main"]) {
    execGit(root, "switch", "-q", ...(branch === "other" ? ["-c"] : []), branch);
    writeFileTree(root, { a: branch });
    execGit(root, "commit", "-qam", branch);
  }
  expect(() => execGit(root, "merge", "other")).toThrow();
  const task = await open();
  expect([getGitStatus(task.root), execGit(task.root, "show", "MERGE_HEAD:a")]).toEqual(["UU a\n", "other"]);
  await task.close();
  expect(pathExists((await open({ commit: "HEAD" })).root, ".git/MERGE_HEAD")).toBe(false);
});

test("a task's changes are detected without its .git, and whether or not it commits", async () => {
  const { open } = createProject({ a: "a", b: "b", ".gitignore": "*.log" });
  const task = await open();
  writeFileTree(task.root, { a: "committed", "forced.log": "f", "plain.log": "p" });
  execGit(task.root, "add", "-f", "a", "forced.log");
  execGit(task.root, "commit", "-qm", "Work");
  expect(await task.changes()).toEqual(["a", "forced.log"]);
  fs.rmSync(join(task.root, ".git"), { recursive: true });
  fs.rmSync(join(task.root, "b"));
  expect(await task.changes()).toEqual(["a", "b"]);
});

test("a reused worktree equals the checkout, whatever changed in either since its last use", async () => {
  const path = fc.constantFrom("a", "a/b", "c", "c/d/e", "node_modules/x", "node_modules/x/y", "é", "__proto__");
  const change = fc.record({ path, act: fc.constantFrom("write", "remove", "link", "chmod"), text: fc.nat(9) });
  const round = fc.record({ userChanges: fc.array(change), taskChanges: fc.array(change), isClosed: fc.boolean() });
  const { root, home, open, pool } = createProject({ ".gitignore": "node_modules", a: "a", "c/d/e": "e" });
  writeFileTree(home, { "outside/b": "b", "outside/y": "y", "outside/d/e": "e" });
  const outsideEntries = snapshotDirectory(join(home, "outside"));
  const applyGeneratedChange = (directory, generatedChange) =>
    applyChange(directory, generatedChange, join(home, "outside"));
  for (const { userChanges, taskChanges, isClosed } of await fc.sample(round, { seed: 7, numRuns: 25 })) {
    for (const generatedChange of userChanges) applyGeneratedChange(root, generatedChange);
    if (isClosed) execGit(root, "add", "-A");
    const task = await open();
    expect(listFileEntries(task.root).map((line) => line.replace(/(?<= -> ).*/, decodeProxyTarget))).toEqual(
      listFileEntries(root),
    );
    expect(getGitStatus(task.root)).toBe(getGitStatus(root));
    expect(await task.changes()).toEqual([]);
    for (const generatedChange of taskChanges) applyGeneratedChange(task.root, generatedChange);
    if (isClosed) await task.close();
    else pool.release("pool-1");
  }
  expect(snapshotDirectory(join(home, "outside"))).toEqual(outsideEntries);
});

test("only changed files are recopied, build output is removed, and a restored source file has a newer mtime", async () => {
  const { root, open } = createProject({
    "a.c": "a",
    ".gitignore": "node_modules\ntarget\n*.log",
    "node_modules/x": "x",
  });
  const first = await open();
  const getDependencyCtime = () => fs.statSync(join(first.root, "node_modules/x")).ctimeMs;
  await first.close();
  const task = await open();
  const ctimeBefore = getDependencyCtime();
  writeFileTree(task.root, { "a.c": "task", "target/a.o": "o", "run.log": "l", "build/unignored": "u" });
  const buildTimeMs = Date.now() - 1000;
  fs.utimesSync(join(root, "a.c"), 1000, 1000);
  expect(await task.close()).toEqual(["run.log", "target/a.o"]);
  const next = await open();
  expect(fs.readdirSync(next.root).sort()).toEqual([".git", ".gitignore", "a.c", "node_modules"]);
  expect(getDependencyCtime()).toBe(ctimeBefore);
  const getMtime = (path) => fs.statSync(join(next.root, path)).mtimeMs;
  expect(getMtime("a.c")).toBeGreaterThan(buildTimeMs);
  expect(await next.close()).toEqual([]);
});

test("checkout paths in symlinks and generated files are rewritten to the worktree, also after a rename", async () => {
  const { root, home, open } = createProject({ ".gitignore": "node_modules\n.env\nbuild\nsecret", "src/a": "a" });
  writeFileTree(home, { "beside/b": "b", secret: "s", "packages/p/index.js": "p" });
  writeFileTree(root, { ".env": `DB=${root}/db\nOTHER=${root}-2/db`, "build/CMakeCache.txt": `-I${root}/src` });
  fs.symlinkSync(join(root, "src"), join(root, "absolute"));
  fs.symlinkSync("../beside", join(root, "beside"));
  fs.symlinkSync("../secret", join(root, "secret"));
  fs.symlinkSync(join(home, "packages"), join(root, "node_modules"));
  for (const name of ["first", "second"]) {
    const task = await open({}, name);
    expect(readProjectFile(task.root, ".env")).toBe(`DB=${task.root}/db\nOTHER=${root}-2/db`);
    expect([readProjectFile(task.root, "build/CMakeCache.txt"), readProjectFile(task.root, "beside/b")]).toEqual([
      `-I${task.root}/src`,
      "b",
    ]);
    writeFileTree(task.root, { "absolute/a": "task", secret: "task", "node_modules/p/index.js": "task" });
    expect(await task.changes()).toEqual(["src/a"]);
    expect(await task.close()).toEqual(["node_modules/", "secret"]);
  }
  expect([
    readProjectFile(root, "src/a"),
    readProjectFile(home, "secret"),
    readProjectFile(home, "packages/p/index.js"),
  ]).toEqual(["a", "s", "p"]);
});

test("changes that are excluded from the merge are listed and saved, also when repeated after a crash", async () => {
  const { home, open } = createProject({ ".gitignore": ".env\nold\ndist\n__pycache__", ".env": "A=1", old: "o" });
  const task = await open();
  writeFileTree(task.root, { ".env": "A=2", "dist/model.bin": "m", "__pycache__/a.pyc": "c", merged: "m" });
  fs.rmSync(join(task.root, "old"));
  const saveDirectory = join(home, "saved");
  expect(await task.close(saveDirectory)).toEqual([".env", "dist/model.bin", "old"]);
  expect(await task.close(saveDirectory)).toEqual([".env", "dist/model.bin", "old"]);
  expect([readProjectFile(saveDirectory, ".env"), readProjectFile(saveDirectory, "dist/model.bin")]).toEqual([
    "A=2",
    "m",
  ]);
});

test("commits on a task's own branch and files in an uninitialized submodule are listed as excluded", async () => {
  const { root, home, open } = createProject({ a: "a" });
  execGit(root, "update-index", "--add", "--cacheinfo", `160000,${execGit(root, "rev-parse", "HEAD").trim()},lib`);
  fs.mkdirSync(join(root, "lib"));
  const task = await open();
  execGit(task.root, "switch", "-qc", "fix/it");
  writeFileTree(task.root, { a: "fixed" });
  execGit(task.root, "commit", "-qam", "Fix");
  writeFileTree(task.root, { "lib/x": "x" });
  expect(await task.close(join(home, "saved"))).toEqual([".git/refs/heads/fix/it", "lib/x"]);
  execGit(root, "fetch", "-q", "--no-recurse-submodules", join(home, "saved/commits.bundle"), "fix/it:fix/it");
  expect(execGit(root, "show", "fix/it:a")).toBe("fixed");
});

test("paths in build output are rewritten when a worktree is reused under another directory name", async () => {
  const { root, open } = createProject({ ".gitignore": "build" });
  writeFileTree(root, { "build/CMakeCache.txt": `HOME=${root}` });
  fs.symlinkSync(join(root, "build/CMakeCache.txt"), join(root, "build/link"));
  const first = await open({}, "first");
  await first.close();
  const second = await open({}, "second");
  expect([readProjectFile(second.root, "build/link"), await second.close()]).toEqual([`HOME=${second.root}`, []]);
});

test("a worktree can start from a commit alone, or from another worktree", async () => {
  const { root, open } = createProject({ a: "a", ".gitignore": "node_modules", "node_modules/x": "x" });
  writeFileTree(root, { a: "edited", untracked: "u", staged: "s" });
  execGit(root, "add", "staged");
  const outer = await open({ commit: "HEAD" });
  expect([getGitStatus(outer.root), readProjectFile(outer.root, "node_modules/x")]).toEqual(["", "x"]);
  expect(outer.base).toBe(execGit(root, "rev-parse", "HEAD^{tree}").trim());
  writeFileTree(outer.root, { b: "b", "node_modules/x": "outer" });
  execGit(outer.root, "add", "b");
  const inner = await open({ source: outer.root }, "pool-2");
  expect(listFileEntries(inner.root)).toEqual(listFileEntries(outer.root));
  expect([inner.base, inner.head]).toEqual([await outer.tree(), outer.head]);
  await outer.close();
  expect(listFileEntries((await open()).root)).toEqual(listFileEntries(root));
});

test("setup replaces the copying of dependencies, and shared paths are symlinks", async () => {
  const settings = { setup: "mkdir -p node_modules; echo run >> node_modules/log", share: ["./data/"] };
  const content = { ".gitignore": "node_modules/\ndata/", "node_modules/x": "x", "data/big": "b", a: "a" };
  const { root, open } = createProject(content, settings);
  expect(await (await open()).close()).toEqual([]);
  const task = await open();
  expect([readProjectFile(task.root, "node_modules/log"), pathExists(task.root, "node_modules/x")]).toEqual([
    "run\nrun\n",
    false,
  ]);
  expect([fs.realpathSync(join(task.root, "data")), getGitStatus(task.root)]).toEqual([join(root, "data"), ""]);
  expect(await task.changes()).toEqual([]);
  settings.setup = "echo no such package >&2; exit 3";
  await expect(open()).rejects.toThrow("exited with code 3:\nno such package");
  settings.share = ["a"];
  await expect(open()).rejects.toThrow("cannot cover a, which git tracks");
  expect(readProjectFile(root, "data/big")).toBe("b");
});

test("an ignored file over the size limit is omitted and reported", async () => {
  const { root, open } = createProject({ ".gitignore": "*.img" });
  writeFileTree(root, { "disk.img": "" });
  fs.truncateSync(join(root, "disk.img"), 2 * 1024 ** 3);
  const task = await open();
  expect([task.omitted, pathExists(task.root, "disk.img")]).toEqual([["disk.img"], false]);
});

test.skipIf(!process.getuid?.())(
  "unreadable paths are omitted, and paths that a task makes unreadable are replaced",
  async () => {
    const { root, open } = createProject({ ".gitignore": "db\nnode_modules", "db/f": "f", "node_modules/x/f": "f" });
    fs.chmodSync(join(root, "db"), 0);
    const task = await open().finally(() => fs.chmodSync(join(root, "db"), 0o755));
    expect(task.omitted).toEqual(["db"]);
    writeFileTree(task.root, { "node_modules/x/f": "task" });
    fs.chmodSync(join(task.root, "node_modules/x"), 0);
    await task.close();
    expect(readProjectFile((await open()).root, "node_modules/x/f")).toBe("f");
  },
);

test("idle worktrees are bounded in number and age, and one in use is never removed", async () => {
  const { open, pool } = createProject({ a: "a" });
  const tasks = [];
  for (let number = 1; number <= 11; number++) tasks.push(await open({}, `pool-${number}`));
  for (const task of tasks.slice(1)) await task.close();
  expect(pool.evictIdle()).toHaveLength(2);
  fs.utimesSync(getMetadataPaths(tasks[10].root).idleMarkerFile, 1000, 1000);
  expect(pool.evictIdle()).toEqual([tasks[10].root]);
  expect(pool.evictIdle(true)).toHaveLength(7);
  await pool.emptyTrash();
  expect(pool.listNames()).toEqual(["pool-1"]);
});

test("expired idle worktrees of other projects are evicted too, but not those in use", async () => {
  const otherProject = createProject({ a: "a" });
  const [idle, busy] = [await otherProject.open(), await otherProject.open({}, "pool-2")];
  await idle.close();
  for (const path of [getMetadataPaths(idle.root).idleMarkerFile, busy.root]) fs.utimesSync(path, 1000, 1000);
  const { home } = otherProject;
  createPoolFixture({
    home,
    directories: resolveAppDirectories(createScratchProject({ b: "b" }).root, { HOME: home }),
  }).pool.evictIdle();
  expect([pathExists(idle.root, ""), pathExists(busy.root, "a")]).toEqual([false, true]);
});

test("a worktree's path contains no hidden directory", () => {
  const resolveWorktreesDirectory = (env) => getWorktreesDirectory(resolveAppDirectories("/nowhere/app", env));
  expect(resolveWorktreesDirectory({ HOME: "/nowhere/me" })).toStartWith("/nowhere/me/opun-worktrees/app-");
  expect(resolveWorktreesDirectory({ HOME: "/nowhere/me", XDG_DATA_HOME: "/nowhere/data" })).toStartWith(
    "/nowhere/data/opun/",
  );
  expect(resolveWorktreesDirectory({ HOME: "/nowhere/.me" })).not.toContain("/.");
  expect(getWorktreesDirectory(resolveAppDirectories("/nowhere/.dotfiles", { HOME: "/nowhere/me" }))).toStartWith(
    "/nowhere/me/",
  );
});

test("snapshots survive a history rewrite, stay out of the user's repository, and can be garbage-collected", async () => {
  const { root, open, store } = createProject({ a: "first" });
  writeFileTree(root, { dump: "private" });
  const task = await open();
  store.setRefs("refs/opun/t", { base: task.base });
  await task.close();
  await store.packBorrowedObjects();
  const dumpBlobId = execGit(root, "hash-object", "dump").trim();
  expect(() => execGit(root, "cat-file", "-e", dumpBlobId)).toThrow();
  writeFileTree(root, { a: "second" });
  execGit(root, "commit", "--amend", "-qam", "Again");
  execGit(root, "reflog", "expire", "--expire=now", "--all");
  execGit(root, "gc", "-q", "--prune=now");
  await store.collectGarbage();
  expect(await store.runGit(["cat-file", "blob", `${task.base}:a`])).toBe("first");
  await store.deleteRefs("refs/opun/t");
  await store.collectGarbage();
  await expect(store.runGit(["cat-file", "-e", dumpBlobId])).rejects.toThrow();
});

test("a published commit is complete in the user's repository, and adds no unrelated objects", async () => {
  const { root, open, store } = createProject({ a: "a" });
  writeFileTree(root, { untracked: "private" });
  await (await open()).close();
  const task = await open({ commit: "HEAD" });
  writeFileTree(task.root, { b: "b" });
  execGit(task.root, "add", "b");
  execGit(task.root, "commit", "-qm", "Own");
  writeFileTree(task.root, { c: "c" });
  const taskCommit = execGit(task.root, "rev-parse", "HEAD").trim();
  await store.importCommit(task.root, taskCommit);
  await store.publishCommit(store.createCommit(await task.tree(), taskCommit), "work", "");
  execGit(root, "fsck", "--strict");
  expect(execGit(root, "ls-tree", "--name-only", "work")).toBe("a\nb\nc\n");
  expect(() => execGit(root, "cat-file", "-e", execGit(root, "hash-object", "untracked").trim())).toThrow();
});
