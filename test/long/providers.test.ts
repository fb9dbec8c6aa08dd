// The mock model rejects the requests that Anthropic, OpenAI and Gemini reject, and imitates the faults of real models.
import { afterEach, beforeEach, expect, test } from "bun:test";
import { createDemoScript, DEMO_REQUEST, readSampleRepository } from "../../scripts/demo/scenario";
import {
  countOccurrences,
  createDelegationScript,
  createHostToolCalls,
  createTaskCall,
  getBriefName,
  getChildRequests,
  getParentRequests,
  isChildRequest,
  runSyncTask,
  waitForParentText,
} from "../support/delegation";
import { waitUntil } from "../support/driver";
import { createToolCall } from "../support/model";
import { createSignOffScript, withEmptyArguments, withRepeatedCall, withSlowFirstReply } from "../support/model-quirks";
import { describeEachHost } from "../support/suite";

const MODELS = ["anthropic/claude-haiku-4-5", "openai/gpt-5.4", "google/gemini-3-pro-preview"];
const REASONING = { reasoning: true, limit: { context: 200_000, output: 32_000 } };

describeEachHost(
  "real providers",
  () => ({
    // The host's catalog and built-in plugins shape its requests to these providers.
    tuned: false,
    files: {
      ...readSampleRepository(),
      ".opencode/opun/subagents/tuned.yaml": "description: Reviews\nsettings: {temperature: 1.2, max_tokens: 4000}\n",
    },
    providers: {
      mock: { m1: {} },
      anthropic: { "claude-haiku-4-5": REASONING },
      openai: { "gpt-5.4": { ...REASONING, temperature: false } },
      google: { "gemini-3-pro-preview": REASONING },
    },
    config: {
      provider: Object.fromEntries(["anthropic", "openai", "google"].map((id) => [id, { npm: `@ai-sdk/${id}` }])),
      agent: { brief: { mode: "subagent", description: "Writes", prompt: "Write.", steps: 2 } },
    },
  }),
  (host) => {
    const { read, write } = createHostToolCalls(host);
    const writeConfig = (config) => host.sandbox.write({ ".opencode/oh-my-opencode-lite.json": config });
    beforeEach(() => writeConfig({}));
    afterEach(() => expect(host.model.requests.flatMap(({ validationErrors }) => validationErrors)).toEqual([]));

    test.each(MODELS)("the demo scenario completes on %s", async (model) => {
      host.sandbox.git("checkout", "--", ".");
      const getScenarioAnswer = createDemoScript(host.version);
      host.model.script((request) => {
        // The host gives OpenAI's models a patch tool in place of `edit` and `write`.
        const patchTool = request.tools.find((tool) => tool.endsWith("patch"));
        const toolResults = request.toolResults.map((toolResult) =>
          toolResult.name === patchTool ? { ...toolResult, name: "edit" } : toolResult,
        );
        const answer = getScenarioAnswer({ ...request, toolResults });
        return patchTool && answer.tools
          ? { ...answer, tools: answer.tools.map((toolCall) => toPatchCall(patchTool, toolCall)) }
          : answer;
      });
      const session = await host.createSession();
      await host.send(session, DEMO_REQUEST, { model });
      await waitUntil(async () =>
        (await host.messages(session)).some(({ text, error }) => error || text.startsWith("Done:")),
      );
      expect(countOccurrences(getParentRequests(host).at(-1).transcript, "Never compare signatures")).toBe(1);
      expect(host.sandbox.read("src/middleware.js")).toContain("!verify(user, signature, secret)");
      expect(host.sandbox.read("README.md")).toContain("constant time");
      expect(new Set(host.model.requests.map((request) => `${request.provider}/${request.model}`))).toEqual(
        new Set([model]),
      );
    });

    test.each(MODELS)("a workflow on %s, from a model that fills in every argument", async (model) => {
      const steps = [
        { id: "list", prompt: "brief:list", output_schema: { type: "array", items: { type: "string" } } },
        { id: "each", subagent: "tuned", for_each: "{{list.data}}", prompt: "brief:{{item}}" },
      ];
      const calls = [createToolCall("workflow_run", { steps, sync: true }), createTaskCall("task", { sync: true })];
      const answerChild = (request) =>
        getBriefName(request) === "list" ? '["a", "b"]' : `seen-${getBriefName(request)}`;
      host.model.script(withEmptyArguments(createDelegationScript(calls, answerChild)));
      await host.prompt(await host.createSession(), "go", { model });
      const [runResult, taskResult] = getParentRequests(host).at(-1).toolResults;
      expect(runResult.text).toMatch(/state="completed".*seen-a.*seen-b/s);
      expect(taskResult.text).toMatch(/state="completed".*seen-task/s);
    });

    test("an agent's max_tokens and temperature are clamped to what the provider accepts", async () => {
      const getRequestBody = async (variant?: string) => {
        writeConfig({ agents: { tuned: { model: MODELS[0], variant } } });
        expect(await runSyncTask(host, () => "fine", { agent: "tuned" })).toContain('state="completed"');
        return getChildRequests(host)[0].body;
      };
      expect(await getRequestBody()).toMatchObject({ temperature: 1, max_tokens: 4000 });
      const { thinking, temperature, max_tokens } = await getRequestBody("high");
      expect(temperature).toBeUndefined();
      expect(max_tokens - thinking.budget_tokens).toBeWithin(1, 4001);
    });

    test("long thinking and long tool arguments are not a stall on any provider; a hanging reply is", async () => {
      writeConfig({ limits: { stall: 2, concurrency: 9 } });
      const answerChild = ({ step }) => (step === 0 ? read("README.md") : "finished");
      const childScripts = {
        think: withSlowFirstReply(answerChild, { thinkMs: 6000 }),
        write: withSlowFirstReply(answerChild, { argumentsMs: 6000 }),
        dead: () => ({ text: "so far", hang: true }),
      };
      const tasks = ["mock/m1", ...MODELS].flatMap((model) => [
        createTaskCall("think", { model }),
        createTaskCall("write", { model }),
      ]);
      host.model.script(
        createDelegationScript([...tasks, createTaskCall("dead")], (request) =>
          childScripts[getBriefName(request)](request),
        ),
      );
      await host.send(await host.createSession(), "go");
      const { lastUser } = await waitForParentText(host, "Stalled");
      expect([countOccurrences(lastUser, "\nfinished\n"), countOccurrences(lastUser, "Stalled")]).toEqual([8, 1]);
    });

    test("a child that repeats a call is warned, and fails if it continues", async () => {
      const answerChild = ({ step }) => (step === 0 ? read("README.md") : "gave up on it");
      const options = { model: MODELS[2] };
      expect(await runSyncTask(host, withRepeatedCall(answerChild, { heeds: true }), {}, options)).toMatch(
        /completed.*gave up on it/s,
      );
      expect(await runSyncTask(host, withRepeatedCall(answerChild), {}, options)).toMatch(
        /failed.*repeated one call 10 times.*README/s,
      );
      expect(getChildRequests(host).length).toBeLessThan(13);
      expect(await runSyncTask(host, () => createToolCall("no_such_tool"))).toMatch(
        /failed.*repeated one call 10 times/s,
      );
    });

    test("a report is returned even if the child sends a closing message after it", async () => {
      const report = "- src/pay.js:7 rounds the total twice.\n".repeat(8).trim();
      expect(await runSyncTask(host, createSignOffScript(report, read("README.md")))).toContain(
        `${report}\n\nDone, as written`,
      );
    });

    test("a child at its agent's step limit fails, merges nothing, and can be continued", async () => {
      host.model.script((request) => {
        if (!isChildRequest(request)) {
          const [firstResult] = request.toolResults;
          if (!firstResult) return createTaskCall("files", { agent: "brief", isolate: true, sync: true });
          if (request.step > 1) return "noted";
          expect(host.sandbox.exists("half.txt")).toBe(false);
          return createToolCall("background_task", {
            session_id: /bg_\w+/.exec(firstResult.text)[0],
            prompt: "Go on",
            sync: true,
          });
        }
        if (request.lastUser === "Go on") return "All written.";
        return request.transcript.includes("MAXIMUM STEPS") ? "I wrote one file." : write("half.txt", "x");
      });
      await host.prompt(await host.createSession(), "go");
      const [firstResult, secondResult] = getParentRequests(host).at(-1).toolResults;
      expect(firstResult.text).toMatch(/state="failed".*`steps`.*I wrote one file.*To continue it/s);
      expect(secondResult.text).toContain('state="completed"');
      expect(host.sandbox.read("half.txt")).toBe("x");
    });
  },
);

/**
 * Converts an `edit` call to a call of the patch tool `tool`. A patch replaces whole lines, and each edit of the demo
 * scenario is within one line.
 */
function toPatchCall(tool: string, toolCall) {
  if (toolCall.name !== "edit") return toolCall;
  const { filePath, path = filePath, oldString, newString } = toolCall.args;
  const line = readSampleRepository()
    [path].split("\n")
    .find((text) => text.includes(oldString));
  const patchLines = [`*** Update File: ${path}`, "@@", `-${line}`, `+${line.replace(oldString, newString)}`];
  return { name: tool, args: { patchText: ["*** Begin Patch", ...patchLines, "*** End Patch"].join("\n") } };
}
