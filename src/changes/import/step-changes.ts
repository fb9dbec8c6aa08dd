// Formats 1 and 2 have no changes for the steps in a shared worktree. This module derives them from the edit intervals.
// An unfinished step's edits had stayed in the worktree, so each interval becomes a merged change: a command that runs
// again undoes it, and an agent goes on from it.
import { isAtOrInside } from "../../base/paths";
import type { Job } from "../../engine/job";
import type { Task } from "../../engine/task";
import { isPendingState } from "../../engine/worktree-changes";
import { decodeByteString, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { lstatIfExists } from "../../worktrees/filesystem/files";
import { type FileState, hasEdits, type TreeEdit } from "../change";
import type { ChangeContext } from "../context";
import { applyEdit, invertModeChange, listEditedFiles } from "../tree-edits";
import { applyFileChanges } from "../worktree/worktree-files";
import { type ChangeDraft, getStartTime, type ImportedKey } from "./key-changes";
import { type EditInterval, readEditIntervals } from "./old-state";

/** Returns the changes of the earlier rounds of a step with `land: hold`, which a later round starts from. */
export function convertHeldRounds(context: ChangeContext, { key, tasks, drafts }: ImportedKey): ChangeDraft[] {
  const [draft] = drafts;
  if (!draft || !isPendingState(draft.status)) return [];
  return readEditIntervals(context, key).flatMap(({ authors: [author], base, after, isUndone }) => {
    const task = tasks.find(({ id }) => id === author && id !== draft.attempt);
    if (!task || !base || !after || isUndone) return [];
    const fields = { attempt: task.id, tasks: [task.id], base, tree: after, time: getStartTime(task) };
    return { ...draft, ...fields, conflict: undefined, originalTree: undefined };
  });
}

/**
 * Returns the changes of the steps that worked in the shared worktree, and sets `steps` in its drafts. `mergedDrafts`
 * are those of the isolated steps that were merged into it.
 */
export async function convertSharedWorktree(
  context: ChangeContext,
  { key, drafts, root, hasCommits, tasks: ownerTasks }: ImportedKey,
  job: Job,
  mergedDrafts: ChangeDraft[],
): Promise<ChangeDraft[]> {
  const allIntervals = readEditIntervals(context, key);
  for (const draft of mergedDrafts)
    if (allIntervals.findLast(({ authors }) => authors.includes(draft.key))?.isUndone) draft.status = "undone";
  const stepDrafts: ChangeDraft[] = [];
  let landedDrafts: ChangeDraft[] = [];
  for (const draft of drafts) {
    const isInPeriod = (time: number): boolean =>
      time >= getStartTime(job.tasks.get(draft.tasks[0] ?? "")) && time <= draft.time;
    const tasks = [...job.tasks.values()].filter((task) => !task.worktree && isInPeriod(getStartTime(task)));
    const merges = mergedDrafts.filter(({ status, time }) => status === "merged" && isInPeriod(time));
    const taskIds = new Set(tasks.map(({ id }) => id));
    const intervals = allIntervals.filter(({ authors }) => authors.some((author) => taskIds.has(author)));
    if (intervals.length === 0)
      intervals.push(await guessInterval(context, job, draft, tasks, merges, draft.merge ? undefined : root));
    const newDrafts: ChangeDraft[] = [];
    for (const interval of intervals.filter(({ isUndone }) => !isUndone))
      newDrafts.push(...(await convertInterval(context, job, draft, interval, merges)));
    const parts = [...merges, ...newDrafts].sort((first, second) => first.time - second.time);
    const isIndivisible =
      parts.some(({ group }) => group) ||
      (draft.originalTree ?? draft.conflict) !== undefined ||
      !hasEdits(draft) ||
      hasCommits ||
      // The rounds of held work share a key, and a resume restores only the steps of its own round.
      ownerTasks.some(({ step }) => step !== ownerTasks[0]?.step) ||
      allIntervals.some(({ base = draft.base }) => base !== draft.base);
    const manualEdits = await assignEdits(context, draft, parts, isIndivisible || !isPendingState(draft.status));
    draft.steps = {
      included: [...landedDrafts, ...parts],
      manualEdits,
      isIndivisible,
      originalBase: intervals[0]?.base,
    };
    if (draft.merge) landedDrafts = draft.steps.included;
    stepDrafts.push(...newDrafts);
  }
  return stepDrafts;
}

/**
 * Returns one interval for all `tasks`, whose intervals were not recorded. In the worktree `root`, the files' times
 * show which were edited by hand afterwards, and whether an unfinished command wrote any.
 */
async function guessInterval(
  context: ChangeContext,
  job: Job,
  { attempt, base, tree }: ChangeDraft,
  tasks: Task[],
  merges: ChangeDraft[],
  root: string | undefined,
): Promise<EditInterval> {
  const getEndTime = (task?: Task): number => (task?.outcome?.state !== "interrupted" && task?.endedAt) || Infinity;
  const owner = job.tasks.get(attempt);
  const fileChanges = (root ? await context.repository.listFileChanges(base, tree) : []).map((change) => ({
    ...change,
    time: Math.floor(lstatIfExists(resolveBytePath(root ?? "", change.path))?.mtimeMs ?? 0),
  }));
  const stepEdits = fileChanges.filter(({ time }) => time <= getEndTime(owner));
  const isAuthor = (task: Task): boolean =>
    (task.step ?? "").startsWith(owner?.step === undefined ? "" : `${owner.step}/`) &&
    /agent|shell/.test(`${job.run?.steps.get(task.step ?? "")?.kind}`) &&
    (!isRepeated(job, task) || stepEdits.some(({ time }) => time >= getStartTime(task) && time <= getEndTime(task)));
  const after = stepEdits.length < fileChanges.length ? await applyFileChanges(context, base, stepEdits) : tree;
  return {
    authors: [...tasks.filter(isAuthor).map(({ id }) => id), ...merges.map(({ key }) => key)],
    before: base,
    after,
  };
}

/** Returns a change for each task of `interval`. If it has several authors, they form a group whose first has the edits. */
async function convertInterval(
  context: ChangeContext,
  job: Job,
  owner: ChangeDraft,
  { authors, before, base, after = base === owner.base ? owner.tree : before }: EditInterval,
  merges: ChangeDraft[],
): Promise<ChangeDraft[]> {
  const { repository } = context;
  const tasks = authors.flatMap((id) => job.tasks.get(id) ?? []).filter(({ worktree }) => !worktree);
  const startTime = getStartTime(tasks[0]);
  if (tasks.length === 0) return [];
  const inseparableMerges: ChangeDraft[] = [];
  let tree = after;
  for (const merge of merges.filter(({ key }) => authors.includes(key)).sort((a, b) => b.time - a.time)) {
    const files = await mergeEdit(context, tree, { base: merge.tree, tree: merge.base, modeChanges: [] });
    if (files) tree = files.tree;
    else inseparableMerges.push(merge);
  }
  if (tree === before) return [];
  const group = tasks.length + inseparableMerges.length > 1 ? tasks[0]?.id : undefined;
  // The partial edits of a command cannot be removed without those of the rest of its group, which then run again.
  const isUndone = tasks.some((task) => isRepeated(job, task) && (group || task.agent === "hook"));
  const status = isUndone ? "undone" : "merged";
  for (const merge of inseparableMerges) Object.assign(merge, { group, status });
  const edit = { base: before, tree, modeChanges: [] };
  const files = await listEditedFiles(repository, edit).catch(() => []);
  return tasks.flatMap((task, index) => {
    // The journal does not list a step's hooks, so a finished one counts as part of the attempt before it.
    const { attempts = [] } = job.run?.steps.get(task.step ?? "") ?? {};
    const attempt =
      task.agent === "hook" && !isUndone
        ? attempts.findLast(({ task: id }) => getStartTime(job.tasks.get(id)) <= getStartTime(task))?.task
        : task.id;
    if (!attempt && !group) return [];
    const ownEdit = { ...edit, base: index === 0 ? before : tree };
    return {
      ...{ key: task.id, attempt: attempt ?? task.id, tasks: [task.id], status, group, files, time: startTime },
      ...ownEdit,
      destination: { into: owner.key },
      origin: { beganAt: startTime },
      merge: { before: ownEdit.base, after: tree, at: startTime },
    };
  });
}

/** Gives `parts` their share of the mode changes of `owner`. Returns the edits of `owner` that none of them has. */
async function assignEdits(
  context: ChangeContext,
  owner: ChangeDraft,
  parts: ChangeDraft[],
  skipsManualEdits: boolean,
): Promise<NonNullable<ChangeDraft["steps"]>["manualEdits"]> {
  const modeChanges = owner.modeChanges.filter((modeChange) => {
    if (parts.some((part) => part.modeChanges.some(({ path }) => path === modeChange.path))) return false;
    const part = parts.find(({ files }) => files.some((file) => isAtOrInside(decodeByteString(modeChange.path), file)));
    if (!part?.merge) return true;
    part.modeChanges = [...part.modeChanges, modeChange];
    part.merge.revertModeChanges = part.modeChanges.map(invertModeChange);
    return false;
  });
  if (skipsManualEdits) return [];
  const manualEdits = [];
  let tree = owner.base;
  for (const [index, part] of parts.entries()) {
    const files = await mergeEdit(context, tree, part);
    if (!files) manualEdits.push({ base: tree, tree: part.base, modeChanges: [], after: parts[index - 1] });
    tree = (files ?? part).tree;
  }
  return [...manualEdits, { base: tree, tree: owner.tree, modeChanges, after: parts.at(-1) }].filter(hasEdits);
}

function mergeEdit({ repository }: ChangeContext, tree: string, edit: TreeEdit): Promise<FileState | undefined> {
  return applyEdit(repository, { tree, modeChanges: [] }, edit).catch(() => undefined);
}

/** Returns whether `task` is an unfinished command, which a resume runs again. */
function isRepeated({ run }: Job, { agent, step = "", outcome }: Task): boolean {
  if (agent === "hook") return outcome?.state === "interrupted" || outcome?.state === "cancelled";
  const { kind, result } = run?.steps.get(step) ?? {};
  return kind === "shell" && outcome?.state !== "completed" && result?.state !== "completed";
}
