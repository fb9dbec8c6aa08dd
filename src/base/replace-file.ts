// The `atomically` package is not used: it treats a short write on a full disk as complete, and importing it installs
// signal handlers.
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join, resolve } from "node:path";
import { renameWithRetry } from "./rename";
import { resolveSymlinks } from "./symlinks";
import { ignoreErrorCode } from "./system-error";

/** A killed process can leave a temporary file with this prefix next to the file that it was replacing. */
export const TEMP_FILE_PREFIX = ".opun-draft-";

/**
 * Atomically creates or replaces `file` with `content`, preserving its mode and owner and writing through symlinks.
 * `mode` applies only to a new file. Pass `flush: false` if the file need not survive a power failure.
 */
export function replaceFile(file: string, content: string | Buffer, { mode = 0o666, flush = true } = {}): void {
  const existingStats = fs.statSync(file, { throwIfNoEntry: false });
  if (existingStats && !existingStats.isFile()) {
    // A pipe or a device, such as /dev/null.
    fs.writeFileSync(file, content);
    return;
  }
  const target = resolveSymlinks(resolve(file));
  const tempFile = join(dirname(target), TEMP_FILE_PREFIX + randomUUID());
  fs.mkdirSync(dirname(target), { recursive: true });
  try {
    fs.writeFileSync(tempFile, content, { mode: existingStats?.mode ?? mode, flush });
    if (existingStats) {
      ignoreErrorCode("EPERM", () => fs.chownSync(tempFile, existingStats.uid, existingStats.gid));
      ignoreErrorCode("EPERM", () => fs.chmodSync(tempFile, existingStats.mode));
    }
    renameWithRetry(tempFile, target);
  } finally {
    fs.rmSync(tempFile, { force: true });
  }
}
