import { countTokens } from "gpt-tokenizer";
import type { ModelRequest } from "../test/support/model";

export async function measureMs(action: () => unknown): Promise<number> {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

export async function runRounds<T>(roundCount: number, action: (round: number) => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  for (let round = 0; round < roundCount; round++) results.push(await action(round));
  return results;
}

export function logProgress(text: string): void {
  console.error(`[${process.uptime().toFixed(0).padStart(4)} s] ${text}`);
}

/** Counts the tokens in `text`, with the sandbox's random path replaced so that counts are equal across runs. */
export function countTextTokens(text: string): number {
  return countTokens(text.replace(/opun-bench-\w{6}\/opun-sandbox-\w{6}/g, "sandbox"));
}

/** Counts the tokens of a request's system prompt, tool definitions, and user and tool messages. */
export function countInputTokens({ system, body, messages }: ModelRequest): number {
  const inputTexts = messages.filter(({ role }) => role !== "assistant").map(({ text }) => text);
  return (
    countTextTokens(system) + countTextTokens(JSON.stringify(body.tools ?? [])) + countTextTokens(inputTexts.join("\n"))
  );
}
