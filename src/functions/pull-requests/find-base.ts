import * as z from "zod";
import { truncateLines } from "../../base/text";
import { UserError } from "../../base/user-error";
import { formatTaskMarker } from "../../forge/pull-request-body";
import { listOpenPullRequests, type PullRequest } from "../../forge/pull-requests";
import { formatRepository, isSameRepository } from "../../forge/urls";
import {
  getBranchTip,
  getCurrentBranch,
  isReachableFromRef,
  moveBranch,
  requireHeadCommit,
  resolveCommit,
} from "../../worktrees/git/branches";
import { defineStepFunction, type FunctionContext } from "../step-function";
import {
  connectGitHub,
  fetchBranchTip,
  getDefaultBranch,
  listCommitSubjects,
  type Remotes,
  requireRemotes,
} from "./remotes";

const MAX_LISTED_COMMITS = 10;

export const findBase = defineStepFunction({
  name: "find-base",
  description:
    "Finds the branch and the commit that new work starts from: with `push`, the remote's. `onto` in the result is the given one, or the branch of the open pull request for the task `key`.",
  input: z.object({
    base: z.string().trim().default(""),
    onto: z.string().trim().default(""),
    push: z.boolean().default(false),
    key: z.string().default(""),
  }),
  result: z.object({ name: z.string(), commit: z.string(), onto: z.string() }),
  access: "read",
  async run({ base, onto, push, key }, context) {
    const { directory } = context;
    if (!push) {
      const commit = base
        ? (await resolveCommit(directory, base)) || (await resolveCommit(directory, `origin/${base}`))
        : await requireHeadCommit(directory);
      if (!commit) throw new UserError(`base=${base} is not a branch or a commit of this repository.`);
      return { data: { name: base || (await getCurrentBranch(directory)) || commit, commit, onto }, text: "" };
    }
    const remotes = await requireRemotes(context);
    const pullRequest = (onto || key ? await listOwnPullRequests(context, remotes) : []).find(({ head, body }) =>
      onto ? head.ref === onto : body?.includes(formatTaskMarker(key)),
    );
    const branch = onto || (pullRequest?.head.ref ?? "");
    const { name, commit } = await findRemoteBase(context, remotes.base.name, base || pullRequest?.base.ref, !branch);
    const localTip = await getBranchTip(directory, name);
    const unpushedCommits = localTip ? await listCommitSubjects(directory, localTip, [commit]) : [];
    const data = { name, commit, onto: branch };
    if (!branch) {
      const heading = `The work starts from ${remotes.base.name}/${name}, without your unpushed commits:`;
      return { data, text: unpushedCommits.length > 0 ? formatCommits(heading, unpushedCommits) : "" };
    }
    const remoteTip = await fetchBranchTip(context, remotes.push.name, branch);
    const branchTip = await getBranchTip(directory, branch);
    const isBehind =
      branchTip && remoteTip && remoteTip !== branchTip && (await isReachableFromRef(directory, remoteTip, branchTip));
    if (isBehind) await moveBranch(directory, branch, remoteTip, branchTip);
    const newCommits = branchTip ? await listCommitSubjects(directory, branchTip, [commit, remoteTip]) : [];
    // Naming a branch in `onto` asks for its own commits to be published, but not for those of its base.
    const privateCommits = onto ? newCommits.filter((subject) => unpushedCommits.includes(subject)) : newCommits;
    if (privateCommits.length === 0) return { data, text: "" };
    const heading = `The branch ${branch} has unpushed commits that its pull request would publish. Push or remove them first:`;
    throw new UserError(formatCommits(heading, privateCommits));
  },
});

/** Returns the open pull requests whose branch is in the repository that the user pushes to. */
export async function listOwnPullRequests(context: FunctionContext, { base, push }: Remotes): Promise<PullRequest[]> {
  const client = await connectGitHub(context, base?.repository);
  if (typeof client === "string" || !push?.repository) return [];
  const fullName = formatRepository(push.repository);
  return (await listOpenPullRequests(client)).filter(({ head }) => isSameRepository(head.repo?.full_name, fullName));
}

/** Without `requestedName`, uses the current branch if `prefersCurrentBranch`, and else the remote's default branch. */
async function findRemoteBase(
  context: FunctionContext,
  remote: string,
  requestedName: string | undefined,
  prefersCurrentBranch: boolean,
): Promise<{ name: string; commit: string }> {
  const { directory } = context;
  const currentBranch = !requestedName && prefersCurrentBranch ? await getCurrentBranch(directory) : "";
  const currentTip = currentBranch && (await fetchBranchTip(context, remote, currentBranch));
  if (currentTip) return { name: currentBranch, commit: currentTip };
  const name =
    requestedName?.replace(new RegExp(`^${RegExp.escape(remote)}/`), "") ?? (await getDefaultBranch(context, remote));
  const commit = name && (await fetchBranchTip(context, remote, name));
  if (!name || !commit)
    throw new UserError(
      `The remote ${remote} has no ${name ? `branch ${name}` : "default branch"}. Push it, or set base=BRANCH.`,
    );
  const unpushedCommits =
    !requestedName && prefersCurrentBranch ? await listCommitSubjects(directory, "HEAD", [commit]) : [];
  if (unpushedCommits.length === 0) return { name, commit };
  const heading = `${currentBranch || "HEAD"} is not a branch on ${remote}, so it cannot be a pull request's base. Push it, or set base=${name} to work without its commits:`;
  throw new UserError(formatCommits(heading, unpushedCommits));
}

export function formatCommits(heading: string, subjects: string[]): string {
  return [heading, ...truncateLines(subjects, MAX_LISTED_COMMITS).map((subject) => `- ${subject}`)].join("\n");
}
