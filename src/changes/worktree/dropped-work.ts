// Detects that a task dropped uncommitted work that it started with, as `git checkout`, `stash` or `clean` would.
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { readWorktreeMetadata } from "../../worktrees/filesystem/worktree-metadata";
import { listPathsRestoredByGit, MAX_PATHSPEC_COUNT } from "../../worktrees/git/git-index";
import type { SnapshotRepository } from "../../worktrees/git/snapshot-repository";
import { mergeTrees } from "../../worktrees/git/three-way-merge";
import { ABSENT_MODE, type FileChange, getPaths } from "../../worktrees/git/trees";

interface TaskTrees {
  headTree: string;
  /** `headTree` with the uncommitted work. */
  baseTree: string;
  /** `baseTree` with the task's edits. */
  tree: string;
}

/** For each distinct line, how many occurrences a diff adds. Negative if it removes them. */
type LineDeltas = Map<string, number>;

/** Returns the paths whose uncommitted work the task in the worktree `root` has dropped. `listMergedFiles` returns the
 * files that tasks have written to the checkout. */
export async function findDroppedUncommittedPaths(
  snapshotRepository: SnapshotRepository,
  root: string,
  trees: TaskTrees,
  taskChanges: FileChange[],
  listMergedFiles: () => string[],
): Promise<string[]> {
  const userChanges = await snapshotRepository.listFileChanges(trees.headTree, trees.baseTree);
  const taskChangesByPath = new Map(taskChanges.map((change) => [change.path, change]));
  const { added = [], edited = [] } = Object.groupBy(userChanges, ({ oldMode }) =>
    oldMode === ABSENT_MODE ? "added" : "edited",
  );
  const revertedPaths = await findRevertedPaths(snapshotRepository, root, trees, edited, taskChangesByPath);
  // In a copy of a shared worktree, a step may undo a file of an earlier step. The user's own work is checked when the
  // shared worktree lands.
  const isSharedWorktreeCopy = readWorktreeMetadata(root)?.source !== undefined;
  const isRevertAllowed = isSharedWorktreeCopy && revertedPaths.length < edited.length;
  const writtenBlobs = new Set(taskChanges.map(({ newBlob }) => newBlob));
  const isDeleted = ({ path }: FileChange): boolean => taskChangesByPath.get(path)?.newMode === ABSENT_MODE;
  // Renaming a file is a normal edit, and so is deleting one that a task made.
  const lostFiles = added.filter((file) => isDeleted(file) && !writtenBlobs.has(file.newBlob));
  const mergedFiles = new Set(lostFiles.length > 0 ? listMergedFiles() : []);
  const cleanedFiles = lostFiles.filter(
    ({ path }) => added.every(isDeleted) || !(isSharedWorktreeCopy || mergedFiles.has(decodeByteString(path))),
  );
  return [...(isRevertAllowed ? [] : revertedPaths), ...getPaths(cleanedFiles)];
}

/** Returns the paths of those `userChanges` that the task undid, even if it then made other edits to the file. */
async function findRevertedPaths(
  snapshotRepository: SnapshotRepository,
  root: string,
  { headTree, baseTree, tree }: TaskTrees,
  userChanges: FileChange[],
  taskChanges: Map<string, FileChange>,
): Promise<string[]> {
  const overlappingChanges = userChanges.filter(({ path }) => taskChanges.has(path));
  if (overlappingChanges.length === 0) return [];
  const paths = getPaths(overlappingChanges);
  const [userDeltas, taskDeltas, restoredPaths] = await Promise.all([
    readLineDeltas(snapshotRepository, headTree, baseTree, paths),
    readLineDeltas(snapshotRepository, baseTree, tree, paths),
    listPathsRestoredByGit(snapshotRepository.createGitRunner(root), root, overlappingChanges),
  ]);
  const revertedPaths: string[] = [];
  let conflictedPaths: string[] | undefined;
  const isRewrittenInPlace = async (path: string): Promise<boolean> => {
    conflictedPaths ??= (await mergeTrees(snapshotRepository, headTree, baseTree, tree)).conflictedPaths;
    return conflictedPaths.includes(path);
  };
  const isReverted = async ({ path, oldMode, oldBlob, newBlob }: FileChange, taskChange: FileChange) => {
    if (taskChange.newBlob === oldBlob && taskChange.newMode === oldMode) return true;
    if (taskChange.newMode === ABSENT_MODE) return false;
    const userLines = [...(userDeltas.get(`${oldBlob}..${newBlob}`) ?? [])].filter(([, delta]) => delta !== 0);
    const taskLines = taskDeltas.get(`${newBlob}..${taskChange.newBlob}`);
    const undoneLines = userLines.filter(([line, delta]) => delta * (taskLines?.get(line) ?? 0) < 0);
    // A binary file has no lines. A script that restores the user's edits afterwards (`git stash pop`) undoes none.
    if (restoredPaths.get(path) === "restored") return undoneLines.length > 0 || userLines.length === 0;
    if (undoneLines.length === 0 || undoneLines.length < userLines.length) return false;
    if (restoredPaths.get(path) === "staged" && !keepsMostWords(userLines, taskLines)) return true;
    // Lines that the user only added also disappear when the task rewrites them, which is a normal edit.
    return userLines.some(([, delta]) => delta < 0) || !(await isRewrittenInPlace(path));
  };
  for (const change of overlappingChanges) {
    const taskChange = taskChanges.get(change.path);
    if (taskChange && (await isReverted(change, taskChange))) revertedPaths.push(change.path);
  }
  return revertedPaths;
}

/** Returns whether the lines that the task added look like a rewrite of those that the user added. */
function keepsMostWords(userLines: Iterable<[string, number]>, taskLines: Iterable<[string, number]> = []): boolean {
  const listAddedWords = (lines: Iterable<[string, number]>): Set<string> =>
    new Set([...lines].flatMap(([line, delta]) => (delta > 0 && line.toLowerCase().match(/[\w\x80-\xff]+/g)) || []));
  const userWords = listAddedWords(userLines);
  return 2 * userWords.intersection(listAddedWords(taskLines)).size >= userWords.size;
}

/** Returns the line deltas of the text files among `paths`, keyed by `OLD_BLOB..NEW_BLOB`. */
async function readLineDeltas(
  snapshotRepository: SnapshotRepository,
  fromTree: string,
  toTree: string,
  paths: string[],
): Promise<Map<string, LineDeltas>> {
  const deltasByBlobs = new Map<string, LineDeltas>();
  const args = ["--literal-pathspecs", "diff-tree", "-r", "--unified=0", "--full-index", fromTree, toTree, "--"];
  for (let start = 0; start < paths.length; start += MAX_PATHSPEC_COUNT) {
    const pathspecs = paths.slice(start, start + MAX_PATHSPEC_COUNT).map(decodeByteString);
    for (const patch of (await snapshotRepository.runGit([...args, ...pathspecs])).split("\ndiff --git ")) {
      const deltas: LineDeltas = new Map();
      for (const line of patch.split("\n@@").slice(1).join("\n@@").split("\n")) {
        if (!/^[+-]/.test(line)) continue;
        deltas.set(line.slice(1), (deltas.get(line.slice(1)) ?? 0) + (line.startsWith("+") ? 1 : -1));
      }
      deltasByBlobs.set(/\nindex (\w+\.\.\w+)/.exec(patch)?.[1] ?? "", deltas);
    }
  }
  return deltasByBlobs;
}
