// Locates and reads the settings of Gemini CLI and Qwen Code, only so that generated settings can preserve them.
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { type ParseError, parse } from "jsonc-parser/lib/esm/main.js";
import type { Environment } from "../../base/environment";
import { UserError } from "../../base/user-error";

interface AgentCliSettings {
  permissions?: { ask?: string[]; deny?: string[] };
  memory?: object;
  ui?: object;
  security?: { auth?: { selectedType?: string } };
  telemetry?: { enabled?: boolean };
  policyPaths?: string[];
  adminPolicyPaths?: string[];
}

/** Parses a Gemini CLI or Qwen Code settings file (JSONC). Returns `{}` if `file` does not exist. */
export async function readAgentCliSettings(file: string): Promise<AgentCliSettings> {
  if (!existsSync(file)) return {};
  const errors: ParseError[] = [];
  const text = new TextDecoder().decode(await readFile(file));
  const settings = parse(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  if (errors.length > 0) throw new UserError(`${file} is not valid JSON. Fix it, so that its rules can be kept.`);
  return settings ?? {};
}

/**
 * Returns the directory of the system-wide settings of `cli` on this platform, or that of `settingsPathOverride` if
 * given.
 */
export function getSystemSettingsDirectory(cli: "gemini" | "qwen", settingsPathOverride?: string): string {
  if (settingsPathOverride) return dirname(settingsPathOverride);
  const [name, macName] = cli === "gemini" ? ["gemini-cli", "GeminiCli"] : ["qwen-code", "QwenCode"];
  if (process.platform === "darwin") return `/Library/Application Support/${macName}`;
  return process.platform === "win32" ? `C:\\ProgramData\\${name}` : `/etc/${name}`;
}

/** Returns the directory that contains `.gemini`. */
export function getGeminiHome(env: Environment): string {
  return env.GEMINI_CLI_HOME || (process.platform === "win32" ? env.USERPROFILE : env.HOME) || homedir();
}

/** Returns the user's and the system's settings of Gemini CLI. */
export function readGeminiSettingsLayers(env: Environment): Promise<AgentCliSettings[]> {
  const systemSettingsPath =
    env.GEMINI_CLI_SYSTEM_SETTINGS_PATH ?? join(getSystemSettingsDirectory("gemini"), "settings.json");
  return Promise.all(
    [join(getGeminiHome(env), ".gemini", "settings.json"), systemSettingsPath].map(readAgentCliSettings),
  );
}

export async function listDirectoryIfExists(directory: string): Promise<string[]> {
  return existsSync(directory) ? readdir(directory) : [];
}
