// Frees worktrees. The code that does so is loaded only if the project has any.

import { existsSync } from "node:fs";
import { join } from "node:path";
import type { App } from "../app/app";
import type { KeptWorktree } from "../changes/maintenance";

type WorktreeContext = Pick<App, "directories" | "getWorktrees">;

/** Releases the worktrees that no task is using, within the limits. Returns those that stay with unfinished work. */
export async function releaseUnusedWorktrees(context: WorktreeContext): Promise<KeptWorktree[]> {
  if (!existsSync(join(context.directories.data, "worktrees"))) return [];
  return (await import("../changes/maintenance")).releaseUnusedWorktrees(await context.getWorktrees());
}

/** Deletes the changes of `keys`, whose jobs are gone, and all unused worktrees. See `pruneChanges`. */
export async function deleteWorktreeState(
  context: WorktreeContext,
  keys: string[],
  savedKeys?: Set<string>,
): Promise<string[]> {
  const { directories } = context;
  if (!existsSync(join(directories.data, "worktrees")) || !existsSync(join(directories.project, ".git"))) return [];
  return (await import("../changes/maintenance")).pruneChanges(await context.getWorktrees(), keys, savedKeys);
}
