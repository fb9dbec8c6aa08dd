// Tests the contract in src/hosts/host.ts and src/hosts/plugin.ts against every supported OpenCode version.
import { beforeEach, describe, expect, test } from "bun:test";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { resolveAppDirectories } from "../../../src/config/directories";
import { evaluatePermission, type PermissionRule } from "../../../src/formats/permissions/rules";
import type { SessionSpec, ToolUse } from "../../../src/hosts/host";
import { CONFIRM_ACTION } from "../../../src/hosts/plugin";
import { waitUntil } from "../../support/driver";
import type { TestHost } from "../../support/harness";
import { defineHostContractTests } from "../../support/host-contract";
import { createToolCall, type ModelAnswer, NO_RESPONSE } from "../../support/model";
import { createProbe, getBuiltProbePlugin } from "../../support/probe";
import type { ProbeTurn } from "../../support/probe-plugin";
import { describeEachHost } from "../../support/suite";

const PIXEL =
  "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const SUMMARY = "## Objective\n- Carry on.";
const QUESTION = createToolCall("question", {
  questions: [{ header: "Colour", question: "Which colour?", options: [{ label: "Red", description: "Warm" }] }],
});

const createRule = (action: string, effect: PermissionRule["effect"], resource = "*"): PermissionRule => ({
  action,
  resource,
  effect,
});
const createNotification = (text: string) => ({ key: crypto.randomUUID(), text, label: "A notice" });

function createHelpers(host: TestHost) {
  const probe = createProbe(host);
  const isVersion1 = host.version === 1;
  const pathKey = isVersion1 ? "filePath" : "path";
  const toolNames = { createShellCall: isVersion1 ? "bash" : "shell", task: isVersion1 ? "task" : "subagent" };
  /** Scripts the model to return `answers` in order, and then to repeat the last answer. */
  function scriptAnswers(...answers: (ModelAnswer | string)[]) {
    let answerIndex = 0;
    host.model.script(({ compaction }) => (compaction ? SUMMARY : (answers[answerIndex++] ?? answers.at(-1) ?? "")));
  }
  return {
    probe,
    toolNames,
    scriptAnswers,
    createReadCall: (file: string) => createToolCall("read", { [pathKey]: file }),
    createWriteCall: (file: string) => createToolCall("write", { [pathKey]: file, content: "written" }),
    createShellCall: (command: string) =>
      createToolCall(toolNames.createShellCall, { command, description: "A command" }),
    getRequest: (index = -1) =>
      host.model.requests.at(index) ?? expect.unreachable("The model received no such request."),
    async startTurn(turn: ProbeTurn = {}, spec: Partial<SessionSpec> = {}) {
      const child = await probe.child(spec);
      return { child, result: probe.call("run", child, turn) };
    },
    waitUntilBlocked: (child: string) => waitUntil(() => probe.progress(child, "blocked")[0]),
    waitForPendingRequest: (session: string) =>
      waitUntil(async () =>
        (await host.listPendingRequests()).find((pendingRequest) => pendingRequest.session === session),
      ),
    async waitUntilIdle(session: string, idleCount = 1) {
      await waitUntil(
        async () => probe.getLoggedValues("idle", session).length >= idleCount && !(await host.isBusy(session)),
      );
    },
  };
}

describeEachHost(
  "the host contract",
  () => ({
    plugin: getBuiltProbePlugin(),
    files: { "notes.txt": "the secret is 42\n" },
    config: {
      permission: { edit: "allow", task: "allow", bash: { "*": "allow", "rm *": "deny" } },
      agent: { pinned: { description: "The user's own words.", temperature: 0.75 } },
    },
  }),
  (host) => {
    const {
      probe,
      toolNames,
      scriptAnswers,
      createReadCall,
      createWriteCall,
      createShellCall,
      getRequest,
      startTurn,
      waitUntilBlocked,
      waitForPendingRequest,
      waitUntilIdle,
    } = createHelpers(host);
    beforeEach(() => probe.call("set", {}));

    describe("the contract shared with the fake host", () =>
      defineHostContractTests({
        call: probe.call,
        child: probe.child,
        createSession: () => host.createSession(),
        script: (getAnswer) => host.model.script(({ lastUser }) => getAnswer(lastUser)),
        getRequestCount: () => host.model.requests.length,
      }));

    describe("a turn", () => {
      test("runs in a child session, and returns the last answer without reasoning", async () => {
        scriptAnswers({ text: "Looking.", ...createReadCall("notes.txt") }, { reasoning: "Hmm.", text: "It is 42." });
        const parent = await host.createSession();
        const { child, result } = await startTurn({ text: "Find it." }, { parent });
        expect(await result).toEqual({ ok: true, text: "It is 42." });
        expect(getRequest().system).toContain("You are the probe's worker.");
        expect(getRequest().firstUser).toContain("Find it.");
        expect(await host.children(parent)).toMatchObject([{ id: child, title: "Child" }]);
        for (const name of ["prompted", "busy", "stepping", "idle"]) expect(probe.names(child)).not.toContain(name);
      });

      test("reports tools, and each call's usage once, before it settles", async () => {
        const usage = { input: 1000, output: 100, cached: 400, reasoning: 30 };
        scriptAnswers({ ...createReadCall("notes.txt"), usage }, "Done.");
        const { child, result } = await startTurn();
        await result;
        const usages = probe.progress(child, "usage").map((event) => event.usage);
        expect(usages.map(({ input, output, unpriced }) => [input, output, unpriced])).toEqual([
          [1000, 100, undefined],
          [100, 10, undefined],
        ]);
        expect(usages[1]?.cost).toBeCloseTo(0.00012, 8);
        const toolUses = probe.progress(child, "tool-started").map(({ use }) => use);
        expect(toolUses).toMatchObject([{ access: "read", paths: [join(host.sandbox.project, "notes.txt")] }]);
        expect(probe.progress(child, "tool-ended").map((event) => event.call)).toEqual(toolUses.map((use) => use.call));
        expect(probe.names(child).at(-1)).toBe("settled");
      });

      test("marks usage as unpriced when the model's price is unknown", async () => {
        scriptAnswers("Done.");
        const { child, result } = await startTurn({ model: { provider: "mock", id: "unpriced" } });
        await result;
        expect(probe.progress(child, "usage")).toMatchObject([{ usage: { input: 100, cost: 0, unpriced: true } }]);
      });

      test("sends its model, variant, system text and sampling, for that turn only", async () => {
        scriptAnswers("Done.");
        const model = { provider: "mock", id: "m2", variant: "high" };
        const turn = { model, system: "EXTRA RULES", temperature: 0.5, maxTokens: 321 };
        const { child, result } = await startTurn(turn, { agent: "reader" });
        await result;
        expect(getRequest().body).toMatchObject({ model: "m2", reasoning_effort: "high", temperature: 0.5 });
        expect(getRequest().body.max_tokens ?? getRequest().body.max_completion_tokens).toBe(321);
        expect(getRequest().system).toMatch(/probe's reader.*EXTRA RULES/s);
        await probe.call("run", child, {});
        expect(getRequest().body).toMatchObject({ model: "m1", temperature: 0.25 });
        expect(getRequest().system).not.toContain("EXTRA RULES");
      });

      test("attaches files and images", async () => {
        scriptAnswers("Seen.");
        const url = pathToFileURL(join(host.sandbox.project, "notes.txt")).href;
        const files = [
          { name: "notes.txt", url },
          { name: "dot.png", url: PIXEL, mime: "image/png" },
        ];
        expect(await (await startTurn({ files })).result).toEqual({ ok: true, text: "Seen." });
        expect(getRequest().transcript).toContain("the secret is 42");
        expect(JSON.stringify(getRequest().body.messages)).toContain("data:image/png;base64,");
      });

      test("continues a released session, under new rules", async () => {
        scriptAnswers("First.", "Second.");
        const { child, result } = await startTurn({ text: "Remember this." }, { rules: [createRule("bash", "deny")] });
        await result;
        expect(getRequest().tools).not.toContain(toolNames.createShellCall);
        await probe.call("release", child);
        expect(await probe.child({ existingSessionId: child, rules: [createRule("edit", "deny")] })).toBe(child);
        expect(await probe.call("run", child, {})).toEqual({ ok: true, text: "Second." });
        expect(getRequest().transcript).toContain("Remember this.");
        expect(getRequest().tools).toContain(toolNames.createShellCall);
        expect(getRequest().tools).not.toContain("write");
      });

      test("continues after a compaction, and does not return the summary as the answer", async () => {
        const overflow = { status: 400, code: "context_length_exceeded", message: "maximum context length exceeded" };
        scriptAnswers(createReadCall("notes.txt"), { error: overflow }, "After all.");
        const { child, result } = await startTurn();
        expect(await result).toEqual({ ok: true, text: "After all." });
        expect(host.model.requests.some(({ compaction }) => compaction)).toBe(true);
        expect(probe.progress(child, "usage").reduce((sum, { usage }) => sum + usage.input, 0)).toBe(300);
      });

      test("keeps an answer that fills the context", async () => {
        scriptAnswers({ text: "The answer.", usage: { input: 199_000, output: 10 } }, "Something else.");
        expect(await (await startTurn()).result).toEqual({ ok: true, text: "The answer." });
      });
    });

    describe("a failure", () => {
      const cases: [string, string, ModelAnswer, string?][] = [
        ["a bad key", "provider", { error: { status: 401, message: "Bad key" } }, "Bad key"],
        ["a bad request", "provider", { error: { status: 400, message: "Bad field" } }, "Bad field"],
        ["no text", "empty", {}],
        ["only whitespace", "empty", { text: " \n" }],
        ["only reasoning", "empty", { reasoning: "Hmm." }],
        ["the output limit", "cut-off", { text: "Half", finish: "length" }],
        ["a content filter", "filtered", { text: "Half", finish: "content_filter" }],
      ];
      for (const [title, reason, reply, cause = ""] of cases) {
        test(`${title} fails as "${reason}", without the previous turn's text`, async () => {
          scriptAnswers("Earlier.", reply);
          const { child, result } = await startTurn();
          await result;
          const failure = await probe.call("run", child, {});
          expect(failure).toMatchObject({ ok: false, reason, cause: expect.stringContaining(cause) });
          expect(failure.text).toContain(reply.text?.trim() ?? "");
          expect(failure.text).not.toContain("Earlier.");
        });
      }

      test('an outage is retried and then fails as "unavailable", with the partial text', async () => {
        const headers = { "retry-after-ms": "10" };
        const createOutage = (extraHeaders = {}) => ({
          error: { status: 503, message: "Overloaded", headers: { ...headers, ...extraHeaders } },
        });
        // OpenCode 2.x has its own retry backoff, and stops retrying only on `x-should-retry: false`.
        scriptAnswers(
          { text: "So far.", ...createReadCall("notes.txt") },
          createOutage(),
          createOutage({ "x-should-retry": "false" }),
        );
        const { child, result } = await startTurn();
        const cause = expect.stringMatching(/overloaded/i);
        expect(await result).toEqual({ ok: false, reason: "unavailable", cause, text: "So far." });
        expect(probe.progress(child, "retrying")[0]).toMatchObject({ cause, at: expect.any(Number) });
      });

      test('an unknown model fails as "provider", and no other model is called', async () => {
        scriptAnswers("Wrong model.");
        const { result } = await startTurn({ model: { provider: "mock", id: "absent" } });
        expect(await result).toMatchObject({ reason: "provider", cause: expect.stringContaining("absent") });
        expect(host.model.requests).toEqual([]);
      });

      test('an attachment that the host rejects fails as "host"', async () => {
        scriptAnswers("Unreachable.");
        const { result } = await startTurn({ files: [{ name: "odd", url: "not a URL" }] });
        expect(await result).toMatchObject({ ok: false, reason: "host" });
      });
    });

    describe("aborting", () => {
      test("as the turn starts leaves nothing running", async () => {
        scriptAnswers(NO_RESPONSE);
        const { child, result } = await startTurn({ abort: "at once" });
        expect(await result).toMatchObject({ ok: false, reason: "aborted" });
        await waitUntil(async () => !(await host.isBusy(child)) && host.model.requests.every(({ closed }) => closed));
      });

      test("mid-stream closes the connection, keeps the text, and leaves the session usable", async () => {
        scriptAnswers({ text: "Half a thought", hang: true }, "Whole.");
        const events = await host.watch();
        const { child, result } = await startTurn();
        await events.waitForText("Half a thought");
        await probe.call("abort", child);
        expect(await result).toMatchObject({ ok: false, reason: "aborted", text: "Half a thought" });
        await waitUntil(() => getRequest(0).closed);
        expect(await probe.call("run", child, {})).toEqual({ ok: true, text: "Whole." });
        expect(probe.names(child)).not.toContain("interrupted");
      });

      test("during a long retry delay settles immediately", async () => {
        scriptAnswers({ error: { status: 429, message: "Slow down", headers: { "retry-after": "600" } } });
        const { child, result } = await startTurn();
        const retry = await waitUntil(() => probe.progress(child, "retrying")[0]);
        expect(retry.at - Date.now()).toBeGreaterThan(300_000);
        await probe.call("abort", child);
        expect(await result).toMatchObject({ ok: false, reason: "aborted" });
      });

      test("from another client of the host also settles as aborted", async () => {
        scriptAnswers(NO_RESPONSE);
        const { child, result } = await startTurn();
        await waitUntil(() => host.model.requests.length);
        await host.interrupt(child);
        expect(await result).toMatchObject({ ok: false, reason: "aborted" });
      });
    });

    describe("the guard and the rules", () => {
      test("a guard denial blocks the tool and is sent to the model", async () => {
        scriptAnswers(createWriteCall("guarded.txt"), "Understood.");
        const { child, result } = await startTurn({ denials: { edit: "Another task holds this file." } });
        expect(await result).toEqual({ ok: true, text: "Understood." });
        expect(host.sandbox.exists("guarded.txt")).toBe(false);
        expect(getRequest().newResults[0]?.text).toContain("Another task holds this file.");
        expect(probe.getLoggedValues("guard", child)).toMatchObject([
          { paths: [join(host.sandbox.project, "guarded.txt")] },
        ]);
      });

      test("a session's deny rule is enforced, and is read back under its 1.x name", async () => {
        scriptAnswers(createShellCall("touch denied.txt"), "Understood.");
        const rules = [createRule("bash", "deny", "touch *")];
        const { child, result } = await startTurn({}, { rules });
        await result;
        expect(host.sandbox.exists("denied.txt")).toBe(false);
        expect((await probe.call("inspect", child)).rules).toEqual(rules);
      });

      test("a global allow neither overrides an agent's deny nor re-enables the host's task tool", async () => {
        scriptAnswers(createWriteCall("reader.txt"), "Understood.");
        await (await startTurn({}, { agent: "reader" })).result;
        expect(host.sandbox.exists("reader.txt")).toBe(false);
        for (const tool of ["write", "edit", toolNames.createShellCall, toolNames.task])
          expect(getRequest().tools).not.toContain(tool);
        await host.prompt(await host.createSession(), "Hello.");
        expect(getRequest().tools).toContain("write");
        expect(getRequest().tools).not.toContain(toolNames.task);
      });

      test("an agent's deny rules apply when the host's own tool starts it", async () => {
        const task = { agent: "reader", subagent_type: "reader", description: "Write", prompt: "Write it." };
        scriptAnswers(createToolCall(toolNames.task, task), createWriteCall("native.txt"), "Could not.", "Done.");
        await host.prompt(await host.createSession(), "Delegate.", { agent: "build" });
        expect(getRequest(1).system).toContain("probe's reader");
        expect(host.sandbox.exists("native.txt")).toBe(false);
      });

      test("the catalog has the models, and each agent with the user's config applied", async () => {
        const { agents, models, defaultModel } = await probe.call("getCatalog");
        const getAgent = (name: string) =>
          agents.find((candidate) => candidate.name === name) ?? expect.unreachable(name);
        expect(defaultModel).toMatchObject({ provider: "mock", id: "m1" });
        expect(models.map(({ id }) => id).sort()).toEqual(["m1", "m2", "unpriced"]);
        expect(models.find(({ id }) => id === "m2")?.variants).toContain("high");
        expect(getAgent("build")).toMatchObject({ native: true, mode: "primary" });
        expect(getAgent("pinned")).toMatchObject({ native: false, description: "The user's own words." });
        expect(agents.filter(({ native }) => !native)).toHaveLength(6);
        expect(evaluatePermission(getAgent("reader").rules, "bash", "ls")).toBe("deny");
        expect(evaluatePermission(getAgent("careful").rules, "bash", "ls")).toBe("ask");
        expect(evaluatePermission(getAgent("careful").rules, "bash", "rm file")).toBe("deny");
        expect(getAgent("chief").rules).toContainEqual(createRule("task *", "deny"));
      });

      test("an agent's model applies only if the host has it, and the user's temperature wins", async () => {
        const createTaskCall = (agent: string) =>
          createToolCall(toolNames.task, { agent, subagent_type: agent, description: "Go", prompt: "Go." });
        scriptAnswers(createTaskCall("pinned"), "One.", createTaskCall("stray"), "Two.", "Done.");
        await host.prompt(await host.createSession(), "Delegate.", { agent: "build" });
        expect(getRequest(1).body).toMatchObject({ model: "m2", temperature: 0.75 });
        expect(getRequest(3)).toMatchObject({ model: "m1", system: expect.stringContaining("probe's stray") });
      });
    });

    describe("a child that waits for the user", () => {
      const promptingSpec = { rules: [createRule("bash", "ask"), createRule("question", "allow")] };

      test("continues when allowed", async () => {
        scriptAnswers(createShellCall("touch allowed.txt"), "Done.");
        const { child, result } = await startTurn({}, promptingSpec);
        const { request: id, kind, detail } = await waitUntilBlocked(child);
        expect([kind, detail]).toEqual(["permission", expect.stringContaining("touch allowed.txt")]);
        await probe.call("reply", child, id, { allow: true });
        expect(await result).toEqual({ ok: true, text: "Done." });
        expect(host.sandbox.exists("allowed.txt")).toBe(true);
        expect(probe.progress(child, "unblocked")).toEqual([{ type: "unblocked", request: id }]);
      });

      test("continues when denied with a reason", async () => {
        scriptAnswers(createShellCall("touch refused.txt"), "Without it.");
        const { child, result } = await startTurn({}, promptingSpec);
        await probe.call("reply", child, (await waitUntilBlocked(child)).request, {
          allow: false,
          text: "Nobody is here.",
        });
        expect(await result).toEqual({ ok: true, text: "Without it." });
        expect(getRequest().transcript).toContain("Nobody is here.");
        expect(host.sandbox.exists("refused.txt")).toBe(false);
      });

      test('fails as "rejected" when denied in the host without a reason', async () => {
        scriptAnswers("Earlier.", createShellCall("touch rejected.txt"));
        const { child, result } = await startTurn({}, promptingSpec);
        await result;
        const secondResult = probe.call("run", child, {});
        await host.answer(await waitForPendingRequest(child), { allow: false });
        expect(await secondResult).toMatchObject({ ok: false, reason: "rejected", text: "" });
      });

      for (const allow of [true, false]) {
        test(`receives the ${allow ? "answer to" : "reason for declining"} its question`, async () => {
          scriptAnswers(QUESTION, "Thanks.");
          const { child, result } = await startTurn({}, promptingSpec);
          const { request: id, kind, detail } = await waitUntilBlocked(child);
          expect([kind, detail]).toEqual(["question", expect.stringContaining("Which colour?")]);
          await probe.call("reply", child, id, { allow, text: "Teal, if any." });
          expect(await result).toEqual({ ok: true, text: "Thanks." });
          expect(getRequest().transcript).toContain("Teal, if any.");
          expect((await host.listPendingRequests()).filter(({ session }) => session === child)).toEqual([]);
        });
      }

      test("has its question answered or dismissed in the host", async () => {
        scriptAnswers(QUESTION, "Thanks.", QUESTION);
        const { child, result } = await startTurn({}, promptingSpec);
        await host.answer(await waitForPendingRequest(child), { allow: true, text: "Red" });
        expect(await result).toEqual({ ok: true, text: "Thanks." });
        expect(getRequest().newResults[0]?.text).toContain("Red");
        const secondResult = probe.call("run", child, {});
        await host.answer(await waitForPendingRequest(child), { allow: false });
        expect(await secondResult).toMatchObject({ ok: false, reason: "rejected" });
      });
    });

    describe("the user's session", () => {
      test("starts with our default agent, and only that agent gets the agent list and mentions", async () => {
        scriptAnswers("Hello.");
        const session = await host.createSession();
        await host.prompt(session, "Ask @reader.", { mentions: ["reader"] });
        await host.prompt(session, "And again.");
        expect(getRequest(0).system).toMatch(/probe's chief.*ROSTER: worker, reader/s);
        expect(getRequest(0).transcript).toContain("MENTIONED: reader");
        expect(getRequest(1).system).toBe(getRequest(0).system);
        expect(getRequest(1).body.tools).toEqual(getRequest(0).body.tools);
        expect(getRequest(1).messages.slice(0, getRequest(0).messages.length)).toEqual(getRequest(0).messages);
        await host.prompt(await host.createSession(), "Ask @reader.", { agent: "build", mentions: ["reader"] });
        expect(getRequest().system + getRequest().transcript).not.toMatch(/ROSTER|MENTIONED/);
      });

      test("calls our tools, whose schemas reach the model intact", async () => {
        scriptAnswers(
          createToolCall("probe_echo", { text: "hello" }),
          createToolCall("probe_fail", { text: "It broke." }),
          "Done.",
        );
        const session = await host.createSession();
        expect(await host.prompt(session, "Go.")).toBe("Done.");
        const [echo, failure] = getRequest().toolResults.map(({ text }) => text);
        expect([echo, failure]).toEqual([`hello from chief in ${session}`, expect.stringContaining("It broke.")]);
        expect(getRequest().body.tools?.find((tool) => tool.function.name === "probe_echo")?.function).toMatchObject({
          parameters: { required: ["text"], properties: { text: { minLength: 1, description: "Any text." } } },
        });
      });

      test("is prompted according to its rules, and always for a confirmation", async () => {
        const createAskCall = (action: string, text: string) => createToolCall("probe_ask", { action, text });
        scriptAnswers(
          createAskCall("bash", "ls"),
          createAskCall("bash", "rm file"),
          createAskCall(CONFIRM_ACTION, "go"),
          "Done.",
        );
        const session = await host.createSession({
          rules: [createRule(`${CONFIRM_ACTION} *`, "allow")].slice(host.version % 2),
        });
        await host.send(session, "Go.");
        const pendingRequest = await waitForPendingRequest(session);
        expect(pendingRequest).toMatchObject({ action: `${CONFIRM_ACTION} May I go?`, resources: ["go"] });
        await host.answer(pendingRequest, { allow: true });
        await waitUntilIdle(session);
        const results = getRequest().toolResults.map(({ text }) => text);
        expect(results).toEqual(["allowed: true", "allowed: false", "allowed: true"]);
      });

      test("has no pending prompt after an interrupt, and a headless run confirms nothing", async () => {
        const confirm = createToolCall("probe_ask", { action: CONFIRM_ACTION, text: "go" });
        scriptAnswers(confirm, confirm, "Done.");
        const session = await host.createSession();
        await host.send(session, "Go.");
        await waitForPendingRequest(session);
        await host.interrupt(session);
        await waitUntil(async () =>
          (await host.listPendingRequests()).every((pendingRequest) => pendingRequest.session !== session),
        );
        await host.run("Go.", { args: ["--auto"] });
        expect(getRequest().newResults[0]?.text).toBe("allowed: false");
      });

      test("runs our commands, and a note costs no model call and no tokens", async () => {
        scriptAnswers("Done.");
        const session = await host.createSession();
        await host.command(session, "probe-note", "a  b");
        await waitUntil(async () => (await host.messages(session)).some(({ text }) => text.includes("Noted: a  b")));
        expect(host.model.requests).toEqual([]);
        await host.command(session, "probe-prompt", "it's $1");
        expect(getRequest().messages).toEqual([{ role: "user", text: "Expanded: it's $1", calls: [] }]);
      });

      test("does not send our warnings to the model", async () => {
        scriptAnswers("Done.");
        const session = await host.createSession();
        await probe.call("warn", "WARNING");
        await host.prompt(session, "Go.");
        expect(host.model.requests.map(({ transcript }) => transcript)).toEqual(["Go."]);
      });

      test("can be inspected, and returns its pasted attachments", async () => {
        scriptAnswers("Seen.");
        const rules = [createRule("bash", "deny", "git *")];
        const session = await host.createSession({ rules });
        const selection = { agent: "plan", model: "mock/m2", variant: "high" };
        await host.prompt(session, "Look.", {
          ...selection,
          files: [{ name: "dot.png", mime: "image/png", url: PIXEL }],
        });
        await host.prompt(session, "Again.", selection);
        const model = { provider: "mock", id: "m2", variant: "high" };
        const expectedInfo = { agent: "plan", model, rules, attended: true, background: true };
        expect(await probe.call("inspect", session)).toEqual(expectedInfo);
        expect(await probe.call("getPastedAttachments", session)).toMatchObject([
          { name: "dot.png", mime: "image/png", url: PIXEL },
        ]);
        expect((await probe.call("inspect", await probe.child({ parent: session }))).parent).toBe(session);
      });
    });

    describe("the session listener and notifications", () => {
      test("a turn calls the listener in order, and notifications add no model call", async () => {
        scriptAnswers(createReadCall("notes.txt"), "Done.");
        const [onPrompt, onStep] = [createNotification("WITH THE PROMPT"), createNotification("WITH THE STEP")];
        await probe.call("set", { onPrompt, onStep });
        const session = await host.createSession();
        await host.prompt(session, "Go.");
        await waitUntilIdle(session);
        expect([...new Set(probe.names(session))]).toEqual(["prompted", "busy", "stepping", "idle"]);
        expect(probe.getLoggedValues("prompted", session)).toHaveLength(1);
        expect(host.model.requests).toHaveLength(2);
        expect(getRequest(0).transcript).toContain(onPrompt.text);
        expect(getRequest(1).transcript).toContain(onStep.text);
        for (const { key } of [onPrompt, onStep]) expect(await probe.call("hasNotification", session, key)).toBe(true);
      });

      test("a silent notification starts no turn; a waking one keeps the agent, model and variant", async () => {
        scriptAnswers("Done.");
        const session = await host.createSession();
        await host.prompt(session, "Go.", { agent: "plan", model: "mock/m2", variant: "high" });
        await waitUntilIdle(session);
        const [silentNotification, wakingNotification] = [createNotification("QUIET"), createNotification("LOUD")];
        expect(await probe.call("hasNotification", session, silentNotification.key)).toBe(false);
        await probe.call("notify", session, silentNotification, false);
        expect(await probe.call("hasNotification", session, silentNotification.key)).toBe(true);
        await probe.call("notify", session, wakingNotification, true);
        await waitUntil(() => host.model.requests.length === 2);
        await waitUntilIdle(session, 2);
        expect(host.model.requests).toHaveLength(2);
        expect(getRequest().transcript).toMatch(/QUIET.*LOUD/s);
        const messages = await host.messages(session);
        expect(messages.at(-1)).toMatchObject({ role: "assistant", agent: "plan", model: "mock/m2", variant: "high" });
        expect(messages.find(({ text }) => text.includes("LOUD"))?.synthetic).toBe(true);
        expect(probe.getLoggedValues("prompted", session)).toHaveLength(1);
        await expect(probe.call("notify", "ses_missing", createNotification("LOST"), true)).rejects.toThrow();
      });

      test("the user's interrupt reaches a tool, then the listener, before idle", async () => {
        scriptAnswers(createToolCall("probe_wait", { text: "for ever" }));
        const session = await host.createSession();
        await host.send(session, "Go.");
        await waitUntil(() => probe.getLoggedValues("waiting", session).length);
        await host.interrupt(session);
        await waitUntilIdle(session);
        await waitUntil(() => probe.getLoggedValues("aborted", session).length);
        expect(probe.names(session).find((name) => name === "interrupted" || name === "idle")).toBe("interrupted");
      });

      test("neither an error nor a rejected permission is an interrupt", async () => {
        scriptAnswers({ error: { status: 400 } }, createShellCall("ls"));
        const session = await host.createSession({ rules: [createRule("bash", "ask")] });
        await host.send(session, "Fail.");
        await waitUntilIdle(session);
        const idleCount = probe.getLoggedValues("idle", session).length;
        await host.send(session, "Ask.");
        await host.answer(await waitForPendingRequest(session), { allow: false });
        await waitUntilIdle(session, idleCount + 1);
        expect(probe.names(session)).not.toContain("interrupted");
      });

      test("deleting a parent is reported, and its child's turn can be ended", async () => {
        scriptAnswers(NO_RESPONSE);
        const parent = await host.createSession();
        const { child, result } = await startTurn({}, { parent });
        await waitUntil(() => host.model.requests.length);
        await host.delete(parent);
        await waitUntil(
          () => probe.getLoggedValues("deleted", parent).length && probe.getLoggedValues("deleted", child).length,
        );
        await probe.call("abort", child);
        expect(await result).toMatchObject({ ok: false, reason: "aborted" });
        await waitUntil(() => getRequest().closed);
      });

      test("the compaction context and stored notifications persist after a compaction", async () => {
        scriptAnswers("Done.");
        const onPrompt = createNotification("EARLY NOTICE");
        await probe.call("set", { onPrompt });
        const session = await host.createSession();
        await host.prompt(session, "Go.");
        await probe.call("set", { compactionContext: "TASKS: bg_1" });
        await host.compact(session);
        await host.prompt(session, "Next.");
        expect(host.model.requests.map(({ compaction }) => compaction)).toEqual([false, true, false]);
        expect(getRequest().system + getRequest().transcript).toContain("TASKS: bg_1");
        expect(await probe.call("hasNotification", session, onPrompt.key)).toBe(true);
      });

      test("the compaction context is in the next request when the host compacts mid-turn", async () => {
        scriptAnswers({ ...createReadCall("notes.txt"), usage: { input: 199_000, output: 10 } }, "Done.");
        await probe.call("set", { compactionContext: "TASKS: bg_2" });
        const session = await host.createSession();
        await host.prompt(session, "Go.");
        expect(host.model.requests.map(({ compaction }) => compaction)).toEqual([false, true, false]);
        expect(getRequest().system + getRequest().transcript).toContain("TASKS: bg_2");
        expect(probe.getLoggedValues("prompted", session)).toHaveLength(1);
      });

      test("a headless run is unattended, waits until the result is used, and exits", async () => {
        host.model.script(async ({ firstUser, transcript, step }) => {
          if (firstUser.includes("Count."))
            return waitUntil(() => probe.getLoggedValues("held").length).then(() => "Seven.");
          if (transcript.includes("RESULT: Seven.")) return "It counted seven.";
          return step === 0 ? createToolCall("probe_delegate", { text: "Count." }) : "Waiting.";
        });
        expect(await host.run("Delegate.")).toMatchObject({
          code: 0,
          stdout: expect.stringContaining("counted seven"),
        });
        expect(probe.getLoggedValues("inspected", getRequest(0).session)).toMatchObject([
          { attended: false, background: true },
        ]);
      });
    });
  },
);

describeEachHost("the host contract in a worktree", { plugin: false, serve: false }, (host) => {
  const { probe, scriptAnswers, createWriteCall, createShellCall, getRequest, startTurn, waitUntilBlocked } =
    createHelpers(host);

  test("a child runs in the worktree under the same plugin instance, with uncommitted config", async () => {
    const { home, project, env } = host.sandbox;
    const globalConfigPath = join(home, ".config/opencode/opencode.json");
    const config = JSON.parse(host.sandbox.read(globalConfigPath));
    const projectConfig = {
      ...config,
      plugin: [getBuiltProbePlugin()],
      permission: { bash: { "*": "ask", "rm *": "deny" } },
    };
    host.sandbox.write({ [globalConfigPath]: { autoupdate: false }, "opencode.json": projectConfig });
    const directory = join(resolveAppDirectories(project, env).data, "worktrees", "one");
    host.sandbox.git("worktree", "add", "--quiet", "--detach", directory);
    await host.start();

    const echo = createToolCall("probe_echo", { text: "hello" });
    scriptAnswers(
      createWriteCall("there.txt"),
      createShellCall("rm README.md"),
      createShellCall("touch asked.txt"),
      echo,
      "Done.",
    );
    const { child, result } = await startTurn({ system: "EXTRA RULES" }, { directory });
    await probe.call("reply", child, (await waitUntilBlocked(child)).request, { allow: true });
    expect(await result).toEqual({ ok: true, text: "Done." });

    for (const file of ["there.txt", "asked.txt", "README.md"])
      expect(host.sandbox.exists(join(directory, file))).toBe(true);
    expect(host.sandbox.exists("there.txt")).toBe(false);
    expect(getRequest().system).toMatch(/probe's worker.*EXTRA RULES/s);
    expect(getRequest().newResults[0]?.text).toBe(`hello from worker in ${child}`);
    expect(probe.getLoggedValues<ToolUse>("guard", child)[0]?.paths).toEqual([join(directory, "there.txt")]);
    expect(probe.progress(child, "usage")).toHaveLength(5);
    expect(probe.getLoggedValues("opened")).toHaveLength(1);
  });
});

describeEachHost(
  "the host contract in a worktree that loads the plugin",
  () => ({ plugin: getBuiltProbePlugin() }),
  (host) => {
    const { probe, scriptAnswers, createWriteCall, startTurn } = createHelpers(host);

    test("a child is guarded once, and can be continued in the project after the worktree is removed", async () => {
      const directory = join(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data, "worktrees", "one");
      host.sandbox.git("worktree", "add", "--quiet", "--detach", directory);
      scriptAnswers(createWriteCall("there.txt"), "There.", createWriteCall("here.txt"), "Here.");
      const { child, result } = await startTurn({}, { directory });
      expect(await result).toEqual({ ok: true, text: "There." });
      expect(probe.getLoggedValues("guard", child)).toHaveLength(1);
      expect(probe.getLoggedValues("opened")).toHaveLength(1);
      expect(host.sandbox.read(join(directory, "there.txt"))).toBe("written");

      await probe.call("release", child);
      host.sandbox.git("worktree", "remove", "--force", directory);
      await probe.child({ existingSessionId: child });
      expect(await probe.call("run", child, {})).toEqual({ ok: true, text: "Here." });
      expect(host.sandbox.read("here.txt")).toBe("written");
    });
  },
);
