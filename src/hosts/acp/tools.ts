// Maps the agent CLIs' tools to the actions of permission rules.
import { resolve } from "node:path";
import type { ToolCallUpdate, ToolKind } from "@agentclientprotocol/sdk";
import { matchesRulePattern, type PermissionRule } from "../../formats/permissions/rules";
import type { ToolUse } from "../host";
import type { CliName } from "./clis";

type ActionMapping = { access: ToolUse["access"] } & Record<CliName, string[]>;

/** The access kind and each CLI's tool names, keyed by permission action. */
const MAPPINGS_BY_ACTION = new Map<string, ActionMapping>(
  Object.entries({
    read: {
      access: "read",
      claude: ["Read"],
      gemini: ["read_file", "read_many_files"],
      qwen: ["read_file", "zoom_image"],
    },
    grep: { access: "search", claude: ["Grep"], gemini: ["grep_search"], qwen: ["grep_search"] },
    glob: { access: "search", claude: ["Glob"], gemini: ["glob"], qwen: ["glob"] },
    list: { access: "search", claude: [], gemini: ["list_directory"], qwen: ["list_directory"] },
    edit: {
      access: "edit",
      claude: ["Edit", "Write", "NotebookEdit"],
      gemini: ["replace", "write_file"],
      qwen: ["edit", "write_file", "notebook_edit"],
    },
    bash: {
      access: "shell",
      claude: ["Bash", "PowerShell", "Monitor"],
      gemini: ["run_shell_command"],
      qwen: ["run_shell_command", "monitor"],
    },
    webfetch: { access: "other", claude: ["WebFetch"], gemini: ["web_fetch"], qwen: ["web_fetch"] },
    websearch: { access: "other", claude: ["WebSearch"], gemini: ["google_web_search"], qwen: ["web_search"] },
    task: { access: "other", claude: ["Agent"], gemini: [], qwen: [] },
    skill: { access: "other", claude: ["Skill"], gemini: ["activate_skill"], qwen: ["skill"] },
    todowrite: { access: "none", claude: ["TodoWrite"], gemini: ["write_todos"], qwen: ["todo_write"] },
  }),
);

/** Tools that change the permission mode, or that start work to which the session's rules would not apply. */
const ALWAYS_DENIED_TOOLS: Record<CliName, string[]> = {
  claude: [
    "EnterPlanMode",
    "ExitPlanMode",
    "EnterWorktree",
    "CronCreate",
    "ScheduleWakeup",
    "RemoteTrigger",
    "Workflow",
  ],
  gemini: ["enter_plan_mode", "exit_plan_mode", "ask_user", "invoke_agent"],
  qwen: [
    ...["enter_plan_mode", "exit_plan_mode", "enter_worktree", "cron_create", "loop_wakeup", "ask_user_question"],
    // Qwen's subagents have approval modes of their own.
    ...["agent", "create_sub_session", "team_create", "workflow", "exec", "save_memory", "image_gen", "artifact"],
  ],
};

/** Fallback for a tool that is not in `MAPPINGS_BY_ACTION`. */
const ACTIONS_BY_TOOL_KIND: Partial<Record<ToolKind, string>> = {
  read: "read",
  search: "grep",
  edit: "edit",
  delete: "edit",
  move: "edit",
  execute: "bash",
  fetch: "webfetch",
};

/**
 * Returns name patterns that cover all tools of `cli`, for its `ask` permission list. Qwen has no wildcard for its
 * built-in tools.
 */
export function getToolsRequiringApproval(cli: "claude" | "qwen"): string[] {
  return [...[...MAPPINGS_BY_ACTION.values()].flatMap((mapping) => mapping[cli]), cli === "claude" ? "*" : "mcp__*"];
}

/**
 * Returns the tools of `cli` to hide from the model: those for which `rules` deny every call, and those that are always
 * denied.
 */
export function getDeniedTools(cli: CliName, rules: PermissionRule[]): string[] {
  const deniedActions = [...MAPPINGS_BY_ACTION].filter(([action]) => {
    const lastWildcardIndex = rules.findLastIndex(
      (rule) => rule.resource === "*" && matchesRulePattern(rule.action, action),
    );
    return (
      lastWildcardIndex >= 0 &&
      rules.slice(lastWildcardIndex).every((rule) => rule.effect === "deny" || !matchesRulePattern(rule.action, action))
    );
  });
  return [...deniedActions.flatMap(([, mapping]) => mapping[cli]), ...ALWAYS_DENIED_TOOLS[cli]];
}

/** Each CLI reports the tool name in a different field. */
type ToolCallMetadata = {
  toolName?: string;
  claudeCode?: { toolName?: string };
  "gemini-cli"?: { mcp?: { server_name: string; tool_name: string } };
};

function getToolName({ name, toolCallId, title, _meta }: ToolCallUpdate): string {
  const meta = (_meta ?? {}) as ToolCallMetadata;
  const mcp = meta["gemini-cli"]?.mcp;
  if (mcp) return `mcp__${mcp.server_name}__${mcp.tool_name}`;
  const nameFromGeminiId = /^([a-z_]+?)(?:__|-\d{13}-|_\d{13}_)/.exec(toolCallId)?.[1];
  return name ?? meta.claudeCode?.toolName ?? meta.toolName ?? nameFromGeminiId ?? title ?? "tool";
}

/**
 * Converts an ACP tool call to a host-neutral `ToolUse`, in which `tool` is the permission action and `detail` is the
 * command, URL or pattern that rules match.
 */
export function convertAcpToolCall(call: ToolCallUpdate, directory: string): ToolUse {
  const name = getToolName(call);
  const mcp = /^mcp__(.+?)__(.+)$/.exec(name);
  if (mcp) return { call: call.toolCallId, tool: `${mcp[1]}_${mcp[2]}`, access: "other", paths: [], detail: "" };
  const mappedAction = [...MAPPINGS_BY_ACTION].find(([, mapping]) =>
    [mapping.claude, mapping.gemini, mapping.qwen].flat().includes(name),
  )?.[0];
  const tool = mappedAction ?? ACTIONS_BY_TOOL_KIND[call.kind ?? "other"] ?? name;
  const access = MAPPINGS_BY_ACTION.get(tool)?.access ?? "other";
  const input = (call.rawInput ?? {}) as Record<string, unknown>;
  const getStringArguments = (...keys: string[]): string[] =>
    keys.map((key) => input[key]).filter((value) => typeof value === "string");
  const rawPaths = [
    ...getStringArguments("file_path", "filePath", "notebook_path", "path", "directory", "workdir"),
    ...(call.locations ?? []).map(({ path }) => path),
    ...(call.content ?? []).flatMap((part) => (part.type === "diff" ? [part.path] : [])),
  ];
  const paths = access === "other" ? [] : [...new Set(rawPaths.map((path) => resolve(directory, path)))];
  // Gemini CLI sends no arguments; its title for a shell call is the command.
  const detail =
    getStringArguments("command", "url", "query", "pattern", "subagent_type", "skill")[0] ?? call.title ?? "";
  return {
    call: call.toolCallId,
    tool,
    access,
    paths: access === "search" && paths.length === 0 ? [directory] : paths,
    detail: access === "read" || access === "edit" ? paths.join(", ") || detail : detail,
  };
}
