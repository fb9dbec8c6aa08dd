import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { runOfflineTest } from "../../src/replay/run-test";
import { saveRunAsTest } from "../../src/replay/save-test";
import { selectCount } from "../support/test-scale";
import { useWorkflowProjects } from "../support/workflows";

const openProject = useWorkflowProjects();

const prompt = "Work.";
const STEP_KINDS = [
  { prompt },
  { prompt, output_schema: { type: "object" }, verify: "true" },
  { prompt: "Work on {{item}}.", for_each: ["a", "b", "a"] },
  { prompt, repeat: { until: "round == 2", max: 3 } },
  { run: "echo done" },
  { run: "exit 1", settings: { continue_on_error: true } },
  { approve: "Go on?" },
  { prompt, approve: "Go on?" },
  { prompt, condition: "false" },
  { workflow: "inner" },
  { workflow: "inner", for_each: [1, 2], repeat: { until: "round == 2", max: 2 } },
];
const innerWorkflow = {
  agents: [
    { id: "one", prompt },
    { id: "two", prompt: "After {{one.output}}" },
  ],
};

test("any workflow, interrupted anywhere, resumes to the same result, reruns no completed step, and replays", async () => {
  const stepsArbitrary = fc.array(fc.tuple(fc.constantFrom(...STEP_KINDS), fc.boolean()), {
    minLength: 1,
    maxLength: 5,
  });
  const eventCountsArbitrary = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1, maxLength: 3 });
  let interruptionCount = 0;
  const property = fc.property(stepsArbitrary, eventCountsArbitrary, async (generatedSteps, eventCounts) => {
    const agents = generatedSteps.map(([keys, parallel], index) => ({ id: `s${index}`, parallel, ...keys }));
    const workflows = { w: { agents }, inner: innerWorkflow };
    const project = await openProject({ workflows, script: () => "{}", caller: { ask: async () => true } });
    const uninterruptedRun = await project.run({ name: "w" });
    const rerunSteps = [];
    let run: typeof uninterruptedRun | undefined;
    for (let remainingEvents of [...eventCounts, Number.POSITIVE_INFINITY]) {
      const completedKeys = new Set(
        run?.views.filter(({ state }) => state === "completed").map(({ step }) => step.key),
      );
      const liveJob = await project.start(run ? { resume: run.id } : { name: "w" });
      const { app } = project;
      liveJob.onEvent((event) => {
        if (event.type === "task.queued" && completedKeys.has(event.step)) rerunSteps.push(event.step);
        if (--remainingEvents === 0) queueMicrotask(() => app.close());
      });
      await liveJob.done;
      await project.restart();
      run = project.view(liveJob.id);
      if (run.state !== "interrupted") break;
      interruptionCount++;
    }
    expect(rerunSteps).toEqual([]);
    expect([run.state, run.states]).toEqual(["completed", uninterruptedRun.states]);
    const { directories } = project.app;
    expect(await runOfflineTest(directories, await saveRunAsTest(directories, {}, run.job))).toEqual([]);
  });
  const numRuns = selectCount(30, 60);
  await fc.assert(property, { seed: 6, numRuns });
  expect(interruptionCount).toBeGreaterThan((numRuns * 2) / 3);
});
