// Imports the ESM build, because the package's default entry bundles without errors but then fails to load.
import {
  createScanner,
  getNodeValue,
  type Node,
  type ParseError,
  parseTree,
  printParseErrorCode,
} from "jsonc-parser/lib/esm/main.js";
import type { Diagnostic, SourcePosition } from "../formats/diagnostic";
import type { KeyPath, SourceNode } from "../formats/source";

const MAX_DEPTH = 64;
const TOO_DEEP_DIAGNOSTIC = { cause: `This is nested more than ${MAX_DEPTH} levels deep.`, fix: "Flatten it." };

export interface ParsedJsonc {
  /** The value, as far as it could be parsed. */
  source: SourceNode;
  syntaxError?: Diagnostic;
  /** Keys that occur again later in the same object, so that these values are lost. */
  overwrittenKeys: { path: KeyPath; value: unknown; position: SourcePosition }[];
}

/** Parses JSON with comments, keeping source positions. A syntax error is returned as a diagnostic, not thrown. */
export function parseJsonc(text: string, file: string): ParsedJsonc {
  const errors: ParseError[] = [];
  const depthLimitOffset = findDepthLimitOffset(text);
  const root = parseTree(text.slice(0, depthLimitOffset), errors, {
    allowTrailingComma: true,
    allowEmptyContent: true,
  });
  const lineStarts = [0, ...[...text.matchAll(/\r\n?|\n/g)].map((match) => match.index + match[0].length)];
  const toPosition = (offset: number): SourcePosition => {
    const line = findLineIndex(lineStarts, offset);
    return { file, line: line + 1, column: offset - (lineStarts[line] ?? 0) + 1 };
  };
  const [error] = errors;
  const childrenByNode = new Map<Node, Map<PropertyKey, Node>>();
  const findOffset = (node: Node, [key, ...rest]: KeyPath): number => {
    const children = childrenByNode.getOrInsertComputed(node, () => new Map(listNodeEntries(node)));
    const child = key === undefined ? undefined : children.get(key);
    if (child) return findOffset(child, rest);
    return node.parent?.type === "property" ? node.parent.offset : node.offset;
  };
  return {
    source: {
      // The parser's objects have no prototype, so they cannot be converted to strings. A clone's objects have one.
      value: root ? structuredClone(getNodeValue(root)) : {},
      locate: (path) => toPosition(root ? findOffset(root, path) : 0),
    },
    syntaxError: error && {
      ...toPosition(error.offset),
      severity: "error",
      ...(depthLimitOffset === undefined ? describeParseError(error) : TOO_DEEP_DIAGNOSTIC),
    },
    overwrittenKeys: (root ? findOverwrittenKeys(root, []) : []).map(({ path, node }) => ({
      path,
      value: getNodeValue(node),
      position: toPosition(node.parent?.offset ?? node.offset),
    })),
  };
}

function listNodeEntries(node: Node): [PropertyKey, Node][] {
  return (node.children ?? []).flatMap((child, index): [PropertyKey, Node][] => {
    if (node.type === "array") return [[index, child]];
    const [key, value] = child.children ?? [];
    return key && value ? [[String(key.value), value]] : [];
  });
}

/**
 * Returns the offset at which nesting exceeds `MAX_YAML_DEPTH`. The parser is recursive, so it must not see the text past
 * that offset.
 */
function findDepthLimitOffset(text: string): number | undefined {
  const scanner = createScanner(text, true);
  for (let depth = 0; scanner.getPosition() < text.length;) {
    scanner.scan();
    const character = text.charAt(scanner.getTokenOffset());
    depth = Math.max(0, depth + Number(/[[{]/.test(character)) - Number(/[\]}]/.test(character)));
    if (depth > MAX_DEPTH) return scanner.getTokenOffset();
  }
  return undefined;
}

function describeParseError({ error }: ParseError): Pick<Diagnostic, "cause" | "fix"> {
  const words = printParseErrorCode(error).replace(/\B[A-Z]/g, " $&");
  const fix = "Check the commas, double quotes and brackets here, and that the file is saved as UTF-8.";
  return { cause: `This is not JSON: ${words.toLowerCase()}.`, fix };
}

function findLineIndex(lineStarts: number[], offset: number): number {
  let [low, high] = [0, lineStarts.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if ((lineStarts[middle] ?? 0) <= offset) low = middle;
    else high = middle - 1;
  }
  return low;
}

function findOverwrittenKeys(parent: Node, parentPath: KeyPath): { path: KeyPath; node: Node }[] {
  const entries = listNodeEntries(parent);
  const lastNodeByKey = new Map(entries);
  return entries.flatMap(([key, node]) => {
    const path = [...parentPath, key];
    return lastNodeByKey.get(key) === node ? findOverwrittenKeys(node, path) : [{ path, node }];
  });
}
