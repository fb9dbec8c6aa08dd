// Runs a tool of type `mcp`, whose file declares an input and an output schema.

import { UserError } from "../../base/user-error";
import type { Tool } from "../../formats/items/tool";
import { applySchemaDefaults, extractJson, validateJsonSchema } from "../../formats/schemas/json-schema";
import { getValueAtPath, toText } from "../../formats/value";
import { MAX_TOOL_OUTPUT_LENGTH, type UserToolContext } from "./context";

const SCRIPT_TIMEOUT_SECONDS = 5;
const SERVER_TIMEOUT_SECONDS = 120;

/**
 * Runs a tool of type `mcp` through its JavaScript `code`, or else through an MCP server's tool of the same name.
 * Validates the input and output against the tool's schemas, and returns the result as truncated text.
 */
export async function runMcpTool(
  tool: Extract<Tool, { type: "mcp" }>,
  rawArguments: Record<string, unknown>,
  context: UserToolContext,
): Promise<string> {
  const { id, code, input_schema: inputSchema, output_schema: outputSchema } = tool;
  const input = applySchemaDefaults(inputSchema, removeNullArguments(rawArguments, inputSchema));
  const inputProblems = validateJsonSchema(inputSchema, input);
  if (inputProblems.length > 0)
    throw new UserError([`The arguments do not match the input_schema of ${id}:`, ...inputProblems].join("\n"));

  const timeoutMs = (tool.timeout ?? (code ? SCRIPT_TIMEOUT_SECONDS : SERVER_TIMEOUT_SECONDS)) * 1000;
  const result: { value: unknown } | { text: string } = code
    ? { value: await (await import("./sandbox")).runJavaScript({ name: id, code, input, timeoutMs }, context.signal) }
    : await (await import("./mcp-client")).callServerTool(id, input, timeoutMs, context);

  let output = "value" in result ? result.value : result.text;
  if (outputSchema) {
    const extraction = extractJson("value" in result ? JSON.stringify(result.value) : result.text, outputSchema);
    if (!extraction.ok)
      throw new UserError(
        [`${id} ran, but its result does not match its output_schema:`, ...extraction.problems].join("\n"),
      );
    output = extraction.value;
  }
  const text = toText(output) || "(no output)";
  if (text.length <= MAX_TOOL_OUTPUT_LENGTH) return text;
  return `${text.slice(0, MAX_TOOL_OUTPUT_LENGTH)}\n[… ${text.length - MAX_TOOL_OUTPUT_LENGTH} characters left out. Ask for less.]`;
}

/** Some models send null for each argument that they intend to omit. */
function removeNullArguments(
  rawArguments: Record<string, unknown>,
  schema: Record<string, unknown>,
): Record<string, unknown> {
  const allowsNull = (key: string): boolean =>
    [getValueAtPath(schema, ["properties", key, "type"]) ?? "null"].flat().includes("null");
  return Object.fromEntries(Object.entries(rawArguments).filter(([key, value]) => value !== null || allowsNull(key)));
}
