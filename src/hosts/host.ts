// The interface that a host adapter implements for the core. plugin.ts defines what the core implements for adapters.
import type { HostCatalog } from "../agents/agent";
import type { Environment } from "../base/environment";
import type { TaskProcesses } from "../base/process/task-processes";
import type { Usage } from "../engine/usage";
import type { ModelRef } from "../formats/model";
import type { PermissionRule } from "../formats/permissions/rules";
import type { TurnAnswer } from "./answer";

export interface Attachment {
  name: string;
  /** A `file:` or `data:` URL. */
  url: string;
  mime?: string;
}

export interface McpServerDefinition {
  name: string;
  command: string[];
  environment: Record<string, string>;
}

export interface SessionSpec {
  /** ID of a session to continue, with `rules`, instead of creating a new one. */
  existingSessionId?: string;
  /**
   * Always a root session: the host's session tree stays flat, so that its TUI shows every child's permission prompts.
   */
  parent?: string;
  title: string;
  /** Name of an agent that is registered with the host. */
  agent: string;
  model: ModelRef;
  /** The session's complete permission rules, which override the agent's. */
  rules: PermissionRule[];
  /** The project directory, or a worktree of the project. */
  directory: string;
  /** Environment for the session's commands, replacing the host's environment. */
  env?: Environment;
  /** Marks an agent CLI's process as belonging to the task. */
  processes?: TaskProcesses;
  /**
   * MCP servers for this session only. Only agent CLIs support them. The session still opens if an `optional` server
   * cannot start.
   */
  mcpServers?: (McpServerDefinition & { optional?: boolean })[];
}

/** A tool call in host-neutral form. `paths` are absolute; for a search they hold the directory that is searched. */
export interface ToolUse {
  call: string;
  tool: string;
  /** `none` affects nothing outside the session (a todo list); `other` covers the web, MCP and unknown tools. */
  access: "read" | "search" | "edit" | "shell" | "other" | "none";
  paths: string[];
  /** Set for a search that obeys .gitignore except where this glob matches. Empty if the search has no glob. */
  glob?: string;
  /** The tool's main argument, for display. */
  detail: string;
}

/** The phase of a model call, which determines how a period without output is interpreted. */
export type ModelCallPhase =
  /** The request was sent, and no response has arrived yet. */
  | "asked"
  /** The reply has begun. */
  | "writing"
  /**
   * The model is reasoning or writing a tool's arguments. The host reports no output in this phase, and detects stalls
   * itself.
   */
  | "composing";

export type TurnProgress =
  /** The model sent data, or the host is busy with this session. */
  | { type: "alive" }
  /** Also counts as activity. Each model call starts with the phase `asked`. */
  | { type: "phase"; phase: ModelCallPhase }
  /** A tool call's result was returned to the model, whether the tool ran, failed or was denied. */
  | { type: "tool-answered"; tool: string; input: unknown; output: string }
  | { type: "tool-started"; use: ToolUse }
  | { type: "tool-ended"; call: string }
  /** One model call's usage. Each is reported exactly once, before `run` settles. */
  | { type: "usage"; usage: Usage }
  /** The host will retry the provider request at the time `at` (epoch ms). */
  | { type: "retrying"; cause: string; attempt: number; at: number; overQuota?: boolean }
  | { type: "blocked"; request: string; kind: "permission" | "question"; detail: string }
  | { type: "unblocked"; request: string };

export interface TurnRequest {
  text: string;
  files: Attachment[];
  model: ModelRef;
  /** Added to the agent's system prompt. */
  system?: string;
  /**
   * Root of the session's worktree. It differs between sibling sessions, so it is excluded from their shared prompt
   * prefix.
   */
  worktree?: string;
  /**
   * The session's previous worktrees, oldest first. The first message after each move began with
   * `formatWorktreeMoveMessage`.
   */
  previousWorktrees?: string[];
  /** The prefix of the session's first message that is identical in its sibling sessions. */
  sharedPrefix?: string;
  /**
   * Awaited before each call to a model with a discounted prompt cache. May wait for a sibling session to fill the
   * cache.
   */
  awaitCache?(system: string): Promise<void>;
  /**
   * If it accepts the text of a reply whose tool calls are all successful edits, the turn may end with that text as its
   * answer. This saves the model call that would only confirm the edits.
   */
  isCompleteAnswer?(text: string): boolean;
  temperature?: number;
  maxTokens?: number;
  /** Aborting at any time closes the provider connection, and `run` then settles as `aborted`. */
  signal: AbortSignal;
  /** Marks each command of the host's shell tool as belonging to the task. */
  processes?: TaskProcesses;
  /** Never throws. */
  onProgress(progress: TurnProgress): void;
  /** Called before each tool runs. A returned string denies the call and is shown to the model. Never throws. */
  guard(use: ToolUse): Promise<string | undefined>;
}

export type TurnFailureReason =
  /** Rate limit, outage or lost connection: the same request may work later or on another model. */
  | "unavailable"
  /** The provider rejected the request permanently: an invalid key or request, or an unknown model. */
  | "provider"
  /** The reply was missing, or contained only whitespace or reasoning. */
  | "empty"
  /** The model's output limit or the agent's step limit was reached. */
  | "cut-off"
  /** The model kept repeating the same tool call. */
  | "looping"
  | "filtered"
  /** The user rejected a permission request, which ended the turn. */
  | "rejected"
  /** Aborted by the turn's `signal`, or by another client of the host. */
  | "aborted"
  /** The host itself failed or exited. */
  | "host";

export interface TurnFailure {
  ok: false;
  reason: TurnFailureReason;
  cause: string;
  /** The text that the model produced before the failure. */
  text: string;
  /** The provider rejected the request because of a rate limit or an exhausted quota. */
  overQuota?: boolean;
  /** When the rate limit or quota resets (epoch ms), if the provider reported it. */
  resetAt?: number;
}

/** `text` is the answer, without reasoning or compaction summaries. */
export type TurnResult = ({ ok: true } & TurnAnswer) | TurnFailure;

/** Creates the result of a failed turn in which the model produced no text. */
export function createTurnFailure(reason: TurnFailureReason, cause: string): TurnFailure {
  return { ok: false, reason, cause, text: "" };
}

/** Whether a provider's error `message` reports a rate limit or an exhausted quota or subscription. */
export function isQuotaMessage(message: string): boolean {
  return /\b429\b|rate.?limit|too many requests|quota|(usage|session|weekly|monthly|spend) (limit|exceeded)|hit your .*limit/i.test(
    message,
  );
}

/** Converts the token counts and cost of an OpenCode session or message. */
export function toUsage({
  tokens,
  cost = 0,
}: {
  tokens?: { input: number; output: number; reasoning: number; cache: { read: number; write: number } };
  cost?: number;
}): Usage {
  if (!tokens) return { input: 0, output: 0, cost };
  const { input, output, reasoning, cache } = tokens;
  return {
    input: input + cache.read + cache.write,
    ...(cache.read > 0 && { cached: cache.read }),
    output: output + reasoning,
    cost,
  };
}

/** The user's reply to a `blocked` request. `text` answers a question, or gives the model the reason for a denial. */
export interface PromptReply {
  allow: boolean;
  text?: string;
}

/** Runs child sessions: either OpenCode, or an agent CLI. */
export interface SessionRunner {
  /** Creates or continues a session and returns its ID. Rejects with a message that is suitable for the user. */
  open(spec: SessionSpec): Promise<string>;
  /** Settles exactly once, when the turn is over, and never rejects. */
  run(session: string, turn: TurnRequest): Promise<TurnResult>;
  /** Adds a message to the running turn. If it resolves true, `run` settles only after the model has seen it. */
  steer(session: string, text: string): Promise<boolean>;
  /** Answers the `blocked` request with the ID `request`. After a denial with `text`, the turn continues. */
  reply(session: string, request: string, reply: PromptReply): Promise<void>;
  /** Frees the resources acquired by `open`. The session stays stored, and `open` can continue it. Never rejects. */
  release(session: string): Promise<void>;
}

export interface SessionInfo {
  parent?: string;
  agent: string;
  /** The session's current model. */
  model?: ModelRef;
  /** The session's own rules, without its agent's. */
  rules: PermissionRule[];
  /** The user can answer prompts. False under `opencode run`. */
  attended: boolean;
  /** The session can receive a result after its tool call has returned. If false, work runs in the foreground. */
  background: boolean;
}

export interface SessionNotification {
  /** Unique ID of this notification, stored with it. */
  key: string;
  /** The text that is sent to the model. */
  text: string;
  /** One line for the transcript. */
  label: string;
  /** Shown whole in the transcript, in place of `label`. With this, `text` may be empty. */
  report?: string;
  /** The model must not be called for this notification alone, even if it arrives during a turn. */
  needsNoAnswer?: boolean;
}

export interface Host extends SessionRunner {
  /** Display name, such as "OpenCode 1.x". */
  name: string;
  getCatalog(): Promise<HostCatalog>;
  inspect(session: string): Promise<SessionInfo>;
  /** Returns what `session` itself has spent so far, without its child sessions. */
  getSessionUsage?(session: string): Promise<Usage>;
  /** Returns the environment of the terminal attached to `session`, on a host that serves several terminals. */
  getEnvironment?(session: string): Promise<Environment | undefined>;
  /** Returns the images and files of the latest user message that has attachments. */
  getPastedAttachments(session: string): Promise<Attachment[]>;
  /**
   * Stores a synthetic message, keeping the session's agent, model and variant; `shouldWake` also starts a turn.
   * Resolves once the message is stored, and rejects if that cannot be confirmed.
   */
  notify(session: string, notification: SessionNotification, shouldWake: boolean): Promise<void>;
  /** Whether the notification with `key` is stored in `session`. */
  hasNotification(session: string, key: string): Promise<boolean>;
  /** Shows `text` to the user without sending it to the model, if the host supports that. Never throws. */
  warn(text: string): void;
}
