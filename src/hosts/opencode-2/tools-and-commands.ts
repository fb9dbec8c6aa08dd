// Adapts the core's tools and slash commands to the API of OpenCode 2.x.
import { randomUUID } from "node:crypto";
import type { CommandEditor } from "@opencode/plugin/promise/command";
import type { ToolEditor } from "@opencode/plugin/promise/tool";
import { stripControlCharacters } from "../../base/text";
import type { PromptReply } from "../host";
import { type CallContext, CONFIRM_ACTION } from "../plugin";
import { type OpenCode2Context, toOpenCode2Action } from "./api";
import { getChildSessions, getPluginInstances } from "./process-state";
import type { OpenCode2Project } from "./project";

/**
 * Adds the plugin's tools to `editor`, and wraps the host's `question` tool so that the plugin can answer a child
 * session's questions.
 */
export function registerTools(editor: ToolEditor, context: OpenCode2Context, project: OpenCode2Project): void {
  for (const { name, description, input } of project.plugin.tools) {
    editor.add({
      name,
      description,
      input: toNonValidatingSchema(input),
      // Otherwise the model could call the tool only from a Code Mode script.
      options: { codemode: false },
      execute(args, { sessionID, agent, signal }) {
        const owningProject = getChildSessions().get(sessionID)?.project ?? project;
        return owningProject.trackCall(async () => {
          const call = createCallContext(context, owningProject, sessionID, agent, signal);
          const { title, text } = await requireDefinition(owningProject.plugin.tools, name).execute(args, call);
          return { content: text, metadata: { title } };
        });
      },
    });
  }
  makeQuestionsAnswerable(editor);
}

/**
 * Given a plain JSON Schema, the host would reject the alternative argument forms that a tool accepts, and drop keys
 * that the schema omits.
 */
function toNonValidatingSchema(schema: Record<string, unknown>): Record<string, unknown> {
  const jsonSchema = { input: () => schema, output: () => schema };
  return { "~standard": { version: 1, vendor: "opun", validate: (value: unknown) => ({ value }), jsonSchema } };
}

/**
 * Adds the plugin's slash commands to `editor`. A command's result is shown as a note or sent to the model as a prompt.
 */
export function registerCommands(editor: CommandEditor, context: OpenCode2Context, project: OpenCode2Project): void {
  for (const { name, description } of project.plugin.commands) {
    editor.add({
      name,
      description,
      async execute({ sessionID, prompt, delivery }) {
        await project.applyPendingReload();
        const { agent } = await project.host.inspect(sessionID);
        const result = await project.parentSessions.runCommand(sessionID, (signal) =>
          project.trackCall(() =>
            requireDefinition(project.plugin.commands, name).execute(
              prompt.text,
              createCallContext(context, project, sessionID, agent, signal),
            ),
          ),
        );
        if ("note" in result && result.context) {
          const notification = { key: randomUUID(), text: result.context, label: "", report: result.note };
          return project.host.notify(sessionID, notification, false);
        }
        if ("note" in result) return project.parentSessions.showNote(sessionID, result.note);
        const files = prompt.files?.map(({ mention, ...file }) => file);
        const agents = (prompt.agents ?? []).map((mentionedAgent) => ({ name: mentionedAgent.name }));
        await project.context.session.prompt({ ...prompt, sessionID, text: result.prompt, files, agents, delivery });
      },
    });
  }
}

function requireDefinition<T extends { name: string }>(definitions: T[], name: string): T {
  const match = definitions.find((definition) => definition.name === name);
  if (!match) throw new Error(`The tool or command ${name} no longer exists.`);
  return match;
}

function createCallContext(
  context: OpenCode2Context,
  project: OpenCode2Project,
  sessionID: string,
  agent: string,
  signal: AbortSignal,
): CallContext {
  return {
    session: sessionID,
    agent,
    signal,
    async ask({ action, resources, detail }, dismissSignal) {
      const isConfirmation = action === CONFIRM_ACTION;
      // For an unknown action, the TUI shows only the action's name.
      const displayAction = isConfirmation ? `${action} ${stripControlCharacters(detail)}` : toOpenCode2Action(action);
      // A plugin instance that was replaced by a reload rejects every request, so use the newest instance.
      const { permission } = getPluginInstances().get(context.location.directory) ?? context;
      const metadata = { opun: randomUUID() };
      const sendReply = (decision: "once" | "reject"): void =>
        void replyToPendingRequest(permission, sessionID, metadata.opun, decision).catch(() => {});
      const withdrawRequest = (): void => sendReply("reject");
      // A rejection would also reject the session's other requests. This approval only removes the prompt.
      const dismissPrompt = (): void => sendReply("once");
      const isStillNeeded = (): boolean => !signal.aborted && !dismissSignal?.aborted;
      signal.addEventListener("abort", withdrawRequest);
      dismissSignal?.addEventListener("abort", dismissPrompt);
      try {
        // `opencode run --auto` would approve the confirmation without the user.
        if (isConfirmation && !(await project.host.inspect(sessionID)).attended) return false;
        if (isStillNeeded()) await permission.assert({ sessionID, agent, action: displayAction, resources, metadata });
        return isStillNeeded();
      } catch {
        return false;
      } finally {
        signal.removeEventListener("abort", withdrawRequest);
        dismissSignal?.removeEventListener("abort", dismissPrompt);
      }
    },
  };
}

/** The host leaves a plugin's prompt on screen after an interrupt, or after the request was answered elsewhere. */
async function replyToPendingRequest(
  permission: OpenCode2Context["permission"],
  sessionID: string,
  key: string,
  decision: "once" | "reject",
): Promise<void> {
  const request = (await permission.list({ sessionID })).find(
    (pendingRequest) => pendingRequest.metadata?.opun === key,
  );
  if (request) await permission.reply({ sessionID, requestID: request.id, decision });
}

/**
 * Plugins cannot fill in the host's forms, so in a child session the host's `question` tool is raced against a reply
 * from the plugin.
 */
function makeQuestionsAnswerable(editor: ToolEditor): void {
  editor.update("question", (tool) => {
    const askUser = tool.execute;
    tool.execute = async (input, call) => {
      const questions = getChildSessions().get(call.sessionID)?.turn?.questionResolvers;
      if (!questions) return askUser(input, call);
      const withdrawController = new AbortController();
      const pluginAnswer = new Promise<PromptReply>((resolve) => questions.set(call.id, resolve)).then(
        ({ allow, text = "" }) => {
          if (!allow) throw new Error(text);
          return {
            output: { answers: [[text]] },
            content: `The user answered: ${text}`,
            metadata: { answers: [[text]] },
          };
        },
      );
      const userAnswer = askUser(input, { ...call, signal: AbortSignal.any([call.signal, withdrawController.signal]) });
      return Promise.race([userAnswer, pluginAnswer]).finally(() => {
        questions.delete(call.id);
        withdrawController.abort();
      });
    };
  });
}
