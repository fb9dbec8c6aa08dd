// Reads a workflow's or a prompt's variables from the command line, and prompts the user for missing ones.

import { findMatchingName, formatSuggestion } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import type { Variable } from "../../formats/schemas/fields";
import { toText } from "../../formats/value";
import { isRestVariableName, parseAssignment } from "../../formats/variables/arguments";
import {
  bindVariables,
  excludeInternalVariables,
  formatBindingProblems,
  getVariableChoices,
} from "../../formats/variables/binding";
import { promptSelect, promptText } from "../terminal/prompts";
import { isInteractive, UsageError } from "../terminal/terminal";

export interface ParsedArguments {
  /** The arguments that are neither a flag nor a flag's value. */
  positional: string[];
  namedValues: [name: string, value: string][];
}

/**
 * Splits `words` into positional arguments and named values. Accepts `--name=value`, `--name value`, and a bare
 * `--name` as "true".
 */
export function parseVariableArguments(words: string[]): ParsedArguments {
  const parsed: ParsedArguments = { positional: [], namedValues: [] };
  const isFlag = (word: string): boolean => /^--[^\s=-][^\s=]*(=|$)/.test(word);
  for (let index = 0; index < words.length; index++) {
    const [word = "", nextWord] = [words[index], words[index + 1]];
    if (/^-[a-z]$/i.test(word)) throw new UsageError(`There is no option ${word}. Add --help to list the options.`);
    const pair = parseAssignment(word);
    if (!isFlag(word)) parsed.positional.push(word);
    else if (pair) parsed.namedValues.push(pair);
    else if (nextWord === undefined || isFlag(nextWord)) parsed.namedValues.push([word.slice(2), "true"]);
    else parsed.namedValues.push([word.slice(2), words[++index] ?? ""]);
  }
  return parsed;
}

/** Parses `a=b,c=d` into name and value pairs. A comma starts a new pair only before a name that `isName` accepts. */
export function parseAssignmentList(
  flag: string,
  text: string,
  isName: (name: string) => boolean = () => true,
): [string, string][] {
  const separatorIndexes = [...text.matchAll(/, *([\w.-]+)=/g)].flatMap((match) =>
    isName(match[1] ?? "") ? match.index : [],
  );
  return [-1, ...separatorIndexes].map((start, index) =>
    requireAssignment(flag, text.slice(start + 1, separatorIndexes[index])),
  );
}

/**
 * Maps command-line arguments to `declaredVariables` and returns the values by declared name. Positional arguments
 * fill, in order, the variables that no flag has set. Throws a `UsageError` for an unknown, conflicting or surplus
 * argument.
 */
export function resolveArgumentValues(
  declaredVariables: Variable[],
  { positional, namedValues }: ParsedArguments,
  varFlagValues: string[] = [],
): Map<string, string> {
  const names = declaredVariables.map(({ name }) => name);
  const findDeclaredName = (name: string): string | undefined => findMatchingName(names, name);
  const isAssignment = (word: string): boolean => findDeclaredName(parseAssignment(word)?.[0] ?? "") !== undefined;
  const values = new Map<string, string>();
  const varFlagAssignments = varFlagValues.flatMap((pair) =>
    parseAssignmentList("--var", pair, (name) => findDeclaredName(name) !== undefined),
  );
  for (const [name, value] of [
    ...varFlagAssignments,
    ...namedValues,
    ...positional.filter(isAssignment).map((text) => requireAssignment("--var", text)),
  ]) {
    const declaredName = findDeclaredName(name);
    const fix = names.length > 0 ? formatSuggestion(name, names) : "The workflow or prompt takes no variables.";
    if (declaredName === undefined)
      throw new UsageError(`There is no variable or option "${toSingleLine(name)}". ${fix}`);
    if (values.has(declaredName) && values.get(declaredName) !== value)
      throw new UsageError(
        `The variable ${declaredName} is given twice. Give it once, with commas between the items of a list.`,
      );
    values.set(declaredName, value);
  }
  const restVariable = declaredVariables.find(({ rest }) => rest);
  const unsetVariables = (restVariable ? [restVariable] : declaredVariables).filter(
    ({ name, internal }) => !internal && !values.has(name),
  );
  for (const [index, word] of positional.filter((argument) => !isAssignment(argument)).entries()) {
    const lastName = unsetVariables.at(-1)?.name;
    const name = unsetVariables[index]?.name ?? (restVariable || isRestVariableName(lastName) ? lastName : undefined);
    if (!name)
      throw new UsageError(
        `Unexpected argument "${toSingleLine(word)}": no variable is left to set. Quote a value that contains spaces.`,
      );
    values.set(name, index < unsetVariables.length ? word : `${values.get(name)} ${word}`);
  }
  return values;
}

/**
 * Returns `providedValues` plus the user's answers for missing required variables, or with `includeOptional` for all
 * unset variables. Throws a `UsageError` if a value is invalid, or if one is missing and there is no terminal.
 */
export async function promptForMissingValues(
  declaredVariables: Variable[],
  providedValues: Map<string, string>,
  includeOptional = false,
): Promise<Record<string, string>> {
  const values = new Map(providedValues);
  const binding = bindVariables(declaredVariables, (name) => values.get(name));
  const missing = excludeInternalVariables(binding.missing);
  const flags = missing.map(({ name }) => `--${name}=…`).join(" ");
  const nonInteractiveError = [
    ...formatBindingProblems({ ...binding, missing }),
    ...(flags ? [`Add: ${flags}`] : []),
  ].join("\n");
  if (binding.problems.length > 0) throw new UsageError(nonInteractiveError);
  const variablesToPrompt =
    includeOptional && isInteractive()
      ? declaredVariables.filter(({ name, internal }) => !internal && !providedValues.has(name))
      : missing;
  for (const variable of variablesToPrompt) {
    const value = await promptForVariable(variable, !missing.includes(variable), nonInteractiveError);
    if (value !== "") values.set(variable.name, value);
  }
  return Object.fromEntries(values);
}

function promptForVariable(variable: Variable, optional: boolean, nonInteractiveError: string): Promise<string> {
  const { name, description, default: defaultValue } = variable;
  const defaultHint = optional
    ? ` [${defaultValue === undefined ? "none" : toSingleLine(toText(defaultValue), 40)}]`
    : "";
  const question = {
    message: `${name}${description && `: ${toSingleLine(description, 200)}`}${defaultHint}`,
    nonInteractiveError,
  };
  const choices = getVariableChoices(variable);
  const skipChoices = optional ? [{ value: "", label: "leave it" }] : [];
  if (choices) return promptSelect(question, [...skipChoices, ...choices.map((value) => ({ value }))]);
  return promptText({ ...question, optional, validate: (text) => bindVariables([variable], () => text).problems[0] });
}

/** Parses `text`, the argument of `flag`, as `name=value`. Throws a `UsageError` if `text` has another form. */
export function requireAssignment(flag: string, text: string): [name: string, value: string] {
  const pair = parseAssignment(text);
  if (!pair) throw new UsageError(`${flag} takes name=value, not "${toSingleLine(text)}".`);
  return pair;
}
