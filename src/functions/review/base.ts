// Finds the commit that a change started from.

import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { runGit } from "../../worktrees/git/git";

const MAIN_BRANCH_NAMES = ["origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk", "develop"];

export interface ChangeBase {
  /** A commit or, before the first commit, the empty tree. */
  revision: string;
  /** How a report refers to `revision`. */
  label: string;
  /** Set if no base was found, so that `revision` is HEAD. Says why, and how to fix that. */
  problem?: string;
}

/** Returns the merge base of HEAD with `requestedBase` or, by default, with the main branch. */
export async function findChangeBase(root: string, requestedBase: string | undefined): Promise<ChangeBase> {
  const queryGit = async (...args: string[]): Promise<string> =>
    decodeByteString(await runGit(root, args, { allowedExitCode: 1 })).trim();
  const resolveCommit = (name: string): Promise<string> =>
    queryGit("rev-parse", "-q", "--verify", "--end-of-options", `${name}^{commit}`);
  const head = await resolveCommit("HEAD");
  if (!head && !requestedBase)
    return { revision: await queryGit("hash-object", "-t", "tree", "--stdin"), label: "the empty repository" };

  const currentBranch = await queryGit("branch", "--show-current");
  let base: ChangeBase | undefined;
  for (const name of requestedBase ? [requestedBase] : MAIN_BRANCH_NAMES) {
    const commit = await resolveCommit(name);
    const revision = commit && head && (await queryGit("merge-base", commit, head));
    // On the main branch itself, the change is what has not been pushed.
    if (!revision || (base && (name === currentBranch || revision === base.revision))) continue;
    if (!base || (await queryGit("merge-base", base.revision, revision)) === base.revision)
      base = { revision, label: `${revision.slice(0, 7)} (${toSingleLine(name)})` };
  }
  if (base) return base;

  const isShallow = (await queryGit("rev-parse", "--is-shallow-repository")) === "true";
  const shallowFix = isShallow
    ? " This clone is shallow: run \"git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'\"."
    : "";
  if (!requestedBase) {
    const problem = `No main branch shares a commit with HEAD.${shallowFix || ' Name the branch or commit in "base".'}`;
    return { revision: head, label: "HEAD", problem };
  }
  const cause = (await resolveCommit(requestedBase))
    ? "shares no commit with HEAD"
    : "is not a branch or commit in this repository";
  throw new UserError(`The base "${toSingleLine(requestedBase)}" ${cause}.${shallowFix}`);
}
