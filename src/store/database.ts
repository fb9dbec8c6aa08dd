// One SQLite database per project. SQLite is synchronous, so this module never lets it wait for the write lock: while
// another process holds that, writes wait in a queue.
import { join } from "node:path";
import type { SQLInputValue } from "node:sqlite";
import { type Connection, createWriteError, DATABASE_FILE, explainDatabaseError, isBusyError } from "./connection";
import { LocalStorage, type Storage } from "./storage";

const RETRY_MS = 10;
/** SQLite reports a file system without locks as busy. Unlike a writer, that also prevents opening the database. */
const OPEN_TIMEOUT_MS = 5000;
const PURGE_TIMEOUT_MS = 5000;

const instances = new Map<string, ProjectDatabase>();

export class ProjectDatabase {
  private readonly file: string;
  /** Each function attempts one operation, and returns false if another process holds the lock. */
  private readonly queue: (() => boolean)[] = [];
  private readonly listeners = new Set<() => void>();
  private transaction?: { connection: Connection; shouldNotify: boolean };
  private openDeadline?: number;

  /** One instance per data directory in a process. Opens lazily; reading a project that has no data creates nothing. */
  static get(dataDirectory: string): ProjectDatabase {
    return instances.getOrInsertComputed(dataDirectory, () => new ProjectDatabase(dataDirectory));
  }

  constructor(
    readonly directory: string,
    readonly storage: Storage = new LocalStorage(directory),
  ) {
    this.file = join(directory, DATABASE_FILE);
  }

  /** Whether writes of this process are waiting for another process's lock. */
  get hasQueuedWrites(): boolean {
    return this.queue.length > 0;
  }

  /** Never waits for a writer. Inside `write` it sees that transaction. */
  query<Row>(sql: string, ...parameters: SQLInputValue[]): Row[] {
    const selectRows = (connection: Connection): Row[] => connection.prepare(sql).all(...parameters) as Row[];
    if (this.transaction) return selectRows(this.transaction.connection);
    try {
      return this.storage.read(selectRows) ?? [];
    } catch (error) {
      throw explainDatabaseError(this.file, error);
    }
  }

  /** Only inside `write`. Returns the number of rows that it changed. */
  run(sql: string, ...parameters: SQLInputValue[]): number {
    if (!this.transaction) throw new Error(`run("${sql}") was called outside write().`);
    return Number(this.transaction.connection.prepare(sql).run(...parameters).changes);
  }

  /**
   * Runs `action` in one transaction, after all earlier writes of this process. Resolves once it is committed and,
   * unless `isDurable` is false, synced to disk. Rolls back if `action` throws.
   */
  async write<T>(action: () => T, { isDurable = true }: { isDurable?: boolean } = {}): Promise<T> {
    const result = await new Promise<T>((resolve, reject) => this.submit(action, resolve, reject));
    if (isDurable) await this.storage.sync([]);
    return result;
  }

  /** Like `write` without a sync. If the lock is free, a callback is called before this returns. Neither may throw. */
  submit<T>(action: () => T, onCommit: (result: T) => void, onError: (error: unknown) => void): void {
    this.enqueue((connection) => {
      connection.prepare("BEGIN IMMEDIATE").run();
      const transaction = { connection, shouldNotify: false };
      let result: T;
      try {
        this.transaction = transaction;
        // A newer version may have upgraded the database since it was opened.
        connection.readFormat(this.file);
        result = action();
        connection.prepare("COMMIT").run();
      } finally {
        this.transaction = undefined;
        if (connection.isTransaction) connection.execute("ROLLBACK");
      }
      onCommit(result);
      if (transaction.shouldNotify) this.notifyListeners();
    }, onError);
  }

  /** Resolves once every earlier write of this process has been committed or has failed. */
  waitForCommit(): Promise<void> {
    if (!this.hasQueuedWrites) return Promise.resolve();
    return new Promise((resolve) =>
      this.queue.push(() => {
        resolve();
        return true;
      }),
    );
  }

  /** Resolves once all earlier writes, and the files and directories at `paths`, are on disk. */
  async sync(paths: string[] = []): Promise<void> {
    await this.waitForCommit();
    await this.storage.sync(paths);
  }

  /** Only inside `write`. Once that commits, calls the `watch` listeners of every process. */
  notifyOnCommit(): void {
    if (this.transaction) this.transaction.shouldNotify = true;
  }

  /** `listener` may be called more than once for a notification, and must not throw. Returns the function that stops. */
  watch(listener: () => void): () => void {
    this.listeners.add(listener);
    const stopWatching = this.storage.watch(listener);
    return () => {
      this.listeners.delete(listener);
      stopWatching();
    };
  }

  /** Returns the space of deleted rows to the file system. It blocks for a time proportional to the database's size. */
  async compact(): Promise<void> {
    // On a full disk there is no room for the copy. The free pages are then reused, and hold only zeros.
    await this.runOutsideTransaction((connection) => connection.execute("VACUUM")).catch(() => {});
    await this.purgeLog();
  }

  /**
   * Empties the write-ahead log, which still holds deleted rows. Never rejects: if another connection prevents it for
   * `PURGE_TIMEOUT_MS`, the next purge does it.
   */
  async purgeLog(): Promise<void> {
    const { clock } = this.storage;
    const checkpoint = (connection: Connection): unknown =>
      connection.prepare("PRAGMA wal_checkpoint(TRUNCATE)").get()?.busy;
    for (const deadline = clock.now() + PURGE_TIMEOUT_MS; clock.now() < deadline;) {
      if (!(await this.runOutsideTransaction(checkpoint).catch(() => false))) return;
      await new Promise<void>((resolve) => clock.schedule(RETRY_MS, resolve));
    }
  }

  /** Releases the database's files, which Windows cannot delete while they are open. The next use reopens them. */
  close(): void {
    this.storage.close();
  }

  private runOutsideTransaction<T>(operation: (connection: Connection) => T): Promise<T> {
    return new Promise((resolve, reject) => this.enqueue((connection) => resolve(operation(connection)), reject));
  }

  private enqueue(operation: (connection: Connection) => void, onError: (error: unknown) => void): void {
    this.queue.push(() => {
      try {
        const connection = this.tryConnect();
        if (!connection) return false;
        operation(connection);
      } catch (error) {
        if (isBusyError(error)) return false;
        onError(explainDatabaseError(this.file, error));
      }
      return true;
    });
    if (this.queue.length === 1) this.drainQueue();
  }

  private drainQueue(): void {
    while (this.queue[0]?.()) this.queue.shift();
    if (this.hasQueuedWrites) this.storage.clock.schedule(RETRY_MS, () => this.drainQueue());
  }

  /** Returns undefined if the database is locked against opening, until that has lasted for `OPEN_TIMEOUT_MS`. */
  private tryConnect(): Connection | undefined {
    const { clock } = this.storage;
    try {
      const connection = this.storage.connect();
      this.openDeadline = undefined;
      return connection;
    } catch (error) {
      if (isBusyError(error)) {
        this.openDeadline ??= clock.now() + OPEN_TIMEOUT_MS;
        if (clock.now() < this.openDeadline) return undefined;
      }
      throw createWriteError(this.directory, explainDatabaseError(this.file, error));
    }
  }

  private notifyListeners(): void {
    this.storage.notify();
    for (const listener of [...this.listeners]) listener();
  }
}
