// Verifies one task's work: by itself when it has answered, and in the merge queue together with other changes.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { getCheckoutRoot } from "../../actions/permissions/access";
import type { Change } from "../../changes/change";
import type { CheckedCombination } from "../../changes/merge/merge-queue";
import { restoreMissingEdits } from "../../changes/worktree/manual-edits";
import { readWorktreeFiles, requireWorktreeRoot, snapshotCheckout } from "../../changes/worktree/worktree-files";
import type { ProjectChecks } from "../../checks/project-checks";
import { describeCheckEdits, expandStaticChecks } from "../../checks/verdicts/check-edits";
import { parseDeclarations, type TestDeclaration } from "../../checks/verdicts/declarations";
import { combineEvidence, createEvidence, type Evidence } from "../../engine/evidence";
import type { Task } from "../../engine/task";
import { formatFileList } from "../../jobs/change-text";
import { isWorkStanding } from "../../jobs/evidence-text";
import type { LiveTask } from "../../jobs/live-task";
import { decodeByteString } from "../../worktrees/filesystem/byte-paths";
import { type ModeChange, PERMISSION_BITS } from "../../worktrees/filesystem/mode-changes";
import { readWorktreeMetadata } from "../../worktrees/filesystem/worktree-metadata";
import { resolveGitDirectory } from "../../worktrees/git/repository";
import { getPaths } from "../../worktrees/git/trees";
import { type Check, type CheckFailure, getCheckId, type ProjectCheck, readTaskChecks, toPlainCommand } from "./check";
import { type CheckBase, type CheckCommand, type CheckContext, CheckRunner } from "./check-runner";
import type { CheckTarget } from "./check-target";
import { formatChangedFiles } from "./formatter";
import { readIgnoredWrites } from "./ignored-writes";
import { runMergeCheck } from "./merge-check";
import type { CheckRun } from "./run-cache";
import { listProjectCommands, runCheck } from "./run-check";
import { describeUncheckedEdits } from "./unchecked-edits";

/** Those of new files and directories under the common umasks. */
const DEFAULT_PERMISSIONS = [0o644, 0o664, 0o755, 0o775];

export interface VerifierContext extends CheckContext {
  task: LiveTask;
  /** The checkout's files when the job began. Unset without git. */
  checkoutBaseTree?: string;
  /** An agent can be sent back, and its work is in its files. */
  isAgent: boolean;
}

/** Where the task works. */
interface WorkLocation {
  /** The key of its worktree, if its job owns that. */
  key?: string;
  base: CheckBase;
  hasGit: boolean;
}

export class Verifier {
  /** Lets the next `verify` leave the checks that the task shares with its siblings to the merge queue. */
  mayDefer = false;
  /** The last `verify` did so. */
  isDeferred = false;
  /** All of the task's checks have passed on its files. */
  hasPassed = false;
  private readonly runner: CheckRunner;
  private readonly confirmedFailures = new Set<string>();
  private readonly cleanCopyFailures = new Set<string>();
  private readonly declarations: TestDeclaration[] = [];
  private hasGoneBack = false;
  /** What the linter and the type checker ran before the work. */
  private staticCommands?: Record<string, string>;
  private backgroundBaseline?: Promise<unknown>;

  constructor(private readonly context: VerifierContext) {
    this.runner = new CheckRunner(context);
  }

  /**
   * Gets the baseline of the project's checks, which runs beside the work if that is in a worktree. Dispose of the
   * result when the work has ended.
   */
  async startBaseline({ project }: ProjectCheck): Promise<AsyncDisposable> {
    const { runner, context } = this;
    const { task } = context;
    const cleanups = new AsyncDisposableStack();
    const commands = listProjectCommands(project);
    if (commands.length === 0) return cleanups;
    this.staticCommands ??= expandStaticChecks(project, task.directory);
    const location = await this.getLocation();
    const { base } = location;
    if (base.isInCheckout) {
      const earlierRuns = await Promise.all(commands.map((command) => runner.findRun(command, base.tree, true)));
      if (earlierRuns.every(Boolean)) return cleanups;
      const directory = ((await this.readTree(location)) ?? base.tree) === base.tree ? task.directory : undefined;
      for (const command of commands)
        await task.withDeadlinePaused(() => runner.getBaseline(command, base, { directory }));
      return cleanups;
    }
    const tests = commands.find(({ isSuite }) => isSuite);
    if (!tests || (await runner.findRun(tests, base.tree))) return cleanups;
    // A task can show one question at a time, and its agent may have some too.
    await runner.authorize(tests);
    const controller = new AbortController();
    const backgroundSignal = AbortSignal.any([controller.signal, task.signal]);
    // `verify` repeats a baseline that could not run, and reports the error.
    this.backgroundBaseline = Promise.allSettled([runner.getBaseline(tests, base, { backgroundSignal })]);
    cleanups.defer(async () => void (await this.backgroundBaseline));
    cleanups.defer(() => controller.abort());
    return cleanups;
  }

  /** Resolves when the baselines that the job is running have ended. */
  waitForBaselines(): Promise<unknown> {
    return Promise.all(this.runner.cache.pendingRuns.values());
  }

  /** Records `checks` before the work has passed them, so that `apply` runs them if the task ends first. */
  async recordPendingChecks(checks: Check[]): Promise<void> {
    const { task, directories } = this.context;
    if (task.directory === directories.directory) return;
    const commands = checks.flatMap((check) =>
      "project" in check ? listProjectCommands(check.project).map(({ command }) => command) : check,
    );
    const verdicts = await Promise.all(commands.map((command) => this.runner.isAuthorized(command)));
    this.recordChecks(verdicts.includes(false) ? [] : checks);
  }

  private recordChecks(checks: Check[]): void {
    const { context, declarations, isDeferred } = this;
    const text = JSON.stringify(checks.map((check) => ({ ...check, declarations, isDeferred })));
    context.task.job.record({ type: "task.verified", task: context.task.id, check: { text } });
  }

  /** Runs `checks` on the task's files, and records them with their evidence if they pass. `answer` is the agent's. */
  async verify(checks: Check[], answer = ""): Promise<CheckFailure | undefined> {
    const { task, directories } = this.context;
    const declarations = parseDeclarations(answer);
    const wrongTests = declarations.filter(({ kind }) => kind === "wrong");
    this.declarations.push(...declarations.filter(({ kind }) => kind !== "wrong"));
    this.hasPassed = false;
    const verdict = await task.withDeadlinePaused(() => this.formatAndCheck(checks));
    if (!("cause" in verdict)) {
      if (task.directory !== directories.directory || this.declarations.length > 0) this.recordChecks(checks);
      task.job.record({ type: "task.proved", task: task.id, data: verdict });
      this.hasPassed = !this.isDeferred;
      return undefined;
    }
    await this.recordPendingChecks(checks);
    this.hasGoneBack ||= verdict.isAdvisory === true;
    if (wrongTests.length === 0 || verdict.isAdvisory) return verdict;
    const statements = wrongTests.map(({ name, reason }) => `${name} (${reason})`).join("; ");
    return {
      ...verdict,
      cause: `the agent says that a test is wrong: ${statements}.\n${verdict.cause}`,
      isFinal: true,
    };
  }

  /** Runs `check` on a combination of changes that has been checked out in the task's directory. */
  checkCombination(check: Check, combination: CheckedCombination): Promise<CheckFailure | undefined> {
    return runMergeCheck(this.runner, check, this.context.task.directory, combination);
  }

  /** Runs `check` on the task's present files, after the formatter `format`, and records nothing but its commands. */
  async checkPresentFiles(check: Check, format?: string): Promise<CheckFailure | undefined> {
    const location = await this.getLocation();
    await this.formatFiles(location, format);
    const target = this.createTarget(location, await this.readTree(location));
    const verdict = await this.context.task.withDeadlinePaused(() =>
      runCheck(this.runner, check, { ...target, subjects: [] }),
    );
    return "cause" in verdict ? verdict : undefined;
  }

  /** Runs the test command `source` on the task's present files. A later baseline of those files reuses the run. */
  async runTests(source: string): Promise<CheckRun> {
    const { task } = this.context;
    const location = await this.getLocation();
    const check = { name: "tests", command: toPlainCommand(source), isSuite: true, collectsTests: true };
    const target = this.createTarget(location, await this.readTree(location), () => false);
    return task.withDeadlinePaused(() => target.run(check));
  }

  private async formatAndCheck(checks: Check[]): Promise<Evidence | CheckFailure> {
    const { runner, context } = this;
    const [project] = checks.flatMap((check) => ("project" in check ? check.project : []));
    const location = await this.getLocation(project !== undefined);
    const { key } = location;
    if (key !== undefined) await restoreMissingEdits(await context.getWorktrees(), key);
    const formatProblem = await this.formatFiles(location, project?.format);
    const unverified = [formatProblem ?? [], project ? await this.findGaps(location, project) : []].flat();
    const isShared = (check: Check): boolean => "project" in check || !(check.isPerItem || check.readsResults);
    this.isDeferred = this.mayDefer && checks.some(isShared) && (await this.canDefer(location));
    this.mayDefer = false;
    const ownChecks = checks.filter((check) => !(this.isDeferred && isShared(check)));
    let evidence: Evidence | undefined;
    const runChecks = async (checkedTree: string | undefined): Promise<CheckFailure | undefined> => {
      const target = this.createTarget(location, checkedTree);
      const parts = [createEvidence({ unverified })];
      for (const check of ownChecks) {
        const verdict = await runCheck(runner, check, target, project !== undefined);
        if ("cause" in verdict) return verdict;
        parts.push(...verdict);
      }
      evidence = combineEvidence(parts);
      return undefined;
    };
    const onEditsDropped = (files: string[]): void =>
      void evidence?.unverified.push(
        `${formatFileList(files)}, since the edits that verify made there differ on each run or undo the work, and do not land`,
      );
    const failure =
      key !== undefined && ownChecks.length > 0
        ? await (await context.getWorktrees()).runCheck(key, runChecks, onEditsDropped)
        : await runChecks(key === undefined ? await this.readTree(location) : undefined);
    // The task's processes are about to be ended, and its siblings need the baseline.
    if (this.isDeferred) await this.backgroundBaseline;
    return failure ?? evidence ?? createEvidence();
  }

  /** Runs the formatter `source`, if there is one, on the changed files. Returns what could not be formatted. */
  private async formatFiles(location: WorkLocation, source: string | undefined): Promise<string | undefined> {
    if (!source) return undefined;
    const { key, base } = location;
    const tree = await this.readTree(location);
    if (tree === undefined) return "the formatting, which needs git to find the changed files";
    return formatChangedFiles(this.runner, {
      source,
      directory: this.context.task.directory,
      key,
      base: base.tree,
      tree,
    });
  }

  /**
   * A batch is checked in one worktree, which has only the contents of the others' files: not their ignored files,
   * permissions or commits. A removal needs a verdict of its own, and the session of an agent CLI cannot move.
   */
  private async canDefer({ key, base }: WorkLocation): Promise<boolean> {
    if (key === undefined || this.declarations.length > 0 || this.context.task.state?.cli) return false;
    const worktrees = await this.context.getWorktrees();
    const { tree, modeChanges } = await readWorktreeFiles(worktrees, key);
    if (tree === base.tree || modeChanges.some(setsPermissions) || hasMovedHead(requireWorktreeRoot(worktrees, key)))
      return false;
    return !(await this.hasIgnoredWrites(key));
  }

  private createTarget(
    { key, base, hasGit }: WorkLocation,
    tree: string | undefined,
    acceptsFailure = ({ name }: CheckCommand): boolean => tree === base.tree && name !== "verify",
  ): CheckTarget {
    const { runner, context, confirmedFailures, cleanCopyFailures } = this;
    const { task, isAgent, job } = context;
    const freshRuns = new Map<string, CheckRun>();
    const findReusableRun = async (check: CheckCommand): Promise<CheckRun | undefined> => {
      const run = tree === undefined ? undefined : await runner.findRun(check, tree);
      if (!run || (run.failure && !acceptsFailure(check))) return undefined;
      if (key === undefined) return (await runner.cache.readLastIgnoredWriteTime()) <= run.endedAt ? run : undefined;
      // The next step in a shared worktree may read what the check builds there.
      const isOutputMissing =
        run.root !== getCheckoutRoot(context.directories, task.directory) || run.endedAt < (job.resumedAt ?? 0);
      if (!task.state?.worktree?.land && tree !== base.tree && isOutputMissing) return undefined;
      // A command that edits no file has its effect elsewhere, as a deployment has, and its check looks there.
      const ownBase = (await context.getWorktrees()).store.listByAttempts([task.id]).at(-1)?.base;
      const hasOtherEffect = !isAgent && check.name === "verify" && ownBase === tree;
      return hasOtherEffect || (await this.hasIgnoredWrites(key)) ? undefined : run;
    };
    // Steps that work in one directory share a base, so a check covers the earlier ones too.
    const isInSameDirectory = (other: Task): boolean => {
      const { state = "merged", into, branch } = other.worktree ?? {};
      return isWorkStanding(job, other) && state === "merged" && into === key && !branch;
    };
    const earlierTasks = task.state?.worktree?.land ? [] : job.tasks.values().filter(isInSameDirectory).toArray();
    const earlierDeclarations = earlierTasks.flatMap(readTaskChecks).flatMap((check) => check.declarations ?? []);
    const wasAsked = this.hasGoneBack || earlierTasks.some(({ evidence }) => evidence?.provingTests?.length === 0);
    const edit = tree === undefined ? undefined : { base: base.tree, tree };
    return {
      ...{ base, tree, confirmedFailures, cleanCopyFailures },
      subjects: [{ taskId: task.id, edit, needsProof: true, canGoBack: isAgent && hasGit && !wasAsked }],
      declarations: [...this.declarations, ...earlierDeclarations],
      earlierTests: earlierTasks.flatMap(({ evidence }) =>
        evidence ? [...evidence.addedTests, ...evidence.fixedTests] : [],
      ),
      isFinal: true,
      readIgnoredWrites:
        key === undefined ? undefined : async () => readIgnoredWrites(await context.getWorktrees(), key),
      maskSecrets: (text) => task.job.secrets.mask(text),
      async run(check, isRepeat) {
        const id = `${getCheckId(check.command)} ${check.collectsTests}`;
        const reusedRun = isRepeat ? undefined : (freshRuns.get(id) ?? (await findReusableRun(check)));
        if (reusedRun) return reusedRun;
        const run = await runner.run(check, task.directory, { role: "verify", tree });
        freshRuns.set(id, run);
        return run;
      },
    };
  }

  /** Without `needsTrees`, the checkout's files are not identified. */
  private async getLocation(needsTrees = true): Promise<WorkLocation> {
    const { task, job, directories, getWorktrees, checkoutBaseTree } = this.context;
    const isInCheckout = task.directory === directories.directory;
    const worktrees = isInCheckout ? undefined : await getWorktrees();
    const key = worktrees?.findKeyByDirectory(task.directory) ?? "";
    // A run that an isolated agent started works in that agent's worktree, where the agent may write at any time.
    const isOwned =
      task.state?.worktree?.key === key || job.tasks.values().some(({ worktree }) => worktree?.key === key);
    const change = isOwned ? worktrees?.store.getPending(key) : undefined;
    if (change) return { key, base: getCheckBase(change), hasGit: true };
    const hasGit = needsTrees && isInCheckout && existsSync(join(directories.project, ".git"));
    const tree = (isInCheckout && checkoutBaseTree) || job.id;
    return { base: { tree, isInCheckout: true }, hasGit };
  }

  private async readTree({ key, hasGit }: WorkLocation): Promise<string | undefined> {
    if (key !== undefined) return (await readWorktreeFiles(await this.context.getWorktrees(), key)).tree;
    return hasGit ? readCheckoutTree(this.context) : undefined;
  }

  private async hasIgnoredWrites(key: string): Promise<boolean> {
    return !(await readIgnoredWrites(await this.context.getWorktrees(), key)).isEmpty;
  }

  /** Returns what the project's checks leave unverified in the change, even if they pass. */
  private async findGaps(location: WorkLocation, project: ProjectChecks): Promise<string[]> {
    const { task, getWorktrees } = this.context;
    const tree = await this.readTree(location);
    const worktrees = tree === undefined ? undefined : await getWorktrees();
    const changes = (tree && (await worktrees?.repository.listFileChanges(location.base.tree, tree))) || [];
    const commands = expandStaticChecks(project, task.directory);
    return [
      ...describeCheckEdits(this.staticCommands ?? commands, commands, getPaths(changes).map(decodeByteString)),
      ...(worktrees ? await describeUncheckedEdits(worktrees, location.key, project, changes) : []),
    ];
  }
}

function setsPermissions({ from, to }: ModeChange): boolean {
  return to !== 0 && to !== from && (from !== 0 || !DEFAULT_PERMISSIONS.includes(to & PERMISSION_BITS));
}

function hasMovedHead(root: string): boolean {
  const { head } = readWorktreeMetadata(root) ?? {};
  return head !== undefined && readFileSync(join(resolveGitDirectory(root), "HEAD"), "utf8").trim() !== head;
}

function getCheckBase({ base, destination }: Change): CheckBase {
  return { tree: base, sourceKey: destination.into, branch: destination.branch };
}

/** Returns the tree of the user's present files, or undefined if the project has no git repository. */
export async function readCheckoutTree({
  directories,
  getWorktrees,
}: Pick<CheckContext, "directories" | "getWorktrees">): Promise<string | undefined> {
  if (!existsSync(join(directories.project, ".git"))) return undefined;
  const worktrees = await getWorktrees();
  await worktrees.ensureReady();
  using snapshot = await worktrees.lock.run(() => snapshotCheckout(worktrees));
  return snapshot.tree;
}
