// `opun runs cost`
import { readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { ignoreErrorCode } from "../../base/system-error";
import { formatLocalTime, toSingleLine } from "../../base/text";
import { PROJECT_RECORD_FILE, parseProjectRecord } from "../../config/data-directory";
import { formatCachedPercent, formatCost, type Usage } from "../../engine/usage";
import {
  CHAT_LABEL,
  listUsageRecords,
  sumUsageByGroup,
  sumUsageRecords,
  type UsageRecord,
  type UsageTotal,
} from "../../operations/spending";
import { JobStore } from "../../store/job-store";
import {
  formatTable,
  getCurrentDirectories,
  type JsonOption,
  printJson,
  printStderr,
  printStdout,
  UsageError,
} from "../terminal/terminal";

interface CostOptions extends JsonOption {
  since?: string;
  all?: boolean;
}

type ProjectUsageRecord = UsageRecord & { project: string };

const MS_PER_UNIT = new Map([
  ["m", 60_000],
  ["h", 3_600_000],
  ["d", 86_400_000],
  ["w", 604_800_000],
]);
const NO_WORKFLOW_LABEL = "(background tasks)";

/**
 * Implements `opun runs cost`: prints the total cost and tokens by workflow, step, attempt, agent and model, and with `all` by
 * project.
 */
export async function printCostReport({ since: sinceArgument, all, json }: CostOptions): Promise<void> {
  const sinceTime = sinceArgument === undefined ? 0 : parseSinceTime(sinceArgument, Date.now());
  const { data, project } = getCurrentDirectories();
  const projects = all ? listSiblingProjects(data) : [{ data, project }];
  const records: ProjectUsageRecord[] = [];
  for (const entry of projects) {
    const store = await JobStore.inspect(entry.data);
    for (const record of listUsageRecords(store, sinceTime)) records.push({ ...record, project: entry.project });
    store.database.close();
  }
  const total = sumUsageRecords(records);
  const sumTasksByGroup = (getGroupName: (record: UsageRecord) => string): UsageTotal[] =>
    sumUsageByGroup(records, (record) => (record.jobId ? getGroupName(record) : CHAT_LABEL));
  const totalsByDimension = {
    ...(all && { project: sumUsageByGroup(records, (record) => record.project) }),
    workflow: sumTasksByGroup(({ workflow }) => workflow ?? NO_WORKFLOW_LABEL),
    step: sumTasksByGroup(({ step, workflow }) => step ?? workflow ?? NO_WORKFLOW_LABEL),
    attempt: sumTasksByGroup(({ isRetry }) => (isRetry ? "retries" : "first attempts")),
    agent: sumUsageByGroup(records, ({ agent }) => agent),
    model: sumUsageByGroup(records, ({ model }) => model),
  };
  if (json)
    printJson({ since: sinceTime > 0 ? new Date(sinceTime).toISOString() : null, ...total, by: totalsByDimension });
  else if (records.length === 0) printStderr(`No run or task has called a model ${formatReportScope(sinceTime, all)}.`);
  else printTables(formatReportScope(sinceTime, all), total, totalsByDimension);
}

function formatReportScope(sinceTime: number, allProjects = false): string {
  const period = sinceTime > 0 ? ` since ${formatLocalTime(sinceTime).slice(0, 16).replace("T", " ")}` : "";
  return `${allProjects ? "in all projects" : "in this project"}${period}`;
}

function printTables(
  scope: string,
  total: Omit<UsageTotal, "name">,
  totalsByDimension: Record<string, UsageTotal[]>,
): void {
  const rows = Object.entries(totalsByDimension).flatMap(([name, totals]) => [
    [name.toUpperCase(), "COST", "TOKENS IN", "CACHED", "TOKENS OUT", "RUNS"],
    ...totals.map(toCostRow),
    [],
  ]);
  const chat = totalsByDimension.workflow?.find(({ name }) => name === CHAT_LABEL)?.usage;
  const taskCost = chat && formatCost({ ...total.usage, cost: total.usage.cost - chat.cost });
  const split = chat ? ` (${taskCost} in tasks and runs, ${formatCost(chat)} in the chats that started them)` : "";
  printStdout(
    `Spent ${scope}: ${formatCost(total.usage)}${split}\n\n${formatTable([...rows, toCostRow({ name: "TOTAL", ...total })])}`,
  );
  if (total.usage.unpriced) printStderr('\n"unknown" stands for calls to a model that has no known price.');
}

/**
 * Converts the value of `--since` to a timestamp in milliseconds. Accepts a duration before `now`, such as `7d`, or a
 * date in the local time zone.
 */
export function parseSinceTime(sinceArgument: string, now: number): number {
  const text = sinceArgument.trim().toLowerCase();
  const [, count, unitSuffix = ""] = /^(\d+(?:\.\d+)?) ?([a-z])$/.exec(text) ?? [];
  const unitMs = MS_PER_UNIT.get(unitSuffix);
  if (unitMs) return Math.max(0, now - Number(count) * unitMs);
  const dayStartTime = /^\d{4}-\d\d-\d\d$/.test(text) ? new Date(`${text}T00:00`).getTime() : Number.NaN;
  if (!Number.isNaN(dayStartTime) && formatLocalTime(dayStartTime).startsWith(text)) return dayStartTime;
  throw new UsageError(
    `--since takes a duration (30m, 12h, 7d, 2w) or a date (2027-01-31), not "${toSingleLine(sinceArgument)}".`,
  );
}

/**
 * Lists all projects' data directories, which share a parent. One from an old release does not record its project's
 * path.
 */
function listSiblingProjects(dataDirectory: string): { data: string; project: string }[] {
  const entries = ignoreErrorCode("ENOENT", () => readdirSync(dirname(dataDirectory), { withFileTypes: true })) ?? [];
  const directories = entries
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => join(dirname(dataDirectory), name));
  return directories.map((data) => {
    const record = parseProjectRecord(
      ignoreErrorCode("ENOENT", () => readFileSync(join(data, PROJECT_RECORD_FILE), "utf8")),
    );
    return { data, project: record?.path ?? basename(data) };
  });
}

function toCostRow({ name, jobs, usage }: UsageTotal): string[] {
  const formatTokenCount = (field: keyof Pick<Usage, "input" | "output">): string =>
    usage[field].toLocaleString("en-US");
  return [
    name,
    formatCost(usage),
    formatTokenCount("input"),
    formatCachedPercent(usage) || "0%",
    formatTokenCount("output"),
    String(jobs),
  ];
}
