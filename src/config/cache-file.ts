// The rule for every cache: an entry is valid while this package's code, and the files that the entry was read from,
// are unchanged.

import { mkdirSync, readFileSync, type Stats } from "node:fs";
import { dirname, join } from "node:path";
import { crc32 } from "node:zlib";
import { getTimestampResolutionMs } from "../base/clock";
import { replaceFile } from "../base/replace-file";
import { computeSourceHash } from "./source-hash";

/** Defined by the build, so that the plugin and the CLI share their caches wherever each is installed. */
declare const BUILT_SOURCE_HASH: string | undefined;

const SOURCE_HASH =
  typeof BUILT_SOURCE_HASH === "string" ? BUILT_SOURCE_HASH : computeSourceHash(join(import.meta.dirname, "../.."));

/**
 * Returns a signature of a file's `stat` data that changes when the file does. Returns "" if the signature is not yet
 * reliable: a file that changed within the current tick of its file system's clock can change again and keep its
 * timestamps.
 */
export function computeCacheStamp({ size, mtimeMs, ctimeMs, ino }: Stats, now: number): string {
  return Math.abs(now - ctimeMs) < getTimestampResolutionMs(ctimeMs) ? "" : `${size} ${mtimeMs} ${ctimeMs} ${ino}`;
}

/**
 * Returns the content of a cache file, or undefined if the file is missing, is corrupt or was written by a different
 * version of the code.
 */
export function readCacheFile(file: string): Buffer | undefined {
  try {
    const bytes = readFileSync(file);
    const contentOffset = bytes.indexOf("\n") + 1;
    const content = bytes.subarray(contentOffset);
    return bytes.toString("utf8", 0, contentOffset) === buildCacheHeader(content) ? content : undefined;
  } catch {
    // On a cache miss, the caller reads the source files.
    return undefined;
  }
}

/**
 * Atomically writes `content` to a cache file, after a header with the source hash and a checksum. Write errors are
 * ignored.
 */
export function writeCacheFile(file: string, content: Buffer): void {
  try {
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    replaceFile(file, Buffer.concat([Buffer.from(buildCacheHeader(content)), content]), { mode: 0o600, flush: false });
  } catch {
    // The next load reads the source files again.
  }
}

function buildCacheHeader(content: Buffer): string {
  return `${SOURCE_HASH} ${crc32(content)}\n`;
}
