// Sends a message to an unfinished task, from the model that started it or from the user.
import { toSingleLine } from "../base/text";
import type { LiveTask } from "./live-task";

/**
 * Delivers `text` to a task, and returns whether it arrived. The text answers the task's pending question, or is added
 * to its prompt if it has not started, or else is injected into its running turn.
 */
export async function sendMessageToTask(task: LiveTask, text: string): Promise<boolean> {
  const { activity, session } = task.state ?? {};
  if (!task.callsModel) return false;
  if (activity?.state === "waiting" && activity.on === "question") task.reply({ allow: true, text });
  else if (!session) task.inbox.push(text);
  else return (await task.steer?.(text)) ?? false;
  return true;
}

/**
 * Sends the user's `text` to a task and adds a note to the task. The note tells the sender whether the message arrived,
 * and tells readers of the result that the instructions changed.
 */
export async function sendUserMessageToTask(task: LiveTask, text: string): Promise<void> {
  // An error is reported through the "untold" note.
  const isDelivered = await sendMessageToTask(task, text).catch(() => false);
  if (isDelivered) task.addNote("told", `The user told it: ${toSingleLine(text, 500)}`);
  else task.addNote("untold", `The user's message did not reach it: ${toSingleLine(text, 500)}`);
}
