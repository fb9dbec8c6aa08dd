// Formats a run's failures as text: the location, the error, the command, and how to get the full output.
import { formatCount, stripControlCharacters, truncateLines, truncateMiddle, truncateMiddleToLine } from "../base/text";
import { formatStepPath, groupIdenticalFailures, type StepFailure } from "../engine/failures";

const MAX_DETAILED_FAILURES = 3;
const MAX_BRIEF_FAILURES = 12;
const MAX_LISTED_DUPLICATES = 10;
const MAX_LENGTH = { cause: 2000, briefCause: 240, command: 300, name: 80 };

/** Who reads the text. This determines whether it suggests a tool call or a CLI command to get more detail. */
export type Audience = "model" | "user";

/**
 * Returns the lines that report `failures`: the first few in detail, the next in brief and the rest as a count. Command
 * output is indented, so that it cannot be mistaken for a line of the report.
 */
export function formatFailureLines(failures: StepFailure[], audience: Audience): string[] {
  const groups = groupIdenticalFailures(failures);
  const detailedLines = groups
    .slice(0, MAX_DETAILED_FAILURES)
    .flatMap(([first, ...duplicates]) => [
      ...formatDetailedFailure(first, audience),
      ...formatDuplicateFailures(duplicates),
    ]);
  const briefGroups = groups.slice(MAX_DETAILED_FAILURES, MAX_DETAILED_FAILURES + MAX_BRIEF_FAILURES);
  const omittedCount = groups.slice(MAX_DETAILED_FAILURES + MAX_BRIEF_FAILURES).flat().length;
  return [
    ...detailedLines,
    ...briefGroups.flatMap(([first, ...duplicates]) => [
      formatBriefFailure(first),
      ...formatDuplicateFailures(duplicates),
    ]),
    ...(omittedCount > 0 ? [`And ${formatCount(omittedCount, "more failure")}.`] : []),
  ];
}

/** Formats a failure that the run continued past, and that is not a fault of the run. */
export function formatToleratedFailure({ cause, task }: StepFailure, audience: Audience): string {
  const briefCause = truncateMiddleToLine(cause.split("\n", 1)[0] ?? "", MAX_LENGTH.briefCause);
  return `${briefCause} The run went on.${task?.outcome?.text ? ` Its output: ${formatShowOutputCommand(task.id, audience)}` : ""}`;
}

function formatDetailedFailure({ path, cause, task, command }: StepFailure, audience: Audience): string[] {
  const [firstLine, ...otherLines] = truncateMiddle(stripControlCharacters(cause).trim(), MAX_LENGTH.cause).split("\n");
  const hasOutput = task && (task.outcome?.text || task.commands.some(({ printed }) => printed.text));
  return [
    `${formatStepPath(path)} failed: ${firstLine}`,
    ...otherLines.map((line) => `    ${line}`),
    ...(command ? [`  Command: ${truncateMiddleToLine(command, MAX_LENGTH.command)}`] : []),
    ...(hasOutput ? [`  Whole output: ${formatShowOutputCommand(task.id, audience)}`] : []),
  ];
}

function formatBriefFailure({ path, cause, task }: StepFailure): string {
  return `${formatStepPath(path)} failed${task ? ` (${task.id})` : ""}: ${truncateMiddleToLine(cause, MAX_LENGTH.briefCause)}`;
}

function formatDuplicateFailures(failures: StepFailure[]): string[] {
  const getNestedTitles = ({ path }: StepFailure): string[] => path.slice(1).map(({ step }) => step.title);
  const names = failures.map((failure) => truncateMiddleToLine(getNestedTitles(failure).join(" > "), MAX_LENGTH.name));
  return names.length > 0 ? [`  The same for: ${truncateLines(names, MAX_LISTED_DUPLICATES).join(", ")}`] : [];
}

function formatShowOutputCommand(taskId: string, audience: Audience): string {
  return audience === "model" ? `background_output {"task_id":"${taskId}"}` : `opun runs show ${taskId}`;
}
