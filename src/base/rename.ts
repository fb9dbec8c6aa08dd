import { type PathLike, renameSync } from "node:fs";

/** About one second in total. */
const RETRY_DELAYS_MS = process.platform === "win32" ? [10, 20, 40, 80, 160, 320, 400] : [];
const FILE_IN_USE_CODES = /^(EPERM|EACCES|EBUSY)$/;

/**
 * Renames a file synchronously. Retries on Windows, where a rename fails while another process, such as a virus
 * scanner, has the file open.
 */
export function renameWithRetry(from: PathLike, to: PathLike): void {
  for (const delayMs of RETRY_DELAYS_MS) {
    try {
      renameSync(from, to);
      return;
    } catch (error) {
      if (!FILE_IN_USE_CODES.test((error as NodeJS.ErrnoException).code ?? "")) throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, delayMs);
    }
  }
  renameSync(from, to);
}
