// States in a few lines what the checks of a task, a step or a run have proved.
import { formatCount, toSingleLine, truncateLines } from "../base/text";
import { combineEvidence, type Evidence } from "../engine/evidence";
import type { Job } from "../engine/job";
import type { Task } from "../engine/task";

const MAX_LISTED_NAMES = 5;
/** A person decides on removed tests, so nearly all of them are shown. */
const MAX_LISTED_REMOVALS = 200;
const MAX_LISTED_GAPS = 20;
const MAX_NAME_LENGTH = 300;
const ABANDONED_STATES = ["passed-over", "discarded", "reverted", "undone"];

/** Whether the work of `task` is finished, and has been neither replaced nor abandoned. */
export function isWorkStanding({ run }: Job, { id, step = "", outcome, worktree }: Task): boolean {
  const isAbandoned = worktree?.land !== "discard" && ABANDONED_STATES.includes(worktree?.state ?? "");
  const isLastAttempt = (run?.steps.get(step)?.attempts.at(-1)?.task ?? id) === id;
  return isLastAttempt && !isAbandoned && (outcome?.state === "completed" || worktree?.state === "held");
}

/** Returns the combined evidence of the job's selected tasks whose work stands, or undefined if none of them has any. */
export function collectEvidence(job: Job, isSelected = (_task: Task) => true): Evidence | undefined {
  const parts = [...job.tasks.values()]
    .filter((task) => task.evidence && isSelected(task) && isWorkStanding(job, task))
    .sort((first, second) => (first.endedAt ?? 0) - (second.endedAt ?? 0))
    .flatMap(({ evidence }) => evidence ?? []);
  return parts.length > 0 ? combineEvidence(parts) : undefined;
}

export function formatEvidence(evidence: Evidence): string {
  const { knownFailures, removedTests, renamedTests, editedTests, flakyTests, unverified } = evidence;
  const formatSection = (heading: string, entries: string[], maxCount = MAX_LISTED_NAMES): string[] => {
    const names = truncateLines(entries, maxCount).map((entry) => toSingleLine(entry, MAX_NAME_LENGTH));
    return entries.length > 0 ? [`${heading}: ${names.join("; ")}`] : [];
  };
  return [
    [...formatTestSentences(evidence), ...formatPassedChecks(evidence)].join(" "),
    ...formatSection("Removed or skipped", removedTests, MAX_LISTED_REMOVALS),
    ...formatSection("Renamed", renamedTests, MAX_LISTED_REMOVALS),
    ...formatSection("Edits to existing tests", editedTests, MAX_LISTED_REMOVALS),
    ...formatSection(`Failed before the change too (${knownFailures.length})`, knownFailures),
    ...formatSection("Flaky", flakyTests),
    ...formatSection("Unverified", unverified, MAX_LISTED_GAPS),
  ]
    .filter(Boolean)
    .join("\n");
}

/**
 * Returns the evidence for a summary, without the lines that `shownText` has already. That a plain command passed is not
 * worth a line of its own.
 */
export function formatEvidenceLines(evidence: Evidence | undefined, shownText = ""): string[] {
  if (!evidence) return [];
  const { passedTestCount, unverified, flakyTests } = evidence;
  const isInformative = passedTestCount !== undefined || unverified.length + flakyTests.length > 0;
  const lines = formatEvidence(evidence)
    .split("\n")
    .filter((line) => !shownText.includes(line));
  return isInformative && lines.length > 0 ? [`Evidence: ${lines.join("\n")}`] : [];
}

function formatTestSentences(evidence: Evidence): string[] {
  const {
    passedTestCount,
    isCompared,
    fixedTests,
    addedTests,
    provingTests,
    provingEdits = [],
    removedTests,
  } = evidence;
  if (passedTestCount === undefined) return [];
  const sentences = [`${formatCount(passedTestCount, "test passes", "tests pass")}.`];
  if (!isCompared) return sentences;
  if (fixedTests.length > 0) sentences.push(`${formatCount(fixedTests.length, "of them", "of them")} failed before.`);
  const added = addedTests.length === 0 ? "None is" : formatCount(addedTests.length, "is", "are");
  sentences.push(`${added} new${addedTests.length > 0 && provingTests ? formatProof(addedTests, provingTests) : ""}.`);
  if (provingEdits.length > 0)
    sentences.push(`${formatCount(provingEdits.length, "edited test fails", "edited tests fail")} without the change.`);
  sentences.push(
    `${removedTests.length === 0 ? "None was" : formatCount(removedTests.length, "was", "were")} removed.`,
  );
  return sentences;
}

function formatProof(addedTests: string[], provingTests: string[]): string {
  const count = provingTests.length;
  if (addedTests.length === 1) return `, and it ${count === 1 ? "fails" : "also passes"} without the change`;
  const subject = count === 0 ? "none of those fails" : formatCount(count, "of those fails", "of those fail");
  return `, and ${subject} without the change`;
}

function formatPassedChecks({ passedChecks }: Evidence): string[] {
  if (passedChecks.length === 0) return [];
  const names =
    passedChecks.length > MAX_LISTED_NAMES
      ? [...passedChecks.slice(0, 2), formatCount(passedChecks.length - 2, "other check")]
      : passedChecks;
  const list = new Intl.ListFormat("en-GB").format(names);
  const verb = names.length > 1 || list === "types" ? "pass" : "passes";
  return [`${list.charAt(0).toUpperCase()}${list.slice(1)} ${verb}.`];
}
