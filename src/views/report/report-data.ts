// Collects all that a report shows, in one pass over one journal.
import type { Environment } from "../../base/environment";
import { stripControlCharacters, toSingleLine } from "../../base/text";
import { UserError } from "../../base/user-error";
import { mapFreeText } from "../../engine/free-text";
import type { Job } from "../../engine/job";
import type { Step } from "../../engine/run";
import { buildStepTree, type StepView } from "../../engine/run-view";
import { getTaskState, type Task } from "../../engine/task";
import { addUsage, type Usage, ZERO_USAGE } from "../../engine/usage";
import { SecretMasker } from "../../jobs/secret-masker";
import type { JobStore } from "../../store/job-store";
import { getRowState, type RowState } from "../job-tree";
import { separateQueueTime, Timeline, type TimelineLane } from "./timeline";

/** `hasUnknownTokens` means that a model reported no token counts, so the token totals are also only a lower bound. */
export type ReportUsage = Usage & { hasUnknownTokens?: boolean };

/** One row of a report: a step, an item, a round, or a background task. */
export interface ReportEntry {
  key: string;
  /** The entry's HTML id. It is generated, because `key` contains user-supplied text. */
  anchor: string;
  title: string;
  state: RowState;
  reason?: string;
  step?: Step;
  tasks: Task[];
  /** Includes the usage of `children`. */
  usage: ReportUsage;
  lane: TimelineLane;
  children: ReportEntry[];
}

export interface ReportData {
  job: Job;
  entries: ReportEntry[];
  timeline: Timeline;
  /** The diff of each task, by task id. */
  patches: Map<string, string>;
  now: number;
}

/**
 * Reads the journal of job `id` into the data for its report. Throws a `UserError` if there is no such job. Credentials
 * in `env` and in the run's variables are masked again, because a format 1 journal may hold them.
 */
export function readReportData(store: JobStore, id: string, env: Environment, now: number): ReportData {
  const masker = new SecretMasker(env);
  // Keep carriage returns, because they mark which of a command's progress output was overwritten.
  const sanitizeText = (text: string): string => masker.mask(text.split("\r").map(stripControlCharacters).join("\r"));
  const timeline = new Timeline();
  const patches = new Map<string, string>();
  const job = store.read(id, (event, timestamp) => {
    timeline.recordEvent(event, timestamp);
    if (event.type === "task.changed") patches.set(event.task, sanitizeText(event.patch));
    if (event.type === "run.started") masker.registerSecrets(event.variables);
    return mapFreeText(event, sanitizeText);
  });
  if (!job) throw new UserError(`There is no task or run "${toSingleLine(id)}". See: opun runs list`);
  timeline.stop(job.endedAt ?? now);

  let anchorCount = 0;
  const buildEntry = (
    fields: Omit<ReportEntry, "anchor" | "lane" | "usage" | "children">,
    childViews: StepView[],
  ): ReportEntry => {
    const anchor = `s${++anchorCount}`;
    const children = childViews.map(buildStepEntry);
    const usage = sumReportUsage([...fields.tasks.map(getTaskReportUsage), ...children.map((child) => child.usage)]);
    const lane = timeline.lanes.get(fields.key) ?? { spans: [], endSequence: 0 };
    return {
      ...fields,
      anchor,
      children,
      usage,
      lane: {
        ...lane,
        spans: separateQueueTime(
          lane.spans,
          children.flatMap((child) => child.lane.spans),
        ),
      },
    };
  };
  const buildStepEntry = (view: StepView): ReportEntry => {
    const { step, reason, tasks, children } = view;
    return buildEntry({ key: step.key, title: step.title, state: getRowState(view), reason, step, tasks }, children);
  };
  const task = job.tasks.get(id);
  const entries = task
    ? [buildEntry({ key: id, title: task.title, state: getTaskState(task), tasks: [task] }, [])]
    : buildStepTree(job).map(buildStepEntry);
  return { job, entries, timeline, patches, now };
}

/**
 * Returns a task's usage. If the task had a model session but no usage was reported, the cost and tokens are marked as
 * unknown instead of zero.
 */
export function getTaskReportUsage({ session, usage }: Task): ReportUsage {
  return session && usage.input + usage.output + usage.cost === 0
    ? { ...usage, unpriced: true, hasUnknownTokens: true }
    : usage;
}

export function sumReportUsage(usages: ReportUsage[]): ReportUsage {
  return {
    ...usages.reduce(addUsage, ZERO_USAGE),
    hasUnknownTokens: usages.some(({ hasUnknownTokens }) => hasUnknownTokens),
  };
}

/** Returns all entries of the tree in pre-order: parents before their children. */
export function flattenReportEntries(entries: ReportEntry[]): ReportEntry[] {
  return entries.flatMap((entry) => [entry, ...flattenReportEntries(entry.children)]);
}
