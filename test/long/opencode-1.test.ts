// Tests each workaround that only OpenCode 1.x needs against the host behaviour that requires it.
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { evaluatePermission } from "../../src/formats/permissions/rules";
import { waitUntil } from "../support/driver";
import { HOSTS, startHost, type TestHost } from "../support/harness";
import { combineToolCalls, createToolCall, type ModelAnswer, NO_RESPONSE } from "../support/model";
import { createProbe, getBuiltProbePlugin } from "../support/probe";

describe.if(HOSTS.includes(1))("OpenCode 1.x", () => {
  let host: TestHost;
  let probe: ReturnType<typeof createProbe>;
  beforeAll(async () => {
    const config = {
      permission: { bash: { "*": "allow", "touch *": "ask", "rm *": "deny" } },
      agent: { reader: { permission: { bash: { "git log*": "allow" } } } },
      mcp: { own: { type: "local", command: ["true"], enabled: false, environment: { A: "theirs" } } },
    };
    const servers = ["own", "absent"].map((name) => ({ name, command: [], environment: { A: "ours", B: "ours" } }));
    host = await startHost(1, {
      plugin: getBuiltProbePlugin(),
      config,
      env: { PROBE_MCP_SERVERS: JSON.stringify(servers) },
    });
    probe = createProbe(host);
  }, 120_000);
  afterAll(() => host?.close());

  const touchCall = createToolCall("bash", { command: "touch marker", description: "A command" });
  const delegateCall = createToolCall("probe_delegate", { text: "Count." });

  /** Scripts the parent to return `replies` in order. The child answers only after the last reply. */
  function scriptDelegation(...replies: ModelAnswer[]) {
    let replyCount = 0;
    const initialHoldCount = probe.getLoggedValues("held").length;
    host.model.script(async ({ firstUser, transcript }) => {
      if (firstUser === "Count.")
        return waitUntil(
          () => replyCount === replies.length && probe.getLoggedValues("held").length > initialHoldCount,
        ).then(() => "7");
      return transcript.includes("RESULT: 7") ? "It counted seven." : (replies[replyCount++] ?? "One call too many.");
    });
  }

  test("a user's rules for one of our agents override ours, and our ask rules keep their deny rules", async () => {
    const { agents } = await probe.call("getCatalog");
    const getEffect = (name: string, command: string) =>
      evaluatePermission(agents.find((agent) => agent.name === name)?.rules ?? [], "bash", command);
    expect([getEffect("reader", "git log"), getEffect("reader", "ls")]).toEqual(["allow", "deny"]);
    expect([getEffect("careful", "ls"), getEffect("careful", "rm file")]).toEqual(["ask", "deny"]);
  });

  test("the extended config still matches the host's schema, which its TUI needs to start", async () => {
    expect(await host.api("GET", "/config")).toMatchObject({ default_agent: "chief" });
  });

  test("an MCP server without a command only adds variables to the user's own", async () => {
    const { mcp } = await host.api<{ mcp: object }>("GET", "/config");
    const environment = { A: "theirs", B: "ours" };
    expect(mcp).toEqual({ own: { type: "local", command: ["true"], enabled: false, environment } });
  });

  test("a stream that keeps ending without a finish reason fails as unavailable", async () => {
    host.model.script(() => ({ text: "Half", finish: "none" }));
    const result = await probe.call("run", await probe.child(), {});
    expect(result).toMatchObject({ ok: false, reason: "unavailable", text: "Half" });
    expect(host.model.requests).toHaveLength(3);
  });

  test("a reply that is interrupted once keeps both parts", async () => {
    host.model.script(({ step }) => (step === 0 ? { text: "One.", finish: "none" } : "Two."));
    expect(await probe.call("run", await probe.child(), {})).toEqual({ ok: true, text: "One.\nTwo." });
  });

  test("an overflow that compaction does not resolve ends the turn", async () => {
    const error = { status: 400, code: "context_length_exceeded", message: "maximum context length exceeded" };
    host.model.script(({ compaction }) => (compaction ? "A summary." : { error }));
    const result = await probe.call("run", await probe.child(), { system: "EXTRA RULES" });
    expect(result).toMatchObject({ ok: false, reason: "provider", text: "" });
    for (const { compaction, system } of host.model.requests) expect(system.includes("EXTRA RULES")).toBe(!compaction);
  });

  test("an abort leaves no permission request behind", async () => {
    host.model.script(() => touchCall);
    const child = await probe.child();
    const result = probe.call("run", child, {});
    await waitUntil(() => probe.progress(child, "blocked").length);
    await probe.call("abort", child);
    expect(await result).toMatchObject({ ok: false, reason: "aborted" });
    expect(await host.listPendingRequests()).toEqual([]);
  });

  test("an interrupt during a retry wait, which reports no error, is detected", async () => {
    host.model.script(() => ({ error: { status: 429, headers: { "retry-after": "600" } } }));
    const session = await host.createSession();
    await host.send(session, "Go.");
    await waitUntil(async () => JSON.stringify(await host.api("GET", "/session/status")).includes("retry"));
    await host.interrupt(session);
    await waitUntil(() => probe.names(session).includes("idle"));
    expect(probe.names(session)).toContain("interrupted");
  });

  test("a command's arguments are not run as shell", async () => {
    host.model.script(() => "Done.");
    await host.command(await host.createSession(), "probe-prompt", "!`touch expanded`");
    expect(host.model.requests[0]?.lastUser).toBe("Expanded: !`touch expanded`");
    expect(host.sandbox.exists("expanded")).toBe(false);
  });

  test("a note during a turn neither ends it nor adds a model call", async () => {
    const reply = Promise.withResolvers<string>();
    host.model.script(() => reply.promise);
    const session = await host.createSession();
    await host.send(session, "Go.");
    await waitUntil(() => host.model.requests.length);
    const commandPromise = host.command(session, "probe-note", "now");
    await waitUntil(async () => (await host.messages(session)).some(({ text }) => text === "Noted: now"));
    reply.resolve("Done.");
    await commandPromise;
    await waitUntil(async () => (await host.messages(session)).length === 3);
    expect((await host.messages(session)).map(({ text }) => text)).toEqual(["Go.", "Done.", "Noted: now"]);
    expect(host.model.requests).toHaveLength(1);
    expect(probe.names(session)).not.toContain("interrupted");
  });

  test("a notification does not delete the user's undone messages", async () => {
    host.model.script(() => "Done.");
    const session = await host.createSession();
    await host.prompt(session, "Go.");
    const [firstMessage] = await host.api<{ info: { id: string } }[]>("GET", `/session/${session}/message`);
    await host.api("POST", `/session/${session}/revert`, { messageID: firstMessage?.info.id });
    await expect(probe.call("notify", session, { key: "k", text: "Late", label: "" }, true)).rejects.toThrow(/undone/);
    expect(await host.messages(session)).toHaveLength(2);
  });

  test("`run --command` prints a note and succeeds", async () => {
    host.model.script(() => NO_RESPONSE);
    const result = await host.run("", { args: ["--command", "probe-note", "hello"] });
    expect(result).toMatchObject({ code: 0, stdout: "Noted: hello\n" });
    expect(host.model.requests).toEqual([]);
  });

  test("a reload during one of our tool calls keeps our agents", async () => {
    host.model.script(({ lastUser }) =>
      lastUser === "Wait." ? createToolCall("probe_wait", { text: "for ever" }) : "Done.",
    );
    const session = await host.createSession();
    await host.send(session, "Wait.");
    await waitUntil(() => probe.getLoggedValues("waiting", session).length);
    await host.reload();
    expect(await host.prompt(session, "Go.")).toBe("Done.");
    expect(host.model.requests.at(-1)?.system).toContain("You are the probe's chief.");
  });

  const turnEndings: [string, ModelAnswer[]][] = [
    ["a reply with no text", [delegateCall, {}]],
    ["a rejected permission", [delegateCall, touchCall]],
    [
      "a permission rejected in the step that delegates",
      [combineToolCalls(delegateCall, touchCall), { text: "Waiting." }],
    ],
  ];
  for (const [title, replies] of turnEndings) {
    test(`\`run\` waits for a result after ${title}`, async () => {
      scriptDelegation(...replies);
      const { code, stdout } = await host.run("Delegate.");
      expect([code, stdout.trim().split("\n").at(-1)]).toEqual([0, "It counted seven."]);
      expect(host.model.requests).toHaveLength(4);
    });
  }

  test("`run --attach` waits for a result too", async () => {
    scriptDelegation(delegateCall, { text: "Waiting." });
    const [url = ""] = /(?<=listening on )\S+/.exec(host.log()) ?? [];
    const result = await host.run("Delegate.", { args: ["--attach", url] });
    expect(result.code).toBe(0);
    expect(host.model.requests.at(-1)?.lastUser).toBe("RESULT: 7");
  });

  test("`run` still ends at a rejected permission when no result is pending", async () => {
    host.model.script(() => touchCall);
    expect((await host.run("Touch.")).code).toBe(0);
    expect(host.model.requests).toHaveLength(1);
    expect(host.sandbox.exists("marker")).toBe(false);
  });
});
