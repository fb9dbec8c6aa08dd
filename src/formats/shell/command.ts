// Converts a command template to shell source that contains no values: each value becomes a variable that the shell
// expands once.
import { quote } from "shlex";
import { UserError } from "../../base/user-error";
import {
  joinSegments,
  renderSegments,
  type Template,
  type TemplateContext,
  type TemplateSegment,
} from "../templates/template";
import { toText } from "../value";
import { type EmbeddedCode, findEmbeddedCode, isLiteralInCode } from "./embedded-code";
import { findIndirectCode } from "./indirect-code";
import {
  getScriptWords,
  isShell,
  parseShell,
  type QuotingContext,
  type ShellSyntax,
  type ShellWord,
  type TextRange,
  VALUE_PLACEHOLDER,
} from "./syntax";

export interface PreparedCommand {
  source: string;
  /** The shell variables that `source` reads. */
  values: Record<string, string>;
  /** The program and options on a script's `#!` line. */
  interpreter?: string[];
  /** The command with its values inlined, for matching permission rules. May contain secrets. */
  display: string;
  /** `display` with `{{env.X}}` in place of environment values, for the user and the journal. */
  masked: string;
}

type ValueSegment = Extract<TemplateSegment, { type: "value" }>;

interface TextEdit {
  start: number;
  end: number;
  text: string;
}

const VARIABLE_REFERENCE_BY_QUOTING: Record<QuotingContext, (name: string) => string> = {
  bare: (name) => `"\${${name}}"`,
  double: (name) => `\${${name}}`,
  single: (name) => `'"\${${name}}"'`,
  ansi: (name) => `'"\${${name}}"$'`,
  parameter: (name) => `"\${${name}}"`,
  heredoc: (name) => `\${${name}}`,
  arithmetic: (name) => `\${${name}}`,
  comment: () => "",
};

const ESCAPE_BY_QUOTING: Record<QuotingContext, (text: string) => string> = {
  bare: quote,
  double: (text) => text.replace(/[\\$`"]/g, "\\$&"),
  single: (text) => text.replaceAll("'", "'\\''"),
  ansi: (text) => text.replace(/[\\']/g, "\\$&"),
  parameter: (text) => `"${ESCAPE_BY_QUOTING.double(text)}"`,
  // Delimited and kept on one line, so that a value cannot look like the end of the here-document.
  heredoc: (text) => `«${text.replace(/[\\$`]/g, "\\$&").replaceAll("\n", "⏎")}»`,
  arithmetic: (text) => text,
  comment: () => "",
};

/**
 * Renders a command template to shell source in which each value is passed as a shell variable, which prevents
 * injection. `extraArguments` are appended to the last command. Throws if the command would evaluate a value as code.
 */
export function prepareCommand(
  template: Template,
  context: TemplateContext,
  extraArguments: string[] = [],
): PreparedCommand {
  const segments = renderSegments(template, context);
  const rendered = joinSegments(segments);
  if ([rendered.text, ...extraArguments].some((text) => text.includes(VALUE_PLACEHOLDER))) {
    throw new UserError("A command and its values cannot hold a NUL character.");
  }
  const values = segments.filter((segment) => segment.type === "value");
  let text = segments
    .map((segment) => (segment.type === "text" ? segment.text : VALUE_PLACEHOLDER))
    .join("")
    .replaceAll("\r\n", "\n");
  const interpreter = /^\s*#![ \t]*(\S.*)/.exec(text)?.[1]?.trim().split(/\s+/);
  if (interpreter && !interpreter.some(isShell)) {
    if (!values[0]) return { source: text.trimStart(), values: {}, interpreter, display: text, masked: text };
    throw new UserError(`${values[0].tag} works only in a shell script. Read it from an argument or the environment.`);
  }
  if (extraArguments.length > 0) {
    text = `${text.trimEnd()} ${VALUE_PLACEHOLDER}`;
    values.push({ type: "value", value: extraArguments, tag: "The arguments" });
  }
  const syntax = parseShell(text);
  if (
    extraArguments.length > 0 &&
    !syntax.commands.some((command) => command.words.at(-1)?.start === text.length - 1 && command.words.length > 1)
  ) {
    throw new UserError("Arguments cannot follow the end of this command. Write {{args}} where they belong.");
  }
  return { ...substituteValues(text, syntax, values), interpreter };
}

function substituteValues(text: string, syntax: ShellSyntax, segments: ValueSegment[]): PreparedCommand {
  let offset = -1;
  const valuesByOffset = new Map<number, ValueSegment>();
  for (const value of segments) {
    offset = text.indexOf(VALUE_PLACEHOLDER, offset + 1);
    valuesByOffset.set(offset, value);
  }
  assertValuesNotEvaluated(text, syntax, valuesByOffset);

  const escapeEdits = syntax.offsetsToEscape.map((start) => ({ start, end: start, text: "\\" }));
  const edits = {
    source: [...escapeEdits, ...unquoteHeredocs(text, syntax)],
    display: [...escapeEdits],
    masked: [...escapeEdits],
  };
  const values: Record<string, string> = {};
  let variableCount = 0;
  for (const [start, segment] of valuesByOffset) {
    const quoting = syntax.placeholders.get(start);
    if (!quoting) throw new UserError(`Cannot tell how ${segment.tag} is quoted. Check the quotes in the command.`);
    if (quoting === "arithmetic") assertInteger(segment);
    const parts =
      Array.isArray(segment.value) && syntax.wholeWordPlaceholders.has(start)
        ? segment.value.map(toText)
        : [toText(segment.value)];
    if (parts.some((part) => part.includes(VALUE_PLACEHOLDER)))
      throw new UserError(`${segment.tag} holds a NUL character.`);
    const references = parts.map((part) => {
      const name = `OPUN_VALUE_${++variableCount}`;
      values[name] = part;
      return VARIABLE_REFERENCE_BY_QUOTING[quoting](name);
    });
    const display = parts.map(ESCAPE_BY_QUOTING[quoting]).join(" ");
    const range = { start, end: start + 1 };
    edits.source.push({ ...range, text: references.join(" ") });
    edits.display.push({ ...range, text: display });
    edits.masked.push({
      ...range,
      text: segment.masked === undefined ? display : ESCAPE_BY_QUOTING[quoting](segment.masked),
    });
  }
  return {
    source: applyEdits(text, edits.source),
    values,
    display: applyEdits(text, edits.display).trim(),
    masked: applyEdits(text, edits.masked).trim(),
  };
}

/** Throws if a value is in a position where the command would evaluate it as code. */
function assertValuesNotEvaluated(
  source: string,
  syntax: ShellSyntax,
  valuesByOffset: Map<number, ValueSegment>,
): void {
  const getValuesInRange = ({ start, end }: { start: number; end: number }): ValueSegment[] => {
    const values: ValueSegment[] = [];
    for (let offset = start; offset < end; offset++) values.push(...[valuesByOffset.get(offset) ?? []].flat());
    return values;
  };
  const rejectAsShellSource = ([value]: ValueSegment[]): void => {
    if (!value) return;
    throw new UserError(
      `${value.tag} would be run as shell source. Pass it as an argument: sh -c '… "$1"' sh ${value.tag}`,
    );
  };
  const rejectAsCode = ({ program, interpreter }: EmbeddedCode, code: TextRange) => {
    const literalParts = code.text.split(VALUE_PLACEHOLDER);
    for (const [index, { value, tag }] of getValuesInRange(code).entries()) {
      const precedingCode = literalParts.slice(0, index + 1).join("");
      const isExpandedList = Array.isArray(value) && syntax.wholeWordPlaceholders.has(code.start);
      if ((isExpandedList ? value : [value]).every((part) => isLiteralInCode(interpreter, precedingCode, toText(part))))
        continue;
      throw new UserError(`${program} would run ${tag} as code. ${interpreter.example.replace("VALUE", () => tag)}`);
    }
  };
  for (const command of syntax.commands) {
    const [program] = command.words;
    for (const code of findEmbeddedCode(command.words)) {
      const words = code.evaluatesStdin && command.hereString ? [command.hereString] : code.words;
      // As with `sh -c {{x}}`, a value that is all of the code can only be meant as code.
      if (words.length !== 1 || words[0]?.text !== VALUE_PLACEHOLDER)
        for (const word of words) rejectAsCode(code, word);
    }
    const script = getScriptWords(command);
    // `sh -c {{x}}` can only mean that the value is a command, so it is allowed, and permission rules apply to the
    // value.
    if (script.length !== 1 || script[0]?.text !== VALUE_PLACEHOLDER)
      rejectAsShellSource(script.flatMap(getValuesInRange));
    for (const value of command.words.filter(isArithmetic).flatMap(getValuesInRange)) assertInteger(value);
    const programValue =
      program && syntax.wholeWordPlaceholders.has(program.start) ? valuesByOffset.get(program.start) : undefined;
    if (typeof programValue?.value === "string" && /\s/.test(programValue.value)) {
      throw new UserError(
        `${programValue.tag} is one word here. To run it as a command line, write: sh -c ${programValue.tag}`,
      );
    }
  }
  for (const { code, parts } of findIndirectCode(source, syntax))
    if (parts.length !== 1 || parts[0]?.text.trim() !== VALUE_PLACEHOLDER)
      for (const part of parts) rejectAsCode(code, part);
  for (const heredoc of syntax.heredocs) {
    if (heredoc.delimiter.text.includes(VALUE_PLACEHOLDER))
      throw new UserError("A value cannot be a here-document's delimiter.");
    const operands = heredoc.commandWords.filter(({ text }) => !text.startsWith("-"));
    if (isShell(operands.at(-1)?.text ?? "")) rejectAsShellSource(getValuesInRange(heredoc));
    for (const code of findEmbeddedCode(heredoc.commandWords))
      if (code.evaluatesStdin) rejectAsCode(code, { ...heredoc, text: source.slice(heredoc.start, heredoc.end) });
  }
}

/** Whether Bash evaluates the word at `index` as an arithmetic expression, which can run commands. */
function isArithmetic(_: ShellWord, index: number, words: ShellWord[]): boolean {
  const program = words[0]?.text ?? "";
  if (program === "let" || (/^(declare|local|typeset)$/.test(program) && /^-\w*i/.test(words[1]?.text ?? "")))
    return true;
  return (
    program === "[[" &&
    [words[index - 1], words[index + 1]].some((word) => /^-(eq|ne|lt|le|gt|ge)$/.test(word?.text ?? ""))
  );
}

function assertInteger({ value, tag }: ValueSegment): void {
  if (!/^\s*[-+]?\d+\s*$/.test(toText(value))) {
    throw new UserError(`${tag} is used in shell arithmetic, so it must be a whole number.`);
  }
}

/**
 * A quoted here-document expands no variables, so one that contains values is converted to an unquoted one with its
 * literal text escaped.
 */
function unquoteHeredocs(text: string, { heredocs }: ShellSyntax): TextEdit[] {
  return heredocs.flatMap(({ isQuoted, start, end, delimiter }): TextEdit[] => {
    const body = text.slice(start, end);
    if (!isQuoted || !body.includes(VALUE_PLACEHOLDER)) return [];
    const maxDelimiterLength = (body.match(/OPUN_END_*/g) ?? []).reduce(
      (maxLength, match) => Math.max(maxLength, match.length),
      0,
    );
    const name = "OPUN_END".padEnd(maxDelimiterLength + 1, "_");
    const lineEnd = text.indexOf("\n", end);
    return [
      { start: delimiter.start, end: delimiter.end, text: name },
      ...[...body.matchAll(/[\\$`]/g)].map(({ index }) => ({ start: start + index, end: start + index, text: "\\" })),
      { start: end, end: lineEnd < 0 ? text.length : lineEnd, text: name },
    ];
  });
}

function applyEdits(text: string, edits: TextEdit[]): string {
  let result = "";
  let copiedLength = 0;
  for (const edit of edits.toSorted((first, second) => first.start - second.start)) {
    result += text.slice(copiedLength, edit.start) + edit.text;
    copiedLength = edit.end;
  }
  return result + text.slice(copiedLength);
}
