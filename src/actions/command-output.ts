// Collects a command's output: the raw bytes for storage, and truncated text for users and models.
import { StringDecoder } from "node:string_decoder";

const DEFAULT_MAX_OUTPUT_LENGTH = 1_000_000;
export const MAX_COMMAND_OUTPUT_BYTES = 256_000_000;

type OutputStreamName = "stdout" | "stderr";

export interface CommandOutputOptions {
  /** Maximum number of characters kept of each stream, split between its head and tail. */
  maxOutputLength?: number;
  /** Receives every byte in order of arrival, before the command settles. Must not throw. */
  onOutput?(stream: OutputStreamName, chunk: Buffer): void;
}

export interface CommandOutputExcerpts {
  stdout: string;
  stderr: string;
  /** Both streams, interleaved in order of arrival. */
  output: string;
  /** The middle of `stdout` was replaced by a truncation note. */
  truncated: boolean;
}

export class CommandOutputCollector {
  private byteCount = 0;
  private readonly decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  private readonly buffers: Record<OutputStreamName | "combined", HeadTailBuffer>;

  constructor(private readonly options: CommandOutputOptions) {
    const maxLength = options.maxOutputLength ?? DEFAULT_MAX_OUTPUT_LENGTH;
    this.buffers = {
      stdout: new HeadTailBuffer(maxLength),
      stderr: new HeadTailBuffer(maxLength),
      combined: new HeadTailBuffer(maxLength),
    };
  }

  get isOverLimit(): boolean {
    return this.byteCount > MAX_COMMAND_OUTPUT_BYTES;
  }

  add(stream: OutputStreamName, chunk: Buffer): void {
    this.byteCount += chunk.length;
    this.options.onOutput?.(stream, chunk);
    this.addText(stream, this.decoders[stream].write(chunk));
  }

  finish(): CommandOutputExcerpts {
    for (const stream of ["stdout", "stderr"] as const) this.addText(stream, this.decoders[stream].end());
    const { stdout, stderr, combined } = this.buffers;
    return {
      stdout: stdout.getText(),
      stderr: stderr.getText(),
      output: combined.getText(),
      truncated: stdout.isTruncated,
    };
  }

  private addText(stream: OutputStreamName, text: string): void {
    this.buffers[stream].add(text);
    this.buffers.combined.add(text);
  }
}

/** Keeps the head and tail of a stream in bounded memory. */
class HeadTailBuffer {
  private length = 0;
  private head = "";
  private tail = "";
  private readonly headLength: number;

  constructor(private readonly maxLength: number) {
    this.headLength = Math.ceil(maxLength / 2);
  }

  get isTruncated(): boolean {
    return this.length > this.maxLength;
  }

  add(text: string): void {
    const remainingHeadLength = this.headLength - this.head.length;
    this.length += text.length;
    this.head += text.slice(0, remainingHeadLength);
    this.tail += text.slice(remainingHeadLength);
    if (this.tail.length > this.maxLength * 2) this.tail = this.tail.slice(-this.headLength);
  }

  getText(): string {
    if (!this.isTruncated) return this.head + this.tail;
    const head = this.head.replace(/[\ud800-\udbff]$/, "");
    const tail = this.tail.slice(this.tail.length - (this.maxLength - this.headLength)).replace(/^[\udc00-\udfff]/, "");
    return `${head}\n[… ${this.length - head.length - tail.length} characters left out …]\n${tail}`;
  }
}
