import { isUtf8 } from "node:buffer";
import { computeSha256 } from "../base/sha256";
import type { Output } from "../engine/output";
import type { ResultData } from "../engine/run";
import { isMap } from "../formats/source";
import { Secret } from "../formats/value";
import { readRawChunks } from "../store/outputs";
import { readRawData } from "../store/result-data";

const MAX_DIGESTED_BYTES = 4_000_000;

/**
 * Returns a 16-character hash of `parts` that does not depend on the order of object keys. Secrets contribute only
 * their masks, so no environment value is hashed.
 */
export function computeDigest(...parts: unknown[]): string {
  const text = JSON.stringify(parts, (_, value: unknown) => {
    if (value instanceof Secret) return value.masked;
    return isMap(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  });
  return computeSha256(text).slice(0, 16);
}

/**
 * Returns the string that represents `output` in a digest: its text, or its SHA-256 if it is large or binary. The
 * string is the same whether the output is in memory, in the journal or in a stored file.
 */
export function getDigestContent(output: Output): string {
  const { text, stored } = output;
  if (!stored) return text;
  if (stored.size > MAX_DIGESTED_BYTES) return stored.sha256;
  const bytes = Buffer.concat([...readRawChunks(output)]);
  return isUtf8(bytes) ? bytes.toString() : stored.sha256;
}

/** Returns a hash of a step result's state, output and data. */
export function computeResultDigest(result: Output & ResultData & { state: string }): string {
  // The data is derived from the output, so a large output's data need not be read.
  const isLarge = (result.stored?.size ?? 0) > MAX_DIGESTED_BYTES;
  return computeDigest(result.state, getDigestContent(result), isLarge ? undefined : readRawData(result));
}
