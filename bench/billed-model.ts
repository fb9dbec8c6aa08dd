// Prices a scripted model's calls as Anthropic does, in units of uncached input tokens.
import { setTimeout as sleep } from "node:timers/promises";
import type { HostOptions } from "../test/support/harness";
import type { ModelAnswer, ModelRequest, ModelScript } from "../test/support/model";
import { PromptCache } from "../test/support/prompt-cache";
import { countTextTokens } from "./measure";

const PRICES = { read: 0.1, written: 1.25, plain: 1, output: 5 };
const FIRST_BYTE_MS = 700;

/** The hosts add cache breakpoints to a request only when its model is a Claude. */
export const BILLED_PROVIDER: HostOptions = {
  providers: { mock: { "claude-main": { cost: { input: 1, output: 5, cache_read: 0.1, cache_write: 1.25 } } } },
  config: { provider: { mock: { npm: "@ai-sdk/anthropic" } } },
};

type TokenKind = keyof typeof PRICES;

export interface Charge {
  request: ModelRequest;
  tokens: Record<TokenKind, number>;
}

/**
 * Returns a script that answers with `getAnswer` behind an initially empty prompt cache, and appends each call's tokens
 * to `charges`.
 */
export function createBilledScript(getAnswer: (request: ModelRequest) => ModelAnswer): {
  script: ModelScript;
  charges: Charge[];
} {
  const cache = new PromptCache(memoizeCounter(countTextTokens));
  const charges: Charge[] = [];
  const script: ModelScript = async (request) => {
    const firstByteDelay = sleep(FIRST_BYTE_MS);
    const answer = getAnswer(request);
    const { commit, read, written, plain } = cache.lookUp(request.body);
    const output = countTextTokens(JSON.stringify([answer.text, answer.tools]));
    charges.push({ request, tokens: { read, written, plain, output } });
    await firstByteDelay;
    commit();
    return { ...answer, usage: { input: read + written + plain, cached: read, output } };
  };
  return { script, charges };
}

export function computeCost(charges: Charge[], kinds = Object.keys(PRICES) as TokenKind[]): number {
  return charges.flatMap(({ tokens }) => kinds.map((kind) => tokens[kind] * PRICES[kind])).reduce((a, b) => a + b, 0);
}

/** Memoizes `countTokens`. Counting the same prefix for every call would slow the host, which shares the machine. */
function memoizeCounter(countTokens: (text: string) => number): (text: string) => number {
  const counts = new Map<string, number>();
  return (text) => {
    if (!counts.has(text)) counts.set(text, countTokens(text));
    return counts.get(text);
  };
}
