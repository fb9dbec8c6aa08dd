// The host's hooks fire only in the instance for a session's own directory, so each hook looks up the session's owner.

import type { SessionContext, SessionRequestMessage } from "@opencode/plugin/promise/session";
import { CONFIRM_ACTION, type Plugin } from "../plugin";
import { getPasswordClearingVariables } from "../server-password";
import { omitSkillList } from "../tool-guidance";
import {
  cloneMessageWithContent,
  type DisposableRegistration,
  type OpenCode2Context,
  REMOVE_WORKTREE_TOOL,
} from "./api";
import { captureProbeEnvironment } from "./environment";
import { getChildSessions } from "./process-state";
import type { OpenCode2Project } from "./project";
import { applySamplingOptions } from "./sampling";
import { arrangeSharedPrefix, joinSystemPrompt } from "./shared-prefix";
import { applyChildShellEnvironment, applyChildShellSandbox } from "./shell-environment";
import { isUserOnlyNote } from "./synthetic-messages";

/**
 * Registers the plugin's session, tool, shell and permission hooks with the plugin instance `context`, and returns
 * their registrations.
 */
export function registerHooks(context: OpenCode2Context, project: OpenCode2Project): Promise<DisposableRegistration[]> {
  const { session, tool, permission, shell } = context;
  const { parentSessions } = project;
  const isChild = (id: string): boolean => getChildSessions().has(id);

  return Promise.all([
    session.hook("prompt", async (input) => {
      if (isChild(input.sessionID)) return project.waitUntilReady();
      await project.applyPendingReload();
      await parentSessions.onUserMessage(input);
    }),
    session.hook("context", async (request) => {
      const child = getChildSessions().get(request.sessionID);
      // Moving a session makes the host answer any message that a cancelled turn left unread, without supervision.
      if (child && !child.turn) await session.interrupt({ sessionID: request.sessionID });
      if (child?.turn) child.turn.isAtStepLimit = isAtStepLimit(request);
      await rewriteModelRequest(request, project);
      await applySamplingOptions(request, context, project);
      if (child?.turn && (await hasDiscountedCache(request, project)))
        await child.turn.turn.awaitCache?.(joinSystemPrompt(request));
      await child?.turn?.beforeModelCall();
    }),
    session.hook("compaction", async (request) => {
      const child = getChildSessions().get(request.sessionID);
      await rewriteModelRequest(request, project);
      await (child?.project ?? project).storeCompactionContext(request.sessionID);
      await child?.turn?.beforeModelCall();
    }),
    session.hook("generate", (request) => rewriteModelRequest(request, project)),
    session.hook("experimental.idle", ({ sessionID }) => parentSessions.beforeIdle(sessionID)),

    // Also fires for each call that a Code Mode script makes.
    tool.hook("execute.before", async (call) => {
      await project.waitUntilReady();
      await getChildSessions().get(call.sessionID)?.turn?.beforeToolCall(call.id, call.tool, call.input);
    }),
    tool.hook("execute.after", async ({ sessionID }) => {
      if (!isChild(sessionID)) await parentSessions.beforeNextModelCall(sessionID);
    }),

    shell.hook("create.before", (creation) => {
      applyChildShellEnvironment(creation);
      Object.assign(creation.env, getPasswordClearingVariables(process.env));
      captureProbeEnvironment(creation.command, creation.env);
      applyChildShellSandbox(creation, context.location.directory);
    }),

    // The host does not call this hook for a request that a rule denies.
    permission.hook("evaluate", (request) => {
      if (request.action.startsWith(CONFIRM_ACTION) && request.effect === "allow") request.effect = "ask";
    }),
  ]);
}

/** Deterministic: the same history always produces the same text, so that prompt caches stay valid. */
async function rewriteModelRequest(request: SessionContext, project: OpenCode2Project): Promise<void> {
  const { plugin } = project;
  const isDefaultAgent = request.agent === plugin.defaultAgent;
  const child = getChildSessions().get(request.sessionID);
  const systemAdditions = [isDefaultAgent && (await plugin.getAgentListPrompt()), child?.turn?.turn.system];
  for (const text of systemAdditions) if (text) request.system.push({ type: "text", text });
  request.messages = request.messages
    .filter((message) => !isUserOnlyNote(message))
    .map((message) => (isDefaultAgent ? addMentionInstructions(message, plugin) : message));
  if (child) delete request.tools[REMOVE_WORKTREE_TOOL];
  if (child && !request.tools.skill)
    request.system = request.system
      .map((part) => ({ ...part, text: omitSkillList(part.text) }))
      .filter(({ text }) => text);
  if (child?.turn) arrangeSharedPrefix(request, child.turn.turn, child.directory);
}

async function hasDiscountedCache({ model }: SessionContext, project: OpenCode2Project): Promise<boolean> {
  const modelInfo = await project.getModelInfo(model);
  return modelInfo?.cost.some(({ cache }) => cache.read > 0) ?? false;
}

/** The host stores an @-mention with the message, but does not pass it to the model. */
function addMentionInstructions(message: SessionRequestMessage, plugin: Plugin): SessionRequestMessage {
  const mentionedAgents = message.metadata?.agents as { name: string }[] | undefined;
  if (!mentionedAgents?.length) return message;
  const names = new Set(mentionedAgents.map(({ name }) => name));
  const instructions = [...names].map((name) => ({ type: "text", text: `\n\n${plugin.getMentionInstruction(name)}` }));
  return cloneMessageWithContent(message, [...message.content, ...instructions]);
}

/** The host marks the request at the step limit only by appending an assistant message with this text. */
function isAtStepLimit({ messages }: SessionContext): boolean {
  const lastMessage = messages.at(-1);
  return (
    lastMessage?.role === "assistant" &&
    lastMessage.content.some((part) => part.type === "text" && part.text.includes("MAXIMUM STEPS"))
  );
}
