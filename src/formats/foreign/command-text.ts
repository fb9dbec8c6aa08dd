// Translates the body of a Claude Code or OpenCode command to an opun template.
import { ALL_ARGUMENTS, MORE_ARGUMENTS } from "../variables/arguments";

const FENCED_CODE = /^[ \t]*(`{3,}|~{3,})[^\n]*\n[\s\S]*?^[ \t]*\1/gm;
const INLINE_CODE = /`[^`\n]*`/g;
/** Matches `$` and one digit, but not an amount of money such as $150, $1,500, $5.0 or $2M. */
const NUMBERED_ARGUMENT = /\$(\d)(?!\w|[.,]\d)/g;
const ALL_ARGUMENTS_PLACEHOLDER = /\$ARGUMENTS(?![\w[])/;
const INDEXED_ARGUMENT = /\$ARGUMENTS\[(\d)\]/g;
const SHELL_SUBSTITUTION = /(?<![\w`])!`([^`\n]+)`/g;
const PLACEHOLDER = /(\$ARGUMENTS\[\d\]|\$[A-Za-z_]\w*|\$\d(?!\w|[.,]\d))/;
const [RAW_START, RAW_END] = ["{{{{raw}}}}", "{{{{/raw}}}}"];

export interface CommandTranslationOptions {
  /** Claude Code's `arguments`: a name for each position. */
  names: string[];
  /** Whether the front matter declares that the command takes arguments. */
  hasArgumentHint: boolean;
  /** Whether `{{…}}` in the body are opun template tags. The other tools treat them as literal text. */
  keepsTags: boolean;
}

export interface TranslatedCommand {
  template: string;
  /** In positional order. */
  variables: string[];
  /** The shell commands whose output the other tools insert before sending the prompt. */
  shellCommands: string[];
  /** Whether a `$1` was left as text because it appears to be part of a script or a price. */
  hasLiteralNumber: boolean;
}

/** Whether `body` contains `$ARGUMENTS`. */
export function hasArgumentsPlaceholder(body: string): boolean {
  return /\$ARGUMENTS\b/.test(body);
}

/** Removes fenced code blocks and inline code from `body`. */
export function stripMarkdownCode(body: string): string {
  return body.replace(FENCED_CODE, "").replace(INLINE_CODE, "");
}

/** Whether `body` contains `$1` outside Markdown code. */
export function hasFirstArgumentPlaceholder(body: string): boolean {
  return findArgumentNumbers(stripMarkdownCode(body)).includes(1);
}

/**
 * Translates a Claude Code or OpenCode command body to a template, replacing `$1`, `$name` and `$ARGUMENTS` with
 * variable tags.
 */
export function translateCommand(
  body: string,
  { names, hasArgumentHint, keepsTags }: CommandTranslationOptions,
): TranslatedCommand {
  const shellCommands = [...body.matchAll(SHELL_SUBSTITUTION)].map(([, command = ""]) => command);
  const text = body.replace(SHELL_SUBSTITUTION, "(run `$1` to see this)");
  const argumentIndexes = findArgumentPlaceholders(text, names, hasArgumentHint);
  const argumentCount = Math.max(names.length, ...[...argumentIndexes.values()].map((index) => index + 1));
  const positional = Array.from({ length: argumentCount }, (_, index) => names[index] ?? `arg${index + 1}`);
  const usesAllArguments = ALL_ARGUMENTS_PLACEHOLDER.test(text);
  const variables = argumentCount > 0 ? [...positional, MORE_ARGUMENTS] : usesAllArguments ? [ALL_ARGUMENTS] : [];

  const tags = new Map<string, string>();
  for (const [placeholder, index] of argumentIndexes) {
    // As in OpenCode, the last placeholder receives all remaining words, so that no input is lost.
    const isLast = index === argumentCount - 1 && !usesAllArguments;
    tags.set(placeholder, buildArgumentTags(isLast ? variables.slice(index) : variables.slice(index, index + 1)));
  }
  if (usesAllArguments) tags.set("$ARGUMENTS", buildArgumentTags(variables));
  return {
    template: replacePlaceholders(text, tags, keepsTags),
    variables,
    shellCommands,
    hasLiteralNumber: findArgumentNumbers(text).includes(1) && !argumentIndexes.has("$1"),
  };
}

/** Maps each placeholder that refers to a single argument to that argument's zero-based index. */
function findArgumentPlaceholders(text: string, names: string[], hasArgumentHint: boolean): Map<string, number> {
  const indexedPlaceholders = [...text.matchAll(INDEXED_ARGUMENT)].map(([placeholder, digit]): [string, number] => [
    placeholder,
    Number(digit),
  ]);
  const namedPlaceholders = names.map((name, index): [string, number] => [`$${name}`, index]);
  const proseNumbers = findArgumentNumbers(text.replace(FENCED_CODE, ""));
  // Claude Code now counts from 0. OpenCode counts from 1, as Claude Code did when most commands were written.
  const firstNumber = proseNumbers.includes(0) || indexedPlaceholders.length + namedPlaceholders.length > 0 ? 0 : 1;
  // `$1` in a code block belongs to that script, unless no other placeholder can explain the argument hint.
  const areArguments =
    proseNumbers.includes(firstNumber) || firstNumber === 0 || (hasArgumentHint && !hasArgumentsPlaceholder(text));
  const usedNumbers = new Set(areArguments ? findArgumentNumbers(text) : []);
  const argumentIndexes = new Map([...indexedPlaceholders, ...namedPlaceholders]);
  for (let index = 0; usedNumbers.has(index + firstNumber) || [...argumentIndexes.values()].includes(index); index++) {
    if (usedNumbers.has(index + firstNumber)) argumentIndexes.set(`$${index + firstNumber}`, index);
  }
  return argumentIndexes;
}

function findArgumentNumbers(text: string): number[] {
  return [...text.matchAll(NUMBERED_ARGUMENT)].map(([, digit]) => Number(digit));
}

function buildArgumentTags([first, ...otherNames]: string[]): string {
  return [`{{${first}}}`, ...otherNames.map((name) => `{{#if (len ${name})}} {{${name}}}{{/if}}`)].join("");
}

function replacePlaceholders(text: string, tags: Map<string, string>, keepsTags: boolean): string {
  const segments: string[] = [];
  let literal = "";
  for (const [index, part] of text.split(PLACEHOLDER).entries()) {
    const tag = index % 2 === 1 ? tags.get(part) : undefined;
    if (tag === undefined) literal += part;
    else {
      segments.push(keepsTags ? literal : escapeLiteral(literal), tag);
      literal = "";
    }
  }
  return [...segments, keepsTags ? literal : escapeLiteral(literal)].join("");
}

/** Wraps `literal` in a raw block if it contains `{{`, or ends with a `{` that would merge with the following tag. */
function escapeLiteral(literal: string): string {
  if (!literal.includes("{{") && !literal.endsWith("{")) return literal;
  return RAW_START + literal.replaceAll(RAW_END, `{{${RAW_END}${RAW_START}${RAW_END.slice(2)}`) + RAW_END;
}
