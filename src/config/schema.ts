import * as z from "zod";
import { parseTier, type TierModels } from "../formats/model";
import type { PermissionRule } from "../formats/permissions/rules";
import { permissionSchema } from "../formats/permissions/schema";
import {
  itemNameSchema,
  nameListSchema,
  secondsSchema,
  temperatureSchema,
  textSchema,
  trimmedStringSchema,
} from "../formats/schemas/fields";

const positiveIntSchema = z.int().min(1);
const durationSchema = secondsSchema.refine(Boolean, "Write a number of seconds above 0.");

const modelSchema = z.object({
  model: z
    .union([trimmedStringSchema, z.array(trimmedStringSchema).min(1)])
    .optional()
    .describe("A model name, or a list of a model and its fallbacks."),
  variant: trimmedStringSchema.optional().describe("A variant of the model, such as `high`."),
  fallback: nameListSchema.optional().describe("Models to try, in order, when the provider fails."),
  temperature: temperatureSchema.optional().describe("From 0 to 2. Defaults to the provider's."),
});

export const agentConfigSchema = modelSchema.extend({
  description: trimmedStringSchema.optional().describe("Tells the orchestrator when to use this agent."),
  prompt: textSchema.optional().describe("Replaces the agent's prompt."),
  prompt_append: z.string().optional().describe("Added after the agent's prompt."),
  disable: z.boolean().optional().describe("Turns the agent off."),
  permission: permissionSchema.optional().describe("As in `opencode.json`, but it cannot exceed OpenCode's rules."),
  tools: nameListSchema.optional().describe("The only tools that the agent may call, besides `read`."),
  mcp_servers: nameListSchema.optional().describe("The only MCP servers that the agent may call."),
  capabilities: nameListSchema.optional().describe("For routing: what the agent can do."),
  patterns: z
    .array(trimmedStringSchema)
    .optional()
    .describe("For routing: globs that are matched against a task's text."),
  timeout: durationSchema.optional().describe("Replaces `limits.timeout`."),
});

export const customAgentSchema = agentConfigSchema.extend({
  name: itemNameSchema,
  description: trimmedStringSchema.describe("Tells the orchestrator when to use this agent."),
  prompt: textSchema.describe("The agent's system prompt."),
});

export const limitsSchema = z.object({
  concurrency: positiveIntSchema.optional().describe("Tasks that run at once. Defaults to 8."),
  per_provider: z
    .union([positiveIntSchema, z.record(z.string(), positiveIntSchema)])
    .optional()
    .describe('Tasks that run at once on one provider: `2`, or `{"ollama": 1}`.'),
  timeout: durationSchema.optional().describe('Seconds for one task, or a duration such as `"10m"`. Defaults to 1800.'),
  stall: durationSchema.optional().describe("Seconds that a model request may stay unanswered. Defaults to 180."),
  quota_wait: secondsSchema
    .transform((value) => value ?? 0)
    .optional()
    .describe("Seconds that a task may wait for a quota to reset. Defaults to 0, or a day in a detached run."),
  depth: positiveIntSchema.optional().describe("Levels of tasks, when tasks start tasks. Defaults to 2."),
  tasks: positiveIntSchema.optional().describe("Tasks that one message of yours may lead to. Defaults to 200."),
  cost: z.number().positive().optional().describe("US dollars that the tasks of one message may spend."),
  tokens: positiveIntSchema.optional().describe("Tokens that the tasks of one message may spend."),
});

const projectRelativePathSchema = trimmedStringSchema.refine(
  (path) => !/^([/\\~]|\w:|\.[/\\]?$)|(^|[/\\])\.(\.|git)([/\\]|$)|\*/.test(path.replace(/^(\.\.\/)+(?=[^/])/, "")),
  'Write one path from the project\'s root, such as "data/models" or "../assets".',
);

const isolationSchema = z.object({
  setup: textSchema
    .optional()
    .describe("A command that installs a worktree's dependencies, which are then not copied."),
  share: z
    .array(projectRelativePathSchema)
    .optional()
    .describe("Ignored paths to link instead of copy. A task that writes there changes your files."),
  read_only: z
    .boolean()
    .optional()
    .describe("Make your files read-only for an isolated task's commands. Defaults to true."),
});

const checkCommandSchema = z.union([textSchema, z.literal(false)], "Write one command as text, or false.").optional();

const checksSchema = z.object({
  format: checkCommandSchema.describe('A command that formats the files `"$@"` in place.'),
  lint: checkCommandSchema.describe("The linter's command."),
  types: checkCommandSchema.describe("The type checker's command."),
  test: checkCommandSchema.describe("The command that runs every test once."),
  concurrency: positiveIntSchema.max(64).optional().describe("Test suites that run at once. Defaults to 1."),
});

const providerMappingSchema = trimmedStringSchema
  .optional()
  .describe('An OpenCode provider, "cli", or one "provider/model".');

const tierModelSchema = trimmedStringSchema
  .refine((name) => !parseTier(name), 'Name a model, such as "provider/model".')
  .optional();

/** The schema of one config file. It has no defaults, so that a project's file overrides only the keys that it sets. */
export const configFileSchema = z.object({
  $schema: z.string().optional().describe("This file's JSON Schema, for an editor."),
  models: z
    .object({
      fast: tierModelSchema.describe("The model for searching and easy steps."),
      strong: tierModelSchema.describe("The model for planning and judging."),
    })
    .optional()
    .describe("The models that the names `fast` and `strong` mean."),
  agents: z.record(z.string(), agentConfigSchema).optional().describe("Changes to any agent, by name."),
  custom_agents: z
    .array(customAgentSchema)
    .optional()
    .describe("Your own subagents. Each needs `name`, `description` and `prompt`."),
  disabled_agents: nameListSchema.optional().describe("Agents to turn off, except the orchestrator."),
  preset: trimmedStringSchema.optional().describe("The preset in use."),
  presets: z
    .record(z.string(), z.record(z.string(), z.union([trimmedStringSchema, modelSchema])))
    .optional()
    .describe("Named sets of the agents' models."),
  providers: z
    .object({ claude: providerMappingSchema, gemini: providerMappingSchema, qwen: providerMappingSchema })
    .optional()
    .describe("Where the providers `claude`, `gemini` and `qwen` run."),
  limits: limitsSchema.optional().describe("Limits on concurrency, time and spending."),
  isolation: isolationSchema.optional().describe("How worktrees get their files, and what their commands may write."),
  checks: checksSchema
    .optional()
    .describe('What `verify: "@checks"` runs. An unset command is detected, and `false` turns one off.'),
});

export type ConfigFile = z.output<typeof configFileSchema>;
export type IsolationSettings = z.output<typeof isolationSchema>;
export type CheckSettings = z.output<typeof checksSchema>;
export type AgentConfigEntry = z.output<typeof agentConfigSchema>;

type LimitWithDefault = "concurrency" | "timeout" | "stall" | "depth" | "tasks";
type ConfigLimits = z.output<typeof limitsSchema> & Record<LimitWithDefault, number>;

export interface AgentSettings extends Omit<AgentConfigEntry, "model" | "permission"> {
  model?: string;
  rules?: PermissionRule[];
}

/** The merged content of all config files. Agents are keyed by `toAgentKey`. */
export interface Config {
  models: TierModels;
  agents: Map<string, AgentSettings>;
  custom_agents: (AgentSettings & { name: string })[];
  disabled_agents: string[];
  /** A key of `presets`. */
  preset?: string;
  presets: Map<string, Map<string, AgentSettings>>;
  providers: NonNullable<ConfigFile["providers"]>;
  limits: ConfigLimits;
  isolation?: IsolationSettings;
  checks?: CheckSettings;
  /**
   * Set when the user's intended limits or permissions cannot be determined. New tasks are rejected with this message.
   */
  blocked?: string;
}
