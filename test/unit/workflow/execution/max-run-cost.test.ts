import { expect, test } from "bun:test";
import { ZERO_USAGE } from "../../../../src/engine/usage";
import { useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();

test("max_run_cost stops an inner workflow at the whole run's cost, and later steps still run", async () => {
  const project = await createProject({
    script(turn) {
      turn.onProgress({ type: "usage", usage: { ...ZERO_USAGE, cost: 1 } });
      return "Done.";
    },
    workflows: {
      inner: { steps: [{ prompt: "second" }, { prompt: "third" }] },
      outer: {
        steps: [
          { prompt: "first" },
          { id: "work", workflow: "inner", max_run_cost: "{{budget}}", settings: { continue_on_error: true } },
          { id: "report", text: "{{work.error}}" },
        ],
      },
    },
  });
  const run = await project.run({ name: "outer", variables: { budget: "2" } });
  expect([run.state, run.result("report").text]).toEqual(["completed", "Over the run's budget: $2.00 of $2 is spent."]);
  expect(project.prompts()).toEqual(["first", "second"]);
});

test("max_run_cost refuses an inner workflow's model that has no price", async () => {
  const project = await createProject({
    workflows: { inner: { steps: [{ prompt: "Go" }] }, outer: { steps: [{ workflow: "inner", max_run_cost: 2 }] } },
  });
  project.host.catalog.models[0].isUnpriced = true;
  expect((await project.run({ name: "outer" })).cause).toContain("mock/m1 has no known price");
  expect(project.host.turns).toEqual([]);
});
