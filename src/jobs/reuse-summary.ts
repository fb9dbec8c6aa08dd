// Which steps of a `--changed` run were reused, and why the others ran.

import { toSingleLine, truncateLines } from "../base/text";
import type { Job } from "../engine/job";

export interface ReuseVerdict {
  /** The key of the step, item or round. */
  step: string;
  title: string;
  reused: boolean;
  /** Why the result was reused, or why the step ran again. */
  why: string;
}

/** Returns, for each step of a `--changed` run, whether its result was reused and why. Empty for any other run. */
export function getReuseVerdicts({ tasks }: Job): ReuseVerdict[] {
  const verdicts = new Map<string, ReuseVerdict>();
  for (const { step = "", title, notes } of tasks.values()) {
    const note = notes.find(({ kind }) => kind === "reused" || kind === "rerun");
    if (note) verdicts.set(step, { step, title, reused: note.kind === "reused", why: note.text });
  }
  return [...verdicts.values()];
}

/**
 * Returns summary lines with the number of reused results and the reasons why other steps ran. Empty unless the run
 * used `--changed`.
 */
export function formatReuseReport(job: Job): string[] {
  const verdicts = getReuseVerdicts(job);
  if (verdicts.length === 0) return [];
  const rerunVerdicts = verdicts.filter(({ reused }) => !reused);
  const titlesByReason = new Map<string, string[]>();
  for (const { title, why: reason } of rerunVerdicts) {
    titlesByReason.getOrInsert(reason, []).push(title);
  }
  const lines = [...titlesByReason].map(
    ([reason, titles]) =>
      `- ${toSingleLine(titles.join(", "), 200)}${titles.length > 3 ? ` (${titles.length} in all)` : ""} ran: ${toSingleLine(reason, 300)}`,
  );
  return [`Reused ${verdicts.length - rerunVerdicts.length} of ${verdicts.length} results.`, ...truncateLines(lines)];
}
