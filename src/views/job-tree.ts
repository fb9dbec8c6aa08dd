// Converts jobs to the tree of rows that every live view shows.

import { getJobFailureCause } from "../engine/failures";
import { getJobState, getUnfinishedTasks, isRunId, type Job } from "../engine/job";
import { buildStepTree, getPendingApprovalSteps, isExpectedFailure, type StepView } from "../engine/run-view";
import { type Activity, DELEGATING_ACTIVITY, getTaskState, type RunningCommand, type Task } from "../engine/task";
import type { Usage } from "../engine/usage";
import { getWorktreeChanges } from "../engine/worktree-changes";
import { formatLandingStatus } from "../jobs/change-text";

export type RowState = StepView["state"] | "dropped" | "tolerated";

export interface TreeRow {
  /** Stable across refreshes. */
  key: string;
  kind: "task" | "run" | "step";
  job: string;
  /** The target of a cancel or an answer: a job id, or the id of a step's latest task. */
  id?: string;
  title: string;
  state: RowState;
  /** The current tool, the retry reason, the pending question, or why the row did not complete. */
  detail?: string;
  command?: RunningCommand;
  /** Set only on the row that receives the user's answer, not on its ancestors. */
  waitsFor?: Extract<Activity, { state: "waiting" }>["on"];
  /** The approval question that a step of an ended run was still waiting on. */
  unansweredQuestion?: string;
  canRevise?: true;
  /** The status of the row's isolated changes, unless they simply merged into the user's files. */
  landing?: string;
  agent?: string;
  model?: string;
  /** The OpenCode session that the task ran in. */
  session?: string;
  startedAt?: number;
  endedAt?: number;
  /** Includes the usage of `children`. */
  usage: Usage;
  children: TreeRow[];
}

/** Returns the rows of the jobs that a task started. */
type NestedRowBuilder = (task: Task) => TreeRow[];

/**
 * Builds the rows for `jobs`. A job is nested under the task that started it, if that task belongs to one of `jobs`.
 */
export function buildJobTree(jobs: Job[]): TreeRow[] {
  const knownTaskIds = new Set(jobs.flatMap((job) => [...job.tasks.keys()]));
  const byParent = Map.groupBy(jobs, ({ parent }) => (knownTaskIds.has(parent.task ?? "") ? parent.task : undefined));
  const buildRowsUnder = (parent?: string): TreeRow[] =>
    (byParent.get(parent) ?? []).map((job) => buildJobRow(job, ({ id }) => buildRowsUnder(id)));
  return buildRowsUnder();
}

/** Returns all rows of the tree in pre-order: parents before their children. */
export function flattenRows(rows: TreeRow[]): TreeRow[] {
  return rows.flatMap((row) => [row, ...flattenRows(row.children)]);
}

export function getRowState(view: StepView): RowState {
  if (isExpectedFailure(view)) return "tolerated";
  return view.isDropped ? "dropped" : view.state;
}

/** Whether the row is an approval that the user can answer, in a running or a stopped run. */
export function isApprovalRow({ waitsFor, unansweredQuestion }: TreeRow): boolean {
  return waitsFor === "approval" || unansweredQuestion !== undefined;
}

/** Whether the row is running, waiting, retrying or queued. */
export function isRowActive({ state }: TreeRow): boolean {
  return state === "running" || state === "waiting" || state === "retrying" || state === "queued";
}

/** Whether the row or a descendant has isolated changes that did not simply merge. */
export function hasLandingStatus(row: TreeRow): boolean {
  return row.landing !== undefined || row.children.some(hasLandingStatus);
}

/** Whether the row or a descendant has failed. */
export function hasFailedRow(row: TreeRow): boolean {
  return row.state === "failed" || row.children.some(hasFailedRow);
}

/** Returns all rows that do work themselves, omitting the runs and steps that only contain other steps. */
export function getLeafWorkRows(rows: TreeRow[]): TreeRow[] {
  return flattenRows(rows).filter((row) => !row.children.some(({ kind }) => kind === "step"));
}

function buildJobRow(job: Job, buildNestedRows: NestedRowBuilder): TreeRow {
  const { id, title, usage, endedAt } = job;
  const row = { key: id, job: id, id, title, usage, endedAt, state: getJobState(job), detail: job.outcome?.cause };
  const changes = new Map(getWorktreeChanges(job.tasks.values()).map((change) => [change.task, change]));
  const getLandingStatus = (tasks: Task[]): string | undefined => {
    const change = tasks.flatMap((task) => changes.get(task) ?? []).at(-1);
    return change && formatLandingStatus(change);
  };
  const ownTask = job.tasks.get(id);
  if (ownTask) {
    const children = buildNestedRows(ownTask);
    return {
      ...row,
      ...getActivityFields(ownTask, children),
      kind: "task",
      startedAt: ownTask.startedAt,
      landing: getLandingStatus([ownTask]),
      children,
    };
  }
  const unansweredSteps = new Set(job.outcome ? getPendingApprovalSteps(job) : []);
  const buildStepRow = (view: StepView): TreeRow => {
    const { step, tasks, state } = view;
    const children = [...view.children.map(buildStepRow), ...tasks.flatMap(buildNestedRows)];
    const lastAttempt = job.tasks.get(step.attempts.at(-1)?.task ?? "");
    const unfinishedTask = tasks.findLast((task) => !task.outcome);
    const isWaiting = unfinishedTask && getTaskState(unfinishedTask) === "waiting";
    // A step's hooks can run after the step has ended, and must not be shown as its task.
    const activeTask = isWaiting || step.state === "running" ? unfinishedTask : undefined;
    const displayedTask = state === "pending" ? undefined : (activeTask ?? lastAttempt ?? tasks.at(-1));
    return {
      state: isWaiting ? "waiting" : getRowState(view),
      ...(displayedTask && getActivityFields(displayedTask, children)),
      ...(!unfinishedTask && { detail: view.reason }),
      key: `${id}/${step.key}`,
      kind: "step",
      job: id,
      id: (unfinishedTask ?? tasks.at(-1))?.id,
      title: step.title,
      canRevise: step.canRevise,
      unansweredQuestion: unansweredSteps.has(step) && state !== "cancelled" ? step.approval?.question : undefined,
      startedAt: state === "pending" || state === "queued" ? undefined : getStepStartTime(view),
      endedAt: step.endedAt ?? endedAt,
      landing: getLandingStatus(tasks),
      usage: view.usage,
      children,
    };
  };
  const views = buildStepTree(job);
  return {
    ...row,
    // A task without a step copies, checks and lands the run's shared worktree.
    detail:
      getJobFailureCause(job, views) ?? getUnfinishedTasks(job).find(({ step }) => step === undefined)?.activity.detail,
    landing: getLandingStatus([...job.tasks.values()].filter(({ step }) => !job.run?.steps.has(step ?? ""))),
    kind: isRunId(id) ? "run" : "task",
    startedAt: job.resumedAt ?? job.openedAt,
    children: views.map(buildStepRow),
  };
}

/** Returns when the step last left the queue. Tasks from before a resume do not count. */
function getStepStartTime({ step, tasks }: StepView): number | undefined {
  const firstTask = step.children.length === 0 && tasks.find(({ queuedAt }) => queuedAt >= (step.startedAt ?? 0));
  return (firstTask ? firstTask.startedAt : undefined) ?? step.startedAt;
}

function getActivityFields(task: Task, children: TreeRow[]): Partial<TreeRow> {
  const { agent, model, activity, outcome } = task;
  const agentFields = { agent, model, session: task.cli ? undefined : task.session };
  if (outcome) return agentFields;
  if (activity.state === "running") return { ...agentFields, detail: activity.detail, command: activity.command };
  if (activity.state !== "waiting") return { ...agentFields, detail: activity.detail };
  // A coordinator task mirrors the wait of a task that it started.
  const isRelayed = flattenRows(children).some((row) => row.waitsFor && row.detail === activity.detail);
  return isRelayed
    ? { ...agentFields, ...DELEGATING_ACTIVITY }
    : { ...agentFields, detail: activity.detail, waitsFor: activity.on };
}
