// `opun runs diff|checkout|apply|discard|revert`
import {
  type ChangeAction,
  canPerformChangeAction,
  describeChangeActionResult,
  getChangeDiff,
  isIsolated,
  performChangeAction,
} from "../../operations/changes";
import { checkoutWork } from "../../tasks/held-work";
import { openCurrentProject, selectJobOrTask } from "../arguments/select-job";
import { type JsonOption, printJson, printStderr, printStdout, printVerbatim } from "../terminal/terminal";

/** Implements `opun runs diff`: prints the diff of an isolated task or run, with credentials masked on a terminal. */
export async function printRunDiff(idArgument: string | undefined): Promise<void> {
  const app = await openCurrentProject();
  const { hasPatch, maskedDiff, readPatches } = await getChangeDiff(
    app,
    await selectJobOrTask(app.store, idArgument, { isEligible: (job) => isIsolated({ job }) }),
  );
  if (!hasPatch) return printStderr(maskedDiff);
  if (process.stdout.isTTY) return printVerbatim(maskedDiff);
  for await (const chunk of readPatches()) {
    // `main` reports write errors.
    if (await new Promise((resolve) => process.stdout.write(chunk, resolve))) return;
  }
}

/** Implements `opun runs checkout`: prints the directory of a worktree that has a job's pending changes. */
export async function checkoutRunChanges(idArgument: string | undefined): Promise<void> {
  const app = await openCurrentProject();
  const target = await selectJobOrTask(app.store, idArgument, {
    isEligible: (job) => canPerformChangeAction("apply", { job }),
  });
  printStdout(await checkoutWork(app, target));
}

/** Implements `opun runs apply`: merges a job's held changes into the user's files. */
export function applyRunChanges(idArgument: string | undefined, options: JsonOption): Promise<void> {
  return runChangeAction("apply", idArgument, options);
}

/** Implements `opun runs discard`: deletes a job's held changes. */
export function discardRunChanges(idArgument: string | undefined, options: JsonOption): Promise<void> {
  return runChangeAction("discard", idArgument, options);
}

/** Implements `opun runs revert`: undoes the changes that a job merged. */
export function revertRunChanges(idArgument: string | undefined, options: JsonOption): Promise<void> {
  return runChangeAction("revert", idArgument, options);
}

async function runChangeAction(
  action: ChangeAction,
  idArgument: string | undefined,
  { json }: JsonOption,
): Promise<void> {
  const app = await openCurrentProject();
  const target = await selectJobOrTask(app.store, idArgument, {
    isEligible: (job) => canPerformChangeAction(action, { job }),
  });
  const result = await performChangeAction(app, action, target);
  if (json) printJson({ ...result, verb: undefined });
  else printStdout(describeChangeActionResult(result));
}
