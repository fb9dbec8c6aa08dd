// The interface through which the adapter's components access their project. project-runtime.ts implements it.
import type { Mcp } from "@opencode/plugin";
import type { AppDirectories } from "../../config/directories";
import type { Host } from "../host";
import type { Plugin, PluginFactory } from "../plugin";
import type { OpenCode2Context, OpenCode2ModelInfo } from "./api";
import type { OpenCode2ParentSessionTracker } from "./parent-session-tracker";
import type { SyntheticMessageStore } from "./synthetic-messages";

export interface PluginRegistration {
  /** Registers the transforms that must run after the user's config. Possible only once all plugins have loaded. */
  finalize(): Promise<void>;
  /** Registers the definitions of a reopened core. */
  reload(): Promise<void>;
  /** Returns the configuration of the directory's MCP servers, which the host's own list omits. */
  getMcpServers(): [string, Mcp.ServerConfig][];
}

export interface OpenCode2Project {
  readonly directory: string;
  readonly directories: AppDirectories;
  /** The newest plugin instance. */
  readonly context: OpenCode2Context;
  /** The currently open core. */
  readonly plugin: Plugin;
  readonly host: Host;
  readonly syntheticMessages: SyntheticMessageStore;
  readonly parentSessions: OpenCode2ParentSessionTracker;
  readonly registration?: PluginRegistration;
  /** Replaces the previous plugin instance, which may not have been unloaded yet, with `context`. */
  bind(context: OpenCode2Context, openPlugin: PluginFactory): Promise<void>;
  unbind(context: OpenCode2Context): Promise<void>;
  /**
   * Resolves once the plugin's definitions are merged with the user's config. Must not be awaited while plugins load.
   */
  waitUntilReady(): Promise<void>;
  /** Applies a reload that was deferred while the core had work. */
  applyPendingReload(): Promise<void>;
  /** Runs `call`, a tool call or command, and keeps the core open until it settles. */
  trackCall<T>(call: () => Promise<T>): Promise<T>;
  getModelInfo(model: { providerID: string; id: string }): Promise<OpenCode2ModelInfo | undefined>;
  clearModelCache(): void;
  /** Stores the list of the session's background jobs so that it stays in the session's context after a compaction. */
  storeCompactionContext(sessionID: string): Promise<void>;
}
