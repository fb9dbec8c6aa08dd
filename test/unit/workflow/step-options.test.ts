import { describe, expect, test } from "bun:test";
import { waitUntil } from "../../support/driver";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const getModelIds = (project) => project.host.turns.map(({ model }) => model.id);

describe("items", () => {
  test("a condition on `item` is evaluated per item, and a skipped item keeps its index in the data", async () => {
    const project = await createProject({ script: ({ text }) => text });
    const run = await project.run({
      steps: [{ id: "a", for_each: [1, 5, 9], condition: "item > 2", prompt: "n{{item}}" }],
    });
    expect([run.state, run.result("a").data]).toEqual(["completed", [null, "n5", "n9"]]);
  });

  test("an item is shown by its title, or as a plain list", async () => {
    const project = await createProject();
    const { views } = await project.run({
      steps: [{ for_each: [{ title: "One", n: 1 }, ["a", "b"], { n: 2 }], run: "true" }],
    });
    expect(views.slice(1).map(({ step }) => step.title)).toEqual(["One", "a, b", '{"n":2}']);
  });

  test("model and subagent are templates, and a blank value is ignored", async () => {
    const project = await createProject();
    const for_each = [
      { model: "m2", agent: "explore" },
      { model: "", agent: "" },
    ];
    await project.run({ steps: [{ for_each, model: "{{item.model}}", subagent: "{{item.agent}}", prompt: "x" }] });
    const selections = project.host.turns.map(({ model, spec }) => `${spec.agent} ${model.id}`);
    expect(selections.sort()).toEqual(["explore m2", "opun-step m1"]);
  });
});

describe("escalate", () => {
  const step = {
    prompt: "Fix it",
    verify: "test -f done || { echo not yet; false; }",
    max_attempts: 2,
    escalate: "m2",
  };

  test("the next model starts a new session, with the verify failure in its prompt", async () => {
    const project = await createProject();
    project.host.script = ({ model }) => {
      if (model.id === "m2") project.write("done", "");
      return "ok";
    };
    expect([(await project.run({ steps: [step] })).state, getModelIds(project)]).toEqual([
      "completed",
      ["m1", "m1", "m2"],
    ]);
    const [first, , last] = project.host.turns;
    expect(last.session).not.toBe(first.session);
    expect(last.text).toMatch(/^Fix it\n[\s\S]*not yet/);
  });

  test("does not apply to other failures, to the same model, or if the run overrides the model", async () => {
    const project = await createProject({ script: () => ({ ok: false, reason: "rejected", cause: "No.", text: "" }) });
    await project.run({ steps: [step] });
    project.host.script = () => "ok";
    await project.run({ steps: [{ ...step, escalate: ["m1"] }] });
    await project.run({ steps: [step], model: "m1" });
    expect(getModelIds(project)).toEqual(Array(5).fill("m1"));
  });
});

describe("revise", () => {
  const steps = [
    { id: "plan", prompt: "Plan it" },
    { id: "ok", approve: "Go? {{plan.output}}", revise: "plan" },
    { id: "build", run: "printf %s {{plan.output}}" },
  ];
  const createDraftingProject = async (caller = {}) => {
    const project = await createProject({ caller });
    project.host.script = () => `draft ${project.host.turns.length}`;
    return project;
  };

  test("feedback goes to the same session, and the revised answer requires approval", async () => {
    const project = await createDraftingProject();
    const liveRun = await project.start({ steps });
    const waitForQuestion = (detail) =>
      waitUntil(() => [...liveRun.state.tasks.values()].find(({ activity }) => activity.detail === detail));
    await project.app.manager.submitRequest({
      type: "answer",
      id: (await waitForQuestion("Go? draft 1")).id,
      allow: false,
      text: "Smaller",
    });
    await project.app.manager.submitRequest({
      type: "answer",
      id: (await waitForQuestion("Go? draft 2")).id,
      allow: true,
    });
    await liveRun.done;
    expect(project.view(liveRun.id).result("build").text).toBe("draft 2");
    expect(project.host.turns[1]).toMatchObject({
      session: project.host.turns[0].session,
      text: expect.stringContaining("Smaller"),
    });
  });

  test("an unattended run takes feedback on resume, and a rejection without feedback fails it", async () => {
    const project = await createDraftingProject({ attended: false });
    const { id } = await project.run({ steps });
    expect((await project.run({ resume: id, answer: { allow: false, text: "Smaller" } })).cause).toContain(
      "Go? draft 2",
    );
    expect([(await project.run({ resume: id, answer: { allow: false } })).state, project.host.turns.length]).toEqual([
      "failed",
      2,
    ]);
  });

  test("a step that would use the answer before it is approved is rejected", async () => {
    const project = await createProject();
    const earlyStep = { id: "early", depends_on: ["plan"], run: "true" };
    await expect(project.start({ steps: [...steps, earlyStep] })).rejects.toThrow(
      '"early" follows "plan" before it is approved',
    );
  });
});

describe("a path into a step's data is validated before the run", () => {
  const findings = { type: "array", items: { type: "object", properties: { line: { type: "integer" } } } };
  const review = {
    id: "review",
    for_each: ["a"],
    prompt: "x",
    output_schema: { type: "object", properties: { findings } },
  };

  test.each([
    [{ for_each: "review.data.findings" }, "it is a list, [{findings: [{line: number}]}]"],
    [{ for_each: "{{review.data.0}}" }, "for_each needs a list"],
    [{ for_each: "review.data", prompt: "{{item.finding}}" }, 'Did you mean "findings"?'],
    [{ prompt: "{{review.data.0.findings.0.line.x}}" }, "it is a number"],
  ])("%j", async (step, message) => {
    const project = await createProject();
    await expect(project.start({ steps: [review, { prompt: "y", ...step }] })).rejects.toThrow(message);
    expect(project.host.turns).toEqual([]);
  });

  test("valid paths run, and a saved workflow may read a field that its schema does not declare", async () => {
    const for_each = "review.data.flatMap(one => one.findings)";
    const agents = [review, { for_each, prompt: "{{item.line}} {{review.data.length}} {{review.data.0.extra}}" }];
    const project = await createProject({
      workflows: { w: { agents } },
      script: () => '{"findings":[{"line":7}],"extra":"e"}',
    });
    await project.run({ name: "w" });
    expect(project.prompts().at(-1)).toBe("7 1 e");
  });
});

test.each(["", '""'])("a guard key with a blank value (%s) rejects the run", async (blank) => {
  const project = await createProject({
    workflows: { w: `agents:\n  - run: touch deployed\n    approve: ${blank}\n` },
  });
  await expect(project.start({ name: "w" })).rejects.toThrow('"approve" has no value');
});

test("`files` attaches paths, line ranges and lists, and skips a missing file only if a value names it", async () => {
  const project = await createProject({ files: { "a.txt": "one\ntwo\n", "b.txt": "b" } });
  await project.run({ steps: [{ for_each: [["b.txt", "new.txt"]], prompt: "x", files: ["a.txt:2", "{{item}}"] }] });
  const [lines, ...otherFiles] = project.host.turns[0].files;
  expect([atob(lines.url.split(",")[1]), otherFiles.map(({ name }) => name)]).toEqual([
    "a.txt:2 (lines 2 to 2 of 2)\n2: two",
    ["b.txt"],
  ]);
  expect((await project.run({ steps: [{ prompt: "x", files: ["new.txt"] }] })).cause).toContain("is not a file");
});

test("a verify command that exceeds verify_timeout is reported to the agent", async () => {
  const project = await createProject();
  project.host.script = () => {
    if (project.host.turns.length === 2) project.write("mended", "");
    return "ok";
  };
  const verify = "test -f mended || { echo stuck here; sleep 60; }";
  const run = await project.run({ steps: [{ prompt: "x", verify, settings: { verify_timeout: 2 } }] });
  expect([run.state, project.prompts()[1]]).toEqual([
    "completed",
    expect.stringMatching(/stopped after 2[\s\S]*stuck here/),
  ]);
});

test("id.masked keeps a credential out of text that is published", async () => {
  const project = await createProject({ env: { API_TOKEN: "dummy-0123456789" } });
  await project.run({ steps: [{ id: "a", run: "echo is $API_TOKEN" }, { run: "printf %s {{a.masked}} > posted" }] });
  expect(project.read("posted")).toBe("is ⟦env.API_TOKEN⟧");
});
