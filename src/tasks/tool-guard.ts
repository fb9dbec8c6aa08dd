import type { App } from "../app/app";
import { findDestructiveGitCommands } from "../app/destructive-git-commands";
import { isAtOrInside } from "../base/paths";
import { isReadOnlyPath } from "../base/process/sandbox";
import { resolveSymlinks } from "../base/symlinks";
import { getErrorMessage } from "../base/user-error";
import type { ToolUse } from "../hosts/host";
import type { LiveTask } from "../jobs/live-task";
import { containsDirectoryPath, createTaskPathMapper } from "./worktree-path-mapper";

/**
 * Returns why a tool call must be denied, or undefined to allow it. Denies calls that would interfere with other tasks
 * or, from a worktree, with the user's checkout. Acquires the file locks for an allowed edit.
 */
export function getToolDenialReason(app: App, task: LiveTask, use: ToolUse): string | undefined {
  const denialReason = checkPreviousWorktreeAccess(task, use);
  if (denialReason) return denialReason;
  if (use.access !== "shell" && use.access !== "edit") return undefined;
  const pathMapper = createTaskPathMapper(app.directories, task);
  const checkoutPath = use.paths.find((path) => pathMapper?.isCheckoutPath(path));
  if (checkoutPath) return pathMapper?.formatRedirectMessage(`${checkoutPath} is in`);
  if (use.access === "edit")
    return checkReadOnlyPaths(task, use.paths) ?? app.fileLocks.acquire(task.id, task.state?.title ?? "", use.paths);
  if (pathMapper?.containsCheckoutPath(use.detail)) return pathMapper.formatRedirectMessage("The command names");
  if (!pathMapper) return app.fileLocks.checkCommand(task.id, use.detail, false);
  return task.state?.worktree?.beganClean ? undefined : checkDestructiveGitCommand(use.detail);
}

/** The host's edit tools run in its own process, outside the sandbox, and follow symlinks. */
function checkReadOnlyPaths({ processes: { sandbox } }: LiveTask, paths: string[]): string | undefined {
  const realPath = sandbox && paths.map((path) => resolveSymlinks(path)).find((path) => isReadOnlyPath(sandbox, path));
  return realPath && `${realPath} is one of the user's own files, which are read-only for an isolated task.`;
}

/**
 * Returns a denial reason if the call targets a previous worktree, whose paths remain in a continued session's history.
 */
function checkPreviousWorktreeAccess(task: LiveTask, { paths, detail }: ToolUse): string | undefined {
  const roots = task.state?.worktree?.roots ?? [];
  const currentRoot = roots.at(-1);
  const isTargeted = (root: string): boolean =>
    paths.some((path) => isAtOrInside(root, path)) || containsDirectoryPath(detail, root);
  const previousRoot = roots.find((root) => root !== currentRoot && isTargeted(root));
  return previousRoot && `${previousRoot} is no longer this task's worktree. Its files are now in ${currentRoot}.`;
}

/**
 * Returns a denial reason if `command` discards uncommitted work, which the merge would then remove from the user's
 * files.
 */
function checkDestructiveGitCommand(command: string): string | undefined {
  try {
    const [subcommand] = findDestructiveGitCommands(command);
    const advice = "Undo your own edits by editing. To see a file as it was, use git diff or git show.";
    return (
      subcommand && `git ${subcommand} is refused: this folder holds uncommitted work that is not yours. ${advice}`
    );
  } catch (error) {
    return getErrorMessage(error);
  }
}
