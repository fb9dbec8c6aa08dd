// Registers the plugin's agents with the host. The host applies the user's config after plugins, so this takes two
// passes.
import type { AgentEditor } from "@opencode/plugin/promise/agent";
import { buildAgentRegistrationRules } from "../../agents/read-only";
import { narrowRules, type PermissionRule } from "../../formats/permissions/rules";
import type { AgentDefinition, Plugin } from "../plugin";
import { DENY_RELOCATION_RULES, type OpenCode2ModelInfo, toOpenCode2Rules } from "./api";

type HostAgent = NonNullable<ReturnType<AgentEditor["get"]>>;

/** An agent without rules of its own, which exists between the two passes to collect the user's global rules. */
const GLOBAL_RULES_PROBE_AGENT = "opun-global-rules";

/** A rule that matches nothing. It marks where the host's default rules end and the user's rules begin. */
const DEFAULTS_END_MARKER: PermissionRule = { action: "opun-defaults-end", resource: "*", effect: "deny" };

/**
 * First pass: adds the plugin's agents to `editor`. Runs before the user's config, whose fields then override the
 * plugin's.
 */
export function registerAgents(editor: AgentEditor, { agents, defaultAgent }: Plugin): void {
  for (const { name, description, prompt, mode, color, hidden = false } of agents) {
    editor.update(name, (agent) => {
      Object.assign(agent, { description, system: prompt, mode, hidden }, color && { color });
      agent.permissions.push(DEFAULTS_END_MARKER);
    });
  }
  if (agents.some(({ name }) => name === defaultAgent)) editor.default(defaultAgent);
  editor.update(GLOBAL_RULES_PROBE_AGENT, (agent) =>
    Object.assign(agent, { mode: "subagent", hidden: true, permissions: [] }),
  );
}

/**
 * Second pass, after the user's config: inserts each plugin agent's permission rules after the user's global rules and
 * before the user's rules for that agent, and sets its model unless the user set one.
 */
export function applyAgentRulesAndModels(
  editor: AgentEditor,
  { agents }: Plugin,
  models: OpenCode2ModelInfo[],
  mcpServerNames: string[],
): void {
  const probeAgent = editor.get(GLOBAL_RULES_PROBE_AGENT);
  if (!probeAgent) return;
  const globalRules = probeAgent.permissions;
  editor.remove(GLOBAL_RULES_PROBE_AGENT);
  for (const definition of agents.filter(({ name }) => editor.get(name))) {
    editor.update(definition.name, (agent) => {
      const { permissions } = agent;
      const markerIndex = permissions.findIndex(({ action }) => action === DEFAULTS_END_MARKER.action);
      if (markerIndex >= 0) permissions.splice(markerIndex, 1);
      const lastGlobalIndex = permissions.findLastIndex((rule) => globalRules.includes(rule));
      const insertionIndex = Math.max(markerIndex, lastGlobalIndex + 1) || permissions.length;
      const rules = buildAgentRegistrationRules(definition, mcpServerNames, globalRules);
      const restrictions = [
        ...toOpenCode2Rules(rules),
        ...(definition.mode === "subagent" ? DENY_RELOCATION_RULES : []),
      ];
      permissions.splice(insertionIndex, 0, ...narrowRules(permissions.slice(0, insertionIndex), restrictions));
      const model = agent.model ?? resolveAgentModel(definition, models);
      if (model) agent.model = model;
    });
  }
}

function resolveAgentModel({ model, variant }: AgentDefinition, models: OpenCode2ModelInfo[]): HostAgent["model"] {
  const modelInfo = models.find(({ providerID, id }) => `${providerID}/${id}` === model);
  if (!modelInfo) return undefined;
  const hasVariant = modelInfo.variants.some(({ id }) => id === variant);
  return { providerID: modelInfo.providerID, id: modelInfo.id, ...(hasVariant && { variant }) } as HostAgent["model"];
}
