// Inspects the processes that the product started for a test.
import { existsSync, readFileSync } from "node:fs";
import { listProcesses } from "../../src/base/process/list";
import { getJobLeaseName } from "../../src/store/events";
import type { JobStore } from "../../src/store/job-store";
import { waitUntil } from "./driver";

export const isProcessRunning = (pid: number) => listProcesses(pid).length > 0;

export const waitForProcessExit = (pid: number) => waitUntil(() => !isProcessRunning(pid), 20_000);

/** Waits until `file` contains a process id, and returns it. */
export const waitForPidFile = (file: string) => waitUntil(() => existsSync(file) && Number(readFileSync(file, "utf8")));

export const listChildPids = (pid: number) =>
  listProcesses().flatMap((entry) => (entry.parentPid === pid ? entry.pid : []));

/** Returns the id of the process that owns the job `id`. */
export function readOwnerPid(store: JobStore, id: string): number {
  const [{ owner }] = store.database.query("SELECT owner FROM leases WHERE name = ?", getJobLeaseName(id));
  return Number.parseInt(owner, 10);
}

/** Returns a shell command that starts a detached process, as a daemon does, and writes its id to `file`. */
export const createDaemonCommand = (file: string) =>
  `node -e 'const c = child_process.spawn("sleep", ["120"], {detached: true, stdio: "ignore"}); c.unref(); console.log(String(c.pid))' > ${file}`;
