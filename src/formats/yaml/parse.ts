import { Composer, type CST, type Document, Lexer, LineCounter, Parser, type YAMLError } from "yaml";
import { toSingleLine } from "../../base/text";
import type { Diagnostic, SourcePosition } from "../diagnostic";
import type { KeyPath, ParseResult, SourceNode } from "../source";
import { escapeTemplateTags, unescapeTemplateTags } from "./template-tags";
import { buildYamlTree, MAX_YAML_DEPTH, YamlParseError, type YamlTree } from "./tree";

/** A token takes far more memory than its source text. A typical step has about a hundred tokens. */
const MAX_TOKENS = 2_000_000;
const MAX_DOCUMENTS = 2000;

const QUOTE_HINT = "Put the value in quotes, or write it as a block after `|`.";
const INDENT_HINT = "Line up the keys of one map, and the items of one list.";
const FIX_BY_ERROR_CODE: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "Indent with spaces.",
  BAD_INDENT: `${INDENT_HINT} Close every bracket.`,
  BAD_SCALAR_START: QUOTE_HINT,
  BAD_DQ_ESCAPE: "Use single quotes, or double each backslash.",
  TAG_RESOLVE_FAILED: QUOTE_HINT,
  BLOCK_AS_IMPLICIT_KEY: `If the value holds ": ", put it in quotes. ${INDENT_HINT}`,
  MULTILINE_IMPLICIT_KEY: `Write "key: value", with a blank after the colon. ${INDENT_HINT}`,
};

/**
 * One document of a YAML stream, parsed separately so that its errors do not affect the others. `start` and `end` are
 * offsets in the text.
 */
export interface YamlDocument extends ParseResult<SourceNode> {
  start: number;
  end: number;
}

/**
 * Parses YAML or JSON `text` and returns each non-empty document with its diagnostics. `firstLine` is the line of
 * `file` at which `text` starts.
 */
export function parseYamlDocuments(text: string, file: string, firstLine = 1): YamlDocument[] {
  const lineCounter = new LineCounter();
  const getPosition = (offset: number): SourcePosition => {
    const { line, col } = lineCounter.linePos(offset);
    return { file, line: line + firstLine - 1, column: col };
  };
  const toDiagnostics = (error: unknown): Diagnostic[] => {
    if (!(error instanceof YamlParseError)) throw error;
    return [{ ...getPosition(error.offset), severity: "error", cause: error.message, fix: error.fix }];
  };
  let documents: Document.Parsed[];
  try {
    documents = composeDocuments(text, lineCounter);
  } catch (error) {
    return [{ start: 0, end: text.length, diagnostics: toDiagnostics(error) }];
  }
  const aliasUsage = { expandedSize: 0 };
  return documents.flatMap((document, index): YamlDocument[] => {
    const range = { start: index ? document.range[0] : 0, end: documents[index + 1]?.range[0] ?? text.length };
    try {
      const tree = convertDocument(document, aliasUsage);
      return tree.value === null ? [] : [{ ...range, value: toSourceNode(tree, getPosition), diagnostics: [] }];
    } catch (error) {
      return [{ ...range, diagnostics: toDiagnostics(error) }];
    }
  });
}

/** Parses YAML or JSON `text` that must contain at most one document. Empty text yields an empty map. */
export function parseSingleYamlDocument(text: string, file: string, firstLine = 1): ParseResult<SourceNode> {
  const [first, second] = parseYamlDocuments(text, file, firstLine);
  const start = { file, line: firstLine, column: 1 };
  if (!first) return { value: { value: {}, locate: () => start }, diagnostics: [] };
  if (!second || !first.value) return first;
  const cause = 'A line of "---" starts a second document.';
  return {
    diagnostics: [{ ...(second.value?.locate([]) ?? start), severity: "error", cause, fix: "Remove the line." }],
  };
}

/** Applies `edit` to the valid YAML document in `text` and returns the new text, preserving comments. */
export function editYaml(text: string, edit: (document: Document) => void): string {
  const [document] = composeDocuments(text, new LineCounter());
  if (!document) return text;
  edit(document);
  return unescapeTemplateTags(document.toString({ lineWidth: 0, flowCollectionPadding: false }));
}

function composeDocuments(text: string, lineCounter: LineCounter): Document.Parsed[] {
  const escapedText = escapeTemplateTags(repairPastedText(text));
  // The yaml package's duplicate key check takes quadratic time, so `buildYamlTree` does the check instead.
  const composer = new Composer({ uniqueKeys: false, resolveKnownTags: false });
  const documents: Document.Parsed[] = [];
  // The composer creates an Error for every syntax error, and the stack traces could take a thousand times the size of
  // the text.
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    for (const document of composer.compose(generateTokens(escapedText, lineCounter), true)) {
      if (documents.push(document) > MAX_DOCUMENTS)
        throw new YamlParseError(document.range[0], `The file has over ${MAX_DOCUMENTS} documents.`, "Split it.");
    }
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
  return documents;
}

/**
 * Repairs artifacts of pasting from a web page or chat: lone carriage returns, non-breaking spaces and code fences.
 * Offsets are preserved.
 */
function repairPastedText(text: string): string {
  const repairedText = text
    .replace(/\r(?!\n)/g, "\n")
    .replace(/^[ \u00a0]*(-[ \u00a0]+([\w-]+:[ \u00a0]*)?|[\w-]+:[ \u00a0]*)/gm, (linePrefix) =>
      linePrefix.replaceAll("\u00a0", " "),
    );
  return /^\s*```/.test(repairedText) ? repairedText.replace(/^```/gm, "###") : repairedText;
}

function* generateTokens(text: string, lineCounter: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  let tokenCount = 0;
  for (const lexeme of new Lexer().lex(text)) {
    if (++tokenCount > MAX_TOKENS)
      throw new YamlParseError(parser.offset, `The file has over ${MAX_TOKENS} YAML tokens.`, "Split it.");
    yield* parser.next(lexeme);
    if (parser.stack.length > 2 * MAX_YAML_DEPTH) throw YamlParseError.createDepthError(parser.offset);
  }
  yield* parser.end();
}

function convertDocument(document: Document.Parsed, aliasUsage: { expandedSize: number }): YamlTree {
  // YAML parses `condition: !a.success` as a tag on an empty value, and reports only a warning.
  const yamlError = document.errors[0] ?? document.warnings.find(({ code }) => code === "TAG_RESOLVE_FAILED");
  if (!yamlError) return buildYamlTree(document.contents, aliasUsage);
  const fix = FIX_BY_ERROR_CODE[yamlError.code] ?? "Check the quotes, brackets and indentation here and just above.";
  throw new YamlParseError(
    yamlError.pos[0],
    `Not valid YAML: ${toSingleLine(unescapeTemplateTags(yamlError.message), 200)}.`,
    fix,
  );
}

function toSourceNode(root: YamlTree, getPosition: (offset: number) => SourcePosition): SourceNode {
  const findNearestNode = (path: KeyPath): { tree: YamlTree; isExactMatch: boolean } => {
    let tree = root;
    for (const segment of path) {
      const child = tree.children?.get(segment);
      if (!child) return { tree, isExactMatch: false };
      tree = child;
    }
    return { tree, isExactMatch: true };
  };
  return {
    value: root.value,
    locate: (path) => getPosition(findNearestNode(path).tree.offset),
    getRawScalar(path) {
      const { tree, isExactMatch } = findNearestNode(path);
      return isExactMatch ? tree.rawScalar : undefined;
    },
  };
}
