import type { PromptReply } from "../hosts/host";
import type { PermissionRequest } from "../hosts/plugin";
import type { LiveTask, UserWait } from "../jobs/live-task";

/**
 * Makes `task` wait for the user's reply to `request`. The host's prompt and every view can answer; the first answer is
 * used.
 */
export function askUser(task: LiveTask, wait: UserWait, request: PermissionRequest): Promise<PromptReply> {
  const reply = task.waitForUser(wait);
  const { answer } = task;
  const canRevise = task.job.state.run?.steps.get(task.state?.step ?? "")?.canRevise;
  const promptController = new AbortController();
  void task.job.origin.caller
    .ask?.({ ...request, canRevise }, promptController.signal)
    .then((allow) => task.answer === answer && answer?.({ allow }));
  return reply.finally(() => promptController.abort());
}
