// Runs one command to completion, with time and output limits. The caller must authorize the command first.
import { once } from "node:events";
import { onAbort, systemClock, waitWithTimeout } from "../base/clock";
import type { Environment } from "../base/environment";
import type { SandboxPolicy } from "../base/process/sandbox";
import { getExitCode, spawnProcessTree } from "../base/process/spawn";
import type { TaskProcesses } from "../base/process/task-processes";
import { formatDuration } from "../base/text";
import { getErrorMessage, UserError } from "../base/user-error";
import type { PreparedCommand } from "../formats/shell/command";
import {
  CommandOutputCollector,
  type CommandOutputExcerpts,
  type CommandOutputOptions,
  MAX_COMMAND_OUTPUT_BYTES,
} from "./command-output";
import { buildShellInvocation } from "./shell-invocation";

/** A process that has left the process group can hold the pipes open indefinitely. */
const DRAIN_TIMEOUT_MS = 1000;

export interface ShellCommandOptions extends CommandOutputOptions {
  cwd: string;
  /** The complete environment. Defaults to `process.env`. */
  env?: Environment;
  /** The process tracker of the task that runs the command. */
  processes?: TaskProcesses;
  /** The paths that the command may not write to. */
  sandbox?: SandboxPolicy;
  /** A script's `$1`, `$2`, … */
  args?: string[];
  stdin?: string;
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface CommandOutcome extends CommandOutputExcerpts {
  /** Why the command ended. `output-limit` means that its output exceeded `MAX_COMMAND_OUTPUT_BYTES`. */
  ended: "exit" | "timeout" | "aborted" | "output-limit";
  /** Never 0 unless `ended` is `exit`. */
  exitCode: number;
  /** Describes the failure, such as "exited with code 2". Unset if the command exited with 0. */
  failure?: string;
}

/**
 * Runs a shell command and returns its exit code and truncated output. Throws a `UserError` if the command cannot
 * start. When the promise settles, every process that the command started has been terminated.
 */
export async function runCommand(
  command: string | PreparedCommand,
  options: ShellCommandOptions,
): Promise<CommandOutcome> {
  const { argv, env, removeTemporaryFiles } = await buildShellInvocation(
    typeof command === "string" ? { source: command, values: {} } : command,
    {
      env: { ...(options.env ?? process.env), ...options.processes?.createMarkerEnvironment() },
      args: options.args ?? [],
      hasInput: options.stdin !== undefined,
    },
  );
  return superviseProcess(argv, { ...options, env }).finally(removeTemporaryFiles);
}

async function superviseProcess(
  [program = "", ...args]: string[],
  options: ShellCommandOptions & { env: Environment },
): Promise<CommandOutcome> {
  const collector = new CommandOutputCollector(options);
  const createOutcome = (ended: CommandOutcome["ended"], exitCode: number): CommandOutcome => {
    const failureMessages = {
      exit: exitCode === 0 ? undefined : `exited with code ${exitCode}`,
      timeout: `was stopped after ${formatDuration(options.timeoutMs ?? 0)}`,
      aborted: "was cancelled",
      "output-limit": `was stopped after printing ${MAX_COMMAND_OUTPUT_BYTES / 1e6} MB`,
    };
    return { ended, exitCode, ...collector.finish(), failure: failureMessages[ended] };
  };
  if (options.signal?.aborted) return createOutcome("aborted", 130);

  using cleanups = new DisposableStack();
  try {
    const { cwd, env, sandbox } = options;
    const { child, terminate } = spawnProcessTree(program, args, { cwd, env, sandbox });
    // A failure to start is reported below.
    const closePromise = once(child, "close").catch(() => {});
    const endPromise = new Promise<[CommandOutcome["ended"], number]>((resolve, reject) => {
      child.on("error", reject);
      child.on("exit", () => resolve(["exit", getExitCode(child)]));
      cleanups.defer(onAbort(options.signal, () => resolve(["aborted", 130])));
      if (options.timeoutMs) cleanups.defer(systemClock.schedule(options.timeoutMs, () => resolve(["timeout", 124])));
      for (const streamName of ["stdout", "stderr"] as const) {
        child[streamName].on("data", (chunk: Buffer) => {
          collector.add(streamName, chunk);
          if (!collector.isOverLimit) return;
          child[streamName].destroy();
          resolve(["output-limit", 141]);
        });
      }
      child.stdin.end(options.stdin);
    });
    const [ended, exitCode] = await endPromise.finally(terminate);
    await waitWithTimeout(systemClock, DRAIN_TIMEOUT_MS, closePromise);
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
    return createOutcome(ended, exitCode);
  } catch (error) {
    throw new UserError(`Cannot start ${program} in ${options.cwd}: ${getErrorMessage(error)}`);
  }
}
