import { dirname, join } from "node:path";
import { isWithinAnyPath } from "../filesystem/byte-paths";
import { getEntryKind } from "../filesystem/files";
import { readWorktreeMetadata, type WorktreeMetadata } from "../filesystem/worktree-metadata";
import { PathRewriter } from "../rewriting/path-rewriter";
import { type GitRunner, stripTrailingSlashes } from "./git";
import {
  clearIndexFlags,
  listIndexAndUntracked,
  listPathsUntrackedByTask,
  listSubmodulePaths,
  parseIndexListing,
  parseSpecialEntries,
  readTaskIndexEntries,
  runUpdateIndex,
} from "./git-index";
import { ABSENT_MODE, getPaths, parseFileChanges, type TreeSnapshot } from "./trees";

export interface WorktreePaths {
  /** The files that the task created outside the ignored paths. */
  newPaths: string[];
  /** The files that the task added to its index although they are within the ignored paths. */
  forceAddedPaths: string[];
  /** The versioned files that are gone. */
  deletedPaths: string[];
  /** Exempts content that git has anyway, as when `.env` equals `.env.example`. */
  isVersionedBlob(blob: string): boolean;
}

export interface SnapshotOptions {
  /** Files in this tree are included even if they are now ignored. */
  base?: string;
  /** New files under these paths are never included. */
  excludedPaths?: string[];
  /** For a worktree: returns the new and force-added paths to include. */
  selectNewPaths?(metadata: WorktreeMetadata, paths: WorktreePaths): Promise<string[]>;
}

/**
 * Writes the working files under `root` as a git tree, with worktree paths in them rewritten to `project`. `git` uses the
 * temporary `index`, whose directory may be written too.
 */
export async function takeTreeSnapshot(
  git: GitRunner,
  { project, root, index }: { project: string; root: string; index: string },
  { base, excludedPaths = [], selectNewPaths }: SnapshotOptions,
): Promise<Omit<TreeSnapshot, "modeChanges">> {
  const metadata = readWorktreeMetadata(root);
  const [{ indexListing, untracked }, editedFiles, changesSinceBase, taskEntries] = await Promise.all([
    listIndexAndUntracked(git),
    git(["diff-files", "-z", "--raw", "--ignore-submodules=dirty"]).then(parseFileChanges),
    base ? git(["diff-index", "-z", "--cached", "--raw", base]).then(parseFileChanges) : [],
    metadata ? readTaskIndexEntries(git, root, metadata) : [],
  ]);
  const edited = getPaths(editedFiles);
  const specialEntries = parseSpecialEntries(indexListing);
  const submodules = new Set(listSubmodulePaths(specialEntries));
  const excluded = new Set([...excludedPaths, ...(metadata?.borrowed ?? [])]);
  const isFile = (path: string): boolean => getEntryKind(root, path) === "file";

  const unflaggedPaths = await clearIndexFlags(git, specialEntries, isFile);
  const initiallyTracked = new Set(taskEntries.length > 0 ? getPaths(parseIndexListing(indexListing)) : []);
  const addedByTask = getPaths(taskEntries).filter((path) => !initiallyTracked.has(path));
  const visiblePaths = [...untracked, ...addedByTask].filter(
    (path) => !isWithinAnyPath(path.replace(/\/$/, ""), excluded),
  );
  const missingFromIndex = getPaths(changesSinceBase.filter((change) => change.newMode === ABSENT_MODE));
  const newPaths =
    metadata && selectNewPaths
      ? await selectNewPaths(metadata, {
          newPaths: [...new Set(visiblePaths).difference(new Set(missingFromIndex))],
          forceAddedPaths: metadata.isForBranch ? addedByTask.filter((path) => isWithinAnyPath(path, excluded)) : [],
          deletedPaths: [...edited, ...missingFromIndex].filter((path) => !isFile(path)),
          isVersionedBlob: (blob) =>
            indexListing.includes(blob) || changesSinceBase.some(({ oldBlob }) => oldBlob === blob),
        })
      : visiblePaths;
  const excludedAdditions = getPaths(
    changesSinceBase.filter(({ oldMode, path }) => oldMode === ABSENT_MODE && isWithinAnyPath(path, excluded)),
  );
  // Files that the task untracked are omitted only for a branch: in a merge, omitting them would delete the user's
  // files.
  const omittedPaths = [
    ...excludedAdditions,
    ...(metadata?.isForBranch ? await listPathsUntrackedByTask(git, taskEntries) : []),
  ];
  const sparsePaths = new Set(getPaths(taskEntries.filter((entry) => entry.isSkipped)));
  const isPresent = (path: string): boolean =>
    isFile(path) || (submodules.has(path) && getEntryKind(root, path) === "directory");
  const deletedPaths = edited.filter((path) => !isPresent(path) && !sparsePaths.has(path));
  const files = [...newPaths, ...missingFromIndex].filter(isFile);
  await runUpdateIndex(git, ["--force-remove"], [...deletedPaths, ...omittedPaths]);
  const pathsToStage = new Set([...edited.filter(isPresent), ...unflaggedPaths, ...files]);
  for (const path of omittedPaths) pathsToStage.delete(path);
  await runUpdateIndex(git, ["--add", "--remove", "--replace"], [...pathsToStage]);
  const env = { GIT_WORK_TREE: join(dirname(index), "rewritten") };
  const pathRewriter = metadata && new PathRewriter(project, root, metadata.source);
  const rewrittenPaths = pathRewriter?.copyWithCheckoutPaths([...pathsToStage], env.GIT_WORK_TREE) ?? [];
  await runUpdateIndex((args, options) => git(args, { ...options, env }), [], rewrittenPaths);

  const repositories = stripTrailingSlashes(newPaths.filter((path) => path.endsWith("/")));
  // A partial clone lacks some blobs, and checking for them would download them.
  const tree = (await git(["write-tree", "--missing-ok"])).trim();
  return { root, index, repositories, rewrittenPaths, tree, editedFiles, addedPaths: files };
}
