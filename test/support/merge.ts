import { hasEdits } from "../../src/changes/change";
import type { Worktrees } from "../../src/changes/worktrees";

/**
 * Merges the changes of the worktree `key` without checks, and releases it. Returns a conflict; throws on any other
 * rejection.
 */
export async function mergeWithoutChecks(worktrees: Worktrees, key: string, destination = {}) {
  const change = await worktrees.snapshotChanges(key);
  const isMergeable = change && !("kind" in change);
  if (isMergeable && !hasEdits(change)) await worktrees.landEmpty(change);
  const rejection = isMergeable
    ? hasEdits(change) &&
      (await worktrees.land([change], destination, { shouldAccept: () => true })).rejections.get(key)
    : change;
  if (rejection && "kind" in rejection) {
    if (rejection.kind === "conflict") return { conflict: rejection.conflict };
    throw new Error(rejection.message);
  }
  await worktrees.release(key);
  const { files, readPatch: _, ...changes } = await worktrees.getChanges(key);
  return { merged: files, ...changes };
}
