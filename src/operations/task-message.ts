// Sends the user's message to a running task, whichever process runs it.
import type { App } from "../app/app";
import { UserError } from "../base/user-error";
import type { JobLookupResult } from "../engine/job";
import type { Task, TaskNote } from "../engine/task";
import { sendTaskRequest } from "./task-request";

/**
 * Sends `text` to a running task's agent and resolves once the task has received it. Throws if the target is a run, has
 * ended or cannot receive messages.
 */
export async function sendTaskMessage(app: App, { job, task }: JobLookupResult, text: string): Promise<void> {
  if (!task) throw new UserError(`${job.id} is a run, not a task. Send the message to one of its steps.`, "usage");
  const { id } = task;
  const endedError = new UserError(`${id} has ended, so the message was not delivered.`);
  const taskAfterRequest = await sendTaskRequest(app, { type: "message", id, text }, (taskBeforeRequest) => {
    if (taskBeforeRequest.outcome) throw endedError;
    const previousCount = getDeliveryNotes(taskBeforeRequest).length;
    return (currentTask) => getDeliveryNotes(currentTask).length > previousCount;
  });
  const lastNote = getDeliveryNotes(taskAfterRequest).at(-1);
  if (getDeliveryNotes(taskAfterRequest).length === getDeliveryNotes(task).length) throw endedError;
  if (lastNote?.kind === "untold") throw new UserError(`${id} cannot receive a message now: its agent is not running.`);
}

function getDeliveryNotes({ notes }: Task): TaskNote[] {
  return notes.filter(({ kind }) => kind === "told" || kind === "untold");
}
