// An incident is a failure, interruption, retry or fallback during a job.
import { getAttemptTasks } from "./labels";
import type { ReportEntry } from "./report-data";

export interface ReportIncident {
  entry: ReportEntry;
  kind: "retry" | "fallback" | "failed" | "interrupted" | "tolerated";
  text: string;
}

/** Returns the failures, retries and fallbacks of `entry` itself, excluding those of its children. */
export function listEntryIncidents(entry: ReportEntry): ReportIncident[] {
  const attempts = getAttemptTasks(entry);
  const attemptIncidents = attempts.flatMap((task, index): ReportIncident[] => {
    const notedIncidents = task.notes.flatMap(({ kind, text }) =>
      kind === "retry" || kind === "fallback" ? { entry, kind, text } : [],
    );
    const nextAttempt = attempts[index + 1];
    if (!nextAttempt || task.outcome?.state !== "failed") return notedIncidents;
    const cause = task.outcome.cause ?? "";
    return nextAttempt.agent === task.agent
      ? [...notedIncidents, { entry, kind: "retry", text: `Tried again after: ${cause}` }]
      : [
          ...notedIncidents,
          { entry, kind: "fallback", text: `Moved from ${task.agent} to ${nextAttempt.agent}: ${cause}` },
        ];
  });
  const { state, reason, children, tasks } = entry;
  const isOwnFailure =
    (state === "failed" || state === "interrupted" || state === "tolerated") &&
    !children.some((child) => child.state === state);
  return isOwnFailure
    ? [...attemptIncidents, { entry, kind: state, text: reason ?? tasks.at(-1)?.outcome?.cause ?? "" }]
    : attemptIncidents;
}
