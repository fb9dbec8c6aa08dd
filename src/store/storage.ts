import { randomUUID } from "node:crypto";
import { constants, rmSync, statSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type Clock, systemClock } from "../base/clock";
import { CURRENT_PROCESS_IDENTITY, isProcessAlive } from "../base/process/identity";
import { type Connection, DATABASE_FILE, isDiskError, openExisting, openForWriting, openSnapshot } from "./connection";
import { localDisk } from "./disk";

/** Limits the number of open descriptors. */
const SYNC_CONCURRENCY = 16;
/** Any other error means that the path does not exist, or is of a kind that cannot be synced. */
const SYNC_FAILURE_CODES = ["EIO", "ENOSPC", "EDQUOT", "EMFILE", "ENFILE"];

/** The operating system under a `ProjectDatabase`. It is an interface so that a simulation can crash at any commit. */
export interface Storage {
  clock: Clock;
  /** Identifies this process, in a form that `isAlive` accepts in any other process. */
  identity: string;
  isAlive(identity: string): boolean;
  /** Returns undefined, without calling `query`, if the database does not exist. */
  read<T>(query: (connection: Connection) => T): T | undefined;
  /** Returns the connection for writing. Creates the database if it does not exist. */
  connect(): Connection;
  close(): void;
  makeDirectory(path: string): void;
  /** Syncs the files and directories at `paths` to disk, and then all commits. */
  sync(paths: string[]): Promise<void>;
  /** Calls the `watch` listeners of other processes. */
  notify(): void;
  watch(listener: () => void): () => void;
}

export class LocalStorage implements Storage {
  readonly clock = systemClock;
  readonly identity = CURRENT_PROCESS_IDENTITY;
  readonly isAlive = isProcessAlive;
  readonly makeDirectory = localDisk.makeDirectory;
  private readonly file: string;
  private readonly signalDirectory: string;
  private connection?: Connection;
  private inode?: number;
  /** SQLite opens a file that it cannot write as read-only, so a connection from `read` may be unable to write. */
  private isWritable = false;

  constructor(private readonly directory: string) {
    this.file = join(directory, DATABASE_FILE);
    this.signalDirectory = join(directory, "signals");
  }

  read<T>(query: (connection: Connection) => T): T | undefined {
    if (!this.closeIfReplaced()) return undefined;
    try {
      this.connection ??= openExisting(this.file);
    } catch (error) {
      if (!isDiskError(error)) throw error;
      const snapshot = openSnapshot(this.file);
      try {
        return snapshot.readFormat(this.file) === 0 ? undefined : query(snapshot);
      } finally {
        snapshot.close();
      }
    }
    const { connection } = this;
    return connection?.read(() => query(connection));
  }

  connect(): Connection {
    this.closeIfReplaced();
    if (this.connection && this.isWritable) return this.connection;
    // The new connection opens first, because closing the last one takes an exclusive lock for a checkpoint.
    const connection = openForWriting(this.file);
    this.close();
    [this.connection, this.inode, this.isWritable] = [connection, statSync(this.file).ino, true];
    return connection;
  }

  close(): void {
    this.connection?.close();
    [this.connection, this.isWritable] = [undefined, false];
  }

  async sync(paths: string[]): Promise<void> {
    const remainingPaths = new Set([...paths, this.directory, dirname(this.directory)]).values();
    const syncRemainingPaths = async (): Promise<void> => {
      for (const path of remainingPaths) await syncPath(path);
    };
    await Promise.all(Array.from({ length: SYNC_CONCURRENCY }, syncRemainingPaths));
    // A commit is either in the log or was synced by a checkpoint. SQLite holds no lock on the log file itself.
    await syncPath(`${this.file}-wal`);
  }

  notify(): void {
    // A commit is not yet visible when the log file changes, so watching that file would miss it. An empty file needs no
    // free space.
    const file = join(this.signalDirectory, randomUUID());
    try {
      this.makeDirectory(this.signalDirectory);
      writeFileSync(file, "", { mode: 0o600 });
      rmSync(file);
    } catch {
      // The commit has succeeded, and the listeners see it at the next notification.
    }
  }

  watch(listener: () => void): () => void {
    return localDisk.watch(this.signalDirectory, listener);
  }

  /** Closes the connection if its file was deleted or replaced. Returns whether a non-empty file exists. */
  private closeIfReplaced(): boolean {
    const stats = statSync(this.file, { throwIfNoEntry: false });
    if (stats?.ino !== this.inode) this.close();
    this.inode = stats?.ino;
    return Boolean(stats?.size);
  }
}

async function syncPath(path: string): Promise<void> {
  try {
    // Windows syncs only a writable handle. O_NONBLOCK is for an output that is a named pipe.
    const flags = process.platform === "win32" ? constants.O_RDWR : constants.O_RDONLY | constants.O_NONBLOCK;
    await using handle = await open(path, flags);
    await handle.sync();
  } catch (error) {
    if (SYNC_FAILURE_CODES.includes(Object(error).code)) throw error;
  }
}
