// A job is what a parent session starts and is notified of: one background task (`bg_…`), or one workflow run (`run_…`)
// and its tasks.
import { applyRunEvent, type Run, type RunEvent } from "./run";
import { applyTaskEvent, getTaskState, type Outcome, type Task, type TaskEvent, type TaskState } from "./task";
import { addUsage, type Usage, ZERO_USAGE } from "./usage";

export interface JobParent {
  session: string;
  /** Set when `session` is itself the child session of a task. */
  task?: string;
}

/** The first event of a journal. */
export interface JobOpenedEvent {
  type: "job.opened";
  format: number;
  id: string;
  title: string;
  parent: JobParent;
  directory: string;
}

/**
 * Identifies one of a run's results by its resume count, because the notification of one result can be in flight while
 * a resume produces the next.
 */
type ResultVersion = Partial<Pick<Job, "resumes">>;

export type JobEvent =
  | JobOpenedEvent
  | { type: "job.resumed"; parent: JobParent }
  | { type: "job.ended"; outcome: Outcome }
  /**
   * Written before a notification is sent, so that after a crash the host can be asked whether the notification
   * arrived.
   */
  | ({ type: "job.announcing"; key: string } & ResultVersion)
  | ({ type: "job.delivered" } & ResultVersion)
  | TaskEvent
  | RunEvent;

export interface Job {
  id: string;
  title: string;
  parent: JobParent;
  directory: string;
  openedAt: number;
  endedAt?: number;
  outcome?: Outcome;
  /** A background task has one entry, under the job's own id. A run's task ids are `<run id>.<number>`. */
  tasks: Map<string, Task>;
  run?: Run;
  /** The total across resumes, including nested jobs. */
  usage: Usage;
  /** The number of times that the job was resumed. */
  resumes: number;
  resumedAt?: number;
  /** The key of the last notification that was sent for the current result. */
  noticeKey?: string;
  delivered: boolean;
}

/** Returns the initial state of a job from its `job.opened` event. */
export function createJob({ id, title, parent, directory }: JobOpenedEvent, timestamp: number): Job {
  return {
    id,
    title,
    parent,
    directory,
    openedAt: timestamp,
    tasks: new Map(),
    usage: ZERO_USAGE,
    resumes: 0,
    delivered: false,
  };
}

export function isRunId(id: string): boolean {
  return id.startsWith("run_");
}

/** Returns the id of the job that owns `taskId`, by removing any `.<number>` suffix. */
export function getJobId(taskId: string): string {
  return taskId.replace(/\..*/, "");
}

/** Applies a journal event to `job` in place. A copy per event would make long runs quadratic. */
export function applyJobEvent(job: Job, event: JobEvent, timestamp: number): void {
  switch (event.type) {
    case "job.opened":
      return;
    case "job.resumed":
      Object.assign(job, { parent: event.parent, resumes: job.resumes + 1, resumedAt: timestamp, delivered: false });
      job.outcome = job.endedAt = job.noticeKey = undefined;
      return;
    case "job.ended":
      job.outcome ??= event.outcome;
      job.endedAt ??= timestamp;
      return;
    case "job.announcing":
      if ((event.resumes ?? 0) === job.resumes) job.noticeKey = event.key;
      return;
    case "job.delivered":
      if ((event.resumes ?? 0) === job.resumes) job.delivered = true;
      return;
  }
  if (!isTaskEvent(event)) {
    job.run = applyRunEvent(job.run, event, timestamp);
    return;
  }
  applyTaskEvent(job.tasks, event, timestamp);
  if (event.type === "task.usage") job.usage = addUsage(job.usage, event.usage);
  // One event ends both the task and the job, so no crash can leave a finished task in an unfinished job.
  if (event.type === "task.ended" && event.task === job.id) {
    applyJobEvent(job, { type: "job.ended", outcome: event.outcome }, timestamp);
  }
}

function isTaskEvent(event: JobEvent): event is TaskEvent {
  return event.type.startsWith("task.");
}

/** The result of a lookup by id. `task` is absent when the id is a run id. */
export interface JobLookupResult {
  job: Job;
  task?: Task;
  /** The task that was requested, if `task` is a later attempt at the same step. */
  requestedTask?: Task;
}

/** Looks up a job id or a task id, loading the job with `readJob`. Returns undefined if `id` is unknown. */
export function findJobOrTaskById(
  id: string,
  readJob: (jobId: string) => Job | undefined,
): JobLookupResult | undefined {
  const job = readJob(getJobId(id));
  const task = job?.tasks.get(id);
  return job && (task || id === job.id) ? { job, task } : undefined;
}

export function getUnfinishedTasks(job: Job): Task[] {
  return [...job.tasks.values()].filter((task) => !task.outcome);
}

/** Returns the job's unfinished tasks that are waiting for the user. */
export function getWaitingTasks(job: Job): Task[] {
  return getUnfinishedTasks(job).filter(({ activity }) => activity.state === "waiting");
}

/**
 * Returns the job's final state or, while it is unfinished, the first of waiting, running, retrying and queued that one
 * of its tasks is in.
 */
export function getJobState(job: Job): TaskState {
  if (job.outcome) return job.outcome.state;
  const states = new Set(getUnfinishedTasks(job).map(getTaskState));
  return (["waiting", "running", "retrying", "queued"] as const).find((state) => states.has(state)) ?? "running";
}

/** The fields of a job that a job list shows. */
export interface JobSummary extends Pick<Job, "id" | "title" | "directory" | "openedAt" | "endedAt" | "usage"> {
  state: TaskState;
  cause?: string;
}

export function toJobSummary(job: Job): JobSummary {
  const { id, title, directory, openedAt, endedAt, usage, outcome } = job;
  return { id, title, directory, openedAt, endedAt, usage, state: getJobState(job), cause: outcome?.cause };
}

/**
 * Returns the events that end `job` and all of its unfinished tasks with `outcome`. Empty if the job has already ended.
 */
export function createJobEndEvents(job: Job, outcome: Outcome): JobEvent[] {
  if (job.outcome) return [];
  const events = getUnfinishedTasks(job).map(({ id }): JobEvent => ({ type: "task.ended", task: id, outcome }));
  return job.tasks.has(job.id) ? events : [...events, { type: "job.ended", outcome }];
}

/** The outcome of a job whose owning process exited before the job ended. */
export const INTERRUPTED_OUTCOME: Outcome & { cause: string } = {
  state: "interrupted",
  text: "",
  cause: "The process that ran it stopped.",
};
