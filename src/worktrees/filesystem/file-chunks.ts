// Reads and writes files of any size in bounded memory. Chunks are byte strings (see byte-paths.ts).
import * as fs from "node:fs";
import { dirname } from "node:path";
import { pipeline } from "node:stream/promises";
import { lstatIfExists } from "./files";

const CHUNK_BYTES = 64 * 1024;

/** Yields the contents of the file `path`. Every chunk except the last has `CHUNK_BYTES` characters. */
export function* readByteStringChunks(path: fs.PathLike): Generator<string, undefined> {
  const descriptor = fs.openSync(path, "r");
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  try {
    for (let length = fs.readSync(descriptor, buffer); length > 0; length = fs.readSync(descriptor, buffer))
      yield buffer.toString("latin1", 0, length);
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Creates the file `path` with `mode` and the contents `chunks`. */
export function writeFileChunks(path: fs.PathLike, chunks: Iterable<string>, mode: number): void {
  const descriptor = fs.openSync(path, "w", mode);
  try {
    for (const chunk of chunks) fs.writeFileSync(descriptor, chunk, "latin1");
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Writes `chunks` to the file `path`, with mode 0600, and creates its directory if necessary. */
export async function saveStream(path: string, chunks: AsyncIterable<string>): Promise<void> {
  fs.mkdirSync(dirname(path), { recursive: true });
  await pipeline(chunks, fs.createWriteStream(path, { encoding: "latin1", mode: 0o600 }));
}

/** Returns whether both paths are files with the same contents, or symlinks with the same target. */
export function hasSameContents(firstPath: fs.PathLike, secondPath: fs.PathLike): boolean {
  const [first, second] = [lstatIfExists(firstPath), lstatIfExists(secondPath)];
  if (first?.isSymbolicLink() && second?.isSymbolicLink())
    return fs.readlinkSync(firstPath, "latin1") === fs.readlinkSync(secondPath, "latin1");
  if (!first?.isFile() || !second?.isFile() || first.size !== second.size) return false;
  const secondChunks = readByteStringChunks(secondPath);
  try {
    return readByteStringChunks(firstPath).every((chunk) => chunk === secondChunks.next().value);
  } finally {
    secondChunks.return(undefined);
  }
}
