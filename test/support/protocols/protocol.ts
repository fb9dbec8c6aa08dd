// The interface between the scripted model and each provider's protocol.

export interface ToolCall {
  name: string;
  args: unknown;
}

/** The parts are sent in this order: reasoning, text, tool calls, then the ending. */
export interface ModelAnswer {
  reasoning?: string;
  text?: string;
  tools?: ToolCall[];
  /** Defaults to 100 in and 10 out. `cached` is part of `input`, and `reasoning` of `output`. */
  usage?: { input: number; output: number; cached?: number; reasoning?: number };
  /** `none` ends the stream without a finish reason. */
  finish?: "stop" | "length" | "content_filter" | "tool_calls" | "none";
  /** Leaves the stream open after the parts. With no parts, not even headers are sent. */
  hang?: boolean;
  /** Starts a reasoning block, and then sends no content for this long. */
  thinkMs?: number;
  /** The time spent streaming each tool call's arguments. */
  argumentsMs?: number;
  /** An HTTP error, in place of all the above. */
  error?: { status: number; message?: string; code?: string; headers?: Record<string, string> };
}

/** An answer with its defaults applied, and a unique `id`. */
export interface ResolvedAnswer extends ModelAnswer {
  id: number;
  tools: ToolCall[];
  usage: Required<NonNullable<ModelAnswer["usage"]>>;
  finish: NonNullable<ModelAnswer["finish"]>;
}

export interface ProtocolMessage {
  role: "system" | "user" | "assistant" | "tool";
  text: string;
  calls?: (ToolCall & { id: string })[];
  /** The id of the call that a tool's message answers. */
  toolCallId?: string;
}

export interface ProtocolTool {
  name: string;
  schema: Record<string, unknown>;
}

export interface EventStream {
  /** Sends one server-sent event, named after its `type` if it has one. */
  send(data: object | string): void;
  /** Waits `ms`, and calls `tick` periodically. */
  delay(ms?: number, tick?: () => void): Promise<void>;
  /** Passes `text` to `send` in fragments, spread over `ms`. */
  sendInChunks(text: string, ms: number | undefined, send: (fragment: string) => void): Promise<void>;
}

export interface ProviderProtocol {
  path: RegExp;
  parseRequest(body, url: string): { model: string; messages: ProtocolMessage[]; tools: ProtocolTool[] };
  /**
   * Returns the errors for which the provider's documentation says it rejects `body`. Falsy entries are checks that
   * passed.
   */
  validateRequest(body): (string | false | undefined)[];
  createErrorBody(error: NonNullable<ModelAnswer["error"]> & { message: string }): object;
  /** Sends the parts and, unless the reply hangs, the ending. */
  writeResponse(reply: ResolvedAnswer, stream: EventStream): Promise<void>;
}

export function getContentText(content): string {
  return typeof content === "string" ? content : (content ?? []).flatMap((part) => part.text ?? []).join("\n");
}

/** Returns a JSON Schema and every schema nested in it. */
export function listNestedSchemas(schema): Record<string, unknown>[] {
  if (!schema || typeof schema !== "object") return [];
  const { properties = {}, items, additionalProperties, anyOf = [], oneOf = [], allOf = [] } = schema;
  const childSchemas = [...Object.values(properties), items, additionalProperties, ...anyOf, ...oneOf, ...allOf];
  return [schema, ...childSchemas.flatMap(listNestedSchemas)];
}
