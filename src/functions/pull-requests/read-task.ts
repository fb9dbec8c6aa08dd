import { statSync } from "node:fs";
import { resolve } from "node:path";
import * as z from "zod";
import { computeSha256 } from "../../base/sha256";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { TrustedAuthors } from "../../forge/authors";
import type { GitHubClient } from "../../forge/github-client";
import { formatIssue, getIssue, type Issue } from "../../forge/issues";
import { type IssueReference, parseIssueReference } from "../../forge/urls";
import { defineStepFunction, type FunctionContext } from "../step-function";
import { connectGitHub, readRemotes } from "./remotes";

const MAX_SLUG_WORD_COUNT = 5;
const MAX_SLUG_LENGTH = 40;

export const taskSchema = z.object({
  /** The same for each run of the same task. */
  key: z.string(),
  title: z.string(),
  /** A few words of the title, for a branch's name. */
  slug: z.string(),
  issue: z.int().nullable(),
  /** The issue's URL. */
  url: z.string().nullable(),
});

export interface TaskText {
  data: z.output<typeof taskSchema>;
  text: string;
}

export const readTask = defineStepFunction({
  name: "read-task",
  description: "Returns the text of `task`: a sentence, a file's path, or an issue's number or URL.",
  input: z.object({ task: z.string().trim().min(1) }),
  result: taskSchema,
  access: "read",
  async run({ task }, context) {
    const reference = parseIssueReference(task);
    if (!reference) return createTextTask((await readFileIfExists(context, task)) ?? task);
    const client = await connectIssueRepository(context, reference);
    if (typeof client !== "string")
      return createIssueTask(client, new TrustedAuthors(client), await getIssue(client, reference.number));
    if (!reference.repository) throw new UserError(`Cannot read the issue ${task}: ${client}.`);
    // The agent that gets the URL can fetch a public issue.
    return createTask(task, `issue ${reference.number}`, { issue: reference.number, url: task });
  },
});

/** Returns a client for the issue's repository, or else the reason why there is none. */
export async function connectIssueRepository(
  context: FunctionContext,
  { repository }: Pick<IssueReference, "repository">,
): Promise<GitHubClient | string> {
  const { all, base } = await readRemotes(context);
  // gh would send GH_ENTERPRISE_TOKEN to any host.
  const knownHosts = ["github.com", context.env.GH_HOST, ...all.map((remote) => remote.repository?.host)];
  if (repository && !knownHosts.includes(repository.host)) return `no remote of this project is on ${repository.host}`;
  return connectGitHub(context, repository ?? base?.repository);
}

/** Returns the text of the file at `path`, read under the caller's permissions, or undefined if it is not a file. */
export async function readFileIfExists(context: FunctionContext, path: string): Promise<string | undefined> {
  try {
    if (!statSync(resolve(context.directory, path)).isFile()) return undefined;
  } catch {
    // A sentence can also be too long for a path.
    return undefined;
  }
  const { failure, stdout, stderr } = await context.runCommand(["cat", "--", path]);
  if (failure) throw new UserError(`Cannot read ${path}: ${toSingleLine(stderr, 300)}`);
  const text = stdout.replace(/^\uFEFF/, "").replaceAll("\r\n", "\n");
  if (text.trim() === "") throw new UserError(`The file ${path} is empty. Describe the work in it.`);
  return text;
}

export async function createIssueTask(client: GitHubClient, authors: TrustedAuthors, issue: Issue): Promise<TaskText> {
  return createTask(await formatIssue(client, authors, issue), issue.title, {
    issue: issue.number,
    url: issue.html_url,
  });
}

export function createTextTask(text: string): TaskText {
  return createTask(text, text.trim().split("\n", 1)[0]?.replace(/^#+ /, "") ?? "", { issue: null, url: null });
}

function createTask(text: string, title: string, source: Pick<TaskText["data"], "issue" | "url">): TaskText {
  const key = computeSha256((source.url ?? text).trim().replace(/\s+/g, " ").toLowerCase()).slice(0, 16);
  const words = title
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .match(/[a-z\d]+/g) ?? ["task"];
  const slug = words.slice(0, MAX_SLUG_WORD_COUNT).join("-").slice(0, MAX_SLUG_LENGTH);
  return { text, data: { key, title: toSingleLine(title), slug, ...source } };
}
