// Calls a tool on the first of the user's MCP servers that lists it. Each server process lives for one call.

import { Client, ProtocolError } from "@modelcontextprotocol/client";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { toMcpToolPrefix } from "../../agents/allow-lists";
import { onAbort, systemClock, waitWithTimeout } from "../../base/clock";
import { normalizeName } from "../../base/name-matching";
import { spawnProcessTree } from "../../base/process/spawn";
import { toSingleLine } from "../../base/text";
import { getErrorMessage, UserError } from "../../base/user-error";
import { evaluatePermission } from "../../formats/permissions/rules";
import { isMap } from "../../formats/source";
import type { McpServerDefinition } from "../../hosts/host";
import { authorizeAccess } from "../permissions/authorize";
import { UNBOUND_TOOL_FIX } from "./catalog";
import type { UserToolContext } from "./context";
import { resolveMcpServers } from "./mcp-servers";

const START_TIMEOUT_MS = 30_000;
const EXIT_CODE_TIMEOUT_MS = 1000;
const MAX_TOOL_PAGES = 100;

interface ServerConnection {
  client: Client;
  close(): Promise<void>;
}

export async function callServerTool(
  id: string,
  input: unknown,
  timeoutMs: number,
  context: UserToolContext,
): Promise<{ value: unknown } | { text: string }> {
  const { library, env, home, access, signal } = context;
  const { servers, diagnostics } = resolveMcpServers(library, env, home);
  const skipReasons = diagnostics.map(({ cause }) => cause);
  for (const server of servers.filter(({ command }) => command.length > 0)) {
    // Permission rules refer to a server's tool by the name that the hosts give it.
    const getPermissionName = (toolName: string): string => toMcpToolPrefix(`${server.name}_${toolName}`);
    if (evaluatePermission(access.rules, getPermissionName(id), "*") === "deny") {
      skipReasons.push(`The server "${server.name}" is denied here, by a permission rule or an mcp_servers list.`);
      continue;
    }
    let connection: ServerConnection | undefined;
    try {
      let name: string | undefined;
      try {
        connection = await connectToServer(server, context);
        name = await findToolName(connection.client, id, signal);
      } catch (error) {
        skipReasons.push(`The server "${server.name}" did not start: ${toSingleLine(getErrorMessage(error), 200)}`);
      }
      if (signal.aborted) throw new UserError(`${id} was cancelled.`);
      if (!connection || !name) continue;
      await authorizeAccess(access, { tool: getPermissionName(name) });
      const params = { name, arguments: isMap(input) ? input : {} };
      const result = await connection.client.request({ method: "tools/call", params }, { timeout: timeoutMs, signal });
      const text = result.content.map((part) => (part.type === "text" ? part.text : `[${part.type}]`)).join("\n");
      if (result.isError) throw new Error(text);
      return result.structuredContent === undefined ? { text } : { value: result.structuredContent };
    } catch (error) {
      throw error instanceof UserError
        ? error
        : new UserError(`${id} failed on "${server.name}": ${toSingleLine(getErrorMessage(error), 2000)}`);
    } finally {
      await connection?.close();
    }
  }
  const summary = `${id} is unbound: no MCP server has a tool of that name. ${UNBOUND_TOOL_FIX}`;
  throw new UserError([summary, ...skipReasons].join("\n"));
}

/**
 * Tries `initialize` first, because an older server may exit or hang on any other first request. If the server
 * responds with an error, restarts it and negotiates revision 2026-07-28 with `server/discover`.
 */
async function connectToServer(server: McpServerDefinition, context: UserToolContext): Promise<ServerConnection> {
  try {
    return await startServer(server, "legacy", context);
  } catch (error) {
    if (!(error instanceof ProtocolError)) throw error;
    return startServer(server, "auto", context);
  }
}

async function startServer(
  { command, environment }: McpServerDefinition,
  mode: "legacy" | "auto",
  { directory, env, signal }: UserToolContext,
): Promise<ServerConnection> {
  const [program = "", ...args] = command;
  const { child, terminate } = spawnProcessTree(program, args, { cwd: directory, env: { ...env, ...environment } });
  const client = new Client({ name: "opun", version: "1" }, { versionNegotiation: { mode } });
  // This transport is newline-delimited JSON over any two streams. `StdioClientTransport` would spawn the server itself,
  // and not terminate its descendants.
  const transport = new StdioServerTransport(child.stdout, child.stdin);
  const close = (): Promise<void> => transport.close().finally(terminate);
  child.stderr.resume();
  const failure = Promise.withResolvers<never>();
  child.on("error", failure.reject);
  child.on("close", (exitCode) => failure.reject(new Error(`it exited with code ${exitCode}.`)));
  // The SDK's `server/discover` probe ignores `signal`.
  const removeAbortListener = onAbort(signal, () => failure.reject(signal.reason));
  const connected = client.connect(transport, { timeout: START_TIMEOUT_MS, signal }).catch(async (error) => {
    // The pipes close before the exit code is known, and the exit code is the more useful error.
    if (!(error instanceof ProtocolError)) await waitWithTimeout(systemClock, EXIT_CODE_TIMEOUT_MS, failure.promise);
    throw error;
  });
  try {
    await Promise.race([failure.promise, connected]);
    return { client, close };
  } catch (error) {
    await close();
    throw error;
  } finally {
    removeAbortListener();
  }
}

/** Returns the name under which the server lists tool `id`: an exact match, or else one that is equal after `fold`. */
async function findToolName(client: Client, id: string, signal: AbortSignal): Promise<string | undefined> {
  const options = { timeout: START_TIMEOUT_MS, signal };
  let cursor: string | undefined;
  for (let pageIndex = 0; pageIndex < MAX_TOOL_PAGES && client.getServerCapabilities()?.tools; pageIndex++) {
    const { tools, nextCursor } = await client.request({ method: "tools/list", params: { cursor } }, options);
    const match =
      tools.find(({ name }) => name === id) ?? tools.find(({ name }) => normalizeName(name) === normalizeName(id));
    if (match || !nextCursor) return match?.name;
    cursor = nextCursor;
  }
  return undefined;
}
