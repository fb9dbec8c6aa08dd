// Terminates child processes when this process dies. A fatal signal runs no exit handler but does close pipes, so a
// watcher process reads a pipe from this one. Each line lists all current targets, and at EOF the watcher terminates
// those on the last line.
import type { Socket } from "node:net";
import type { Writable } from "node:stream";
import { spawn } from "cross-spawn";
import { getGlobalMap } from "../global-map";
import { getScriptCommand } from "./executables";
import { TASKS_VARIABLE } from "./list";
import type { ProcessTreeRoot } from "./termination";

/** A worktree is committed once the processes that write there have been terminated. */
export type WatchTarget = ProcessTreeRoot | { task: string } | { worktreeKey: string; directories: object };

interface Watcher {
  targets: Set<WatchTarget>;
  pipe?: Writable;
}

/** A waiting shell costs far less than the JavaScript runtime, which the shell starts only if targets remain. */
const WAIT_SCRIPT = `last=$1; shift; while read -r line; do last=$line; done; [ "$last" = "[]" ] || printf '%s\\n' "$last" | "$@"`;

/**
 * Registers a process tree or a task's processes for termination when this process dies. Returns a function that
 * unregisters `target`.
 */
export function terminateOnExit(target: WatchTarget): () => void {
  const watchers = getGlobalMap<Watcher>("watchers");
  const watcher = watchers.getOrInsertComputed("", () => ({ targets: new Set() }));
  watcher.targets.add(target);
  sendTargets(watcher);
  return () => {
    if (watcher.targets.delete(target)) sendTargets(watcher);
  };
}

function sendTargets(watcher: Watcher): void {
  const line = JSON.stringify([...watcher.targets]);
  watcher.pipe ??= startWatcher(line, () => {
    watcher.pipe = undefined;
  });
  watcher.pipe?.write(`${line}\n`);
}

/** `initialLine` is also passed as an argument, because Bun delays the first write to a new pipe. */
function startWatcher(initialLine: string, onExit: () => void): Writable | undefined {
  const script = getScriptCommand("watcher");
  if (!script) return undefined;
  const command = [script.program, ...script.args];
  const [program = "", ...args] =
    process.platform === "win32" ? command : ["/bin/sh", "-c", WAIT_SCRIPT, "opun-watcher", initialLine, ...command];
  const child = spawn(program, args, {
    cwd: script.cwd,
    env: { ...script.env, [TASKS_VARIABLE]: "" },
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
    windowsHide: true,
  });
  // If the watcher dies, the next `sendTargets` call starts another. A resume also terminates leftover processes.
  child.on("error", onExit).on("exit", onExit).unref();
  const pipe = child.stdin?.on("error", () => {}) as Socket | undefined;
  pipe?.unref?.();
  return pipe;
}
