// Simulates one random history of a workflow run on the real engine, with cancels, crashes and resumes.
import { spyOn } from "bun:test";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as authorization from "../../../src/actions/permissions/authorize";
import * as prompts from "../../../src/actions/prompts";
import * as shell from "../../../src/actions/shell";
import { App } from "../../../src/app/app";
import { FileLocks } from "../../../src/app/file-locks";
import { UnavailableModels } from "../../../src/app/unavailable-models";
import { onAbort } from "../../../src/base/clock";
import * as processes from "../../../src/base/process/termination";
import { commitAbandonedWorktree } from "../../../src/changes/maintenance";
import { resolveAppDirectories } from "../../../src/config/directories";
import { buildStepTree, flattenStepTree } from "../../../src/engine/run-view";
import { getDownstreamSteps } from "../../../src/engine/step-order";
import { parseWorkflow } from "../../../src/formats/items/workflow";
import { createSourceNode } from "../../../src/formats/source";
import { compileScannedTemplate, renderTemplate } from "../../../src/formats/templates/template";
import { BackgroundManager } from "../../../src/jobs/background-manager";
import { ResultDelivery } from "../../../src/jobs/delivery";
import { EditHistory } from "../../../src/jobs/edit-history";
import * as files from "../../../src/library/load";
import { launchRun } from "../../../src/workflow/launch/launch";
import { prepareRun } from "../../../src/workflow/launch/prepare";
import { FakeHost } from "../fake-host";
import { ALLOW_ALL } from "../workflows";
import { EditOracle } from "./edit-oracle";
import { createSeededRandom, SimulatedMachine } from "./machine";
import { createMergeWorkflow, createRandomWorkflow, createResumeWorkflow } from "./workflow";
import { mockWorktreeModules, SimulatedWorktrees } from "./worktrees";

const SESSIONS = ["ses_a", "ses_b"];
/**
 * The environment key that routes a command to its simulated process. A symbol survives a copy of the environment
 * without being a variable.
 */
const RUN_COMMAND = Symbol("runCommand");

/** No simulated step needs more rounds, even if each resume adds some. */
const MAX_ROUND = 9;
const RERUN_PATTERN = /^It (runs|starts) again, since (newer edits overlap|with the newer files, verify exited)/;

/** Corrupts a job that a resume has read from the journal, to verify that the invariant checks detect it. */
export type RunFaultInjector = (job) => void;

/**
 * Returns a simulator of run histories. Until its `close`, commands, git and workflow files are mocked. Only step
 * outputs, empty directories and conflict markers reach the real disk.
 */
export async function createRunSimulator() {
  const root = mkdtempSync(join(tmpdir(), "opun-simulation-"));
  const directories = resolveAppDirectories(root, { HOME: root });
  const realApp = await App.open(new FakeHost(), directories, {});
  mkdirSync(join(root, ".git"));
  const readRealTime = Date.now;
  const spies = {
    ...mockWorktreeModules(),
    runCommand: spyOn(shell, "runCommand"),
    loadFile: spyOn(files, "loadItemsFromFile"),
    // The real function imports a module, which takes real time.
    renderPrompt: spyOn(prompts, "renderPrompt").mockImplementation(async ({ root }, templateContext) => ({
      ...renderTemplate(compileScannedTemplate(root.scannedTemplate), templateContext),
      files: [],
      segments: [],
      sharedPrefix: "",
    })),
    terminateTaskProcesses: spyOn(processes, "terminateTaskProcesses").mockImplementation(async () => {}),
    authorize: spyOn(authorization, "authorizeAccess").mockImplementation(async () => {}),
  };
  const fixture = { directories, spies, snapshot: { ...realApp.initialSettings, catalog: new FakeHost().catalog } };
  return {
    play: (seed: number, injectFault?: RunFaultInjector) =>
      simulateRun(fixture, seed, injectFault).finally(() => {
        Date.now = readRealTime;
        rmSync(directories.data, { recursive: true, force: true });
      }),
    close() {
      for (const spy of Object.values(spies)) spy.mockRestore();
      rmSync(root, { recursive: true, force: true });
    },
  };
}

async function simulateRun({ directories, spies, snapshot }, seed: number, injectFault?: RunFaultInjector) {
  const random = createSeededRandom(seed);
  const machine = new SimulatedMachine();
  // Changes are stamped with `Date.now`, and compared with the times of tasks.
  Date.now = () => machine.time;
  const oracle = new EditOracle();
  const { problems } = oracle;
  const isMergeScenario = seed % 4 === 0;
  const limits = {
    concurrency: isMergeScenario ? 4 : 1 + random.nextInteger(3),
    timeout: 100,
    stall: 30,
    depth: 2,
    tasks: 200,
  };
  const isResumeScenario = seed % 4 === 1;
  const mainSpec = ([createMergeWorkflow, createResumeWorkflow][seed % 4] ?? createRandomWorkflow)(random, "main");
  const entries = [mainSpec, createRandomWorkflow(random, "inner")].map((spec) => {
    const { name } = spec;
    const { value } = parseWorkflow(createSourceNode(spec, name), name);
    return { kind: "workflow", name, aliases: [], file: name, value };
  });
  const [main, inner] = entries.map(({ value }) => value.settings);
  const library = { ...snapshot.library, entries };
  for (const spy of Object.values(spies)) spy.mockClear();
  spies.loadFile.mockImplementation(async () => [entries[0]]);
  spies.runCommand.mockImplementation((command, options) => options.env[RUN_COMMAND](command, options));

  // The ground truth, recorded independently of the journal.
  const finished = new Set<string>();
  const worktrees = new SimulatedWorktrees(directories, {
    areConflictsEnabled: () => !isFinalPhase,
    shouldConflict: () => random.chance(0.2),
    onMerge: (merge) => oracle.auditMerge(merge),
  });
  const readCheckout = () => worktrees.readTree(directories.project);
  let userEditCount = 0;
  /** The steps and hooks that passed in a worktree, and are not outdated. */
  const passedIsolatedSteps = new Set<string>();
  const editedSteps = new Set<string>();
  /** The steps whose latest edit was made by a command or a model call that has not succeeded. */
  const unfinishedSteps = new Set<string>();
  const observedKinds = new Set<string>();
  /** The steps whose items compete. */
  const pickSteps = new Set<string>();
  const lastExitCodes = new Map<string, number>();
  const approvedSteps = new Set<string>();
  /** Tokens used, by the key of the step that called the workflow. The top-level run's key is "". */
  const tokens = new Map<string, number>();
  /** A host keeps its sessions across a restart. */
  const sessions = new Map();
  const notifications = [];
  /** For each start, the session that receives its result and the notification count at that time. */
  const starts = [];
  let id: string;
  /** True in the final phase, in which nothing fails and every approval is granted. */
  let isFinalPhase = false;
  let node = startNode();

  function startNode() {
    const simulatedProcess = machine.start();
    const { clock } = simulatedProcess;
    const checkInvariant = (condition: unknown, problem: string) =>
      void (simulatedProcess.alive && !condition && problems.push(problem));
    const store = simulatedProcess.createStore(directories.data);
    const manager = new BackgroundManager(store, clock, () => limits);
    const host = new FakeHost(callModel);
    host.sessions = sessions;
    host.hasNotification = async (_, key) => notifications.some((notification) => notification.key === key);
    host.notify = async (session, notification) => {
      if (random.chance(0.1)) throw new Error("refused before storing");
      if (simulatedProcess.alive) notifications.push({ ...notification, session });
      if (random.chance(0.1)) throw new Error("stored, but the reply was lost");
    };
    /** Whether the event that has just been recorded is in the database. */
    const isCommitted = () => simulatedProcess.alive || simulatedProcess.hasJustCommitted;
    const activeCounts = { calls: 0 };
    const workingTasks = new Set();

    const activeWork = new Map<AbortSignal, { task; step: string; kind: string; isolate?: boolean; verify?: string }>();

    /** The signals of the tasks that have called a model or run a command in time. */
    const startedSignals = new Set<AbortSignal>();

    function simulateEdit(signal: AbortSignal) {
      if (!signal.aborted) startedSignals.add(signal);
      const { task, step, kind, isolate, verify } = activeWork.get(signal) ?? {};
      if (!task || !simulatedProcess.alive || (!isolate && task.directory === directories.directory)) return;
      const tree = task.directory !== directories.directory && worktrees.readTree(task.directory);
      if (!tree) return checkInvariant(false, `${step} worked outside an open worktree`);
      checkInvariant(
        oracle.listCurrentEdits(readCheckout(), step).length === 0,
        `${step} edited again after its merge`,
      );
      worktrees.writeTree(task.directory, oracle.addEdit(tree, step, { isAgent: kind === "agent", verify }));
      editedSteps.add(step);
      unfinishedSteps.add(step);
    }

    function recordWorkSuccess(signal: AbortSignal) {
      if (simulatedProcess.alive) unfinishedSteps.delete(activeWork.get(signal)?.step);
    }

    async function simulateWork(signal: AbortSignal, hasSlot = true) {
      if (hasSlot) checkInvariant(++activeCounts.calls <= limits.concurrency, "concurrency was exceeded");
      const ms = isFinalPhase ? 1 : random.pick([0, 100, 100, 5000, 20_000, 200_000]);
      await new Promise<void>((resolve) => {
        const cancel = clock.schedule(ms, resolve);
        onAbort(signal, () => [cancel(), resolve()]);
      });
      if (hasSlot) activeCounts.calls--;
      return !signal.aborted && (isFinalPhase || random.chance(isResumeScenario ? 0.7 : 0.8));
    }

    async function callModel({ session, signal, onProgress }) {
      const caller = manager.getLiveTask(session).state.step.split("/").slice(0, -1).join("/");
      const budgets = new Map([
        [caller, inner.budget],
        ["", main.budget],
      ]);
      for (const [key, budget] of budgets)
        checkInvariant((tokens.get(key) ?? 0) < (budget?.tokens ?? Infinity), "a budget was exceeded");
      const taskSignal = manager.getLiveTask(session).signal;
      simulateEdit(taskSignal);
      const succeeds = await simulateWork(signal);
      if (succeeds) recordWorkSuccess(taskSignal);
      if (!signal.aborted) {
        onProgress({ type: "usage", usage: { input: 10, output: 5, cost: 0.01 } });
        if (simulatedProcess.alive) for (const key of budgets.keys()) tokens.set(key, (tokens.get(key) ?? 0) + 15);
      }
      return succeeds ? "done" : { ok: false, reason: "provider", cause: "x", text: "" };
    }

    async function runCommand({ display }, { signal, cwd }) {
      const isCheck = display.startsWith("check");
      const checkedTree = isCheck && worktrees.readTree(cwd);
      if (!isCheck) simulateEdit(signal);
      else if (!signal.aborted) startedSignals.add(signal);
      // A workflow-level check takes no slot, because the tasks that wait to merge with it may hold all slots.
      const exitCode = (await simulateWork(signal, !isCheck || activeWork.has(signal))) ? 0 : 1;
      if (!isCheck && exitCode === 0) recordWorkSuccess(signal);
      if (simulatedProcess.alive && !signal.aborted && checkedTree)
        oracle.recordCheck(display, checkedTree, exitCode === 0);
      if (simulatedProcess.alive) lastExitCodes.set(activeWork.get(signal)?.step, exitCode);
      return { exitCode, stdout: "out", output: "out", failure: exitCode ? "exited with code 1" : undefined };
    }

    function forgetFinishedSteps(prefix: string) {
      for (const name of finished) if (name.split(" ")[1].startsWith(prefix)) finished.delete(name);
    }

    /** Marks the steps whose keys start with `prefix` as outdated: they must rerun, and their earlier edits must go. */
    function invalidateSteps(prefix: string) {
      forgetFinishedSteps(prefix);
      for (const key of editedSteps) {
        if (!key.startsWith(prefix)) continue;
        if (passedIsolatedSteps.delete(key)) observedKinds.add("outdated");
        oracle.endGeneration(key);
      }
    }

    /** Marks the dependents and the later rounds of the running step as outdated. */
    function invalidateDependents({ scope, step, key, locals }) {
      const prefix = scope.parentInstance ? `${scope.parentInstance.key}/` : "";
      const invalidatedIndexes = new Set([scope.plan.steps.indexOf(step)]);
      for (const [index, { id, needs }] of scope.plan.steps.entries()) {
        if (!needs.some((dependency) => invalidatedIndexes.has(dependency))) continue;
        invalidatedIndexes.add(index);
        invalidateSteps(prefix + id);
      }
      for (let round = locals.round + 1; round <= MAX_ROUND; round++) invalidateSteps(key.replace(/\d+$/, round));
      if (scope.parentInstance) invalidateDependents(scope.parentInstance);
    }

    /** A finished step may run again if its change conflicts with the newer files, or fails its check on them. */
    function allowRerun({ type, step, text }) {
      if (type !== "run.logged" || !simulatedProcess.alive || !RERUN_PATTERN.test(text)) return;
      checkInvariant(
        worktrees.hasHadConflict() || !text.includes("overlap"),
        `${step} reported a conflict that did not occur`,
      );
      observedKinds.add("restarted");
      allowRerunFrom(step, manager.getLiveJob(id).state.run);
    }

    /** The dependents of `key` rerun even if it starts again and then needs no new work. */
    function allowRerunFrom(key: string, run) {
      for (const step of [{ key }, ...getDownstreamSteps(run, key)]) forgetFinishedSteps(step.key);
    }

    async function intercept({ kind, step, task, instance }, perform) {
      const isWork = kind === "agent" || kind === "shell";
      const name = `${kind} ${step}`;
      if (simulatedProcess.alive && kind !== "hook") invalidateDependents(instance);
      // A step that reruns needs a new approval.
      const { isolate, verify, pick } = instance.step.spec;
      const isWinner = pick && !instance.isCandidate;
      checkInvariant(kind === "approval" || isWinner || !finished.has(name), `${name} ran again after it had finished`);
      if (simulatedProcess.alive && kind === "approval") approvedSteps.delete(step);
      const isApproved = [...approvedSteps].some((key) => step === key || step.startsWith(key));
      checkInvariant(!isWork || !instance.step.approve || isApproved, `${step} ran without its approval`);
      if (isWork) workingTasks.add(task);
      // An item that waits to be checked with its siblings holds no slot.
      const slotHolders = [...workingTasks].filter(({ slotlessWaitCount }) => slotlessWaitCount === 0);
      checkInvariant(slotHolders.length <= (main.max_concurrent ?? Infinity), "max_concurrent was exceeded");
      const author = isWork ? step : `${step}:${kind}`;
      const check = isWork ? verify?.replace("{{item}}", instance.locals.item) : undefined;
      if (kind !== "approval" && simulatedProcess.alive) passedIsolatedSteps.delete(author);
      if (kind !== "approval")
        activeWork.set(task.signal, { task, step: author, kind, isolate: isWork && isolate, verify: check });
      if (isWork && pick) pickSteps.add(step.split("[").slice(0, -1).join("["));
      // A step's result is recorded before its task ends.
      const stopListening = task.job.onEvent((event) => {
        const isTaskEnd = event.type === "task.ended" && event.task === task.id;
        const isDone =
          (isTaskEnd && event.outcome.state === "completed") ||
          (isWork && event.type === "step.ended" && event.step === step && event.result.state === "completed") ||
          (event.type === "step.hooked" && event.commandTask === task.id);
        if (isTaskEnd || isDone) stopListening();
        if (!isDone || !isCommitted()) return;
        finished.add(name);
        checkInvariant(!unfinishedSteps.has(author), `${name} completed with the edit of work that had not succeeded`);
        if (isWork && pick) return;
        if (editedSteps.has(author)) passedIsolatedSteps.add(author);
        oracle.endGeneration(author);
      });
      const result = await perform().finally(() => workingTasks.delete(task));
      const isUnusedTimeout = /^Timed out/.test(task.signal.reason?.cause) && !startedSignals.has(task.signal);
      checkInvariant(kind === "approval" || !isUnusedTimeout, `${name} timed out before its work had started`);
      if (result.state !== "completed") return result;
      if (kind === "approval") approvedSteps.add(step);
      // `EditOracle` audits the checks of isolated work, which another task may have run.
      if (isWork && verify && !task.state.worktree?.land)
        checkInvariant(lastExitCodes.get(step) === 0, `${step} completed without its verify`);
      return result;
    }

    const resume = store.resume.bind(store);
    store.resume = (...parameters) => {
      const writer = resume(...parameters);
      if (writer.job.run) injectFault?.(writer.job);
      // A resume records this event before `launchRun` returns.
      const append = writer.append.bind(writer);
      writer.append = (event) => {
        append(event);
        if (event.type !== "step.reopened" || !event.reset || !isCommitted()) return;
        invalidateSteps(event.step);
        allowRerunFrom(event.step, writer.job.run);
      };
      return writer;
    };
    const processWorktrees = worktrees.createProcessView(simulatedProcess, store.database);
    const delivery = new ResultDelivery(host, store, manager, clock);
    const app = {
      ...{ host, directories, clock, store, manager, delivery },
      env: { [RUN_COMMAND]: runCommand },
      initialSettings: snapshot,
      fileLocks: new FileLocks(),
      edits: new EditHistory(store),
      unavailableModels: new UnavailableModels(clock),
      loadSnapshot: async () => ({ ...snapshot, library }),
      getWorktrees: async () => processWorktrees,
      getRunner: async () => host,
      reportDiagnostics() {},
    };
    return { ...app, app, life: simulatedProcess, open: activeCounts, intercept, allowRerun };
  }

  /** Does the work of the watcher process of the dead `node`. The watcher may die too. */
  async function commitWorktreesAfterCrash() {
    const watchedKeys = [...(await node.getWorktrees()).directories.watchedKeys];
    if (watchedKeys.length === 0) return;
    const watcherProcess = machine.start();
    if (random.chance(0.3)) watcherProcess.scheduleCrash(20, random);
    const view = worktrees.createProcessView(watcherProcess, watcherProcess.createStore(directories.data).database);
    for (const key of watchedKeys.toReversed()) {
      if (!watcherProcess.alive) return;
      view.withIdleKey(key, () => commitAbandonedWorktree(view, key)).catch((error) => problems.push(error.message));
      await machine.advance(1000);
    }
    watcherProcess.kill();
  }

  async function sendPrompt(session) {
    const { delivery, life: simulatedProcess } = node;
    const notification = await delivery.onUserMessage(session);
    if (notification && simulatedProcess.alive) notifications.push({ ...notification, session });
    delivery.onIdle(session);
  }

  /** Starts the run, or resumes it if it ended without completing. With `fromStep`, it resumes a completed run too. */
  async function startOrResume(session, fromStep?: string) {
    const job = id && node.manager.readJob(id);
    if (job?.run && (!job.outcome || (job.outcome.state === "completed" && !fromStep))) return;
    const caller = {
      ...{ session, root: session, agent: "orchestrator", directory: directories.directory },
      ...{ agentRules: [ALLOW_ALL], sessionRules: [], signal: new AbortController().signal },
      attended: isFinalPhase || random.chance(0.8),
      background: true,
    };
    const request = job?.run ? { resume: id, fromStep } : { name: "main" };
    const liveJob = launchRun(await prepareRun(node.app, caller, request), node.intercept);
    id = liveJob.id;
    liveJob.onEvent(node.allowRerun);
    const { resumes } = node.store.read(id) ?? {};
    if (resumes === liveJob.state.resumes) starts.push({ id, session, before: notifications.length });
  }

  const listOpenTasks = () =>
    [...(node.manager.getLiveJob(id)?.state.tasks.values() ?? [])].filter((task) => !task.outcome);
  const actions = {
    start: startOrResume,
    async editAndResume(session) {
      actions.edit();
      await startOrResume(session);
      await actions.wait();
    },
    rerun: (session) => startOrResume(session, random.pick(mainSpec.agents).id),
    prompt: sendPrompt,
    wait: () => machine.advance(random.pick(isResumeScenario ? [6000, 70_000, 200_000] : [100, 6000, 70_000])),
    answer() {
      for (const task of listOpenTasks())
        node.manager.submitRequest({ type: "answer", id: task.id, allow: isFinalPhase || random.chance(0.8) });
    },
    cancel: () => node.manager.submitRequest({ type: "cancel", id }),
    cancelTask: () => node.manager.submitRequest({ type: "cancel", id: random.pick(listOpenTasks())?.id ?? id }),
    edit() {
      worktrees.writeTree(directories.project, oracle.addEdit(readCheckout(), "user"));
      userEditCount++;
    },
    crashSoon: () => node.life.scheduleCrash(isMergeScenario || random.chance(0.3) ? 300 : 40, random),
    reload() {
      node.delivery.close();
      node.manager.close();
      node.life.kill();
    },
  };
  const weightedActions = ["start", "start", "wait", "wait", "wait", "answer", "crashSoon", ...Object.keys(actions)];
  if (isResumeScenario) weightedActions.push("editAndResume", "editAndResume", "editAndResume", "rerun", "wait");
  const states = new Set<string>();
  if (random.chance(0.3)) actions.crashSoon();
  for (let count = 0, actionCount = 6 + random.nextInteger(20); count < actionCount; count++) {
    await actions[count === 0 ? "start" : random.pick(weightedActions)](random.pick(SESSIONS));
    await machine.advance(0);
    if (!node.life.alive) {
      if (random.chance(0.5)) await commitWorktreesAfterCrash();
      node = startNode();
    }
    states.add(node.manager.readJob(id)?.outcome?.state);
  }

  node.life.scheduledCrash = undefined;
  isFinalPhase = true;
  const runUntilEnded = async () => {
    for (let rounds = 0; rounds < 200 && node.manager.getLiveJob(id); rounds++) {
      actions.answer();
      await machine.advance(10_000);
    }
  };
  await runUntilEnded();
  main.budget = inner.budget = main.timeout = inner.timeout = undefined;
  // A repeat that has used up its rounds needs a resume of its own.
  for (let attempt = 0; attempt < 60 && node.manager.readJob(id)?.outcome?.state !== "completed"; attempt++) {
    await startOrResume(SESSIONS[0]);
    await runUntilEnded();
  }
  for (const session of SESSIONS) await sendPrompt(session);
  await machine.advance(3_600_000);

  const job = node.store.read(id);
  if (job.outcome?.state !== "completed") problems.push(`it cannot be completed: ${job.outcome?.cause}`);
  for (const { step, state } of flattenStepTree(buildStepTree(job))) {
    if (["running", "queued", "waiting"].includes(state)) problems.push(`${step.key} is still ${state}`);
    // The children of a step that a resume skipped have not run this time.
    const hasParentRun = ["completed", "failed"].includes(job.run.steps.get(step.parent)?.state);
    if (state === "pending" && step.result && hasParentRun) problems.push(`${step.key} is shown as not run`);
  }
  for (const session of SESSIONS) {
    const isRunNotification = (notification) =>
      notification.session === session && notification.text.includes(`<opun-run id="${id}"`);
    const sessionStarts = starts.filter((entry) => entry.id === id && entry.session === session);
    // A result that a resume replaced before its delivery need not be delivered.
    if (notifications.filter(isRunNotification).length > sessionStarts.length)
      problems.push("a result was delivered twice");
    if (starts.at(-1).session !== session) continue;
    const lastNotifications = notifications.slice(starts.at(-1).before).filter(isRunNotification);
    const count = lastNotifications.filter(({ text }) => text.includes('state="completed"')).length;
    if (count !== 1) problems.push(`the last result was delivered ${count} times`);
  }
  const landedAuthors = oracle.listAuthors(readCheckout());
  const countLandings = (author: string) => landedAuthors.filter((other) => other === author).length;
  const isCandidate = (key: string) => [...pickSteps].some((step) => key.startsWith(`${step}[`));
  /** An isolated workflow that fails keeps the edits of the steps inside it that passed. */
  const isInFailedWorkflow = (key: string) =>
    key.includes("/") &&
    job.run.steps.get(key.split("/")[0]).result?.state !== "completed" &&
    mainSpec.agents.find(({ id }) => key.startsWith(id)).isolate;
  for (const step of editedSteps) {
    if (isCandidate(step)) continue;
    const count = countLandings(step);
    // An item's cancel may come after its merge, if a crash had separated the merge from the item's end.
    if (count === 1 && job.run.steps.get(step)?.result?.dropped && !unfinishedSteps.has(step)) continue;
    if (count !== (passedIsolatedSteps.has(step) && !isInFailedWorkflow(step) ? 1 : 0))
      problems.push(`the edit of ${step} was merged ${count} times`);
    else if (count === 1 && !oracle.hasLatestWork(readCheckout(), step))
      problems.push(`the edit of ${step} was merged in part`);
  }
  if (countLandings("user") !== userEditCount) problems.push("an edit of the user was lost");
  for (const step of pickSteps) {
    const winners = landedAuthors.filter((author) => author.startsWith(`${step}[`));
    const isDone = [step, step.split("/")[0]].every((key) => job.run.steps.get(key).state === "completed");
    if (winners.length > 1 || (isDone && winners.length === 0))
      problems.push(`${winners.length} items of ${step} landed`);
  }
  const events = node.store.readEvents(id).map(({ event }) => event);
  for (const task of job.tasks.keys()) {
    const endEvents = events.filter((event) => event.type === "task.ended" && event.task === task);
    if (endEvents.length !== 1) problems.push(`${task} has ${endEvents.length} final states`);
  }
  if (machine.timers.size > 0) problems.push("a timer runs while idle");
  if (node.open.calls > 0) problems.push("a model call or a command is still open");
  const kinds = [...observedKinds, ...[...finished].map((name) => name.split(" ")[0])];
  if (passedIsolatedSteps.size > 0) kinds.push("isolated");
  if (pickSteps.size > 0) kinds.push("picked");
  if (oracle.combinationCount > 0) kinds.push("combined");
  return { problems, states, resumes: job.resumes, kinds, events };
}
