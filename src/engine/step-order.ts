// Finds the descendants and the successors of a step in a journaled run.
import type { Run, Step } from "./run";

export function getStepWithDescendants(run: Run, step: Step): Step[] {
  const children = step.children.flatMap((key) => run.steps.get(key) ?? []);
  return [step, ...children.flatMap((child) => getStepWithDescendants(run, child))];
}

/** Returns the steps, items and rounds that must rerun once the step `key` has rerun. */
export function getDownstreamSteps(run: Run, key: string): Step[] {
  return getSuccessorSteps(run, key).flatMap((step) => getStepWithDescendants(run, step));
}

/** Returns the transitive dependents and later rounds of the step `key` and of each of its ancestors. */
function getSuccessorSteps(run: Run, key: string): Step[] {
  const step = run.steps.get(key);
  if (!step) return [];
  const parent = run.steps.get(step.parent ?? "");
  const siblings = (parent?.children ?? run.topLevelKeys).flatMap((siblingKey) => run.steps.get(siblingKey) ?? []);
  const reachedSteps = new Set([step]);
  for (const { key: predecessorKey } of reachedSteps)
    for (const sibling of siblings) if (sibling.needs.includes(predecessorKey)) reachedSteps.add(sibling);
  return [
    ...[...reachedSteps].slice(1),
    ...getLaterRounds(run, step),
    ...(parent ? getSuccessorSteps(run, parent.key) : []),
  ];
}

/**
 * Returns the `repeat` rounds after the given round. They are looked up by key, because a restarted step no longer
 * lists them in `children`.
 */
function getLaterRounds(run: Run, { key, parent }: Step): Step[] {
  const rounds: Step[] = [];
  if (!key.startsWith(`${parent}#`)) return rounds;
  for (let roundNumber = Number(key.slice(`${parent}#`.length)) + 1; ; roundNumber++) {
    const round = run.steps.get(`${parent}#${roundNumber}`);
    if (!round) return rounds;
    rounds.push(round);
  }
}
