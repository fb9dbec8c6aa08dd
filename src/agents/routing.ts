import { toSingleLine } from "../base/text";
import { UserError } from "../base/user-error";
import { matchesWildcard } from "../base/wildcard";
import type { Agent, RoutingStrategy } from "./agent";
import { getSelectableSubagents } from "./agent-registry";
import { STEP_AGENT } from "./built-ins";

export interface RouteRequest {
  text: string;
  /** Without a strategy, patterns rank first and capabilities second. */
  strategy?: RoutingStrategy;
  /** The agent must have at least one of these, and more matches rank higher. */
  capabilities?: string[];
  /** Globs that select agents by name, capability or description. */
  patterns?: string[];
}

interface RoutingCandidate {
  agent: Agent;
  /** Compared in order. The higher score wins. */
  scores: number[];
  reasons: string[];
}

const MAX_LISTED_CAPABILITIES = 30;

/**
 * Chooses the subagent that best matches `request` by capabilities and patterns, and returns it with the reason. The
 * result does not depend on the order of the agents.
 */
export function routeToAgent(agentRegistry: Agent[], request: RouteRequest): { agent: Agent; routingReason: string } {
  const { strategy, capabilities = [] } = request;
  if (strategy === "explicit")
    throw new UserError('The strategy "explicit" requires a subagent name. Name a subagent, or use another strategy.');
  const agents = getSelectableSubagents(agentRegistry).filter((agent) => agent.strategy !== "explicit");
  const task = { lowerCaseText: request.text.trim().toLowerCase(), words: new Set(splitWords(request.text)) };
  const [best, runnerUp] = agents
    .map((agent) => scoreAgent(agent, request, task))
    .filter(({ reasons }) => reasons.length > 0)
    .sort((first, second) => compareCandidates(first, second) || (first.agent.name < second.agent.name ? -1 : 1));
  if (best) {
    const tieNote =
      runnerUp && compareCandidates(best, runnerUp) === 0
        ? `; tied with ${runnerUp.agent.name}, and first by name`
        : "";
    return { agent: best.agent, routingReason: best.reasons.join("; ") + tieNote };
  }
  if (capabilities.length > 0) {
    const knownCapabilities = [...new Set(agents.flatMap((agent) => agent.capabilities))];
    const choices = `${knownCapabilities.slice(0, MAX_LISTED_CAPABILITIES).join(", ")}${knownCapabilities.length > MAX_LISTED_CAPABILITIES ? ", …" : ""}`;
    throw new UserError(
      `No subagent has any of the capabilities ${toSingleLine(capabilities.join(", "))}. Add one to a subagent, or choose from: ${choices}.`,
    );
  }
  const stepAgent = agentRegistry.find(({ name }) => name === STEP_AGENT);
  if (!stepAgent) throw new UserError("No subagent's patterns or capabilities match this task. Name one.");
  return {
    agent: stepAgent,
    routingReason: "no subagent's patterns or capabilities match, so the general worker takes it",
  };
}

function scoreAgent(
  agent: Agent,
  request: RouteRequest,
  task: { lowerCaseText: string; words: Set<string> },
): RoutingCandidate {
  const { strategy, capabilities = [], patterns = [] } = request;
  const capabilityWords = agent.capabilities.map(splitWords);
  // `security-analysis` satisfies `security`, but ranks lower than an exact match.
  const matchedCapabilities = capabilities.filter((capability) =>
    capabilityWords.some((words) => hasAllWords(new Set(words), splitWords(capability))),
  );
  if (capabilities.length > 0 && matchedCapabilities.length === 0) return { agent, scores: [], reasons: [] };
  const exactMatches = matchedCapabilities.filter((capability) =>
    capabilityWords.some((words) => words.join() === splitWords(capability).join()),
  );
  const traits = [agent.name, agent.description, ...agent.capabilities].map((trait) => trait.toLowerCase());
  const matchedPatterns = patterns.filter((pattern) =>
    traits.some((trait) => matchesWildcard(pattern.toLowerCase(), trait)),
  );
  const matchesTask = (pattern: string): boolean => matchesWildcard(pattern.toLowerCase(), task.lowerCaseText);
  const triggeredPatterns = agent.patterns.filter(matchesTask);
  const mentionedCapabilities = agent.capabilities.filter((_, index) =>
    hasAllWords(task.words, capabilityWords[index] ?? []),
  );
  const capabilityFirstScores = [mentionedCapabilities.length, triggeredPatterns.length];
  const userDefinedScore = agent.source === "built-in" ? 0 : 1;
  return {
    agent,
    scores: [
      matchedCapabilities.length,
      matchedPatterns.filter(matchesTask).length,
      matchedPatterns.length,
      agent.priority,
      userDefinedScore,
      exactMatches.length,
      ...(strategy === "automatic" ? capabilityFirstScores : capabilityFirstScores.toReversed()),
    ],
    reasons: [
      ...formatReason("it has the capabilities", matchedCapabilities),
      ...formatReason("it fits the patterns", matchedPatterns),
      ...formatReason("the task matches its patterns", triggeredPatterns),
      ...formatReason("the task names its capabilities", mentionedCapabilities),
    ],
  };
}

function compareCandidates(first: RoutingCandidate, second: RoutingCandidate): number {
  return first.scores.map((score, index) => (second.scores[index] ?? 0) - score).find(Boolean) ?? 0;
}

function formatReason(prefix: string, items: string[]): string[] {
  return items.length > 0 ? [`${prefix} ${toSingleLine(items.join(", "))}`] : [];
}

function hasAllWords(words: Set<string>, requiredWords: string[]): boolean {
  return requiredWords.length > 0 && requiredWords.every((word) => words.has(word));
}

function splitWords(text: string): string[] {
  return text.toLowerCase().match(/[\p{L}\p{N}+#]+/gu) ?? [];
}
