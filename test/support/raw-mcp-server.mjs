// An MCP server without the SDK that supports only the revision in argv[2]. `get_revision` returns it.
// `wait` never responds, and appends to the file in LOG_FILE when it is called.
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const revision = process.argv[2];
const isModern = revision >= "2026-07-28";
const capabilities = { tools: {} };
const cacheFields = isModern && { ttlMs: 0, cacheScope: "private" };
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
let isInitialized = false;

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const sendResult = (result) => send({ id, result: { ...(isModern && { resultType: "complete" }), ...result } });
  if (id === undefined) continue;
  if (isModern && params?._meta?.["io.modelcontextprotocol/protocolVersion"] !== revision) {
    send({ id, error: { code: -32022, message: "Unsupported protocol version", data: { supported: [revision] } } });
  } else if (method === "initialize") {
    isInitialized = true;
    sendResult({ protocolVersion: revision, capabilities, serverInfo: { name: "raw", version: "1" } });
  } else if (!isModern && !isInitialized) {
    process.exit(2);
  } else if (method === "server/discover") {
    sendResult({ supportedVersions: [revision], capabilities, ...cacheFields });
  } else if (method === "tools/list") {
    const page = params?.cursor ? ["get_revision"] : ["wait"];
    const tools = page.map((name) => ({ name, inputSchema: { type: "object" } }));
    sendResult({ tools, nextCursor: params?.cursor ? undefined : "2", ...cacheFields });
  } else if (params.name === "wait") {
    appendFileSync(process.env.LOG_FILE, "called\n");
  } else {
    sendResult({ content: [{ type: "text", text: revision }] });
  }
}
