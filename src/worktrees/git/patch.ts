// Produces the patch between two trees, byte for byte and in bounded memory. Patches are byte strings.
import { isUtf8 } from "node:buffer";
import { pipeline, Readable } from "node:stream";
import { constants, createDeflate } from "node:zlib";
import { decodeByteString, listAncestorDirectories, toByteString } from "../filesystem/byte-paths";
import { LARGE_FILE_BYTES } from "./git";
import type { SnapshotRepository } from "./snapshot-repository";
import { ABSENT_MODE, type FileChange, getPaths } from "./trees";

const MAX_PREVIEW_BYTES = 4 * 1024 * 1024;
const BASE85_DIGITS = Buffer.from(
  "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
);
/** The character at index N starts a line of a binary patch that encodes N + 1 bytes. */
const LINE_LENGTH_CHARACTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/** Yields a patch that `git apply` accepts, in chunks. With `isUtf8Only`, a file in another encoding gets a binary patch. */
export type PatchReader = (isUtf8Only?: boolean) => AsyncIterable<string>;

export interface TreeDiff {
  /** A renamed file contributes both its old and its new path. */
  paths: string[];
  /** The patch as text to display: without binary content, and truncated if it is very long. */
  preview: string;
  readPatch: PatchReader;
}

interface SizedChange extends FileChange {
  oldSize: number;
  newSize: number;
}

/** Compares the trees `from` and `to`. */
export async function getTreeDiff(repository: SnapshotRepository, from: string, to: string): Promise<TreeDiff> {
  const changes = await repository.listFileChanges(from, to);
  const writableChanges = await listWritableChanges(repository, changes);
  const largeFiles = writableChanges.filter(({ oldSize, newSize }) => Math.max(oldSize, newSize) > LARGE_FILE_BYTES);
  async function* streamPatch(includesBinary: boolean, ownFiles = largeFiles): AsyncGenerator<string> {
    const exclusions = ownFiles.map(({ path }) => `:(exclude,literal)${decodeByteString(path)}`);
    const flags = ["--patch", "--find-renames", ...(includesBinary ? ["--binary"] : [])];
    yield* repository.streamGit(["diff-tree", ...flags, from, to, "--", ...exclusions]);
    for (const change of ownFiles) {
      yield formatHeader(change);
      if (!includesBinary) yield "Binary files differ\n";
      else {
        yield "GIT binary patch\n";
        yield* streamBinaryHunk(repository, change.newBlob, change.newSize);
        yield* streamBinaryHunk(repository, change.oldBlob, change.oldSize);
      }
    }
  }
  const { text, isTruncated } = await readPreview(streamPatch(false));
  const isComplete = !isTruncated && !text.includes("\nBinary files ");
  return {
    paths: getPaths(changes),
    preview: decodeByteString(text) + (isTruncated ? '… Truncated. "opun runs diff > FILE" saves all of it.\n' : ""),
    async *readPatch(isUtf8Only) {
      const blobs = isUtf8Only ? await listNonUtf8Blobs(isTruncated ? streamPatch(false) : [text]) : [];
      const ownFiles = writableChanges.filter(
        (change) =>
          largeFiles.includes(change) ||
          blobs.some((id) => change.oldBlob.startsWith(id) || change.newBlob.startsWith(id)),
      );
      yield* isComplete && blobs.length === 0 ? [text] : streamPatch(true, ownFiles);
    },
  };
}

/** Returns the abbreviated IDs of the blobs whose part of the patch is not valid UTF-8. */
async function listNonUtf8Blobs(chunks: AsyncIterable<string> | string[]): Promise<string[]> {
  const blobs = new Set<string>();
  let [partialLine, currentBlobs] = ["", [] as string[]];
  for await (const chunk of chunks) {
    const lines = (partialLine + chunk).split("\n");
    partialLine = lines.pop() ?? "";
    for (const line of lines) {
      currentBlobs = /^index (\w+)\.\.(\w+)/.exec(line)?.slice(1) ?? currentBlobs;
      if (/[\x80-\xff]/.test(line) && !isUtf8(Buffer.from(line, "latin1")))
        for (const id of currentBlobs) blobs.add(id);
    }
  }
  return [...blobs].filter((id) => /[^0]/.test(id));
}

async function readPreview(chunks: AsyncIterable<string>): Promise<{ text: string; isTruncated: boolean }> {
  let text = "";
  for await (const chunk of chunks) {
    text += chunk;
    // Truncate at a line boundary, so that no partial secret escapes masking.
    if (text.length > MAX_PREVIEW_BYTES) return { text: text.slice(0, text.lastIndexOf("\n") + 1), isTruncated: true };
  }
  return { text, isTruncated: false };
}

/** Returns the changes whose binary patch can be written here, as it is for a large file, which git would load whole. */
async function listWritableChanges(repository: SnapshotRepository, changes: FileChange[]): Promise<SizedChange[]> {
  const addedBlobs = new Set(changes.filter(({ oldMode }) => oldMode === ABSENT_MODE).map(({ newBlob }) => newBlob));
  const deletedBlobs = new Set(changes.filter(({ newMode }) => newMode === ABSENT_MODE).map(({ oldBlob }) => oldBlob));
  const candidates = changes.filter(({ path, oldMode, newMode, oldBlob, newBlob }) => {
    const isRename =
      newMode === ABSENT_MODE ? addedBlobs.has(oldBlob) : oldMode === ABSENT_MODE && deletedBlobs.has(newBlob);
    const isRegularFile = [oldMode, newMode].every((mode) => mode === ABSENT_MODE || mode.startsWith("100"));
    // An argument cannot name a path that is not UTF-8.
    return isRegularFile && !isRename && oldBlob !== newBlob && toByteString(decodeByteString(path)) === path;
  });
  if (candidates.length === 0) return [];
  const input = candidates.map(({ oldBlob, newBlob }) => `${oldBlob}\n${newBlob}\n`).join("");
  const output = await repository.runGit(["cat-file", "--batch-check=%(objectsize)"], { input });
  const directories = new Set(getPaths(changes).flatMap(listAncestorDirectories));
  // The absent side of a change is reported as missing.
  const sizes = output.split("\n").map((line) => Number(line) || 0);
  return (
    candidates
      .map((change, index) => ({ ...change, oldSize: sizes[2 * index] ?? 0, newSize: sizes[2 * index + 1] ?? 0 }))
      // A pathspec that excludes a file also excludes a directory of that name.
      .filter(({ path }) => !directories.has(path))
  );
}

function formatHeader({ path, oldMode, newMode, oldBlob, newBlob }: FileChange): string {
  const escapedPath = path.replace(/[^ -~]|["\\]/g, (byte) => `\\${byte.charCodeAt(0).toString(8).padStart(3, "0")}`);
  const quote = escapedPath === path ? "" : '"';
  const lines = [`diff --git ${quote}a/${escapedPath}${quote} ${quote}b/${escapedPath}${quote}`];
  if (oldMode === ABSENT_MODE) lines.push(`new file mode ${newMode}`);
  else if (newMode === ABSENT_MODE) lines.push(`deleted file mode ${oldMode}`);
  else if (oldMode !== newMode) lines.push(`old mode ${oldMode}`, `new mode ${newMode}`);
  lines.push(`index ${oldBlob}..${newBlob}${oldMode === newMode ? ` ${newMode}` : ""}`);
  return `${lines.join("\n")}\n`;
}

/** Yields a `literal` hunk: the deflated contents of `blob`, in lines of base 85. */
async function* streamBinaryHunk(repository: SnapshotRepository, blob: string, size: number): AsyncGenerator<string> {
  async function* readBlob(): AsyncGenerator<Buffer> {
    if (size === 0) return;
    for await (const chunk of repository.streamGit(["cat-file", "blob", blob])) yield Buffer.from(chunk, "latin1");
  }
  yield `literal ${size}\n`;
  // An error destroys the deflate stream, and so surfaces in the loop.
  const deflated = pipeline(Readable.from(readBlob()), createDeflate({ level: constants.Z_BEST_SPEED }), () => {});
  let pendingBytes = Buffer.alloc(0);
  for await (const chunk of deflated) {
    const bytes = Buffer.concat([pendingBytes, chunk]);
    const end = bytes.length - (bytes.length % LINE_LENGTH_CHARACTERS.length);
    yield encodeBase85Lines(bytes.subarray(0, end));
    pendingBytes = bytes.subarray(end);
  }
  yield `${encodeBase85Lines(pendingBytes)}\n`;
}

function encodeBase85Lines(bytes: Buffer): string {
  const paddedBytes = Buffer.concat([bytes, Buffer.alloc(3)]);
  const output = Buffer.allocUnsafe(2 * bytes.length + 8);
  let length = 0;
  for (let start = 0; start < bytes.length; start += LINE_LENGTH_CHARACTERS.length) {
    const end = Math.min(start + LINE_LENGTH_CHARACTERS.length, bytes.length);
    output[length++] = LINE_LENGTH_CHARACTERS.charCodeAt(end - start - 1);
    for (let offset = start; offset < end; offset += 4, length += 5) {
      let value = paddedBytes.readUInt32BE(offset);
      for (let index = 4; index >= 0; index--) {
        const quotient = Math.floor(value / 85);
        output[length + index] = BASE85_DIGITS[value - quotient * 85] ?? 0;
        value = quotient;
      }
    }
    output[length++] = 0x0a;
  }
  return output.toString("latin1", 0, length);
}
