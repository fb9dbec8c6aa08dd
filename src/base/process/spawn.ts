// Spawns child processes. Modules outside this directory must spawn through these functions.
import type {
  ChildProcess,
  ChildProcessWithoutNullStreams,
  SpawnOptions,
  SpawnOptionsWithoutStdio,
  StdioOptions,
} from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { constants } from "node:os";
import { isAbsolute } from "node:path";
import { spawn } from "cross-spawn";
import { systemClock, waitWithTimeout } from "../clock";
import type { Environment } from "../environment";
import { findOnPath } from "./executables";
import { getSandboxPrefix, type SandboxPolicy } from "./sandbox";
import { type ProcessTreeRoot, terminateProcessTree } from "./termination";
import { terminateOnExit } from "./watcher";

export interface ProcessTree {
  child: ChildProcessWithoutNullStreams;
  /** Terminates the process and its descendants. Call it after a normal exit too. Idempotent, and never rejects. */
  terminate(): Promise<void>;
}

const CLOSE_TIMEOUT_MS = 200;
const IS_WINDOWS = process.platform === "win32";

/**
 * Spawns `program` like Node's `spawn`, with support for `.cmd` shims on Windows. A spawn failure is emitted as the
 * child's `error` event.
 */
export function spawnProgram(
  program: string,
  args: string[],
  options: SpawnOptionsWithoutStdio,
): ChildProcessWithoutNullStreams;
export function spawnProgram(program: string, args: string[], options: SpawnOptions): ChildProcess;
export function spawnProgram(program: string, args: string[], options: SpawnOptions): ChildProcess {
  // Windows searches the working directory first, where a project could substitute the program.
  const resolvedPath =
    IS_WINDOWS && !/[\\/]/.test(program) ? findOnPath(program, options.env ?? process.env) : undefined;
  return spawn(resolvedPath ?? program, args, { windowsHide: true, ...options });
}

export interface ProgramOptions {
  cwd?: string;
  env?: Environment;
  input?: string | Buffer;
  timeoutMs?: number;
  signal?: AbortSignal;
}

/**
 * Runs `program` to completion and returns its exit code and buffered output. Rejects if it cannot be spawned or
 * `signal` aborts.
 */
export async function runProgram(
  program: string,
  args: string[],
  { input, timeoutMs, ...options }: ProgramOptions = {},
): Promise<{ exitCode: number; stdout: Buffer; stderr: Buffer }> {
  const stdio: StdioOptions = [input === undefined ? "ignore" : "pipe", "pipe", "pipe"];
  const child = spawnProgram(program, args, { ...options, stdio, timeout: timeoutMs });
  const stdout: Buffer[] = [];
  const stderr: Buffer[] = [];
  child.stdout?.on("data", (chunk) => stdout.push(chunk));
  child.stderr?.on("data", (chunk) => stderr.push(chunk));
  // Ignore EPIPE: the exit code explains why the child stopped reading.
  child.stdin?.on("error", () => {}).end(input);
  child.on("exit", () => {
    // Descendants of a killed program could keep its output streams open indefinitely.
    if (child.killed) for (const stream of [child.stdout, child.stderr]) stream?.destroy();
  });
  await once(child, "close");
  return { exitCode: getExitCode(child), stdout: Buffer.concat(stdout), stderr: Buffer.concat(stderr) };
}

/**
 * Returns the exit code of a child that has exited. As in a shell, death by a signal yields 128 plus the signal number.
 */
export function getExitCode({ exitCode, signalCode }: ChildProcess): number {
  return exitCode ?? 128 + constants.signals[signalCode ?? "SIGTERM"];
}

/**
 * Spawns `command` in a new process group with piped streams, under `sandbox` where the system can enforce it. The group
 * is terminated if this process dies. A spawn failure is emitted as the child's `error` event.
 */
export function spawnProcessTree(
  command: string,
  args: string[],
  { sandbox, ...options }: { cwd: string; env: Environment; sandbox?: SandboxPolicy },
): ProcessTree {
  // Behind the prefix, a missing program would be reported as an exit code instead of a spawn failure.
  const prefix = isAbsolute(command) && !existsSync(command) ? [] : getSandboxPrefix(sandbox);
  const [program = command, ...programArguments] = [...prefix, command, ...args];
  const startedAt = Date.now();
  const child = spawnProgram(program, programArguments, { ...options, detached: !IS_WINDOWS });
  // Ignore EPIPE: a child may exit without reading its input, and its exit code reports any failure.
  child.stdin.on("error", () => {});
  if (child.pid === undefined) return { child, terminate: async () => {} };
  const tree: ProcessTreeRoot = { pid: child.pid, startedAt };
  const unregister = terminateOnExit(tree);
  const closed = new Promise((resolve) => child.once("close", resolve));
  child.once("exit", () => {
    tree.exitedAt = Date.now();
  });
  async function terminate(): Promise<void> {
    // Finding orphans takes about a second on Windows, so do it only if one keeps the output streams open.
    if (IS_WINDOWS && tree.exitedAt && (await waitWithTimeout(systemClock, CLOSE_TIMEOUT_MS, closed))) return;
    await terminateProcessTree(tree);
  }
  let termination: Promise<void> | undefined;
  return { child, terminate: () => (termination ??= terminate().finally(unregister)) };
}
