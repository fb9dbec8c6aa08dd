// The compared plugins: how each is configured, and which tool call delegates a task with it.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { HostOptions, HostVersion } from "../test/support/harness";
import type { ToolCall } from "../test/support/model";
import { REPOSITORY_ROOT } from "../test/support/sandbox";
import { logProgress } from "./measure";

export type SubagentRole = "search" | "review" | "edit";

export interface Contender {
  id: string;
  label: string;
  /** The npm package of a third-party plugin. */
  peer?: { name: string; version: string };
  /** Returns the host options that load this contender. `model` is the model for a peer's agents. */
  options(model?: string): HostOptions;
  delegate(host: HostVersion, role: SubagentRole, prompt: string, background: boolean): ToolCall;
  /** Returns the tool calls that fetch the results whose ids `notification` lists. */
  collect?(notification: string): ToolCall[];
}

const PEER_CACHE_DIRECTORY = join(REPOSITORY_ROOT, "node_modules/.cache/opun-bench");
const BACKGROUND_SUBAGENTS_ENV = { OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS: "true" };
const SLIM = { name: "oh-my-opencode-slim", version: "2.2.24" };
const FULL = { name: "oh-my-opencode", version: "4.19.4" };

function createNativeDelegate(agents: Record<SubagentRole, string>): Contender["delegate"] {
  return (host, role, prompt, background) => {
    const commonArguments = { description: role, prompt, ...(background && { background }) };
    return host === 1
      ? { name: "task", args: { ...commonArguments, subagent_type: agents[role] } }
      : { name: "subagent", args: { ...commonArguments, agent: agents[role] } };
  };
}

function pinAgentModels(agents: string, model = "mock/m1"): Record<string, { model: string }> {
  return Object.fromEntries(agents.split(" ").map((name) => [name, { model }]));
}

const getAgentName = (role: SubagentRole): string => (role === "search" ? "explore" : "oracle");

/** OpenCode without a plugin or subagents. It takes part only in the sections on the bill. */
export const SINGLE_SESSION: Contender = {
  id: "session",
  label: "Host, in one session",
  options: () => ({ plugin: false }),
  delegate: createNativeDelegate({ search: "explore", review: "explore", edit: "general" }),
};

export const CONTENDERS: Contender[] = [
  {
    id: "opun",
    label: "opencode-opun",
    options: () => ({}),
    delegate: (_, role, prompt, background) => ({
      name: "background_task",
      args: { description: role, prompt, agent: getAgentName(role), ...(!background && { sync: true }) },
    }),
  },
  SINGLE_SESSION,
  {
    id: "host",
    label: "Host alone",
    options: () => ({ plugin: false, env: BACKGROUND_SUBAGENTS_ENV }),
    // The host has no reviewer agent, so reviews use the cheaper of its two subagents.
    delegate: createNativeDelegate({ search: "explore", review: "explore", edit: "general" }),
  },
  {
    id: "slim",
    label: `${SLIM.name} ${SLIM.version}`,
    peer: SLIM,
    options: (model) => ({
      plugin: getPackageDirectory(SLIM),
      env: BACKGROUND_SUBAGENTS_ENV,
      homeFiles: {
        ".config/opencode/oh-my-opencode-slim.json": {
          autoUpdate: false,
          disabled_mcps: ["websearch", "context7", "gh_grep", "grep_app"],
          agents: pinAgentModels("orchestrator explorer oracle librarian designer fixer", model),
        },
      },
    }),
    delegate: createNativeDelegate({ search: "explorer", review: "oracle", edit: "fixer" }),
  },
  {
    id: "omo",
    label: `${FULL.name} ${FULL.version}`,
    peer: FULL,
    options: () => ({
      plugin: getPackageDirectory(FULL),
      env: { OMO_DISABLE_POSTHOG: "1", OMO_SEND_ANONYMOUS_TELEMETRY: "0" },
      homeFiles: {
        ".config/opencode/oh-my-opencode.json": {
          auto_update: false,
          telemetry: false,
          disabled_mcps: ["websearch", "context7", "grep_app"],
          background_task: { defaultConcurrency: 8 },
          agents: pinAgentModels("sisyphus explore oracle librarian multimodal-looker metis momus prometheus atlas"),
        },
      },
    }),
    delegate: (_, role, prompt, background) => ({
      name: "task",
      args: {
        description: role,
        prompt,
        subagent_type: getAgentName(role),
        load_skills: [],
        run_in_background: background,
      },
    }),
    collect: (notification) =>
      notification.includes("ALL BACKGROUND TASKS")
        ? [...new Set(notification.match(/\bbg_\w+/g))].map((task_id) => ({
            name: "background_output",
            args: { task_id },
          }))
        : [],
  },
];

type Peer = NonNullable<Contender["peer"]>;

export function getInstallDirectory({ name, version }: Peer): string {
  return join(PEER_CACHE_DIRECTORY, `${name}-${version}`);
}

export function getPackageDirectory(peer: Peer): string {
  return join(getInstallDirectory(peer), "node_modules", peer.name);
}

/**
 * Installs `peer` into the cache without install scripts, as OpenCode does. If that fails, the peer is later reported
 * as not loading.
 */
export function installPeer(peer: Peer): void {
  const directory = getInstallDirectory(peer);
  if (existsSync(join(directory, "package-lock.json"))) return;
  logProgress(`installing ${peer.name} ${peer.version}`);
  mkdirSync(directory, { recursive: true });
  writeFileSync(join(directory, "package.json"), '{"private":true}');
  const flags = ["--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
  try {
    execFileSync("npm", ["install", ...flags, `${peer.name}@${peer.version}`], { stdio: ["ignore", 2, 2] });
  } catch {
    logProgress(`${peer.name} could not be installed`);
  }
}
