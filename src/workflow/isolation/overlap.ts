// Decides which steps need a worktree of their own, so that the one that their workflow shares has one writer at a time.
import type { Agent } from "../../agents/agent";
import { hasOnlyReadingTools } from "../../agents/allow-lists";
import { isReadOnly } from "../../agents/read-only";
import { invertDependencyGraph } from "../../engine/dependency-graph";
import { getStepKey, getStepState, type StepInstance } from "../context";
import type { PlanStep } from "../planning/plan";

/** Whether an agent step can change files. Its `verify` command can. */
export function mayWrite({ verify, spec: { settings } }: PlanStep, agent: Agent): boolean {
  const onlyReads = isReadOnly(agent.rules) || (hasOnlyReadingTools(settings.tools) && !settings.mcp_servers);
  return verify !== undefined || !onlyReads;
}

/** Whether the step, item or round may run at the same time as another one in the same worktree. */
export function mayOverlap({ scope, step }: StepInstance): boolean {
  const { plan, limits, shared } = scope;
  if (shared?.hasConcurrentCaller) return true;
  if (limits.concurrency === 1) return false;
  const children = getStepState({ scope, key: getStepKey(scope, step.id) })?.children ?? [];
  if (step.spec.for_each !== undefined && children.length > 1) return true;
  const dependencies = plan.steps.map(({ needs }) => needs);
  const index = plan.stepIndexes.get(step.id) ?? -1;
  const [ancestors, descendants] = [dependencies, invertDependencyGraph(dependencies)].map((edges) => {
    const reachedIndexes = new Set([index]);
    for (const reachedIndex of reachedIndexes) for (const next of edges[reachedIndex] ?? []) reachedIndexes.add(next);
    return reachedIndexes;
  });
  return plan.steps.some(
    ({ kind }, other) => kind !== "approval" && !ancestors?.has(other) && !descendants?.has(other),
  );
}
