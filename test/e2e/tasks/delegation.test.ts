import { describe, expect, test } from "bun:test";
import { createDemoScript, DEMO_REQUEST, readSampleRepository } from "../../../scripts/demo/scenario";
import {
  callToolInSession,
  countOccurrences,
  createDelegationScript,
  createGate,
  createHostToolCalls,
  createTaskCall,
  extractTaskIds,
  getBriefName,
  getChildRequests,
  getParentRequests,
  isChildRequest,
  runSyncTask,
  waitForParentText,
  waitForParentToolResults,
  waitForSessionIdle,
} from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { combineToolCalls, createToolCall } from "../../support/model";
import { describeEachHost, selectTestForHost } from "../../support/suite";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const READ_ONLY = ["oracle", "explore", "librarian", "multimodal-looker", "code-simplicity-reviewer"];
const WRITERS = ["frontend-ui-ux", "document-writer"];

describeEachHost(
  "delegation to background tasks",
  () => ({
    files: { ...readSampleRepository(), "shot.png": Buffer.from(PIXEL, "base64"), ".env": "KEY=hidden" },
    config: { permission: { read: { "*.env": "deny" } } },
  }),
  (host) => {
    const testOnHost2 = selectTestForHost(host, 2);
    test("explore and librarian overlap, the orchestrator edits, and document-writer updates the README", async () => {
      const getScenarioAnswer = createDemoScript(host.version);
      host.model.script(async (request) => {
        // Blocks each child until both children have sent a request.
        if (isChildRequest(request))
          await waitUntil(() => getChildRequests(host, "find").length && getChildRequests(host, "docs").length);
        return getScenarioAnswer(request);
      });
      const session = await host.createSession();
      await host.send(session, DEMO_REQUEST);
      await waitUntil(async () => (await host.messages(session)).some(({ text }) => text.startsWith("Done:")));
      const { transcript } = getParentRequests(host).at(-1);
      expect(transcript).toContain("signature !== sign(user, secret)");
      expect(countOccurrences(transcript, "Never compare signatures")).toBe(1);
      expect(host.sandbox.read("src/middleware.js")).toContain("!verify(user, signature, secret)");
      expect(host.sandbox.read("README.md")).toContain("constant time");
      expect((await host.children(session)).length).toBe(3);
    });

    test("eight tasks launched together cost the parent three calls, with an unchanging prompt", async () => {
      const names = [..."abcdefgh"];
      const session = await host.createSession();
      host.model.script(
        createDelegationScript(
          names.map((name) => createTaskCall(name)),
          async (request) => {
            await waitUntil(() => getParentRequests(host).length === 2);
            await waitForSessionIdle(host, session);
            return `result-${getBriefName(request)}`;
          },
        ),
      );
      await host.send(session, "go");
      const lastRequest = await waitForParentText(host, "result-h");
      await waitForSessionIdle(host, session);
      for (const name of names) expect(countOccurrences(lastRequest.transcript, `result-${name}`)).toBe(1);
      const [firstRequest, secondRequest, ...laterRequests] = getParentRequests(host);
      expect(laterRequests).toEqual([lastRequest]);
      expect([lastRequest.system, lastRequest.body.tools]).toEqual([firstRequest.system, firstRequest.body.tools]);
      expect(lastRequest.messages.slice(0, secondRequest.messages.length)).toEqual(secondRequest.messages);
      expect(
        (await host.messages(session)).filter(({ role }) => role === "user").map((message) => message.synthetic),
      ).toEqual([false, true]);
    });

    test("a busy parent gets a result at its next step, and is not woken for it", async () => {
      const session = await host.createSession();
      host.model.script(async (request) => {
        if (isChildRequest(request)) return "early result";
        if (request.step === 0) return createTaskCall("a");
        return request.transcript.includes("early result")
          ? "done"
          : createHostToolCalls(host).shell(`sleep 0.2 # ${request.step}`);
      });
      expect(await host.prompt(session, "go")).toBe("done");
      await host.prompt(session, "anything else?");
      expect(countOccurrences(getParentRequests(host).at(-1).transcript, "early result")).toBe(1);
      expect(getParentRequests(host).filter(({ transcript }) => transcript.includes("early result")).length).toBe(2);
    });

    test("a wake keeps the session's agent, model and variant, and the child inherits the model", async () => {
      const session = await host.createSession();
      const childGate = createGate();
      host.model.script(
        createDelegationScript([createTaskCall("a")], () => childGate.opened.then(() => "late result")),
      );
      await host.prompt(session, "go", { agent: "build", model: "mock/m2", variant: "high" });
      childGate.open();
      const wakeRequest = await waitForParentText(host, "late result");
      expect([wakeRequest.model, wakeRequest.body.reasoning_effort, wakeRequest.system]).toEqual([
        "m2",
        "high",
        getParentRequests(host)[0].system,
      ]);
      expect(getChildRequests(host)[0].model).toBe("m2");
    });

    test.each([...READ_ONLY, ...WRITERS])("%s works without config, on the session's model", async (agent) => {
      expect(await runSyncTask(host, () => "my answer", { agent })).toMatch(
        /model="mock\/m1" state="completed".*\nmy answer/,
      );
      const { tools } = getChildRequests(host)[0];
      expect(tools.filter((tool) => /^(background_|workflow_run|task$|subagent$)/.test(tool))).toEqual([]);
      expect(tools.some((tool) => /^(edit|write|bash|shell|patch)$/.test(tool))).toBe(WRITERS.includes(agent));
      if (agent === "librarian") expect(tools).toContain("webfetch");
    });

    test("the orchestrator is the default, lists the subagents, and lacks the host's own delegation tool", async () => {
      host.model.script(() => "hello");
      await host.prompt(await host.createSession(), "hi");
      const [{ system, tools }] = host.model.requests;
      for (const agent of [...READ_ONLY, ...WRITERS]) expect(system).toContain(`- ${agent}: `);
      expect(tools).toEqual(expect.arrayContaining(["background_task", "background_output", "background_cancel"]));
      expect(tools).not.toContain(host.version === 1 ? "task" : "subagent");
    });

    test("an @-mention tells the orchestrator to use background_task", async () => {
      host.model.script(() => "hello");
      await host.prompt(await host.createSession(), "@oracle is this sound?", { mentions: ["oracle"] });
      expect(host.model.requests[0].transcript).toMatch(/"oracle".*background_task/);
    });

    test("pasted images and files reach multimodal-looker", async () => {
      const pastedImage = { name: "pasted.png", mime: "image/png", url: `data:image/png;base64,${PIXEL}` };
      await runSyncTask(
        host,
        () => "a pixel",
        { agent: "multimodal-looker", files: ["shot.png", "src/login.js"] },
        { files: [pastedImage] },
      );
      const [request] = getChildRequests(host);
      expect(countOccurrences(JSON.stringify(request.body.messages), "data:image/png;base64,")).toBe(2);
      expect(request.transcript).toContain("export function login");
    });

    test("an invalid agent, model, file, argument or ID is rejected with the valid choices", async () => {
      const getRejection = (args) => runSyncTask(host, () => "unused", args);
      expect(await getRejection({ agent: "explorer" })).toMatch(/no enabled subagent.*explore.*oracle/s);
      expect(await getRejection({ model: "mock/m9" })).toContain("mock/m2");
      expect(await getRejection({ files: ["gone.txt"] })).toContain("is not a file");
      expect(await getRejection({ files: [".env"] })).toContain("denies it");
      expect(await getRejection({ prompt: { text: 7 } })).toContain("prompt");
      expect(getChildRequests(host)).toEqual([]);
      const session = await host.createSession();
      const [id] = extractTaskIds(await callToolInSession(host, session, createTaskCall("a", { sync: true })));
      expect(
        await callToolInSession(host, session, createToolCall("background_output", { task_id: "bg_00000000" })),
      ).toContain(`${id} completed`);
    });

    test("a finished child is continued with its history, on another model if asked", async () => {
      const session = await host.createSession();
      const [id] = extractTaskIds(
        await callToolInSession(host, session, createTaskCall("a", { sync: true }), () => "first answer"),
      );
      const continueCall = createToolCall("background_task", {
        session_id: id,
        prompt: "and then?",
        sync: true,
        model: "mock/m2",
      });
      expect(await callToolInSession(host, session, continueCall, () => "second answer")).toContain("second answer");
      expect(getChildRequests(host)[0]).toMatchObject({ model: "m2", lastUser: "and then?", step: 1 });
      expect((await host.children(session)).length).toBe(1);
    });

    test("a running child is steered", async () => {
      const steerGate = createGate();
      host.model.script(async (request) => {
        if (isChildRequest(request)) {
          await steerGate.opened;
          return request.transcript.includes("only the tests") ? "steered answer" : "unsteered answer";
        }
        if (request.step === 0) return createTaskCall("a");
        await waitUntil(() => getChildRequests(host).length);
        if (request.step === 1)
          return createToolCall("background_task", {
            session_id: extractTaskIds(request.transcript)[0],
            prompt: "only the tests",
          });
        steerGate.open();
        return "noted";
      });
      await host.send(await host.createSession(), "go");
      expect((await waitForParentText(host, "<opun-task")).lastUser).toContain("\nsteered answer");
    });

    test("a long result is truncated in its notification, and can be read in full page by page", async () => {
      const longResult = Array.from({ length: 6000 }, (_, line) => `line ${line} ${"é".repeat(line % 20)}`).join("\n");
      const pages = [];
      host.model.script((request) => {
        if (isChildRequest(request)) return longResult;
        if (request.step === 0) return createTaskCall("a");
        const [, text, nextPageArguments] =
          request.messages.at(-1).text.match(/<opun-task.*?>\n(.*?)\n(?:\[\d+ more.*?(\{.*\})\]\n)?<\/opun-task>/s) ??
          [];
        if (text === undefined) return "waiting";
        pages.push({ text, more: nextPageArguments });
        return nextPageArguments ? createToolCall("background_output", JSON.parse(nextPageArguments)) : "read it all";
      });
      await host.send(await host.createSession(), "go");
      await waitUntil(() => pages.length > 0 && !pages.at(-1).more);
      expect(pages.length).toBeGreaterThan(2);
      expect(pages.map(({ text }) => text).join("")).toBe(longResult);
    });

    // A tool call that waits for its task costs no model call, and never delays a user message.
    describe("a synchronous task call", () => {
      async function startTwoTasks() {
        const finishGate = createGate();
        host.model.script(async (request) => {
          if (isChildRequest(request)) return finishGate.opened.then(() => "child's answer");
          const isFirst = getParentRequests(host).length === 1;
          return isFirst
            ? combineToolCalls(createTaskCall("a", { sync: true }), createTaskCall("b", { sync: true }))
            : "noted";
        });
        const session = await host.createSession();
        await host.send(session, "go");
        await waitUntil(() => getChildRequests(host).length === 2);
        return { session, finish: finishGate };
      }

      test("tasks run concurrently, and the parent's second call has both results", async () => {
        const { session, finish: finishGate } = await startTwoTasks();
        finishGate.open();
        await waitForParentText(host, "child's answer");
        await waitForSessionIdle(host, session);
        expect(getParentRequests(host).map(({ transcript }) => countOccurrences(transcript, "child's answer"))).toEqual(
          [0, 2],
        );
      });

      test("a user message is answered immediately, and the results arrive later", async () => {
        const { session, finish: finishGate } = await startTwoTasks();
        await host.send(session, "a quick question");
        await waitForParentText(host, "a quick question");
        await waitForSessionIdle(host, session);
        finishGate.open();
        await waitUntil(() => countOccurrences(getParentRequests(host).at(-1).transcript, "child's answer") === 2);
        expect(getParentRequests(host)).toHaveLength(3);
      });
    });

    testOnHost2("a headless run waits until the results are used, and exits", async () => {
      host.model.script(async (request) => {
        if (isChildRequest(request)) return waitForParentToolResults(host, 1).then(() => "slow result");
        if (request.step === 0) return createTaskCall("a");
        return request.transcript.includes("slow result") ? "I used the slow result" : "waiting";
      });
      const { code, stdout } = await host.run("go");
      expect([code, stdout.includes("I used the slow result")]).toEqual([0, true]);
    });
  },
);

describeEachHost(
  "config",
  {
    providers: {
      mock: { m1: {} },
      openai: { "gpt-4.5": {} },
      acme: { "claude-sonnet-4-5": {}, "claude-haiku-4-5": {} },
    },
    config: {
      agent: {
        mine: { mode: "subagent", description: "The user's own helper", prompt: "You are mine." },
        librarian: { model: "acme/claude-haiku-4-5" },
      },
    },
    homeFiles: {
      ".config/opencode/oh-my-opencode-lite.json": {
        custom_agents: [
          {
            name: "db-tuner",
            description: "Indexes and slow queries",
            prompt: "You tune databases.",
            model: "openai/gpt-4.5",
          },
        ],
        agents: { oracle: { temperature: 0.9 }, librarian: { model: "openai/gpt-4.5" } },
        presets: { cheap: { explore: "acme/claude-haiku-4-5" } },
      },
    },
    files: {
      ".opencode/oh-my-opencode-lite.json": `\uFEFF{ // comments are fine
      "agents": { "oracle": { "model": "claude-3-5-sonnet", "temperature": 0, "prompt_append": "Mind the locks." }, "explore": { "temperature": "hot" } },
      "disabled_agents": ["multimodal-looker"], }`,
    },
  },
  (host) => {
    const runAgentAndGetRequest = async (agent) => {
      expect(await runSyncTask(host, () => "fine", { agent })).toContain('state="completed"');
      return getChildRequests(host)[0];
    };

    test("custom agents, overrides and disabling apply, despite one bad key, and no file is rewritten", async () => {
      expect(await runAgentAndGetRequest("db-tuner")).toMatchObject({
        provider: "openai",
        model: "gpt-4.5",
        system: expect.stringContaining("You tune databases."),
      });
      expect(await runAgentAndGetRequest("oracle")).toMatchObject({
        model: "claude-sonnet-4-5",
        body: { temperature: 0 },
        system: expect.stringContaining("Mind the locks."),
      });
      const { system } = getParentRequests(host)[0];
      expect(system).toContain("db-tuner: Indexes and slow queries");
      expect(system).not.toContain("- multimodal-looker");
      expect(await runSyncTask(host, () => "", { agent: "multimodal-looker" })).toContain("no enabled subagent");
      expect(host.sandbox.git("diff", "--stat")).toBe("");
    });

    test("the user's own agents are available, and their opencode.json takes precedence", async () => {
      expect((await runAgentAndGetRequest("mine")).system).toContain("You are mine.");
      expect(getParentRequests(host)[0].system).toContain("mine: The user's own helper");
      expect((await runAgentAndGetRequest("librarian")).model).toBe("claude-haiku-4-5");
    });

    test("a preset applies to the next task, and an invalid limit blocks all tasks", async () => {
      expect((await runAgentAndGetRequest("explore")).model).toBe("m1");
      host.sandbox.write({ ".opencode/oh-my-opencode-lite.json": { preset: "cheap" } });
      expect((await runAgentAndGetRequest("explore")).model).toBe("claude-haiku-4-5");
      host.sandbox.write({ ".opencode/oh-my-opencode-lite.json": { limits: { cost: "five" } } });
      expect(await runSyncTask(host, () => "")).toMatch(/oh-my-opencode-lite\.json:3:\d+/);
      expect(getChildRequests(host)).toEqual([]);
    });
  },
);
