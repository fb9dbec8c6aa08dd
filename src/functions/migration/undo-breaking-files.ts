import * as z from "zod";
import { defineStepFunction } from "../step-function";
import { openMigrationWorktree } from "./script-steps";

/** Bisecting takes up to two runs for each file, and a suite may take minutes. */
const MAX_CHECK_RUNS = 24;

export const undoBreakingFiles = defineStepFunction({
  name: "undo-breaking-files",
  description:
    "Runs the project's checks. If they fail, it bisects the files that the workflow has changed, apart from `keep`, and undoes those that break them.",
  input: z.object({ keep: z.array(z.string()).default([]) }),
  result: z.object({ undone: z.array(z.string()), cause: z.string() }),
  access: "write",
  async run({ keep }, context) {
    const failure = await context.runProjectChecks();
    if (!failure) return { data: { undone: [], cause: "" }, text: "" };
    const worktree = await openMigrationWorktree(context);
    const files = await worktree.readFiles();
    // New files come first, since the others may need them.
    const isNew = ([, { oldMode }]: [string, { oldMode: string }]): number => Number(/^0+$/.test(oldMode));
    const suspects = [...(await worktree.listChanges(worktree.baseTree, files.tree))]
      .sort((left, right) => isNew(right) - isNew(left))
      .flatMap(([path]) => (keep.includes(path) ? [] : path));
    const checkoutWith = async (paths: string[]): Promise<string[]> => {
      const undone = [...new Set(suspects).difference(new Set(paths))];
      await worktree.checkout(files, worktree.baseTree, undone);
      return undone;
    };
    const passingFiles = await findPassingSubset(suspects, async (paths) => {
      await checkoutWith(paths);
      return (await context.runProjectChecks()) === undefined;
    });
    const undone = await checkoutWith(passingFiles);
    return { data: { undone, cause: failure.cause }, text: `Undone: ${undone.join(", ")}` };
  },
});

/**
 * Returns those of `candidates`, which fail as a whole, that pass together. Candidates that are still undecided after
 * `MAX_CHECK_RUNS` are left out.
 */
export async function findPassingSubset<T>(candidates: T[], passes: (subset: T[]) => Promise<boolean>): Promise<T[]> {
  const accepted: T[] = [];
  let runCount = 0;
  /** Returns whether all of `group` was accepted. */
  const tryGroup = async (group: T[], isKnownToFail: boolean): Promise<boolean> => {
    if (runCount >= MAX_CHECK_RUNS) return false;
    if (!isKnownToFail) {
      runCount++;
      if (await passes([...accepted, ...group])) return accepted.push(...group) > 0;
    }
    const middle = Math.ceil(group.length / 2);
    if (group.length > 1) await tryGroup(group.slice(middle), await tryGroup(group.slice(0, middle), false));
    return false;
  };
  await tryGroup(candidates, true);
  return accepted;
}
