// Anthropic's Messages API.
import { getContentText, type ProtocolMessage, type ProviderProtocol } from "./protocol";

const STOP_REASONS = { stop: "end_turn", tool_calls: "tool_use", length: "max_tokens", content_filter: "refusal" };
const ERROR_TYPES = { 400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error" };

const getBlocks = ({ content }) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
const getBlocksByType = (message, type: string) =>
  message ? getBlocks(message).filter((sendBlock) => sendBlock.type === type) : [];

/**
 * Converts `message`, which can hold both tool results and text, to one message for each result and one for the text.
 */
function toProtocolMessages(message): ProtocolMessage[] {
  const results = getBlocksByType(message, "tool_result").map(
    ({ tool_use_id, content }): ProtocolMessage => ({
      role: "tool",
      text: getContentText(content),
      toolCallId: tool_use_id,
    }),
  );
  const calls = getBlocksByType(message, "tool_use").map(({ id, name, input }) => ({ id, name, args: input }));
  const text = getContentText(getBlocksByType(message, "text"));
  return results.length > 0 && !text ? results : [...results, { role: message.role, text, calls }];
}

export const anthropic: ProviderProtocol = {
  path: /\/messages/,

  parseRequest: ({ model, system, messages, tools = [] }) => ({
    model,
    messages: [{ role: "system", text: getContentText(system) }, ...messages.flatMap(toProtocolMessages)],
    tools: tools.map(({ name, input_schema }) => ({ name, schema: input_schema })),
  }),

  validateRequest({ max_tokens, temperature, top_p, thinking, system, messages, tools = [] }) {
    const isThinkingEnabled = thinking && thinking.type !== "disabled";
    const blocks = [...getBlocks({ content: system ?? [] }), ...messages.flatMap(getBlocks)];
    const isAnswered = (id: string, index: number) =>
      getBlocksByType(messages[index + 1], "tool_result").some(({ tool_use_id }) => tool_use_id === id);
    return [
      !(max_tokens >= 1) && "max_tokens is required",
      temperature > 1 && "temperature must be between 0 and 1",
      temperature !== undefined && top_p !== undefined && "temperature and top_p cannot both be set",
      isThinkingEnabled && (temperature ?? 1) !== 1 && "temperature may only be 1 with thinking",
      thinking?.budget_tokens >= max_tokens && "max_tokens must be greater than the thinking budget",
      blocks.some(({ type, text }) => type === "text" && !text.trim()) && "a text block is blank",
      messages.some(({ content }) => content.length === 0) && "a message has no content",
      [...blocks, ...tools].filter(({ cache_control }) => cache_control).length > 4 && "over 4 cache breakpoints",
      messages.some((message, index) =>
        getBlocksByType(message, "tool_use").some(({ id }) => !isAnswered(id, index)),
      ) && "a tool_use has no tool_result in the next message",
      ...tools.flatMap(({ name, input_schema: schema }) => [
        !/^[\w-]{1,128}$/.test(name) && `the tool name ${name} is not allowed`,
        (schema.type !== "object" || schema.anyOf || schema.oneOf || schema.allOf) && `${name} takes no plain object`,
      ]),
    ];
  },

  createErrorBody: ({ status, message }) => ({
    type: "error",
    error: { type: ERROR_TYPES[status] ?? "api_error", message },
  }),

  async writeResponse(
    { id, reasoning, text, tools, usage, finish, hang, thinkMs, argumentsMs },
    { send, delay, sendInChunks },
  ) {
    let index = -1;
    const sendDelta = (change: object) => send({ type: "content_block_delta", index, delta: change });
    const sendBlock = async (content_block: object, sendContent: () => unknown) => {
      send({ type: "content_block_start", index: ++index, content_block });
      await sendContent();
      send({ type: "content_block_stop", index });
    };
    const tokenCounts = {
      input_tokens: usage.input - usage.cached,
      cache_read_input_tokens: usage.cached,
      output_tokens: 1,
    };
    const message = {
      id: `msg_${id}`,
      type: "message",
      role: "assistant",
      model: "claude",
      content: [],
      usage: tokenCounts,
    };
    send({ type: "message_start", message });
    if (reasoning || thinkMs) {
      await sendBlock({ type: "thinking", thinking: "" }, async () => {
        await delay(thinkMs, () => send({ type: "ping" }));
        if (reasoning) sendDelta({ type: "thinking_delta", thinking: reasoning });
        sendDelta({ type: "signature_delta", signature: `signature_${id}` });
      });
    }
    if (text) await sendBlock({ type: "text", text: "" }, () => sendDelta({ type: "text_delta", text }));
    for (const [callIndex, { name, args }] of tools.entries()) {
      await sendBlock({ type: "tool_use", id: `toolu_${id}_${callIndex}`, name, input: {} }, () =>
        sendInChunks(JSON.stringify(args), argumentsMs, (partial_json) =>
          sendDelta({ type: "input_json_delta", partial_json }),
        ),
      );
    }
    if (hang || finish === "none") return;
    send({
      type: "message_delta",
      delta: { stop_reason: STOP_REASONS[finish] },
      usage: { output_tokens: usage.output },
    });
    send({ type: "message_stop" });
  },
};
