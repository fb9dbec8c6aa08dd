import { expect, test } from "bun:test";
import { selectJobOrTask } from "../../../../src/cli/arguments/select-job";
import { requireVisibleJobOrTask } from "../../../../src/tasks/lookup";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const failingWorkflow = { steps: [{ id: "gate", run: "test -e ok" }] };
const passingWorkflow = { steps: [{ id: "a", run: "true" }] };
const hasFailed = (job) => job.outcome.state === "failed";

test("last selects the latest run, and if that is ineligible the error names an older one", async () => {
  const project = await createProject();
  const olderRun = await project.run(failingWorkflow);
  const newerRun = await project.run(passingWorkflow);
  expect((await selectJobOrTask(project.app.store, "last", { runsOnly: true })).job.id).toBe(newerRun.id);
  await expect(selectJobOrTask(project.app.store, "last", { isEligible: hasFailed })).rejects.toThrow(
    `If you mean ${olderRun.id}`,
  );
});

test("last selects a run again after it is resumed", async () => {
  const project = await createProject();
  const olderRun = await project.run(failingWorkflow);
  await project.run(failingWorkflow);
  await project.run({ resume: olderRun.id });
  expect((await selectJobOrTask(project.app.store, "last", { isEligible: hasFailed })).job.id).toBe(olderRun.id);
});

test("the id of an earlier attempt resolves to the latest attempt", async () => {
  const project = await createProject();
  const { id } = await project.run(failingWorkflow);
  project.write("ok", "");
  await project.run({ resume: id });
  expect(requireVisibleJobOrTask(project.app, project.caller, `${id}.1`).task).toMatchObject({
    id: `${id}.2`,
    outcome: { state: "completed" },
  });
  expect((await selectJobOrTask(project.app.store, `${id}.1`)).task.id).toBe(`${id}.2`);
});
