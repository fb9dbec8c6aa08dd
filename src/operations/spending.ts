// The usage and cost of each model call, and their totals.
import { addUsage, type Usage, ZERO_USAGE } from "../engine/usage";
import { listChatUsage } from "../store/chat-usage";
import type { JobStore } from "../store/job-store";

export const CHAT_LABEL = "(chat)";

export interface UsageRecord {
  timestamp: number;
  /** Empty for a turn of the user's own session. */
  jobId: string;
  /** The workflow of the nearest enclosing run. Absent for a task outside any run. */
  workflow?: string;
  /** The workflow and the step id, such as `ship/build`. Items and rounds count for their step. */
  step?: string;
  /** The call followed a failed attempt, a failed check, a fallback or a rejection. */
  isRetry?: boolean;
  agent: string;
  model: string;
  usage: Usage;
}

export interface UsageTotal {
  name: string;
  /** The number of runs and background tasks that contributed to the total. */
  jobs: number;
  usage: Usage;
}

interface JournalUsageRecord extends UsageRecord {
  taskId: string;
  /** The task that started this record's job. That task's journal has a duplicate of the record. */
  parentTaskId?: string;
}

/**
 * Returns one record for each model call in `store` since `sinceTime`, attributed to the agent and the model that made
 * it.
 */
export function listUsageRecords(store: JobStore, sinceTime: number): UsageRecord[] {
  const recentJobIds = [...new Set(store.listJobIds())].filter(
    (id) => (store.readSummary(id)?.endedAt ?? Infinity) >= sinceTime,
  );
  const entries = recentJobIds.flatMap((id) => readUsageRecords(store, id));
  const firstEntryByTask = new Map(entries.toReversed().map((entry) => [entry.taskId, entry]));
  const findEntryInRun = (entry: JournalUsageRecord | undefined): JournalUsageRecord | undefined =>
    !entry || entry.workflow ? entry : findEntryInRun(firstEntryByTask.get(entry.parentTaskId ?? ""));
  const taskRecords = removeParentDuplicates(entries).map((entry) => {
    const { workflow, step } = findEntryInRun(entry) ?? {};
    return { ...entry, workflow, step };
  });
  const chatRecords = listChatUsage(store.database).map((turn) => ({ ...turn, jobId: "", agent: CHAT_LABEL }));
  return [...taskRecords, ...chatRecords].filter(({ timestamp }) => timestamp >= sinceTime);
}

/** Groups `records` by `getGroupName` and returns each group's total usage, highest cost first. */
export function sumUsageByGroup<T extends UsageRecord>(
  records: T[],
  getGroupName: (record: T) => string,
): UsageTotal[] {
  const recordsByGroup = Map.groupBy(records, getGroupName);
  const totals = [...recordsByGroup].map(([name, group]) => ({ name, ...sumUsageRecords(group) }));
  return totals.sort((a, b) => b.usage.cost - a.usage.cost || b.usage.input - a.usage.input);
}

/** Returns the total usage of `records` and the number of distinct jobs among them. */
export function sumUsageRecords(records: UsageRecord[]): Omit<UsageTotal, "name"> {
  const jobIds = new Set(records.flatMap(({ jobId }) => jobId || []));
  return { jobs: jobIds.size, usage: records.map(({ usage }) => usage).reduce(addUsage, ZERO_USAGE) };
}

/**
 * Reads a job's usage from its events, not its final state, because a task can change its model and a run can be
 * resumed on another day.
 */
function readUsageRecords(store: JobStore, jobId: string): JournalUsageRecord[] {
  const entries: JournalUsageRecord[] = [];
  const attributionByTask = new Map<string, Pick<UsageRecord, "agent" | "step" | "isRetry">>();
  const chargedStepKeys = new Set<string | undefined>();
  const stepKeyByTask = new Map<string, string | undefined>();
  const modelByTask = new Map<string, string>();
  let parentTaskId: string | undefined;
  let workflow: string | undefined;
  store.read(jobId, (event, timestamp) => {
    if (event.type === "job.opened" || event.type === "job.resumed") parentTaskId = event.parent.task;
    if (event.type === "run.started") workflow = event.workflow;
    if (event.type === "task.queued") {
      const { task, agent, step: key } = event;
      const step = key && `${workflow}/${key.replace(/\[[^\]]*\]|#\d+/g, "")}`;
      stepKeyByTask.set(task, key);
      attributionByTask.set(task, { agent, step, isRetry: key !== undefined && chargedStepKeys.has(key) });
    }
    if (event.type === "task.noted" && (event.kind === "retry" || event.kind === "fallback")) {
      // A request that the provider refused was not paid for, so what follows it repeats nothing.
      const attribution = attributionByTask.get(event.task);
      if (
        attribution &&
        !/\(attempt \d+\)$/.test(event.text) &&
        entries.findLast(({ taskId }) => taskId === event.task)
      )
        attribution.isRetry = true;
    }
    if (event.type === "task.session") modelByTask.set(event.task, event.model);
    if (event.type === "task.usage") {
      const { task, usage } = event;
      chargedStepKeys.add(stepKeyByTask.get(task));
      const attribution = {
        agent: "unknown",
        ...attributionByTask.get(task),
        model: modelByTask.get(task) ?? "unknown",
      };
      entries.push({ timestamp, jobId, taskId: task, parentTaskId, workflow, usage, ...attribution });
    }
    return event;
  });
  return entries;
}

/**
 * Removes the duplicates in parent journals: a task is charged immediately, and by the same amount, for each job that
 * it starts. If the child job has been pruned, the duplicate is the only record and is kept.
 */
function removeParentDuplicates(entries: JournalUsageRecord[]): JournalUsageRecord[] {
  const getUsageKey = (task: string, { input, output, cost }: Usage): string => `${task} ${input} ${output} ${cost}`;
  const duplicateCounts = new Map<string, number>();
  for (const { parentTaskId, usage } of entries) {
    if (parentTaskId !== undefined)
      duplicateCounts.set(
        getUsageKey(parentTaskId, usage),
        (duplicateCounts.get(getUsageKey(parentTaskId, usage)) ?? 0) + 1,
      );
  }
  return entries.filter(({ taskId, usage }) => {
    const remainingDuplicates = duplicateCounts.get(getUsageKey(taskId, usage)) ?? 0;
    if (remainingDuplicates > 0) duplicateCounts.set(getUsageKey(taskId, usage), remainingDuplicates - 1);
    return remainingDuplicates === 0;
  });
}
