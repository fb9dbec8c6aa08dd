import * as z from "zod";
import { toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { TrustedAuthors } from "../../forge/authors";
import { ignoreStatuses } from "../../forge/github-client";
import { getIssue, listLabelledIssues } from "../../forge/issues";
import { formatTaskMarker } from "../../forge/pull-request-body";
import { type IssueReference, parseIssueReference } from "../../forge/urls";
import { listOwnPullRequests } from "../pull-requests/find-base";
import {
  connectIssueRepository,
  createIssueTask,
  createTextTask,
  readFileIfExists,
  type TaskText,
} from "../pull-requests/read-task";
import { readRemotes } from "../pull-requests/remotes";
import { defineStepFunction, type FunctionContext } from "../step-function";
import { parseMarkdownList } from "./markdown-list";
import { type BacklogItem, backlogItemSchema, createUnbuiltOutcome, type ItemOutcome, outcomeSchema } from "./schemas";

/** One session plans them all. */
const MAX_ITEM_COUNT = 50;
const MAX_LABEL_LENGTH = 60;

/** `problem` is why the task is not built. */
type BacklogTask = TaskText & { problem?: string };

export const readBacklog = defineStepFunction({
  name: "read-backlog",
  description:
    "Reads the tasks in `source`: issue numbers or URLs, a label, a Markdown list, or a file with one. With `push`, it skips those that have an open pull request.",
  input: z.object({ source: z.string().trim().min(1), push: z.boolean().default(false) }),
  result: z.object({ items: z.array(backlogItemSchema), skipped: z.array(outcomeSchema) }),
  access: "read",
  async run({ source, push }, context) {
    const { tasks, listContext } = await readTasks(context, source);
    const pullRequests = push ? await listOwnPullRequests(context, await readRemotes(context)) : [];
    const [items, skipped]: [BacklogItem[], ItemOutcome[]] = [[], []];
    const uniqueTasks = new Map(tasks.map((task) => [task.data.key, task])).values();
    for (const [index, { data: task, text, problem }] of [...uniqueTasks].entries()) {
      const label = toSingleLine(`${task.issue ? `#${task.issue} ` : ""}${task.title}`, MAX_LABEL_LENGTH);
      const item = { number: index + 1, label, text, task };
      const pullRequest = pullRequests.find(({ body }) => body?.includes(formatTaskMarker(task.key)));
      if (pullRequest)
        skipped.push({
          ...createUnbuiltOutcome(item, "Already open. /follow-up continues it."),
          url: pullRequest.html_url,
        });
      else if (problem) skipped.push(createUnbuiltOutcome(item, problem));
      else items.push(item);
    }
    const elements = items.map(
      ({ number, text }) => `<item number="${number}">\n${text.replace(/<(?=\/?item\b)/gi, "&lt;")}\n</item>`,
    );
    return { data: { items, skipped }, text: [listContext, ...elements].filter(Boolean).join("\n") };
  },
});

async function readTasks(
  context: FunctionContext,
  source: string,
): Promise<{ tasks: BacklogTask[]; listContext?: string }> {
  const fileText = await readFileIfExists(context, source);
  const list = parseMarkdownList(fileText ?? source);
  if (fileText !== undefined && !list)
    throw new UserError(`${source} has no Markdown list. Start each item's line with "- ".`);
  const words = source.split(/[\s,]+/).filter(Boolean);
  const entries = list?.items ?? (words.every(parseIssueReference) ? words : undefined);
  if (!entries) return { tasks: await readLabelledTasks(context, source.replace(/^label:\s*/i, "")) };
  requireItemCount(entries.length);
  const tasks: BacklogTask[] = [];
  for (const entry of entries) {
    const reference = parseIssueReference(entry);
    tasks.push(reference ? await readIssueTask(context, reference) : createTextTask(entry));
  }
  return { tasks, listContext: list?.context };
}

async function readIssueTask(context: FunctionContext, reference: IssueReference): Promise<BacklogTask> {
  const client = await connectIssueRepository(context, reference);
  if (typeof client === "string") throw new UserError(`Cannot read the issue #${reference.number}: ${client}.`);
  const issue = await ignoreStatuses([404, 410], getIssue(client, reference.number));
  if (!issue) return { ...createTextTask(`#${reference.number}`), problem: "There is no such issue." };
  const problem = issue.pull_request ? "It is a pull request. Use /follow-up." : undefined;
  return { ...(await createIssueTask(client, new TrustedAuthors(client), issue)), problem };
}

async function readLabelledTasks(context: FunctionContext, label: string): Promise<BacklogTask[]> {
  const createError = (reason: string): UserError =>
    new UserError(
      `"${toSingleLine(label)}" is not a file, a list or issue numbers, and as a label it gives nothing: ${reason}.`,
    );
  const client = await connectIssueRepository(context, {});
  if (typeof client === "string") throw createError(client);
  const issues = await listLabelledIssues(client, label);
  if (issues.length === 0) throw createError("no open issue has it");
  requireItemCount(issues.length);
  const authors = new TrustedAuthors(client);
  return Array.fromAsync(issues, (issue) => createIssueTask(client, authors, issue));
}

function requireItemCount(count: number): void {
  if (count > MAX_ITEM_COUNT)
    throw new UserError(`The backlog has ${count} items, but the maximum is ${MAX_ITEM_COUNT}. Split it.`);
}
