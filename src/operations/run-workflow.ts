// Implements the `workflow_run` tool.

import type { App } from "../app/app";
import type { OperationResult } from "../app/operation";
import { toSingleLine } from "../base/text";
import type { Caller } from "../jobs/caller";
import { REPORT_SHOWN_NOTE } from "../jobs/user-report";
import { respondWithJob } from "../tasks/results";
import { type PreparedRun, prepareRun, type RunRequest } from "../workflow/launch/prepare";
import { describeDryRun } from "./dry-run";
import { startRun } from "./start-run";

export interface WorkflowToolInput
  extends Pick<RunRequest, "name" | "steps" | "variables" | "offered" | "resume" | "model"> {
  sync?: boolean;
  dry_run?: boolean;
  from_step?: string;
  /** The name under which to save the inline steps, instead of running them. */
  save?: string;
  /** With `save`: also run the saved workflow. */
  also_run?: boolean;
}

/**
 * Starts or resumes a workflow run for a model and returns the tool's result. With `dry_run` it only describes the run,
 * and with `save` it saves the steps as a workflow.
 */
export async function runWorkflow(app: App, caller: Caller, input: WorkflowToolInput): Promise<OperationResult> {
  const { sync, dry_run, save, also_run, from_step, ...runFields } = input;
  const request = { ...runFields, fromStep: from_step };
  if (dry_run) {
    return {
      title: `${toSingleLine(input.name ?? "Workflow")}: dry run`,
      text: await describeDryRun(app, caller, request),
    };
  }
  if (save === undefined) return startAndRespond(app, caller, await prepareRun(app, caller, request), sync);
  const { saveWorkflow } = await import("./save-workflow");
  if (!also_run) {
    const file = await saveWorkflow(app, caller, save, request);
    return { title: `${toSingleLine(save)}: saved`, text: `Saved ${file}. Nothing was run; run it by name.` };
  }
  // Prepare before saving, so that a rejected call has saved nothing and can be repeated.
  const prepared = await prepareRun(app, caller, { ...request, name: save });
  const file = await saveWorkflow(app, caller, save, request);
  const result = await startAndRespond(app, caller, prepared, sync);
  return { ...result, text: `Saved ${file}.\n${result.text}` };
}

async function startAndRespond(
  app: App,
  caller: Caller,
  prepared: PreparedRun,
  sync?: boolean,
): Promise<OperationResult> {
  const job = startRun(prepared);
  const result = await respondWithJob(app, job, caller, sync);
  const isShown = job.state.delivered && (await app.delivery.showReport(job));
  const lines = [prepared.resumed?.summary, result.text, isShown && REPORT_SHOWN_NOTE];
  return { ...result, text: lines.filter(Boolean).join("\n") };
}
