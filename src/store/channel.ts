// Private messages between a process that requests work and the process that starts it. They are passed through the
// database, because the host expands a slash command's text and keeps it in the transcript. They are not masked, so
// the log is purged after they are deleted.
import { randomBytes } from "node:crypto";
import type { ProjectDatabase } from "./database";
import { isLeaseHeld, Lease } from "./leases";

const LEASE_PREFIX = "channel:";
const WITHOUT_SYNC = { isDurable: false };

export class Channel {
  private readonly name: string;

  /** Opens a new channel, which lasts until `close` is called or this process exits. */
  static async open(database: ProjectDatabase): Promise<Channel> {
    const channel = new Channel(database, randomBytes(16).toString("hex"));
    await database.write(() => {
      deleteOrphanedChannels(database);
      new Lease(database, channel.name).tryAcquire();
    }, WITHOUT_SYNC);
    return channel;
  }

  constructor(
    private readonly database: ProjectDatabase,
    readonly token: string,
  ) {
    this.name = LEASE_PREFIX + token;
  }

  /** Whether the process that opened the channel is alive and has not closed it. */
  isOpen(): boolean {
    return isLeaseHeld(this.database, this.name);
  }

  /** Resolves to false, and stores nothing, if the channel is closed. */
  put(name: string, message: unknown): Promise<boolean> {
    return this.database.write(() => {
      if (!this.isOpen()) return false;
      this.database.run("INSERT OR REPLACE INTO messages VALUES (?, ?, ?)", this.name, name, JSON.stringify(message));
      return true;
    }, WITHOUT_SYNC);
  }

  /** Deletes and returns a message. Resolves to undefined if there is none or the channel is closed. */
  async take<T>(name: string): Promise<T | undefined> {
    const readRow = (verb: string, suffix = ""): { message: string } | undefined =>
      this.database
        .query<{ message: string }>(`${verb} FROM messages WHERE channel = ? AND name = ? ${suffix}`, this.name, name)
        .at(0);
    // Channels are polled, so the write lock is taken only when there is a message.
    if (!readRow("SELECT message") || !this.isOpen()) return undefined;
    const row = await this.database.write(() => readRow("DELETE", "RETURNING message"), WITHOUT_SYNC);
    return row && JSON.parse(row.message);
  }

  /** Never rejects: a channel that cannot be deleted now is deleted by an `open` after this process has exited. */
  async close(): Promise<void> {
    await this.database.write(() => deleteChannel(this.database, this.name), WITHOUT_SYNC).catch(() => {});
    await this.database.purgeLog();
  }
}

/** Only inside `database.write`. Deletes the channels of dead processes. */
export function deleteOrphanedChannels(database: ProjectDatabase): void {
  for (const { name } of database.query<{ name: string }>(
    "SELECT name FROM leases WHERE name GLOB ?",
    `${LEASE_PREFIX}*`,
  ))
    if (!isLeaseHeld(database, name)) deleteChannel(database, name);
}

function deleteChannel(database: ProjectDatabase, name: string): void {
  database.run("DELETE FROM messages WHERE channel = ?", name);
  database.run("DELETE FROM leases WHERE name = ?", name);
}
