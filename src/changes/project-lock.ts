// Serializes writes to working files and branches across processes, and commits each together with its database update.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Mutex } from "async-mutex";
import { UserError } from "../base/user-error";
import type { ProjectDatabase } from "../store/database";
import { tryAcquireLease } from "../store/leases";
import { getBranchTip, isReachableFromRef } from "../worktrees/git/branches";
import type { SnapshotRepository } from "../worktrees/git/snapshot-repository";
import type { TreeSnapshot } from "../worktrees/git/trees";
import { applyTreeAtomically, recoverFileTransaction } from "../worktrees/transaction/file-transaction";
import type { FileState } from "./change";
import type { ChangeStore, ChangeTransition } from "./change-store";

const LOCK_TIMEOUT_MS = 10 * 60_000;
const LOCK_RETRY_MS = 15;
/** How many times to attempt a write when files are modified concurrently. */
const MAX_ATTEMPTS = 5;

/** Moves `branch` from `tip` ("" for a new branch) to `commit`. */
export interface BranchUpdate {
  branch: string;
  tip: string;
  commit: string;
  transitions: ChangeTransition[];
}

export class ProjectLock {
  private readonly transactionDirectory: string;
  private readonly mutex = new Mutex();

  constructor(
    private readonly store: ChangeStore,
    private readonly repository: SnapshotRepository,
  ) {
    this.transactionDirectory = join(store.stateDirectory, "file-transaction");
  }

  /** Runs `action` under the lock, after completing or rolling back a write that a killed process left unfinished. */
  run<T>(action: () => Promise<T>): Promise<T> {
    return this.mutex.runExclusive(() =>
      withLease(this.store.database, "project", async () => {
        recoverFileTransaction(this.transactionDirectory, this.readState("transaction"));
        await this.finishBranchUpdate();
        return action();
      }),
    );
  }

  /** Makes the changes' statuses agree with the files and branches, after a crash. */
  async recover(): Promise<void> {
    if (existsSync(this.transactionDirectory) || this.readState("branch")) await this.run(async () => {});
  }

  /**
   * Atomically updates the files from `snapshot` to `files` and calls `update` in a database transaction. Returns false,
   * changing nothing, if an affected file has been edited since the snapshot. Requires the lock.
   */
  writeFiles(snapshot: TreeSnapshot, { tree, modeChanges }: FileState, update: () => void): Promise<boolean> {
    const isDurable = snapshot.root === this.repository.project;
    const commit = (id: string): Promise<void> =>
      this.store.database.write(
        () => {
          update();
          this.saveState("transaction", id);
        },
        { isDurable },
      );
    const target = { tree, modeChanges, isDurable, commit };
    return applyTreeAtomically(this.repository, this.transactionDirectory, snapshot, target);
  }

  /** Moves a branch, and makes the transitions if and only if it has moved. Requires the lock. */
  async updateBranch(update: BranchUpdate): Promise<void> {
    await this.store.database.write(() => this.saveState("branch", JSON.stringify(update)));
    try {
      await this.repository.publishCommit(update.commit, update.branch, update.tip);
    } catch (error) {
      await this.finishBranchUpdate(false);
      throw error;
    }
    await this.finishBranchUpdate(true);
  }

  private async finishBranchUpdate(hasMoved?: boolean): Promise<void> {
    const text = this.readState("branch");
    if (!text) return;
    const { branch, tip, commit, transitions }: BranchUpdate = JSON.parse(text);
    const { project } = this.repository;
    hasMoved ??=
      (await getBranchTip(project, branch)) !== tip &&
      (await isReachableFromRef(project, `refs/heads/${branch}`, commit));
    await this.store.database.write(() => {
      for (const transition of hasMoved ? transitions : []) this.store.transition(transition);
      this.saveState("branch", "");
    });
  }

  private readState(name: string): string | undefined {
    return this.store.database.query<{ value: string }>("SELECT value FROM last_writes WHERE name = ?", name)[0]?.value;
  }

  private saveState(name: string, value: string): void {
    this.store.database.run("INSERT OR REPLACE INTO last_writes VALUES (?, ?)", name, value);
  }
}

/** Calls `attempt` up to `MAX_ATTEMPTS` times. A falsy result means a concurrent write. */
export async function retryOnConcurrentWrite<T>(attempt: () => Promise<T | false>): Promise<T> {
  for (let attemptIndex = 0; attemptIndex < MAX_ATTEMPTS; attemptIndex++) {
    const result = await attempt();
    if (result) return result;
  }
  throw new UserError(
    `The merge failed ${MAX_ATTEMPTS} times because another process kept writing to the same files. ` +
      "Nothing is lost; try again.",
  );
}

/** Runs `action` while holding the lease `name`, waiting up to `LOCK_TIMEOUT_MS` to acquire it. */
export async function withLease<T>(database: ProjectDatabase, name: string, action: () => Promise<T>): Promise<T> {
  for (const deadline = Date.now() + LOCK_TIMEOUT_MS; Date.now() < deadline; await sleep(LOCK_RETRY_MS)) {
    const release = await tryAcquireLease(database, name);
    if (release) return action().finally(release);
  }
  throw new UserError(
    `Timed out after ${LOCK_TIMEOUT_MS / 1000} s waiting for the ${name} lock in ${database.directory}. ` +
      "Stop the process that holds it and retry.",
  );
}
