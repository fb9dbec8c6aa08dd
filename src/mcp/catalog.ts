// The tools and prompts that an MCP server exposes, independent of transport and protocol revision.

import type { ToolAnnotations } from "@modelcontextprotocol/server";
import type { Variable } from "../formats/schemas/fields";
import type { PromptHandler } from "../operations/launch/follow";

/** The context of one `tools/call` or `prompts/get` call. */
export interface McpCallContext {
  /** Aborted when the client cancels the call. */
  signal: AbortSignal;
  /** Aborted when the call must return to avoid the client's request timeout. Its job keeps running. */
  deadline: AbortSignal;
  /** The `name` in the client's `clientInfo`, or the empty string. */
  clientName: string;
  /** Defined only if the client supports form elicitation. */
  promptUser?: PromptHandler;
  reportProgress(message: string): void;
  /** Associates `jobId` with this call, so that the job's pending elicitations can be delivered through it. */
  trackJob(jobId: string): void;
}

export interface ToolResult {
  text: string;
  isError?: boolean;
}

export type ToolHints = Required<
  Pick<ToolAnnotations, "readOnlyHint" | "destructiveHint" | "idempotentHint" | "openWorldHint">
>;

/** For tools that can run arbitrary commands or agents. */
export const CONSERVATIVE_HINTS: ToolHints = {
  readOnlyHint: false,
  destructiveHint: true,
  idempotentHint: false,
  openWorldHint: true,
};

/** For tools that only read local state. */
export const READ_ONLY_HINTS: ToolHints = {
  readOnlyHint: true,
  destructiveHint: false,
  idempotentHint: true,
  openWorldHint: false,
};

export interface CatalogTool {
  name: string;
  title: string;
  description: string;
  hints: ToolHints;
  /** Returns a JSON Schema of type `object`. Computed lazily, because only `tools/list` needs it. */
  getInputSchema(): Record<string, unknown>;
  execute(input: Record<string, unknown>, call: McpCallContext): Promise<ToolResult>;
}

export interface CatalogPrompt {
  name: string;
  description: string;
  getVariables(): Variable[];
  render(input: Record<string, unknown>, call: McpCallContext): Promise<string>;
}

/** Queried on every request, so that results reflect the current library files. */
export interface McpCatalog {
  listTools(clientName: string): Promise<CatalogTool[]>;
  listPrompts(): Promise<CatalogPrompt[]>;
  /** Calls `listener` when either list may have changed. Returns the unsubscribe function. */
  watchChanges?(listener: () => void): () => void;
}
