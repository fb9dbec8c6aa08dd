// Reads the user's sessions and stores notifications in them.
import type { Event, Part, Session, TextPart, TextPartInput } from "@opencode-ai/sdk/v2";
import type { Attachment, SessionInfo, SessionNotification } from "../host";
import {
  fromOpenCode1Rules,
  getSessionApiPath,
  getSessionModel,
  ignoreError,
  type OpenCode1Api,
  type OpenCode1Message,
  type PromptBody,
  toPromptAgentFields,
} from "./api";
import { getHeadlessMismatchWarning, IS_HEADLESS, isHeadless } from "./headless";
import type { HostInstanceConfig } from "./instance-config";

/**
 * Metadata for a part whose message needs no answer: a command's note or report, or the marker that keeps a headless run
 * open.
 */
export const NO_ANSWER_METADATA = { opunUnanswered: true };

/** A notification that must start a turn. */
interface WakeRequest {
  session: string;
  onStored(): void;
  state: "sent" | "stored" | "read";
}

export class OpenCode1SessionClient {
  private readonly wakeRequests = new Map<string, WakeRequest>();
  /** Sessions that are paused just before a model call, each with the last user message of that call. */
  readonly waitingSessions = new Map<string, OpenCode1Message>();

  constructor(
    private readonly api: OpenCode1Api,
    private readonly setup: HostInstanceConfig,
  ) {}

  async inspect(id: string): Promise<SessionInfo> {
    const session = await this.getSession(id);
    const parent = session.parentID;
    return {
      parent,
      ...(await this.getAgentAndModel(session)),
      rules: fromOpenCode1Rules(session.permission),
      attended: parent ? (await this.inspect(parent)).attended : !isHeadless(session),
      // The creator of a child session treats its first answer as final.
      background: !parent,
    };
  }

  async getPastedAttachments(session: string): Promise<Attachment[]> {
    const filePartsByMessage = (await this.getMessages(session))
      .filter(({ info }) => info.role === "user")
      .map(({ parts }) => parts.filter((part) => part.type === "file"));
    const files = filePartsByMessage.findLast((parts) => parts.length > 0) ?? [];
    return files.map(({ filename, url, mime }) => ({ name: filename ?? "attachment", url, mime }));
  }

  async hasNotification(session: string, key: string): Promise<boolean> {
    return (await this.getMessages(session)).some(({ parts }) =>
      parts.some((part) => getNotificationKey(part) === key),
    );
  }

  async notify(id: string, notification: SessionNotification, shouldWake: boolean): Promise<void> {
    const waitingMessage = this.waitingSessions.get(id);
    if (waitingMessage) return this.appendPart(waitingMessage, toNotificationPart(notification));
    const session = await this.getSession(id);
    // Any new message makes the host delete the undone messages permanently.
    if (session.revert) throw new Error("the session has undone messages, so they will come with the next one.");
    const parts: TextPartInput[] = [
      ...(notification.text ? [toNotificationPart(notification)] : []),
      { type: "text", text: notification.report ?? notification.label, ignored: true },
    ];
    if (!shouldWake) return void (await this.sendPrompt(session, { parts, noReply: true }));
    await new Promise<void>((onStored, reject) => {
      this.wakeSession(session, notification.key, parts, { session: id, onStored, state: "sent" }).then(
        onStored,
        reject,
      );
    });
  }

  onEvent(event: Event): void {
    if (event.type === "session.created") {
      const warning = getHeadlessMismatchWarning(event.properties.info);
      // If the process is `opencode run` after all, there is no TUI to show a toast.
      if (warning) process.stderr.write(`${warning}\n`);
    } else if (event.type === "message.part.updated") {
      const wakeRequest = this.wakeRequests.get(getNotificationKey(event.properties.part) ?? "");
      if (wakeRequest?.state !== "sent") return;
      wakeRequest.state = "stored";
      wakeRequest.onStored();
    } else if (event.type === "session.status" && event.properties.status.type === "busy") {
      for (const wakeRequest of this.wakeRequests.values())
        if (wakeRequest.session === event.properties.sessionID && wakeRequest.state === "stored")
          wakeRequest.state = "read";
    }
  }

  /** Shows `text` to the user without sending it to the model. Not awaited: a host that is starting would deadlock. */
  warn(text: string): void {
    if (IS_HEADLESS) process.stderr.write(`${text}\n`);
    else this.showToast(text, "warning");
    this.api("POST", "/log", { service: "opun", level: "warn", message: text }).catch(ignoreError);
  }

  showToast(message: string, variant: "info" | "warning"): void {
    this.api("POST", "/tui/show-toast", { message, variant, duration: 10_000 }).catch(ignoreError);
  }

  getSession(id: string): Promise<Session> {
    return this.api("GET", getSessionApiPath(id));
  }

  async sendPrompt(session: Session, body: PromptBody): Promise<OpenCode1Message> {
    const { agent, model } = await this.getAgentAndModel(session);
    return this.api("POST", `${getSessionApiPath(session.id)}/message`, {
      ...toPromptAgentFields(agent, model),
      ...body,
    });
  }

  async appendPart(message: OpenCode1Message, partInput: TextPartInput): Promise<void> {
    const part = createTrailingPart(message, partInput);
    await this.api("PATCH", `${getSessionApiPath(part.sessionID)}/message/${part.messageID}/part/${part.id}`, part);
    message.parts.push(part);
  }

  private async wakeSession(
    session: Session,
    key: string,
    parts: TextPartInput[],
    wakeRequest: WakeRequest,
  ): Promise<void> {
    this.wakeRequests.set(key, wakeRequest);
    await this.sendPrompt(session, { parts }).finally(() => this.wakeRequests.delete(key));
    // A failing turn reports idle before it has ended, and a prompt that arrives in that interval is never answered.
    if (wakeRequest.state === "stored") await this.sendPrompt(session, { parts: [] });
  }

  private async getAgentAndModel(session: Session): Promise<Pick<SessionInfo, "agent" | "model">> {
    const agent = session.agent ?? this.setup.config.default_agent ?? "build";
    const model = getSessionModel(session);
    return { agent, model: model && ((await this.setup.getFallbackModel(agent, model)) ?? model) };
  }

  private getMessages(session: string): Promise<OpenCode1Message[]> {
    return this.api("GET", `${getSessionApiPath(session)}/message`);
  }
}

/** Converts a notification to a synthetic text part, with the notification's key in its metadata. */
export function toNotificationPart({ key, text, needsNoAnswer }: SessionNotification): TextPartInput {
  return {
    type: "text",
    text,
    synthetic: true,
    metadata: { opunNotice: key, ...(needsNoAnswer && NO_ANSWER_METADATA) },
  };
}

/** Returns `part` with the IDs that make it the last part of the given message. The host orders parts by ID. */
export function createTrailingPart({ info, parts }: OpenCode1Message, part: TextPartInput): TextPart {
  const lastPartId = parts
    .map(({ id }) => id)
    .sort()
    .at(-1);
  return { ...part, id: `${lastPartId}n`, messageID: info.id, sessionID: info.sessionID };
}

function getNotificationKey(part: Part): string | undefined {
  return part.type === "text" ? (part.metadata?.opunNotice as string | undefined) : undefined;
}
