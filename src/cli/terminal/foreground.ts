// Runs a job while the command waits: shows progress on stderr, prompts the user, and handles Ctrl-C.

import type { AppDirectories } from "../../config/directories";
import type { Job } from "../../engine/job";
import { hasPendingQuestion } from "../../operations/answer";
import { USER_ACTOR } from "../../operations/cancel";
import { type LaunchedJob, Launcher } from "../../operations/launch/launcher";
import type { JobStartRequest } from "../../operations/launch/request";
import { createJobsReader } from "../../views/live-refresh";
import { createTerminalPromptHandler } from "./prompt-handler";
import { EXIT_CODES, InterruptedError, isInteractive, printStderr } from "./terminal";
import { listenForTerminationSignals } from "./termination-signals";
import { createTreeDisplay } from "./tree-display";

const REDRAW_INTERVAL_MS = 200;

/**
 * Calls `callback` with a new `Launcher` and closes the launcher afterwards. `attachUrl` selects a running OpenCode
 * server.
 */
export async function withLauncher<T>(
  directories: AppDirectories,
  attachUrl: string | undefined,
  callback: (launcher: Launcher) => Promise<T>,
): Promise<T> {
  const launcher = new Launcher(directories, process.env, { attach: attachUrl, warn: printStderr });
  try {
    return await callback(launcher);
  } finally {
    await launcher.close();
  }
}

/**
 * Starts a run or a task, displays its progress, and returns the job once it has ended. Sets `process.exitCode` if it
 * did not complete.
 */
export function runInForeground(
  directories: AppDirectories,
  attachUrl: string | undefined,
  request: JobStartRequest,
): Promise<Job> {
  return withLauncher(directories, attachUrl, async (launcher) => {
    const progressDisplay = createProgressDisplay(launcher);
    let launchedJob: LaunchedJob | undefined;
    let interruptCount = 0;
    const onInterrupt = (): void => {
      progressDisplay.clear();
      if (interruptCount++ > 0 || !launchedJob) return void launcher.close();
      printStderr("Stopping. Press Ctrl-C again to stop at once.");
      launchedJob.cancel(USER_ACTOR);
    };
    const signals = listenForTerminationSignals(onInterrupt, { isAttached: attachUrl !== undefined });
    try {
      const promptHandler = isInteractive()
        ? createTerminalPromptHandler({
            runExclusive: progressDisplay.runExclusive,
            onInterrupt: signals.onPromptCancelled,
          })
        : undefined;
      progressDisplay.start();
      launchedJob = await launcher.launch(request, {
        promptHandler,
        onForecast: printStderr,
        onProgress: progressDisplay.show,
      });
      if (interruptCount > 0) launchedJob.cancel(USER_ACTOR);
      let job = await launchedJob.done;
      if (!job.outcome) {
        // After a second Ctrl-C, the journal records the job's outcome only once its host has closed.
        await launcher.close();
        job = launcher.store.read(job.id) ?? job;
      }
      if (job.outcome?.state !== "completed")
        process.exitCode = interruptCount > 0 ? EXIT_CODES.interrupted : getFailureExitCode(job);
      return job;
    } catch (error) {
      throw interruptCount > 0 ? new InterruptedError() : error;
    } finally {
      signals.stopListening();
    }
  });
}

/** Returns the exit code for a job that has not completed. */
function getFailureExitCode(job: Job): number {
  return job.outcome?.state === "interrupted" && hasPendingQuestion(job)
    ? EXIT_CODES.needsUserInput
    : EXIT_CODES.failed;
}

interface ProgressDisplay {
  start(): void;
  show(job: Job): void;
  clear(): void;
  runExclusive<T>(prompt: () => Promise<T>): Promise<T>;
}

function createProgressDisplay({ store }: Launcher): ProgressDisplay {
  const display = createTreeDisplay(process.stderr);
  let readJobs: ReturnType<typeof createJobsReader> | undefined;
  let activePrompt: Promise<unknown> | undefined;
  let lastDrawTime = 0;
  return {
    start() {
      if (process.stderr.isTTY) printStderr("Starting…");
    },
    clear: display.clear,
    show(job) {
      readJobs ??= createJobsReader(store, () => [job.id]);
      if (activePrompt || (!job.outcome && Date.now() - lastDrawTime < REDRAW_INTERVAL_MS)) return;
      lastDrawTime = Date.now();
      display.show(readJobs().jobs);
    },
    runExclusive(prompt) {
      display.clear();
      const answer = prompt().finally(() => {
        activePrompt = undefined;
      });
      activePrompt = answer;
      return answer;
    },
  };
}
