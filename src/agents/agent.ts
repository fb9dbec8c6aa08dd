import type { ModelRef } from "../formats/model";
import type { PermissionRule } from "../formats/permissions/rules";

/** A model as the user specified it, before it is resolved against the connected providers. */
export interface ModelSpecifier {
  /** opun's `claude`, `gemini` or `qwen`, or an OpenCode provider id. */
  provider?: string;
  /** `provider/model`, or a bare or retired name. */
  model?: string;
  variant?: string;
}

export type RoutingStrategy = "explicit" | "automatic" | "proactive";

export interface Agent extends ModelSpecifier {
  name: string;
  description: string;
  /** Empty for the user's own OpenCode agents, whose prompt is held by the host. */
  prompt: string;
  source: "built-in" | "custom" | "opun" | "host";
  mode: "primary" | "subagent";
  hidden?: boolean;
  /**
   * Restrictions on the host's rules for this agent. They only narrow those rules: an allow is only an exception to the
   * other restrictions.
   */
  rules: PermissionRule[];
  /** Whether the agent may start tasks of its own. */
  coordinator: boolean;
  /** Models to switch to, in order, when the first model rejects requests. */
  fallback: string[];
  /** The number of retries in the same session after all models have failed. */
  retries?: number;
  answersInJson?: boolean;
  /** `#rrggbb` */
  color?: string;
  temperature?: number;
  maxTokens?: number;
  qualityMode?: string;
  /** In seconds. */
  timeout?: number;
  /** Allow-lists, as the user specified them. */
  tools?: string[];
  mcpServers?: string[];
  capabilities: string[];
  patterns: string[];
  priority: number;
  /** An `explicit` agent is never chosen by routing. */
  strategy?: RoutingStrategy;
}

/** An agent as the host reports it, with the user's OpenCode config applied. */
export interface HostAgent {
  name: string;
  description: string;
  mode: "primary" | "subagent" | "all";
  hidden: boolean;
  /** Shipped with the host, like `build` and `general`. */
  native: boolean;
  model?: ModelRef;
  /** All effective rules: the defaults, the user's global rules and the agent's own. */
  rules: PermissionRule[];
}

export interface HostModel {
  provider: string;
  id: string;
  variants: string[];
  /** The release date as YYYY-MM-DD, if the host knows it. */
  released?: string;
  /** The host knows no price, so it reports a cost of 0. */
  isUnpriced?: true;
}

/** The agents, models and MCP servers that a host offers. */
export interface HostCatalog {
  agents: HostAgent[];
  /** Models of connected providers only. */
  models: HostModel[];
  defaultModel?: ModelRef;
  /**
   * The catalog was built without querying OpenCode, which may have more models. A missing model must therefore not
   * fall back to an agent CLI.
   */
  partial?: boolean;
  /** The host sets a cache breakpoint on the model's last message, as well as on the tool results that follow it. */
  marksLastReply?: boolean;
  /** Names of the MCP servers that the host has configured. */
  mcpServers: string[];
}
