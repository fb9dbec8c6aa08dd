import type { SessionContext, SessionRequestMessage } from "@opencode/plugin/promise/session";
import type { TurnRequest } from "../host";
import {
  formatWorktreeNote,
  getInitialWorktreeLocation,
  needsCacheBreakpoint,
  replaceWorktreePaths,
  splitSharedPrefix,
} from "../shared-prefix";
import { cloneMessageWithContent } from "./api";

/**
 * The start of a system prompt part that the host sends to every session, about a tool that child sessions do not have.
 */
const SESSION_MOVE_HINT_PREFIX = "When you create a worktree outside the current working directory";

/**
 * Rewrites a child session's `request` so that it shares a cacheable prefix with its siblings: moves worktree paths
 * from the system prompt to a note in the first message, and sets a cache breakpoint after the shared text. The stored
 * session is unchanged.
 */
export function arrangeSharedPrefix(request: SessionContext, turn: TurnRequest, directory: string): void {
  const system = request.system.filter(({ text }) => !text.startsWith(SESSION_MOVE_HINT_PREFIX));
  request.system = system.map((part) => ({ ...part, text: replaceWorktreePaths(part.text, turn) }));
  // The host uses two of the four cache breakpoints for a multi-part system prompt, which would leave none for the last
  // message.
  if (needsCacheBreakpoint(turn)) request.system = [{ type: "text", text: joinSystemPrompt(request) }];

  const location = getInitialWorktreeLocation(turn, directory, () =>
    request.messages.flatMap(({ content }) => content.flatMap((part) => (part.type === "text" ? part.text : []))),
  );
  // The worktree note replaces the host's move announcement, which would precede the shared prefix.
  const messages = request.messages.slice(
    location && isMoveAnnouncement(request.messages[0], location.directory) ? 1 : 0,
  );
  const [firstMessage, ...laterMessages] = messages;
  if (firstMessage?.role !== "user") return;
  const content = [
    ...firstMessage.content,
    ...(location ? [{ type: "text", text: `\n\n${formatWorktreeNote(location)}` }] : []),
  ];
  const [firstPart, ...otherParts] = content;
  const text = firstPart && "text" in firstPart ? firstPart.text : "";
  const split = splitSharedPrefix(turn, text);
  const cachedParts = split?.cachedText ? [{ type: "text", text: split.cachedText, cache: { type: "ephemeral" } }] : [];
  const parts = split ? [...cachedParts, { ...firstPart, text: split.remainder }, ...otherParts] : content;
  request.messages = [cloneMessageWithContent(firstMessage, parts), ...laterMessages];
}

export function joinSystemPrompt({ system }: SessionContext): string {
  return system.map(({ text }) => text).join("\n\n");
}

function isMoveAnnouncement(message: SessionRequestMessage | undefined, directory: string): boolean {
  const [part] = message?.content ?? [];
  return part?.type === "text" && part.text === `The working directory has been changed to ${directory}.`;
}
