// Registers the core's definitions with one plugin instance. The host replays each transform whenever it rebuilds a
// list.
import type { Mcp } from "@opencode/plugin";
import { applyAgentRulesAndModels, registerAgents } from "./agents";
import type { DisposableRegistration, OpenCode2Context } from "./api";
import { registerHooks } from "./hooks";
import { addMcpServerEnvironments, waitForMcpServers } from "./mcp";
import type { OpenCode2Project, PluginRegistration } from "./project";
import { registerCommands, registerTools } from "./tools-and-commands";

/**
 * Registers the project's agents, commands, tools, MCP servers and hooks with the plugin instance `context`, and keeps
 * them up to date when the host's plugins or models change.
 */
export async function registerPluginInstance(
  context: OpenCode2Context,
  project: OpenCode2Project,
): Promise<PluginRegistration> {
  /**
   * Undefined until the first late pass. The host would let a plugin's server replace a user's server of the same name.
   */
  let userServerNames: string[] | undefined;
  let servers: [string, Mcp.ServerConfig][] = [];
  let lateRegistrations: DisposableRegistration[] = [];
  let finalizePromise: Promise<void> | undefined;

  await context.agent.transform((editor) => registerAgents(editor, project.plugin));
  await context.command.transform((editor) => registerCommands(editor, context, project));
  await context.tool.transform((editor) => registerTools(editor, context, project));
  await context.mcp.transform((editor) => {
    for (const { name, command, environment } of project.plugin.mcpServers)
      if (command.length > 0 && userServerNames?.includes(name) === false)
        editor.set(name, { type: "local", command, environment });
  });
  await registerHooks(context, project);

  async function registerLateTransforms(): Promise<void> {
    const needsModels = project.plugin.agents.some(({ model }) => model);
    const models = needsModels ? [...(await context.model.list()).data] : [];
    const previousRegistrations = lateRegistrations;
    userServerNames ??= (await context.mcp.list()).data.map(({ name }) => name);
    const serverNames = [...new Set([...userServerNames, ...project.plugin.mcpServers.map(({ name }) => name)])];
    lateRegistrations = [
      await context.agent.transform((editor) => applyAgentRulesAndModels(editor, project.plugin, models, serverNames)),
      await context.mcp.transform((editor) => {
        addMcpServerEnvironments(editor, project.plugin.mcpServers);
        servers = editor.list().map(([name, server]) => [name, server as Mcp.ServerConfig]);
      }),
    ];
    for (const registration of previousRegistrations) await registration.dispose();
    if (previousRegistrations.length === 0)
      await waitForMcpServers(
        context,
        project.plugin.mcpServers.map(({ name }) => name),
      );
  }

  function finalizeAgain(): Promise<void> {
    finalizePromise = finalizePromise
      ? finalizePromise.then(registerLateTransforms, registerLateTransforms)
      : registerLateTransforms();
    return finalizePromise;
  }

  async function watchHostUpdates(): Promise<void> {
    for await (const { type, location } of context.event.subscribe({ types: ["plugin.updated", "model.updated"] })) {
      if (location && location.directory !== project.directory) continue;
      project.clearModelCache();
      // When a later plugin reloads, the host applies the user's config again, after this plugin's second pass.
      if (type === "plugin.updated" || finalizePromise) await finalizeAgain();
    }
  }
  watchHostUpdates().catch(() => {});

  return {
    finalize: () => finalizePromise ?? finalizeAgain(),
    getMcpServers: () => servers,
    async reload() {
      await Promise.all([finalizeAgain(), context.command.reload(), context.tool.reload()]);
    },
  };
}
