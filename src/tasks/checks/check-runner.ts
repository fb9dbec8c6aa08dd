// Runs the commands of a task's checks: on its own files, or on a baseline in a scratch worktree.
import { getCheckoutRoot } from "../../actions/permissions/access";
import { runCommand } from "../../actions/shell";
import type { App } from "../../app/app";
import { waitUnlessAborted } from "../../base/clock";
import type { Environment } from "../../base/environment";
import { computeSha256 } from "../../base/sha256";
import { UserError } from "../../base/user-error";
import { withScratchWorktree } from "../../changes/scratch-worktree";
import { recordCheckPeriod } from "../../changes/worktree/check-output";
import { listModifications } from "../../changes/worktree/check-runner";
import { readWorktreeFiles } from "../../changes/worktree/worktree-files";
import { openTestCollector, parseTestOutput } from "../../checks/reports/collector";
import type { Job } from "../../engine/job";
import type { CommandRecord } from "../../engine/task";
import type { PreparedCommand } from "../../formats/shell/command";
import type { LiveTask } from "../../jobs/live-task";
import type { ProjectDatabase } from "../../store/database";
import { startCommandProgress } from "../command-progress";
import { finishCommandOutput } from "../command-spool";
import { WorktreePathMapper } from "../worktree-path-mapper";
import { getCheckId } from "./check";
import { type CheckRun, CheckRunCache, MAX_PARSED_LENGTH } from "./run-cache";
import { acquireSuiteLock } from "./suite-lock";

/** Well below a task's default timeout, so that a hanging check is reported to the agent. */
export const DEFAULT_VERIFY_TIMEOUT_SECONDS = 600;

export interface CheckContext extends Pick<App, "directories" | "clock" | "getWorktrees"> {
  database: ProjectDatabase;
  job: Job;
  taskId: string;
  /** Unset if the task has ended, as for `apply`. Its runs are then not recorded. */
  task?: LiveTask;
  env: Environment;
  /** For one run of a command. */
  timeoutMs: number;
  /** `checks.concurrency`. */
  suiteConcurrency?: number;
  /** Throws unless the caller may run `command`. Without `mayAsk`, the user is not asked. */
  authorize?(command: PreparedCommand, mayAsk: boolean): Promise<unknown>;
}

export interface CheckCommand {
  command: PreparedCommand;
  /** What views call it. */
  name: string;
  /** It waits for the project's other suites. */
  isSuite?: boolean;
  /** Its tests' results come from the runner's own report, and not only from its text. */
  collectsTests?: boolean;
}

/** The files that a change started from. */
export interface CheckBase {
  /** In a project without git, this is only a name. */
  tree: string;
  /** The worktree, if not the checkout, whose ignored files it has. */
  sourceKey?: string;
  branch?: string;
  /** The work has written in the same checkout, so a later run on `tree` may have its packages and build output. */
  isInCheckout?: boolean;
}

interface RunOptions {
  role: Exclude<CommandRecord["role"], "run">;
  /** Identifies the files, if the result can be reused for them. */
  tree?: string;
  /** Stops a run that goes on beside the task's work, and that therefore shows no activity. */
  backgroundSignal?: AbortSignal;
}

export class CheckRunner {
  readonly cache: CheckRunCache;
  private readonly authorizations = new Map<string, Promise<unknown>>();

  constructor(readonly context: CheckContext) {
    this.cache = CheckRunCache.get(context.job, context.directories.project);
  }

  /** Asks at most once for each command. */
  async authorize({ command }: CheckCommand): Promise<void> {
    await this.authorizations.getOrInsertComputed(getCheckId(command), async () =>
      this.context.authorize?.(command, true),
    );
  }

  /** Returns whether `command` can run without a further question. */
  async isAuthorized(command: PreparedCommand): Promise<boolean> {
    const authorization = this.authorizations.get(getCheckId(command)) ?? this.context.authorize?.(command, false);
    const [{ status }] = await Promise.allSettled([authorization]);
    return status === "fulfilled";
  }

  findRun(check: CheckCommand, tree: string, isOfPastState = false): Promise<CheckRun | undefined> {
    return this.cache.find(getRunKey(check, tree), isOfPastState);
  }

  /** Runs `check` in `cwd`. */
  async run(check: CheckCommand, cwd: string, { role, tree, backgroundSignal }: RunOptions): Promise<CheckRun> {
    const { directories, job, task, env, timeoutMs } = this.context;
    await this.authorize(check);
    await (backgroundSignal ? undefined : task?.waitForCommit());
    const signal = backgroundSignal ?? task?.signal ?? new AbortController().signal;
    const root = getCheckoutRoot(directories, cwd);
    const mapper =
      cwd === directories.directory ? undefined : new WorktreePathMapper(directories, cwd, job.run?.outputFolder);
    const command = mapper?.mapCommand(check.command) ?? check.command;
    const label = `${check.name}${role === "baseline" ? ", without the change" : ""}: ${command.masked}`;
    const visibleTask = backgroundSignal ? undefined : task;
    await using _lock = check.isSuite ? await waitForSuiteLock(this.context, signal, visibleTask) : undefined;
    const mappedEnv = mapper?.mapEnvironment(env) ?? env;
    using collector = check.collectsTests ? openTestCollector({ root, cwd, env: mappedEnv }) : undefined;
    using cleanups = new DisposableStack();
    const spool = task?.job.outputs.createSpool();
    const progress =
      visibleTask && startCommandProgress(visibleTask, label, (text) => visibleTask.job.secrets.mask(text));
    cleanups.defer(() => spool?.discard());
    cleanups.defer(() => progress?.end());
    const worktrees = mapper && (await this.context.getWorktrees());
    const startTime = Date.now();
    const outcome = await runCommand(command, {
      ...{ cwd, signal, timeoutMs },
      env: collector?.env ?? mappedEnv,
      sandbox: mapper?.getSandboxPolicy(),
      processes: task?.processes,
      maxOutputLength: MAX_PARSED_LENGTH,
      onOutput(_stream, chunk) {
        progress?.add(chunk);
        spool?.write(chunk);
      },
    });
    const worktreeKey = worktrees?.findKeyByDirectory(cwd);
    if (worktrees && worktreeKey !== undefined) await recordCheckPeriod(worktrees, worktreeKey, startTime);
    const { exitCode, failure } = outcome;
    const report =
      collector?.readReport({ output: outcome.output, exitCode, command: command.display }) ??
      parseTestOutput(outcome.output, root);
    const run = {
      exitCode,
      failure,
      report,
      root,
      output: task && spool ? finishCommandOutput(task.job.outputs, outcome, spool) : { text: outcome.output },
      endedAt: Date.now(),
      hasEditedFiles: role === "verify" && !failure && tree !== undefined && (await this.hasEditedFiles(cwd, tree)),
    };
    // Reusing a run would skip its edits.
    const key = tree === undefined || signal.aborted || run.hasEditedFiles ? undefined : getRunKey(check, tree);
    if (key !== undefined) this.cache.add(key, run);
    const record = { role, command: command.masked, failure, printed: run.output };
    task?.job.record({ type: "task.ran", task: task.id, ...record, check: key ? toCheckRecord(run, key) : undefined });
    return run;
  }

  /**
   * Returns the job's run of `check` on `base`, which is made if there is none: in `directory` if that has those files,
   * and otherwise in a scratch worktree. Each `variant` is a separate run.
   */
  async getBaseline(
    check: CheckCommand,
    base: CheckBase,
    {
      variant = "",
      directory,
      backgroundSignal,
    }: { variant?: string; directory?: string; backgroundSignal?: AbortSignal } = {},
  ): Promise<CheckRun> {
    const { task } = this.context;
    const signal = backgroundSignal ?? task?.signal;
    const options = { role: "baseline", tree: base.tree + variant, backgroundSignal } as const;
    const key = getRunKey(check, options.tree);
    const { pendingRuns } = this.cache;
    for (;;) {
      const run = await this.cache.find(key, base.isInCheckout);
      if (run) return run;
      if (signal?.aborted) throw new UserError("The check was cancelled.");
      if (!pendingRuns.has(key)) break;
      if (!backgroundSignal)
        task?.setActivity({ state: "running", detail: `waiting for ${check.name} on the old code` });
      await waitUnlessAborted(pendingRuns.get(key), signal);
    }
    const running = (
      directory === undefined
        ? this.withScratchDirectory(base, signal, (cwd) => this.run(check, cwd, options))
        : this.run(check, directory, options)
    ).finally(() => pendingRuns.delete(key));
    pendingRuns.set(key, Promise.allSettled([running]));
    return running;
  }

  private async hasEditedFiles(directory: string, tree: string): Promise<boolean> {
    const worktrees = await this.context.getWorktrees();
    const key = worktrees.findKeyByDirectory(directory);
    if (key === undefined) return false;
    return (await listModifications(worktrees, tree, (await readWorktreeFiles(worktrees, key)).tree)).length > 0;
  }

  private async withScratchDirectory<T>(
    { tree, sourceKey, branch }: CheckBase,
    signal: AbortSignal | undefined,
    action: (directory: string) => Promise<T>,
  ): Promise<T> {
    const { taskId, task, env, getWorktrees } = this.context;
    const getEnvironment = (): Environment => ({ ...env, ...task?.processes.createMarkerEnvironment() });
    const options = { attempt: taskId, sourceKey, branch, variables: env, getEnvironment, signal };
    return withScratchWorktree(await getWorktrees(), tree, options, action);
  }
}

/** Waits until the task may run a whole suite. `visibleTask` shows which suite it waits for. */
export function waitForSuiteLock(
  { database, clock, job, taskId, suiteConcurrency = 1 }: CheckContext,
  signal: AbortSignal,
  visibleTask?: LiveTask,
): Promise<AsyncDisposable> {
  return acquireSuiteLock({
    ...{ database, clock, signal },
    concurrency: suiteConcurrency,
    label: `${job.tasks.get(taskId)?.title ?? job.id} (${taskId})`,
    onWait: (label) => visibleTask?.setActivity({ state: "running", detail: `queued behind the tests of ${label}` }),
  });
}

export function toCheckRecord(
  { exitCode, root, endedAt, report }: Omit<CheckRun, "output">,
  key?: string,
): CommandRecord["check"] {
  return { key, exitCode, root, endedAt, report: { text: JSON.stringify(report) } };
}

function getRunKey({ command, collectsTests = false }: CheckCommand, tree: string): string {
  return computeSha256(JSON.stringify([getCheckId(command), collectsTests, tree]));
}
