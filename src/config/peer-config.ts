// Converts the models and presets of an oh-my-opencode or oh-my-opencode-slim config to this plugin's format.

import { isDeepStrictEqual } from "node:util";
import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { type Diagnostic, formatDiagnostic } from "../formats/diagnostic";
import { createUnsupportedKeyWarning, getUnsupportedKeyWarnings } from "../formats/foreign/unsupported-keys";
import { normalizeActionName } from "../formats/permissions/schema";
import { createWarningAt, getChildNode, getKeys, isMap, type KeyPath, type SourceNode } from "../formats/source";
import { toAgentKey } from "./defaults";
import { parseJsonc } from "./jsonc";
import { type ModelChoice, PEER_MODEL_KEYS, readPeerModelChoice } from "./peer-models";

type ModelChoicesByAgent = Record<string, ModelChoice>;

export interface PeerSettings {
  agents: ModelChoicesByAgent;
  /** The `permission` of each agent that the file restricts. */
  permissions?: Record<string, Record<string, unknown>>;
  presets: Record<string, ModelChoicesByAgent>;
  preset?: string;
  disabled: string[];
  /** Warnings for the settings that are not imported. */
  notes: Diagnostic[];
}

const PEER_NAMES_BY_AGENT: Record<string, string[]> = {
  orchestrator: ["orchestrator", "sisyphus", "omo"],
  oracle: ["oracle"],
  librarian: ["librarian"],
  explore: ["explore", "explorer"],
  "frontend-ui-ux": ["frontend-ui-ux", "designer"],
  "document-writer": ["document-writer"],
  "multimodal-looker": ["multimodal-looker", "observer"],
  "code-simplicity-reviewer": ["code-simplicity-reviewer"],
};
/** The section of `omo.jsonc` that applies only to OpenCode. */
const OPENCODE_SECTION = "[opencode]";
const SECTION_KEYS = ["agents", "disabled_agents", OPENCODE_SECTION];
const AGENT_MAP_PATHS = [["agents"], [OPENCODE_SECTION, "agents"]];
const METADATA_KEYS = ["$schema", "_migrations", "legacy_migrations"];
const NO_EQUIVALENT_AGENT_MESSAGE = "opencode-opun has no equivalent agent. To keep it, add it to custom_agents.";

/**
 * Parses an oh-my-opencode or oh-my-opencode-slim config into agent models, presets and disabled agents. Throws a
 * `UserError` if `text` is not a JSON object.
 */
export function parsePeerConfig(text: string, file: string): PeerSettings {
  const { source, syntaxError } = parseJsonc(text, file);
  if (syntaxError) throw new UserError(formatDiagnostic(syntaxError));
  if (!isMap(source.value)) throw new UserError(`${file} must hold one JSON object, in braces.`);
  const notes = getUnsupportedKeyWarnings(
    source,
    [],
    [...SECTION_KEYS, ...METADATA_KEYS, "preset", "presets", "profiles", "models"],
    {
      categories: "Agents that name a category get its model.",
    },
  );
  notes.push(...getUnsupportedKeyWarnings(source, [OPENCODE_SECTION], [...SECTION_KEYS, ...METADATA_KEYS]));
  const agents = readSectionChoices(source, [], notes);
  const presets: PeerSettings["presets"] = Object.fromEntries([
    // In a peer config `agents` overrides a preset, whereas in this plugin a preset overrides `agents`.
    ...listKeysAtPath(source, ["presets"]).map((name) => [
      name,
      applyOverrides(readPresetChoices(source, name, [], notes), agents),
    ]),
    ...listKeysAtPath(source, ["profiles"]).map((name) => {
      notes.push(...getUnsupportedKeyWarnings(source, ["profiles", name], ["agents", OPENCODE_SECTION]));
      return [name, readSectionChoices(source, ["profiles", name], notes)];
    }),
  ]);
  const { value: selectedPreset } = getChildNode(source, ["preset"]);
  const preset =
    typeof selectedPreset === "string" && Object.hasOwn(presets, selectedPreset) ? selectedPreset : undefined;
  if (selectedPreset !== undefined && preset === undefined)
    notes.push(createUnsupportedKeyWarning(source, ["preset"], "The file has no such preset."));
  return {
    agents,
    permissions: readPermissions(source),
    presets,
    preset,
    disabled: readDisabledAgents(source, notes),
    notes,
  };
}

function readSectionChoices(source: SourceNode, path: KeyPath, notes: Diagnostic[]): ModelChoicesByAgent {
  return mergeChoices(
    readAgentChoices(source, [...path, "agents"], notes),
    readAgentChoices(source, [...path, OPENCODE_SECTION, "agents"], notes),
  );
}

/** A preset is a map of agents, or `{extends, agents}`. */
function readPresetChoices(
  source: SourceNode,
  name: string,
  descendants: string[],
  notes: Diagnostic[],
): ModelChoicesByAgent {
  const path = ["presets", name];
  const ownChoices = mergeChoices(
    readAgentChoices(source, path, notes, ["extends", "agents"]),
    readAgentChoices(source, [...path, "agents"], notes),
  );
  const { value: parent } = getChildNode(source, [...path, "extends"]);
  if (typeof parent !== "string") return ownChoices;
  if (listKeysAtPath(source, ["presets"]).includes(parent) && !descendants.includes(parent))
    return mergeChoices(readPresetChoices(source, parent, [...descendants, name], notes), ownChoices);
  notes.push(createUnsupportedKeyWarning(source, [...path, "extends"], "That preset is missing, or extends this one."));
  return ownChoices;
}

function readAgentChoices(
  source: SourceNode,
  path: KeyPath,
  notes: Diagnostic[],
  skippedKeys: string[] = [],
): ModelChoicesByAgent {
  const choices: ModelChoicesByAgent = {};
  for (const name of listKeysAtPath(source, path).filter((key) => !skippedKeys.includes(key))) {
    const builtInName = toBuiltInAgentName(name);
    const agentPath = [...path, name];
    if (!builtInName) {
      notes.push(createUnsupportedKeyWarning(source, agentPath, NO_EQUIVALENT_AGENT_MESSAGE));
      continue;
    }
    const restrictionKeys = AGENT_MAP_PATHS.some((mapPath) => isDeepStrictEqual(mapPath, path))
      ? ["permission", "tools"]
      : [];
    notes.push(...getUnsupportedKeyWarnings(source, agentPath, [...PEER_MODEL_KEYS, ...restrictionKeys, "disable"]));
    const choice = readPeerModelChoice(source, agentPath, notes);
    if (Object.keys(choice).length > 0) choices[builtInName] = choice;
  }
  return choices;
}

/** Reads each agent's `permission` and disabled `tools`. An action that is only allowed is omitted. */
function readPermissions(source: SourceNode): PeerSettings["permissions"] {
  const permissions: NonNullable<PeerSettings["permissions"]> = {};
  for (const path of AGENT_MAP_PATHS.flatMap((mapPath) =>
    listKeysAtPath(source, mapPath).map((name) => [...mapPath, name]),
  )) {
    const [permission, tools] = ["permission", "tools"].map((key) => getChildNode(source, [...path, key]).value ?? {});
    const restrictions = [
      ...Object.entries(isMap(permission) ? permission : { "*": permission }).filter(([, rules]) =>
        (isMap(rules) ? Object.values(rules) : [rules]).some((effect) => effect !== "allow"),
      ),
      ...Object.entries(isMap(tools) ? tools : {}).flatMap(([tool, isEnabled]) =>
        String(isEnabled) === "false" ? [[tool, "deny"] as const] : [],
      ),
    ];
    const name = toBuiltInAgentName(path.at(-1) ?? "");
    if (!name) continue;
    for (const [action, rules] of restrictions)
      permissions[name] = { ...permissions[name], [normalizeActionName(action)]: rules };
  }
  return Object.keys(permissions).length > 0 ? permissions : undefined;
}

function readDisabledAgents(source: SourceNode, notes: Diagnostic[]): string[] {
  const disabledNames = [[], [OPENCODE_SECTION]].flatMap((section) => {
    const listedNames = [getChildNode(source, [...section, "disabled_agents"]).value ?? []].flat().map(String);
    const isDisabled = (name: string): boolean =>
      getChildNode(source, [...section, "agents", name, "disable"]).value === true;
    return [...listedNames, ...listKeysAtPath(source, [...section, "agents"]).filter(isDisabled)];
  });
  const canBeDisabled = (name: string): boolean => ![undefined, "orchestrator"].includes(toBuiltInAgentName(name));
  const unsupportedNames = toSingleLine(disabledNames.filter((name) => !canBeDisabled(name)).join(", "), 300);
  if (unsupportedNames)
    notes.push(
      createWarningAt(
        source,
        ["disabled_agents"],
        `These agents are unknown or cannot be disabled: ${unsupportedNames}.`,
        "",
      ),
    );
  return [...new Set(disabledNames.filter(canBeDisabled).flatMap((name) => toBuiltInAgentName(name) ?? []))];
}

function toBuiltInAgentName(name: string): string | undefined {
  return Object.keys(PEER_NAMES_BY_AGENT).find((builtInName) =>
    PEER_NAMES_BY_AGENT[builtInName]?.includes(toAgentKey(name)),
  );
}

function mergeChoices(base: ModelChoicesByAgent, overrides: ModelChoicesByAgent): ModelChoicesByAgent {
  return { ...overrides, ...applyOverrides(base, overrides) };
}

/** Returns the agents of `base`, each merged with its entry in `overrides`. */
function applyOverrides(base: ModelChoicesByAgent, overrides: ModelChoicesByAgent): ModelChoicesByAgent {
  return Object.fromEntries(Object.entries(base).map(([name, choice]) => [name, { ...choice, ...overrides[name] }]));
}

function listKeysAtPath(source: SourceNode, path: KeyPath): string[] {
  return getKeys(getChildNode(source, path).value);
}
