// The defaults that apply without a config file. Separate from the schema, which start-up loads only if there is a file
// to validate.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { normalizeName } from "../base/name-matching";
import type { AppDirectories } from "./directories";
import type { Config } from "./schema";

export const CONFIG_NAME = "oh-my-opencode-lite";

export const DEFAULT_LIMITS: Config["limits"] = { concurrency: 8, timeout: 1800, stall: 180, depth: 2, tasks: 200 };

export function createDefaultConfig(): Config {
  return {
    models: {},
    agents: new Map(),
    custom_agents: [],
    disabled_agents: [],
    presets: new Map(),
    providers: {},
    limits: DEFAULT_LIMITS,
  };
}

/**
 * Returns the directories that may hold a config file, in OpenCode's precedence order: later ones override earlier
 * ones.
 */
export function listConfigDirectories({ globalConfig, projectConfigs, profileConfig }: AppDirectories): string[] {
  return [...new Set([globalConfig, ...projectConfigs, ...(profileConfig ? [profileConfig] : [])])];
}

/** Returns the paths of this plugin's config files that exist. Later ones override earlier ones. */
export function findConfigFiles(directories: AppDirectories): string[] {
  return listConfigDirectories(directories)
    .flatMap((directory) => [".json", ".jsonc"].map((extension) => join(directory, CONFIG_NAME + extension)))
    .filter((file) => existsSync(file));
}

/** Normalizes an agent name, so that all spellings and aliases of one agent give the same key. */
export function toAgentKey(name: string): string {
  const key = normalizeName(name).replace(/^@/, "");
  return key === "frontend" || key === "frontend-ui-ux-engineer" ? "frontend-ui-ux" : key;
}
