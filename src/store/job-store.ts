// Stores one project's jobs: their events in the project's database, and their outputs in `jobs/<id>/`.
import { randomInt } from "node:crypto";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { UserError } from "../base/user-error";
import { PROJECT_RECORD_FILE, type ProjectMove, parseProjectRecord } from "../config/data-directory";
import {
  applyJobEvent,
  createJob,
  getJobId,
  type Job,
  type JobEvent,
  type JobOpenedEvent,
  type JobParent,
  type JobSummary,
  toJobSummary,
} from "../engine/job";
import { deleteOrphanedChannels } from "./channel";
import { createWriteError } from "./connection";
import { ProjectDatabase } from "./database";
import { localDisk } from "./disk";
import {
  appendJobEvent,
  type EventRecord,
  type EventTransform,
  endOrphanedJob,
  foldEvents,
  getJobDirectory,
  getJobLeaseName,
  interruptJob,
  isAwaitingImport,
  JOB_ID_PATTERN,
  type JobCursor,
  readEvents,
  STORED_OUTPUT_DIRECTORY,
} from "./events";
import type { JournalImporter } from "./import/importer";
import { createStillRunningError, JobWriter } from "./job-writer";
import { isLeaseHeld } from "./leases";
import { relocateEventPaths, relocatePath } from "./project-moves";
import { enqueueRequest, type JobRequest } from "./requests";
import { DATABASE_FORMAT } from "./schema";

export class JobStore {
  private cachedMoves?: ProjectMove[];
  /** Loaded only if an earlier version has left jobs. It serves them until they are imported. */
  private importer?: JournalImporter;
  /** The events of `appendEvent` that wait for the write lock, so that `read` reflects them at once. */
  private readonly queuedEvents = new Set<{ id: string; event: JobEvent }>();

  /** Returns the store of the data directory `root`, after importing the jobs of earlier versions. */
  static async open(root: string): Promise<JobStore> {
    const store = new JobStore(root);
    await store.importOldJobs();
    return store;
  }

  /** Like `open`, but reads the jobs of earlier versions from their files and changes nothing. For another project. */
  static async inspect(root: string): Promise<JobStore> {
    const store = new JobStore(root);
    await store.loadImporter();
    return store;
  }

  constructor(
    root: string,
    private readonly now: () => number = Date.now,
    readonly database: ProjectDatabase = ProjectDatabase.get(root),
  ) {}

  /**
   * Imports the jobs that earlier versions have left since the last call. `requiredId` is imported unless a live process
   * owns it. Without old data this costs one `stat`.
   */
  async importOldJobs(requiredId?: string): Promise<void> {
    await (await this.loadImporter(requiredId))?.importJobs(requiredId);
  }

  /** Returns the module that restores the values that an earlier version did not store, if the job was imported. */
  async loadValueRestorer(id: string): Promise<typeof import("./import/restore-values") | undefined> {
    const isImported =
      this.database.query("SELECT 1 FROM events WHERE job = ? AND sequence < 0 LIMIT 1", id).length > 0;
    return isImported ? import("./import/restore-values") : undefined;
  }

  getJobDirectory(id: string): string {
    return getJobDirectory(this.database, id);
  }

  /** Throws if the job cannot be stored. While another process holds the lock, that becomes the writer's `failure`. */
  create(prefix: "bg" | "run", header: Pick<JobOpenedEvent, "title" | "parent" | "directory">): JobWriter {
    const randomSuffix = randomInt(36 ** 8).toString(36);
    const id = `${prefix}_${randomSuffix.padStart(8, "0")}`;
    const event: JobOpenedEvent = { type: "job.opened", format: DATABASE_FORMAT, id, ...header };
    const at = this.now();
    const writer = new JobWriter(this.database, createJob(event, at), 0, this.now);
    writer.acquire(event, at, () => {
      this.database.run("INSERT INTO jobs (id, opened_at, started_at) VALUES (?, ?, ?)", id, at, at);
      this.insertSessionJob(header.parent.session, id);
      this.database.storage.makeDirectory(this.getJobDirectory(id));
    });
    if (writer.failure) throw new UserError(`Nothing was started. ${writer.failure}`);
    return writer;
  }

  /**
   * Takes ownership of a job for `parent`. Whatever a dead owner left unfinished is recorded as interrupted. Throws if a
   * live process owns the job, and otherwise fails as `create` does.
   */
  resume(id: string, parent: JobParent): JobWriter {
    const { database } = this;
    if (this.isOwned(id) || isAwaitingImport(database, id)) throw createStillRunningError(id);
    const cursor = this.foldNewEvents(id);
    const missingJobError = new UserError(
      `The journal of ${id} no longer exists. It may have been pruned.`,
      "not-found",
    );
    if (!cursor.job) throw missingJobError;
    interruptJob(cursor);
    const at = this.now();
    const writer = new JobWriter(database, cursor.job, cursor.sequence, this.now);
    writer.acquire({ type: "job.resumed", parent }, at, () => {
      const [row] = database.query<{ summary: string | null }>("SELECT summary FROM jobs WHERE id = ?", id);
      if (!row) throw missingJobError;
      if (!row.summary) endOrphanedJob(database, id);
      database.run("UPDATE jobs SET started_at = ?, summary = NULL WHERE id = ?", at, id);
      database.run("DELETE FROM requests WHERE job = ?", id);
      this.insertSessionJob(parent.session, id);
    });
    if (writer.failure) throw new UserError(`${id} was not resumed. ${writer.failure}`);
    return writer;
  }

  /** Appends `event` to a job, whichever process owns it. Resolves once it is committed. */
  async appendEvent(id: string, event: JobEvent): Promise<void> {
    const queuedEvent = { id, event };
    const at = this.now();
    this.queuedEvents.add(queuedEvent);
    const append = (): void => {
      this.queuedEvents.delete(queuedEvent);
      appendJobEvent(this.database, id, event, at);
    };
    await this.database.write(append, { isDurable: false }).finally(() => this.queuedEvents.delete(queuedEvent));
  }

  /** Passes `request` to the process that owns its job. */
  async sendRequest(request: JobRequest): Promise<void> {
    if (this.importer?.isOwned(getJobId(request.id))) this.importer.sendRequest(request);
    else await enqueueRequest(this.database, request);
  }

  /**
   * Resolves once all committed events, and the output files of `jobs`, are on disk. Await it before reporting a result,
   * an id or an acknowledgement.
   */
  async sync(jobs: Job[] = []): Promise<void> {
    const files = jobs.flatMap(({ id, run }) => {
      const directory = join(this.getJobDirectory(id), STORED_OUTPUT_DIRECTORY);
      return [
        ...(existsSync(directory) ? localDisk.list(directory) : []).map((name) => join(directory, name)),
        ...(run?.steps.values().flatMap(({ result }) => (result?.file ? [result.file] : [])) ?? []),
      ];
    });
    // A new file survives only if the entries that lead to it do.
    const paths = new Set<string>();
    for (const file of files) for (let path = file; !paths.has(path); path = dirname(path)) paths.add(path);
    return this.database.sync([...paths]);
  }

  read(id: string, transform?: EventTransform): Job | undefined {
    const job = this.createIncrementalReader(id, transform)();
    for (const queued of this.queuedEvents) if (job && queued.id === id) applyJobEvent(job, queued.event, this.now());
    return job;
  }

  /** Returns the job's events after `afterSequence`, as they are stored. */
  readEvents(id: string, afterSequence = -Infinity): EventRecord[] {
    const oldEvents = this.importer?.readEvents(id);
    if (!oldEvents) return readEvents(this.database, id, afterSequence);
    // Negative sequence numbers would be the rows of an import that has not finished.
    return [...oldEvents, ...readEvents(this.database, id, 0)];
  }

  /** Returns the summary for a job list. Takes constant time for an ended job of any size. */
  readSummary(id: string): JobSummary | undefined {
    const [row] = this.database.query<{ summary: string | null; directory: string }>(
      `SELECT summary, (SELECT event ->> 'directory' FROM events WHERE job = id ORDER BY sequence LIMIT 1) AS directory
       FROM jobs WHERE id = ?`,
      id,
    );
    if (!row?.summary || this.isServedByImporter(id)) {
      const job = this.read(id);
      return job && toJobSummary(job);
    }
    const summary: JobSummary = JSON.parse(row.summary);
    return { ...summary, directory: relocatePath(this.getProjectMoves(), row.directory, summary.openedAt) };
  }

  /**
   * Returns a function that reads the job's current state, for live views. Each call parses only the events written
   * since the previous call.
   */
  createIncrementalReader(id: string, transform?: EventTransform): () => Job | undefined {
    let cursor: JobCursor | undefined;
    /** Whether `cursor` holds state that is not in the database, so that stored events cannot be applied on top of it. */
    let isProvisional = false;
    return () => {
      // Ownership is read first, because the owner may end and release the job between the two reads.
      const wasOwned = this.isOwned(id);
      const isOld = this.isServedByImporter(id);
      if (isOld || (isProvisional && this.readEvents(id, cursor?.sequence).length > 0) || !this.exists(id))
        [cursor, isProvisional] = [undefined, false];
      cursor = this.foldNewEvents(id, transform, cursor);
      if (isOld) cursor.sequence = -Infinity;
      const isOrphaned = !wasOwned && !cursor.job?.outcome && !this.isOwned(id);
      if (isOrphaned) interruptJob(cursor);
      isProvisional ||= isOld || isOrphaned;
      return cursor.job;
    };
  }

  /**
   * Returns the job ids of `session`, or of the project, oldest first. A job that a session resumed is listed again.
   */
  listJobIds(session?: string): string[] {
    if (session === undefined) return this.listJobIdsBy("opened_at");
    const sql = "SELECT job FROM session_jobs WHERE session = ? ORDER BY number";
    const ids = this.database.query<{ job: string }>(sql, session).map(({ job }) => job);
    return [...ids, ...(this.importer?.listSessionJobIds(session).filter((id) => !ids.includes(id)) ?? [])];
  }

  /** Returns the project's job ids in ascending order of their opening, or of their last start or resume. */
  listJobIdsBy(column: "opened_at" | "started_at"): string[] {
    const sql = `SELECT id, ${column} AS at FROM jobs ORDER BY number`;
    const oldRows = this.importer?.listJobs().map((job) => ({ id: job.id, at: job[column] })) ?? [];
    return toSortedIds([...this.database.query<{ id: string; at: number }>(sql), ...oldRows]);
  }

  /**
   * Calls `onChange` when a job starts, is resumed, or gets an event from outside its owner. Returns the function that
   * stops watching.
   */
  watch(onChange: () => void): () => void {
    // Earlier versions announce their jobs in this directory.
    const oldDirectory = join(this.database.directory, "lists");
    const onOldChange = (): void => void this.importOldJobs().then(onChange, onChange);
    const stopFunctions = [this.database.watch(onChange)];
    if (existsSync(oldDirectory)) {
      stopFunctions.push(localDisk.watch(oldDirectory, onOldChange));
      onOldChange();
    }
    return () => {
      for (const stop of stopFunctions) stop();
    };
  }

  isOwned(id: string): boolean {
    return isLeaseHeld(this.database, getJobLeaseName(id)) || this.isOwnedByOldVersion(id);
  }

  /** Whether a live process of an earlier version owns the job. Requires an earlier `importOldJobs`. */
  isOwnedByOldVersion(id: string): boolean {
    return this.importer?.isOwned(id) ?? false;
  }

  addToSession(session: string, id: string): Promise<void> {
    return this.database.write(() => this.insertSessionJob(session, id), { isDurable: false });
  }

  /** Returns the ids of the tasks that ran in a child session, oldest first. */
  listSessionTaskIds(session: string): string[] {
    const sql = "SELECT task AS id, at FROM session_tasks WHERE session = ? ORDER BY rowid";
    const rows = this.database.query<{ id: string; at: number }>(sql, session);
    return toSortedIds([...rows, ...(this.importer?.listSessionTasks(session) ?? [])]);
  }

  /**
   * Resolves a child session id to the id of the last task that ran in it. A job id or task id is returned unchanged.
   */
  resolveId(id: string): string {
    return JOB_ID_PATTERN.test(getJobId(id)) ? id : (this.listSessionTaskIds(id).at(-1) ?? id);
  }

  /** Deletes jobs with their directories, and frees their space. Returns the ids of those that were not running. */
  async removeJobs(ids: string[]): Promise<string[]> {
    const { database } = this;
    const removedIds: string[] = [];
    for (const id of ids) {
      if (isAwaitingImport(database, id)) await this.importOldJobs(id);
      const removeJob = (): boolean => {
        if (!this.exists(id) || this.isOwned(id) || isAwaitingImport(database, id)) return false;
        // The files go first: that makes room for the commit, and a kill leaves no text that a second prune would miss.
        localDisk.remove(this.getJobDirectory(id));
        database.run("DELETE FROM jobs WHERE id = ?", id);
        for (const table of ["events", "session_jobs", "session_tasks", "requests"])
          database.run(`DELETE FROM ${table} WHERE job = ?`, id);
        database.run("DELETE FROM leases WHERE name = ?", getJobLeaseName(id));
        deleteOrphanedChannels(database);
        database.notifyOnCommit();
        return true;
      };
      if (await database.write(removeJob, { isDurable: false })) removedIds.push(id);
    }
    if (removedIds.length > 0) await database.compact();
    return removedIds;
  }

  describeWriteFailure(error: unknown): string {
    return createWriteError(this.database.directory, error).message;
  }

  private async loadImporter(requiredId = ""): Promise<JournalImporter | undefined> {
    const hasOldList = existsSync(join(this.database.directory, "lists", "project.txt"));
    if (!hasOldList && !isAwaitingImport(this.database, requiredId)) return undefined;
    const { JournalImporter } = await import("./import/importer");
    this.importer ??= new JournalImporter(this.database);
    return this.importer;
  }

  private exists(id: string): boolean {
    return this.database.query("SELECT 1 FROM jobs WHERE id = ?", id).length > 0;
  }

  private isServedByImporter(id: string): boolean {
    return this.importer !== undefined && isAwaitingImport(this.database, id);
  }

  private foldNewEvents(id: string, transform: EventTransform = (event) => event, cursor?: JobCursor): JobCursor {
    const moves = this.getProjectMoves();
    const relocate: EventTransform = (event, at) => transform(relocateEventPaths(moves, event, at), at);
    return foldEvents(this.readEvents(id, cursor?.sequence), relocate, cursor);
  }

  private insertSessionJob(session: string, id: string): void {
    this.database.run("INSERT INTO session_jobs (session, job) VALUES (?, ?)", session, id);
    this.database.notifyOnCommit();
  }

  private getProjectMoves(): ProjectMove[] {
    this.cachedMoves ??=
      parseProjectRecord(localDisk.read(join(this.database.directory, PROJECT_RECORD_FILE))?.toString())?.moves ?? [];
    return this.cachedMoves;
  }
}

/** Returns the distinct ids of `rows`, in ascending order of `at`. */
function toSortedIds(rows: { id: string; at: number }[]): string[] {
  return [...new Set(rows.sort((first, second) => first.at - second.at).map(({ id }) => id))];
}
