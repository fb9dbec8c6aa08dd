import type { PythonEnvironmentFinder } from "../worktrees/environments/python-environment";
import type { PopulateContext } from "../worktrees/sync/populate";
import type { SourceStateReader } from "../worktrees/sync/source-state";
import type { WorktreePool } from "../worktrees/sync/worktree-pool";
import type { ChangeStore } from "./change-store";
import type { ProjectLock } from "./project-lock";

/** The services of one project that operations on changes use. */
export interface ChangeContext extends PopulateContext {
  readonly pool: WorktreePool;
  readonly store: ChangeStore;
  readonly lock: ProjectLock;
  readonly pythonFinder: PythonEnvironmentFinder;
  readonly sourceStateReader: SourceStateReader;
}
