import type { Environment } from "../../base/environment";
import type { Diagnostic } from "../../formats/diagnostic";
import { getValueAtPath } from "../../formats/value";
import type { McpServerDefinition } from "../../hosts/host";
import type { Library } from "../../library/library";

export interface ResolvedMcpServers {
  /** A definition without a command only adds environment variables to the host's server of the same name. */
  servers: McpServerDefinition[];
  diagnostics: Diagnostic[];
}

/**
 * Returns the definitions of the library's MCP servers, with `~` and `${VAR}` expanded. A server that references an
 * unset variable is omitted with a warning, since without the variable it could connect to the wrong target.
 */
export function resolveMcpServers(library: Library, env: Environment, home: string): ResolvedMcpServers {
  const resolved: ResolvedMcpServers = { servers: [], diagnostics: [] };
  for (const { name, at: position, installed, ...server } of library.mcpServers) {
    if (installed === false) continue;
    const missingVariables = new Set<string>();
    const expandVariables = (text: string): string =>
      text.replace(/^~(?=[/\\]|$)|\$\{(\w+)(?::-([^}]*))?\}/g, (_, variable?: string, fallback?: string) => {
        if (variable === undefined) return home;
        const value = getValueAtPath(env, [variable]);
        if (value === undefined && fallback === undefined) missingVariables.add(variable);
        return String(value || fallback || "");
      });
    const command = server.command.map(expandVariables);
    const environment = Object.fromEntries(
      Object.entries(server.env).map(([key, value]) => [key, expandVariables(value)]),
    );
    if (missingVariables.size > 0) {
      const cause = `The MCP server "${name}" is skipped because of unset environment variables: ${[...missingVariables].join(", ")}.`;
      resolved.diagnostics.push({
        ...position,
        severity: "warning",
        cause,
        fix: "Export each variable, then restart.",
      });
    } else if (command.length > 0 || Object.keys(environment).length > 0) {
      resolved.servers.push({ name, command, environment });
    }
  }
  return resolved;
}
