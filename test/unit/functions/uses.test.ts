import { afterEach, describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import * as z from "zod";
import { STEP_FUNCTIONS } from "../../../src/functions/registry";
import { describeDryRun } from "../../../src/operations/dry-run";
import { replayWorkflow } from "../../../src/replay/replay";
import { waitUntil } from "../../support/driver";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const builtInCount = STEP_FUNCTIONS.length;
afterEach(() => STEP_FUNCTIONS.splice(builtInCount));

/** Registers the function "double", and returns the inputs of its calls. */
function registerDouble(overrides = {}) {
  const calls = [];
  STEP_FUNCTIONS.push({
    name: "double",
    description: "",
    input: z.object({ count: z.int(), labels: z.array(z.string()).default([]) }),
    result: z.object({ total: z.int() }),
    access: "read",
    async run(input) {
      calls.push(input);
      return { data: { total: input.count * 2 }, text: `total ${input.count * 2}` };
    },
    ...overrides,
  });
  return calls;
}

describe("text", () => {
  test("renders shell syntax literally, for a caller that may not run commands", async () => {
    const agentRules = [ALLOW_ALL, ...["bash", "edit"].map((action) => ({ action, resource: "*", effect: "deny" }))];
    const project = await createProject({ caller: { agentRules } });
    const run = await project.run({ steps: [{ id: "a", for_each: ["$(id)", "EOF"], text: "`x` {{item}}" }] });
    expect([run.state, run.result("a").data]).toEqual(["completed", ["`x` $(id)", "`x` EOF"]]);
  });

  test("does not put an environment value in the journal", async () => {
    const workflows = { w: { steps: [{ id: "a", text: "key {{env.API_TOKEN}}" }] } };
    const project = await createProject({ workflows, env: { API_TOKEN: "dummy-value-123456" } });
    const run = await project.run({ name: "w" });
    expect(run.state).toBe("completed");
    expect(JSON.stringify([...run.job.tasks.values(), run.text])).not.toContain("dummy-value");
  });
});

describe("uses", () => {
  test("passes typed and coerced inputs, and gives data and output", async () => {
    const calls = registerDouble();
    const project = await createProject();
    const run = await project.run({
      steps: [
        { id: "a", uses: "Double", variables: { n: "y" }, with: { Count: "2", labels: ["x{{n}}"] } },
        { id: "b", uses: "double", with: { count: "{{a.data.total}}" } },
        { id: "c", text: "{{b.output}}/{{b.data.total}}" },
      ],
    });
    expect(calls).toEqual([
      { count: 2, labels: ["xy"] },
      { count: 4, labels: [] },
    ]);
    expect(run.result("c").text).toBe("total 8/8");
  });

  test.each([
    ["uses: duble", /w\.yaml:3:.*no function "duble".*"double"/s],
    ["uses: double", /w\.yaml:3:.*"count" is missing/s],
    ["uses: double\n    with:\n      count: many", /w\.yaml:5:.*"count" cannot be "many"/s],
    ["uses: double\n    with:\n      count: 1\n      label: x", /w\.yaml:6:.*no input "label".*"labels"/s],
    ["uses: double\n    with: { count: 1 }\n  - text: '{{a.data.totl}}'", /w\.yaml:5:.*no "totl".*"total"/s],
  ])("rejects %j before the run starts", async (keys, expected) => {
    registerDouble();
    const project = await createProject({ workflows: { w: `steps:\n  - id: a\n    ${keys}\n` } });
    await expect(project.run({ name: "w" })).rejects.toThrow(expected);
  });

  test("a resume keeps a completed call until its inputs are edited", async () => {
    const calls = registerDouble();
    const getSteps = (count) => [{ id: "a", uses: "double", with: { count } }, { run: "false" }];
    const project = await createProject({ workflows: { w: { steps: getSteps(1) } } });
    const { id } = await project.run({ name: "w" });
    await project.run({ resume: id });
    project.define("w", { steps: getSteps(3) });
    await project.run({ resume: id });
    expect(calls.map(({ count }) => count)).toEqual([1, 3]);
  });

  test("a sleeping function holds no slot, and ends when it is cancelled", async () => {
    registerDouble({ isLongRunning: true, run: (_, context) => context.sleep(3_600_000, "watching") });
    const steps = [
      { uses: "double", with: { count: 1 } },
      { id: "b", text: "done" },
    ];
    const project = await createProject({
      workflows: { w: { settings: { parallel: true, max_concurrent: 1 }, steps } },
    });
    const job = await project.start({ name: "w" });
    await waitUntil(() => project.view(job.id).states.b === "completed");
    job.stop({ state: "cancelled", cause: "Stopped." });
    await job.done;
    expect(project.view(job.id).state).toBe("cancelled");
  });

  test("a function's commands need the bash permission", async () => {
    const agentRules = [ALLOW_ALL, { action: "bash", resource: "git *", effect: "deny" }];
    const project = await createProject({ caller: { agentRules } });
    const run = await project.run({ steps: [{ id: "a", uses: "list-files" }] });
    expect(run.result("a").cause).toMatch(/permission/);
  });

  test("list-files lists unusual names, and no ignored file", async () => {
    const files = { ".gitignore": "b.js", "b.js": "", "é 'x'.js": "", "c.md": "" };
    const project = await createProject({ files });
    execFileSync("git", ["init", "-q"], { cwd: project.directory });
    const run = await project.run({ steps: [{ id: "a", uses: "list-files", with: { paths: "*.js" } }] });
    expect(run.result("a").data).toEqual({ files: ["é 'x'.js"] });
  });

  test("a dry run and an offline test do not call the function, and the test renders text", async () => {
    const calls = registerDouble();
    const steps = [
      { id: "a", uses: "double", with: { count: 1 } },
      { id: "b", text: "is {{a.data.total}}" },
    ];
    const project = await createProject({ workflows: { w: { steps } } });
    expect(await describeDryRun(project.app, project.caller, { name: "w" })).toContain('uses: double with {"count":1}');
    const replayed = await replayWorkflow(project.app.directories, { workflow: "w" }, ({ name }) =>
      name === "a" ? { scriptedAnswer: { data: { total: 7 } }, rank: 0 } : undefined,
    );
    expect(replayed.steps.map(({ rendered }) => rendered)).toEqual([{ uses: 'double {"count":1}' }, { text: "is 7" }]);
    expect(calls).toEqual([]);
  });
});
