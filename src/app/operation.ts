import type { Caller } from "../jobs/caller";
import type { App } from "./app";

export interface OperationResult {
  /** A one-line summary for the transcript. */
  title: string;
  text: string;
}

/** An action that a model can request. It is implemented once, and served both as a plugin tool and over MCP. */
export interface Operation {
  name: string;
  description: string;
  /** The JSON Schema of the arguments. */
  input: Record<string, unknown>;
  /** Validates `input` before it runs, because OpenCode 1.x forwards the model's arguments unchecked. */
  run(app: App, input: unknown, caller: Caller): Promise<OperationResult>;
}
