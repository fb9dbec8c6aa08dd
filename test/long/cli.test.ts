import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createOpunCli } from "../support/cli";
import { createHostToolCalls } from "../support/delegation";
import { launchProcess, waitUntil } from "../support/driver";
import { answerStep, ESSAY_PROJECT, listRequestedSteps } from "../support/essay-project";
import { connectMcp } from "../support/mcp";
import { createToolCall, NO_RESPONSE } from "../support/model";
import { describeEachHost, selectTestForHost } from "../support/suite";
import { HAS_TMUX } from "../support/terminal";

if (!HAS_TMUX) console.warn("tmux is not installed, so the tests in a terminal are skipped.");

describeEachHost("the opun command", ESSAY_PROJECT, (host) => {
  const testOnHost2 = selectTestForHost(host, 2);
  const getCli = () => createOpunCli(host.sandbox, host.binary);
  const getRequestedSteps = () => listRequestedSteps(host);
  const hangOnPolish = (request) => (request.firstUser.startsWith("POLISH") ? NO_RESPONSE : answerStep(request));
  const createSecretReadCall = () =>
    createToolCall("read", { [host.version === 1 ? "filePath" : "path"]: "secret.env" });
  const runInTerminal = (...args: string[]) => getCli().inTerminal(...args);

  test("no command inherits the password of the server that it starts", async () => {
    const command = "env | grep ^OPENCODE_.*PASSWORD=. | wc -l";
    const agents = [
      { id: "model", prompt: "ENV" },
      { id: "shell", run: command },
    ];
    host.sandbox.write({ "env.yaml": { name: "env", agents } });
    host.model.script(({ step }) => (step === 0 ? createHostToolCalls(host).shell(command) : "Seen."));
    expect(await getCli().run("run", "env.yaml")).toMatchObject({ code: 0, stdout: expect.stringMatching(/^0\s*$/) });
    expect(host.model.requests[1].toolResults[0].text).toMatch(/^0\s/);
  });

  test("the user's own plugins load beside ours", async () => {
    const plugin = join(host.sandbox.root, "theirs");
    const markerSource = `async () => (await import("node:fs")).writeFileSync(${JSON.stringify(join(plugin, "loaded"))}, "")`;
    host.sandbox.write({
      [join(plugin, "package.json")]: { name: "theirs", type: "module", main: "index.js" },
      [join(plugin, "index.js")]: `const mark = ${markerSource};
        export default { id: "theirs", server: () => mark().then(() => ({})), setup: mark };`,
      "opencode.json": { plugin: [plugin] },
    });
    expect((await getCli().run("run", "essay", "bees", "--dry-run")).code).toBe(0);
    expect(host.sandbox.exists(join(plugin, "loaded"))).toBe(true);
  });

  test("a dry run calls no model, and an unknown model is rejected", async () => {
    host.model.script(answerStep);
    const dryRun = await getCli().run("run", "essay", "bees", "--dry-run", "--model", "mock/m2");
    expect(dryRun).toMatchObject({ code: 0, stdout: expect.stringMatching(/mock\/m2[\s\S]*DRAFT on bees/) });
    const rejectedRun = await getCli().run("run", "essay", "bees", "--model", "mock/m9");
    expect(rejectedRun).toMatchObject({ code: 1, stderr: expect.stringContaining('no model "mock/m9"') });
    expect(getRequestedSteps()).toEqual([]);
  });

  testOnHost2("a failed run exits 1, and its resume repeats no finished step", async () => {
    host.model.script((request) =>
      request.firstUser.startsWith("POLISH") ? { error: { status: 400 } } : answerStep(request),
    );
    const failedRun = await getCli().run("run", "essay", "-v", "topic=bees", "--json");
    const { id, steps } = JSON.parse(failedRun.stdout);
    expect([failedRun.code, ...steps.map(({ state }) => state)]).toEqual([1, "completed", "failed"]);
    expect(failedRun.stderr).toContain(`opun run --resume ${id}`);
    host.model.script(answerStep);
    expect(await getCli().json("runs", "resume", id)).toMatchObject({ id, state: "completed", output: "A fine text." });
    expect(getRequestedSteps()).toEqual(["POLISH"]);
  });

  test("a killed command also terminates its OpenCode server, and leaves a run that can be resumed", async () => {
    host.model.script(hangOnPolish);
    const cliProcess = getCli().start(["run", "essay", "bees"]);
    const request = await waitUntil(() => host.model.requests[1]);
    await cliProcess.end("SIGKILL");
    await waitUntil(() => request.closed);
    await waitUntil(async () => (await getCli().json("runs", "show", "last")).state === "interrupted");
    host.model.script(answerStep);
    expect(await getCli().json("run", "--resume", "last")).toMatchObject({ state: "completed" });
    expect(getRequestedSteps()).toEqual(["POLISH"]);
  });

  test("without a terminal, a permission request is denied and the run continues", async () => {
    host.model.script(({ firstUser, step }) =>
      firstUser.startsWith("PEEK") && step === 0 ? createSecretReadCall() : "Fine.",
    );
    expect(await getCli().json("run", "talk")).toMatchObject({ state: "completed" });
    expect(host.model.requests[1].newResults[0].text).toContain("Nobody is here");
  });

  testOnHost2("one SIGINT cancels a subagent, and does not count as two", async () => {
    host.model.script(() => NO_RESPONSE);
    const cliProcess = getCli().start(["subagent", "execute", "critic", "LOOK", "--json"]);
    await waitUntil(() => host.model.requests[0]);
    cliProcess.child.kill("SIGINT");
    const { code, stdout } = await cliProcess.ended;
    expect([code, JSON.parse(stdout).state]).toEqual([130, "cancelled"]);
  });

  testOnHost2.skipIf(!HAS_TMUX)("in a terminal: pick, fill in, watch, press Ctrl-C, resume", async () => {
    host.model.script(hangOnPolish);
    const terminal = runInTerminal("run");
    let id: string;
    try {
      await terminal.waitForText("Which workflow?", "essay");
      terminal.press("Enter");
      await terminal.waitForText("topic: What it is about");
      terminal.press("-l", "moths");
      terminal.press("Enter");
      await terminal.waitForText(/✓ draft/, /polish.*mock\/m1/);
      const request = await waitUntil(() => host.model.requests[1]);
      terminal.press("C-c");
      id = /opun run --resume (run_\w+)/.exec(await terminal.waitForText("exit 130"))[1];
      await waitUntil(() => request.closed);
    } finally {
      await terminal.close();
    }
    host.model.script(answerStep);
    const resumeTerminal = runInTerminal("run", "--resume", id);
    await resumeTerminal.waitForText(/✓ polish/, "A fine text.", "exit 0").finally(resumeTerminal.close);
    expect(getRequestedSteps()).toEqual(["POLISH"]);
  });

  test.skipIf(!HAS_TMUX)("in a terminal, the user answers a permission, a question and a conversation", async () => {
    const questions = [{ header: "Fruit", question: "Which fruit?", options: [{ label: "Fig", description: "Soft" }] }];
    host.model.script(({ firstUser, step }) => {
      if (firstUser.startsWith("CHAT")) return step === 0 ? "Shall I stop?" : "Stopping then.";
      if (step > 0) return "Fine.";
      return firstUser.startsWith("PEEK") ? createSecretReadCall() : createToolCall("question", { questions });
    });
    const terminal = runInTerminal("run", "talk");
    const typeReply = (text: string) => {
      terminal.press("-l", text);
      terminal.press("Enter");
    };
    try {
      await terminal.waitForText("needs permission", "secret.env", "Allow it?");
      terminal.press("Down", "Enter");
      await terminal.waitForText("Which fruit?", "Your answer");
      typeReply("medlar");
      await terminal.waitForText("Shall I stop?", "press Enter to go on");
      typeReply("please do");
      await terminal.waitForText(/Stopping then\.[\s\S]*press Enter to go on/);
      terminal.press("Enter");
      await terminal.waitForText("exit 0");
    } finally {
      await terminal.close();
    }
    const transcripts = host.model.requests.map(({ transcript }) => transcript).join("\n");
    for (const word of ["quince", "medlar", "please do"]) expect(transcripts).toContain(word);
  });

  test("setup registers the plugin once, and doctor then finds nothing to fix", async () => {
    expect((await getCli().json("doctor")).fixes).toEqual([expect.stringContaining("opun setup")]);
    const getConfigPath = (name: string) => join(host.sandbox.home, ".config/opencode", name);
    for (const expectedOutput of ["Registered the plugin", "already registered"])
      expect((await getCli().run("setup")).stdout).toContain(expectedOutput);
    expect(JSON.parse(readFileSync(getConfigPath("opencode.json"), "utf8")).plugin).toHaveLength(1);
    expect(host.sandbox.exists(getConfigPath("tui.json"))).toBe(host.version === 1);
    const { fixes, agents, openCode } = await getCli().json("doctor");
    expect([fixes, openCode.version[0]]).toEqual([[], `${host.version}`]);
    expect(agents).toContainEqual({ name: "critic", source: "opun", models: ["mock/m2"] });
  });

  test("--attach uses a running server with its password, and another process can cancel the run", async () => {
    await getCli().run("setup");
    const passwordEnv = { OPENCODE_SERVER_PASSWORD: "sesame", OPENCODE_PASSWORD: "sesame" };
    const sandbox = { ...host.sandbox, env: { ...host.sandbox.env, ...passwordEnv } };
    const server = launchProcess(host.binary, ["serve", "--hostname", "127.0.0.1", "--port", "0"], sandbox);
    try {
      const url = await waitUntil(() => /listening on (http:\S+)\s/.exec(server.output.stdout)?.[1]);
      const args = ["run", "essay", "bees", "--attach", url];
      expect((await createOpunCli(host.sandbox).run(...args)).stderr).toContain("OPENCODE_SERVER_PASSWORD");
      host.model.script(hangOnPolish);
      const cliProcess = createOpunCli(sandbox).start(args);
      await waitUntil(() => host.model.requests[1]);
      expect((await getCli().run("runs", "cancel", "last")).stdout).toContain("cancelled");
      expect((await cliProcess.ended).code).toBe(1);
      host.model.script(answerStep);
      expect(await createOpunCli(sandbox).json("run", "--resume", "last", "--attach", url)).toMatchObject({
        state: "completed",
      });
      // The server keeps running, so a wake of either run's session would appear as a request by the end of one more
      // run.
      await createOpunCli(sandbox).run(...args);
      expect(getRequestedSteps()).toEqual(["POLISH", "DRAFT", "POLISH"]);
      const mcp = await connectMcp("stdio", sandbox, { args: ["--attach", url] });
      const mcpResult = await mcp.call("workflow_essay", { topic: "bees" }).finally(mcp.close);
      expect(mcpResult).toEqual({ isError: false, text: expect.stringContaining("A fine text.") });
    } finally {
      await server.end("SIGTERM");
    }
  });
});
