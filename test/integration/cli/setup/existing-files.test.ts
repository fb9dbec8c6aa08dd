// Tests `add`, `setup` and `doctor` for a user with existing config and library files, using the built CLI without
// OpenCode.
import { afterEach, expect, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { resolveAppDirectories } from "../../../../src/config/directories";
import { createOpunCli, excludeBuiltIns } from "../../../support/cli";
import { createSandbox, getBuiltPlugin } from "../../../support/sandbox";

const HOST_CONFIG = ".config/opencode/opencode.json";
const PLUGIN_CONFIG = ".config/opencode/oh-my-opencode-lite.json";
const formatAgentFile = (name, text = "Check.") => `---\nname: ${name}\ndescription: Checks\n---\n${text}\n`;
const formatWorkflowFile = (word) => `name: greet\nsteps:\n  - run: echo ${word}\n`;

const sandboxes = [];
afterEach(() => {
  for (const sandbox of sandboxes.splice(0)) sandbox.remove();
});

function createCliFixture(homeFiles, files = {}, getEnv = () => ({})) {
  const sandbox = createSandbox("http://127.0.0.1:1", { plugin: false, homeFiles, files });
  sandboxes.push(sandbox);
  const getHomePath = (path) => join(sandbox.home, path);
  return {
    sandbox,
    getHomePath,
    readHomeFile: (path) => sandbox.read(getHomePath(path)),
    ...createOpunCli(sandbox, undefined, getEnv(getHomePath)),
  };
}

test("setup detects a Claude Code directory, and add imports its valid items", async () => {
  const { run, json, getHomePath } = createCliFixture({
    ".claude/agents/a.md": formatAgentFile("checker"),
    ".claude/agents/db/a.md": formatAgentFile("checker", "Check SQL."),
    ".claude/agents/broken.md": "---\nname: [\n---\nText",
    ".claude/agents/README.md": "About",
    ".claude/commands/git/fix.md": "Fix #$1: $2",
    ".claude/plugins/market/agents/other.md": formatAgentFile("other"),
    ".claude/settings.json": { model: "opus" },
  });
  expect((await run("setup")).stdout).toContain("Found 2 Claude Code subagents. To add: opun add ");
  expect(await run("add", getHomePath(".claude"))).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("broken.md:"),
  });
  expect(excludeBuiltIns(await json("list")).map(({ kind, name }) => `${kind} ${name}`)).toEqual([
    "subagent checker",
    "subagent db-checker",
    "prompt fix",
  ]);
  expect((await run("prompt", "fix", "12", "the", "parser")).stdout).toBe("Fix #12: the parser\n");
  expect((await run("add", getHomePath(".claude/commands"))).stdout).toBe(
    `Skipped 1 item from ${getHomePath(".claude/commands")}: already in your library, with identical content.\n`,
  );
  expect((await run("setup")).stdout).not.toContain("To add:");
});

test("add imports a peer plugin's models and preserves the existing settings and comments", async () => {
  const agents = {
    oracle: { model: "b/big", variant: "max" },
    explorer: { model: "b/small" },
    fixer: { model: "b/x" },
  };
  const { run, readHomeFile } = createCliFixture(
    { [PLUGIN_CONFIG]: '{\n  "agents": { "Oracle": { "model": "a/mine" } } // Mine\n}\n' },
    { "oh-my-opencode-slim.jsonc": `// Theirs\n${JSON.stringify({ agents })}` },
  );
  const { stderr } = await run("add", "oh-my-opencode-slim.jsonc");
  expect(stderr).toMatch(/Kept your agents.Oracle.model[\s\S]*"agents.fixer" is not carried over/);
  await run("setup", "--fast", "a/small");
  expect(JSON.parse(readHomeFile(PLUGIN_CONFIG).replace("} // Mine", "}"))).toEqual({
    models: { fast: "a/small" },
    agents: { Oracle: { model: "a/mine" }, explore: { model: "b/small" } },
  });
});

test("doctor reports a duplicate install, a conflicting plugin and misplaced files; setup replaces the duplicate", async () => {
  const formatPluginList = (firstEntry) =>
    `{"plugin": [\n  [${firstEntry}, {"a": 1}], // Ours\n  "oh-my-opencode@4"\n]}`;
  const { run, json, readHomeFile } = createCliFixture(
    {
      "old/package.json": { name: "opencode-opun", version: "0.0.9" },
      [HOST_CONFIG]: formatPluginList('"../../old"').replace("\n]", ',\n  "/gone/opencode-opun"\n]'),
      ".opun/agents/a.md": formatAgentFile("a"),
    },
    { ".opencode/opun.json": {}, ".opencode/opun/workflows/release/x.yaml": formatWorkflowFile("x") },
  );
  const { fixes } = await json("doctor");
  expect(fixes.slice(1)).toEqual(
    ["another copy (0.0.9)", "which is gone", "oh-my-opencode has", "opun.json:", "agents:", "release:"].map((part) =>
      expect.stringContaining(part),
    ),
  );
  await run("setup");
  expect(readHomeFile(HOST_CONFIG)).toBe(formatPluginList(`"file://${getBuiltPlugin()}"`));
});

test("setup registers the plugin in OPENCODE_CONFIG_DIR when it is set", async () => {
  const { run, readHomeFile } = createCliFixture({}, {}, (home) => ({ OPENCODE_CONFIG_DIR: home("work") }));
  await run("setup");
  expect(JSON.parse(readHomeFile("work/opencode.json"))).toEqual({ plugin: [`file://${getBuiltPlugin()}`] });
});

test.each([
  '{\r\n  // First\r\n  "model": "a/b", // Last\r\n}\r\n',
  '{"plugin": [\n  // Why\n  "other"\n]}',
  '\ufeff{"model": "a/b"}',
])("setup --remove restores the config %j exactly", async (originalText) => {
  const { run, readHomeFile } = createCliFixture({ [HOST_CONFIG]: originalText });
  await run("setup");
  await run("setup", "--remove");
  expect(readHomeFile(HOST_CONFIG)).toBe(originalText);
});

test("setup --remove lists unmerged work, and deletes it only with --force", async () => {
  const steps = 'steps:\n  - {isolate: true, run: "echo new > draft.txt; false"}\n';
  const { run, sandbox, getHomePath } = createCliFixture({ ".opun/workflows/draft.yaml": steps }, { "a.txt": "a" });
  const runProjectGit = (...args) =>
    execFileSync("git", ["-c", "user.name=a", "-c", "user.email=a@b", ...args], { cwd: sandbox.project });
  runProjectGit("init", "-q");
  writeFileSync(join(sandbox.project, "b.txt"), "b");
  runProjectGit("add", ".");
  runProjectGit("commit", "-qm", "Start");
  await run("run", "draft");
  const { data } = resolveAppDirectories(sandbox.project, sandbox.env);
  const [, worktree] = /Unmerged work of .*\n {2}\S+ in (.*)/.exec((await run("setup", "--remove", "--yes")).stdout);
  expect(existsSync(join(worktree, "draft.txt"))).toBe(true);
  await run("setup", "--remove", "--force");
  const candidatePaths = [
    worktree,
    data,
    getHomePath("opun-worktrees"),
    join(sandbox.project, ".git/opun-project"),
    getHomePath(".opun"),
  ];
  expect(candidatePaths.filter((path) => existsSync(path))).toEqual([getHomePath(".opun")]);
});

test("a warning is printed when a project workflow overrides a user workflow", async () => {
  const { run } = createCliFixture(
    { ".opun/workflows/a.yaml": formatWorkflowFile("mine") },
    { ".opencode/opun/workflows/b.yaml": formatWorkflowFile("theirs") },
  );
  for (const command of [["run", "greet"], ["list"], ["check"], ["doctor"]]) {
    const { stdout, stderr } = await run(...command);
    expect(stdout + stderr).toContain('workflow "greet" replaces your own');
  }
});

test("subagent info describes OpenCode's agents", async () => {
  const { json } = createCliFixture({
    ".config/opencode/agents/auditor.md": "---\ndescription: Audits\nmodel: a/b\n---\nAudit.",
  });
  expect(await json("subagent", "info", "auditor")).toMatchObject({ source: "host", model: "a/b", prompt: "Audit." });
  expect(await json("subagent", "info", "general")).toMatchObject({ source: "host" });
});

test("setup --remove in a script deletes no run without --yes", async () => {
  const { run } = createCliFixture({ ".opun/workflows/one.yaml": "steps: [{run: 'true'}]" });
  await run("run", "one");
  expect(await run("setup", "--remove")).toMatchObject({ code: 2, stderr: expect.stringContaining("add --yes") });
  expect((await run("runs")).stdout).toContain("completed");
});
