// A workflow's step graph as data, as text and as Mermaid.

import { formatCount, toSingleLine } from "../base/text";
import type { StepKind } from "../engine/run";
import { isError } from "../formats/diagnostic";
import type { Workflow } from "../formats/items/workflow";
import { toText } from "../formats/value";
import { createDiagnosticsError, type Library } from "../library/library";
import { buildStepGraph, type GraphStep } from "../workflow/planning/graph";
import { collectPlans, planWorkflow, type WorkflowPlan } from "../workflow/planning/plan";

/** Keys are spelled as in a workflow file. */
interface StepNode {
  id: string;
  kind: StepKind | "function" | "text";
  depth: number;
  needs: string[];
  subagent?: string;
  run?: string;
  uses?: string;
  workflow?: string;
  condition?: string;
  for_each?: string | unknown[];
  repeat?: { until: string; max: number };
  approve?: string;
  verify?: string | string[];
  wait_for_file?: string;
  isolate?: true;
  interactive?: true;
  continue_on_error?: true;
}

interface WorkflowOutline {
  name: string;
  steps: StepNode[];
}

export interface WorkflowGraph extends WorkflowOutline {
  /** Every workflow that this one calls, at any depth, without duplicates. */
  calls: WorkflowOutline[];
}

const MAX_TEXT_LABEL_LENGTH = 200;
const MAX_MERMAID_LABEL_LENGTH = 80;
const MERMAID_BRACKETS: Record<StepNode["kind"], [string, string]> = {
  agent: ["(", ")"],
  shell: ["[", "]"],
  function: ["[", "]"],
  text: ["[", "]"],
  approval: ["{{", "}}"],
  workflow: ["[[", "]]"],
};

/**
 * Returns the steps and dependencies of `workflow` and of the workflows that it calls. Throws a `UserError` if any has
 * errors, because the graph would be wrong.
 */
export function buildWorkflowGraph(workflow: Workflow, library: Library): WorkflowGraph {
  const root = planWorkflow(workflow, library);
  const plans = collectPlans(root);
  const errors = plans.flatMap(({ diagnostics }) => diagnostics.filter(isError));
  if (errors.length > 0)
    throw createDiagnosticsError(`The workflow "${toSingleLine(workflow.name)}" cannot be drawn.`, errors);
  const toOutline = (plan: WorkflowPlan): WorkflowOutline => ({
    name: plan.workflow.name,
    steps: buildStepGraph(plan).map(toStepNode),
  });
  return { ...toOutline(root), calls: plans.slice(1).map(toOutline) };
}

function toStepNode({ id, kind, depth, needs, spec, inner }: GraphStep): StepNode {
  const { subagent, run, uses, text, condition, for_each, repeat, approve, verify, isolate, settings } = spec;
  return {
    ...{ id, kind: uses !== undefined ? "function" : text !== undefined ? "text" : kind },
    ...{ depth, needs, subagent, run, uses, workflow: inner?.workflow.name },
    ...{ condition, for_each, repeat, approve, verify, wait_for_file: settings.wait_for_file },
    isolate: isolate || undefined,
    interactive: settings.interactive || undefined,
    continue_on_error: settings.continue_on_error || undefined,
  };
}

function describeStepKind({ kind, subagent, workflow, run, uses }: StepNode, maxLength: number): [string, string] {
  return [kind, toSingleLine(subagent ?? workflow ?? run ?? uses ?? "", maxLength)];
}

function listStepTraits(step: StepNode, maxLength: number): [string, string][] {
  const { condition, for_each, repeat, approve, verify } = step;
  const items = Array.isArray(for_each)
    ? `${formatCount(for_each.length, "item")}: ${for_each.map(toText).join(", ")}`
    : for_each;
  const traits: [string, string | undefined][] = [
    ["only if", condition],
    ["waits for", step.wait_for_file],
    ["for each", items],
    ["approval", approve],
    ["repeats", repeat && `at most ${formatCount(repeat.max, "round")}, until ${repeat.until}`],
    ["talks", step.interactive && "with a person, before the run goes on"],
    ["verify", verify && [verify].flat().join("; ")],
    ["isolated", step.isolate && "in a git worktree"],
    ["may fail", step.continue_on_error && "without blocking others"],
  ];
  return traits.flatMap(([name, value]) => (value === undefined ? [] : [[name, toSingleLine(value, maxLength)]]));
}

/**
 * Renders the graph as a text list, numbered by dependency depth. Steps under the same number do not depend on each
 * other.
 */
export function renderGraphAsText(graph: WorkflowGraph): string {
  const sections = [graph, ...graph.calls].map(({ name, steps }, workflowIndex) => {
    const width = String((steps.at(-1)?.depth ?? 0) + 1).length;
    const lines = steps.flatMap((step, stepIndex) => {
      const [isFirst, isLast] = [stepIndex - 1, stepIndex + 1].map(
        (neighborIndex) => steps[neighborIndex]?.depth !== step.depth,
      );
      const branch = isFirst ? (isLast ? "─" : "┬") : isLast ? "└" : "├";
      const number = (isFirst ? String(step.depth + 1) : "").padStart(width);
      const dependencyList = step.needs.map((dependency) => toSingleLine(dependency)).join(", ");
      const traits = [
        ...(dependencyList ? [["after", dependencyList] as const] : []),
        ...listStepTraits(step, MAX_TEXT_LABEL_LENGTH),
      ];
      return [
        `${number} ${branch} ${toSingleLine(step.id)}  [${describeStepKind(step, MAX_TEXT_LABEL_LENGTH).filter(Boolean).join(": ")}]`,
        ...traits.map(([label, value]) => `${"".padStart(width)} ${isLast ? " " : "│"}   ${label.padEnd(10)}${value}`),
      ];
    });
    const heading = `${workflowIndex === 0 ? "Workflow" : "Sub-workflow"} ${toSingleLine(name)}, ${formatCount(steps.length, "step")}`;
    return [heading, ...lines].join("\n");
  });
  return sections.join("\n\n");
}

/** Renders the graph as a Mermaid flowchart, with a subgraph for each called workflow. */
export function renderGraphAsMermaid(graph: WorkflowGraph): string {
  const subgraphIds = new Map(graph.calls.map(({ name }, workflowIndex) => [name, `w${workflowIndex + 1}`]));
  const callEdges: string[] = [];
  const body = [graph, ...graph.calls].flatMap(({ name, steps }, workflowIndex) => {
    const nodes = new Map(steps.map(({ id }, stepIndex) => [id, `w${workflowIndex}s${stepIndex}`]));
    const lines = steps.flatMap((step) => {
      const node = nodes.get(step.id);
      const [open, close] = MERMAID_BRACKETS[step.kind];
      const traits = listStepTraits(step, MAX_MERMAID_LABEL_LENGTH);
      const labelParts =
        step.kind === "approval" ? traits : [describeStepKind(step, MAX_MERMAID_LABEL_LENGTH), ...traits];
      const label = [
        escapeMermaidLabel(step.id),
        ...labelParts.map(([key, value]) => (value ? `${key}: ${escapeMermaidLabel(value)}` : key)),
      ];
      const arrow = step.condition === undefined ? "-->" : "-.->";
      if (step.workflow !== undefined) callEdges.push(`${node} == calls ==> ${subgraphIds.get(step.workflow)}`);
      return [
        `${node}${open}"${label.join("<br>")}"${close}`,
        ...step.needs.map((dependency) => `${nodes.get(dependency)} ${arrow} ${node}`),
      ];
    });
    return workflowIndex === 0
      ? lines
      : [`subgraph w${workflowIndex}["${escapeMermaidLabel(name)}"]`, ...indentLines(lines), "end"];
  });
  return ["flowchart TD", ...indentLines([...body, ...callEdges])].join("\n");
}

/**
 * A Mermaid label is parsed as HTML and as Markdown, so every character that either could interpret becomes an entity
 * code.
 */
function escapeMermaidLabel(text: string): string {
  return toSingleLine(text, MAX_TEXT_LABEL_LENGTH).replace(
    /(?<=[\p{L}\p{N}])([-_./])(?=[\p{L}\p{N}])|[^\p{L}\p{N} ,?]/gu,
    (character, inWordPunctuation?: string) => inWordPunctuation ?? `#${character.codePointAt(0)};`,
  );
}

function indentLines(lines: string[]): string[] {
  return lines.map((line) => `  ${line}`);
}
