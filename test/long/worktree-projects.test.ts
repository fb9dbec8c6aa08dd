// Tests real projects, created offline with their own tools. In each, the test suite runs against the worktree's files,
// and destructive changes stay in the worktree.
import { expect, test } from "bun:test";
import * as fs from "node:fs";
import { join } from "node:path";
import { pruneChanges } from "../../src/changes/maintenance";
import { Worktrees } from "../../src/changes/worktrees";
import { resolveAppDirectories } from "../../src/config/directories";
import { getWorktreeVariables } from "../../src/worktrees/environments/worktree-variables";
import { mergeWithoutChecks } from "../support/merge";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../support/repository";
import { canRunCommand, createToolchainProject } from "../support/toolchain-project";
import { snapshotDirectory } from "../support/worktree-pool";

const createScratchProject = useScratchProjects();
const PNPM = `node "${join(import.meta.dir, "../../node_modules/pnpm/bin/pnpm.mjs")}"`;
const toJson = JSON.stringify;

function commitAll(root) {
  execGit(root, "add", "-A");
  execGit(root, "commit", "-qm", "More");
}

function packDependency({ home, sh }) {
  writeFileTree(home, {
    "package/package.json": toJson({ name: "dep", version: "1.0.0", bin: { dep: "bin.js" } }),
    "package/index.js": "module.exports = 'dep'",
    "package/bin.js": "#!/usr/bin/env node\nconsole.log(require(require('path').resolve(process.argv[2])))",
  });
  sh(home, "tar czf dep.tgz package");
  return `file:${join(home, "dep.tgz")}`;
}

test("npm, with workspaces", async () => {
  const project = createToolchainProject(createScratchProject({ ".gitignore": "node_modules" }));
  const dependencies = { dep: packDependency(project) };
  writeFileTree(project.root, {
    "package.json": toJson({ workspaces: ["own"], dependencies, scripts: { test: "dep main.js" } }),
    "main.js": "module.exports = require('dep') + ' ' + require('own')",
    "own/package.json": toJson({ name: "own", version: "1.0.0" }),
    "own/index.js": "module.exports = 'old'",
  });
  project.sh(project.root, "npm install --offline --no-audit");
  commitAll(project.root);
  const worktree = await project.open("t");
  writeFileTree(worktree, { "own/index.js": "module.exports = 'new'" });
  expect(project.sh(worktree, "npm rebuild > /dev/null && npm test --silent")).toBe("dep new");
  expect(project.sh(await project.corruptAndReuse(worktree, "t"), "npm test --silent")).toBe("dep old");
});

test("pnpm workspaces, whose files are hard links into its store", async () => {
  const project = createToolchainProject(createScratchProject({ ".gitignore": "node_modules" }));
  const dependencies = { dep: packDependency(project), own: "workspace:*" };
  writeFileTree(project.root, {
    "package.json": "{}",
    "pnpm-workspace.yaml": `packages: [packages/*]\nstoreDir: ${project.home}/store\nupdateNotifier: false`,
    "packages/app/package.json": toJson({ name: "app", dependencies, scripts: { test: "dep main.js" } }),
    "packages/app/main.js": "module.exports = require('dep') + ' ' + require('own')",
    "packages/own/package.json": toJson({ name: "own", version: "1.0.0" }),
    "packages/own/index.js": "module.exports = 'old'",
  });
  project.sh(project.root, `${PNPM} install --offline`);
  commitAll(project.root);
  const worktree = await project.open("t");
  writeFileTree(worktree, { "packages/own/index.js": "module.exports = 'new'" });
  const testCommand = `${PNPM} --silent --filter app test`;
  expect(
    project.sh(worktree, `${PNPM} --silent install --offline && ${testCommand}`, getWorktreeVariables(worktree, {})),
  ).toBe("dep new");
  expect(readProjectFile(worktree, "packages/app/node_modules/.bin/dep")).not.toContain(`${project.root}/`);
  expect(project.sh(await project.corruptAndReuse(worktree, "t", join(project.home, "store")), testCommand)).toBe(
    "dep old",
  );
});

test("a submodule with uncommitted work, and one inside it", async () => {
  const [inner, outer] = [createScratchProject({ deep: "deep" }), createScratchProject({ "src/x.c": "v1" })];
  const project = createToolchainProject(createScratchProject({ a: "a" }));
  const submoduleArguments = ["-c", "protocol.file.allow=always", "submodule"];
  execGit(outer.root, ...submoduleArguments, "add", inner.root, "inner");
  commitAll(outer.root);
  execGit(project.root, ...submoduleArguments, "add", outer.root, "lib");
  execGit(project.root, ...submoduleArguments, "update", "--init", "--recursive");
  commitAll(project.root);
  writeFileTree(project.root, { "lib/src/new.c": "uncommitted", "lib/src/x.c": "v2" });
  const statusCommand = "git status -s; git submodule status --recursive; git -C lib status -s; cat lib/inner/deep";
  const checkoutStatus = project.sh(project.root, statusCommand, { GIT_OPTIONAL_LOCKS: "0" });
  const worktree = await project.open("t");
  expect(project.sh(worktree, statusCommand)).toBe(checkoutStatus);
  expect(project.sh(await project.corruptAndReuse(worktree, "t"), statusCommand)).toBe(checkoutStatus);
  writeFileTree(worktree, { a: "task", "lib/src/x.c": "task" });
  expect(await mergeWithoutChecks(project.worktrees, "next")).toMatchObject({
    merged: ["a"],
    leftBehind: ["lib/src/x.c"],
  });
  const { root: cleanRoot } = await project.worktrees.open("branch", { branch: "work" });
  expect([project.sh(cleanRoot, "git status -s"), readProjectFile(cleanRoot, "lib/src/x.c")]).toEqual(["", "v1"]);
});

const FILTERS = {
  "a filter whose key is in .git": [
    "true",
    `echo n-za-m > .git/key
     for way in clean smudge; do git config filter.secret.$way 'tr a-z "$(cat "$(git rev-parse --git-dir)/key")"'; done
     git config filter.secret.required true; echo 'secret filter=secret' > .gitattributes`,
  ],
  "git-crypt": [
    "git-crypt --version",
    "git-crypt init; echo 'secret filter=git-crypt diff=git-crypt' > .gitattributes",
  ],
  LFS: ["git lfs version", "git lfs install --local; git lfs track secret"],
};

for (const [name, [versionCommand, setupCommand]] of Object.entries(FILTERS)) {
  test.skipIf(!canRunCommand(versionCommand))(name, async () => {
    const project = createToolchainProject(createScratchProject({ a: "a" }));
    project.sh(project.root, setupCommand);
    writeFileTree(project.root, { secret: "plain" });
    commitAll(project.root);
    const worktree = await project.open("t");
    const restoreCommand = "git status -s; rm secret; git checkout -q secret; cat secret";
    expect(project.sh(worktree, restoreCommand)).toBe("plain");
    writeFileTree(await project.corruptAndReuse(worktree, "t"), { secret: "changed" });
    const gitDirectoryListing = snapshotDirectory(join(project.root, ".git"));
    expect((await mergeWithoutChecks(project.worktrees, "next")).merged).toEqual(["secret"]);
    expect(readProjectFile(project.root, "secret")).toBe("changed");
    await project.worktrees.revertMerges(["next"], "next");
    expect([readProjectFile(project.root, "secret"), snapshotDirectory(join(project.root, ".git"))]).toEqual([
      "plain",
      gitDirectoryListing,
    ]);
  });
}

test.skipIf(!canRunCommand("git lfs version"))(
  "an older LFS file is available, and a task's LFS file reaches its branch",
  async () => {
    const project = createToolchainProject(createScratchProject({ a: "a" }));
    project.sh(project.root, FILTERS.LFS[1]);
    for (const secret of ["older", "newer"]) {
      writeFileTree(project.root, { secret });
      commitAll(project.root);
    }
    const destination = { branch: "work" };
    const { root } = await project.worktrees.open("t", { isPooled: true, ...destination, destination });
    expect(project.sh(root, "git checkout -q HEAD~ secret; cat secret; find . -type f -links +1")).toBe("older");
    for (const secret of ["draft", "final"]) {
      writeFileTree(root, { secret });
      commitAll(root);
    }
    await mergeWithoutChecks(project.worktrees, "t", destination);
    expect(project.sh(project.root, "git checkout -q work~ secret; cat secret")).toBe("draft");
  },
);

test.skipIf(!canRunCommand("git lfs version"))("LFS pointers that were never downloaded stay pointers", async () => {
  const project = createToolchainProject(createScratchProject({ a: "a" }));
  project.sh(project.root, "git lfs install --local; git lfs track big; git config lfs.url file:///nowhere");
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${"a".repeat(64)}\nsize 9\n`;
  writeFileTree(project.root, { big: pointer });
  commitAll(project.root);
  const worktree = await project.open("t");
  expect([readProjectFile(worktree, "big"), execGit(worktree, "status", "-s")]).toEqual([pointer, ""]);
  writeFileTree(worktree, { a: "task" });
  expect((await mergeWithoutChecks(project.worktrees, "t")).merged).toEqual(["a"]);
});

test.each([
  ["partial and sparse", "--filter=blob:none --sparse", "git sparse-checkout set in"],
  ["partial, with a sparse index", "--filter=blob:none --sparse", "git sparse-checkout set --sparse-index in"],
  ["shallow, with a split index", "--depth=1", "git sparse-checkout set in; git update-index --split-index"],
])("a clone that is %s, with its remote deleted", async (_, flags, setupCommand) => {
  const { home, root: remote } = createScratchProject({ "in/a": "first", "out/b": "first" });
  writeFileTree(remote, { "in/a": "1\n2\n3\n4\n5\n", "out/b": "second" });
  commitAll(remote);
  execGit(remote, "config", "uploadpack.allowFilter", "true");
  const root = join(home, "clone");
  const project = createToolchainProject({
    home,
    root,
    directories: { ...resolveAppDirectories(home, { HOME: home }), project: root, directory: root },
  });
  project.sh(home, `git clone -q ${flags} "file://${remote}" clone && cd clone && ${setupCommand}`);
  fs.rmSync(remote, { recursive: true });
  const worktree = await project.open("t");
  const statusCommand = "ls; git status -s; git log --oneline; git sparse-checkout list";
  expect(project.sh(worktree, statusCommand)).toBe(project.sh(root, statusCommand));
  writeFileTree(await project.corruptAndReuse(worktree, "t"), { "in/a": "task\n2\n3\n4\n5\n" });
  writeFileTree(root, { "in/a": "1\n2\n3\n4\nuser\n" });
  expect((await mergeWithoutChecks(project.worktrees, "next")).merged).toEqual(["in/a"]);
  await pruneChanges(project.worktrees, []);
  await project.worktrees.revertMerges(["next"], "next");
  expect([readProjectFile(root, "in/a"), execGit(root, "status", "-s")]).toEqual(["1\n2\n3\n4\nuser\n", " M in/a\n"]);
  expect(fs.readdirSync((await project.worktrees.open("branch", { branch: "work" })).root).sort()).toEqual([
    ".git",
    "in",
  ]);
});

test.skipIf(process.getuid?.() !== 0)("a repository that git does not trust is rejected", async () => {
  const project = createToolchainProject(createScratchProject({ a: "a" }));
  project.sh(project.root, "chown -R 12345 .");
  await expect(project.open("t")).rejects.toThrow("safe.directory");
});

test("a kept worktree is usable after the project has moved", async () => {
  const project = createToolchainProject(createScratchProject({ a: "a" }));
  writeFileTree(await project.open("t"), { a: "task" });
  const movedRoot = join(project.home, "moved");
  fs.renameSync(project.root, movedRoot);
  const worktrees = new Worktrees({ ...project.directories, project: movedRoot, directory: movedRoot });
  expect(execGit((await worktrees.open("t")).root, "status", "-s")).toBe(" M a\n");
  await mergeWithoutChecks(worktrees, "t");
  expect(readProjectFile(movedRoot, "a")).toBe("task");
});
