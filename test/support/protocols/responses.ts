// OpenAI's Responses API with a reasoning model, as strict as it is behind a ChatGPT login.
import { getContentText, listNestedSchemas, type ProtocolMessage, type ProviderProtocol } from "./protocol";

const INCOMPLETE_REASONS = { length: "max_output_tokens", content_filter: "content_filter" };

/** Groups input `items` into messages. A reply's text and each of its tool calls are separate items. */
function toProtocolMessages(items): ProtocolMessage[] {
  const messages: ProtocolMessage[] = [];
  for (const { type, role, content, call_id, name, arguments: args, output } of items) {
    if (role) messages.push({ role: role === "developer" ? "system" : role, text: getContentText(content), calls: [] });
    if (type === "function_call_output")
      messages.push({ role: "tool", text: getContentText(output), toolCallId: call_id });
    if (type !== "function_call") continue;
    if (messages.at(-1)?.role !== "assistant") messages.push({ role: "assistant", text: "", calls: [] });
    messages.at(-1).calls.push({ id: call_id, name, args: JSON.parse(args) });
  }
  return messages;
}

function isStrict({ type, properties = {}, required = [], additionalProperties }): boolean {
  return type !== "object" || (additionalProperties === false && required.length === Object.keys(properties).length);
}

export const responses: ProviderProtocol = {
  path: /\/responses/,

  parseRequest: ({ model, instructions = "", input, tools = [] }) => ({
    model,
    messages: [{ role: "system", text: instructions }, ...toProtocolMessages(input)],
    tools: tools.map(({ name, parameters }) => ({ name, schema: parameters })),
  }),

  validateRequest({ temperature, top_p, max_output_tokens, input, tools = [] }) {
    const listCallIds = (kind: string) => input.flatMap(({ type, call_id }) => (type === kind ? call_id : [])).sort();
    return [
      (temperature ?? top_p) !== undefined && "a reasoning model takes no temperature or top_p",
      max_output_tokens !== undefined && "max_output_tokens is not supported",
      `${listCallIds("function_call")}` !== `${listCallIds("function_call_output")}` &&
        "calls and outputs do not match",
      ...tools.flatMap(({ name, parameters, strict }) => [
        !/^[\w-]{1,64}$/.test(name) && `the tool name ${name} is not allowed`,
        (parameters.type !== "object" || parameters.anyOf || parameters.oneOf) && `${name} takes no plain object`,
        listNestedSchemas(parameters).some(({ type, items }) => type === "array" && !items) &&
          `an array of ${name} lacks items`,
        strict && !listNestedSchemas(parameters).every(isStrict) && `${name} is strict, and has optional or open keys`,
      ]),
    ];
  },

  createErrorBody: ({ message, code = null }) => ({
    error: { message, type: "invalid_request_error", param: null, code },
  }),

  async writeResponse(
    { id, reasoning, text, tools, usage, finish, hang, thinkMs, argumentsMs },
    { send, delay, sendInChunks },
  ) {
    let output_index = -1;
    const sendItem = async (start: object, sendContent: (itemReference: object) => unknown, end: object = {}) => {
      const item_id = `item_${id}_${++output_index}`;
      send({ type: "response.output_item.added", output_index, item: { id: item_id, ...start } });
      await sendContent({ item_id, output_index });
      send({ type: "response.output_item.done", output_index, item: { id: item_id, ...start, ...end } });
    };
    const response = { id: `resp_${id}`, created_at: 0, model: "gpt" };
    send({ type: "response.created", response });
    if (reasoning || thinkMs)
      await sendItem({ type: "reasoning", summary: [], encrypted_content: "sealed" }, () => delay(thinkMs));
    if (text) {
      await sendItem(
        { type: "message", role: "assistant", content: [] },
        (itemReference) =>
          send({ type: "response.output_text.delta", ...itemReference, content_index: 0, delta: text }),
        { content: [{ type: "output_text", text, annotations: [] }] },
      );
    }
    for (const [index, { name, args }] of tools.entries()) {
      const argumentsJson = JSON.stringify(args);
      await sendItem(
        { type: "function_call", call_id: `call_${id}_${index}`, name, arguments: "" },
        (itemReference) =>
          sendInChunks(argumentsJson, argumentsMs, (delta) =>
            send({ type: "response.function_call_arguments.delta", ...itemReference, delta }),
          ),
        { arguments: argumentsJson, status: "completed" },
      );
    }
    if (hang || finish === "none") return;
    const tokenCounts = {
      input_tokens: usage.input,
      input_tokens_details: { cached_tokens: usage.cached },
      output_tokens: usage.output,
      output_tokens_details: { reasoning_tokens: usage.reasoning },
      total_tokens: usage.input + usage.output,
    };
    const reason = INCOMPLETE_REASONS[finish];
    send({
      type: reason ? "response.incomplete" : "response.completed",
      response: { ...response, usage: tokenCounts, incomplete_details: reason && { reason } },
    });
  },
};
