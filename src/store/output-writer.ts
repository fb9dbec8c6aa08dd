// Stores a job's outputs in its directory. Files are named by the SHA-256 of their bytes, so each is stored once.

import { isUtf8 } from "node:buffer";
import { createHash, randomUUID } from "node:crypto";
import { appendFileSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { computeSha256 } from "../base/sha256";
import type { Output, StoredOutput } from "../engine/output";
import { tryParseJson } from "../formats/value";
import { localDisk } from "./disk";
import {
  buildExcerpt,
  getOutputByteCount,
  type OutputPart,
  readFileChunks,
  readMaskedChunks,
  readPartChunks,
  toMaskedCopyPath,
} from "./outputs";

/** A text up to this size is inlined in the journal. For a longer text, the journal holds an excerpt of this size. */
const MAX_INLINE_BYTES = 2000;
/** Most commands print less than this, and therefore open no file while they run. */
const MAX_BUFFERED_BYTES = 64 * 1024;

/**
 * Lists the credentials in the stored outputs with their masks, because the environment of a resume may no longer
 * contain them.
 */
const MASKS_FILE = "masks.jsonl";

export interface MaskedChunk {
  text: string;
  isMasked: boolean;
  /** The mask of each credential that was detected by its name, and that its format alone might not reveal. */
  masksByValue: Map<string, string>;
}

export interface Masker {
  registerMask(value: string, mask: string): void;
  mask(text: string): string;
  maskChunks(chunks: Iterable<Buffer>): Iterable<MaskedChunk>;
}

export class OutputWriter {
  constructor(
    private readonly directory: string,
    private readonly masker: Masker,
  ) {}

  /**
   * Registers the masks in `MASKS_FILE` with the masker. Needed for a resume, whose steps may forward the output of
   * earlier steps.
   */
  loadSavedMasks(): void {
    const lines = localDisk.read(join(this.directory, MASKS_FILE))?.toString().split("\n") ?? [];
    for (const entry of lines.map(tryParseJson)) if (Array.isArray(entry)) this.masker.registerMask(entry[0], entry[1]);
  }

  /**
   * Returns `output` in a form that the journal may hold: a text that is long or contains a credential is stored in a
   * file. An already stored output is returned unchanged.
   */
  toJournalOutput(output: Output): Output {
    const { text, stored } = output;
    return stored || this.canInlineInJournal(text) ? { text, stored } : this.store([Buffer.from(text)]);
  }

  store(chunks: Iterable<Buffer>): Output {
    const spool = this.createSpool();
    try {
      for (const chunk of chunks) spool.write(chunk);
      return spool.finish();
    } finally {
      spool.discard();
    }
  }

  /** Stores `text` in a file regardless of its length. No masked copy is made, because the file is never displayed. */
  storeAsFile(text: string): StoredOutput {
    const tempFile = new TempFile(this.directory);
    const hash = computeSha256(text);
    tempFile.append(text);
    return { sha256: hash, size: Buffer.byteLength(text), file: tempFile.moveTo(hash) };
  }

  /** Returns a spool for bytes that arrive incrementally. */
  createSpool(): OutputSpool {
    return new OutputSpool(this.directory, (tempFile) => this.finalizeOutput(tempFile));
  }

  /** Returns the concatenation of `parts`. Stored parts are referenced, not copied. */
  concatenate(parts: OutputPart[]): Output {
    const size = parts.reduce((sum, part) => sum + getOutputByteCount(part), 0);
    if (size <= MAX_BUFFERED_BYTES) return this.store(readPartChunks(parts, "exact"));
    const listedParts = parts.map((part): OutputPart => {
      const { text, stored } = this.toJournalOutput(part);
      const { trim } = part;
      return stored ? { text: "", stored: { ...stored, file: basename(stored.file) }, trim } : { text, trim };
    });
    const digest = new ContentDigest();
    for (const chunk of readPartChunks(parts, "exact")) digest.add(chunk);
    const { file } = this.storeAsFile(JSON.stringify(listedParts));
    return toOutputWithExcerpt({ ...digest.finish(), file, joined: true });
  }

  private canInlineInJournal(text: string): boolean {
    return Buffer.byteLength(text) <= MAX_INLINE_BYTES && this.masker.mask(text) === text;
  }

  private finalizeOutput({ tempFile, unwrittenBytes, ...hashAndSize }: SpooledContent): Output {
    const isShort = hashAndSize.size <= MAX_INLINE_BYTES && isUtf8(unwrittenBytes);
    if (isShort && this.canInlineInJournal(unwrittenBytes.toString())) return { text: unwrittenBytes.toString() };
    tempFile.append(unwrittenBytes);
    const file = tempFile.moveTo(hashAndSize.sha256);
    return toOutputWithExcerpt({ ...hashAndSize, file, masked: this.saveMaskedCopy(file) });
  }

  /**
   * Writes a masked copy of `file` and returns true, if the file contains a credential. This is done at write time,
   * because a later reader may not know the credentials.
   */
  private saveMaskedCopy(file: string): true | undefined {
    const readMaskedFileChunks = (): Iterable<MaskedChunk> => this.masker.maskChunks(readFileChunks(file));
    if (!hasMatchingItem(readMaskedFileChunks(), ({ isMasked }) => isMasked)) return undefined;
    const maskedCopy = new TempFile(this.directory);
    const masks = new Map<string, string>();
    for (const { text, masksByValue } of readMaskedFileChunks()) {
      maskedCopy.append(text);
      for (const [value, mask] of masksByValue) masks.set(value, mask);
    }
    // The newline precedes the entry, so that a partially written entry cannot corrupt the next.
    for (const entry of masks) localDisk.append(join(this.directory, MASKS_FILE), `\n${JSON.stringify(entry)}`);
    maskedCopy.moveTo(basename(toMaskedCopyPath(file)));
    return true;
  }
}

interface SpooledContent extends Pick<StoredOutput, "sha256" | "size"> {
  tempFile: TempFile;
  unwrittenBytes: Buffer;
}

export class OutputSpool {
  private readonly tempFile: TempFile;
  private readonly digest = new ContentDigest();
  private bufferedChunks: Buffer[] = [];
  private bufferedBytes = 0;
  private writeError?: unknown;

  constructor(
    directory: string,
    private readonly finalizeOutput: (spooled: SpooledContent) => Output,
  ) {
    this.tempFile = new TempFile(directory);
  }

  /** Never throws, because it is called from a stream listener. `finish` throws the error of a failed write. */
  write(chunk: Buffer): void {
    if (this.writeError) return;
    this.digest.add(chunk);
    this.bufferedChunks.push(chunk);
    this.bufferedBytes += chunk.length;
    if (this.bufferedBytes <= MAX_BUFFERED_BYTES) return;
    try {
      for (const bufferedChunk of this.bufferedChunks) this.tempFile.append(bufferedChunk);
    } catch (error) {
      this.writeError = error;
    }
    this.bufferedChunks = [];
    this.bufferedBytes = 0;
  }

  finish(): Output {
    if (this.writeError) throw this.writeError;
    return this.finalizeOutput({
      ...this.digest.finish(),
      tempFile: this.tempFile,
      unwrittenBytes: Buffer.concat(this.bufferedChunks),
    });
  }

  /** Deletes the temporary file. Must always be called; it does nothing after `finish`. */
  discard(): void {
    this.tempFile.remove();
  }
}

/** A temporary file that is renamed to its final name only once it is complete. */
class TempFile {
  private path?: string;

  constructor(private readonly directory: string) {}

  append(content: Buffer | string): void {
    if (!this.path) mkdirSync(this.directory, { recursive: true, mode: 0o700 });
    this.path ??= join(this.directory, `${randomUUID()}.draft`);
    appendFileSync(this.path, content, { mode: 0o600 });
  }

  moveTo(name: string): string {
    const file = join(this.directory, name);
    if (this.path) renameSync(this.path, file);
    this.path = undefined;
    return file;
  }

  remove(): void {
    if (this.path) rmSync(this.path, { force: true });
  }
}

class ContentDigest {
  private readonly hash = createHash("sha256");
  private size = 0;

  add(chunk: Buffer): void {
    this.hash.update(chunk);
    this.size += chunk.length;
  }

  finish(): Pick<StoredOutput, "sha256" | "size"> {
    return { sha256: this.hash.digest("hex"), size: this.size };
  }
}

function toOutputWithExcerpt(stored: StoredOutput): Output {
  return { text: buildExcerpt(readMaskedChunks({ text: "", stored }), MAX_INLINE_BYTES), stored };
}

/** Like `Array.prototype.some`: stops consuming `items` at the first match. */
function hasMatchingItem<T>(items: Iterable<T>, predicate: (item: T) => boolean): boolean {
  for (const item of items) if (predicate(item)) return true;
  return false;
}
