// Reads a pull request's unanswered review threads, reviews and comments, and replies to them.

import * as z from "zod";
import { type AuthoredComment, restCommentSchema, type TrustedAuthors } from "./authors";
import type { GitHubClient } from "./github-client";

/** A reply ends with the ID of the comment that it answers, so that no later run answers that comment again. */
const REPLY_MARKER = /<!-- opun:reply-to (\S+) -->\s*$/;
const PAGE_INFO = "pageInfo { hasNextPage endCursor }";
const COMMENT_FIELDS = `${PAGE_INFO} nodes { id url body state diffHunk authorAssociation author { __typename login } }`;
const THREADS_QUERY = `query ReviewThreads($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { reviewThreads(first: 50, after: $cursor) {
    ${PAGE_INFO} nodes { id isResolved path line originalLine comments(first: 50) { ${COMMENT_FIELDS} } } } } } }`;
const COMMENTS_QUERY = `query ThreadComments($id: ID!, $cursor: String) {
  node(id: $id) { ... on PullRequestReviewThread { comments(first: 100, after: $cursor) { ${COMMENT_FIELDS} } } } }`;
const REPLY_MUTATION = `mutation ReplyToThread($id: ID!, $body: String!) {
  addPullRequestReviewThreadReply(input: { pullRequestReviewThreadId: $id, body: $body }) { comment { id } } }`;
const RESOLVE_MUTATION = `mutation ResolveThread($id: ID!) {
  resolveReviewThread(input: { threadId: $id }) { thread { id } } }`;
const DIFF_HUNK_LINE_COUNT = 6;

function createConnectionSchema<T>(nodeSchema: z.ZodType<T>) {
  const pageInfo = z.object({ hasNextPage: z.boolean(), endCursor: z.string().nullable() });
  return z.object({ pageInfo, nodes: z.array(nodeSchema) });
}

const commentsSchema = createConnectionSchema(
  z
    .object({
      id: z.string(),
      url: z.string(),
      body: z.string(),
      state: z.string(),
      diffHunk: z.string(),
      authorAssociation: z.string(),
      author: z.object({ __typename: z.string(), login: z.string() }).nullable(),
    })
    .transform(({ author, authorAssociation, ...comment }) => ({
      ...comment,
      association: authorAssociation,
      // GraphQL omits the suffix, without which a bot has the login of an unrelated user.
      author: author ? `${author.login}${author.__typename === "Bot" ? "[bot]" : ""}` : "",
    })),
);

const threadSchema = z.object({
  id: z.string(),
  isResolved: z.boolean(),
  path: z.string(),
  line: z.int().nullable(),
  originalLine: z.int().nullable(),
  comments: commentsSchema,
});

type ReviewThread = z.output<typeof threadSchema>;
type PullRequestComment = AuthoredComment & { id: string; url: string };

export interface Feedback {
  /** The ID of the comment to answer. */
  id: string;
  url: string;
  title: string;
  text: string;
  threadId?: string;
  path?: string;
}

export interface UnansweredFeedback {
  feedback: Feedback[];
  /** The authors whose comments were left out as untrusted. */
  ignoredAuthors: string[];
  /** The unresolved threads whose last comment has a reply, by the ID of that comment. */
  answeredIds: string[];
}

export async function listUnansweredFeedback(
  client: GitHubClient,
  authors: TrustedAuthors,
  number: number,
): Promise<UnansweredFeedback> {
  const feedback: Feedback[] = [];
  const ignoredAuthors = new Set<string>();
  const answeredIds = new Set<string>();
  /** Returns the comments of trusted authors, and those of them that are not replies by a job. */
  const filterComments = async <T extends PullRequestComment>(comments: T[]) => {
    const [trusted, requests]: [T[], T[]] = [[], []];
    for (const comment of comments) {
      if (!(await authors.isTrusted(comment))) {
        ignoredAuthors.add(comment.author || "ghost");
        continue;
      }
      trusted.push(comment);
      const answeredId = REPLY_MARKER.exec(comment.body)?.[1];
      if (answeredId) answeredIds.add(answeredId);
      else requests.push(comment);
    }
    return { trusted, requests };
  };

  for (const thread of await listUnresolvedThreads(client, number)) {
    // The user's own draft review is visible to them, but is not yet a request.
    const { trusted, requests } = await filterComments(
      thread.comments.nodes.filter(({ state }) => state !== "PENDING"),
    );
    const request = requests.at(-1);
    if (!request || answeredIds.has(request.id)) continue;
    const line = thread.line ?? thread.originalLine;
    const hunk = request.diffHunk.split("\n").slice(-DIFF_HUNK_LINE_COUNT).join("\n");
    const title = `${request.author} on ${thread.path}${line ? `:${line}` : ""}`;
    const text = [hunk, ...trusted.map(({ author, body }) => `${author}: ${body.replace(REPLY_MARKER, "")}`)];
    feedback.push({
      id: request.id,
      url: request.url,
      title,
      text: text.join("\n\n"),
      threadId: thread.id,
      path: thread.path,
    });
  }

  const reviews = await client.listPages(`pulls/${number}/reviews`, z.array(restCommentSchema));
  const comments = await client.listPages(`issues/${number}/comments`, z.array(restCommentSchema));
  const openReviews = reviews.filter(
    ({ author, reviewState = "" }, index) =>
      ["CHANGES_REQUESTED", "COMMENTED"].includes(reviewState) &&
      !reviews.slice(index).some((later) => later.author === author && later.reviewState === "APPROVED"),
  );
  const { requests } = await filterComments([...openReviews, ...comments].filter(({ body }) => body.trim() !== ""));
  for (const { id, url, author, body } of requests)
    if (!answeredIds.has(id)) feedback.push({ id, url, title: `${author} on the pull request`, text: body });
  return { feedback, ignoredAuthors: [...ignoredAuthors], answeredIds: [...answeredIds] };
}

async function listUnresolvedThreads(client: GitHubClient, number: number): Promise<ReviewThread[]> {
  const reviewThreads = createConnectionSchema(threadSchema);
  const threadsSchema = z.object({ repository: z.object({ pullRequest: z.object({ reviewThreads }) }) });
  const nodeSchema = z.object({ node: z.object({ comments: commentsSchema }) });
  const { owner, name } = client.repository;
  const threads: ReviewThread[] = [];
  let cursor: string | null = null;
  do {
    const data: z.output<typeof threadsSchema> = await client.runGraphql(
      THREADS_QUERY,
      { owner, name, number, cursor },
      threadsSchema,
    );
    const { nodes, pageInfo } = data.repository.pullRequest.reviewThreads;
    threads.push(...nodes.filter(({ isResolved }) => !isResolved));
    cursor = pageInfo.hasNextPage ? pageInfo.endCursor : null;
  } while (cursor);
  for (const { id, comments } of threads)
    while (comments.pageInfo.hasNextPage) {
      const { node } = await client.runGraphql(COMMENTS_QUERY, { id, cursor: comments.pageInfo.endCursor }, nodeSchema);
      comments.nodes.push(...node.comments.nodes);
      comments.pageInfo = node.comments.pageInfo;
    }
  return threads;
}

/** Replies in the feedback's thread, or else in the conversation of the pull request `number`. */
export async function postReply(
  client: GitHubClient,
  number: number,
  { id, url, threadId }: Pick<Feedback, "id" | "url" | "threadId">,
  text: string,
): Promise<void> {
  const body = `${text}\n\n<!-- opun:reply-to ${id} -->`;
  if (threadId) await client.runGraphql(REPLY_MUTATION, { id: threadId, body }, z.unknown());
  else await client.sendJson("POST", `issues/${number}/comments`, { body: `> ${url}\n\n${body}` }, z.unknown());
}

export async function resolveThread(client: GitHubClient, threadId: string): Promise<void> {
  await client.runGraphql(RESOLVE_MUTATION, { id: threadId }, z.unknown());
}
