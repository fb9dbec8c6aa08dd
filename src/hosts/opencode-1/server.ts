// The plugin's entry point for OpenCode 1.x: builds the `Host`, and routes each hook to the component that handles it.

import type { Hooks, PluginInput, Plugin as Server } from "@opencode-ai/plugin";
import type { Config, Event, Model, Part, UserMessage } from "@opencode-ai/sdk/v2";
import { getErrorMessage } from "../../base/user-error";
import { resolveAppDirectories } from "../../config/directories";
import { type Host, toUsage } from "../host";
import type { Plugin, PluginFactory } from "../plugin";
import { getPasswordClearingVariables } from "../server-password";
import { getShellLauncherVariables } from "../shell-launcher";
import { createOpenCode1Api, ignoreError, type OpenCode1Api, type OpenCode1Message } from "./api";
import { OpenCode1SessionRunner } from "./child-session-runner";
import { deduplicatePluginLoads } from "./deduplicate-plugin";
import { IS_HEADLESS } from "./headless";
import { OpenCode1HistoryTracker } from "./history";
import { findOwningPool, HostInstancePool } from "./host-instance-pool";
import { HostInstanceConfig } from "./instance-config";
import { OpenCode1ParentSessionTracker } from "./parent-session-tracker";
import { registerPluginInConfig } from "./registration";
import { OpenCode1SessionClient } from "./session-client";
import { OpenCode1ToolAdapter } from "./tools";
import { UserMessageProcessor } from "./user-messages";

/**
 * Returns the server plugin entry point for OpenCode 1.x, which opens the core with `openPlugin` and returns the hooks.
 */
export function createOpenCode1Entry(openPlugin: PluginFactory): Server {
  return deduplicatePluginLoads(async ({ client, directory }) => {
    const owningPool = findOwningPool(directory);
    if (owningPool) return owningPool.createWorktreeHooks(directory);

    const api = connectOrReportError(client, directory);
    const directories = resolveAppDirectories(directory, process.env);
    const instanceConfig = new HostInstanceConfig(api);
    const instancePool = new HostInstancePool(client, directories, instanceConfig);
    const childSessions = new OpenCode1SessionRunner(instancePool, instanceConfig);
    const sessionClient = new OpenCode1SessionClient(api, instanceConfig);
    const plugin = await openPlugin(createHost(instanceConfig, childSessions, sessionClient), directories);
    const parentSessions = new OpenCode1ParentSessionTracker(api, sessionClient, plugin.sessions, plugin.history);
    const history =
      plugin.history && new OpenCode1HistoryTracker(api, plugin.history, (text) => sessionClient.warn(text));
    const userMessages = new UserMessageProcessor(api, instanceConfig, plugin, sessionClient, parentSessions);
    const tools = new OpenCode1ToolAdapter(
      (instanceDirectory) => createOpenCode1Api(client, instanceDirectory),
      instanceConfig,
      plugin.tools,
    );

    const hooks: Hooks = {
      ...tools.createHooks(),
      ...createStepHooks(plugin, instanceConfig, childSessions, parentSessions),
      async config(config) {
        instanceConfig.config = config as Config;
        instanceConfig.agentsWithPluginModel = registerPluginInConfig(instanceConfig.config, plugin);
        parentSessions.takeOverRejections(instanceConfig.config);
      },
      async event(input) {
        const event = input.event as Event;
        const { sessionID: session } = event.properties as { sessionID?: string };
        if (!session) return;
        tools.onEvent(event);
        if (childSessions.has(session)) childSessions.getRunningTurn(session)?.onEvent(event);
        else {
          sessionClient.onEvent(event);
          userMessages.onEvent(session, event);
          parentSessions.onEvent(session, event);
          history?.onEvent(session, event);
        }
        if (event.type === "session.deleted") plugin.sessions.onDeleted(session);
      },
      async "shell.env"({ sessionID = "" }, { env }) {
        const processes = childSessions.getRunningTurn(sessionID)?.turn.processes;
        const taskVariables = processes?.getExtraEnvironment({ ...process.env, ...env });
        Object.assign(
          env,
          taskVariables,
          getShellLauncherVariables(processes?.sandbox),
          getPasswordClearingVariables(process.env),
          processes?.createMarkerEnvironment(),
        );
      },
      "command.execute.before": async (input, { parts }) =>
        userMessages.markCommand(input.command, input.arguments, parts as Part[]),
      async "chat.message"({ sessionID }, { message, parts }) {
        if (childSessions.has(sessionID)) return;
        await history?.beforeMessage(sessionID, message.id);
        await userMessages.processMessage(message as UserMessage, parts as Part[]);
      },
      async dispose() {
        tools.isClosed = true;
        await plugin.close().finally(() => instancePool.close());
      },
    };
    instancePool.shareHooks(hooks);
    return hooks;
  });
}

/**
 * Shows a connection error to the user, because the host only logs a plugin that fails to start and continues without
 * it.
 */
function connectOrReportError(client: PluginInput["client"], directory: string): OpenCode1Api {
  try {
    return createOpenCode1Api(client, directory);
  } catch (error) {
    const message = getErrorMessage(error);
    if (IS_HEADLESS) process.stderr.write(`${message}\n`);
    // Not awaited: a host that is starting would deadlock. If the toast fails too, the error is only in the host's log.
    else client.tui?.showToast({ body: { message, variant: "error", duration: 30_000 } }).catch(ignoreError);
    throw error;
  }
}

function createHost(
  instanceConfig: HostInstanceConfig,
  childSessions: OpenCode1SessionRunner,
  sessionClient: OpenCode1SessionClient,
): Host {
  return {
    name: "OpenCode 1.x",
    getCatalog: () => instanceConfig.getCatalog(),
    open: (spec) => childSessions.open(spec),
    run: (session, turn) => childSessions.run(session, turn),
    steer: (session, text) => childSessions.steer(session, text),
    reply: (session, request, reply) => childSessions.reply(session, request, reply),
    release: (session) => childSessions.release(session),
    getSessionUsage: async (session) => toUsage(await sessionClient.getSession(session)),
    inspect: (session) => sessionClient.inspect(session),
    getPastedAttachments: (session) => sessionClient.getPastedAttachments(session),
    notify: (session, notification, shouldWake) => sessionClient.notify(session, notification, shouldWake),
    hasNotification: (session, key) => sessionClient.hasNotification(session, key),
    warn: (text) => sessionClient.warn(text),
  };
}

/** The hooks around one model call and its tools, in the order in which the host calls them. */
function createStepHooks(
  plugin: Plugin,
  instanceConfig: HostInstanceConfig,
  childSessions: OpenCode1SessionRunner,
  parentSessions: OpenCode1ParentSessionTracker,
): Hooks {
  return {
    async "experimental.chat.messages.transform"(_, output) {
      const messages = output.messages as OpenCode1Message[];
      const session = messages[0]?.info.sessionID ?? "";
      await (childSessions.getRunningTurn(session)?.beforeModelCall(messages) ??
        parentSessions.beforeModelCall(session, messages));
    },
    async "experimental.chat.system.transform"({ sessionID = "", model }, { system }) {
      // The hook does not receive the agent's name, but the system text begins with the agent's prompt.
      const prompt = instanceConfig.config.agent?.[plugin.defaultAgent]?.prompt;
      const agentListPrompt = prompt && system[0]?.startsWith(`${prompt}\n`) && (await plugin.getAgentListPrompt());
      const childTurn = childSessions.getRunningTurn(sessionID);
      const extraSystemPrompt = !childTurn?.transcript.activeSummaryId && childTurn?.turn.system;
      if (agentListPrompt || extraSystemPrompt)
        system[0] = [system[0], agentListPrompt, extraSystemPrompt].filter(Boolean).join("\n\n");
      if (!childTurn || childTurn.transcript.activeSummaryId) return;
      system.splice(0, system.length, ...system.map((text) => childTurn.rewriteSystemPrompt(text)));
      if (model.cost.cache.read > 0) await childTurn.turn.awaitCache?.(system.join("\n"));
    },
    async "chat.params"(input, params) {
      const childTurn = childSessions.getRunningTurn(input.sessionID);
      if (!childTurn) return;
      const model = input.model as Model;
      childTurn.isPriced = instanceConfig.isPriced(model);
      childTurn.shareCacheKey(params.options);
      if (childTurn.transcript.activeSummaryId) return;
      const { temperature, maxTokens } = childTurn.turn;
      if (temperature !== undefined && instanceConfig.supportsTemperature(model)) params.temperature = temperature;
      // The host removes `maxOutputTokens` for providers that reject it, such as a ChatGPT login.
      if (maxTokens !== undefined && params.maxOutputTokens !== undefined)
        params.maxOutputTokens = Math.min(maxTokens, params.maxOutputTokens);
    },
    async "experimental.text.complete"({ sessionID, messageID }, output) {
      const compactionContext = parentSessions.getCompactionContext(sessionID, messageID);
      if (compactionContext) output.text += `\n\n${compactionContext}`;
    },
    "tool.execute.before": async ({ sessionID, callID, tool }, { args }) =>
      childSessions.getRunningTurn(sessionID)?.beforeToolCall(callID, tool, args),
    async "tool.execute.after"({ sessionID }) {
      if (!childSessions.has(sessionID)) await plugin.sessions.beforeNextModelCall(sessionID);
    },
    async "experimental.compaction.autocontinue"({ sessionID }, output) {
      // A child session that has answered would be told to continue, and its next message mistaken for the answer.
      if (childSessions.getRunningTurn(sessionID)?.transcript.isConcluded) output.enabled = false;
    },
  };
}
