// Extrapolates what the rest of a migration takes from its pilot.
import { type BatchLimits, planBatches } from "../../engine/plan-batches";
import type { Usage } from "../../engine/usage";

/** Of source code with line numbers, and of the text that introduces an attachment. */
const BYTES_PER_TOKEN = 3.3;
const ATTACHMENT_TOKENS = 50;
/** In plain input tokens. Only their ratios matter. */
const PRICES = { read: 0.1, written: 1.25, output: 5 };

export interface AgentPilot {
  /** The size of each file that agents were given. */
  fileBytes: number[];
  usage: Usage;
  /** The model calls of its session, with those of any repair. */
  callCount: number;
  sessionMs: number;
  /** For checking and merging all of its files. */
  landingMs: number;
}

export interface AgentEstimate {
  sessionCount: number;
  tokens: number;
  /** In dollars. Unset if the model has no price. */
  cost?: number;
  durationMs: number;
}

/** Estimates the agents' work on files of `fileBytes`, whose prompt is longer than the pilot's by `exampleBytes`. */
export function estimateAgentWork(
  pilot: AgentPilot,
  fileBytes: number[],
  { exampleBytes, ...limits }: BatchLimits & { exampleBytes: number },
): AgentEstimate {
  if (fileBytes.length === 0) return { sessionCount: 0, tokens: 0, durationMs: 0 };
  const { usage, callCount } = pilot;
  const countTokens = (sizes: number[]): number =>
    sizes.reduce((sum, size) => sum + size / BYTES_PER_TOKEN + ATTACHMENT_TOKENS, 0);
  const exampleTokens = exampleBytes / BYTES_PER_TOKEN;
  const items = fileBytes.map((size) => ({ tokens: size / 4 }));
  const sessionCount = planBatches(items, { size: "auto", sharedTokens: exampleTokens, ...limits }).length;
  const fileRatio = fileBytes.length / Math.max(1, pilot.fileBytes.length);

  // Each call sends the session's fixed text and its files, and on average half of the session's output.
  const pilotVariableInput = callCount * (countTokens(pilot.fileBytes) + usage.output / 2);
  const fixedTokens = Math.max(0, usage.input - pilotVariableInput) / callCount + exampleTokens;
  const output = usage.output * fileRatio;
  const input = callCount * (sessionCount * fixedTokens + countTokens(fileBytes) + output / 2);

  // Every token is written to the cache once, and read in all other calls.
  const weighTokens = (inputTokens: number, writtenTokens: number, outputTokens: number): number =>
    writtenTokens * PRICES.written + (inputTokens - writtenTokens) * PRICES.read + outputTokens * PRICES.output;
  const pilotWeight = weighTokens(usage.input, usage.input - (usage.cached ?? 0), usage.output);
  const writtenTokens = usage.cached ? fixedTokens + countTokens(fileBytes) + output : input;
  const cost = (usage.cost * weighTokens(input, writtenTokens, output)) / pilotWeight;

  // About half of a pilot session's time is spent on writing output, which grows with its files.
  const sessionMs = (pilot.sessionMs * (1 + fileRatio / sessionCount)) / 2;
  return {
    sessionCount,
    tokens: input + output,
    cost: usage.unpriced || !(cost > 0) ? undefined : cost,
    durationMs: Math.ceil(sessionCount / limits.concurrency) * sessionMs + pilot.landingMs * fileRatio,
  };
}
