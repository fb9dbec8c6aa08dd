// Tests the built CLI without OpenCode installed.
import { afterEach, describe, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, existsSync, lstatSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { resolveAppDirectories } from "../../../src/config/directories";
import { formatCost } from "../../../src/engine/usage";
import { Launcher } from "../../../src/operations/launch/launcher";
import { JobStore } from "../../../src/store/job-store";
import { createOpunCli, excludeBuiltIns } from "../../support/cli";
import { launchProcess, waitUntil } from "../../support/driver";
import { createSandbox, type Files, getBuiltPlugin, type Sandbox, type SandboxOptions } from "../../support/sandbox";
import { HAS_TMUX } from "../../support/terminal";

const GREET = `name: greet
description: Says hello
variables:
  - {name: who, required: true}
  - {name: mood, default: glad, enum: [glad, sad]}
agents:
  - {id: say, run: "echo {{who}} is {{mood}}", output: said.txt}
`;
const SHIP = `name: ship
agents:
  - {id: build, run: "echo built >> log.txt"}
  - {id: send, approve: "Send it?", run: "echo sent >> log.txt"}
`;
const NOTE = "---\nname: note\ndescription: A short note\n---\nDear {{who}},\n";
const LIBRARY: Files = {
  ".opun/workflows/greet.yaml": GREET,
  ".opun/workflows/ship.yaml": SHIP,
  ".opun/promptgarden/note.md": NOTE,
};

const sandboxes: Sandbox[] = [];
afterEach(() => {
  for (const sandbox of sandboxes.splice(0)) sandbox.remove();
});

function createCliFixture(options: SandboxOptions = {}) {
  const sandbox = createSandbox("http://127.0.0.1:1", { plugin: false, homeFiles: LIBRARY, ...options });
  sandboxes.push(sandbox);
  const opun = createOpunCli(sandbox);
  const store = new JobStore(resolveAppDirectories(sandbox.project, sandbox.env).data);
  return { sandbox, store, ...opun, getHomePath: (path: string) => join(sandbox.home, path) };
}

const createFailureMatcher = (code: number, text: string) => ({
  code,
  stdout: "",
  stderr: expect.stringContaining(text),
});

describe("run", () => {
  test("accepts variables in each of opun's syntaxes, and does not interpret them as shell code", async () => {
    const { run } = createCliFixture();
    const argumentLists = [
      ["--who=a; b", "--mood", "sad"],
      ["-v", "who=a; b,mood=sad"],
      ["a; b", "SAD"],
      ["--Mood=sad", "who=a; b"],
    ];
    for (const args of argumentLists)
      expect(await run("run", "greet", ...args)).toMatchObject({ code: 0, stdout: "a; b is sad\n" });
  });

  test("reports what is invalid in a command line, and starts no job", async () => {
    const { run, store } = createCliFixture({ files: { "m.yaml": GREET.replaceAll("who", "model") } });
    expect(await run("run", "greet")).toMatchObject(createFailureMatcher(2, "--who="));
    expect(await run("run", "greet", "--woh=x")).toMatchObject(createFailureMatcher(2, 'Did you mean "who"?'));
    expect(await run("run", "greet", "x", "cross")).toMatchObject(createFailureMatcher(2, "glad, sad"));
    expect(await run("run", "greet", "--who=a", "--who=b")).toMatchObject(createFailureMatcher(2, "twice"));
    expect(await run("run", "m.yaml", "--model=x")).toMatchObject(createFailureMatcher(2, "-v model="));
    expect(await run("run")).toMatchObject(createFailureMatcher(2, "greet, ship"));
    expect(await run("run", "gret")).toMatchObject(createFailureMatcher(1, 'Did you mean "greet"?'));
    expect(await run("run", "greet", "x", "--attach", "here")).toMatchObject(
      createFailureMatcher(1, "not a valid server URL"),
    );
    expect(await run("subagent", "execute", "explore", "Look.")).toMatchObject(
      createFailureMatcher(1, "OpenCode is not installed"),
    );
    expect(store.listJobIds()).toEqual([]);
  });

  test("does not start OpenCode for shell steps, and reports why it failed to start when needed", async () => {
    const { sandbox } = createCliFixture({ files: { "broken-host": "#!/bin/sh\necho out of order >&2\nexit 3\n" } });
    chmodSync(join(sandbox.project, "broken-host"), 0o755);
    const { run } = createOpunCli(sandbox, "./broken-host");
    expect((await run("run", "greet", "x")).code).toBe(0);
    expect(await run("subagent", "execute", "explore", "Look.")).toMatchObject(createFailureMatcher(1, "out of order"));
  });

  test.each([
    ["a deny", { permission: { bash: { "echo *": "deny" } } }, "denies"],
    ["an ask", { permission: { bash: "ask" } }, "nobody can be asked"],
    ["a 2.x rule", { permissions: [{ action: "shell", resource: "echo *", effect: "deny" }] }, "denies"],
    [
      "the orchestrator's own rule",
      { agent: { orchestrator: { permission: { bash: { "echo *": "deny" } } } } },
      "denies",
    ],
    ["a rule that cannot be read", { permission: { bash: "never" } }, "opencode.json:"],
  ])("obeys %s in opencode.json", async (_, config, expectedError) => {
    const { run, sandbox } = createCliFixture({ files: { "opencode.json": config } });
    expect(await run("run", "ship")).toMatchObject({ code: 1, stderr: expect.stringContaining(expectedError) });
    expect(sandbox.exists("log.txt")).toBe(false);
  });

  test("obeys a Markdown agent's permissions, and the subagent model set in opencode.json", async () => {
    const { sandbox } = createCliFixture({
      config: { agent: { scout: { model: "theirs/big" } } },
      pluginConfig: { providers: { qwen: "cli" } },
      files: {
        ".opencode/agents/orchestrator.md": '---\npermission:\n  bash: {"echo *": deny}\n---\n',
        ".opencode/opun/subagents/scout.yaml": "name: scout\nprovider: qwen\n",
      },
    });
    const { run } = createOpunCli(sandbox);
    expect(await run("run", "ship")).toMatchObject(createFailureMatcher(1, "denies"));
    expect(await run("subagent", "execute", "scout", "Look.")).toMatchObject(createFailureMatcher(1, "theirs/big"));
  });

  test("stops at an approval when unattended, and runs approve resumes from another directory", async () => {
    const { run, sandbox } = createCliFixture({ files: { "docs/a.md": "" } });
    expect(await run("run", "ship")).toMatchObject(createFailureMatcher(3, "opun runs approve run_"));
    const subdirectoryCli = createOpunCli({ ...sandbox, project: join(sandbox.project, "docs") });
    expect((await subdirectoryCli.run("runs", "approve", "last")).code).toBe(0);
    expect(sandbox.read("log.txt")).toBe("built\nsent\n");
    await run("run", "ship");
    expect(await run("runs", "reject", "last", "-m", "Not today")).toMatchObject(createFailureMatcher(1, "Not today"));
    expect(sandbox.read("log.txt")).toBe("built\nsent\nbuilt\n");
  });

  test("SIGINT terminates the step's processes and exits with 130", async () => {
    const { start, sandbox } = createCliFixture({
      files: { "w.yaml": "name: w\nagents: [{id: s, run: 'echo $$ > pid; sleep 600'}]" },
    });
    const cliProcess = start(["run", "w.yaml"]);
    const pid = await waitUntil(() => sandbox.exists("pid") && Number(sandbox.read("pid")));
    cliProcess.child.kill("SIGINT");
    expect(await cliProcess.ended).toMatchObject({ code: 130, stderr: expect.stringContaining("--resume run_") });
    expect(() => process.kill(pid, 0)).toThrow();
  });

  test("a SIGINT just as the run starts is neither lost nor counted twice", async () => {
    const { start } = createCliFixture({
      pluginConfig: { agents: { explore: { temperature: 0.5 } } },
      files: { "w.yaml": "name: w\nagents: [{id: s, run: 'sleep 600'}]" },
    });
    const cliProcess = start(["run", "w.yaml", "--json"]);
    while (!cliProcess.output.stderr.includes("running")) await once(cliProcess.child.stderr, "data");
    cliProcess.child.kill("SIGINT");
    expect(JSON.parse((await cliProcess.ended).stdout).state).toBe("cancelled");
  });

  test("a second SIGINT interrupts the run, and the result reports it", async () => {
    const ignoreSigtermScript = 'trap "" TERM; touch begun; sleep 600';
    const { start, sandbox } = createCliFixture({
      files: { "w.yaml": { name: "w", agents: [{ id: "s", run: ignoreSigtermScript }] } },
    });
    const cliProcess = start(["run", "w.yaml", "--json"]);
    await waitUntil(() => sandbox.exists("begun"));
    cliProcess.child.kill("SIGINT");
    await waitUntil(() => cliProcess.output.stderr.includes("Stopping"));
    cliProcess.child.kill("SIGINT");
    // On a slow machine, the first SIGINT may already have cancelled the run.
    expect(JSON.parse((await cliProcess.ended).stdout).state).toBeOneOf(["interrupted", "cancelled"]);
  });

  test("closing the launcher while a launch is being prepared starts no job", async () => {
    const { sandbox, store } = createCliFixture();
    const launcher = new Launcher(resolveAppDirectories(sandbox.project, sandbox.env), sandbox.env);
    const launchResult = launcher.launch({ run: { name: "ship" } }).catch((error) => error);
    await launcher.close();
    expect([await launchResult, store.listJobIds()]).toEqual([expect.any(Error), []]);
  });

  test("refactor runs a workflow and copies its outputs", async () => {
    const { run, sandbox } = createCliFixture();
    expect((await run("refactor", "-w", "greet", "-v", "who=Ann", "-o", "out", "--enable-mcp")).code).toBe(0);
    expect(sandbox.read("out/said.txt")).toContain("Ann is glad");
  });

  test.skipIf(!HAS_TMUX)("Enter at an approval only opens the pager, and an answer can have a note", async () => {
    const steps = [
      { id: "agree", approve: "Plan A" },
      { id: "build", run: "echo note={{agree.output}}" },
    ];
    const { inTerminal } = createCliFixture({ files: { "w.yaml": { steps } }, env: { PAGER: "tr P Q" } });
    const terminal = inTerminal("run", "w.yaml");
    try {
      await terminal.waitForText("Plan A", "Approve?");
      terminal.press("Enter");
      await terminal.waitForText(/Qlan A.*Stop with a note/s);
      terminal.press("Down", "Down", "Enter");
      await terminal.waitForText("What should the next steps know?");
      terminal.press("x", "Enter");
      await terminal.waitForText("note=x", "exit 0");
    } finally {
      await terminal.close();
    }
  });

  test.skipIf(!HAS_TMUX)("Ctrl-C at a prompt is not a rejection, and another terminal can answer", async () => {
    const { inTerminal, run, json, sandbox } = createCliFixture({
      config: { permission: { bash: { "echo built*": "ask" } } },
    });
    const firstTerminal = inTerminal("run", "ship");
    try {
      await firstTerminal.waitForText("echo built", "Allow it?");
      firstTerminal.press("Down", "Enter");
      await firstTerminal.waitForText("Send it?", "Approve?");
      firstTerminal.press("C-c");
      await firstTerminal.waitForText("opun runs approve", "exit 130");
    } finally {
      await firstTerminal.close();
    }
    const secondTerminal = inTerminal("runs", "resume", "last");
    try {
      await secondTerminal.waitForText("Approve?");
      expect(await json("runs")).toMatchObject([{ state: "waiting" }]);
      expect((await run("runs", "approve", "last")).stdout).toContain("Approved: Send it?");
      await secondTerminal.waitForText("exit 0");
    } finally {
      await secondTerminal.close();
    }
    expect(sandbox.read("log.txt")).toBe("built\nsent\n");
  });
});

describe("the library", () => {
  test("add, list, update and delete, with opun's flags", async () => {
    const { run, json, sandbox, getHomePath } = createCliFixture({
      homeFiles: {},
      files: { "g.yaml": `# Mine\n${GREET}`, "n.md": NOTE },
    });
    expect((await run("add", "--workflow", "--path", "g.yaml", "--name", "hi")).code).toBe(0);
    expect((await run("add", "prompt", "n.md", "--project")).code).toBe(0);
    expect(await run("add", "g.yaml", "--name", "hi")).toMatchObject(createFailureMatcher(2, "--force"));
    expect(await run("add")).toMatchObject(createFailureMatcher(2, "--path"));
    expect(excludeBuiltIns(await json("list"))).toMatchObject([
      { name: "hi", scope: "user" },
      { name: "note", scope: "project" },
    ]);
    expect((await run("list", "-w")).stdout).toMatch(/^Workflows\n {2}hi +Says hello\n {2}backlog \(built in\)/);
    expect(await json("list", "prompts")).toHaveLength(1);
    sandbox.write({ "g.yaml": `# Mine\n${GREET.replace("Says hello", "Waves")}`, "bad.yaml": "name: [" });
    expect((await run("update", "--workflow", "--name", "hi", "--path", "bad.yaml")).code).toBe(1);
    expect((await run("update", "--workflow", "--name", "hi", "--path", "g.yaml")).code).toBe(0);
    expect(sandbox.read(getHomePath(".opun/workflows/hi.yaml"))).toStartWith("# Mine\nname: hi\ndescription: Waves");
    expect(await run("update", "hi")).toMatchObject(createFailureMatcher(2, "--path"));
    expect((await run("update", "hi", "g.yaml")).code).toBe(0);
    expect(await run("delete", "hi")).toMatchObject(createFailureMatcher(2, "--force"));
    expect((await run("delete", "workflow", "--name", "hi", "--force")).code).toBe(0);
    expect(excludeBuiltIns(await json("list", "-w"))).toEqual([]);
  });

  test("subagents are created from flags, shown, found by capability and deleted", async () => {
    const { run, json } = createCliFixture();
    await run("subagent", "create", "-n", "tester", "-p", "qwen", "-c", "fuzzing, load", "-s", "explicit");
    expect(await json("subagent", "info", "tester")).toMatchObject({
      provider: "qwen",
      capabilities: ["fuzzing", "load"],
    });
    expect((await run("subagent", "list")).stdout).toMatch(/explore +built-in[\s\S]*tester +opun +qwen/);
    expect(await json("capability", "search", "fuzz")).toMatchObject([{ name: "tester" }]);
    expect(await json("capability", "list", "-t", "subagent", "-p", "claude")).toEqual([]);
    const deletion = await run("subagent", "delete", "tester");
    expect(deletion.code).toBe(0);
    expect(readFileSync(/Kept a copy as (.*\.bak)/.exec(deletion.stderr)[1], "utf8")).toContain("fuzzing");
    expect((await run("subagent", "delete", "explore")).stderr).toContain("is a built-in agent");
    expect((await run("subagent", "info", "tester")).code).toBe(1);
  });

  test("a prompt is rendered, and reads only files that the user's rules allow", async () => {
    const { run } = createCliFixture({
      files: { ".opencode/opun/promptgarden/leak.md": "{{file:a.env}}", "a.env": "KEY=1" },
    });
    expect(await run("prompt", "note", "--who={{x}} & co")).toMatchObject({ code: 0, stdout: "Dear {{x}} & co,\n" });
    expect(await run("prompt", "leak")).toMatchObject(createFailureMatcher(1, "a.env"));
  });

  test("control characters in a library file are not written to the terminal", async () => {
    const { run } = createCliFixture({
      homeFiles: { ".opun/workflows/a.yaml": GREET.replace("Says hello", '"a\\e[2Jb\\x9bc\\u202e"') },
    });
    for (const args of [["list"], ["list", "--json"], ["capability", "list"], ["complete", "--", "run", ""]])
      expect((await run(...args)).stdout).toMatch(/^[\n\t -~…]*greet[\n\t -~…]*$/);
  });

  test("check reports the position of each diagnostic, and fails only on errors", async () => {
    const { run, json } = createCliFixture({
      pluginConfig: { agents: { oracel: { model: "a/b" }, mine: { timeout: 5 } } },
      files: {
        ".opencode/agents/mine.md": "Mine.",
        "team.yaml": "default_provider: claude\nmcp_server: []\n",
        "own.yaml": "name: own\nagents:\n  - {id: a, subagent: mine, prompt: Hi}\n",
        "bad.yaml": "name: bad\nagents:\n  - id: a\n    subagent: explor\n    prompt: Hi\n",
      },
    });
    expect(await json("check")).toMatchObject({ errors: 0, diagnostics: [{ fix: 'Did you mean "oracle"?' }] });
    expect([(await run("check")).code, (await run("check", "--strict")).code]).toEqual([0, 1]);
    expect(await run("check", "own.yaml")).toMatchObject({ code: 0, stdout: "Checked 1 file: no problems.\n" });
    expect(await json("--config", "team.yaml", "check", "team.yaml")).toMatchObject({ errors: 0, warnings: 1 });
    expect(await json("check", "bad.yaml")).toMatchObject({ errors: 1, diagnostics: [{ line: 4, column: 5 }] });
  });

  test("list shows a workflow's command, and check reports a tool's missing workflow once", async () => {
    const { run, json } = createCliFixture({
      homeFiles: {
        ".opun/workflows/greet.yaml": `command: hi\n${GREET}`,
        ".opun/tools/wave.yaml": "id: wave\nworkflow_ref: gone\n",
      },
    });
    expect((await run("list", "-w")).stdout).toMatch(/^Workflows\n {2}greet \(\/hi\) +Says hello\n/);
    expect((await json("check")).diagnostics).toMatchObject([{ line: 2, cause: 'There is no workflow named "gone".' }]);
  });

  test("completion offers names, variables and their values", async () => {
    const { run } = createCliFixture();
    expect((await run("completion", "zsh")).stdout).toContain("opun complete");
    expect((await run("complete", "--", "run", "gr")).stdout).toStartWith("greet\tSays hello\n:");
    expect((await run("complete", "--", "run", "greet", "--mood", "")).stdout).toStartWith("glad\t\nsad");
    expect((await run("complete", "--", "add", "--path", "")).stdout).toBe(":0\n");
  });

  test.skipIf(!HAS_TMUX)("setup, add, subagent create and delete prompt in a terminal", async () => {
    const { inTerminal, json, sandbox, getHomePath } = createCliFixture({ homeFiles: {}, files: { "g.yaml": GREET } });
    const answerPrompts = async (args: string[], ...exchanges: [string, ...string[]][]) => {
      const terminal = inTerminal(...args);
      try {
        for (const [question, ...keys] of exchanges) {
          await terminal.waitForText(question);
          terminal.press(...keys, "Enter");
        }
        await terminal.waitForText("exit 0");
      } finally {
        await terminal.close();
      }
    };
    await answerPrompts(["setup", "--provider", "claude"], ["MCP servers", "Space"]);
    expect(sandbox.read(getHomePath(".opun/config.yaml"))).toMatch(/default_provider: claude[\s\S]*name: memory/);
    await answerPrompts(["add"], ["A file to add", "g.yaml"]);
    await answerPrompts(
      ["subagent", "create"],
      ["Name", "scout"],
      ["When should"],
      ["Provider"],
      ["Model ("],
      ["Capabilities", "maps"],
      ["System prompt"],
      ["routed"],
    );
    await answerPrompts(["delete"], ["Which kind?"], ["Which workflow?"], ["Delete the workflow", "Left"]);
    expect(excludeBuiltIns(await json("list"))).toMatchObject([{ kind: "subagent", name: "scout" }]);
  });
});

describe("setup and chat", () => {
  test.each([
    [
      '{\r\n  // First\r\n  "model": "a/b", // Last\r\n}\r\n',
      (spec) => `{\r\n  "plugin": [${spec}],\r\n  // First\r\n  "model": "a/b", // Last\r\n}\r\n`,
    ],
    ['{"plugin": [\n  "other" // Why\n]}', (spec) => `{"plugin": [\n  ${spec},\n  "other" // Why\n]}`],
    ['\ufeff{"plugin": []}', (spec) => `\ufeff{"plugin": [${spec}]}`],
    ['{"plugin": [["opencode-opun@1", {}]]}', () => '{"plugin": [["opencode-opun@1", {}]]}'],
  ])("setup changes nothing else in %j", async (originalText, getExpectedText) => {
    const { run, sandbox, getHomePath } = createCliFixture({
      homeFiles: { ".config/opencode/opencode.json": originalText },
    });
    await run("setup");
    await run("setup");
    expect(sandbox.read(getHomePath(".config/opencode/opencode.json"))).toBe(
      getExpectedText(`"file://${getBuiltPlugin()}"`),
    );
  });

  test("setup leaves a config intact if the write is partial or the file is not UTF-8", async () => {
    const longConfig = `// ${"x".repeat(5000)}\n{}`;
    const { command, run, sandbox, getHomePath } = createCliFixture({
      homeFiles: { ".config/opencode/opencode.json": longConfig },
    });
    const file = getHomePath(".config/opencode/opencode.json");
    // A file size limit causes a partial write, as a full disk does.
    const sizeLimitedProcess = launchProcess(
      "sh",
      ["-c", 'trap "" XFSZ; ulimit -f 2; exec "$@"', "sh", ...command, "setup"],
      sandbox,
    );
    expect(await sizeLimitedProcess.ended).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("was left as it is"),
    });
    expect(sandbox.read(file)).toBe(longConfig);
    expect(readdirSync(dirname(file)).filter((name) => name.includes("draft"))).toEqual([]);

    const latin1 = Buffer.from("// caf\xe9\n{}", "latin1");
    sandbox.write({ [file]: latin1 });
    expect(await run("setup")).toMatchObject({ code: 1, stderr: expect.stringContaining("Save it as UTF-8") });
    expect(readFileSync(file)).toEqual(latin1);
  });

  test("setup writes through a symlink, even a dangling one, and preserves the file mode", async () => {
    const { run, sandbox, getHomePath } = createCliFixture();
    const [link, target] = [getHomePath(".opun/config.yaml"), getHomePath("dotfiles/opun.yaml")];
    symlinkSync(target, link);
    await run("setup", "--provider", "qwen");
    chmodSync(target, 0o660);
    await run("setup", "--provider", "gemini");
    expect(sandbox.read(target)).toBe("default_provider: gemini\n");
    expect([lstatSync(link).isSymbolicLink(), lstatSync(target).mode & 0o777]).toEqual([true, 0o660]);
  });

  test("setup does not modify an invalid config, and preserves the comments in config.yaml", async () => {
    const yaml = "# Mine\nmcp_servers:\n  - memory # Old\n";
    const { run, json, sandbox, getHomePath } = createCliFixture({
      homeFiles: { ".opun/config.yaml": yaml, ".config/opencode/opencode.json": "{a" },
    });
    expect(await run("setup")).toMatchObject({ code: 1, stderr: expect.stringContaining("opencode.json:1:2") });
    expect(sandbox.read(getHomePath(".config/opencode/opencode.json"))).toBe("{a");
    sandbox.write({ [getHomePath(".config/opencode/opencode.json")]: "" });
    for (const _ of [1, 2]) await run("setup", "--provider", "qwen", "--mcp", "memory");
    const appendedYaml =
      '  - name: memory\n    package: "@modelcontextprotocol/server-memory"\ndefault_provider: qwen\n';
    expect(sandbox.read(getHomePath(".opun/config.yaml"))).toBe(yaml + appendedYaml);
    expect(await json("capability", "list", "-t", "mcp")).toMatchObject([{ name: "memory" }]);
  });

  test("chat starts the provider from --config, forwards arguments and returns its exit code", async () => {
    const script = '#!/bin/sh\ncat "$(echo "$1" | cut -d= -f2)"; shift; echo " $*"; exit 7\n';
    const { sandbox } = createCliFixture({ files: { "bin/qwen": script, "other.yaml": "default_provider: qwen\n" } });
    chmodSync(join(sandbox.project, "bin/qwen"), 0o755);
    const { run } = createOpunCli(sandbox, undefined, { PATH: `${sandbox.project}/bin:${sandbox.env.PATH}` });
    const { code, stdout } = await run("--config", "other.yaml", "chat", "--", "--help", "me");
    expect([code, stdout]).toEqual([7, expect.stringMatching(/cli\.js","mcp","stdio".*other\.yaml.* --help me\n$/)]);
    expect(await run("chat")).toMatchObject(createFailureMatcher(1, "OpenCode is not installed"));
    expect(await run("--config", "none.yaml", "list")).toMatchObject(createFailureMatcher(2, "none.yaml"));
  });
});

describe("runs", () => {
  const parent = { session: "ses_chat" };

  function createTaskRecord(store: JobStore, directory: string, { delivered = true, ended = true } = {}) {
    const writer = store.create("bg", { title: "Look around", parent, directory });
    const task = writer.job.id;
    writer.append({ type: "task.queued", task, title: "Look around", agent: "explore", prompt: "Look." });
    if (!ended) return task;
    writer.append({ type: "task.ended", task, outcome: { state: "completed", text: "Nothing here." } });
    if (delivered) writer.append({ type: "job.delivered" });
    writer.release();
    return task;
  }

  test("lists the latest jobs and all running ones, and finds a job by id prefix", async () => {
    const { json, run, store, sandbox } = createCliFixture();
    const runningId = createTaskRecord(store, sandbox.project, { ended: false });
    const endedIds = Array.from({ length: 5 }, () => createTaskRecord(store, sandbox.project));
    expect((await json("runs", "-n", "2")).map(({ id }) => id)).toEqual([endedIds[4], endedIds[3], runningId]);
    expect((await run("runs", "show", endedIds[0].slice(3, 9))).stdout).toContain("Nothing here.");
    expect(await run("runs", "show", "bg_")).toMatchObject(createFailureMatcher(1, "6 ids"));
    expect(await run("runs", "show", "../..")).toMatchObject(createFailureMatcher(1, "no run or task"));
  });

  test("prune keeps jobs that are recent, running, undelivered, awaiting approval or unmerged", async () => {
    const failingWorkflow = "name: lost\nagents: [{id: s, isolate: true, run: 'echo work > new.txt; exit 1'}]";
    const { json, run, store, sandbox } = createCliFixture({ files: { "lost.yaml": failingWorkflow } });
    const [deliveredId, undeliveredId, runningId] = [{}, { delivered: false }, { ended: false }].map((options) =>
      createTaskRecord(store, sandbox.project, options),
    );
    const [waitingId, unmergedId] = [(await json("run", "ship")).id, (await json("run", "lost.yaml")).id];
    expect(await json("runs", "prune")).toMatchObject({ removed: [] });
    expect((await run("runs", "prune", "--all", "--older-than", "3")).stderr).toContain("cannot be used with");
    const { removed, kept } = await json("runs", "prune", "--all");
    expect([removed, kept.map(({ id }) => id)]).toEqual([[deliveredId], [undeliveredId, waitingId, unmergedId]]);
    const { patches } = await json("runs", "prune", "--all", "--force");
    expect(await json("runs")).toMatchObject([{ id: runningId }]);
    sandbox.git("apply", ...patches);
    expect(sandbox.read("new.txt")).toBe("work\n");
  });

  test("prune deletes only the snapshots of the runs that it deletes", async () => {
    const formatWritingWorkflow = (file, lastCommand) =>
      `name: w\nagents: [{id: s, isolate: true, run: 'echo a | tee ${file}; ${lastCommand}'}]`;
    const { run, sandbox } = createCliFixture({
      files: { "a.yaml": formatWritingWorkflow("a", "true"), "b.yaml": formatWritingWorkflow("b", "false") },
    });
    const gitDirectoryOption = `--git-dir=${resolveAppDirectories(sandbox.project, sandbox.env).data}/worktrees/store`;
    const listSnapshotRefs = () =>
      sandbox.git(gitDirectoryOption, "for-each-ref", "--format=%(refname)", "refs/opun").split("\n");
    expect((await run("run", "b.yaml")).stderr).toContain("Unfinished, not in your files: s");
    const unmergedRefs = listSnapshotRefs();
    await run("run", "a.yaml");
    await run("runs", "prune", "--all", "--dry-run");
    expect(listSnapshotRefs().length).toBeGreaterThan(unmergedRefs.length);
    await run("runs", "prune", "--all");
    expect([listSnapshotRefs(), sandbox.read("a")]).toEqual([unmergedRefs, "a\n"]);
  });

  test("watch exits when its stdout is closed", async () => {
    const { start, run } = createCliFixture();
    const watchProcess = start(["runs", "watch"]);
    await waitUntil(() => watchProcess.output.stdout.includes("Watching"));
    watchProcess.child.stdout.destroy();
    await run("run", "greet", "Ann");
    expect((await watchProcess.ended).code).toBe(0);
  });

  test.skipIf(!existsSync("/dev/full"))("a failed write to stdout is reported with its cause", async () => {
    const { command, sandbox } = createCliFixture();
    const listProcess = launchProcess("sh", ["-c", '"$@" >/dev/full', "sh", ...command, "list"], sandbox);
    expect(await listProcess.ended).toMatchObject(createFailureMatcher(1, "no space left"));
  });

  test("revert undoes an isolated step", async () => {
    const { run, sandbox } = createCliFixture({
      files: { "w.yaml": "name: w\nagents: [{id: s, isolate: true, run: 'echo a | tee new.txt'}]" },
    });
    await run("run", "w.yaml");
    expect(sandbox.exists("new.txt")).toBe(true);
    expect((await run("runs", "revert", "last")).stdout).toContain("new.txt");
    expect(sandbox.exists("new.txt")).toBe(false);
  });

  test("save converts an inline run's steps into a runnable workflow", async () => {
    const { run, store, sandbox } = createCliFixture();
    const writer = store.create("run", { title: "plan", parent, directory: sandbox.project });
    const source = { steps: [{ id: "a", run: "echo planned" }] };
    writer.append({ type: "run.started", workflow: "plan", source, variables: {}, timestamp: "", outputFolder: "" });
    writer.release();
    expect((await run("runs", "save", writer.job.id, "kept")).stdout).toContain(".opencode/opun/workflows/kept.yaml");
    expect((await run("run", "kept")).stdout).toBe("planned\n");
  });
});

test("a test file that is a named pipe is rejected without blocking", async () => {
  const { sandbox, start } = createCliFixture();
  execFileSync("mkfifo", [join(sandbox.project, "pipe.yaml")]);
  const cliProcess = start(["test", "pipe.yaml"]);
  try {
    expect(await cliProcess.ended).toMatchObject({ code: 1, stdout: expect.stringContaining("This is not a file") });
  } finally {
    cliProcess.child.kill("SIGKILL");
  }
});

test("updating every manifest exits 2 when only --yes is missing, and 1 when one fails", async () => {
  const { sandbox, run } = createCliFixture();
  const createManifestFile = (name, content) => ({
    [`${name}.yaml`]: { name, imports: { prompts: [{ name, content }] } },
  });
  for (const name of ["a", "b"]) {
    sandbox.write(createManifestFile(name, "Old."));
    await run("add", `${name}.yaml`, "--yes");
  }
  sandbox.write(createManifestFile("b", "New."));
  expect(await run("manifest", "update")).toMatchObject({ code: 2, stderr: expect.stringContaining("Add --yes") });
  sandbox.write({ "a.yaml": "[" });
  expect((await run("manifest", "update")).code).toBe(1);
});

test("a tiny cost is not formatted as zero", () => {
  const labels = [0, 0.000002, 0.00004, 0.00006, 0.5].map((cost) => formatCost({ input: 1, output: 1, cost }));
  expect(labels).toEqual(["$0.00", "$0.000002", "$0.00004", "$0.0001", "$0.50"]);
});
