import * as z from "zod";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import type { Repository } from "../../forge/github-client";
import { createPullRequestBody, updateManagedParts } from "../../forge/pull-request-body";
import { createDraftPullRequest, listOpenPullRequests, updatePullRequestBody } from "../../forge/pull-requests";
import { formatRepository, isSameRepository, parseIssueReference } from "../../forge/urls";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { getBranchTip } from "../../worktrees/git/branches";
import { runGit, splitNulTerminated } from "../../worktrees/git/git";
import { defineStepFunction } from "../step-function";
import { formatCommits } from "./find-base";
import { taskSchema } from "./read-task";
import { connectGitHub, fetchBranchTip, listCommitSubjects, pushCommit, requireRemotes } from "./remotes";

const MAX_TITLE_LENGTH = 256;
/** In GitHub's order of precedence. */
const TEMPLATE_DIRECTORIES = [".github/", "", "docs/"];

export const openPullRequest = defineStepFunction({
  name: "open-pull-request",
  description:
    "Pushes `branch`, which began at the commit `start`, and opens a draft pull request against `base` or updates the open one. `task` is the data of `read-task`.",
  input: z.object({
    branch: z.string().min(1),
    base: z.string().min(1),
    start: z.string().min(1),
    title: z.string().trim().min(1),
    summary: z.string().default(""),
    evidence: z.string().default(""),
    task: taskSchema.optional(),
  }),
  result: z.object({ url: z.string().nullable() }),
  access: "read",
  async run({ branch, base, start, title, summary, evidence, task }, context) {
    const { directory } = context;
    const remotes = await requireRemotes(context);
    const tip = await getBranchTip(directory, branch);
    if (!tip) throw new UserError(`There is no branch ${branch} to push.`);
    if (branch === base && remotes.base === remotes.push)
      throw new UserError(`The branch ${branch} is the pull request's base, so it was not pushed. Use another branch.`);
    const baseTip = await fetchBranchTip(context, remotes.base.name, base);
    if (!baseTip)
      throw new UserError(`The remote ${remotes.base.name} has no branch ${base} to open a pull request against.`);
    const unpushedCommits = await listCommitSubjects(directory, start, [baseTip]);
    if (unpushedCommits.length > 0)
      throw new UserError(formatCommits(`${branch} was not pushed. It starts from unpushed commits:`, unpushedCommits));
    if (!(await pushCommit(context, remotes.push.name, branch, tip)))
      throw new UserError(
        `${remotes.push.name}/${branch} has commits that ${branch} lacks, so nothing was pushed. Pull them, and resume.`,
      );

    const client = await connectGitHub(context, remotes.base.repository);
    if (typeof client === "string")
      return { data: { url: null }, text: `LEFT: ${branch} is pushed, but has no pull request: ${client}.` };
    const { secrets } = context.task.job;
    const text = {
      summary: secrets.mask(summary),
      // The evidence is not updated when others push to the branch.
      evidence: evidence && `As of ${tip.slice(0, 7)}:\n${secrets.mask(evidence)}`,
      issue: formatIssueLink(task?.url, client.repository),
      taskKey: task?.key,
    };
    const head = `${(remotes.push.repository ?? client.repository).owner}:${branch}`;
    const [existing] = await listOpenPullRequests(client, head);
    if (existing) {
      const body = updateManagedParts(existing.body ?? "", text);
      if (body !== existing.body) await updatePullRequestBody(client, existing.number, body);
      return { data: { url: existing.html_url }, text: `Pull request: ${existing.html_url}` };
    }
    const { html_url: url, draft } = await createDraftPullRequest(client, {
      ...{ head, base },
      title: toSingleLine(secrets.mask(title), MAX_TITLE_LENGTH),
      body: createPullRequestBody(await readTemplate(directory, baseTip), text),
    });
    return { data: { url }, text: `${draft ? "Draft pull" : "Pull"} request: ${url}` };
  },
});

function formatIssueLink(url: string | null | undefined, ownRepository: Repository): string | undefined {
  const { repository, number } = parseIssueReference(url ?? "") ?? {};
  if (repository?.host !== ownRepository.host) return undefined;
  const fullName = formatRepository(repository);
  return `${isSameRepository(fullName, formatRepository(ownRepository)) ? "" : fullName}#${number}`;
}

/** Returns the default pull request template in `commit`, or "". */
async function readTemplate(directory: string, commit: string): Promise<string> {
  const args = ["ls-tree", "-z", "--name-only", "--full-tree", commit, "--", ".", ".github/", "docs/"];
  const paths = splitNulTerminated(await runGit(directory, args));
  const [path] = TEMPLATE_DIRECTORIES.flatMap((prefix) =>
    paths.filter(
      (candidate) => candidate.toLowerCase().replace(/\.(md|txt)$/, "/") === `${prefix}pull_request_template/`,
    ),
  );
  return path ? decodeByteString(await runGit(directory, ["cat-file", "blob", `${commit}:${path}`])) : "";
}
