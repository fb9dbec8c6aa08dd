// A process identity is a PID plus a start time, because PIDs are reused.
import { listProcesses } from "./list";

/** `ps` reports whole seconds, and a runtime reads the clock slightly after its process has started. */
const START_TIME_TOLERANCE_MS = 2000;
/** Each query spawns `ps` or PowerShell, and views check liveness many times per second. */
const CACHE_TTL_MS = 30_000;

/**
 * The process queries that a liveness check needs on systems other than Linux. Injectable, so that tests run on any
 * platform.
 */
export interface ProcessInspector {
  exists(pid: number): boolean;
  /** Epoch milliseconds; null if the process has exited, and undefined if the query fails. */
  getStartTime(pid: number): number | null | undefined;
  now(): number;
}

const SYSTEM_INSPECTOR: ProcessInspector = {
  exists(pid) {
    try {
      return process.kill(pid, 0);
    } catch (error) {
      return (error as NodeJS.ErrnoException).code === "EPERM";
    }
  },
  getStartTime(pid) {
    const processes = listProcesses(pid);
    return processes && (processes[0]?.startTime ?? null);
  },
  now: Date.now,
};

/** On Linux the start time is in clock ticks since boot, which changes to the system clock do not affect. */
export const CURRENT_PROCESS_IDENTITY: string =
  process.platform === "linux"
    ? (getLinuxIdentity(process.pid) ?? "")
    : `${process.pid} @${Math.round(performance.timeOrigin)}`;

const isAliveOnNonLinux = createLivenessCheck(SYSTEM_INSPECTOR);

/** Whether the process with this `identity` (PID and start time, as in `CURRENT_PROCESS_IDENTITY`) is still running. */
export function isProcessAlive(identity: string): boolean {
  if (identity === CURRENT_PROCESS_IDENTITY) return true;
  if (process.platform !== "linux") return isAliveOnNonLinux(identity);
  return getLinuxIdentity(Number.parseInt(identity, 10)) === identity;
}

function getLinuxIdentity(pid: number): string | undefined {
  const [processInfo] = listProcesses(pid) ?? [];
  return processInfo && `${pid} ${processInfo.startTime}`;
}

/**
 * Returns a caching function that tests whether the process with a given identity is running. A process that started
 * after the recorded time has reused the PID. If the start time is unavailable the process counts as alive, so that no
 * job gets two owners.
 */
export function createLivenessCheck(inspector: ProcessInspector): (identity: string) => boolean {
  const cache = new Map<string, { isSameProcess: boolean; expiresAt: number }>();
  return (identity) => {
    const [, pid, recordedStartTime] = /^([1-9]\d*)(?: @(\d+))?$/.exec(identity) ?? [];
    if (!pid || !inspector.exists(Number(pid))) return false;
    // Version 0.1 recorded only the PID.
    if (!recordedStartTime) return true;
    const cached = cache.get(identity);
    if (cached && inspector.now() < cached.expiresAt) return cached.isSameProcess;
    const startTime = inspector.getStartTime(Number(pid));
    const isSameProcess = startTime !== null && (startTime ?? 0) <= Number(recordedStartTime) + START_TIME_TOLERANCE_MS;
    cache.set(identity, {
      isSameProcess,
      expiresAt: isSameProcess ? inspector.now() + CACHE_TTL_MS : Number.POSITIVE_INFINITY,
    });
    return isSameProcess;
  };
}
