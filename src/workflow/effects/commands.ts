// Runs the commands of shell steps and hooks.

import { getCallerAccess, getCheckoutRoot, isDeniedForCaller } from "../../actions/permissions/access";
import { authorizeAccess } from "../../actions/permissions/authorize";
import { type CommandOutcome, runCommand, type ShellCommandOptions } from "../../actions/shell";
import { summarizeFailures } from "../../base/failure-output";
import { UserError } from "../../base/user-error";
import { openTestCollector } from "../../checks/reports/collector";
import type { Output } from "../../engine/output";
import type { StepResult } from "../../engine/run";
import { narrowRules, type PermissionRule } from "../../formats/permissions/rules";
import { type PreparedCommand, prepareCommand } from "../../formats/shell/command";
import type { Template } from "../../formats/templates/template";
import type { Caller } from "../../jobs/caller";
import type { LiveTask } from "../../jobs/live-task";
import { readMaskedText } from "../../store/outputs";
import {
  type CheckContext,
  DEFAULT_VERIFY_TIMEOUT_SECONDS,
  toCheckRecord,
  waitForSuiteLock,
} from "../../tasks/checks/check-runner";
import { MAX_PARSED_LENGTH } from "../../tasks/checks/run-cache";
import { startCommandProgress } from "../../tasks/command-progress";
import { finishCommandOutput } from "../../tasks/command-spool";
import { WorktreePathMapper } from "../../tasks/worktree-path-mapper";
import { createFailedResult, type StepInstance } from "../context";
import { getJobOutputDirectories } from "../outputs/output-files";
import { createTemplateSources } from "../outputs/template-values";
import type { CommandServices } from "../services";
import { createPermissionPrompter } from "./user-prompts";

/** The spools store the whole output. The excerpt replaces it only if the command exceeds the output limit. */
const EXCERPT_LENGTH = 8000;
/** How much of a failed command's output is searched for error lines. */
const MAX_SEARCHED_BYTES = 8_000_000;

/** Throws unless `caller` has the edit permission, which commands require because a command can write any file. */
export function requireShellPermission(caller: Caller): void {
  if (isDeniedForCaller(caller, "edit"))
    throw new UserError(
      `${caller.agent} may not edit files, so it cannot run a workflow's commands. Switch to an agent that may.`,
    );
}

/**
 * Renders the command `template` with the step's values. `key` is the YAML key that holds it, such as `run` or
 * `verify`.
 */
export function renderStepCommand(instance: StepInstance, key: string, template: Template): PreparedCommand {
  return prepareCommand(template, createTemplateSources(instance, key));
}

/** The result of a command that has exited. */
export interface StepCommandResult extends Pick<CommandOutcome, "exitCode" | "failure"> {
  /** The stdout of a successful `run` command. Otherwise stdout and stderr, interleaved. */
  output: Output;
}

/** Throws unless the caller may run `renderedCommand` in `cwd`. Returns it with the options that confine it there. */
export async function authorizeStepCommand(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
  renderedCommand: PreparedCommand,
  { cwd = task.directory, mayAsk = true, restrictions = [] as PermissionRule[] } = {},
): Promise<ShellCommandOptions & { command: PreparedCommand }> {
  const { directories, fileLocks } = services;
  const { env, isInline } = instance.scope;
  const { caller, job } = instance.scope.run;
  const pathMapper =
    cwd === directories.directory ? undefined : new WorktreePathMapper(directories, cwd, job.state.run?.outputFolder);
  const command = pathMapper?.mapCommand(renderedCommand) ?? renderedCommand;
  requireShellPermission(caller);
  const rejection = isInline && fileLocks.checkCommand(task.id, command.display, cwd !== directories.directory);
  if (rejection) throw new UserError(rejection);
  const runDirectories = Object.values(getJobOutputDirectories(job));
  const access = getCallerAccess(services, caller, cwd);
  await authorizeAccess(
    {
      ...access,
      rules: [...access.rules, ...narrowRules(access.rules, restrictions)],
      managedDirectories: runDirectories,
      ask: mayAsk ? createPermissionPrompter(services.manager, instance, task) : undefined,
    },
    { shell: command, cwd },
  );
  await task.waitForCommit();
  return {
    command,
    cwd,
    env: pathMapper?.mapEnvironment(env) ?? env,
    sandbox: pathMapper?.getSandboxPolicy(),
    signal: task.signal,
    processes: task.processes,
  };
}

/** Returns the settings with which `task` runs the checks of `instance`. */
export function createCheckContext(
  { directories, clock, store: { database }, getWorktrees }: CommandServices,
  { scope, step }: StepInstance,
  task: LiveTask,
): CheckContext & { task: LiveTask } {
  const { verify_timeout, timeout } = step.spec.settings;
  return {
    ...{ directories, clock, database, getWorktrees, task },
    job: task.job.state,
    taskId: task.id,
    env: scope.env,
    timeoutMs: (verify_timeout ?? timeout ?? DEFAULT_VERIFY_TIMEOUT_SECONDS) * 1000,
    suiteConcurrency: scope.run.snapshot.config.checks?.concurrency,
  };
}

/**
 * Authorizes and runs a step's `run` or hook command in the task's directory. Stores the whole output, and records in
 * the journal what the step's output omits: stderr and, for the baseline of `known_failures`, its tests.
 */
export async function executeStepCommand(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
  renderedCommand: PreparedCommand,
  role: "run" | "hook",
): Promise<StepCommandResult> {
  const { scope, step } = instance;
  const { job } = scope.run;
  const {
    command,
    env = {},
    ...commandOptions
  } = await authorizeStepCommand(services, instance, task, renderedCommand);
  const isBaseline = role === "run" && scope.plan.baselineIds.has(step.id);
  const waitForLock = () => waitForSuiteLock(createCheckContext(services, instance, task), task.signal, task);
  await using _lock = isBaseline ? await task.withDeadlinePaused(waitForLock) : undefined;
  const root = getCheckoutRoot(services.directories, task.directory);
  using collector = isBaseline ? openTestCollector({ root, cwd: task.directory, env }) : undefined;
  const spools = {
    stdout: job.outputs.createSpool(),
    stderr: job.outputs.createSpool(),
    combined: job.outputs.createSpool(),
  };
  const progress = startCommandProgress(task, command.masked, (text) => job.secrets.mask(text));
  try {
    const outcome = await runCommand(command, {
      ...commandOptions,
      env: collector?.env ?? env,
      maxOutputLength: collector ? MAX_PARSED_LENGTH : EXCERPT_LENGTH,
      onOutput(stream, chunk) {
        progress.add(chunk);
        spools.combined.write(chunk);
        if (role === "run") spools[stream].write(chunk);
      },
    });
    const { exitCode, failure } = outcome;
    const separatesStreams = role === "run" && !failure;
    const output = finishCommandOutput(job.outputs, outcome, separatesStreams ? spools.stdout : spools.combined);
    const printed = separatesStreams ? spools.stderr.finish() : output;
    const report = collector?.readReport({ output: outcome.output, exitCode, command: command.display });
    const check = report && toCheckRecord({ exitCode, report, root, endedAt: Date.now() });
    if (role === "run" && (printed.text !== "" || failure || check))
      job.record({ type: "task.ran", task: task.id, role, command: command.masked, failure, printed, check });
    return { exitCode, failure, output };
  } finally {
    progress.end();
    for (const spool of Object.values(spools)) spool.discard();
  }
}

/** Returns the command's failure, such as "exited with code 2.", followed by the error lines of its output. */
export function describeCommandFailure({ failure, output }: StepCommandResult): string {
  return `${failure}.\n${summarizeFailures(readMaskedText(output, MAX_SEARCHED_BYTES))}`.trim();
}

/** Runs a shell step's `command`. The output is the command's stdout, or both streams if it failed. */
export async function runShellStep(
  services: CommandServices,
  instance: StepInstance,
  task: LiveTask,
  command: PreparedCommand,
): Promise<StepResult> {
  const commandResult = await executeStepCommand(services, instance, task, command, "run");
  const { output, exitCode } = commandResult;
  if (commandResult.failure)
    return { ...createFailedResult(`The command ${describeCommandFailure(commandResult)}`), ...output, exitCode };
  return { state: "completed", ...output, exitCode };
}
