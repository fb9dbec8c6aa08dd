import { describe, expect, test } from "bun:test";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { WarmPrefixes } from "../../../../src/app/warm-prefixes";
import { formatMovedPrefix, splitSharedPrefix } from "../../../../src/hosts/shared-prefix";
import { createBarrier, useIsolatedProjects } from "../../../support/isolated-project";
import { ALLOW_ALL, useWorkflowProjects } from "../../../support/workflows";

const createProject = useWorkflowProjects();
const createIsolatedProject = useIsolatedProjects();
const SPEC = "Keep it small.\n".repeat(20);
const flushEventLoop = () => new Promise(setImmediate);

async function runStepForTurns(step, files = {}, prepareProject = (_project) => {}) {
  const project = await createProject({ workflows: { w: { agents: [step] } }, files: { "spec.md": SPEC, ...files } });
  prepareProject(project);
  expect((await project.run({ name: "w" })).state).toBe("completed");
  return project.host.turns;
}

describe("the prompt prefix that items share", () => {
  test.each([
    ["{{file:spec.md}}Look at {{item}}.\nThen stop.", ["a", "b"], SPEC],
    ["{{file:spec.md}}Look at {{item.name}}.", [{ name: "a" }, { name: "b" }], SPEC],
    ["{{file:spec.md}}Number {{index}}\n{{item}}", ["a", "b"], SPEC],
    ["{{file:spec.md}}{{#if item.hard}}Think.\n{{/if}}Go.", [{ hard: true }, { hard: false }], SPEC],
    ["{{file:spec.md}}Do your best.\n", ["a", "b"], SPEC],
    ["Look at {{item}}.\n{{file:spec.md}}", ["a", "b"], undefined],
  ])("of %j", async (prompt, for_each, expectedPrefix) => {
    const turns = await runStepForTurns({ prompt, for_each });
    expect(turns.map(({ sharedPrefix }) => sharedPrefix)).toEqual([expectedPrefix, expectedPrefix]);
  });

  test("ends before the checkout's path, which differs in each worktree", async () => {
    const project = await createIsolatedProject(
      [{ prompt: "{{file:spec.md}}In {{where}}\nDo {{item}}", for_each: ["a"], isolate: true }],
      {
        files: { "spec.md": SPEC },
      },
    );
    await project.run({ name: "w", variables: { where: project.directory } });
    const [{ sharedPrefix, text, worktree }] = project.host.turns;
    expect([sharedPrefix, text]).toEqual([SPEC, `${SPEC}In ${worktree}\nDo a`]);
  });
});

describe("an item that names a file", () => {
  const getAttachmentNames = (turns) => turns.flatMap(({ files }) => files.map(({ name }) => name));

  test("has the file attached, as does an item with a `file` or `path` field", async () => {
    const files = { "a.js": "one\r\ntwo\r\n", "b.js": "b", "c.js": "c" };
    const turns = await runStepForTurns(
      { prompt: "Do {{item}}", for_each: ["a.js", { file: "b.js" }, { path: "c.js" }] },
      files,
    );
    expect(getAttachmentNames(turns).sort()).toEqual(["a.js", "b.js", "c.js"]);
    const { url } = turns.find(({ text }) => text === "Do a.js").files[0];
    expect(atob(url.split(",")[1])).toEndWith("\n1: one\n2: two");
  });

  test("reruns under --changed when that file changes, even if its agent read nothing", async () => {
    const workflows = { w: { agents: [{ prompt: "Do {{item}}", for_each: ["a.js", "b.js"] }] } };
    const project = await createProject({ workflows, files: { "a.js": "a", "b.js": "b" } });
    await project.run({ name: "w" });
    project.write("b.js", "changed");
    await project.run({ name: "w", changed: true });
    expect(project.prompts().slice(2)).toEqual(["Do b.js"]);
  });

  test("has no attachment if the file is missing, large, binary, external or under its own AGENTS.md", async () => {
    const files = {
      big: "x".repeat(40_000),
      bytes: "\0",
      "../outside": "x",
      "sub/in/a.js": "a",
      "sub/AGENTS.md": "Rules",
    };
    const for_each = ["gone", "big", "bytes", "../outside", "link", "sub", "sub/in/a.js", "diff", "x".repeat(5000)];
    const turns = await runStepForTurns({ prompt: "Do {{item}}", for_each }, files, ({ directory, host }) => {
      symlinkSync(join(directory, "../outside"), join(directory, "link"));
      for (const { rules } of host.catalog.agents)
        rules.push({ action: "external_directory", resource: "*", effect: "ask" });
    });
    expect([turns.length, getAttachmentNames(turns)]).toEqual([for_each.length, []]);
  });

  test.each([
    ["the caller may not read it", "deny", (project) => project.caller.agentRules],
    ["the caller must ask", "ask", (project) => project.caller.sessionRules],
    [
      "its agent may not read it",
      "deny",
      ({ host }) => host.catalog.agents.find(({ name }) => name === "opun-step").rules,
    ],
  ])("has no attachment if %s", async (_, effect, getRules) => {
    const turns = await runStepForTurns(
      { prompt: "Do {{item}}", for_each: ["a.js", "key"] },
      { "a.js": "a", key: "k" },
      (project) => {
        project.caller.ask = () => expect.unreachable();
        getRules(project).push({ ...ALLOW_ALL, action: "read", resource: "key", effect });
      },
    );
    expect(getAttachmentNames(turns)).toEqual(["a.js"]);
  });

  test.each([
    [{ prompt: "Do {{item}}", files: ["{{item}}"] }, ["a.js"]],
    [{ prompt: "Do {{item}}: {{file:{{item}}}}" }, []],
  ])("does not get the file twice: %j", async (step, expectedNames) => {
    expect(getAttachmentNames(await runStepForTurns({ ...step, for_each: ["a.js"] }, { "a.js": "a" }))).toEqual(
      expectedNames,
    );
  });
});

describe("a plain step's tools", () => {
  const getDeniedTools = ([{ spec }]) =>
    ["todowrite", "question", "execute", "webfetch"].filter((tool) =>
      spec.rules.some(({ action, effect }) => action === tool && effect === "deny"),
    );

  test("include Code Mode only with MCP servers, and `question` only outside for_each", async () => {
    expect(getDeniedTools(await runStepForTurns({ prompt: "Go", for_each: ["a"] }))).toEqual([
      "todowrite",
      "question",
      "execute",
    ]);
    const turnsWithServer = await runStepForTurns({ prompt: "Go" }, {}, ({ host }) =>
      host.catalog.mcpServers.push("wiki"),
    );
    expect(getDeniedTools(turnsWithServer)).toEqual(["todowrite"]);
    expect(getDeniedTools(await runStepForTurns({ prompt: "Go", settings: { tools: ["*"] } }))).toEqual([]);
  });
});

describe("prompt cache warming", () => {
  test("siblings call the model once the first one's reply has begun", async () => {
    const waitForAllSiblings = createBarrier(3);
    const events = [];
    const script = async ({ awaitCache, onProgress }) => {
      await waitForAllSiblings();
      await awaitCache("system");
      if (events.push("called") > 1) return "Done.";
      await flushEventLoop();
      events.push("begun");
      onProgress({ type: "phase", phase: "writing" });
      await flushEventLoop();
      events.push("ended");
      return "Done.";
    };
    const project = await createProject({
      workflows: { w: { agents: [{ prompt: "{{item}}", for_each: [1, 2, 3] }] } },
      script,
    });
    await project.run({ name: "w" });
    expect(events).toEqual(["called", "begun", "called", "called", "ended"]);
  });

  function createWarmPrefixes() {
    const clock = {
      time: 0,
      timers: [],
      now: () => clock.time,
      schedule: (_, callback) => clock.timers.push(callback) && (() => {}),
    };
    const prefixes = new WarmPrefixes(clock);
    return {
      clock,
      waitUntilCached: (key = "a", signal = new AbortController().signal) => prefixes.waitUntilCached(key, signal),
    };
  }

  test("the wait is bounded, and ends when the task is cancelled", async () => {
    const { clock, waitUntilCached } = createWarmPrefixes();
    await waitUntilCached();
    expect(await waitUntilCached("a", AbortSignal.abort())).toBeUndefined();
    const pendingWait = waitUntilCached();
    clock.timers.at(-1)();
    expect(await pendingWait).toBeUndefined();
    expect(await waitUntilCached()).toBeUndefined();
  });

  test("a different prefix does not wait, and a failed or expired prefix is written again", async () => {
    const { clock, waitUntilCached } = createWarmPrefixes();
    const reportCacheWrite = await waitUntilCached();
    expect(await waitUntilCached("b")).toBeFunction();
    const pendingWait = waitUntilCached();
    reportCacheWrite(false);
    await pendingWait;
    (await waitUntilCached())(true);
    expect(await waitUntilCached()).toBeUndefined();
    clock.time += 5 * 60_000;
    expect(await waitUntilCached()).toBeFunction();
  });
});

test("a long shared prefix moves to the system prompt only for the GPT models that cache nowhere else", () => {
  const sharedPrefix = "Apply the rule.\n".repeat(300);
  const createTurn = (id: string, prefix = sharedPrefix) => ({
    model: { provider: "openai", id },
    sharedPrefix: prefix,
  });
  const newModels = ["gpt-5.6", "openai/GPT-5.6-sol", "databricks-gpt-5-6", "gpt-5.10", "gpt-6-luna"];
  const otherModels = ["gpt-5.5", "gpt-5-2025-08-07", "gpt-35-turbo", "gpt-4.1", "gpt-oss-120b", "gemini-3-pro"];
  expect([...newModels, ...otherModels].filter((id) => formatMovedPrefix(createTurn(id)))).toEqual(newModels);
  expect(formatMovedPrefix(createTurn("gpt-5.6"))).toContain(sharedPrefix);
  expect(splitSharedPrefix(createTurn("gpt-5.6"), `${sharedPrefix}Item`)).toEqual({ remainder: "Item" });
  expect(splitSharedPrefix(createTurn("gpt-5.6", "Short.\n"), "Short.\nItem")).toBeUndefined();
});
