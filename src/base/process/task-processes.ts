import type { Environment } from "../environment";
import { TASKS_VARIABLE } from "./list";
import type { SandboxPolicy } from "./sandbox";
import { type TerminationOptions, terminateTaskProcesses } from "./termination";
import { terminateOnExit } from "./watcher";

/**
 * Tracks the processes of one task by an inherited environment variable, which finds them even after they detach and
 * regardless of who spawned them.
 */
export class TaskProcesses {
  /** Returns additional environment variables for a command that the task's agent starts. */
  getExtraEnvironment: (env: Environment) => Environment = () => ({});
  /** The paths that are read-only for a command that the task's agent starts. */
  sandbox?: SandboxPolicy;
  private unregister?: () => void;

  constructor(private readonly taskId: string) {}

  /**
   * Returns the task marker to add to a new command's environment, and registers the task for termination if this
   * process dies.
   */
  createMarkerEnvironment(): Environment {
    this.unregister ??= terminateOnExit({ task: this.taskId });
    return { [TASKS_VARIABLE]: [process.env[TASKS_VARIABLE], this.taskId].filter(Boolean).join(",") };
  }

  /**
   * Terminates the processes that the task's commands have left running so far. Can be called repeatedly, and never
   * rejects.
   */
  async terminate(options?: TerminationOptions): Promise<void> {
    if (this.unregister) await terminateTaskProcesses([this.taskId], options);
  }

  /** Stops tracking the finished task, so that its remaining processes can outlive this process. */
  release(): void {
    this.unregister?.();
    this.unregister = undefined;
  }
}
