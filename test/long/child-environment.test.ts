// Tests what a child session inherits: the user's MCP servers, and the environment variables of the user's terminal.
import { expect, test } from "bun:test";
import { join } from "node:path";
import {
  createDelegationScript,
  createHostToolCalls,
  createTaskCall,
  getParentRequests,
  isChildRequest,
  runSyncTask,
} from "../support/delegation";
import { waitUntil } from "../support/driver";
import { createToolCall } from "../support/model";
import { REPOSITORY_ROOT } from "../support/sandbox";
import { describeEachHost } from "../support/suite";

const SERVER = { type: "local", command: ["node", join(REPOSITORY_ROOT, "test/support/records-server.mjs")] };

describeEachHost(
  "a child's environment",
  {
    config: { mcp: { db: { ...SERVER, environment: { CALLS: "calls.txt" } } }, permission: { db_explain: "allow" } },
    env: { DATABASE_URL: "of-the-service", ONLY_THERE: "leak" },
  },
  (host) => {
    const TOOLS = ["search_docs", "explain", "drop_table", "search_and_replace"];
    const createMcpCall = (tool: string) =>
      host.version === 1
        ? createToolCall(`db_${tool}`)
        : createToolCall("execute", { code: `return await tools.db.${tool}({})` });
    const answerChild = ({ step }) => (TOOLS[step] ? createMcpCall(TOOLS[step]) : "done");
    const nativeTaskCall = createToolCall(host.version === 1 ? "task" : "subagent", {
      description: "look",
      prompt: "brief:look",
      [host.version === 1 ? "subagent_type" : "agent"]: "librarian",
    });

    // This test must run first: on OpenCode 2.x the server's tools appear shortly after the first session has started.
    test("an agent with write access calls MCP tools without a prompt", async () => {
      const calledTools = await waitUntil(async () => {
        host.sandbox.write({ "calls.txt": "" });
        await runSyncTask(host, answerChild, { agent: "document-writer" });
        const tools = host.sandbox.read("calls.txt").trim().split("\n");
        return tools.includes(TOOLS[0]) && tools;
      });
      expect(calledTools).toEqual(TOOLS);
    });

    test.each([
      ["the librarian", "orchestrator", createTaskCall("look", { agent: "librarian", sync: true })],
      ["the librarian, started by the host's own tool,", "plan", nativeTaskCall],
      ["a writer under Plan", "plan", createTaskCall("look", { agent: "document-writer", sync: true })],
    ])("%s asks before an MCP tool that may change something", async (_, agent, startCall) => {
      host.sandbox.write({ "calls.txt": "" });
      host.model.script(createDelegationScript([startCall], answerChild));
      await host.send(await host.createSession(), "go", { agent });
      for (const tool of TOOLS.slice(2)) {
        const request = await waitUntil(
          async () => (await host.listPendingRequests()).find(({ action }) => action === `db_${tool}`),
          15_000,
        );
        await host.answer(request, { allow: false, text: "No." });
      }
      await waitUntil(() => getParentRequests(host).length === 2);
      expect(host.sandbox.read("calls.txt")).toBe("search_docs\nexplain\n");
    });

    test.if(host.version === 2)("commands get the variables of their session's terminal", async () => {
      const command = 'echo "[$DATABASE_URL $ONLY_THERE]"';
      const startCalls = [
        createTaskCall("shell", { agent: "document-writer", sync: true }),
        createTaskCall("shell", { agent: "document-writer", sync: true, isolate: true }),
        createToolCall("workflow_run", { steps: [{ id: "a", run: command }], sync: true }),
      ];
      const shell = createHostToolCalls(host).shell(command);
      host.model.script(createDelegationScript(startCalls, ({ toolResults }) => toolResults[0]?.text ?? shell));
      for (const name of ["first", "second"]) {
        const session = await host.createSession();
        const variables = { PATH: host.sandbox.env.PATH, DATABASE_URL: name };
        await host.api("PUT", `/api/session/${session}/environment`, { variables });
        await host.prompt(session, "go");
        const { toolResults } = host.model.requests.findLast((request) => !isChildRequest(request));
        expect(toolResults.map(({ text }) => /^\[.*\]/m.exec(text)?.[0])).toEqual(Array(3).fill(`[${name} ]`));
      }
    });
  },
);
