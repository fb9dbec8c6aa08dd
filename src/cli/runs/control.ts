// `opun runs cancel|approve|reject|save`
import { toSingleLine } from "../../base/text";
import type { JobLookupResult } from "../../engine/job";
import type { Task } from "../../engine/task";
import { describeAnswer, findWaitingTasks, hasPendingQuestion, submitAnswer } from "../../operations/answer";
import { cancelForUser, hasEnded } from "../../operations/cancel";
import { getJobDirectories, openCurrentProject, selectJobOrTask } from "../arguments/select-job";
import { promptSelect, promptText } from "../terminal/prompts";
import { type JsonOption, printJson, printStdout } from "../terminal/terminal";

interface AnswerOptions extends JsonOption {
  step?: string;
  message?: string;
  attach?: string;
}

/** Implements `opun runs cancel`: cancels a run or a task and prints its final state. */
export async function cancelRun(idArgument: string | undefined): Promise<void> {
  const app = await openCurrentProject();
  const target = await selectJobOrTask(app.store, idArgument, { isEligible: ({ outcome }) => !outcome });
  const { job, task } = target;
  const resumeHint = job.run && !task && !hasEnded(target) ? ` To go on: opun run --resume ${job.id}` : "";
  printStdout((await cancelForUser(app, target)) + resumeHint);
}

/** Implements `opun runs approve`: answers yes to a job's pending question, and resumes the run if it has stopped. */
export function approveRun(id: string | undefined, options: AnswerOptions): Promise<void> {
  return answerPendingQuestion(id, true, options);
}

/** Implements `opun runs reject`: answers no to a job's pending question, and resumes the run if it has stopped. */
export function rejectRun(id: string | undefined, options: AnswerOptions): Promise<void> {
  return answerPendingQuestion(id, false, options);
}

async function answerPendingQuestion(
  idArgument: string | undefined,
  allow: boolean,
  options: AnswerOptions,
): Promise<void> {
  const app = await openCurrentProject();
  const target = await selectWaitingTask(
    await selectJobOrTask(app.store, idArgument, { isEligible: hasPendingQuestion }),
    options.step,
  );
  const text = options.message ?? (allow ? await promptForAnswerText(target.task) : undefined);
  const result = await submitAnswer(app, target, { allow, text, step: options.step });
  if ("resume" in result)
    await (await import("./run")).executeRunRequest(getJobDirectories(target.job), result, options);
  else if (options.json) printJson(result);
  else printStdout(describeAnswer(result));
}

/** Narrows `target` to a waiting task. If several are waiting, prompts the user to select one. */
async function selectWaitingTask(target: JobLookupResult, step: string | undefined): Promise<JobLookupResult> {
  const matchingTasks = findWaitingTasks(target.job, step ?? target.task?.id);
  return {
    job: target.job,
    task: matchingTasks.length > 1 ? await promptForTask(matchingTasks) : (matchingTasks[0] ?? target.task),
  };
}

async function promptForAnswerText(task: Task | undefined): Promise<string | undefined> {
  if (task?.outcome || task?.activity.state !== "waiting" || task.activity.on !== "question") return undefined;
  return promptText({
    message: task.activity.detail,
    nonInteractiveError: "The task asks a question that needs a text answer. Pass it with --message TEXT.",
  });
}

/** Implements `opun runs save`: saves a run's inline steps as a workflow in the project's library. */
export async function saveRunAsWorkflow(id: string | undefined, nameArgument: string | undefined): Promise<void> {
  const app = await openCurrentProject();
  const [{ createWorkflowDraft, getInlineSteps }, { saveDrafts }] = await Promise.all([
    import("../../operations/save-workflow"),
    import("../library/items"),
  ]);
  const { job } = await selectJobOrTask(app.store, id, {
    runsOnly: true,
    isEligible: ({ run }) => run !== undefined && "steps" in run.source,
  });
  const steps = getInlineSteps(job);
  const name =
    nameArgument ??
    (await promptText({ message: "Name", nonInteractiveError: `Give a name: opun runs save ${job.id} NAME` }));
  await saveDrafts([createWorkflowDraft(app.initialSettings.library, name, steps)], { project: true });
}

async function promptForTask(tasks: Task[]): Promise<Task | undefined> {
  const choices = tasks.map(({ id, title, activity }) => ({
    value: id,
    label: `${id}  ${title}${activity.state === "waiting" ? `: ${activity.detail}` : ""}`,
  }));
  const nonInteractiveError = [
    "Several steps are waiting. Give one of these ids:",
    ...choices.map(({ label }) => `  ${toSingleLine(label, 200)}`),
  ].join("\n");
  const id = await promptSelect({ message: "Which step?", nonInteractiveError }, choices);
  return tasks.find((task) => task.id === id);
}
