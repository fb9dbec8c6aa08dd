import { formatSuggestion } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import type { Diagnostic, SourcePosition } from "../formats/diagnostic";
import { createWarningAt, getChildNode, isMap, type KeyPath, type SourceNode } from "../formats/source";
import { DEFAULT_LIMITS, toAgentKey } from "./defaults";
import type { ConfigLayer } from "./layer";

export interface EffectiveSetting {
  /** Such as `agents.oracle.model`. */
  key: string;
  value: unknown;
  /** Where the setting is defined. Absent for a default. */
  at?: SourcePosition;
}

/** Returns each effective setting with the file position that defines it. */
export function listEffectiveSettings(layers: ConfigLayer[]): EffectiveSetting[] {
  const defaults = Object.entries(DEFAULT_LIMITS).map(
    ([key, value]): EffectiveSetting => ({ key: `limits.${key}`, value }),
  );
  const settings = layers.flatMap(({ source, values }) => {
    const { $schema: _, custom_agents = [], disabled_agents = [], ...rest } = values;
    const toListSetting = (key: string, name: string, value: unknown): EffectiveSetting => ({
      key: `${key}.${toAgentKey(name)}`,
      value,
      at: getChildNode(source, [key]).locate([]),
    });
    return [
      ...flattenSettings(source, [], rest),
      ...custom_agents.map(({ name, description }) => toListSetting("custom_agents", name, description)),
      ...disabled_agents.map((name) => toListSetting("disabled_agents", name, true)),
    ];
  });
  return [...new Map([...defaults, ...settings].map((setting) => [setting.key, setting])).values()];
}

/**
 * Returns a warning for each config entry that names an agent not in `agentNames`, which lists all agents, including
 * disabled ones.
 */
export function findUnknownAgentWarnings(layers: ConfigLayer[], agentNames: string[]): Diagnostic[] {
  const knownKeys = new Set(["*", ...agentNames.map(toAgentKey)]);
  return layers.flatMap(({ source, values }) => {
    const mentions: [string, KeyPath][] = [
      ...Object.keys(values.agents ?? {}).map((name): [string, KeyPath] => [name, ["agents", name]]),
      ...(values.disabled_agents ?? []).map((name): [string, KeyPath] => [name, ["disabled_agents"]]),
      ...Object.entries(values.presets ?? {}).flatMap(([preset, models]) =>
        Object.keys(models).map((name): [string, KeyPath] => [name, ["presets", preset, name]]),
      ),
    ];
    return mentions
      .filter(([name]) => !knownKeys.has(toAgentKey(name)))
      .map(([name, path]) =>
        createWarningAt(source, path, `There is no agent "${toSingleLine(name)}".`, formatSuggestion(name, agentNames)),
      );
  });
}

function flattenSettings(source: SourceNode, path: string[], value: unknown): EffectiveSetting[] {
  if (isMap(value))
    return Object.entries(value).flatMap(([key, item]) => flattenSettings(source, [...path, key], item));
  const key = path.map((part, index) => (index === 1 && path[0] === "agents" ? toAgentKey(part) : part)).join(".");
  return [{ key, value, at: getChildNode(source, path).locate([]) }];
}
