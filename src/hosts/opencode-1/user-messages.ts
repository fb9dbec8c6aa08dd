// Processes a user's message before the host stores it: slash commands, @-mentions and pending notifications.
import type { Event, Part, TextPart, TextPartInput, UserMessage } from "@opencode-ai/sdk/v2";
import { getErrorMessage } from "../../base/user-error";
import type { Plugin, SlashCommandResult } from "../plugin";
import { getSessionApiPath, type OpenCode1Api, toOpenCode1Rules } from "./api";
import type { HostInstanceConfig } from "./instance-config";
import type { OpenCode1ParentSessionTracker } from "./parent-session-tracker";
import { COMMAND_TEMPLATE } from "./registration";
import {
  createTrailingPart,
  NO_ANSWER_METADATA,
  type OpenCode1SessionClient,
  toNotificationPart,
} from "./session-client";

/** The host asks a model to generate a title for a session whose title matches this. */
const DEFAULT_TITLE_PATTERN = /^New session - \d{4}-/;

export class UserMessageProcessor {
  /** Maps each running command's controller to its session ID. */
  private readonly runningCommands = new Map<AbortController, string>();

  constructor(
    private readonly api: OpenCode1Api,
    private readonly instanceConfig: HostInstanceConfig,
    private readonly plugin: Plugin,
    private readonly sessionClient: OpenCode1SessionClient,
    private readonly parentSessions: OpenCode1ParentSessionTracker,
  ) {}

  /**
   * Only marks the plugin's commands. They run in `processMessage`, when the session has the agent and model that the
   * user chose.
   */
  markCommand(command: string, text: string, parts: Part[]): void {
    const [firstPart] = parts;
    if (this.instanceConfig.config.command?.[command]?.template !== COMMAND_TEMPLATE || firstPart?.type !== "text")
      return;
    Object.assign(firstPart, { text, metadata: { opunCommand: command } });
  }

  async processMessage(message: UserMessage, parts: Part[]): Promise<void> {
    await this.applyFallbackModel(message);
    if (parts.length > 0) await this.restrictHostChild(message);
    const appendPart = (part: TextPartInput): unknown => parts.push(createTrailingPart({ info: message, parts }, part));
    const [firstPart] = parts;
    if (firstPart?.type === "text" && firstPart.metadata?.opunCommand) {
      const { opunCommand: name } = firstPart.metadata;
      const result = await this.executeCommand(name as string, firstPart.text, message);
      firstPart.metadata = undefined;
      // Messages may have been stored while the command ran.
      message.time.created = Date.now();
      if ("note" in result) {
        parts.length = 1;
        if (result.context) appendPart({ type: "text", text: result.context, synthetic: true });
        return this.showNote(message, firstPart, `/${name}`, result.note);
      }
      firstPart.text = result.prompt;
    }
    if (parts.every((part) => part.type === "text" && (part.synthetic || part.ignored))) return;
    if (message.agent === this.plugin.defaultAgent) this.rewriteMentions(parts);
    const notification = await this.plugin.sessions.onUserMessage(message.sessionID);
    if (notification?.report) appendPart({ type: "text", text: notification.report, ignored: true });
    if (notification) appendPart(toNotificationPart(notification));
  }

  /** Must be called before `parentSessions.onEvent`. Aborting an idle session is visible only as another idle event. */
  onEvent(session: string, event: Event): void {
    if (
      event.type !== "session.status" ||
      event.properties.status.type !== "idle" ||
      this.parentSessions.isBusy(session)
    )
      return;
    for (const [controller, commandSession] of this.runningCommands) if (commandSession === session) controller.abort();
  }

  private async executeCommand(
    name: string,
    text: string,
    { sessionID: session, agent }: UserMessage,
  ): Promise<SlashCommandResult> {
    const command = this.plugin.commands.find((definition) => definition.name === name);
    const controller = new AbortController();
    this.runningCommands.set(controller, session);
    try {
      return (await command?.execute(text, { session, agent, signal: controller.signal })) ?? { prompt: text };
    } catch (error) {
      return { note: getErrorMessage(error) };
    } finally {
      this.runningCommands.delete(controller);
    }
  }

  /**
   * The host cannot skip the turn that follows a command, so `parentSessions` aborts that turn before the model is
   * called.
   */
  private async showNote(message: UserMessage, part: TextPart, title: string, note: string): Promise<void> {
    const path = getSessionApiPath(message.sessionID);
    const now = Date.now();
    // `opencode run` prints only text parts that have an end time.
    Object.assign(part, { text: note, ignored: true, metadata: NO_ANSWER_METADATA, time: { start: now, end: now } });
    if (DEFAULT_TITLE_PATTERN.test((await this.sessionClient.getSession(message.sessionID)).title))
      await this.api("PATCH", path, { title });
  }

  /**
   * After each mention the host inserts an instruction to call its own task tool, which the plugin's agent does not
   * have.
   */
  private rewriteMentions(parts: Part[]): void {
    parts.forEach((part, index) => {
      const nextPart = parts[index + 1];
      if (part.type === "agent" && nextPart?.type === "text" && nextPart.synthetic)
        nextPart.text = this.plugin.getMentionInstruction(part.name);
    });
  }

  private async restrictHostChild({ sessionID, agent }: UserMessage): Promise<void> {
    if (!(await this.sessionClient.getSession(sessionID)).parentID) return;
    const rules = await this.plugin.getHostChildRules?.(sessionID, agent);
    if (rules) await this.api("PATCH", getSessionApiPath(sessionID), { permission: toOpenCode1Rules(rules) });
  }

  private async applyFallbackModel(message: UserMessage): Promise<void> {
    const { providerID, modelID } = message.model;
    const model = await this.instanceConfig.getFallbackModel(message.agent, { provider: providerID, id: modelID });
    if (!model) return;
    message.model = { providerID: model.provider, modelID: model.id };
    this.sessionClient.warn(
      `No connected provider has ${providerID}/${modelID}, so ${message.agent} uses ${model.provider}/${model.id}.`,
    );
  }
}
