import * as z from "zod";
import {
  anyMapSchema,
  anyValueSchema,
  exactValueSchema,
  nameListSchema,
  optionalCountSchema,
  providerSchema,
  secondsSchema,
  strategySchema,
  temperatureSchema,
  textSchema,
  trimmedStringSchema,
} from "../schemas/fields";
import type { KeyPositions } from "../source";

const hookSchema = z.object({
  type: z.enum(["log", "execute", "notify", "abort"]).describe("What the hook does."),
  message: z.string().optional().describe("The text to log, show or abort with."),
  data: z
    .object({ command: textSchema.optional().describe("The shell command of an execute hook.") })
    .optional()
    .describe("The hook's arguments."),
});

const stepSettingsSchema = z.object({
  timeout: secondsSchema.optional().describe("Seconds for one attempt, not counting the queue or waits for a person."),
  verify_timeout: secondsSchema
    .optional()
    .describe("Seconds for one run of `verify`. Defaults to `timeout`, or else 600."),
  retry_count: z.int().min(0).default(0).describe("Extra attempts after a failure, in the same session."),
  continue_on_error: z.boolean().default(false).describe("A failure of this step blocks nothing."),
  stop_when_stuck: z
    .boolean()
    .optional()
    .describe("Stop early if an attempt fixes no `verify` failure, or repeats an earlier attempt's failures."),
  temperature: temperatureSchema.optional().describe("The model's temperature."),
  max_tokens: optionalCountSchema.optional().describe("The most tokens in one answer."),
  quality_mode: trimmedStringSchema
    .toLowerCase()
    .optional()
    .describe("`deep-think`, `thorough`, `standard`, `quick` or `creative`."),
  tools: nameListSchema.optional().describe("The only tools that the agent may call, besides `read`."),
  mcp_servers: nameListSchema.optional().describe("The only MCP servers that the agent may call."),
  wait_for_file: trimmedStringSchema
    .optional()
    .describe("Start when this file exists, or when the step that writes it ends. `timeout` limits the wait."),
  interactive: z.boolean().default(false).describe("You talk with the agent before the run continues."),
});

const subagentSelectorSchema = z.object({
  name: trimmedStringSchema.optional().describe("The agent."),
  capabilities: nameListSchema.optional().describe("What the agent must be able to do."),
  strategy: strategySchema
    .optional()
    .describe("How routing chooses the agent: `explicit`, `automatic` or `proactive`."),
});

export const landModeSchema = z.enum(["merge", "hold", "branch"]);

const pickSchema = z.union([
  z.literal("first"),
  z.object({
    run: textSchema.optional().describe("A command that runs in each item's worktree. The lowest number printed wins."),
    prompt: textSchema.optional().describe("The criteria for a judge, which reads the diffs."),
    model: trimmedStringSchema.optional().describe("The judge's model."),
  }),
]);

export const stepSchema = z.object({
  id: trimmedStringSchema
    .optional()
    .describe("How other steps refer to this one. Defaults to `name`, or else `agent1`, `agent2` and so on."),
  name: trimmedStringSchema.optional().describe("A label to display."),
  description: z.string().optional().describe("Documentation only."),
  prompt: textSchema.optional().describe('The task for an agent, or `"@name"` for a library prompt.'),
  run: textSchema.optional().describe("A shell command. Its output is stdout, plus stderr if it fails."),
  uses: trimmedStringSchema.optional().describe("A built-in function to call."),
  with: anyMapSchema.optional().describe("The function's inputs."),
  text: z.string().optional().describe("A template that becomes the step's output."),
  workflow: trimmedStringSchema.optional().describe("An inner workflow to run. It inherits the caller's variables."),
  max_run_cost: z
    .union([trimmedStringSchema, z.number().positive()])
    .optional()
    .describe("The prompt or inner workflow fails once the whole run has cost this many dollars."),
  approve: textSchema.optional().describe("A question that a person must approve before the step runs."),
  revise: trimmedStringSchema
    .optional()
    .describe("If you reject with a note, this step gets the note and answers again. You are then asked again."),
  on_no: z
    .enum(["fail", "stop"])
    .optional()
    .describe("What a rejection does: `fail` the step (the default), or `stop` the workflow as completed."),
  files: z
    .array(trimmedStringSchema)
    .optional()
    .describe(
      "Attachments, such as `path`, `path:10-20` or `diff:BASE`. A missing file named by a variable is omitted.",
    ),
  skill: nameListSchema.optional().describe("One or more skills to send with the prompt."),
  variables: z
    .record(z.string(), anyValueSchema)
    .optional()
    .describe("Values for this step's templates or inner workflow."),
  input: z.record(z.string(), anyValueSchema).optional().describe("Another name for `variables`."),
  provider: providerSchema.optional().describe("`claude`, `gemini`, `qwen` or an OpenCode provider."),
  model: trimmedStringSchema.optional().describe("A model name, such as `fast`, `sonnet` or `openai/gpt-5`."),
  escalate: nameListSchema
    .default([])
    .describe("Models that take over the same files, in order, after `max_attempts`."),
  subagent: z
    .union([trimmedStringSchema, subagentSelectorSchema])
    .optional()
    .describe("The agent that does the step. Defaults to `opun-step`."),
  strategy: strategySchema
    .optional()
    .describe("How routing chooses the agent: `explicit`, `automatic` or `proactive`."),
  capabilities: nameListSchema.default([]).describe("For routing: the agent must have one of these capabilities."),
  patterns: z
    .array(trimmedStringSchema)
    .default([])
    .describe("For routing: globs, such as `*security*`, that describe the agent."),
  fallback: nameListSchema.default([]).describe("Agents that take over, in order, if the step fails."),
  depends_on: nameListSchema.default([]).describe("The steps to wait for. Defaults to the previous step."),
  parallel: z
    .boolean()
    .default(false)
    .describe("Run at the same time as the previous step. The next step waits for both."),
  condition: textSchema
    .optional()
    .describe("Skip the step unless this expression is true. A skipped step blocks nothing."),
  output: trimmedStringSchema.optional().describe("The step's file in the output directory."),
  output_schema: anyMapSchema
    .optional()
    .describe("A JSON Schema. The last JSON in the answer must match it, and becomes `id.data`."),
  for_each: z
    .union([textSchema, z.array(exactValueSchema)])
    .optional()
    .describe(
      "A list, an expression or a command's output. The step runs once per item, with `{{item}}` and `{{index}}`.",
    ),
  batch: z
    .union([z.int().min(1), z.enum(["auto"])], 'Write "auto", or a number of items.')
    .optional()
    .describe("The most items that one session does, or `auto`."),
  isolate: z.boolean().default(false).describe("Work in a git worktree, which is merged if the step passes."),
  land: z
    .enum([...landModeSchema.options, "discard"])
    .optional()
    .describe("Isolate the step, then `merge` the work, `hold` it, commit it to a `branch`, or `discard` it."),
  branch: trimmedStringSchema
    .optional()
    .describe("The new branch to commit to. With `land: discard`, the branch to start from."),
  onto: trimmedStringSchema.optional().describe("An existing branch to commit to."),
  base: trimmedStringSchema.optional().describe("The branch or commit that a new branch starts from."),
  fixup: z.boolean().optional().describe("Fold the edits into the run's unpushed commits that changed the same files."),
  pick: pickSchema
    .optional()
    .describe("The items compete, and exactly one lands. Takes `first` or `{run, prompt, model}`."),
  verify: z
    .union([textSchema, z.array(textSchema).min(1)])
    .optional()
    .describe('A command that must pass, `"@checks"` for the project\'s checks, or a list of these.'),
  known_failures: trimmedStringSchema
    .optional()
    .describe("An earlier `run` step. Tests that failed there do not fail `verify`."),
  max_attempts: z
    .int()
    .min(1)
    .optional()
    .describe("Attempts at `verify` and `output_schema`. The agent is shown each failure. Defaults to 3."),
  repeat: z
    .object({
      until: textSchema.describe("Stop once this expression is true."),
      max: z.int().min(1).describe("The most rounds."),
    })
    .optional()
    .describe("`{until, max}`. Repeats the step until the condition is true, and fails after `max` rounds."),
  settings: stepSettingsSchema.prefault({}).describe("Limits, model settings and error handling."),
  on_success: z.array(hookSchema).default([]).describe("Hooks to run after the step succeeds."),
  on_failure: z.array(hookSchema).default([]).describe("Hooks to run after the step fails."),
});

/** Whether an entry of `verify` stands for the project's own checks. */
export function isProjectChecks(entry: string): boolean {
  return entry.trim().toLowerCase() === "@checks";
}

type RawStep = z.output<typeof stepSchema>;
export type StepHook = z.output<typeof hookSchema>;

/** Has one of `prompt`, `run`, `uses`, `text` and `workflow`, or else only `approve`. */
export interface StepSpec extends Omit<RawStep, "id" | "subagent" | "input" | "variables"> {
  id: string;
  subagent?: string;
  variables: Record<string, z.output<typeof anyValueSchema>>;
  /** The source positions of the step and its keys. */
  at: KeyPositions;
}

/**
 * Normalizes a validated step: resolves key aliases, and derives the default `id`, `land` and `isolate`. `index` is the
 * step's zero-based index.
 */
export function toStep(
  { subagent, input, variables, ...step }: RawStep,
  index: number,
  positions: KeyPositions,
): StepSpec {
  const selector = typeof subagent === "string" ? { name: subagent } : subagent;
  return {
    ...step,
    id: step.id ?? step.name ?? `agent${index + 1}`,
    subagent: selector?.name,
    land: step.land ?? ((step.branch ?? step.onto ?? step.base) === undefined ? undefined : "branch"),
    isolate: step.isolate || (step.land ?? step.branch ?? step.onto ?? step.base ?? step.pick) !== undefined,
    strategy: step.strategy ?? selector?.strategy,
    capabilities: [...step.capabilities, ...(selector?.capabilities ?? [])],
    variables: { ...input, ...variables },
    settings: {
      ...step.settings,
      tools: step.settings.tools?.length ? step.settings.tools : undefined,
      mcp_servers: step.settings.mcp_servers?.length ? step.settings.mcp_servers : undefined,
    },
    at: positions,
  };
}
