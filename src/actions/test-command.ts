// Supplies the project's test command to a workflow's variables, from its files or from the user's earlier answer.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { replaceFile } from "../base/replace-file";
import { ignoreErrorCode } from "../base/system-error";
import { detectNearestTestCommand } from "../checks/detection/detect-checks";
import type { AppDirectories } from "../config/directories";
import { loadConfig } from "../config/load";
import type { Variable } from "../formats/schemas/fields";

/**
 * Returns the project's test command, detected or saved earlier, as the value of each variable that has `detect`.
 * Returns `{}` if no command is known.
 */
export function detectVariableValues(variables: Variable[], directories: AppDirectories): Record<string, string> {
  const detectableVariables = variables.filter(({ detect }) => detect);
  const command =
    detectableVariables.length > 0 &&
    (findTestCommand(directories) ?? readTextOrEmpty(getSavedTestCommandPath(directories)));
  return command ? Object.fromEntries(detectableVariables.map(({ name }) => [name, command])) : {};
}

/**
 * Saves the value that the user supplied for a `detect` variable as the project's test command, unless a command can be
 * detected, so that the user is not asked again.
 */
export function saveTestCommandIfUndetected(
  variables: Variable[],
  values: Record<string, unknown>,
  directories: AppDirectories,
): void {
  const suppliedValues = variables.filter(({ detect }) => detect).map(({ name }) => values[name]);
  const command = suppliedValues.find((value) => typeof value === "string" && value.trim() !== "");
  if (typeof command === "string" && !findTestCommand(directories))
    replaceFile(getSavedTestCommandPath(directories), command);
}

function findTestCommand(directories: AppDirectories): string | undefined {
  return loadConfig(directories).config.checks?.test || detectNearestTestCommand(directories);
}

function getSavedTestCommandPath({ data }: AppDirectories): string {
  return join(data, "test-command.txt");
}

function readTextOrEmpty(file: string): string {
  return new TextDecoder().decode(ignoreErrorCode("ENOENT", () => readFileSync(file)));
}
