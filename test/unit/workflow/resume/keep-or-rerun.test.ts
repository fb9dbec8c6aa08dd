import { describe, expect, test } from "bun:test";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describeDryRun } from "../../../../src/operations/dry-run";
import { waitUntil } from "../../../support/driver";
import { hangForever } from "../../../support/fake-host";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const createTrailStep = (id, overrides = {}) => ({ id, run: `echo ${id} >> trail`, ...overrides });
const gateStep = { id: "gate", run: "test -f mended" };
const readTrail = (project) => project.read("trail").trim().split("\n").join(" ");

describe("a resume reruns a finished step", () => {
  test("when it was edited, along with its dependents and no other step", async () => {
    const createSteps = (b) => [
      createTrailStep("a"),
      b,
      createTrailStep("c"),
      createTrailStep("side", { depends_on: ["a"] }),
      { ...gateStep, depends_on: ["c", "side"] },
    ];
    const project = await createProject({
      workflows: { w: { settings: { max_concurrent: 1 }, agents: createSteps(createTrailStep("b")) } },
    });
    const { id } = await project.run({ name: "w" });
    project.write("trail", "");
    project.define("w", { agents: createSteps({ id: "b", run: "echo B >> trail; touch mended" }) });
    expect(await describeDryRun(project.app, project.caller, { resume: id })).toContain(
      "Kept: a, side.\n- b: was edited\n- c: runs again, since it comes after b\n- gate: failed",
    );
    expect([(await project.run({ resume: id })).state, readTrail(project)]).toEqual(["completed", "B c"]);
  });

  test("when a dependency reran before an interruption, including through a skipped step", async () => {
    const createSteps = (a) => [
      a,
      { id: "wait", prompt: "x" },
      createTrailStep("off", { condition: "false" }),
      createTrailStep("c"),
      gateStep,
    ];
    const project = await createProject({ workflows: { w: { agents: createSteps(createTrailStep("a")) } } });
    const { id } = await project.run({ name: "w" });
    project.define("w", { agents: createSteps({ id: "a", run: "echo A >> trail" }) });
    project.host.script = hangForever;
    await project.start({ resume: id });
    await waitUntil(() => project.host.turns.length === 2);
    await project.restart();
    expect(project.view(id).states.c).toBe("pending");
    project.host.script = () => "ok";
    await project.run({ resume: id });
    expect(readTrail(project)).toBe("a c A c");
  });

  test.each([
    ["its verify command", { verify: "true" }, { verify: "true && true" }],
    ["its output", { output: "a.txt" }, { output: "b.txt" }],
  ])("when %s was edited", async (_, before, after) => {
    const project = await createProject({ workflows: { w: { agents: [createTrailStep("a", before), gateStep] } } });
    const { id } = await project.run({ name: "w" });
    project.define("w", { agents: [createTrailStep("a", after), gateStep] });
    await project.run({ resume: id });
    expect(readTrail(project)).toBe("a a");
  });

  test("when its library prompt, or a step of its inner workflow, was edited", async () => {
    const promptFile = ".opencode/opun/promptgarden/ask.md";
    const createInnerWorkflow = (text) => ({ agents: [createTrailStep("first"), { prompt: text }] });
    const w = { agents: [{ id: "in", workflow: "inner" }, { prompt: "@ask" }] };
    const project = await createProject({
      workflows: { w, inner: createInnerWorkflow("one") },
      files: { [promptFile]: "old" },
    });
    const { id } = await project.run({ name: "w" });
    project.write(promptFile, "newer");
    await project.run({ resume: id });
    project.define("inner", createInnerWorkflow("two"));
    await project.run({ resume: id });
    expect([project.prompts(), readTrail(project)]).toEqual([["one", "old", "newer", "two", "newer"], "first"]);
    expect(new Set(project.host.turns.map(({ session }) => session)).size).toBe(5);
  });

  test("when an earlier tolerated failure is retried, so that a stale pass is not kept", async () => {
    const port = {
      id: "port",
      for_each: ["a", "b"],
      run: "test {{item}} = a || cp mended b",
      settings: { continue_on_error: true },
    };
    const project = await createProject();
    const { id } = await project.run({ steps: [port, { id: "test", run: "test ! -f b" }] });
    project.write("mended", "");
    expect((await project.run({ resume: id })).states).toMatchObject({ port: "completed", test: "failed" });
  });

  test("when it waits for the output file of a step that reran", async () => {
    const createSteps = (text) => [
      createTrailStep("reader", { settings: { wait_for_file: "made.txt" } }),
      { id: "maker", run: `echo ${text}`, output: "made.txt" },
    ];
    const project = await createProject({
      workflows: { w: { settings: { parallel: true }, agents: createSteps("one") } },
    });
    const { id } = await project.run({ name: "w" });
    project.define("w", { settings: { parallel: true }, agents: createSteps("two") });
    await project.run({ resume: id });
    expect(readTrail(project)).toBe("reader reader");
  });

  test("from the step that fromStep names, including in an inner workflow", async () => {
    const project = await createProject({
      workflows: { inner: { agents: [createTrailStep("x"), createTrailStep("y")] } },
    });
    const { id } = await project.run({
      steps: [createTrailStep("a"), { id: "in", workflow: "inner" }, createTrailStep("z")],
    });
    await expect(project.start({ resume: id, fromStep: "zz" })).rejects.toThrow('There is no step "zz"');
    await project.run({ resume: id, fromStep: "in/y" });
    await project.run({ resume: id, fromStep: "in" });
    expect(readTrail(project)).toBe("a x y z y z x y z");
  });

  test("when it uses its index and that changed, so that no item overwrites another's file", async () => {
    const createEachStep = (for_each) => ({ id: "each", for_each, run: "printf {{item}}", output: "{{index}}.txt" });
    const project = await createProject({
      workflows: { w: { settings: { output_dir: "out" }, agents: [createEachStep(["a"]), gateStep] } },
    });
    const { id } = await project.run({ name: "w" });
    project.define("w", { settings: { output_dir: "out" }, agents: [createEachStep(["new", "a"]), gateStep] });
    await project.run({ resume: id });
    expect([project.read("out/0.txt"), project.read("out/1.txt")]).toEqual(["new", "a"]);
  });
});

test("a changed model or timeout reruns no finished step, and the dry run suggests --from-step", async () => {
  const project = await createProject({ workflows: { w: { agents: [{ id: "a", prompt: "x" }, gateStep] } } });
  const { id } = await project.run({ name: "w" });
  project.define("w", { agents: [{ id: "a", prompt: "x", model: "m2", settings: { timeout: 9 } }, gateStep] });
  expect(await describeDryRun(project.app, project.caller, { resume: id })).toContain("--from-step a runs it again");
  await project.run({ resume: id });
  expect(project.prompts()).toEqual(["x"]);
});

test("a resume reruns only verify if the worker had already answered", async () => {
  const project = await createProject();
  const live = await project.start({
    steps: [{ prompt: "x", verify: "test -f mended || { touch began; sleep 30; }" }],
  });
  await waitUntil(() => existsSync(join(project.directory, "began")));
  await project.restart();
  project.write("mended", "");
  expect([(await project.run({ resume: live.id })).state, project.host.turns.length]).toEqual(["completed", 1]);
});

test("an item that the user cancels is dropped, and stays dropped on resume", async () => {
  const project = await createProject({ script: ({ text }) => (text === "b" ? hangForever() : "ok") });
  const live = await project.start({ steps: [{ id: "each", for_each: ["a", "b"], prompt: "{{item}}" }, gateStep] });
  await waitUntil(() => project.host.turns.length === 2);
  await project.app.manager.submitRequest({ type: "cancel", id: `${live.id}.2` });
  await live.done;
  project.write("mended", "");
  const run = await project.run({ resume: live.id });
  expect([run.state, run.result("each").data, project.host.turns.length]).toEqual(["completed", ["ok", null], 2]);
});

describe("approvals", () => {
  const createDeployWorkflow = (run) => ({ agents: [{ id: "deploy", approve: "Deploy?", run }] });

  test("a failed step requires approval again", async () => {
    const questions = [];
    const project = await createProject({
      workflows: { w: createDeployWorkflow("test -f mended") },
      caller: { ask: async (question) => questions.push(question) > 0 },
    });
    await project.run({ resume: (await project.run({ name: "w" })).id });
    expect(questions.length).toBe(2);
  });

  test("an approval does not cover a command that was edited after the question", async () => {
    const project = await createProject({
      workflows: { w: createDeployWorkflow("echo old >> trail") },
      caller: { attended: false },
    });
    const { id } = await project.run({ name: "w" });
    project.define("w", createDeployWorkflow("echo new >> trail"));
    const answer = { allow: true };
    expect((await project.run({ resume: id, answer })).state).toBe("interrupted");
    expect([(await project.run({ resume: id, answer })).state, readTrail(project)]).toEqual(["completed", "new"]);
  });

  test("a workflow step stays approved while its inner steps stop for their approvals", async () => {
    const project = await createProject({
      workflows: { inner: createDeployWorkflow("true") },
      caller: { attended: false },
    });
    const { id } = await project.run({ steps: [{ approve: "Begin?", workflow: "inner" }] });
    await project.run({ resume: id, answer: { allow: true } });
    expect((await project.run({ resume: id, answer: { allow: true } })).state).toBe("completed");
  });

  describe("of an output whose file is then edited", () => {
    const steps = [
      { id: "plan", prompt: "Plan it" },
      { id: "ok", approve: "Go? {{plan.output}}" },
      { id: "build", run: "test -f mended && printf %s {{plan.output}}" },
    ];
    const editPlanOutput = (project, id) => writeFileSync(project.view(id).result("plan").file, "edited");

    test.each(["before", "after"])("%s the approval, the new text is approved again and used", async (timing) => {
      const project = await createProject({ script: () => "first", caller: { attended: false } });
      const { id } = await project.run({ steps });
      const answer = { allow: true };
      if (timing === "after") await project.run({ resume: id, answer });
      editPlanOutput(project, id);
      project.write("mended", "");
      expect((await project.run({ resume: id, ...(timing === "before" && { answer }) })).cause).toContain("Go? edited");
      expect([(await project.run({ resume: id, answer })).result("build").text, project.prompts()]).toEqual([
        "edited",
        ["Plan it"],
      ]);
    });

    test("while the question is pending, the question is asked again", async () => {
      const questions = [];
      const project = await createProject({ script: () => "first", files: { mended: "" } });
      project.caller.ask = async ({ detail }) => {
        editPlanOutput(project, project.app.store.listJobIds()[0]);
        return questions.push(detail) > 0;
      };
      expect([(await project.run({ steps })).result("build").text, questions]).toEqual([
        "edited",
        ["Go? first", "Go? edited"],
      ]);
    });
  });

  test("a preapproval covers only the step that it names", async () => {
    const project = await createProject({
      workflows: { inner: createDeployWorkflow("true") },
      caller: { attended: false },
    });
    const steps = [
      { id: "in", workflow: "inner" },
      { id: "deploy", approve: "Again?" },
    ];
    await expect(project.start({ steps, approved: ["in"] })).rejects.toThrow('no step "in" that asks');
    const { states } = await project.run({ steps, approved: ["in/deploy"] });
    expect(states).toEqual({ in: "completed", "in/deploy": "completed", deploy: "interrupted" });
  });
});
