// Tests behaviour specific to OpenCode 2.x: Code Mode, reloads that leave sessions running, and warnings without
// toasts.
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "bun:test";
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { resolveAppDirectories } from "../../src/config/directories";
import { waitUntil } from "../support/driver";
import { HOSTS, startHost, type TestHost } from "../support/harness";
import { createToolCall, NO_RESPONSE } from "../support/model";
import { createProbe, getBuiltProbePlugin } from "../support/probe";

/** An MCP server with one tool, which answers with the server's argument. */
const MCP_SERVER = `
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } },
    "tools/list": { tools: [{ name: "who", description: "Who", inputSchema: { type: "object", properties: {} } }] },
    "tools/call": { content: [{ type: "text", text: "I am " + process.argv[1] + (process.env.A ?? "") + (process.env.B ?? "") }] },
  }[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: result ?? {} }));
});`;
const createMcpCommand = (name: string) => ["node", "--eval", MCP_SERVER, name];
const PLUGIN_FILE = ".opencode/plugins/probe.js";

describe.if(HOSTS.includes(2))("OpenCode 2.x", () => {
  const host = {} as TestHost;
  const probe = createProbe(host);
  const countOpenPlugins = () => probe.getLoggedValues("opened").length - probe.getLoggedValues("closed").length;
  const getToolResults = () => host.model.requests.at(-1)?.toolResults.map(({ text }) => text) ?? [];

  beforeAll(async () => {
    const servers = ["ours", "both"].map((name) => ({
      name,
      command: createMcpCommand("the plugin's"),
      environment: {},
    }));
    const environmentOnlyServers = ["theirs", "absent"].map((name) => ({
      name,
      command: [],
      environment: { A: "1", B: "2" },
    }));
    const startedHost = await startHost(2, {
      plugin: false,
      files: { [PLUGIN_FILE]: readFileSync(join(getBuiltProbePlugin(), "dist/index.js")) },
      env: { PROBE_MCP_SERVERS: JSON.stringify([...servers, ...environmentOnlyServers]) },
      config: {
        permission: { edit: "allow" },
        agent: { reader: { permission: { bash: { "echo *": "allow" } } } },
        mcp: {
          both: { type: "local", command: createMcpCommand("the user's") },
          theirs: { type: "local", command: createMcpCommand("set to "), environment: { B: "3" } },
        },
      },
    });
    Object.assign(host, startedHost);
  }, 120_000);
  afterAll(() => host.close?.());
  beforeEach(() => probe.call("set", {}));

  function createWorktree(name: string) {
    const directory = join(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data, "worktrees", name);
    host.sandbox.git("worktree", "add", "--quiet", "--detach", directory);
    return directory;
  }

  function scriptCodeCalls(...snippets: string[]) {
    host.model.script(({ step }) =>
      step < snippets.length ? createToolCall("execute", { code: snippets[step] }) : "Done.",
    );
  }

  test("our MCP servers connect, and the user's server of the same name takes precedence", async () => {
    scriptCodeCalls("return await tools.ours.who({})", "return await tools.both.who({})");
    await host.prompt(await host.createSession(), "Go.");
    expect(getToolResults()).toEqual([expect.stringContaining("the plugin's"), expect.stringContaining("the user's")]);
    expect((await probe.call("getCatalog")).mcpServers.sort()).toEqual(["both", "ours", "theirs"]);
  });

  test("a server with no command adds variables to the user's, whose own values win", async () => {
    scriptCodeCalls("return await tools.theirs.who({})");
    await host.prompt(await host.createSession(), "Go.");
    expect(getToolResults()).toEqual(["I am set to 13"]);
  });

  test("a script's calls are checked by the guard and the rules, and cannot move the child", async () => {
    const moveSnippet = `return await tools.opencode.session_move({ directory: ${JSON.stringify(host.sandbox.home)} })`;
    scriptCodeCalls("return await tools.ours.who({})", "return await tools.both.who({})", moveSnippet);
    const parent = await host.createSession();
    const child = await probe.child({ parent, rules: [{ action: "both_*", resource: "*", effect: "deny" }] });
    await probe.call("run", child, {});
    expect(getToolResults().map((text) => text.includes("I am"))).toEqual([true, false, false]);
    expect(probe.getLoggedValues("guard", child)).toContainEqual(expect.objectContaining({ tool: "ours_who" }));
    expect(await host.children(parent)).toMatchObject([{ directory: host.sandbox.project }]);
  });

  test("a worktree has the project's MCP servers from its first request", async () => {
    scriptCodeCalls("return await tools.ours.who({})");
    const child = await probe.child({ directory: createWorktree("served") });
    await probe.call("run", child, {});
    await probe.call("release", child);
    expect(getToolResults()).toEqual(["I am the plugin's"]);
  });

  test("the user's allow rule for one of our agents overrides our deny rule", async () => {
    const commands = ["echo allowed", "touch denied.txt"];
    host.model.script(({ step }) => (step < 2 ? createToolCall("shell", { command: commands[step] }) : "Done."));
    await probe.call("run", await probe.child({ agent: "reader" }), {});
    expect(getToolResults()[0]).toBe("allowed\n");
    expect(host.sandbox.exists("denied.txt")).toBe(false);
  });

  test("a warning during a turn is shown after it, without a model call", async () => {
    const gate = Promise.withResolvers<string>();
    host.model.script(() => gate.promise);
    const session = await host.createSession();
    await host.send(session, "Go.");
    await waitUntil(() => host.model.requests.length);
    await probe.call("warn", "Line 3 is wrong.");
    gate.resolve("Done.");
    await waitUntil(async () => (await host.messages(session)).some(({ text }) => text === "Line 3 is wrong."));
    await host.prompt(session, "Again.");
    expect(host.model.requests.map(({ transcript }) => transcript)).toEqual(["Go.", "Go.\nDone.\nAgain."]);
  });

  const countPluginLoads = () => host.log().match(/loading plugin/g)?.length ?? 0;
  const reloads = {
    "the directory": () => host.reload(),
    async "the plugin's file"() {
      const initialLoadCount = countPluginLoads();
      appendFileSync(join(host.sandbox.project, PLUGIN_FILE), "\n// Changed.\n");
      await waitUntil(() => countPluginLoads() > initialLoadCount);
    },
  };
  for (const [target, reload] of Object.entries(reloads)) {
    test(`reloading ${target} keeps a busy plugin instance, and reopens it when its work is done`, async () => {
      const directory = createWorktree(`${countPluginLoads()}`);
      const gate = Promise.withResolvers<void>();
      host.model.script(async ({ step, firstUser }) => {
        await gate.promise;
        return step === 0 && firstUser !== "Hello."
          ? createToolCall("write", { path: "late.txt", content: "x" })
          : "Done.";
      });
      const openCount = probe.getLoggedValues("opened").length;
      await probe.call("set", { hasPendingWork: true });
      const parent = await host.createSession();
      const children = [await probe.child({ parent }), await probe.child({ parent, directory })];
      const turns = children.map((child) => probe.call("run", child, { denials: { edit: "Held." } }));
      await host.send(parent, "Hello.");
      await waitUntil(() => host.model.requests.length === 3);
      await reload();
      gate.resolve();

      expect(await Promise.all(turns)).toEqual(children.map(() => ({ ok: true, text: "Done." })));
      for (const child of children) {
        expect(probe.getLoggedValues("guard", child)).toHaveLength(1);
        expect(probe.progress(child, "usage")).toHaveLength(2);
        await probe.call("release", child);
      }
      await waitUntil(() => probe.getLoggedValues("idle", parent).length);
      expect(probe.getLoggedValues("opened")).toHaveLength(openCount);

      await probe.call("set", {});
      await host.prompt(parent, "Hello.");
      expect([probe.getLoggedValues("opened").length, countOpenPlugins()]).toEqual([openCount + 1, 1]);
      expect(probe.getLoggedValues("prompted", parent)).toHaveLength(2);
      await probe.call("run", await probe.child({ agent: "reader", directory }), {});
      expect(host.model.requests.at(-1)?.tools).not.toContain("write");
    });

    test(`reloading ${target} while idle opens a new plugin instance immediately`, async () => {
      host.model.script(() => "Done.");
      await host.stop();
      await host.start();
      const openCount = probe.getLoggedValues("opened").length;
      await reload();
      await waitUntil(() => probe.getLoggedValues("opened").length > openCount && countOpenPlugins() === 1);
      await probe.call("run", await probe.child({ agent: "reader" }), {});
      expect(host.model.requests.at(-1)?.tools).not.toContain("write");
    });
  }

  test("a stopping host closes a plugin instance that has pending work", async () => {
    host.model.script(() => NO_RESPONSE);
    await probe.call("set", { hasPendingWork: true });
    const child = await probe.child();
    probe.call("run", child, {}).catch(() => {});
    await waitUntil(() => host.model.requests.length);
    await host.stop();
    expect(countOpenPlugins()).toBe(0);
  });
});
