// Entry point of the subprocess that terminates the processes left running when its parent exits. The parent writes the
// current list to stdin, as one JSON array per line.
import { createInterface } from "node:readline";
import { terminateProcessTree, terminateTaskProcesses } from "./base/process/termination";
import type { WatchTarget } from "./base/process/watcher";

let lastCompleteLine = "[]";
for await (const line of createInterface({ input: process.stdin })) {
  // Ignore a partial line: the parent may have exited in the middle of a write.
  if (line.endsWith("]")) lastCompleteLine = line;
}
const watchedProcesses: WatchTarget[] = JSON.parse(lastCompleteLine);
const processTrees = watchedProcesses.filter((entry) => "pid" in entry);
const taskMarkers = watchedProcesses.flatMap((entry) => ("task" in entry ? entry.task : []));
// Windows terminates a process's direct children with it, but not their descendants.
await Promise.all([
  terminateTaskProcesses(taskMarkers),
  ...processTrees.map((tree) => terminateProcessTree({ exitedAt: Date.now(), ...tree })),
]);
const worktreeTargets = watchedProcesses.filter((entry) => "worktreeKey" in entry);
if (worktreeTargets.length > 0) await (await import("./changes/recovery")).commitWorktreesAfterExit(worktreeTargets);
