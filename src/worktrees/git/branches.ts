// Queries, validates and moves the branches in the user's repository.
import { existsSync, globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { getErrorMessage, UserError } from "../../base/user-error";
import { decodeByteString, toByteString } from "../filesystem/byte-paths";
import { isAncestor, runGit, splitLines } from "./git";
import { resolveGitDirectory } from "./repository";

const FETCH_TIMEOUT_MS = 120_000;

/** A commit cannot be made or added to a branch until the user has done something, so the work is held. */
export class BranchBlockedError extends UserError {}

async function queryGit(project: string, args: string[]): Promise<string> {
  return decodeByteString(await runGit(project, args, { allowedExitCode: 1 })).trim();
}

async function listRefs(project: string, filters: string[]): Promise<string[]> {
  return splitLines(await queryGit(project, ["for-each-ref", "--format=%(refname)", ...filters]));
}

/** Returns the name of the branch that is checked out in `project`, or "" if HEAD is detached. */
export async function getCurrentBranch(project: string): Promise<string> {
  return (await queryGit(project, ["symbolic-ref", "--quiet", "HEAD"])).replace(/^refs\/heads\//, "");
}

/** Returns the ID of the commit `name` in `project`, or "" if there is no such commit. */
export function resolveCommit(project: string, name: string): Promise<string> {
  return queryGit(project, ["rev-parse", "--verify", "--quiet", "--end-of-options", `${name}^{commit}`]);
}

/** Returns the commit ID that `branch` points to, or "" if the branch does not exist. */
export function getBranchTip(project: string, branch: string): Promise<string> {
  return resolveCommit(project, `refs/heads/${branch}`);
}

/** Returns the commit ID of HEAD in `project`. Throws a `UserError` if the repository has no commits. */
export async function requireHeadCommit(project: string): Promise<string> {
  const commit = await resolveCommit(project, "HEAD");
  if (commit) return commit;
  throw new UserError(`Cannot create a branch: the repository ${project} has no commits. Make a commit first.`);
}

/** Returns the commit that `base` names, which may be a branch that only a remote has. */
export async function requireBaseCommit(project: string, base: string): Promise<string> {
  const commit = (await resolveCommit(project, base)) || (await resolveCommit(project, `refs/remotes/origin/${base}`));
  if (commit) return commit;
  throw new UserError(`"base" must be a branch or commit of ${project}, but is "${base}". Fetch it, or give another.`);
}

/** Returns whether `commit` is in the history of `ref`. False if either does not exist. */
export function isReachableFromRef(project: string, ref: string, commit: string): Promise<boolean> {
  return isAncestor((args, options) => runGit(project, args, options), commit, ref);
}

/** Returns whether a ref other than `branch`, such as a remote-tracking ref, has one of `commits` in its history. */
export async function isInOtherRef(project: string, branch: string, commits: string[]): Promise<boolean> {
  const filters = commits.map((commit) => `--contains=${commit}`);
  return (await listRefs(project, filters)).some((ref) => ref !== `refs/heads/${branch}`);
}

/**
 * Returns whether a stash entry, or a commit of a ref that HEAD does not contain, has changed one of `paths` since the
 * time `sinceMs`.
 */
export async function hasUnmergedCommitsFor(project: string, paths: string[], sinceMs: number): Promise<boolean> {
  const stashes = await queryGit(project, ["rev-list", "--walk-reflogs", "--ignore-missing", "refs/stash", "--"]);
  const pathspecs = paths.map((path) => `:(literal)${path.split("\n")[0]}`);
  const input = toByteString(`${[...splitLines(stashes), "--", ...pathspecs].join("\n")}\n`);
  const since = `--max-age=${Math.floor(sinceMs / 1000)}`;
  const args = ["rev-list", "--max-count=1", "--full-history", "--ignore-missing", since, "--all", "^HEAD", "--stdin"];
  return (await runGit(project, args, { input })) !== "";
}

/**
 * Throws a `UserError` unless `branch` is a valid name that conflicts with no branch, tag or remote-tracking ref. A
 * path prefix conflicts too: git cannot store both `a` and `a/b`.
 */
export async function requireNewBranch(project: string, branch: string): Promise<void> {
  await requireValidBranchName(project, branch);
  const sameNameRefs = ["tags", "remotes"].map((kind) => `refs/${kind}/${branch}`);
  const refs = await listRefs(project, ["refs/heads", ...sameNameRefs]);
  const ambiguousRef = refs.find((ref) => sameNameRefs.includes(ref));
  if (ambiguousRef)
    throw new UserError(`The branch name ${branch} is ambiguous with the ref ${ambiguousRef}. Use another name.`);
  const branchNames = refs.filter((ref) => ref.startsWith("refs/heads/")).map((ref) => ref.slice("refs/heads/".length));
  const isConflictingName = (name: string): boolean =>
    `${name}/`.startsWith(`${branch}/`) || branch.startsWith(`${name}/`);
  const conflictingBranch = branchNames.find(isConflictingName);
  if (conflictingBranch)
    throw new UserError(
      conflictingBranch === branch
        ? `The branch ${branch} already exists. Give another name in "branch" or --branch, or continue it with "onto" or --onto.`
        : `Cannot create the branch ${branch}: the branch ${conflictingBranch} already exists, and git stores a branch name as a path. Give another name in "branch" or --branch.`,
    );
}

async function requireValidBranchName(project: string, branch: string): Promise<void> {
  const ref = `refs/heads/${branch}`;
  const isValid = (await queryGit(project, ["check-ref-format", "--normalize", ref])) === ref;
  if (!isValid || /^(-|refs\/)/.test(branch) || branch === "HEAD")
    throw new UserError(`"${branch}" is not a valid git branch name. Use letters, digits, "-" and "/".`);
}

/**
 * Returns the local branch for `name`, which may have a remote's prefix. A branch that only a remote has is fetched and
 * gets a local tracking branch. Throws a `UserError` if there is no such branch.
 */
export async function ensureLocalBranch(project: string, name: string): Promise<string> {
  await requireValidBranchName(project, name);
  if (await getBranchTip(project, name)) return name;
  const allRemotes = splitLines(await queryGit(project, ["remote"]));
  const namedRemote = allRemotes.find((remote) => name.startsWith(`${remote}/`));
  const branch = namedRemote ? name.slice(namedRemote.length + 1) : name;
  await requireValidBranchName(project, branch);
  if (await getBranchTip(project, branch)) return branch;
  const defaultRemote = (await queryGit(project, ["config", "checkout.defaultRemote"])) || "origin";
  const remotes = namedRemote
    ? [namedRemote]
    : allRemotes.toSorted((first, second) => Number(second === defaultRemote) - Number(first === defaultRemote));
  const fetchErrors: string[] = [];
  for (const remote of remotes) {
    const remoteRef = `refs/remotes/${remote}/${branch}`;
    const args = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-maintenance", "--", remote];
    const options = { env: { GIT_TERMINAL_PROMPT: "0" }, timeoutMs: FETCH_TIMEOUT_MS };
    await runGit(project, [...args, `+refs/heads/${branch}:${remoteRef}`], options).catch((error) =>
      fetchErrors.push(getErrorMessage(error)),
    );
    if (!(await resolveCommit(project, remoteRef))) continue;
    // `git branch --track` fails in a single-branch clone.
    await runGit(project, ["config", `branch.${branch}.remote`, remote]);
    await runGit(project, ["config", `branch.${branch}.merge`, `refs/heads/${branch}`]);
    await runGit(project, ["branch", "--no-track", branch, remoteRef]);
    return branch;
  }
  const message = `There is no branch ${name}, here or on a remote. Check "onto" or --onto, or create a branch with "branch" or --branch.`;
  throw new UserError([message, ...fetchErrors].join("\n"));
}

/** Returns the root of the git worktree that has `branch` checked out, or "". */
function findCheckout(project: string, branch: string): Promise<string> {
  return queryGit(project, ["for-each-ref", "--format=%(worktreepath)", `refs/heads/${branch}`]);
}

/** Throws a `UserError` if `branch` is checked out in any git worktree. */
export async function requireNotCheckedOut(project: string, branch: string): Promise<void> {
  const checkoutDirectory = await findCheckout(project, branch);
  if (checkoutDirectory)
    throw new UserError(
      `The branch ${branch} is checked out in ${checkoutDirectory}. Check out another branch there, then retry.`,
    );
}

/**
 * Moves `branch` from `expectedTip` ("" for a new branch) to `commit`. Where it is checked out, the files follow and
 * uncommitted changes stay. Throws a `BranchBlockedError`, changing nothing, if those are in the way.
 */
export async function moveBranch(project: string, branch: string, commit: string, expectedTip: string): Promise<void> {
  const ref = `refs/heads/${branch}`;
  const checkout = expectedTip && (await findCheckout(project, branch));
  if (expectedTip && (await hasOperationInProgress(project, ref, checkout)))
    throw new BranchBlockedError(`A merge, rebase or cherry-pick is in progress on ${branch}. Finish or abort it.`);
  if (!checkout || !existsSync(checkout) || (await getBranchTip(project, branch)) !== expectedTip)
    return void (await runGit(project, ["update-ref", "-m", "opun", ref, commit, expectedTip]));
  const args = (await isReachableFromRef(project, commit, expectedTip))
    ? ["-c", `branch.${branch}.mergeOptions=`, "merge", "--ff-only", "--no-autostash", "--no-verify-signatures"]
    : ["checkout", "--no-track", "-B", branch];
  await runGit(checkout, ["-c", "maintenance.auto=false", ...args, "--quiet", "--no-overwrite-ignore", commit]).catch(
    (error) => {
      const cause = getErrorMessage(error).replace(/^.*?: (error: )?/, "");
      throw new BranchBlockedError(`The branch ${branch} is checked out in ${checkout}, where git reports: ${cause}`);
    },
  );
}

/** A rebase detaches HEAD, and its `--abort` would reset `ref`. */
async function hasOperationInProgress(project: string, ref: string, checkout: string): Promise<boolean> {
  const cwd = await queryGit(project, ["rev-parse", "--path-format=absolute", "--git-common-dir"]);
  const headNameFiles = globSync(["rebase-*/head-name", "worktrees/*/rebase-*/head-name"], { cwd });
  if (headNameFiles.some((file) => readFileSync(join(cwd, file), "utf8").trim() === ref)) return true;
  const markers = checkout ? ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-apply"] : [];
  return markers.some((name) => existsSync(join(resolveGitDirectory(checkout), name)));
}

/**
 * Returns the `GIT_AUTHOR_*` and `GIT_COMMITTER_*` variables that attribute a commit to the user. A value that is set
 * in neither the environment nor the git config is omitted.
 */
export async function getGitIdentityVariables(project: string): Promise<Record<string, string>> {
  const output = await queryGit(project, ["config", "--get-regexp", "^(user|author|committer)\\.(name|email)$"]);
  const settings = new Map([...output.matchAll(/^(\S+) (.*)$/gm)].map(([, key, value]) => [key, value]));
  const identity: Record<string, string> = {};
  for (const field of ["name", "email"]) {
    for (const role of ["author", "committer"]) {
      const variable = `GIT_${role}_${field}`.toUpperCase();
      const value = process.env[variable] || settings.get(`${role}.${field}`) || settings.get(`user.${field}`);
      if (value) identity[variable] = value;
    }
  }
  return identity;
}
