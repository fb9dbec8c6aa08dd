// Reads outputs: raw for steps, files and pipes, and masked for users and models.
import { closeSync, openSync, readFileSync, readSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { ignoreErrorCode } from "../base/system-error";
import { formatCount } from "../base/text";
import { UserError } from "../base/user-error";
import type { Output, StoredOutput } from "../engine/output";
import type { Task } from "../engine/task";

const CHUNK_BYTES = 1 << 20;
const MAX_DISPLAY_BYTES = 4_000_000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: a colour code begins with one.
const PARTIAL_SEQUENCE_AT_END = /(\ufffd|\x1b(\[[\d;]{0,20})?)$/;
const PARTIAL_SEQUENCE_AT_START = /^(\ufffd{1,3}|\[?[\d;]{1,20}m)/;

/** One part of a joined output. With `trim`, its leading and trailing whitespace is removed. */
export type OutputPart = Output & { trim?: true };

type OutputVariant = "exact" | "shown";

/** Returns the output's raw, unmasked bytes in chunks. Throws a `UserError` if its stored file has been deleted. */
export function readRawChunks(output: Output): Iterable<Buffer> {
  return readChunks(output, "exact");
}

/**
 * Returns the whole output in chunks, with credentials masked. Falls back to the journal's excerpt if the stored file
 * has been deleted.
 */
export function readMaskedChunks(output: Output): Iterable<Buffer> {
  return isStoredFileMissing(output) ? [Buffer.from(output.text)] : readChunks(output, "shown");
}

/** Returns the output's complete, unmasked text, reading it from disk if it is stored. */
export function readRawText(output: Output): string {
  return output.stored ? Buffer.concat([...readRawChunks(output)]).toString() : output.text;
}

/**
 * Returns the output's text with credentials masked. Past `maxBytes`, the middle is replaced with a marker that gives
 * the omitted byte count.
 */
export function readMaskedText(output: Output, maxBytes = MAX_DISPLAY_BYTES): string {
  return !output.stored && output.text.length * 3 <= maxBytes
    ? output.text
    : buildExcerpt(readMaskedChunks(output), maxBytes);
}

/** Returns a task's prompt with credentials masked, truncated in the middle past `maxBytes`. */
export function readMaskedPrompt(
  { prompt, storedPrompt }: Pick<Task, "prompt" | "storedPrompt">,
  maxBytes?: number,
): string {
  return readMaskedText({ text: prompt, stored: storedPrompt }, maxBytes);
}

/**
 * Returns the path of the file that holds the whole output with credentials masked, or undefined for an inline or
 * joined output.
 */
export function getMaskedFilePath({ stored }: Output): string | undefined {
  if (!stored || stored.joined) return undefined;
  return stored.masked ? toMaskedCopyPath(stored.file) : stored.file;
}

export function toMaskedCopyPath(file: string): string {
  return `${file}.masked`;
}

/** Whether the output is empty or contains only whitespace. */
export function isOutputBlank(output: Output): boolean {
  for (const chunk of readRawChunks(output)) if (chunk.some(isNonWhitespaceByte)) return false;
  return true;
}

export function getOutputByteCount({ text, stored }: Output): number {
  return stored?.size ?? Buffer.byteLength(text);
}

/** Yields the bytes of `parts` in order: raw if `variant` is "exact", masked if it is "shown". */
export function* readPartChunks(parts: OutputPart[], variant: OutputVariant): Generator<Buffer> {
  for (const part of parts) yield* part.trim ? trimChunks(readChunks(part, variant)) : readChunks(part, variant);
}

/** Yields the bytes of a stored output file in chunks. Throws a `UserError` if the file has been deleted. */
export function* readFileChunks(file: string): Generator<Buffer> {
  const descriptor = ignoreErrorCode("ENOENT", () => openSync(file, "r"));
  if (descriptor === undefined) throw createDeletedOutputError(file);
  try {
    const size = Math.min(CHUNK_BYTES, statSync(file).size);
    for (;;) {
      const chunk = Buffer.allocUnsafe(size);
      const length = readSync(descriptor, chunk);
      if (length === 0) return;
      yield chunk.subarray(0, length);
    }
  } finally {
    closeSync(descriptor);
  }
}

/**
 * Returns a stream as text, using bounded memory. Past `maxBytes`, the middle is replaced with a marker that gives the
 * omitted byte count.
 */
export function buildExcerpt(chunks: Iterable<Buffer>, maxBytes: number): string {
  const halfBytes = Math.ceil(maxBytes / 2);
  const head: Buffer[] = [];
  const tail: Buffer[] = [];
  let size = 0;
  let tailSize = 0;
  for (const chunk of chunks) {
    const headBytesLeft = Math.max(0, halfBytes - size);
    size += chunk.length;
    if (headBytesLeft > 0) head.push(chunk.subarray(0, headBytesLeft));
    if (chunk.length <= headBytesLeft) continue;
    tail.push(chunk.subarray(headBytesLeft));
    tailSize += chunk.length - headBytesLeft;
    while (tailSize - (tail[0]?.length ?? 0) >= halfBytes) tailSize -= tail.shift()?.length ?? 0;
  }
  if (size <= 2 * halfBytes) return Buffer.concat([...head, ...tail]).toString();
  // A cut may fall inside a multi-byte character or an ANSI colour code, so remove the partial sequence.
  const start = Buffer.concat(head).toString().replace(PARTIAL_SEQUENCE_AT_END, "");
  const end = Buffer.concat(tail).subarray(-halfBytes).toString().replace(PARTIAL_SEQUENCE_AT_START, "");
  const omittedBytes = Math.max(1, size - Buffer.byteLength(start + end));
  return `${start}\n[… ${formatCount(omittedBytes, "byte")} left out …]\n${end}`;
}

function readChunks(output: Output, variant: OutputVariant): Iterable<Buffer> {
  const { text, stored } = output;
  if (!stored) return [Buffer.from(text)];
  if (stored.joined) return readPartChunks(readJoinedParts(stored), variant);
  if (variant === "shown") return readFileChunks(getMaskedFilePath(output) ?? stored.file);
  // A power cut can truncate the file of a result that had not been reported yet.
  const size = statSync(stored.file, { throwIfNoEntry: false })?.size ?? stored.size;
  if (size < stored.size)
    throw new UserError(
      `The stored output ${stored.file} has ${size} of its ${stored.size} bytes. Run the step that made it again.`,
    );
  return readFileChunks(stored.file);
}

function readJoinedParts({ file }: StoredOutput): OutputPart[] {
  const listing = ignoreErrorCode("ENOENT", () => readFileSync(file, "utf8"));
  if (listing === undefined) throw createDeletedOutputError(file);
  const parts: OutputPart[] = JSON.parse(listing);
  for (const { stored } of parts) if (stored) stored.file = join(dirname(file), stored.file);
  return parts;
}

function isStoredFileMissing({ stored }: Output): boolean {
  return stored !== undefined && !statSync(stored.file, { throwIfNoEntry: false });
}

function createDeletedOutputError(file: string): UserError {
  return new UserError(`The stored output ${file} has been deleted. Run the step that made it again.`);
}

function* trimChunks(chunks: Iterable<Buffer>): Generator<Buffer> {
  let pendingWhitespace: Buffer[] | undefined;
  for (const chunk of chunks) {
    const end = chunk.findLastIndex(isNonWhitespaceByte) + 1;
    if (end === 0) {
      pendingWhitespace?.push(chunk);
      continue;
    }
    yield* pendingWhitespace ?? [];
    yield chunk.subarray(pendingWhitespace ? 0 : chunk.findIndex(isNonWhitespaceByte), end);
    pendingWhitespace = [chunk.subarray(end)];
  }
}

/** Whether `byte` is neither a space nor in the range from tab to carriage return. */
function isNonWhitespaceByte(byte: number): boolean {
  return byte !== 0x20 && (byte < 0x09 || byte > 0x0d);
}
