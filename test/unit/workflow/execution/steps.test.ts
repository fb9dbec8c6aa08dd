import { describe, expect, test } from "bun:test";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import * as fc from "fast-check";
import { waitUntil } from "../../../support/driver";
import { hangForever } from "../../../support/fake-host";
import { readJournal } from "../../../support/journal";
import { ALLOW_ALL, useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const providerFailure = { ok: false, reason: "provider", cause: "Bad key.", text: "" } as const;
const failOnMarker = (turn) => (turn.text.includes("FAIL") ? providerFailure : `did ${turn.text.split("\n")[0]}`);
const readAttachments = (turn) => turn.files.map(({ url }) => readFileSync(fileURLToPath(url), "utf8"));

describe("order and outputs", () => {
  test("an output is attached to the steps that use it, and the result lists states, cost and files", async () => {
    const agents = [
      { id: "first-look", prompt: "Look at {{topic}}", output: "look.md" },
      { id: "sum", prompt: "Sum up {{first-look.output}}" },
    ];
    const project = await createProject({
      workflows: { w: { settings: { output_dir: "out/{{timestamp}}" }, agents } },
    });
    project.host.script = (turn) => {
      turn.onProgress({ type: "usage", usage: { input: 10, output: 5, cost: 0.25 } });
      return turn.text.startsWith("Look") ? "bees dance" : "the end";
    };
    const run = await project.run({ name: "w", variables: { topic: "{{sum.output}}" } });
    const file = join(project.directory, "out", run.job.run.timestamp, "look.md");
    expect(run.state).toBe("completed");
    expect(project.prompts()[0]).toStartWith("Look at {{sum.output}}");
    expect(project.prompts()[0]).toContain(file);
    expect(project.prompts()[1]).toBe(`Sum up @${file}`);
    expect(readAttachments(project.host.turns[1])).toEqual(["bees dance"]);
    expect(run.text).toMatch(/- first-look: completed \(mock\/m1; .*\$0\.25; out\/[\d-]+\/look\.md\)/);
    expect(run.text).toEndWith("Output:\nthe end");
    await waitUntil(() => project.host.notifications.length === 1);
  });

  test("a file that the step wrote is its output, and two runs never share an output directory", async () => {
    const agents = [{ id: "a", prompt: "Write {{a.output}}", output: "a.md" }];
    const workflows = {
      stamped: { settings: { output_dir: "out/{{timestamp}}" }, agents },
      fixed: { settings: { output_dir: "fixed" }, agents },
    };
    let count = 0;
    const script = (turn) => {
      writeFileSync(/^Write (.*)/.exec(turn.text)[1], `report ${++count}`);
      return "Saved it.";
    };
    const project = await createProject({ workflows, script });
    const runs = await Promise.all(["stamped", "stamped", "fixed", "fixed"].map((name) => project.run({ name })));
    expect(new Set(runs.map((run) => run.result("a").file)).size).toBe(4);
    for (const run of runs) expect(readFileSync(run.result("a").file, "utf8")).toBe(run.result("a").text);
    expect(runs.map((run) => run.result("a").text).sort()).toEqual([1, 2, 3, 4].map((n) => `report ${n}`));
  });

  test("a skipped step or tolerated failure blocks nothing, and its output renders as a note", async () => {
    const project = await createProject({ script: failOnMarker });
    const run = await project.run({
      steps: [
        { id: "off", prompt: "never", condition: "1 > 2" },
        { id: "weak", prompt: "FAIL", settings: { continue_on_error: true } },
        { id: "last", prompt: "{{off.output}} {{weak.output}}" },
      ],
    });
    expect(run.states).toEqual({ off: "skipped", weak: "failed", last: "completed" });
    expect(run.state).toBe("completed");
    expect(project.prompts().at(-1)).toMatch(/"off" was skipped.*"weak" failed.*Bad key/);
    expect([run.text, run.views[0].reason]).toEqual([
      expect.stringContaining("- Skipped: off"),
      "Its condition is false: 1 > 2",
    ]);
  });

  test.each([
    [true, "blocked"],
    [false, "completed"],
  ])("with stop_on_error %p, another branch is %s, and a handler runs", async (stop_on_error, expectedState) => {
    const agents = [
      { id: "bad", prompt: "FAIL" },
      { id: "other", prompt: "other" },
      { id: "after", prompt: "after", depends_on: ["bad"] },
      { id: "handler", prompt: "why: {{bad.error}}", condition: "!bad.success" },
    ];
    const settings = { parallel: true, max_concurrent: 1, stop_on_error };
    const project = await createProject({ workflows: { w: { settings, agents } }, script: failOnMarker });
    const run = await project.run({ name: "w" });
    expect(run.states).toEqual({ bad: "failed", other: expectedState, after: "blocked", handler: "completed" });
    expect([run.state, run.cause]).toEqual(["failed", 'Step "bad" failed: mock/m1: Bad key.']);
  });

  test("on any graph, steps run once, after their dependencies, and within max_concurrent", async () => {
    const project = await createProject();
    const stepArbitrary = fc.record({
      picks: fc.array(fc.nat(), { maxLength: 2 }),
      fails: fc.nat(5),
      ticks: fc.nat(3),
    });
    const graphs = fc.array(stepArbitrary, { minLength: 1, maxLength: 9 });
    const property = fc.property(graphs, fc.integer({ min: 1, max: 3 }), async (graph, maxConcurrent) => {
      const needs = graph.map(({ picks }, index) => (index === 0 ? [] : picks.map((pick) => pick % index)));
      const agents = needs.map((stepNeeds, stepIndex) => ({
        id: `s${stepIndex}`,
        prompt: `${stepIndex}`,
        depends_on: stepNeeds.map((n) => `s${n}`),
      }));
      project.define("w", {
        settings: { parallel: true, stop_on_error: false, max_concurrent: maxConcurrent },
        agents,
      });
      const [completedSteps, violations] = [[], []];
      let [activeCount, isRepaired] = [0, false];
      project.host.script = async ({ text }) => {
        const stepIndex = Number(text);
        if (
          ++activeCount > maxConcurrent ||
          completedSteps.includes(stepIndex) ||
          !needs[stepIndex].every((n) => completedSteps.includes(n))
        )
          violations.push(stepIndex);
        for (let tick = 0; tick < graph[stepIndex].ticks; tick++) await Bun.sleep(0);
        activeCount--;
        return graph[stepIndex].fails === 0 && !isRepaired ? providerFailure : String(completedSteps.push(stepIndex));
      };
      project.app.manager.resetMessageUsage(project.caller.session);
      const first = await project.run({ name: "w" });
      const expectedCompletedSteps = [];
      for (const [stepIndex, stepNeeds] of needs.entries())
        if (graph[stepIndex].fails > 0 && stepNeeds.every((n) => expectedCompletedSteps.includes(n)))
          expectedCompletedSteps.push(stepIndex);
      expect(completedSteps.toSorted()).toEqual(expectedCompletedSteps);
      expect(first.state).toBe(expectedCompletedSteps.length === graph.length ? "completed" : "failed");
      isRepaired = true;
      if (first.state === "failed") expect((await project.run({ resume: first.id })).state).toBe("completed");
      expect([completedSteps.length, violations]).toEqual([graph.length, []]);
    });
    await fc.assert(property, { seed: 3, numRuns: 40 });
  });

  test("wait_for_file waits for a file, and only for as long as its producer runs", async () => {
    const agents = [
      { id: "maker", prompt: "never", condition: "false", output: "made.md" },
      { id: "a", prompt: "a", settings: { wait_for_file: "out/made.md" } },
      { id: "b", prompt: "b", settings: { wait_for_file: "ready.txt" } },
      { id: "c", prompt: "c", settings: { wait_for_file: "absent.txt", timeout: 0.05 } },
    ];
    const project = await createProject({ workflows: { w: { settings: { output_dir: "out" }, agents } } });
    const liveRun = await project.start({ name: "w" });
    await waitUntil(() => [...liveRun.state.tasks.values()].some(({ agent }) => agent === "wait"));
    expect(project.prompts()).toEqual(["a"]);
    project.write("ready.txt", "");
    expect((await liveRun.done).outcome.cause).toContain("absent.txt did not appear");
    expect(project.prompts()).toEqual(["a", "b"]);
  });
});

describe("retries and limits", () => {
  test("a timeout is retried in the same session, and then a fallback agent takes over", async () => {
    const project = await createProject({
      script: (turn) => (turn.spec.agent === "oracle" ? "rescued" : hangForever()),
    });
    const settings = { timeout: 0.05, retry_count: 1 };
    const run = await project.run({ steps: [{ id: "a", prompt: "go", fallback: ["oracle"], settings }] });
    const [first, second, third] = project.host.turns;
    expect(second.session).toBe(first.session);
    expect(second.text).toContain("Timed out");
    expect([third.session === first.session, third.text]).toEqual([false, "go"]);
    expect(run.result("a").text).toBe("rescued");
  });

  test("the run's timeout fails it, and a resume continues in the step's session", async () => {
    const project = await createProject({ script: hangForever });
    project.define("w", { settings: { timeout: 0.3 }, agents: [{ prompt: "slow" }] });
    const liveRun = await project.start({ name: "w" });
    expect((await liveRun.done).outcome).toMatchObject({
      state: "failed",
      cause: "The workflow timed out after 0.3 s.",
    });
    project.define("w", { agents: [{ prompt: "slow" }] });
    project.host.script = () => "at last";
    expect((await project.run({ resume: liveRun.id })).state).toBe("completed");
    expect(new Set(project.host.turns.map(({ session }) => session)).size).toBe(1);
  });

  test("a budget applies across resumes, until it is raised", async () => {
    const agents = [{ id: "each", for_each: [1, 2, 3, 4], prompt: "{{item}}", settings: { continue_on_error: true } }];
    const project = await createProject({
      workflows: { w: { settings: { max_concurrent: 1, budget: { cost: 2 } }, agents } },
    });
    project.host.script = (turn) => turn.onProgress({ type: "usage", usage: { input: 1, output: 1, cost: 1 } }) ?? "ok";
    const first = await project.run({ name: "w" });
    expect([first.state, first.cause]).toEqual(["failed", "Over the workflow's budget: $2.00 of $2 is spent."]);
    expect((await project.run({ resume: first.id })).state).toBe("failed");
    expect(project.prompts()).toEqual(["1", "2"]);
    project.define("w", { settings: { max_concurrent: 1, budget: { cost: 9 } }, agents });
    expect((await project.run({ resume: first.id })).state).toBe("completed");
    expect(project.prompts()).toEqual(["1", "2", "3", "4"]);
  });

  test("inline items count against limits.tasks, and a saved workflow counts once", async () => {
    const steps = [{ id: "each", for_each: [1, 2, 3, 4, 5], prompt: "{{item}}" }];
    const files = { ".opencode/oh-my-opencode-lite.json": '{"limits": {"tasks": 4}}' };
    const project = await createProject({ workflows: { w: { steps } }, files });
    expect((await project.run({ name: "w" })).state).toBe("completed");
    const inlineRun = await project.run({ steps });
    expect([inlineRun.state, inlineRun.cause]).toEqual(["failed", expect.stringContaining("limits.tasks")]);
    expect(project.prompts()).toHaveLength(5 + 3);
  });

  test("a cancel stops every step and runs no hook, and no more items are queued than can run", async () => {
    const project = await createProject({ script: hangForever });
    const on_failure = [{ type: "execute", data: { command: "touch hooked" } }];
    const liveRun = await project.start({
      steps: [{ for_each: [...Array(50).keys()], prompt: "{{item}}", on_failure }],
    });
    await waitUntil(() => project.host.turns.length === 8);
    await project.app.manager.submitRequest({ type: "cancel", id: liveRun.id });
    expect((await liveRun.done).outcome.state).toBe("cancelled");
    expect([liveRun.state.tasks.size, existsSync(join(project.directory, "hooked"))]).toEqual([8, false]);
  });
});

describe("structured answers and loops", () => {
  const output_schema = { type: "object", properties: { verdict: { enum: ["ship", "hold"] } }, required: ["verdict"] };
  const gatedSteps = [
    { id: "gate", prompt: "Judge", output_schema },
    { id: "ship", prompt: "Ship", condition: "gate.data.verdict == 'ship'" },
  ];

  test("JSON is extracted from prose, or repaired in the same session", async () => {
    const answers = ['{"verdict": "maybe"}', 'Sure!\n```json\n{"verdict": "ship"}\n```', "shipped"];
    const project = await createProject({ script: () => answers.shift() });
    const run = await project.run({ steps: gatedSteps });
    expect(run.states).toEqual({ gate: "completed", ship: "completed" });
    expect(project.host.turns[1].session).toBe(project.host.turns[0].session);
    expect(project.prompts()[1]).toContain("verdict");
  });

  test("with no JSON at all the run fails, and a condition on it is an error, not false", async () => {
    const project = await createProject({ script: () => "Looks fine to me." });
    const run = await project.run({ steps: gatedSteps });
    expect(run.states).toEqual({ gate: "failed", ship: "failed" });
    expect(run.cause).toMatch(/Step "gate" failed: After 3 attempt.*\nStep "ship" failed: Cannot evaluate/);
  });

  test("a verify failure is sent to the same session", async () => {
    const project = await createProject();
    project.host.script = (turn) =>
      turn.text.includes("not yet") ? (project.write("it's done", "") ?? "fixed") : "claimed";
    const verify = "test -f {{item}} || { echo not yet; exit 1; }";
    const run = await project.run({ steps: [{ id: "a", for_each: ["it's done"], prompt: "Make it", verify }] });
    expect(run.result("a").data).toEqual(["fixed"]);
    expect(new Set(project.host.turns.map(({ session }) => session)).size).toBe(1);
  });

  test("for_each accepts data, lines and duplicates, and its result is a list", async () => {
    const project = await createProject({ script: failOnMarker });
    const run = await project.run({
      steps: [
        { id: "ls", run: "printf 'a, b\\nc\\nc\\n'" },
        { id: "each", for_each: "ls.output", prompt: "{{index}}:{{item}}" },
        { id: "none", for_each: [], prompt: "never" },
        { id: "all", run: "printf '[%s]' {{each.data}}" },
      ],
    });
    expect(run.result("all").text).toBe("[did 0:a, b][did 1:c][did 2:c]");
  });

  test("a review-and-fix workflow repeats until its data satisfies `until`", async () => {
    const round = {
      agents: [
        { id: "review", prompt: "Review {{target}} {{pass}}", output_schema },
        { id: "fix", prompt: "Fix", condition: "review.data.verdict == 'hold'" },
      ],
    };
    const script = ({ text }) =>
      text === "Fix" ? "fixed" : `{"verdict": "${text.includes("x 3") ? "ship" : "hold"}"}`;
    const project = await createProject({ workflows: { round }, script });
    const repeat = { until: "loop.data.verdict == 'ship'", max: 2 };
    const steps = [{ id: "loop", workflow: "round", variables: { pass: "{{round}}" }, repeat }];
    const run = await project.run({ steps, variables: { target: "x" } });
    expect(run.cause).toContain("was still false after 2 round(s)");
    const resumedRun = await project.run({ resume: run.id });
    expect([resumedRun.state, resumedRun.states["loop#3/fix"]]).toEqual(["completed", "skipped"]);
    expect(
      project
        .prompts()
        .map((text) => text.split("\n")[0])
        .join(),
    ).toBe("Review x 1,Fix,Review x 2,Fix,Review x 3");
  });

  test("a command repeats until it succeeds", async () => {
    const project = await createProject();
    const run = await project.run({
      steps: [{ id: "t", run: "test {{round}} = 3", repeat: { until: "t.success", max: 5 } }],
    });
    expect(run.states).toEqual({ t: "completed", "t#1": "failed", "t#2": "failed", "t#3": "completed" });
  });
});

describe("commands", () => {
  test("values are passed byte for byte", async () => {
    const text = `it's \`touch no\` $HOME "{{b}}"\n${"x".repeat(50_000)}`;
    const project = await createProject();
    const steps = [{ run: "printf %s {{text}} > got; printf '<%s>' {{list}} > list" }];
    await project.run({ steps, variables: { text, list: ["a b", "$(c)"] } });
    expect([project.read("got"), project.read("list")]).toEqual([text, "<a b><$(c)>"]);
  });

  test("a failed command's output and exit code go to the next step", async () => {
    const project = await createProject();
    await project.run({
      steps: [
        { id: "t", run: "echo 2 failing >&2; exit 3", settings: { continue_on_error: true } },
        { prompt: "Fix: {{t.output}}", condition: "t.exit_code == 3" },
      ],
    });
    expect(project.prompts()).toEqual(["Fix: 2 failing"]);
  });

  test("hooks log, notify, execute and abort, and a failed hook does not fail the step", async () => {
    const project = await createProject();
    const on_success = [
      { type: "execute", data: { command: "exit 7" } },
      { type: "execute", data: { command: "printf %s {{a.output}} > hooked" } },
      { type: "notify", message: "a is {{a.state}}" },
    ];
    const on_failure = [{ type: "abort", message: "No point." }];
    const run = await project.run({
      steps: [
        { id: "a", run: "echo hi", on_success },
        { id: "b", run: "false", on_failure, settings: { continue_on_error: true } },
        { id: "c", run: "true" },
      ],
    });
    expect([project.read("hooked"), project.host.warnings]).toEqual(["hi", ["a is completed"]]);
    expect(run.text).toContain("An on_success hook failed: The command exited with code 7.");
    expect([run.cause, run.states]).toEqual(["Aborted: No point.", { a: "completed", b: "failed", c: "pending" }]);
  });

  test("a caller without edit permission cannot run commands or hooks, or write project files", async () => {
    const agentRules = [ALLOW_ALL, { action: "edit", resource: "*", effect: "deny" }];
    const on_success = [{ type: "execute", data: { command: "touch made" } }];
    const agents = [
      { prompt: "Think", output: "plan.md", on_success },
      { run: "touch made", condition: "true" },
    ];
    const workflows = { w: { settings: { output_dir: "out" }, agents } };
    const project = await createProject({ workflows, caller: { agent: "plan", agentRules } });
    await expect(project.start({ steps: [{ run: "touch made" }] })).rejects.toThrow("plan may not edit files");
    expect((await project.run({ name: "w" })).cause).toContain("plan may not edit files");
    expect(readdirSync(project.directory)).toEqual([".opencode"]);
  });

  test("env values reach the steps, also after a resume, and credentials stay out of the journal", async () => {
    const env = { PLACE: "hidden-place", OTHER: "line one\nline two", SERVICE_TOKEN: "tok-12345678" };
    const agents = [
      { id: "a", run: "echo {{env.PLACE}} ⟦env.OTHER⟧; env | grep SERVICE_" },
      { id: "b", run: 'test -f go || { echo "$OTHER"; exit 1; }' },
      { id: "c", for_each: "a.output", prompt: "{{env.PLACE}} {{item}}" },
    ];
    const project = await createProject({ workflows: { w: { agents } }, env, script: () => "fine" });
    const { id } = await project.run({ name: "w" });
    project.write("go", "");
    await project.run({ resume: id });
    // The items run concurrently, so the order of their prompts varies.
    expect(project.prompts().sort()).toEqual([
      "hidden-place SERVICE_TOKEN=tok-12345678",
      "hidden-place hidden-place ⟦env.OTHER⟧",
    ]);
    const journal = readJournal(project.app.store, id);
    expect(journal).not.toMatch(/tok-1234/);
    await expect(project.start({ steps: [{ prompt: "{{env.PLACE}}" }] })).rejects.toThrow("Inline steps cannot read");
  });
});

test("wait_for_file neither hangs nor proceeds if its producer needs approval in an unattended run", async () => {
  const project = await createProject({ caller: { attended: false } });
  const reader = { id: "reader", prompt: "read", settings: { wait_for_file: "made.md", timeout: 2 } };
  const producer = { id: "producer", prompt: "make", output: "made.md" };
  for (const otherSteps of [
    [{ ...producer, approve: "Go?" }],
    [
      { id: "gate", approve: "Go?" },
      { ...producer, depends_on: ["gate"] },
    ],
  ]) {
    project.define("w", { settings: { parallel: true }, agents: [reader, ...otherSteps] });
    const run = await project.run({ name: "w" });
    expect([run.state, project.prompts()]).toEqual(["interrupted", []]);
    expect(run.cause).toContain("approval");
  }
});

test("an inner workflow's budget stops its queued steps and its repairs", async () => {
  const inner = {
    settings: { budget: { tokens: 10 } },
    agents: [{ id: "a", prompt: "a", output_schema: { type: "object" }, max_attempts: 5 }],
  };
  const project = await createProject({ workflows: { inner } });
  project.host.script = ({ onProgress }) => {
    onProgress({ type: "usage", usage: { input: 10, output: 5, cost: 0 } });
    return "no JSON";
  };
  const run = await project.run({ steps: [{ workflow: "inner" }] });
  expect([run.state, project.host.turns.length]).toEqual(["failed", 1]);
  expect(run.cause).toContain("budget");
});

test("a repeat that is interrupted in its additional rounds continues them on resume", async () => {
  const project = await createProject();
  const steps = [{ id: "loop", prompt: "round {{round}}", repeat: { until: "round == 4", max: 2 } }];
  const { id, state } = await project.run({ steps });
  expect(state).toBe("failed");
  const roundStarted = Promise.withResolvers<void>();
  project.host.script = () => new Promise(() => roundStarted.resolve());
  await project.start({ resume: id });
  await roundStarted.promise;
  await project.restart();
  project.host.script = () => "ok";
  expect((await project.run({ resume: id })).state).toBe("completed");
});
