import * as z from "zod";
import { type Diagnostic, promoteToError } from "../diagnostic";
import {
  findDuplicates,
  itemNameSchema,
  nameListSchema,
  optionalCountSchema,
  secondsSchema,
  trimmedStringSchema,
  variableListSchema,
} from "../schemas/fields";
import { findMisspelledGuardKey } from "../schemas/guard-keys";
import { validateSource } from "../schemas/validate";
import {
  collectKeyPositions,
  createErrorAt,
  createSourceNode,
  getChildNode,
  type KeyPositions,
  type ParseResult,
  type SourceNode,
  toParseResult,
} from "../source";
import { landModeSchema, type StepSpec, stepSchema, toStep } from "./step";

const MAX_STEPS = 10_000;

const workflowSettingsSchema = z.object({
  output_dir: trimmedStringSchema
    .optional()
    .describe("The output directory. By default, outputs are stored with the run."),
  parallel: z.boolean().optional().describe("Steps without `depends_on` start immediately."),
  parallel_execution: z.boolean().optional().describe("Another name for `parallel`."),
  max_concurrent: optionalCountSchema
    .optional()
    .describe("How many steps and items run at once, up to `limits.concurrency`."),
  stop_on_error: z.boolean().default(true).describe("Start nothing new after a failure. Defaults to true."),
  land: landModeSchema
    .optional()
    .describe("Run all steps in one worktree, then `merge` the work, `hold` it, or commit it to a `branch`."),
  branch: trimmedStringSchema.optional().describe("The new branch to commit to."),
  onto: trimmedStringSchema.optional().describe("An existing branch to commit to."),
  deny_commands: z
    .array(trimmedStringSchema)
    .optional()
    .describe("Commands, such as `git push*`, that its agents and its inner workflows' agents may not run."),
  log_level: z
    .enum(["debug", "info", "warn", "warning", "error"])
    .default("info")
    .describe("`debug`, `info` (the default), `warn` or `error`."),
  timeout: secondsSchema.optional().describe("Seconds for the run, not counting waits for a person."),
  budget: z
    .object({
      cost: z.number().positive().optional().describe("Dollars."),
      tokens: z.int().positive().optional().describe("Tokens."),
    })
    .optional()
    .describe("The most `cost`, in dollars, and `tokens` that the run may spend, across resumes."),
});

const stepListSchema = z.array(stepSchema).min(1).max(MAX_STEPS);

/** The schema of a workflow file. The JSON Schema for editors is generated from it. */
export const workflowSchema = z.object({
  name: itemNameSchema.optional().describe("The workflow's name. Defaults to the file name."),
  command: itemNameSchema.optional().describe("Its slash command. Defaults to the name."),
  description: z.string().default("").describe("Shown in lists."),
  version: z.string().optional().describe("Documentation only."),
  author: z.string().optional().describe("Documentation only."),
  metadata: z
    .looseObject({
      tags: nameListSchema.optional().describe("Words to search by."),
      category: trimmedStringSchema.optional().describe("A group to search by."),
    })
    .default({})
    .describe("Free notes. Search covers `tags` and `category`."),
  variables: variableListSchema.default([]).describe("The workflow's inputs."),
  settings: workflowSettingsSchema.prefault({}).describe("Settings for the whole run."),
  output: z
    .object({
      format: trimmedStringSchema.toLowerCase().optional().describe("markdown, text or json."),
      file: trimmedStringSchema.optional().describe("The file's name in the output directory."),
    })
    .optional()
    .describe("`{file, format}`. Saves the final output in the output directory, as text or `json`."),
  agents: stepListSchema.optional().describe("The steps."),
  steps: stepListSchema.optional().describe("Another name for `agents`."),
});

type RawWorkflow = z.output<typeof workflowSchema>;

export interface WorkflowSettings
  extends Omit<RawWorkflow["settings"], "parallel" | "parallel_execution" | "log_level"> {
  parallel: boolean;
  log_level: "debug" | "info" | "warn" | "error";
}

export interface Workflow extends Omit<RawWorkflow, "name" | "agents" | "steps" | "settings"> {
  name: string;
  settings: WorkflowSettings;
  /**
   * The file's `agents` or `steps`. IDs are unique. The names that steps refer to are validated later, when a run is
   * prepared.
   */
  steps: StepSpec[];
  /** The source positions of the workflow and its keys. */
  at: KeyPositions;
  /** Warnings about ignored keys, for a run to report. Missing if there are none. */
  warnings?: Diagnostic[];
}

/** Validates and normalizes a workflow definition. `defaultName` applies if it has neither `name` nor `command`. */
export function parseWorkflow(source: SourceNode, defaultName: string): ParseResult<Workflow> {
  const { value, diagnostics } = validateSource(workflowSchema, source, findMisspelledGuardKey);
  if (!value) return { diagnostics };
  const { agents, steps: rawSteps = agents ?? [], settings: rawSettings, ...rest } = value;
  const { parallel_execution, parallel = parallel_execution ?? false, log_level, ...otherSettings } = rawSettings;
  const stepsKey = value.steps ? "steps" : "agents";
  const workflow: Workflow = {
    ...rest,
    name: value.name ?? value.command?.replace(/^\//, "") ?? defaultName,
    command: value.command?.replace(/^\//, ""),
    settings: {
      ...otherSettings,
      land: otherSettings.land ?? ((otherSettings.branch ?? otherSettings.onto) === undefined ? undefined : "branch"),
      parallel,
      log_level: log_level === "warning" ? "warn" : log_level,
    },
    steps: rawSteps.map((step, index) =>
      toStep(step, index, collectKeyPositions(getChildNode(source, [stepsKey, index]))),
    ),
    at: collectKeyPositions(source),
    ...(diagnostics.length > 0 && { warnings: diagnostics }),
  };
  const errors = workflow.steps.flatMap((step, index) => validateStep(step, getChildNode(source, [stepsKey, index])));
  if (rawSteps.length === 0)
    errors.push(createErrorAt(source, [], "The workflow has no steps.", 'List them under "agents".'));
  if (agents && value.steps)
    errors.push(createErrorAt(source, [stepsKey], 'There are both "agents" and "steps".', "Keep one."));
  for (const [index, id] of findDuplicates(workflow.steps.map((step) => step.id)))
    errors.push(
      createErrorAt(source, [stepsKey, index, "id"], `Two steps have the id "${id}".`, 'Give each its own "id".'),
    );
  return toParseResult(workflow, [...errors, ...diagnostics]);
}

/**
 * Parses a list of steps that a model passed as JSON into a workflow. Warnings become errors, because the model would
 * not see them before the run starts.
 */
export function parseInlineSteps(rawSteps: unknown, name = "inline"): ParseResult<Workflow> {
  const { value, diagnostics } = parseWorkflow(createSourceNode({ steps: rawSteps }, name), name);
  const errors = diagnostics.map(promoteToError);
  return errors.length ? { diagnostics: errors } : { value, diagnostics };
}

function validateStep(step: StepSpec, source: SourceNode): Diagnostic[] {
  const errors: Diagnostic[] = [];
  const [firstAction, secondAction] = (["prompt", "run", "uses", "text", "workflow"] as const).filter(
    (key) => step[key] !== undefined,
  );
  if (!firstAction && !step.approve)
    errors.push(
      createErrorAt(
        source,
        [],
        `Step "${step.id}" has nothing to do.`,
        "Add prompt, run, uses, text, workflow or approve.",
      ),
    );
  if (secondAction)
    errors.push(
      createErrorAt(
        source,
        [secondAction],
        `Step "${step.id}" has both ${firstAction} and ${secondAction}.`,
        "Make it two steps.",
      ),
    );
  // In a file, a guard key without a value is an indentation mistake. A model, in contrast, sends null for omitted
  // keys.
  for (const key of source.getRawScalar ? ["approve", "verify", "condition"] : []) {
    const { value } = getChildNode(source, [key]);
    // opun writes an empty string for an unset condition.
    if (value === null || (value === "" && key !== "condition"))
      errors.push(createErrorAt(source, [key], `"${key}" has no value.`, "Write one, or remove the key."));
  }
  for (const key of ["on_success", "on_failure"] as const) {
    for (const [index, hook] of step[key].entries()) {
      if (hook.type === "execute" && !hook.data?.command)
        errors.push(
          createErrorAt(source, [key, index], "This execute hook has no command.", 'Add "data: {command: ...}".'),
        );
    }
  }
  return errors;
}
