// test/stored/ holds a data directory written by each format version. Add a fixture for each new version, and never
// edit an existing one.

import { expect, test } from "bun:test";
import { buildStepTree, flattenStepTree } from "../../../src/engine/run-view";
import { readRawText } from "../../../src/store/outputs";
import { readRawData } from "../../../src/store/result-data";
import { importFixture } from "../../support/journal";

test("a format 1 data directory is read completely", async () => {
  using store = await importFixture("format-1");
  const [task, run] = store.listJobIds("ses_parent").map((id) => store.read(id));
  expect(task).toMatchObject({ title: "Find it", delivered: true, outcome: { state: "completed", text: "Done." } });
  expect(task.tasks.get(task.id)).toMatchObject({ agent: "explore", model: "mock/m1", prompt: "Find the logger" });
  expect([run.outcome.state, run.usage]).toEqual(["failed", { input: 300, output: 30, cost: 0.75 }]);
  expect(run.run.steps.get("find").result.data).toEqual({ files: ["a.js", "b.js"] });
  expect(flattenStepTree(buildStepTree(run)).map(({ step, state }) => `${step.title} ${state}`)).toEqual([
    "find completed",
    "unused skipped",
    "port failed",
    "a.js completed",
    "b.js failed",
    "test blocked",
  ]);
});

test("a format 2 data directory is read completely", async () => {
  using store = await importFixture("format-2/data");
  const [run, task] = store.listJobIds("ses_parent").map((id) => store.read(id));
  const files = Array.from({ length: 200 }, (_, index) => `src/file-${index}.js`);
  const logs = [1, 2].map((item) => `line ${item}\n`.repeat(5000).trim());
  expect(readRawText(task.outcome)).toBe(JSON.stringify({ files }));
  expect(readRawData(run.run.steps.get("find").result)).toEqual({ files });
  expect(readRawData(run.run.steps.get("logs").result)).toEqual(logs);
  expect(readRawText(run.outcome)).toBe(`## 1\n\n${logs[0]}\n\n## 2\n\n${logs[1]}`);
  expect(run.tasks.get(`${run.id}.2`).commands).toMatchObject([{ role: "run", printed: { text: "warned\n" } }]);
  expect(store.listJobIds().map((id) => store.readSummary(id).state)).toEqual([
    "completed",
    "failed",
    "completed",
    "completed",
  ]);
});
