// Converts runs and tasks to the objects that `--json` prints.

import { collectStepFailures } from "../../engine/failures";
import { isRunId, type Job, type JobSummary, toJobSummary } from "../../engine/job";
import { buildStepTree, type StepView } from "../../engine/run-view";
import { getTaskState, type Task } from "../../engine/task";
import { getReuseVerdicts } from "../../jobs/reuse-summary";
import { readMaskedPrompt, readMaskedText } from "../../store/outputs";
import { readMaskedData } from "../../store/result-data";

/** Returns the `--json` object for one row of `opun runs list`. */
export function toJobSummaryJson(job: JobSummary): object {
  const { id, title, usage, state, cause, directory } = job;
  const times = { started: toIsoTimestamp(job.openedAt), ended: toIsoTimestamp(job.endedAt) };
  return {
    id,
    kind: isRunId(id) ? "run" : "task",
    title,
    state,
    cause,
    ...times,
    usage,
    directory,
  };
}

/**
 * Returns the `--json` object for a job: its summary, with a run's steps, failures and masked output, or a single
 * task's details.
 */
export function toJobJson(job: Job): object {
  const rootTask = job.tasks.get(job.id);
  if (rootTask) return { ...toJobSummaryJson(toJobSummary(job)), ...toTaskJson(rootTask) };
  const { workflow, variables, outputFolder: outputDirectory, log } = job.run ?? {};
  const steps = buildStepTree(job).map(toStepJson);
  return {
    ...toJobSummaryJson(toJobSummary(job)),
    workflow,
    variables,
    outputFolder: outputDirectory,
    steps,
    log,
    reuse: getReuseVerdicts(job),
    failures: collectStepFailures(job).map(({ path, cause, command, task }) => ({
      step: path.at(-1)?.step.key,
      titles: path.map(({ step }) => step.title),
      cause,
      command,
      task: task?.id,
    })),
    output: job.outcome ? readMaskedText(job.outcome, Infinity) : "",
  };
}

/** Returns the `--json` object for a task, with its prompt and output masked. */
export function toTaskJson(task: Task): object {
  const { id, title, agent, model, session, usage, outcome, activity, worktree } = task;
  return {
    ...{ id, title, agent, model, session, usage, worktree },
    prompt: readMaskedPrompt(task),
    state: getTaskState(task),
    waiting: !outcome && activity.state === "waiting" ? { on: activity.on, detail: activity.detail } : undefined,
    cause: outcome?.cause,
    text: outcome && readMaskedText(outcome, Infinity),
    notes: task.notes.map(({ text }) => text),
  };
}

function toStepJson({ step, state, reason, tasks, usage, children }: StepView): object {
  const { result } = step;
  const { exitCode, file } = result ?? {};
  const [text, data] = result ? [readMaskedText(result), readMaskedData(result)] : [];
  return {
    id: step.key,
    title: step.title,
    kind: step.kind,
    ...{ state, cause: reason, text, data, exitCode, file, usage },
    model: tasks.findLast((task) => task.model)?.model,
    question: step.approval?.question,
    started: toIsoTimestamp(step.startedAt),
    ended: toIsoTimestamp(step.endedAt),
    tasks: tasks.map(({ id }) => id),
    steps: children.length > 0 ? children.map(toStepJson) : undefined,
  };
}

function toIsoTimestamp(timestampMs: number | undefined): string | undefined {
  return timestampMs === undefined ? undefined : new Date(timestampMs).toISOString();
}
