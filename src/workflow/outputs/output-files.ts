// The files and directories that hold a run's results.
import { closeSync, mkdirSync, openSync, statSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isInside } from "../../base/paths";
import { formatLocalTime, toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { type Output, pickOutputFields } from "../../engine/output";
import type { OutputWriter } from "../../store/output-writer";
import { isOutputBlank, readFileChunks, readRawChunks } from "../../store/outputs";
import { computeDigest } from "../digest";

/** The same limit as for a command's output. */
const MAX_OUTPUT_MB = 256;
const MAX_DIRECTORY_ATTEMPTS = 1000;

/**
 * Returns two paths in a job's directory: `outputs`, used when the workflow has no `output_dir`, and `copies`, for
 * outputs that have no file of their own.
 */
export function getJobOutputDirectories(job: { directory: string }): { outputs: string; copies: string } {
  return { outputs: join(job.directory, "outputs"), copies: join(job.directory, "files") };
}

/** Formats `nowMs` in local time as opun's `{{timestamp}}`, such as 20270102-154500. */
export function formatRunTimestamp(nowMs: number): string {
  return formatLocalTime(nowMs).replace(/[-:]/g, "").replace("T", "-");
}

/**
 * Creates an output directory that no other run uses, and returns it with its timestamp. The timestamp gets a numeric
 * suffix if its directory exists. If `resolveDirectory` does not vary with that suffix, the first run gets the
 * directory and later runs get subdirectories of it.
 */
export function claimOutputDirectory(
  resolveDirectory: (timestamp: string) => string,
  baseTimestamp: string,
  claimsDirectory: string,
): { timestamp: string; outputFolder: string } {
  const isFixed = resolveDirectory(baseTimestamp) === resolveDirectory(`${baseTimestamp}-2`);
  if (isFixed && claimFixedDirectory(resolveDirectory(baseTimestamp), claimsDirectory))
    return { timestamp: baseTimestamp, outputFolder: resolveDirectory(baseTimestamp) };
  for (let attemptNumber = 1; attemptNumber <= MAX_DIRECTORY_ATTEMPTS; attemptNumber++) {
    const timestamp = attemptNumber === 1 ? baseTimestamp : `${baseTimestamp}-${attemptNumber}`;
    const outputDirectory = isFixed ? join(resolveDirectory(baseTimestamp), timestamp) : resolveDirectory(timestamp);
    if (createDirectoryIfMissing(outputDirectory)) return { timestamp, outputFolder: outputDirectory };
  }
  throw new UserError(
    `The output_dir ${resolveDirectory(baseTimestamp)} and ${MAX_DIRECTORY_ATTEMPTS} variants of it exist. Put {{run_id}} in it.`,
  );
}

function claimFixedDirectory(directory: string, claimsDirectory: string): boolean {
  const isNew = createDirectoryIfMissing(directory);
  return createDirectoryIfMissing(join(claimsDirectory, computeDigest(directory))) || isNew;
}

function createDirectoryIfMissing(directory: string): boolean {
  return mkdirSync(directory, { recursive: true }) !== undefined;
}

/** Whether `path` contains a `..` segment. */
export function hasParentSegment(path: string): boolean {
  return path.split(/[\\/]/).includes("..");
}

/**
 * Resolves the output file `name` inside `directory`. Throws if it is outside, or contains any `..`, so that the item
 * in `notes/{{item}}` stays under `notes`.
 */
export function resolveOutputPath(directory: string, name: string): string {
  const path = resolve(directory, name);
  if (isInside(directory, path) && !hasParentSegment(name)) return path;
  const problem = isInside(directory, path) ? 'holds ".."' : "is outside the output directory";
  throw new UserError(
    `The output "${toSingleLine(name, 200)}" ${problem}. Give a path inside the output directory, or set output_dir.`,
  );
}

/**
 * Returns a safe file name for a step's `key`. Different keys give different names, also on a case-insensitive file
 * system.
 */
export function toStepFileName(key: string): string {
  // Windows reserves names such as "aux" for devices.
  if (process.platform === "win32" && /^(con|prn|aux|nul|com\d|lpt\d)$/i.test(key))
    return `_${key}.${computeDigest(key).slice(0, 8)}`;
  return /^[a-z0-9_-]{1,60}$/.test(key)
    ? key
    : `${key.replace(/[^\w-]+/g, "-").slice(0, 60)}.${computeDigest(key).slice(0, 8)}`;
}

/** Writes the bytes of `output` to the file `path`, creating its parent directory. */
export function saveOutput(path: string, output: Output): void {
  mkdirSync(dirname(path), { recursive: true });
  const descriptor = openSync(path, "w");
  try {
    for (const chunk of readRawChunks(output)) writeFileSync(descriptor, chunk);
  } finally {
    closeSync(descriptor);
  }
}

/** Concatenates several outputs into one stored output, each under its heading. */
export function joinOutputSections(writer: OutputWriter, sections: { heading: string; body: Output }[]): Output {
  return writer.concatenate(
    sections.flatMap(({ heading, body }, index) => [
      { text: `${index > 0 ? "\n\n" : ""}${heading}\n\n` },
      { ...pickOutputFields(body), trim: true as const },
    ]),
  );
}

/** A step's output file, which the step may write itself. */
export class OutputFile {
  /** The file stamp of the last version of the file that the step did not write. */
  private foreignStamp?: string;

  /** `stepStartedAt` is the time at which the step started, if that was in an earlier attempt. */
  constructor(
    readonly path: string,
    private readonly writer: OutputWriter,
    stepStartedAt = Infinity,
  ) {
    const isWrittenByStep = (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) >= stepStartedAt;
    this.foreignStamp = isWrittenByStep ? undefined : this.getFileStamp();
  }

  /** Returns the file's content if the step wrote it and it is not blank. */
  readIfWritten(): Output | undefined {
    const fileStamp = this.getFileStamp();
    if (fileStamp === undefined || fileStamp === this.foreignStamp) return undefined;
    if (statSync(this.path).size > MAX_OUTPUT_MB * 1e6)
      throw new UserError(
        `${this.path} is over ${MAX_OUTPUT_MB} MB, the maximum for a step's output. Name another file.`,
      );
    const output = this.writer.store(readFileChunks(this.path));
    return isOutputBlank(output) ? undefined : output;
  }

  /** Writes `answer` to the file unless the step wrote the file itself, and returns the file's content. */
  finalize(answer: Output): Output {
    const writtenOutput = this.readIfWritten();
    if (writtenOutput) return pickOutputFields(writtenOutput);
    saveOutput(this.path, answer);
    this.foreignStamp = this.getFileStamp();
    return pickOutputFields(answer);
  }

  private getFileStamp(): string | undefined {
    const stats = statSync(this.path, { throwIfNoEntry: false });
    return stats?.isFile() ? `${stats.ino} ${stats.size} ${stats.mtimeMs} ${stats.ctimeMs}` : undefined;
  }
}
