// The interface that the core implements for host adapters. host.ts defines what adapters implement for the core.

import { stripControlCharacters } from "../base/text";
import type { AppDirectories } from "../config/directories";
import { evaluateStrictestPermission, type PermissionEffect, type PermissionRule } from "../formats/permissions/rules";
import type { Host, McpServerDefinition, SessionNotification } from "./host";

/** A permission action that adapters set to "ask" for every agent, so that only the user can approve it. */
export const CONFIRM_ACTION = "opun_confirm";

export interface PermissionRequest {
  action: string;
  resources: string[];
  detail: string;
  /** For a step's approval, the ID of its task, under which the views show the full text. */
  task?: string;
  /** The approval can be sent back with a note. */
  canRevise?: true;
}

export type PermissionPrompter = (request: PermissionRequest, dismissSignal?: AbortSignal) => Promise<boolean>;

/** Creates a permission request for `detail` that only the user can approve, whatever the rules allow. */
export function createConfirmationRequest(detail: string): PermissionRequest {
  return { action: CONFIRM_ACTION, resources: [detail], detail };
}

/** Returns the text that the user must see before answering: `detail`, plus each resource that `detail` omits. */
export function formatPermissionRequest({ resources, detail }: PermissionRequest): string {
  return stripControlCharacters([detail, ...resources.filter((resource) => !detail.includes(resource))].join("\n"));
}

/** Returns the effect (allow, ask or deny) of `rules` on a request. A confirmation always evaluates to "ask". */
export function evaluatePermissionRequest(
  rules: PermissionRule[],
  { action, resources }: PermissionRequest,
): PermissionEffect {
  return action === CONFIRM_ACTION ? "ask" : evaluateStrictestPermission(rules, action, resources);
}

/** The calling session of one tool call or slash command. */
export interface CallContext {
  session: string;
  agent: string;
  /** Fires when the user interrupts this call. */
  signal: AbortSignal;
  /**
   * Sends a request through the host's permission system, which prompts the user if a rule says `ask`. Also works after
   * the call has returned. Absent if the host cannot prompt for this call. Never rejects. Aborting `dismissSignal`
   * removes the prompt, for a request that was answered elsewhere.
   */
  ask?: PermissionPrompter;
}

export interface AgentDefinition {
  name: string;
  description: string;
  prompt: string;
  mode: "primary" | "subagent";
  hidden?: boolean;
  /** `#rrggbb` */
  color?: string;
  /** The configured model. Applied only if the host has that model; tasks always pass their model explicitly. */
  model?: string;
  variant?: string;
  temperature?: number;
  /** Only `deny` and `ask` rules. An `ask` rule must not override the user's `deny`. */
  rules: PermissionRule[];
}

export interface ToolDefinition {
  name: string;
  description: string;
  /** JSON Schema of the arguments object. It must reach the model unmodified. */
  input: Record<string, unknown>;
  /** Receives the arguments unvalidated. A thrown error becomes the tool's error text. */
  execute(input: unknown, call: CallContext): Promise<{ title: string; text: string }>;
}

/** `prompt` is sent to the model as the user's message. `note` is shown to the user, with no model call. */
export type SlashCommandResult =
  | { prompt: string }
  /** `context` is stored for the model, which reads it with the next message. */
  | { note: string; context?: string };

export interface CommandDefinition {
  name: string;
  description: string;
  /** Receives the argument text as typed. A thrown error is shown to the user. */
  execute(text: string, call: CallContext): Promise<SlashCommandResult>;
}

/**
 * Receives events of sessions other than the plugin's child sessions. Duplicate calls are harmless. No method throws or
 * rejects.
 */
export interface SessionListener {
  /**
   * The user sent a message. A returned notification must be stored with that message, including its key, before the
   * model runs.
   */
  onUserMessage(session: string): Promise<SessionNotification | undefined>;
  /** A turn began, for whatever reason. */
  onBusy(session: string): void;
  /** A tool has finished, so another model call is certain. The adapter delays that call until this resolves. */
  beforeNextModelCall(session: string): Promise<void>;
  /** The turn has ended. Called after `onInterrupted` if the user ended the turn. */
  onIdle(session: string): void;
  onInterrupted(session: string): void;
  onDeleted(session: string): void;
  /** Returns text that must be in the session's context after a compaction, regardless of the summary. */
  getCompactionContext(session: string): string | undefined;
  /** Whether a result has yet to be delivered to `session`, so that `waitForNotification` would wait. */
  hasPendingResult(session: string): boolean;
  /** For headless hosts: resolves true once a notification has woken the session, or false if no result is pending. */
  waitForNotification(session: string): Promise<boolean>;
}

/** The session that was forked or, if the host does not report it, the text of the fork's transcript. */
export type ForkSource = { session: string } | { transcript: string };

/** Receives the user's operations on a whole conversation: undo, redo, fork and abort. Times are epoch ms. */
export interface HistoryListener {
  /**
   * The messages from the time `since` on were undone, and with `files` their file changes too. Replaces an earlier
   * undo that was not committed. The adapter delays the session's next message until this resolves.
   */
  onUndo(session: string, undo: { since: number; files: boolean }): Promise<void>;
  onRedo(session: string): void;
  /** The undone messages were deleted permanently. */
  onUndoCommitted(session: string): void;
  /** `session` is a copy of `source` up to `untilTimestamp`, and is about to receive its first message. */
  onFork(session: string, source: ForkSource, untilTimestamp: number): void;
  /** The user aborted a session that had no running turn. */
  onIdleAbort(session: string): void;
}

/** The user's own agents, commands and MCP servers override the plugin's, field by field. */
export interface Plugin {
  agents: AgentDefinition[];
  /** Used unless the user configured a default agent. */
  defaultAgent: string;
  tools: ToolDefinition[];
  commands: CommandDefinition[];
  mcpServers: McpServerDefinition[];
  /**
   * Returns the list of subagents to append to the default agent's system prompt. The text is the same on every call.
   */
  getAgentListPrompt(): Promise<string>;
  /**
   * Returns the instruction for the default agent when the user @-mentions the subagent `agent`. It replaces the host's
   * instruction.
   */
  getMentionInstruction(agent: string): string;
  /**
   * Returns the rules that the adapter must add to a child `session` that the host's own tool started with `agent`,
   * before the model is called.
   */
  getHostChildRules?(session: string, agent: string): Promise<PermissionRule[] | undefined>;
  sessions: SessionListener;
  history?: HistoryListener;
  /** Keeps `commands` in sync with the user's files until `close`, for a host that can register commands at runtime. */
  watchCommands?(onChange: () => void): void;
  /** Whether a job is running, or a result has yet to be delivered to a session that can be woken. */
  hasPendingWork(): boolean;
  /** Called when the host shuts down the plugin's sessions. Records which work was interrupted. */
  close(): Promise<void>;
}

/** Must call no method of `host` before it resolves: a host that is still starting would deadlock. */
export type PluginFactory = (host: Host, directories: AppDirectories) => Promise<Plugin>;
