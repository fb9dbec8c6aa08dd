// `opun prompt`
import { getCallerAccess } from "../../actions/permissions/access";
import { prepareGardenPrompt, renderPrompt } from "../../actions/prompts";
import { findMatchingName } from "../../base/name-matching";
import { getValueAtPath } from "../../formats/value";
import { parseAssignment } from "../../formats/variables/arguments";
import { excludeInternalVariables } from "../../formats/variables/binding";
import { SecretMasker } from "../../jobs/secret-masker";
import { loadLibrary } from "../../library/load";
import { promptForItemName } from "../arguments/select-item";
import { parseVariableArguments, promptForMissingValues, resolveArgumentValues } from "../arguments/variables";
import { withLauncher } from "../terminal/foreground";
import { promptConfirm } from "../terminal/prompts";
import {
  getCurrentDirectories,
  isInteractive,
  isStdoutDisplayed,
  type JsonOption,
  printJson,
  printVerbatim,
} from "../terminal/terminal";

/**
 * Implements `opun prompt`: renders a library prompt with variables from `words`, prompting for missing ones, and
 * prints it.
 */
export async function printRenderedPrompt(words: string[], options: JsonOption & { var?: string[] }): Promise<void> {
  const directories = getCurrentDirectories();
  const library = await loadLibrary(directories);
  const { positional, namedValues } = parseVariableArguments(words);
  const name = positional[0] ?? (await promptForItemName(library, "prompt"));
  const preparedPrompt = prepareGardenPrompt(library, name);
  const resolveValues = (argumentWords: string[]): Map<string, string> =>
    resolveArgumentValues(preparedPrompt.variables, { positional: argumentWords, namedValues }, options.var);
  const variableNames = excludeInternalVariables(preparedPrompt.variables).map((variable) => variable.name);
  const assignments = positional
    .slice(1)
    .filter((word) => findMatchingName(variableNames, parseAssignment(word)?.[0] ?? ""));
  // As in chat, words are appended to the prompt if no variable is left for them.
  const appendsWords = variableNames.every((variableName) => resolveValues(assignments).has(variableName));
  const appendedWords = appendsWords ? positional.slice(1).filter((word) => !assignments.includes(word)) : [];
  const providedValues = resolveValues(appendsWords ? assignments : positional.slice(1));
  const variables = await promptForMissingValues(preparedPrompt.variables, providedValues);
  const renderedPrompt = await withLauncher(directories, undefined, async (launcher) => {
    const { app, caller } = await launcher.getLocalContext();
    const confirmFileRead = ({ detail }: { detail: string }): Promise<boolean> =>
      promptConfirm({ message: `Let the prompt read ${detail}?`, nonInteractiveError: "" });
    return renderPrompt(preparedPrompt, {
      lookup: (path) => getValueAtPath(variables, path),
      env: process.env,
      access: getCallerAccess(app, { ...caller, ask: confirmFileRead, attended: isInteractive() }),
      directory: directories.directory,
    });
  });
  const text = [renderedPrompt.text, appendedWords.join(" ")].filter(Boolean).join("\n\n");
  const masker = new SecretMasker(process.env, variables);
  if (options.json) printJson({ name, variables: masker.maskVariables(variables), text: masker.mask(text) });
  else printVerbatim(isStdoutDisplayed() ? masker.mask(text) : text);
}
