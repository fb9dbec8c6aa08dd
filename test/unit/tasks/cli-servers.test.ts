import { afterEach, expect, test } from "bun:test";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { requireSubagent } from "../../../src/agents/agent-registry";
import { evaluatePermission, type PermissionRule } from "../../../src/formats/permissions/rules";
import { prepareCliSession } from "../../../src/tasks/cli-servers";
import { callTool } from "../../support/mcp";
import { ALLOW_ALL, useWorkflowProjects } from "../../support/workflows";

const createProject = useWorkflowProjects();
const clients: Client[] = [];
afterEach(() => Promise.all(clients.splice(0).map((client) => client.close())));

const files = {
  ".opencode/opun/tools/shout.yaml": "command: echo LOUD",
  ".opencode/opun/tools/wipe.yaml": "command: rm nothing",
  ".opencode/opun/tools/gem.yaml": "command: echo\nproviders: [gemini]",
  ".opencode/opun/tools/launch.yaml": "workflow_ref: any",
  ".opencode/opun/subagents/hand.yaml": "description: Helps.",
  "../home/.opun/config.yaml":
    "mcp_servers: [{name: notes, command: notes-server}, {name: mail, command: mail-server}]",
};

async function prepareSession({
  rules = [] as PermissionRule[],
  ...overrides
}: Record<string, never | object | string> = {}) {
  const { app, directory } = await createProject({ files, workflows: { any: { agents: [{ run: "true" }] } } });
  const snapshot = await app.loadSnapshot();
  const childContext = {
    child: requireSubagent(snapshot.agentRegistry, "hand"),
    childHostRules: [ALLOW_ALL],
    parentAgentRules: [ALLOW_ALL],
    parentSessionRules: rules as PermissionRule[],
    hostServers: [],
    mayDelegate: false,
    ...overrides,
  };
  const cliSession = prepareCliSession(app, snapshot, {
    childContext: childContext,
    model: { provider: "claude", id: "", cli: true },
    directory,
  });
  async function connectClient() {
    const { command, environment } = cliSession.mcpServers.at(-1);
    const client = new Client({ name: "test", version: "1" });
    clients.push(client);
    const env = { ...app.env, ...environment };
    await client.connect(new StdioClientTransport({ command: command[0], args: command.slice(1), env }));
    return { client, names: (await client.listTools()).tools.map(({ name }) => name) };
  }
  return {
    ...cliSession,
    connect: connectClient,
    getEffect: (action: string) => evaluatePermission(cliSession.rules, action, "*"),
  };
}

test("without allow lists, a step gets its provider's tools and none that starts a job", async () => {
  const { mcpServers, connect: connectClient } = await prepareSession({
    rules: [{ action: "bash", resource: "rm *", effect: "deny" }],
  });
  expect(mcpServers).toMatchObject([{ name: "opun", optional: true }]);
  const { client, names } = await connectClient();
  expect(names).toEqual(["shout", "wipe"]);
  expect((await callTool(client, "shout")).text).toContain("LOUD");
  expect((await callTool(client, "wipe")).text).toContain("denies it");
  await expect(callTool(client, "task", { task: "Escape." })).rejects.toThrow("no tool");
});

test("allow lists select the tools and servers, and unavailable ones are reported", async () => {
  const {
    mcpServers,
    notes,
    getEffect,
    connect: connectClient,
  } = await prepareSession({
    tools: ["Shout", "launch"],
    mcpServers: ["Notes", "web"],
  });
  expect(mcpServers).toMatchObject([{ name: "notes" }, { name: "opun", optional: false }]);
  expect(["opun_shout", "notes_find", "opun_wipe", "mail_send", "bash"].map(getEffect).join()).toBe(
    "allow,allow,deny,deny,deny",
  );
  expect(notes).toEqual([expect.stringContaining('"web"'), expect.stringContaining('"launch"')]);
  const { client, names } = await connectClient();
  expect(names).toEqual(["shout"]);
  expect((await callTool(client, "shout")).text).toContain("LOUD");
});

test("the caller's permission rules apply to a tool", async () => {
  const rules = [
    { action: "shout", resource: "*", effect: "ask" },
    { action: "wipe", resource: "*", effect: "deny" },
  ];
  const { getEffect, connect: connectClient } = await prepareSession({ rules });
  expect(getEffect("opun_shout")).toBe("ask");
  expect((await connectClient()).names).toEqual(["shout"]);
});

test("a caller that is denied bash cannot run a command through a listed tool", async () => {
  const parentAgentRules = [ALLOW_ALL, { action: "bash", resource: "*", effect: "deny" }];
  const { client } = await (await prepareSession({ tools: ["shout"], parentAgentRules })).connect();
  expect((await callTool(client, "shout")).text).toContain("denies it");
});

test("a rule with the project's absolute path also applies in a worktree", async () => {
  const { app, directory: projectDirectory } = await createProject({ files });
  const snapshot = await app.loadSnapshot();
  const childContext = {
    child: requireSubagent(snapshot.agentRegistry, "hand"),
    childHostRules: [ALLOW_ALL, { action: "edit", resource: `${projectDirectory}/keys/*`, effect: "deny" } as const],
    parentAgentRules: [ALLOW_ALL],
    parentSessionRules: [],
    hostServers: [],
    mayDelegate: false,
  };
  const directory = `${app.directories.data}/worktrees/trees/one`;
  const { rules } = prepareCliSession(app, snapshot, {
    childContext: childContext,
    model: { provider: "claude", id: "", cli: true },
    directory,
  });
  expect(["keys", "src"].map((name) => evaluatePermission(rules, "edit", `${directory}/${name}/a`))).toEqual([
    "deny",
    "allow",
  ]);
});
