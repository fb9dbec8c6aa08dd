// A partial sh and bash parser that determines which commands a command line runs, and the quoting context of each
// placeholder. `unbash` 6 cannot replace it: that library drops the substitution in a[1 ]$(rm x)=b without reporting an
// error, so a denied command would be allowed.
import { UserError } from "../../base/user-error";

/** Marks the position of a template value. Valid shell source cannot contain NUL. */
export const VALUE_PLACEHOLDER = "\0";
const MAX_SHELL_NESTING = 100;

export type QuotingContext = "bare" | "single" | "double" | "ansi" | "parameter" | "heredoc" | "arithmetic" | "comment";

export interface TextRange {
  start: number;
  end: number;
  /** The source from `start` to `end`, after quote removal. */
  text: string;
}

export interface ShellWord extends TextRange {
  /** Whether the word contains an expansion, so that the command receives something other than `text`. */
  isDynamic: boolean;
}

export interface SimpleCommand {
  /** The command's source text, including assignments and redirections. */
  source: string;
  /** The program and its arguments. */
  words: ShellWord[];
  /** The word after `<<<`. */
  hereString?: ShellWord;
  /** The word after `<`. */
  inputFile?: ShellWord;
  /** The file that standard output is redirected to. */
  outputFile?: ShellWord;
  /** The earlier commands of its pipeline. */
  pipedFrom?: SimpleCommand[];
}

interface Heredoc {
  delimiter: ShellWord;
  isQuoted: boolean;
  stripsTabs: boolean;
  start: number;
  /** The offset of the closing delimiter's line. */
  end: number;
  commandWords: ShellWord[];
}

export interface ShellSyntax {
  commands: SimpleCommand[];
  /** The quoting context of each `VALUE_PLACEHOLDER`, by offset. */
  placeholders: Map<number, QuotingContext>;
  /** The offsets of placeholders that form a whole word, where a list can expand to several words. */
  wholeWordPlaceholders: Set<number>;
  /** The offsets of each `$` or backslash that directly precedes a placeholder and would otherwise apply to it. */
  offsetsToEscape: number[];
  heredocs: Heredoc[];
  /** False if a construct is unterminated or unsupported. */
  isFullyParsed: boolean;
}

const KEYWORD = /^(if|then|elif|else|fi|while|until|do|done|esac|coproc|[!{}])$/;
const ASSIGNMENT = /^[A-Za-z_]\w*(\[.*\])?\+?=/s;
const REDIRECTION = /(?:\{[A-Za-z_]\w*\}(?=[<>])|\d*)(?:<<<|<<-|<<|&>>|&>|>>|>&|<&|<>|>\||[<>](?!\())/y;
/** The `[` of `a[i]=x` or `a=([i]=x)`. Bash evaluates the subscript as arithmetic. */
const ASSIGNED_SUBSCRIPT = /\[(?=[^\]\n]{0,200}\]\+?=)/y;
const SEPARATOR = /;;&?|;&|&&|\|\||\|&|[;&|\n]/y;
const COMPOUND_END = /[;\n]\s*(\}|done|fi|esac)\s*\|&?$/;
const WHITESPACE = /(?:[ \t]|\\\n)+/y;

/**
 * Parses shell `source` into its simple commands, here-documents and placeholder contexts. Throws only if nesting is
 * too deep.
 */
export function parseShell(source: string): ShellSyntax {
  const parser = new ShellParser(source);
  parser.parseCommandList("");
  if (parser.pendingHeredocs.length > 0) parser.syntax.isFullyParsed = false;
  return parser.syntax;
}

class ShellParser {
  readonly syntax: ShellSyntax = {
    commands: [],
    placeholders: new Map(),
    wholeWordPlaceholders: new Set(),
    offsetsToEscape: [],
    heredocs: [],
    isFullyParsed: true,
  };
  readonly pendingHeredocs: Heredoc[] = [];
  private offset = 0;
  private depth = 0;
  private inBackticks = false;

  constructor(private readonly source: string) {}

  /** Parses commands up to and including `terminator`, or to the end of the source if `terminator` is empty. */
  parseCommandList(terminator: string): void {
    const { commands } = this.syntax;
    const listStartIndex = commands.length;
    let pipelineStartIndex = listStartIndex;
    let pipedFrom: SimpleCommand[] | undefined;
    let inCasePatterns = false;
    while (this.offset < this.source.length) {
      if (this.consume(WHITESPACE) || this.parseComment()) continue;
      const separator = this.source.startsWith("&>", this.offset) ? "" : this.consume(SEPARATOR);
      if (separator === "\n") this.parseHeredocBodies();
      if (/^;[;&]/.test(separator)) inCasePatterns = true;
      if (/^\|&?$/.test(separator)) {
        // The start of a compound command is not tracked, so any earlier command may be part of it.
        const isAfterCompound = COMPOUND_END.test(this.source.slice(Math.max(0, this.offset - 20), this.offset));
        pipedFrom = commands.slice(isAfterCompound ? listStartIndex : pipelineStartIndex);
      } else if (separator && !(separator === "\n" && pipedFrom?.at(-1) === commands.at(-1))) {
        pipedFrom = undefined;
        pipelineStartIndex = commands.length;
      }
      if (separator) continue;
      if (inCasePatterns) inCasePatterns = !this.consume(/\)|esac(?=[\s;&|)`]|$)/y) && this.parseCasePattern();
      else if (terminator && this.source[this.offset] === terminator) break;
      else if (this.consume(/\(\(/y)) this.parseArithmetic("(", "))");
      else if (this.consume(/\(/y)) this.withNestingLimit(() => this.parseCommandList(")"));
      else inCasePatterns = this.parseCommand(pipedFrom) === "case";
    }
    if (terminator) this.consumeTerminator();
  }

  private parseCasePattern(): true {
    if (!this.consume(/\(/y) && !this.parseWord()) this.skipUnsupported();
    return true;
  }

  /** Parses one simple command. Returns "case" if it starts a `case` statement. */
  private parseCommand(pipedFrom?: SimpleCommand[]): string | undefined {
    const start = this.offset;
    const command: SimpleCommand = { source: "", words: [], pipedFrom };
    const { words } = command;
    let end = start;
    let hasRedirection = false;
    for (; ; end = this.offset) {
      this.consume(WHITESPACE);
      const firstWord = words[0]?.start === start ? this.source.slice(start, words[0].end) : undefined;
      if (firstWord === "[[" && words.at(-1)?.text !== "]]" && this.consume(/&&|\|\||[()|\n]|[<>](?!\()/y)) continue;
      if (this.parseRedirection(command)) {
        hasRedirection = true;
        continue;
      }
      const word = this.source[this.offset] === "#" ? undefined : this.parseWord();
      if (!word) break;
      const rawWord = this.source.slice(word.start, word.end).replaceAll("\\\n", "");
      if (word.start === start && KEYWORD.test(rawWord)) return undefined;
      if (words.length === 0 && ASSIGNMENT.test(rawWord)) continue;
      if (rawWord === VALUE_PLACEHOLDER) this.syntax.wholeWordPlaceholders.add(word.start);
      words.push(word);
      if (firstWord === "case" && words.length === 3) return firstWord;
      if (firstWord === "function" || (firstWord === "for" && words.length === 3 && rawWord === "do")) return undefined;
      if (words.length === 1 && this.consume(/[ \t]*\([ \t]*\)/y)) return undefined;
    }
    if (this.offset === start) this.skipUnsupported();
    const isLoopHead = /^(for|select)\s/.test(this.source.slice(start, start + 7));
    if (!isLoopHead && (words.length > 0 || hasRedirection)) {
      this.syntax.commands.push({ ...command, source: this.source.slice(start, end) });
    }
    return undefined;
  }

  private parseRedirection(command: SimpleCommand): boolean {
    const redirection = this.consume(REDIRECTION);
    const operator = redirection.replace(/^[\w{}]+/, "");
    if (!operator) return false;
    this.consume(WHITESPACE);
    const delimiter = this.parseWord();
    if (!delimiter) this.syntax.isFullyParsed = false;
    else if (operator === "<<<") command.hereString = delimiter;
    else if (/^0?<$/.test(redirection)) command.inputFile = delimiter;
    else if (/^[1&]?>[>|]?$/.test(redirection)) command.outputFile = delimiter;
    else if (operator === "<<" || operator === "<<-") {
      const isQuoted = /['"\\]/.test(this.source.slice(delimiter.start, delimiter.end));
      this.pendingHeredocs.push({
        delimiter,
        isQuoted,
        stripsTabs: operator === "<<-",
        start: 0,
        end: 0,
        commandWords: command.words,
      });
    }
    return true;
  }

  private parseWord(): ShellWord | undefined {
    const word: ShellWord = { start: this.offset, end: this.offset, text: "", isDynamic: false };
    for (;;) {
      const character = this.source.charAt(this.offset);
      if (this.consume(/[<>]\(/y)) this.parseSubstitution(word, ")");
      else if (character === "(" && this.offset > word.start && this.source[this.offset - 1] === "=") this.parseArray();
      else if (
        character === "[" &&
        word.text.length < 200 &&
        /^\w+$/.test(word.text) &&
        this.consume(ASSIGNED_SUBSCRIPT)
      )
        this.parseArithmetic("[", "]");
      else if (/^[ \t\n;&|()<>]?$/.test(character) || (character === "`" && this.inBackticks)) break;
      else this.parseWordPart(word, "bare");
    }
    word.end = this.offset;
    return word.end > word.start ? word : undefined;
  }

  private parseArray(): void {
    this.offset++;
    while (this.offset < this.source.length && !this.consume(/\)/y)) {
      if (this.consume(/\s+/y) || this.parseComment()) continue;
      if (this.consume(ASSIGNED_SUBSCRIPT)) this.parseArithmetic("[", "]");
      const word = this.withNestingLimit(() => this.parseWord());
      if (!word) this.skipUnsupported();
      else if (word.end === word.start + 1) this.syntax.wholeWordPlaceholders.add(word.start);
    }
  }

  /** Parses one character, or the whole quoted string or expansion that the character starts. */
  private parseWordPart(word: ShellWord, quoting: QuotingContext): void {
    const character = this.source.charAt(this.offset++);
    const allowsExpansion = quoting !== "single" && quoting !== "ansi";
    const allowsQuotes = quoting === "bare";
    const isEscape = character === "\\" && quoting !== "single";
    const needsEscape =
      this.source[this.offset] === VALUE_PLACEHOLDER && (isEscape || (character === "$" && allowsExpansion));
    if (character === VALUE_PLACEHOLDER) this.syntax.placeholders.set(this.offset - 1, quoting);
    if (allowsQuotes && /[*?{]/.test(character)) word.isDynamic = true;
    if (needsEscape) {
      this.syntax.offsetsToEscape.push(this.offset - 1);
      word.text += character;
    } else if (isEscape) this.parseEscape(word, quoting);
    else if (character === "'" && allowsQuotes) this.parseQuotedString(word, "single", "'");
    else if (character === '"' && allowsQuotes) this.parseQuotedString(word, "double", '"');
    else if (character === "$" && allowsQuotes && this.consume(/'/y)) this.parseQuotedString(word, "ansi", "'");
    else if (character === "$" && allowsQuotes && this.consume(/"/y)) this.parseQuotedString(word, "double", '"');
    else if (character === "`" && allowsExpansion) this.parseSubstitution(word, "`");
    else if (character === "$" && allowsExpansion) this.parseExpansion(word, quoting);
    else word.text += character;
  }

  private parseEscape(word: ShellWord, quoting: QuotingContext): void {
    const character = this.source.charAt(this.offset++);
    if (quoting === "ansi") word.isDynamic = true;
    if (character !== "\n")
      word.text += quoting === "bare" || '$`"\\'.includes(character) ? character : `\\${character}`;
  }

  private parseQuotedString(word: ShellWord, quoting: QuotingContext, terminator: string): void {
    while (this.offset < this.source.length && this.source[this.offset] !== terminator)
      this.parseWordPart(word, quoting);
    this.consumeTerminator();
  }

  private parseExpansion(word: ShellWord, quoting: QuotingContext): void {
    word.isDynamic = true;
    if (this.consume(/\(\(/y)) this.parseArithmetic("(", "))");
    else if (this.consume(/\[/y)) this.parseArithmetic("[", "]");
    else if (this.consume(/\(/y)) this.parseSubstitution(word, ")");
    else if (this.consume(/\{#?\w+(?=\[|:[^-=+?])/y)) this.parseArithmetic("{", "}");
    else if (this.consume(/\{/y)) this.withNestingLimit(() => this.parseParameterExpansion(quoting));
    else this.consume(/\$/y);
    word.text += "$";
  }

  /**
   * Inside `${…}`, a value needs its own quotes even if the whole expansion is quoted, or the shell treats it as a
   * pattern.
   */
  private parseParameterExpansion(outerQuoting: QuotingContext): void {
    const isArithmetic = outerQuoting === "arithmetic";
    const discardedWord: ShellWord = { start: 0, end: 0, text: "", isDynamic: true };
    while (this.offset < this.source.length && this.source[this.offset] !== "}") {
      // Whether bash runs a process substitution here depends on the operator and the outer quoting.
      if (/^[<>]\(/.test(this.source.slice(this.offset, this.offset + 2))) this.syntax.isFullyParsed = false;
      if (this.source[this.offset] === VALUE_PLACEHOLDER)
        this.syntax.placeholders.set(this.offset++, isArithmetic ? "arithmetic" : "parameter");
      else if (outerQuoting !== "bare" && this.source[this.offset] === "'") this.skipUnsupported();
      else this.parseWordPart(discardedWord, isArithmetic ? "arithmetic" : "bare");
    }
    this.consumeTerminator();
  }

  private parseSubstitution(word: ShellWord, terminator: string): void {
    const wasInBackticks = this.inBackticks;
    const start = this.offset;
    this.inBackticks = terminator === "`";
    word.isDynamic = true;
    this.withNestingLimit(() => this.parseCommandList(terminator));
    this.inBackticks = wasInBackticks;
    // A backtick closes the substitution even inside quotes, and the shell removes one level of escapes before parsing
    // the content.
    if (terminator === "`" && /`|\\[\\$"]/.test(this.source.slice(start, this.offset - 1)))
      this.syntax.isFullyParsed = false;
  }

  private parseArithmetic(opener: string, terminator: string): void {
    const discardedWord: ShellWord = { start: 0, end: 0, text: "", isDynamic: true };
    for (
      let openCount = 0;
      this.offset < this.source.length && (openCount > 0 || this.source[this.offset] !== terminator[0]);
    ) {
      openCount += Number(this.source[this.offset] === opener) - Number(this.source[this.offset] === terminator[0]);
      this.withNestingLimit(() => this.parseWordPart(discardedWord, "arithmetic"));
    }
    if (this.source.startsWith(terminator, this.offset)) this.offset += terminator.length;
    else this.syntax.isFullyParsed = false;
  }

  private parseHeredocBodies(): void {
    for (const heredoc of this.pendingHeredocs.splice(0)) {
      const discardedWord: ShellWord = { start: 0, end: 0, text: "", isDynamic: true };
      heredoc.start = this.offset;
      for (heredoc.end = this.offset; this.offset < this.source.length; heredoc.end = this.offset) {
        const line = this.consume(heredoc.isQuoted ? /[^\n]*\n?/y : /(?:[^\n\\]|\\.?)*\n?/sy).replace(
          heredoc.isQuoted ? /\n$/ : /\\\n|\n$/g,
          "",
        );
        if ((heredoc.stripsTabs ? line.replace(/^\t+/, "") : line) === heredoc.delimiter.text) break;
      }
      const endOffset = this.offset;
      for (this.offset = heredoc.start; this.offset < heredoc.end;) {
        if (!heredoc.isQuoted) this.parseWordPart(discardedWord, "heredoc");
        else if (this.source[this.offset++] === VALUE_PLACEHOLDER)
          this.syntax.placeholders.set(this.offset - 1, "heredoc");
      }
      if (heredoc.end === endOffset || this.offset > heredoc.end) this.syntax.isFullyParsed = false;
      this.syntax.heredocs.push(heredoc);
      this.offset = Math.max(endOffset, this.offset);
    }
  }

  private parseComment(): boolean {
    const start = this.offset;
    const text = this.consume(this.inBackticks ? /#[^\n`]*/y : /#[^\n]*/y);
    for (let index = text.indexOf(VALUE_PLACEHOLDER); index >= 0; index = text.indexOf(VALUE_PLACEHOLDER, index + 1)) {
      this.syntax.placeholders.set(start + index, "comment");
    }
    return text !== "";
  }

  private withNestingLimit<T>(parse: () => T): T {
    if (++this.depth > MAX_SHELL_NESTING) throw new UserError(`A command may nest ${MAX_SHELL_NESTING} deep at most.`);
    const result = parse();
    this.depth--;
    return result;
  }

  /** Consumes the closing character, or clears `isFullyParsed` if the source ended without one. */
  private consumeTerminator(): void {
    if (this.offset++ >= this.source.length) this.syntax.isFullyParsed = false;
  }

  private skipUnsupported(): void {
    this.syntax.isFullyParsed = false;
    this.offset++;
  }

  private consume(pattern: RegExp): string {
    pattern.lastIndex = this.offset;
    const text = pattern.exec(this.source)?.[0] ?? "";
    this.offset += text.length;
    return text;
  }
}

/** Whether `program` is a POSIX-style shell, such as sh, bash or zsh. */
export function isShell(program: string): boolean {
  return /(^|\/)(ba|da|k|z|a)?sh(\.exe)?$/.test(program);
}

/** Whether `program` runs the command given in its arguments, as `sudo` and `xargs` do. */
export function isCommandWrapper(program: string): boolean {
  return /(^|\/)(env|sudo|doas|command|builtin|exec|nohup|nice|time|timeout|xargs|stdbuf|setsid)$/.test(program);
}

/**
 * Returns the words that a command evaluates as shell source: those after `eval` or `trap`, or after a shell's `-c` or
 * `<<<`.
 */
export function getScriptWords({ words, hereString }: SimpleCommand): ShellWord[] {
  const programIndex = words.findIndex(({ text }) => text !== "command" && text !== "builtin");
  if (words[programIndex]?.text === "eval") return words.slice(programIndex + 1);
  if (words[programIndex]?.text === "trap") return words.slice(programIndex + 1, programIndex + 2);
  const shellIndex = words.findIndex(({ text }) => isShell(text));
  const shellArguments = shellIndex < 0 ? [] : words.slice(shellIndex + 1);
  const isOperand = ({ text }: ShellWord, index: number): boolean =>
    !/^[-+]/.test(text) && !/^[-+]\w*[oO]$/.test(shellArguments[index - 1]?.text ?? "");
  const operandIndex = shellArguments.findIndex(isOperand);
  if (shellIndex >= 0 && operandIndex < 0 && hereString) return [hereString];
  const hasCommandFlag = shellArguments.slice(0, operandIndex).some(({ text }) => /^-[a-zA-Z]*c/.test(text));
  return operandIndex >= 0 && hasCommandFlag ? shellArguments.slice(operandIndex, operandIndex + 1) : [];
}
