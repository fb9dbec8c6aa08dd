import { expect, test } from "bun:test";
import { appendFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { toToolUse } from "../../../src/hosts/tool-use";
import { getReuseVerdicts } from "../../../src/jobs/reuse-summary";
import { describeDryRun } from "../../../src/operations/dry-run";
import { hangForever } from "../../support/fake-host";
import { execGit } from "../../support/repository";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();

const useTool = (turn, tool, args) => turn.guard(toToolUse("call", tool, args, turn.spec.directory));
const getVerdictsByTitle = ({ job }) =>
  Object.fromEntries(getReuseVerdicts(job).map(({ title, reused, why: reason }) => [title, reused || reason]));
const rerunChanged = async (project, request = {}) =>
  getVerdictsByTitle(await project.run({ name: "w", changed: true, ...request }));

/** Creates a project with a one-step workflow whose agent makes the tool calls in `calls`, and runs it once. */
async function runSingleStep(step, calls = [], options = {}) {
  const project = await createProject({
    workflows: { w: { agents: [{ id: "s", prompt: "Look.", ...step }] } },
    files: { "a.txt": "a", "src/b.txt": "b" },
    async script(turn) {
      for (const [tool, args] of calls) await useTool(turn, tool, args);
      return "seen";
    },
    ...options,
  });
  expect((await project.run({ name: "w" })).state).toBe("completed");
  return project;
}

test("only the item whose file changed reruns, with the steps that use its result", async () => {
  const project = await createProject({
    workflows: {
      w: {
        settings: { output_dir: "out/{{timestamp}}" },
        agents: [
          { id: "review", for_each: ["a", "b"], prompt: "Review {{item}}", output: "{{item}}.md" },
          { id: "sum", prompt: "Sum up {{review.output}}", output_schema: { type: "number" } },
          { id: "say", run: "echo {{sum.data}}" },
        ],
      },
    },
    files: { a: "1", b: "2" },
    async script(turn) {
      const path = turn.text.match(/^Review (\w)/)?.[1];
      if (!path) return `${project.host.turns.length}`;
      await useTool(turn, "read", { path });
      return `has ${project.read(path)}`;
    },
  });
  expect(await rerunChanged(project)).toMatchObject({ sum: "it has no earlier result" });
  const second = await project.run({ name: "w", changed: true });
  expect(getVerdictsByTitle(second)).toEqual({
    "review: a": true,
    "review: b": true,
    sum: true,
    say: "it is a command",
  });
  expect(second.result("say").text).toBe("3\n");
  expect(readFileSync(join(second.job.run.outputFolder, "a.md"), "utf8")).toBe("has 1");
  project.write("b", "3");
  const third = await project.run({ name: "w", changed: true });
  expect(third.text).toContain("Reused 1 of 4 results.\n- review: b ran: b changed\n- sum ran: its inputs changed");
  expect(project.host.turns).toHaveLength(5);
  await project.run({ name: "w" });
  expect(project.host.turns).toHaveLength(8);
});

test.each([
  ["prompt", { prompt: "Look again." }],
  ["model", { model: "mock/m2" }],
  ["settings", { settings: { temperature: 1 } }],
  ["agent", { subagent: "explore" }],
])("a change of %s reruns the step", async (property, overrides) => {
  const project = await runSingleStep({});
  project.define("w", { agents: [{ id: "s", prompt: "Look.", ...overrides }] });
  expect((await rerunChanged(project)).s).toBe(`its ${property} changed`);
  expect((await rerunChanged(project)).s).toBe(true);
});

test("a changed inserted file, instruction file or env value reruns the step, and no env value is stored", async () => {
  const prompt = "{{file:a.txt}} {{env.PLACE}}";
  const project = await runSingleStep({ prompt }, [["read", { path: "src/b.txt" }]], { env: { PLACE: "first-place" } });
  expect((await rerunChanged(project)).s).toBe(true);
  project.write("a.txt", "new");
  expect((await rerunChanged(project)).s).toBe("a.txt changed");
  project.write("AGENTS.md", "Be brief.");
  expect((await rerunChanged(project)).s).toContain("instruction files");
  project.write("src/AGENTS.md", "Be briefer.");
  expect((await rerunChanged(project)).s).toBe("src/AGENTS.md was created");
  project.app.env.PLACE = "second-place";
  expect((await rerunChanged(project)).s).toBe("its environment changed");
  const storedTexts = readdirSync(project.app.directories.data, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => readFileSync(join(entry.parentPath, entry.name), "utf8"));
  expect(storedTexts.join()).not.toContain("-place");
});

test.each([
  ["it wrote a.txt", {}, [["write", { path: "a.txt" }]]],
  ["it used bash", {}, [["bash", { command: "ls" }]]],
  ["it used webfetch", {}, [["webfetch", { url: "unused" }]]],
  ["it used notes_search", {}, [["notes_search", {}]]],
  ["it asked a person", {}, [["question", {}]]],
  ["it has a verify command", { verify: "true" }, []],
])("a step always runs if %s", async (reason, step, calls) => {
  expect((await rerunChanged(await runSingleStep(step, calls))).s).toBe(reason);
});

test("writing a step's own output file does not prevent reuse, and the file's content is reused", async () => {
  const project = await runSingleStep({ output: "report.md" }, [], {
    async script(turn) {
      const path = turn.text.match(/output file is (\S+)\./)[1];
      await useTool(turn, "write", { path });
      await Bun.write(path, "the report");
      await useTool(turn, "read", { path });
      return "Written.";
    },
  });
  const run = await project.run({ name: "w", changed: true });
  expect(getVerdictsByTitle(run).s).toBe(true);
  expect(readFileSync(run.result("s").file, "utf8")).toBe("the report");
});

test("a step that reads another step's output file depends on the current run's copy", async () => {
  const project = await createProject({
    workflows: {
      w: {
        agents: [
          { id: "make", run: "cat a", output: "made.txt" },
          { id: "s", prompt: "{{make.file}}" },
        ],
      },
    },
    files: { a: "1" },
    script: (turn) => useTool(turn, "read", { path: turn.text }).then(() => "read"),
  });
  await project.run({ name: "w" });
  expect((await rerunChanged(project)).s).toBe(true);
  expect((await rerunChanged(project)).s).toBe(true);
  project.write("a", "2");
  expect((await rerunChanged(project)).s).toContain("made.txt changed");
});

test.each([
  ["grep", { pattern: "x" }, true],
  ["glob", { pattern: "**/*.{ts,js}" }, true],
  ["glob", { pattern: "built/**/*.js" }, "built/x.js changed"],
  ["glob", { pattern: "**/*" }, "built/x.js changed"],
  ["grep", { pattern: "x", include: "*" }, "built/x.js changed"],
  ["lsp", {}, "built/x.js changed"],
])("%s %j depends on an ignored directory only if it can match files in it", async (tool, args, verdict) => {
  const project = await createProject({
    workflows: { w: { settings: { output_dir: "out-{{timestamp}}" }, agents: [{ id: "s", prompt: "Look." }] } },
    files: { ".gitignore": "built/\n", "built/x.js": "1" },
    script: (turn) => useTool(turn, tool, args).then(() => "seen"),
  });
  execGit(project.directory, "init", "-q");
  await project.run({ name: "w" });
  expect((await rerunChanged(project)).s).toBe(true);
  project.write("built/x.js", "2");
  expect((await rerunChanged(project)).s).toBe(verdict);
  project.write("new.ts", "");
  expect((await rerunChanged(project)).s).toBe("new.ts changed");
});

test("an attached output is compared by its content on disk, which a later command can change", async () => {
  const agents = [
    { id: "make", run: "echo same", output: "made.txt" },
    { id: "amend", run: "cat a.txt >> {{make.file}}" },
    { id: "s", prompt: "{{make.output}}" },
  ];
  const project = await runSingleStep({}, [], { workflows: { w: { agents } } });
  expect((await rerunChanged(project)).s).toBe(true);
  project.write("a.txt", "new");
  expect((await rerunChanged(project)).s).toContain("made.txt changed");
});

test("a file is fingerprinted before the tool reads it", async () => {
  let isFirst = true;
  const project = await createProject({
    workflows: { w: { agents: [{ id: "s", prompt: "Look." }] } },
    files: { "src/a": "1" },
    async script(turn) {
      await useTool(turn, "grep", { pattern: "1", path: "src" });
      if (isFirst) project.write("src/a", "2");
      isFirst = false;
      return "seen";
    },
  });
  await project.run({ name: "w" });
  expect((await rerunChanged(project)).s).toBe("src changed while it last ran");
});

test("an interrupted and resumed step is not reused, because its first reads are unknown", async () => {
  const project = await createProject({ workflows: { w: { agents: [{ id: "s", prompt: "Look." }] } } });
  const promptReceived = Promise.withResolvers<void>();
  project.host.script = () => {
    promptReceived.resolve();
    return hangForever();
  };
  const { id } = await project.start({ name: "w" });
  await promptReceived.promise;
  await project.restart();
  project.host.script = () => "seen";
  await project.run({ resume: id });
  expect((await rerunChanged(project)).s).toContain("did not finish");
});

test("among 5,000 past runs, only the last one's journal is read", async () => {
  const project = await runSingleStep({});
  const directory = join(project.app.directories.data, "history");
  const file = join(directory, readdirSync(directory)[0]);
  const oldEntries = Array.from({ length: 5000 }, (_, index) => `\n["run_${`${index}`.padStart(8, "0")}"]`);
  writeFileSync(file, oldEntries.join("") + readFileSync(file, "utf8"));
  appendFileSync(file, '\n["run_torn');
  const { store } = project.app;
  const readJob = store.read.bind(store);
  const ids = [];
  store.read = (id) => ids.push(id) && readJob(id);
  const live = await project.start({ name: "w", changed: true });
  expect(getVerdictsByTitle({ job: await live.done }).s).toBe(true);
  expect(ids).toHaveLength(1);
});

test("a dry run forecasts from earlier full runs, scaled to the item count", async () => {
  let cost = 1;
  const project = await createProject({
    workflows: { w: { agents: [{ id: "each", for_each: "files", prompt: "{{item}}" }] } },
    script(turn) {
      turn.onProgress({ type: "usage", usage: { input: 900, output: 100, cost } });
      return "ok";
    },
  });
  const request = { name: "w", variables: { files: "a,b" } };
  const describeForecast = (overrides = {}) =>
    describeDryRun(project.app, project.caller, { ...request, ...overrides });
  expect(await describeForecast()).toContain("No forecast: this workflow has no earlier runs");
  await project.run(request);
  expect(await describeForecast()).toMatch(/Forecast from 1 earlier run: cost \$2.00, tokens 2,000, time \d/);
  cost = 3;
  await project.run(request);
  await project.run({ ...request, changed: true });
  expect(await describeForecast()).toContain("from 2 earlier runs: cost $4.00 ($2.00 to $6.00)");
  expect(await describeForecast({ variables: { files: "a,b,c,d" } })).toContain(
    "cost $8.00 ($4.00 to $12.00), tokens 4,000",
  );
  expect(await describeForecast({ model: "mock/m2" })).toContain("on another model");
});
