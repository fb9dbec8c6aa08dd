// Static information about each agent CLI. This module is loaded at start-up, so it must have no heavy imports.

import type { Environment } from "../../base/environment";
import { findOnPath } from "../../base/process/executables";
import { UserError } from "../../base/user-error";
import type { ModelRef } from "../../formats/model";

export const CLI_NAMES = ["claude", "gemini", "qwen"] as const;

export type CliName = (typeof CLI_NAMES)[number];

type CliMode = "acp" | "chat";

interface CliProgram {
  label: string;
  command: string;
  package: string;
}

const GEMINI = { label: "Gemini CLI", command: "gemini", package: "@google/gemini-cli" };
const QWEN = { label: "Qwen Code", command: "qwen", package: "@qwen-code/qwen-code" };

/**
 * `aliases` maps retired and informal model names to names that the CLI resolves itself; "" selects its default model.
 */
const CLIS: Record<CliName, { chat: CliProgram; acp: CliProgram; aliases: [RegExp, string][] }> = {
  claude: {
    chat: { label: "Claude Code", command: "claude", package: "@anthropic-ai/claude-code" },
    acp: {
      label: "Claude Code's ACP adapter",
      command: "claude-agent-acp",
      package: "@agentclientprotocol/claude-agent-acp",
    },
    aliases: [[/^(?:claude-(?:3(?:[.-]\d)?-)?)?(opus|sonnet|haiku)(?:-latest|-\d{8})?$/, "$1"]],
  },
  gemini: {
    chat: GEMINI,
    acp: GEMINI,
    aliases: [
      [/^(?:gemini-(?:1\.\d-)?)?(pro|flash)(?:-latest)?$/, "$1"],
      [/^(?:gemini-)?ultra$/, "pro"],
    ],
  },
  qwen: { chat: QWEN, acp: QWEN, aliases: [[/^(?:qwen-?)?(?:code|coder|chat)$/, ""]] },
};

export function isCliName(name: string): name is CliName {
  return Object.hasOwn(CLIS, name);
}

/**
 * Returns an error message, with the install command, if the CLI `name` is unknown or not installed for `mode` (`acp`
 * for tasks, `chat` for interactive use). Returns undefined if the CLI is available.
 */
export function describeMissingCli(name: string, env: Environment, mode: CliMode = "acp"): string | undefined {
  if (!isCliName(name)) return `"${name}" is not an agent CLI. Use claude, gemini or qwen.`;
  const program = CLIS[name][mode];
  if (findOnPath(program.command, env)) return undefined;
  const fix = `Install it with Node 26 or later: npm install -g ${program.package}`;
  return `${program.label} (${program.command}) is not on PATH. ${fix}`;
}

/** Returns the executable path of the agent CLI `name`. Throws a `UserError` if the CLI is unknown or not on `PATH`. */
export function requireCli(name: string, mode: CliMode, env: Environment): { name: CliName; command: string } {
  const command = isCliName(name) && findOnPath(CLIS[name][mode].command, env);
  if (command) return { name, command };
  throw new UserError(describeMissingCli(name, env, mode) ?? `${name} is not on PATH.`);
}

/**
 * Returns the model name to pass to the CLI for the model `id`, resolving aliases. Returns "" for the CLI's default
 * model.
 */
export function resolveCliModelName(name: CliName, id: string): string {
  const lowerCaseId = id.toLowerCase();
  if (lowerCaseId === "default" || lowerCaseId === name) return "";
  const alias = CLIS[name].aliases.find(([pattern]) => pattern.test(lowerCaseId));
  return alias ? lowerCaseId.replace(...alias) : id;
}

/** Returns the names of the given settings that have no effect because `model` runs in an agent CLI. */
export function getUnsupportedSettings(
  model: ModelRef,
  settings: { temperature?: number; maxTokens?: number },
): string[] {
  if (!model.cli) return [];
  const valuesByName = { temperature: settings.temperature, max_tokens: settings.maxTokens, variant: model.variant };
  return Object.entries(valuesByName).flatMap(([name, value]) => (value === undefined ? [] : [name]));
}
