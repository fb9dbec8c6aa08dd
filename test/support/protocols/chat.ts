// OpenAI's Chat Completions API, as compatible servers implement it. They reject almost no request.
import { getContentText, type ProviderProtocol } from "./protocol";

export const chat: ProviderProtocol = {
  path: /\/chat\/completions/,

  parseRequest: ({ model, messages, tools = [] }) => ({
    model,
    messages: messages.map(({ role, content, tool_calls = [], tool_call_id }) => ({
      role,
      text: getContentText(content),
      calls: tool_calls.map(({ id, function: { name, arguments: args } }) => ({
        id,
        name,
        args: JSON.parse(args || "{}"),
      })),
      toolCallId: tool_call_id,
    })),
    tools: tools.map(({ function: { name, parameters } }) => ({ name, schema: parameters })),
  }),

  validateRequest: () => [],

  createErrorBody: ({ message, code }) => ({ error: { message, code } }),

  async writeResponse(
    { id, reasoning, text, tools, usage, finish, hang, thinkMs, argumentsMs },
    { send, delay, sendInChunks },
  ) {
    const sendChunk = (delta: object, finish_reason?: string, extraFields?: object) =>
      send({
        id: `reply_${id}`,
        object: "chat.completion.chunk",
        choices: [{ index: 0, delta, finish_reason }],
        ...extraFields,
      });
    sendChunk({ role: "assistant" });
    if (reasoning || thinkMs) sendChunk({ reasoning_content: reasoning ?? "Thinking" });
    await delay(thinkMs);
    if (text) sendChunk({ content: text });
    for (const [index, { name, args }] of tools.entries()) {
      sendChunk({
        tool_calls: [{ index, id: `call_${id}_${index}`, type: "function", function: { name, arguments: "" } }],
      });
      await sendInChunks(JSON.stringify(args), argumentsMs, (fragment) =>
        sendChunk({ tool_calls: [{ index, function: { arguments: fragment } }] }),
      );
    }
    if (hang) return;
    const tokenCounts = {
      prompt_tokens: usage.input,
      completion_tokens: usage.output,
      total_tokens: usage.input + usage.output,
      prompt_tokens_details: { cached_tokens: usage.cached },
      completion_tokens_details: { reasoning_tokens: usage.reasoning },
    };
    if (finish !== "none") sendChunk({}, finish, { usage: tokenCounts });
    send("[DONE]");
  },
};
