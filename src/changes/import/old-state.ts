// Reads what formats 1 and 2 stored in the directory of a key.
import { join } from "node:path";
import * as z from "zod";
import { UserError } from "../../base/user-error";
import { tryParseJson } from "../../formats/value";
import { localDisk } from "../../store/disk";
import { modeChangeSchema } from "../../worktrees/filesystem/mode-changes";
import { isReachableFromRef } from "../../worktrees/git/branches";
import type { ChangeContext } from "../context";

export const OLD_KEY_FILES = ["stretches.jsonl", "merged.patch", "scratch", "state.json"];

const workSchema = z.object({
  base: z.string(),
  conflicted: z.array(z.string()),
  beganAt: z.number().optional(),
  beganOn: z.string().optional(),
  detachedAt: z.string().optional(),
  commit: z.string().optional(),
  /** See `ChangeOrigin.headTree`. */
  beneath: z.string().optional(),
  /** See `Change.originalTree`. */
  original: z.string().optional(),
  /** The task's own tree, while the worktree has other files for a check. */
  aside: z.string().optional(),
  /** These go with `aside`, or with a shelved tree. */
  modeChanges: z.array(modeChangeSchema).default([]),
});

const mergeSchema = z.object({
  before: z.string(),
  after: z.string(),
  /** Missing in format 1. */
  at: z.number().optional(),
  into: z.string().optional(),
  branch: z.string().optional(),
  revertModeChanges: z.array(modeChangeSchema).default([]),
});

const stateSchema = z.object({
  worktree: z.string().optional(),
  /** Format 1 only: the ignored paths that were provided to the worktree. */
  borrowed: z.array(z.string()).optional(),
  isFilled: z.boolean().optional(),
  /** Present while the worktree may contain unmerged edits. */
  work: workSchema.optional(),
  /** Edits that have not landed and have no worktree. */
  shelved: z.object({ work: workSchema, tree: z.string(), isDropped: z.boolean() }).optional(),
  lost: z.boolean().optional(),
  leftBehind: z.array(z.string()).optional(),
  merges: z.array(mergeSchema),
  /** A branch update in progress. It has succeeded if the branch contains `commit`. */
  publishing: z.object({ commit: z.string(), merge: mergeSchema }).optional(),
});
export type OldState = z.infer<typeof stateSchema>;

/** A period in which at least one author was always working in a worktree. */
export interface EditInterval {
  /** The IDs of the tasks that worked there, and the keys that were merged there. */
  authors: string[];
  before: string;
  /** Missing if the process crashed. */
  after?: string;
  /** The worktree's base tree when the interval started. */
  base?: string;
  isUndone?: boolean;
}

type EditEvent =
  | ({ type: "began" | "merged"; author: string } & Pick<EditInterval, "before" | "after" | "base">)
  | { type: "joined"; author: string }
  | { type: "ended"; after: string }
  | { type: "undone"; authors: string[] };

export function readStateFile(directory: string): OldState | undefined {
  const file = join(directory, "state.json");
  const text = localDisk.read(file)?.toString();
  if (text === undefined) return undefined;
  const { data } = stateSchema.safeParse(tryParseJson(text));
  if (data) return data;
  throw new UserError(
    `Cannot import ${file}, which is damaged. Copy any work that you need out of its task's worktree, then delete the file.`,
  );
}

/** Returns the state of `key`, with the outcome of a branch update that a crash interrupted. */
export async function readOldState({ store, repository }: ChangeContext, key: string): Promise<OldState | undefined> {
  const state = readStateFile(store.getPaths(key).directory);
  if (!state?.publishing) return state;
  const { commit, merge } = state.publishing;
  const hasLanded = await isReachableFromRef(repository.project, `refs/heads/${merge.branch}`, commit);
  return hasLanded ? { ...state, work: undefined, shelved: undefined, merges: [...state.merges, merge] } : state;
}

/** Returns the intervals since the worktree of `key` was last populated, oldest first. Format 1 has none. */
export function readEditIntervals({ store }: ChangeContext, key: string): EditInterval[] {
  const lines = `${localDisk.read(join(store.getPaths(key).directory, "stretches.jsonl")) ?? ""}`.split("\n");
  const intervals: EditInterval[] = [];
  for (const event of lines.flatMap((line) => (tryParseJson(line) as EditEvent | undefined) ?? [])) {
    const last = intervals.at(-1);
    const open = last?.after === undefined ? last : undefined;
    if (event.type === "undone") {
      for (const interval of intervals)
        interval.isUndone ||= interval.authors.every((author) => event.authors.includes(author));
    } else if (event.type === "ended") {
      if (open) open.after = event.after;
    } else if (event.type === "joined" || (event.type === "merged" && open)) open?.authors.push(event.author);
    else intervals.push({ authors: [event.author], before: event.before, after: event.after, base: event.base });
  }
  return intervals;
}
