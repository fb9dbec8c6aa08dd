// Lists the library's tools with their names and argument schemas. Runs at start-up, so it must have no heavy imports.

import { PLUGIN_TOOL_NAMES } from "../../agents/permissions";
import { getErrorMessage } from "../../base/user-error";
import type { Diagnostic } from "../../formats/diagnostic";
import type { Tool } from "../../formats/items/tool";
import type { Variable } from "../../formats/schemas/fields";
import { scanTemplate } from "../../formats/templates/scanner";
import { createInferredVariable, excludeInternalVariables, isInputRequired } from "../../formats/variables/binding";
import { findLibraryEntry, getEntriesByKind, type Library, requireLibraryEntry } from "../../library/library";
import { prepareGardenPrompt } from "../prompts";
import { getBuiltInTools } from "./built-ins";

/** The lowest tool name length limit among providers. */
const MAX_NAME_LENGTH = 64;

/** The tool and permission names of both OpenCode versions, and the plugin's own tools. */
const RESERVED_TOOL_NAMES: string[] = `
  apply_patch bash batch codesearch edit execute glob grep invalid list lsp multiedit patch plan_enter plan_exit question
  read shell skill subagent task todoread todowrite webfetch websearch write doom_loop external_directory`
  .trim()
  .split(/\s+/)
  .concat(PLUGIN_TOOL_NAMES);

export interface ListedTool {
  /** The tool's ID or, if that is invalid for providers or already in use, a name derived from it. */
  name: string;
  description: string;
  /** A JSON Schema of an object. */
  input: Record<string, unknown>;
  tool: Tool;
}

/**
 * Returns the library's tools and the built-in tools, each with a unique name and an input schema. A tool that could
 * never run is omitted, with a warning in `diagnostics`. `isStandalone` means that no host supplies file tools.
 */
export function listUserTools(
  library: Library,
  isStandalone = false,
): { tools: ListedTool[]; diagnostics: Diagnostic[] } {
  const tools: ListedTool[] = [];
  const diagnostics: Diagnostic[] = [];
  const libraryTools = getEntriesByKind(library, "tool").map((entry) => entry.value);
  const allTools = [
    ...libraryTools,
    ...getBuiltInTools(library, isStandalone).filter(({ id }) => !findLibraryEntry(library, "tool", id)),
  ];
  const takenNames = new Set(RESERVED_TOOL_NAMES);
  // Tools whose IDs need no renaming go first, so that none loses its name to a renamed tool.
  for (const tool of allTools.toSorted((left, right) => Number(needsRenaming(left)) - Number(needsRenaming(right)))) {
    const addWarning = (cause: string, fix: string): void => {
      const { file, line, column } = tool.at;
      diagnostics.push({ file, line, column, severity: "warning", cause, fix });
    };
    if (tool.type === "mcp" && !tool.code && !library.mcpServers.some(({ command }) => command.length > 0)) {
      addWarning(
        `The tool "${tool.id}" is unbound: it has no implementation, and there is no MCP server to serve it.`,
        UNBOUND_TOOL_FIX,
      );
      continue;
    }
    try {
      const input = buildToolInputSchema(tool, library);
      const name = createUniqueToolName(tool.id, takenNames);
      takenNames.add(name.toLowerCase());
      if (name !== tool.id)
        addWarning(
          `The tool "${tool.id}" is exposed to models as "${name}", as its id is taken or not allowed.`,
          `Set its id to "${name}".`,
        );
      tools.push({ name, description: tool.description || tool.name, input, tool });
    } catch (error) {
      addWarning(`The tool "${tool.id}" is not offered.`, getErrorMessage(error));
    }
  }
  return { tools, diagnostics };
}

export const UNBOUND_TOOL_FIX = "Add an implementation, or a server with a tool of that name to ~/.opun/config.yaml.";

function needsRenaming({ id }: Tool): boolean {
  return createUniqueToolName(id, new Set(RESERVED_TOOL_NAMES)) !== id;
}

/** Derives from `id` a tool name that providers accept and that is not in `takenNames`, which must be in lower case. */
export function createUniqueToolName(id: string, takenNames: Set<string>): string {
  const sanitizedId = id.replace(/[^\w-]+/g, "_");
  const baseName =
    /^[A-Za-z]/.test(sanitizedId) && !takenNames.has(sanitizedId.toLowerCase()) ? sanitizedId : `opun_${sanitizedId}`;
  let name = baseName.slice(0, MAX_NAME_LENGTH);
  for (let suffix = 2; takenNames.has(name.toLowerCase()); suffix++)
    name = `${baseName.slice(0, MAX_NAME_LENGTH - 6)}_${suffix}`;
  return name;
}

/**
 * Returns the arguments that `tool` declares, followed by the variables that its command, prompt or workflow references
 * and its file does not preset.
 */
export function getToolArguments(tool: Tool, library: Library): Variable[] {
  const presetNames = ["config", "context", ...Object.keys(getToolPresets(tool))];
  const declaredNames = tool.arguments.map(({ name }) => name);
  const inferredArguments = getReferencedVariables(tool, library).filter(
    ({ name }) => !presetNames.includes(name) && !declaredNames.includes(name),
  );
  return [...tool.arguments, ...inferredArguments];
}

/** Returns the variable values that a tool's file presets: its `context`, overridden by its `config`. */
export function getToolPresets({ context, config }: Tool): Record<string, unknown> {
  return { ...context, ...config };
}

function getReferencedVariables(tool: Tool, library: Library): Variable[] {
  if (tool.type === "mcp") return [];
  if (tool.type === "prompt") return prepareGardenPrompt(library, tool.prompt).variables;
  if (tool.type === "workflow") return requireLibraryEntry(library, "workflow", tool.workflow).value.variables;
  const { names } = scanTemplate(tool.type === "command" ? tool.command : tool.script);
  const requiredNames = new Set(names.filter((reference) => reference.required).map(({ name }) => name));
  return [...new Set(names.map(({ name }) => name))]
    .filter((name) => name !== "args")
    .map((name) => createInferredVariable(name, requiredNames.has(name)));
}

function buildToolInputSchema(tool: Tool, library: Library): Record<string, unknown> {
  if (tool.type === "mcp") return { properties: {}, ...tool.input_schema, type: "object" };
  const variables = excludeInternalVariables(getToolArguments(tool, library));
  const argsSchema =
    tool.type === "command" || tool.type === "script"
      ? { type: "array", items: { type: "string" }, description: "Further arguments, one per item, unquoted" }
      : { type: "string", description: "What to work on" };
  return buildVariablesSchema(variables, { args: argsSchema });
}

/** Returns the JSON Schema of an object whose properties are `extraProperties`, followed by `variables`. */
export function buildVariablesSchema(
  variables: Variable[],
  extraProperties: Record<string, unknown> = {},
): Record<string, unknown> {
  const required = variables.filter(isInputRequired).map(({ name }) => name);
  const properties = {
    ...extraProperties,
    ...Object.fromEntries(variables.map((variable) => [variable.name, toSchemaProperty(variable)])),
  };
  return { type: "object", properties, ...(required.length > 0 && { required }) };
}

function toSchemaProperty(variable: Variable): Record<string, unknown> {
  // Providers reject an object schema without properties, or leave the object empty. So it is requested as JSON text,
  // and accepted in either form.
  if (variable.type === "object") {
    return { type: "string", description: `${variable.description} (a JSON object, as text)`.trim() };
  }
  const type = !variable.type || variable.type === "file" ? "string" : variable.type;
  const enumConstraint = variable.enum && { enum: variable.enum };
  return {
    type,
    ...(variable.description && { description: variable.description }),
    ...(type === "string" && enumConstraint),
    ...(type === "array" && { items: { type: "string", ...enumConstraint } }),
    ...(variable.default !== undefined && { default: variable.default }),
  };
}
