import { describe, expect, test } from "bun:test";
import { existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createUserToolOperations } from "../../../src/actions/user-tools/operations";
import { getPendingApprovalSteps } from "../../../src/engine/run-view";
import { CONFIRM_ACTION } from "../../../src/hosts/plugin";
import { requireLibraryEntry } from "../../../src/library/library";
import { describeDryRun } from "../../../src/operations/dry-run";
import { insertEvent } from "../../../src/store/events";
import { releaseUnusedWorktrees } from "../../../src/tasks/unused-worktrees";
import { workflowRunTool } from "../../../src/tools/workflow";
import { MissingVariablesError } from "../../../src/workflow/launch/prepare";
import { validateWorkflow } from "../../../src/workflow/launch/validate";
import { buildStepGraph } from "../../../src/workflow/planning/graph";
import { planWorkflow } from "../../../src/workflow/planning/plan";
import { waitUntil } from "../../support/driver";
import { hangForever } from "../../support/fake-host";
import { execGit } from "../../support/repository";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const providerFailure = { ok: false, reason: "provider", cause: "Bad key.", text: "" } as const;
const waitForWaitingTask = (liveRun) =>
  waitUntil(() => [...liveRun.state.tasks.values()].find((task) => !task.outcome && task.activity.state === "waiting"));
const createExecuteHooks = (command) => [{ type: "execute", data: { command } }];

describe("validation", () => {
  test("warns of an undeclared variable whose name is close to a declared one", async () => {
    const workflow = { variables: [{ name: "topic", default: "x" }], agents: [{ run: "echo {{topicc}} {{other}}" }] };
    const project = await createProject({ workflows: { w: workflow } });
    const { library } = project.app.initialSettings;
    const { diagnostics } = planWorkflow(requireLibraryEntry(library, "workflow", "w").value, library);
    expect(diagnostics).toMatchObject([{ severity: "warning", fix: 'Did you mean "topic"?' }]);
  });

  test("reports all problems at once, each with its source position, before any model call", async () => {
    const text = [
      "variables: [{name: level, enum: [low, high]}]",
      "agents:",
      "  - id: one",
      "    depends_on: [two]",
      "    prompt: '{{env.NOT_SET}} {{level}} {{topic}}'",
      "  - id: two",
      "    subagent: orakle",
      "    prompt: '{{onee.output}} {{one.outptu}}'",
      "  - prompt: '@nothing'",
      "  - model: mock/m9",
      "    prompt: x",
      "    output: ../escape.md",
      "    condition: a &&",
      "  - workflow: w",
    ].join("\n");
    const project = await createProject({ workflows: { w: text } });
    const { message } = await project
      .start({ name: "w", variables: { level: "mid", topik: 1 } })
      .catch((error) => error);
    for (const fragment of [
      "w.yaml:4:5: error: Steps wait for each other: one → two → one",
      "w.yaml:5:5: error: The environment variable NOT_SET is not set",
      'w.yaml:7:5: error: There is no enabled subagent "orakle". Did you mean "oracle"?',
      'w.yaml:8:5: error: There is no step "onee". Did you mean "one"?',
      'w.yaml:8:5: error: A step\'s result has no field "outptu"',
      'w.yaml:9:5: error: There is no prompt named "nothing"',
      'w.yaml:10:5: error: There is no model "mock/m9"',
      'w.yaml:12:5: error: The output "../escape.md" is outside',
      "w.yaml:13:5: error: Cannot evaluate",
      "w.yaml:14:5: error: A workflow calls itself: w → w",
      'There is no variable "topik". Did you mean "topic"?',
      "topic is required",
      'level cannot be "mid"',
    ])
      expect(message).toContain(fragment);
    expect([project.host.turns, project.app.store.listJobIds()]).toEqual([[], []]);
  });

  test("infers variables through prompts and inner workflows, and lists the missing ones", async () => {
    const files = {
      ".opencode/opun/promptgarden/teach.md": 'Teach {{code}} to {{who}} in {{tone | default: "plain"}}',
    };
    const inner = { variables: [{ name: "depth", type: "number", required: true }], agents: [{ prompt: "{{depth}}" }] };
    const w = { agents: [{ prompt: "@teach", variables: { code: "<{{constructor}}>" } }, { workflow: "inner" }] };
    const project = await createProject({ workflows: { inner, w }, files });
    const error = await project.start({ name: "w" }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(MissingVariablesError);
    expect(error.variables.map(({ name }) => name)).toEqual(["who", "constructor", "depth"]);
    await project.run({
      name: "w",
      variables: { WHO: "me", constructor: "x", depth: "2" },
      offered: { args: "unused" },
    });
    expect(project.prompts()).toEqual(["Teach <x> to me in plain", "2"]);
  });

  test("needs no host, warns about keys that have no effect, and builds the step graph", async () => {
    const agents = [
      { name: "A", run: "true", model: "m1" },
      { id: "b", prompt: "x" },
      { id: "c", prompt: "y", parallel: true },
    ];
    const project = await createProject({ workflows: { w: { agents } } });
    const { library } = project.app.initialSettings;
    const workflow = requireLibraryEntry(library, "workflow", "w").value;
    expect(validateWorkflow(workflow, library)).toMatchObject([
      { severity: "warning", cause: expect.stringContaining("model") },
    ]);
    expect(buildStepGraph(planWorkflow(workflow, library)).map(({ id, needs, depth }) => [id, needs, depth])).toEqual([
      ["A", [], 0],
      ["b", ["A"], 1],
      ["c", ["A"], 1],
    ]);
  });

  test("a dry run shows order, models and prompts, and has no side effects", async () => {
    const agents = [
      { id: "find", subagent: "explore", model: "m2", prompt: "Find {{what}} in {{env.PLACE}}", output_schema: {} },
      { id: "fix", for_each: "find.data.files", prompt: "Fix {{item}} by {{find.data.plan}}", verify: "lint {{item}}" },
      { id: "off", run: "touch made", condition: "what == 'other'" },
    ];
    const project = await createProject({
      workflows: { w: { settings: { output_dir: "out" }, agents } },
      env: { PLACE: "secret" },
    });
    const text = await describeDryRun(project.app, project.caller, { name: "w", variables: { what: "bugs" } });
    for (const fragment of ["1. find\n", "explore on mock/m2", "Find bugs in {{env.PLACE}}", "2. fix (after find)"])
      expect(text).toContain(fragment);
    for (const fragment of ["Fix <item> by <find.data.plan>", "verify: lint '<item>'", "skipped, since"])
      expect(text).toContain(fragment);
    expect([project.host.turns, project.app.store.listJobIds(), readdirSync(project.directory)]).toEqual([
      [],
      [],
      [".opencode"],
    ]);
  });
});

describe("resume", () => {
  test("of 100 items only the failed and unfinished ones rerun, as the dry run reports", async () => {
    const items = Array.from({ length: 100 }, (_, index) => `item-${index}`);
    const project = await createProject({
      workflows: { w: { agents: [{ id: "map", for_each: items, prompt: "{{item}}" }] } },
    });
    project.host.script = async ({ text }) => {
      await Bun.sleep((Number(text.slice(5)) * 7) % 5);
      return text === "item-4" ? providerFailure : /-(50|77)$/.test(text) ? hangForever() : "ok";
    };
    const { id, state } = await project.start({ name: "w" });
    await waitUntil(() => [...state.tasks.values()].filter((task) => task.outcome).length === 98);
    await project.restart();
    const interruptedTurn = project.host.turns.find(({ text }) => text === "item-50");
    project.host.turns.length = 0;
    project.host.script = () => "ok";
    project.caller.session = "ses_other";
    project.define("w", { agents: [{ id: "map", for_each: items.toReversed(), prompt: "{{item}}" }] });
    expect(await describeDryRun(project.app, project.caller, { resume: id })).toContain(
      "3 of its 100 parts failed or are unfinished (item-4,",
    );
    const run = await project.run({ resume: id });
    expect(
      project
        .prompts()
        .map((text) => text.split("\n").at(-1))
        .sort(),
    ).toEqual(["item-4", "item-50", "item-77"]);
    expect(project.host.turns.find(({ text }) => text.endsWith("item-50")).session).toBe(interruptedTurn.session);
    expect(run.text).toContain("map: completed (100 completed;");
    expect(run.text.split("Output:")[0].length).toBeLessThan(400);
    await expect(project.start({ resume: id })).rejects.toThrow("has completed");
  });

  test("completes from any journal prefix, and repeats no recorded step or hook", async () => {
    const steps = [
      { id: "a", prompt: "a", on_success: createExecuteHooks("echo hook >> trail") },
      { id: "b", for_each: [1, 2], prompt: "b{{item}} {{a.state}}" },
      { id: "c", workflow: "inner", repeat: { until: "round == 2", max: 2 } },
    ];
    const project = await createProject({ workflows: { inner: { agents: [{ id: "d", prompt: "d" }] } } });
    const { id } = await project.run({ steps });
    const { database } = project.app.store;
    const records = project.app.store.readEvents(id);
    const endIndex = records.findIndex(({ event }) => event.type === "job.ended");
    await project.restart();
    for (let keptEventCount = 2; keptEventCount <= endIndex; keptEventCount++) {
      await database.write(() => {
        database.run("DELETE FROM events WHERE job = ?", id);
        database.run("UPDATE jobs SET summary = NULL WHERE id = ?", id);
        for (const { event, at } of records.slice(0, keptEventCount)) insertEvent(database, id, event, at);
      });
      const { views, job } = project.view(id);
      const finishedCount = views.filter(({ step, state }) => step.attempts.length > 0 && state === "completed").length;
      project.write("trail", "hook\n".repeat(job.run.steps.get("a")?.completedHookCount ?? 0));
      project.host.turns.length = 0;
      project.app.manager.resetMessageUsage(project.caller.session);
      expect((await project.run({ resume: id })).state).toBe("completed");
      expect([finishedCount + project.host.turns.length, project.read("trail")]).toEqual([5, "hook\n"]);
    }
  });

  test("reruns a failed step, an edited finished step, and a step whose inputs changed", async () => {
    const createSteps = (firstPrompt, command) => [
      { id: "a", prompt: firstPrompt },
      { id: "b", prompt: "on {{topic}}" },
      { id: "c", run: command },
    ];
    const project = await createProject({ workflows: { w: { agents: createSteps("one", "false") } } });
    const { id } = await project.run({ name: "w", variables: { topic: "x" } });
    project.define("w", { agents: createSteps("two", "true") });
    const { text } = await workflowRunTool.run(
      project.app,
      { resume: id, variables: { topic: "y" }, sync: true },
      project.caller,
    );
    expect(text).toContain("- a: was edited\n- b: runs again, since topic changed\n- c: was edited");
    expect(text).toContain('state="completed"');
    expect(project.prompts()).toEqual(["one", "on x", "two", "on y"]);
  });

  test("keeps a tolerated failure, and retries it only when the completed run is resumed", async () => {
    const steps = [
      { id: "test", run: "test -f mended", settings: { continue_on_error: true } },
      { id: "fix", prompt: "It is {{test.state}}" },
      { id: "end", run: "test -f mended" },
    ];
    const project = await createProject();
    const { id } = await project.run({ steps });
    project.write("mended", "");
    expect((await project.run({ resume: id })).states).toEqual({ test: "failed", fix: "completed", end: "completed" });
    await project.run({ resume: id });
    expect(project.prompts()).toEqual(["It is failed", "It is completed"]);
  });

  test("reports the failed items and causes of a kept failure", async () => {
    const steps = [
      { id: "each", for_each: [0, 3], run: "exit {{item}}", settings: { continue_on_error: true } },
      { id: "end", run: "test -f mended" },
    ];
    const project = await createProject();
    const { id } = await project.run({ steps });
    project.write("mended", "");
    const { text } = await project.run({ resume: id });
    expect(text).toMatch(/^Step "each", item "3" failed: .*exited with code 3.*each: failed \(1 completed, 1 failed/s);
  });
});

describe("user interaction", () => {
  const steps = [{ id: "ship", approve: "Ship {{what}}?", run: "touch shipped" }];
  const request = { steps, variables: { what: "v2" } };

  test.each([true, false])("an approval uses the host's prompt, where the user answers %p", async (allow) => {
    const questions = [];
    const project = await createProject({ caller: { ask: async (question) => questions.push(question) && allow } });
    const run = await project.run(request);
    expect(questions).toMatchObject([{ action: CONFIRM_ACTION, detail: "Ship v2?" }]);
    expect([run.state, existsSync(join(project.directory, "shipped"))]).toEqual([
      allow ? "completed" : "failed",
      allow,
    ]);
  });

  test("another process can answer, and the wait counts toward no timeout", async () => {
    const agents = [{ id: "ok", approve: "Go?", settings: { timeout: 0.01 } }];
    const project = await createProject({
      workflows: { w: { settings: { timeout: 0.4 }, agents } },
      caller: { ask: hangForever },
    });
    const liveRun = await project.start({ name: "w" });
    const { id } = await waitForWaitingTask(liveRun);
    await Bun.sleep(500);
    await project.app.store.sendRequest({ type: "answer", id, allow: true, text: "Go ahead." });
    expect((await liveRun.done).outcome.state).toBe("completed");
    expect(project.view(liveRun.id).result("ok").text).toBe("Go ahead.");
  });

  test("an unattended run is interrupted, and an answer applies only to the question that was asked", async () => {
    const project = await createProject({ caller: { attended: false, ask: async () => true } });
    const { id, state, cause, job } = await project.run(request);
    expect([state, cause]).toEqual(["interrupted", 'Step "ship": It needs a person\'s approval: Ship v2?']);
    expect(getPendingApprovalSteps(job).map(({ key }) => key)).toEqual(["ship"]);
    await expect(
      workflowRunTool.run(project.app, { resume: id, answer: { allow: true } }, project.caller),
    ).rejects.toThrow("answer");
    const answer = { allow: true };
    expect((await project.run({ resume: id, answer, variables: { what: "v3" } })).state).toBe("interrupted");
    expect(existsSync(join(project.directory, "shipped"))).toBe(false);
    await project.restart();
    expect((await project.run({ resume: id, answer })).state).toBe("completed");
  });

  test("an interactive step takes further turns until the user accepts the result", async () => {
    const interactiveSteps = [{ id: "a", prompt: "Draft", settings: { interactive: true } }];
    const project = await createProject({ script: ({ text }) => `re: ${text.split("\n")[0]}` });
    const liveRun = await project.start({ steps: interactiveSteps });
    const task = await waitForWaitingTask(liveRun);
    expect(task.activity).toMatchObject({ on: "conversation", detail: "re: Draft" });
    await project.app.manager.submitRequest({ type: "answer", id: task.id, allow: true, text: "Shorter" });
    await waitUntil(() => task.activity.detail === "re: Shorter");
    await project.app.manager.submitRequest({ type: "answer", id: task.id, allow: true });
    expect((await liveRun.done).outcome.text).toEndWith("re: Shorter");
    project.caller.attended = false;
    expect((await project.run({ steps: interactiveSteps })).text).toContain("Nobody is here to talk with");
  });

  test("a command with an ask rule waits for the user, and is rejected in an unattended run", async () => {
    const rules = [ALLOW_ALL, { action: "bash", resource: "touch *", effect: "ask" }];
    const project = await createProject({
      caller: { agentRules: [...rules, { action: "bash", resource: "rm *", effect: "deny" }] },
    });
    await expect(project.start({ steps: [{ prompt: "x" }, { id: "b", run: "rm a" }] })).rejects.toThrow(
      'Step "b": The bash',
    );
    const liveRun = await project.start({ steps: [{ run: "touch a" }] });
    await project.app.manager.submitRequest({
      type: "answer",
      id: (await waitForWaitingTask(liveRun)).id,
      allow: true,
    });
    await liveRun.done;
    project.caller.attended = false;
    expect((await project.run({ steps: [{ run: "touch b" }] })).cause).toContain("nobody can be asked");
    expect(readdirSync(project.directory).sort()).toEqual([".opencode", "a"]);
  });
});

describe("isolate", () => {
  async function createRepositoryProject(options) {
    const project = await createProject({
      ...options,
      files: { "a.txt": "a\n", "b.txt": "b\n", "shared.txt": "old\n" },
    });
    execGit(project.directory, "init", "-q");
    execGit(project.directory, "add", "-A");
    execGit(project.directory, "commit", "-qm", "Start");
    return project;
  }

  test("only verified changes are merged, and a resume continues a failed item in its worktree", async () => {
    const project = await createRepositoryProject();
    project.host.script = ({ text, spec }) => {
      const name = /\w\.txt/.exec(text)[0];
      writeFileSync(join(spec.directory, name), text.startsWith("b.txt") ? "half\n" : "done\n");
      return "ok";
    };
    const step = { for_each: ["a.txt", "b.txt"], isolate: true, prompt: "{{item}}", verify: "grep done {{item}}" };
    const run = await project.run({ steps: [{ ...step, max_attempts: 1 }] });
    expect([run.state, project.read("a.txt"), project.read("b.txt")]).toEqual(["failed", "done\n", "b\n"]);
    expect(run.text).toContain('item "b.txt" failed: After 1 attempt(s), verify exited with code 1');
    await project.run({ resume: run.id });
    const turns = project.host.turns.filter(({ text }) => text.includes("b.txt"));
    expect(turns.map(({ session, spec }) => [session, spec.directory])).toEqual(
      Array(2).fill([turns[0].session, turns[0].spec.directory]),
    );
    expect([project.read("b.txt"), project.host.turns.length]).toEqual(["done\n", 3]);
  });

  test("an isolated workflow merges all of its steps or none", async () => {
    const inner = { agents: [{ run: "echo new > shared.txt" }, { run: "grep new shared.txt && test {{pass}} = yes" }] };
    const project = await createRepositoryProject({ workflows: { inner } });
    const { id } = await project.run({ steps: [{ workflow: "inner", isolate: true }], variables: { pass: "no" } });
    expect(project.read("shared.txt")).toBe("old\n");
    expect((await project.run({ resume: id, variables: { pass: "yes" } })).state).toBe("completed");
    expect(project.read("shared.txt")).toBe("new\n");
  });

  test.each([false, true])(
    "a workflow whose worktree was deleted keeps its steps and their ignored files (released: %p)",
    async (isReleased) => {
      const edit = { for_each: ["a.txt"], prompt: "{{item}}" };
      const build = { run: "echo new > shared.txt; echo out > .gitignore; touch out" };
      const inner = { agents: [edit, build, { run: "test {{pass}} = yes -a -f out" }] };
      const project = await createRepositoryProject({ workflows: { inner } });
      project.host.script = ({ spec }) => {
        writeFileSync(join(spec.directory, "a.txt"), "done\n");
        return `answer ${project.host.turns.length}`;
      };
      const { id } = await project.run({ steps: [{ workflow: "inner", isolate: true }], variables: { pass: "no" } });
      rmSync(project.host.turns[0].spec.directory, { recursive: true });
      if (isReleased) await releaseUnusedWorktrees(project.app);
      const run = await project.run({ resume: id, variables: { pass: "yes" } });
      expect([run.state, project.read("a.txt"), project.read("shared.txt")]).toEqual(["completed", "done\n", "new\n"]);
      expect(run.result("agent1/agent1").text).toContain("answer 1");
      expect(project.host.turns).toHaveLength(1);
    },
  );

  test("a failed step whose worktree was deleted goes on from its change, in its session", async () => {
    const project = await createRepositoryProject();
    project.host.script = ({ spec }) => {
      if (!spec.existingSessionId) writeFileSync(join(spec.directory, "a.txt"), "done\n");
      return project.host.turns.length === 1 ? { ok: false, reason: "provider", cause: "Bad key.", text: "" } : "ok";
    };
    const { id } = await project.run({ steps: [{ prompt: "Edit.", isolate: true }] });
    rmSync(project.host.turns[0].spec.directory, { recursive: true });
    expect([(await project.run({ resume: id })).state, project.read("a.txt")]).toEqual(["completed", "done\n"]);
    expect(project.host.turns[1].session).toBe(project.host.turns[0].session);
  });

  test("a rule with a project file's absolute path also applies to the worktree's copy", async () => {
    const project = await createRepositoryProject({
      workflows: { inner: { agents: [{ prompt: "See {{file:a.txt}}" }] } },
    });
    project.caller.agentRules = [
      ALLOW_ALL,
      { action: "read", resource: join(project.directory, "a.*"), effect: "deny" },
    ];
    for (const isolate of [false, true]) {
      const run = await project.run({ steps: [{ workflow: "inner", isolate }] });
      expect([run.state, project.prompts()]).toEqual(["failed", []]);
    }
  });

  test("a rule with an absolute path also applies to a user tool in a worktree", async () => {
    const project = await createRepositoryProject();
    project.write(".opencode/opun/tools/peek.yaml", "prompt_ref: peek");
    project.write(".opencode/opun/promptgarden/peek.md", "See {{file:a.txt}}");
    const { operations } = createUserToolOperations((await project.app.loadSnapshot()).library, undefined);
    const peek = operations.find(({ name }) => name === "peek");
    const { directory } = await (await project.app.getWorktrees()).open("one");
    expect((await peek.run(project.app, {}, { ...project.caller, directory })).text).toContain("See a");
    const agentRules = [
      ALLOW_ALL,
      { action: "read", resource: join(project.directory, "a.*"), effect: "deny" } as const,
    ];
    await expect(peek.run(project.app, {}, { ...project.caller, directory, agentRules })).rejects.toThrow("denies");
  });
});

describe("workflow_run", () => {
  test("the inline steps of a run can be saved, and then run by name", async () => {
    const project = await createProject();
    const steps = [
      { id: "a", prompt: "On {{topic}}: yes" },
      { for_each: [1], run: "echo {{item}} {{a.output}}" },
    ];
    const first = await project.run({ steps, variables: { topic: "x" } });
    expect(
      (await workflowRunTool.run(project.app, { resume: first.id, save: "keeper" }, project.caller)).text,
    ).toContain("keeper.yaml");
    const savedRun = await project.run({ name: "keeper", variables: { topic: "x" } });
    expect(savedRun.result("agent2").text).toBe(first.result("agent2").text);
    await expect(workflowRunTool.run(project.app, { steps, save: "keeper" }, project.caller)).rejects.toThrow("keeper");
    project.caller.agentRules = [ALLOW_ALL, { action: "edit", resource: "*", effect: "deny" }];
    await expect(workflowRunTool.run(project.app, { steps: [steps[0]], save: "b" }, project.caller)).rejects.toThrow(
      "edit permission",
    );
  });

  test("every effect goes through the interceptor, which can supply its result", async () => {
    const project = await createProject();
    const effects = [];
    const intercept = async ({ kind, prompt }) =>
      effects.push(`${kind}: ${prompt}`) && { state: "completed", text: "x" };
    const steps = [
      { id: "a", approve: "Ok?", prompt: "Hi", on_success: createExecuteHooks("touch a") },
      { run: "touch b" },
    ];
    const run = await project.run({ steps, intercept });
    expect(effects).toEqual(["approval: Ok?", "agent: Hi", "hook: touch a", "shell: touch b"]);
    expect([project.host.turns, readdirSync(project.directory)]).toEqual([[], [".opencode"]]);
    expect(run.job.run.steps.get("a").attempts).toMatchObject([{ model: "mock/m1", hash: expect.any(String) }]);
  });
});
