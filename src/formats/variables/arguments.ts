// Parses variable values from the text after a slash command or on a command line: `main.go security`, `name=value`, or
// a sentence.

import { findClosestName, findMatchingName } from "../../base/name-matching";
import { UserError } from "../../base/user-error";
import type { Variable } from "../schemas/fields";

/**
 * A quote groups words only at the start of a token or value, so apostrophes and backslashes are ordinary text. Within
 * double quotes, `""` is an escaped quote.
 */
const TOKEN = /((?:[\w-]{1,102}=)?(?:"(?:[^"]|"")*"(?!\S)|'[^']*'(?!\S)|\S*))(\s*)/gy;
const VARIABLE_NAME = /^[\w-]{1,100}$/;

/** A last variable with one of these two names receives all remaining words. */
export const ALL_ARGUMENTS = "arguments";
export const MORE_ARGUMENTS = "more_arguments";

interface ArgumentToken {
  name?: string;
  value: string;
  raw: string;
  trailingWhitespace: string;
}

/**
 * Assigns the words of `text` to variables. `name=value` sets a variable by name, and positional words fill the unset
 * variables in order. If there are more words than unset variables, the first of those receives them all as one string.
 * `restVariable`, if given, receives every positional word. The returned `rest` is the positional text when no variable
 * is left for it.
 */
export function parseArgumentText(
  text: string,
  variableNames: string[],
  restVariable?: string,
): { values: Record<string, string>; rest: string } {
  const values = new Map<string, string>();
  const positionalTokens = tokenize(text.trim()).filter(({ name, value }) => {
    const variable = name && findMatchingName(variableNames, name);
    const suggestion =
      name &&
      !variable &&
      !restVariable &&
      !isRestVariableName(variableNames.at(-1)) &&
      findClosestName(name, variableNames);
    if (suggestion)
      throw new UserError(`There is no variable "${name}". Did you mean "${suggestion}"? If it is text, quote it.`);
    if (variable) values.set(variable, value);
    return !variable;
  });
  const unsetNames = (restVariable ? [restVariable] : variableNames).filter((name) => !values.has(name));
  const positionalText = joinRawTokens(positionalTokens);
  const positionalValues = positionalTokens.map(({ name, raw, value }) => (name ? raw : value));
  const restIndex = isRestVariableName(unsetNames.at(-1)) ? unsetNames.length - 1 : 0;
  const texts =
    positionalTokens.length <= unsetNames.length
      ? positionalValues
      : [...positionalValues.slice(0, restIndex), joinRawTokens(positionalTokens.slice(restIndex))];
  for (const [index, name] of unsetNames.slice(0, texts.length).entries()) values.set(name, texts[index] ?? "");
  return { values: Object.fromEntries(values), rest: unsetNames.length === 0 ? positionalText : "" };
}

/** Returns the name of the variable declared with `rest: true`, which receives all positional words. */
export function findRestVariableName(variables: Variable[]): string | undefined {
  return variables.find(({ rest }) => rest)?.name;
}

/** Whether `name` is one of the reserved names with which a last variable receives all remaining words. */
export function isRestVariableName(name: string | undefined): boolean {
  return name === ALL_ARGUMENTS || name === MORE_ARGUMENTS;
}

function joinRawTokens(tokens: ArgumentToken[]): string {
  return tokens
    .map(({ raw, trailingWhitespace }) => raw + trailingWhitespace)
    .join("")
    .trimEnd();
}

/** Parses `name=value` or `--name=value`. The value is everything after the first `=`. */
export function parseAssignment(word: string): [name: string, value: string] | undefined {
  const [, name, value = ""] = /^(?:--)?([^=]+)=(.*)$/s.exec(word) ?? [];
  return name === undefined ? undefined : [name.trim(), value];
}

function tokenize(text: string): ArgumentToken[] {
  return [...text.matchAll(TOKEN)].flatMap(([, raw, trailingWhitespace = ""]) => {
    if (!raw) return [];
    const [name = "", value = ""] = parseAssignment(raw) ?? [];
    return VARIABLE_NAME.test(name)
      ? { name, value: unquote(value), raw, trailingWhitespace }
      : { value: unquote(raw), raw, trailingWhitespace };
  });
}

function unquote(text: string): string {
  if (/^"(?:[^"]|"")*"$/.test(text)) return text.slice(1, -1).replaceAll('""', '"');
  return /^'[^']*'$/.test(text) ? text.slice(1, -1) : text;
}
