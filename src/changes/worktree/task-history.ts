import { toSingleLine } from "../../base/text";
import { decodeByteString, isWithinAnyPath } from "../../worktrees/filesystem/byte-paths";
import { readFileOrSymlink } from "../../worktrees/filesystem/files";
import { getMetadataPaths, readWorktreeMetadata } from "../../worktrees/filesystem/worktree-metadata";
import { getBranchTip } from "../../worktrees/git/branches";
import { createWorktreeGitRunner, type GitRunner, isAncestor, splitLines } from "../../worktrees/git/git";
import { readGitFile, START_HEAD_FILE } from "../../worktrees/git/git-state";
import type { SnapshotRepository } from "../../worktrees/git/snapshot-repository";
import { ABSENT_MODE, type FileChange, getPaths, parseFileChanges } from "../../worktrees/git/trees";
import { IgnoredFiles } from "../../worktrees/sync/ignored-files";
import type { Change, ChangeDetails } from "../change";

/**
 * Copies the commits that the task made in the worktree `root` into the snapshot repository, and returns how they
 * relate to the branch. `fileChanges` are the task's final changes.
 */
export async function importTaskHistory(
  repository: SnapshotRepository,
  root: string,
  { origin, destination, branchOptions }: Change,
  fileChanges: FileChange[],
): Promise<Pick<ChangeDetails, "head" | "headBase" | "integration" | "holdReason">> {
  // If the task has corrupted its `.git`, only its files are used.
  const git = createWorktreeGitRunner(root, { allowedExitCode: 128 });
  const { commit: tip = "" } = origin;
  let headBase = readGitFile(root, START_HEAD_FILE) || tip;
  const head = (await git(["rev-parse", "--revs-only", "HEAD"])).trim();
  const mergeHeads = splitLines(readGitFile(root, "MERGE_HEAD"));
  if (!head || (head === headBase && mergeHeads.length === 0)) return {};
  // The commits that a resume has restored may have landed already.
  if (!(await isAncestor(git, tip, headBase))) {
    if (await isAncestor(git, tip, head)) headBase = tip;
    else if (head !== headBase && (await isAncestor(git, head, tip))) return {};
  }

  const range = ["rev-list", "--ignore-missing", head, `^${headBase}`, `^${tip}`];
  const initialRefs = readFileOrSymlink(getMetadataPaths(root).refsFile) ?? "";
  const input = initialRefs.replace(/^(\w+) .*$/gm, "^$1");
  const newCommits = splitLines(await git(range));
  const ownLines = splitLines(await git([...range, "--parents", "--stdin", "--not", "--remotes"], { input }));
  const parentsByCommit = new Map(ownLines.map((line) => [line.split(" ")[0] ?? "", line.split(" ").slice(1)]));
  const importedCommits = new Set(newCommits.filter((commit) => !parentsByCommit.has(commit)));
  const isRewritten = !(await isAncestor(git, headBase, head));
  const isIntegration =
    importedCommits.size + mergeHeads.length > 0 || (isRewritten && branchOptions?.isExisting === true);
  const hasMerge = parentsByCommit.values().some((parents) => parents.length > 1);
  if (isRewritten && !isIntegration) return {};

  for (const commit of mergeHeads) await repository.importCommit(root, commit);
  const replacedObjects = await git(["rev-list", "--objects", "--no-object-names", headBase, `^${head}`]);
  const safeBlobs = { fileChanges, committed: new Set(splitLines(replacedObjects)) };
  if (await mayContainIgnoredFile(repository, git, root, parentsByCommit, safeBlobs)) {
    // The squashed commit keeps the history that the task's commits built on.
    const importedParents = [...parentsByCommit.values()].flat().filter((commit) => importedCommits.has(commit));
    for (const commit of importedParents) await repository.importCommit(root, commit);
    return isIntegration ? { headBase, integration: { mergeHeads: [...importedParents, ...mergeHeads] } } : {};
  }
  await repository.importCommit(root, head);
  const { branch } = destination;
  const lostCommits =
    isRewritten && branch && (await getBranchTip(repository.project, branch))
      ? await listLostCommits(git, `${headBase}...${head}`, importedCommits.size > 0)
      : [];
  return {
    head,
    headBase,
    integration: isIntegration || hasMerge ? { mergeHeads } : undefined,
    holdReason:
      lostCommits.length > 0
        ? `It drops or rewrites these commits of ${branch}: ${toSingleLine(lostCommits.join(", "), 300)}.`
        : undefined,
  };
}

/**
 * Returns the commits on the left of the symmetric difference `range` that have no counterpart on its right: one with
 * the same patch or, after a rebase that resolved conflicts, with the same author, date and subject.
 */
async function listLostCommits(git: GitRunner, range: string, isRebase: boolean): Promise<string[]> {
  const args = ["rev-list", "--cherry-pick", "--no-merges", "--no-commit-header", "--format=%ae %at%x09%s", range];
  const counterparts = new Set(isRebase ? splitLines(await git([...args, "--right-only"])) : []);
  return splitLines(await git([...args, "--left-only"]))
    .filter((line) => !counterparts.has(line))
    .map((line) => `"${decodeByteString(line.slice(line.indexOf("\t") + 1))}"`);
}

/**
 * Returns whether the task's commits may contain a file that the user ignores, such as `.env`, which a push would
 * publish. The final `fileChanges` contain no such file, and a rebase only repeats the blobs that were `committed`.
 */
async function mayContainIgnoredFile(
  repository: SnapshotRepository,
  git: GitRunner,
  root: string,
  parentsByCommit: Map<string, string[]>,
  { fileChanges, committed }: { fileChanges: FileChange[]; committed: Set<string> },
): Promise<boolean> {
  const finalBlobs = new Map(fileChanges.map(({ path, newBlob }) => [path, newBlob]));
  const diffArgs = ["diff-tree", "--stdin", "--no-commit-id", "-r", "--root", "-z", "--raw"];
  const readDiffs = async (lines: string[]): Promise<FileChange[]> =>
    parseFileChanges(await git(diffArgs, { input: `${lines.join("\n")}\n` }));
  const files = await readDiffs([...parentsByCommit.keys()]);
  // A merge adds only the files that differ from all of its parents.
  for (const [commit, parents] of [...parentsByCommit].filter(([, { length }]) => length > 1)) {
    const diffs = Map.groupBy(await readDiffs(parents.map((parent) => `${commit} ${parent}`)), ({ path }) => path);
    files.push(...[...diffs.values()].filter(({ length }) => length === parents.length).flat());
  }
  const intermediateFiles = files.filter(
    ({ path, newMode, newBlob }) =>
      newMode !== ABSENT_MODE && finalBlobs.get(path) !== newBlob && !committed.has(newBlob),
  );
  if (intermediateFiles.length === 0) return false;
  const { borrowed = [], withheld = [] } = readWorktreeMetadata(root) ?? {};
  const excludedPaths = new Set([...borrowed, ...withheld]);
  const addedPaths = getPaths(intermediateFiles.filter(({ oldMode }) => oldMode === ABSENT_MODE));
  if (addedPaths.some((path) => isWithinAnyPath(path, excludedPaths))) return true;
  const ignoredFiles = new IgnoredFiles(repository, root);
  if (ignoredFiles.hasMatchingName(addedPaths.filter((path) => !finalBlobs.has(path)))) return true;
  const blobList = intermediateFiles.map(({ newBlob }) => `${newBlob}\n`).join("");
  const sizes = (await git(["cat-file", "--batch-check=%(objectsize)"], { input: blobList })).split("\n");
  const candidates = intermediateFiles.map(({ path, newBlob }, index) => ({
    path,
    blob: newBlob,
    size: Number(sizes[index]),
  }));
  return (await ignoredFiles.findCopies(candidates)).length > 0;
}
