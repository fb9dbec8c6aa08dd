// The host's own task tool starts a subagent without the plugin, and so without the session rules of a task.
import { buildChildSessionRules } from "../agents/permissions";
import type { App } from "../app/app";
import type { PermissionRule } from "../formats/permissions/rules";

/**
 * Returns the rules that a task would get, for the child `session` in which the host runs `agentName`. Returns undefined
 * for an agent that the plugin neither defines nor restricts.
 */
export async function getHostChildRules(
  app: App,
  session: string,
  agentName: string,
): Promise<PermissionRule[] | undefined> {
  const [{ agentRegistry, catalog }, { parent, rules }] = await Promise.all([
    app.loadSnapshot(),
    app.host.inspect(session),
  ]);
  const child = agentRegistry.find(({ name }) => name === agentName);
  if (!parent || !child) return undefined;
  if (child.source === "host" && !child.tools && !child.mcpServers && child.rules.length === 0) return undefined;
  const parentSession = await app.host.inspect(parent);
  const getHostRules = (name: string): PermissionRule[] =>
    catalog.agents.find((agent) => agent.name === name)?.rules ?? [];
  return buildChildSessionRules({
    child,
    childHostRules: getHostRules(agentName),
    parentSessionRules: [...parentSession.rules, ...rules],
    parentAgentRules: getHostRules(parentSession.agent),
    hostServers: catalog.mcpServers,
    mayDelegate: false,
  });
}
