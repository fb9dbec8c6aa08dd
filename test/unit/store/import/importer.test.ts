import { afterEach, beforeEach, expect, spyOn, test } from "bun:test";
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ProjectDatabase } from "../../../../src/store/database";
import { localDisk } from "../../../../src/store/disk";
import { JobStore } from "../../../../src/store/job-store";
import { acquireOwnership } from "../../../../src/store/owner";
import { appendOldEvents, COMPLETED_OUTCOME, importFixture, readJournal } from "../../../support/journal";

const ID = "run_00000001";
const TASK = `${ID}.1`;
const END_EVENTS = [
  { type: "task.ended", task: TASK, outcome: COMPLETED_OUTCOME },
  { type: "job.ended", outcome: COMPLETED_OUTCOME },
] as const;
const DELIVERED_EVENT = { type: "job.delivered" } as const;

let root: string;
beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), "opun-import-"));
});
afterEach(() => rmSync(root, { recursive: true }));

const getJobPath = (name: string, id = ID) => join(root, "jobs", id, name);
const listOldFiles = () =>
  readdirSync(root, { recursive: true, withFileTypes: true }).flatMap((entry) =>
    entry.isFile() && !entry.name.startsWith("opun.db") ? entry.name : [],
  );

function writeOldRun(events = [], id = ID, format = 2) {
  appendOldEvents(root, id, [
    { type: "job.opened", format, id, title: "old", parent: { session: "ses_1" }, directory: "/project" },
    { type: "task.queued", task: `${id}.1`, title: "step", agent: "explore", prompt: "Where?" },
    { type: "task.session", task: `${id}.1`, session: `ses_of_${id}`, model: "acme/quick" },
    ...events,
  ]);
}

test("an imported journal has the lines of its file, in format 3", async () => {
  using store = await importFixture("format-2/data");
  const text = readFileSync(
    join(import.meta.dirname, "../../../stored/format-2/data/jobs/run_rxvozxv4/journal.jsonl"),
    "utf8",
  );
  expect(readJournal(store, "run_rxvozxv4")).toBe(text.replace('"format":2', '"format":3'));
  expect(existsSync(join(store.getJobDirectory("run_rxvozxv4"), "journal.jsonl"))).toBe(false);
});

test("amendments, lists and child sessions carry over, and no old file remains", async () => {
  writeOldRun([...END_EVENTS, DELIVERED_EVENT]);
  const worktree = { key: "k", state: "reverted", files: ["a"] };
  mkdirSync(getJobPath("amendments"));
  writeFileSync(getJobPath("amendments/1.json"), JSON.stringify({ type: "task.worktree", task: TASK, worktree }));
  writeFileSync(getJobPath("summary.json"), "{}");
  writeFileSync(join(root, "lists/ses_fork.txt"), `\n${ID}`);
  await JobStore.open(root);
  expect(listOldFiles()).toEqual([]);
  const store = new JobStore(root);
  expect([undefined, "ses_1", "ses_fork"].map((session) => store.listJobIds(session))).toEqual([[ID], [ID], [ID]]);
  expect(store.resolveId(`ses_of_${ID}`)).toBe(TASK);
  expect(store.read(ID).tasks.get(TASK).worktree).toEqual(worktree);
});

test("a partial line loses no other event, and the job of a dead process is imported as interrupted", async () => {
  writeOldRun();
  appendFileSync(getJobPath("journal.jsonl"), '{"at":1,"type":"task.en!\n{"at":2,"type":"job.delivered"}\n{"at":3,"ty');
  writeFileSync(getJobPath("owner.0"), "0 0");
  const store = await JobStore.open(root);
  expect(store.read(ID)).toMatchObject({ delivered: true, endedAt: 2, outcome: { state: "interrupted" } });
  expect([store.read(ID).tasks.get(TASK).prompt, listOldFiles()]).toEqual(["Where?", []]);
});

test("a job that an earlier version owns is followed and can be cancelled, but is not taken over", async () => {
  writeOldRun();
  const release = acquireOwnership(localDisk, getJobPath(""));
  const store = await JobStore.open(root);
  const readJob = store.createIncrementalReader(ID);
  await store.importOldJobs(ID);
  expect([store.isOwnedByOldVersion(ID), store.readSummary(ID).state, readJob().outcome]).toEqual([
    true,
    "queued",
    undefined,
  ]);
  expect([store.listJobIds(), store.listJobIds("ses_1"), store.resolveId(`ses_of_${ID}`)]).toEqual([[ID], [ID], TASK]);
  expect(() => store.resume(ID, { session: "ses_2" })).toThrow("is still running");
  expect(await store.removeJobs([ID])).toEqual([]);
  await store.sendRequest({ type: "cancel", id: ID });
  expect(readdirSync(join(root, "requests"))).toEqual([expect.stringContaining(ID)]);
  await store.appendEvent(ID, { type: "task.noted", task: TASK, kind: "retry", text: "From the new version." });

  appendOldEvents(root, ID, [...END_EVENTS]);
  release();
  expect(readJob().outcome).toEqual(COMPLETED_OUTCOME);
  await store.importOldJobs();
  expect(listOldFiles()).toEqual([]);
  expect(readJob().outcome).toEqual(COMPLETED_OUTCOME);
  expect(readJob().tasks.get(TASK).notes).toMatchObject([{ text: "From the new version." }]);
});

test("a job that an earlier version starts after the import is listed in order", async () => {
  writeOldRun();
  const store = await JobStore.open(root);
  const header = { title: "new", parent: { session: "ses_1" }, directory: "/" };
  const { id } = new JobStore(root, () => Date.now() + 60_000).create("run", header).job;
  writeOldRun([], "run_00000002");
  await store.importOldJobs();
  expect([store.listJobIds(), listOldFiles()]).toEqual([[ID, "run_00000002", id], []]);
});

test("an earlier version can still record the delivery of a recent result", async () => {
  writeOldRun([...END_EVENTS]);
  const store = await JobStore.open(root);
  expect([store.read(ID).delivered, existsSync(getJobPath("journal.jsonl"))]).toEqual([false, true]);
  appendOldEvents(root, ID, [DELIVERED_EVENT]);
  await store.importOldJobs();
  expect([store.read(ID).delivered, listOldFiles()]).toEqual([true, []]);
});

test.each(["a resume", "pruning", "a day"])("an undelivered result's journal file is gone after %s", async (cause) => {
  writeOldRun(END_EVENTS.map((event) => ({ ...event, ...(cause === "a day" && { at: Date.now() - 25 * 3_600_000 }) })));
  const store = await JobStore.open(root);
  if (cause === "a resume") await store.importOldJobs(ID);
  if (cause === "pruning") await store.removeJobs([ID]);
  expect(listOldFiles()).toEqual([]);
  expect(store.read(ID)?.delivered).toBe(cause === "pruning" ? undefined : false);
});

test("an import that stopped after its commit is repeated, with the events that were appended since", async () => {
  writeOldRun();
  const sync = spyOn(ProjectDatabase.get(root), "sync").mockRejectedValue(new Error("EIO"));
  const store = await JobStore.open(root);
  sync.mockRestore();
  expect(store.database.query("SELECT id FROM jobs")).toEqual([{ id: ID }]);
  appendOldEvents(root, ID, [...END_EVENTS, DELIVERED_EVENT]);
  const journal = readFileSync(getJobPath("journal.jsonl"), "utf8").replace('"format":2', '"format":3');
  expect([readJournal(store, ID), store.readSummary(ID).state]).toEqual([journal, "completed"]);
  await store.importOldJobs();
  expect([readJournal(store, ID), store.readSummary(ID).state]).toEqual([journal, "completed"]);
  expect([store.listJobIds("ses_1"), listOldFiles()]).toEqual([[ID], []]);
});

test("concurrent imports each return with the job imported once", async () => {
  writeOldRun();
  const states = await Promise.all([1, 2, 3].map(async () => (await JobStore.open(root)).read(ID).outcome?.state));
  expect(states).toEqual(["interrupted", "interrupted", "interrupted"]);
  expect(new JobStore(root).readEvents(ID).length).toBe(5);
});

test("a journal file of an unknown format is rejected and left unchanged, and does not block other jobs", async () => {
  writeOldRun([], ID, 99);
  writeOldRun([], "run_00000002");
  const store = await JobStore.open(root);
  expect(() => store.read(ID)).toThrow("written by a newer opencode-opun");
  expect([ID, "run_00000002"].map((id) => existsSync(getJobPath("journal.jsonl", id)))).toEqual([true, false]);
});

test("inspecting another project reads its old jobs and creates nothing", async () => {
  writeOldRun();
  expect((await JobStore.inspect(root)).readSummary(ID).state).toBe("interrupted");
  expect(readdirSync(root).sort()).toEqual(["jobs", "lists"]);
});
