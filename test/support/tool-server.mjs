// An MCP server with one tool, which answers with what it was given.
import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";

const server = new McpServer({ name: "notes", version: "1" });
const inputSchema = z.object({ topic: z.string(), most: z.number() });
server.registerTool("find_notes", { inputSchema }, ({ topic, most }) => {
  if (topic === "crash") process.exit(3);
  const text = JSON.stringify({ notes: topic === "odd" ? 1 : [topic, String(most), process.env.NOTES_KEY] });
  return { content: [{ type: "text", text }] };
});
await server.connect(new StdioServerTransport());
