// The checks of a `verify`, as the journal stores them.
import { computeSha256 } from "../../base/sha256";
import type { ProjectChecks } from "../../checks/project-checks";
import type { TestDeclaration } from "../../checks/verdicts/declarations";
import type { Task } from "../../engine/task";
import type { PreparedCommand } from "../../formats/shell/command";
import { readRawText } from "../../store/outputs";

interface CheckOptions {
  /** What the agent has declared about the tests that it removed or renamed. */
  declarations?: TestDeclaration[];
  /** The task has left its shared checks to the merge queue. */
  isDeferred?: boolean;
}

export interface CommandCheck extends PreparedCommand, CheckOptions {
  /** The key of the step whose run of the tests is the baseline. */
  knownFailures?: string;
  /** The command differs between the items of its step, so it is no run of a whole suite. */
  isPerItem?: boolean;
  /** The command reads a step's result, so the project's files do not determine its outcome. */
  readsResults?: boolean;
}

/** `verify: "@checks"`. */
export interface ProjectCheck extends CheckOptions {
  project: ProjectChecks;
}

export type Check = CommandCheck | ProjectCheck;

export interface CheckFailure {
  /** The description for the user. */
  cause: string;
  /** The description for the agent that repairs the failure. */
  feedback: string;
  /** The names of the failed tests or errors, by which progress between attempts is measured. */
  failures?: string[];
  /** The work goes back once without using up an attempt, and is accepted after that. */
  isAdvisory?: true;
  /** The agent has said that a test is wrong, which a further attempt cannot change. */
  isFinal?: true;
  /** In a batch: the tasks that must run their own checks. The others are not at fault. */
  returnedAttempts?: string[];
}

export function toPlainCommand(source: string): PreparedCommand {
  return { source, values: {}, display: source, masked: source };
}

/** Returns a hash of what `check` runs. `sh -c {{command}}` has the same ID as the command itself. */
export function getCheckId(check: Check): string {
  if ("project" in check) return computeSha256(JSON.stringify(check.project));
  const [, variable] = /^sh -c "\$\{(\w+)\}"\s*$/.exec(check.source) ?? [];
  return computeSha256(JSON.stringify(variable ? [check.values[variable], {}] : [check.source, check.values]));
}

/** Returns the checks that the work of `task` has to pass, on every combination with other changes too. */
export function readTaskChecks(task: Task | undefined): Check[] {
  return task?.check ? [JSON.parse(readRawText(task.check))].flat() : [];
}

/** An unfinished task records an empty list if its checks need its result, or a permission that it has not been given. */
export function hasUnrunnableChecks(task: Task): boolean {
  return task.outcome?.state !== "completed" && task.check !== undefined && readTaskChecks(task).length === 0;
}
