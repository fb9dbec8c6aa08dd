import type { ParseResult, SourceNode } from "../source";
import { parseSingleYamlDocument } from "./parse";

export interface MarkdownDocument {
  /** An empty map if there is no front matter. */
  frontMatter: SourceNode;
  /** The start and end offsets of the YAML between the two `---` lines, if present. */
  frontMatterRange?: [number, number];
  body: string;
  bodyLine: number;
}

/** Splits Markdown `text` into its parsed YAML front matter and its body. `file` is used in diagnostics. */
export function parseFrontMatter(text: string, file: string): ParseResult<MarkdownDocument> {
  const getLineNumber = (offset: number): number => text.slice(0, offset).split(/\r\n?|\n/).length;
  const start = /^\s*---[ \t]*(\r\n?|\n)/.exec(text)?.[0].length;
  const closingDelimiter = start === undefined ? undefined : /^(---|\.\.\.)[ \t]*$/m.exec(text.slice(start));
  if (start !== undefined && !closingDelimiter) {
    const position = { file, line: getLineNumber(start) - 1, column: 1 };
    const cause = "The front matter never ends.";
    return { diagnostics: [{ ...position, severity: "error", cause, fix: 'Close it with a line of "---".' }] };
  }
  const frontMatterRange: MarkdownDocument["frontMatterRange"] =
    start !== undefined && closingDelimiter ? [start, start + closingDelimiter.index] : undefined;
  const { value: frontMatter, diagnostics } = parseSingleYamlDocument(
    frontMatterRange ? text.slice(...frontMatterRange) : "",
    file,
    getLineNumber(start ?? 0),
  );
  if (!frontMatter) return { diagnostics };
  const rest = text.slice((frontMatterRange?.[1] ?? 0) + (closingDelimiter?.[0].length ?? 0));
  const body = rest.replace(/^\s*[\r\n]/, "");
  const bodyLine = getLineNumber(text.length - body.length);
  return { value: { frontMatter, frontMatterRange, body: body.replace(/\r\n?/g, "\n"), bodyLine }, diagnostics };
}
