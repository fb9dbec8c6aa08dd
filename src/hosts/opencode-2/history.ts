// Reports undo, redo and fork operations to the core.
import { Mutex } from "async-mutex";
import type { Plugin } from "../plugin";
import { getHostErrorMessage, type OpenCode2Context, type OpenCode2Session } from "./api";
import type { SessionEvent } from "./events";

export class OpenCode2HistoryTracker {
  private readonly knownForks = new Set<string>();
  /** Serializes the reports: reporting an undo requires an API request, and later events must not overtake it. */
  private readonly reportMutex = new Mutex();

  constructor(
    private readonly project: { readonly context: OpenCode2Context; readonly plugin: Plugin },
    private readonly warn: (text: string) => void,
  ) {}

  onEvent(session: string, { type, data }: SessionEvent): void {
    const { history } = this.project.plugin;
    if (type === "session.revert.staged") this.enqueueReport(() => this.reportUndo(session, data.revert));
    if (type === "session.revert.cleared") this.enqueueReport(() => history?.onRedo(session));
    if (type === "session.revert.committed") this.enqueueReport(() => history?.onUndoCommitted(session));
  }

  /** Must be awaited before the host stores a message or runs a command. */
  async beforeMessage({ id, fork, time }: OpenCode2Session): Promise<void> {
    if (fork && !this.knownForks.has(id)) {
      this.knownForks.add(id);
      this.enqueueReport(() => this.reportFork(id, fork.sessionID, time.created));
    }
    await this.reportMutex.waitForUnlock();
  }

  private enqueueReport(report: () => void | Promise<void>): void {
    this.reportMutex
      .runExclusive(report)
      .catch((error) =>
        this.warn(`Could not apply an undo, redo or fork to background jobs: ${getHostErrorMessage(error)}`),
      );
  }

  private async reportUndo(
    sessionID: string,
    { messageID, snapshot }: NonNullable<OpenCode2Session["revert"]>,
  ): Promise<void> {
    const { context, plugin } = this.project;
    const messages = await context.session.context({ sessionID });
    // Plugins cannot read messages from before a compaction. In that case, at least every message after the compaction
    // is undone.
    const firstUndoneMessage = messages.find(({ id }) => id === messageID) ?? messages[0];
    if (firstUndoneMessage)
      await plugin.history?.onUndo(sessionID, {
        since: firstUndoneMessage.time.created,
        files: snapshot !== undefined,
      });
  }

  /** An unused fork is recognized as a session that was created after its last message. */
  private async reportFork(sessionID: string, source: string, forkTimestamp: number): Promise<void> {
    const { context, plugin } = this.project;
    const conversationTypes = ["user", "assistant", "idle"];
    const lastMessage = (await context.session.context({ sessionID })).findLast(({ type }) =>
      conversationTypes.includes(type),
    );
    if (lastMessage && lastMessage.time.created < forkTimestamp)
      plugin.history?.onFork(sessionID, { session: source }, lastMessage.time.created);
  }
}
