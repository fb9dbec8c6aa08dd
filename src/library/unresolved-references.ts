import { formatSuggestion, normalizeName } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import type { Diagnostic, SourcePosition } from "../formats/diagnostic";
import type { ItemDraft, LibraryItem } from "../formats/items/item";
import { parsePromptReference } from "../formats/items/prompt-reference";
import { getKeyPosition, type KeyPositions } from "../formats/source";
import { scanTemplate } from "../formats/templates/scanner";
import { ITEM_KINDS } from "./kinds";
import { findLibraryEntry, getEntriesByKind, type Library, type LibraryEntry } from "./library";

type ReferenceKind = LibraryEntry["kind"] | "MCP server";

/** The names that are defined outside the library, by kind. References of an omitted kind are not checked. */
export type ExternalNames = Partial<Record<"subagent" | "tool" | "MCP server", string[]>>;

interface ItemReference {
  kind: ReferenceKind;
  name: string;
  position: SourcePosition;
}

/**
 * Returns a warning for each reference to a workflow, prompt, subagent, tool or MCP server that does not exist. Decodes
 * every entry, so it is not part of loading.
 */
export function findUnresolvedReferences(library: Library, externalNames: ExternalNames = {}): Diagnostic[] {
  const externalNamesByKind: Partial<Record<ReferenceKind, string[]>> = { workflow: [], prompt: [], ...externalNames };
  const knownNames = new Map<ReferenceKind, { choices: string[]; normalizedNames: Set<string> }>();
  const registerNames = (kind: ReferenceKind, names: string[], aliases: string[]): void => {
    const choices = [...names, ...(externalNamesByKind[kind] ?? [])];
    if (externalNamesByKind[kind])
      knownNames.set(kind, { choices, normalizedNames: new Set(["*", ...choices, ...aliases].map(normalizeName)) });
  };
  for (const kind of ITEM_KINDS) {
    const entries = getEntriesByKind(library, kind);
    // A broken item counts as existing, since it has its own diagnostics.
    const brokenNames = library.broken.flatMap((brokenItem) => (brokenItem.kind === kind ? brokenItem.names : []));
    // A copy of a job calls its inner workflows, which are not listed.
    const builtInNames = (library.builtIn ?? []).flatMap((entry) => (entry.kind === kind ? entry.name : []));
    registerNames(
      kind,
      entries.map(({ name }) => name),
      [...entries.flatMap(({ aliases }) => aliases), ...brokenNames, ...builtInNames],
    );
  }
  registerNames(
    "MCP server",
    library.mcpServers.flatMap(({ name, command }) => (command.length ? name : [])),
    [],
  );

  const commandReferences = library.slashCommands.map(
    ({ kind, target, at: position }): ItemReference => ({ kind: kind, name: target, position }),
  );
  const fixByCause = new Map<string, string>();
  return [...library.entries.flatMap(getItemReferences), ...commandReferences].flatMap(
    ({ kind, name, position }): Diagnostic[] => {
      const names = knownNames.get(kind);
      if (!names || names.normalizedNames.has(normalizeName(name)) || name.includes("{{")) return [];
      const cause = `There is no ${kind} named "${toSingleLine(name)}".`;
      const fix = fixByCause.getOrInsertComputed(cause, () => formatSuggestion(name, names.choices, 8));
      return [{ ...position, severity: "warning", cause, fix }];
    },
  );
}

/** Returns an error for each workflow that one of `drafts` calls, and that is in neither `library` nor `drafts`. */
export function findMissingWorkflows(library: Library, drafts: ItemDraft[]): Diagnostic[] {
  const draftNames = new Set(drafts.flatMap(({ kind, name }) => (kind === "workflow" ? normalizeName(name) : [])));
  return drafts.flatMap(getItemReferences).flatMap(({ kind, name, position }): Diagnostic[] => {
    if (kind !== "workflow" || draftNames.has(normalizeName(name)) || findLibraryEntry(library, kind, name)) return [];
    return [
      {
        ...position,
        severity: "error",
        cause: `There is no workflow named "${toSingleLine(name)}".`,
        fix: "Add that workflow first.",
      },
    ];
  });
}

/**
 * Returns the workflows, prompts, subagents, tools and MCP servers that an item refers to by name, with source
 * positions.
 */
export function getItemReferences({ kind, value }: LibraryItem): ItemReference[] {
  switch (kind) {
    case "workflow":
      return value.steps.flatMap(({ at: positions, prompt = "", subagent, fallback, workflow, settings }) => [
        ...createReferences(
          "prompt",
          [parsePromptReference(prompt), ...getIncludedPromptNames(prompt)],
          positions,
          "prompt",
        ),
        ...createReferences("subagent", [subagent === "auto" ? undefined : subagent], positions, "subagent"),
        ...createReferences("subagent", fallback, positions, "fallback"),
        ...createReferences("workflow", [workflow], positions, "workflow"),
        ...createReferences("tool", settings.tools, positions, "settings.tools"),
        ...createReferences("MCP server", settings.mcp_servers, positions, "settings.mcp_servers"),
      ]);
    case "subagent":
      return [
        ...createReferences("subagent", value.fallback, value.at, "fallback"),
        ...createReferences("tool", value.tools, value.at, "tools"),
        ...createReferences("MCP server", value.mcp_servers, value.at, "mcp_servers"),
      ];
    case "prompt":
      return getIncludedPromptNames(value.content, true).map((name) => ({ kind: "prompt", name, position: value.at }));
    case "tool":
      if (value.type === "workflow") return createReferences("workflow", [value.workflow], value.at, "workflow_ref");
      return value.type === "prompt" ? createReferences("prompt", [value.prompt], value.at, "prompt_ref") : [];
  }
}

function createReferences(
  kind: ReferenceKind,
  names: (string | undefined)[] | undefined,
  positions: KeyPositions,
  key: string,
): ItemReference[] {
  return (names ?? []).flatMap((name) => (name ? { kind, name, position: getKeyPosition(positions, key) } : []));
}

function getIncludedPromptNames(template: string, allowsGoSyntax = false): string[] {
  return scanTemplate(template, { allowsGoSyntax }).includes.map(({ name }) => name);
}
