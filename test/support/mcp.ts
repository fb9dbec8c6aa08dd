// The MCP SDK's own client, connected to the built `opun` command.
import { join } from "node:path";
import { Client, type ElicitResult, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { launchProcess, waitUntil } from "./driver";
import { getBuiltPlugin, type Sandbox } from "./sandbox";

export const TRANSPORTS = ["stdio", "http"] as const;
export const LEGACY_REVISION = "2025-11-25";
export const MODERN_REVISION = "2026-07-28";

export interface ClientOptions {
  name?: string;
  /** Defaults to `LEGACY_REVISION`. */
  revision?: string;
  /** Additional flags for `opun mcp stdio`. */
  args?: string[];
  /** Answers elicitation requests as the client's user. */
  elicit?(message: string): ElicitResult | Promise<ElicitResult>;
}

export const getOpunScriptPath = () => join(getBuiltPlugin(), "dist/cli.js");

export async function startMcpHttpServer(sandbox: Sandbox) {
  const server = launchProcess("node", [getOpunScriptPath(), "mcp", "serve", "-p", "0", "--json"], sandbox);
  const stdout = await waitUntil(() => {
    if (server.child.exitCode !== null) throw new Error(server.output.stderr);
    return server.output.stdout.includes("}") && server.output.stdout;
  });
  return { ...server, ...(JSON.parse(stdout as string) as { url: string; token: string }) };
}

export async function connectMcp(
  transportKind: (typeof TRANSPORTS)[number],
  sandbox: Sandbox,
  options: ClientOptions = {},
) {
  const { name = "test", args = [], elicit, revision = LEGACY_REVISION } = options;
  const versionNegotiation = revision === MODERN_REVISION ? { mode: { pin: revision } } : undefined;
  const client = new Client(
    { name, version: "1" },
    { capabilities: elicit ? { elicitation: {} } : {}, versionNegotiation },
  );
  if (elicit) client.setRequestHandler("elicitation/create", ({ params }) => elicit(params.message));
  const httpServer = transportKind === "http" ? await startMcpHttpServer(sandbox) : undefined;
  const transport = httpServer
    ? new StreamableHTTPClientTransport(new URL(httpServer.url), {
        requestInit: { headers: { authorization: `Bearer ${httpServer.token}` } },
      })
    : new StdioClientTransport({
        command: "node",
        args: [getOpunScriptPath(), "mcp", "stdio", ...args],
        cwd: sandbox.project,
        env: sandbox.env,
      });
  await client.connect(transport);
  return {
    client,
    pid: "pid" in transport ? transport.pid : httpServer.child.pid,
    call: (tool: string, input = {}, requestOptions = {}) => callTool(client, tool, input, requestOptions),
    async close() {
      await client.close();
      await httpServer?.end("SIGTERM");
    },
  };
}

export async function callTool(client: Client, name: string, input = {}, requestOptions = {}) {
  const { content, isError } = await client.callTool(
    { name, arguments: input },
    {
      timeout: 110_000,
      ...requestOptions,
    },
  );
  return { text: content[0].text as string, isError };
}
