// Completes or rolls back a file transaction that a killed process of an earlier version left behind. The name of the
// plan file is its phase: `plan` is rolled back, and `done` has committed but may not have written its state files.
import * as fs from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { renameWithRetry } from "../../base/rename";
import { TEMP_FILE_PREFIX } from "../../base/replace-file";
import { localDisk } from "../../store/disk";
import { listAncestorDirectories, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { hasSameContents } from "../../worktrees/filesystem/file-chunks";
import {
  copyFileOrSymlink,
  createParentDirectories,
  getEntryKind,
  removeTree,
  writeFileDurably,
} from "../../worktrees/filesystem/files";
import { getStagingDirectory } from "../../worktrees/transaction/file-staging";
import { recoverFileTransaction, removeDirectoryIfEmpty } from "../../worktrees/transaction/file-transaction";

const PLAN_ID = "imported";

const stateFileSchema = z.object({ file: z.string(), text: z.string() });

const planSchema = z.looseObject({
  root: z.string(),
  /** The earlier plans have only this list, and copies of the old files in the directory `old`. */
  paths: z.array(z.string()).optional(),
  receipt: z.union([stateFileSchema.array(), stateFileSchema]).optional(),
  stateFiles: z.array(stateFileSchema).optional(),
});

export function recoverOldTransaction(directory: string): void {
  for (const phase of ["prepared", "plan", "done"]) {
    const file = join(directory, phase);
    const text = localDisk.read(file)?.toString();
    if (!text) continue;
    const plan = planSchema.parse(JSON.parse(text));
    const stateFiles = phase === "done" ? [plan.stateFiles ?? plan.receipt ?? []].flat() : [];
    for (const stateFile of stateFiles) writeFileDurably(stateFile.file, stateFile.text);
    if (plan.paths && phase === "plan") restoreOldFiles(directory, plan.root, plan.paths);
    // Apart from its ID, a later plan has the present format.
    if (!plan.paths)
      writeFileDurably(phase === "done" ? join(directory, "prepared") : file, JSON.stringify({ ...plan, id: PLAN_ID }));
    if (plan.paths || phase === "done") fs.rmSync(file);
  }
  recoverFileTransaction(directory, undefined);
}

/** Leaves alone the files that have been edited since. */
function restoreOldFiles(transactionDirectory: string, root: string, paths: string[]): void {
  const [oldDirectory, newDirectory] = [join(transactionDirectory, "old"), getStagingDirectory(transactionDirectory)];
  const hasFile = (directory: string, path: string): boolean => getEntryKind(directory, path) === "file";
  const isInstalled = (path: string, stagedPath = path): boolean =>
    hasSameContents(resolveBytePath(root, path), resolveBytePath(newDirectory, stagedPath));
  const getTempPath = (path: string, name: string): string => `${listAncestorDirectories(path)[0] ?? "."}/${name}`;
  for (const path of paths) {
    const draftPath = getTempPath(path, ".opun-draft");
    if (isInstalled(draftPath, path)) fs.unlinkSync(resolveBytePath(root, draftPath));
    if (hasFile(oldDirectory, path) || !isInstalled(path)) continue;
    fs.unlinkSync(resolveBytePath(root, path));
    for (const directory of listAncestorDirectories(path)) removeDirectoryIfEmpty(root, directory);
  }
  for (const path of paths.filter((path) => hasFile(oldDirectory, path))) {
    if (hasFile(newDirectory, path) ? !isInstalled(path) : getEntryKind(root, path)) continue;
    const tempPath = resolveBytePath(root, getTempPath(path, `${TEMP_FILE_PREFIX}rollback`));
    createParentDirectories(root, path);
    removeTree(tempPath);
    copyFileOrSymlink(resolveBytePath(oldDirectory, path), tempPath);
    renameWithRetry(tempPath, resolveBytePath(root, path));
  }
}
