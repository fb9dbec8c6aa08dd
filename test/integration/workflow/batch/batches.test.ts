import { describe, expect, test } from "bun:test";
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { readRawData } from "../../../../src/store/result-data";
import { formatBatchReply, listBatchItems } from "../../../support/batches";
import { hangForever } from "../../../support/fake-host";
import { useIsolatedProjects } from "../../../support/isolated-project";
import { execGit } from "../../../support/repository";

const createProject = useIsolatedProjects();
const FILES = ["a.txt", "b.txt", "c.txt"];
const EDIT_STEP = { id: "edit", for_each: FILES, batch: 3, prompt: "Append a line to {{item}}" };

function appendLine(turn, file: string, line = "new") {
  mkdirSync(dirname(join(turn.spec.directory, file)), { recursive: true });
  appendFileSync(join(turn.spec.directory, file), `${line}\n`);
}

/** Appends a line to each file that the message names as an item. */
function editFiles(turn) {
  const items = listBatchItems(turn.text);
  for (const file of items.length > 0 ? items : [/line to (\S+)/.exec(turn.text)[1]]) appendLine(turn, file);
  return items.length > 0 ? formatBatchReply(items.map((file) => `edited ${file}`)) : "edited alone";
}

async function createRepository(step: object, script = editFiles, settings = {}) {
  const files = { ...Object.fromEntries(FILES.map((file) => [file, "old\n"])), ".gitignore": "out\n" };
  const project = await createProject({ settings, steps: [{ ...EDIT_STEP, ...step }] }, { files, script });
  return Object.assign(project, {
    readFiles: () => FILES.map(project.read),
    countSessions: () => new Set(project.host.turns.map(({ session }) => session)).size,
  });
}

const listItemViews = (run) => run.views.filter(({ step }) => step.parent === "edit");
const EDITED_FILES = FILES.map(() => "old\nnew\n");
const MODES = [
  ["in the checkout", {}, {}],
  ["isolated", { isolate: true }, {}],
  ["under settings.land", {}, { land: "merge" }],
  ["as the only writer of the run's worktree", {}, { land: "merge", max_concurrent: 1 }],
] as const;

describe.each(MODES)("%s", (name, step, settings) => {
  test("one session edits all items, and an item that fails verify is repaired alone", async () => {
    const script = (turn) => {
      if (listBatchItems(turn.text).length > 0) return editFiles(turn);
      expect(turn.text).toMatch(/line to b.txt.*earlier session.*edited b.txt.*exited with code 1/s);
      appendLine(turn, "b.txt", "fixed");
      return "repaired";
    };
    const verify = "test {{item}} != b.txt || grep -q fixed {{item}}";
    const project = await createRepository({ ...step, verify }, script, settings);
    const run = await project.run({ name: "w" });
    expect([run.cause, project.countSessions()]).toEqual([undefined, 2]);
    expect(project.readFiles()).toEqual(["old\nnew\n", "old\nnew\nfixed\n", "old\nnew\n"]);
    expect(readRawData(run.result("edit"))).toEqual(["edited a.txt", "repaired", "edited c.txt"]);
    if (name !== "in the checkout")
      expect(listItemViews(run).map(({ tasks }) => tasks.at(-1).worktree.files)).toEqual(FILES.map((file) => [file]));
  });
});

describe.each(MODES.slice(0, 3))("%s", (name, step, settings) => {
  test("a batch that is cancelled after one edit resumes without losing or doubling it", async () => {
    const { promise: hasEdited, resolve } = Promise.withResolvers<void>();
    const project = await createRepository(
      step,
      (turn) => {
        appendLine(turn, "a.txt");
        resolve();
        return hangForever();
      },
      settings,
    );
    const job = await project.start({ name: "w" });
    await hasEdited;
    job.stop({ state: "cancelled", cause: "Cancelled." });
    await job.done;
    project.host.script = (turn) => {
      // Only the session that made the first edit knows of it.
      if (turn.session !== project.host.turns[0].session) return editFiles(turn);
      for (const file of FILES.slice(1)) appendLine(turn, file);
      return formatBatchReply(FILES);
    };
    expect((await project.run({ resume: job.id })).cause).toBeUndefined();
    expect([project.readFiles(), project.countSessions()]).toEqual([EDITED_FILES, name === "in the checkout" ? 1 : 2]);
  });

  test("answers that were not yet verified when the run stopped are not requested again", async () => {
    const project = await createRepository({ ...step, verify: 'test -e "$HOME" || sleep 60' }, editFiles, settings);
    const job = await project.start({ name: "w" });
    await new Promise((resolve) =>
      job.onEvent((event) => event.activity?.detail?.startsWith("verify") && resolve(undefined)),
    );
    job.stop({ state: "cancelled", cause: "Cancelled." });
    await job.done;
    mkdirSync(join(project.directory, "../home"), { recursive: true });
    expect((await project.run({ resume: job.id })).cause).toBeUndefined();
    expect([project.readFiles(), project.host.turns.length]).toEqual([EDITED_FILES, 1]);
  });
});

describe("edits that the items do not name", () => {
  test("are asked about, and go to the item that claims them; a failing item lands nothing", async () => {
    const project = await createRepository(
      { isolate: true, verify: "test {{item}} != c.txt", max_attempts: 1 },
      (turn) => {
        if (turn.text.startsWith("For which items"))
          return formatBatchReply(["", "", ""], [undefined, "b.test", "c.test"]);
        if (listBatchItems(turn.text).length === 0) return "No idea.";
        for (const file of ["b.test", "c.test"]) appendLine(turn, file);
        return editFiles(turn);
      },
    );
    const run = await project.run({ name: "w" });
    expect(run.cause).toContain("1 of 3 items failed");
    expect(execGit(project.directory, "status", "--short")).toBe(" M a.txt\n M b.txt\n?? b.test\n");
  });

  test("make their items run alone if two items share them, or if git ignores them", async () => {
    const script = (turn) => {
      const items = listBatchItems(turn.text);
      const reply = editFiles(turn);
      if (items.length === 0) return reply;
      for (const file of ["index.txt", "out/c.txt"]) appendLine(turn, file);
      return formatBatchReply(items, ["index.txt", "./index.txt", "out/c.txt"]);
    };
    const project = await createRepository({}, script, { land: "merge" });
    const run = await project.run({ name: "w" });
    expect(readRawData(run.result("edit"))).toEqual(FILES.map(() => "edited alone"));
    expect(execGit(project.directory, "status", "--short")).toBe(" M a.txt\n M b.txt\n M c.txt\n");
    expect(project.readFiles()).toEqual(EDITED_FILES);
  });
});

test("items land on a branch one by one, and one that fails their shared check gets a session of its own", async () => {
  const step = { branch: "topic", verify: "! grep -q BROKEN *.txt", max_attempts: 1 };
  const project = await createRepository(step, (turn) => {
    const isBatch = listBatchItems(turn.text).length > 0;
    if (!isBatch) expect(turn.text).toMatch(/line to b.txt.*do not make an edit twice.*exited with code 1/s);
    writeFileSync(join(turn.spec.directory, "b.txt"), isBatch ? "BROKEN\n" : "fixed\n");
    return isBatch ? editFiles(turn) : "repaired";
  });
  expect([(await project.run({ name: "w" })).cause, project.countSessions()]).toEqual([undefined, 2]);
  expect(project.git("log", "--format=", "--name-only", "main..topic").split("\n").sort()).toEqual(FILES);
  expect(project.git("show", "topic:b.txt")).toBe("fixed");
});

test("a cancelled item is dropped with its edit, and the others of its batch land", async () => {
  const project = await createRepository({ isolate: true }, async (turn) => {
    const [job] = project.app.manager.getSessionLiveJobs("ses_parent");
    const { id } = job.state.tasks.values().find(({ title }) => title.endsWith("b.txt"));
    await project.app.manager.submitRequest({ type: "cancel", id });
    return editFiles(turn);
  });
  const run = await project.run({ name: "w" });
  expect([run.state, project.readFiles()]).toEqual(["completed", ["old\nnew\n", "old\n", "old\nnew\n"]]);
});

test("with --changed, only the items whose files changed are in a batch", async () => {
  const project = await createRepository({ prompt: "Summarize {{item}}" }, ({ files }) =>
    formatBatchReply(files.map(({ name }) => readFileSync(join(project.directory, name), "utf8").trim())),
  );
  await project.run({ name: "w" });
  for (const file of ["a.txt", "c.txt"]) project.write(file, "later\n");
  const run = await project.run({ name: "w", changed: true });
  expect(project.prompts().map(listBatchItems)).toEqual([FILES, ["a.txt", "c.txt"]]);
  expect(readRawData(run.result("edit"))).toEqual(["later", "old", "later"]);
});

test("with on_no: stop, a no completes the run, starts no further step and lands nothing", async () => {
  const project = await createRepository({});
  const steps = [{ run: "echo new >> a.txt" }, { approve: "Go on?", on_no: "stop" }, { run: "echo new >> b.txt" }];
  project.define("w", { settings: { land: "merge" }, steps });
  project.caller.ask = async () => false;
  const run = await project.run({ name: "w" });
  expect([run.state, run.job.outcome.text]).toEqual(["completed", "The user said no.\nThe work so far was discarded."]);
  expect(project.readFiles()).toEqual(FILES.map(() => "old\n"));
  project.caller.ask = async () => true;
  await project.run({ resume: run.id });
  expect(project.readFiles()).toEqual(["old\nnew\n", "old\nnew\n", "old\n"]);
});
