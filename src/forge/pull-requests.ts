// Finds, creates and updates pull requests.

import * as z from "zod";
import { type GitHubClient, GitHubError } from "./github-client";

const pullRequestSchema = z.object({
  number: z.int(),
  html_url: z.string(),
  title: z.string(),
  body: z.string().nullish(),
  state: z.string(),
  draft: z.boolean().optional(),
  merged_at: z.string().nullish(),
  /** Null while GitHub computes it. Lists omit it, and `mergeable_state`. */
  mergeable: z.boolean().nullish(),
  mergeable_state: z.string().optional(),
  /** `repo` is null if the fork has been deleted. */
  head: z.object({ ref: z.string(), sha: z.string(), repo: z.object({ full_name: z.string() }).nullable() }),
  base: z.object({ ref: z.string() }),
});

export type PullRequest = z.output<typeof pullRequestSchema>;

export function getPullRequest(client: GitHubClient, number: number): Promise<PullRequest> {
  return client.getJson(`pulls/${number}`, pullRequestSchema);
}

/** `head` restricts the list to the branch `OWNER:BRANCH`. */
export function listOpenPullRequests(client: GitHubClient, head?: string): Promise<PullRequest[]> {
  return client.listPages("pulls", z.array(pullRequestSchema), { state: "open", ...(head && { head }) });
}

export async function createDraftPullRequest(
  client: GitHubClient,
  fields: { head: string; base: string; title: string; body: string },
): Promise<PullRequest> {
  try {
    return await client.sendJson("POST", "pulls", { ...fields, draft: true }, pullRequestSchema);
  } catch (error) {
    // Some of GitHub's plans have no drafts in private repositories.
    if (!(error instanceof GitHubError && /draft pull requests are not supported/i.test(error.message))) throw error;
    return client.sendJson("POST", "pulls", fields, pullRequestSchema);
  }
}

export function updatePullRequestBody(client: GitHubClient, number: number, body: string): Promise<PullRequest> {
  return client.sendJson("PATCH", `pulls/${number}`, { body }, pullRequestSchema);
}
