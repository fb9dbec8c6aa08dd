// Reads a journal file of format 1 or 2: one JSON event per line, each with its timestamp in `at`.
import { join } from "node:path";
import { isRunId, type JobEvent } from "../../engine/job";
import { createNewerFormatError } from "../connection";
import type { ProjectDatabase } from "../database";
import { localDisk } from "../disk";
import { decodeEvent, type EventRecord, getJobDirectory, JOURNAL_FILE } from "../events";
import { DATABASE_FORMAT } from "../schema";
import { convertFormat1Event } from "./format-1";

const LAST_FILE_FORMAT = 2;

/** Returns the job's events in the current format, followed by the amendments that its owner has yet to append. */
export function readJournalFile(database: ProjectDatabase, id: string): EventRecord[] {
  const directory = getJobDirectory(database, id);
  const file = join(directory, JOURNAL_FILE);
  const tryDecode = (json = ""): (JobEvent & { at?: number }) | undefined => {
    try {
      return decodeEvent(database, id, json);
    } catch {
      // A killed process leaves a partial line.
      return undefined;
    }
  };
  // The amendments are read first, because the owner may be moving them into the journal.
  const amendments = localDisk
    .list(join(directory, "amendments"))
    .filter((name) => name.endsWith(".json"))
    .sort()
    .map((name) => tryDecode(localDisk.read(join(directory, "amendments", name))?.toString()));
  const lines = localDisk.read(file)?.toString().split("\n").slice(0, -1) ?? [];
  const records: EventRecord[] = [];
  let format: number | undefined;
  for (const line of [...lines.map((json) => tryDecode(json)), ...amendments]) {
    if (!line) continue;
    const { at = records.at(-1)?.at ?? 0, ...event } = line;
    if (event.type === "job.opened") {
      if (event.format > LAST_FILE_FORMAT) throw createNewerFormatError(file);
      // A resume in format 2 of a format 1 run wrote this event again.
      if (format === undefined) records.push({ sequence: 0, at, event: { ...event, format: DATABASE_FORMAT } });
      format = event.format;
    } else records.push({ sequence: 0, at, event: format === 1 && isRunId(id) ? convertFormat1Event(event) : event });
  }
  return records;
}
