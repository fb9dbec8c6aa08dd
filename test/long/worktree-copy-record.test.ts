// A pooled worktree is synchronized from its copy record, without reading the directories that have not changed.
import { expect, test } from "bun:test";
import * as fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { getTimestampResolutionMs } from "../../src/base/clock";
import { decodeProxyTarget } from "../../src/worktrees/rewriting/proxy-symlinks";
import { findPossiblyChangedPaths } from "../../src/worktrees/sync/change-detection";
import { LazyDirectoryEntry, serializeChildEntries } from "../../src/worktrees/sync/copy-entry";
import { readCopyRecord } from "../../src/worktrees/sync/copy-record";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../support/repository";
import { applyChange, createPoolFixture, importOldRecord, snapshotDirectory } from "../support/worktree-pool";

const createScratchProject = useScratchProjects();
/** A file stamp is trusted only once it is older than the file system's timestamp resolution. */
const waitForStableStamps = () => sleep(getTimestampResolutionMs(1) + 5);
const listFiles = (root) =>
  snapshotDirectory(root, (name) => name === ".git").map((line) => line.replace(/(?<= -> ).*/, decodeProxyTarget));
const NESTED_FILES = {
  ".gitignore": "node_modules\n",
  "src/a/b/one": "1",
  "node_modules/x/lib/y": "y",
  "node_modules/z/y": "y",
};

async function createWarmPool(content, settings = {}) {
  const scratchProject = createScratchProject(content);
  const project = { ...scratchProject, ...createPoolFixture(scratchProject, settings) };
  for (const _ of ["copies", "stamps"]) {
    await waitForStableStamps();
    await (await project.open()).close();
  }
  return { ...project, worktree: project.pool.getRoot("pool-1") };
}

test("a record reads back as it was written, whichever of its directories were parsed", async () => {
  const name = fc.constantFrom("/a", "/__proto__", "/\xff\n", "/r", "/12");
  const stamps = { is: fc.constantFrom("", "1 2 3.5"), from: fc.constantFrom(undefined, "shared", "4 5 6") };
  const { directory } = fc.letrec((tie) => ({
    directory: fc.record({ ...stamps, inside: fc.dictionary(name, tie("entry"), { maxKeys: 3 }) }),
    entry: fc.oneof(fc.record({ ...stamps, isRepointed: fc.constantFrom(undefined, true) }), tie("directory")),
  }));
  const toPlainEntry = ({ is, from, isRepointed, inside }) => ({
    is,
    from,
    isRepointed,
    inside: inside && Object.entries(inside).map(([key, child]) => [key, toPlainEntry(child)]),
  });
  for (const rootEntry of await fc.sample(directory, { seed: 3, numRuns: 200 })) {
    const text = serializeChildEntries(rootEntry);
    const parsedEntry = new LazyDirectoryEntry(text, rootEntry);
    expect(Object.keys(parsedEntry.inside)).toEqual(Object.keys(rootEntry.inside));
    expect(serializeChildEntries(parsedEntry)).toBe(text);
    expect(toPlainEntry(parsedEntry)).toEqual(toPlainEntry(rootEntry));
  }
});

test("deeply nested changes in the checkout or the worktree are all detected", async () => {
  const directory = fc.constantFrom("src/a", "src/a/b", "src/c/d", "node_modules/x/lib", "node_modules/z", "data/e");
  const path = fc.tuple(directory, fc.constantFrom("", "/one", "/y", "/é")).map((parts) => parts.join(""));
  const action = fc.constantFrom("write", "write", "remove", "link", "chmod");
  const changes = fc.array(fc.record({ path, act: action, text: fc.nat(9) }), { maxLength: 2 });
  const round = fc.record({ userChanges: changes, taskChanges: changes, ofEditor: changes, ignoresData: fc.boolean() });
  const { root, home, open } = await createWarmPool(NESTED_FILES);
  const outsideDirectory = join(home, "outside");
  writeFileTree(outsideDirectory, { one: "1", "b/y": "y" });
  const initialListing = snapshotDirectory(outsideDirectory);
  for (const { userChanges, taskChanges, ofEditor: editorChanges, ignoresData } of await fc.sample(round, {
    seed: 11,
    numRuns: 40,
  })) {
    for (const change of userChanges) applyChange(root, change, outsideDirectory);
    writeFileTree(root, { ".gitignore": `node_modules\n${ignoresData ? "data" : ""}` });
    await waitForStableStamps();
    const task = await open();
    expect(listFiles(task.root)).toEqual(listFiles(root));
    expect(await task.changes()).toEqual([]);
    const packages = snapshotDirectory(join(task.root, "node_modules"));
    for (const change of taskChanges) applyChange(task.root, change, outsideDirectory);
    const joinFileLines = (lines) => lines.filter((line) => !line.endsWith("/")).join();
    const hasChanged = joinFileLines(snapshotDirectory(join(task.root, "node_modules"))) !== joinFileLines(packages);
    const excludedPaths = await task.close();
    if (hasChanged && taskChanges.some(({ act: action }) => action !== "remove"))
      expect(excludedPaths).toContain("node_modules/");
    if (!taskChanges.some(({ path }) => path.startsWith("node_modules")))
      expect(excludedPaths).not.toContain("node_modules/");
    for (const change of editorChanges) applyChange(task.root, change, outsideDirectory);
  }
  expect(snapshotDirectory(outsideDirectory)).toEqual(initialListing);
});

test("changes are detected in a project too large to compare in this process", async () => {
  const packageFiles = Array.from({ length: 6000 }, (_, index) => [
    `node_modules/p${index % 50}/file-${index}.js`,
    "x",
  ]);
  const { root, worktree, open } = await createWarmPool({
    ...NESTED_FILES,
    ...Object.fromEntries(packageFiles),
    "bunfig.toml": "not toml",
  });
  const nonUtf8Path = Buffer.concat([Buffer.from(join(root, "node_modules/z/")), Buffer.from([0xff])]);
  expect([...(await findPossiblyChangedPaths(worktree, { source: root }))]).toEqual([".git"]);
  writeFileTree(root, { "node_modules/p7/file-7.js": "u" });
  fs.writeFileSync(nonUtf8Path, "odd");
  writeFileTree(worktree, { "node_modules/p8/file-8.js": "e" });
  expect([...(await findPossiblyChangedPaths(worktree, { only: ["node_modules"] }))]).toEqual([
    "node_modules/p8/file-8.js",
    "node_modules/p8",
    "node_modules",
  ]);
  const task = await open();
  expect(
    ["node_modules/p7/file-7.js", "node_modules/p8/file-8.js"].map((path) => readProjectFile(worktree, path)),
  ).toEqual(["u", "x"]);
  expect(fs.readdirSync(join(worktree, "node_modules/z"), "latin1").sort()).toEqual(["y", "\xff"]);
  writeFileTree(worktree, { "node_modules/p9/file-9.js": "t" });
  expect(await task.close()).toEqual(["node_modules/"]);
});

test("nested repositories, ignore rules and shared paths are rechecked when no file has changed", async () => {
  const settings = {};
  const ignoredFiles = {
    ".gitignore": "node_modules\n.cache\n",
    "src/a/.cache/kept": "k",
    "node_modules/n/in/file": "f",
  };
  const { root, worktree, open } = await createWarmPool({ ...NESTED_FILES, ...ignoredFiles }, settings);
  execGit(join(root, "node_modules/n/in"), "init", "-q");
  for (const _ of ["meets it", "knows it"]) {
    await waitForStableStamps();
    await (await open()).close();
    expect(execGit(join(worktree, "node_modules/n/in"), "status", "-s")).toBe("?? file\n");
  }
  expect(fs.existsSync(join(worktree, "src/a/.cache"))).toBe(false);
  writeFileTree(root, { ".gitignore": "node_modules\n" });
  settings.share = ["node_modules/x/lib"];
  await (await open()).close();
  expect(readProjectFile(worktree, "src/a/.cache/kept")).toBe("k");
  expect(fs.readlinkSync(join(worktree, "node_modules/x/lib"))).toBe(join(root, "node_modules/x/lib"));
  settings.share = [];
  await (await open()).close();
  expect(listFiles(worktree)).toEqual(listFiles(root));
});

test("a package's file that setup deleted is copied again once there is no setup", async () => {
  const settings = {};
  const { root, worktree, open } = await createWarmPool(NESTED_FILES, settings);
  settings.setup = "rm -f node_modules/x/lib/y; sleep 0.05";
  await (await open()).close();
  settings.setup = undefined;
  await open();
  expect(listFiles(worktree)).toEqual(listFiles(root));
});

test("a record in the older JSON format reports a task's excluded paths, and avoids a full copy", async () => {
  const { worktree, open } = await createWarmPool({
    ...NESTED_FILES,
    ".gitignore": "node_modules\n.env*",
    ".env": "1",
    ".env.b": "2",
  });
  const task = await open();
  importOldRecord(worktree, { ...readCopyRecord(worktree), isSealed: true });
  const { ctimeMs } = fs.statSync(join(worktree, "node_modules/z/y"));
  writeFileTree(worktree, { ".env": "changed" });
  expect(await task.close()).toEqual([".env"]);
  await open();
  expect([readProjectFile(worktree, ".env"), fs.statSync(join(worktree, "node_modules/z/y")).ctimeMs]).toEqual([
    "1",
    ctimeMs,
  ]);
});

test("a file that becomes ignored, or ceases to be, is copied as it is into a new worktree", async () => {
  const project = await createWarmPool({ a: "" });
  const text = `DB=${project.root}/data`;
  writeFileTree(project.root, { ".env": text, "conf/deep/local": text });
  for (const [rules, expectedRoot] of [
    ["", project.root],
    [".env\nconf", project.worktree],
    ["", project.root],
  ]) {
    writeFileTree(project.root, { ".gitignore": rules });
    await waitForStableStamps();
    const task = await project.open();
    for (const file of [".env", "conf/deep/local"])
      expect(readProjectFile(task.root, file)).toBe(`DB=${expectedRoot}/data`);
    await task.close();
  }
});

test("a directory gets the checkout's mode, whichever side changed it last", async () => {
  const project = await createWarmPool(NESTED_FILES);
  fs.chmodSync(join(project.worktree, "src/a/b"), 0o777);
  fs.chmodSync(join(project.root, "node_modules/x"), 0o750);
  const { root } = await project.open();
  const getModes = (baseDirectory) =>
    ["src/a/b", "node_modules/x"].map((directory) => fs.statSync(join(baseDirectory, directory)).mode);
  expect(getModes(root)).toEqual(getModes(project.root));
});

test("git's status matches the checkout's, with re-checked-out and intent-to-add files", async () => {
  const project = await createWarmPool({ text: "a\nb\n", empty: "" });
  execGit(project.root, "config", "core.autocrlf", "true");
  fs.rmSync(join(project.root, "text"));
  execGit(project.root, "checkout", "text");
  writeFileTree(project.root, { "new *": "soon", empty: "filled" });
  execGit(project.root, "add", "--intent-to-add", "new *");
  const task = await project.open();
  expect(execGit(task.root, "status", "--porcelain")).toBe(execGit(project.root, "status", "--porcelain"));
  expect(await task.changes()).toEqual([]);
});
