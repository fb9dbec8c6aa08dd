import { expect, test } from "bun:test";
import { join } from "node:path";
import { waitUntil } from "../../support/driver";
import { createToolCall } from "../../support/model";
import { describeEachHost } from "../../support/suite";

const input_schema = { type: "object", properties: { n: { type: "integer", default: 4 } } };
const createScriptTool = (name, code) => ({
  name,
  input_schema,
  timeout: 2,
  implementation: { type: "javascript", code },
});
const server = { name: "notes", command: "node", args: [join(import.meta.dirname, "../../support/tool-server.mjs")] };

describeEachHost(
  "user-defined tools",
  {
    homeFiles: {
      ".opun/config.yaml": { mcp_servers: [server] },
      ".opun/tools/say.yaml": { command: "printf '<%s>'" },
      ".opun/subagents/hand.yaml": { description: "Helps.", tools: ["say", "mark", "audit"] },
      ".opun/tools/audit.yaml": { workflow_ref: "audit" },
      ".opun/workflows/audit.yaml": {
        agents: [
          { id: "look", prompt: "Inner" },
          { id: "list", run: "echo audited" },
        ],
      },
      ".opun/tools/mark.yaml": { command: "true && touch marker" },
      ".opun/mcp/tools/twice.yaml": createScriptTool("twice", "function go(input) { return { twice: input.n * 2 } }"),
      ".opun/mcp/tools/spin.yaml": createScriptTool("spin", "function go() { for (;;); }"),
      ".opun/mcp/tools/find.yaml": {
        name: "find-notes",
        input_schema: {
          type: "object",
          properties: { topic: { type: "string" }, most: { type: "integer", default: 3 } },
        },
      },
    },
    config: { permission: { bash: { "*": "allow", "touch *": "deny" } } },
  },
  (host) => {
    async function getToolResult(name, args) {
      let result = "";
      host.model.script((request) => {
        result = request.newResults[0]?.text ?? result;
        return request.step === 0 ? createToolCall(name, args) : "done";
      });
      await host.prompt(await host.createSession(), "Use the tool.");
      await waitUntil(() => result);
      return result;
    }

    test("a command gets the model's arguments as data", async () => {
      expect(await getToolResult("say", { args: ["it's $HOME", "`a`"] })).toContain("<it's $HOME><`a`>");
    });

    test("a subagent can run the tools that it lists, under the user's bash rules", async () => {
      const calls = [createToolCall("say", { args: ["listed"] }), createToolCall("mark", {})];
      host.model.script(({ firstUser, step, toolResults }) => {
        if (firstUser.includes("Child")) return calls[step] ?? toolResults.map(({ text }) => text).join("\n");
        return step === 0
          ? createToolCall("background_task", { agent: "hand", prompt: "Child", sync: true })
          : toolResults[0].text;
      });
      expect(await host.prompt(await host.createSession(), "Delegate.")).toMatch(/<listed>.*denies it/s);
      expect(host.sandbox.exists("marker")).toBe(false);
    });

    test("a subagent can run a workflow tool that it lists", async () => {
      host.model.script(({ firstUser, step, toolResults }) => {
        if (firstUser.includes("Inner")) return "Looked.";
        if (step > 0) return toolResults[0].text;
        return firstUser.includes("Child")
          ? createToolCall("audit", {})
          : createToolCall("background_task", { agent: "hand", prompt: "Child", sync: true });
      });
      expect(await host.prompt(await host.createSession(), "Delegate.")).toMatch(/look: completed.*audited/s);
    });

    test("the user's bash rules apply to each part of a compound command", async () => {
      expect(await getToolResult("mark", {})).toContain("denies it");
      expect(host.sandbox.exists("marker")).toBe(false);
    });

    test("JavaScript is stopped at its timeout, and the next script runs", async () => {
      expect(await getToolResult("spin", {})).toContain("stopped after");
      expect(await getToolResult("twice", {})).toContain('{"twice":8}');
    });

    test("a tool file binds to a server's tool", async () => {
      expect(await getToolResult("find-notes", { topic: "a" })).toContain('["a","3"');
    });
  },
);
