import { createRule, type PermissionRule } from "../formats/permissions/rules";

export interface AllowLists {
  tools?: string[];
  /** `*` matches every server. */
  mcpServers?: string[];
}

/**
 * The host's actions, each with the names that opun files and agent CLIs use for it, as normalized by
 * `normalizeToolName`.
 */
const TOOL_ALIASES: [actions: string[], names: string[]][] = [
  [["read"], ["read", "readfile", "readfiles", "readmanyfiles", "fileread", "view"]],
  [["edit"], ["edit", "editfile", "multiedit", "write", "writefile", "filewrite", "replace", "patch", "applypatch"]],
  [
    ["grep", "glob", "list"],
    ["searchcode", "search", "searchfiles", "searchfilecontent"],
  ],
  [["grep"], ["grep"]],
  [
    ["glob", "list"],
    ["glob", "findfiles", "list", "ls", "listfiles", "listdirectory"],
  ],
  [["bash"], ["bash", "shell", "runcommand", "runshellcommand", "executecommand"]],
  [["webfetch"], ["webfetch", "fetch", "fetchurl"]],
  [
    ["websearch", "webfetch"],
    ["websearch", "googlewebsearch"],
  ],
  [["todowrite"], ["todowrite", "todo"]],
];

/** Checks that the hosts make during other tools' calls. They are not tools, so no allow-list denies them. */
const HOST_CHECK_ACTIONS: string[] = ["external_directory", "doom_loop"];

/** OpenCode 2.x offers MCP tools only through this tool. */
const CODE_MODE_TOOL = "execute";

/**
 * Converts the allow-lists of an agent and of its step, which all apply at once, to layers of narrowing permission
 * rules. A tool list also denies every MCP server, unless a server list names that server.
 */
export function buildAllowListRules(
  lists: AllowLists[],
  hostServers: string[],
  alwaysAllowedActions: string[],
): PermissionRule[][] {
  const isListed = (server: string): boolean => isServerAllowListed(lists, server);
  // Shortest first, so that the rule for `git_hub` overrides the one for `git`, whose pattern matches its tools too.
  const serverRules = hostServers
    .toSorted((first, second) => first.length - second.length)
    .map((server) => createAllowOrDenyRule(`${toMcpToolPrefix(server)}_*`, isListed(server)));
  const alwaysAllowedRules = [...HOST_CHECK_ACTIONS, ...alwaysAllowedActions].map((action) =>
    createAllowOrDenyRule(action, true),
  );
  const toolLists = lists.flatMap(({ tools }) => (tools && !tools.includes("*") ? [tools] : []));
  if (toolLists.length === 0)
    return lists.some(({ mcpServers }) => mcpServers) ? [[...serverRules, ...alwaysAllowedRules]] : [];
  return toolLists.map((tools) => {
    // In opun a list adds to what every agent can do, so users omit `read` from it.
    const actions = tools.length > 0 ? ["read", ...tools.flatMap(getToolActions)] : [];
    const namesMcpTool = hostServers.some((server) =>
      actions.some((action) => action.startsWith(`${toMcpToolPrefix(server)}_`)),
    );
    if (namesMcpTool || hostServers.some(isListed)) actions.push(CODE_MODE_TOOL);
    return [
      createAllowOrDenyRule("*", false),
      ...serverRules,
      ...actions.map((action) => createAllowOrDenyRule(action, true)),
      ...alwaysAllowedRules,
    ];
  });
}

/** Whether at least one of `lists` has `mcpServers`, and every such list includes `server`. */
export function isServerAllowListed(lists: AllowLists[], server: string): boolean {
  const serverLists = lists.flatMap(({ mcpServers }) => (mcpServers ? [mcpServers.map(normalizeToolName)] : []));
  return (
    serverLists.length > 0 &&
    serverLists.every((list) => list.includes("*") || list.includes(normalizeToolName(server)))
  );
}

/** Whether the allow-list `tools` names only built-in tools that write no file. */
export function hasOnlyReadingTools(tools: string[] | undefined): boolean {
  const isReading = (tool: string): boolean =>
    TOOL_ALIASES.some(
      ([[action], names]) => action !== "edit" && action !== "bash" && names.includes(normalizeToolName(tool)),
    );
  return tools?.every(isReading) ?? false;
}

/** A name always also matches the user-defined tool with that id, whether the id uses `_` or `-`. */
function getToolActions(tool: string): string[] {
  const knownActions = TOOL_ALIASES.find(([, names]) => names.includes(normalizeToolName(tool)))?.[0] ?? [];
  const spellings = [tool, tool.toLowerCase()].flatMap((id) => [id, id.replaceAll("-", "_"), id.replaceAll("_", "-")]);
  return [...new Set([...knownActions, ...spellings])];
}

function normalizeToolName(name: string): string {
  return name.toLowerCase().replace(/[-_ ]/g, "");
}

/** Returns an MCP server's name in the form that the hosts put before its tool names. */
export function toMcpToolPrefix(server: string): string {
  return server.replace(/[^\w-]/g, "_");
}

function createAllowOrDenyRule(action: string, isAllowed: boolean): PermissionRule {
  return createRule(action, isAllowed ? "allow" : "deny");
}
