import { describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { authorizeAccess } from "../../../src/actions/permissions/authorize";
import { parseJsonc } from "../../../src/config/jsonc";
import { readConfigLayer } from "../../../src/config/layer";
import { extractJson, validateJsonSchema } from "../../../src/formats/schemas/json-schema";
import { evaluateExpression, parseCondition } from "../../../src/formats/templates/condition";
import { compileTemplate, renderTemplate } from "../../../src/formats/templates/template";
import { parseSingleYamlDocument } from "../../../src/formats/yaml/parse";
import { readJournal } from "../../support/journal";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const createNestedBrackets = (depth) => "[".repeat(depth) + "]".repeat(depth);
const createRange = (length) => Array.from({ length }, (_, index) => index);
const createPermissionRule = (action, resource, effect) => ({ action, resource, effect });
const createUnattendedCaller = (...rules) => ({ agentRules: [ALLOW_ALL, ...rules], attended: false });
const createOutputWorkflow = (output_dir, output, stepOptions = {}) => ({
  settings: { output_dir },
  agents: [{ id: "a", run: "echo hi", output, ...stepOptions }],
});

describe("size limits", () => {
  test("a config may nest 64 levels deep, and must be a regular file", async () => {
    expect(parseJsonc(createNestedBrackets(64), "f").syntaxError).toBeUndefined();
    expect(parseJsonc(`{"a": "${"[".repeat(99)}"}`, "f").syntaxError).toBeUndefined();
    expect(parseJsonc(`\n\n${createNestedBrackets(100_000)}`, "f").syntaxError).toMatchObject({
      line: 3,
      column: 65,
      cause: "This is nested more than 64 levels deep.",
    });
    const pipe = join((await createProject()).directory, "pipe");
    execFileSync("mkfifo", [pipe]);
    expect(readConfigLayer(pipe).blockingErrors[0].cause).toContain("it is not a file");
  });

  test("YAML with too many tokens or documents is rejected", () => {
    expect(parseSingleYamlDocument("---\na: 1\n".repeat(2001), "f").diagnostics[0].cause).toContain(
      "over 2000 documents",
    );
    expect(parseSingleYamlDocument("\n".repeat(2_000_001), "f").diagnostics[0].cause).toContain(
      "over 2000000 YAML tokens",
    );
  });

  test("a template has a block limit, and reports a bounded number of problems", () => {
    const listProblemCauses = (source) => compileTemplate(source).problems.map(({ cause }) => cause);
    expect(listProblemCauses("{{#if a}}{{/if}}".repeat(2000))).toEqual([]);
    expect(listProblemCauses("{{#if a}}{{/if}}".repeat(2001))).toEqual(["A template may have at most 2000 blocks."]);
    expect(listProblemCauses("{{#if a}}".repeat(1000))).toEqual(["A template may have at most 64 nested blocks."]);
    expect(listProblemCauses("{{#x y}}".repeat(1000))).toHaveLength(100);
  });

  test("functions cannot grow a value past the text length limit", () => {
    const context = { lookup: () => 'a"a' };
    const longText = "a".repeat(500);
    for (const pipes of [` | replace "a" "${longText}"`.repeat(5), " | json".repeat(40)])
      expect(() => renderTemplate(compileTemplate(`{{x${pipes}}}`), context)).toThrow("over 16000000 characters");
    const growingCondition = parseCondition(`x${`.split('').join('${longText}')`.repeat(5)}`);
    expect(() => evaluateExpression(growingCondition, context)).toThrow("over 16000000 characters");
  });

  test("a condition may nest 64 levels deep, not counting brackets in strings", () => {
    expect(parseCondition(`${createNestedBrackets(64)} == '${"(".repeat(99)}'`).names).toEqual([]);
    expect(() => parseCondition(createNestedBrackets(1500))).toThrow("Brackets may nest 64 deep");
  });

  test("JSON that is nested too deeply is reported as a problem, and a long code fence is parsed", () => {
    expect(extractJson(createNestedBrackets(100), {}).ok).toBe(true);
    expect(extractJson(createNestedBrackets(2000), {}).problems).toEqual([
      "The JSON is nested more than 100 levels deep.",
    ]);
    expect(extractJson(`So:\n\`\`\`json\n${"\n".repeat(3_000_000)}[1]\n\`\`\``, {}).value).toEqual([1]);
  });

  test("a schema whose validation would not terminate is rejected", () => {
    const createBranchingSchema = (index) => ({ allOf: [1, 2].map(() => ({ $ref: `#/$defs/d${index + 1}` })) });
    const $defs = {
      ...Object.fromEntries(createRange(60).map((index) => [`d${index}`, createBranchingSchema(index)])),
      d60: {},
    };
    expect(() => validateJsonSchema({ $ref: "#/$defs/d0", $defs }, {})).toThrow("takes over 5 s to apply");
    expect(() => validateJsonSchema({ $ref: "#" }, {})).toThrow("leads back to itself");
  });
});

describe("run limits", () => {
  const createWorkflowChain = (length, createSteps) =>
    Object.fromEntries(
      createRange(length + 1).map((index) => [
        `w${index}`,
        { agents: index < length ? createSteps(`w${index + 1}`) : [{ id: "a", run: "true" }] },
      ]),
    );

  test("inner workflows that expand to too many steps are rejected before the run starts", async () => {
    const project = await createProject({
      workflows: createWorkflowChain(7, (workflow) => createRange(20).map((index) => ({ id: `s${index}`, workflow }))),
    });
    await expect(project.start({ name: "w0" })).rejects.toThrow("100000 steps, items and rounds at most");
  });

  test("the nesting limit applies to a workflow that was first referenced at a lower depth", async () => {
    const project = await createProject({ workflows: createWorkflowChain(8, (workflow) => [{ id: "a", workflow }]) });
    const steps = ["w4", "w0"].map((workflow) => ({ id: workflow, workflow }));
    await expect(project.start({ steps })).rejects.toThrow("nest over 8 deep");
  });

  test("no step starts once the total result size exceeds the limit", async () => {
    const answer = "x".repeat(26_000_000);
    const project = await createProject({ script: () => answer });
    const run = await project.run({ steps: createRange(6).map((index) => ({ id: `s${index}`, prompt: "Go" })) });
    expect(run.cause).toContain("results are over 100000000 characters");
    expect(project.host.turns).toHaveLength(4);
  });

  test("a command may write in the output directory, and an oversized output file is not read", async () => {
    const formatWriteCommand = (bytes) => `dd if=/dev/null of={{output_dir}}/x bs=1 seek=${bytes}`;
    const project = await createProject();
    expect((await project.run({ steps: [{ id: "a", run: formatWriteCommand(1) }] })).state).toBe("completed");
    expect(
      (await project.run({ steps: [{ id: "a", run: formatWriteCommand(257_000_000), output: "x" }] })).cause,
    ).toContain("is over 256 MB");
  });
});

describe("output files", () => {
  test("a template value cannot escape the workflow's output directory", async () => {
    const workflows = {
      item: createOutputWorkflow("o", "notes/{{item}}", { for_each: ["../x"] }),
      folder: createOutputWorkflow("o/{{n}}", "x"),
    };
    const project = await createProject({ workflows });
    expect((await project.run({ name: "item" })).text).toContain('holds ".."');
    expect((await project.run({ name: "folder", variables: { n: "../src" } })).cause).toContain(
      'contains "..". Remove the ".." from its value',
    );
    expect(["o/x", "src"].filter((path) => existsSync(join(project.directory, path)))).toEqual([]);
  });

  test("an output is not written through a symlink or to a named pipe", async () => {
    const project = await createProject({
      workflows: { w: createOutputWorkflow("o", "{{item}}", { for_each: ["link", "up/mine", "pipe"] }) },
      files: { mine: "mine" },
    });
    mkdirSync(join(project.directory, "o"));
    symlinkSync("../mine", join(project.directory, "o/link"));
    symlinkSync("..", join(project.directory, "o/up"));
    execFileSync("mkfifo", [join(project.directory, "o/pipe")]);
    expect((await project.run({ name: "w" })).cause).toContain("3 of 3 items failed");
    expect(project.read("mine")).toBe("mine");
  });

  test("two items cannot share a file", async () => {
    const for_each = [1, 2].map((line) => ({ name: "a", line }));
    const project = await createProject({ workflows: { w: createOutputWorkflow("o", "{{item.name}}", { for_each }) } });
    expect((await project.run({ name: "w" })).cause).toContain("have the same output");
  });

  test("each output file requires the edit permission", async () => {
    const finalOutputWorkflow = { ...createOutputWorkflow("p"), output: { file: "x.lock" } };
    const caller = createUnattendedCaller(
      createPermissionRule("edit", "*.lock", "deny"),
      createPermissionRule("edit", "*.json", "ask"),
    );
    const project = await createProject({
      workflows: {
        step: createOutputWorkflow("o", "x.lock"),
        asks: createOutputWorkflow("q", "x.json"),
        final: finalOutputWorkflow,
      },
      caller,
    });
    expect((await project.run({ name: "step" })).cause).toContain('edit "*.lock" denies it');
    expect((await project.run({ name: "final" })).cause).toContain('edit "*.lock" denies it');
    expect((await project.run({ name: "asks" })).cause).toContain("needs a person's approval");
    expect(["o/x.lock", "p/x.lock", "q/x.json"].filter((path) => existsSync(join(project.directory, path)))).toEqual(
      [],
    );
  });

  test("the user is prompted once for all of a run's outputs", async () => {
    const permissionRequests = [];
    const caller = {
      agentRules: [ALLOW_ALL, createPermissionRule("edit", "*", "ask")],
      ask: async (request) => permissionRequests.push(request) > 0,
    };
    const project = await createProject({
      workflows: { w: createOutputWorkflow("o", "{{item}}", { for_each: ["x", "y"] }) },
      caller,
    });
    expect((await project.run({ name: "w" })).state).toBe("completed");
    expect(permissionRequests).toHaveLength(1);
    expect(project.read("o/y")).toBe("hi\n");
  });

  test("a path outside the project needs approval unless it is a literal in a user-scope workflow", async () => {
    const workflows = { cloned: createOutputWorkflow("../out", "x") };
    const files = {
      "../home/.opun/workflows/spelt.yaml": JSON.stringify(createOutputWorkflow("../out", "x")),
      "../home/.opun/workflows/given.yaml": JSON.stringify(createOutputWorkflow("{{to}}", "x")),
    };
    const project = await createProject({
      workflows,
      files,
      caller: createUnattendedCaller(createPermissionRule("external_directory", "*", "ask")),
    });
    expect((await project.run({ name: "cloned" })).cause).toContain("external_directory");
    expect((await project.run({ name: "spelt" })).state).toBe("completed");
    expect((await project.run({ name: "given", variables: { to: "../other" } })).cause).toContain("external_directory");
    const steps = [{ id: "a", run: "true", settings: { wait_for_file: "../out/x" } }];
    expect((await project.run({ steps })).cause).toContain("external_directory");

    const deniedProject = await createProject({
      files,
      caller: createUnattendedCaller(createPermissionRule("external_directory", "*", "deny")),
    });
    expect((await deniedProject.run({ name: "spelt" })).state).toBe("completed");
    expect(existsSync(join(deniedProject.directory, "../out"))).toBe(false);
  });
});

test("the permission for a dangling symlink is evaluated on its target", async () => {
  const { directory } = await createProject();
  symlinkSync("../outside.txt", join(directory, "link"));
  const access = { rules: [ALLOW_ALL, createPermissionRule("external_directory", "*", "deny")], project: directory };
  await expect(authorizeAccess(access, { write: "link" })).rejects.toThrow("external_directory");
});

test("a resumed run has only the permissions of the agent that resumes it", async () => {
  const agents = [
    { id: "a", run: "test -e go" },
    { id: "reads", parallel: true, depends_on: ["a"], prompt: "{{file:notes}}" },
    { id: "runs", parallel: true, depends_on: ["a"], run: "{{program}} made" },
    { id: "writes", parallel: true, depends_on: ["a"], prompt: "Go", output: "x.lock" },
  ];
  const workflows = { w: { settings: { output_dir: "o", stop_on_error: false }, agents } };
  const project = await createProject({ workflows, files: { notes: "private" } });
  const { id } = await project.run({ name: "w", variables: { program: "touch" } });
  project.write("go", "");
  const denyRules = [
    createPermissionRule("read", "notes", "deny"),
    createPermissionRule("bash", "touch *", "deny"),
    createPermissionRule("edit", "*.lock", "deny"),
  ];
  Object.assign(project.caller, createUnattendedCaller(...denyRules));
  const run = await project.run({ resume: id });
  for (const step of ["reads", "runs", "writes"]) expect(run.result(step).cause).toContain("denies it");
  expect(project.host.turns).toEqual([]);
});

test("an environment value is masked in the journal, also as an object key and when JSON-escaped", async () => {
  const SIGNING_KEY = 'first"Zq9\nsecond\\Zq9';
  const agents = [
    { id: "a", run: "printf '{%s: 1}' {{env.SIGNING_KEY | json}}", output_schema: { type: "object" } },
    { id: "b", run: "test -e go && printf %s {{a.output}} {{a.data}} > seen" },
  ];
  const project = await createProject({ workflows: { w: { agents } }, env: { SIGNING_KEY } });
  const { id } = await project.run({ name: "w" });
  project.write("go", "");
  await project.run({ resume: id });
  const key = JSON.stringify(SIGNING_KEY);
  expect(project.read("seen")).toBe(`{${key}: 1}{${key}:1}`);
  expect(readJournal(project.app.store, id)).not.toContain("Zq9");
});

test("Object.prototype property names are not resolved as values or silently dropped", async () => {
  const workflows = {
    env: { agents: [{ id: "a", run: "echo {{env.constructor}}" }] },
    own: "agents: [{id: a, run: echo, variables: {__proto__: x}}]",
  };
  const project = await createProject({ workflows });
  await expect(project.start({ name: "env" })).rejects.toThrow("constructor is not set");
  const { library } = await project.app.loadSnapshot();
  expect(library.diagnostics.map(({ cause }) => cause)).toEqual(['"__proto__" is ignored here.']);
});
