// State shared by all plugin instances in one process. The host starts an instance for each directory, and again on
// each reload.
import type { Environment } from "../../base/environment";
import { getGlobalMap } from "../../base/global-map";
import type { OpenCode2Context } from "./api";
import type { OpenCode2ChildTurn } from "./child-turn";
import type { OpenCode2Project } from "./project";

export interface OpenCode2ChildSession {
  project: OpenCode2Project;
  directory: string;
  env?: Environment;
  turn?: OpenCode2ChildTurn;
}

/** Returns the process-wide map of open child sessions, by session ID. */
export function getChildSessions(): Map<string, OpenCode2ChildSession> {
  return getGlobalMap("2.children");
}

/**
 * Returns the process-wide map of open projects, by directory. A project outlives its plugin instance while it has
 * work.
 */
export function getOpenProjects(): Map<string, OpenCode2Project> {
  return getGlobalMap("2.projects");
}

/** Returns the process-wide map from each directory, including worktrees, to its newest plugin instance. */
export function getPluginInstances(): Map<string, OpenCode2Context> {
  return getGlobalMap("2.instances");
}

/** Whether the child session works in a directory other than its project's, that is, in a worktree. */
export function isOutsideProjectDirectory(child: OpenCode2ChildSession | undefined): boolean {
  return child !== undefined && child.directory !== child.project.directory;
}
