// Finds the paths that may have changed since a copy record was saved, so that a refresh or a sync can skip the rest.

import { getScriptCommand } from "../../base/process/executables";
import { runProgram } from "../../base/process/spawn";
import { lstatIfExists } from "../filesystem/files";
import { getMetadataPaths } from "../filesystem/worktree-metadata";
import { compareRecordWithDisk, type RecordComparison } from "./record-comparison";

/** About 5,000 files. Comparing fewer is faster than starting a process. */
const MAX_IN_PROCESS_RECORD_BYTES = 400_000;

/**
 * Returns the paths that differ from the copy record of the worktree `root`: in the worktree or, if it is given, in
 * `source`. Returns undefined if any path may have changed.
 * This needs one `lstat` per file and dependency. For a large project a child process makes those calls on another
 * core, without blocking the host, and with short paths, which the kernel resolves faster.
 */
export async function findPossiblyChangedPaths(
  root: string,
  { source, only }: { source?: string; only?: string[] } = {},
): Promise<Set<string> | undefined> {
  const { recordFile } = getMetadataPaths(root);
  const recordBytes = lstatIfExists(recordFile)?.size;
  if (!recordBytes) return undefined;
  const comparison: RecordComparison = {
    record: recordFile,
    rootDirectory: source ?? root,
    stamp: source ? "from" : "is",
    only,
  };
  const possiblyChangedPaths =
    recordBytes > MAX_IN_PROCESS_RECORD_BYTES
      ? await compareInChildProcess(comparison)
      : compareRecordWithDisk(comparison);
  return possiblyChangedPaths && new Set(possiblyChangedPaths);
}

/** Returns undefined if the child process fails, as it does when the plugin is updated while the host is running. */
async function compareInChildProcess(comparison: RecordComparison): Promise<string[] | undefined> {
  const script = getScriptCommand("compare");
  if (!script) return undefined;
  const { program, args, ...options } = script;
  const result = await runProgram(program, args, { ...options, input: JSON.stringify(comparison) }).catch(
    () => undefined,
  );
  return result?.exitCode === 0 ? JSON.parse(result.stdout.toString()) : undefined;
}
