// Reports the events of the user's sessions to the core, and shows the core's notes and warnings in those sessions.
import type { SessionPrompt } from "@opencode/plugin/promise/session";
import type { Plugin } from "../plugin";
import { DENY_RELOCATION_RULES, type OpenCode2Context, type OpenCode2Session, toOpenCode2Rules } from "./api";
import type { SessionEvent } from "./events";
import { OpenCode2HistoryTracker } from "./history";
import type { SyntheticMessageStore } from "./synthetic-messages";

/** Warnings are queued until the user sends a message. Beyond this count, the oldest are dropped. */
const MAX_PENDING_WARNINGS = 50;

/** These members are read at each use, because a reload replaces them. */
interface ProjectParts {
  readonly context: OpenCode2Context;
  readonly plugin: Plugin;
  readonly syntheticMessages: SyntheticMessageStore;
}

export class OpenCode2ParentSessionTracker {
  /**
   * The sessions with a running turn, each with the notes that are deferred until posting them causes no extra model
   * call.
   */
  private readonly pendingNotesByBusySession = new Map<string, string[]>();
  private readonly headlessSessions = new Set<string>();
  private readonly history: OpenCode2HistoryTracker;
  private readonly promptWaiters = new Map<string, () => void>();
  private readonly runningCommands = new Map<AbortController, string>();
  private pendingWarnings: string[] = [];
  private activeSession?: string;

  constructor(private readonly project: ProjectParts) {
    this.history = new OpenCode2HistoryTracker(project, (text) => this.warn(text));
  }

  isHeadless(session: string): boolean {
    return this.headlessSessions.has(session);
  }

  hasBusySession(): boolean {
    return this.pendingNotesByBusySession.size > 0;
  }

  async onUserMessage(input: SessionPrompt): Promise<void> {
    const { sessionID } = input;
    const { context, syntheticMessages, plugin } = this.project;
    // Editors that use ACP send prompts of the same form as `opencode run`.
    if (isFromHeadlessRun(input) && context.app.name !== "acp") this.headlessSessions.add(sessionID);
    else this.headlessSessions.delete(sessionID);
    this.promptWaiters.get(sessionID)?.();
    await this.activateSession(sessionID);
    this.markBusy(sessionID);
    const notification = await plugin.sessions.onUserMessage(sessionID);
    // The core calls `hasNotification` later, and resends a notification that was not stored.
    if (notification) await syntheticMessages.postNotification(sessionID, notification, false).catch(() => {});
  }

  async beforeNextModelCall(session: string): Promise<void> {
    await this.postNotes(session, this.pendingNotesByBusySession.get(session)?.splice(0));
    await this.project.plugin.sessions.beforeNextModelCall(session);
  }

  /**
   * `opencode run` exits when its session goes idle, so this waits for pending results. A message that arrives
   * meanwhile continues the same turn.
   */
  async beforeIdle(session: string): Promise<void> {
    if (!this.headlessSessions.has(session)) return;
    const { sessions } = this.project.plugin;
    const nextUserMessage = new Promise<boolean>((resolve) => this.promptWaiters.set(session, () => resolve(true)));
    if (await Promise.race([sessions.waitForNotification(session), nextUserMessage])) sessions.onBusy(session);
    this.promptWaiters.delete(session);
  }

  onEvent(session: string, event: SessionEvent): void {
    const { type, data } = event;
    const { sessions } = this.project.plugin;
    this.history.onEvent(session, event);
    if (type === "session.execution.started") {
      this.markBusy(session);
      sessions.onBusy(session);
    }
    if (type === "session.execution.interrupted" && data.reason === "user") {
      this.stopCommands(session);
      sessions.onInterrupted(session);
    }
    if (/^session\.execution\.(succeeded|failed|interrupted)$/.test(type)) this.onIdle(session);
  }

  onDeleted(session: string): void {
    this.stopCommands(session);
    this.pendingNotesByBusySession.delete(session);
    this.headlessSessions.delete(session);
    if (this.activeSession === session) this.activeSession = undefined;
  }

  /** No events arrive between one plugin instance and the next, so the end of a turn may have been missed. */
  recoverMissedIdleEvents(): void {
    for (const [sessionID, pendingNotes] of this.pendingNotesByBusySession) {
      this.project.context.session.wait({ sessionID }).then(
        () => this.pendingNotesByBusySession.get(sessionID) === pendingNotes && this.onIdle(sessionID),
        () => this.onDeleted(sessionID),
      );
    }
  }

  async runCommand<T>(session: string, execute: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const controller = new AbortController();
    this.runningCommands.set(controller, session);
    await this.activateSession(session);
    return execute(controller.signal).finally(() => this.runningCommands.delete(controller));
  }

  warn(text: string): void {
    if (this.activeSession) void this.showNote(this.activeSession, text);
    else this.pendingWarnings = [...new Set([...this.pendingWarnings, text])].slice(-MAX_PENDING_WARNINGS);
  }

  /**
   * Deferred during a turn: a message added to a running turn causes an extra model call, unless another call is
   * certain anyway.
   */
  async showNote(session: string, text: string): Promise<void> {
    const pendingNotes = this.pendingNotesByBusySession.get(session);
    if (pendingNotes) pendingNotes.push(text);
    else await this.postNotes(session, [text]);
  }

  private async activateSession(session: string): Promise<void> {
    const info = await this.project.context.session.get({ sessionID: session });
    if (info.parentID) return this.restrictHostChild(info);
    await this.history.beforeMessage(info);
    this.activeSession = session;
    for (const warning of this.pendingWarnings.splice(0)) await this.showNote(session, warning);
  }

  private async restrictHostChild({ id: sessionID, agent }: OpenCode2Session): Promise<void> {
    const rules = agent && (await this.project.plugin.getHostChildRules?.(sessionID, agent));
    if (!rules) return;
    const permissions = [...toOpenCode2Rules(rules), ...DENY_RELOCATION_RULES];
    await this.project.context.session.update({ sessionID, permissions });
  }

  private async postNotes(session: string, notes: string[] = []): Promise<void> {
    // A note is only a line in the transcript, and must not fail the user's message.
    for (const note of notes) await this.project.syntheticMessages.postNote(session, note).catch(() => {});
  }

  private markBusy(session: string): void {
    this.pendingNotesByBusySession.getOrInsert(session, []);
  }

  private onIdle(session: string): void {
    void this.postNotes(session, this.pendingNotesByBusySession.get(session));
    this.pendingNotesByBusySession.delete(session);
    this.headlessSessions.delete(session);
    this.promptWaiters.delete(session);
    this.project.plugin.sessions.onIdle(session);
  }

  private stopCommands(session: string): void {
    for (const [controller, commandSession] of this.runningCommands) if (commandSession === session) controller.abort();
  }
}

/**
 * The host does not report which client sent a message, and one server can serve `opencode run` and the TUI at once.
 * Only `opencode run` always sends `files` and never sends `agents`.
 */
function isFromHeadlessRun({ prompt: { files, agents }, metadata }: SessionPrompt): boolean {
  return files !== undefined && !files.some(({ mention }) => mention) && agents === undefined && !metadata;
}
