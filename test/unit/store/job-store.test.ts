import { afterEach, beforeEach, expect, spyOn, test } from "bun:test";
import { execFileSync } from "node:child_process";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Channel } from "../../../src/store/channel";
import { JobStore } from "../../../src/store/job-store";
import { readRawText } from "../../../src/store/outputs";
import { readJournal } from "../../support/journal";

let root: string;
let store: JobStore;
beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), "opun-store-"));
  store = new JobStore(root);
});
afterEach(() => rmSync(root, { recursive: true }));

const listDatabaseFiles = () =>
  readdirSync(root).flatMap((name) => (name.startsWith("opun.db") ? join(root, name) : []));
const hasStoredText = (text) => listDatabaseFiles().some((file) => readFileSync(file).includes(text));

function createJob(prompt = "Where?") {
  const writer = store.create("bg", { title: "Look", parent: { session: "ses_1" }, directory: "/project" });
  writer.append({ type: "task.queued", task: writer.job.id, title: "Look", agent: "explore", prompt });
  return writer;
}

function createOrphanedRun() {
  const script = `import { JobStore } from ${JSON.stringify(join(import.meta.dirname, "../../../src/store/job-store"))};
    console.log(new JobStore(${JSON.stringify(root)}).create("run", { title: "t", parent: { session: "s" }, directory: "/" }).job.id);`;
  return execFileSync(process.execPath, ["--eval", script], { encoding: "utf8" }).trim();
}

test("reading a project without data creates nothing", async () => {
  const emptyStore = await JobStore.open(join(root, "project"));
  await emptyStore.sync();
  expect([emptyStore.listJobIds(), emptyStore.read("run_00000000"), readdirSync(root)]).toEqual([[], undefined, []]);
});

test("only one process writes a job, and its files are private", async () => {
  const { id } = createJob().job;
  expect(() => store.resume(id, { session: "s" })).toThrow("is still running");
  expect([await store.removeJobs([id]), store.read(id).outcome]).toEqual([[], undefined]);
  const modes = [...listDatabaseFiles(), store.getJobDirectory(id)].map((path) => statSync(path).mode & 0o777);
  expect(modes).toEqual([0o600, 0o600, 0o600, 0o700]);
});

test("the job of a dead process reads as interrupted, without a write to its journal", () => {
  const id = createOrphanedRun();
  const journalBefore = readJournal(store, id);
  const readJob = store.createIncrementalReader(id);
  expect(readJob().outcome.state).toBe("interrupted");
  expect(readJournal(store, id)).toBe(journalBefore);
  expect(store.resume(id, { session: "s" }).job.outcome).toBeUndefined();
  expect(readJob()).toMatchObject({ outcome: undefined, resumes: 1 });
});

test("an event for the job of a dead process does not change when that job ended", async () => {
  const id = createOrphanedRun();
  const { endedAt } = store.read(id);
  await new JobStore(root, () => endedAt + 1000).appendEvent(id, { type: "job.delivered" });
  expect(store.read(id)).toMatchObject({ delivered: true, endedAt, outcome: { state: "interrupted" } });
});

test.each(["applyExternalEvents", "append"])(
  "events from a non-owner are stored, and the owner's %s applies them",
  async (method) => {
    const writer = createJob();
    const { id } = writer.job;
    for (const state of ["merged", "reverted"])
      await store.appendEvent(id, { type: "task.worktree", task: id, worktree: { key: id, state, files: ["a"] } });
    expect(store.createIncrementalReader(id)().tasks.get(id).worktree.state).toBe("reverted");
    writer[method]({ type: "task.noted", task: id, kind: "retry", text: "Again." });
    expect(writer.job.tasks.get(id).worktree.state).toBe("reverted");
    expect(writer.job).toEqual(store.read(id));
  },
);

test("an event for an unknown job is not stored", async () => {
  await store.appendEvent("run_00000000", { type: "job.delivered" });
  expect(store.database.query("SELECT * FROM events")).toEqual([]);
});

test("a database from a newer version is rejected and left unchanged", async () => {
  const { id } = createJob().job;
  await store.database.write(() => store.database.run("PRAGMA user_version = 99"));
  expect(() => createJob()).toThrow("written by a newer opencode-opun");
  store.database.close();
  const content = readFileSync(join(root, "opun.db"));
  expect(() => store.read(id)).toThrow("written by a newer opencode-opun");
  expect(() => createJob()).toThrow("written by a newer opencode-opun");
  expect(readFileSync(join(root, "opun.db"))).toEqual(content);
});

test("a damaged database is reported with its path", () => {
  writeFileSync(join(root, "opun.db"), "not a database".repeat(100));
  expect(() => store.listJobIds()).toThrow(`${join(root, "opun.db")} is damaged`);
});

test("a job id cannot be used for path traversal", async () => {
  createJob();
  mkdirSync(join(root, "elsewhere"));
  writeFileSync(join(root, "elsewhere/journal.jsonl"), "");
  expect([store.read("../elsewhere"), await store.removeJobs(["../elsewhere"])]).toEqual([undefined, []]);
  expect(existsSync(join(root, "elsewhere"))).toBe(true);
});

test("readSummary does not read an ended job's journal, and detects a resume", () => {
  const writer = store.create("run", { title: "Ship", parent: { session: "ses_1" }, directory: "/project" });
  const { id } = writer.job;
  writer.append({ type: "job.ended", outcome: { state: "failed", text: "", cause: "No." } });
  writer.release();
  const readEvents = spyOn(store, "readEvents");
  expect(store.readSummary(id)).toMatchObject({ title: "Ship", state: "failed", cause: "No.", directory: "/project" });
  expect(readEvents).not.toHaveBeenCalled();
  store.resume(id, { session: "ses_1" });
  expect(store.readSummary(id).state).toBe("running");
});

test("pruning frees a job's space and leaves none of its text", async () => {
  const writers = Array.from({ length: 200 }, (_, index) =>
    createJob(`${index % 20 ? "pruned" : "kept"}-text `.repeat(150)),
  );
  for (const writer of writers) writer.release();
  await store.database.purgeLog();
  const sizeBefore = statSync(join(root, "opun.db")).size;
  const ids = writers.flatMap(({ job }, index) => (index % 20 ? job.id : []));
  expect(await store.removeJobs(ids)).toEqual(ids);
  expect(["pruned-text", ids[0], "kept-text"].map(hasStoredText)).toEqual([false, false, true]);
  expect(statSync(join(root, "opun.db")).size).toBeLessThan(sizeBefore / 3);
  expect([store.listJobIds().length, readdirSync(join(root, "jobs")).length]).toEqual([10, 10]);
});

test("a channel's message is taken once, and no file holds it after the channel has closed", async () => {
  const channel = await Channel.open(store.database);
  const receiver = new Channel(store.database, channel.token);
  await channel.put("order", "short-secret");
  await channel.put("unread", "long-secret ".repeat(2000));
  expect(await Promise.all([receiver.take("order"), receiver.take("order")])).toEqual(["short-secret", undefined]);
  expect(hasStoredText("long-secret")).toBe(true);
  await channel.close();
  expect(await receiver.put("served", "late-secret")).toBe(false);
  expect(hasStoredText("-secret")).toBe(false);
});

test("a stored output that a power cut truncated is not used", () => {
  const file = join(root, "output");
  writeFileSync(file, "par");
  expect(() => readRawText({ text: "", stored: { file, size: 7, sha256: "" } })).toThrow("has 3 of its 7 bytes");
});
