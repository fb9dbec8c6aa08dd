// Random workflows that use every kind of step.
import type { Random } from "./machine";

export function createRandomWorkflow(random: Random, name: "main" | "inner") {
  const agents = [];
  for (let index = 0, count = 1 + random.nextInteger(name === "main" ? 4 : 2); index < count; index++)
    agents.push(createRandomStep(random, agents, name === "main"));
  const settings = {
    parallel: random.chance(0.4),
    stop_on_error: random.chance(0.6),
    max_concurrent: random.pick([undefined, 1, 2]),
    timeout: random.pick([undefined, undefined, 60]),
    land: name === "main" && random.chance(0.15) ? "merge" : undefined,
    budget: random.chance(0.3) ? { tokens: 15 * (1 + random.nextInteger(4)) } : undefined,
  };
  return { name, settings, agents };
}

/**
 * Returns a workflow of isolated steps that merge concurrently, which the other random workflows seldom reach between
 * two crashes.
 */
export function createMergeWorkflow(random: Random) {
  const agents = ["s0", "s1"].map((id) => ({
    id,
    ...random.pick([{ prompt: "do it" }, { prompt: "do it" }, { run: "work" }]),
    isolate: true,
    for_each: [`${id}x`, `${id}y`],
    verify: random.pick(["check {{item}}", `check ${id}`]),
    pick: random.chance(0.3) ? "first" : undefined,
  }));
  const settings = { parallel: true, stop_on_error: false, land: random.chance(0.15) ? "merge" : undefined };
  return { name: "main", settings, agents };
}

/**
 * Returns a workflow that continues past failures, so that a resume reruns a step whose dependents have landed, and
 * restores many kept changes in the run's worktree.
 */
export function createResumeWorkflow(random: Random) {
  const agents = [];
  for (let index = 0, count = 3 + random.nextInteger(2); index < count; index++) {
    const { approve, ...step } = createRandomStep(random, agents, true);
    agents.push(step);
  }
  const land = random.chance(0.75) ? "merge" : undefined;
  const settings = { parallel: random.chance(0.3), stop_on_error: false, max_concurrent: random.pick([1, 3]), land };
  return { name: "main", settings, agents: agents.map((step) => (land ? step : { ...step, isolate: true })) };
}

function createRandomStep(random: Random, previousSteps, mayNest: boolean) {
  const includeWithProbability = (probability: number, keys: object) => (random.chance(probability) ? keys : {});
  const referencedStep = random.pick(previousSteps);
  // A step whose result can differ after a resume would correctly make the steps that read it rerun.
  const isHandler = referencedStep && random.chance(0.1);
  const hasStableResult =
    referencedStep && !isHandler && !referencedStep.condition && !referencedStep.settings.continue_on_error;
  const reference = hasStableResult && random.chance(0.3) ? ` {{${referencedStep.id}.state}}` : "";
  const id = `s${previousSteps.length}`;
  const items = includeWithProbability(0.3, { for_each: ["x", "y", "x"].slice(random.nextInteger(3)) });
  const verify = random.pick(["check", `check ${id}`, "for_each" in items ? "check {{item}}" : "check"]);
  const verifyKeys = includeWithProbability(0.4, { verify, max_attempts: 2 });
  const work = random.pick([
    { prompt: `do it${reference}`, ...verifyKeys },
    { prompt: `do it${reference}`, ...verifyKeys },
    { run: `work${reference}`, ...verifyKeys },
    mayNest ? { workflow: "inner" } : { approve: "Go on?" },
  ]);
  const until = random.pick(["round == 2", "round == 3", `${id}.success`]);
  const mayPick = "for_each" in items && (work.prompt ?? work.run);
  return {
    id,
    ...work,
    ...(!work.approve && includeWithProbability(0.4, { isolate: true })),
    ...items,
    ...(mayPick && random.chance(0.25)
      ? { pick: "first" }
      : includeWithProbability(0.2, { repeat: { until, max: 2 } })),
    ...includeWithProbability(0.2, { approve: "Go on?" }),
    ...includeWithProbability(0.15, { on_success: [{ type: "execute", data: { command: "hook" } }] }),
    ...(referencedStep && includeWithProbability(0.3, { depends_on: [referencedStep.id] })),
    ...(isHandler && { condition: `!${referencedStep.id}.success` }),
    settings: { continue_on_error: random.chance(0.15), retry_count: random.pick([0, 0, 1]) },
  };
}
