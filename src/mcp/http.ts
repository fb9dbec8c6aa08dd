// Streamable HTTP on loopback. Web pages can reach loopback too, so every request's token, Host and Origin are checked.
import { createHash, randomUUID, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer as createHttpServer, type IncomingMessage, type ServerResponse } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  createMcpHandler,
  isLegacyRequest,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { getErrorMessage, UserError } from "../base/user-error";
import type { McpCatalog } from "./catalog";
import { RoundTripCoordinator } from "./round-trips";
import { createLegacyServer, createModernServer } from "./server";

const LISTEN_ADDRESS = "127.0.0.1";
const ENDPOINT_PATH = "/mcp";
const BODY_LIMIT = { maxRequestBodySize: 4 * 2 ** 20 };
/** Clients rarely delete their sessions, so at this count the least recently used idle session is evicted. */
const MAX_SESSION_COUNT = 100;

export interface HttpServer {
  url: string;
  close(): Promise<void>;
}

interface RevisionHandler {
  handleRequest(request: Request, response: ServerResponse): Promise<Response>;
  close(): Promise<unknown>;
}

interface LegacySession {
  transport: WebStandardStreamableHTTPServerTransport;
  openRequestCount: number;
}

/** A `port` of 0 selects a free port. */
export async function serveHttp(
  catalog: McpCatalog,
  { port, token }: { port: number; token: string },
): Promise<HttpServer> {
  const legacyHandler = createLegacyHandler(catalog);
  const modernHandler = createModernHandler(catalog);

  async function routeRequest(request: Request, response: ServerResponse): Promise<Response> {
    const handler = (await isLegacyRequest(request, undefined, BODY_LIMIT)) ? legacyHandler : modernHandler;
    const webResponse = await handler.handleRequest(request, response);
    // `toNodeHandler` does not flush, so an event stream's headers would wait for its first event.
    setImmediate(() => response.headersSent && !response.writableEnded && response.flushHeaders());
    return webResponse;
  }

  const listener = createHttpServer((request, response) => {
    const rejection = checkRequest(request, token);
    if (rejection) return sendError(response, ...rejection);
    const handleRequest = toNodeHandler({ fetch: (webRequest) => routeRequest(webRequest, response) }, BODY_LIMIT);
    handleRequest(request, response).catch((error) => sendError(response, 500, getErrorMessage(error)));
  });
  await once(listener.listen(port, LISTEN_ADDRESS), "listening").catch((error) => {
    throw new UserError(`Cannot listen on port ${port} (${getErrorMessage(error)}). Choose another with --port.`);
  });
  const address = listener.address();
  return {
    url: `http://${LISTEN_ADDRESS}:${typeof address === "object" ? address?.port : port}${ENDPOINT_PATH}`,
    async close() {
      listener.close();
      await Promise.allSettled([legacyHandler.close(), modernHandler.close()]);
      listener.closeAllConnections();
    },
  };
}

/** Revision 2026-07-28 has no sessions. */
function createModernHandler(catalog: McpCatalog): RevisionHandler {
  const coordinator = new RoundTripCoordinator();
  const handler = createMcpHandler(() => createModernServer(catalog, coordinator), { legacy: "reject", ...BODY_LIMIT });
  let stopWatching: (() => void) | undefined;
  return {
    handleRequest(request) {
      stopWatching ??= catalog.watchChanges?.(() => {
        handler.notify.toolsChanged();
        handler.notify.promptsChanged();
      });
      return handler.fetch(request);
    },
    close() {
      stopWatching?.();
      return handler.close();
    },
  };
}

/** The SDK's own fallback is stateless, which would lose elicitation, cancellation and list-changed notifications. */
function createLegacyHandler(catalog: McpCatalog): RevisionHandler {
  /** Ordered from least to most recently used. */
  const sessions = new Map<string, LegacySession>();

  async function createSession(): Promise<LegacySession> {
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (sessionId) => void sessions.set(sessionId, session),
      ...BODY_LIMIT,
    });
    const session = { transport, openRequestCount: 0 };
    transport.onclose = () => sessions.delete(transport.sessionId ?? "");
    await createLegacyServer(catalog).connect(transport);
    return session;
  }

  return {
    async handleRequest(request, response) {
      const sessionId = request.headers.get("mcp-session-id");
      if (sessionId === null && sessions.size >= MAX_SESSION_COUNT) {
        const idleSession = sessions.values().find(({ openRequestCount }) => openRequestCount === 0);
        if (!idleSession) return createErrorResponse(503, `All ${MAX_SESSION_COUNT} sessions have open requests.`);
        await idleSession.transport.close();
      }
      const session = sessionId === null ? await createSession() : sessions.get(sessionId);
      if (!session) return createErrorResponse(404, "Mcp-Session-Id is unknown or expired. Send initialize again.");
      if (sessionId !== null && sessions.delete(sessionId)) sessions.set(sessionId, session);
      if (!response.closed) {
        session.openRequestCount++;
        response.once("close", () => session.openRequestCount--);
      }
      return session.transport.handleRequest(request);
    },
    close: () => Promise.allSettled([...sessions.values()].map(({ transport }) => transport.close())),
  };
}

/** Returns the status code and message with which to reject the request, or undefined to accept it. */
function checkRequest({ headers, socket, url }: IncomingMessage, token: string): [number, string] | undefined {
  const allowedHosts = [LISTEN_ADDRESS, "localhost"].map((hostname) => `${hostname}:${socket.localPort}`);
  if (!allowedHosts.includes(headers.host?.toLowerCase() ?? ""))
    return [403, `The Host header must be ${allowedHosts.join(" or ")}.`];
  const allowedOrigins = allowedHosts.map((host) => `http://${host}`);
  if (headers.origin !== undefined && !allowedOrigins.includes(headers.origin))
    return [403, `The Origin header must be absent, ${allowedOrigins.join(" or ")}.`];
  const bearerToken = /^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1] ?? "";
  if (!timingSafeEqual(hashToken(bearerToken), hashToken(token)))
    return [401, 'Send the token that the server printed, as "Authorization: Bearer TOKEN".'];
  return url?.split("?")[0] === ENDPOINT_PATH ? undefined : [404, `The MCP endpoint is ${ENDPOINT_PATH}.`];
}

function hashToken(token: string): Buffer {
  return createHash("sha256").update(token).digest();
}

function createErrorBody(message: string): object {
  return { jsonrpc: "2.0", id: null, error: { code: -32000, message } };
}

function createErrorResponse(status: number, message: string): Response {
  return Response.json(createErrorBody(message), { status });
}

function sendError(response: ServerResponse, status: number, message: string): void {
  const challenge = status === 401 && { "www-authenticate": "Bearer" };
  if (!response.headersSent) response.writeHead(status, { "content-type": "application/json", ...challenge });
  response.end(JSON.stringify(createErrorBody(message)));
}
