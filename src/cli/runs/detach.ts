// `opun run --detach`: a second `opun` process, without a terminal, starts the run and lives until the run ends. The
// request and the run's id pass over IPC, so that variables appear in no command line.
import { once } from "node:events";
import { TASKS_VARIABLE } from "../../base/process/list";
import { spawnProgram } from "../../base/process/spawn";
import { getErrorMessage, getUserErrorCode, UserError, type UserErrorCode } from "../../base/user-error";
import { getOpunCliCommand } from "../../config/cli-command";
import type { AppDirectories } from "../../config/directories";
import { Launcher } from "../../operations/launch/launcher";
import type { JobStartRequest } from "../../operations/launch/request";
import { type JsonOption, printJson, printStderr, printStdout, TERMINATION_SIGNALS } from "../terminal/terminal";

interface DetachRequest {
  directories: AppDirectories;
  work: JobStartRequest;
  attach?: string;
}

type DetachMessage = { warning: string } | { id: string } | { errorMessage: string; code?: UserErrorCode };

/**
 * Starts `work` in a detached process and prints the run's id once it has started. Throws the same errors as a
 * foreground start.
 */
export async function startDetachedRun(
  directories: AppDirectories,
  work: JobStartRequest,
  options: JsonOption & { attach?: string },
): Promise<void> {
  const id = await spawnDetachedProcess({ directories, work, attach: options.attach });
  if (options.json) printJson({ id, state: "running", detached: true });
  else printStdout(id);
  printStderr(`It runs in the background.\nTo follow it: opun runs watch ${id}\nTo stop it: opun runs cancel ${id}`);
}

function spawnDetachedProcess(request: DetachRequest): Promise<string> {
  const [executable = "", ...args] = getOpunCliCommand(process.env);
  const child = spawnProgram(executable, [...args, "detached"], {
    // Clear the task marker, so that the process also outlives a task whose command started it.
    env: { ...process.env, [TASKS_VARIABLE]: undefined },
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  return new Promise<string>((resolve, reject) => {
    const rejectWithCause = (cause: unknown): void =>
      reject(new UserError(`The run could not be detached: ${getErrorMessage(cause)}`));
    child.on("error", rejectWithCause);
    child.on("disconnect", () =>
      rejectWithCause("the background process exited. Run without --detach to see the error."),
    );
    child.on("message", (message: DetachMessage) => {
      if ("warning" in message) printStderr(message.warning);
      else if ("id" in message) resolve(message.id);
      else reject(new UserError(message.errorMessage, message.code));
    });
    child.send(request);
  }).finally(() => {
    if (child.connected) child.disconnect();
    child.unref();
  });
}

/**
 * The main function of the detached process: receives a request over IPC, starts the run, and keeps the run or its
 * OpenCode server alive until the run ends.
 */
export async function runDetachedProcess(): Promise<void> {
  if (!process.send) throw new UserError('"opun detached" is an internal command. Use: opun run --detach', "usage");
  const [{ directories, work, attach }] = (await once(process, "message")) as [DetachRequest];
  // Sending fails once the parent command has exited, and then the message is not needed.
  const sendToParent = (message: DetachMessage): void => void process.send?.(message, undefined, {}, () => {});
  const launcher = new Launcher(directories, process.env, { attach, warn: (warning) => sendToParent({ warning }) });
  const closeLauncher = (): void => void launcher.close();
  const parentDisconnected = once(process, "disconnect");
  for (const signal of TERMINATION_SIGNALS) process.on(signal, closeLauncher);
  // If the parent exits (Ctrl-C) before the id is known, nothing is started.
  process.on("disconnect", closeLauncher);
  try {
    const { id, done } = await launcher.launch(work, { isDetached: true });
    await launcher.store.sync();
    process.off("disconnect", closeLauncher);
    sendToParent({ id });
    // An attached server keeps the run alive without this process.
    await (attach === undefined ? done : parentDisconnected);
  } catch (error) {
    sendToParent({ errorMessage: getErrorMessage(error), code: getUserErrorCode(error) });
  } finally {
    await launcher.close();
  }
}
