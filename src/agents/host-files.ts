// Reads the user's own OpenCode agents from their files, for use when no OpenCode process is running to query.
import type { Environment } from "../base/environment";
import type { AppDirectories } from "../config/directories";
import { findHostAgentFiles, readHostConfigs } from "../config/host-config";
import { readConfigText } from "../config/layer";
import { parseFrontMatterLeniently } from "../formats/foreign/markdown";
import { isMap } from "../formats/source";
import type { HostAgent } from "./agent";

export interface HostAgentDefinition extends HostAgent {
  file?: string;
  prompt: string;
}

const PRIMARY_AGENT_NAMES = ["build", "plan", "title", "summary", "compaction"];

/**
 * Returns the enabled agents that OpenCode's config files and agent Markdown files define. Their permissions are not
 * read.
 */
export function readHostAgentDefinitions(directories: AppDirectories, env: Environment): HostAgentDefinition[] {
  const fieldsByName = new Map<string, Record<string, unknown>>([["general", { description: "Any multi-step task" }]]);
  const mergeAgentFields = (name: string, keys: unknown, file: string): void => {
    if (isMap(keys)) fieldsByName.set(name, { ...fieldsByName.get(name), ...keys, file });
  };
  for (const { file, keys } of readHostConfigs(directories, env)) {
    for (const agents of [keys.agent, keys.agents].filter(isMap)) {
      for (const [name, agent] of Object.entries(agents)) mergeAgentFields(name, agent, file);
    }
  }
  for (const { name, file } of findHostAgentFiles(directories, env)) {
    const markdown = parseFrontMatterLeniently(readConfigText(file), file).value;
    mergeAgentFields(name, { ...Object(markdown?.frontMatter.value), prompt: markdown?.body }, file);
  }
  return [...fieldsByName].flatMap(([name, keys]) =>
    keys.disable || keys.disabled ? [] : toHostAgentDefinition(name, keys),
  );
}

function toHostAgentDefinition(name: string, keys: Record<string, unknown>): HostAgentDefinition {
  const getString = (key: string): string | undefined => (typeof keys[key] === "string" ? keys[key] : undefined);
  const [provider, ...id] = getString("model")?.split("/") ?? [];
  const isPrimary = (getString("mode") ?? (PRIMARY_AGENT_NAMES.includes(name) ? "primary" : "all")) === "primary";
  return {
    name,
    description: getString("description") ?? "",
    mode: isPrimary ? "primary" : "subagent",
    hidden: keys.hidden === true,
    native: name === "general",
    model: provider && id.length > 0 ? { provider, id: id.join("/") } : undefined,
    rules: [],
    file: getString("file"),
    prompt: getString("prompt") ?? getString("system") ?? "",
  };
}
