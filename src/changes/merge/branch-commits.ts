// Makes the commits that add a change to a branch, in the user's name.
import { getErrorMessage, UserError } from "../../base/user-error";
import { getJobId } from "../../engine/job";
import { decodeByteString, toByteString } from "../../worktrees/filesystem/byte-paths";
import { BranchBlockedError, getGitIdentityVariables, isInOtherRef } from "../../worktrees/git/branches";
import { isAncestor, runGit, splitNulTerminated } from "../../worktrees/git/git";
import type { SnapshotRepository } from "../../worktrees/git/snapshot-repository";
import { mergeTrees } from "../../worktrees/git/three-way-merge";
import { getPaths } from "../../worktrees/git/trees";
import type { Change } from "../change";
import type { ChangeContext } from "../context";
import { applyFileChanges } from "../worktree/worktree-files";

/** Returns the commit with the files `tree` that `branch` moves to from `tip` when `change` lands. */
export async function createChangeCommit(
  context: ChangeContext,
  change: Change & { message?: string },
  { branch, tip, tree }: { branch: string; tip: string; tree: string },
): Promise<string> {
  const { repository } = context;
  const isFixup = change.branchOptions?.isFixup && !change.integration;
  const foldedCommit = isFixup && (await foldIntoCommits(context, change, branch, tip, tree));
  if (foldedCommit) return foldedCommit;
  const parents = await chooseParents(repository, change, branch, tip);
  const [parent = tip, otherParent] = parents;
  if (!otherParent && (await repository.getCommitTree(parent)) === tree) return parent;
  return createUserCommit(repository, tree, parents, change.message ?? change.key);
}

/**
 * The task's own commits are kept if the branch has gained nothing that they lack. Otherwise plain commits are
 * replayed on `tip`, and a merge or a rebase is merged with it.
 */
async function chooseParents(
  repository: SnapshotRepository,
  { head, headBase, integration }: Change,
  branch: string,
  tip: string,
): Promise<string[]> {
  const git = repository.runGit;
  if (!head && !integration) return [tip];
  // The task's history would bring back the commits that the user has amended or dropped.
  if (headBase && !(await isAncestor(git, headBase, tip))) {
    if (!integration) return [await replayCommits(repository, headBase, head, tip)];
    throw new UserError(
      `The branch ${branch} was rewritten while the task merged or rebased it. Discard the work, and run the task again.`,
    );
  }
  const keepsHead = head && (headBase === tip || (await isAncestor(git, tip, head)));
  if (!keepsHead && !integration) return [await replayCommits(repository, headBase, head, tip)];
  const parents = [keepsHead ? head : tip];
  for (const commit of integration ? [head, ...integration.mergeHeads] : [])
    if (commit && !(await isAncestor(git, commit, parents[0] ?? tip))) parents.push(commit);
  return parents;
}

/** Returns `tip` with copies of the commits `base..head` on top, or `tip` itself if one of them conflicts. */
async function replayCommits(
  repository: SnapshotRepository,
  base: string | undefined,
  head: string | undefined,
  tip: string,
): Promise<string> {
  let newTip = tip;
  for (const { id, parent, message, author } of base && head ? await listCommits(repository, base, head) : []) {
    const [baseTree = "", ownTree = "", tipTree = ""] = await Promise.all(
      [parent, id, newTip].map((commit) => repository.getCommitTree(commit)),
    );
    const { tree, isClean } = await mergeTrees(repository, baseTree, ownTree, tipTree);
    if (!isClean) return tip;
    if (tree !== tipTree) newTip = await createUserCommit(repository, tree, [newTip], message, author);
  }
  return newTip;
}

/** Creates a commit as the user would: with their identity, and signed if `commit.gpgSign` is set. */
export async function createUserCommit(
  repository: SnapshotRepository,
  tree: string,
  parents: string[],
  message: string,
  authorVariables: Record<string, string> = {},
): Promise<string> {
  const { project } = repository;
  const [identity, signSetting] = await Promise.all([
    getGitIdentityVariables(project),
    runGit(project, ["config", "--type=bool", "commit.gpgSign"], { allowedExitCode: 1 }),
  ]);
  const options = { env: { ...identity, ...authorVariables }, input: toByteString(`${message.trim()}\n`) };
  const args = ["commit-tree", tree, ...parents.flatMap((parent) => ["-p", parent])];
  if (signSetting.trim() !== "true") return (await repository.runGit(args, options)).trim();
  await repository.refresh();
  const output = await repository.runGit([...args, "--gpg-sign"], options).catch((error) => {
    throw new BranchBlockedError(`commit.gpgSign is set, and signing failed: ${getErrorMessage(error)}`);
  });
  return output.trim();
}

/**
 * Rewrites the job's unpublished commits so that they end with `tree`. Each file's edit goes to the last commit that
 * changed that file, where it cannot conflict. Returns the new tip, or undefined if there are no such commits.
 */
async function foldIntoCommits(
  context: ChangeContext,
  change: Change,
  branch: string,
  tip: string,
  tree: string,
): Promise<string | undefined> {
  const { repository } = context;
  const commits = await listUnpublishedCommits(context, change, branch, tip);
  const indexByPath = new Map<string, number>();
  for (const [index, { id, parent }] of commits.entries())
    for (const path of getPaths(await repository.listFileChanges(parent, id))) indexByPath.set(path, index);
  const edits = await repository.listFileChanges(tip, tree);
  // Any other file, such as a new test, goes with the last of the edits that it may depend on.
  const knownIndexes = edits.flatMap(({ path }) => indexByPath.get(path) ?? []);
  const defaultIndex = knownIndexes.length > 0 ? Math.max(...new Set(knownIndexes)) : commits.length - 1;
  let newTip = commits[0]?.parent;
  for (const [index, { id, message, author }] of commits.entries()) {
    const includedEdits = edits.filter(({ path }) => (indexByPath.get(path) ?? defaultIndex) <= index);
    if (includedEdits.length === 0 || !newTip) {
      newTip = id;
      continue;
    }
    const newTree = id === tip ? tree : await applyFileChanges(context, id, includedEdits);
    if (newTree !== (await repository.getCommitTree(newTip)))
      newTip = await createUserCommit(repository, newTree, [newTip], message, author);
  }
  return newTip;
}

interface CommitRecord {
  id: string;
  parent: string;
  message: string;
  author: Record<string, string>;
}

/** Returns the last commits of `branch` that the job of `change` made and that no other ref has, oldest first. */
async function listUnpublishedCommits(
  { store, repository }: ChangeContext,
  { attempt }: Change,
  branch: string,
  tip: string,
): Promise<CommitRecord[]> {
  const landedChanges = store.listByJob(getJobId(attempt), ["branched"]);
  let start = tip;
  for (const { merge, integration } of landedChanges.toSorted((a, b) => (b.merge?.at ?? 0) - (a.merge?.at ?? 0)))
    if (merge?.commits?.[1] === start && !integration) start = merge.commits[0];
  const commits = await listCommits(repository, start, tip);
  let index = commits.length;
  while (index > 0 && !(await isInOtherRef(repository.project, branch, [commits[index - 1]?.id ?? tip]))) index--;
  return commits.slice(index);
}

/** Returns the commits `base..head`, which have one parent each, oldest first. */
async function listCommits(repository: SnapshotRepository, base: string, head: string): Promise<CommitRecord[]> {
  const args = [
    "log",
    "-z",
    "--reverse",
    "--no-show-signature",
    "--encoding=UTF-8",
    "--format=%H%n%P%n%an%n%ae%n%aI%n%B",
  ];
  // The user may have amended and pruned `base`.
  const output = await repository.runGit([...args, head, `^${base}`, "--"], { allowedExitCode: 128 });
  return splitNulTerminated(decodeByteString(output)).map((entry) => {
    const [id = "", parent = "", name = "", email = "", date = "", ...lines] = entry.split("\n");
    const author = { GIT_AUTHOR_NAME: name, GIT_AUTHOR_EMAIL: email, GIT_AUTHOR_DATE: date };
    return { id, parent, message: lines.join("\n"), author };
  });
}
