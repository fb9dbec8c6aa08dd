import { relative } from "node:path";
import { getCallerAccess, isPermitted } from "../actions/permissions/access";
import type { App } from "../app/app";
import { UserError } from "../base/user-error";
import type { Job } from "../engine/job";
import { isError } from "../formats/diagnostic";
import type { ItemDraft } from "../formats/items/item";
import { parseInlineSteps } from "../formats/items/workflow";
import type { Caller } from "../jobs/caller";
import { createDraftFromData } from "../library/drafts";
import { addLibraryItems, getNewItemPath } from "../library/edit";
import { createDiagnosticsError, type Library } from "../library/library";
import { readStoredRunArguments } from "../store/run-arguments";
import { requireVisibleJobOrTask } from "../tasks/lookup";
import { MissingVariablesError, prepareRun, type RunRequest } from "../workflow/launch/prepare";
import { validateWorkflow } from "../workflow/launch/validate";

/**
 * Returns the inline steps that a model planned for a run. Throws if the job is a single task or ran a workflow file.
 */
export function getInlineSteps({ id, run }: Job): unknown[] {
  if (!run) throw new UserError(`${id} is a single task, so it has no steps to save.`);
  const { source } = readStoredRunArguments(run);
  if ("file" in source) throw new UserError(`${id} ran a workflow that is already saved: ${source.file}`);
  return source.steps;
}

/**
 * Validates `steps` and returns an unsaved library workflow called `name`. Throws if the steps could run on no host.
 */
export function createWorkflowDraft(library: Library, name: string, steps: unknown[]): ItemDraft {
  const { value, diagnostics } = parseInlineSteps(steps, name);
  const errors = (value ? validateWorkflow(value, library) : diagnostics).filter(isError);
  if (errors.length > 0) throw createDiagnosticsError("The steps cannot be saved.", errors);
  return createDraftFromData("workflow", { name, steps });
}

/**
 * Saves `request.steps`, or the inline steps of the run `request.resume`, as the project workflow `name`, subject to
 * the `edit` permission of `caller`. Returns the file's path.
 */
export async function saveWorkflow(app: App, caller: Caller, name: string, request: RunRequest): Promise<string> {
  const { resume, model } = request;
  const steps =
    request.steps ??
    (resume === undefined ? undefined : getInlineSteps(requireVisibleJobOrTask(app, caller, resume).job));
  if (!steps)
    throw new UserError('Only inline steps can be saved. Pass "steps", or pass the id of their run as "resume".');
  // `prepareRun` also validates the agents and models against this host.
  await prepareRun(app, caller, { steps, name, model }).catch((error) => {
    if (!(error instanceof MissingVariablesError)) throw error;
  });
  const draft = createWorkflowDraft((await app.loadSnapshot()).library, name, steps);
  const file = getNewItemPath(app.directories, "project", draft);
  const path = relative(app.directories.project, file);
  const isAllowed = await isPermitted(getCallerAccess(app, caller), {
    action: "edit",
    resources: [path],
    detail: draft.text,
  });
  if (!isAllowed)
    throw new UserError(`The edit permission does not let ${caller.agent} write ${path}.`, "not-permitted");
  await addLibraryItems(app.directories, "project", [draft]);
  return file;
}
