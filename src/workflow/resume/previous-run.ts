// Finds the run to resume, and the answers and failures that carry over from it.

import type { App } from "../../app/app";
import { toSingleLine, truncateLines } from "../../base/text";
import { UserError } from "../../base/user-error";
import { getJobId, type Job } from "../../engine/job";
import type { Run, Step } from "../../engine/run";
import { getPendingApprovalSteps } from "../../engine/run-view";
import type { PromptReply } from "../../hosts/host";
import type { Caller } from "../../jobs/caller";
import { requireVisibleJobOrTask } from "../../tasks/lookup";
import { getStepKey, type WorkflowScope } from "../context";
import type { PlanStep } from "../planning/plan";

/**
 * The user's answer to an approval. `step` is a step's key or its task's id, and is optional if only one approval is
 * pending.
 */
export type StepAnswer = PromptReply & { step?: string };

/** Returns the run with `id`. Throws if it is not a workflow run, is still running, or ran in another directory. */
export async function requireResumableRun(app: App, caller: Caller, id: string): Promise<Job & { run: Run }> {
  await app.store.importOldJobs(getJobId(app.store.resolveId(id.trim())));
  // Recovery after a crash, and the import of an earlier version's worktrees, can add events to the run.
  const tasks = app.store.read(getJobId(app.store.resolveId(id.trim())))?.tasks.values();
  if (tasks?.some(({ worktree }) => worktree)) await (await app.getWorktrees()).ensureReady();
  // The run may have ended in this process while another held the write lock.
  await app.store.database.waitForCommit();
  const { job } = requireVisibleJobOrTask(app, caller, id);
  const { run } = job;
  if (!run) throw new UserError(`${job.id} is not a workflow run that can be resumed. Start a new one.`);
  if (!job.outcome) throw new UserError(`${job.id} is still running. Wait for it, or cancel it first.`);
  if (job.directory !== caller.directory)
    throw new UserError(`${job.id} ran in ${job.directory}. Resume it from there.`);
  return { ...job, run };
}

/**
 * Returns a map from the key of the pending approval that `answer` is for to that answer; empty without `answer`.
 * Throws unless exactly one approval matches.
 */
export function mapAnswerToStep(job: Job | undefined, answer: StepAnswer | undefined): Map<string, PromptReply> {
  if (!answer) return new Map();
  const stepKey = answer.step && (job?.tasks.get(answer.step)?.step ?? answer.step);
  const pendingApprovals = job ? getPendingApprovalSteps(job) : [];
  const [firstMatch, secondMatch] = pendingApprovals.filter(({ key }) => !stepKey || key === stepKey);
  if (firstMatch && !secondMatch) return new Map([[firstMatch.key, answer]]);
  if (pendingApprovals.length === 0) throw new UserError("The run is not waiting for an approval.");
  const questions = pendingApprovals.map(({ key, approval }) => `${key}: ${toSingleLine(approval?.question ?? "")}`);
  throw new UserError(["Pass one of these pending approvals as --step:", ...truncateLines(questions)].join("\n"));
}

/**
 * Returns the `continue_on_error` steps that the run has already continued past. A resume keeps their failures, because
 * a retry would invalidate the later steps.
 */
export function findKeptFailures(scope: Pick<WorkflowScope, "plan" | "parentInstance">, { run }: Job): Set<PlanStep> {
  const { steps } = scope.plan;
  const getKeyByIndex = (stepIndex: number): string => getStepKey(scope, steps[stepIndex]?.id ?? "");
  const continuedPast = new Set<number>();
  for (const [stepIndex, { needs, spec }] of steps.entries()) {
    const state = run?.steps.get(getKeyByIndex(stepIndex));
    if (!run || state?.inputs === undefined) continue;
    if (state.result?.state !== "failed" || hasCompletedDescendant(run, state))
      for (const need of needs) continuedPast.add(need);
    // If the baseline ran again after the work, whatever the work broke would count as a known failure.
    const baselineIndex = scope.plan.stepIndexes.get(spec.known_failures ?? "");
    if (baselineIndex !== undefined) continuedPast.add(baselineIndex);
  }
  for (const stepIndex of continuedPast) for (const need of steps[stepIndex]?.needs ?? []) continuedPast.add(need);
  return new Set(
    steps.filter(({ spec }, stepIndex) => spec.settings.continue_on_error && continuedPast.has(stepIndex)),
  );
}

function hasCompletedDescendant(run: Run, { children }: Step): boolean {
  const childSteps = children.flatMap((key) => run.steps.get(key) ?? []);
  return childSteps.some((child) => child.result?.state === "completed" || hasCompletedDescendant(run, child));
}
