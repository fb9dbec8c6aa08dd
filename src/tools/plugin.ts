import { resolveMcpServers } from "../actions/user-tools/mcp-servers";
import { createUserToolOperations } from "../actions/user-tools/operations";
import { formatAgentListPrompt } from "../agents/agent-registry";
import { ORCHESTRATOR } from "../agents/built-ins";
import { App } from "../app/app";
import type { Operation } from "../app/operation";
import type { Diagnostic } from "../formats/diagnostic";
import { formatModelRef } from "../formats/model";
import type { PluginFactory, SessionListener, ToolDefinition } from "../hosts/plugin";
import { getPasswordClearingVariables } from "../hosts/server-password";
import { recordChatUsage } from "../store/chat-usage";
import { SessionHistoryHandler } from "../tasks/session-history";
import { describeBuiltInTools } from "./built-in" with { type: "macro" };
import { LiveSlashCommands } from "./live-slash-commands";

/**
 * Opens the project's `App` and returns the agents, tools, slash commands, MCP servers and session listeners that
 * either host's adapter registers.
 */
export const openPlugin: PluginFactory = async (host, directories) => {
  const app = await App.open(host, directories, { ...process.env, ...getPasswordClearingVariables(process.env) });
  const { library } = app.initialSettings;
  const userTools = createUserToolOperations(library, async (_, caller, name, offered) =>
    (await import("../operations/run-workflow")).runWorkflow(app, caller, { name, offered, sync: true }),
  );
  const mcp = resolveMcpServers(library, app.env, directories.home);
  const commands = new LiveSlashCommands(app);
  let agentListText: Promise<string> | undefined;
  return {
    agents: app.initialSettings.agentRegistry.map(({ provider, model, ...agent }) => ({
      ...agent,
      model: provider === undefined ? model : undefined,
    })),
    defaultAgent: ORCHESTRATOR,
    tools: [...describeBuiltInTools().map(toLazyOperation), ...userTools.operations].map((operation) =>
      toToolDefinition(app, operation),
    ),
    commands: commands.definitions,
    watchCommands: (onChange) => commands.watch(onChange),
    mcpServers: mcp.servers,
    getAgentListPrompt() {
      agentListText ??= app.loadSnapshot().then((snapshot) => formatAgentListPrompt(snapshot.agentRegistry));
      // The caller receives the rejection. Clear the cached promise so that the next call retries.
      agentListText.catch(() => {
        agentListText = undefined;
      });
      return agentListText;
    },
    getMentionInstruction: (agent) =>
      `The user wants the subagent "${agent}" to do this. Brief it with background_task.`,
    getHostChildRules: async (session, agent) =>
      (await import("../tasks/host-child-rules")).getHostChildRules(app, session, agent),
    sessions: createSessionListener(app, [
      ...app.initialSettings.diagnostics,
      ...userTools.diagnostics,
      ...mcp.diagnostics,
    ]),
    history: new SessionHistoryHandler(app),
    hasPendingWork: () => app.delivery.hasPendingDeliveries(),
    async close() {
      commands.close();
      app.close();
    },
  };
};

function toLazyOperation(descriptor: Omit<Operation, "run">): Operation {
  return {
    ...descriptor,
    run: async (...args) => (await import("./built-in")).getBuiltInTool(descriptor.name).run(...args),
  };
}

function toToolDefinition(app: App, { name, description, input, run }: Operation): ToolDefinition {
  return {
    name,
    description,
    input,
    execute: (rawArguments, call) => app.handleCall(call, (caller) => run(app, rawArguments, caller)),
  };
}

/** Stores what a session that has started jobs has spent itself, for `opun runs cost`. */
async function saveChatUsage({ host, store, clock }: App, session: string): Promise<void> {
  if (!host.getSessionUsage || store.listJobIds(session).length === 0) return;
  const [usage, { model, parent }] = await Promise.all([host.getSessionUsage(session), host.inspect(session)]);
  if (!parent)
    await recordChatUsage(store.database, session, model ? formatModelRef(model) : "unknown", usage, clock.now());
}

function createSessionListener(app: App, diagnostics: Diagnostic[]): SessionListener {
  const { delivery } = app;
  let isFirstMessage = true;
  return {
    async onUserMessage(session) {
      app.unavailableModels.clear();
      await app.store.importOldJobs();
      if (isFirstMessage) {
        app.reportDiagnostics(diagnostics);
        // Deferred to the first message to keep start-up fast. `opun doctor` lists any worktree that cannot be removed
        // now.
        import("../tasks/unused-worktrees")
          .then(({ releaseUnusedWorktrees }) => releaseUnusedWorktrees(app))
          .catch(() => {});
      }
      isFirstMessage = false;
      return delivery.onUserMessage(session);
    },
    onBusy: (session) => delivery.onBusy(session),
    beforeNextModelCall: (session) => delivery.beforeNextModelCall(session),
    onIdle(session) {
      delivery.onIdle(session);
      // The totals are cumulative, so the next turn makes up for a failure.
      saveChatUsage(app, session).catch(() => {});
    },
    onInterrupted: (session) => delivery.onInterrupted(session),
    onDeleted: (session) => delivery.onDeleted(session),
    getCompactionContext: (session) => delivery.getCompactionContext(session),
    hasPendingResult: (session) => delivery.hasPendingResult(session),
    waitForNotification: (session) => delivery.waitForNotification(session),
  };
}
