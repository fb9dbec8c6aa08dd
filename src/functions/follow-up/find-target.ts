import * as z from "zod";
import { UserError } from "../../base/user-error";
import type { GitHubClient } from "../../forge/github-client";
import { getPullRequest, listOpenPullRequests, type PullRequest } from "../../forge/pull-requests";
import { formatRepository, parseIssueReference } from "../../forge/urls";
import { ensureLocalBranch, getBranchTip, getCurrentBranch } from "../../worktrees/git/branches";
import {
  connectGitHub,
  findRemoteByRepository,
  getDefaultBranch,
  type Remote,
  type Remotes,
  readRemotes,
} from "../pull-requests/remotes";
import { defineStepFunction, type FunctionContext } from "../step-function";
import { type FollowUpTarget, targetSchema } from "./schemas";

type BranchLocation = Omit<FollowUpTarget, "note">;

export const findFollowUpTarget = defineStepFunction({
  name: "find-follow-up-target",
  description:
    "Finds the branch and the pull request that the first word of `request` names, by default the current branch. Further words join `note`.",
  input: z.object({
    request: z.string().trim().default(""),
    note: z.string().default(""),
    base: z.string().trim().default(""),
  }),
  result: targetSchema,
  access: "read",
  async run({ request, note, base }, context) {
    const [, name = "", words = ""] = /^(\S*)\s*(.*)$/s.exec(request) ?? [];
    const location = await locateBranch(context, await readRemotes(context), name, base);
    if (location.pullRequest && base && base !== location.base)
      throw new UserError(`base=${base} differs from the pull request's base, ${location.base}. Change it on GitHub.`);
    return { data: { ...location, note: `${words}\n${note}`.trim() }, text: location.heading };
  },
});

async function locateBranch(
  context: FunctionContext,
  remotes: Remotes,
  name: string,
  base: string,
): Promise<BranchLocation> {
  const { directory } = context;
  const reference = name && !(await getBranchTip(directory, name)) ? parseIssueReference(name) : undefined;
  const fullName = reference?.repository && formatRepository(reference.repository);
  const baseRemote = fullName ? findRemoteByRepository(remotes, fullName) : remotes.base;
  if (fullName && !baseRemote)
    throw new UserError(
      `${name} belongs to ${fullName}, which is not a remote of this project. Add it with "git remote add".`,
    );
  const client = await connectGitHub(context, baseRemote?.repository);
  if (reference) {
    if (typeof client === "string" || !baseRemote)
      throw new UserError(`Cannot read the pull request ${name}: ${client}.`);
    return locatePullRequest(remotes, baseRemote, client, await getPullRequest(client, reference.number));
  }
  const branch = name ? await requireNamedBranch(directory, name) : await getCurrentBranch(directory);
  if (!branch) throw new UserError("HEAD is detached. Name a pull request or a branch.");
  if (typeof client !== "string" && baseRemote) {
    const { owner } = remotes.push?.repository ?? client.repository;
    const [pullRequest] = await listOpenPullRequests(client, `${owner}:${branch}`);
    if (pullRequest) return locatePullRequest(remotes, baseRemote, client, pullRequest);
  }
  const baseName = base || (await guessBaseBranch(context, baseRemote));
  if (baseName === branch) throw new UserError(`${branch} is the base branch. Name a pull request or another branch.`);
  return {
    ...{ branch, remoteBranch: branch, base: baseName, pullRequest: null },
    remote: remotes.push?.name ?? "",
    baseRemote: baseRemote?.name ?? "",
    heading: `Branch ${branch}, on ${baseName}. No pull request was read: ${typeof client === "string" ? client : "none is open"}.`,
  };
}

function requireNamedBranch(directory: string, name: string): Promise<string> {
  return ensureLocalBranch(directory, name).catch(() => {
    throw new UserError(
      `"${name}" is neither a pull request nor a branch, here or on a remote. For a note on the current branch, write note="…".`,
    );
  });
}

function locatePullRequest(
  remotes: Remotes,
  baseRemote: Remote,
  { repository }: GitHubClient,
  { number, html_url, title, head, base }: PullRequest,
): BranchLocation {
  if (!head.repo) throw new UserError(`The fork that had the branch of ${html_url} has been deleted.`);
  const remote = findRemoteByRepository(remotes, head.repo.full_name);
  const isOwnBranch = remote !== undefined && [remotes.push, baseRemote].includes(remote);
  const forkUrl = baseRemote.url.replace(/[\w.-]+\/[\w.-]+\/?$/, `${head.repo.full_name}.git`);
  return {
    // A branch of somebody else's fork may have the name of an unrelated local one, such as "main".
    branch: isOwnBranch ? head.ref : `pr-${number}`,
    base: base.ref,
    remote: remote?.name ?? forkUrl,
    remoteBranch: head.ref,
    baseRemote: baseRemote.name,
    pullRequest: { repository, number },
    heading: `${title} (${html_url})`,
  };
}

async function guessBaseBranch(context: FunctionContext, remote: Remote | undefined): Promise<string> {
  const defaultBranch = remote && (await getDefaultBranch(context, remote.name));
  if (defaultBranch) return defaultBranch;
  for (const name of ["main", "master", "trunk"]) if (await getBranchTip(context.directory, name)) return name;
  throw new UserError("The repository has no branch main, master or trunk. Set base=BRANCH.");
}
