import { beforeEach, expect, test } from "bun:test";
import { resolveAppDirectories } from "../../../src/config/directories";
import { listChatUsage } from "../../../src/store/chat-usage";
import { JobStore } from "../../../src/store/job-store";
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
  waitForSessionIdle,
} from "../../support/delegation";
import { waitUntil } from "../../support/driver";
import { combineToolCalls, createToolCall, NO_RESPONSE } from "../../support/model";
import { describeEachHost } from "../../support/suite";

const createRateLimitError = (seconds) => ({
  error: { status: 429, message: "Slow down", headers: { "retry-after": `${seconds}` } },
});
const OUTAGE = { error: { status: 503, message: "Overloaded", headers: { "retry-after-ms": "10" } } };
const COORDINATOR = {
  ".opencode/opun/subagents/lead.yaml":
    "name: lead\ntype: coordinator\ndescription: Delegates\nsystem_prompt: You lead.\n",
};

describeEachHost(
  "outcomes and limits",
  {
    files: COORDINATOR,
    providers: { mock: { m1: {}, unpriced: { cost: undefined } }, spare: { m2: {} } },
    config: { permission: { task: "allow" } },
  },
  (host) => {
    const { read, shell } = createHostToolCalls(host);
    const writeConfig = (config) => host.sandbox.write({ ".opencode/oh-my-opencode-lite.json": config });
    beforeEach(() => writeConfig({}));

    test.each([
      ["a rejected key", { error: { status: 401, message: "Bad key" } }, /Bad key/],
      ["a blank reply", { text: " \n" }, /empty|no text|no answer/i],
      ["reasoning up to the output limit", { reasoning: "hmm", finish: "length" }, /limit|cut/i],
      ["a truncated reply", { text: "half of it", finish: "length" }, /Partial output:\nhalf of it/],
      ["a content filter", { text: "some", finish: "content_filter" }, /filter|blocked/i],
    ])("%s fails, with its cause and a way to continue", async (_, answer, cause) => {
      const result = await runSyncTask(host, (request) => (request.step === 0 ? read("README.md") : answer));
      expect(result).toContain('state="failed"');
      expect(result).toMatch(cause);
      expect(result).toContain("To continue it: background_task");
    });

    test("an empty reply is retried", async () => {
      expect(
        await runSyncTask(host, () => (getChildRequests(host).length === 1 ? { text: "" } : "here it is")),
      ).toMatch(/completed.*\nhere it is/);
    });

    test("a 503 after tool calls is retried in the same session", async () => {
      const result = await runSyncTask(host, (request) => {
        if (request.step === 0) return read("README.md");
        return getChildRequests(host).length === 2 ? OUTAGE : `kept ${request.toolResults.length} result`;
      });
      expect(result).toMatch(/completed.*\nkept 1 result/);
    });

    test("a child that overflows its context is compacted, and its real answer is the result", async () => {
      const overflow = {
        error: { status: 400, code: "context_length_exceeded", message: "maximum context length is 200000 tokens" },
      };
      const childAnswers = [read("README.md"), overflow];
      host.model.script((request) => {
        if (request.compaction) return "## Objective\nA summary, which is not the answer.";
        if (request.firstUser !== "go") return childAnswers.shift() ?? "the real answer";
        return request.step === 0 ? createTaskCall("a", { sync: true }) : "noted";
      });
      await host.prompt(await host.createSession(), "go");
      expect(host.model.requests.some(({ compaction }) => compaction)).toBe(true);
      expect(host.model.requests.at(-1).toolResults[0].text).toMatch(/completed.*>\nthe real answer\n</);
    });

    test("a silent model stalls and frees its slot; a quiet command does not", async () => {
      writeConfig({ limits: { stall: 5 } });
      host.model.script(
        createDelegationScript(
          [createTaskCall("silent"), createTaskCall("busy", { agent: "document-writer" })],
          (request) => {
            if (getBriefName(request) === "silent") return NO_RESPONSE;
            return request.step === 0 ? shell("sleep 7") : "slept";
          },
        ),
      );
      await host.send(await host.createSession(), "go");
      const { lastUser } = await waitForParentText(host, "slept");
      expect(lastUser).toMatch(/title="silent".*state="failed".*\n.*Stalled/);
      expect(lastUser).toMatch(/title="busy".*state="completed"/);
      await waitUntil(() => getChildRequests(host, "silent")[0].closed);
    });

    test("a deadline ends a task and keeps its partial output", async () => {
      writeConfig({ agents: { explore: { timeout: 4 } } });
      expect(await runSyncTask(host, () => ({ text: "so far", hang: true }))).toMatch(
        /Timed out after 4 s.\nPartial output:\nso far/,
      );
    });

    test("a short Retry-After is awaited; a long one or an outage switches to the fallback, in the same session", async () => {
      writeConfig({ agents: { explore: { fallback: ["spare/m2"] } } });
      expect(
        await runSyncTask(host, () => (getChildRequests(host).length === 1 ? createRateLimitError(1) : "fine")),
      ).toContain('model="mock/m1" state="completed"');
      for (const providerError of [createRateLimitError(19_920), OUTAGE]) {
        const result = await runSyncTask(host, (request) =>
          request.step === 0 ? read("README.md") : request.model === "m1" ? providerError : "rescued",
        );
        expect(result).toMatch(
          /model="spare\/m2" state="completed".*\nNote: Moved from mock\/m1 to spare\/m2.*\nrescued/,
        );
        expect(getChildRequests(host).at(-1).toolResults.length).toBe(1);
      }
      expect(await runSyncTask(host, () => createRateLimitError(19_920))).toMatch(
        /state="failed".*spare\/m2: .*asks to wait/s,
      );
    });

    test("with no fallback no other model is called, and queued tasks do not call the rate-limited provider", async () => {
      writeConfig({ limits: { concurrency: 1 } });
      host.model.script(
        createDelegationScript(
          [..."abcd"].map((name) => createTaskCall(name)),
          () => createRateLimitError(19_920),
        ),
      );
      await host.send(await host.createSession(), "go");
      await waitUntil(() => countOccurrences(getParentRequests(host).at(-1)?.transcript ?? "", 'state="failed"') === 4);
      expect(getChildRequests(host).map(({ model }) => model)).toEqual(["m1"]);
    });

    test("a coordinator waiting for its children cannot deadlock one slot, and its total includes theirs", async () => {
      writeConfig({ limits: { concurrency: 1, per_provider: 1 } });
      let [activeCallCount, maxActiveCallCount] = [0, 0];
      const result = await runSyncTask(
        host,
        async (request) => {
          maxActiveCallCount = Math.max(maxActiveCallCount, ++activeCallCount);
          // The delay makes concurrent model calls overlap, so that `maxActiveCallCount` detects them.
          await Bun.sleep(100);
          activeCallCount--;
          const usage = { input: 100_000, output: 0 };
          if (getBriefName(request) !== "one") return { text: `leaf-${getBriefName(request)}`, usage };
          return request.step === 0
            ? { ...combineToolCalls(createTaskCall("x"), createTaskCall("y")), usage }
            : { text: request.transcript.match(/leaf-\w/g).join(), usage };
        },
        { agent: "lead" },
      );
      expect(result).toMatch(/cost="\$0.40">\nleaf-x,leaf-y/);
      expect(maxActiveCallCount).toBe(1);
    });

    test("agents that always delegate twice are capped in depth and number, for every delegation tool", async () => {
      writeConfig({ limits: { tasks: 5 } });
      const nativeTaskCall = createToolCall(host.version === 1 ? "task" : "subagent", {
        description: "n",
        prompt: "brief:native",
        subagent_type: "lead",
        agent: "lead",
      });
      const inlineWorkflowCall = createToolCall("workflow_run", {
        steps: [{ id: "s", subagent: "lead", prompt: "brief:step" }],
        sync: true,
      });
      const delegationCalls = [
        createTaskCall("x", { agent: "lead", sync: true }),
        createTaskCall("y", { agent: "lead", sync: true }),
        inlineWorkflowCall,
      ];
      host.model.script((request) =>
        request.step > 0 ? "done" : combineToolCalls(...delegationCalls, nativeTaskCall),
      );
      const session = await host.createSession();
      await host.prompt(session, "go", { agent: "build" });
      // The host manages the child that `build` starts with the native tool. That child may not delegate further.
      expect((await host.children(session)).length).toBeLessThanOrEqual(6);
      expect(new Set(getChildRequests(host).map((request) => request.session)).size).toBeLessThanOrEqual(6);
      expect(host.model.requests.map(({ transcript }) => transcript).join()).toContain(
        "(limits.tasks) is reached. Do the work yourself",
      );
    });

    test("a cost limit stops a child that keeps working, and rejects the next task", async () => {
      writeConfig({ limits: { cost: 0.25 } });
      host.model.script((request) => {
        if (isChildRequest(request)) return { ...shell(`true ${request.step}`), usage: { input: 100_000, output: 0 } };
        return request.step < 2 ? createTaskCall(`n${request.step}`, { sync: true, agent: "document-writer" }) : "done";
      });
      await host.prompt(await host.createSession(), "go");
      const [firstResult, secondResult] = getParentRequests(host).at(-1).toolResults;
      expect(firstResult.text).toMatch(/state="failed".*\nOver the configured limits/);
      expect(secondResult.text).toContain("Over the configured limits");
      expect(getChildRequests(host).length).toBeLessThanOrEqual(4);
    });

    test.if(host.version === 2)("a child's command cannot outlive its task", async () => {
      const backgroundCommand = createToolCall("shell", { command: "sleep 1", background: true });
      const answerChild = (request) => (request.step === 0 ? backgroundCommand : request.toolResults[0].text);
      expect(await runSyncTask(host, answerChild, { agent: "document-writer" })).toContain(
        "cannot run in the background",
      );
    });

    test("an unknown price is shown as unknown", async () => {
      expect(await runSyncTask(host, () => "fine", { model: "mock/unpriced" })).toContain('cost="unknown"');
    });

    test("a model without a price is refused under a cost limit, and the chat's own cost is stored", async () => {
      const { database } = new JobStore(resolveAppDirectories(host.sandbox.project, host.sandbox.env).data);
      const startTime = Date.now();
      writeConfig({ limits: { cost: 5 } });
      expect(await runSyncTask(host, () => "fine", { model: "mock/unpriced" })).toContain("limits.tokens");
      expect(getChildRequests(host)).toEqual([]);
      const turn = await waitUntil(() => listChatUsage(database).find(({ timestamp }) => timestamp >= startTime));
      expect([turn.model, turn.usage.cost > 0]).toEqual(["mock/m1", true]);
    });

    test("a parent that polls is blocked, and gets no notification for a result it has read", async () => {
      const session = await host.createSession();
      const isSecondPollRunning = async () =>
        (await host.messages(session)).flatMap(({ tools }) => tools)[2]?.state === "running";
      host.model.script(async (request) => {
        if (isChildRequest(request)) return waitUntil(isSecondPollRunning).then(() => "what it found");
        if (request.step === 0) return createTaskCall("a");
        return request.transcript.includes("what it found")
          ? "done"
          : createToolCall("background_output", { task_id: extractTaskIds(request.transcript)[0] });
      });
      await host.prompt(session, "go");
      expect(getParentRequests(host).length).toBe(4);
      await host.prompt(session, "more?");
      expect(countOccurrences(getParentRequests(host).at(-1).transcript, "what it found")).toBe(1);
    });

    test("a failure is delivered with the rest of its batch", async () => {
      host.model.script(
        createDelegationScript([createTaskCall("a"), createTaskCall("b"), createTaskCall("c")], async (request) => {
          await waitUntil(() => getParentRequests(host).length > 1);
          return getBriefName(request) === "b" ? { error: { status: 400, message: "no provider available" } } : "fine";
        }),
      );
      await host.send(await host.createSession(), "go");
      const { lastUser } = await waitForParentText(host, "no provider available");
      expect([countOccurrences(lastUser, '"completed"'), countOccurrences(lastUser, '"failed"')]).toEqual([2, 1]);
    });

    test("cancel stops one session's running, nested and queued tasks, and keeps partial output", async () => {
      writeConfig({ limits: { concurrency: 3 } });
      const [otherSession, cancellingSession] = [await host.createSession(), await host.createSession()];
      const otherTaskGate = createGate();
      const partialOutputPromise = (await host.watch()).waitForText("partial running");
      host.model.script(async (request) => {
        const name = getBriefName(request);
        if (name === "other") return otherTaskGate.opened.then(() => "other result");
        if (name === "lead") return createTaskCall("nested");
        if (isChildRequest(request)) return { text: `partial ${name}`, hang: true };
        if (request.firstUser === "other") return request.step === 0 ? createTaskCall("other") : "noted";
        if (request.step === 0)
          return combineToolCalls(createTaskCall("running"), createTaskCall("lead", { agent: "lead" }));
        await waitUntil(() => getChildRequests(host, "nested").length && getChildRequests(host, "running").length);
        await partialOutputPromise;
        return (
          [createTaskCall("queued"), createToolCall("background_cancel", { all: true })][request.step - 1] ??
          "cancelled them"
        );
      });
      await host.prompt(otherSession, "other");
      await waitUntil(() => getChildRequests(host, "other").length);
      await host.prompt(cancellingSession, "mine");
      const { text } = getParentRequests(host).at(-1).toolResults.at(-1);
      expect(countOccurrences(text, 'state="cancelled"')).toBe(3);
      expect(text).toContain("partial running");
      await waitUntil(() => ["running", "nested"].every((name) => getChildRequests(host, name)[0].closed));
      otherTaskGate.open();
      await waitForParentText(host, "other result");
      expect(getChildRequests(host, "queued")).toEqual([]);
    });

    test("an interrupt cancels that turn's tasks, and the parent is notified with the next message", async () => {
      host.model.script((request) =>
        request.step === 0 && !isChildRequest(request)
          ? createTaskCall("a")
          : request.transcript.includes("what now")
            ? "told"
            : NO_RESPONSE,
      );
      const session = await host.createSession();
      await host.send(session, "go");
      await waitUntil(() => getChildRequests(host).length && getParentRequests(host).length === 2);
      await host.interrupt(session);
      await waitUntil(() => getChildRequests(host)[0].closed);
      await waitForSessionIdle(host, session);
      expect(getParentRequests(host).length).toBe(2);
      await host.prompt(session, "what now");
      expect(getParentRequests(host).length).toBe(3);
      expect(getParentRequests(host)[2].transcript).toMatch(/state="cancelled".*\nThe user interrupted/);
    });

    test("deleting the parent ends its tasks", async () => {
      const session = await host.createSession();
      await callToolInSession(host, session, createTaskCall("a"), () => NO_RESPONSE);
      await waitUntil(() => getChildRequests(host).length);
      await host.delete(session);
      expect(await waitUntil(() => getChildRequests(host)[0].closed)).toBe(true);
    });
  },
);
