import { toSingleLine, truncateMiddleToLine } from "../../base/text";
import { getJobFailureCause } from "../../engine/failures";
import type { Job } from "../../engine/job";
import { getWorktreeChanges } from "../../engine/worktree-changes";
import { getPendingQuestions, hasPendingQuestion } from "../../operations/answer";

const MAX_QUESTIONS = 10;
/** A one-line question up to this length has already been displayed in full. */
const SHORT_QUESTION_LENGTH = 40;

/** The run summary, which is printed earlier, has the full cause. */
const MAX_CAUSE_LENGTH = 500;

/**
 * Formats a job's unsuccessful outcome, its pending questions, and the commands that answer, resume or review it.
 * Returns an empty string if there is nothing to do.
 */
export function formatNextSteps(job: Job): string {
  const { id, outcome } = job;
  const isUnfinished = outcome !== undefined && outcome.state !== "completed";
  const landedStates = getWorktreeChanges(job.tasks.values()).flatMap(({ state, into, files }) =>
    !into && files.length > 0 ? state : [],
  );
  const undoHint = landedStates.includes("merged") ? `. To undo it: opun runs revert ${id}` : "";
  return [
    isUnfinished &&
      `${id} ${outcome.state}. ${truncateMiddleToLine(getJobFailureCause(job)?.split("\n", 1)[0] ?? "", MAX_CAUSE_LENGTH)}`.trim(),
    ...getPendingQuestions(job)
      .filter(({ question }) => toSingleLine(question, SHORT_QUESTION_LENGTH) !== question.trim())
      .slice(0, MAX_QUESTIONS)
      .map(({ step, question }) => `${step} asks:\n${question.trimEnd().replace(/^/gm, "  ")}`),
    hasPendingQuestion(job) && `To answer: opun runs approve ${id} (or reject, with -m NOTE)`,
    isUnfinished && job.run && `To go on: opun run --resume ${id}`,
    outcome?.state === "completed" &&
      (undoHint || landedStates.includes("branched")) &&
      `To see the work: opun runs diff ${id}${undoHint}`,
  ]
    .filter(Boolean)
    .join("\n");
}
