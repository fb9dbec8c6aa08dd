import * as z from "zod";
import { toSingleLine, truncateMiddle } from "../../base/text";
import { UserError } from "../../base/user-error";
import { TrustedAuthors } from "../../forge/authors";
import { listCheckResults, rerunJob } from "../../forge/check-results";
import { listUnansweredFeedback, postReply, resolveThread } from "../../forge/feedback";
import { GitHubClient, ignoreStatuses } from "../../forge/github-client";
import { getPullRequest } from "../../forge/pull-requests";
import { collectEvidence, formatEvidence } from "../../jobs/evidence-text";
import { isReachableFromRef } from "../../worktrees/git/branches";
import { pushCommit } from "../pull-requests/remotes";
import { defineStepFunction, type FunctionContext, type FunctionResult } from "../step-function";
import {
  type FollowUpProgress,
  INITIAL_PROGRESS,
  progressSchema,
  targetSchema,
  type WorkItem,
  workSchema,
} from "./schemas";

const MAX_REPLY_LENGTH = 4000;

const answerSchema = z.object({
  item: z.int(),
  outcome: z.enum(["fixed", "declined", "flaky", "unrelated", "no-request"]),
  reply: z.string(),
});

const inputSchema = z.object({
  target: targetSchema,
  progress: progressSchema.default(INITIAL_PROGRESS),
  work: workSchema,
  /** Each is the result of `read-commits`, or null. The last one counts. */
  commits: z.array(z.object({ tip: z.string() }).nullable()).default([]),
  /** Each is an agent's data, or null. A later answer to an item replaces an earlier one. */
  answers: z.array(z.object({ answers: z.array(answerSchema) }).nullable()).default([]),
  /** Each is a reviewer's data, or null. The last one counts. */
  reviews: z.array(z.object({ findings: z.array(z.string()) }).nullable()).default([]),
  push: z.boolean().default(false),
  watch: z.boolean().default(false),
  trust: z.array(z.string()).default([]),
});

type RoundInput = z.output<typeof inputSchema>;
type AnsweredItem = WorkItem & Omit<z.output<typeof answerSchema>, "item">;

export const finishFollowUpRound = defineStepFunction({
  name: "finish-follow-up-round",
  description:
    "Reports a round of /follow-up. With `push`, it first pushes the reviewed commits, replies to the comments, and reruns flaky checks.",
  input: inputSchema,
  result: progressSchema,
  access: "read",
  async run(input, context) {
    const { target, work, push, watch } = input;
    const progress = { ...structuredClone(input.progress), rejectedPush: undefined } as FollowUpProgress;
    // The run's summary omits its own evidence lines only if the report has the same ones.
    const evidence = collectEvidence(context.task.job.state);
    const toResult = (status: string, isDone = true): FunctionResult<FollowUpProgress> => ({
      data: { ...progress, isDone },
      text: [target.heading, status, ...work.remarks, ...progress.lines]
        .concat(evidence ? formatEvidence(evidence) : [])
        .join("\n"),
    });
    if (work.verdict) {
      progress.isMergeable = work.verdict.isMergeable;
      return toResult(`${progress.isMergeable ? "Nothing left to do" : "NOT MERGEABLE"}: ${work.verdict.text}`);
    }

    const tip = input.commits.findLast(Boolean)?.tip ?? work.tip;
    const items = matchAnswers(context, input);
    progress.roundCount++;
    progress.hadChecks ||= work.hasChecks;
    progress.lines.push("", `Round ${progress.roundCount}:`, ...formatRoundLines(input, items));
    if (work.merge && !(await isReachableFromRef(context.directory, tip, work.merge.commit)))
      return toResult(`NOT DONE: ${target.branch} lacks the merge of ${work.merge.name}. Nothing was pushed.`);
    if (input.reviews.findLast(Boolean)?.findings.length)
      return toResult(`NOT DONE: the commits on ${target.branch} still have review findings. They were not pushed.`);
    if (!push) {
      const start = work.remoteTip || work.tip;
      const isPublishable = tip !== start || items.some((item) => needsReply(item) || item.outcome === "flaky");
      const location = `The commits are on ${target.branch}. To read them: git log --first-parent --remerge-diff -p ${start.slice(0, 12)}..${tip.slice(0, 12)}`;
      const { data, text } = toResult(
        `Nothing was pushed or posted. ${tip === start ? "No commit was needed." : location}`,
      );
      return { data: { ...data, isPublishable: isPublishable && target.pullRequest !== null }, text };
    }

    if (!target.remote) throw new UserError(`The commits are on ${target.branch}, but there is no remote to push to.`);
    const client = target.pullRequest && new GitHubClient(context, target.pullRequest.repository);
    const pullRequest = client && target.pullRequest && (await getPullRequest(client, target.pullRequest.number));
    if (pullRequest && pullRequest.state !== "open")
      return toResult(
        `NOT DONE: the pull request was closed or merged meanwhile. The commits are only on ${target.branch}.`,
      );
    if (!(await hasOnlyJobCommits(context, work.tip, tip))) {
      progress.lines.push(`Not pushed, as you had committed to ${target.branch} meanwhile.`);
      return toResult("The next round asks about those commits.", false);
    }
    const hasNewCommits = tip !== work.remoteTip;
    if (hasNewCommits && !(await pushCommit(context, target.remote, target.remoteBranch, tip))) {
      progress.rejectedPush = { tip, remoteTip: work.remoteTip };
      progress.lines.push("Not pushed, as somebody else had pushed meanwhile.");
      return toResult("The next round merges the remote's commits.", false);
    }
    if (hasNewCommits) progress.lines.push(`Pushed ${tip.slice(0, 7)}.`);
    for (const { id, outcome, reply } of items) progress.dismissals[id] = `${outcome}: ${toSingleLine(reply, 300)}`;
    if (!client || !pullRequest) return toResult(`${target.branch} is pushed.`);
    await answerFeedback(client, pullRequest.number, items, { ...input, tip, hasNewCommits });
    // A push starts all checks anew.
    if (!hasNewCommits) await rerunFlakyChecks(client, tip, items, progress);
    return toResult("The round is pushed and answered. watch=true would wait for the checks and the reviews.", !watch);
  },
});

/** Whether the run's own changes lead from the commit `start` to `tip`, with nothing between them. */
async function hasOnlyJobCommits(
  { getWorktrees, task }: FunctionContext,
  start: string,
  tip: string,
): Promise<boolean> {
  const changes = (await getWorktrees()).store.listByJob(task.job.id, ["branched"]);
  const ranges = changes.flatMap(({ merge }) => (merge?.commits ? [merge.commits] : []));
  return ranges.reduce((commit, [before, after]) => (before === commit ? after : commit), start) === tip;
}

function matchAnswers({ task }: FunctionContext, { work, answers }: RoundInput): AnsweredItem[] {
  const allAnswers = answers.flatMap((data) => data?.answers ?? []);
  return work.items.flatMap((item, index) => {
    const answer = allAnswers.findLast(({ item: number }) => number === index + 1);
    if (!answer) return [];
    const reply = truncateMiddle(task.job.secrets.mask(answer.reply.trim()), MAX_REPLY_LENGTH);
    return { ...item, outcome: answer.outcome, reply };
  });
}

function needsReply({ kind, outcome }: AnsweredItem): boolean {
  return kind === "thread" || (kind === "comment" && outcome !== "no-request");
}

function formatRoundLines({ work, reviews }: RoundInput, answeredItems: AnsweredItem[]): string[] {
  const { merge, items, unpushed } = work;
  const findings = reviews.findLast(Boolean)?.findings;
  const itemLines = items.map(({ id, title }) => {
    const { outcome, reply } = answeredItems.find((item) => item.id === id) ?? {
      outcome: "LEFT",
      reply: "The agent gave no answer.",
    };
    return `- ${toSingleLine(title, 200)}: ${outcome}. ${toSingleLine(reply, Infinity)}`;
  });
  return [
    ...unpushed.map((subject) => `- Earlier local commit ${subject}`),
    merge &&
      `- Merged ${merge.name}${merge.conflicts.length > 0 ? `, resolving conflicts in ${merge.conflicts.join(", ")}` : ""}.`,
    ...itemLines,
    findings?.length === 0 && "Review: no findings are left.",
    ...(findings ?? []).map((finding) => `LEFT: ${finding}`),
  ].filter((line) => typeof line === "string");
}

/** Reads the comments again first, so that a resumed round posts no reply twice. */
async function answerFeedback(
  client: GitHubClient,
  number: number,
  items: AnsweredItem[],
  { tip, hasNewCommits, trust }: { tip: string; hasNewCommits: boolean; trust: string[] },
): Promise<void> {
  const dueItems = items.filter(needsReply);
  if (dueItems.length === 0) return;
  const { feedback, answeredIds } = await listUnansweredFeedback(client, new TrustedAuthors(client, trust), number);
  for (const item of dueItems) {
    const { id, threadId, outcome, reply } = item;
    const currentRequest = feedback.find((other) => other.id === id || (threadId && other.threadId === threadId));
    const isAnswered = answeredIds.includes(id);
    if (!currentRequest && !isAnswered) continue;
    const isFixed = outcome === "fixed" && hasNewCommits;
    if (!isAnswered) await postReply(client, number, item, `${isFixed ? `Fixed in ${tip}.` : "Not changed."} ${reply}`);
    // A thread with a newer request stays open. So does one that the user may not resolve: GraphQL reports that with 200.
    if (isFixed && threadId && (currentRequest?.id ?? id) === id)
      await ignoreStatuses([200], resolveThread(client, threadId));
  }
}

/** Reruns each check at most once for a commit, also across a resume. */
async function rerunFlakyChecks(
  client: GitHubClient,
  tip: string,
  items: AnsweredItem[],
  progress: FollowUpProgress,
): Promise<void> {
  const flakyIds = items.filter(({ kind, outcome }) => kind === "check" && outcome === "flaky").map(({ id }) => id);
  for (const { id, name, jobId, attemptCount } of flakyIds.length > 0 ? await listCheckResults(client, tip) : []) {
    if (!flakyIds.includes(id) || attemptCount > 1) continue;
    const isRerun = jobId !== undefined && (await rerunJob(client, jobId));
    if (isRerun) progress.rerunIds.push(id);
    progress.lines.push(isRerun ? `Reran the check ${name}.` : `LEFT: rerun the check ${name} yourself.`);
  }
}
