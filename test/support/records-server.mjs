// An MCP server whose tools write their own name to the file that CALLS names.
import { appendFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";

const server = new McpServer({ name: "records", version: "1" });
for (const name of ["search_docs", "drop_table", "search_and_replace", "explain"]) {
  server.registerTool(name, { description: name }, () => {
    appendFileSync(process.env.CALLS, `${name}\n`);
    return { content: [{ type: "text", text: "ok" }] };
  });
}
await server.connect(new StdioServerTransport());
