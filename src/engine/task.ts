import type { Evidence } from "./evidence";
import type { Output, StoredOutput } from "./output";
import { addUsage, type Usage, ZERO_USAGE } from "./usage";

export type FinalState = "completed" | "failed" | "cancelled" | "interrupted";

/** How a task or job ended. The output is the answer or, if there is none, the partial output. */
export interface Outcome extends Output {
  state: FinalState;
  /** Why the task or job did not complete. */
  cause?: string;
  /** For a run that failed only because of its steps: the keys of the failed steps. */
  failedSteps?: string[];
  /** The user's no to an approval with `on_no: stop` ended the work, so none of it lands. */
  isDeclined?: true;
}

export interface RunningCommand {
  /** When the command started, in epoch ms. */
  since: number;
  /**
   * When the command was last seen running, in epoch ms. If the process is killed, this is the only record of the
   * duration.
   */
  asOf: number;
  /** The last lines of the command's output. */
  text?: string;
}

export type Activity =
  /** `detail` says what the task is queued behind, unless that is the concurrency limit. */
  | { state: "queued"; detail?: string }
  /** `detail` is the current tool or command, if any. */
  | { state: "running"; detail?: string; command?: RunningCommand }
  /** `until` (epoch ms) is set while the task waits for a provider's quota to reset. */
  | { state: "retrying"; detail: string; until?: number }
  /** Waiting for the user. */
  | { state: "waiting"; on: "permission" | "question" | "approval" | "conversation"; detail: string };

export const DELEGATING_ACTIVITY = { state: "running", detail: "waiting for its tasks" } as const satisfies Activity;

/**
 * Whether a task's timeout is paused during `activity`, which is the case while it waits for the user or for a quota
 * reset.
 */
export function shouldPauseDeadline(activity: Activity): boolean {
  return activity.state === "waiting" || (activity.state === "retrying" && activity.until !== undefined);
}

export type TaskState = Activity["state"] | FinalState;

export interface TaskHeader {
  title: string;
  /** The agent's name or, for a step without an agent, its kind, such as "shell". */
  agent: string;
  /** Only an excerpt if `storedPrompt` is set. `readMaskedPrompt` returns the full text. */
  prompt: string;
  storedPrompt?: StoredOutput;
  /** The key of the workflow step that this task is an attempt at. */
  step?: string;
  /** The `verify` of a background task, which also applies to a task that continues it. */
  verify?: string;
}

export type TaskEvent = { task: string } & (
  | ({ type: "task.queued" } & TaskHeader)
  | { type: "task.activity"; activity: Activity }
  /** `cli` names the agent CLI that holds the session, if OpenCode does not. */
  | { type: "task.session"; session: string; model: string; cli?: string }
  /** The task is an item's attempt, whose first turn is part of a batch that runs on `model`. */
  | { type: "task.batched"; batch: BatchShare; model?: string }
  /** Usage by the task or by tasks that it started. */
  | { type: "task.usage"; usage: Usage }
  | { type: "task.noted"; kind: TaskNote["kind"]; text: string }
  | ({ type: "task.ran" } & CommandRecord)
  | { type: "task.worktree"; worktree: WorktreeStatus }
  /** The status of the task's change has changed. It is written in the same transaction as the change itself. */
  | { type: "task.transitioned"; worktree: WorktreeStatus }
  /** What a worktree left behind that was released after its task had ended. */
  | ({ type: "task.excluded" } & Pick<WorktreeStatus, "leftBehind" | "savedIn">)
  /** The checks that the task's changes must pass whenever they are combined with other changes. */
  | { type: "task.verified"; check: Output }
  | { type: "task.proved"; data: Evidence }
  /** The diff of the task's worktree. Only reports read it, so it is omitted from `Task`. */
  | { type: "task.changed"; patch: string }
  | { type: "task.ended"; outcome: Outcome }
);

export interface BatchShare {
  /** The ID of the task that holds the batch's session. */
  task: string;
  /** Set once the batch has answered the item: the files of the batch's change that are the item's. */
  files?: string[];
}

export interface TaskNote {
  at: number;
  /**
   * `reused` gives the source of a reused result, and `rerun` the reason why none could be reused. `told` and `untold`
   * record whether a message from the user was delivered.
   */
  kind: "routing" | "retry" | "fallback" | "info" | "reused" | "rerun" | "told" | "untold";
  text: string;
}

/** A finished command that a task ran. */
export interface CommandRecord {
  /** A `baseline` is a check's run without the change. */
  role: "run" | "verify" | "baseline" | "format";
  command: string;
  /** Set unless the exit code was 0, for example "exited with code 2". */
  failure?: string;
  /**
   * For a successful `run`, its stderr (its stdout is the task's output). Otherwise both streams, interleaved in
   * arrival order.
   */
  printed: Output;
  /** Set if a later check can compare with this run. `key` identifies its command and files, and `report` is JSON. */
  check?: { key?: string; exitCode: number; root: string; endedAt: number; report: Output };
}

/**
 * The status of a task's worktree. Tasks that continue the same work share a `key`, and the last task's status wins.
 */
export interface WorktreeStatus {
  key: string;
  /**
   * `held` changes are finished and wait for the user, whereas `kept` changes are unfinished. Changes are
   * `passed-over` when `pick` chose another candidate, and `undone` when their step ran again or was removed.
   */
  state: "open" | "merged" | "branched" | "held" | "kept" | "passed-over" | "discarded" | "reverted" | "undone";
  files: string[];
  /** The requested landing mode, which also applies to a task that continues this work. Missing in format 1. */
  land?: "merge" | "hold" | "branch" | "discard" | "candidate";
  /** The changes land only after the step's `verify` has passed. */
  hasVerify?: true;
  /**
   * The changes were applied, discarded or reverted after the task ended, so the task's notes describe an earlier
   * state.
   */
  isSettledSince?: true;
  /** The worktree holds no uncommitted changes other than the task's own. */
  beganClean?: true;
  /** The branch that the changes are, or will be, committed to. */
  branch?: string;
  /** `branch` was given as `onto`. */
  isOnto?: true;
  /** The key of the shared worktree that the changes merge into, instead of the user's files. */
  into?: string;
  /** Why the changes are held, if holding was not requested. */
  reason?: string;
  /**
   * Written paths that are excluded from every merge: ignored files, and files in submodules or outside the project.
   */
  leftBehind?: string[];
  /** The directory that holds copies of the `leftBehind` files. */
  savedIn?: string;
  /** Reachable paths outside the checkout that were not copied into the worktree, each with the reason. */
  uncopied?: string[];
  /** Paths in the checkout that the worktree lacks, because they are too large or not readable. */
  omitted?: string[];
  /** The user's ignored paths that git no longer ignores once the changes are merged. */
  unignored?: string[];
  /** The root of each worktree that the task's session has used, ending with this one. Missing in older records. */
  roots?: string[];
}

export interface Task extends TaskHeader {
  id: string;
  activity: Activity;
  outcome?: Outcome;
  session?: string;
  cli?: string;
  /** The model that ran last. */
  model?: string;
  batch?: BatchShare;
  /** The number of model calls that `usage` is for. */
  callCount?: number;
  usage: Usage;
  notes: TaskNote[];
  commands: CommandRecord[];
  worktree?: WorktreeStatus;
  /** The task's checks as JSON. Read them with `readTaskChecks`. */
  check?: Output;
  evidence?: Evidence;
  queuedAt: number;
  startedAt?: number;
  endedAt?: number;
}

/** Returns the task's final state if it has ended, otherwise the state of its current activity. */
export function getTaskState(task: Task): TaskState {
  return task.outcome?.state ?? task.activity.state;
}

/** A transition's event lacks these if they are unset. */
const REPLACED_FIELDS = { reason: undefined, into: undefined, branch: undefined, unignored: undefined };

/** Applies a task event to the `tasks` map in place. `task.queued` adds the task. */
export function applyTaskEvent(tasks: Map<string, Task>, event: TaskEvent, timestamp: number): void {
  if (event.type === "task.queued") {
    const { type: _, task: id, ...header } = event;
    const activity = { state: "queued" } as const;
    tasks.set(id, { ...header, id, activity, usage: ZERO_USAGE, notes: [], commands: [], queuedAt: timestamp });
    return;
  }
  const task = tasks.get(event.task);
  if (!task) return;
  switch (event.type) {
    case "task.activity":
      task.activity = event.activity;
      if (event.activity.state !== "queued") task.startedAt ??= timestamp;
      return;
    case "task.session":
      Object.assign(task, { session: event.session, model: event.model, cli: event.cli });
      return;
    case "task.batched":
      Object.assign(task, { batch: event.batch, model: event.model });
      return;
    case "task.usage":
      task.usage = addUsage(task.usage, event.usage);
      task.callCount = (task.callCount ?? 0) + 1;
      return;
    case "task.noted":
      task.notes.push({ at: timestamp, kind: event.kind, text: event.text });
      return;
    case "task.ran": {
      const { type: _type, task: _task, ...command } = event;
      task.commands.push(command);
      return;
    }
    case "task.verified":
      task.check = event.check.text === "" ? undefined : event.check;
      return;
    case "task.proved":
      task.evidence = event.data;
      return;
    case "task.worktree":
      task.worktree = event.worktree;
      return;
    case "task.transitioned": {
      const isSettledSince = task.outcome ? true : undefined;
      task.worktree = { ...task.worktree, ...REPLACED_FIELDS, isSettledSince, ...event.worktree };
      return;
    }
    case "task.excluded":
      task.worktree &&= { ...task.worktree, leftBehind: event.leftBehind, savedIn: event.savedIn };
      return;
    case "task.ended":
      task.outcome ??= event.outcome;
      task.endedAt ??= timestamp;
  }
}
