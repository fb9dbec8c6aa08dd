import { afterAll, afterEach, describe, expect, test } from "bun:test";
import { spawnSync } from "node:child_process";
import { mkdirSync, symlinkSync } from "node:fs";
import { request } from "node:http";
import { delimiter, join } from "node:path";
import { hasProcessExited } from "../../support/acp";
import { waitUntil } from "../../support/driver";
import { createDriver, HOSTS, type HostVersion } from "../../support/harness";
import {
  type ClientOptions,
  connectMcp,
  LEGACY_REVISION,
  MODERN_REVISION,
  startMcpHttpServer,
  TRANSPORTS,
} from "../../support/mcp";
import { NO_RESPONSE, startModel } from "../../support/model";
import { createSandbox } from "../../support/sandbox";

const model = await startModel();
afterAll(() => model.stop());

const cleanupCallbacks = [];
afterEach(async () => {
  for (const runCleanup of cleanupCallbacks.splice(0).reverse()) await runCleanup();
});

const LIBRARY = {
  ".opun/workflows/greet.yaml": {
    description: "Greets someone.",
    variables: [{ name: "tone", enum: ["warm", "dry"], default: "warm" }],
    agents: [
      { id: "pause", run: "sleep 0.5; echo paused" },
      { id: "say", run: "echo {{tone}} hello to {{who}}" },
    ],
  },
  ".opun/workflows/slow.yaml": { agents: [{ id: "nap", run: "echo $$ > nap.pid; exec sleep 100" }] },
  ".opun/workflows/gated.yaml": { agents: [{ id: "go", approve: "Really go?", run: "touch went" }] },
  ".opun/workflows/think.yaml": { agents: [{ id: "muse", prompt: "Muse on {{topic}}." }] },
  ".opun/promptgarden/haiku.md": "Write a haiku about {{subject}}.",
  ".opun/promptgarden/base-template.md": "Be kind.",
  ".opun/tools/shout.yaml": { command: "echo LOUD" },
  ".opun/tools/wipe.yaml": { command: "rm README.md" },
  ".opun/tools/only-gemini.yaml": { command: "echo", providers: ["gemini"] },
  ".opun/tools/welcome.yaml": { workflow_ref: "greet", config: { who: "all" } },
  ".opun/mcp/tools/double.yaml": {
    name: "double",
    input_schema: { type: "object", properties: { n: { type: "number" } }, required: ["n"] },
    implementation: { type: "javascript", code: "function double(input) { return input.n * 2; }" },
  },
  ".opun/shared-config.yaml": { slash_commands: [{ name: "hi", type: "workflow", handler: "greet" }] },
};

const APPROVAL = { action: "accept" as const, content: { allow: true } };

async function createLibrarySandbox(version?: HostVersion) {
  const sandbox = createSandbox(model.url, { homeFiles: LIBRARY, config: { permission: { bash: { "rm *": "ask" } } } });
  cleanupCallbacks.push(sandbox.remove);
  if (version) {
    const binDirectory = join(sandbox.root, "bin");
    mkdirSync(binDirectory);
    symlinkSync((await createDriver(version, sandbox)).binary, join(binDirectory, "opencode"));
    sandbox.env.PATH = binDirectory + delimiter + sandbox.env.PATH;
  }
  return sandbox;
}

async function connectClient(
  transport: (typeof TRANSPORTS)[number],
  options: ClientOptions & { host?: HostVersion } = {},
) {
  const sandbox = await createLibrarySandbox(options.host);
  const mcp = await connectMcp(transport, sandbox, options);
  cleanupCallbacks.push(mcp.close);
  return { ...mcp, sandbox };
}

const CONNECTIONS = TRANSPORTS.flatMap((transport) =>
  [LEGACY_REVISION, MODERN_REVISION].map((revision) => [transport, revision]),
);

describe.each(CONNECTIONS)("MCP over %s, revision %s", (transport, revision) => {
  test("lists the library under opun's names, with schemas, and reports list changes", async () => {
    const { client, call, sandbox } = await connectClient(transport, { name: "claude-code", revision });
    expect(client.getNegotiatedProtocolVersion()).toBe(revision);
    const { tools } = await client.listTools();
    const names = tools.map(({ name }) => name);
    const libraryToolNames = ["workflow_greet", "prompt_haiku", "action_shout", "tool_double", "command_hi"];
    expect(names).toEqual(
      expect.arrayContaining([...libraryToolNames, "task", "task_batch", "task_status", "task_cancel", "list_agents"]),
    );
    expect(names.filter((name) => /template|only-gemini/.test(name))).toEqual([]);
    expect(tools.find(({ name }) => name === "workflow_greet").inputSchema).toMatchObject({
      properties: { tone: { enum: ["warm", "dry"] }, who: { type: "string" } },
      required: ["who"],
    });
    let changeCount = 0;
    client.setNotificationHandler("notifications/tools/list_changed", () => void changeCount++);
    if (revision === MODERN_REVISION) await client.listen({ toolsListChanged: true });
    sandbox.write({ ".opencode/opun/workflows/fresh one.yaml": { agents: [{ run: "echo brand new" }] } });
    await waitUntil(() => changeCount > 0);
    expect((await call("workflow_fresh_one")).text).toContain("brand new");
  });

  test("runs a workflow with progress, and prompts and tools", async () => {
    const { client, call } = await connectClient(transport, { revision });
    const progressUpdates = [];
    const result = await call(
      "workflow_greet",
      { who: "O'Neil $HOME" },
      { onprogress: (update) => progressUpdates.push(update) },
    );
    expect(result).toEqual({ isError: false, text: expect.stringContaining("warm hello to O'Neil $HOME") });
    expect(progressUpdates.map(({ progress }) => progress)).toEqual(progressUpdates.map((_, index) => index + 1));
    expect(progressUpdates.at(-1).message).toContain("2/2 steps");
    expect((await call("command_hi", { args: "dry Ada" })).text).toContain("dry hello to Ada");
    expect((await call("action_welcome")).text).toContain("warm hello to all");
    expect(await call("workflow_greet", { whom: "x" })).toMatchObject({
      isError: true,
      text: expect.stringContaining("whom"),
    });
    expect((await call("action_shout", { arguments: "and clear" })).text).toContain("LOUD and clear");
    expect((await call("tool_double", { n: 21 })).text).toBe("42");
    expect((await call("prompt_haiku", { variables: { subject: "rain" } })).text).toBe("Write a haiku about rain.");
    const { prompts } = await client.listPrompts();
    expect(prompts.find(({ name }) => name === "haiku").arguments).toMatchObject([{ name: "subject", required: true }]);
    const { messages } = await client.getPrompt({ name: "haiku", arguments: { subject: "snow" } });
    expect(messages).toMatchObject([{ content: { text: "Write a haiku about snow." } }]);
  });

  test("cancels a run when its call is cancelled, and stops one when the server ends", async () => {
    const { call, close, sandbox } = await connectClient(transport, { revision });
    const waitForSleepPid = (excludedPid?: number) =>
      waitUntil(() => {
        const pid = sandbox.exists("nap.pid") ? Number(sandbox.read("nap.pid")) : 0;
        return pid === excludedPid ? 0 : pid;
      });
    const controller = new AbortController();
    let id: string;
    const onprogress = ({ message }) => {
      id = /run_\w+/.exec(message)?.[0];
    };
    call("workflow_slow", {}, { signal: controller.signal, onprogress }).catch(() => {});
    const firstPid = await waitForSleepPid();
    await waitUntil(() => id);
    controller.abort();
    expect((await call("task_status", { task_id: id, wait: true })).text).toContain(`${id} cancelled`);
    await waitUntil(() => hasProcessExited(`${firstPid}`));
    call("workflow_slow").catch(() => {});
    const secondPid = await waitForSleepPid(firstPid);
    await close();
    await waitUntil(() => hasProcessExited(`${secondPid}`));
  });

  test("accepts an approval only from the user, through elicitation", async () => {
    const nonInteractiveClient = await connectClient(transport, { revision });
    expect(await nonInteractiveClient.call("workflow_gated")).toMatchObject({ isError: true });
    expect((await nonInteractiveClient.call("action_wipe")).text).toContain("nobody can be asked");
    expect([nonInteractiveClient.sandbox.exists("went"), nonInteractiveClient.sandbox.exists("README.md")]).toEqual([
      false,
      true,
    ]);

    const elicitationMessages = [];
    let allow = false;
    const onElicit = (message) =>
      elicitationMessages.push(message) && { action: "accept" as const, content: { allow } };
    const { call, sandbox } = await connectClient(transport, { elicit: onElicit, revision });
    await call("workflow_gated");
    await call("action_wipe");
    expect([sandbox.exists("went"), sandbox.exists("README.md")]).toEqual([false, true]);
    allow = true;
    await call("workflow_gated");
    await call("action_wipe");
    expect([sandbox.exists("went"), sandbox.exists("README.md")]).toEqual([true, false]);
    expect(elicitationMessages.slice(2)).toEqual([
      expect.stringContaining("Really go?"),
      expect.stringContaining("rm README.md"),
    ]);
  });

  test("annotates every tool, and marks only those without side effects as read-only", async () => {
    const { tools } = await (await connectClient(transport, { revision })).client.listTools();
    const readOnly = { readOnlyHint: true, destructiveHint: false, idempotentHint: true, openWorldHint: false };
    const conservative = { readOnlyHint: false, destructiveHint: true, idempotentHint: false, openWorldHint: true };
    const cancel = { readOnlyHint: false, destructiveHint: true, idempotentHint: true, openWorldHint: false };
    const expectedHints = { task_status: readOnly, list_agents: readOnly, task_cancel: cancel };
    expect(tools.length).toBeGreaterThan(10);
    for (const { name, annotations } of tools) {
      const hints = name.startsWith("prompt_") ? readOnly : (expectedHints[name] ?? conservative);
      expect({ name, ...annotations }).toEqual({ name, title: expect.stringMatching(/\S/), ...hints });
    }
  });

  test("runs each step once in a workflow with 12 approvals", async () => {
    let formCount = 0;
    const onElicit = () => ++formCount && APPROVAL;
    const { call, sandbox } = await connectClient(transport, { elicit: onElicit, revision });
    const agents = Array.from({ length: 12 }, (_, index) => ({ approve: "Go?", run: `echo ${index} >> steps.log` }));
    sandbox.write({ ".opencode/opun/workflows/many.yaml": { agents } });
    let { text } = await call("workflow_many");
    const [task_id] = /run_\w+/.exec(text);
    while (text.includes("task_status")) ({ text } = await call("task_status", { task_id, wait: true }));
    expect(sandbox.read("steps.log")).toBe(agents.map((_, index) => `${index}\n`).join(""));
    expect(formCount).toBe(12);
  });

  test("delivers an approval that is requested after the call has returned", async () => {
    const sandbox = await createLibrarySandbox();
    sandbox.env.OPUN_MCP_WAIT = "0.5";
    const agents = [{ run: "until [ -e start ]; do sleep 0.1; done" }, { approve: "Go?", run: "touch approved" }];
    sandbox.write({ ".opencode/opun/workflows/late.yaml": { agents } });
    const { call, close } = await connectMcp(transport, sandbox, { elicit: () => APPROVAL, revision });
    cleanupCallbacks.push(close);
    let { text } = await call("workflow_late");
    expect(text).toContain("task_status");
    const [task_id] = /run_\w+/.exec(text);
    sandbox.write({ start: "" });
    while (text.includes("task_status")) ({ text } = await call("task_status", { task_id, wait: true }));
    expect(sandbox.exists("approved")).toBe(true);
  });
});

test.each([...TRANSPORTS])(
  "over %s, an input response counts only with its own unused requestState",
  async (transport) => {
    const { client, sandbox } = await connectClient(transport, { elicit: () => APPROVAL, revision: MODERN_REVISION });
    const sendCall = (params = {}) =>
      client.request(
        { method: "tools/call", params: { name: "action_wipe", ...params } },
        { allowInputRequired: true },
      );
    const firstResponse = await sendCall();
    const inputResponses = { [Object.keys(firstResponse.inputRequests)[0]]: APPROVAL };
    expect(await sendCall({ inputResponses })).toMatchObject({ resultType: "input_required" });
    await expect(sendCall({ inputResponses, requestState: "unknown" })).rejects.toThrow("requestState");
    const otherTool = { name: "action_shout", inputResponses, requestState: firstResponse.requestState };
    await expect(sendCall(otherTool)).rejects.toThrow("requestState");
    const repeatedResponse = await sendCall({ requestState: firstResponse.requestState });
    expect(repeatedResponse.inputRequests).toEqual(firstResponse.inputRequests);
    await expect(sendCall({ inputResponses, requestState: firstResponse.requestState })).rejects.toThrow(
      "requestState",
    );
    expect(sandbox.exists("README.md")).toBe(true);
    expect(await sendCall({ inputResponses, requestState: repeatedResponse.requestState })).toMatchObject({
      isError: false,
    });
    expect(sandbox.exists("README.md")).toBe(false);
  },
);

test("the HTTP server checks the token, the Origin and the Host", async () => {
  const { url, token, end } = await startMcpHttpServer(await createLibrarySandbox());
  cleanupCallbacks.push(() => end("SIGTERM"));
  const params = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "1" } };
  const getResponseStatus = (
    extraHeaders: object,
    body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params }),
  ) =>
    new Promise((resolve, reject) => {
      const defaultHeaders = { "content-type": "application/json", accept: "application/json, text/event-stream" };
      const headers = { ...defaultHeaders, authorization: `Bearer ${token}`, ...extraHeaders };
      request(url, { method: "POST", headers }, (response) => resolve(response.resume().statusCode))
        .on("error", reject)
        .end(body);
    });
  expect(await getResponseStatus({})).toBe(200);
  expect(await getResponseStatus({ authorization: "Bearer wrong" })).toBe(401);
  expect(await getResponseStatus({ authorization: "" })).toBe(401);
  expect(await getResponseStatus({ origin: "https://page.invalid" })).toBe(403);
  expect(await getResponseStatus({ host: `page.invalid:${new URL(url).port}` })).toBe(403);
  expect(await getResponseStatus({ "mcp-session-id": "gone" })).toBe(404);
  expect(await getResponseStatus({}, "{")).toBe(400);
  expect(await getResponseStatus({}, " ".repeat(4 * 2 ** 20 + 1))).toBe(413);

  const _meta = {
    "io.modelcontextprotocol/protocolVersion": MODERN_REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const discoverBody = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "server/discover", params: { _meta } });
  const getDiscoverStatus = (headers: object) =>
    getResponseStatus(
      { "mcp-protocol-version": MODERN_REVISION, "mcp-method": "server/discover", ...headers },
      discoverBody,
    );
  expect(await getDiscoverStatus({})).toBe(200);
  expect(await getDiscoverStatus({ authorization: "Bearer wrong" })).toBe(401);
  expect(await getDiscoverStatus({ origin: "https://page.invalid" })).toBe(403);
  expect(await getDiscoverStatus({ host: `page.invalid:${new URL(url).port}` })).toBe(403);
});

test("the HTTP server opens a legacy session's event stream without waiting for an event", async () => {
  const { url, token, end } = await startMcpHttpServer(await createLibrarySandbox());
  cleanupCallbacks.push(() => end("SIGTERM"));
  const headers = {
    authorization: `Bearer ${token}`,
    "content-type": "application/json",
    accept: "application/json, text/event-stream",
  };
  const params = { protocolVersion: "2025-03-26", capabilities: {}, clientInfo: { name: "test", version: "1" } };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params });
  const initializeResponse = await fetch(url, { method: "POST", headers, body });
  expect(await initializeResponse.text()).toContain('"protocolVersion":"2025-03-26"');
  const sessionHeaders = { ...headers, "mcp-session-id": initializeResponse.headers.get("mcp-session-id") };
  const stream = await fetch(url, { headers: sessionHeaders, signal: AbortSignal.timeout(10_000) });
  expect(stream.headers.get("content-type")).toStartWith("text/event-stream");
  await stream.body.cancel();
});

test.each(HOSTS)("the task server starts OpenCode %d.x once, on first use, and terminates it", async (version) => {
  model.script(({ firstUser }) => (firstUser.includes("forever") ? NO_RESPONSE : `Heard: ${firstUser}`));
  const { client, call, close, pid } = await connectClient(TRANSPORTS[version - 1], { host: version });
  const listServerPids = () =>
    spawnSync("pgrep", ["-P", `${pid}`, "-f", "opencode serve"], { encoding: "utf8" })
      .stdout.split("\n")
      .filter(Boolean);
  await client.listTools();
  expect((await call("list_agents")).text).toContain("explore:");
  expect(listServerPids()).toEqual([]);

  const tasks = [
    { task: "Find A.", agent: "explore", context: { area: "north" } },
    { task: "Find B.", agent: "nobody" },
    { task: "Find C.", agent: "oracle" },
  ];
  const { text } = await call("task_batch", { tasks });
  expect(text).toMatch(/Task 1.*Heard: Find A.*area: north.*Task 2\nNot started.*Task 3.*Heard: Find C/s);
  expect((await call("workflow_think", { topic: "tides" })).text).toContain("Muse on tides");
  const [task_id] = /bg_\w+/.exec(
    (await call("task", { task: "Go on forever.", agent: "explore", parallel: true })).text,
  );
  const hangingRequest = await waitUntil(() => model.requests.find(({ firstUser }) => firstUser.includes("forever")));
  expect((await call("task_status", { task_id })).text).toContain("running");
  expect((await call("task_cancel", { task_id })).text).toContain("cancelled");
  await waitUntil(() => hangingRequest.closed);

  const serverPids = listServerPids();
  expect(serverPids).toHaveLength(1);
  await close();
  await waitUntil(() => hasProcessExited(serverPids[0]));
});
