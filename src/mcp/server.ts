// Maps MCP requests onto a catalog. The SDK calls revision 2026-07-28 "modern", and those with `initialize` "legacy".

import {
  type CallToolResult,
  CLIENT_CAPABILITIES_META_KEY,
  CLIENT_INFO_META_KEY,
  type ClientCapabilities,
  type GetPromptResult,
  type Implementation,
  type InputRequiredResult,
  ProtocolError,
  ProtocolErrorCode,
  Server,
} from "@modelcontextprotocol/server";
import { version } from "../../package.json" with { type: "json" };
import { formatSuggestion } from "../base/name-matching";
import { toSingleLine } from "../base/text";
import { getErrorMessage } from "../base/user-error";
import { Call, type McpRequest } from "./call";
import type { McpCatalog, ToolResult } from "./catalog";
import { createPromptHandler, type FormSender, supportsFormElicitation } from "./elicitation";
import type { CallOptions, RoundTripCoordinator } from "./round-trips";

/** The maximum `setTimeout` delay: elicitation effectively has no timeout. */
const ELICITATION_TIMEOUT_MS = 2 ** 31 - 1;

/** The behavior that differs between protocol revisions. */
interface RevisionAdapter {
  getClient(request: McpRequest): { info?: Implementation; capabilities?: ClientCapabilities };
  runCall<T>(request: McpRequest, options: CallOptions<T>): Promise<T | InputRequiredResult>;
}

interface RequestEnvelope {
  [CLIENT_INFO_META_KEY]?: Implementation;
  [CLIENT_CAPABILITIES_META_KEY]?: ClientCapabilities;
}

/** Serves one connection that begins with `initialize`. */
export function createLegacyServer(catalog: McpCatalog): Server {
  const server: Server = createServer(catalog, {
    getClient: () => ({ info: server.getClientVersion(), capabilities: server.getClientCapabilities() }),
    runCall(request, { clientName, supportsForms, execute }) {
      const call = new Call();
      // After the call has returned, `relatedRequestId` is undefined and the form uses the session's own stream.
      const sendForm: FormSender = (form, signal) =>
        server.elicitInput(form, { signal, timeout: ELICITATION_TIMEOUT_MS, relatedRequestId: call.request?.id });
      const promptUser = supportsForms ? createPromptHandler(sendForm) : undefined;
      return call.serveRequest(request, () => execute(call.createContext({ clientName, promptUser, trackJob() {} })));
    },
  });
  server.oninitialized = () => {
    server.oninitialized = undefined;
    forwardListChanges(catalog, server);
  };
  return server;
}

/** Serves revision 2026-07-28, in which each request carries the client's identity and capabilities. */
export function createModernServer(catalog: McpCatalog, coordinator: RoundTripCoordinator): Server {
  return createServer(catalog, {
    getClient(request) {
      const envelope: RequestEnvelope = request.envelope ?? {};
      return { info: envelope[CLIENT_INFO_META_KEY], capabilities: envelope[CLIENT_CAPABILITIES_META_KEY] };
    },
    runCall: (request, options) => coordinator.handleRequest(request, options),
  });
}

/** Sends list-changed notifications until `server` closes. */
export function forwardListChanges(catalog: McpCatalog, server: Server): void {
  server.onclose = catalog.watchChanges?.(() => {
    // Sending fails if the client is disconnecting.
    void Promise.allSettled([server.sendToolListChanged(), server.sendPromptListChanged()]);
  });
}

function createServer(catalog: McpCatalog, { getClient, runCall }: RevisionAdapter): Server {
  const listChanged = catalog.watchChanges !== undefined;
  const server = new Server(
    { name: "opun", version },
    { capabilities: { tools: { listChanged }, prompts: { listChanged } } },
  );
  const describeClient = (request: McpRequest) => {
    const { info, capabilities } = getClient(request);
    return { clientName: info?.name ?? "", supportsForms: supportsFormElicitation(capabilities) };
  };

  server.setRequestHandler("tools/list", async (_, { mcpReq }) => ({
    tools: (await catalog.listTools(describeClient(mcpReq).clientName)).map((tool) => ({
      name: tool.name,
      description: tool.description,
      inputSchema: { ...tool.getInputSchema(), type: "object" as const },
      annotations: { title: tool.title, ...tool.hints },
    })),
  }));

  server.setRequestHandler("tools/call", ({ params }, { mcpReq }) =>
    runCall<CallToolResult>(mcpReq, {
      ...describeClient(mcpReq),
      target: `tools/call ${toSingleLine(params.name)}`,
      async execute(call) {
        const tool = requireByName("tool", await catalog.listTools(call.clientName), params.name);
        return toCallToolResult(await tool.execute(params.arguments ?? {}, call));
      },
    }).catch((error) => {
      if (error instanceof ProtocolError) throw error;
      return toCallToolResult({ text: getErrorMessage(error), isError: true });
    }),
  );

  server.setRequestHandler("prompts/list", async () => ({
    prompts: (await catalog.listPrompts()).map((prompt) => ({
      name: prompt.name,
      description: prompt.description,
      arguments: prompt.getVariables().map(({ name, description, required }) => ({ name, description, required })),
    })),
  }));

  server.setRequestHandler("prompts/get", ({ params }, { mcpReq }) =>
    runCall<GetPromptResult>(mcpReq, {
      ...describeClient(mcpReq),
      target: `prompts/get ${toSingleLine(params.name)}`,
      async execute(call) {
        const { description, render } = requireByName("prompt", await catalog.listPrompts(), params.name);
        const text = await render(params.arguments ?? {}, call);
        return { description, messages: [{ role: "user", content: { type: "text", text } }] };
      },
    }).catch((error) => {
      throw new ProtocolError(ProtocolErrorCode.InvalidParams, getErrorMessage(error));
    }),
  );

  return server;
}

function toCallToolResult({ text, isError = false }: ToolResult): CallToolResult {
  return { content: [{ type: "text", text }], isError };
}

function requireByName<T extends { name: string }>(kind: string, items: T[], name: string): T {
  const match = items.find((item) => item.name === name);
  if (match) return match;
  const names = items.map((item) => item.name);
  const message = `There is no ${kind} "${toSingleLine(name)}". ${formatSuggestion(name, names)}`;
  throw new ProtocolError(ProtocolErrorCode.InvalidParams, message);
}
