// `opun subagent execute`

import { resolve } from "node:path";
import { text as readAll } from "node:stream/consumers";
import { replaceFile } from "../../base/replace-file";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { INTERRUPTED_OUTCOME } from "../../engine/job";
import { formatChangeAdvice } from "../../jobs/change-text";
import { SecretMasker } from "../../jobs/secret-masker";
import { requireFileText } from "../../library/drafts";
import { readMaskedText, readRawText } from "../../store/outputs";
import type { BackgroundTaskRequest } from "../../tasks/background-task";
import { parseAssignmentList } from "../arguments/variables";
import { promptForSubagentName } from "../library/subagent";
import { toJobJson } from "../runs/job-json";
import { runInForeground } from "../terminal/foreground";
import { printOutput } from "../terminal/print-output";
import { promptText } from "../terminal/prompts";
import { getCurrentDirectories, type JsonOption, printJson, printStderr, UsageError } from "../terminal/terminal";

interface ExecuteOptions extends JsonOption {
  timeout?: number;
  context?: string[];
  input?: string;
  output?: string;
  model?: string;
  isolate?: boolean;
  land?: BackgroundTaskRequest["land"];
  branch?: string;
  onto?: string;
  attach?: string;
}

const MISSING_TASK_MESSAGE = "Give the task as an argument, with --input FILE, or on standard input.";

/**
 * Implements `opun subagent execute`: runs one task on the subagent `name` in the foreground, and prints or saves its
 * answer.
 */
export async function executeSubagent(
  name: string | undefined,
  words: string[],
  options: ExecuteOptions,
): Promise<void> {
  const { timeout, model, isolate, land, branch, onto, output, json } = options;
  const agent = name ?? (await promptForSubagentName());
  const contextLines = (options.context ?? [])
    .flatMap((pairs) => parseAssignmentList("--context", pairs))
    .map(([key, value]) => `- ${key}: ${value}`);
  const task = await readTaskText(words, options.input);
  const prompt = contextLines.length > 0 ? `${task}\n\nContext:\n${contextLines.join("\n")}` : task;
  const job = await runInForeground(getCurrentDirectories(), options.attach, {
    task: {
      agent,
      description: toSingleLine(new SecretMasker(process.env).mask(task), 60),
      prompt,
      timeout,
      model,
      isolate,
      land,
      branch,
      onto,
    },
  });
  const outcome = job.outcome ?? INTERRUPTED_OUTCOME;
  const { state, cause = "" } = outcome;
  const shouldSaveOutput = output !== undefined && state === "completed";
  const endedTask = job.tasks.get(job.id);
  for (const note of endedTask?.notes ?? []) printStderr(note.text);
  const advice = endedTask && formatChangeAdvice(endedTask, "user");
  if (advice) printStderr(advice);
  if (shouldSaveOutput) saveOutput(output, readRawText(outcome), job.id);
  if (json) printJson(toJobJson(job));
  else if (state === "completed" && !shouldSaveOutput) await printOutput(outcome);
  else if (state !== "completed" && outcome.text) printStderr(readMaskedText(outcome));
  if (state !== "completed") printStderr(`${job.id} ${state}. ${cause}`);
}

async function readTaskText(words: string[], input: string | undefined): Promise<string> {
  const providedText = [words.join(" "), input === undefined ? "" : requireFileText(resolve(input))]
    .filter(Boolean)
    .join("\n\n");
  const isProvided = words.length > 0 || input !== undefined;
  const task = isProvided
    ? providedText
    : process.stdin.isTTY
      ? await promptText({ message: "Task", nonInteractiveError: MISSING_TASK_MESSAGE })
      : await readAll(process.stdin);
  if (!task.trim()) throw new UsageError(MISSING_TASK_MESSAGE);
  return task;
}

function saveOutput(file: string, text: string, jobId: string): void {
  try {
    replaceFile(file, text);
    printStderr(`The answer is in ${file}.`);
  } catch (error) {
    throw new UserError(
      `${file} cannot be written: ${getErrorMessage(error)}\nTo read the answer: opun runs show ${jobId}`,
    );
  }
}
