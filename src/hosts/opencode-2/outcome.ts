// Derives a turn's result from its stored messages. The session's own `outcome` field can belong to an earlier turn.
import { assembleTurnAnswer, type TurnAnswer } from "../answer";
import type { TurnFailure, TurnFailureReason, TurnResult } from "../host";
import { hasOnlySuccessfulEdits } from "../tool-use";
import type { OpenCode2Message } from "./api";

type AssistantReply = Extract<OpenCode2Message, { type: "assistant" }>;
type HostError = NonNullable<AssistantReply["error"]>;

const REASONS_BY_ERROR_TYPE: [RegExp, TurnFailureReason][] = [
  [/^output-limit$/, "cut-off"],
  [/^provider\.content-filter$/, "filtered"],
  [/^provider\.(.*-limit|quota|transport|internal|timeout|invalid-output|unknown)$/, "unavailable"],
  [/^provider\./, "provider"],
];

/** The host records a user's denial like a shutdown, except for this error on the tool call. */
const USER_DECLINED_PATTERN = /^The user (declined|dismissed)/;

export function getMessagesAfterPrompt(
  messages: OpenCode2Message[],
  prompt: { id: string; created: number },
): OpenCode2Message[] {
  const promptIndex = messages.findIndex(({ id }) => id === prompt.id);
  // The prompt is missing if a compaction removed it, or if it was never read.
  return promptIndex >= 0
    ? messages.slice(promptIndex + 1)
    : messages.filter(({ time }) => time.created > prompt.created);
}

/** Returns the model's answer, or the reason and cause of the failure, from the stored messages of one turn. */
export function getTurnResult(turnMessages: OpenCode2Message[]): TurnResult {
  const replies = turnMessages.filter((message) => message.type === "assistant");
  const endMessage = turnMessages.findLast(({ type }) => type === "idle" || type === "assistant");
  const createFailure = (reason: TurnFailureReason, cause: string): TurnFailure => {
    const replyTexts = replies.map((reply) => getReplyText(reply).trim()).filter(Boolean);
    return { ok: false, reason, cause, text: replyTexts.join("\n\n") };
  };
  if (endMessage?.type !== "idle") {
    const declinedPart = replies.at(-1)?.content.find(isDeclined);
    if (declinedPart?.type === "tool")
      return createFailure("rejected", `The user rejected the agent's ${declinedPart.name} call.`);
    return createFailure("host", "OpenCode stopped before the turn was over.");
  }
  if (endMessage.outcome === "interrupted") return createFailure("aborted", "The session was interrupted.");
  if (endMessage.error)
    return {
      ...createFailure(classifyHostError(endMessage.error), formatHostError(endMessage.error)),
      ...getQuotaFields(endMessage.error),
    };
  if (replies.length === 0) return createFailure("empty", "The model never ran.");
  const answer = getAnswer(replies);
  return answer ? { ok: true, ...answer } : createFailure("empty", "The model's reply had no text.");
}

/** Returns the text of `message` if it is a reply whose tool calls are all successful edits. */
export function getTextWithEdits(message: OpenCode2Message | undefined): string | undefined {
  if (message?.type !== "assistant" || message.error) return undefined;
  const calls = message.content.flatMap((part) =>
    part.type === "tool"
      ? { tool: part.name, output: part.state.status === "completed" ? JSON.stringify(part.state.content) : undefined }
      : [],
  );
  return hasOnlySuccessfulEdits(message.finish, calls) ? getReplyText(message).trim() : undefined;
}

export function formatHostError({ type, message, status }: HostError): string {
  return `${message || type}${status && !message.includes(`${status}`) ? ` (HTTP ${status})` : ""}`;
}

export function isOverQuota({ type, status }: HostError): boolean {
  return status === 429 || /^provider\.(quota|.*-limit)$/.test(type);
}

/** The host does not retry after an exhausted quota, so no `retrying` event reports the reset time. */
function getQuotaFields(error: HostError): Pick<TurnFailure, "overQuota" | "resetAt"> {
  if (!isOverQuota(error)) return {};
  const { type, retryAfterMs } = error;
  // The host has already waited out a rate limit's delay as often as it will.
  const isExhausted = type !== "provider.rate-limit";
  return { overQuota: true, ...(isExhausted && retryAfterMs && { resetAt: Date.now() + retryAfterMs }) };
}

function classifyHostError({ type }: HostError): TurnFailureReason {
  return REASONS_BY_ERROR_TYPE.find(([pattern]) => pattern.test(type))?.[1] ?? "host";
}

function isDeclined(part: AssistantReply["content"][number]): boolean {
  return part.type === "tool" && part.state.status === "error" && USER_DECLINED_PATTERN.test(part.state.error.message);
}

/** The host asks the model to continue after a truncated reply, so an answer can span several messages. */
function getAnswer(replies: AssistantReply[]): TurnAnswer | undefined {
  const isTruncated = ({ finish, error, content }: AssistantReply): boolean =>
    (finish === "length" || error !== undefined) && !content.some(({ type }) => type === "tool");
  const answerStartIndex = replies.slice(0, -1).findLastIndex((reply) => !isTruncated(reply)) + 1;
  const lastText = replies.slice(answerStartIndex).map(getReplyText).join("").trim();
  const earlierTexts = replies.slice(0, answerStartIndex).map((reply) => getReplyText(reply).trim());
  return lastText ? assembleTurnAnswer(earlierTexts, lastText) : undefined;
}

function getReplyText({ content }: AssistantReply): string {
  return content.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}
