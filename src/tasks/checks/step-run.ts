import { parseTestOutput } from "../../checks/reports/collector";
import type { Job } from "../../engine/job";
import { readMaskedText } from "../../store/outputs";
import { type CheckRun, MAX_PARSED_LENGTH, toCheckRun } from "./run-cache";

/** Returns the run of the command step `key`. Only a step that `known_failures` names has more than its text. */
export function readStepRun(
  { run, tasks }: Job,
  key: string,
  root: string,
): { run: CheckRun; command: string; isCollected: boolean } | undefined {
  const { result, attempts = [] } = run?.steps.get(key) ?? {};
  const task = tasks.get(attempts.at(-1)?.task ?? "");
  if (result?.exitCode === undefined || !task) return undefined;
  const collectedRun = toCheckRun(task.commands.find(({ role }) => role === "run"));
  if (collectedRun) return { run: collectedRun, command: task.prompt, isCollected: true };
  const report = parseTestOutput(readMaskedText(result, MAX_PARSED_LENGTH), root);
  const textRun = { exitCode: result.exitCode, output: result, report, root, endedAt: 0 };
  return { run: textRun, command: task.prompt, isCollected: false };
}
