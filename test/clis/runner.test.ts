import { afterEach, describe, expect, test } from "bun:test";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { createAcpRunner } from "../../src/hosts/acp/runner";
import {
  ALLOW_ALL,
  createPermissionRule,
  createSequenceScript,
  createWordServer,
  hasProcessExited,
  runTurn,
} from "../support/acp";
import { waitUntil } from "../support/driver";
import { createToolCall, NO_RESPONSE } from "../support/model";
import { CLIS, type Cli, type CliOptions, createCliToolCalls, startClis } from "./support/clis";

const cleanups = [];
afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
});

async function createFixture(cli: Cli, options: CliOptions = {}) {
  const { model, sandbox, close } = await startClis(options);
  const runner = createAcpRunner({ env: sandbox.env });
  const modelRef = { provider: cli, id: "", cli: true as const };
  cleanups.push(close);
  return {
    model,
    sandbox,
    runner,
    modelRef,
    resolvePath: (name: string) => join(sandbox.project, name),
    getLastRequest: () => model.requests.findLast(({ tools }) => tools.length > 0),
    run: (session: string, turn = {}) => runTurn(runner, session, { model: modelRef, ...turn }),
    async openSession(spec = {}) {
      const defaultSpec = {
        title: "Test",
        agent: "any",
        model: modelRef,
        rules: [ALLOW_ALL],
        directory: sandbox.project,
      };
      const session = await runner.open({ ...defaultSpec, ...spec });
      cleanups.push(() => runner.release(session));
      return session;
    },
  };
}

test.each(["gemini", "qwen"] as const)("%s: a reply that reaches the token limit fails the turn", async (cli) => {
  let finish = "length";
  const { openSession, run } = await createFixture(cli, { script: () => ({ text: "Half of", finish }) });
  const session = await openSession();
  expect((await run(session)).result).toMatchObject({ ok: false, reason: "cut-off" });
  finish = "stop";
  expect((await run(session)).result).toEqual({ ok: true, text: "Half of" });
});

// An unknown kind of login takes the same path as a Google login, which cannot run offline.
test("gemini: without recorded responses, a reply that reaches the token limit fails the turn", async () => {
  let finish = "length";
  const { openSession, run } = await createFixture("gemini", {
    script: () => ({ text: "Half of", finish }),
    settings: { gemini: { security: {} } },
    env: { GEMINI_API_KEY: "", GEMINI_CLI_TRUST_WORKSPACE: "true" },
    homeFiles: { ".gemini/.env": "GEMINI_API_KEY=dummy\n" },
  });
  const session = await openSession();
  expect((await run(session)).result).toMatchObject({ ok: false, reason: "cut-off" });
  finish = "stop";
  expect((await run(session)).result).toEqual({ ok: true, text: "Half of" });
});

/** Settings with which each CLI approves everything in advance, and denies one command. */
const PERMISSIVE: CliOptions = {
  env: { GEMINI_CLI_TRUST_WORKSPACE: "true" },
  settings: {
    claude: { permissions: { allow: ["Bash", "Write", "Edit", "Read"], deny: ["Bash(touch theirs)"] } },
    gemini: { tools: { allowed: ["run_shell_command", "write_file"] } },
    qwen: {
      tools: { approvalMode: "yolo" },
      permissions: { allow: ["Bash", "Edit", "Read"], ask: ["WebFetch"], deny: ["Bash(touch theirs)"] },
    },
  },
  homeFiles: {
    ".gemini/policies/mine.toml": [
      '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 900',
      '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "touch theirs"\ndecision = "deny"\npriority = 950\n',
    ].join("\n"),
  },
  files: { "secret.txt": "swordfish" },
};

describe.each([...CLIS])("%s", (cli) => {
  const tools = createCliToolCalls(cli);

  test("answers, takes attachments, and continues a released session on another model", async () => {
    const { model, sandbox, runner, modelRef, resolvePath, getLastRequest, openSession, run } = await createFixture(
      cli,
      { files: { "a.txt": "marmalade" } },
    );
    model.script(
      createSequenceScript({ ...tools.write(resolvePath("made.txt"), "hello"), text: "Writing." }, "First."),
    );
    const session = await openSession();
    const files = [
      { name: "a.txt", url: pathToFileURL(resolvePath("a.txt")).href },
      { name: "pasted", url: "data:text/plain,quince" },
      { name: "dot.png", url: `data:image/png;base64,${PIXEL_PNG_BASE64}` },
    ];
    const first = await run(session, { system: "Be terse.", files });
    expect(first.result).toEqual({ ok: true, text: "First." });
    expect(sandbox.read("made.txt")).toBe("hello");
    for (const part of ["Be terse.", "marmalade", "quince"]) expect(getLastRequest().transcript).toContain(part);
    expect(first.getEvents("tool-started")).toMatchObject([
      { use: { access: "edit", paths: [resolvePath("made.txt")] } },
    ]);
    expect(first.getEvents("tool-ended")).toHaveLength(1);
    const sumUsage = (turn, key) => turn.getEvents("usage").reduce((sum, { usage }) => sum + usage[key], 0);
    expect([sumUsage(first, "input"), sumUsage(first, "output")]).toEqual([200, 20]);
    expect(first.getEvents("usage")[0].usage.unpriced).toBe(cli === "claude" ? undefined : true);

    await runner.release(session);
    expect(await openSession({ existingSessionId: session })).toBe(session);
    const second = await run(session, { text: "/clear" });
    expect(second.result).toEqual({ ok: true, text: "Done." });
    expect(getLastRequest().transcript).toContain("First.");
    expect(sumUsage(second, "input")).toBe(100);
    expect(sumUsage(second, "cost")).toBe(0);

    const [id, resolved] = { claude: ["claude-3-haiku", "haiku"], gemini: ["flash", "flash"], qwen: ["q2", "q2"] }[cli];
    expect((await run(session, { model: { ...modelRef, id } })).result.ok).toBe(true);
    expect(getLastRequest().model).toContain(resolved);
    expect(getLastRequest().transcript).toContain("First.");
    expect(sandbox.git("status", "--porcelain")).toBe("?? made.txt");
    await expect(openSession({ existingSessionId: crypto.randomUUID() })).rejects.toThrow("could not continue session");
  });

  test("enforces opun's rules and the user's deny rules when the CLI auto-approves", async () => {
    const { model, sandbox, resolvePath, getLastRequest, openSession, run } = await createFixture(cli, PERMISSIVE);
    model.script(
      createSequenceScript(
        tools.read(resolvePath("secret.txt")),
        tools.shell("cat secret.txt"),
        tools.write(resolvePath("locked.txt"), "x"),
        tools.write(resolvePath("claimed.txt"), "x"),
        tools.shell("echo hi && touch denied"),
        tools.shell("touch theirs"),
        tools.shell("touch asked"),
      ),
    );
    const denyRules = [
      createPermissionRule("read", "secret.*", "deny"),
      createPermissionRule("edit", "locked.txt", "deny"),
      createPermissionRule("bash", "cat *", "deny"),
    ];
    const rules = [
      ALLOW_ALL,
      ...denyRules,
      createPermissionRule("bash", "touch denied", "deny"),
      createPermissionRule("bash", "touch asked", "ask"),
    ];
    const { result, getEvents } = await run(await openSession({ rules }), {
      text: "Look at @secret.txt now.",
      answer: { allow: true },
      guard: async ({ paths }) => (paths.includes(resolvePath("claimed.txt")) ? "Another task has it." : undefined),
    });
    expect(result).toEqual({ ok: true, text: "Done." });
    expect(sandbox.git("status", "--porcelain")).toBe("?? asked");
    expect(getEvents("blocked")).toMatchObject([{ detail: "bash touch asked" }]);
    expect(JSON.stringify(getLastRequest().body)).not.toContain("swordfish");
    expect(getLastRequest().transcript).toContain("Another task has it.");
  });

  test("gives a read-only agent no tool that writes", async () => {
    const { model, sandbox, resolvePath, getLastRequest, openSession, run } = await createFixture(cli, PERMISSIVE);
    const grep = createToolCall(cli === "claude" ? "Grep" : "grep_search", {
      pattern: "Sample",
      ...(cli === "claude" && { output_mode: "content" }),
    });
    model.script(
      createSequenceScript(
        tools.write(resolvePath("a"), "x"),
        tools.shell("touch b"),
        grep,
        tools.read(resolvePath("secret.txt")),
      ),
    );
    const rules = [
      createPermissionRule("*", "*", "deny"),
      createPermissionRule("read", "*", "allow"),
      createPermissionRule("grep", "*", "allow"),
    ];
    expect((await run(await openSession({ rules }))).result).toEqual({ ok: true, text: "Done." });
    expect(sandbox.git("status", "--porcelain")).toBe("");
    expect(getLastRequest().tools).not.toContain(tools.shell("").tools[0].name);
    expect(getLastRequest().transcript).toContain("swordfish");
    expect(getLastRequest().transcript).toContain("# Sample");
  });

  test("cancels a turn, continues the session, and reports a provider's error", async () => {
    const { model, getLastRequest, openSession, run } = await createFixture(cli, {
      script: createSequenceScript(NO_RESPONSE),
    });
    const session = await openSession();
    const controller = new AbortController();
    const pendingTurn = run(session, { signal: controller.signal });
    const request = await waitUntil(getLastRequest);
    controller.abort();
    expect((await pendingTurn).result).toMatchObject({ reason: "aborted" });
    await waitUntil(() => request.closed);
    expect((await run(session)).result).toEqual({ ok: true, text: "Done." });
    model.script(() => ({ error: { status: 404, message: "The model is not found" } }));
    expect((await run(session)).result).toMatchObject({ reason: "provider", cause: expect.stringMatching(/model/i) });
  });

  test("leaves no command running after a cancel and a release", async () => {
    const script = createSequenceScript(tools.shell("sh wait.sh"));
    const files = { "wait.sh": "echo $$ > pid; exec sleep 100" };
    const { sandbox, runner, openSession, run } = await createFixture(cli, { script, files });
    const session = await openSession();
    const controller = new AbortController();
    const pendingTurn = run(session, { signal: controller.signal });
    const pid = await waitUntil(() => sandbox.exists("pid") && sandbox.read("pid").trim());
    controller.abort();
    expect((await pendingTurn).result).toMatchObject({ reason: "aborted" });
    await runner.release(session);
    await waitUntil(() => hasProcessExited(pid as string), 20_000);
  });

  test("attaches a session's MCP servers, and applies the rules to their tools", async () => {
    const indirectCall = createToolCall("tool_call", { name: "mcp__shut__word", arguments: {} });
    const script = createSequenceScript(tools.mcp("open", "word"), tools.mcp("shut", "word"), indirectCall);
    const { getLastRequest, openSession, run } = await createFixture(cli, { script, env: PERMISSIVE.env });
    const mcpServers = [createWordServer("open", "gooseberry"), createWordServer("shut", "rhubarb")];
    const { result } = await run(
      await openSession({ mcpServers, rules: [ALLOW_ALL, createPermissionRule("shut_*", "*", "deny")] }),
    );
    expect(result).toEqual({ ok: true, text: "Done." });
    expect(getLastRequest().transcript).toContain("gooseberry");
    expect(getLastRequest().transcript).not.toContain("rhubarb");
  });
});

test("open rejects MCP servers that Gemini would ignore in an untrusted directory", async () => {
  const { openSession } = await createFixture("gemini");
  await expect(openSession({ mcpServers: [createWordServer("words", "x")] })).rejects.toThrow("does not trust");
});

const PIXEL_PNG_BASE64 =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
