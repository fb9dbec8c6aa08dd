// The `changes` and `worktrees` tables. Methods that modify them must be called inside `database.write`.
import { join } from "node:path";
import { computeSha256 } from "../base/sha256";
import { UserError } from "../base/user-error";
import { getJobId } from "../engine/job";
import { isPendingState } from "../engine/worktree-changes";
import type { ProjectDatabase } from "../store/database";
import { appendJobEvent } from "../store/events";
import type { SnapshotRepository } from "../worktrees/git/snapshot-repository";
import { type Change, type ChangeStatus, canTransition, type FileState, type MergeDestination } from "./change";

/** The state of the directory that caches a key's pending change. */
export interface WorktreeRecord {
  /** The name of the key's current or most recent worktree. */
  name?: string;
  /** When the worktree was populated, or last used by a task. Unset once it is released. */
  usedAt?: number;
  /** The task's own files, while the worktree has other ones for a check. */
  savedFiles?: FileState;
  /** For a shared worktree: the ID of the change that a step is making in it. */
  writerId?: number;
  /** For a shared worktree: its saved ignored files have not been restored yet. */
  needsOverlay?: boolean;
  /** When the task's own check last began. */
  checkedAt?: number;
  /** The start and end time of each check command that has run in the worktree. */
  checkPeriods?: [number, number][];
  /** For a shared worktree: the unclaimed ignored files are those of a merge's checks. */
  hasCheckFiles?: boolean;
  /** The run's workflow file and output directory, relative to the project's root. Nothing is built from them. */
  runPaths?: string[];
  /** The worktree has files that a resume needs and that are stored nowhere else. */
  hasUnsavedFiles?: boolean;
  /** No job refers to the key, so only the worktree gives the user its edits. */
  isOrphaned?: boolean;
  /** The task installed packages, which are saved in `dependenciesDirectory`. */
  hasDependencies?: boolean;
  /** All ignored files that the task wrote were saved, and not only its packages. */
  hasOverlay?: boolean;
  /** The paths that the task wrote and that no merge includes. */
  leftBehind?: string[];
}

export interface ChangeTransition extends Partial<Pick<Change, "destination" | "merge">> {
  id: number;
  status: ChangeStatus;
  /** Why the change is held, if holding was not requested. */
  reason?: string;
}

export type NewChange = Omit<Change, "id" | "commit">;

export class ChangeStore {
  readonly stateDirectory: string;

  constructor(
    readonly database: ProjectDatabase,
    private readonly repository: SnapshotRepository,
  ) {
    this.stateDirectory = join(database.directory, "worktrees");
  }

  /** Returns the locations of the files and refs that belong to `key`. */
  getPaths(key: string) {
    const id = computeSha256(`${this.stateDirectory}\0${key}`).slice(0, 16);
    const directory = join(this.stateDirectory, "tasks", id);
    return {
      id,
      directory,
      refPrefix: `refs/opun/${id}`,
      conflictPatchFile: join(directory, "conflict.patch"),
      excludedFilesDirectory: join(directory, "ignored"),
      /** An overlay of the packages that the task installed. */
      dependenciesDirectory: join(directory, "dependencies"),
      /** An overlay of the other ignored files that the task wrote. */
      overlayDirectory: join(directory, "overlay"),
      buildOutputFile: join(directory, "output.json"),
      claimsFile: join(directory, "claims.json"),
      gitStateDirectory: join(directory, "git"),
    };
  }

  /** Runs `action` in a transaction that need not survive a power cut by itself. */
  write<T>(action: () => T): Promise<T> {
    return this.database.write(action, { isDurable: false });
  }

  get(id: number | undefined): Change | undefined {
    return this.select("id = ?", id ?? 0)[0];
  }

  getPending(key: string): Change | undefined {
    const [change] = this.select("id = (SELECT max(id) FROM changes WHERE key = ?)", key);
    return change && isPendingState(change.status) ? change : undefined;
  }

  getLastId(): number {
    return this.database.query<{ id: number | null }>("SELECT max(id) AS id FROM changes")[0]?.id ?? 0;
  }

  /** Returns the keys of the changes `ids`, in that order. */
  listKeys(ids: number[]): string[] {
    return [...new Set(ids.flatMap((id) => this.get(id)?.key ?? []))];
  }

  listByKey(key: string): Change[] {
    return this.select("key = ?", key);
  }

  listByAttempts(taskIds: string[]): Change[] {
    return this.select("attempt IN (SELECT value FROM json_each(?))", JSON.stringify(taskIds));
  }

  listByJob(jobId: string, statuses: ChangeStatus[]): Change[] {
    const condition = "attempt BETWEEN ?1 AND ?1 || '/' AND status IN (SELECT value FROM json_each(?2))";
    return this.select(condition, jobId, JSON.stringify(statuses));
  }

  listMergedInto(destination: MergeDestination, status: ChangeStatus): Change[] {
    return this.select("target = ? AND status = ?", toTarget(destination), status);
  }

  /** Returns the changes that landed in `destination` at or after `time`, and are still there. */
  listLandedSince(destination: MergeDestination, time: number): Change[] {
    const condition = "target = ? AND merged_at >= ? AND status IN ('merged', 'branched')";
    return this.select(condition, toTarget(destination), time);
  }

  /** Returns when any process last landed anything in `destination`, or 0. */
  getLastMergeTime(destination: MergeDestination): number {
    const sql = "SELECT max(merged_at) AS time FROM changes WHERE target = ?";
    return this.database.query<{ time: number | null }>(sql, toTarget(destination))[0]?.time ?? 0;
  }

  /** Adds a change, which supersedes the pending change of its key. */
  insert(change: NewChange): Change {
    const pendingChange = this.getPending(change.key);
    if (pendingChange) this.transition({ id: pendingChange.id, status: "superseded" });
    const sql = "INSERT INTO changes (key, attempt, status, record) VALUES (?, ?, 'open', '{}')";
    this.database.run(sql, change.key, change.attempt);
    const { id } = this.save({ ...change, id: this.getLastId(), status: "open" });
    return this.transition({ id, status: change.status });
  }

  /** Replaces fields of the change `id`, other than its status. */
  update(id: number, fields: Partial<Omit<NewChange, "status">>): Change {
    return this.save({ ...this.require(id), ...fields });
  }

  /** The only way in which a change's status changes. Its tasks' jobs record that in the same transaction. */
  transition({ id, status, reason, ...fields }: ChangeTransition): Change {
    const previous = this.require(id);
    if (!canTransition(previous.status, status))
      throw new UserError(`The work of ${previous.attempt} cannot be ${status}: it has been ${previous.status}.`);
    const change = this.save({ ...previous, ...fields, status });
    const { key, files, destination, unignoredPaths: unignored } = change;
    if (status === "superseded") return change;
    for (const task of change.tasks) {
      const worktree = { key, state: status, files, reason, unignored, ...destination };
      appendJobEvent(this.database, getJobId(task), { type: "task.transitioned", task, worktree });
    }
    return change;
  }

  getWorktree(key: string): WorktreeRecord {
    const [row] = this.database.query<{ record: string }>("SELECT record FROM worktrees WHERE key = ?", key);
    return row ? JSON.parse(row.record) : {};
  }

  updateWorktree(key: string, fields: WorktreeRecord): void {
    if (fields.savedFiles) this.pinTrees(key, [fields.savedFiles.tree]);
    const record = JSON.stringify({ ...this.getWorktree(key), ...fields });
    this.database.run("INSERT OR REPLACE INTO worktrees VALUES (?, ?)", key, record);
  }

  /** Returns the landed changes whose tasks installed packages. */
  listLandedWithDependencies(destination: MergeDestination): Change[] {
    const keys = "SELECT key FROM worktrees WHERE record ->> 'hasDependencies'";
    return this.select(`target = ? AND status IN ('merged', 'branched') AND key IN (${keys})`, toTarget(destination));
  }

  /** Deletes the rows and refs of `key`. */
  remove(key: string): void {
    for (const table of ["changes", "worktrees"]) this.database.run(`DELETE FROM ${table} WHERE key = ?`, key);
    this.repository.deleteRefs(this.getPaths(key).refPrefix);
  }

  private require(id: number): Change {
    const change = this.get(id);
    if (!change) throw new UserError(`Change ${id} has been pruned.`);
    return change;
  }

  /** Returns the changes that match `condition`, oldest first. */
  private select(condition: string, ...parameters: (string | number)[]): Change[] {
    const sql = `SELECT id, key, attempt, status, record FROM changes WHERE ${condition} ORDER BY id`;
    const rows = this.database.query<{ record: string }>(sql, ...parameters);
    return rows.map(({ record, ...columns }) => ({ ...JSON.parse(record), ...columns }));
  }

  private save(change: Omit<Change, "commit">): Change {
    const { id, key, attempt: _, status, ...fields } = change;
    const { base, tree, originalTree, merge, origin, manualEdits = [], head } = change;
    const commit = this.repository.createCommit(tree, this.repository.createCommit(base));
    const otherTrees = [originalTree, change.uneditedTree, merge?.before, merge?.after].filter(
      (other) => other !== tree,
    );
    const trees = [base, origin.headTree, ...otherTrees, ...manualEdits.flatMap((edit) => [edit.base, edit.tree])];
    this.pinTrees(key, trees, { [`change-${id}`]: commit, [`head-${id}`]: head });
    const sql = "UPDATE changes SET status = ?, target = ?, merged_at = ?, record = ? WHERE id = ?";
    const record = JSON.stringify({ ...fields, commit });
    this.database.run(sql, status, toTarget(change.destination), merge?.at ?? null, record, id);
    return { ...change, commit };
  }

  /** Protects `trees` from garbage collection until `key` is removed. */
  private pinTrees(
    key: string,
    trees: (string | undefined)[],
    otherRefs: Record<string, string | undefined> = {},
  ): void {
    const refs = Object.fromEntries(trees.flatMap((tree) => (tree ? [[tree, tree]] : [])));
    this.repository.setRefs(this.getPaths(key).refPrefix, { ...refs, ...otherRefs });
  }
}

function toTarget({ into, branch }: MergeDestination): string {
  return branch === undefined ? (into ?? "") : `refs/heads/${branch}`;
}
