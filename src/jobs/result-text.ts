// Formats the full result text of an ended run or task, without its heading.
import { renderTerminalOutput } from "../base/terminal-output";
import { getFailedCommand } from "../engine/failures";
import type { Job } from "../engine/job";
import type { Output } from "../engine/output";
import type { CommandRecord, Task } from "../engine/task";
import { getMaskedFilePath, getOutputByteCount, readMaskedText } from "../store/outputs";
import type { Audience } from "./failure-text";
import { formatRunSummary } from "./run-summary";

const MAX_DISPLAY_BYTES = 4_000_000;

/**
 * Returns a run's output and its summary. For a model the output is last, so that truncating a long text does not
 * remove the step states.
 */
export function formatRunResult(job: Job, audience: Audience): string {
  const output = job.outcome?.text && formatOutput(job.outcome);
  const summary = formatRunSummary(job, audience);
  if (audience === "user") return [output?.trimEnd(), summary].filter(Boolean).join("\n\n");
  const isBatched = job.tasks.values().some(({ batch }) => batch);
  return [summary, output && `Output:\n${isBatched ? mergeEqualSections(output) : output}`].filter(Boolean).join("\n");
}

/** Gives consecutive sections with the same body one heading. The items of a batch often share their answer. */
function mergeEqualSections(text: string): string {
  const sections: { heading: string; body?: string }[] = [];
  for (const section of text.split(/\n\n(?=## )/)) {
    const [, title, body] = /^## ([^\n]+)\n\n(.+)$/s.exec(section) ?? [];
    const previous = sections.at(-1);
    if (body === undefined) sections.push({ heading: section });
    else if (previous?.body?.trimEnd() === body.trimEnd()) previous.heading += `, ${title}`;
    else sections.push({ heading: `## ${title}`, body });
  }
  return sections.flatMap(({ heading, body }) => [heading, body ?? []].flat()).join("\n\n");
}

/**
 * Returns a task's masked answer and its command's stderr. The output of a failed `verify` comes first, because it
 * matters most to the reader.
 */
export function formatTaskResult(task: Task): string {
  const { outcome, commands, activity } = task;
  const ownCommand = commands.findLast(({ role }) => role === "run");
  const isCommand = task.agent === "shell" || task.agent === "hook";
  const answer = outcome ? formatOutput(outcome) : "";
  const stderr =
    ownCommand &&
    !ownCommand.failure &&
    ownCommand.printed.text &&
    `Standard error:\n${formatCommandOutput(ownCommand)}`;
  // If a command's process was killed, only the task's last activity records what the command printed.
  const interruptedOutput = activity.state === "running" && !answer && activity.command?.text;
  const body = [
    isCommand ? renderTerminalOutput(answer) : answer,
    stderr,
    interruptedOutput && `Last lines:\n${interruptedOutput}`,
  ]
    .filter(Boolean)
    .join("\n");
  const failedCommand = getFailedCommand(task);
  if (failedCommand?.role !== "verify") return body;
  const verifyText = `verify ${failedCommand.failure}: ${failedCommand.command}\n${formatCommandOutput(failedCommand)}`;
  return body ? `${verifyText}\nBefore verify:\n${body}` : verifyText;
}

function formatCommandOutput({ printed }: CommandRecord): string {
  return renderTerminalOutput(formatOutput(printed)).trimEnd();
}

function formatOutput(output: Output): string {
  const text = readMaskedText(output, MAX_DISPLAY_BYTES);
  const file = getOutputByteCount(output) > MAX_DISPLAY_BYTES && getMaskedFilePath(output);
  return file ? `[Its middle is left out. All of it is in ${file}]\n${text}` : text;
}
