// Reads OpenCode's own config files, for use when no OpenCode process is running to query.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { version } from "../../package.json" with { type: "json" };
import type { Environment } from "../base/environment";
import { getErrorMessage, UserError } from "../base/user-error";
import { formatDiagnostic } from "../formats/diagnostic";
import { isMap, type SourceNode } from "../formats/source";
import type { AppDirectories } from "./directories";
import { parseJsonc } from "./jsonc";
import { readConfigText } from "./layer";
import { findPackageDirectory, getOwnPackageDirectory } from "./package-directory";

export const PACKAGE_NAME = "opencode-opun";

export interface HostConfig {
  /** A path, or the name of the environment variable that holds the config text. */
  file: string;
  source: SourceNode;
  keys: Record<string, unknown>;
}

/**
 * Reads all of OpenCode's configs, from files and `env`. Later ones override earlier ones. Throws a `UserError` for an
 * invalid file, because its restrictions would be unknown.
 */
export function readHostConfigs(directories: AppDirectories, env: Environment): HostConfig[] {
  const listConfigPaths = (directory: string): string[] =>
    ["opencode.json", "opencode.jsonc"].map((name) => join(directory, name));
  const files = [
    join(directories.globalConfig, "config.json"),
    ...listConfigPaths(directories.globalConfig),
    ...(env.OPENCODE_CONFIG ? [resolve(env.OPENCODE_CONFIG)] : []),
    ...directories.projectConfigs.map((directory) => dirname(directory)).flatMap(listConfigPaths),
    ...[...directories.projectConfigs, join(directories.home, ".opencode")].flatMap(listConfigPaths),
    ...(env.OPENCODE_CONFIG_DIR ? listConfigPaths(resolve(env.OPENCODE_CONFIG_DIR)) : []),
  ];
  const { OPENCODE_CONFIG_CONTENT: content, OPENCODE_PERMISSION: permission } = env;
  return [
    ...[...new Set(files)].filter((file) => existsSync(file)).map(readHostConfig),
    ...(content ? [parseHostConfig(content, "OPENCODE_CONFIG_CONTENT")] : []),
    ...(permission ? [parseHostConfig(`{"permission":${permission}}`, "OPENCODE_PERMISSION")] : []),
    ...listConfigPaths(getManagedConfigDirectory(env))
      .filter((file) => existsSync(file))
      .map(readHostConfig),
  ];
}

/** Lists the Markdown files in which the user defines or adjusts OpenCode agents. */
export function findHostAgentFiles(directories: AppDirectories, env: Environment): { name: string; file: string }[] {
  return [
    directories.globalConfig,
    ...directories.projectConfigs,
    join(directories.home, ".opencode"),
    env.OPENCODE_CONFIG_DIR,
  ]
    .flatMap((directory) => (directory ? [resolve(directory, "agent"), resolve(directory, "agents")] : []))
    .flatMap((directory) => (existsSync(directory) ? readdirSync(directory).map((name) => join(directory, name)) : []))
    .filter((file) => file.endsWith(".md"))
    .map((file) => ({ name: basename(file, ".md"), file }));
}

/** Returns the directory for administrator-managed config, which users cannot override. */
function getManagedConfigDirectory(env: Environment): string {
  if (process.platform === "win32") return join(env.ProgramData || "C:\\ProgramData", "opencode");
  return process.platform === "darwin" ? "/Library/Application Support/opencode" : "/etc/opencode";
}

export function readHostConfig(file: string): HostConfig {
  let text: string;
  try {
    text = readConfigText(file);
  } catch (error) {
    throw new UserError(`${file} cannot be read: ${getErrorMessage(error)}`);
  }
  return parseHostConfig(text, file);
}

function parseHostConfig(text: string, file: string): HostConfig {
  const { source, syntaxError } = parseJsonc(text, file);
  if (syntaxError) throw new UserError(formatDiagnostic(syntaxError));
  if (!isMap(source.value)) throw new UserError(`${file} must hold one JSON object, in braces.`);
  return { file, source, keys: source.value };
}

/** Returns the directory and version of the running copy of this package. */
export function getOwnPackage(): { directory: string; version: string } {
  return { directory: getOwnPackageDirectory(), version };
}

/** Returns the directory, name and version of the nearest package.json at or above `path`. */
export function findEnclosingPackage(path: string): { directory: string; name: string; version: string } | undefined {
  const directory = findPackageDirectory(path);
  if (!directory) return undefined;
  const file = join(directory, "package.json");
  const { value } = parseJsonc(readFileSync(file, "utf8"), file).source;
  return isMap(value) ? { directory, name: String(value.name), version: String(value.version) } : undefined;
}
