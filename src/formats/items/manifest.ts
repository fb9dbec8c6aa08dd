import * as z from "zod";
import { normalizeName } from "../../base/name-matching";
import { toSingleLine } from "../../base/text";
import type { Diagnostic } from "../diagnostic";
import { getFileNameProblem } from "../file-name";
import { findDuplicates, itemNameSchema } from "../schemas/fields";
import { validateSource } from "../schemas/validate";
import { createErrorAt, getChildNode, type ParseResult, type SourceNode, toParseResult } from "../source";
import { parseSingleYamlDocument } from "../yaml/parse";
import type { ItemDraft, ItemKind } from "./item";
import { parseItem } from "./parse-item";
import { serializeItem } from "./serialize-item";

const MAX_ITEMS_PER_KIND = 2000;
const SECTIONS = [
  ["prompts", "prompt"],
  ["workflows", "workflow"],
  ["subagents", "subagent"],
  ["actions", "tool"],
  ["tools", "tool"],
] as const satisfies [string, ItemKind][];

const sectionSchema = z.array(z.unknown()).max(MAX_ITEMS_PER_KIND).default([]);

const manifestSchema = z.object({
  name: itemNameSchema,
  version: z.string().optional(),
  description: z.string().default(""),
  author: z.string().optional(),
  repository: z.string().optional(),
  imports: z.object({
    prompts: sectionSchema,
    workflows: sectionSchema,
    subagents: sectionSchema,
    actions: sectionSchema,
    tools: sectionSchema,
  }),
});

export interface Manifest extends Omit<z.output<typeof manifestSchema>, "imports"> {
  /** Item names, like the manifest's name, are valid file names. They are unique within each kind. */
  items: ItemDraft[];
}

/**
 * Parses and validates a manifest's YAML `text`. Installation is atomic, so any error invalidates the whole manifest.
 */
export function parseManifest(text: string, file: string): ParseResult<Manifest> {
  const { value: source, diagnostics } = parseSingleYamlDocument(text, file);
  return source ? validateManifest(source) : { diagnostics };
}

/** Validates a parsed manifest and converts its imports to drafts. On any error, the result has no value. */
export function validateManifest(source: SourceNode): ParseResult<Manifest> {
  const { value, diagnostics } = validateSource(manifestSchema, source);
  if (!value) return { diagnostics };
  const { imports, ...header } = value;
  diagnostics.push(...validateItemName(header.name, source));
  const items = SECTIONS.flatMap(([key, kind]) =>
    imports[key].flatMap((_, index): ItemDraft[] => {
      const itemNode = getChildNode(source, ["imports", key, index]);
      const { value: item, diagnostics: itemDiagnostics } = parseItem(kind, itemNode);
      for (const diagnostic of itemDiagnostics.concat(item ? validateItemName(item.name, itemNode) : []))
        diagnostics.push(diagnostic);
      return item ? [{ ...item, text: serializeItem(item) }] : [];
    }),
  );
  for (const [index] of findDuplicates(items.map(({ kind, name }) => `${kind} ${normalizeName(name)}`))) {
    const { kind, name, value } = items[index] ?? {};
    const { file, line, column } = value?.at ?? source.locate([]);
    diagnostics.push({
      file,
      line,
      column,
      severity: "error",
      cause: `Two ${kind}s are named "${name}".`,
      fix: "Rename one.",
    });
  }
  if (SECTIONS.every(([key]) => imports[key].length === 0))
    diagnostics.push(
      createErrorAt(source, ["imports"], "The manifest holds nothing.", "Add prompts, workflows, subagents or tools."),
    );
  return toParseResult({ ...header, items }, diagnostics);
}

function validateItemName(name: string, source: SourceNode): Diagnostic[] {
  const problem = getFileNameProblem(name);
  return problem
    ? [createErrorAt(source, ["name"], `"${toSingleLine(name)}" cannot be a name: ${problem}.`, "Rename it.")]
    : [];
}
