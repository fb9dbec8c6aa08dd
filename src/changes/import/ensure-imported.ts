import { existsSync } from "node:fs";
import { join } from "node:path";
import { localDisk } from "../../store/disk";
import { lstatIfExists } from "../../worktrees/filesystem/files";
import type { ChangeContext } from "../context";

const MARKER_TEXT = "This file keeps versions before 0.3.0 away from the worktrees.\n";

/**
 * Imports the worktree state of formats 1 and 2, once. Those versions need `leases` and `worktrees/lock` to be
 * directories, so with regular files there they fail before they touch a worktree. `leases` is empty until the import
 * has finished.
 */
export async function ensureImported(context: ChangeContext): Promise<void> {
  const { stateDirectory, database } = context.store;
  const [lockPath, markerPath] = [join(stateDirectory, "lock"), join(database.directory, "leases")];
  const stats = lstatIfExists(markerPath);
  if (stats?.isFile() && stats.size > 0) return;
  const isNewProject = !existsSync(join(stateDirectory, "tasks")) && localDisk.create(markerPath, MARKER_TEXT);
  if (isNewProject) return void localDisk.create(lockPath, "");
  await (await import("./importer")).importWorktreeState(context, { lockPath, markerPath, markerText: MARKER_TEXT });
}
