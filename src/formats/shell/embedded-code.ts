// Finds the arguments that a program other than a local POSIX shell evaluates as source code, as in `python -c`.
import { isCommandWrapper, isShell, type ShellWord } from "./syntax";

interface Interpreter {
  program: RegExp;
  /** Matches an option whose value is code. The value is the rest of the word, or else the next word. */
  codeOption?: RegExp;
  /** Matches the other options that take the next word as their value. */
  valueOption?: RegExp;
  /**
   * `script`: the first operand is a file, and what follows belongs to it. `code`: the first operand is code, unless an
   * option supplies it. `target`: the first operand is a host or a database, and the rest is code. `command`: all are
   * code. Otherwise operands are data.
   */
  operands?: "script" | "code" | "target" | "command";
  /** Without a script, it evaluates its standard input. */
  readsStdin?: boolean;
  /** Matches the values that are literal text anywhere in the code. By default, that depends on the quoting. */
  literalValue?: RegExp;
  /** How to pass a value as data. `VALUE` stands for its tag. */
  example: string;
}

export interface EmbeddedCode {
  program: string;
  interpreter: Interpreter;
  words: ShellWord[];
  /** The command's standard input is code too. */
  evaluatesStdin: boolean;
  /** The file from which it reads its code. */
  script?: ShellWord;
}

const NUMBER = /^-?\d+(\.\d+)?$/;
/** No language gives these characters a meaning inside a string literal. */
const PLAIN_STRING_CONTENT = /^[\p{L}\p{N} _.,:/+=-]*$/u;
const PLAIN_SHELL_WORD = /^[\p{L}\p{N}_.,:/+=@-]+$/u;

const SCRIPT = { operands: "script", readsStdin: true } as const;
const ENVIRONMENT_EXAMPLE = "Set a variable before the command, as in NAME=VALUE, and read it from the environment";
const REMOTE_SHELL = { literalValue: PLAIN_SHELL_WORD, example: ENVIRONMENT_EXAMPLE };

const STDIN_PATH = /^(-|\/dev\/stdin|\/dev\/fd\/0)$/;

/** `getScriptWords` finds the code in a local shell's arguments, so it is not among `INTERPRETERS`. */
const LOCAL_SHELL: Interpreter = {
  ...SCRIPT,
  program: /^(source|\.)$/,
  codeOption: /^-[a-zA-Z]*c[a-zA-Z]*$/,
  valueOption: /^[-+]\w*[oO]$/,
  literalValue: PLAIN_SHELL_WORD,
  example: `Pass it as an argument: sh -c '… "$1"' sh VALUE`,
};

const INTERPRETERS: Interpreter[] = [
  {
    ...SCRIPT,
    program: /^(python|pypy)[\d.]*$/,
    codeOption: /^-[bBdEiIOPqRsSuv]*c/,
    valueOption: /^-[WX]$/,
    example: "Pass it as an argument: python -c 'import sys; print(sys.argv[1])' VALUE",
  },
  {
    ...SCRIPT,
    program: /^(node|nodejs|bun|tsx|ts-node)$/,
    codeOption: /^(-pe|-[ep]|--eval|--print)(=|$)/,
    valueOption: /^(-[rC]|--(require|import|input-type|conditions|env-file|loader))$/,
    example: "Pass it as an argument: node -e 'console.log(process.argv[1])' -- VALUE",
  },
  { ...SCRIPT, program: /^deno$/, codeOption: /^eval$/, example: ENVIRONMENT_EXAMPLE },
  {
    ...SCRIPT,
    program: /^(perl|ruby|lua|luajit|julia|Rscript|osascript|elixir)[\d.]*$/,
    codeOption: /^(-[\dalnpsiwWtT]*[eE]|--eval(=|$))/,
    valueOption: /^-[Irl]$/,
    example: ENVIRONMENT_EXAMPLE,
  },
  { ...SCRIPT, program: /^php[\d.]*$/, codeOption: /^-[rBRE]/, valueOption: /^-[dc]$/, example: ENVIRONMENT_EXAMPLE },
  {
    program: /^[gmn]?awk$/,
    operands: "code",
    codeOption: /^(-e|--source=?)/,
    valueOption: /^-[vF]$/,
    example: "Pass it in the environment: NAME=VALUE awk '{ print ENVIRON[\"NAME\"] }'",
  },
  {
    program: /^g?sed$/,
    operands: "code",
    codeOption: /^(-[nErsuz]*e|--expression=?)/,
    literalValue: /^[\p{L}\p{N}_. -]*$/u,
    example: "Use a program that takes it as data: NAME=VALUE perl -pe 's/old/$ENV{NAME}/'",
  },
  {
    program: /^(jq|gojq)$/,
    operands: "code",
    valueOption: /^(-L|--indent)$/,
    example: "Pass it as a variable: jq --arg name VALUE '.[$name]'",
  },
  {
    program: /^(psql|mysql|mariadb|mongosh)$/,
    codeOption: /^(-[A-Za-z]{0,3}[ce]$|--(command|execute|eval)(=|$))/,
    readsStdin: true,
    example: "Pass it as a parameter: psql -v name=VALUE <<< \"SELECT :'name'\"",
  },
  {
    program: /^(sqlite3|duckdb)$/,
    operands: "target",
    codeOption: /^-(c|cmd)$/,
    valueOption: /^-(separator|init|nullvalue|newline)$/,
    readsStdin: true,
    example: "Use a script that binds it as a parameter of the query",
  },
  {
    ...REMOTE_SHELL,
    program: /^ssh$/,
    operands: "target",
    valueOption: /^-\w*[BbcDEeFIiJLlmOoPpQRSWw]$/,
    readsStdin: true,
    example: "Pass it on standard input: printf %s VALUE | ssh HOST 'value=$(cat); echo \"$value\"'",
  },
  { ...REMOTE_SHELL, program: /^watch$/, operands: "command", valueOption: /^(-n|--interval)$/ },
  { ...REMOTE_SHELL, program: /^(su|runuser|flock|script)$/, codeOption: /^(-[a-z]*c$|--command(=|$))/ },
  { ...REMOTE_SHELL, ...SCRIPT, program: /^(fish|t?csh|nu|npx)$/, codeOption: /^(-[il]*c$|--(command|call)(=|$))/ },
  { ...REMOTE_SHELL, program: /^(pwsh|powershell|cmd)$/, operands: "script", codeOption: /^(-c|-command|\/+c)$/i },
];

/** Returns the code that the command with these `words` passes to an interpreter, also behind `sudo` or `uv run`. */
export function findEmbeddedCode(words: ShellWord[]): EmbeddedCode[] {
  return words.flatMap(({ text }, index) => {
    const program = text.replace(/^.*\//s, "").replace(/\.exe$/i, "");
    const interpreter = INTERPRETERS.find((candidate) => candidate.program.test(program));
    if (!interpreter) return [];
    const isProgramPosition =
      index === 0 || isCommandWrapper(words[0]?.text ?? "") || /^(-exec\w*|--|run)$/.test(words[index - 1]?.text ?? "");
    // Elsewhere the word may be an ordinary argument, as in `grep ssh FILE`, so only an option identifies code.
    const isOperandCode = interpreter.operands !== undefined && interpreter.operands !== "script";
    if (!isProgramPosition && isOperandCode) return [];
    const code = toEmbeddedCode(program, interpreter, words.slice(index + 1));
    return isProgramPosition || isInContainer(words) ? code : { ...code, evaluatesStdin: false, script: undefined };
  });
}

/** Returns where the command with these `words` reads shell source from: a script file, or its standard input. */
export function findShellInput(words: ShellWord[]): EmbeddedCode[] {
  const [firstWord] = words;
  if (!firstWord) return [];
  // `xargs` reads the standard input itself.
  const isWrapped = (isCommandWrapper(firstWord.text) && !firstWord.text.endsWith("xargs")) || isInContainer(words);
  const shellIndex = LOCAL_SHELL.program.test(firstWord.text)
    ? 0
    : words.slice(0, isWrapped ? undefined : 1).findIndex(({ text }) => isShell(text));
  const program = (words[shellIndex] ?? firstWord).text;
  const scriptWords = program.includes("/") ? [firstWord] : undefined;
  const args = shellIndex < 0 ? scriptWords : words.slice(shellIndex + 1);
  if (!args) return [];
  // After `-s`, the operands are arguments, and not a script.
  const hasStdinOption = /^-[a-z]*s[a-z]*$/.test(args[0]?.text ?? "") && !args[0]?.text.includes("c");
  return [toEmbeddedCode(program, LOCAL_SHELL, hasStdinOption ? [] : args)];
}

function isInContainer(words: ShellWord[]): boolean {
  return /^(docker|podman|kubectl)$/.test(words[0]?.text ?? "") && words.some(({ text }) => text === "exec");
}

function toEmbeddedCode(program: string, interpreter: Interpreter, args: ShellWord[]): EmbeddedCode {
  const { code, script } = selectCodeWords(interpreter, args);
  if (code.length > 0) return { program, interpreter, words: code, evaluatesStdin: false };
  const isStdin = script ? STDIN_PATH.test(script.text) : interpreter.readsStdin === true;
  return { program, interpreter, words: [], evaluatesStdin: isStdin, script: isStdin ? undefined : script };
}

function selectCodeWords(interpreter: Interpreter, args: ShellWord[]): { code: ShellWord[]; script?: ShellWord } {
  const { codeOption, valueOption, operands } = interpreter;
  const code: ShellWord[] = [];
  let script: ShellWord | undefined;
  let hasTarget = false;
  for (let index = 0; index < args.length; index++) {
    const word = args[index] as ShellWord;
    const option = codeOption?.exec(word.text)?.[0];
    if (option === word.text) code.push(...args.slice(++index, index + 1));
    else if (option) code.push(word);
    else if (/^(-f|--file|--from-file)(=|$)/.test(word.text) && operands !== "target" && interpreter !== LOCAL_SHELL)
      script = word.text.includes("=") ? { ...word, text: word.text.replace(/^.*?=/, "") } : args[index + 1];
    // jq's options with a name and a value.
    else if (/^--(arg|argjson|slurpfile|rawfile)$/.test(word.text)) index += 2;
    else if (valueOption?.test(word.text)) index++;
    else if (word.text === "-" && operands === "script") break;
    // BSD's `sed -i ''` has an empty argument.
    else if (word.text.startsWith("-") || (word.text === "" && !word.isDynamic)) continue;
    else if (operands === "script") return { code, script: word };
    else if (operands === "code") {
      if (!script && code.length === 0) code.push(word);
    } else if (operands === "target" && !hasTarget) hasTarget = true;
    else if (operands) return { code: [...code, ...args.slice(index)], script };
  }
  return { code, script };
}

/** Whether `value` is only literal text when it is inserted after `precedingCode` in the code of `interpreter`. */
export function isLiteralInCode({ literalValue }: Interpreter, precedingCode: string, value: string): boolean {
  if (NUMBER.test(value)) return true;
  if (literalValue) return literalValue.test(value);
  const isInString = /["']/.test(precedingCode.replace(/"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(["']).*/gs, "$1"));
  return isInString && PLAIN_STRING_CONTENT.test(value);
}
