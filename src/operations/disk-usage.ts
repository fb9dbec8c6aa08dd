// Measures the disk space that a project's stored runs and worktrees take.
import { lstatSync, readdirSync } from "node:fs";
import { join } from "node:path";
import type { AppDirectories } from "../config/directories";
import { getWorktreesDirectory } from "../config/worktrees-directory";

/** In bytes. */
export interface DiskUsage {
  /** The database, the outputs and the snapshots. */
  runs: number;
  worktrees: number;
}

export function measureProjectDiskUsage(directories: AppDirectories): DiskUsage {
  // The worktrees can be inside the data directory.
  const visitedInodes = new Set<string>();
  const worktrees = measureDiskUsage(getWorktreesDirectory(directories), visitedInodes);
  return { runs: measureDiskUsage(directories.data, visitedInodes), worktrees };
}

/** Returns the bytes allocated under `path`. Symlinks are not followed, and hard links count once. */
export function measureDiskUsage(path: string, visitedInodes = new Set<string>()): number {
  try {
    const stats = lstatSync(path, { bigint: true });
    const inode = `${stats.dev} ${stats.ino}`;
    if (visitedInodes.has(inode)) return 0;
    if (stats.isDirectory() || stats.nlink > 1) visitedInodes.add(inode);
    const names = stats.isDirectory() ? readdirSync(path) : [];
    return names.reduce(
      (sum, name) => sum + measureDiskUsage(join(path, name), visitedInodes),
      Number(stats.blocks) * 512,
    );
  } catch {
    // A running task has deleted the path, or it is not readable.
    return 0;
  }
}

/** Formats a size as `12 kB`, `3.4 MB` or `1.2 GB`. */
export function formatByteCount(byteCount: number): string {
  if (byteCount < 1e6) return `${Math.round(byteCount / 1e3)} kB`;
  return byteCount < 1e9 ? `${(byteCount / 1e6).toFixed(1)} MB` : `${(byteCount / 1e9).toFixed(1)} GB`;
}

export function formatDiskUsage({ runs, worktrees }: DiskUsage): string {
  return `${formatByteCount(runs)} of runs and snapshots, ${formatByteCount(worktrees)} of worktrees`;
}
