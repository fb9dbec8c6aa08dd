// Records which ignored files a task built, and from which tree. Build output is valid only for that tree: a check on
// other files runs without it.
import * as z from "zod";
import { toSingleLine } from "../../base/text";
import { decodeByteString, isWithinAnyPath, resolveBytePath } from "../../worktrees/filesystem/byte-paths";
import { readFileStamp } from "../../worktrees/filesystem/file-stamps";
import { lstatIfExists, readJsonFile, removeTree, writeFileAtomically } from "../../worktrees/filesystem/files";
import { getPaths } from "../../worktrees/git/trees";
import { deleteIgnoredFiles } from "../../worktrees/sync/overlay";
import type { ChangeContext } from "../context";

const buildOutputSchema = z.object({
  /** Each file's path, the tree that it was built from, and its stamp, which a deleted file lacks. */
  files: z.array(z.object({ path: z.string(), tree: z.string(), stamp: z.string().optional() })),
  /** Some of it was written by the work itself. What only a check wrote, that check writes again. */
  isFromWork: z.boolean().optional(),
  /** A resume has kept the step without it. */
  isDropped: z.boolean().optional(),
});
export type BuildOutput = z.infer<typeof buildOutputSchema>;

export function readBuildOutput({ store }: Pick<ChangeContext, "store">, key: string): BuildOutput {
  return readJsonFile(store.getPaths(key).buildOutputFile, buildOutputSchema) ?? { files: [] };
}

export function saveBuildOutput({ store }: ChangeContext, key: string, output: BuildOutput): void {
  const { buildOutputFile } = store.getPaths(key);
  if (output.files.length > 0) writeFileAtomically(buildOutputFile, JSON.stringify(output));
  else removeTree(buildOutputFile);
}

/**
 * Adds `paths` of the worktree `root` to the build output of `key`. The files that have been written since they were last
 * recorded count as built from `tree`, if that is given.
 */
export function recordBuildOutput(
  context: ChangeContext,
  key: string,
  root: string,
  { paths = [], tree, isFromWork }: { paths?: string[]; tree?: string; isFromWork?: boolean },
): void {
  const previous = readBuildOutput(context, key);
  const previousFiles = new Map(previous.files.map((file) => [file.path, file]));
  const files = [...new Set([...previousFiles.keys(), ...paths])].map((path) => {
    const [file, stamp] = [previousFiles.get(path), readFileStamp(resolveBytePath(root, path))];
    return { path, stamp, tree: (file && file.stamp === stamp ? file.tree : (tree ?? file?.tree)) ?? "" };
  });
  saveBuildOutput(context, key, { files, isFromWork: isFromWork || previous.isFromWork });
}

/** Deletes from the worktree `root` the build output of `key` that was not built from `tree`. */
export async function deleteStaleOutput(
  context: ChangeContext,
  key: string,
  root: string,
  tree: string,
): Promise<void> {
  for (const [sourceTree, files] of Map.groupBy(readBuildOutput(context, key).files, (file) => file.tree))
    if ((await listSourceDifferences(context, key, sourceTree, tree)).length > 0)
      await deleteIgnoredFiles(root, getPaths(files));
}

/** Returns the paths in which two trees of `key` differ, except the run's own files: its workflows and outputs. */
export async function listSourceDifferences(
  { store, repository }: ChangeContext,
  key: string,
  firstTree: string,
  secondTree: string,
): Promise<string[]> {
  const runPaths = new Set(store.getWorktree(key).runPaths);
  return getPaths(await repository.listFileChanges(firstTree, secondTree)).filter(
    (path) => !/(^|\/)\.opencode\//.test(path) && !isWithinAnyPath(path, runPaths),
  );
}

/** Returns the names of the files that the work of `key` built and that the worktree `root` lacks, if there are any. */
export function formatMissingOutput(context: ChangeContext, key: string, root: string): string | undefined {
  const { files, isFromWork } = readBuildOutput(context, key);
  const missingPaths = getPaths(files).filter((path) => !lstatIfExists(resolveBytePath(root, path)));
  return isFromWork && missingPaths.length > 0 ? formatPaths(missingPaths) : undefined;
}

export function formatPaths(paths: string[]): string {
  return toSingleLine(paths.slice(0, 100).map(decodeByteString).join(", "), 200);
}
