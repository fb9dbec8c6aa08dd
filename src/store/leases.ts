// A lease gives one process exclusive use of a named resource. The lease of a dead process is free.
import { randomUUID } from "node:crypto";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ProjectDatabase } from "./database";

/** The tokens of the leases that this process has released but could not delete. */
const abandonedTokens = new Set<string>();

/** One acquisition of the lease `name`. */
export class Lease {
  private readonly token = randomUUID();

  constructor(
    private readonly database: ProjectDatabase,
    private readonly name: string,
  ) {}

  /** Only inside `database.write`. Returns false if a live process, this one included, holds the lease. */
  tryAcquire(): boolean {
    const { database, name, token } = this;
    if (isLeaseHeld(database, name)) return false;
    database.run("INSERT OR REPLACE INTO leases VALUES (?, ?, ?)", name, database.storage.identity, token);
    return true;
  }

  isAcquired(): boolean {
    return this.database.query("SELECT 1 FROM leases WHERE name = ? AND token = ?", this.name, this.token).length > 0;
  }

  /** Never rejects. */
  release(): Promise<void> {
    const { database, name, token } = this;
    return new Promise((resolve) =>
      database.submit(
        () => database.run("DELETE FROM leases WHERE name = ? AND token = ?", name, token),
        () => resolve(),
        () => resolve(this.abandon()),
      ),
    );
  }

  /** Deleting a row needs free space, and an empty file does not. Otherwise a job on a full disk would never end. */
  private abandon(): void {
    abandonedTokens.add(this.token);
    try {
      if (this.isAcquired()) writeFileSync(getAbandonmentPath(this.database, this.token), "", { mode: 0o600 });
    } catch {
      // Other processes see the lease as held until this one exits.
    }
  }
}

/**
 * Resolves to the function that releases the lease, or to undefined if a live process, this one included, holds it. A
 * power cut ends the holder too, so a lease needs no sync.
 */
export async function tryAcquireLease(
  database: ProjectDatabase,
  name: string,
): Promise<(() => Promise<void>) | undefined> {
  const lease = new Lease(database, name);
  return (await database.write(() => lease.tryAcquire(), { isDurable: false })) ? () => lease.release() : undefined;
}

export function isLeaseHeld(database: ProjectDatabase, name: string): boolean {
  const [lease] = database.query<{ owner: string; token: string }>("SELECT * FROM leases WHERE name = ?", name);
  if (!lease || !database.storage.isAlive(lease.owner)) return false;
  return !abandonedTokens.has(lease.token) && !existsSync(getAbandonmentPath(database, lease.token));
}

function getAbandonmentPath(database: ProjectDatabase, token: string): string {
  return join(database.directory, `released-${token}`);
}
