// The project's `App` for a process without an OpenCode host: the opun command, the MCP server and the TUI.
import { randomUUID } from "node:crypto";
import { ORCHESTRATOR } from "../agents/built-ins";
import { App } from "../app/app";
import type { Environment } from "../base/environment";
import type { AppDirectories } from "../config/directories";
import { isError } from "../formats/diagnostic";
import { findOpenCode } from "../hosts/opencode-server";
import { createStandaloneHost } from "../hosts/standalone";
import type { Caller } from "../jobs/caller";

/**
 * Opens the project's `App` without an OpenCode host. It keeps no handle open while idle. `warn` receives warnings
 * about the user's files.
 */
export async function openStandaloneApp(
  directories: AppDirectories,
  env: Environment,
  warn: (text: string) => void = () => {},
): Promise<App> {
  const isOpenCodeInstalled = findOpenCode(directories, env) !== undefined;
  const host = createStandaloneHost(directories, env, {
    getAgents: () => app.initialSettings.agentRegistry,
    partial: isOpenCodeInstalled,
    warn,
  });
  const app: App = await App.open(host, directories, env);
  await app.store.importOldJobs();
  // Suppress library errors here: a caller that requests an invalid item receives its error then.
  app.suppressDiagnostics(app.initialSettings.library.diagnostics.filter(isError));
  return app;
}

/**
 * Creates a caller with a new session id and the orchestrator's permissions. It is unattended, so it cannot prompt the
 * user.
 */
export function createStandaloneCaller(app: App, signal: AbortSignal): Promise<Caller> {
  return app.resolveCaller({ session: `opun_${randomUUID()}`, agent: ORCHESTRATOR, signal });
}
