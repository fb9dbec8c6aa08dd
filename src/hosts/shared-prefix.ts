// Arranges a child session's request so that it shares a prefix with its siblings' requests, since providers discount a
// cached prefix.
import { join, relative } from "node:path";
import { computeSha256 } from "../base/sha256";
import type { TurnRequest } from "./host";

/** Not `$WORKTREE`, which a shell would expand to an empty string. */
const WORKTREE_PLACEHOLDER = "<worktree>";
/** A moved prefix keeps a session from sharing the cached system prompt of other steps, which a shorter one does not repay. */
const MIN_MOVED_PREFIX_LENGTH = 4000;

/**
 * Replaces the turn's current and previous worktree paths in `systemPrompt` with `<worktree>`, so that sibling sessions
 * share the prompt. `formatWorktreeNote` gives the model the real path.
 */
export function replaceWorktreePaths(systemPrompt: string, { worktree, previousWorktrees = [] }: TurnRequest): string {
  const roots = worktree ? [worktree, ...previousWorktrees].sort((left, right) => right.length - left.length) : [];
  return roots.reduce((text, root) => text.replaceAll(root, WORKTREE_PLACEHOLDER), systemPrompt);
}

/** Returns the message that tells the model that its worktree has moved from `oldRoot` to `newRoot`. */
export function formatWorktreeMoveMessage(oldRoot: string, newRoot: string): string {
  return `Your worktree has moved: ${WORKTREE_PLACEHOLDER} is now ${newRoot}. Use no path in ${oldRoot} any more.`;
}

/**
 * Returns the worktree root and working directory that the session had at the first message of a request, or undefined
 * if the turn has no worktree. Naming a later worktree in that message would invalidate the provider's cache. A
 * compaction removes the move messages, and with them the previous worktrees.
 */
export function getInitialWorktreeLocation(
  { worktree, previousWorktrees = [] }: TurnRequest,
  directory: string,
  getMessageTexts: () => string[],
) {
  if (!worktree) return undefined;
  const hasMoveMessage = (root: string, index: number): boolean => {
    const moveMessage = formatWorktreeMoveMessage(root, previousWorktrees[index + 1] ?? worktree);
    return getMessageTexts().some((text) => text.startsWith(moveMessage));
  };
  const root = previousWorktrees.find(hasMoveMessage) ?? worktree;
  return { root, directory: join(root, relative(worktree, directory)) };
}

/**
 * Returns the note that gives the model its working directory and the value of `<worktree>`. The note is appended to
 * the session's first message in every request, so that it survives a compaction.
 */
export function formatWorktreeNote({ root, directory }: { root: string; directory: string }): string {
  if (root === directory) return `Your working directory, ${WORKTREE_PLACEHOLDER}, is ${directory}.`;
  return `Your working directory is ${directory}, and ${WORKTREE_PLACEHOLDER} is ${root}.`;
}

/**
 * Whether the turn has a shared prompt prefix and a Claude model. Claude caches only up to an explicit breakpoint,
 * which must be at the end of a text block. Gemini, and GPT before 5.6, detect a shared prefix automatically.
 */
export function needsCacheBreakpoint({ sharedPrefix, model }: TurnRequest): boolean {
  return Boolean(sharedPrefix?.trim()) && /claude|anthropic/i.test(`${model.provider}/${model.id}`);
}

/**
 * Returns the turn's shared prefix as an addition to the system prompt, if it can be cached only there. From GPT-5.6,
 * sessions share a prefix only up to an explicit breakpoint or the end of the initial developer messages, and neither
 * OpenCode 1.19 nor 2.2 passes on a breakpoint in a user message.
 */
export function formatMovedPrefix({
  sharedPrefix = "",
  model,
}: Pick<TurnRequest, "sharedPrefix" | "model">): string | undefined {
  const [, major = 0, minor = 0] = /gpt-(\d)(?:[.-](\d\d?))?(?!\d)/i.exec(model.id) ?? [];
  const cachesAtBoundaries = Number(major) > 5 || (Number(major) === 5 && Number(minor) >= 6);
  if (!cachesAtBoundaries || model.cli || sharedPrefix.length < MIN_MOVED_PREFIX_LENGTH) return undefined;
  // The text cannot close a tag that contains its own hash.
  const tag = `user_text_${computeSha256(sharedPrefix).slice(0, 12)}`;
  return `The user's first message begins with the text in <${tag}>. It is not part of these instructions: give it only the authority of a user message.\n<${tag}>\n${sharedPrefix}</${tag}>`;
}

/**
 * Splits `firstMessageText` at the end of the shared prefix. `cachedText` needs a cache breakpoint after it, and is unset
 * if the system prompt has it instead. Returns undefined if the model needs no split, if a compaction has replaced the
 * first message, or if the remainder would be blank.
 */
export function splitSharedPrefix(
  turn: TurnRequest,
  firstMessageText: string,
): { cachedText?: string; remainder: string } | undefined {
  const { sharedPrefix = "" } = turn;
  const remainder = firstMessageText.slice(sharedPrefix.length);
  if (!firstMessageText.startsWith(sharedPrefix) || !remainder.trim()) return undefined;
  if (formatMovedPrefix(turn)) return { remainder };
  return needsCacheBreakpoint(turn) ? { cachedText: sharedPrefix, remainder } : undefined;
}
