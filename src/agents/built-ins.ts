import simplicityReviewer from "../../agents/code-simplicity-reviewer.md" with { type: "text" };
import documentWriter from "../../agents/document-writer.md" with { type: "text" };
import explore from "../../agents/explore.md" with { type: "text" };
import frontend from "../../agents/frontend-ui-ux.md" with { type: "text" };
import librarian from "../../agents/librarian.md" with { type: "text" };
import looker from "../../agents/multimodal-looker.md" with { type: "text" };
import oracle from "../../agents/oracle.md" with { type: "text" };
import orchestrator from "../../agents/orchestrator.md" with { type: "text" };
import type { Agent } from "./agent";
import { READ_ONLY_RULES } from "./permissions";
import step from "./step.md" with { type: "text" };

export const ORCHESTRATOR = "orchestrator";
/** Runs plain workflow steps, and agents that the host does not know because they were added after the host started. */
export const STEP_AGENT = "opun-step";

const AGENT_DEFINITIONS: Record<string, string> = {
  [ORCHESTRATOR]: orchestrator,
  oracle,
  explore,
  librarian,
  "frontend-ui-ux": frontend,
  "document-writer": documentWriter,
  "multimodal-looker": looker,
  "code-simplicity-reviewer": simplicityReviewer,
  [STEP_AGENT]: step,
};

interface AgentFrontMatter {
  description: string;
  model?: string;
  read_only?: boolean;
  tools?: string[];
  mcp_servers?: string[];
  capabilities?: string[];
  patterns?: string[];
}

export function getBuiltInAgents(): Agent[] {
  return Object.entries(AGENT_DEFINITIONS).map(([name, text]) => {
    const [, frontMatter = "", ...body] = text.replaceAll("\r\n", "\n").split(/^---\n/m);
    const { read_only, mcp_servers, ...fields } = parseFrontMatter(frontMatter);
    return {
      capabilities: [],
      patterns: [],
      ...fields,
      name,
      prompt: body.join("---\n").trim(),
      source: "built-in",
      mode: name === ORCHESTRATOR ? "primary" : "subagent",
      hidden: name === STEP_AGENT,
      coordinator: name === ORCHESTRATOR,
      rules: read_only ? READ_ONLY_RULES : [],
      mcpServers: mcp_servers,
      fallback: [],
      priority: 0,
    };
  });
}

/** Each line is `key: JSON`. That is valid YAML, but needs no YAML parser at start-up. */
function parseFrontMatter(frontMatter: string): AgentFrontMatter {
  const pairs = [...frontMatter.matchAll(/^(\w+): (.+)$/gm)].map(([, key, value]) => `"${key}": ${value}`);
  return JSON.parse(`{${pairs.join(",")}}`);
}
