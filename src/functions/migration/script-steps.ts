// The two uses of a migration's script: on a pilot before the approval, and on all other files after it.
import { relative, resolve, sep } from "node:path";
import * as z from "zod";
import { isInside } from "../../base/paths";
import { formatCount, toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { defineStepFunction, type FunctionContext } from "../step-function";
import type { MigrationWorktree } from "./migration-worktree";
import { checkFiles, getScriptPath, runScript } from "./run-script";

const PILOT_SIZE = 2;

const filesSchema = z.array(z.string());
const scriptInputSchema = z.object({
  files: filesSchema.default([]),
  script: z.string().default(""),
  pattern: z.string().optional(),
  check: z.string().optional(),
});

export const trialResultSchema = z.object({
  /** The pilot files that the script has changed. */
  done: filesSchema,
  /** The pilot files for agents. */
  sample: filesSchema,
  /** All files outside the pilot, and those of them that the script can do. */
  left: filesSchema,
  scripted: filesSchema,
  /** Why the script is of no use. */
  problem: z.string(),
  /** Milliseconds for the script and the check of one file, and for one run of the project's checks. */
  timing: z.object({ file: z.number(), checks: z.number() }),
});

export async function openMigrationWorktree(context: FunctionContext): Promise<MigrationWorktree> {
  return (await import("./migration-worktree")).MigrationWorktree.open(context);
}

export const tryScript = defineStepFunction({
  name: "try-script",
  description:
    "Finds which of `files` the `script` can do, and keeps its edits of two if they pass `check` and the project's checks. `sample` has two of the others.",
  input: scriptInputSchema,
  result: trialResultSchema,
  access: "write",
  async run(input, context) {
    const { clock } = context;
    const files = [...new Set(input.files.map((file) => toWorkingPath(context, file)))];
    const timing = { file: 0, checks: 0 };
    const finish = (scriptedFiles: string[], problem = "") => {
      const done = scriptedFiles.slice(0, PILOT_SIZE);
      const sample = files.filter((file) => !scriptedFiles.includes(file)).slice(0, PILOT_SIZE);
      const left = files.filter((file) => !done.includes(file) && !sample.includes(file));
      const text = problem || `The script can do ${scriptedFiles.length} of ${formatCount(files.length, "file")}.`;
      return { data: { done, sample, left, scripted: scriptedFiles.slice(PILOT_SIZE), problem, timing }, text };
    };
    if (!input.script.trim() || files.length === 0) return finish([]);

    const worktree = await openMigrationWorktree(context);
    const start = await worktree.readFiles();
    let startTime = clock.now();
    const run = await runScript(context, worktree, input, files);
    timing.file = (clock.now() - startTime) / files.length;
    const pilotFiles = run.files.slice(0, PILOT_SIZE);
    const findProblem = async (): Promise<string | undefined> => {
      if (pilotFiles.length === 0) return run.reason;
      await worktree.checkout(start, run.tree, pilotFiles);
      startTime = clock.now();
      const checked = await checkFiles(context, input, pilotFiles);
      timing.file += (clock.now() - startTime) / pilotFiles.length;
      if (checked.files.length < pilotFiles.length) return checked.reason;
      startTime = clock.now();
      const failure = await context.runProjectChecks();
      // The first call also runs them on the old code.
      timing.checks = (clock.now() - startTime) / 2;
      return failure?.cause;
    };
    const problem = await findProblem();
    // This also undoes the formatter's edits, which the script could not reproduce. The last check makes them again.
    await worktree.checkout(start, run.tree, problem === undefined ? pilotFiles : []);
    return problem === undefined ? finish(run.files) : finish([], problem);
  },
});

export const applyScript = defineStepFunction({
  name: "apply-script",
  description:
    "Runs `script` on `files`, if it reproduces the edits already made to the `pilot` files. It undoes each file that fails `check` or still matches `pattern`.",
  input: scriptInputSchema.extend({ pilot: filesSchema.default([]) }),
  result: z.object({ done: filesSchema, left: filesSchema }),
  access: "write",
  async run(input, context) {
    const { files } = input;
    const finish = (done: string[], text: string) => ({
      data: { done, left: [...new Set(files).difference(new Set(done))] },
      text,
    });
    if (!input.script.trim() || files.length === 0) return finish([], "");

    const worktree = await openMigrationWorktree(context);
    const start = await worktree.readFiles();
    const approvedChanges = await worktree.listChanges(worktree.baseTree, start.tree);
    await worktree.checkout(start, worktree.baseTree, input.pilot);
    const run = await runScript(context, worktree, input, [...input.pilot, ...files]);
    const differences = await worktree.listChanges(start.tree, run.tree);
    // It may decline a pilot file, as it may any other.
    const attemptedFiles = input.pilot.filter((file) => run.files.includes(file));
    const differingFile = attemptedFiles.find((file) => differences.has(file));
    if (differingFile !== undefined || !attemptedFiles.some((file) => approvedChanges.has(file))) {
      await worktree.checkout(start);
      const detail = differingFile === undefined ? "edits" : `edit of ${differingFile}`;
      return finish([], `The script was not used, since it does not reproduce the approved ${detail}.`);
    }
    const changedFiles = run.files.filter((file) => !input.pilot.includes(file));
    await worktree.checkout(start, run.tree, changedFiles);
    const { files: done } = await checkFiles(context, input, changedFiles);
    if (input.check) await worktree.checkout(start, run.tree, done);
    return finish(done, `The script reproduces the approved edits. It is in ${getScriptPath(context)}`);
  },
});

/** Returns a path that a model gave as a normalized path from the working directory. */
function toWorkingPath({ directory, directories }: FunctionContext, file: string): string {
  const path = resolve(directory, file.trim());
  const root = [directory, directories.directory].find((candidate) => isInside(candidate, path));
  if (root === undefined)
    throw new UserError(`"${toSingleLine(file)}" in "files" is not a file in the working directory.`);
  return relative(root, path).replaceAll(sep, "/");
}
