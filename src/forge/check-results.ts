// Reads a commit's check runs and statuses, and the logs of those that failed.

import * as z from "zod";
import { renderTerminalOutput } from "../base/terminal-output";
import { type GitHubClient, ignoreStatuses } from "./github-client";

const PASSING_CONCLUSIONS = ["success", "neutral", "skipped"];
const LOG_TIMESTAMP = /^\uFEFF?\d{4}-\d\d-\d\dT[\d:.]+Z ?/gm;

export interface CheckResult {
  /** Differs between the attempts of a check. */
  id: string;
  name: string;
  state: "pending" | "passed" | "failed";
  url: string;
  /** The conclusion, and what the check reported about itself. */
  summary: string;
  /** How often the check has run on this commit. */
  attemptCount: number;
  /** Set for a job of GitHub Actions, which has a log and can be rerun. */
  jobId?: number;
}

const textSchema = z.string().nullish();
const checkRunSchema = z.object({
  id: z.number(),
  name: z.string(),
  status: z.string(),
  conclusion: textSchema,
  html_url: textSchema,
  app: z.object({ slug: textSchema }).nullish(),
  check_suite: z.object({ id: z.number() }).nullish(),
  output: z.object({ title: textSchema, summary: textSchema, text: textSchema }),
});
const statusSchema = z.object({
  id: z.number(),
  context: z.string(),
  state: z.string(),
  description: textSchema,
  target_url: textSchema,
});

/** Returns the latest attempt of each check run and status of `commit`. */
export async function listCheckResults(client: GitHubClient, commit: string): Promise<CheckResult[]> {
  const runsSchema = z.object({ check_runs: z.array(checkRunSchema) }).transform((page) => page.check_runs);
  const statusesSchema = z.object({ statuses: z.array(statusSchema) }).transform((page) => page.statuses);
  const runs = await client.listPages(`commits/${commit}/check-runs`, runsSchema, { filter: "all" });
  const statuses = await client.listPages(`commits/${commit}/status`, statusesSchema);
  // Two workflows may each have a job of the same name.
  const attemptGroups = Map.groupBy(runs, ({ name, check_suite }) => `${check_suite?.id} ${name}`);
  const runResults = attemptGroups.values().map((attempts): CheckResult => {
    const { id, name, status, conclusion, html_url, app, output } = attempts.reduce((latest, run) =>
      run.id > latest.id ? run : latest,
    );
    return {
      id: `run-${id}`,
      name,
      state: status !== "completed" ? "pending" : PASSING_CONCLUSIONS.includes(conclusion ?? "") ? "passed" : "failed",
      url: html_url ?? "",
      summary: [conclusion, output.title, output.summary, output.text].filter(Boolean).join("\n"),
      attemptCount: attempts.length,
      jobId: app?.slug === "github-actions" ? id : undefined,
    };
  });
  // The combined `state` is not used: it is "pending" for a commit without statuses.
  const statusResults = statuses.map(
    ({ id, context, state, description, target_url }): CheckResult => ({
      id: `status-${id}`,
      name: context,
      state: state === "pending" ? "pending" : state === "success" ? "passed" : "failed",
      url: target_url ?? "",
      summary: [state, description].filter(Boolean).join("\n"),
      attemptCount: 1,
    }),
  );
  return [...runResults, ...statusResults];
}

/** Returns a failed job's log up to its last error, or the check's summary if it has no log or that has expired. */
export async function readCheckLog(client: GitHubClient, { jobId, summary }: CheckResult): Promise<string> {
  const rawLog = jobId && (await ignoreStatuses([403, 404, 410], client.getText(`actions/jobs/${jobId}/logs`)));
  if (!rawLog) return summary;
  const lines = renderTerminalOutput(rawLog.replace(LOG_TIMESTAMP, "")).split("\n");
  const errorIndex = lines.findLastIndex((line) => line.startsWith("##[error]"));
  return lines.slice(0, errorIndex + 1 || undefined).join("\n");
}

/** Returns false if GitHub refuses, as it does without write access or while the job's workflow is running. */
export async function rerunJob(client: GitHubClient, jobId: number): Promise<boolean> {
  const request = client.sendJson("POST", `actions/jobs/${jobId}/rerun`, {}, z.unknown()).then(() => true);
  return (await ignoreStatuses([403], request)) ?? false;
}
