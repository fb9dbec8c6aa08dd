import { expect, test } from "bun:test";
import { dirname, join } from "node:path";
import { parseSinceTime } from "../../../src/cli/runs/cost";
import { listUsageRecords, sumUsageByGroup, sumUsageRecords } from "../../../src/operations/spending";
import { recordChatUsage } from "../../../src/store/chat-usage";
import { JobStore } from "../../../src/store/job-store";
import { startBackgroundTask } from "../../../src/tasks/background-task";
import { COMPLETED_OUTCOME, writeRun, writeTask } from "../../support/journal";
import { runOpunFromSource } from "../../support/reports";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const DAY_MS = 86_400_000;
const reportUsage = (turn, cost) =>
  turn.onProgress({ type: "usage", usage: { input: 1000, cached: 800, output: 10, cost } });
const sumCostsByField = (records, field) =>
  Object.fromEntries(sumUsageByGroup(records, (record) => record[field]).map(({ name, usage }) => [name, usage.cost]));

test("a nested task's usage counts once, for its own agent and for the enclosing workflow", async () => {
  const project = await createProject({
    workflows: { audit: { agents: [{ id: "lead", subagent: "oracle", prompt: "Lead." }] } },
    async script(turn) {
      reportUsage(turn, turn.text.startsWith("Lead") ? 1 : 0.25);
      if (!turn.text.startsWith("Lead")) return "Found.";
      const [{ session, id }] = project.app.store.read(project.app.store.listJobIds()[0]).tasks.values();
      for (const prompt of ["One.", "Two."]) {
        const { job } = await startBackgroundTask(
          project.app,
          { ...project.caller, session, task: id },
          { prompt, agent: "explore" },
        );
        await job.done;
      }
      return "Led.";
    },
  });
  const { job } = await project.run({ name: "audit" });
  const { store } = project.app;
  const records = listUsageRecords(store, 0);
  expect(sumUsageRecords(records)).toEqual({ jobs: 3, usage: job.usage });
  expect(sumCostsByField(records, "agent")).toEqual({ oracle: 1, explore: 0.5 });
  expect(sumCostsByField(records, "workflow")).toEqual({ audit: 1.5 });

  await store.removeJobs([store.listJobIds()[1]]);
  expect(sumUsageRecords(listUsageRecords(store, 0)).usage.cost).toBe(1.5);
});

test("usage is attributed to the time and the model of each call", async () => {
  const { app } = await createProject();
  let now = 0;
  const run = writeRun(new JobStore(app.directories.data, () => now), "port", ["a"]);
  const task = run.step("a", { cost: 1 });
  now = 10 * DAY_MS;
  run.append({ type: "task.session", task, session: "ses_a", model: "acme/strong" });
  run.append({ type: "task.usage", task, usage: { input: 5, output: 1, cost: 2 } });
  run.release();
  expect(sumCostsByField(listUsageRecords(app.store, 0), "model")).toEqual({ "acme/strong": 2, "acme/quick": 1 });
  expect(sumCostsByField(listUsageRecords(app.store, 3 * DAY_MS), "model")).toEqual({ "acme/strong": 2 });
});

test("opun runs cost totals one project or all, with the percentage of cached tokens", async () => {
  const script = (turn) => reportUsage(turn, 0.25) ?? "Done.";
  const project = await createProject({ workflows: { note: { agents: [{ id: "a", prompt: "Go." }] } }, script });
  expect((await project.run({ name: "note" })).job.usage.cached).toBe(800);
  writeTask(new JobStore(join(dirname(project.app.directories.data), "other-1")), "Look", {
    cost: 2,
    outcome: COMPLETED_OUTCOME,
  });
  expect(runOpunFromSource(project, "runs", "cost", "--since", "7d").stdout).toMatch(
    /^note +\$0\.25 +1,000 +80% +10 +1$/m,
  );
  const { usage, by } = JSON.parse(runOpunFromSource(project, "runs", "cost", "--all", "--json").stdout);
  expect(usage).toEqual({ input: 1010, cached: 800, output: 11, cost: 2.25 });
  expect(by.project.map(({ name }) => name)).toEqual(["other-1", project.directory]);
  expect(by.workflow.map(({ name }) => name)).toEqual(["(background tasks)", "note"]);
});

test("opun runs cost adds up by step and by retry, with the chat, and prune --dry-run shows disk use", async () => {
  const steps = [
    { id: "each", for_each: ["a", "b"], prompt: "{{item}}" },
    { id: "fix", prompt: "Fix.", verify: "test -e seen || ! touch seen" },
  ];
  const project = await createProject({
    workflows: { w: { steps } },
    script: (turn) => reportUsage(turn, 1) ?? "Done.",
  });
  await project.run({ name: "w" });
  for (const [session, cost] of [
    ["ses_parent", 0.25],
    ["ses_parent", 0.5],
    ["ses_without_jobs", 9],
  ])
    await recordChatUsage(
      project.app.store.database,
      session,
      "mock/m1",
      { input: 100 * cost, output: 1, cost },
      Date.now(),
    );
  const { stdout } = runOpunFromSource(project, "runs", "cost");
  expect(stdout).toStartWith(
    "Spent in this project: $4.50 ($4.00 in tasks and runs, $0.50 in the chats that started them)",
  );
  expect(stdout).toMatch(
    /^w\/each +\$2\.00.*^w\/fix +\$2\.00.*^first attempts +\$3\.00.*^retries +\$1\.00.*^\(chat\) +\$0\.50/ms,
  );
  expect(runOpunFromSource(project, "runs", "prune", "--all", "--force", "--dry-run").stdout).toMatch(
    /run_\w+ +\d+ kB +w\n.*The project has [1-9][\d.]* [kM]B of runs/s,
  );
});

test("--since accepts only a duration or a date", () => {
  expect(["7d", "1W", "168 h"].map((text) => parseSinceTime(text, 10 * DAY_MS))).toEqual(Array(3).fill(3 * DAY_MS));
  expect(parseSinceTime("2027-01-31", 0)).toBe(new Date(2027, 0, 31).getTime());
  for (const text of ["7", "-1d", "2027-02-30", "soon", ""])
    expect(() => parseSinceTime(text, 0)).toThrow("--since takes");
});
