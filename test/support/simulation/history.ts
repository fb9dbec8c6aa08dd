// Simulates one random history of the real queue, journal, conversation and delivery code, and checks its invariants.

import { UnavailableModels } from "../../../src/app/unavailable-models";
import { UserError } from "../../../src/base/user-error";
import { BackgroundManager } from "../../../src/jobs/background-manager";
import { ResultDelivery } from "../../../src/jobs/delivery";
import type { JobStore } from "../../../src/store/job-store";
import { Conversation } from "../../../src/tasks/conversation";
import { createSeededRandom, flushMicrotasks, SimulatedMachine } from "./machine";

const PARENTS = ["ses_a", "ses_b"];
const MODELS = ["p", "q"].map((provider) => ({ provider, id: "m" }));
const FAILURES = ["unavailable", "provider", "empty", "cut-off", "filtered", "rejected", "host"];

/** Injects a fault into a newly started process, to verify that the invariant checks detect it. */
export type FaultInjector = (components: {
  manager: BackgroundManager;
  delivery: ResultDelivery;
  host;
  store: JobStore;
}) => void;

export async function simulateHistory(seed: number, injectFault?: FaultInjector) {
  const random = createSeededRandom(seed);
  const machine = new SimulatedMachine();
  const problems: string[] = [];
  const limits = {
    concurrency: 1 + random.nextInteger(3),
    per_provider: random.chance(0.5) ? 1 : undefined,
    timeout: 100,
    stall: 30,
    depth: 2,
    tasks: 3 + random.nextInteger(6),
  };
  const parents = new Map(
    PARENTS.map((session) => [session, { isBusy: false, muted: false, started: 0, keys: new Set() }]),
  );
  /** The number of result deliveries, for each job whose id a root session received. */
  const deliveryCounts = new Map<string, number>();
  let sessionCount = 0;
  let node = startNode();

  function recordDelivery(session, { key, text }) {
    parents.get(session)?.keys.add(key);
    if (!parents.has(session)) problems.push(`a notice went to the child ${session}`);
    for (const [, id] of text.matchAll(/<opun-\w+ id="(\w+)"/g))
      deliveryCounts.set(id, (deliveryCounts.get(id) ?? 0) + 1);
  }

  function startNode() {
    const simulatedProcess = machine.start();
    const store = simulatedProcess.createStore();
    const manager = new BackgroundManager(store, simulatedProcess.clock, () => limits);
    const activeCalls = new Set<{ provider: string }>();
    const sleep = (ms) => new Promise((resolve) => simulatedProcess.clock.schedule(ms, () => resolve(undefined)));
    const host = {
      warn() {},
      hasNotification: async (session, key) => parents.get(session)?.keys.has(key),
      async notify(session, notification, wake) {
        const parent = parents.get(session);
        if (random.chance(0.1)) throw new Error("refused before storing");
        if (!simulatedProcess.alive) return;
        if (wake && parent?.muted) problems.push(`${session} was woken after an interrupt`);
        recordDelivery(session, notification);
        if (wake && parent) {
          parent.isBusy = true;
          if (random.chance(0.8)) delivery.onBusy(session);
        }
        if (random.chance(0.1)) throw new Error("stored, but the reply was lost");
      },
    };
    const delivery = new ResultDelivery(host, store, manager, simulatedProcess.clock);
    const runner = {
      open: async () => `ses_${sessionCount++}`,
      release: async () => {},
      steer: async () => true,
      reply: async () => {},
      async run(session, turn) {
        const abortPromise = new Promise((resolve) => turn.signal.addEventListener("abort", resolve));
        const aborted = abortPromise.then(() => ({ ok: false, reason: "aborted", cause: "", text: "so far" }));
        const call = { provider: turn.model.provider };
        if (simulatedProcess.alive && store.listSessionTaskIds(session).length === 0)
          problems.push(`a turn started before its session ${session} was committed`);
        if (random.chance(0.15)) await delegateTasks(session);
        if (turn.signal.aborted) return aborted;
        activeCalls.add(call);
        const sameProviderCount = [...activeCalls].filter(({ provider }) => provider === call.provider).length;
        if (activeCalls.size > limits.concurrency) problems.push("concurrency was exceeded");
        if (sameProviderCount > (limits.per_provider ?? Infinity)) problems.push("per_provider was exceeded");
        const result = await Promise.race([simulateAnswer(turn), aborted]);
        activeCalls.delete(call);
        return result;
      },
    };
    const context = {
      clock: simulatedProcess.clock,
      manager,
      unavailableModels: new UnavailableModels(simulatedProcess.clock),
      getRunner: async () => runner,
    };

    async function simulateAnswer(turn) {
      if (random.chance(0.15)) {
        turn.onProgress({
          type: "retrying",
          cause: "429",
          attempt: 1,
          at: machine.time + random.pick([1000, 3_600_000]),
        });
      }
      if (random.chance(0.1)) {
        turn.onProgress({ type: "blocked", request: "r", kind: "permission", detail: "bash" });
        await sleep(random.nextInteger(90_000));
        if (!turn.signal.aborted) turn.onProgress({ type: "unblocked", request: "r" });
      }
      if (random.chance(0.05)) await new Promise(() => {});
      await sleep(random.pick([0, 100, 5000, 25_000]));
      if (!turn.signal.aborted) turn.onProgress({ type: "usage", usage: { input: 10, output: 5, cost: 0.01 } });
      return random.chance(0.75)
        ? { ok: true, text: "done" }
        : { ok: false, reason: random.pick(FAILURES), cause: "x", text: "" };
    }

    /** Simulates a coordinator that starts tasks and waits for them. */
    async function delegateTasks(session) {
      const task = manager.getLiveTask(session);
      const jobs = [0, 1].flatMap(() => launchJob(session, task.job.origin.caller.root, task.id) ?? []);
      await Promise.all(jobs.map((job) => task.waitWithoutSlot({ state: "running" }, () => readResult(session, job))));
    }

    function launchJob(session, root, task?) {
      const caller = {
        session,
        root,
        task,
        directory: "/",
        signal: new AbortController().signal,
        attended: true,
        background: !task,
      };
      let job;
      try {
        job = manager.openJob("bg", "a task", caller);
      } catch (error) {
        if (error instanceof UserError) return undefined;
        throw error;
      }
      if (job.origin.depth > limits.depth) problems.push("depth was exceeded");
      if (job.origin.messageUsage.taskCount > limits.tasks) problems.push("the task count was exceeded");
      if (!task) void store.sync().then(() => simulatedProcess.alive && deliveryCounts.getOrInsert(job.id, 0));
      const models = random.pick([MODELS, [MODELS[0]], [MODELS[1]]]);
      void manager.runTask(
        job,
        { title: "a task", agent: "explore", prompt: "look", provider: models[0].provider },
        async (liveTask) => {
          const plan = {
            models,
            createSessionSpec: () => ({}),
            getTurnSettings: () => ({}),
            guardToolUse: async () => undefined,
            onTool() {},
          };
          const conversation = new Conversation(context, liveTask, plan);
          return conversation.send("look").finally(() => conversation.close());
        },
      );
      return job;
    }

    async function readResult(session, job) {
      await delivery.withNotificationsPaused(session, [job.id], () => job.done);
      delivery.markRead(session, job.state);
    }

    injectFault?.({ manager, delivery, host, store });
    return { life: simulatedProcess, store, manager, delivery, launch: launchJob, calling: activeCalls };
  }

  async function sendPrompt(session) {
    const parent = parents.get(session);
    const { delivery, life: simulatedProcess } = node;
    Object.assign(parent, { isBusy: true, muted: false });
    const pendingNotification = delivery.onUserMessage(session);
    if (machine.time < machine.lockedUntil) await machine.advance(machine.lockedUntil - machine.time + 10);
    // A killed process never answers.
    const notification = await Promise.race([pendingNotification, flushMicrotasks()]);
    if (notification && simulatedProcess.alive) recordDelivery(session, notification);
  }

  /** Ends the session's turn. The idle event is emitted zero to three times. */
  function endTurn(session) {
    parents.get(session).isBusy = false;
    for (let repeats = random.nextInteger(4); repeats > 0; repeats--) node.delivery.onIdle(session);
  }

  function restartIfDead() {
    if (node.life.alive) return;
    node = startNode();
    for (const parent of parents.values()) parent.isBusy = false;
  }

  const pickJobId = () => random.pick([...deliveryCounts.keys()]);
  const actions = {
    async launch(session) {
      if (!parents.get(session).isBusy) await sendPrompt(session);
      for (let count = 1 + random.nextInteger(3); count > 0; count--) node.launch(session, session);
    },
    prompt: sendPrompt,
    endTurn,
    step: (session) => parents.get(session).isBusy && void node.delivery.beforeNextModelCall(session),
    wait: () => machine.advance(random.pick([50, 6000, 70_000])),
    cancel: () => deliveryCounts.size > 0 && void node.manager.submitRequest({ type: "cancel", id: pickJobId() }),
    cancelFromOutside: () =>
      deliveryCounts.size > 0 && void machine.start().createStore().sendRequest({ type: "cancel", id: pickJobId() }),
    interrupt(session) {
      parents.get(session).muted = true;
      node.delivery.onInterrupted(session);
      endTurn(session);
    },
    lockDatabase() {
      machine.lockedUntil = machine.time + random.pick([30, 100]);
    },
    crashSoon: () => node.life.scheduleCrash(25, random),
    reload() {
      node.delivery.close();
      node.manager.close();
      node.life.kill();
    },
  };
  const weightedActions = [
    "launch",
    "launch",
    "launch",
    "endTurn",
    "endTurn",
    "wait",
    "wait",
    "step",
    ...Object.keys(actions),
  ];
  for (let count = 6 + random.nextInteger(14); count > 0; count--) {
    await actions[random.pick(weightedActions)](random.pick(PARENTS));
    await machine.advance(0);
    restartIfDead();
  }

  node.life.scheduledCrash = undefined;
  const runUntilIdle = async () => {
    for (
      let rounds = 0;
      rounds < 50 && (machine.timers.size > 0 || [...parents.values()].some(({ isBusy: busy }) => busy));
      rounds++
    ) {
      PARENTS.forEach(endTurn);
      await machine.advance(600_000);
    }
  };
  await runUntilIdle();
  const hasNeverRestarted = machine.processes[0].alive;
  for (const [id, deliveryCount] of deliveryCounts) {
    const { muted } = parents.get(node.store.read(id).parent.session);
    if (hasNeverRestarted && !muted && deliveryCount === 0)
      problems.push(`${id} was not delivered until the user spoke`);
  }
  for (const session of PARENTS) await sendPrompt(session);
  await runUntilIdle();

  for (const [id, deliveryCount] of deliveryCounts)
    if (deliveryCount !== 1) problems.push(`${id} was delivered ${deliveryCount} times`);
  for (const id of node.store.listJobIds()) {
    const endEvents = node.store.readEvents(id).filter(({ event }) => event.type === "task.ended");
    if (endEvents.length > 1) problems.push(`${id} has ${endEvents.length} final states`);
    if (node.store.read(id) && !node.store.read(id).outcome) problems.push(`${id} is still running`);
  }
  if (machine.timers.size > 0) problems.push("a timer runs while idle");
  if (node.calling.size > 0) problems.push("a model call is still open");
  const states = [...deliveryCounts.keys()].map((id) => node.store.read(id).outcome?.state);
  return { problems, states };
}
