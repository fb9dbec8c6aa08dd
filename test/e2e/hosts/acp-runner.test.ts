// Tests the ACP client against `opencode acp`. The tests of the real agent CLIs are in test/clis.
import { afterAll, beforeAll, expect, test } from "bun:test";
import { join } from "node:path";
import { createAcpRunner } from "../../../src/hosts/acp/runner";
import { ALLOW_ALL, createPermissionRule, createSequenceScript, createWordServer, runTurn } from "../../support/acp";
import { waitUntil } from "../../support/driver";
import { startHost, type TestHost } from "../../support/harness";
import { createToolCall, NO_RESPONSE } from "../../support/model";

const model = { provider: "opencode", id: "", cli: true as const };
const createShellCall = (command: string) => createToolCall("bash", { command, description: "Test" });
let host: TestHost;
let runner;
let spec;
let session: string;
const runModelTurn = (turn = {}) => runTurn(runner, session, { model, ...turn });
const getLastRequest = () => host.model.requests.at(-1);

beforeAll(async () => {
  host = await startHost(1, { serve: false, plugin: false, config: { permission: { edit: "ask", bash: "ask" } } });
  const { env, project } = host.sandbox;
  const launchSpec = {
    name: "opencode",
    command: host.binary,
    args: ["acp"],
    env,
    promptingMode: "build",
    async removeTemporaryFiles() {},
  };
  runner = createAcpRunner({ env, launch: async () => launchSpec });
  const rules = [
    ALLOW_ALL,
    createPermissionRule("bash", "touch denied", "deny"),
    createPermissionRule("bash", "touch asked*", "ask"),
  ];
  spec = {
    title: "Test",
    agent: "any",
    model,
    rules,
    directory: project,
    mcpServers: [createWordServer("words", "gooseberry")],
  };
  session = await runner.open(spec);
});

afterAll(async () => {
  await runner?.release(session);
  await host?.close();
});

test("returns the last message as the answer, and reports tool calls and usage", async () => {
  const filePath = join(host.sandbox.project, "made.txt");
  const writeCall = { ...createToolCall("write", { filePath, content: "hello" }), text: "Writing." };
  host.model.script(createSequenceScript(writeCall, createToolCall("words_word"), "Written."));
  const files = [{ name: "pasted", url: "data:text/plain,quince" }];
  const { result, getEvents } = await runModelTurn({ system: "Be terse.", files });
  expect(result).toEqual({ ok: true, text: "Written." });
  expect(host.sandbox.read("made.txt")).toBe("hello");
  for (const fragment of ["Be terse.", "quince", "gooseberry"]) expect(getLastRequest().transcript).toContain(fragment);
  expect(getEvents("tool-started")[0].use).toMatchObject({ access: "edit", paths: [filePath] });
  expect(getEvents("tool-ended")).toHaveLength(2);
  expect(getEvents("usage")).toMatchObject([{ usage: { input: 100, output: 10 } }]);
});

test("a denied command is blocked inside a compound command, and the turn continues", async () => {
  host.model.script(
    createSequenceScript(createShellCall("echo hi && touch denied"), createShellCall("echo $(touch denied)")),
  );
  const { result, getEvents } = await runModelTurn();
  expect(result).toEqual({ ok: true, text: "Done." });
  expect(host.sandbox.exists("denied")).toBe(false);
  expect(getEvents("blocked")).toEqual([]);
});

test("the guard's denial message is sent to the model", async () => {
  host.model.script(createSequenceScript(createShellCall("touch guarded")));
  expect((await runModelTurn({ guard: async () => "Another task has it." })).result.ok).toBe(true);
  expect(host.sandbox.exists("guarded")).toBe(false);
  expect(getLastRequest().lastUser).toContain("Another task has it.");
});

test.each([
  ["asked-1", { allow: true }, { ok: true }],
  ["asked-2", { allow: false, text: "Not today." }, { ok: true }],
  ["asked-3", { allow: false }, { reason: "rejected" }],
])("the user's reply decides a permission request: %s %j", async (file, answer, expected) => {
  host.model.script(createSequenceScript(createShellCall(`touch ${file}`)));
  const { result, getEvents } = await runModelTurn({ answer });
  expect(result).toMatchObject(expected);
  expect(host.sandbox.exists(file)).toBe(answer.allow);
  expect(getEvents("unblocked")).toHaveLength(1);
});

test("a steering message reaches the model before the turn ends", async () => {
  let steerResult: Promise<boolean>;
  host.model.script(({ lastUser }) => {
    steerResult ??= runner.steer(session, "Also this.");
    return lastUser.includes("Also this.") ? "Both." : "One.";
  });
  expect((await runModelTurn()).result).toEqual({ ok: true, text: "Both." });
  expect(await steerResult).toBe(true);
  expect(await runner.steer(session, "Too late.")).toBe(false);
});

test("an abort closes the provider's connection", async () => {
  host.model.script(() => NO_RESPONSE);
  const controller = new AbortController();
  const turnPromise = runModelTurn({ signal: controller.signal });
  const request = await waitUntil(getLastRequest);
  controller.abort();
  expect((await turnPromise).result).toMatchObject({ reason: "aborted" });
  await waitUntil(() => request.closed);
});

test.each([
  [{ text: " " }, "empty"],
  [{ error: { status: 401, message: "Bad key" } }, "provider"],
])("%j fails as %s", async (answer, reason) => {
  host.model.script(() => answer);
  expect((await runModelTurn()).result).toMatchObject({ reason });
});

test("a released session can be continued in a new process", async () => {
  host.model.script(() => "Back.");
  await runner.release(session);
  expect((await runModelTurn()).result).toMatchObject({ reason: "host" });
  expect(await runner.open({ ...spec, existingSessionId: session })).toBe(session);
  expect((await runModelTurn()).result).toEqual({ ok: true, text: "Back." });
  expect(getLastRequest().transcript).toContain("Written.");
});
