// Compares the branch with its remote and with its base.

import { quote } from "shlex";
import { UserError } from "../../base/user-error";
import { getBranchTip, isReachableFromRef } from "../../worktrees/git/branches";
import { mergeCommits } from "../pull-requests/merge-commits";
import { fetchBranchTip, listCommitSubjects } from "../pull-requests/remotes";
import type { FunctionContext } from "../step-function";
import type { FollowUpProgress, FollowUpTarget, FollowUpWork } from "./schemas";

export interface BranchState extends Pick<FollowUpWork, "tip" | "remoteTip" | "unpushed" | "merge"> {
  /** "" if there is no local branch. `tip` is the remote's if that is ahead. */
  localTip: string;
  baseTip: string;
  isBehindBase: boolean;
}

/**
 * `merge` is set if the remote's branch moved while this run's commits were made. Throws a `UserError` if the two have
 * diverged for another reason, since a merge would bring back commits that a force push has removed.
 */
export async function readBranchState(
  context: FunctionContext,
  target: FollowUpTarget,
  { rejectedPush }: FollowUpProgress,
  push: boolean,
): Promise<BranchState> {
  const { directory } = context;
  const { branch, base, remote, remoteBranch, baseRemote, pullRequest } = target;
  const contains = (commit: string, ancestor: string): Promise<boolean> =>
    isReachableFromRef(directory, commit, ancestor);
  const localTip = await getBranchTip(directory, branch);
  const remoteTip = remote && (await fetchBranchTip(context, remote, remoteBranch));
  const tip = !localTip || (remoteTip && (await contains(remoteTip, localTip))) ? remoteTip : localTip;
  if (!tip) throw new UserError(`The branch ${branch} no longer exists.`);
  const hasDiverged = remoteTip !== "" && !(await contains(tip, remoteTip));
  if (hasDiverged && !(rejectedPush && (await contains(remoteTip, rejectedPush.remoteTip))))
    throw new UserError(
      `The branch ${branch} and the remote's ${remoteBranch} have diverged. Merge, rebase or reset yours, and try again.`,
    );

  const remoteBaseTip = baseRemote && (await fetchBranchTip(context, baseRemote, base));
  const localBaseTip = pullRequest || (push && remoteBaseTip) ? "" : await getBranchTip(directory, base);
  const isLocalBaseNewer = localBaseTip !== "" && (!remoteBaseTip || (await contains(localBaseTip, remoteBaseTip)));
  const baseTip = isLocalBaseNewer ? localBaseTip : remoteBaseTip;
  if (!baseTip) throw new UserError(`There is no base branch ${base}. Set base=BRANCH.`);
  const publishedTips = [remoteTip, remoteBaseTip, rejectedPush?.tip ?? ""];
  return {
    ...{ localTip, tip, remoteTip, baseTip },
    isBehindBase: !(await contains(tip, baseTip)),
    unpushed: await listCommitSubjects(directory, tip, publishedTips),
    merge: hasDiverged ? await planMerge(directory, target, tip, `the remote's ${remoteBranch}`, remoteTip) : null,
  };
}

/** `target` gives the merge commit's subject. */
export async function planMerge(
  directory: string,
  target: FollowUpTarget,
  tip: string,
  name: string,
  commit: string,
): Promise<NonNullable<FollowUpWork["merge"]>> {
  const command = `git merge --no-ff -m ${quote(`Merge ${name} into ${target.remoteBranch}`)} ${commit}`;
  return { name, commit, command, conflicts: (await mergeCommits(directory, tip, commit)).conflicts };
}
