import { expect, test } from "bun:test";
import { type FaultInjector, simulateHistory } from "../../support/simulation/history";
import { selectCount } from "../../support/test-scale";

test("random histories end with one final state and one delivery each, within the limits", async () => {
  const observedStates = new Set();
  for (let seed = 1; seed <= selectCount(1000, 10_000); seed++) {
    const { problems, states } = await simulateHistory(seed);
    expect({ seed, problems }).toEqual({ seed, problems: [] });
    for (const state of states) observedStates.add(state);
  }
  expect([...observedStates].sort()).toEqual(["cancelled", "completed", "failed", "interrupted"]);
}, 600_000);

const INJECTED_FAULTS: [string, FaultInjector, RegExp][] = [
  [
    "a notification that is resent without checking for its delivery",
    ({ host }) => {
      host.hasNotification = async () => false;
    },
    /delivered 2 times/,
  ],
  [
    "a restart that loses the session's tasks",
    ({ store }) => {
      store.listJobIds = () => [];
    },
    /delivered 0 times/,
  ],
  [
    "a slot that is released twice",
    ({ manager: { slots } }) => {
      const release = slots.release.bind(slots);
      slots.release = (provider) => [provider, provider].forEach(release);
    },
    /was exceeded/,
  ],
  [
    "a slot that is never released",
    ({ manager: { slots } }) => {
      slots.release = () => {};
    },
    /still running/,
  ],
];

test.each(INJECTED_FAULTS)("the simulation detects %s", async (_, fault, expectedProblem) => {
  let problems = "";
  for (let seed = 1; seed <= 100 && !expectedProblem.test(problems); seed++)
    problems = (await simulateHistory(seed, fault)).problems.join("\n");
  expect(problems).toMatch(expectedProblem);
});
