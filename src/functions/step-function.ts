// The contract of a function that a step names in `uses`.

import type * as z from "zod";
import type { Clock } from "../base/clock";
import type { Environment } from "../base/environment";
import type { Worktrees } from "../changes/worktrees";
import type { AppDirectories } from "../config/directories";
import type { BatchLimits } from "../engine/plan-batches";
import type { LiveTask } from "../jobs/live-task";
import type { CheckFailure } from "../tasks/checks/check";
import type { CheckRun } from "../tasks/checks/run-cache";

export interface FunctionCommandOptions {
  /** Defaults to the step's directory. In a worktree, the user's files are read-only. */
  directory?: string;
  stdin?: string;
  /** Variables that are added to the step's environment. */
  env?: Environment;
  timeoutMs?: number;
  /**
   * Set if the command runs a script that a model wrote: the command line with which an agent would run that script's
   * text. It is authorized instead of the command, also under the rules of the workflow's agents. Where there is a
   * sandbox, the command can write only in its worktree and in a private temporary directory.
   */
  agentCommand?: string;
}

export interface FunctionCommandResult {
  exitCode: number;
  /** Such as "exited with code 2". Unset if `exitCode` is 0. */
  failure?: string;
  stdout: string;
  stderr: string;
  /** Both streams, interleaved. */
  output: string;
}

export interface FunctionContext {
  /** The step's working directory: the caller's, or a worktree. */
  readonly directory: string;
  readonly env: Environment;
  /** Aborted when the step is cancelled or times out. */
  readonly signal: AbortSignal;
  /** `task.job.state` is the run's state, and `task.job.origin.caller` is its caller. */
  readonly task: LiveTask;
  /** The journal key of the step, item or round. */
  readonly stepKey: string;
  /** What `batch: auto` plans with in this workflow. */
  readonly batchLimits: BatchLimits;
  readonly directories: AppDirectories;
  readonly clock: Clock;
  getWorktrees(): Promise<Worktrees>;
  /**
   * Runs a program with its arguments, or a shell command line, under the caller's permissions. Throws if they deny it
   * or `signal` aborts, and not for a failed command.
   */
  runCommand(command: string[] | string, options?: FunctionCommandOptions): Promise<FunctionCommandResult>;
  /** Formats the present files and runs the project's checks on them, as `verify: "@checks"` does. Returns why they fail, if they do. */
  runProjectChecks(): Promise<CheckFailure | undefined>;
  /** Runs the project's tests on the present files. Returns undefined if it has no test command. */
  runTests(): Promise<CheckRun | undefined>;
  /** Shows `detail` as the step's current activity. */
  setActivity(detail: string): void;
  /** Sleeps without a slot, and with the step's timeout paused. Throws if `signal` aborts. */
  sleep(durationMs: number, detail: string): Promise<void>;
}

export interface FunctionResult<Data> {
  /** Becomes `id.data`. */
  data: Data;
  /** Becomes `id.output`. */
  text: string;
  /** Fails the step with this cause, keeping `data` and `text`. A thrown error fails it without them. */
  failure?: string;
}

export interface StepFunction<Input extends z.ZodObject = z.ZodObject, Result extends z.ZodType = z.ZodType> {
  /** The value of `uses`. */
  name: string;
  /** One sentence, for the reference table. */
  description: string;
  /** The schema of `with`. A null input counts as omitted. */
  input: Input;
  /** The schema of `id.data`, against which templates are checked. */
  result: Result;
  /**
   * `none`: the result depends only on the input, so `opun test` calls the function instead of replaying it.
   * `read`: it changes no file in the step's directory. `write`: it may.
   */
  access: "none" | "read" | "write";
  /** It may sleep for a long time, so it does not count against the workflow's `max_concurrent`. */
  isLongRunning?: true;
  run(input: z.output<Input>, context: FunctionContext): Promise<FunctionResult<z.output<Result>>>;
}

/** Infers the types of `run` from the schemas. */
export function defineStepFunction<Input extends z.ZodObject, Result extends z.ZodType>(
  definition: StepFunction<Input, Result>,
): StepFunction<Input, Result> {
  return definition;
}
