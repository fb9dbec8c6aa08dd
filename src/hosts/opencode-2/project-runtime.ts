// The open core for one directory. It outlives plugin reloads, so that no task is lost or delivered twice.
import { Mutex } from "async-mutex";
import type { AppDirectories } from "../../config/directories";
import type { Plugin, PluginFactory } from "../plugin";
import type { OpenCode2Context, OpenCode2ModelInfo } from "./api";
import { getEventSessionId, type SessionEvent, subscribeToSessionEvents } from "./events";
import { OpenCode2Host } from "./host";
import { OpenCode2ParentSessionTracker } from "./parent-session-tracker";
import { getChildSessions, getOpenProjects, getPluginInstances } from "./process-state";
import type { OpenCode2Project, PluginRegistration } from "./project";
import { registerPluginInstance } from "./registration";
import { SyntheticMessageStore } from "./synthetic-messages";

const EXIT_SIGNALS = ["SIGTERM", "SIGINT"] as const;

export class OpenCode2ProjectRuntime implements OpenCode2Project {
  readonly directory: string;
  readonly host: OpenCode2Host = new OpenCode2Host(this);
  readonly syntheticMessages = new SyntheticMessageStore(() => this.context);
  readonly parentSessions: OpenCode2ParentSessionTracker = new OpenCode2ParentSessionTracker(this);
  /** Set by `bind`, before anything is registered that could read it. */
  plugin!: Plugin;
  registration?: PluginRegistration;
  /** Number of tool calls and commands in progress. */
  private activeCallCount = 0;
  /** Set while a reload is deferred until the core has no work. */
  private pendingPluginFactory?: PluginFactory;
  private readonly reopenMutex = new Mutex();
  private closePromise?: Promise<void>;
  private subscriptionController?: AbortController;
  private models?: Promise<OpenCode2ModelInfo[]>;
  private readonly onExit = (): void => void this.close();

  constructor(
    public context: OpenCode2Context,
    readonly directories: AppDirectories,
  ) {
    this.directory = context.location.directory;
    // The host's cleanup call is the same on exit as on reload, so exit is detected by signal. Only signals that the
    // host already handles get a listener, so that the others stay fatal.
    for (const signal of EXIT_SIGNALS)
      if (process.listenerCount(signal) > 0) process.prependOnceListener(signal, this.onExit);
  }

  async bind(context: OpenCode2Context, openPlugin: PluginFactory): Promise<void> {
    this.context = context;
    this.pendingPluginFactory = openPlugin;
    this.models = undefined;
    await this.reopenIfIdle();
    this.subscriptionController?.abort();
    this.subscriptionController = new AbortController();
    // Events supply only progress: a turn is awaited directly, and ends without them.
    this.dispatchEvents(context, this.subscriptionController.signal).catch(() => {});
    this.registration = await registerPluginInstance(context, this);
    this.parentSessions.recoverMissedIdleEvents();
  }

  async unbind(context: OpenCode2Context): Promise<void> {
    if (this.closePromise) return this.closePromise;
    if (context !== this.context) return;
    if (!this.hasPendingWork() && !this.parentSessions.hasBusySession()) return this.close();
    // The host also unloads a directory that appears idle because all of its work is in worktrees. This request loads
    // it again.
    const [otherInstance] = getPluginInstances().values();
    otherInstance?.agent.list({ location: { directory: this.directory } }).catch(() => {});
  }

  async waitUntilReady(): Promise<void> {
    await this.registration?.finalize();
  }

  async applyPendingReload(): Promise<void> {
    if (await this.reopenIfIdle()) await this.registration?.reload();
    await this.waitUntilReady();
  }

  async trackCall<T>(call: () => Promise<T>): Promise<T> {
    await this.reopenMutex.waitForUnlock();
    this.activeCallCount++;
    return call().finally(() => this.activeCallCount--);
  }

  async getModelInfo({ providerID, id }: { providerID: string; id: string }): Promise<OpenCode2ModelInfo | undefined> {
    this.models ??= this.context.model.list().then(({ data }) => [...data]);
    return (await this.models).find((model) => model.providerID === providerID && model.id === id);
  }

  clearModelCache(): void {
    this.models = undefined;
  }

  /**
   * Uses an instruction entry, which is added to the history when it changes and becomes part of the system prompt at a
   * compaction. Unlike a message, it applies to the very next request and starts no turn.
   */
  async storeCompactionContext(sessionID: string): Promise<void> {
    const value = this.plugin.sessions.getCompactionContext(sessionID);
    const { entry } = this.context.session.instructions;
    if (value) await entry.put({ sessionID, key: "background-work", value }).catch(() => {});
  }

  close(): Promise<void> {
    if (getOpenProjects().get(this.directory) === this) getOpenProjects().delete(this.directory);
    for (const signal of EXIT_SIGNALS) process.off(signal, this.onExit);
    this.subscriptionController?.abort();
    this.closePromise ??= this.plugin?.close();
    return this.closePromise;
  }

  private hasPendingWork(): boolean {
    return this.activeCallCount > 0 || this.plugin?.hasPendingWork() === true;
  }

  private reopenIfIdle(): Promise<boolean> {
    return this.reopenMutex.runExclusive(async () => {
      const openPlugin = this.pendingPluginFactory;
      if (!openPlugin || this.hasPendingWork()) return false;
      this.pendingPluginFactory = undefined;
      // The previous core stays in use if the new one fails to open.
      const previousPlugin: Plugin | undefined = this.plugin;
      this.plugin = await openPlugin(this.host, this.directories);
      // The service outlives its windows, so restarting a window would not load a new file's command. A reload fails
      // only for an unloaded instance, and the next instance reads the list again.
      this.plugin.watchCommands?.(() => void this.context.command.reload().catch(() => {}));
      await previousPlugin?.close();
      return true;
    });
  }

  private async dispatchEvents(context: OpenCode2Context, signal: AbortSignal): Promise<void> {
    for await (const event of subscribeToSessionEvents(context, signal)) if (!signal.aborted) this.onEvent(event);
  }

  private onEvent(event: SessionEvent): void {
    const session = getEventSessionId(event);
    const child = getChildSessions().get(session);
    if (child && child.project !== this) return;
    if (event.type === "session.deleted") {
      this.parentSessions.onDeleted(session);
      this.plugin.sessions.onDeleted(session);
      // A deleted session's receipts are never read again, so a failure is harmless.
      this.syntheticMessages.deleteReceipts(session).catch(() => {});
    } else if (child) child.turn?.onEvent(event);
    else this.parentSessions.onEvent(session, event);
    // A summary can be written long before it is used, and work may have started in between.
    if (event.type === "session.compaction.started") void this.storeCompactionContext(session);
  }
}
