// Tests the built CLI's scripting flags and its messages, with an OpenCode executable that fails to start.

import { afterEach, describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { createOpunCli } from "../../../support/cli";
import { waitUntil } from "../../../support/driver";
import { connectMcp } from "../../../support/mcp";
import { createSandbox } from "../../../support/sandbox";

const WORKFLOWS = {
  ship: `agents:
  - {id: build, run: "echo built >> log.txt"}
  - {id: send, approve: "Send it?\\nIt goes to everyone.", run: "echo sent >> log.txt"}`,
  old: "variables: [{name: approve}, {name: max_cost}]\nagents: [{id: a, run: 'echo {{approve}} {{max_cost}}'}]",
  slow: "agents: [{id: a, run: 'echo HERON', settings: {wait_for_file: go}}]",
  wipe: "agents: [{id: a, run: 'rm -r docs'}]",
  edit: "agents: [{id: a, run: 'echo one > a.txt'}, {id: b, run: 'echo two > b.txt'}]",
  both: "agents: [{id: a, isolate: true, run: 'echo one > a.txt'}, {id: b, isolate: true, run: 'echo two > b.txt'}]",
  busy: `agents:
  - {id: a, land: hold, run: 'echo one > a.txt'}
  - {id: b, land: hold, run: 'echo two > b.txt'}
  - {id: c, isolate: true, run: 'echo three > c.txt'}
  - {id: d, run: 'touch waiting; until [ -e go ]; do sleep 0.05; done'}`,
  keyed: "agents: [{id: a, run: 'echo {{env.NOT_SET}}'}]",
};

const cleanups = [];
afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
});

function createCliFixture(files = {}) {
  const workflows = Object.entries(WORKFLOWS).map(([name, text]) => [`.opencode/opun/workflows/${name}.yaml`, text]);
  const sandbox = createSandbox("http://127.0.0.1:1", {
    plugin: false,
    config: { permission: { bash: { "rm *": "deny" } } },
    files: { ...Object.fromEntries(workflows), ...files, opencode: "#!/bin/sh\ntouch started\nexit 1\n" },
  });
  cleanups.push(() => sandbox.remove());
  chmodSync(join(sandbox.project, "opencode"), 0o755);
  return { sandbox, ...createOpunCli(sandbox, join(sandbox.project, "opencode")) };
}

describe("run", () => {
  test("exits with 3 and prints the full question at an approval, which --approve grants in advance", async () => {
    const { run, sandbox } = createCliFixture();
    expect(await run("run", "ship")).toMatchObject({
      code: 3,
      stderr: expect.stringContaining("\n  It goes to everyone."),
    });
    expect(await run("run", "ship", "--approve", "sned")).toMatchObject({ code: 2 });
    expect(await run("run", "--resume", "last", "--approve", "send", "--max-cost", "$1")).toMatchObject({ code: 0 });
    expect(sandbox.read("log.txt")).toBe("built\nsent\n");
  });

  test("--from-step reruns a completed run from that step, and prints the resume summary first", async () => {
    const { run, sandbox } = createCliFixture();
    await run("run", "ship", "--approve=send");
    const { code, stderr } = await run("run", "--resume", "last", "--from-step", "send", "--approve=send");
    expect([code, stderr.slice(0, 8)]).toEqual([0, "Resuming"]);
    expect(sandbox.read("log.txt")).toBe("built\nsent\nsent\n");
  });

  test("a flag sets the workflow variable of the same name, even if it is also a newer built-in flag", async () => {
    expect((await createCliFixture().run("run", "old", "--max-cost=none", "--approve")).stdout).toBe("true none\n");
  });

  test("--land hold holds the work even if it also sets a variable, and --from-step reruns", async () => {
    const { run, sandbox } = createCliFixture({
      "w.yaml": "variables: [{name: from_step, default: x}]\nagents: [{id: a, run: 'echo {{land}} | tee a.txt'}]",
    });
    expect((await run("run", "./w.yaml", "--land", "hold")).stdout).toBe("hold\n");
    expect(sandbox.exists("a.txt")).toBe(false);
    expect((await run("run", "--resume", "last", "--from-step", "a")).code).toBe(0);
  });

  test("credentials are masked in a log that also receives stderr, and exact in a pipe", () => {
    const { sandbox, command } = createCliFixture({
      "w.yaml": "agents: [{id: a, run: 'echo $API_TOKEN'}]",
      ".opencode/opun/promptgarden/p.md": "{{env.API_TOKEN}}",
    });
    const env = { ...sandbox.env, API_TOKEN: "heron-12345678" };
    const runInShell = (line: string) =>
      execFileSync("sh", ["-c", `"$@" ${line}`, "sh", ...command], {
        cwd: sandbox.project,
        env,
        stdio: "pipe",
      }).toString();
    expect(runInShell("run ./w.yaml")).toBe("heron-12345678\n");
    for (const line of ["run ./w.yaml 2>&1", "prompt p 2>&1", "prompt p --json"]) {
      const log = runInShell(line);
      expect(log).toContain("⟦env.API_TOKEN⟧");
      expect(log).not.toContain("heron");
    }
  });

  test.each([
    [["run", "nothing"], "not-found"],
    [["run", "ship", "--max-cost", "lots"], "usage"],
    [["runs", "show", "a", "b"], "usage"],
    [["run", "wipe"], "refused"],
  ])("%j fails with a JSON error", async (args, code) => {
    expect(await createCliFixture().json(...args)).toEqual({ error: { code, message: expect.any(String) } });
  });
});

describe("isolated work", () => {
  test("is held by --land, read as a patch, and then applied or discarded", async () => {
    const { run, json, sandbox } = createCliFixture();
    await run("run", "edit", "--land", "hold");
    expect((await run("runs", "diff", "last")).stdout).toMatch(/^diff --git a\/a.txt.*\+one.*\+two\n$/s);
    expect((await run("runs", "discard", "last")).stdout).toContain("Discarded");
    expect([(await run("runs", "apply", "last")).code, sandbox.exists("a.txt")]).toEqual([1, false]);
    await run("run", "edit", "--land=HOLD");
    expect((await json("runs", "apply", "last")).files).toEqual(["a.txt", "b.txt"]);
    expect(sandbox.read("b.txt")).toBe("two\n");
  });

  test("that is held survives a prune until it is applied", async () => {
    const { run, json, sandbox } = createCliFixture();
    await run("run", "edit", "--land", "hold");
    expect(await json("runs", "prune", "--all")).toMatchObject({
      removed: [],
      kept: [{ why: expect.stringContaining("holds work") }],
    });
    await run("runs", "apply", "last");
    expect(sandbox.read("b.txt")).toBe("two\n");
    expect((await json("runs", "prune", "--all")).removed).toHaveLength(1);
  });

  test("that is applied, discarded or reverted during its run has that state in the run's result", async () => {
    const { run, start, json, sandbox } = createCliFixture();
    const cliProcess = start(["run", "busy"]);
    await waitUntil(() => sandbox.exists("waiting"));
    const [{ id }] = await json("runs");
    for (const [index, action] of ["apply", "discard", "revert"].entries())
      expect((await run("runs", action, `${id}.${index + 1}`)).code).toBe(0);
    sandbox.write({ go: "" });
    const { stderr } = await cliProcess.ended;
    expect(stderr).toContain("changed a.txt");
    expect(stderr).not.toMatch(/Held, not in your files|changed c.txt/);
    expect((await run("runs", "apply", id)).stderr).toContain("has no pending changes");
    expect(["a.txt", "b.txt", "c.txt"].map(sandbox.exists)).toEqual([true, false, false]);
  });

  test("is committed to the branch given by --branch", async () => {
    const { run, sandbox } = createCliFixture();
    expect((await run("run", "edit", "--branch", "topic")).code).toBe(0);
    const committedContent = execFileSync("git", ["show", "topic:a.txt"], { cwd: sandbox.project, encoding: "utf8" });
    expect([committedContent, sandbox.exists("a.txt")]).toEqual(["one\n", false]);
  });

  test("is reverted for a whole run", async () => {
    const { run, sandbox } = createCliFixture();
    await run("run", "both");
    expect((await run("runs", "revert", "last")).stdout).toMatch(/^Reverted run_\w+: a.txt, b.txt/);
    expect([sandbox.exists("a.txt"), sandbox.exists("b.txt")]).toEqual([false, false]);
  });
});

describe("messages are relevant to the command", () => {
  test("a denied shell workflow does not start OpenCode, and check rejects it too", async () => {
    const { run, sandbox } = createCliFixture();
    expect((await run("run", "wipe")).stderr).toContain("The bash permission denies");
    const { code, stdout } = await run("check");
    expect([code, sandbox.exists("started")]).toEqual([1, false]);
    expect(stdout).toMatch(
      /keyed.yaml.*warning: .*NOT_SET is not set.*\n.*wipe.yaml.*error: The bash permission denies/,
    );
  });

  test("a run does not report errors in unrelated workflow files", async () => {
    const { run } = createCliFixture({ ".opencode/opun/workflows/broken.yaml": "agents: [" });
    expect(await run("run", "old")).toMatchObject({ code: 0, stderr: expect.not.stringContaining("broken") });
    expect((await run("run", "broken")).stderr).toContain("broken.yaml");
  });

  test("an unknown command is reported with a suggestion", async () => {
    const { stderr } = await createCliFixture().run("runs", "shwo", "last");
    expect(stderr).toContain('There is no command "opun runs shwo". Did you mean "show"?');
  });
});

test("an MCP client gets a long run's id before the timeout, then its result, and can resume from a step", async () => {
  const { sandbox } = createCliFixture();
  const env = { ...sandbox.env, OPUN_MCP_WAIT: "0.3" };
  const { call, close } = await connectMcp("stdio", { ...sandbox, env });
  cleanups.push(close);
  async function waitForResult(task_id) {
    const { text } = await call("task_status", { task_id, wait: true });
    return text.includes("It goes on") ? waitForResult(task_id) : text;
  }
  const initialResponse = await call("workflow_slow");
  expect(initialResponse).toMatchObject({
    isError: false,
    text: expect.stringContaining("Get its result with task_status"),
  });
  const [task_id] = initialResponse.text.match(/run_\w+/);
  sandbox.write({ go: "" });
  expect(await waitForResult(task_id)).toMatch(/completed.*HERON/s);
  expect((await call("task_resume", { task_id, from_step: "a" })).text).toStartWith(`Resuming ${task_id}`);
  expect(await waitForResult(task_id)).toMatch(/completed.*HERON/s);
});
