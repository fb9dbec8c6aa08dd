import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { convertCopyRecord } from "../../src/changes/import/old-directories";
import { getMetadataPaths } from "../../src/worktrees/filesystem/worktree-metadata";
import { SnapshotRepository } from "../../src/worktrees/git/snapshot-repository";
import { collectExcludedPaths, findExcludedChanges } from "../../src/worktrees/sync/excluded-paths";
import { beginPopulateWorktree } from "../../src/worktrees/sync/populate";
import { readSourceState } from "../../src/worktrees/sync/source-state";
import { WorktreePool } from "../../src/worktrees/sync/worktree-pool";

/** Returns a `WorktreePool` for a project from `useScratchProjects`, with helpers to open one worktree at a time. */
export function createPoolFixture({ directories }, settings = {}) {
  const repository = new SnapshotRepository(directories);
  const pool = new WorktreePool(directories);
  const context = { directories, repository, getSettings: () => settings };
  const openWorktree = async ({ source, ...options } = {}, name = "pool-1") => {
    await repository.ensureReady();
    await pool.ensureReady();
    pool.acquire(name, "task");
    const root = pool.getRoot(name);
    const finishPopulate = await beginPopulateWorktree(
      context,
      root,
      await readSourceState(repository, source),
      options,
    );
    const populated = await finishPopulate();
    const snapshotTree = async () => (await repository.takeSnapshot(root, { base: populated.base })).tree;
    const listChangedPaths = async () =>
      (await repository.listFileChanges(populated.base, await snapshotTree())).map(({ path }) => path);
    const closeWorktree = async (saveTo = undefined) => {
      const excludedPaths = await collectExcludedPaths(
        directories.project,
        root,
        await findExcludedChanges(repository, root),
        saveTo,
      );
      pool.release(name);
      return excludedPaths;
    };
    return { ...populated, root, tree: snapshotTree, changes: listChangedPaths, close: closeWorktree };
  };
  return { store: repository, pool, open: openWorktree };
}

/**
 * Lists every path under `directory` with its mode and content hash or symlink target. Includes `.git` unless
 * `shouldSkip` excludes it.
 */
export function snapshotDirectory(directory, shouldSkip = (_name) => false, prefix = "") {
  return fs
    .readdirSync(directory)
    .filter((name) => !shouldSkip(name))
    .sort()
    .flatMap((name) => {
      const path = join(directory, name);
      const stats = fs.lstatSync(path);
      if (stats.isDirectory())
        return [`${prefix}${name}/`, ...snapshotDirectory(path, shouldSkip, `${prefix}${name}/`)];
      if (stats.isSymbolicLink()) return [`${prefix}${name} -> ${fs.readlinkSync(path)}`];
      return [`${prefix}${name} ${stats.mode} ${createHash("sha1").update(fs.readFileSync(path)).digest("hex")}`];
    });
}

/** Replaces the copy record of the worktree at `root` with `copies` in the JSON of format 2, and imports it. */
export function importOldRecord(root, copies) {
  const replacer = (_, value) => (value?.inside ? { is: value.is, inside: value.inside } : value);
  fs.writeFileSync(join(getMetadataPaths(root).directory, "copies.json"), JSON.stringify(copies, replacer));
  fs.rmSync(getMetadataPaths(root).recordFile);
  convertCopyRecord(root);
}

/** Writes, removes, symlinks or makes executable the file at `path`, replacing any conflicting entry. */
export function applyChange(directory, { path, act: action, text }, linkTarget) {
  const parts = path.split("/");
  for (let count = 1; count < parts.length; count++) {
    const ancestor = join(directory, ...parts.slice(0, count));
    if (fs.lstatSync(ancestor, { throwIfNoEntry: false })?.isDirectory() === false) fs.unlinkSync(ancestor);
    fs.mkdirSync(ancestor, { recursive: true });
  }
  const file = join(directory, path);
  const isFile = fs.lstatSync(file, { throwIfNoEntry: false })?.isFile();
  if (!isFile || action === "remove" || action === "link") fs.rmSync(file, { recursive: true, force: true });
  if (action === "link") fs.symlinkSync(linkTarget, file);
  else if (action !== "remove") fs.writeFileSync(file, `${text}`);
  if (action === "chmod") fs.chmodSync(file, 0o755);
}
