// Finds the text that a command line prints and then runs as code, as in `echo … | python` or `cat > x.sh; sh x.sh`.
import { type EmbeddedCode, findEmbeddedCode, findShellInput } from "./embedded-code";
import { type ShellSyntax, type SimpleCommand, type TextRange, VALUE_PLACEHOLDER } from "./syntax";

export interface IndirectCode {
  code: EmbeddedCode;
  /** The parts of the command line that the program receives as its code. */
  parts: TextRange[];
}

/** Returns the code that reaches each interpreter in `source` through a pipe, or a file that `source` writes. */
export function findIndirectCode(source: string, syntax: ShellSyntax): IndirectCode[] {
  return syntax.commands.flatMap((command) =>
    [...findEmbeddedCode(command.words), ...findShellInput(command.words)].map((code) => ({
      code,
      parts: findCodeWriters(command, code, syntax.commands).flatMap((writer) =>
        getPrintedText(writer, source, syntax),
      ),
    })),
  );
}

/** Returns those of `commands` whose output `command` runs as `code`. */
export function findCodeWriters(
  command: SimpleCommand,
  { script, evaluatesStdin }: EmbeddedCode,
  commands: SimpleCommand[],
): SimpleCommand[] {
  const file = script ?? (evaluatesStdin ? command.inputFile : undefined);
  if (!file) return evaluatesStdin ? (command.pipedFrom ?? []) : [];
  const path = normalizePath(file.text);
  return commands.flatMap((writer) => {
    const [program, ...args] = writer.words;
    const isInSubstitution = program !== undefined && program.start > file.start && program.end < file.end;
    const outputFiles = [writer.outputFile ?? [], program?.text === "tee" ? args : []].flat();
    const writesFile = writer !== command && outputFiles.some(({ text }) => normalizePath(text) === path);
    return writesFile || isInSubstitution ? [...(writer.pipedFrom ?? []), writer] : [];
  });
}

function normalizePath(path: string): string {
  return path.replace(/^\.\//, "");
}

/** Other arguments, such as the file of `cat` or the URL of `curl`, select the output and are not part of it. */
function getPrintedText({ words, hereString }: SimpleCommand, source: string, { heredocs }: ShellSyntax): TextRange[] {
  const parts: TextRange[] = heredocs
    .filter(({ commandWords }) => commandWords === words)
    .map(({ start, end }) => ({ start, end, text: source.slice(start, end) }));
  if (hereString) parts.push(hereString);
  const program = /(?:^|\/)(echo|printf)$/.exec(words[0]?.text ?? "")?.[1];
  const args = words.slice(1).filter(({ text }, index) => index > 0 || !/^-([neE]+|-)$/.test(text));
  const [firstArgument] = args;
  if (!program || !firstArgument) return parts;
  const texts = args.map(({ text }) => text);
  const isFormat = program === "printf" && !firstArgument.text.includes(VALUE_PLACEHOLDER);
  const formatted = isFormat
    ? [texts.shift()?.replace(/%%|%[^a-z]*[a-z]|\\n/g, (code) => expandFormatCode(code, texts))]
    : [];
  const text = [...formatted, ...texts].join(" ");
  return [...parts, { start: firstArgument.start, end: (args.at(-1) ?? firstArgument).end, text }];
}

/** Returns what `printf` prints for `code`, and removes the argument that it consumes from `args`. */
function expandFormatCode(code: string, args: string[]): string {
  if (code === "\\n") return "\n";
  return code === "%%" ? "%" : (args.shift() ?? "");
}
