// Interprets the stop reason, error and token usage of an ACP prompt.
import { type PromptResponse, RequestError, type StopReason } from "@agentclientprotocol/sdk";
import type { Usage } from "../../engine/usage";
import { getValueAtPath } from "../../formats/value";
import { isQuotaMessage, type TurnFailureReason } from "../host";

export interface AcpFailure {
  reason: TurnFailureReason;
  cause: string;
  overQuota?: boolean;
  resetAt?: number;
}

export const FAILURES_BY_STOP_REASON: Record<StopReason, AcpFailure | undefined> = {
  end_turn: undefined,
  max_tokens: { reason: "cut-off", cause: "The reply reached the model's token limit." },
  max_turn_requests: { reason: "cut-off", cause: "The CLI reached its limit of steps, or found a loop." },
  refusal: { reason: "filtered", cause: "The model refused to go on." },
  cancelled: { reason: "aborted", cause: "The turn was cancelled." },
};

/**
 * Returns the failure reason for an error from an ACP request. ACP defines no codes for provider errors: Gemini CLI
 * uses the HTTP status as the code, and the other CLIs only quote it in the message.
 */
export function classifyAcpError(error: unknown): TurnFailureReason {
  if (!(error instanceof RequestError)) return "host";
  if (detectQuotaError(error).overQuota) return "unavailable";
  const text = `${error.message} ${JSON.stringify(error.data ?? "")} ${error.code}`;
  if (/output token maximum/.test(text)) return "cut-off";
  // Gemini CLI reports an unknown model as a 500.
  if (/\bnot found\b/i.test(text)) return "provider";
  const status = /(?<![\w.-]|\w:)[45]\d\d(?![\w.])/.exec(text)?.[0];
  if (status) return /^(408|429|5)/.test(status) ? "unavailable" : "provider";
  const transientErrorPattern =
    /rate.?limit|usage limit|quota|overloaded|server.error|connection|timed? ?out|fetch failed/i;
  return transientErrorPattern.test(text) ? "unavailable" : "provider";
}

/**
 * Returns `overQuota`, and the reset time if it is known, if `error` reports a rate limit or an exhausted quota. Claude
 * Code's adapter describes a subscription limit in `data`. For the other CLIs the message is matched.
 */
export function detectQuotaError(error: unknown): Pick<AcpFailure, "overQuota" | "resetAt"> {
  if (!(error instanceof RequestError)) return {};
  const getDetail = (...path: string[]): unknown => getValueAtPath(error.data, path);
  if (error.code !== 429 && getDetail("errorKind") !== "rate_limit" && !isQuotaMessage(error.message)) return {};
  const resetAt = Date.parse(String(getDetail("resetsAt"))) || 1000 * Number(getDetail("rateLimit", "resetsAt"));
  return { overQuota: true, ...(resetAt > Date.now() && { resetAt }) };
}

type AcpTokenCounts = Partial<Record<`${"input" | "output" | "total" | "cachedRead" | "cachedWrite"}Tokens`, number>>;

/**
 * Converts a CLI's token counts to `Usage` fields. The `usage` field is not in stable ACP, and the CLIs differ on
 * whether `countInputTokens` includes cached tokens.
 */
export function toTokenUsage(counts: AcpTokenCounts): Omit<Usage, "cost"> {
  const { inputTokens = 0, outputTokens = 0, totalTokens = inputTokens + outputTokens } = counts;
  const tokens = { input: Math.max(inputTokens, totalTokens - outputTokens), output: outputTokens };
  return counts.cachedReadTokens ? { ...tokens, cached: counts.cachedReadTokens } : tokens;
}

/**
 * Returns the `usage` field of a prompt response or of a message chunk's metadata. Claude and Gemini report usage per
 * prompt in the response; Qwen reports it per model call in a message chunk.
 */
export function getTokenCounts(
  responseOrMetadata: PromptResponse | Record<string, unknown> | null | undefined,
): AcpTokenCounts | undefined {
  return (responseOrMetadata as { usage?: AcpTokenCounts | null } | null | undefined)?.usage ?? undefined;
}
