import { expect, test } from "bun:test";
import { onAbort } from "../../../../src/base/clock";
import { releaseUnusedWorktrees } from "../../../../src/changes/maintenance";
import { runOfflineTest } from "../../../../src/replay/run-test";
import { saveRunAsTest } from "../../../../src/replay/save-test";
import { getWorkDiff, listUnlandedTasks } from "../../../../src/tasks/held-work";
import { createBarrier, useIsolatedProjects } from "../../../support/isolated-project";
import { writeFileTree } from "../../../support/repository";

const createProject = useIsolatedProjects();

const sizeCandidatesStep = { id: "s", for_each: [30, 1, 20, 200], run: "echo {{item}} > size; echo made {{item}}" };
const verify = "test $(cat size) != 1";

test("the passing candidate with the lowest score wins, and the losers' diffs stay readable", async () => {
  const pick = { run: 'touch litter; echo "run 1"; echo "$(cat size) size2.txt"' };
  const project = await createProject([
    { ...sizeCandidatesStep, verify, pick },
    { id: "t", run: "echo {{s.picked}} {{s.files}}" },
  ]);
  const run = await project.run({ name: "w" });
  expect([run.state, project.git("status", "--porcelain"), project.read("size")]).toEqual([
    "completed",
    "?? size",
    "20\n",
  ]);
  expect(run.result("s").text).toBe("made 20\n");
  expect(run.result("t").text).toMatch(/^20 .*size/);
  const loser = [...run.job.tasks.values()].find(({ title }) => title === "s: 30");
  expect(await getWorkDiff(project.app, project.lookUpJob(loser.id))).toContain("+30");
  expect(listUnlandedTasks(project.lookUpJob(run.id))).toEqual([]);
  expect(await releaseUnusedWorktrees(await project.app.getWorktrees())).toEqual([]);
});

test("nothing lands if no candidate passes, or none prints a number", async () => {
  const project = await createProject([{ ...sizeCandidatesStep, verify: "false", pick: "first" }]);
  expect((await project.run({ name: "w" })).cause).toContain("None of the 4 candidates passed");
  project.define("w", { agents: [{ ...sizeCandidatesStep, pick: { run: "echo fast" } }] });
  expect((await project.run({ name: "w" })).cause).toContain("printed no number");
  expect(project.has("size")).toBe(false);
});

test("the first to pass wins, and the others are stopped", async () => {
  const waitForAllStarted = createBarrier(3);
  const project = await createProject(
    [{ id: "s", for_each: ["slow", "idle", "quick"], prompt: "{{item}}", pick: "first" }],
    {
      async script({ spec, text, signal }) {
        if (text !== "idle") writeFileTree(spec.directory, { [text]: "x" });
        await waitForAllStarted();
        if (text === "slow") await new Promise<void>((resolve) => onAbort(signal, resolve));
        return text;
      },
    },
  );
  const run = await project.run({ name: "w" });
  expect([run.state, run.result("s").text, project.git("status", "--porcelain")]).toEqual([
    "completed",
    "quick",
    "?? quick",
  ]);
});

test("a read-only judge receives the diffs of tied candidates", async () => {
  const pick = { run: "wc -c < size", prompt: "Prefer {{taste}}." };
  const project = await createProject([{ ...sizeCandidatesStep, verify, pick, land: "hold" }], {
    script: () => '{"winner": 2, "reason": "Less."}',
  });
  const run = await project.run({ name: "w", variables: { taste: "less" } });
  const [{ text, spec }, ...otherTurns] = project.host.turns;
  expect(text).toMatch(/^Prefer less\..*\+30\n.*\+20\n/s);
  expect([text.includes("+200"), otherTurns]).toEqual([false, []]);
  const { evaluatePermission } = await import("../../../../src/formats/permissions/rules");
  expect(["edit", "bash"].map((action) => evaluatePermission(spec.rules, action, "x"))).toEqual(["deny", "deny"]);
  expect(await getWorkDiff(project.app, project.lookUpJob(run.id))).toMatch(/^diff[^+]*\+\+\+[^+]*\+1 @@\n\+20\n$/);
  expect(project.has("size")).toBe(false);
});

test.each(["step.picked", "merged"])(
  "exactly one candidate lands when the run is interrupted at %s",
  async (trigger) => {
    const step = { id: "s", for_each: ["a", "b"], run: "touch made-{{item}}", pick: { prompt: "Choose." } };
    let winner = 0;
    const project = await createProject([step], { script: () => `{"winner": ${++winner}}` });
    const liveJob = await project.start({ name: "w" });
    const { app } = project;
    liveJob.onEvent(
      (event) => [event.type, event.worktree?.state].includes(trigger) && queueMicrotask(() => app.close()),
    );
    await liveJob.done;
    await project.restart();
    expect((await project.run({ resume: liveJob.id })).state).toBe("completed");
    expect(project.git("status", "--porcelain")).toBe("?? made-a");
  },
);

test.each([
  [{ run: "true", pick: "first" }, '"pick" needs "for_each"'],
  [{ ...sizeCandidatesStep, pick: {} }, '"pick" needs "run" or "prompt"'],
  [{ ...sizeCandidatesStep, pick: { prompt: "{{item}}" } }, '"item" has no value'],
  [{ ...sizeCandidatesStep, pick: "first", repeat: { until: "true", max: 2 } }, '"pick" cannot'],
  [{ run: "true", land: "hold", branch: "x" }, '"branch" cannot be combined with "land: hold"'],
  [{ run: "echo {{plain.diff}}" }, 'Step "plain" has no diff'],
])("rejects %j", async (step, expectedError) => {
  const project = await createProject([{ id: "plain", run: "true" }, step]);
  await expect(project.start({ name: "w" })).rejects.toThrow(expectedError);
});

test.each(["first", { run: "cat size" }, { prompt: "Choose." }])(
  "a run with pick: %j replays as a saved test",
  async (pick) => {
    const project = await createProject([{ ...sizeCandidatesStep, pick }], { script: () => '{"winner": 2}' });
    const { job, state } = await project.run({ name: "w" });
    const { directories } = project.app;
    expect([state, await runOfflineTest(directories, await saveRunAsTest(directories, {}, job))]).toEqual([
      "completed",
      [],
    ]);
  },
);
