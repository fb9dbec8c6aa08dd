// Records the edits that tasks make in the user's checkout. The host's undo covers only edits made during the parent's
// own turns. The edits are stored with the job, so that an undo also works after a restart.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { replaceFile } from "../base/replace-file";
import { computeSha256 } from "../base/sha256";
import type { Job } from "../engine/job";
import { tryParseJson } from "../formats/value";
import type { JobStore } from "../store/job-store";

const MAX_FILE_BYTES = 100_000_000;
const MAX_CACHED_BYTES = 20_000_000;
/** Exists in the edit directory of a job whose agents ran a command in the checkout. */
const COMMAND_MARKER_FILE = "commands";

/** `unknown` means that the file is too large or unreadable. */
type FileContent = { bytes: Buffer; mode: number } | "absent" | "unknown";
/** The bytes are in the file that is named by `sha256`. */
type StoredContent = { sha256: string; size: number; mode: number } | "absent" | "unknown";

/** Identifies the job that a main session started, even if a nested task makes the edit. */
interface EditOrigin {
  session: string;
  jobId: string;
  startedAt: number;
}

export interface FileEdit<Content = FileContent> extends EditOrigin {
  path: string;
  before: Content;
  after: Content;
  /** Orders the edits of all jobs. Set when the edit is stored. */
  sequence?: number;
}

/** Returns when the job was last resumed or, if it never was, when it was opened. */
export function getJobStartTime({ resumedAt, openedAt }: Job): number {
  return resumedAt ?? openedAt;
}

export class EditHistory {
  private lastSequence = 0;
  /** The latest edits, oldest first. */
  private cachedEdits: FileEdit[] = [];
  /** Maps a path to its edit in progress and the tool calls that are making it, which may be concurrent. */
  private readonly openEdits = new Map<string, { edit: FileEdit; callIds: Set<string> }>();

  constructor(private readonly store: Pick<JobStore, "getJobDirectory" | "listJobIds">) {}

  /**
   * Records the content of `paths`. Must be called before the files change. `callId` must be unique across all tasks.
   */
  begin(job: Job, callId: string, paths: string[]): void {
    for (const path of paths) {
      const openEdit = this.openEdits.get(path) ?? {
        edit: {
          session: job.parent.session,
          jobId: job.id,
          startedAt: getJobStartTime(job),
          path,
          before: readFileContent(path),
          after: "unknown",
        },
        callIds: new Set(),
      };
      openEdit.callIds.add(callId);
      this.openEdits.set(path, openEdit);
    }
  }

  end(isCallFinished: (callId: string) => boolean): void {
    for (const [path, { edit, callIds }] of this.openEdits) {
      for (const callId of callIds) if (isCallFinished(callId)) callIds.delete(callId);
      if (callIds.size > 0) continue;
      this.openEdits.delete(path);
      this.add({ ...edit, after: readFileContent(path) });
    }
  }

  /**
   * Reverts the edits of the session's jobs that started at or after `sinceTimestamp`, newest first. A file that has
   * been modified since its edit is not touched, and is listed in `skippedPaths`.
   */
  undo(session: string, sinceTimestamp: number): { undone: FileEdit[]; skippedPaths: string[] } {
    const undone: FileEdit[] = [];
    const skippedPaths = new Set<string>();
    for (const edit of this.listEdits(session, sinceTimestamp)) {
      if (replaceIfUnchanged(edit.path, edit.after, edit.before)) undone.unshift(edit);
      // The host may already have reverted this edit, or a later edit together with it.
      if (isSameContent(readFileContent(edit.path), edit.before)) skippedPaths.delete(edit.path);
      else skippedPaths.add(edit.path);
    }
    return { undone, skippedPaths: [...skippedPaths] };
  }

  /** Calls `revert`, which undoes changes to `paths`, and returns the undone changes for use with `redo`. */
  async recordExternalUndo(
    paths: string[],
    revert: () => Promise<unknown>,
  ): Promise<Omit<FileEdit, keyof EditOrigin>[]> {
    const snapshots = paths.map((path) => ({ path, after: readFileContent(path) }));
    await revert();
    return snapshots.map((edit) => ({ ...edit, before: readFileContent(edit.path) }));
  }

  /** Removes edits whose undo is final, so that they are not reverted again. */
  remove(edits: FileEdit[]): void {
    this.cachedEdits = this.cachedEdits.filter((edit) => !edits.includes(edit));
    for (const { jobId, sequence } of edits) rmSync(this.getPath(jobId, `${sequence}.json`), { force: true });
  }

  redo(edits: FileEdit[]): void {
    for (const { path, before, after } of edits) replaceIfUnchanged(path, before, after);
  }

  add(edit: FileEdit): void {
    if (isSameContent(edit.before, edit.after)) return;
    this.lastSequence = Math.max(Date.now() * 1000, this.lastSequence + 1);
    edit.sequence = this.lastSequence;
    const [before, after] = [edit.before, edit.after].map((content): StoredContent => {
      if (typeof content === "string") return content;
      const sha256 = computeSha256(content.bytes);
      this.writeFile(edit.jobId, sha256, content.bytes);
      return { sha256, size: content.bytes.length, mode: content.mode };
    });
    this.writeFile(edit.jobId, `${edit.sequence}.json`, JSON.stringify({ ...edit, before, after }));
    this.cachedEdits.push(edit);
    let totalBytes = this.cachedEdits.reduce((sum, cachedEdit) => sum + getEditByteCount(cachedEdit), 0);
    while (totalBytes > MAX_CACHED_BYTES) totalBytes -= getEditByteCount(this.cachedEdits.shift() ?? edit);
  }

  /** Records that an agent of `job` called a tool whose writes to the checkout are unknown. */
  recordCommand(job: Job): void {
    this.writeFile(job.id, COMMAND_MARKER_FILE, "");
  }

  /** Whether an agent or a step of `job` ran a command in the checkout. */
  hasRunCommands({ id, tasks }: Job): boolean {
    return (
      existsSync(this.getPath(id, COMMAND_MARKER_FILE)) ||
      tasks.values().some(({ worktree, commands, agent }) => !worktree && (agent === "shell" || commands.length > 0))
    );
  }

  /**
   * Yields the edits newest first. The host answers an undo without waiting for the plugin, so the cached edits are
   * reverted before anything is read from disk.
   */
  private *listEdits(session: string, sinceTimestamp: number): Generator<FileEdit> {
    const cachedEdits = this.cachedEdits.filter((edit) => edit.session === session && edit.startedAt >= sinceTimestamp);
    yield* cachedEdits.toReversed();
    const cachedSequences = new Set(cachedEdits.map(({ sequence }) => sequence));
    yield* this.store
      .listJobIds(session)
      .flatMap((id) => this.readEdits(id, session, sinceTimestamp))
      .filter(({ sequence }) => !cachedSequences.has(sequence))
      .sort((first, second) => (second.sequence ?? 0) - (first.sequence ?? 0));
  }

  private getPath(jobId: string, name = ""): string {
    return join(this.store.getJobDirectory(jobId), "edits", name);
  }

  private writeFile(jobId: string, name: string, content: string | Buffer): void {
    const file = this.getPath(jobId, name);
    try {
      if (!existsSync(file)) replaceFile(file, content, { mode: 0o600, flush: false });
    } catch {
      // A tool's hooks must not throw. On a full or read-only disk, the journal stops the job and reports the cause.
    }
  }

  private readEdits(jobId: string, session: string, sinceTimestamp: number): FileEdit[] {
    const readContent = (content: StoredContent): FileContent => {
      if (typeof content === "string") return content;
      const copy = readFileContent(this.getPath(jobId, content.sha256));
      // A power cut can truncate a copy.
      const isIntact = typeof copy !== "string" && copy.bytes.length === content.size;
      return isIntact ? { bytes: copy.bytes, mode: content.mode } : "unknown";
    };
    const names = existsSync(this.getPath(jobId)) ? readdirSync(this.getPath(jobId)) : [];
    return names
      .filter((name) => name.endsWith(".json"))
      .flatMap((name) => {
        const edit = tryParseJson(readFileSync(this.getPath(jobId, name), "utf8")) as
          | FileEdit<StoredContent>
          | undefined;
        if (edit?.session !== session || edit.startedAt < sinceTimestamp) return [];
        return { ...edit, before: readContent(edit.before), after: readContent(edit.after) };
      });
  }
}

function readFileContent(path: string): FileContent {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return "absent";
    return stats.isFile() && stats.size <= MAX_FILE_BYTES ? { bytes: readFileSync(path), mode: stats.mode } : "unknown";
  } catch {
    // The edit itself will also fail, and report the error.
    return "unknown";
  }
}

function isSameContent(first: FileContent, second: FileContent): boolean {
  if (typeof first === "string" || typeof second === "string") return first === "absent" && second === "absent";
  return first.bytes.equals(second.bytes);
}

function getEditByteCount({ before, after }: FileEdit): number {
  return [before, after].reduce((sum, content) => sum + (typeof content === "string" ? 0 : content.bytes.length), 0);
}

function replaceIfUnchanged(path: string, expected: FileContent, replacement: FileContent): boolean {
  if (replacement === "unknown" || !isSameContent(readFileContent(path), expected)) return false;
  if (replacement === "absent") rmSync(path, { force: true });
  else {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, replacement.bytes, { mode: replacement.mode });
  }
  return true;
}
