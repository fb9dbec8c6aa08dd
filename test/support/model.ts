// A scripted model server on loopback. The request's path selects the provider protocol.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { anthropic } from "./protocols/anthropic";
import { chat } from "./protocols/chat";
import { gemini } from "./protocols/gemini";
import type { EventStream, ModelAnswer, ProtocolTool, ProviderProtocol, ToolCall } from "./protocols/protocol";
import { responses } from "./protocols/responses";

export type { ModelAnswer, ToolCall };

const PROTOCOLS = [chat, anthropic, responses, gemini];
const TICK_MS = 100;

interface ModelMessage {
  role: "user" | "assistant" | "tool";
  text: string;
  calls: ToolCall[];
}

interface ToolResult extends ToolCall {
  text: string;
}

/** The keys named here are those of Chat Completions. */
interface RequestBody {
  model: string;
  messages: { role: string; content?: unknown }[];
  tools?: { function: { name: string; description: string; parameters: Record<string, unknown> } }[];
  temperature?: number;
  max_tokens?: number;
  [key: string]: unknown;
}

export interface ModelRequest {
  provider: string;
  model: string;
  session?: string;
  system: string;
  /** Without the system prompt. */
  messages: ModelMessage[];
  firstUser: string;
  lastUser: string;
  /** The text of every message, tool results included. */
  transcript: string;
  tools: string[];
  /** The same tools, with the schemas of their arguments. */
  definitions: ProtocolTool[];
  /** Every tool result in the conversation. */
  toolResults: ToolResult[];
  /** The results that came after the model's last message. */
  newResults: ToolResult[];
  /** The number of assistant messages in the conversation. */
  step: number;
  /** Whether the host requests a summary of the conversation. */
  compaction: boolean;
  /**
   * The provider's validation errors for this request. If there are any, the response is HTTP 400 and the script is not
   * called.
   */
  validationErrors: string[];
  body: RequestBody;
  headers: IncomingMessage["headers"];
  /** Arrival time, in epoch milliseconds. */
  receivedAt: number;
  /** Whether the host closed the connection before the answer was complete. */
  closed: boolean;
}

export type ModelScript = (request: ModelRequest) => ModelAnswer | string | Promise<ModelAnswer | string>;

export interface ScriptedModel {
  /** A provider's base URL is `${url}/PROVIDER`. */
  url: string;
  /** In order of arrival, without the host's requests for a title. */
  requests: ModelRequest[];
  /** Answers with `script` from now on, and empties `requests`. */
  script(script: ModelScript): void;
  stop(): Promise<void>;
}

export const NO_RESPONSE: ModelAnswer = { hang: true };

/** Returns a model answer that calls the tool `name` with `args`. */
export function createToolCall(name: string, args: unknown = {}): ModelAnswer & { tools: ToolCall[] } {
  return { tools: [{ name, args }] };
}

/** Returns one answer that makes all the tool calls of `answers`. */
export function combineToolCalls(...answers: { tools: ToolCall[] }[]): ModelAnswer {
  return { tools: answers.flatMap((answer) => answer.tools) };
}

export async function startModel(initialScript: ModelScript = () => "ok"): Promise<ScriptedModel> {
  const requests: ModelRequest[] = [];
  let script = initialScript;
  let replyCount = 0;
  const server = createServer(async (incoming, response) => {
    const protocol = PROTOCOLS.find(({ path }) => path.test(incoming.url ?? "")) ?? chat;
    const sendAnswer = (answer: ModelAnswer | string) =>
      writeAnswer(response, protocol, typeof answer === "string" ? { text: answer } : answer, replyCount++);
    try {
      const request = parseModelRequest(incoming, protocol, (await json(incoming)) as RequestBody);
      incoming.socket.once("close", onClose);
      response.once("finish", () => incoming.socket.off("close", onClose));
      function onClose() {
        request.closed = !response.writableEnded;
      }
      if (isTitleRequest(request)) return await sendAnswer("Scripted session");
      requests.push(request);
      const message = request.validationErrors.join("; ");
      const answer = message ? { error: { status: 400, message } } : await script(request);
      if (!request.closed) await sendAnswer(answer);
    } catch (error) {
      await sendAnswer({ error: { status: 400, message: `The model's script failed: ${error}` } });
    }
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    requests,
    script(nextScript) {
      script = nextScript;
      requests.length = 0;
    },
    async stop() {
      server.closeAllConnections();
      server.close();
    },
  };
}

function isTitleRequest({ tools, system }: ModelRequest): boolean {
  return tools.length === 0 && /title generator|You name conversations/i.test(system);
}

function isCompactionPrompt(text: string): boolean {
  // OpenCode 2.x sends a finished summary back in a user message.
  return /^## (Objective|Goal)$/m.test(text) && /summary/i.test(text) && !text.startsWith("<conversation-checkpoint>");
}

function parseModelRequest(
  { url = "", headers }: IncomingMessage,
  protocol: ProviderProtocol,
  body: RequestBody,
): ModelRequest {
  const parsed = protocol.parseRequest(body, url);
  const calls = new Map<string | undefined, ToolCall>();
  const messages: ModelMessage[] = [];
  const toolResults: ToolResult[] = [];
  const system: string[] = [];
  let previousResultCount = 0;
  for (const { role, text, calls: messageCalls = [], toolCallId } of parsed.messages) {
    if (role === "system") {
      system.push(text);
      continue;
    }
    for (const { id, name, args } of messageCalls) calls.set(id, { name, args });
    messages.push({ role, text, calls: messageCalls.map(({ name, args }) => ({ name, args })) });
    if (role === "assistant") previousResultCount = toolResults.length;
    if (role === "tool") toolResults.push({ name: "", args: {}, ...calls.get(toolCallId), text });
  }
  const userTexts = messages.filter(({ role }) => role === "user").map(({ text }) => text);
  return {
    provider: url.split("/")[1] ?? "",
    model: parsed.model,
    session: (headers["x-opencode-session-id"] ?? headers["x-session-id"]) as string | undefined,
    system: system.join("\n"),
    messages,
    // 2.x announces a move to a worktree before the first prompt.
    firstUser: userTexts.find((text) => !text.startsWith("The working directory has been changed")) ?? "",
    lastUser: userTexts.at(-1) ?? "",
    transcript: messages.map(({ text }) => text).join("\n"),
    tools: parsed.tools.map(({ name }) => name),
    definitions: parsed.tools,
    toolResults,
    newResults: toolResults.slice(previousResultCount),
    step: messages.filter(({ role }) => role === "assistant").length,
    compaction: isCompactionPrompt(userTexts.at(-1) ?? ""),
    validationErrors: protocol.validateRequest(body).filter((validationError) => typeof validationError === "string"),
    body,
    headers,
    receivedAt: Date.now(),
    closed: false,
  };
}

async function writeAnswer(
  response: ServerResponse,
  protocol: ProviderProtocol,
  answer: ModelAnswer,
  id: number,
): Promise<void> {
  const { reasoning, text, tools = [], error, hang } = answer;
  if (error) {
    response.writeHead(error.status, { "content-type": "application/json", ...error.headers });
    response.end(JSON.stringify(protocol.createErrorBody({ message: `HTTP ${error.status}`, ...error })));
    return;
  }
  if (hang && !reasoning && !text && tools.length === 0) return;
  response.writeHead(200, { "content-type": "text/event-stream" });
  const usage = { input: 100, output: 10, cached: 0, reasoning: 0, ...answer.usage };
  const finish = answer.finish ?? (tools.length > 0 ? "tool_calls" : "stop");
  await protocol.writeResponse({ ...answer, id, tools, usage, finish }, createEventStream(response));
  if (!hang) response.end();
}

function createEventStream(response: ServerResponse): EventStream {
  return {
    send(data) {
      const name = typeof data === "object" && "type" in data ? `event: ${data.type}\n` : "";
      response.write(`${name}data: ${typeof data === "string" ? data : JSON.stringify(data)}\n\n`);
    },
    async delay(ms = 0, tick) {
      for (let elapsedMs = 0; elapsedMs < ms; elapsedMs += TICK_MS) {
        await sleep(TICK_MS);
        tick?.();
      }
    },
    async sendInChunks(text, ms, send) {
      if (!ms) return send(text);
      const chunkSize = Math.ceil(text.length / (ms / TICK_MS));
      for (let offset = 0; offset < text.length; offset += chunkSize) {
        send(text.slice(offset, offset + chunkSize));
        await sleep(TICK_MS);
      }
    },
  };
}
