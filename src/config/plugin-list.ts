// The entries of `plugin` in OpenCode's config files, and which package each one loads.
import { existsSync, realpathSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { isMap, type KeyPath } from "../formats/source";
import type { AppDirectories } from "./directories";
import { findEnclosingPackage, getOwnPackage, type HostConfig, PACKAGE_NAME } from "./host-config";

export interface PluginEntry {
  file: string;
  /** The path of the entry in its list. */
  path: [key: string, index: number];
  /** The path of the entry's spec, which may be nested next to options. */
  specPath: KeyPath;
  spec: string;
  /** The package name, if it can be determined. */
  name?: string;
  version?: string;
  /** The package directory, for a spec that is a local path. */
  directory?: string;
  isMissing?: boolean;
}

/**
 * These plugins register agents and tools with the same names as this one, and the last to load replaces the other's.
 */
const CONFLICTING_PLUGINS = ["oh-my-opencode", "oh-my-openagent", "oh-my-opencode-slim", "oh-my-opencode-lite"];

function listPluginEntries({ file, keys }: HostConfig): PluginEntry[] {
  return ["plugin", "plugins"].flatMap((key) => {
    const list: unknown = keys[key];
    return (Array.isArray(list) ? list : []).flatMap((entry: unknown, index): PluginEntry[] => {
      const [spec, specSubpath] = Array.isArray(entry)
        ? [entry[0], [0]]
        : isMap(entry)
          ? [entry.package, ["package"]]
          : [entry, []];
      if (typeof spec !== "string") return [];
      return [
        { file, path: [key, index], specPath: [key, index, ...specSubpath], spec, ...resolvePluginPackage(spec, file) },
      ];
    });
  });
}

/** Returns the entries of an OpenCode config that load any copy of this plugin. */
export function findOwnPluginEntries(config: HostConfig): PluginEntry[] {
  return listPluginEntries(config).filter(({ name }) => name === PACKAGE_NAME);
}

/**
 * Returns a config through which OpenCode is certain to load this plugin. OpenCode 2.x reads `OPENCODE_CONFIG_DIR`
 * instead of the global directory; set `readsBothDirectories` for a host that reads both.
 */
export function findConfigListingPlugin(
  configs: HostConfig[],
  directories: AppDirectories,
  readsBothDirectories = false,
): HostConfig | undefined {
  const { profileConfig = directories.globalConfig, globalConfig } = directories;
  const isRead = ({ file }: HostConfig): boolean =>
    readsBothDirectories || profileConfig === globalConfig || dirname(file) !== globalConfig;
  return configs.filter(isRead).find((config) => findOwnPluginEntries(config).some(({ isMissing }) => !isMissing));
}

/**
 * Whether `entry` loads anything other than the running copy. A registry name is stale only if it pins an older
 * version.
 */
export function isStalePluginEntry(entry: PluginEntry): boolean {
  const { spec, directory, isMissing } = entry;
  if (isMissing || spec.endsWith(".tgz")) return true;
  return directory ? realpathSync(directory) !== realpathSync(getOwnPackage().directory) : isOlderPluginVersion(entry);
}

/** Whether the entry's version is older than that of the running copy. */
export function isOlderPluginVersion({ version }: PluginEntry): boolean {
  return version !== undefined && version.localeCompare(getOwnPackage().version, "en", { numeric: true }) < 0;
}

/** Returns a warning for each configured plugin whose agent or tool names conflict with this plugin's. */
export function getPluginConflictWarnings(configs: HostConfig[]): string[] {
  return configs
    .flatMap(listPluginEntries)
    .filter(({ name = "" }) => CONFLICTING_PLUGINS.includes(name))
    .map(({ name, file }) => {
      const cause = `${name} has agents or tools with the same names as ours, so delegation can break beside it.`;
      return `${cause} Remove one of the two from "plugin" in ${file}, or give each its own OPENCODE_CONFIG_DIR.`;
    });
}

function resolvePluginPackage(
  spec: string,
  file: string,
): Pick<PluginEntry, "name" | "version" | "directory" | "isMissing"> {
  const isPath = /^(\.|\/|file:|[a-z]:[\\/])/i.test(spec) && !spec.endsWith(".tgz");
  if (!isPath) return { name: findKnownPackageName(spec), version: /@(\d+\.\d+\.\d+)$/.exec(spec)?.[1] };
  const path = spec.startsWith("file://") ? fileURLToPath(spec) : resolve(dirname(file), spec.replace(/^file:/, ""));
  if (!existsSync(path)) return { name: findKnownPackageName(path), isMissing: true };
  return findEnclosingPackage(path) ?? {};
}

/**
 * Finds this plugin's or a conflicting plugin's name in `name@1`, `github:owner/name#tag`, `name-1.0.0.tgz` or a path.
 */
function findKnownPackageName(spec: string): string | undefined {
  const parts = spec.split(/[\\/@:#]/).map((part) => part.replace(/(-\d[\w.-]*)?\.(tgz|git)$/, ""));
  return [PACKAGE_NAME, ...CONFLICTING_PLUGINS].find((name) => parts.includes(name));
}
