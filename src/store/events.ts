// A job's journal is its rows in the `events` table, starting with `job.opened`. Its state is the fold of those events.
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import {
  applyJobEvent,
  createJob,
  createJobEndEvents,
  INTERRUPTED_OUTCOME,
  type Job,
  type JobEvent,
  toJobSummary,
} from "../engine/job";
import type { StoredOutput } from "../engine/output";
import { isMap } from "../formats/source";
import type { ProjectDatabase } from "./database";
import { isLeaseHeld } from "./leases";

export const JOB_ID_PATTERN = /^(bg|run)_[0-9a-z]{8}$/;
/** The directory for stored outputs, inside the job's directory. */
export const STORED_OUTPUT_DIRECTORY = "data";
/** Formats 1 and 2 kept the journal in this file. A job is imported once the file is gone. */
export const JOURNAL_FILE = "journal.jsonl";
/** Fields whose content comes from users or models, so that their keys must not be interpreted. */
const OPAQUE_FIELDS = new Set(["data", "variables", "source"]);

export interface EventRecord {
  /** Increases within a job. It is positive unless the event comes from a journal file. */
  sequence: number;
  at: number;
  event: JobEvent;
}

/** Called for each event in order. Returns the event to apply instead. */
export type EventTransform = (event: JobEvent, timestamp: number) => JobEvent;

/** A job's state, folded up to the event with `sequence` and the timestamp `at`. */
export interface JobCursor extends Omit<EventRecord, "event"> {
  job?: Job;
}

export function getJobDirectory(database: ProjectDatabase, jobId: string): string {
  return join(database.directory, "jobs", jobId);
}

/** Returns the name of the lease that a job's owner holds. */
export function getJobLeaseName(jobId: string): string {
  return `job:${jobId}`;
}

export function isAwaitingImport(database: ProjectDatabase, jobId: string): boolean {
  return JOB_ID_PATTERN.test(jobId) && existsSync(join(getJobDirectory(database, jobId), JOURNAL_FILE));
}

/**
 * Only inside `database.write`. Appends `event` to a job, whichever process owns it and whether or not it has ended.
 * Does nothing for an unknown job. On commit, the job's owner and the live views are notified.
 */
export function appendJobEvent(database: ProjectDatabase, jobId: string, event: JobEvent, at = Date.now()): void {
  if (!isAwaitingImport(database, jobId)) {
    const [job] = database.query<{ summary: string | null }>("SELECT summary FROM jobs WHERE id = ?", jobId);
    if (!job) return;
    if (!job.summary && !isLeaseHeld(database, getJobLeaseName(jobId))) endOrphanedJob(database, jobId);
  }
  insertEvent(database, jobId, event, at);
  database.notifyOnCommit();
}

/** Only inside `database.write`, for a job without an owner. Records its unfinished work as interrupted. */
export function endOrphanedJob(database: ProjectDatabase, jobId: string): void {
  const cursor = foldEvents(readEvents(database, jobId));
  if (!cursor.job) return;
  for (const event of interruptJob(cursor)) insertEvent(database, jobId, event, cursor.at);
  saveSummary(database, cursor.job);
}

/** Ends the unfinished work of `job` in memory, at the time of its last event. Returns the events that it applied. */
export function interruptJob({ job, at }: JobCursor): JobEvent[] {
  if (!job) return [];
  const events = createJobEndEvents(job, INTERRUPTED_OUTCOME);
  for (const event of events) applyJobEvent(job, event, at);
  return events;
}

/** Only inside `database.write`, for an ended job. */
export function saveSummary(database: ProjectDatabase, job: Job): void {
  database.run("UPDATE jobs SET summary = ? WHERE id = ?", JSON.stringify(toJobSummary(job)), job.id);
}

/**
 * Only inside `database.write`. `sequence` defaults to the next positive number. Returns false, and inserts nothing, if
 * it is taken.
 */
export function insertEvent(
  database: ProjectDatabase,
  jobId: string,
  event: JobEvent,
  at: number,
  sequence = getNextSequence(database, jobId),
): boolean {
  const sql = "INSERT INTO events VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
  if (database.run(sql, jobId, sequence, at, encodeEvent(event)) === 0) return false;
  if (event.type === "task.session")
    database.run("INSERT OR REPLACE INTO session_tasks VALUES (?, ?, ?, ?)", event.session, event.task, jobId, at);
  return true;
}

export function readEvents(database: ProjectDatabase, jobId: string, afterSequence = -Infinity): EventRecord[] {
  const sql = "SELECT sequence, at, event FROM events WHERE job = ? AND sequence > ? ORDER BY sequence";
  return database
    .query<{ sequence: number; at: number; event: string }>(sql, jobId, afterSequence)
    .map(({ sequence, at, event }) => ({ sequence, at, event: decodeEvent(database, jobId, event) }));
}

/** Applies `records` to `cursor` in place, and returns it. */
export function foldEvents(
  records: EventRecord[],
  transform?: EventTransform,
  cursor: JobCursor = { sequence: -Infinity, at: 0 },
): JobCursor {
  for (const { sequence, at, event: storedEvent } of records) {
    const event = transform?.(storedEvent, at) ?? storedEvent;
    if (event.type === "job.opened") cursor.job ??= createJob(event, at);
    if (cursor.job) applyJobEvent(cursor.job, event, at);
    [cursor.sequence, cursor.at] = [sequence, at];
  }
  return cursor;
}

/** Serializes an event as JSON, with the paths of stored outputs reduced to file names. */
export function encodeEvent(event: JobEvent & { at?: number }): string {
  const json = JSON.stringify(event);
  if (!json.includes('"stored')) return json;
  return JSON.stringify(mapStoredOutputs(event, (stored) => ({ ...stored, file: basename(stored.file) })));
}

/** Parses an event, and makes the paths of its stored outputs absolute. */
export function decodeEvent(database: ProjectDatabase, jobId: string, json: string): JobEvent {
  const event: JobEvent = JSON.parse(json);
  if (!json.includes('"stored')) return event;
  const directory = join(getJobDirectory(database, jobId), STORED_OUTPUT_DIRECTORY);
  return mapStoredOutputs(event, (stored) => ({ ...stored, file: join(directory, basename(stored.file)) }));
}

/**
 * Returns a deep copy of `value` with `transform` applied to each `StoredOutput`. Those are the fields whose names
 * begin with `stored`.
 */
export function mapStoredOutputs<T>(value: T, transform: (stored: StoredOutput) => StoredOutput): T {
  const mapNode = (node: unknown, key = ""): unknown => {
    if (Array.isArray(node) && key === "") return node.map((item) => mapNode(item));
    if (!isMap(node) || OPAQUE_FIELDS.has(key)) return node;
    if (key.startsWith("stored")) return transform(Object(node));
    return Object.fromEntries(Object.entries(node).map(([name, field]) => [name, mapNode(field, name)]));
  };
  return Object(mapNode(value));
}

function getNextSequence(database: ProjectDatabase, jobId: string): number {
  const sql = "SELECT max(sequence) AS sequence FROM events WHERE job = ?";
  return Math.max(database.query<{ sequence: number | null }>(sql, jobId)[0]?.sequence ?? 0, 0) + 1;
}
