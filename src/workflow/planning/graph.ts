// A workflow's dependency graph, for display.
import { computeStepDepths } from "../../engine/dependency-graph";
import type { StepKind } from "../../engine/run";
import { isError } from "../../formats/diagnostic";
import type { StepSpec } from "../../formats/items/step";
import { createDiagnosticsError } from "../../library/library";
import type { WorkflowPlan } from "./plan";

export interface GraphStep {
  id: string;
  kind: StepKind;
  /** The ids of the steps that this step depends on, explicitly or implicitly. */
  needs: string[];
  /** 0 for a step without dependencies. */
  depth: number;
  spec: StepSpec;
  /** The workflow that this step calls. */
  inner?: WorkflowPlan;
}

/**
 * Returns the plan's steps in topological order, with their dependencies and depths. Throws if the dependencies form a
 * cycle.
 */
export function buildStepGraph({ steps, workflow, diagnostics }: WorkflowPlan): GraphStep[] {
  const depths = computeStepDepths(steps.map(({ needs }) => needs));
  if (depths.size < steps.length)
    throw createDiagnosticsError(
      `The steps of "${workflow.name}" form a dependency cycle.`,
      diagnostics.filter(isError),
    );
  return steps
    .map(({ id, kind, needs, spec, inner }, index) => ({
      id,
      kind,
      needs: needs.flatMap((need) => steps[need]?.id ?? []),
      depth: depths.get(index) ?? 0,
      spec,
      inner,
    }))
    .sort((first, second) => first.depth - second.depth);
}
