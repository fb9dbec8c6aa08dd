import * as z from "zod";
import { readCheckoutDiff } from "../../actions/diff";
import { getCallerAccess } from "../../actions/permissions/access";
import { formatCount, toSingleLine, truncateMiddle } from "../../base/text";
import { getErrorMessage } from "../../base/user-error";
import { TrustedAuthors } from "../../forge/authors";
import { type CheckResult, listCheckResults } from "../../forge/check-results";
import { listUnansweredFeedback } from "../../forge/feedback";
import { GitHubClient, GitHubError } from "../../forge/github-client";
import { getPullRequest, type PullRequest } from "../../forge/pull-requests";
import { moveBranch } from "../../worktrees/git/branches";
import { runGit } from "../../worktrees/git/git";
import { FetchError } from "../pull-requests/remotes";
import { defineStepFunction, type FunctionContext } from "../step-function";
import { type BranchState, planMerge, readBranchState } from "./branch-state";
import { triageFailedChecks } from "./failed-checks";
import {
  type FollowUpWork,
  INITIAL_PROGRESS,
  progressSchema,
  targetSchema,
  type WorkItem,
  workSchema,
} from "./schemas";

const MAX_ROUND_COUNT = 3;
const MAX_ITEM_LENGTH = 12_000;
const MAX_DIFF_LENGTH = 30_000;
const MIN_PATCH_LENGTH = 500;
const MAX_POLL_INTERVAL_MS = 60_000;
const MAX_WATCH_MS = 24 * 3_600_000;
const MAX_CONSECUTIVE_ERRORS = 10;
/** How long a job that does not watch waits for GitHub to compute mergeability. */
const MERGEABILITY_TIMEOUT_MS = 10_000;
/** How long after a push or a rerun GitHub may take to list the new checks. */
const CHECK_START_TIMEOUT_MS = 120_000;
/** How long a failure waits for the other checks, so that one round fixes all failures. */
const CHECK_END_TIMEOUT_MS = 1_800_000;
/** The values of `mergeable_state` with which no rule of the base branch prevents a merge. */
const MERGEABLE_STATES = ["clean", "has_hooks", "unstable", "draft"];

const inputSchema = z.object({
  target: targetSchema,
  progress: progressSchema.default(INITIAL_PROGRESS),
  push: z.boolean().default(false),
  watch: z.boolean().default(false),
  trust: z.array(z.string()).default([]),
});

type WorkInput = z.output<typeof inputSchema>;
type DescribedItem = WorkItem & { text: string };

/** What one poll found. */
interface Inspection extends Pick<FollowUpWork, "merge" | "verdict" | "remarks" | "hasChecks"> {
  branch?: BranchState;
  items: DescribedItem[];
  /** What is worth waiting for before the result is acted on. */
  awaited?: "mergeability" | "checks" | "review";
}

export const readFollowUpWork = defineStepFunction({
  name: "read-follow-up-work",
  description:
    "Lists the unanswered comments, failed checks and conflicts of `target`, and fast-forwards its local branch. With `watch`, waits until there are some or it can merge.",
  input: inputSchema,
  result: workSchema,
  access: "read",
  isLongRunning: true,
  async run(input, context) {
    const { target, progress, push } = input;
    const {
      branch,
      awaited: _,
      items,
      ...inspection
    } = target.pullRequest
      ? await pollPullRequest(context, input, target.pullRequest)
      : await inspectBranch(context, input);
    const { tip = "", remoteTip = "", localTip = "", baseTip = "", unpushed = [] } = branch ?? {};
    const work = { ...inspection, items, unpushed, tip, remoteTip, reviewedTip: (push && remoteTip) || tip, diff: "" };
    if (!work.verdict && progress.roundCount >= MAX_ROUND_COUNT) {
      const titles = [...items.map(({ title }) => title), ...(work.merge ? [`merging ${work.merge.name}`] : [])];
      const text = `after ${formatCount(MAX_ROUND_COUNT, "round")}, this is left: ${titles.join("; ") || "the push"}.`;
      work.verdict = { isMergeable: false, text };
    }
    if (work.verdict) return { data: { ...work, items: [], merge: null, unpushed: [] }, text: "" };
    if (tip !== localTip) await moveBranch(context.directory, target.branch, tip, localTip);
    if (items.length > 0) work.diff = await readBranchDiff(context, baseTip, tip);
    const data = { ...work, items: items.map(({ text: _text, ...item }) => item) };
    return { data, text: context.task.job.secrets.mask(items.map(formatItem).join("\n")) };
  },
});

/** The diff only saves the agent some reading, so one that has too many files is no failure. */
async function readBranchDiff(context: FunctionContext, baseTip: string, tip: string): Promise<string> {
  const { directory, task } = context;
  const access = getCallerAccess(context, task.job.origin.caller, directory);
  const diff = await readCheckoutDiff({ access, directory }, `${baseTip}...${tip}`).catch(getErrorMessage);
  const patches = diff.split(/^(?=diff --git )/m);
  // The longest patches, such as a lock file's, are shortened first.
  let maxPatchLength = MAX_DIFF_LENGTH;
  const getLength = (): number => patches.reduce((sum, { length }) => sum + Math.min(length, maxPatchLength), 0);
  while (getLength() > MAX_DIFF_LENGTH && maxPatchLength > MIN_PATCH_LENGTH)
    maxPatchLength = Math.floor(maxPatchLength * 0.8);
  const text = patches.map((patch) => truncateMiddle(task.job.secrets.mask(patch), maxPatchLength)).join("");
  return truncateMiddle(text, 2 * MAX_DIFF_LENGTH)
    .replace(/<(?=\/?(diff|item)\b)/gi, "&lt;")
    .trimEnd();
}

/** A comment or a log cannot end its element, and so cannot pose as another item. */
function formatItem({ kind, title, text }: DescribedItem, index: number): string {
  const content = `${toSingleLine(title, 300)}\n${truncateMiddle(text, MAX_ITEM_LENGTH)}`;
  return `<item number="${index + 1}" kind="${kind}">\n${content.replace(/<(?=\/?item\b)/gi, "&lt;")}\n</item>`;
}

function listNoteItems({ target, progress }: WorkInput): DescribedItem[] {
  const isDue = target.note !== "" && progress.roundCount === 0;
  return isDue ? [{ id: "note", kind: "note", title: "The user's note", url: "", text: target.note }] : [];
}

function needsPush({ push }: WorkInput, { tip, remoteTip }: BranchState): boolean {
  return push && tip !== remoteTip;
}

async function inspectBranch(context: FunctionContext, input: WorkInput): Promise<Inspection> {
  const { target, progress, push } = input;
  const branch = await readBranchState(context, target, progress, push);
  const items = listNoteItems(input);
  const merge =
    branch.merge ??
    (branch.isBehindBase ? await planMerge(context.directory, target, branch.tip, target.base, branch.baseTip) : null);
  const hasWork = merge || items.length > 0 || needsPush(input, branch);
  const verdict = hasWork ? null : { isMergeable: true, text: `it has all of ${target.base}.` };
  return { branch, items, merge, verdict, remarks: [], hasChecks: false };
}

async function pollPullRequest(
  context: FunctionContext,
  input: WorkInput,
  { repository, number }: NonNullable<WorkInput["target"]["pullRequest"]>,
): Promise<Inspection> {
  const client = new GitHubClient(context, repository);
  const authors = new TrustedAuthors(client, input.trust);
  let [waitedMs, errorCount] = [0, 0];
  for (let pollCount = 0; ; pollCount++) {
    const inspection = await inspectPullRequest(context, input, { client, authors, number, waitedMs }).catch(
      (error) => {
        // A watch outlasts a lost connection.
        const isTransient =
          error instanceof FetchError || (error instanceof GitHubError && (error.status === 0 || error.status >= 500));
        if (input.watch && pollCount > 0 && isTransient && ++errorCount < MAX_CONSECUTIVE_ERRORS) return undefined;
        throw error;
      },
    );
    if (inspection) {
      errorCount = 0;
      const timeoutMs = input.watch
        ? MAX_WATCH_MS
        : inspection.awaited === "mergeability"
          ? MERGEABILITY_TIMEOUT_MS
          : 0;
      if (!inspection.awaited || waitedMs >= timeoutMs) return inspection;
    }
    const intervalMs = Math.min(1000 * 1.5 ** pollCount, MAX_POLL_INTERVAL_MS);
    await context.sleep(intervalMs, `watching #${number}: waiting for ${inspection?.awaited ?? "GitHub"}`);
    waitedMs += intervalMs;
  }
}

async function inspectPullRequest(
  context: FunctionContext,
  input: WorkInput,
  {
    client,
    authors,
    number,
    waitedMs,
  }: { client: GitHubClient; authors: TrustedAuthors; number: number; waitedMs: number },
): Promise<Inspection> {
  const { target, progress, push, watch } = input;
  const { directory } = context;
  const pullRequest = await getPullRequest(client, number);
  const emptyInspection = { items: [], merge: null, remarks: [], hasChecks: false };
  if (pullRequest.state !== "open") {
    const isMergeable = Boolean(pullRequest.merged_at);
    return { ...emptyInspection, verdict: { isMergeable, text: `it has been ${isMergeable ? "merged" : "closed"}.` } };
  }
  // GitHub changes the base of a stacked pull request when the one below it is merged.
  const base = pullRequest.base.ref;
  const branch = await readBranchState(context, { ...target, base }, progress, push);
  const isComputing = pullRequest.head.sha !== branch.remoteTip || typeof pullRequest.mergeable !== "boolean";
  if (isComputing && waitedMs < MERGEABILITY_TIMEOUT_MS)
    return { ...emptyInspection, verdict: null, awaited: "mergeability" };

  const { feedback, ignoredAuthors } = await listUnansweredFeedback(client, authors, number);
  const checks = await listCheckResults(client, branch.remoteTip || pullRequest.head.sha);
  const failedChecks = checks.filter(({ state }) => state === "failed");
  const areChecksStarting =
    (progress.hadChecks && checks.length === 0) || failedChecks.some(({ id }) => progress.rerunIds.includes(id));
  const isPending =
    checks.some(({ state }) => state === "pending") || (areChecksStarting && waitedMs < CHECK_START_TIMEOUT_MS);
  const items: DescribedItem[] = listNoteItems(input);
  for (const item of feedback)
    if (!(item.id in progress.dismissals)) items.push({ ...item, kind: item.threadId ? "thread" : "comment" });
  const baseMerge = branch.isBehindBase ? await planMerge(directory, target, branch.tip, base, branch.baseTip) : null;
  let merge =
    branch.merge ?? (baseMerge?.conflicts.length || pullRequest.mergeable_state === "behind" ? baseMerge : null);

  const dismissals = new Map(Object.entries(progress.dismissals));
  const newFailures = failedChecks.filter(({ id }) => !dismissals.has(id));
  const defersFailures = watch && isPending && items.length === 0 && !merge && waitedMs < CHECK_END_TIMEOUT_MS;
  if (newFailures.length > 0 && !defersFailures) {
    const mergeBase = (await runGit(directory, ["merge-base", branch.tip, branch.baseTip])).trim();
    for (const { check, origin, text } of await triageFailedChecks(client, newFailures, { ...branch, mergeBase })) {
      if (origin === "unknown")
        items.push({ id: check.id, kind: "check", title: `the check ${check.name}`, url: check.url, text });
      else if (origin === "inherited") dismissals.set(check.id, `unrelated: it fails in the same way on ${base}.`);
      else merge ??= baseMerge;
    }
  }

  const remarks = failedChecks.flatMap(({ id, name }) =>
    dismissals.has(id) ? `The check ${name} fails, ${dismissals.get(id)}` : [],
  );
  if (ignoredAuthors.length > 0)
    remarks.push(
      `Comments by ${ignoredAuthors.join(", ")} were left out, as write access was not confirmed. To act on them, set trust=NAME.`,
    );
  const inspection = { branch, items, merge, remarks, hasChecks: checks.length > 0 };
  if (merge || items.length > 0 || needsPush(input, branch)) return { ...inspection, verdict: null };
  return { ...inspection, ...judgeMergeability(pullRequest, { isComputing, isPending, failedChecks }) };
}

/** Decides on a pull request on which the job has nothing left to do. */
function judgeMergeability(
  { mergeable_state: state = "unknown", draft }: PullRequest,
  { isComputing, isPending, failedChecks }: { isComputing: boolean; isPending: boolean; failedChecks: CheckResult[] },
): Pick<Inspection, "verdict" | "awaited"> {
  const toBlocked = (text: string, awaited?: Inspection["awaited"]) => ({
    verdict: { isMergeable: false, text },
    awaited,
  });
  if (isComputing) return toBlocked("GitHub has not yet computed whether it can.", "mergeability");
  if (isPending) return toBlocked("its checks are still running.", "checks");
  if (MERGEABLE_STATES.includes(state))
    return {
      verdict: {
        isMergeable: true,
        text: draft ? "it only needs to be marked as ready for review." : "nothing blocks it.",
      },
    };
  if (failedChecks.length > 0)
    return toBlocked(`these checks fail: ${failedChecks.map(({ name }) => name).join(", ")}.`);
  if (state !== "blocked") return toBlocked(`GitHub reports the state "${state}".`, "review");
  return toBlocked("it needs an approval, a resolved thread or a check that has not started.", "review");
}
