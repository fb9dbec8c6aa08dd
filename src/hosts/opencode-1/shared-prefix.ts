import type { TextPart } from "@opencode-ai/sdk/v2";
import type { TurnRequest } from "../host";
import { formatWorktreeNote, getInitialWorktreeLocation, splitSharedPrefix } from "../shared-prefix";
import type { OpenCode1Message } from "./api";

/** The provider options in which the host sends a session's ID as the prompt cache key. */
const CACHE_KEY_OPTIONS = ["promptCacheKey", "prompt_cache_key"];

/**
 * Appends the worktree note to the first of `messages`, and splits the prefix shared with sibling sessions into its own
 * message. The host sets cache breakpoints on the last two messages, so the split gives the prefix one. Mutates this
 * request's `messages` only, not the stored session.
 */
export function arrangeFirstMessage(messages: OpenCode1Message[], turn: TurnRequest, directory: string): void {
  const [firstMessage] = messages;
  if (firstMessage?.info.role !== "user") return;
  const { info } = firstMessage;
  const createTextPart = (name: string, text: string): TextPart => ({
    type: "text",
    id: `prt_opun_${name}`,
    sessionID: info.sessionID,
    messageID: info.id,
    text,
  });
  const location = getInitialWorktreeLocation(turn, directory, () =>
    messages.flatMap((message) => message.parts.flatMap((part) => (part.type === "text" ? part.text : []))),
  );
  const parts = location
    ? [...firstMessage.parts, createTextPart("worktree", formatWorktreeNote(location))]
    : firstMessage.parts;
  const [firstPart, ...otherParts] = parts;
  const split = firstPart?.type === "text" ? splitSharedPrefix(turn, firstPart.text) : undefined;
  if (firstPart?.type !== "text" || !split) {
    messages[0] = { info, parts };
    return;
  }
  messages[0] = { info, parts: [{ ...firstPart, text: split.remainder }, ...otherParts] };
  if (split.cachedText) messages.unshift({ info, parts: [createTextPart("head", split.cachedText)] });
}

/**
 * Replaces `session` with `parent` as the prompt cache key in `options`, since OpenAI shares a cached prefix only
 * between requests with the same key. A key that the user has set is left unchanged.
 */
export function replaceCacheKeyWithParent(options: Record<string, unknown>, session: string, parent = session): void {
  for (const key of CACHE_KEY_OPTIONS) if (options[key] === session) options[key] = parent;
}
