// Detects other tools' data files. They share keys such as `agents` and `model` with opun files, and must not be parsed
// as such.
import { basename } from "node:path";
import { createFileError, type Diagnostic } from "../diagnostic";
import { stepSchema } from "../items/step";
import { createErrorAt, findKey, getChildNode, getKeys, isMap, type SourceNode } from "../source";

const PEER_CONFIG = /^(oh-my-open(code|agent)(-slim)?|omo)\.jsonc?$/i;
const PEER_SCHEMA = /\b(oh-my-open(code|agent)(-slim)?|omo)\.schema\.json/;
const HOST_CONFIG = /^(opencode|tui)\.jsonc?$/i;
/** The keys under which other workflow tools list their steps. */
const FOREIGN_STEP_KEYS = [
  "nodes",
  "jobs",
  "tasks",
  "stages",
  "phases",
  "states",
  "pipeline",
  "flow",
  "activities",
  "services",
];

/**
 * Whether `file` is a config of oh-my-opencode or oh-my-opencode-slim. Decides by content if `source` is given,
 * otherwise by file name.
 */
export function isPeerConfig(file: string, source?: SourceNode): boolean {
  if (!source) return PEER_CONFIG.test(basename(file));
  const { value: schema } = getChildNode(source, ["$schema"]);
  if (typeof schema === "string" && PEER_SCHEMA.test(schema)) return true;
  const isItem =
    getChildNode(source, ["name"]).value !== undefined || Array.isArray(getChildNode(source, ["agents"]).value);
  return !isItem && (isMap(getChildNode(source, ["presets"]).value) || hasAgentSettings(source));
}

/**
 * Returns an error if the name of `file` identifies it as another tool's. Call it before parsing, to avoid misleading
 * syntax errors.
 */
export function detectForeignFileByName(file: string): Diagnostic | undefined {
  if (isPeerConfig(file)) return createPeerConfigError(file);
  if (HOST_CONFIG.test(basename(file)))
    return createFileError(
      file,
      "This is OpenCode's own config.",
      "Its agents and commands already work where they are.",
    );
  if (/^settings(\.local)?\.json$/i.test(basename(file)))
    return createFileError(file, "These are another tool's settings.", "Add its directory of agents or of commands.");
  if (/\.toml$/i.test(file))
    return createFileError(file, "This is another tool's TOML file.", "Save its prompt as Markdown.");
  return undefined;
}

/** Returns an error if the top-level keys of `source` identify it as another tool's config or workflow. */
export function detectForeignFileByKeys(source: SourceNode): Diagnostic | undefined {
  const { file } = source.locate([]);
  if (isPeerConfig(file, source)) return createPeerConfigError(file);
  const getValue = (key: string): unknown => getChildNode(source, [key]).value;
  const stepMapKey = ["agents", "steps"].find((candidateKey) => isMapOfNames(getValue(candidateKey)));
  if (stepMapKey) {
    const cause = `"${stepMapKey}" must be a list of steps, not a map of names. This may be another tool's file.`;
    return createErrorAt(source, [stepMapKey], cause, 'For an opun workflow, start each step with "- id: NAME".');
  }
  if (["agents", "steps", "system_prompt", "script", "command", "content"].some((key) => getValue(key)))
    return undefined;
  const key = FOREIGN_STEP_KEYS.find(
    (candidateKey) => isMap(getValue(candidateKey)) || Array.isArray(getValue(candidateKey)),
  );
  if (!key) return undefined;
  const fix = 'Rewrite it with a list of "steps", each with a prompt or a command to run.';
  return createErrorAt(source, [key], `This is another tool's workflow: ours have no "${key}".`, fix);
}

function createPeerConfigError(file: string): Diagnostic {
  const cause = "This is a config with settings by agent, such as oh-my-opencode's, and no workflow.";
  return createFileError(file, cause, 'To take over its models and presets, give it to "opun add".');
}

function hasAgentSettings(source: SourceNode): boolean {
  const { value: agents } = getChildNode(source, ["agents"]);
  return isMapOfNames(agents) && Object.values(agents).some((agent) => isMap(agent) && "model" in agent);
}

/** Whether `value` maps arbitrary names to maps. An opun workflow's steps are a list or a single step instead. */
function isMapOfNames(value: unknown): value is Record<string, unknown> {
  const names = getKeys(value);
  const isStepKey = (name: string): boolean => findKey(stepSchema.shape, name) !== undefined;
  return isMap(value) && names.length > 0 && !names.some(isStepKey) && Object.values(value).every(isMap);
}
