// Tells a check's ignored output, such as `target/`, from the ignored files that a task wrote. This goes by file times,
// because comparing the ignored files around each check would visit every dependency twice more.
import { listAncestorDirectories, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { lstatIfExists } from "../../worktrees/filesystem/files";
import type { ChangeContext } from "../context";

/** Records that a check has run in the worktree of `key`, from `startTime` until now. */
export async function recordCheckPeriod({ store }: ChangeContext, key: string, startTime: number): Promise<void> {
  const period: [number, number] = [startTime, Date.now() + 1];
  await store.write(() =>
    store.updateWorktree(key, { checkPeriods: [...(store.getWorktree(key).checkPeriods ?? []), period] }),
  );
}

/** Returns those of the changed `paths` in the worktree `root` of `key` that are not a check's output. */
export function omitCheckOutput(context: ChangeContext, key: string, root: string, paths: string[]): string[] {
  const { checkPeriods = [] } = context.store.getWorktree(key);
  const isInCheck = (time = 0): boolean => checkPeriods.some(([start, end]) => start < time && time < end);
  const readStats = (path: string, directory = root) => lstatIfExists(resolveBytePath(directory, path));
  return paths.filter((path) => {
    const stats = readStats(path);
    // A deletion changes the time of the nearest directory that remains.
    if (!stats)
      return !isInCheck(
        listAncestorDirectories(path)
          .map((ancestor) => readStats(ancestor))
          .find(Boolean)?.ctimeMs,
      );
    // A file that the task has created stays its own when a check rewrites it.
    return !(isInCheck(stats.ctimeMs) && (isInCheck(stats.birthtimeMs) || readStats(path, context.repository.project)));
  });
}
