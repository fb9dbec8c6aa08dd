import { isAlias, isMap, isScalar, type ParsedNode, type Scalar, type YAMLMap, type YAMLSeq } from "yaml";
import { toSingleLine } from "../../base/text";
import { unescapeTemplateTags } from "./template-tags";

export const MAX_YAML_DEPTH = 64;
/** The limit on the total expanded size of a file's aliases, since later code traverses every copy. */
const MAX_ALIASED_SIZE = 4 * 1024 * 1024;
const VALUE_OVERHEAD_SIZE = 16;

export class YamlParseError extends Error {
  constructor(
    readonly offset: number,
    cause: string,
    readonly fix: string,
  ) {
    super(cause);
  }

  static createDepthError(offset: number): YamlParseError {
    return new YamlParseError(offset, `This is nested more than ${MAX_YAML_DEPTH} levels deep.`, "Flatten it.");
  }
}

/** A plain JSON value, with the source offset of each nested value. */
export interface YamlTree {
  value: unknown;
  /** The offset of the value's key if it has one, otherwise of the value. */
  offset: number;
  rawScalar?: string;
  children?: Map<PropertyKey, YamlTree>;
  size: number;
  height: number;
}

/**
 * Converts a parsed YAML node to a `YamlTree`, resolving aliases and merge keys. All documents of a file share
 * `aliasUsage`. Throws a `YamlParseError` for a duplicate key or an exceeded limit.
 */
export function buildYamlTree(root: ParsedNode | null, aliasUsage: { expandedSize: number }): YamlTree {
  const anchors = new Map<string, YamlTree>();

  function convertNode(node: ParsedNode | null, fallbackOffset: number): YamlTree {
    if (!node) return { value: null, offset: fallbackOffset, size: VALUE_OVERHEAD_SIZE, height: 0 };
    const [offset] = node.range;
    if (isAlias(node)) {
      const target = anchors.get(node.source);
      aliasUsage.expandedSize += target?.size ?? 0;
      if (aliasUsage.expandedSize > MAX_ALIASED_SIZE)
        throw new YamlParseError(offset, "Written out, the aliases come to over 4 MB.", "Use fewer aliases.");
      if (target) return { ...target, offset };
      const cause = `"*${toSingleLine(node.source)}" is read as an alias, and no anchor above has that name.`;
      throw new YamlParseError(offset, cause, "If it is text, put it in quotes.");
    }
    if (node.tag === "!")
      throw new YamlParseError(offset, 'YAML drops the "!" before this value.', "Put the value in quotes.");
    const tree = isScalar(node) ? convertScalar(node) : isMap(node) ? convertMap(node) : convertSequence(node);
    if (node.anchor) anchors.set(node.anchor, tree);
    return tree;
  }

  function convertSequence(node: YAMLSeq.Parsed): YamlTree {
    const items = node.items.map((item) => convertNode(item, node.range[0]));
    const value = items.map((item) => item.value);
    return createBranch(value, new Map(items.entries()), node.range[0]);
  }

  function convertMap(node: YAMLMap.Parsed): YamlTree {
    const children = new Map<PropertyKey, YamlTree>();
    const seenKeys = new Set<string>();
    for (const { key, value } of node.items) {
      const offset = key?.range[0] ?? node.range[0];
      if (!isScalar(key)) throw new YamlParseError(offset, "A key must be plain text.", "Put the value in quotes.");
      const name = unescapeTemplateTags(key.source);
      if (seenKeys.has(name))
        throw new YamlParseError(offset, `The key "${toSingleLine(name)}" appears twice.`, "Keep one.");
      seenKeys.add(name);
      const child = convertNode(value, offset);
      if (name !== "<<") children.set(name, { ...child, offset });
      else for (const [inheritedKey, tree] of getMergeEntries(child)) children.getOrInsert(inheritedKey, tree);
    }
    return createBranch(
      Object.fromEntries([...children].map(([key, { value }]) => [key, value])),
      children,
      node.range[0],
    );
  }

  return convertNode(root, 0);
}

function getMergeEntries(tree: YamlTree): [PropertyKey, YamlTree][] {
  const maps = Array.isArray(tree.value) ? [...(tree.children?.values() ?? [])] : [tree];
  return maps.flatMap(({ value, children, offset }) => {
    if (children && !Array.isArray(value)) return [...children];
    throw new YamlParseError(offset, '"<<" can only merge maps.', "Give it an alias of a map.");
  });
}

function convertScalar({ value, source, range: [offset] }: Scalar.Parsed): YamlTree {
  const tree = { offset, size: VALUE_OVERHEAD_SIZE + source.length, height: 0 };
  if (value === null) return { ...tree, value };
  if (typeof value === "boolean" || Number.isFinite(value)) return { ...tree, value, rawScalar: source };
  return { ...tree, value: unescapeTemplateTags(source) };
}

function createBranch(value: unknown, children: Map<PropertyKey, YamlTree>, offset: number): YamlTree {
  let size = VALUE_OVERHEAD_SIZE;
  let height = 1;
  for (const [key, child] of children) {
    size += String(key).length + child.size;
    height = Math.max(height, child.height + 1);
  }
  if (height > MAX_YAML_DEPTH) throw YamlParseError.createDepthError(offset);
  return { value, offset, children, size, height };
}
