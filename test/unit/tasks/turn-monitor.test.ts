import { describe, expect, test } from "bun:test";
import { UnavailableModels } from "../../../src/app/unavailable-models";
import { Countdown } from "../../../src/base/clock";
import { assembleTurnAnswer } from "../../../src/hosts/answer";
import { BackgroundManager } from "../../../src/jobs/background-manager";
import { JobStore } from "../../../src/store/job-store";
import { Conversation } from "../../../src/tasks/conversation";
import { LoopDetector } from "../../../src/tasks/loop-detector";
import { FakeHost, hangForever } from "../../support/fake-host";
import { useScratchProjects } from "../../support/repository";

const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];
const createScratchProject = useScratchProjects();

class ManualClock {
  time = 0;
  private readonly timers = new Set<{ dueTime: number; callback: () => void }>();
  now = () => this.time;

  schedule(ms: number, callback: () => void) {
    const timer = { dueTime: this.time + ms, callback };
    this.timers.add(timer);
    return () => void this.timers.delete(timer);
  }

  async advance(ms: number) {
    const endTime = this.time + ms;
    for (;;) {
      await new Promise(setImmediate);
      const [next] = [...this.timers].sort((a, b) => a.dueTime - b.dueTime);
      if (!next || next.dueTime > endTime) break;
      this.timers.delete(next);
      this.time = Math.max(this.time, next.dueTime);
      next.callback();
    }
    this.time = endTime;
  }

  /** Moves the time forward by `ms` without firing any timer, as when the machine is suspended. */
  suspend(ms: number) {
    this.time += ms;
  }
}

function createEngine(script, limits = {}) {
  const clock = new ManualClock();
  const host = new FakeHost((turn) => script(turn, clock));
  const allLimits = { concurrency: 1, timeout: 1800, stall: 180, depth: 2, tasks: 200, ...limits };
  const manager = new BackgroundManager(new JobStore(createScratchProject({}, "plain").home), clock, () => allLimits);
  const context = { clock, manager, unavailableModels: new UnavailableModels(clock), getRunner: async () => host };
  function startTask(providers = ["a"], caller = {}) {
    const job = manager.openJob("bg", "t", {
      session: "s",
      directory: "/",
      signal: new AbortController().signal,
      ...caller,
    });
    const plan = {
      models: providers.map((provider) => ({ provider, id: "m" })),
      createSessionSpec: async () => ({}),
      getTurnSettings: () => ({}),
      onTool() {},
    };
    const request = { title: "t", agent: "a", prompt: "p", provider: providers[0] };
    void manager.runTask(job, request, (task) => new Conversation(context, task, plan).send("p"));
    return { job, task: job.state.tasks.get(job.id) };
  }
  return { clock, host, startTask };
}

describe("stall detection", () => {
  test.each([
    ["asked", 200],
    ["writing", 380],
  ])("fails a task that is silent in the phase %s within %d s", async (phase, seconds) => {
    const { clock, startTask } = createEngine((turn) => turn.onProgress({ type: "phase", phase }) ?? hangForever());
    const { task } = startTask();
    await clock.advance((seconds - 21) * SECOND);
    expect(task.outcome).toBeUndefined();
    await clock.advance(21 * SECOND);
    expect(task.outcome.cause).toContain(`sent nothing for ${seconds - 20} s`);
  });

  test("allows long reasoning, but a host timeout after it switches to the fallback model", async () => {
    const { clock, host, startTask } = createEngine((turn) =>
      turn.model.provider === "b"
        ? "rescued"
        : (turn.onProgress({ type: "phase", phase: "composing" }) ?? hangForever()),
    );
    const { task } = startTask(["a", "b"]);
    await clock.advance(20 * MINUTE);
    expect(task.outcome).toBeUndefined();
    host.turns[0].onProgress({ type: "retrying", cause: "Timed out", attempt: 1, at: clock.time + SECOND });
    await clock.advance(0);
    expect(task.outcome.text).toBe("rescued");
  });

  test("ignores a system suspend, which does not count toward the deadline either", async () => {
    const { clock, startTask } = createEngine(hangForever);
    const { task, job } = startTask();
    await clock.advance(MINUTE);
    clock.suspend(8 * HOUR);
    await clock.advance(MINUTE);
    expect(task.outcome).toBeUndefined();
    job.stop({ state: "cancelled", cause: "" });
    await clock.advance(0);
  });

  test("a countdown expires after its duration, excluding paused time", async () => {
    const clock = new ManualClock();
    const expiryTimes = [];
    const countdown = new Countdown(clock, 100 * SECOND, () => expiryTimes.push(clock.time));
    countdown.run();
    await clock.advance(45 * SECOND);
    countdown.pause();
    await clock.advance(HOUR);
    countdown.run();
    await clock.advance(HOUR);
    expect(expiryTimes).toEqual([HOUR + 100 * SECOND]);
  });
});

test("without a fallback, the host's retries of one call are limited by time and not by count", async () => {
  const { clock, host, startTask } = createEngine((turn) => {
    const { promise, resolve } = Promise.withResolvers();
    turn.signal.addEventListener("abort", () => resolve({ ok: false, reason: "aborted", cause: "", text: "" }));
    return promise;
  });
  const { task } = startTask();
  const retryForMinutes = async (minuteCount: number) => {
    for (let attempt = 1; attempt <= 6 * minuteCount && !task.outcome; attempt++) {
      await clock.advance(10 * SECOND);
      host.turns[0].onProgress({ type: "retrying", cause: "429", attempt, at: clock.time + 10 * SECOND });
    }
  };
  await retryForMinutes(9);
  await retryForMinutes(9);
  expect(task.outcome).toBeUndefined();
  await retryForMinutes(11);
  expect(task.outcome).toMatchObject({ state: "failed", cause: "a/m: 429 (61 attempts)" });
});

describe("an exhausted quota", () => {
  const createQuotaScript = (resetTimes) => (turn, clock) => {
    const resetTime = resetTimes[turn.model.provider];
    if (!(clock.time < resetTime)) return `answer of ${turn.model.provider}`;
    turn.onProgress({ type: "retrying", cause: "Quota spent", attempt: 1, at: resetTime });
    return { ok: false, reason: "aborted", cause: "", text: "" };
  };

  test("is awaited without a slot or a deadline, and the activity shows the reset time", async () => {
    const { clock, host, startTask } = createEngine(createQuotaScript({ a: 5 * HOUR }));
    const [first, second] = [0, 1].map(() => startTask(["a"], { waitsForQuota: true }).task);
    const other = startTask(["b"]).task;
    await clock.advance(HOUR);
    expect(other.outcome.state).toBe("completed");
    for (const { activity } of [first, second])
      expect(activity.detail).toMatch(/^waiting until 19\d\d-\d\d-\d\d \d\d:\d\d for the quota of a\/m$/);
    clock.suspend(4 * HOUR);
    await clock.advance(MINUTE);
    expect([first.outcome.text, second.outcome.text]).toEqual(["answer of a", "answer of a"]);
    // The first task continues in its session. The second task's prompt had not been sent yet.
    const texts = host.turns.filter(({ model }) => model.provider === "a").map(({ text }) => text);
    expect(texts).toEqual(["p", expect.stringContaining("Go on"), "p"]);
  });

  test.each([
    ["by default", {}, {}],
    ["if the config forbids a wait", { quota_wait: 0 }, { waitsForQuota: true }],
    ["if the reset is later than quota_wait", { quota_wait: 3600 }, {}],
  ])("fails the task at once %s", async (_, limits, caller) => {
    const { clock, startTask } = createEngine(createQuotaScript({ a: 5 * HOUR }), limits);
    const { task } = startTask(["a"], caller);
    await clock.advance(0);
    expect(task.outcome).toMatchObject({ state: "failed", cause: expect.stringContaining("asks to wait 5h") });
  });

  test("on every model is awaited until the earliest reset", async () => {
    const { clock, startTask } = createEngine(createQuotaScript({ a: HOUR, b: 5 * HOUR }), { quota_wait: 7200 });
    const { task } = startTask(["a", "b"]);
    await clock.advance(HOUR);
    expect(task.outcome.text).toBe("answer of a");
  });

  test("with an unknown reset time is polled until quota_wait elapses", async () => {
    const quotaFailure = { ok: false, reason: "unavailable", cause: "429", text: "", overQuota: true };
    const { clock, host, startTask } = createEngine(() => quotaFailure, { quota_wait: 3600 });
    const { task } = startTask();
    await clock.advance(HOUR);
    expect([task.outcome.state, host.turns.length]).toEqual(["failed", 5]);
  });

  test("is no longer waited for after a cancel", async () => {
    const { clock, host, startTask } = createEngine(createQuotaScript({ a: HOUR }), { quota_wait: 7200 });
    const { task, job } = startTask();
    await clock.advance(MINUTE);
    job.stop({ state: "cancelled", cause: "Enough." });
    await clock.advance(0);
    expect([task.outcome.cause, host.turns.length]).toEqual(["Enough.", 1]);
  });
});

describe("loop detection", () => {
  /**
   * Feeds a `LoopDetector` the replies from `getReply`, each a list of [input, output] tool calls. Returns each
   * verdict's kind with its 1-based reply number.
   */
  function collectVerdicts(getReply: (index: number) => string[][]) {
    const detector = new LoopDetector();
    const verdicts = [];
    for (let index = 0; index < 40 && !verdicts.at(-1)?.startsWith("cause"); index++) {
      detector.startReply();
      for (const [input, output] of getReply(index)) {
        const verdict = detector.recordCall({ tool: "bash", input, output });
        if (verdict) verdicts.push(`${Object.keys(verdict)} ${index + 1}`);
      }
    }
    return verdicts;
  }

  test("reports a repeated call or call cycle whose results differ only in timings", () => {
    expect(collectVerdicts((n) => [["npm test", `1 failing (${n}ms)`]])).toEqual(["warning 5", "cause 10"]);
    expect(collectVerdicts(() => Array(12).fill(["ls", ""]))).toEqual(["warning 5", "cause 10"]);
    expect(collectVerdicts((n) => [[`cat ${n % 3}`, ""]])).toEqual(["warning 15", "cause 30"]);
  });

  test("ignores a call whose result changes, and the same check after each new edit", () => {
    expect(collectVerdicts((n) => [["git bisect good", `${40 - n} revisions left`]])).toEqual([]);
    expect(collectVerdicts((n) => [n % 2 ? ["npm test", "failing"] : [`edit ${n}`, "ok"]])).toEqual([]);
  });
});

describe("assembleTurnAnswer", () => {
  const report = "- a finding that is worth having\n".repeat(10).trim();

  test.each(["Done.", "Done", "Fertig, siehe oben.", "That completes the audit."])(
    "keeps the report before %s",
    (lastText) => {
      expect(assembleTurnAnswer(["Let me look.", report, ""], lastText)).toEqual({ text: `${report}\n\n${lastText}` });
    },
  );

  test("keeps a short or much earlier report that the final message refers to", () => {
    expect(assembleTurnAnswer(["a.js:7 rounds twice.", "", "", ""], "See above.").text).toBe(
      "a.js:7 rounds twice.\n\nSee above.",
    );
  });

  test.each(["PASS", '{"ok": true}', "a.js\nb.js", "```json\n[]\n```"])("separates %j from the report", (text) => {
    expect(assembleTurnAnswer([report], text)).toEqual({ text, report });
  });

  test("returns a long final message alone", () => {
    expect(assembleTurnAnswer([report], report)).toEqual({ text: report });
  });

  test("a task's result has the report and the bare value", async () => {
    const { clock, startTask } = createEngine(() => ({ ok: true, text: "PASS", report }));
    const { task } = startTask();
    await clock.advance(0);
    expect(task.outcome.text).toBe(`${report}\n\nPASS`);
  });

  test("omits the model's statements of intent", () => {
    expect(assembleTurnAnswer(["I will read the file first."], "It is fine.")).toEqual({ text: "It is fine." });
  });
});
