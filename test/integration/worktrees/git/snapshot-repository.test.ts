// Tests that pinned snapshots do not depend on objects that the user's `git gc` can delete.
import { expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { SnapshotRepository } from "../../../../src/worktrees/git/snapshot-repository";
import { execGit, readProjectFile, useScratchProjects, writeFileTree } from "../../../support/repository";
import { createPoolFixture } from "../../../support/worktree-pool";

const createScratchProject = useScratchProjects();

function createFixture() {
  const project = createScratchProject({ a: "a" });
  const { root } = project;
  const fixture = createPoolFixture(project);
  const commitFiles = (files) => {
    writeFileTree(root, files);
    execGit(root, "add", "-A");
    execGit(root, "commit", "-qm", "More");
    return execGit(root, "rev-parse", "HEAD").trim();
  };
  /** Replaces the user's history and files with an empty commit, and deletes every other object. */
  const purgeHistory = () => {
    execGit(root, "rm", "-qrf", ".");
    const commit = execGit(root, "commit-tree", "-m", "Empty", execGit(root, "write-tree").trim()).trim();
    execGit(root, "reset", "-q", commit);
    execGit(root, "reflog", "expire", "--expire=now", "--all");
    execGit(root, "gc", "-q", "--prune=now");
  };
  const countPackedObjects = async () =>
    Number(/in-pack: (\d+)/.exec(await fixture.store.runGit(["count-objects", "-v"]))[1]);
  return { ...project, ...fixture, commitFiles, purgeHistory, countPackedObjects };
}

test.each([
  ["its base tree", false],
  ["its base tree", true],
  ["the user's commit", false],
  ["the user's commit", true],
])("a change on top of %s stays readable after a purge (own gc first: %p)", async (parentKind, shouldCollect) => {
  const { root, directories, store, open, commitFiles, purgeHistory } = createFixture();
  commitFiles({ a: "earlier version" });
  const head = commitFiles({ a: "a", "directory/b": "b" });
  const task = await open();
  // Git does not write a blob that the user's repository has.
  writeFileTree(task.root, { a: "earlier version", c: "new" });
  const parent = parentKind === "its base tree" ? store.createCommit(task.base) : head;
  await store.pinRefs("refs/opun/t", { change: store.createCommit(await task.tree(), parent) });
  commitFiles({ c: "new" });
  execGit(root, "gc", "-q");
  if (shouldCollect) await store.collectGarbage();
  purgeHistory();
  expect(() => execGit(root, "cat-file", "-e", head)).toThrow();
  const reopenedStore = new SnapshotRepository(directories);
  const log = await reopenedStore.runGit(["log", "--patch", "refs/opun/t/change"]);
  expect(log).toContain("+earlier version");
  expect(log).toContain("+new");
  expect(log.match(/^commit /gm)).toHaveLength(parentKind === "its base tree" ? 2 : 4);
  await reopenedStore.collectGarbage();
  expect(await reopenedStore.runGit(["log", "--patch", "refs/opun/t/change"])).toBe(log);
});

test("later changes copy none of the objects that an earlier one has copied", async () => {
  const { store, open, commitFiles, countPackedObjects } = createFixture();
  const head = commitFiles({ "directory/b": "b" });
  const task = await open();
  await store.pinRefs("refs/opun/t", { base: task.base });
  const commits = [];
  for (let index = 0; index < 8; index++) {
    writeFileTree(task.root, { c: `${index}` });
    commits.push(store.createCommit(await task.tree(), index % 7 ? store.createCommit(task.base) : head));
  }
  await Promise.all(commits.map((commit, index) => store.pinRefs(`refs/opun/${index}`, { commit })));
  // Two commits, three trees and two blobs, in one pack for the base and one for the history.
  expect(await countPackedObjects()).toBe(7);
  expect(fs.globSync("objects/pack/*.pack", { cwd: store.gitDirectory })).toHaveLength(2);
});

test("only the last 1000 commits of a long history are copied", async () => {
  const { root, store, countPackedObjects } = createFixture();
  const input = "commit refs/heads/long\ncommitter a <a@example.com> 1 +0000\ndata 0\n\n".repeat(1500);
  execFileSync("git", ["fast-import", "--quiet"], { cwd: root, input });
  await store.ensureReady();
  await store.pinRefs("refs/opun/t", { commit: execGit(root, "rev-parse", "long").trim() });
  expect(await countPackedObjects()).toBe(1000);
});

test("a waiting worktree can be snapshotted and copied after a purge", async () => {
  const { root, store, open, purgeHistory } = createFixture();
  writeFileTree(root, { "directory/staged": "staged" });
  execGit(root, "add", "-A");
  const task = await open();
  await store.pinRefs("refs/opun/t", { base: task.base });
  purgeHistory();
  writeFileTree(task.root, { a: "task" });
  expect(await task.changes()).toEqual(["a"]);
  expect(await store.runGit(["show", `${await task.tree()}:directory/staged`])).toBe("staged");
  const copy = await open({ source: task.root }, "pool-2");
  expect([copy.base, readProjectFile(copy.root, "a")]).toEqual([await task.tree(), "task"]);
  expect(copy.head).toBe(execGit(root, "rev-parse", "HEAD").trim());
});

test("an empty commit object, as a power failure leaves, is written again", async () => {
  const { store, open } = createFixture();
  const { base } = await open();
  const commit = store.createCommit(base);
  fs.truncateSync(join(store.gitDirectory, "objects", commit.slice(0, 2), commit.slice(2)));
  expect(await store.getCommitTree(store.createCommit(base))).toBe(base);
});
