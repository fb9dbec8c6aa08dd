// A worktree in which a check runs on other files than its task's. It has no change, and nothing of it is kept.
import { randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import { join, relative } from "node:path";
import { retryOnConcurrentWrite } from "./project-lock";
import { type OpenWorktreeOptions, populateWorktree } from "./worktree/open-worktree";
import { snapshotWorktreeRoot } from "./worktree/worktree-files";
import type { Worktrees } from "./worktrees";

/** Calls `action` with the working directory of a copy of the source that has the files of `tree`. */
export function withScratchWorktree<T>(
  worktrees: Worktrees,
  tree: string,
  options: OpenWorktreeOptions & { attempt: string },
  action: (directory: string) => Promise<T>,
): Promise<T> {
  const { pool, lock, repository, store, directories } = worktrees;
  const key = `${options.attempt}-${randomUUID()}`;
  return worktrees.withLeases([key], async () => {
    try {
      const { name, base } = await populateWorktree(worktrees, key, { ...options, isPooled: true });
      const root = pool.getRoot(name);
      const checkoutTree = async (): Promise<boolean> => {
        using snapshot = await snapshotWorktreeRoot(worktrees, root, base);
        return await lock.writeFiles(snapshot, { tree, modeChanges: [] }, () => {});
      };
      if (base !== tree) await lock.run(() => retryOnConcurrentWrite(checkoutTree));
      const directory = join(root, relative(directories.project, directories.directory));
      mkdirSync(directory, { recursive: true });
      return await action(directory);
    } finally {
      for (const name of pool.listNames()) if (pool.getOwnerKey(name) === key) pool.release(name);
      repository.deleteRefs(store.getPaths(key).refPrefix);
    }
  });
}
