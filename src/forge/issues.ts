// Reads issues as the text of a task.

import * as z from "zod";
import { restCommentSchema, type TrustedAuthors } from "./authors";
import type { GitHubClient } from "./github-client";

const issueSchema = z.object({
  number: z.int(),
  html_url: z.string(),
  title: z.string(),
  body: z.string().nullish(),
  comments: z.int(),
  pull_request: z.unknown().optional(),
});

export type Issue = z.output<typeof issueSchema>;

export function getIssue(client: GitHubClient, number: number): Promise<Issue> {
  return client.getJson(`issues/${number}`, issueSchema);
}

/** Returns the open issues that have `label`, oldest first. */
export async function listLabelledIssues(client: GitHubClient, label: string): Promise<Issue[]> {
  const parameters = { labels: label, state: "open", sort: "created", direction: "asc" };
  const issues = await client.listPages("issues", z.array(issueSchema), parameters);
  // The endpoint lists pull requests too.
  return issues.filter(({ pull_request }) => !pull_request);
}

/** Returns the issue's title and body, and the comments of trusted authors. */
export async function formatIssue(client: GitHubClient, authors: TrustedAuthors, issue: Issue): Promise<string> {
  const sections = [`${issue.title} (${issue.html_url})`, issue.body ?? ""];
  const path = `issues/${issue.number}/comments`;
  for (const comment of issue.comments > 0 ? await client.listPages(path, z.array(restCommentSchema)) : [])
    if (await authors.isTrusted(comment)) sections.push(`Comment by ${comment.author}:\n${comment.body}`);
  return sections.filter(Boolean).join("\n\n").replaceAll("\r\n", "\n");
}
