// A case is one feature through one interface.
import type { ScaleProject } from "./project";

export const INTERFACES = ["tool", "slash", "CLI", "MCP"] as const;

interface CaseOptions {
  /** Whether to run it only once, because it changes the project or a repeat would do different work. */
  once?: boolean;
  /** Runs before each round, and is not timed. */
  prepare?(project: ScaleProject): unknown;
}

export interface ScaleCase extends CaseOptions {
  feature: string;
  via: (typeof INTERFACES)[number];
  /** The name of the input whose size the case depends on. */
  input: string;
  run(project: ScaleProject): Promise<string>;
  /** The pattern that the output must match, so that an error is not timed instead of the feature. */
  expect: RegExp;
}

type CaseActions = Partial<Record<ScaleCase["via"], ScaleCase["run"]>>;

export function defineCases(
  feature: string,
  input: string,
  expect: RegExp,
  actions: CaseActions,
  options: CaseOptions = {},
): ScaleCase[] {
  return INTERFACES.filter((via) => actions[via]).map((via) => ({
    feature,
    via,
    input,
    run: actions[via],
    expect,
    ...options,
  }));
}

export function defineCliCase(line: string, input: string, expect: RegExp, options?: CaseOptions): ScaleCase[] {
  return defineCases(`\`${line}\``, input, expect, { CLI: (project) => project.runCli(line) }, options);
}

/**
 * Returns the actions that run the workflow `name` to its end and allow its approval, the step `approvalId`. The values of `variables` must
 * have no spaces.
 */
export function createWorkflowActions(
  name: string,
  variables: Record<string, unknown> = {},
  approvalId?: string,
): CaseActions {
  const assignments = Object.entries(variables).map(([key, value]) => `${key}=${value}`);
  const cliWords = ["run", name, ...assignments.map((assignment) => `--${assignment}`)];
  if (approvalId) cliWords.push("--approve", approvalId);
  return {
    tool: (project) => project.runToEnd(() => project.callTool("workflow_run", { name, variables })),
    slash: (project) => project.runToEnd(() => project.runSlashCommand(name, assignments.join(" "))),
    CLI: (project) => project.runAttachedCli(cliWords.join(" ")),
    MCP: (project) => project.callMcpTool(`workflow_${name}`, variables),
  };
}
