// A proxy that translates Anthropic's and Google's protocols to the OpenAI protocol of the scripted model.
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

const toParts = (content) => (typeof content === "string" ? [{ text: content }] : (content ?? []));
const joinText = (content) =>
  toParts(content)
    .flatMap((part) => part.text ?? [])
    .join("\n");
const createOpenAiToolCall = (id, name, args) => ({ id, function: { name, arguments: JSON.stringify(args) } });
const formatServerSentEvent = (data) => `${data.type ? `event: ${data.type}\n` : ""}data: ${JSON.stringify(data)}\n\n`;

const anthropic = {
  request: (body, _url) => ({
    model: body.model,
    tools: body.tools?.map(({ name }) => ({ function: { name } })),
    messages: [{ role: "system", content: body.system }, ...body.messages].flatMap(({ role, content }) => {
      const getPartsByType = (type) => toParts(content).filter((part) => part.type === type);
      const results = getPartsByType("tool_result").map((result) => ({
        role: "tool",
        tool_call_id: result.tool_use_id,
        content: result.content,
      }));
      const tool_calls = getPartsByType("tool_use").map(({ id, name, input }) => createOpenAiToolCall(id, name, input));
      return [...results, ...(joinText(content) || tool_calls.length ? [{ role, content, tool_calls }] : [])];
    }),
  }),
  reply({ text, calls, finish, usage }, model) {
    const blocks = calls.map(({ id, function: { name, arguments: partial_json } }) => [
      { type: "tool_use", id, name, input: {} },
      { type: "input_json_delta", partial_json },
    ]);
    if (text) {
      blocks.unshift([
        { type: "text", text: "" },
        { type: "text_delta", text },
      ]);
    }
    const stop_reason = { tool_calls: "tool_use", length: "max_tokens", content_filter: "refusal" }[finish];
    const message = { id: `msg_${crypto.randomUUID()}`, type: "message", role: "assistant", model, content: [] };
    return [
      {
        type: "message_start",
        message: { ...message, usage: { input_tokens: usage.prompt_tokens, output_tokens: 0 } },
      },
      ...blocks.flatMap(([content_block, delta], index) => [
        { type: "content_block_start", index, content_block },
        { type: "content_block_delta", index, delta },
        { type: "content_block_stop", index },
      ]),
      {
        type: "message_delta",
        delta: { stop_reason: stop_reason ?? "end_turn" },
        usage: { output_tokens: usage.completion_tokens },
      },
      { type: "message_stop" },
    ];
  },
};

const google = {
  request: (body, url) => ({
    model: /models\/([^:]+)/.exec(url)?.[1],
    tools: body.tools?.flatMap((tool) => tool.functionDeclarations ?? []).map(({ name }) => ({ function: { name } })),
    messages: [{ ...body.systemInstruction, role: "system" }, ...body.contents].flatMap(({ role, parts = [] }) => {
      const results = parts
        .flatMap((part) => part.functionResponse ?? [])
        .map(({ id, response }) => ({ role: "tool", tool_call_id: id, content: JSON.stringify(response) }));
      const tool_calls = parts
        .flatMap((part) => part.functionCall ?? [])
        .map((toolCall) => createOpenAiToolCall(toolCall.id, toolCall.name, toolCall.args));
      const message = { role: role === "model" ? "assistant" : role, content: parts, tool_calls };
      return [...results, ...(joinText(parts) || tool_calls.length ? [message] : [])];
    }),
  }),
  reply({ text, calls, finish, usage }, _model) {
    const parts = calls.map((toolCall) => ({
      functionCall: { name: toolCall.function.name, args: JSON.parse(toolCall.function.arguments) },
    }));
    const finishReason = { length: "MAX_TOKENS", content_filter: "SAFETY" }[finish] ?? "STOP";
    const usageMetadata = {
      promptTokenCount: usage.prompt_tokens,
      candidatesTokenCount: usage.completion_tokens,
      totalTokenCount: usage.total_tokens,
    };
    const content = { role: "model", parts: text ? [{ text }, ...parts] : parts };
    return [{ candidates: [{ content, finishReason }], usageMetadata }];
  },
};

function parseCompletionStream(stream: string) {
  const chunks = [...stream.matchAll(/^data: (\{.*)$/gm)].map(([, data]) => JSON.parse(data));
  const choices = chunks.flatMap((chunk) => chunk.choices);
  // A tool call is streamed in fragments: first its name, and then its arguments.
  const calls = [];
  for (const fragment of choices.flatMap(({ delta }) => delta.tool_calls ?? [])) {
    if (calls[fragment.index]) calls[fragment.index].function.arguments += fragment.function.arguments;
    else calls[fragment.index] = fragment;
  }
  return {
    text: choices.map(({ delta }) => delta.content ?? "").join(""),
    calls,
    finish: choices.at(-1).finish_reason,
    usage: chunks.at(-1).usage,
  };
}

/** Serves `/claude` and `/gemini`, which reach the model at `modelUrl` as providers of those names. */
export async function startTranslator(modelUrl: string) {
  const server = createServer(async (incoming, response) => {
    const url = incoming.url ?? "";
    const provider = url.split("/")[1];
    const abortController = new AbortController();
    incoming.socket.once("close", () => abortController.abort());
    if (!/\/messages(\?|$)|:streamGenerateContent/.test(url)) return void response.writeHead(404).end("{}");
    try {
      const translator = provider === "claude" ? anthropic : google;
      const request = translator.request(await json(incoming), url);
      const init = { method: "POST", body: JSON.stringify(request), signal: abortController.signal };
      const modelResponse = await fetch(`${modelUrl}/${provider}/chat/completions`, init);
      const body = await modelResponse.text();
      // Without the last header, Claude Code would retry for minutes.
      const headers = { "content-type": modelResponse.headers.get("content-type"), "x-should-retry": "false" };
      const failure =
        modelResponse.ok || JSON.stringify({ error: { ...JSON.parse(body).error, code: modelResponse.status } });
      response.writeHead(modelResponse.status, { ...headers, connection: "close" });
      response.end(
        modelResponse.ok
          ? translator.reply(parseCompletionStream(body), request.model).map(formatServerSentEvent).join("")
          : failure,
      );
    } catch (error) {
      response.writeHead(400).end(JSON.stringify({ error: { message: String(error) } }));
    }
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    stop() {
      server.closeAllConnections();
      server.close();
    },
  };
}
