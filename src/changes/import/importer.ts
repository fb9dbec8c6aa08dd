// Imports the worktree state of formats 1 and 2. Each step is idempotent, and the old files are deleted last, so an
// import that was killed is simply repeated.
import * as fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ignoreErrorCode } from "../../base/system-error";
import { UserError } from "../../base/user-error";
import { getJobId } from "../../engine/job";
import type { Task } from "../../engine/task";
import { localDisk } from "../../store/disk";
import { appendJobEvent } from "../../store/events";
import { JobStore } from "../../store/job-store";
import { lstatIfExists, readFileOrSymlink, writeFileDurably } from "../../worktrees/filesystem/files";
import { repairObjectAlternates } from "../../worktrees/git/worktree-git";
import type { ChangeContext } from "../context";
import { withLease } from "../project-lock";
import { type ChangeDraft, convertKey, type ImportedKey } from "./key-changes";
import { importDirectories } from "./old-directories";
import { OLD_KEY_FILES, readOldState } from "./old-state";
import { recoverOldTransaction } from "./old-transaction";
import { convertHeldRounds, convertSharedWorktree } from "./step-changes";

/** How long to wait for a process of an earlier version. */
const OLD_PROCESS_TIMEOUT_MS = 3000;
const POLL_INTERVAL_MS = 50;

export function importWorktreeState(
  context: ChangeContext,
  { lockPath, markerPath, markerText }: { lockPath: string; markerPath: string; markerText: string },
): Promise<void> {
  const { store, pool, repository } = context;
  const { database, stateDirectory } = store;
  return withLease(database, "worktree import", async () => {
    if (lstatIfExists(markerPath)?.isFile() && readFileOrSymlink(markerPath)) return;
    const jobStore = await JobStore.inspect(database.directory);
    await lockOutOldVersions(jobStore, [markerPath, lockPath]);
    recoverOldTransaction(join(stateDirectory, "transaction"));
    await importDirectories(context);
    for (const name of pool.listNames()) await repairObjectAlternates(repository.project, pool.getRoot(name));

    const jobs = new Map(jobStore.listJobIds().map((id) => [id, jobStore.read(id)]));
    const allTasks = [...jobs.values()].flatMap((job) => [...(job?.tasks.values() ?? [])]);
    const tasksByKey = Map.groupBy(
      allTasks.filter(({ worktree }) => worktree).sort((first, second) => first.queuedAt - second.queuedAt),
      ({ worktree }) => worktree?.key ?? "",
    );
    // The worktree of a pruned job is in no journal.
    for (const name of pool.listNames()) tasksByKey.getOrInsert(pool.getOwnerKey(name) ?? "", []);
    const keys = new Map<string, ImportedKey>();
    for (const [key, tasks] of tasksByKey) {
      const state = await readOldState(context, key);
      if (state) keys.set(key, await convertKey(context, key, state, tasks));
    }

    // A shared worktree refers to the changes that were merged into it, so they are stored in one transaction.
    const getOutermostKey = (key: string): string => {
      const into = keys.get(key)?.drafts[0]?.destination.into;
      return into && into !== key && keys.has(into) ? getOutermostKey(into) : key;
    };
    for (const [outermostKey, group] of Map.groupBy(keys.values(), ({ key }) => getOutermostKey(key))) {
      if (database.query("SELECT 1 FROM worktrees WHERE key = ?", outermostKey).length > 0) continue;
      const drafts = group.flatMap((importedKey) => importedKey.drafts);
      for (const importedKey of group) {
        const [firstTask] = importedKey.tasks;
        const job = jobs.get(getJobId(firstTask?.id ?? ""));
        const mergedDrafts = drafts.filter(
          ({ status, destination }) => status === "merged" && destination.into === importedKey.key,
        );
        const stepDrafts =
          job && firstTask?.agent === "workflow"
            ? await convertSharedWorktree(context, importedKey, job, mergedDrafts)
            : convertHeldRounds(context, importedKey);
        for (const draft of stepDrafts) drafts.push(draft);
      }
      await store.write(() => insertGroup(context, group, drafts));
      await new Promise(setImmediate);
    }
    await repository.packBorrowedObjects();
    await database.sync();
    for (const key of keys.keys())
      for (const name of OLD_KEY_FILES) localDisk.remove(join(store.getPaths(key).directory, name));
    for (const name of ["old-places", "taken-over"]) localDisk.remove(join(stateDirectory, name));
    writeFileDurably(markerPath, markerText);
  });
}

function insertGroup({ store }: ChangeContext, group: ImportedKey[], drafts: ChangeDraft[]): void {
  const ids = new Map<ChangeDraft | undefined, number>();
  const getId = (draft?: ChangeDraft): number => ids.get(draft) ?? 0;
  for (const draft of drafts.toSorted((first, second) => first.time - second.time)) {
    const { time: _, steps: __, ...change } = draft;
    // Without tasks, the insertion appends no events.
    ids.set(draft, store.insert({ ...change, tasks: [] }).id);
  }
  for (const draft of drafts) {
    const { steps, tasks } = draft;
    const shared = steps && {
      includedIds: steps.included.map(getId),
      originalBase: steps.originalBase,
      startId: steps.isIndivisible ? getId(draft) : undefined,
    };
    const manualEdits = steps?.manualEdits.map(({ after, ...edit }) => ({ ...edit, afterChangeId: getId(after) }));
    store.update(getId(draft), { tasks, shared, manualEdits });
  }
  for (const { key, record, corrections } of group) {
    store.updateWorktree(key, record);
    for (const worktreeEvent of corrections)
      appendJobEvent(store.database, getJobId(worktreeEvent.task), worktreeEvent);
  }
}

/** Replaces the directories `lockPaths` with empty files, once no earlier version is doing isolated work. */
async function lockOutOldVersions(jobStore: JobStore, lockPaths: string[]): Promise<void> {
  const isIsolated = ({ worktree }: Task): boolean => worktree !== undefined;
  // A run holds no lease between two of its steps.
  const jobDirectories = jobStore
    .listJobIds()
    .filter((id) => jobStore.isOwnedByOldVersion(id) && jobStore.read(id)?.tasks.values().some(isIsolated))
    .map((id) => jobStore.getJobDirectory(id));
  for (const deadline = Date.now() + OLD_PROCESS_TIMEOUT_MS; ; await sleep(POLL_INTERVAL_MS)) {
    const owner = [...lockPaths, ...jobDirectories].flatMap(listOwnerFiles).map(readLiveOwner).find(Boolean);
    if (!owner && lockPaths.every(replaceLockWithFile)) return;
    if (Date.now() < deadline) continue;
    throw new UserError(
      owner
        ? `An earlier version of opun is doing isolated work in this project, in process ${Number.parseInt(owner, 10)}. ` +
            "Wait for that work to end, or quit that process, and try again."
        : `An earlier version of opun keeps using ${lockPaths.join(" or ")}. Quit it and try again.`,
    );
  }
}

function listOwnerFiles(directory: string): string[] {
  if (!lstatIfExists(directory)?.isDirectory()) return [];
  return fs.globSync(["owner.*", "*/owner.*"], { cwd: directory }).map((path) => join(directory, path));
}

function readLiveOwner(file: string): string | undefined {
  const identity = localDisk.read(file)?.toString();
  return identity && localDisk.isAlive(identity) ? identity : undefined;
}

/** Returns false if a process has acquired the lock meanwhile, since `rmdir` fails for a directory with its file. */
function replaceLockWithFile(path: string): boolean {
  const removeUnowned = (entry: string): void => {
    if (lstatIfExists(entry)?.isDirectory()) {
      for (const name of localDisk.list(entry)) removeUnowned(join(entry, name));
      ignoreErrorCode("ENOTEMPTY", () => fs.rmdirSync(entry));
    } else if (!readLiveOwner(entry)) localDisk.remove(entry);
  };
  if (lstatIfExists(path)?.isFile()) return true;
  removeUnowned(path);
  return localDisk.create(path, "");
}
