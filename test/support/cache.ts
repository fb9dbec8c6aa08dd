// A temporary directory for what a test run computes once: builds and compiled code.
import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

let processCacheDirectory: string | undefined;

/**
 * Returns `OPUN_TEST_CACHE`, which run-tests.ts shares between its workers, or else a temporary directory of this
 * process.
 */
export function getCacheDirectory(): string {
  if (process.env.OPUN_TEST_CACHE) return process.env.OPUN_TEST_CACHE;
  if (!processCacheDirectory) {
    processCacheDirectory = realpathSync(mkdtempSync(join(tmpdir(), "opun-cache-")));
    process.once("exit", removeCacheDirectory);
  }
  return processCacheDirectory;
}

/** Removes the directory if this process created it. `bun test` emits no `exit` event, so preload.ts calls this. */
export function removeCacheDirectory(): void {
  if (processCacheDirectory) rmSync(processCacheDirectory, { recursive: true, force: true, maxRetries: 5 });
  processCacheDirectory = undefined;
}
