// `opun mcp stdio` and `opun mcp serve`
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { McpCatalog } from "../../mcp/catalog";
import { decodeMcpGrant, GRANT_VARIABLE } from "../../tasks/mcp-grant";
import {
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStdout,
  TERMINATION_SIGNALS,
  UsageError,
} from "../terminal/terminal";

/**
 * Implements `opun mcp stdio`: serves the library over MCP on stdin and stdout. With `granted`, serves only the tools
 * granted to a workflow step.
 */
export async function runMcpStdioCommand({ granted, attach }: { granted?: boolean; attach?: string }): Promise<void> {
  const { serveStdio } = await import("../../mcp/stdio");
  if (!granted) return withLibraryCatalog(attach, serveStdio);
  const { [GRANT_VARIABLE]: grant, ...env } = process.env;
  if (!grant)
    throw new UsageError(
      `--granted is internal to workflow steps and requires the environment variable ${GRANT_VARIABLE}.`,
    );
  const { createGrantCatalog } = await import("../../mcp/grant-catalog");
  await serveStdio(createGrantCatalog(decodeMcpGrant(grant), env), createShutdownSignal());
}

/**
 * Implements `opun mcp serve`: serves the library over HTTP on 127.0.0.1, behind a bearer token, until the process is
 * terminated.
 */
export async function runMcpServeCommand({
  port,
  attach,
  json,
}: { port: string; attach?: string } & JsonOption): Promise<void> {
  if (!/^\d{1,5}$/.test(port) || Number(port) > 65_535)
    throw new UsageError(`--port takes a number from 0 to 65535, not ${JSON.stringify(port)}.`);
  const configuredToken = process.env.OPUN_MCP_TOKEN?.trim();
  if (configuredToken && !/^[!-~]{16,}$/.test(configuredToken))
    throw new UsageError("OPUN_MCP_TOKEN needs at least 16 ASCII characters and must not contain whitespace.");
  // Child commands and agents must not inherit the token, with which they could call this server.
  delete process.env.OPUN_MCP_TOKEN;
  const token = configuredToken || randomBytes(24).toString("base64url");
  const { serveHttp } = await import("../../mcp/http");
  await withLibraryCatalog(attach, async (catalog, shutdownSignal) => {
    const { url, close } = await serveHttp(catalog, { port: Number(port), token });
    if (json) printJson({ url, token: configuredToken ? undefined : token });
    else printStdout(`MCP server at ${url}\nAuthorization: Bearer ${configuredToken ? "$OPUN_MCP_TOKEN" : token}`);
    if (!shutdownSignal.aborted) await once(shutdownSignal, "abort");
    await close();
  });
}

async function withLibraryCatalog(
  attachUrl: string | undefined,
  serve: (catalog: McpCatalog, shutdownSignal: AbortSignal) => Promise<void>,
): Promise<void> {
  const [{ withLauncher }, { createLibraryCatalog }] = await Promise.all([
    import("../terminal/foreground"),
    import("../../mcp/library-catalog"),
  ]);
  const [directories, env] = [getCurrentDirectories(), process.env];
  await withLauncher(directories, attachUrl, (launcher) =>
    serve(createLibraryCatalog({ directories, env, launcher }), createShutdownSignal()),
  );
}

function createShutdownSignal(): AbortSignal {
  const controller = new AbortController();
  for (const name of TERMINATION_SIGNALS) process.once(name, () => controller.abort());
  return controller.signal;
}
