import { afterEach, beforeEach, describe, expect, spyOn, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { watchRuns } from "../../../src/cli/runs/watch";
import { createTreeDisplay, formatJobTree } from "../../../src/cli/terminal/tree-display";
import { JobStore } from "../../../src/store/job-store";
import { getNotificationToast } from "../../../src/tui/notifications";
import { buildJobTree, flattenRows } from "../../../src/views/job-tree";
import { createJobsReader, startAutoRefresh } from "../../../src/views/live-refresh";
import { getDisplayWidth, joinSpanText, renderSummaryLines, renderTreeLines } from "../../../src/views/tree-lines";
import { waitUntil } from "../../support/driver";
import { COMPLETED_OUTCOME, ROOT_SESSION, writeRun, writeTask } from "../../support/journal";

const FAILED = { state: "failed", text: "", cause: "No such model." } as const;
const QUEUED = { activity: { state: "queued" } } as const;
const createApprovalWait = (detail: string) => ({ activity: { state: "waiting", on: "approval", detail } }) as const;

let directory: string;
let store: JobStore;
beforeEach(() => {
  directory = mkdtempSync(join(tmpdir(), "opun-views-"));
  store = new JobStore(directory, () => 0);
});
afterEach(() => rmSync(directory, { recursive: true }));

const readJobs = () => createJobsReader(store, () => store.listJobIds(ROOT_SESSION))().jobs;
const buildRows = () => buildJobTree(readJobs());
const renderLines = (width: number, height = Infinity) =>
  renderTreeLines(buildRows(), { width, height, now: 65_000 }).map(({ spans }) => joinSpanText(spans).trimEnd());

function createOutputStream(terminal: object = {}) {
  const stream = { text: "", ...terminal, write: (text: string) => (stream.text += text) };
  return stream;
}

describe("rows", () => {
  beforeEach(() => {
    writeTask(store, "Old", { outcome: COMPLETED_OUTCOME, cost: 0.002 });
    writeTask(store, "Next", QUEUED);
    writeTask(store, "Search", { activity: { state: "running", detail: "grep token" }, cost: 0.25 });
    writeTask(store, "Slow", { activity: { state: "retrying", detail: "rate limit" }, agent: "oracle" });
  });

  test("a sidebar has the agent, model, state, tool, time and cost", () => {
    expect(renderLines(36)).toEqual([
      "● Search                 1m 5s $0.25",
      "  explore · quick",
      "  grep token",
      "↻ Slow                         1m 5s",
      "  oracle · quick",
      "  retrying: rate limit",
      "○ Next                        queued",
      "✓ Old                      0s <$0.01",
    ]);
  });

  test("a wide terminal shows each task on one line", () => {
    expect(renderLines(120)).toEqual([
      "● Search        explore  acme/quick   1m 5s    $0.25  grep token",
      "↻ Slow          oracle   acme/quick   1m 5s           retrying: rate limit",
      "○ Next          explore              queued",
      "✓ Old           explore  acme/quick      0s  $0.0020",
    ]);
  });
});

test("a coordinator's tasks are nested under it, and only the asking task accepts the answer", () => {
  const coordinatorId = writeTask(store, "Lead", createApprovalWait("Go?")).job.id;
  const childId = writeTask(store, "Child", {
    ...createApprovalWait("Go?"),
    parent: { session: `ses_${coordinatorId}`, task: coordinatorId },
  }).job.id;
  expect(buildRows().map(({ children }) => children.map(({ title }) => title))).toEqual([["Child"]]);
  expect(flattenRows(buildRows()).flatMap((row) => (row.waitsFor ? row.id : []))).toEqual([childId]);
  expect(joinSpanText(renderSummaryLines(buildRows(), 80)[0].spans)).toBe("1 waiting · 1 running");
});

test("of 200 tasks, those that need attention are shown and the rest are counted", () => {
  for (let index = 0; index < 100; index++) writeTask(store, `Done ${index}`, { outcome: COMPLETED_OUTCOME });
  for (let index = 0; index < 97; index++) writeTask(store, `Later ${index}`, QUEUED);
  writeTask(store, "Broken", { outcome: FAILED });
  writeTask(store, "Working");
  writeTask(store, "Asking", createApprovalWait("Ship it?"));
  const titles = renderLines(120, 5).map((line) => line.split("  ")[0]);
  expect(titles).toEqual(["? Asking", "● Working", "○ Later 0", "✗ Broken", "+ 96 queued, 100 done"]);
});

test("a run shows all its steps, and collapses its items", () => {
  const run = writeRun(store, "migrate", ["find", "port", "test"]);
  const files = Array.from({ length: 200 }, (_, index) => `file${index}`);
  run.step("find", { outcome: COMPLETED_OUTCOME });
  run.items("port", files);
  for (const [index, file] of files.entries())
    run.step(
      file,
      index === 7 ? { outcome: FAILED } : index < 150 ? { outcome: COMPLETED_OUTCOME } : index === 150 ? {} : QUEUED,
    );
  expect(renderLines(120, 7).map((line) => line.replace(/(?<=\S) {2}.*/, ""))).toEqual([
    "● migrate 1/3",
    "  ✓ find",
    "  ● port 149/200",
    "    ✗ file7",
    "    ● file150",
    "    + 49 queued, 149 done",
    "  · test",
  ]);
});

test("the tree fits any width and height, for any characters in its titles", async () => {
  const run = writeRun(store, "run", ["a", "b", "c"]);
  run.items("a", ["x", "y", "z"]);
  run.step("x", createApprovalWait("First line\nsecond \u001b]0;title\u0007line"));
  run.step("y", { outcome: FAILED });
  for (const title of [
    "日本語のタイトル".repeat(9),
    "👩‍👩‍👧 ".repeat(30),
    "\u001b[2Jwipe\r\n\u202e",
    "",
    "constructor",
  ])
    writeTask(store, title, { activity: { state: "running", detail: title }, agent: title, cost: 1234.5 });
  const tree = buildRows();
  const property = fc.property(fc.integer({ min: 1, max: 200 }), fc.integer({ min: 1, max: 40 }), (width, height) => {
    const lines = renderTreeLines(tree, { width, height, now: 0 }).map(({ spans }) => joinSpanText(spans));
    expect(lines.length).toBeLessThanOrEqual(height);
    expect(Math.max(...lines.map(getDisplayWidth))).toBeLessThanOrEqual(width);
    expect(lines.join("")).not.toMatch(/[\p{Cc}\u202e]/u);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a run whose process died is shown as interrupted, with its unanswered question", () => {
  const run = writeRun(store, "release", ["ship"]);
  run.append({ type: "step.asked", step: "ship", question: "Publish?", inputs: "", granted: false });
  const task = run.step("ship", createApprovalWait("Publish?"));
  run.release();
  expect(flattenRows(buildRows())).toMatchObject([
    { state: "interrupted" },
    { id: task, unansweredQuestion: "Publish?" },
  ]);
});

test("a finished step keeps its agent and model while its hook runs", () => {
  const run = writeRun(store, "release", ["ship"]);
  const task = run.step("ship", { outcome: COMPLETED_OUTCOME });
  run.append({ type: "step.attempted", step: "ship", task, inputs: "", hash: "" });
  run.append({ type: "task.queued", task: `${run.job.id}.2`, title: "ship", agent: "hook", prompt: "", step: "ship" });
  expect(buildRows()[0].children).toMatchObject([{ state: "completed", agent: "explore", model: "acme/quick" }]);
});

test("a resumed run's elapsed time excludes the time that it was stopped", () => {
  let now = 0;
  store = new JobStore(directory, () => now);
  const run = writeRun(store, "release", ["ship"]);
  run.step("ship", { outcome: FAILED });
  run.append({ type: "job.ended", outcome: FAILED });
  now = 60_000;
  run.append({ type: "job.resumed", parent: { session: ROOT_SESSION } });
  run.step("ship");
  expect(renderLines(36).slice(0, 2)).toEqual([
    expect.stringMatching(/release.* 5s$/),
    expect.stringMatching(/ship.* 5s$/),
  ]);
});

test("a toast is shown once for a question and once for a run's end, but not for a task's end", () => {
  const run = writeRun(store, "release", ["ship"]);
  let currentRows = buildRows();
  const getToastTitle = () => {
    const previousRows = currentRows;
    currentRows = buildRows();
    return getNotificationToast(previousRows, currentRows)?.title;
  };
  writeTask(store, "Quick", { outcome: COMPLETED_OUTCOME });
  expect(getToastTitle()).toBeUndefined();
  run.step("ship", createApprovalWait("Publish?"));
  expect([getToastTitle(), getToastTitle()]).toEqual(["ship needs you", undefined]);
  run.append({ type: "task.ended", task: `${run.job.id}.1`, outcome: COMPLETED_OUTCOME });
  run.append({ type: "job.ended", outcome: COMPLETED_OUTCOME });
  expect([getToastTitle(), getToastTitle()]).toEqual(["release is done", undefined]);
});

test("no timer is set while no job is running, and a new job is detected", async () => {
  writeTask(store, "Old", { outcome: COMPLETED_OUTCOME });
  const readSnapshot = createJobsReader(store, () => store.listJobIds(ROOT_SESSION));
  const setTimeoutSpy = spyOn(globalThis, "setTimeout");
  let titles: string[] = [];
  const stopRefresh = startAutoRefresh(store, () => {
    const snapshot = readSnapshot();
    titles = snapshot.jobs.map(({ title }) => title);
    return snapshot.isLive;
  });
  const timerCount = setTimeoutSpy.mock.calls.length;
  setTimeoutSpy.mockRestore();
  writeTask(store, "New");
  await waitUntil(() => titles.includes("New")).finally(stopRefresh);
  expect(timerCount).toBe(0);
});

test("an idle view refreshes when an ended task's held changes are merged", async () => {
  const { id } = writeTask(store, "Old", { outcome: COMPLETED_OUTCOME }).job;
  await store.appendEvent(id, {
    type: "task.transitioned",
    task: id,
    worktree: { key: id, state: "held", files: ["a"] },
  });
  const readSnapshot = createJobsReader(store, () => store.listJobIds(ROOT_SESSION));
  const landings = [];
  const stopRefresh = startAutoRefresh(store, () => {
    landings.push(buildJobTree(readSnapshot().jobs)[0].landing);
    return false;
  });
  await store.appendEvent(id, {
    type: "task.transitioned",
    task: id,
    worktree: { key: id, state: "merged", files: ["a"] },
  });
  await waitUntil(() => landings.length > 1).finally(stopRefresh);
  expect(landings.slice(0, 2)).toEqual(["held: 1 file", undefined]);
});

describe("in a terminal", () => {
  test("a redraw replaces the last one, and nothing is written without a change", () => {
    const terminal = createOutputStream({ isTTY: true, columns: 80, rows: 24 });
    const display = createTreeDisplay(terminal);
    writeTask(store, "First", QUEUED);
    display.show(readJobs());
    display.show(readJobs());
    const first = terminal.text;
    expect(first).toBe(formatJobTree(readJobs(), terminal));
    writeTask(store, "Second", QUEUED);
    display.show(readJobs());
    expect(terminal.text).toBe(`${first}\r\u001b[2A\u001b[J${formatJobTree(readJobs(), terminal)}`);
  });

  test("a pipe gets one plain line for each state change, and watching ends when the jobs end", async () => {
    const pipe = createOutputStream();
    writeTask(store, "Past", { outcome: COMPLETED_OUTCOME });
    const run = writeRun(store, "release", ["build"]);
    const task = run.step("build", { cost: 0.5 });
    const watchPromise = watchRuns(store, { exit: true }, pipe);
    run.append({ type: "task.ended", task, outcome: FAILED });
    run.append({ type: "step.ended", step: "build", result: { ...FAILED, cause: `${FAILED.cause}\nMore.` } });
    run.append({ type: "job.ended", outcome: { ...FAILED, cause: "build failed." } });
    run.release();
    await watchPromise;
    expect(pipe.text.replaceAll(run.job.id, "RUN").split("\n")).toEqual([
      "RUN release: running",
      "RUN.1 release > build (explore · acme/quick): running",
      "RUN.1 release > build (explore · acme/quick · 0s · $0.50): failed: No such model.",
      "RUN release (0s · $0.50): failed",
      "",
    ]);
  });
});
