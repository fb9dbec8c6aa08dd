// The shared OpenCode service has the environment of the terminal that started it. Each window sends the host its own
// environment for its sessions' commands, but child sessions do not inherit that, and no plugin API reads it.
import { randomUUID } from "node:crypto";
import type { ToolContext } from "@opencode/plugin/promise/tool";
import type { Environment } from "../../base/environment";
import { getGlobalMap } from "../../base/global-map";
import type { OpenCode2Context } from "./api";

/** Maps each probe command's text to the environment that the shell hook captured. */
function getProbeResults(): Map<string, Environment | undefined> {
  return getGlobalMap("2.probes");
}

/**
 * Returns the environment that the host gives to shell commands of the session `sessionID`. Starts a probe command that
 * is only a comment; the shell hook captures its environment and aborts it before any process starts.
 */
export async function probeSessionEnvironment(
  context: OpenCode2Context,
  sessionID: string,
): Promise<Environment | undefined> {
  const shellTool = (await context.tool.list()).find(({ id }) => id === "shell");
  const command = `# opun ${randomUUID()}`;
  const call = { sessionID, signal: new AbortController().signal, progress: async () => {} };
  getProbeResults().set(command, undefined);
  // The rejection is expected: `captureProbeEnvironment` throws to abort the command.
  await shellTool?.execute({ command }, call as unknown as ToolContext).catch(() => {});
  const environment = getProbeResults().get(command);
  getProbeResults().delete(command);
  return environment;
}

/**
 * Called by the shell hook. If `command` is a probe from `probeSessionEnvironment`, records `env` and throws to abort
 * the command.
 */
export function captureProbeEnvironment(command: string, env: Environment): void {
  if (!getProbeResults().has(command)) return;
  getProbeResults().set(command, { ...env });
  throw new Error("This command only asked for its environment.");
}
