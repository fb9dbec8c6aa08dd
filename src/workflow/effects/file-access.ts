// Checks the caller's permissions for the files that a run itself writes or watches, as is done for a model's tools.

import { lstatSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { getCallerAccess } from "../../actions/permissions/access";
import { type AccessContext, authorizeAccess } from "../../actions/permissions/authorize";
import { isInside } from "../../base/paths";
import { resolveSymlinks } from "../../base/symlinks";
import { UserError } from "../../base/user-error";
import type { AppDirectories } from "../../config/directories";
import { matchesRulePattern, type PermissionRule } from "../../formats/permissions/rules";
import type { Template } from "../../formats/templates/template";
import type { PermissionPrompter, PermissionRequest } from "../../hosts/plugin";
import { getScopeChain, type StepInstance, type WorkflowScope } from "../context";
import { getExplicitOutputPath, getStepOutputPath } from "../outputs/template-values";
import { classifyName } from "../planning/names";
import type { AccessServices } from "../services";
import { createPermissionPrompter } from "./user-prompts";

const EXTERNAL_DIRECTORY_ACTION = "external_directory";

/**
 * Checks that the run may write the step instance's output file, which can prompt the user, and throws if it may not.
 * Creates the file's directory and returns its path. An agent step always has an output file; for another step without
 * `output`, returns undefined.
 */
export async function authorizeStepOutput(
  services: AccessServices,
  instance: StepInstance,
): Promise<string | undefined> {
  const file = instance.step.kind === "agent" ? getStepOutputPath(instance) : getExplicitOutputPath(instance);
  if (file) await authorizeOutputFile(services, instance, file);
  return file;
}

/**
 * Checks that the run may write `file`, asking the user if necessary, and creates its parent directory. Throws if it
 * may not.
 */
export async function authorizeOutputFile(
  services: AccessServices,
  instance: StepInstance,
  file: string,
): Promise<void> {
  const rootScope = getScopeChain(instance.scope).at(-1) ?? instance.scope;
  const isSpecial = lstatSync(file, { throwIfNoEntry: false })?.isFile() === false;
  if (isSpecial) throw new UserError(`The output ${file} is not a regular file. Remove it, or set another "output".`);
  if (!isInside(rootScope.run.job.directory, file)) {
    if (!isInside(resolveSymlinks(rootScope.outputDirectory), resolveSymlinks(file)))
      throw new UserError(`A symlink puts ${file} outside the output directory. Set output_dir to the link's target.`);
    const ask = createPermissionPrompter(services.manager, instance);
    await authorizeAccess(
      {
        ...getPathAccess(services.directories, rootScope, rootScope.plan.outputDir),
        ask: ask && askOncePerRun(rootScope, ask),
      },
      { write: file },
    );
  }
  mkdirSync(dirname(file), { recursive: true });
}

function askOncePerRun(
  { run: { permissionRequests }, outputDirectory }: WorkflowScope,
  ask: PermissionPrompter,
): PermissionPrompter {
  const askForAllOutputs = async (request: PermissionRequest): Promise<void> => {
    if (!(await ask({ ...request, detail: `Save this run's outputs in ${outputDirectory}` })))
      throw new UserError(`Saving outputs in ${outputDirectory} was declined.`);
  };
  return async (request) => {
    const key = `outputs: ${request.action}`;
    permissionRequests.set(key, permissionRequests.get(key) ?? askForAllOutputs(request));
    await permissionRequests.get(key);
    return true;
  };
}

/**
 * Checks that the run may watch `file` for `wait_for_file`. That needs read permission, because it reveals whether the
 * file exists.
 */
export async function authorizeFileWatch(
  services: AccessServices,
  instance: StepInstance,
  file: string,
  displayPath: string,
): Promise<void> {
  const { scope, step } = instance;
  if (isInside(scope.outputDirectory, file)) return;
  await authorizeAccess(
    {
      ...getPathAccess(services.directories, scope, step.waitFor, scope.directory),
      ask: createPermissionPrompter(services.manager, instance),
    },
    { read: file, displayPath },
  );
}

/**
 * Returns the permissions for a path in a workflow. A literal path in a workflow of the user's own library is the
 * user's choice, so it may be outside the project without a prompt. A project's workflow may come from a clone, or from
 * a model.
 */
function getPathAccess(
  directories: AppDirectories,
  { run, plan }: WorkflowScope,
  pathTemplate: Template | undefined,
  directory?: string,
): AccessContext {
  const access = getCallerAccess({ directories }, run.caller, directory);
  const isUserWorkflow = isInside(directories.userLibrary, plan.workflow.at.file);
  if (!isUserWorkflow || pathTemplate?.names.some(({ path }) => classifyName(plan, undefined, "", path) !== "run"))
    return access;
  const allowWithoutAsking = (rule: PermissionRule): PermissionRule[] =>
    rule.effect === "ask" && matchesRulePattern(rule.action, EXTERNAL_DIRECTORY_ACTION)
      ? [rule, { ...rule, action: EXTERNAL_DIRECTORY_ACTION, effect: "allow" }]
      : [rule];
  return { ...access, rules: access.rules.flatMap(allowWithoutAsking) };
}
