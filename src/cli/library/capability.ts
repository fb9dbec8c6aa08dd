// `opun capability`: lists library items and MCP servers together.
import { normalizeName } from "../../base/name-matching";
import { type LibraryEntry, searchLibrary } from "../../library/library";
import { loadLibrary } from "../../library/load";
import { requireItemKind } from "../arguments/select-item";
import {
  formatTable,
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStderr,
  printStdout,
} from "../terminal/terminal";
import { printLibraryErrorSummary, toEntryJson } from "./list";

interface CapabilityOptions extends JsonOption {
  type?: string;
  provider?: string;
}

/** Implements `opun capability list`: prints the library items and MCP servers that match the filters in `options`. */
export function listCapabilities(options: CapabilityOptions): Promise<void> {
  return searchCapabilities([], options);
}

/** Implements `opun capability search`: prints the library items and MCP servers that match all of `words`. */
export async function searchCapabilities(words: string[], { type, provider, json }: CapabilityOptions): Promise<void> {
  const library = await loadLibrary(getCurrentDirectories());
  const isMcpOnly = type !== undefined && /^mcp([-_ ]?servers?)?$/i.test(type);
  const kind = type === undefined || isMcpOnly ? undefined : requireItemKind(type, ["mcp"]);
  const text = words.join(" ");
  const searchTerms = text.split(/\s+/).map(normalizeName);
  const containsAllTerms = (parts: string[]): boolean =>
    searchTerms.every((word) => normalizeName(parts.join(" ")).includes(word));
  const capabilityMatches = library.entries.filter(
    (entry) => entry.kind === "subagent" && containsAllTerms(entry.value.capabilities),
  );
  const entries = [...new Set([...searchLibrary(library, { text }), ...capabilityMatches])].filter(
    (entry) =>
      !isMcpOnly &&
      (kind ?? entry.kind) === entry.kind &&
      (!provider || supportsProvider(entry, normalizeName(provider))),
  );
  const servers = library.mcpServers
    .filter(({ name, installed }) => !kind && installed !== false && containsAllTerms([name]))
    .map(({ name, command }) => ({ kind: "mcp", name, description: command[0] ?? "" }));
  const rows = [...entries, ...servers].map((item) => [item.kind, item.name, item.description]);
  if (json) printJson([...entries.map(toEntryJson), ...servers]);
  else if (rows.length > 0) printStdout(formatTable(rows));
  else printStderr("Nothing matches.");
  printLibraryErrorSummary(library);
}

/** An item that names no provider supports every provider. */
function supportsProvider(entry: LibraryEntry, provider: string): boolean {
  const providerNames = getEntryProviders(entry).flatMap((name) => (name ? normalizeName(name) : []));
  return providerNames.length === 0 || providerNames.includes(provider);
}

function getEntryProviders({ kind, value }: LibraryEntry): (string | undefined)[] {
  if (kind === "tool") return value.providers;
  if (kind === "workflow") return value.steps.map((step) => step.provider);
  return kind === "subagent" ? [value.provider] : [];
}
