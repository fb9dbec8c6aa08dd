// Runs in the watcher process, after the process that was working in some worktrees has died.
import { existsSync } from "node:fs";
import type { AppDirectories } from "../config/directories";
import { commitAbandonedWorktree } from "./maintenance";
import { Worktrees } from "./worktrees";

export async function commitWorktreesAfterExit(targets: { worktreeKey: string; directories: object }[]): Promise<void> {
  // The innermost worktree first, since it may have been about to merge into an outer one.
  for (const { worktreeKey, directories } of targets.toReversed()) {
    const { data, project } = directories as AppDirectories;
    if (![data, project].every(existsSync)) continue;
    const worktrees = new Worktrees(directories as AppDirectories);
    // After a failure, the next process that needs the worktree commits it, and reports the error.
    await worktrees.withIdleKey(worktreeKey, () => commitAbandonedWorktree(worktrees, worktreeKey)).catch(() => {});
  }
}
