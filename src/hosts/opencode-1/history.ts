// Detects undo, redo and fork operations, for which the host emits no dedicated events.

import type { Event, Session } from "@opencode-ai/sdk/v2";
import { Mutex } from "async-mutex";
import { getErrorMessage } from "../../base/user-error";
import type { HistoryListener } from "../plugin";
import { getSessionApiPath, type OpenCode1Api, type OpenCode1Message } from "./api";

export class OpenCode1HistoryTracker {
  /** The first undone message of each session that has any. */
  private readonly firstUndoneMessageIds = new Map<string, string>();
  private readonly promptedSessions = new Set<string>();
  /** When the plugin received each message. A slash command starts its work before the host timestamps its message. */
  private readonly receiveTimestamps = new Map<string, number>();
  /**
   * Serializes calls to `listener`: reporting an undo requires an API request, and later events must not overtake it.
   */
  private readonly reportMutex = new Mutex();

  constructor(
    private readonly api: OpenCode1Api,
    private readonly listener: HistoryListener,
    private readonly warn: (text: string) => void,
  ) {}

  onEvent(session: string, event: Event): void {
    const firstUndoneId = this.firstUndoneMessageIds.get(session);
    if (event.type === "message.removed" && firstUndoneId) {
      this.firstUndoneMessageIds.delete(session);
      this.enqueueReport(() => this.listener.onUndoCommitted(session));
    }
    if (event.type !== "session.updated") return;
    const { revert } = event.properties.info;
    if (revert?.messageID === firstUndoneId) return;
    if (revert) {
      this.firstUndoneMessageIds.set(session, revert.messageID);
      this.enqueueReport(async () => {
        const since = await this.getMessageTimestamp(session, revert.messageID);
        await this.listener.onUndo(session, { since, files: revert.snapshot !== undefined });
      });
    } else {
      this.firstUndoneMessageIds.delete(session);
      this.enqueueReport(() => this.listener.onRedo(session));
    }
  }

  /** Must be awaited before the host stores a message. */
  async beforeMessage(session: string, message: string): Promise<void> {
    this.receiveTimestamps.set(message, Date.now());
    if (!this.promptedSessions.has(session)) this.enqueueReport(() => this.reportFork(session));
    this.promptedSessions.add(session);
    await this.reportMutex.waitForUnlock();
  }

  private enqueueReport(report: () => void | Promise<void>): void {
    this.reportMutex
      .runExclusive(report)
      .catch((error) =>
        this.warn(`Could not apply an undo, redo or fork to background jobs: ${getErrorMessage(error)}`),
      );
  }

  private async getMessageTimestamp(session: string, message: string): Promise<number> {
    const path = `${getSessionApiPath(session)}/message/${message}`;
    return this.receiveTimestamps.get(message) ?? (await this.api<OpenCode1Message>("GET", path)).info.time.created;
  }

  /** An unused fork is recognized as a session that was created after its last message. */
  private async reportFork(session: string): Promise<void> {
    const path = getSessionApiPath(session);
    const [lastMessage] = await this.api<OpenCode1Message[]>("GET", `${path}/message`, undefined, { limit: 1 });
    if (!lastMessage || lastMessage.info.time.created >= (await this.api<Session>("GET", path)).time.created) return;
    const parts = (await this.api<OpenCode1Message[]>("GET", `${path}/message`)).flatMap((message) => message.parts);
    const texts = parts.flatMap((part) => {
      if (part.type === "tool") return part.state.status === "completed" ? part.state.output : [];
      return part.type === "text" && part.ignored ? part.text : [];
    });
    const { created, completed = created }: { created: number; completed?: number } = lastMessage.info.time;
    this.listener.onFork(session, { transcript: texts.join("\n") }, completed);
  }
}
