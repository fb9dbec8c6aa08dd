import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { buildDependencyGraph, computeStepDepths, findDependencyCycles } from "../../../src/engine/dependency-graph";
import { type StepEndStatus, StepScheduler } from "../../../src/engine/step-scheduler";

const createStep = (overrides = {}) => ({ dependsOn: [], uses: [], parallel: false, ...overrides });

describe("the dependency graph", () => {
  test("a step depends on the previous step and on the steps whose results it uses", () => {
    expect(buildDependencyGraph([createStep(), createStep(), createStep({ uses: [0] })], false)).toEqual([
      [],
      [0],
      [1, 0],
    ]);
  });

  test("parallel steps run alongside the previous one, and the next waits for them all", () => {
    const steps = [
      createStep(),
      createStep(),
      createStep({ parallel: true }),
      createStep({ parallel: true }),
      createStep(),
    ];
    expect(buildDependencyGraph(steps, false)).toEqual([[], [0], [0], [0], [1, 2, 3]]);
  });

  test("a parallel workflow has only its declared dependencies", () => {
    expect(buildDependencyGraph([createStep(), createStep(), createStep({ dependsOn: [0], uses: [1] })], true)).toEqual(
      [[], [], [0, 1]],
    );
  });

  test("is undefined if it has too many edges", () => {
    const steps = Array.from({ length: 4000 }, (_, index) => createStep({ parallel: index !== 2000 }));
    expect(buildDependencyGraph(steps, false)).toBeUndefined();
  });

  test("has a reported cycle exactly when the steps cannot be topologically sorted", async () => {
    const graphs = fc.array(fc.uniqueArray(fc.nat(7), { maxLength: 2 }), { minLength: 8, maxLength: 8 });
    const property = fc.property(graphs, (needs) => {
      const cycles = findDependencyCycles(needs);
      expect(cycles.length === 0).toBe(computeStepDepths(needs).size === needs.length);
      for (const cycle of cycles)
        for (const [position, stepIndex] of cycle.entries())
          expect(needs[stepIndex]).toContain(cycle[(position + 1) % cycle.length]);
    });
    await fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

describe("StepScheduler", () => {
  const histories = fc.array(
    fc.record({
      picks: fc.array(fc.tuple(fc.nat(), fc.boolean()), { maxLength: 3 }),
      ending: fc.constantFrom<StepEndStatus>("clear", "clear", "clear", "failed", "unfinished"),
      turn: fc.nat(),
    }),
    { maxLength: 14 },
  );

  test("which steps run or are blocked does not depend on the order in which steps end", async () => {
    const property = fc.property(histories, (history) => {
      const steps = history.map(({ picks }, index) => {
        const edges = index === 0 ? [] : picks.map(([pick, handled]) => ({ need: pick % index, handled }));
        const handles = new Set(edges.filter(({ handled }) => handled).map(({ need }) => need));
        return { needs: [...new Set(edges.map(({ need }) => need))], handles };
      });
      // Computes `expected` by brute force over every path: a step runs if it handles every failure that is upstream of
      // it.
      const expected = [];
      const hasFailed = (index) => expected[index] === "ran" && history[index].ending === "failed";
      const listUpstreamFailures = (index) =>
        steps[index].needs.flatMap((need) => [
          ...listUpstreamFailures(need),
          ...(hasFailed(need) && !steps[index].handles.has(need) ? [need] : []),
        ]);
      for (const [index, { needs, handles }] of steps.entries()) {
        const isUnfinished = (need) =>
          expected[need] === "waits" || (expected[need] === "ran" && history[need].ending === "unfinished");
        if (needs.some(isUnfinished)) expected.push("waits");
        else expected.push(listUpstreamFailures(index).every((failure) => handles.has(failure)) ? "ran" : "blocked");
      }
      const scheduler = new StepScheduler(steps, false);
      const actual = steps.map(() => "waits");
      const running = [];
      const applyDecisions = (decisions) => {
        for (const { step, blockedBy } of decisions) {
          expect(actual[step]).toBe("waits");
          actual[step] = blockedBy === undefined ? "ran" : "blocked";
          if (blockedBy === undefined) running.push(step);
          else expect(history[blockedBy].ending).toBe("failed");
        }
      };
      applyDecisions(scheduler.getInitialDecisions());
      for (let iteration = 0; running.length > 0; iteration++) {
        const [endedStep] = running.splice(history[iteration].turn % running.length, 1);
        applyDecisions(scheduler.endStep(endedStep, history[endedStep].ending));
      }
      expect(actual).toEqual(expected);
    });
    await fc.assert(property, { seed: 2, numRuns: 1000 });
  });

  test("a failure handler runs despite a blocked intermediate step, and its dependents stay blocked", () => {
    const chain = [[], [0], [1, 0], [2]].map((needs, index) => ({ needs, handles: new Set(index === 2 ? [0] : []) }));
    const scheduler = new StepScheduler(chain, false);
    expect(scheduler.endStep(0, "failed")).toEqual([{ step: 1, blockedBy: 0 }, { step: 2 }]);
    expect(scheduler.endStep(2, "clear")).toEqual([{ step: 3, blockedBy: 0 }]);
  });

  test("a failure handler runs even if stop_on_error held back one of its dependencies", () => {
    const steps = [[], [], [0, 1]].map((needs) => ({ needs, handles: new Set(needs.slice(0, 1)) }));
    const scheduler = new StepScheduler(steps, true);
    expect([scheduler.endStep(0, "failed"), scheduler.endStep(1, "held")]).toEqual([[], [{ step: 2 }]]);
  });

  test("stop_on_error stops every step except one whose condition names the failed step", () => {
    const steps = [[], [], [0]].map((needs) => ({ needs, handles: new Set(needs) }));
    const scheduler = new StepScheduler(steps, true);
    expect(scheduler.getStoppingFailure(1)).toBeUndefined();
    expect(scheduler.endStep(0, "failed")).toEqual([{ step: 2 }]);
    expect([scheduler.getStoppingFailure(1), scheduler.getStoppingFailure(2)]).toEqual([0, undefined]);
  });
});
