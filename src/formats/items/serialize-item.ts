import { stringify } from "yaml";
import type { Variable } from "../schemas/fields";
import { isMap } from "../source";
import type { LibraryItem } from "./item";
import type { Prompt } from "./prompt";
import type { StepSpec } from "./step";
import type { Subagent } from "./subagent";
import type { Tool } from "./tool";
import type { Workflow } from "./workflow";

type YamlMap = Record<string, unknown>;

/** Serializes `item` to the text of a standalone file in opun's documented format, omitting default values. */
export function serializeItem(item: LibraryItem): string {
  switch (item.kind) {
    case "workflow":
      return stringifyYaml(toWorkflowData(item.value));
    case "subagent":
      return stringifyYaml(toSubagentData(item.value));
    case "tool":
      return stringifyYaml(toToolData(item.value));
    case "prompt":
      return `---\n${stringifyYaml(toPromptFrontMatter(item.value))}---\n\n${item.value.content}\n`;
  }
}

function stringifyYaml(data: YamlMap): string {
  return stringify(data, { lineWidth: 0, aliasDuplicateObjects: false });
}

function toWorkflowData({ name, command, steps, settings, variables, at, warnings, ...rest }: Workflow): YamlMap {
  const { stop_on_error, log_level, ...otherSettings } = settings;
  return omitEmptyValues({
    name,
    command,
    ...rest,
    variables: variables.map(toVariableData),
    settings: {
      ...omitEmptyValues({ ...otherSettings, log_level: log_level === "info" ? undefined : log_level }),
      ...(stop_on_error ? {} : { stop_on_error }),
    },
    agents: steps.map(toStepData),
  });
}

function toStepData({ id, at, settings, for_each, output_schema, ...rest }: StepSpec): YamlMap {
  const { retry_count, ...otherSettings } = settings;
  const explicitSettings = omitEmptyValues({ ...otherSettings, retry_count: retry_count || undefined });
  return { ...omitEmptyValues({ id, ...rest, settings: explicitSettings }), for_each, output_schema };
}

function toSubagentData({ name, at, color, priority, settings, ...rest }: Subagent): YamlMap {
  return omitEmptyValues({
    name,
    ...rest,
    priority: priority || undefined,
    settings: omitEmptyValues(settings),
    metadata: omitEmptyValues({ color }),
  });
}

function toToolData(tool: Tool): YamlMap {
  const { id, name, description, category, tags, providers, config, context, timeout } = tool;
  return {
    ...omitEmptyValues({ id, name, description, category, tags, providers }),
    ...toActionData(tool),
    ...omitEmptyValues({ arguments: tool.arguments.map(toVariableData), config, context, timeout }),
  };
}

function toActionData(tool: Tool): YamlMap {
  switch (tool.type) {
    case "command":
      return { command: tool.command };
    case "script":
      return { type: "script", script: tool.script };
    case "workflow":
      return { workflow_ref: tool.workflow };
    case "prompt":
      return { prompt_ref: tool.prompt };
    case "mcp": {
      const { input_schema, output_schema, code } = tool;
      return { input_schema, output_schema, implementation: code && { type: "javascript", code } };
    }
  }
}

function toPromptFrontMatter({ name, description, category, tags, version, author, variables }: Prompt): YamlMap {
  return omitEmptyValues({
    name,
    description,
    category,
    tags,
    version,
    author,
    variables: variables.map(toVariableData),
  });
}

function toVariableData({ name, default: defaultValue, ...rest }: Variable): YamlMap {
  return { ...omitEmptyValues({ name, ...rest }), default: defaultValue };
}

/** Omits the keys whose value is undefined, false or empty. */
function omitEmptyValues(data: YamlMap): YamlMap {
  const isSet = (value: unknown): boolean => {
    if (Array.isArray(value) || isMap(value)) return Object.keys(value).length > 0;
    return value !== undefined && value !== false && value !== "";
  };
  return Object.fromEntries(Object.entries(data).filter(([, value]) => isSet(value)));
}
