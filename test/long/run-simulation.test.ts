import { afterAll, beforeAll, expect, test } from "bun:test";
import { createRunSimulator, type RunFaultInjector } from "../support/simulation/run-history";
import { selectCount } from "../support/test-scale";

let simulation: Awaited<ReturnType<typeof createRunSimulator>>;
beforeAll(async () => {
  simulation = await createRunSimulator();
});
afterAll(() => simulation.close());

test("random runs complete after cancels and crashes, repeat no work and stay within limits", async () => {
  const observed = new Set();
  for (let seed = 1; seed <= selectCount(100, 500); seed++) {
    const { problems, states, kinds } = await simulation.play(seed);
    expect({ seed, problems }).toEqual({ seed, problems: [] });
    for (const stateOrKind of [...states, ...kinds]) observed.add(stateOrKind);
  }
  const kinds = ["agent", "shell", "approval", "hook", "isolated", "combined", "picked", "outdated", "restarted"];
  for (const stateOrKind of ["completed", "failed", "cancelled", "interrupted", ...kinds])
    expect(observed).toContain(stateOrKind);
}, 600_000);

const INJECTED_FAULTS: [string, RunFaultInjector, RegExp][] = [
  [
    "loses finished items' results",
    ({ run }) => {
      for (const [key, step] of run.steps) if (key.endsWith("]")) step.result = undefined;
    },
    /\] ran again/,
  ],
  [
    "loses the recorded usage",
    ({ tasks }) => {
      for (const task of tasks.values()) task.usage = { input: 0, output: 0, cost: 0 };
    },
    /budget was exceeded/,
  ],
  [
    "treats a pending approval as granted",
    ({ run }) => {
      for (const { approval } of run.steps.values()) if (approval) approval.granted = true;
    },
    /without its approval/,
  ],
  [
    "loses the worktrees of unmerged changes",
    ({ tasks }) => {
      for (const task of tasks.values()) task.worktree = undefined;
    },
    /was merged 0 times/,
  ],
  [
    "loses the attempts of outdated steps",
    ({ run }) => {
      for (const step of run.steps.values()) step.attempts = [];
    },
    /was merged 2 times/,
  ],
  [
    "loses the checks of merged changes",
    ({ tasks }) => {
      for (const task of tasks.values()) task.check = undefined;
    },
    /which it had not seen/,
  ],
];

test.each(INJECTED_FAULTS)("the simulation detects a resume that %s", async (_, fault, expectedProblem) => {
  let problems = "";
  for (let seed = 1; seed <= 200 && !expectedProblem.test(problems); seed++)
    problems = (await simulation.play(seed, fault)).problems.join("\n");
  expect(problems).toMatch(expectedProblem);
});
