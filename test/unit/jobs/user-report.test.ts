import { expect, test } from "bun:test";
import { runWorkflow } from "../../../src/operations/run-workflow";
import { handleOpunCommand } from "../../../src/tools/slash-command-handlers";
import { waitUntil } from "../../support/driver";
import { useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const LONG_TEXT = "A finding.\n".repeat(3000).trim();
const workflows = {
  long: { steps: [{ text: `\u001b[2J${LONG_TEXT}` }] },
  failing: { steps: [{ run: "echo broken; false" }] },
  gated: { steps: [{ approve: "First?\nWith details" }, { approve: "Second?" }] },
};
const waitForNotification = (project, index = 0) => waitUntil(() => project.host.notifications[index]);

test("a slash command's report is shown whole and stored for the model, which is not woken", async () => {
  const project = await createProject({ workflows });
  await handleOpunCommand(project.app, project.caller, "run long");
  const { report, text, wake } = await waitForNotification(project);
  expect([report.includes(LONG_TEXT), report.includes("\u001b"), wake]).toEqual([true, false, false]);
  expect(text).toMatch(/A finding.*has been shown/s);
});

test("a slash command's failure and each of its approvals are shown, with what to type next", async () => {
  const project = await createProject({ workflows, caller: { ask: () => new Promise(() => {}) } });
  await handleOpunCommand(project.app, project.caller, "run gated");
  const [, id] = /First\?\nWith details\n.*\/opun approve (\S+)/.exec((await waitForNotification(project)).report);
  await handleOpunCommand(project.app, project.caller, `approve ${id}`);
  expect((await waitForNotification(project, 1)).report).toContain("Second?");
  await handleOpunCommand(project.app, project.caller, "run failing");
  expect((await waitForNotification(project, 2)).report).toMatch(/^failing: failed.*broken.*\/opun resume run_/s);
  expect(project.host.notifications.map(({ wake }) => wake)).toEqual([false, false, false]);
});

test("the start message has the task once, and the other variables", async () => {
  const variables = [{ name: "task", rest: true }, { name: "branch" }];
  const project = await createProject({ workflows: { w: { variables, steps: [{ text: "{{task}} {{branch}}" }] } } });
  const { note } = await handleOpunCommand(project.app, project.caller, "run w add x branch=topic");
  expect(note).toMatch(/^Started \w+: w: add x branch="topic"$/);
  await waitForNotification(project);
});

test("a headless slash command returns the report as a note", async () => {
  const project = await createProject({ workflows, caller: { attended: false } });
  const result = await handleOpunCommand(project.app, project.caller, "run long");
  expect(result).toEqual({ note: expect.stringContaining(LONG_TEXT), context: expect.stringContaining("<opun-run") });
});

test.each([false, true])(
  "a model that starts a saved workflow (sync: %p) is told not to repeat its report",
  async (sync) => {
    const project = await createProject({ workflows });
    const result = await runWorkflow(project.app, project.caller, { name: "long", sync });
    const { report, text, wake } = await waitForNotification(project);
    expect([report.includes(LONG_TEXT), wake, project.host.notifications.length]).toEqual([true, !sync, 1]);
    expect(sync ? result.text : text).toContain("Do not repeat");
  },
);

test.each([
  [{ steps: [{ text: "x" }] }, true],
  [{ name: "long" }, false],
])("the result of %j (attended: %p) is only for the model", async (request, attended) => {
  const project = await createProject({ workflows, caller: { attended } });
  await runWorkflow(project.app, project.caller, request);
  const { report, text, wake } = await waitForNotification(project);
  expect([report, wake, text.includes("has been shown")]).toEqual([undefined, true, false]);
});
