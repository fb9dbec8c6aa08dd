// Tracks sessions other than the plugin's child sessions, and reports their events to the `SessionListener`.
import type { Config, Event } from "@opencode-ai/sdk/v2";
import type { HistoryListener, SessionListener } from "../plugin";
import { getSessionApiPath, ignoreError, type OpenCode1Api, type OpenCode1Message } from "./api";
import { IS_HEADLESS, isHeadless } from "./headless";
import { NO_ANSWER_METADATA, type OpenCode1SessionClient } from "./session-client";
import { TurnTranscript } from "./transcript";

interface RunningTurn {
  transcript: TurnTranscript;
  /** The model had already ended its turn when the current step began. */
  wasConcluded: boolean;
  /** ID of the last message that was sent to the model in this turn. */
  lastSentMessageId?: string;
  /** ID of the assistant message of a step that the host has begun, until the model is called. */
  startingMessageId?: string;
  /** The plugin, not the user, aborted the turn. */
  isAbortedByPlugin?: boolean;
}

export class OpenCode1ParentSessionTracker {
  private readonly turns = new Map<string, RunningTurn>();
  /** Sessions whose turn failed or was aborted during a model call. The host emits two idle events for those. */
  private readonly sessionsAwaitingSecondIdle = new Set<string>();
  private endsOnRejection = false;

  constructor(
    private readonly api: OpenCode1Api,
    private readonly sessionClient: OpenCode1SessionClient,
    private readonly listener: SessionListener,
    private readonly history?: HistoryListener,
  ) {}

  /**
   * `opencode run` rejects every permission request and then exits, even with results pending. This disables that exit,
   * so that the plugin ends such a turn instead.
   */
  takeOverRejections(config: Config): void {
    if (!IS_HEADLESS || config.experimental?.continue_loop_on_deny) return;
    config.experimental = { ...config.experimental, continue_loop_on_deny: true };
    this.endsOnRejection = true;
  }

  isBusy(session: string): boolean {
    return this.turns.has(session);
  }

  onEvent(session: string, event: Event): void {
    const turn = this.turns.get(session);
    if (event.type === "message.updated" && turn) {
      const { info } = event.properties;
      if (info.role === "assistant" && !info.summary && !info.finish && !info.time.completed) {
        turn.wasConcluded = turn.transcript.isConcluded || (this.endsOnRejection && turn.transcript.isRejected);
        turn.startingMessageId = info.id;
      }
    }
    turn?.transcript.onEvent(event);
    if (event.type === "session.deleted") this.turns.delete(session);
    if (event.type !== "session.status") return;
    if (event.properties.status.type !== "idle") {
      if (!turn) this.turns.set(session, { transcript: new TurnTranscript(), wasConcluded: false });
      this.sessionsAwaitingSecondIdle.delete(session);
      this.listener.onBusy(session);
      return;
    }
    // Aborting an idle session is visible only as another idle event. Such an abort stops the host's own subagents.
    if (!turn && !this.sessionsAwaitingSecondIdle.delete(session)) this.history?.onIdleAbort(session);
    if (turn?.transcript.isInModelCall) this.sessionsAwaitingSecondIdle.add(session);
    this.turns.delete(session);
    this.sessionClient.waitingSessions.delete(session);
    if (turn && !turn.isAbortedByPlugin && turn.transcript.isInterrupted) this.listener.onInterrupted(session);
    this.listener.onIdle(session);
  }

  /**
   * Returns the text to append to `message` if it is a compaction summary, the only content certain to stay in context.
   */
  getCompactionContext(session: string, message: string): string | undefined {
    return this.turns.get(session)?.transcript.activeSummaryId === message
      ? this.listener.getCompactionContext(session)
      : undefined;
  }

  /**
   * The host awaits this hook before each model call. It has no hook for the end of a turn, where `opencode run` exits,
   * but it always runs another step for an unanswered message. So while a result is pending, each step adds such a
   * message.
   */
  async beforeModelCall(session: string, messages: OpenCode1Message[]): Promise<void> {
    const turn = this.turns.get(session);
    const stepMessageId = turn?.startingMessageId;
    if (!turn || !stepMessageId) return;
    turn.startingMessageId = undefined;
    const unreadMessages = messages
      .slice(messages.findLastIndex(({ info }) => info.id === turn.lastSentMessageId) + 1)
      .filter((message) => message.info.role === "user" && !isReportOnly(message));
    const lastUnreadMessage = unreadMessages.at(-1);
    const hasNothingToAnswer = turn.lastSentMessageId
      ? turn.wasConcluded && unreadMessages.every(needsNoAnswer)
      : lastUnreadMessage && needsNoAnswer(lastUnreadMessage);
    if (hasNothingToAnswer) {
      const shouldContinue = lastUnreadMessage
        ? await this.waitForNotification(session, lastUnreadMessage)
        : this.listener.hasPendingResult(session);
      if (!shouldContinue) return this.abortTurn(session, turn, stepMessageId);
    }
    await this.fillEmptySummary(session, messages);
    turn.lastSentMessageId = messages.at(-1)?.info.id;
    if (!this.listener.hasPendingResult(session)) return;
    const info = await this.sessionClient.getSession(session);
    if (!isHeadless(info)) return;
    const keepAlivePart = {
      type: "text",
      text: "",
      synthetic: true,
      ignored: true,
      metadata: NO_ANSWER_METADATA,
    } as const;
    await this.sessionClient.sendPrompt(info, { parts: [keepAlivePart], noReply: true });
  }

  /**
   * A summary without text never triggers `getCompactionContext`, so the context is added before the model first reads
   * that summary.
   */
  private async fillEmptySummary(session: string, messages: OpenCode1Message[]): Promise<void> {
    const summary = messages.findLast(({ info }) => info.role === "assistant" && info.summary);
    if (!summary || summary.parts.some((part) => part.type === "text")) return;
    const isRead = messages.some(({ info }) => info.role === "assistant" && info.id > summary.info.id);
    const text = isRead ? undefined : this.listener.getCompactionContext(session);
    if (text) await this.sessionClient.appendPart(summary, { type: "text", text, synthetic: true }).catch(ignoreError);
  }

  private async waitForNotification(session: string, message: OpenCode1Message): Promise<boolean> {
    if (!isHeadless(await this.sessionClient.getSession(session))) return false;
    const { waitingSessions } = this.sessionClient;
    waitingSessions.set(session, message);
    const isWoken = await this.listener.waitForNotification(session);
    waitingSessions.delete(session);
    return isWoken;
  }

  /**
   * An abort at this point reports no error. It leaves the step's empty message, which is deleted so that it does not
   * appear as interrupted.
   */
  private async abortTurn(session: string, turn: RunningTurn, stepMessageId: string): Promise<void> {
    if (this.turns.get(session) !== turn) return;
    turn.isAbortedByPlugin = true;
    await this.api("POST", `${getSessionApiPath(session)}/abort`);
    await this.api("DELETE", `${getSessionApiPath(session)}/message/${stepMessageId}`).catch(ignoreError);
  }
}

function needsNoAnswer({ parts }: OpenCode1Message): boolean {
  const texts = parts.filter((part) => part.type === "text");
  return texts.some((part) => part.metadata?.opunUnanswered) && !texts.some((part) => part.metadata?.opunNotice);
}

/** Such a message neither asks for an answer nor withdraws the request of the message before it. */
function isReportOnly({ parts }: OpenCode1Message): boolean {
  return parts.some((part) => part.type === "text" && part.metadata?.opunNotice && part.metadata.opunUnanswered);
}
