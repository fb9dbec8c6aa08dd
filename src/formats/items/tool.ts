import * as z from "zod";
import {
  anyMapSchema,
  itemNameSchema,
  nameListSchema,
  secondsSchema,
  textSchema,
  trimmedStringSchema,
  type Variable,
  variableListSchema,
} from "../schemas/fields";
import { validateSource } from "../schemas/validate";
import { collectKeyPositions, createErrorAt, type KeyPositions, type ParseResult, type SourceNode } from "../source";
import { parsePromptReference } from "./prompt-reference";

export const toolSchema = z.object({
  id: itemNameSchema
    .optional()
    .describe("The name that models call. Defaults to the file name, or to `name` in a file of several tools."),
  name: itemNameSchema.optional().describe("A label to display."),
  description: z.string().default("").describe("Tells models when to call the tool."),
  category: trimmedStringSchema.default("general").describe("For searching the library."),
  tags: nameListSchema.default([]).describe("For searching the library."),
  version: z.string().optional().describe("Documentation only."),
  author: z.string().optional().describe("Documentation only."),
  type: z
    .enum(["command", "script", "workflow", "prompt", "mcp"])
    .optional()
    .describe("`command`, `script`, `workflow`, `prompt` or `mcp`. Inferred from the other keys."),
  command: textSchema
    .optional()
    .describe("Runs this command, followed by the `arguments` that no tag uses and the caller's `args`."),
  script: textSchema
    .optional()
    .describe(
      "Gets `arguments`, then `args`, as `$1`, `$2`, …. `#!` picks the language. Only shell scripts have tags.",
    ),
  workflow_ref: trimmedStringSchema
    .optional()
    .describe("Runs this workflow, with the arguments as variables and the caller's text as `args`."),
  workflow: trimmedStringSchema.optional().describe("Another name for `workflow_ref`."),
  prompt_ref: trimmedStringSchema.optional().describe("Returns this prompt, rendered, followed by any unused values."),
  prompt: trimmedStringSchema.optional().describe("Another name for `prompt_ref`."),
  input_schema: anyMapSchema.optional().describe("The JSON Schema that the input must match. Its defaults apply."),
  output_schema: anyMapSchema.optional().describe("The JSON Schema that the result must match."),
  implementation: z
    .object({ type: z.enum(["javascript"]).optional(), code: textSchema })
    .optional()
    .describe("JavaScript that runs without access to files, network or environment."),
  providers: nameListSchema
    .default([])
    .describe("The providers that may call it. An empty list, or claude, gemini and qwen together, allows all."),
  arguments: variableListSchema.default([]).describe("Its inputs, declared as variables."),
  config: anyMapSchema
    .default({})
    .describe("Values for its variables. Commands also get them as JSON in `OPUN_CONFIG`."),
  context: anyMapSchema.default({}).describe("Like `config`, in `OPUN_CONTEXT`."),
  timeout: secondsSchema.optional().describe("Seconds, or a duration. Defaults to 120, or 5 for JavaScript."),
});

type JsonSchema = Record<string, unknown>;

export type ToolAction =
  | { type: "command"; command: string }
  | { type: "script"; script: string }
  | { type: "workflow"; workflow: string }
  | { type: "prompt"; prompt: string }
  /** Without `code`, refers to the tool of the same name on an MCP server. */
  | { type: "mcp"; input_schema: JsonSchema; output_schema?: JsonSchema; code?: string };

export type Tool = ToolAction & {
  /** The name that the library and models use. */
  id: string;
  /** The display name. */
  name: string;
  description: string;
  category: string;
  tags: string[];
  /** Lowercase. Empty means all providers. */
  providers: string[];
  arguments: Variable[];
  config: Record<string, unknown>;
  context: Record<string, unknown>;
  /** Seconds. */
  timeout?: number;
  /** The source positions of the tool and its keys. */
  at: KeyPositions;
};

/**
 * Validates and normalizes a user-defined tool. `defaultId` is the file name, or empty if the file contains other items
 * too.
 */
export function parseTool(source: SourceNode, defaultId: string): ParseResult<Tool> {
  const { value: fields, diagnostics } = validateSource(toolSchema, source);
  if (!fields) return { diagnostics };
  const createFailure = (cause: string, fix: string): ParseResult<Tool> => ({
    diagnostics: [createErrorAt(source, [], cause, fix), ...diagnostics],
  });
  const actions = getToolActions(fields);
  const [action, secondAction] = fields.type ? actions.filter(({ type }) => type === fields.type) : actions;
  if (!action && fields.type)
    return createFailure(`This ${fields.type} tool has no ${fields.type}.`, 'Add it, or change "type".');
  if (!action)
    return createFailure("This tool does nothing.", "Add command, script, workflow_ref, prompt_ref or input_schema.");
  if (secondAction)
    return createFailure(`This tool is both a ${action.type} tool and a ${secondAction.type} tool.`, "Keep one.");
  const id = fields.id ?? (action.type === "mcp" ? (fields.name ?? defaultId) : defaultId || (fields.name ?? ""));
  const { name = id, description, category, tags, config, context, timeout } = fields;
  const providers = fields.providers.map((provider) => provider.toLowerCase());
  const commonFields = { id, name, description, category, tags, providers, config, context, timeout };
  return {
    value: { ...action, ...commonFields, arguments: fields.arguments, at: collectKeyPositions(source) },
    diagnostics,
  };
}

function getToolActions(fields: z.output<typeof toolSchema>): ToolAction[] {
  const { command, script, input_schema, output_schema, implementation } = fields;
  const workflow = fields.workflow_ref ?? fields.workflow;
  const prompt = fields.prompt_ref ?? fields.prompt;
  const actions: ToolAction[] = [];
  if (command) actions.push({ type: "command", command });
  if (script) actions.push({ type: "script", script });
  if (workflow) actions.push({ type: "workflow", workflow });
  if (prompt) actions.push({ type: "prompt", prompt: parsePromptReference(prompt) ?? prompt });
  if (input_schema || output_schema || implementation)
    actions.push({
      type: "mcp",
      input_schema: input_schema ?? { type: "object" },
      output_schema,
      code: implementation?.code,
    });
  return actions;
}
