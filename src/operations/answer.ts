// Delivers the user's answer to a question from a task or a run, whichever process runs the job.
import type { App } from "../app/app";
import { toSingleLine, truncateLines } from "../base/text";
import { UserError } from "../base/user-error";
import { getWaitingTasks, type Job, type JobLookupResult } from "../engine/job";
import { getPendingApprovalSteps } from "../engine/run-view";
import type { Task } from "../engine/task";
import type { PromptReply } from "../hosts/host";
import { sendTaskRequest } from "./task-request";

const MAX_ECHO_LENGTH = 300;

export interface UserReply extends PromptReply {
  /** A step's key, or the id of its task. Required only if several steps are waiting. */
  step?: string;
  /** The question that was displayed to the user, if it was displayed before the job was looked up. */
  displayedQuestion?: string;
}

export interface ApprovalOption {
  title: string;
  allow: boolean;
  /** Set if the answer includes a note. */
  notePrompt?: string;
}

/** Returns the answers that every view offers for an approval. */
export function listApprovalOptions(canRevise = false): ApprovalOption[] {
  return [
    { title: "Approve", allow: true },
    { title: "Approve with a note", allow: true, notePrompt: "What should the next steps know?" },
    canRevise
      ? { title: "Send back with a note", allow: false, notePrompt: "What should change? You will be asked again." }
      : { title: "Stop with a note", allow: false, notePrompt: "Why?" },
    { title: "Stop", allow: false },
  ];
}

export interface DeliveredAnswer {
  /** The id of the task that asked the question. */
  id: string;
  step?: string;
  allow: boolean;
  question: string;
  /** The user's note. */
  text?: string;
}

/** A run that has stopped receives its answer through a resume, which each interface starts in its own way. */
export interface ResumeWithAnswer {
  resume: string;
  answer: PromptReply & { step?: string };
}

/**
 * Submits the user's `reply` to a job's pending question. For a running job, resolves once the task has received the
 * reply. For a stopped run, returns the request with which the caller must resume it. Throws if the question that the
 * user saw is no longer pending.
 */
export async function submitAnswer(
  app: App,
  { job, task }: JobLookupResult,
  reply: UserReply,
): Promise<DeliveredAnswer | ResumeWithAnswer> {
  const { allow, text, step = task?.id, displayedQuestion } = reply;
  if (!hasPendingQuestion(job))
    throw new UserError(
      `${job.id} is not waiting for an answer: it has no pending question or approval.`,
      "not-waiting",
    );
  if (job.outcome) {
    const isQuestionPending =
      displayedQuestion === undefined ||
      getPendingQuestions(job).some(({ question }) => question === displayedQuestion);
    if (!isQuestionPending) throw createStaleAnswerError(job.id);
    return { resume: job.id, answer: { allow, text, step } };
  }
  const waitingTask = requireSingleWaitingTask(job, step);
  const { id } = waitingTask;
  const question = displayedQuestion ?? getTaskQuestion(waitingTask) ?? "";
  await sendTaskRequest(app, { type: "answer", id, allow, text }, (taskBeforeRequest) => {
    if (getTaskQuestion(taskBeforeRequest) !== question) throw createStaleAnswerError(id);
    // Each wait has its own `activity` object, even if it repeats the previous question.
    const { activity } = taskBeforeRequest;
    return (currentTask) => currentTask.activity !== activity;
  });
  return { id, step: waitingTask.step, allow, question, text };
}

/**
 * Formats the confirmation of an answer: "Approved: …" or "Rejected: …", and the user's note. A long question, such as
 * a plan or a diff, is replaced with the name of its step.
 */
export function describeAnswer({ id, step = id, allow, question, text }: DeliveredAnswer): string {
  const isShort = toSingleLine(question, MAX_ECHO_LENGTH) === question.trim();
  const summary = `${allow ? "Approved" : "Rejected"}: ${isShort ? question.trim() : toSingleLine(step)}`;
  return text ? `${summary}\nYour note: ${toSingleLine(text, MAX_ECHO_LENGTH)}` : summary;
}

/** Whether `job` is waiting for the user to answer a question or to approve a step. */
export function hasPendingQuestion(job: Job): boolean {
  return getPendingQuestions(job).length > 0;
}

/** Returns the full text of each question that `job` is waiting on, with the step or task that asks it. */
export function getPendingQuestions(job: Job): { step: string; question: string }[] {
  if (job.outcome)
    return getPendingApprovalSteps(job).map(({ key, approval }) => ({ step: key, question: approval?.question ?? "" }));
  return getWaitingTasks(job).map((task) => ({ step: task.step ?? task.id, question: getTaskQuestion(task) ?? "" }));
}

/** Returns the tasks of `job` that are waiting for the user. `step`, a step key or a task id, restricts the result. */
export function findWaitingTasks(job: Job, step?: string): Task[] {
  return getWaitingTasks(job).filter((task) => step === undefined || task.id === step || task.step === step);
}

function requireSingleWaitingTask(job: Job, step: string | undefined): Task {
  const matchingTasks = findWaitingTasks(job, step);
  const [firstTask, secondTask] = matchingTasks;
  if (!firstTask) throw new UserError(`"${toSingleLine(step ?? job.id)}" is not waiting for an answer.`, "not-waiting");
  if (!secondTask) return firstTask;
  const choices = matchingTasks.map((task) => `${task.id}: ${toSingleLine(getTaskQuestion(task) ?? "")}`);
  throw new UserError(
    ["Several tasks are waiting for an answer. Specify one of these task ids:", ...truncateLines(choices)].join("\n"),
    "ambiguous",
  );
}

function getTaskQuestion({ outcome, activity }: Task): string | undefined {
  return !outcome && activity.state === "waiting" ? activity.detail : undefined;
}

function createStaleAnswerError(id: string): UserError {
  return new UserError(
    `${id} is no longer waiting for that answer: the question was answered or withdrawn.`,
    "not-waiting",
  );
}
