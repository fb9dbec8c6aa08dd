// Gemini's streamGenerateContent.
import { getContentText, listNestedSchemas, type ProtocolMessage, type ProviderProtocol } from "./protocol";

const FINISH_REASONS = { stop: "STOP", tool_calls: "STOP", length: "MAX_TOKENS", content_filter: "SAFETY" };

/** The keys of Gemini's Schema object, a subset of OpenAPI's. `parametersJsonSchema` accepts all of JSON Schema. */
const SCHEMA_KEYS = new Set(
  `type format title description nullable enum maxItems minItems properties required minProperties maxProperties
  minLength maxLength pattern example anyOf propertyOrdering default items minimum maximum`.split(/\s+/),
);

const getParts = (content, key: string) => content?.parts.flatMap((part) => part[key] ?? []) ?? [];
const listDeclarations = (tools = []) => tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations);

/**
 * Converts one turn to messages. Calls may lack an id, so the nth response of a turn is matched to the nth call of the
 * previous turn.
 */
function toProtocolMessages(content, turn: number): ProtocolMessage[] {
  const results = getParts(content, "functionResponse").map(({ response }, index): ProtocolMessage => {
    const text = [response.content, response.output, response.error].find((value) => typeof value === "string");
    return { role: "tool", text: text ?? JSON.stringify(response), toolCallId: `${turn - 1}.${index}` };
  });
  const calls = getParts(content, "functionCall").map(({ name, args }, index) => ({
    id: `${turn}.${index}`,
    name,
    args,
  }));
  const text = getContentText(content.parts.filter(({ thought }) => !thought));
  const role = content.role === "model" ? "assistant" : "user";
  return results.length > 0 && !text ? results : [...results, { role, text, calls }];
}

function validateSchema(name: string, schema) {
  const { properties = {}, required = [], items } = schema;
  const type = String(schema.type).toLowerCase();
  return [
    ...Object.keys(schema).map((key) => !SCHEMA_KEYS.has(key) && `${name} has the unknown schema key ${key}`),
    Array.isArray(schema.type) && `${name} has a list of types`,
    type === "object" && Object.keys(properties).length === 0 && `${name} has an object without properties`,
    type === "array" && !items && `${name} has an array without items`,
    schema.enum && type !== "string" && `${name} has an enum that is not of strings`,
    required.some((key: string) => !(key in properties)) && `${name} requires a property that it does not define`,
  ];
}

export const gemini: ProviderProtocol = {
  path: /:streamGenerateContent/,

  parseRequest: ({ systemInstruction, contents, tools }, url) => ({
    model: /models\/([^:]+):/.exec(url)?.[1] ?? "",
    messages: [
      { role: "system", text: getContentText(systemInstruction?.parts) },
      ...contents.flatMap(toProtocolMessages),
    ],
    tools: listDeclarations(tools).map(({ name, parameters, parametersJsonSchema }) => ({
      name,
      schema: parameters ?? parametersJsonSchema ?? {},
    })),
  }),

  validateRequest: ({ generationConfig = {}, contents, tools }) => [
    generationConfig.temperature > 2 && "temperature must be between 0 and 2",
    ...contents.flatMap((content, turn) => {
      const calls = content.parts.filter(({ functionCall }) => functionCall);
      return [
        content.parts.length === 0 && "a turn has no parts",
        calls.length !== getParts(contents[turn + 1], "functionResponse").length && "calls and responses do not match",
        calls.length > 0 && contents[turn - 1]?.role !== "user" && "a call does not follow a user's turn or a response",
        calls.length > 0 && !calls[0].thoughtSignature && "a call lacks its thought signature",
      ];
    }),
    ...listDeclarations(tools).flatMap(({ name, parameters }) => [
      !/^[a-zA-Z_][\w.:-]{0,63}$/.test(name) && `the tool name ${name} is not allowed`,
      ...listNestedSchemas(parameters).flatMap((schema) => validateSchema(name, schema)),
    ]),
  ],

  createErrorBody: ({ status, message }) => ({
    error: { code: status, message, status: status === 429 ? "RESOURCE_EXHAUSTED" : "INVALID_ARGUMENT" },
  }),

  async writeResponse({ reasoning, text, tools, usage, finish, hang, thinkMs, argumentsMs }, { send, delay }) {
    const sendChunk = (parts: object[], finishReason?: string, extraFields?: object) =>
      send({ candidates: [{ content: { role: "model", parts }, finishReason }], ...extraFields });
    if (reasoning || thinkMs || argumentsMs) sendChunk([{ text: reasoning ?? "Thinking", thought: true }]);
    await delay(thinkMs);
    if (text) sendChunk([{ text }]);
    for (const functionCall of tools) {
      // Gemini sends a call in one chunk, once it is fully generated.
      await delay(argumentsMs);
      sendChunk([{ functionCall, thoughtSignature: "c2lnbmVk" }]);
    }
    if (hang || finish === "none") return;
    const usageMetadata = {
      promptTokenCount: usage.input,
      cachedContentTokenCount: usage.cached,
      candidatesTokenCount: usage.output - usage.reasoning,
      thoughtsTokenCount: usage.reasoning,
      totalTokenCount: usage.input + usage.output,
    };
    sendChunk([{ text: "" }], FINISH_REASONS[finish], { usageMetadata });
  },
};
