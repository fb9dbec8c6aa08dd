// Imports the jobs of formats 1 and 2, which earlier versions may still be writing.
//
// While a job's journal file exists, that file is authoritative and readers get its events from here. Deleting the file
// completes the import, so one that was killed is simply repeated, and afterwards no earlier version can find the job.
import { randomUUID } from "node:crypto";
import { rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isProcessAlive } from "../../base/process/identity";
import { getJobId } from "../../engine/job";
import { tryParseJson } from "../../formats/value";
import type { ProjectDatabase } from "../database";
import { localDisk } from "../disk";
import {
  type EventRecord,
  foldEvents,
  getJobDirectory,
  insertEvent,
  interruptJob,
  isAwaitingImport,
  JOB_ID_PATTERN,
  JOURNAL_FILE,
  readEvents,
  saveSummary,
} from "../events";
import { isLeaseHeld, tryAcquireLease } from "../leases";
import { acquireOwnership, hasLiveOwner } from "../owner";
import type { JobRequest } from "../requests";
import { readJournalFile } from "./journal-file";

/** For this long, an earlier version that is still running may deliver a result and record that in the journal file. */
const DELIVERY_TIMEOUT_MS = 24 * 3_600_000;
/** For this long after a job has ended, the earlier version's command that started it may still have to read it. */
const FOLLOW_TIMEOUT_MS = 1000;
/** Jobs share a sync in batches of this size. */
const BATCH_SIZE = 50;
/** Held while an importer has owner files, which must not be mistaken for those of an earlier version. */
const IMPORT_LEASE = "import";
const LEASE_POLL_INTERVAL_MS = 20;

interface OldJob {
  id: string;
  opened_at: number;
  started_at: number;
  records: EventRecord[];
}

export class JournalImporter {
  private readonly importedIds = new Set<string>();
  private readonly cache = new Map<string, { version: string; job?: OldJob }>();

  constructor(private readonly database: ProjectDatabase) {}

  /**
   * Imports every job that no earlier version needs any longer, and `requiredId` unless a live process owns it. Rejects
   * only for `requiredId`: on a full or read-only disk, jobs stay readable from their files.
   */
  async importJobs(requiredId = ""): Promise<void> {
    if (isAwaitingImport(this.database, requiredId)) await this.importBatch([requiredId], this.readSessionLists());
    await this.importSettledJobs().catch(() => {});
  }

  /** Returns undefined if the job has no journal file. */
  readEvents(id: string): EventRecord[] | undefined {
    // The fold and its consumers may modify the events.
    return structuredClone(this.readJob(id)?.records);
  }

  /** Returns the jobs that await their import, except those whose journal files cannot be read. */
  listJobs(): OldJob[] {
    return this.listPendingIds().flatMap((id) => this.tryReadJob(id) ?? []);
  }

  listSessionJobIds(session: string): string[] {
    return this.readList(session).filter((id) => isAwaitingImport(this.database, id));
  }

  listSessionTasks(session: string): { id: string; at: number }[] {
    return this.listJobs().flatMap(({ records }) =>
      records.flatMap(({ at, event }) =>
        event.type === "task.session" && event.session === session ? { id: event.task, at } : [],
      ),
    );
  }

  isOwned(id: string): boolean {
    return JOB_ID_PATTERN.test(id) && hasLiveOwner(localDisk, getJobDirectory(this.database, id));
  }

  sendRequest(request: JobRequest): void {
    localDisk.makeDirectory(this.getPath("requests"));
    localDisk.create(this.getPath("requests", `${getJobId(request.id)}.${randomUUID()}.json`), JSON.stringify(request));
  }

  private async importSettledJobs(): Promise<void> {
    const hasLiveCommand = this.removeOrphanedChannels();
    const pendingIds = this.listPendingIds();
    let sessionLists: Map<string, string[]> | undefined;
    for (let start = 0; start < pendingIds.length; start += BATCH_SIZE) {
      while (isLeaseHeld(this.database, IMPORT_LEASE)) await sleep(LEASE_POLL_INTERVAL_MS);
      const ids = pendingIds.slice(start, start + BATCH_SIZE).filter((id) => this.isSettled(id, hasLiveCommand));
      if (ids.length === 0) continue;
      sessionLists ??= this.readSessionLists();
      await this.importBatch(ids, sessionLists);
    }
    const listedFiles = ["lists", "children", "requests"].flatMap((directory) =>
      localDisk.list(this.getPath(directory)).map((name) => this.getPath(directory, name)),
    );
    const projectList = this.getPath("lists", "project.txt");
    if (this.listPendingIds().length > 0) return;
    // The directories stay, because both versions watch them.
    for (const file of [projectList, ...listedFiles]) rmSync(file, { force: true });
  }

  private isSettled(id: string, hasLiveCommand: boolean): boolean {
    const oldJob = this.isOwned(id) ? undefined : this.tryReadJob(id);
    if (!oldJob) return false;
    const { job, at } = foldEvents(structuredClone(oldJob.records));
    // An interrupted job has no process left, and a job with events in the database is already in use by this version.
    if (!job?.outcome || job.outcome.state === "interrupted" || readEvents(this.database, id, 0).length > 0)
      return true;
    return Date.now() - at >= (job.delivered ? (hasLiveCommand ? FOLLOW_TIMEOUT_MS : -Infinity) : DELIVERY_TIMEOUT_MS);
  }

  private async importBatch(ids: string[], sessionLists: Map<string, string[]>): Promise<void> {
    const { database } = this;
    const releaseLease = await tryAcquireLease(database, IMPORT_LEASE);
    if (!releaseLease) return sleep(LEASE_POLL_INTERVAL_MS).then(() => this.importBatch(ids, sessionLists));
    const importedIds: string[] = [];
    await using owners = new AsyncDisposableStack();
    owners.defer(releaseLease);
    for (const id of ids) {
      const importJob = (): void => {
        // The owner file keeps out earlier versions until the journal file is gone.
        const release = isAwaitingImport(database, id) && acquireOwnership(localDisk, getJobDirectory(database, id));
        if (!release) return;
        owners.defer(release);
        const job = this.readJob(id);
        if (!job) return;
        this.insertJob(job, sessionLists.get(id) ?? []);
        importedIds.push(id);
      };
      await database.write(importJob, { isDurable: false });
      await new Promise(setImmediate);
    }
    if (importedIds.length > 0) await database.sync();
    for (const id of importedIds) {
      const directory = getJobDirectory(database, id);
      const oldNames = localDisk.list(directory).filter((name) => /^(owner\.|summary\.json|amendments$)/.test(name));
      for (const name of [JOURNAL_FILE, ...oldNames]) localDisk.remove(join(directory, name));
      this.cache.delete(id);
    }
  }

  /** Replaces the rows of an earlier attempt, since which the journal file may have grown. */
  private insertJob({ id, opened_at, started_at, records }: OldJob, sessions: string[]): void {
    const { database } = this;
    const cursor = foldEvents(structuredClone(records));
    const allRecords = [...records, ...interruptJob(cursor).map((event) => ({ at: cursor.at, event }))];
    database.run("DELETE FROM events WHERE job = ? AND sequence < 0", id);
    for (const [index, { at, event }] of allRecords.entries())
      insertEvent(database, id, event, at, index - allRecords.length);
    database.run("INSERT OR REPLACE INTO jobs (id, opened_at, started_at) VALUES (?, ?, ?)", id, opened_at, started_at);
    if (cursor.job) saveSummary(database, cursor.job);
    const parentSessions = records.flatMap(({ event }) => ("parent" in event && Object(event.parent).session) || []);
    for (const session of new Set([...parentSessions, ...sessions])) {
      const sql = "SELECT 1 FROM session_jobs WHERE session = ? AND job = ?";
      if (database.query(sql, session, id).length === 0)
        database.run("INSERT INTO session_jobs (session, job) VALUES (?, ?)", session, id);
    }
  }

  private readJob(id: string): OldJob | undefined {
    const directory = getJobDirectory(this.database, id);
    const stats = JOB_ID_PATTERN.test(id) && statSync(join(directory, JOURNAL_FILE), { throwIfNoEntry: false });
    if (!stats) return undefined;
    const version = `${stats.size} ${stats.mtimeMs} ${localDisk.list(join(directory, "amendments"))}`;
    const cached = this.cache.get(id);
    if (cached?.version === version) return cached.job;
    const records = readJournalFile(this.database, id);
    const startTimes = records.flatMap(({ at, event }) => (/^job\.(opened|resumed)$/.test(event.type) ? at : []));
    const [opened_at] = startTimes;
    const job = opened_at === undefined ? undefined : { id, opened_at, started_at: startTimes.at(-1) ?? 0, records };
    this.cache.set(id, { version, job });
    return job;
  }

  /** A journal file that cannot be read is left in place, and reading its job reports the error. */
  private tryReadJob(id: string): OldJob | undefined {
    try {
      return this.readJob(id);
    } catch {
      return undefined;
    }
  }

  private listPendingIds(): string[] {
    return [...new Set(this.readList("project"))].filter((id) => {
      if (this.importedIds.has(id)) return false;
      // A job is owned and listed just before its journal file is created.
      if (this.isOwned(id) || isAwaitingImport(this.database, id)) return true;
      this.importedIds.add(id);
      return false;
    });
  }

  /** Returns the sessions that list each job. Only these lists record the jobs that a forked session inherited. */
  private readSessionLists(): Map<string, string[]> {
    const sessionsByJob = new Map<string, string[]>();
    for (const name of localDisk.list(this.getPath("lists"))) {
      const session = name.replace(/\.txt$/, "");
      if (session === "project" || session === "amended") continue;
      for (const id of this.readList(session)) sessionsByJob.getOrInsert(id, []).push(session);
    }
    return sessionsByJob;
  }

  private readList(name: string): string[] {
    const file = this.getPath("lists", `${name.slice(0, 200).replace(/[^\w-]/g, "_")}.txt`);
    return (localDisk.read(file)?.toString().split("\n") ?? []).filter((id) => JOB_ID_PATTERN.test(id));
  }

  /** Deletes the file channels of dead commands, which may hold credentials. Returns whether one is still open. */
  private removeOrphanedChannels(): boolean {
    const openTokens = localDisk.list(this.getPath("exchanges")).filter((token) => {
      const opener = tryParseJson(localDisk.read(this.getPath("exchanges", token, "opener.json"))?.toString() ?? "");
      if (typeof opener !== "string") return false;
      if (isProcessAlive(opener)) return true;
      localDisk.remove(this.getPath("exchanges", token));
      return false;
    });
    return openTokens.length > 0;
  }

  private getPath(...segments: string[]): string {
    return join(this.database.directory, ...segments);
  }
}
