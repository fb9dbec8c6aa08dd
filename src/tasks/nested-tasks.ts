import type { Job } from "../engine/job";
import type { Task } from "../engine/task";

/** Returns the tasks of the steps of the isolated workflow `task`. Empty if the task is not a workflow. */
export function listNestedTasks(job: Job, { agent, step }: Task): Task[] {
  if (agent !== "workflow") return [];
  const prefix = step === undefined ? "" : `${step}/`;
  return [...job.tasks.values()].filter((task) => task.step?.startsWith(prefix));
}
