import { describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildVariablesSchema } from "../../../src/actions/user-tools/catalog";
import { stepSchema } from "../../../src/formats/items/step";
import { describeBuiltInTools, getBuiltInTool } from "../../../src/tools/built-in";
import { hangForever } from "../../support/fake-host";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createBaseProject = useWorkflowProjects();

async function createProject(options = {}) {
  const project = await createBaseProject(options);
  const callTool = async (name, input) => (await getBuiltInTool(name).run(project.app, input, project.caller)).text;
  const runGit = (...args) =>
    execFileSync("git", ["-c", "user.name=a", "-c", "user.email=a@b", ...args], {
      cwd: project.directory,
      stdio: "pipe",
    });
  async function readAttachments(...files) {
    await callTool("background_task", { prompt: "Look", files, sync: true });
    return Promise.all(project.host.turns.at(-1).files.map(async ({ url }) => (await fetch(url)).text()));
  }
  return { ...project, callTool, runGit, readAttachments };
}

describe("schemas", () => {
  const KEYWORDS = ["type", "description", "enum", "items", "properties", "required"];
  function assertPortableSchema(schema) {
    expect(KEYWORDS).toEqual(expect.arrayContaining(Object.keys(schema)));
    expect(["string", "number", "boolean", "array", "object"]).toContain(schema.type);
    if (schema.type === "array") assertPortableSchema(schema.items);
    if (schema.type !== "object") return;
    expect(Object.keys(schema.properties)).not.toBeEmpty();
    Object.values(schema.properties).forEach(assertPortableSchema);
  }

  test("every value has one type, and every object has keys", () => {
    for (const { input } of describeBuiltInTools()) assertPortableSchema(input);
  });

  test("the same holds for a user tool's variable of type object", () => {
    assertPortableSchema(
      buildVariablesSchema([{ name: "facts", type: "object", description: "", required: true, internal: false }]),
    );
  });

  test("every step key that workflow_run offers is in the step schema", () => {
    const offeredKeys = Object.keys(getBuiltInTool("workflow_run").input.properties.steps.items.properties);
    expect(Object.keys(stepSchema.shape)).toEqual(expect.arrayContaining(offeredKeys));
  });
});

describe("arguments", () => {
  /**
   * Returns the value sent by a model that must supply every key: `blankText` for a string, the first choice for an
   * enum, and the zero value for any other type.
   */
  function createBlankValue({ type, properties, enum: choices }, blankText) {
    if (type !== "object") return choices?.[0] ?? { string: blankText, number: 0, boolean: false, array: [] }[type];
    return Object.fromEntries(
      Object.entries(properties).map(([key, schema]) => [key, createBlankValue(schema, blankText)]),
    );
  }

  test.each(["", " ", null])("optional arguments that are all %p are ignored", async (blankText) => {
    const project = await createProject();
    const { input } = getBuiltInTool("workflow_run");
    const step = { ...createBlankValue(input.properties.steps.items, blankText), id: "a", run: "echo HERON" };
    expect(
      await project.callTool("workflow_run", { ...createBlankValue(input, blankText), steps: [step], sync: true }),
    ).toContain("HERON");
    const task = { ...createBlankValue(getBuiltInTool("background_task").input, blankText), prompt: "Go", sync: true };
    expect(await project.callTool("background_task", task)).toContain("answer to Go");
  });

  test.each([
    { sync: "true" },
    { sync: "True", files: '["a.txt"]' },
    { sync: 1, files: "a.txt" },
    { sync: true, agent: "default", model: "default", session_id: "none", files: [""], isolate: "false" },
    { sync: true, session_id: "task-1", isolate: "default" },
    { Sync: true, sessionId: "new" },
  ])("%j is accepted", async (toolArguments) => {
    const project = await createProject({ files: { "a.txt": "a" } });
    expect(await project.callTool("background_task", { prompt: "Go", ...toolArguments })).toContain("answer to Go");
  });

  test.each([
    [{ prompt: "Go", sync: "maybe" }, "sync: send true or false, not text."],
    [{ agent: "explore" }, "prompt is missing: send text."],
    [{ prompt: "Go", wait: true }, "There is no argument wait.\nbackground_task takes: description, prompt"],
    [{ prompt: "Go", session_id: "bg_00000000" }, "To start a new task, leave session_id out."],
    [{ prompt: "Go", files: ["b.txt:1-2"] }, "Send a file's path, path:10-20, diff or diff:BASE."],
  ])("%j is rejected with a message that says what to send", async (toolArguments, message) => {
    await expect((await createProject()).callTool("background_task", toolArguments)).rejects.toThrow(message);
  });

  test.each([
    [[{ name: "who", value: "Ann" }]],
    [{ who: "Ann" }],
    [[{ who: "Ann" }]],
    ['{"who": "Ann"}'],
    ['[{"name": "who", "value": "Ann"}, {"name": "", "value": ""}]'],
    ["who=Ann"],
  ])("variables can be %j", async (variables) => {
    const project = await createProject();
    const steps = '[{"id": "a", "run": "echo Hello {{who}}"}]';
    expect(await project.callTool("workflow_run", { steps, variables, sync: true })).toContain("Hello Ann");
  });

  test("an object that the host wrapped in a list keeps a variable called name, and a blank one", async () => {
    const steps = [
      { id: "a", run: "true" },
      { id: "b", run: "true" },
      { id: "c", run: "echo {{name}}+{{tail}}+", depends_on: "a, b" },
    ];
    const variables = [{ name: "Ann", tail: "" }];
    expect(await (await createProject()).callTool("workflow_run", { steps, variables, sync: true })).toContain("Ann++");
  });

  test("an empty step does not override the workflow name, and empty variables still render a prompt", async () => {
    const files = { ".opencode/opun/promptgarden/hi.md": "Sum: {{#if x}}no{{else}}HERON{{/if}}" };
    const project = await createProject({ files, workflows: { saved: { agents: [{ run: "echo HERON" }] } } });
    const blank = createBlankValue(getBuiltInTool("workflow_run").input.properties.steps.items, "");
    for (const steps of [{}, [{}], [blank]])
      expect(await project.callTool("workflow_run", { name: "saved", steps, variables: {}, sync: true })).toContain(
        "HERON",
      );
    expect(await project.callTool("opun_library", { name: "hi", variables: {} })).toBe("Sum: HERON");
  });

  test("a step's list and schema can be JSON text, and keys outside the tool's schema are passed on", async () => {
    const project = await createProject({ script: ({ text }) => (text.startsWith("one") ? "[1]" : "[2]") });
    const steps = [
      { id: "bad", run: "false", settings: { continue_on_error: true } },
      { id: "a", prompt: "{{item}}", for_each: '["one", "two"]', output_schema: '{"type": "array"}', parallel: "no" },
      { id: "b", run: "echo got {{a.data}}" },
    ];
    expect(await project.callTool("workflow_run", { steps, sync: true })).toContain("got [1] [2]");
  });

  test("steps are saved and run in one call, and a rejected call saves nothing", async () => {
    const project = await createProject();
    const toolArguments = { steps: [{ id: "a", run: "echo Hi {{who}}" }], save: "greet", also_run: true, sync: true };
    await expect(project.callTool("workflow_run", toolArguments)).rejects.toThrow("who is required");
    expect(existsSync(join(project.directory, ".opencode/opun/workflows/greet.yaml"))).toBe(false);
    expect(await project.callTool("workflow_run", { ...toolArguments, variables: { who: "Ann" } })).toMatch(
      /^Saved .*Hi Ann/s,
    );
    expect(await project.callTool("workflow_run", { name: "greet", variables: { who: "Bo" }, sync: true })).toContain(
      "Hi Bo",
    );
  });
});

describe("files", () => {
  test("a line range is attached with line numbers, and a file named diff is attached as a file", async () => {
    const project = await createProject({ files: { "a.js": "\ufeffone\r\ntwo\r\nthree\r\n", diff: "a file" } });
    expect(await project.readAttachments("a.js:1-2", "a.js#L3", "a.js:2-99", "diff")).toEqual([
      "a.js:1-2 (lines 1 to 2 of 3)\n1: one\n2: two",
      "a.js#L3 (lines 3 to 3 of 3)\n3: three",
      "a.js:2-99 (lines 2 to 3 of 3)\n2: two\n3: three",
      "a file",
    ]);
    await expect(project.readAttachments("a.js:4-5")).rejects.toThrow("the file has 3 lines");
  });

  test("a diff includes new files, starts at the merge base, and omits files that are denied for reading", async () => {
    const agentRules = [ALLOW_ALL, { action: "read", resource: "*.key", effect: "deny" }];
    const project = await createProject({ files: { "a.js": "old\n", "a.key": "1\n" }, caller: { agentRules } });
    const commitAll = () => [project.runGit("add", "-A"), project.runGit("commit", "-m", "x")];
    project.runGit("init", "-b", "main");
    expect((await project.readAttachments("diff"))[0]).toContain("+old");
    commitAll();
    expect(await project.readAttachments("diff")).toEqual(["Nothing has changed."]);
    project.runGit("branch", "work");
    project.write("later.js", "on main\n");
    commitAll();
    project.runGit("switch", "work");
    project.write("a.js", "committed\n");
    commitAll();
    for (const name of ["né w.js", "a.key", "b.key"])
      project.write(name, name.endsWith("key") ? "SECRET\n" : "fresh\n");
    const [uncommitted, branch, range] = await project.readAttachments("diff", "diff:main", "diff:main...HEAD");
    expect(uncommitted).toMatch(/not to be read: a.key, b.key\n.*né w.js.*\+fresh/s);
    expect(uncommitted).not.toMatch(/committed|SECRET/);
    expect(branch).toMatch(/\+committed.*\+fresh/s);
    expect(branch).not.toMatch(/on main|SECRET/);
    expect(range).toMatch(/\+committed\n$/);
    await expect(project.readAttachments("diff:--output=x")).rejects.toThrow(
      "is not a branch or commit in this repository",
    );
    await expect(project.readAttachments("a.key:1")).rejects.toThrow("denies it");
  });
});

test("a model reads, applies, reverts and discards held work, within its permissions", async () => {
  const script = ({ spec }) => {
    writeFileSync(join(spec.directory, "new.txt"), "made\n");
    return "Done.";
  };
  const project = await createProject({ script, files: { "a.txt": "a" } });
  for (const args of [["init"], ["add", "-A"], ["commit", "-m", "x"]]) project.runGit(...args);
  const runHeldTask = async () =>
    (await project.callTool("background_task", { prompt: "Go", land: "Hold", sync: true })).match(/bg_\w+/)[0];
  const hasNewFile = () => existsSync(join(project.directory, "new.txt"));
  const task_id = await runHeldTask();
  expect([await project.callTool("background_output", { task_id, diff: true }), hasNewFile()]).toEqual([
    expect.stringContaining("+made"),
    false,
  ]);
  project.caller.sessionRules = ["edit", "read"].map((action) => ({ action, resource: "new.*", effect: "deny" }));
  await expect(project.callTool("background_output", { task_id, apply: true })).rejects.toThrow("edit permission");
  await expect(project.callTool("background_output", { task_id, diff: true })).rejects.toThrow("read permission");
  project.caller.sessionRules = [];
  await project.callTool("background_output", { task_id, apply: true });
  expect(hasNewFile()).toBe(true);
  await project.callTool("background_cancel", { task_id, revert: true });
  const otherTaskId = await runHeldTask();
  expect(await project.callTool("background_cancel", { task_id: otherTaskId, discard: true })).toContain("Discarded");
  await expect(project.callTool("background_output", { task_id: otherTaskId, apply: true })).rejects.toThrow(
    "has no pending changes",
  );
  expect(hasNewFile()).toBe(false);
});

describe("unfinished jobs", () => {
  test("background_output waits no longer than its arguments specify, however often it is called", async () => {
    const project = await createProject({ script: hangForever });
    const [task_id] = (await project.callTool("background_task", { prompt: "Go" })).match(/bg_\w+/);
    for (const toolArguments of [{}, { block: false }, { block: "false", timeout: 9e6 }, { block: true, timeout: 1 }]) {
      expect(await project.callTool("background_output", { task_id, ...toolArguments })).toContain("arrives by itself");
      if (toolArguments.block !== undefined)
        expect(await project.callTool("background_output", toolArguments)).toContain(task_id);
    }
  });

  test("a cancellation names the agent that requested it", async () => {
    const project = await createProject({ script: hangForever });
    const [task_id] = (await project.callTool("background_task", { prompt: "Go" })).match(/bg_\w+/);
    expect(await project.callTool("background_cancel", { task_id })).toContain("Cancelled by orchestrator.");
  });
});
