// Passes requests from a process that does not own a job to the process that does.
import { getJobId } from "../engine/job";
import type { ProjectDatabase } from "./database";

const RETRY_MS = 500;

/** `id` is a job id or a task id. `by` names the requester, such as "the user". */
export type JobRequest =
  | { type: "cancel"; id: string; by?: string }
  | { type: "message"; id: string; text: string }
  | { type: "answer"; id: string; allow: boolean; text?: string };

interface RequestListener {
  /** Called before each search for requests. */
  onNotification?(): void;
  isOwnJob(job: string): boolean;
  onRequest(request: JobRequest): void;
}

/** A power cut ends the job's owner too, so a request needs no sync. */
export function enqueueRequest(database: ProjectDatabase, request: JobRequest): Promise<void> {
  const insertRequest = (): void => {
    database.run("INSERT INTO requests (job, request) VALUES (?, ?)", getJobId(request.id), JSON.stringify(request));
    database.notifyOnCommit();
  };
  return database.write(insertRequest, { isDurable: false });
}

/**
 * Calls `onRequest` once for each existing or future request whose job matches `isOwnJob`, and then deletes the
 * request. Returns the function that stops watching.
 */
export function watchRequests(
  database: ProjectDatabase,
  { onNotification, isOwnJob, onRequest }: RequestListener,
): () => void {
  const handledNumbers = new Set<number>();
  let cancelRetry: (() => void) | undefined;
  const handleRequest = (number: number, request: JobRequest): void => {
    handledNumbers.add(number);
    onRequest(request);
    database
      .write(() => database.run("DELETE FROM requests WHERE number = ?", number), { isDurable: false })
      // The text is not masked.
      .then(() => ("text" in request ? database.purgeLog() : undefined))
      // The row is deleted when the job is resumed or pruned.
      .catch(() => {});
  };
  const scanRequests = (): void => {
    cancelRetry?.();
    try {
      onNotification?.();
      const rows = database.query<{ number: number; job: string; request: string }>("SELECT * FROM requests");
      for (const { number, job, request } of rows)
        if (isOwnJob(job) && !handledNumbers.has(number)) handleRequest(number, JSON.parse(request));
    } catch {
      // The disk may recover without a notification.
      cancelRetry = database.storage.clock.schedule(RETRY_MS, scanRequests);
    }
  };
  const stopWatching = database.watch(scanRequests);
  scanRequests();
  return () => {
    stopWatching();
    cancelRetry?.();
  };
}
