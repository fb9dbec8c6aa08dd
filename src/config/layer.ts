import { readFileSync, statSync } from "node:fs";
import { toSingleLine } from "../base/text";
import { getErrorMessage } from "../base/user-error";
import { createFileError, type Diagnostic } from "../formats/diagnostic";
import { validateSourcePartially } from "../formats/schemas/validate";
import {
  createSourceNode,
  createWarningAt,
  formatKeyPath,
  getChildNode,
  isMap,
  type SourceNode,
} from "../formats/source";
import { toAgentKey } from "./defaults";
import { parseJsonc } from "./jsonc";
import {
  containsSafetySetting,
  findUnappliedSafetySettings,
  listCustomAgentPaths,
  readAgentRestrictions,
} from "./safety-settings";
import { type AgentConfigEntry, type AgentSettings, type Config, type ConfigFile, configFileSchema } from "./schema";

const MAX_CONFIG_BYTES = 1024 * 1024;

/** One parsed config file. */
export interface ConfigLayer {
  file: string;
  source: SourceNode;
  /** The valid part of the file's content. */
  values: ConfigFile;
  agents: [key: string, settings: AgentSettings][];
  customAgents: Config["custom_agents"];
  diagnostics: Diagnostic[];
  /** The errors that make the file's limits or permissions uncertain. */
  blockingErrors: Diagnostic[];
}

/** Reads and validates one config file. Never throws: problems are returned as diagnostics. */
export function readConfigLayer(file: string): ConfigLayer {
  try {
    return parseLayer(readConfigText(file), file);
  } catch (error) {
    const cause = `The file cannot be read: ${getErrorMessage(error)}.`;
    const diagnostic = createFileError(file, cause, "Repair or remove it.");
    const empty = { values: {}, agents: [], customAgents: [] };
    return {
      ...empty,
      file,
      source: createSourceNode({}, file),
      diagnostics: [diagnostic],
      blockingErrors: [diagnostic],
    };
  }
}

/** Reads a config file as UTF-8. Throws if it is not a regular file or is larger than `MAX_CONFIG_BYTES`. */
export function readConfigText(file: string): string {
  const stats = statSync(file);
  if (!stats.isFile()) throw new Error("it is not a file");
  if (stats.size > MAX_CONFIG_BYTES) throw new Error(`it is over ${MAX_CONFIG_BYTES} bytes`);
  return new TextDecoder().decode(readFileSync(file));
}

/**
 * Converts an agent's config entry to `AgentSettings`, without `permission`. A list of models is split into the first
 * choice and its fallbacks.
 */
export function toAgentSettings({ model, permission: _, ...rest }: AgentConfigEntry): AgentSettings {
  if (!Array.isArray(model)) return model === undefined ? rest : { ...rest, model };
  return { ...rest, model: model[0], fallback: [...model.slice(1), ...(rest.fallback ?? [])] };
}

function parseLayer(text: string, file: string): ConfigLayer {
  const { source, syntaxError, overwrittenKeys } = parseJsonc(text, file);
  const { value: values = {}, diagnostics } = validateSourcePartially(configFileSchema, source);
  const blockingErrors = isMap(source.value) ? findUnappliedSafetySettings(source) : [...diagnostics];
  const toRestrictedSettings = (agent: AgentConfigEntry, agentSource: SourceNode): AgentSettings => {
    const parsedRestrictions = readAgentRestrictions(agentSource);
    diagnostics.push(...parsedRestrictions.diagnostics);
    return { ...toAgentSettings(agent), ...parsedRestrictions.restrictions };
  };
  const agents = Object.entries(values.agents ?? {}).map(([name, agent]): [string, AgentSettings] => [
    toAgentKey(name),
    toRestrictedSettings(agent, getChildNode(source, ["agents", name])),
  ]);
  // Invalid entries were removed from `values`, so the sources of the remaining ones are matched by name.
  const sourcesByAgentKey = new Map<string, SourceNode>();
  for (const path of listCustomAgentPaths(source)) {
    const { value: name = "" } = getChildNode(source, [...path, "name"]);
    const key = toAgentKey(String(typeof name === "object" ? "" : name));
    if (key && sourcesByAgentKey.has(key)) {
      const cause = `"${toSingleLine(key)}" is defined twice in this file.`;
      blockingErrors.push({
        ...createWarningAt(source, path, cause, "Rename or remove one of them."),
        severity: "error",
      });
    }
    sourcesByAgentKey.set(key, getChildNode(source, path));
  }
  const customAgents = (values.custom_agents ?? []).map((agent) => ({
    ...toRestrictedSettings(agent, sourcesByAgentKey.get(toAgentKey(agent.name)) ?? createSourceNode(agent, file)),
    name: agent.name,
  }));
  for (const { path, value, position } of overwrittenKeys) {
    const cause = `"${toSingleLine(formatKeyPath(path))}" is a duplicate key, so its later value replaces this one.`;
    const diagnostic: Diagnostic = { ...position, severity: "error", cause, fix: "Merge the two entries." };
    (containsSafetySetting(path, value) ? blockingErrors : diagnostics).push(diagnostic);
  }
  const layer = { file, source, values, agents, customAgents };
  // The parsed part still applies, so that its agents are registered once the file is fixed. Other diagnostics would be
  // follow-on errors.
  if (syntaxError) return { ...layer, diagnostics: [syntaxError], blockingErrors: [syntaxError] };
  // Where both checks report the same position, the whole-file validation has the better wording.
  const diagnosticsByPosition = new Map(
    diagnostics.toReversed().map((diagnostic) => [`${diagnostic.line}:${diagnostic.column}`, diagnostic]),
  );
  const findDiagnosticAtSamePosition = ({ line, column }: Diagnostic): Diagnostic | undefined =>
    diagnosticsByPosition.get(`${line}:${column}`);
  const rewordedErrors = blockingErrors.map(
    (blockingError): Diagnostic => ({
      ...(findDiagnosticAtSamePosition(blockingError) ?? blockingError),
      severity: "error",
    }),
  );
  const replacedDiagnostics = new Set(blockingErrors.map(findDiagnosticAtSamePosition));
  return {
    ...layer,
    blockingErrors: rewordedErrors,
    diagnostics: [...rewordedErrors, ...diagnostics.filter((diagnostic) => !replacedDiagnostics.has(diagnostic))],
  };
}
