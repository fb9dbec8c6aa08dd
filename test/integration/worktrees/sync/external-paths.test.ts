// Tests projects that reference paths outside their checkout, through symlinks and through paths in their package
// manifests.
import { expect, test } from "bun:test";
import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { pruneChanges } from "../../../../src/changes/maintenance";
import { Worktrees } from "../../../../src/changes/worktrees";
import { getWorktreesDirectory } from "../../../../src/config/worktrees-directory";
import { getMetadataPaths } from "../../../../src/worktrees/filesystem/worktree-metadata";
import { decodeProxyTarget, getProxySymlinkPath } from "../../../../src/worktrees/rewriting/proxy-symlinks";
import { readCopyRecord } from "../../../../src/worktrees/sync/copy-record";
import { findSiblings } from "../../../../src/worktrees/sync/siblings";
import { mergeWithoutChecks } from "../../../support/merge";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";
import { importOldRecord, snapshotDirectory } from "../../../support/worktree-pool";

const createScratchProject = useScratchProjects();
const isProgramMissing = (program) => spawnSync(program, ["--version"]).status !== 0;
const formatPackageJson = (name, extraFields = {}) => JSON.stringify({ name, version: "1.0.0", ...extraFields });
const LIB = { "lib/package.json": formatPackageJson("lib"), "lib/index.js": "module.exports = 'mine';" };
const LIB_DEPENDENT_FILES = { "package.json": formatPackageJson("app", { dependencies: { lib: "file:../lib" } }) };

function createProject(files, siblingFiles = LIB, settings = {}) {
  const scratchProject = createScratchProject({ ".gitignore": "node_modules\ntarget\n", ...files });
  const { home, root } = scratchProject;
  writeFileTree(home, siblingFiles);
  const worktrees = new Worktrees(scratchProject.directories, () => settings);
  const env = { PATH: process.env.PATH, HOME: home, npm_config_prefix: join(home, "prefix") };
  const runShell = (cwd, command) => execFileSync("sh", ["-c", command], { cwd, env, encoding: "utf8" }).trim();
  const openWorktree = (key, options = {}) => worktrees.open(key, { isPooled: true, ...options });
  const createSymlink = (path, target) => {
    fs.mkdirSync(dirname(join(root, path)), { recursive: true });
    fs.symlinkSync(target, join(root, path));
  };
  const commitAll = () => runShell(root, "git add -A") + execGit(root, "commit", "-qm", "More");
  const listUserFiles = () => [snapshotDirectory(root), snapshotDirectory(join(home, "lib"))];
  return { ...scratchProject, worktrees, runShell, openWorktree, createSymlink, commitAll, listUserFiles };
}

const NPM = "npm --offline --no-audit --no-fund --no-update-notifier";
const REQUIRE_LIB_COMMAND = `node -p "require('lib')"`;

test.skipIf(isProgramMissing("npm")).each([
  ["file:", LIB_DEPENDENT_FILES, `${NPM} install`],
  ["npm link", { "package.json": formatPackageJson("app") }, `(cd ../lib && ${NPM} link) && ${NPM} link lib`],
])("a task that corrupts a package from %s leaves the user's copy unchanged", async (_, files, installCommand) => {
  const { home, root, worktrees, runShell, openWorktree, listUserFiles } = createProject(files);
  runShell(root, installCommand);
  const entriesBefore = listUserFiles();
  const first = (await openWorktree("t")).root;
  expect(runShell(first, REQUIRE_LIB_COMMAND)).toBe("mine");
  runShell(first, "echo 'module.exports = 7' > node_modules/lib/index.js; rm node_modules/lib/package.json");
  expect(runShell(first, REQUIRE_LIB_COMMAND)).toBe("7");
  await worktrees.discard("t");
  const { leftBehind, savedIn } = await worktrees.getChanges("t");
  expect(leftBehind).toEqual(["../lib/index.js", "../lib/package.json"]);
  expect(readProjectFile(savedIn, "outside-the-project/lib/index.js")).toContain("7");

  const second = (await openWorktree("u")).root;
  expect([second, runShell(second, REQUIRE_LIB_COMMAND)]).toEqual([first, "mine"]);
  runShell(second, "rm -rf node_modules/lib/* ../lib ./* .git");
  await worktrees.discard("u");
  expect(listUserFiles()).toEqual(entriesBefore);
  writeFileTree(home, { "lib/index.js": "module.exports = 'newer';" });
  expect(runShell((await openWorktree("v")).root, REQUIRE_LIB_COMMAND)).toBe("newer");
});

test.skipIf(isProgramMissing("cargo"))(
  "Cargo builds a path dependency in another workspace, and never a stale one",
  async () => {
    const formatCargoToml = (name, extraFields) => `[package]\nname = "${name}"\nedition = "2021"\n${extraFields}\n`;
    const { worktrees, openWorktree, listUserFiles } = createProject(
      {
        "Cargo.toml": formatCargoToml("app", 'version = "0.1.0"\n[dependencies]\nword = { path = "../lib/word" }'),
        "src/main.rs": 'fn main() { print!("{}", word::WORD) }',
        ".gitignore": "target\nCargo.lock\n",
      },
      {
        "lib/.git/HEAD": "",
        "lib/Cargo.toml": '[workspace]\nmembers = ["word"]\n[workspace.package]\nversion = "0.1.0"\n',
        "lib/word/Cargo.toml": formatCargoToml("word", "version.workspace = true"),
        "lib/word/src/lib.rs": 'pub const WORD: &str = "mine";',
      },
    );
    const runCargo = (cwd) => execFileSync("cargo", ["run", "-q", "--offline"], { cwd, encoding: "utf8" });
    const entriesBefore = listUserFiles();
    const { root } = await openWorktree("t");
    writeFileTree(root, { "../lib/word/src/lib.rs": 'pub const WORD: &str = "task";' });
    expect(runCargo(root)).toBe("task");
    await worktrees.discard("t");
    expect(runCargo((await openWorktree("u")).root)).toBe("mine");
    expect(listUserFiles()).toEqual(entriesBefore);
  },
);

test.each([
  ["go.mod", "replace example.com/lib => ../lib // mine\r\n"],
  ["pyproject.toml", '[tool.uv.sources]\nlib = { path = "../lib", editable = true }'],
  ["requirements-dev.txt", "-e ../lib[test]\n"],
  ["package.json", '{"dependencies":{"lib":"link:../lib","gone":"file:../gone","up":"file:../"}}'],
])("a sibling directory is detected in %s", (name, text) => {
  const { home, root } = createProject({ [name]: text });
  expect(findSiblings(root, "")).toEqual([join(home, "lib")]);
});

test("each worktree has its own sibling copies, which are reused after a rename and removed by prune", async () => {
  const { directories, worktrees, openWorktree, createSymlink } = createProject({
    "web/package.json": '{"a":"file:../../lib"}',
  });
  createSymlink("node_modules/lib", "../../lib");
  const [firstRoot, secondRoot] = [(await openWorktree("t")).root, (await openWorktree("u")).root];
  writeFileTree(firstRoot, { "../lib/index.js": "task", "../junk": "x", new: `${dirname(firstRoot)}/lib` });
  expect([
    readProjectFile(firstRoot, "node_modules/lib/index.js"),
    readProjectFile(secondRoot, "../lib/index.js"),
  ]).toEqual(["task", LIB["lib/index.js"]]);
  const originalInode = fs.statSync(join(firstRoot, "../lib/package.json")).ino;
  expect(await mergeWithoutChecks(worktrees, "t")).toMatchObject({ merged: ["new"], leftBehind: ["../lib/index.js"] });
  expect(readProjectFile(directories.project, "new")).toBe(join(directories.home, "lib"));
  const { root } = await openWorktree("v", { isPooled: false });
  expect([fs.existsSync(firstRoot), fs.existsSync(join(root, "../junk"))]).toEqual([false, false]);
  expect(fs.statSync(join(root, "node_modules/lib/package.json")).ino).toBe(originalInode);
  for (const key of ["u", "v"]) await worktrees.release(key);
  await pruneChanges(worktrees, []);
  expect(snapshotDirectory(getWorktreesDirectory(directories)).filter((line) => line.includes("lib"))).toEqual([]);
});

test.each([undefined, "work"])(
  "tracked symlinks resolve to copies, and land with their original targets (branch: %p)",
  async (branch) => {
    const {
      home,
      worktrees,
      openWorktree,
      createSymlink,
      commitAll,
      listUserFiles,
      root: checkout,
    } = createProject({ a: "a" });
    createSymlink("near", "../lib");
    createSymlink("far", join(home, "lib/index.js"));
    commitAll();
    const [, entriesBefore] = listUserFiles();
    const { root } = await openWorktree("t", { branch });
    expect(execGit(root, "status", "--porcelain")).toBe("");
    writeFileTree(root, { "near/new": "task", far: "task" });
    expect([readProjectFile(root, "../lib/new"), readProjectFile(root, "../lib/index.js")]).toEqual(["task", "task"]);
    fs.renameSync(join(root, "near"), join(root, "moved"));
    expect((await mergeWithoutChecks(worktrees, "t", { branch })).merged).toEqual(["moved", "near"]);
    expect(branch ? execGit(checkout, "show", "work:moved") : fs.readlinkSync(join(checkout, "moved"))).toBe("../lib");
    expect(listUserFiles()[1]).toEqual(entriesBefore);
  },
);

test("symlinks inside copies, dangling symlinks and a copy of a worktree stay isolated", async () => {
  const {
    home,
    root: checkout,
    openWorktree,
    createSymlink,
  } = createProject(LIB_DEPENDENT_FILES, { ...LIB, "third/x": "mine" });
  fs.symlinkSync("../third", join(home, "lib/third"));
  fs.symlinkSync(checkout, join(home, "lib/app"));
  createSymlink("node_modules/lib", "../../lib");
  createSymlink("node_modules/log", join(home, "missing.log"));
  createSymlink("node_modules/loop", join(home, "loop"));
  fs.symlinkSync("loop", join(home, "loop"));
  const sharedRoot = (await openWorktree("shared")).root;
  const { root } = await openWorktree("t", { sourceKey: "shared" });
  writeFileTree(root, { "node_modules/lib/third/x": "task", "node_modules/log": "task" });
  expect([
    readProjectFile(home, "third/x"),
    readProjectFile(sharedRoot, "../lib/third/x"),
    readProjectFile(root, "../third/x"),
  ]).toEqual(["mine", "mine", "task"]);
  expect(fs.existsSync(join(home, "missing.log"))).toBe(false);
  expect(fs.realpathSync(join(root, "../lib/app"))).toBe(root);
});

test("a copy that a task replaced with a symlink to the original is not written through", async () => {
  const { home, worktrees, runShell, openWorktree, listUserFiles } = createProject(LIB_DEPENDENT_FILES);
  const entriesBefore = listUserFiles();
  runShell((await openWorktree("t")).root, `rm -r ../lib && ln -s "${home}/lib" ../lib`);
  await worktrees.discard("t");
  expect((await worktrees.getChanges("t")).leftBehind).toEqual(["../lib"]);
  writeFileTree((await openWorktree("u")).root, { "../lib/index.js": "task" });
  expect(listUserFiles()).toEqual(entriesBefore);
});

test("without read_only, a path that cannot be copied is reported, unless it is an interpreter or shared", async () => {
  const siblingFiles = { ...LIB, "big/disk": "", "tools/bin/python3": "" };
  const { home, openWorktree, createSymlink } = createProject(LIB_DEPENDENT_FILES, siblingFiles, {
    share: ["../lib"],
    read_only: false,
  });
  fs.truncateSync(join(home, "big/disk"), 2 * 1024 ** 3);
  const targets = [home, join(home, "big"), join(home, "tools"), join(home, "tools/bin/python3"), "/usr/share"];
  for (const target of targets) createSymlink(`node_modules/${basename(target)}`, target);
  const { root, uncopied } = await openWorktree("t");
  expect(uncopied.map((line) => line.replace(/ \(.*/, "")).sort()).toEqual(
    [...targets.slice(0, 3), "/usr/share"].sort(),
  );
  expect(targets.map((target) => fs.realpathSync(join(root, "node_modules", basename(target))))).toEqual(targets);
  expect(fs.realpathSync(join(root, "../lib"))).toBe(join(home, "lib"));
});

test("a self-contained project's worktree is not nested, and a stored external symlink is repaired", async () => {
  const { home, directories, worktrees, openWorktree, createSymlink } = createProject({ "node_modules/x": "x" });
  const { root } = await openWorktree("t");
  expect([dirname(root), fs.existsSync(dirname(getMetadataPaths(root).externalCopiesDirectory))]).toEqual([
    getWorktreesDirectory(directories),
    false,
  ]);
  await worktrees.discard("t");
  createSymlink("node_modules/lib", join(home, "lib"));
  fs.symlinkSync(join(home, "lib"), join(root, "node_modules/lib"));
  const getSymlinkStamp = (directory) => {
    const { ino, size, ctimeMs } = fs.lstatSync(join(directory, "node_modules/lib"));
    return `${ino} ${size} ${ctimeMs}`;
  };
  const { top: rootEntry } = readCopyRecord(root);
  rootEntry.inside["/node_modules"].inside["/lib"] = {
    from: getSymlinkStamp(directories.project),
    is: getSymlinkStamp(root),
  };
  importOldRecord(root, { root, top: rootEntry });
  writeFileTree((await openWorktree("u")).root, { "node_modules/lib/index.js": "task" });
  expect(readProjectFile(home, "lib/index.js")).toBe(LIB["lib/index.js"]);
});

test("a proxy symlink's path encodes any target", () => {
  for (const target of ["/a b/+=41@/./../\xff", `/${"long/".repeat(150)}`]) {
    expect(decodeProxyTarget(getProxySymlinkPath("/trees/pool-1", target))).toBe(target);
  }
});
