import { normalizeName } from "../base/name-matching";
import type { AppDirectories } from "../config/directories";
import type { Diagnostic, SourcePosition } from "../formats/diagnostic";
import type { McpServer, OpunConfig, SlashCommand } from "../formats/items/opun-config";
import type { CachedLibraryFile } from "./cache";
import type { Library, LibraryEntry, LibraryScope } from "./library";
import { getOverrideWarnings } from "./override-warnings";
import type { LibraryRoot } from "./scan";

export interface LoadedLibraryFile {
  cached: CachedLibraryFile;
  root: LibraryRoot;
}

/**
 * Builds a `Library` from loaded files and resolves name conflicts. `files` must be ordered by root, with the highest
 * precedence last.
 */
export function assembleLibrary(
  files: LoadedLibraryFile[],
  diagnostics: Diagnostic[],
  directories: AppDirectories,
): Library {
  const library: Library = {
    directories,
    entries: [],
    shadowed: [],
    broken: [],
    mcpServers: [],
    slashCommands: [],
    diagnostics,
  };
  const activeEntries = new Map<string, { entry: LibraryEntry; root: LibraryRoot }>();
  for (const { cached, root } of files) {
    const { file, config, broken, diagnostics: fileDiagnostics } = cached.row;
    for (const diagnostic of fileDiagnostics) diagnostics.push(diagnostic);
    if (config) addConfig(library, config, root.scope);
    for (const entry of createEntries(cached, root.scope)) {
      const key = `${normalizeName(entry.name)} ${entry.kind}`;
      const existing = activeEntries.get(key);
      if (existing?.root === root) {
        library.shadowed.push(entry);
        const cause = `The ${entry.kind} "${entry.name}" is not in use, as ${existing.entry.file} has one of that name.`;
        diagnostics.push(createWarning(entry.value.at, cause, "Rename or remove one."));
        continue;
      }
      if (existing) library.shadowed.push(existing.entry);
      activeEntries.set(key, { entry, root });
    }
    for (const brokenItem of broken) {
      library.broken.push({ ...brokenItem, file, scope: root.scope });
      // A broken project item still shadows the user's item, so that the user's version is not silently used instead.
      const key = `${normalizeName(brokenItem.names[0] ?? "")} ${brokenItem.kind}`;
      const existing = activeEntries.get(key);
      if (!existing || existing.root === root) continue;
      library.shadowed.push(existing.entry);
      activeEntries.delete(key);
    }
  }
  library.entries = [...activeEntries.keys()].sort().flatMap((key) => activeEntries.get(key)?.entry ?? []);
  diagnostics.push(...getOverrideWarnings(library));
  return library;
}

function createEntries({ row, bytes, offset }: CachedLibraryFile, scope: LibraryScope): LibraryEntry[] {
  let end = offset;
  return row.items.map(({ kind, name, description, aliases, command, tags, category, length }) => {
    const start = end;
    end += length;
    let decoded: ReturnType<typeof JSON.parse>;
    return {
      kind,
      name,
      description,
      aliases,
      command,
      tags,
      category,
      scope,
      file: row.file,
      get value() {
        decoded ??= JSON.parse(bytes.toString("utf8", start, start + length));
        return decoded;
      },
    };
  });
}

function addConfig(library: Library, config: OpunConfig, scope: LibraryScope): void {
  library.defaultProvider = config.defaultProvider ?? library.defaultProvider;
  const commands = [...library.slashCommands, ...config.slashCommands];
  library.slashCommands = [
    ...new Map(commands.map((command): [string, SlashCommand] => [normalizeName(command.name), command])).values(),
  ];
  for (const server of config.mcpServers) {
    if (scope === "user") addServer(library.mcpServers, server);
    else {
      const cause = `The MCP server "${server.name}" is not started, as a project's files cannot start programs.`;
      library.diagnostics.push(createWarning(server.at, cause, "If you trust it, copy it to ~/.opun/config.yaml."));
    }
  }
}

/**
 * Merges servers by name, because opun stores a server's command in one file and its name or environment in the other.
 */
function addServer(servers: McpServer[], server: McpServer): void {
  // opun's entry for itself would only serve this same library again.
  if (server.name === "opun") return;
  const index = servers.findIndex(({ name }) => name === server.name);
  const existing = servers[index];
  if (!existing) servers.push(server);
  else servers[index] = { ...(server.command.length ? server : existing), env: { ...existing.env, ...server.env } };
}

function createWarning({ file, line, column }: SourcePosition, cause: string, fix: string): Diagnostic {
  return { file, line, column, severity: "warning", cause, fix };
}
