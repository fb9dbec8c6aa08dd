// Converts the old state of one key into changes. That state decides what has landed; the journals say who did it.
import * as fs from "node:fs";
import { join } from "node:path";
import { getJobId } from "../../engine/job";
import type { Task, TaskEvent, WorktreeStatus } from "../../engine/task";
import { isPendingState } from "../../engine/worktree-changes";
import { localDisk } from "../../store/disk";
import { readWorktreeMetadata } from "../../worktrees/filesystem/worktree-metadata";
import { createGitCheckpointAt } from "../../worktrees/git/git-state";
import { type FileState, hasEdits, type TreeEdit } from "../change";
import type { NewChange, WorktreeRecord } from "../change-store";
import type { ChangeContext } from "../context";
import { invertModeChange, listEditedFiles } from "../tree-edits";
import { CONFLICT_NOTE_FILE, snapshotCheckout, snapshotWorktreeRoot, toFileState } from "../worktree/worktree-files";
import type { OldState } from "./old-state";

/** A change that has no ID yet. */
export interface ChangeDraft extends NewChange {
  /** Orders the IDs. */
  time: number;
  /** For a shared worktree. Becomes `shared` and `manualEdits`. */
  steps?: {
    included: ChangeDraft[];
    manualEdits: (TreeEdit & { after?: ChangeDraft })[];
    isIndivisible?: boolean;
    originalBase?: string;
  };
}

export interface ImportedKey {
  key: string;
  /** The tasks that used the key, oldest first. */
  tasks: Task[];
  /** Oldest first. */
  drafts: ChangeDraft[];
  record: WorktreeRecord;
  /** The root of the worktree that has the pending change. */
  root?: string;
  /** The tasks have made commits in that worktree. */
  hasCommits: boolean;
  /** The events that a crash kept out of the journals. */
  corrections: Extract<TaskEvent, { type: "task.transitioned" }>[];
}

export function getStartTime(task: Task | undefined): number {
  return task?.startedAt ?? task?.queuedAt ?? 0;
}

export async function convertKey(
  context: ChangeContext,
  key: string,
  state: OldState,
  tasks: Task[],
): Promise<ImportedKey> {
  const { pool } = context;
  const { worktree: name = "", work, leftBehind } = state;
  const isPopulated = name !== "" && pool.getOwnerKey(name) === key && (state.isFilled || state.borrowed);
  const root = isPopulated && fs.existsSync(pool.getRoot(name)) ? pool.getRoot(name) : undefined;
  const drafts = convertMerges(key, state, tasks);
  const unlandedDraft = await convertUnlandedWork(context, key, state, root, tasks, drafts.at(-1));
  if (unlandedDraft) drafts.push(unlandedDraft);
  for (const [index, draft] of drafts.entries()) {
    // The user's `git gc` may have deleted a tree, which must not keep the other keys from being imported.
    draft.files = await listEditedFiles(context.repository, draft).catch(() => []);
    const getIndex = (id?: string): number => tasks.findIndex((task) => task.id === id);
    const earlierTasks = tasks.slice(getIndex(drafts[index - 1]?.attempt) + 1, Math.max(getIndex(draft.attempt), 0));
    const lastEnded = earlierTasks.findLastIndex(({ worktree }) => /discarded|reverted/.test(`${worktree?.state}`));
    draft.tasks = [...earlierTasks.slice(lastEnded + 1).map(({ id }) => id), draft.attempt];
  }
  const isLost = !state.shelved && (state.lost ?? (work !== undefined && !root));
  const record: WorktreeRecord = {
    name: name || undefined,
    usedAt: root ? Date.now() : undefined,
    savedFiles: root && work?.aside ? { tree: work.aside, modeChanges: work.modeChanges } : undefined,
    hasUnsavedFiles: isLost || (root && work && tasks[0]?.agent === "workflow") || undefined,
    isOrphaned: tasks.length === 0 || undefined,
    leftBehind,
  };
  const head = root && work && readWorktreeMetadata(root)?.head;
  const hasCommits = root && head ? await createGitCheckpointAt(root, head) : false;
  const corrections = listCorrections(state, tasks, drafts);
  return { key, tasks, drafts, record, root: work && root, hasCommits, corrections };
}

function convertMerges(key: string, { merges }: OldState, tasks: Task[]): ChangeDraft[] {
  // Format 1 has no times. A task that is still `open` may have been killed after its merge.
  const mergedTasks = tasks.filter(({ worktree }) => worktree?.state === "merged");
  const candidates = mergedTasks.length < merges.length ? tasks : mergedTasks;
  return merges.map(({ into, branch, at: recordedAt, ...merge }, index) => {
    const task =
      (recordedAt === undefined
        ? candidates.at(index - merges.length)
        : tasks.findLast((candidate) => getStartTime(candidate) <= recordedAt)) ?? tasks[0];
    const at = recordedAt ?? (task?.endedAt ?? getStartTime(task)) + index / 100;
    return {
      ...{ key, attempt: task?.id ?? key, tasks: [], files: [], time: at },
      ...{ base: merge.before, tree: merge.after, modeChanges: merge.revertModeChanges.map(invertModeChange) },
      status: branch ? "branched" : "merged",
      destination: { into, branch },
      origin: { beganAt: getStartTime(task) },
      merge: { ...merge, at },
    };
  });
}

/** Returns the pending or discarded change of `key`, if it has one. */
async function convertUnlandedWork(
  context: ChangeContext,
  key: string,
  { shelved, work = shelved?.work }: OldState,
  root: string | undefined,
  tasks: Task[],
  landedDraft: ChangeDraft | undefined,
): Promise<ChangeDraft | undefined> {
  const task = tasks.at(-1);
  const { state = "kept", into, branch }: Partial<WorktreeStatus> = task?.worktree ?? {};
  const isPending = isPendingState(state) && (!landedDraft || landedDraft.attempt !== task?.id);
  if (!work && !isPending) return undefined;
  // An unchanged worktree was released without a record of its files.
  using checkout = work ? undefined : await snapshotCheckout(context);
  const base = work?.base ?? checkout?.tree ?? "";
  const savedTree = shelved?.tree ?? work?.aside;
  let files: FileState = { tree: savedTree ?? base, modeChanges: work?.modeChanges ?? [] };
  let status = isPendingState(state) ? state : "kept";
  if (shelved) status = shelved.isDropped ? "discarded" : state === "open" ? "held" : status;
  else if (root && work) {
    try {
      using snapshot = savedTree ? undefined : await snapshotWorktreeRoot(context, root, base);
      files = toFileState(snapshot ?? files);
    } catch {
      // An open change is committed when it is next needed, which reports the error.
      status = "open";
    }
  }
  if (!isPending && status !== "open" && !hasEdits({ base, ...files })) return undefined;
  const { beganAt = getStartTime(task), beganOn, detachedAt, commit, beneath: headTree, conflicted = [] } = work ?? {};
  const note = root && localDisk.read(join(root, CONFLICT_NOTE_FILE))?.toString();
  return {
    ...{ key, attempt: task?.id ?? key, tasks: [], files: [], time: Number.MAX_VALUE, base, ...files },
    status,
    destination: { into, branch },
    origin: { beganAt, beganOn, detachedAt, commit, headTree },
    originalTree: work?.original,
    conflict: !shelved && conflicted.length > 0 ? { paths: conflicted, note } : undefined,
  };
}

function listCorrections({ merges }: OldState, tasks: Task[], drafts: ChangeDraft[]): ImportedKey["corrections"] {
  const lastTasks = new Map(tasks.map((task) => [getJobId(task.id), task]));
  return [...lastTasks.values()].flatMap(({ id, worktree }) => {
    if (!worktree) return [];
    const { key, state } = worktree;
    const draft = drafts.findLast((candidate) => candidate.tasks.includes(id));
    const type = "task.transitioned";
    if (!draft) {
      const isReverted = state === "merged" && !worktree.into && worktree.files.length > 0 && merges.length === 0;
      return isReverted ? { type, task: id, worktree: { key, state: "reverted", files: worktree.files } } : [];
    }
    const { status, files, destination, attempt } = draft;
    const isOutdated = isPendingState(status)
      ? attempt === id && status !== state && status !== "open"
      : isPendingState(state);
    return isOutdated && status !== "superseded"
      ? { type, task: id, worktree: { key, state: status, files, ...destination } }
      : [];
  });
}
