import { relative, resolve } from "node:path";
import type { App } from "../../app/app";
import type { AppDirectories } from "../../config/directories";
import { evaluatePermission, normalizeRuleText, type PermissionRule } from "../../formats/permissions/rules";
import { evaluatePermissionRequest, type PermissionRequest } from "../../hosts/plugin";
import { type Caller, getCallerRules } from "../../jobs/caller";
import type { LiveTask } from "../../jobs/live-task";
import type { AccessContext } from "./authorize";

/**
 * Returns the permission context in which `caller` runs commands and reads files. `directory` is the working directory:
 * the caller's own, or its counterpart in a worktree.
 */
export function getCallerAccess(
  { directories }: Pick<App, "directories">,
  caller: Caller,
  directory = caller.directory,
): AccessContext {
  return {
    rules: extendRulesToWorktree(directories, directory, getCallerRules(caller)),
    ask: caller.attended ? caller.ask : undefined,
    project: getCheckoutRoot(directories, directory),
  };
}

/** Returns the root of the checkout or worktree in which `directory` corresponds to the user's working directory. */
export function getCheckoutRoot(directories: AppDirectories, directory: string): string {
  return resolve(directory, relative(directories.directory, directories.project));
}

/**
 * Returns `rules` for use in `directory`. If that is in a worktree, each rule that matches project files by absolute
 * path is duplicated for the worktree's copies.
 */
export function extendRulesToWorktree(
  directories: AppDirectories,
  directory: string,
  rules: PermissionRule[],
): PermissionRule[] {
  const { project } = directories;
  const checkout = getCheckoutRoot(directories, directory);
  if (checkout === project) return rules;
  return rules.flatMap((rule) =>
    rule.action !== "bash" && normalizeRuleText(rule.resource).startsWith(normalizeRuleText(`${project}/`))
      ? [rule, { ...rule, resource: checkout + rule.resource.slice(project.length) }]
      : rule,
  );
}

/** Whether the permission rules of `caller` deny `action` on `resource`. */
export function isDeniedForCaller(caller: Caller, action: string, resource = "*"): boolean {
  return evaluatePermission(getCallerRules(caller), action, resource) === "deny";
}

/** Whether `rules` allow `request` or, if they say "ask", the user approves it. */
export async function isPermitted(
  { rules, ask }: Pick<AccessContext, "rules" | "ask">,
  request: PermissionRequest,
): Promise<boolean> {
  const effect = evaluatePermissionRequest(rules, request);
  return effect === "ask" ? ((await ask?.(request)) ?? false) : effect === "allow";
}

/** Whether a task's permission rules deny `action`. Until the task's agent has started, its caller's rules apply. */
export function isDeniedForTask({ getUserToolRules, job }: LiveTask, action: string): boolean {
  return getUserToolRules
    ? evaluatePermission(getUserToolRules(), action, "*") === "deny"
    : isDeniedForCaller(job.origin.caller, action);
}
