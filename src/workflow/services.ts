// The services that a run's steps use. `launchRun` creates them, and each function receives those that it needs as its
// first parameter.

import type { FileLocks } from "../app/file-locks";
import type { Clock } from "../base/clock";
import type { Worktrees } from "../changes/worktrees";
import type { AppDirectories } from "../config/directories";
import type { StepResult } from "../engine/run";
import type { Outcome } from "../engine/task";
import type { StepSpec } from "../formats/items/step";
import type { BackgroundManager } from "../jobs/background-manager";
import type { LiveTask } from "../jobs/live-task";
import type { JobStore } from "../store/job-store";
import type { AgentTaskRequest } from "../tasks/agent-task";
import type { IsolatedResult, IsolationPlan } from "../tasks/isolation-plan";
import type { WorkflowScopeOptions } from "./context";
import type { AgentRole } from "./planning/roles";

/** Returns the project's worktree manager, which is imported on first use. */
export type WorktreesProvider = () => Promise<Worktrees>;

/** For running a side effect as a task. */
export interface EffectServices {
  readonly manager: BackgroundManager;
  readonly getWorktrees: WorktreesProvider;
}

/** For checking the caller's permission for a path. A permission prompt may need a task of its own. */
export interface AccessServices {
  readonly directories: AppDirectories;
  readonly manager: BackgroundManager;
}

/** For authorizing and running a `run`, `verify` or hook command. */
export interface CommandServices extends AccessServices {
  readonly fileLocks: FileLocks;
  readonly clock: Clock;
  readonly store: Pick<JobStore, "database">;
  readonly getWorktrees: WorktreesProvider;
}

/** For running an agent, and verifying its answer. */
export interface AgentServices extends CommandServices {
  runAgentTask(task: LiveTask, request: AgentTaskRequest): Promise<Outcome>;
}

/** For running work in a worktree, then verifying and landing it. */
export interface IsolationServices extends CommandServices, EffectServices {
  runIsolated(task: LiveTask, plan: IsolationPlan<StepResult>): Promise<IsolatedResult<StepResult>>;
}

/** For the functions that run a step of any kind. */
export interface StepServices extends AgentServices, IsolationServices {
  /** Returns the agents and models to try for `step`, in order. Routing uses `promptText`. */
  resolveRoles(step: StepSpec, promptText: string): AgentRole[];
  /** Runs the steps of an inner workflow. */
  runWorkflow(options: WorkflowScopeOptions, signal: AbortSignal): Promise<StepResult>;
  /** Shows `text` as a host warning. */
  warn(text: string): void;
}
