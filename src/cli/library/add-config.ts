// `opun add` for a config file of oh-my-opencode or oh-my-opencode-slim (a "peer config").
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { toAgentKey } from "../../config/defaults";
import { parseJsonc } from "../../config/jsonc";
import { type PeerSettings, parsePeerConfig } from "../../config/peer-config";
import { getConfigFilePath, type SettingChange, writeSettings } from "../../config/write-settings";
import { deduplicateDiagnostics, formatDiagnostic } from "../../formats/diagnostic";
import { isPeerConfig } from "../../formats/foreign/data-files";
import { getChildNode, getKeys, type SourceNode } from "../../formats/source";
import { requireFileText } from "../../library/drafts";
import { readTextFile } from "../../library/parse-file";
import { getCurrentDirectories, printStderr, printStdout } from "../terminal/terminal";

export interface AddOptions {
  project?: boolean;
  force?: boolean;
  dryRun?: boolean;
}

/** Whether `file` is a config of oh-my-opencode or oh-my-opencode-slim, judging by its name or its content. */
export function isPeerConfigFile(file: string): boolean {
  if (isPeerConfig(file)) return true;
  const text = /\.jsonc?$/i.test(file) ? readTextFile(file).value : undefined;
  return text !== undefined && isPeerConfig(file, parseJsonc(text, file).source);
}

interface ConfigImportPlan {
  file: string;
  settings: PeerSettings;
  changes: SettingChange[];
  /** The changes that are skipped because opun's config has different values for their keys. */
  conflicts: SettingChange[];
}

/** Returns the number of settings that importing the peer config at `path` would write. */
export function countNewSettings(path: string, options: AddOptions): number {
  return planConfigImport(path, options).changes.length;
}

/**
 * Plans the import of the peer config at `path`. A setting that opun's config already has is kept unless `force` is
 * set.
 */
function planConfigImport(path: string, { project, force }: AddOptions): ConfigImportPlan {
  const settings = parsePeerConfig(requireFileText(path), resolve(path));
  const file = getConfigFilePath(getCurrentDirectories(), project ? "project" : "user");
  const { source } = parseJsonc(existsSync(file) ? requireFileText(file) : "", file);
  const getCurrentValue = (keyPath: string[]): unknown => getChildNode(source, keyPath).value;
  const differingChanges = toConfigChanges(settings, source).filter(
    (change) => !isDeepStrictEqual(getCurrentValue(change.path), change.value),
  );
  const conflictingChanges = differingChanges.filter(
    ({ path: keyPath }) => !force && getCurrentValue(keyPath) !== undefined && keyPath[0] !== "disabled_agents",
  );
  // A variant or a fallback is specific to its model, so it is skipped if that model is skipped.
  const hasModelConflict = ({ path: [key, agent, setting] }: SettingChange): boolean =>
    key === "agents" &&
    setting !== "permission" &&
    conflictingChanges.some(({ path: keyPath }) => isDeepStrictEqual(keyPath, [key, agent, "model"]));
  const skippedChanges = differingChanges.filter(
    (change) => conflictingChanges.includes(change) || hasModelConflict(change),
  );
  return {
    file,
    settings,
    changes: differingChanges.filter((change) => !skippedChanges.includes(change)),
    conflicts: conflictingChanges,
  };
}

/**
 * Copies the model, permission and preset settings of the oh-my-opencode config at `path` into opun's config, and prints what
 * changed. With `dryRun`, only prints.
 */
export function importPeerConfig(path: string, options: AddOptions): void {
  const { dryRun } = options;
  const { file, settings, changes, conflicts } = planConfigImport(path, options);
  if (!dryRun) writeSettings(file, changes);
  if (changes.length > 0) printStdout(`${dryRun ? "Would take" : "Took"} these from ${path} into ${file}:`);
  else printStdout(`${path} has no new model or preset to take.`);
  for (const { path: keyPath, value } of changes) printStdout(`  ${keyPath.join(".")}: ${JSON.stringify(value)}`);
  for (const { path: keyPath } of conflicts) printStderr(`Kept your ${keyPath.join(".")}. Add --force to replace it.`);
  for (const note of deduplicateDiagnostics(settings.notes).sort((a, b) => a.line - b.line))
    printStderr(formatDiagnostic(note));
  if (changes.length > 0 && !dryRun) printStderr("To see whether these models are connected: opun doctor");
}

function toConfigChanges(
  { agents, permissions = {}, presets, preset, disabled }: PeerSettings,
  currentConfig: SourceNode,
): SettingChange[] {
  const previouslyDisabled: unknown[] = [getChildNode(currentConfig, ["disabled_agents"]).value ?? []].flat();
  const allDisabled = [...new Set([...previouslyDisabled, ...disabled])];
  return [
    ...Object.entries(agents).flatMap(([name, choice]) => toAgentChanges(name, choice, currentConfig)),
    ...Object.entries(permissions).flatMap(([name, permission]) => toAgentChanges(name, { permission }, currentConfig)),
    ...Object.entries(presets).map(([name, value]) => ({ path: ["presets", name], value })),
    ...(preset ? [{ path: ["preset"], value: preset }] : []),
    ...(disabled.length > 0 ? [{ path: ["disabled_agents"], value: allDisabled }] : []),
  ];
}

/** Returns one change per key of `choice`, so that the agent's other settings are preserved. */
function toAgentChanges(name: string, choice: object, currentConfig: SourceNode): SettingChange[] {
  const existingKey =
    getKeys(getChildNode(currentConfig, ["agents"]).value).find((key) => toAgentKey(key) === name) ?? name;
  return Object.entries(choice).map(([key, value]) => ({ path: ["agents", existingKey, key], value }));
}
