import { findMatchingName, formatSuggestion } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import { type Diagnostic, formatDiagnostic } from "../formats/diagnostic";
import { createErrorAt } from "../formats/source";
import { createDefaultConfig, findConfigFiles, toAgentKey } from "./defaults";
import type { AppDirectories } from "./directories";
import { type ConfigLayer, readConfigLayer, toAgentSettings } from "./layer";
import type { AgentSettings, Config } from "./schema";

export interface LoadedConfig {
  config: Config;
  diagnostics: Diagnostic[];
  /** The config files that exist. Later ones override earlier ones. */
  layers: ConfigLayer[];
}

/** Reads and merges all config files. Never throws, and is cheap enough to call before each task. */
export function loadConfig(directories: AppDirectories): LoadedConfig {
  const layers = findConfigFiles(directories).map(readConfigLayer);
  const config = mergeLayers(layers);
  const diagnostics = layers.flatMap((layer) => layer.diagnostics);
  const presetLayer = layers.findLast(({ values }) => values.preset !== undefined);
  if (presetLayer?.values.preset) {
    const { preset } = presetLayer.values;
    config.preset = findPreset(config, preset);
    if (config.preset === undefined) {
      const fix = formatSuggestion(preset, [...config.presets.keys()]);
      diagnostics.push(
        createErrorAt(presetLayer.source, ["preset"], `There is no preset "${toSingleLine(preset)}".`, fix),
      );
    }
  }
  const [blockingError] = layers.flatMap((layer) => layer.blockingErrors);
  if (blockingError) {
    config.blocked = `No task can start until the config is fixed, because its limits or permissions cannot be read. ${formatDiagnostic(blockingError)}`;
  }
  return { config, diagnostics, layers };
}

/** Returns the key in `config.presets` that matches `name` in any spelling, or undefined if there is none. */
export function findPreset({ presets }: Config, name: string): string | undefined {
  return findMatchingName([...presets.keys()], name);
}

function mergeLayers(layers: ConfigLayer[]): Config {
  const config: Config = {
    ...createDefaultConfig(),
    disabled_agents: [...new Set(layers.flatMap(({ values }) => values.disabled_agents ?? []).map(toAgentKey))],
  };
  for (const { values, agents } of layers) {
    for (const [key, settings] of agents) mergeAgent(config.agents, key, settings);
    for (const [name, models] of Object.entries(values.presets ?? {})) {
      const preset = config.presets.getOrInsert(name, new Map<string, AgentSettings>());
      for (const [agent, model] of Object.entries(models)) {
        mergeAgent(preset, toAgentKey(agent), typeof model === "string" ? { model } : toAgentSettings(model));
      }
    }
    config.models = { ...config.models, ...values.models };
    config.providers = { ...config.providers, ...values.providers };
    if (values.isolation) config.isolation = { ...config.isolation, ...values.isolation };
    if (values.checks) config.checks = { ...config.checks, ...values.checks };
    const [previousLimits, nextLimits] = [config.limits.per_provider, values.limits?.per_provider];
    config.limits = { ...config.limits, ...values.limits };
    if (typeof previousLimits === "object" && typeof nextLimits === "object")
      config.limits.per_provider = { ...previousLimits, ...nextLimits };
  }
  const customAgents = layers.flatMap((layer) => layer.customAgents);
  return {
    ...config,
    custom_agents: [...new Map(customAgents.map((agent) => [toAgentKey(agent.name), agent])).values()],
  };
}

/** Permission rules accumulate, so that a project that sets one permission does not remove the user's other rules. */
function mergeAgent(agents: Map<string, AgentSettings>, key: string, settings: AgentSettings): void {
  const previousSettings = agents.get(key);
  const rules = previousSettings?.rules && settings.rules && [...previousSettings.rules, ...settings.rules];
  agents.set(key, { ...previousSettings, ...settings, ...(rules && { rules }) });
}
