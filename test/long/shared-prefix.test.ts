// Sibling sessions are billed once for their shared prompt prefix, and their prompts stay complete.
import { beforeEach, expect, test } from "bun:test";
import {
  countOccurrences,
  createDelegationScript,
  createHostToolCalls,
  getBriefName,
  getChildRequests,
} from "../support/delegation";
import { createToolCall } from "../support/model";
import { PromptCache } from "../support/prompt-cache";
import { describeEachHost } from "../support/suite";

const FILES = ["src/a.js", "src/b.js", "src/c.js"];
const SPEC = "Every module states its version.\n".repeat(200);
const PRICED_MODEL = { cost: { input: 1, output: 5, cache_read: 0.1, cache_write: 1.25 } };

describeEachHost(
  "a shared prefix",
  {
    // A built-in plugin of 1.x removes `max_output_tokens` from requests to OpenAI.
    tuned: false,
    files: {
      ...Object.fromEntries(FILES.map((path) => [path, `// ${path}\nversion 1\n`])),
      "AGENTS.md": "Indent with tabs.\n",
      "spec.md": SPEC,
      "lib/AGENTS.md": "In lib, use spaces.\n",
      "lib/d.js": "version 1\n",
    },
    providers: { anthropic: { "claude-sonnet-4-6": PRICED_MODEL }, openai: { "gpt-5.4": PRICED_MODEL } },
    config: { provider: { anthropic: { npm: "@ai-sdk/anthropic" }, openai: { npm: "@ai-sdk/openai" } } },
  },
  (host) => {
    const { edit, write, shell } = createHostToolCalls(host);
    const step = { id: "edit", for_each: FILES, prompt: "{{file:spec.md}}\nUpdate brief:{{item}}", isolate: true };
    const runWorkflow = async (answerChild, options = {}, steps = [step]) => {
      host.model.script(createDelegationScript([createToolCall("workflow_run", { steps, sync: true })], answerChild));
      await host.prompt(await host.createSession(), "go", options);
      expect(host.model.requests.flatMap(({ validationErrors }) => validationErrors)).toEqual([]);
    };
    beforeEach(() => void host.sandbox.git("checkout", "--", "."));

    test("items in different worktrees read one system prompt and one prompt prefix from the cache", async () => {
      const cache = new PromptCache((text) => text.length);
      const uncachedSizes = new Map();
      await runWorkflow((request) => {
        const { commit, written, plain } = cache.lookUp(request.body);
        uncachedSizes.set(request, written + plain);
        commit();
        const path = getBriefName(request);
        const change = path === FILES[0] ? write(path, "version 2\n") : edit(path, "version 1", "version 2");
        return [change, shell("pwd")][request.step] ?? "Done.";
      });

      const [firstRequest, ...laterRequests] = getChildRequests(host);
      expect(firstRequest.system).toContain("Indent with tabs.");
      expect(firstRequest.system).not.toContain("Every module");
      expect(firstRequest.tools.filter((tool) => /todowrite|question|execute|^opencode_/.test(tool))).toEqual([]);
      expect(firstRequest.tools).toContain("webfetch");
      expect(uncachedSizes.get(firstRequest)).toBeGreaterThan(SPEC.length);
      for (const request of laterRequests) expect(uncachedSizes.get(request)).toBeLessThan(1000);
      for (const path of FILES) {
        const [initialRequest, , lastRequest] = getChildRequests(host, path);
        expect(initialRequest.transcript).toContain(`1: // ${path}\n2: version 1`);
        expect(countOccurrences(initialRequest.transcript, SPEC)).toBe(1);
        expect(initialRequest.transcript).toContain(
          `Your working directory, <worktree>, is ${lastRequest.newResults[0].text.trim()}.`,
        );
        expect(host.sandbox.read(path)).toContain("version 2");
      }
    });

    test("a step's files add the instructions of their subdirectory", async () => {
      await runWorkflow(() => "Done.", {}, [{ prompt: "brief:lib", files: ["lib/d.js"] }]);
      expect(countOccurrences(getChildRequests(host)[0].transcript, "In lib, use spaces.")).toBe(1);
    });

    test("OpenAI gets one cache key and one prompt prefix", async () => {
      await runWorkflow(() => "Done.", { model: "openai/gpt-5.4" });
      const [firstRequest, ...otherRequests] = getChildRequests(host);
      expect(firstRequest.body.prompt_cache_key).toBeString();
      expect(otherRequests).toHaveLength(2);
      for (const { body, system, messages } of otherRequests) {
        expect([body.prompt_cache_key, body.tools, system]).toEqual([
          firstRequest.body.prompt_cache_key,
          firstRequest.body.tools,
          firstRequest.system,
        ]);
        expect(messages[0].text).toStartWith(SPEC);
      }
    });
  },
);
