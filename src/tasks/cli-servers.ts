// An agent CLI has no access to the library, so its session receives the MCP servers in its allow-lists, plus an opun
// server that provides the user's tools.

import { extendRulesToWorktree, getCheckoutRoot } from "../actions/permissions/access";
import { type ListedTool, listUserTools } from "../actions/user-tools/catalog";
import { isToolAvailableToModel } from "../actions/user-tools/execute";
import { resolveMcpServers } from "../actions/user-tools/mcp-servers";
import { isServerAllowListed } from "../agents/allow-lists";
import { buildChildSessionRules, buildUserToolRules, type ChildPermissionContext } from "../agents/permissions";
import type { App, SettingsSnapshot } from "../app/app";
import { normalizeName } from "../base/name-matching";
import { getOpunCliCommand } from "../config/cli-command";
import type { ModelRef } from "../formats/model";
import { createRule, evaluatePermission } from "../formats/permissions/rules";
import type { SessionSpec } from "../hosts/host";
import { findLibraryEntry } from "../library/library";
import { encodeMcpGrant, GRANT_VARIABLE } from "./mcp-grant";

const OPUN_SERVER_NAME = "opun";

interface CliStep {
  childContext: ChildPermissionContext;
  model: ModelRef;
  directory: string;
}

/** `notes` describe the servers and tools that the step lists but that are unavailable. */
type CliSessionSetup = Required<Pick<SessionSpec, "rules" | "mcpServers">> & { notes: string[] };

/** Returns the permission rules and MCP servers for a step's session in an agent CLI. */
export function prepareCliSession(
  app: Pick<App, "directories" | "env">,
  snapshot: SettingsSnapshot,
  step: CliStep,
): CliSessionSetup {
  const { library, config } = snapshot;
  const { servers, diagnostics } = resolveMcpServers(library, app.env, app.directories.home);
  const hostServers = [...new Set([...step.childContext.hostServers, ...servers.map(({ name }) => name)])];
  const childContext = { ...step.childContext, hostServers };
  const rules = extendRulesToWorktree(app.directories, step.directory, [
    ...childContext.childHostRules,
    ...buildChildSessionRules(childContext),
  ]);
  const allowLists = [childContext.child, childContext];
  const listedServers = servers.filter(({ name }) => isServerAllowListed(allowLists, name));
  const listedTools = new Set(allowLists.flatMap(({ tools = [] }) => tools.map(normalizeName)));
  const isListed = ({ tool }: ListedTool): boolean => listedTools.has(normalizeName(tool.id));
  const allowedTools = listUserTools(library)
    .tools.filter((listedTool) => isListed(listedTool) || findLibraryEntry(library, "tool", listedTool.tool.id))
    .filter(({ tool }) => isToolAvailableToModel(tool, { model: step.model, providers: config.providers }))
    .filter(({ name }) => evaluatePermission(rules, name, "*") !== "deny");
  const tools = allowedTools.filter(({ tool }) => tool.type !== "workflow");

  const missingServerNames = [...new Set(allowLists.flatMap(({ mcpServers = [] }) => mcpServers))].filter(
    (name) => name !== "*" && !servers.some((server) => isServerAllowListed([{ mcpServers: [name] }], server.name)),
  );
  const notes = [
    ...missingServerNames.map((name) => {
      const diagnostic = diagnostics.find(({ cause }) => cause.includes(`"${name}"`));
      return (
        diagnostic?.cause ?? `The MCP server "${name}" is not attached, as ~/.opun/config.yaml has no command for it.`
      );
    }),
    ...allowedTools
      .filter((listedTool) => listedTool.tool.type === "workflow" && isListed(listedTool))
      .map(({ name }) => `The tool "${name}" starts a workflow, which an agent CLI may not. Use a workflow step.`),
  ];
  if (tools.length === 0) return { rules, mcpServers: listedServers, notes };

  // The CLI requests permission for each call under this prefixed name, so that an `ask` rule prompts the user.
  const toolCallRules = tools.map(({ name }) =>
    createRule(`${OPUN_SERVER_NAME}_${name}`, evaluatePermission(rules, name, "*")),
  );
  const opunServer = { ...createOpunServer(app, { ...step, childContext }, tools), optional: !tools.some(isListed) };
  return { rules: [...rules, ...toolCallRules], mcpServers: [...listedServers, opunServer], notes };
}

function createOpunServer(
  { directories, env }: Pick<App, "directories" | "env">,
  { childContext, directory }: CliStep,
  grantedTools: ListedTool[],
): CliSessionSetup["mcpServers"][number] {
  const tools = grantedTools.map(({ name }) => name);
  const toolRules = extendRulesToWorktree(directories, directory, [
    ...childContext.childHostRules,
    ...buildUserToolRules(childContext),
  ]);
  const rules = [...toolRules, ...tools.map((name) => createRule(name, "allow"))];
  const project = getCheckoutRoot(directories, directory);
  return {
    name: OPUN_SERVER_NAME,
    command: [...getOpunCliCommand(env), "mcp", "stdio", "--granted"],
    environment: { [GRANT_VARIABLE]: encodeMcpGrant({ directories, tools, rules, directory, project }) },
  };
}
