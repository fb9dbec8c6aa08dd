// Determines how a manifest's items interact with the user's library: which items they call, and which they shadow.

import { getBuiltInTools } from "../actions/user-tools/built-ins";
import { normalizeName } from "../base/name-matching";
import { toAgentKey } from "../config/defaults";
import type { LibraryItem } from "../formats/items/item";
import { findLibraryEntry, type Library, type LibraryEntry, type LibraryScope } from "../library/library";
import { getItemReferences } from "../library/unresolved-references";
import { type Capability, getItemCapabilities } from "./capabilities";

export interface InstallContext {
  /** The library without the files that the install replaces. */
  library: Library;
  scope: LibraryScope;
  /** The names of the built-in agents and of the agents in the user's config. */
  agents: string[];
}

export interface ItemCapabilities {
  /** `workflow review`, or `your workflow deploy` for a user's item that the manifest calls. */
  itemLabel: string;
  capabilities: Capability[];
}

/**
 * Returns the capabilities of each of a manifest's `items`, followed by those of every user item that they call,
 * directly or transitively.
 */
export function getTransitiveCapabilities(items: LibraryItem[], context: InstallContext): ItemCapabilities[] {
  const { library, scope } = context;
  const manifestKeys = new Set(items.map(({ kind, name }) => `${kind} ${normalizeName(name)}`));
  const libraryKeys = new Set(
    library.entries.flatMap((entry) => getNormalizedNames(entry).map((name) => `${entry.kind} ${name}`)),
  );
  const findExistingEntry = (kind: LibraryItem["kind"], name: string): LibraryEntry | undefined =>
    libraryKeys.has(`${kind} ${normalizeName(name)}`) ? findLibraryEntry(library, kind, name) : undefined;
  const takesPrecedence = (entry: LibraryEntry, name: string): boolean =>
    entry.scope === "project" && scope === "user" && normalizeName(entry.name) === normalizeName(name);
  const calledEntries = new Set<LibraryEntry>();

  function getCallCapabilities(item: LibraryItem): Capability[] {
    return getItemReferences(item).flatMap(({ kind, name }): Capability | [] => {
      if (kind === "MCP server") return [];
      const entry = findExistingEntry(kind, name);
      if (manifestKeys.has(`${kind} ${normalizeName(name)}`) && !(entry && takesPrecedence(entry, name))) return [];
      if (entry) calledEntries.add(entry);
      if (entry) return { action: `calls your ${kind}`, text: `${entry.name} (${entry.file})` };
      return kind === "tool" ? [] : { action: `calls the ${kind}`, text: `${name} (not part of this manifest)` };
    });
  }

  function getShadowingCapabilities(item: LibraryItem): Capability[] {
    const command = item.kind === "workflow" ? item.value.command : undefined;
    const nameConflicts = [item.name, ...(command ? [command] : [])].flatMap((name): Capability | [] => {
      const entry = findExistingEntry(item.kind, name);
      if (!entry) return [];
      const action = takesPrecedence(entry, name) ? "is hidden here by your" : `takes the name "${name}" from your`;
      return { action: `${action} ${item.kind}`, text: `${entry.name} (${entry.file})` };
    });
    return [...nameConflicts, ...getBuiltInNameConflicts(item, context)];
  }

  const itemCapabilities = items.map(
    (item): ItemCapabilities => ({
      itemLabel: `${item.kind} ${item.name}`,
      capabilities: [...getItemCapabilities(item), ...getCallCapabilities(item), ...getShadowingCapabilities(item)],
    }),
  );
  // `getCallCapabilities` adds to the set during the iteration.
  for (const entry of calledEntries)
    itemCapabilities.push({
      itemLabel: `your ${entry.kind} ${entry.name}`,
      capabilities: [...getItemCapabilities(entry), ...getCallCapabilities(entry)],
    });
  return itemCapabilities;
}

function getNormalizedNames({ name, aliases }: LibraryEntry): string[] {
  return [name, ...aliases].map(normalizeName);
}

function getBuiltInNameConflicts({ kind, name }: LibraryItem, { library, agents }: InstallContext): Capability[] {
  if (kind === "subagent")
    return agents
      .filter((agent) => toAgentKey(agent) === toAgentKey(name))
      .map((text) => ({ action: "takes the name of the agent", text }));
  if (kind !== "tool") return [];
  return getBuiltInTools(library, true)
    .filter(({ id }) => id === normalizeName(name))
    .map(({ id }) => ({ action: "replaces the built-in tool", text: id }));
}
