// Terminates only processes that this program started: a command's process group, or processes with a task marker.
import { setTimeout as sleep } from "node:timers/promises";
import { spawnSync } from "cross-spawn";
import { getSystem32Path, listProcesses, type RunningProcess } from "./list";

/** The delay between SIGTERM and SIGKILL. */
const GRACE_PERIOD_MS = 2000;
const POLL_INTERVAL_MS = 20;
/** Several passes are needed because a process can spawn another while it terminates. */
const MAX_TERMINATION_PASSES = 5;
const IS_WINDOWS = process.platform === "win32";

/** A process that was spawned as a process group leader. Timestamps are epoch milliseconds. */
export interface ProcessTreeRoot {
  pid: number;
  startedAt: number;
  /** Set once `pid` can be reused. Needed only on Windows: elsewhere the process group keeps `pid` reserved. */
  exitedAt?: number;
}

/**
 * Terminates a process and its descendants: SIGTERM and then SIGKILL to the group, or taskkill on Windows. Never
 * rejects.
 */
export async function terminateProcessTree(tree: ProcessTreeRoot): Promise<void> {
  if (!IS_WINDOWS) return terminateAll([-tree.pid], (group) => sendSignal(group, 0));
  const rootPids = tree.exitedAt === undefined ? [tree.pid] : findOrphanPids(tree, listProcesses() ?? []);
  if (rootPids.length === 0) return;
  const pidArguments = rootPids.flatMap((pid) => ["/pid", String(pid)]);
  spawnSync(getSystem32Path("taskkill.exe"), [...pidArguments, "/T", "/F"], { windowsHide: true, stdio: "ignore" });
  // A system policy can block taskkill, and the root process must still be terminated.
  if (tree.exitedAt === undefined) sendSignal(tree.pid, "SIGKILL");
}

/**
 * Returns the PIDs of the surviving children of an exited process on Windows, which retains the parent PID. Comparing
 * start times excludes children of other processes that had the same PID.
 */
export function findOrphanPids(
  { pid, startedAt, exitedAt = 0 }: ProcessTreeRoot,
  processes: RunningProcess[],
): number[] {
  return processes
    .filter(({ parentPid, startTime }) => parentPid === pid && startTime >= startedAt && startTime <= exitedAt)
    .map((orphan) => orphan.pid);
}

export interface TerminationOptions {
  /** Do not terminate processes that detached to outlive their command, such as a database or a build daemon. */
  keepDaemons?: boolean;
}

/**
 * Terminates the processes that the commands of `taskIds` left running. A run ID matches all of the run's tasks. Does
 * nothing on Windows. Never rejects.
 */
export async function terminateTaskProcesses(taskIds: string[], options: TerminationOptions = {}): Promise<void> {
  if (IS_WINDOWS || taskIds.length === 0) return;
  for (let pass = 0; pass < MAX_TERMINATION_PASSES; pass++) {
    const pids = findTaskPids(taskIds, listProcesses() ?? [], options).filter((pid) => pid !== process.pid);
    if (pids.length === 0) return;
    await terminateAll(pids, isRunning);
  }
}

/**
 * Returns the PIDs of the `processes` that belong to `taskIds`, except interactive ones. Parents come first, so that a
 * script cannot continue with its next line when its child is terminated.
 */
export function findTaskPids(
  taskIds: string[],
  processes: RunningProcess[],
  { keepDaemons }: TerminationOptions,
): number[] {
  const hasTaskMarker = (candidate: RunningProcess): boolean =>
    candidate.taskIds.some((marker) => taskIds.some((taskId) => marker === taskId || marker.startsWith(`${taskId}.`)));
  const taskProcesses = includeDescendants(processes.filter(hasTaskMarker), processes);
  // A task may start tmux, in which the user then opens a shell.
  const terminalParentPids = new Set(
    taskProcesses.filter((candidate) => candidate.hasTerminal).map((candidate) => candidate.parentPid),
  );
  const isExempt = ({ pid, groupId, parentPid, hasTerminal }: RunningProcess): boolean =>
    hasTerminal ||
    terminalParentPids.has(pid) ||
    (keepDaemons === true && pid === groupId && !hasPid(parentPid, taskProcesses));
  const exemptProcesses = new Set(includeDescendants(taskProcesses.filter(isExempt), processes));
  const oldestFirst = taskProcesses.toSorted(
    (first, second) => first.startTime - second.startTime || first.pid - second.pid,
  );
  return oldestFirst.filter((candidate) => !exemptProcesses.has(candidate)).map(({ pid }) => pid);
}

function hasPid(pid: number, processes: RunningProcess[]): boolean {
  return processes.some((candidate) => candidate.pid === pid);
}

/**
 * Returns `roots` with their descendants and the members of the groups that they lead, which may have cleared the task
 * marker from their environment.
 */
function includeDescendants(roots: RunningProcess[], processes: RunningProcess[]): RunningProcess[] {
  const members = new Set(roots);
  for (const { pid } of members) {
    for (const other of processes) if (other.parentPid === pid || other.groupId === pid) members.add(other);
  }
  return [...members];
}

async function terminateAll(targets: number[], isStillRunning: (target: number) => boolean): Promise<void> {
  let remainingTargets = targets.filter((target) => sendSignal(target, "SIGTERM"));
  const deadline = performance.now() + GRACE_PERIOD_MS;
  while (remainingTargets.length > 0 && performance.now() < deadline) {
    await sleep(POLL_INTERVAL_MS);
    remainingTargets = remainingTargets.filter(isStillRunning);
  }
  for (const target of remainingTargets) sendSignal(target, "SIGKILL");
}

/** In a container without an init process, a zombie stays listed indefinitely and still accepts signals. */
function isRunning(pid: number): boolean {
  return process.platform === "linux" ? listProcesses(pid)?.length === 1 : sendSignal(pid, 0);
}

function sendSignal(target: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(target, signal);
  } catch {
    // The process has exited, or now belongs to another user.
    return false;
  }
}
