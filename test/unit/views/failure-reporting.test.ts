import { describe, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { INTERRUPTED_OUTCOME } from "../../../src/engine/job";
import { describeJob, describeTask } from "../../../src/jobs/notification";
import { formatRunResult, formatTaskResult } from "../../../src/jobs/result-text";
import { formatRunSummary } from "../../../src/jobs/run-summary";
import { JobStore } from "../../../src/store/job-store";
import { startCommandProgress } from "../../../src/tasks/command-progress";
import { buildJobTree } from "../../../src/views/job-tree";
import { findCriticalPath } from "../../../src/views/report/critical-path";
import { renderStepDiagram } from "../../../src/views/report/diagram";
import { formatEntryDuration } from "../../../src/views/report/labels";
import { renderDiffBlock, renderOutputBlock } from "../../../src/views/report/text-blocks";
import { truncateNamesDistinctly } from "../../../src/views/short-names";
import { getDisplayWidth, joinSpanText, renderTreeLines } from "../../../src/views/tree-lines";
import { COMPLETED_OUTCOME, importFixture, writeRun } from "../../support/journal";
import { initRepository, readRunReportData, renderRunPage, runOpunFromSource } from "../../support/reports";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const MOCHA_OUTPUT = readFileSync(join(import.meta.dirname, "../../outputs/mocha.txt"), "utf8");
const FAILING_TEST = "should respond with json for null";
const renderJobLines = (job, now = 0) =>
  renderTreeLines(buildJobTree([job]), { width: 160, height: Infinity, now }).map(({ spans }) => joinSpanText(spans));
const stripMarkup = (markup) =>
  markup.replace(/<[^>]+>/g, " ").replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code));

describe("a fan-out whose verify fails", () => {
  const runFailingWorkflow = async () => {
    const agents = [
      { id: "lint", run: "echo untidy; false", settings: { continue_on_error: true } },
      { id: "list", run: "echo an earlier output" },
      {
        id: "port",
        for_each: ["a.js", "b.js", "c.js"],
        prompt: "Port {{item}}.",
        verify: "sh check.sh {{item}}",
        max_attempts: 2,
      },
    ];
    const files = { "mocha.txt": MOCHA_OUTPUT, "check.sh": '[ "$1" = a.js ] || { cat mocha.txt; exit 9; }' };
    const project = await createProject({ workflows: { port: { agents } }, files });
    return { project, ...(await project.run({ name: "port" })) };
  };

  test("starts its notification with the step, item and error, and names the call for the full output", async () => {
    const { job, project } = await runFailingWorkflow();
    const notification = describeJob(job);
    const [, first, second] = notification.split("\n");
    expect(first).toBe('Step "port", item "b.js" failed: After 2 attempt(s), verify exited with code 9.');
    expect(second).toContain(FAILING_TEST);
    expect(notification).toMatch(
      /9 failing\n {2}Command: sh check\.sh b\.js\n.*\n {2}The same for: c\.js\nSteps .*\n- lint: did not pass/,
    );
    expect(notification).not.toContain("an earlier output");
    const { task_id } = JSON.parse(/background_output (.*)/.exec(notification)[1]);
    expect(describeTask(job.tasks.get(task_id))).toMatch(/should not support jsonp callbacks.*9\) res/s);
    expect(project.prompts().find((text) => text.startsWith("The check"))).toContain(FAILING_TEST);
  });

  test("shows the same failure first in the terminal and in the HTML report", async () => {
    const { id, job, project } = await runFailingWorkflow();
    expect(renderJobLines(job)[0]).toContain('Step "port", item "b.js" failed');
    const [, task] = /Whole output: opun runs show (\S+)/.exec(runOpunFromSource(project, "runs", "show", id).stdout);
    expect(runOpunFromSource(project, "runs", "show", task).stdout).toMatch(
      /sh check\.sh b\.js.*jsonp callbacks.*9\) res/s,
    );
    const page = renderRunPage(project, id);
    const failureSection = /<section class="failure">.*?<\/section>/s.exec(page)[0];
    expect(stripMarkup(failureSection)).toMatch(
      /Step "port", item "b\.js".*json for null.*sh check\.sh b\.js.*the same for +c\.js/s,
    );
    const [, anchor] = /href="#(\w+)"/.exec(failureSection);
    expect(page).toMatch(new RegExp(`<details class="entry" open>((?!<details).)*id="${anchor}"`, "s"));
    expect(page).toContain("jsonp callbacks");
  });
});

test("a passing command's standard error is shown with its output", async () => {
  const project = await createProject();
  const run = await project.run({ steps: [{ run: "echo result; printf '1%%\\r99%%\\rfetched\\n' >&2" }] });
  expect(formatTaskResult([...run.job.tasks.values()][0])).toBe("result\n\nStandard error:\nfetched");
  expect(stripMarkup(renderRunPage(project, run.id))).toMatch(/Standard error +fetched/);
  expect(run.job.outcome.text).toBe("result\n");
});

test("a truncated output names the file with the full output", async () => {
  const project = await createProject();
  const run = await project.run({ steps: [{ run: "yes built | head -c 4200000; exit 1" }] });
  const [, file] = /All of it is in (.*)\]/.exec(formatTaskResult([...run.job.tasks.values()][0]));
  expect(readFileSync(file).length).toBe(4_200_000);
});

test("a run stored in format 1 shows its failure, its steps once and its output", async () => {
  using store = await importFixture("format-1");
  const job = store.read("run_qd8udhag");
  expect(JSON.parse(job.outcome.text)).toEqual({ files: ["a.js", "b.js"] });
  const text = formatRunResult(job, "user");
  expect(text).toContain('Step "port", item "b.js" failed: mock/m1: Bad key');
  expect(text.match(/^Steps \(/gm).length).toBe(1);
});

test("the critical path follows the step that held the slot", async () => {
  const project = await createProject();
  let now = 0;
  const run = writeRun(new JobStore(project.app.directories.data, () => now), "slots", ["long", "held", "short"]);
  const tasks = { long: run.step("long"), held: run.step("held") };
  tasks.short = run.step("short", { activity: { state: "queued" } });
  const endStep = (step, timestamp) => {
    now = timestamp;
    run.append({ type: "task.ended", task: tasks[step], outcome: COMPLETED_OUTCOME });
    run.append({ type: "step.ended", step, result: COMPLETED_OUTCOME });
  };
  endStep("held", 3900);
  run.append({ type: "task.activity", task: tasks.short, activity: { state: "running" } });
  endStep("long", 4000);
  endStep("short", 4200);
  run.append({ type: "job.ended", outcome: COMPLETED_OUTCOME });
  expect(findCriticalPath(readRunReportData(project, run.job.id).entries).map(({ key }) => key)).toEqual([
    "held",
    "short",
  ]);
});

test("a diagram box that groups many steps links to the failed step", () => {
  const entries = Array.from({ length: 12 }, (_, index) => ({
    ...{ key: `s${index}`, anchor: `s${index}`, title: `check-${index}`, state: index === 7 ? "failed" : "completed" },
    ...{ tasks: [], children: [], step: { needs: [], attempts: [] }, lane: { endSequence: 1, spans: [] } },
  }));
  expect(renderStepDiagram(entries, new Set()).markup).toMatch(/href="#s7".*12 steps.*1 failed: check-7/s);
});

test("an interrupted step's duration is a lower bound, or unknown", () => {
  expect([
    formatEntryDuration("interrupted", 0),
    formatEntryDuration("interrupted", 12_000),
    formatEntryDuration("failed", 3),
  ]).toEqual(["unknown", "12s+", "3ms"]);
});

test("truncated names stay distinct", async () => {
  const names = ["integration-tests-api", "integration-tests-db", "integration-tests-ui"];
  expect([...truncateNamesDistinctly(names, 16).values()]).toEqual([
    "integra…ests-api",
    "integra…tests-db",
    "integra…tests-ui",
  ]);
  const part = fc.constantFrom("packages/", "auth/", "cart/", "src/", "日本語/", "index.ts");
  const paths = fc.uniqueArray(fc.array(part, { minLength: 1, maxLength: 9 }).map((parts) => parts.join("")));
  const property = fc.property(paths, fc.integer({ min: 12, max: 40 }), (uniquePaths, width) => {
    const truncatedNames = [...truncateNamesDistinctly(uniquePaths, width).values()];
    expect(new Set(truncatedNames).size).toBe(uniquePaths.length);
    for (const truncatedName of truncatedNames) expect(getDisplayWidth(truncatedName)).toBeLessThanOrEqual(width);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a report decodes non-ASCII file names, and strips progress updates and color codes", () => {
  const name = String.raw`"a/\346\227\245\346\234\254.txt"`;
  const diff = stripMarkup(
    renderDiffBlock("Diff", `diff --git ${name} ${name}\n--- ${name}\n@@ -1 +1 @@\n+"\\346"\n`, 1000).markup,
  );
  expect(diff.match(/日本\.txt/g).length).toBe(3);
  expect(diff).toContain('+"\\346"');
  const output = { text: `10%\r100%\n${"\u001b[31mred\u001b[0m".repeat(50)}` };
  for (let maxLength = 20; maxLength < 40; maxLength++)
    expect(renderOutputBlock("Output", output, maxLength).markup).not.toMatch(/10%|\[|\dm/);
});

test("a running command shows its time and its last lines, and no part of a credential", async () => {
  const { app } = await createProject();
  const run = writeRun(app.store, "check", ["test"]);
  const task = run.step("test");
  const timers = [];
  let now = Date.now() + 60_000;
  const clock = {
    now: () => now,
    schedule: (ms, callback) => timers.push({ ms, act: callback }) && (() => timers.pop()),
  };
  const setActivity = (activity) => run.append({ type: "task.activity", task, activity });
  const progress = startCommandProgress(
    { setActivity: setActivity },
    "npm test",
    (text) => text.replaceAll("secret-value", "***"),
    clock,
  );
  const appendOutputAndTick = (output) => {
    progress.add(Buffer.from(output));
    const { ms, act: callback } = timers.pop();
    now += ms;
    callback();
    return renderJobLines(run.job, now).join("\n");
  };
  expect(appendOutputAndTick("one\ntwo\nthree\n1%\r9%")).toMatch(/1s · npm test\n +│ two\n +│ three\n +│ 9%$/);
  expect(appendOutputAndTick(`secret-value${"x".repeat(7993)}`)).not.toContain("value");
  expect(describeJob(run.job)).toContain("npm test, for 2.0s");
  appendOutputAndTick("\nhalf way");
  expect(formatTaskResult({ ...run.job.tasks.get(task), outcome: INTERRUPTED_OUTCOME })).toMatch(
    /^Last lines:\n.*half way$/s,
  );
  progress.end();
  expect(timers).toEqual([]);
});

test("a workflow with a shared worktree reports the merged files", async () => {
  const shared = { settings: { land: "merge" }, agents: [{ id: "write", run: "echo a > a.txt" }] };
  const project = await createProject({ workflows: { shared } });
  initRepository(project);
  expect((await project.run({ name: "shared" })).text).toContain("Merged into your files: a.txt");
});

test("unmerged changes are reported, and a dropped item does not count as a failure", async () => {
  const project = await createProject();
  const run = writeRun(project.app.store, "port", ["each", "ship", "build"]);
  const finishStep = (step, worktree) => {
    const task = run.step(step, { outcome: COMPLETED_OUTCOME });
    run.append({ type: "task.worktree", task, worktree: { key: step, files: [`${step}.js`], ...worktree } });
  };
  run.items("each", ["each[a]", "each[b]"]);
  finishStep("each[a]", { state: "held", reason: "The checkout is on another branch." });
  run.step("each[b]", { outcome: { state: "cancelled", text: "", dropped: true } });
  run.append({ type: "step.ended", step: "each", result: COMPLETED_OUTCOME });
  finishStep("ship", { state: "branched", branch: "opun/ship" });
  finishStep("build", { state: "merged", leftBehind: [".env"], savedIn: "/saved", uncopied: ["/big (too large)"] });
  run.append({ type: "job.ended", outcome: COMPLETED_OUTCOME });
  const summary = formatRunSummary(run.job, "user");
  for (const text of [summary, stripMarkup(renderRunPage(project, run.job.id))]) {
    expect(text).toMatch(/Held, not in your files: each\[a\] .*each\[a\]\.js\. The checkout is on another branch/);
    expect(text).toContain(`opun runs apply ${run.job.id}`);
    expect(text).toContain("On the branch opun/ship: ship.js");
    expect(text).toContain("did not land: .env. Copies are in /saved");
    expect(text).toContain("writes there change the original: /big (too large)");
    expect(text).toContain("1 dropped");
  }
  expect(describeJob(run.job)).toContain(`background_output {"task_id":"${run.job.id}","diff":true}`);
  expect(summary).not.toMatch(/failed|cancelled/);
  expect(renderJobLines(run.job).join("\n")).toMatch(
    /each 1\/1.*held: 1 file.*dropped.*on branch opun\/ship.*1 file did not land/s,
  );
});
