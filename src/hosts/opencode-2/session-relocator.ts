// Moves the sessions of finished tasks out of their worktrees, which are reused by other tasks and eventually removed.
// The TUI cannot open a session whose directory no longer exists.

/** After this delay the task has landed, and the next task in its worktree is waiting for its model. */
const RELOCATION_DELAY_MS = 700;

interface PendingRelocation {
  timer: NodeJS.Timeout;
  /** Starts the move, unless it has already started. Never rejects. */
  start(): Promise<void>;
  movePromise?: Promise<void>;
}

/** Moving a session keeps the host busy, so each move is deferred until it is unlikely to delay other tasks. */
export class SessionRelocator {
  private readonly relocations = new Map<string, PendingRelocation>();

  constructor(private readonly moveSession: (session: string) => Promise<void>) {}

  has(session: string): boolean {
    return this.relocations.has(session);
  }

  schedule(session: string): void {
    if (this.has(session)) return;
    const start = (): Promise<void> => {
      clearTimeout(relocation.timer);
      relocation.movePromise ??= this.moveSession(session)
        .catch(() => {})
        .finally(() => this.relocations.delete(session));
      return relocation.movePromise;
    };
    const relocation: PendingRelocation = { start, timer: setTimeout(start, RELOCATION_DELAY_MS) };
    this.relocations.set(session, relocation);
  }

  async finishAll(): Promise<void> {
    await Promise.all([...this.relocations.values()].map(({ start }) => start()));
  }

  /**
   * Cancels the move of a session that is about to be reused. If the move has started, resolves when it has finished.
   */
  async cancel(session: string): Promise<void> {
    const relocation = this.relocations.get(session);
    if (relocation?.movePromise) return relocation.movePromise;
    clearTimeout(relocation?.timer);
    this.relocations.delete(session);
  }
}
