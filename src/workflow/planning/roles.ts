// Chooses the agent and the models for a step.

import type { Agent, ModelSpecifier } from "../../agents/agent";
import { requireSubagent } from "../../agents/agent-registry";
import { STEP_AGENT } from "../../agents/built-ins";
import { withDefaultTemperature } from "../../agents/model-resolution";
import { routeToAgent } from "../../agents/routing";
import type { App, SettingsSnapshot } from "../../app/app";
import { UserError } from "../../base/user-error";
import type { StepSpec } from "../../formats/items/step";
import { formatModelRef, type ModelRef } from "../../formats/model";
import type { Template } from "../../formats/templates/template";
import { type Caller, getCallerEnv } from "../../jobs/caller";
import { findLibraryEntry } from "../../library/library";
import { resolveAgentModels } from "../../tasks/agent-task";
import type { CompiledStep } from "./compile-step";

/** The caller of a run, and the project's settings when the run was requested. */
export interface RunOrigin {
  app: App;
  snapshot: SettingsSnapshot;
  caller: Caller;
  /** Replaces the model of every step. */
  model?: string;
}

export interface AgentRole {
  agent: Agent;
  models: ModelRef[];
  /** Why routing chose this agent. */
  routingReason?: string;
  /** This role takes over only from a model that has used all its attempts at `verify` or `output_schema`. */
  isEscalation?: true;
}

/** Whether a step's agent is chosen by routing: it has `subagent: auto`, or routing keys and no `subagent`. */
export function isRouted({ subagent, strategy, capabilities, patterns }: StepSpec): boolean {
  if (subagent !== undefined) return subagent.toLowerCase() === "auto";
  return strategy !== undefined || capabilities.length + patterns.length > 0;
}

/**
 * Returns the agents and models to try for `step`, in order: its own, its escalation models, then its fallback agents.
 * Routing uses `promptText`.
 */
export function resolveStepRoles(origin: RunOrigin, step: StepSpec, promptText: string): AgentRole[] {
  const { app, snapshot, caller, model } = origin;
  const { agentRegistry, library } = snapshot;
  const { strategy, capabilities, patterns } = step;
  // Routing depends on a prompt that is known only later, and may then choose an agent that needs OpenCode.
  if (isRouted(step) && snapshot.catalog.partial)
    throw new UserError("Routing needs OpenCode's agents and models.", "no-agent");
  const { agent, routingReason }: Pick<AgentRole, "agent" | "routingReason"> = isRouted(step)
    ? routeToAgent(agentRegistry, { text: promptText, strategy, capabilities, patterns })
    : {
        agent:
          (step.subagent ? undefined : agentRegistry.find(({ name }) => name === STEP_AGENT)) ??
          requireSubagent(agentRegistry, step.subagent ?? STEP_AGENT),
      };
  const agentFallback =
    agent.source === "opun" ? findLibraryEntry(library, "subagent", agent.name)?.value.fallback : undefined;
  const fallbackAgents = [...step.fallback, ...(agentFallback ?? [])].map((name) =>
    requireSubagent(agentRegistry, name),
  );
  // opun requires a provider even with a subagent, so a provider alone does not replace the subagent's own model.
  const usesStepModel = step.model !== undefined || !(agent.model ?? agent.provider) || step.subagent === undefined;
  const modelSpecifier = model ? { model } : usesStepModel ? { provider: step.provider, model: step.model } : {};
  const createRole = (roleAgent: Agent, specifier: ModelSpecifier): AgentRole => ({
    agent: model ? roleAgent : withDefaultTemperature(roleAgent, getCallerEnv(app, caller), specifier.provider),
    models: resolveAgentModels(app, snapshot, caller, roleAgent, specifier),
  });
  const primaryRole = { ...createRole(agent, modelSpecifier), routingReason };
  const escalations = (model ? [] : step.escalate).map(
    (name): AgentRole => ({ ...createRole(agent, { model: name }), isEscalation: true }),
  );
  const fallbacks = [...new Set(fallbackAgents)]
    .filter((roleAgent) => roleAgent !== agent)
    .map((roleAgent) => createRole(roleAgent, { model }));
  return [...withDistinctModels([primaryRole, ...escalations]), ...fallbacks];
}

/** Drops the roles whose first model repeats an earlier role's: escalating to the same model is pointless. */
function withDistinctModels(roles: AgentRole[]): AgentRole[] {
  const labels = roles.map(({ models: [primaryModel] }) => primaryModel && formatModelRef(primaryModel));
  return roles.filter((_, index) => labels.indexOf(labels[index]) === index);
}

/**
 * Returns the step's spec with its `model` and `subagent` templates rendered. A value that is blank, or for which
 * `render` returns undefined, is unset.
 */
export function resolveModelAndSubagent(
  step: CompiledStep,
  render: (key: string, template: Template) => string | undefined,
): StepSpec {
  const resolveKey = (key: "model" | "subagent"): string | undefined => {
    const template = step[key];
    const isPlain = !template || template.names.length + template.env.length === 0;
    return isPlain ? step.spec[key] : render(key, template)?.trim() || undefined;
  };
  return { ...step.spec, model: resolveKey("model"), subagent: resolveKey("subagent") };
}
