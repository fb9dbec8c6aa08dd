import { describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { readMaskedPrompt, readMaskedText, readRawChunks, readRawText } from "../../../../src/store/outputs";
import { readRawData } from "../../../../src/store/result-data";
import { claimOutputDirectory } from "../../../../src/workflow/outputs/output-files";
import { readJournal } from "../../../support/journal";
import { ALLOW_ALL, useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const getCommandOutput = (command) => execFileSync("sh", ["-c", command], { maxBuffer: 1e8 });
const readBytes = (output) => Buffer.concat([...readRawChunks(output)]);
const getDirectorySize = (directory) =>
  readdirSync(directory, { recursive: true }).reduce((sum, name) => sum + statSync(join(directory, name)).size, 0);

describe("a command's output", () => {
  test.each([
    ["five million characters", "seq 1 800000"],
    ["gzip", "seq 1 1000 | gzip -n"],
    ["Latin-1", "printf 'caf\\351\\n'"],
    ["a BOM and CRLF, with no final break", "printf '\\357\\273\\277a\\r\\nb'"],
  ])("of %s reaches its file, a later step and the run's result, across a resume", async (_, run) => {
    const agents = [
      { id: "named", run, output: "named.bin" },
      { id: "bare", run },
      { id: "gate", run: "test -f go" },
      { id: "pass", run: "mv {{bare.file}} moved && cat {{named.file}}" },
    ];
    const project = await createProject({ workflows: { w: { settings: { output_dir: "out" }, agents } } });
    const { id } = await project.run({ name: "w" });
    project.write("go", "");
    await project.restart();
    const { job, result } = await project.run({ resume: id });
    const files = ["out/named.bin", "moved"].map((name) => readFileSync(join(project.directory, name)));
    const expected = getCommandOutput(run);
    for (const bytes of [...files, readBytes(job.outcome), readBytes(result("bare"))])
      expect(bytes.equals(expected)).toBe(true);
    expect(Buffer.byteLength(readJournal(project.app.store, id))).toBeLessThan(60_000);
  });

  test("is interpolated into a later command in full, and is rejected if it is not UTF-8", async () => {
    const agents = [
      { id: "long", run: "seq 1 800000" },
      { id: "count", run: "printf '%s\\n' {{long.output}} | cksum" },
      { id: "latin", run: "printf 'caf\\351'" },
      { id: "seen", run: "true", condition: "latin.output.includes('caf')" },
      { id: "use", run: "touch {{latin.output}}" },
    ];
    const project = await createProject({ workflows: { w: { agents } } });
    const { result, states, views } = await project.run({ name: "w" });
    expect(result("count").text).toBe(getCommandOutput("seq 1 800000 | cksum").toString());
    expect(states.seen).toBe("completed");
    expect(result("use").cause).toContain("is not UTF-8 text. Read it from {{latin.file}}");
    expect(readMaskedPrompt(views[1].tasks[0], 1e7)).toContain("\n400000\n");
  });

  test("is stored once, although an item, its step and the run all return it", async () => {
    const agents = [{ id: "each", for_each: [1, 2, 3], run: "echo; seq {{item}} 100000; echo" }];
    const project = await createProject({ workflows: { w: { agents } } });
    const { id, job, result } = await project.run({ name: "w" });
    const texts = [1, 2, 3].map((firstNumber) => getCommandOutput(`seq ${firstNumber} 100000`).toString());
    expect(readRawText(job.outcome)).toBe(texts.map((text, index) => `## ${index + 1}\n\n${text.trim()}`).join("\n\n"));
    expect(readRawData(result("each"))).toEqual(texts.map((text) => `\n${text}`));
    expect(getDirectorySize(project.app.store.getJobDirectory(id))).toBeLessThan(texts.join("").length * 1.1);
  });

  test("whose file was deleted is an error, and is never replaced by its excerpt", async () => {
    const agents = [
      { id: "a", run: "seq 1 5000" },
      { id: "b", run: "test -f go && echo {{a.output}} > got" },
    ];
    const project = await createProject({ workflows: { w: { agents } } });
    const { id, result } = await project.run({ name: "w" });
    rmSync(result("a").stored.file);
    project.write("go", "");
    expect(readMaskedText(result("a"))).toContain("left out");
    const cause = await project.run({ resume: id }).then(
      (run) => run.cause,
      (error) => error.message,
    );
    expect(cause).toContain("has been deleted");
    expect(readdirSync(project.directory)).not.toContain("got");
  });
});

test("a command reads the run's output files without a prompt, but no other file outside the project", async () => {
  const agents = [
    { id: "named", run: "echo one", output: "one.txt" },
    { id: "bare", run: "echo two" },
    { id: "own", run: "cat {{named.file}} {{bare.file}}" },
    { id: "other", run: "cat {{output_dir}}/../../../project.json" },
  ];
  const runWithExternalEffect = async (effect) => {
    const agentRules = [ALLOW_ALL, { action: "external_directory", resource: "*", effect }];
    return (await createProject({ workflows: { w: { agents } }, caller: { agentRules, attended: false } })).run({
      name: "w",
    });
  };
  const { result } = await runWithExternalEffect("ask");
  expect(result("own").text).toBe("one\ntwo\n");
  expect(result("other").cause).toContain("external_directory");
  expect((await runWithExternalEffect("deny")).result("own").cause).toContain("denies it");
});

test("a long answer and its data are intact after a resume, which calls no model again", async () => {
  const files = Array.from({ length: 500 }, (_, index) => `src/file-${index}.ts`);
  const agents = [
    { id: "find", prompt: "Find.", output_schema: { type: "object" } },
    { id: "say", prompt: "Say {{find.data.files.length}}." },
    { id: "use", run: "test -f go && echo {{find.data.files.250}}" },
  ];
  const project = await createProject({ workflows: { w: { agents } }, script: () => JSON.stringify({ files }) });
  const { id } = await project.run({ name: "w" });
  project.write("go", "");
  expect((await project.run({ resume: id })).job.outcome.text).toBe("src/file-250.ts\n");
  expect(project.prompts()).toHaveLength(2);
});

test("stderr and a failed verify's output are stored in full, and a failed run has no output", async () => {
  const agents = [
    { id: "a", run: "echo made; echo careful >&2" },
    { id: "b", run: "echo tried", verify: "seq 1 50000; exit 3" },
  ];
  const project = await createProject({ workflows: { w: { agents } } });
  const { views, job } = await project.run({ name: "w" });
  const [[runRecord], [verifyRecord]] = views.map(({ tasks }) => tasks[0].commands);
  expect(runRecord).toMatchObject({ role: "run", printed: { text: "careful\n" } });
  expect(verifyRecord).toMatchObject({ role: "verify", command: "seq 1 50000; exit 3", failure: "exited with code 3" });
  expect(readMaskedText(verifyRecord.printed)).toBe(getCommandOutput("seq 1 50000").toString());
  expect(job.outcome).toMatchObject({ state: "failed", text: "" });
});

describe("a missing output", () => {
  const skippedStep = { id: "off", run: "ls", condition: "false" };
  const continueOnError = { continue_on_error: true };

  test("is empty in for_each, in a command and in a condition", async () => {
    const agents = [
      skippedStep,
      { id: "each", for_each: "off.output", run: "touch item" },
      { id: "again", for_each: "each.output", run: "touch item" },
      { id: "tested", condition: "off.output != ''", run: "touch tested" },
      { id: "echo", run: "echo [{{off.output}}] [{{each.output}}] {{off.output | default: 'none'}}" },
    ];
    const project = await createProject({ workflows: { w: { agents } } });
    expect((await project.run({ name: "w" })).job.outcome.text).toBe("[] [] none\n");
    expect(readdirSync(project.directory)).toEqual([".opencode"]);
  });

  test("renders as an explanation in a prompt, but is falsy and empty in blocks and filters", async () => {
    const prompt =
      "{{off.output}}|{{#if off.output}}set{{/if}}|{{#each off.output}}item{{/each}}|{{off.output | default: 'none'}}";
    const project = await createProject({
      workflows: { w: { agents: [skippedStep, { id: "ask", prompt }] } },
      script: () => "ok",
    });
    await project.run({ name: "w" });
    expect(project.prompts()).toEqual(['(No output: "off" was skipped)|||none']);
  });

  test("of a step that failed is an error in a list or a command", async () => {
    const agents = [
      { id: "list", run: "ls nothere", settings: continueOnError },
      { id: "each", for_each: "list.output", run: "touch item", settings: continueOnError },
      { id: "ask", prompt: "Which folder?", settings: continueOnError },
      { id: "use", run: "touch ./{{ask.output}}item" },
    ];
    const script = () => ({ ok: false, reason: "filtered", cause: "Refused.", text: "" });
    const project = await createProject({ workflows: { w: { agents } }, script });
    const { result } = await project.run({ name: "w" });
    expect(result("each").cause).toContain('"list" failed, so it gave no list');
    expect(result("use").cause).toContain("No value for ask.output");
    expect(readdirSync(project.directory)).toEqual([".opencode"]);
  });
});

test("the search for an unused output directory terminates", async () => {
  const { directory } = await createProject();
  const claimsDirectory = join(directory, "claims");
  const getDailyDirectory = (timestamp) => join(directory, timestamp.slice(0, 8));
  const directories = [1, 2].map(
    () => claimOutputDirectory(getDailyDirectory, "20270102-154500", claimsDirectory).outputFolder,
  );
  expect(directories).toEqual([join(directory, "20270102"), join(directory, "20270102", "20270102-154500")]);

  const getOneOfTwoDirectories = (timestamp) => join(directory, timestamp.endsWith("-2") ? "a" : "b");
  for (const name of ["a", "b"]) mkdirSync(join(directory, name));
  expect(() => claimOutputDirectory(getOneOfTwoDirectories, "20270102-154500", claimsDirectory)).toThrow(
    "Put {{run_id}} in it",
  );
});
