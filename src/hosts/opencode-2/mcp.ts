import { setTimeout as sleep } from "node:timers/promises";
import type { MCPEditor } from "@opencode/plugin/promise/mcp";
import { toMcpToolPrefix } from "../../agents/allow-lists";
import type { McpServerDefinition } from "../host";
import type { OpenCode2Context } from "./api";

const STARTUP_POLLING = { timeoutMs: 5_000, intervalMs: 50 };

/**
 * Adds the environment variables of each definition that has no command to the user's local MCP server of the same
 * name. The user's values take precedence.
 */
export function addMcpServerEnvironments(editor: MCPEditor, definitions: McpServerDefinition[]): void {
  for (const { name, environment } of definitions.filter(({ command }) => command.length === 0)) {
    editor.update(name, (server) => {
      if (server.type === "local") server.environment = { ...environment, ...server.environment };
    });
  }
}

/**
 * Waits up to 5 s until the MCP servers `names` have registered their tools. The host does not delay a request for
 * servers that are still starting, so a first turn would lack their tools.
 */
export async function waitForMcpServers(context: OpenCode2Context, names: string[]): Promise<void> {
  const deadline = Date.now() + STARTUP_POLLING.timeoutMs;
  while (names.length > 0 && Date.now() < deadline) {
    const [servers, tools] = await Promise.all([context.mcp.list(), context.tool.list()]);
    const isAnyStarting = servers.data.some(
      ({ name, status }) =>
        names.includes(name) &&
        (status.status === "pending" || status.status === "connected") &&
        !tools.some(({ options }) => options?.namespace === toMcpToolPrefix(name)),
    );
    if (!isAnyStarting) return;
    await sleep(STARTUP_POLLING.intervalMs);
  }
}
