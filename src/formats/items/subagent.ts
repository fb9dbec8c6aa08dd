import * as z from "zod";
import { type PermissionRule, parsePermissionConfig } from "../permissions/rules";
import { normalizeActionName, permissionSchema, ruleListSchema } from "../permissions/schema";
import {
  anyMapSchema,
  itemNameSchema,
  nameListSchema,
  optionalCountSchema,
  providerSchema,
  secondsSchema,
  strategySchema,
  temperatureSchema,
  trimmedStringSchema,
} from "../schemas/fields";
import { findMisspelledSubagentKey } from "../schemas/guard-keys";
import { validateSource } from "../schemas/validate";
import {
  collectKeyPositions,
  createWarningAt,
  findKey,
  getChildNode,
  isMap,
  type KeyPositions,
  type ParseResult,
  type SourceNode,
} from "../source";

/**
 * opun's JSON stores a Go duration in nanoseconds. A `timeout` this large is implausible in seconds, and a smaller one
 * in nanoseconds.
 */
const MIN_NANOSECOND_TIMEOUT = 1e8;
const IGNORED_KEYS = ["parallel", "interactive", "provider_config"] as const;

export const subagentSchema = z.object({
  name: itemNameSchema.optional().describe("Defaults to the file name."),
  description: z.string().default("").describe("Tells the orchestrator when to use this agent."),
  type: trimmedStringSchema.toLowerCase().optional().describe("A `coordinator` may start its own tasks."),
  provider: providerSchema.optional().describe("Its provider."),
  providers: nameListSchema.default([]).describe("The first entry is the default for `provider`."),
  model: trimmedStringSchema.optional().describe("Defaults to the session's model."),
  system_prompt: z.string().optional().describe("Its instructions."),
  prompt: z.string().optional().describe("Another name for `system_prompt`."),
  content: z.string().optional().describe("Another name for `system_prompt`."),
  strategy: strategySchema.optional().describe("For routing: `explicit`, `automatic` or `proactive`."),
  capabilities: nameListSchema.default([]).describe("For routing: what it can do."),
  patterns: z.array(trimmedStringSchema).default([]).describe("For routing: globs that match a whole task."),
  context: z.array(trimmedStringSchema).default([]).describe("For routing: phrases that a task contains."),
  priority: z.int().default(0).describe("For routing: the higher number wins."),
  fallback: nameListSchema.default([]).describe("Agents to try, in order, if its workflow step fails."),
  tools: nameListSchema
    .default([])
    .describe("The only tools that it may call, besides `read`. An empty list means no limit."),
  mcp_servers: nameListSchema
    .default([])
    .describe("The only MCP servers that it may call. An empty list means no limit."),
  permission: z
    .union([ruleListSchema, permissionSchema])
    .optional()
    .describe("As in `opencode.json`, or a list of `{action, resource, effect}`. It can only restrict."),
  settings: z
    .object({
      temperature: temperatureSchema.optional(),
      max_tokens: optionalCountSchema.optional(),
      quality_mode: trimmedStringSchema.toLowerCase().optional(),
      timeout: secondsSchema.optional(),
    })
    .prefault({})
    .describe("`temperature` (0 to 2), `max_tokens`, `quality_mode` and `timeout`."),
  timeout: secondsSchema.optional().describe("Seconds, or a duration such as `2m`. `settings.timeout` overrides it."),
  output_format: z.enum(["json", "text", "markdown"]).optional().describe("`text`, `markdown` or `json`."),
  tags: nameListSchema.default([]).describe("For searching the library."),
  category: trimmedStringSchema.optional().describe("For searching the library."),
  version: z.string().optional().describe("Documentation only."),
  author: z.string().optional().describe("Documentation only."),
  metadata: z
    .looseObject({ model: trimmedStringSchema.optional(), color: trimmedStringSchema.optional() })
    .default({})
    .describe("Free notes, `model`, and `color`: `#rrggbb`, red, orange, yellow, green, cyan, blue, purple or pink."),
  parallel: z.boolean().optional().describe("Ignored, with a warning."),
  interactive: z.boolean().optional().describe("Ignored, with a warning."),
  provider_config: anyMapSchema.optional().describe("Ignored, with a warning."),
  output_path: z
    .string()
    .optional()
    .describe("A file that it is told to write its answer to. Needs the `edit` permission."),
  max_retries: optionalCountSchema.optional().describe("Retries in the same session after a failed turn."),
});

export interface Subagent {
  name: string;
  description: string;
  /** Lowercase. Only `coordinator` has an effect. */
  type?: string;
  provider?: string;
  model?: string;
  system_prompt: string;
  output_format?: z.output<typeof subagentSchema>["output_format"];
  output_path?: string;
  max_retries?: number;
  strategy?: z.output<typeof strategySchema>;
  capabilities: string[];
  /** Globs that are matched against the whole task text. Each entry of opun's `context` is included as `*entry*`. */
  patterns: string[];
  priority: number;
  /** Agents to try, in order, if this one fails. */
  fallback: string[];
  /** `tools` and `mcp_servers` are allowlists. A missing list means no restriction. */
  tools?: string[];
  mcp_servers?: string[];
  /** Restrictions that apply in addition to OpenCode's permissions. */
  permission?: PermissionRule[];
  /** `timeout` is in seconds. */
  settings: z.output<typeof subagentSchema>["settings"];
  tags: string[];
  category?: string;
  color?: string;
  /** The source positions of the subagent and its keys. */
  at: KeyPositions;
}

/** Validates and normalizes a subagent definition. `defaultName` applies if it has no `name`. */
export function parseSubagent(source: SourceNode, defaultName: string): ParseResult<Subagent> {
  const { value: fields, diagnostics } = validateSource(
    subagentSchema,
    convertNanosecondTimeout(source),
    findMisspelledSubagentKey,
  );
  if (!fields) return { diagnostics };
  const { description, type, strategy, capabilities, priority, fallback, tags, category, output_format } = fields;
  const model = fields.model ?? fields.metadata.model;
  const rules = Array.isArray(fields.permission) ? fields.permission : parsePermissionConfig(fields.permission);
  const value: Subagent = {
    ...{ description, type, strategy, capabilities, priority, fallback, tags, category, output_format },
    name: fields.name ?? defaultName,
    provider: fields.provider ?? fields.providers[0]?.toLowerCase(),
    model: model === "inherit" ? undefined : model,
    system_prompt: fields.system_prompt ?? fields.prompt ?? fields.content ?? "",
    output_path: fields.output_path || undefined,
    max_retries: fields.max_retries || undefined,
    patterns: [...fields.patterns, ...fields.context.map((phrase) => `*${phrase}*`)],
    tools: fields.tools.length ? fields.tools : undefined,
    mcp_servers: fields.mcp_servers.length ? fields.mcp_servers : undefined,
    permission: rules.length ? rules.map((rule) => ({ ...rule, action: normalizeActionName(rule.action) })) : undefined,
    settings: { ...fields.settings, timeout: fields.settings.timeout ?? fields.timeout },
    color: fields.metadata.color,
    at: collectKeyPositions(source),
  };
  const ignoredKeyWarnings = IGNORED_KEYS.filter((key) =>
    isMap(fields[key]) ? Object.keys(fields[key]).length : fields[key],
  ).map((key) =>
    createWarningAt(
      source,
      [key],
      `"${key}" has no effect on a subagent.`,
      "Remove it, or set it on the workflow step.",
    ),
  );
  return { value, diagnostics: [...diagnostics, ...ignoredKeyWarnings] };
}

function convertNanosecondTimeout(source: SourceNode): SourceNode {
  const timeout = getChildNode(source, ["timeout"]).value;
  if (!isMap(source.value) || typeof timeout !== "number" || timeout < MIN_NANOSECOND_TIMEOUT) return source;
  return {
    ...source,
    value: { ...source.value, [findKey(source.value, "timeout") ?? "timeout"]: `${timeout / 1e9}s` },
  };
}
