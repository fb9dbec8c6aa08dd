// A lock on a directory, for what is not in a project's database. A live owner removes its own `owner.N` file. A dead owner's file stays and
// the next owner takes N + 1, so two processes that find the same dead owner cannot both win.
import { join } from "node:path";
import type { Disk } from "./disk";

/**
 * Makes this process the owner of `directory`. Returns the function that releases it, or undefined if a live
 * process owns it.
 */
export function acquireOwnership(disk: Disk, directory: string): (() => void) | undefined {
  const file = findFreeOwnerFile(disk, directory);
  if (!file || !disk.create(file, disk.identity)) return undefined;
  return () => disk.remove(file);
}

/** Whether a running process owns `directory`. */
export function hasLiveOwner(disk: Disk, directory: string): boolean {
  return findFreeOwnerFile(disk, directory) === undefined;
}

function findFreeOwnerFile(disk: Disk, directory: string): string | undefined {
  for (let epoch = 0; ;) {
    const file = join(directory, `owner.${epoch}`);
    const owner = disk.read(file)?.toString();
    if (owner === undefined) return file;
    if (disk.isAlive(owner)) return undefined;
    // The owner may have released the lock and exited since its identity was read.
    if (disk.read(file)?.toString() === owner) epoch++;
  }
}
