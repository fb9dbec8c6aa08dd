import { afterAll, describe, expect, test } from "bun:test";
import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { preparePrompt, renderPrompt } from "../../../../src/actions/prompts";
import { listUserTools } from "../../../../src/actions/user-tools/catalog";
import { executeUserTool } from "../../../../src/actions/user-tools/execute";
import { resolveMcpServers } from "../../../../src/actions/user-tools/mcp-servers";
import { resolveAppDirectories } from "../../../../src/config/directories";
import { extractJson, validateJsonSchema } from "../../../../src/formats/schemas/json-schema";
import { getValueAtPath } from "../../../../src/formats/value";
import { loadLibrary } from "../../../../src/library/load";

const root = realpathSync(mkdtempSync(join(tmpdir(), "opun-tools-")));
afterAll(() => rmSync(root, { recursive: true, force: true }));
const ALLOW = { action: "*", resource: "*", effect: "allow" };
const createDenyOptions = (action, resource = "*") => ({ rules: [ALLOW, { action, resource, effect: "deny" }] });

async function createFixture(files, projectFiles = {}) {
  const home = mkdtempSync(join(root, "home-"));
  const directory = join(home, "project");
  mkdirSync(join(directory, ".git"), { recursive: true });
  for (const [base, entries] of [
    [join(home, ".opun"), files],
    [directory, projectFiles],
  ]) {
    for (const [name, content] of Object.entries(entries)) {
      mkdirSync(dirname(join(base, name)), { recursive: true });
      writeFileSync(join(base, name), typeof content === "string" ? content : JSON.stringify(content));
    }
  }
  const env = { PATH: process.env.PATH, HOME: home, KEY: "s3cret" };
  const library = await loadLibrary(resolveAppDirectories(directory, env));
  const createContext = ({ rules = [ALLOW], ...rest } = {}) => ({
    library,
    directory,
    home,
    env,
    access: { rules, project: directory },
    signal: new AbortController().signal,
    runWorkflow: async (name, variables) => ({ title: name, text: JSON.stringify([name, variables]) }),
    ...rest,
  });
  const toolListing = listUserTools(library, true);
  return {
    ...createContext(),
    ...toolListing,
    callTool: async (name, input, overrides?) =>
      (
        await executeUserTool(
          toolListing.tools.find((userTool) => userTool.name === name),
          input,
          createContext(overrides),
        )
      ).text,
    render: (text, values = {}, overrides?) =>
      renderPrompt(preparePrompt(library, text), {
        ...createContext(overrides),
        lookup: (path) => getValueAtPath(values, path),
      }),
  };
}

describe("prompts", () => {
  const promptFiles = {
    "promptgarden/brief.md": `---
variables:
  - {name: topic, description: What to cover, required: true}
  - {name: tone, default: plain, enum: [plain, warm]}
  - {name: long, type: boolean}
---
{{topic}} in a {{.tone}} tone{{#if long}}, at length{{/if}}. {{include:sign}}`,
    "promptgarden/sign.md": "---\nvariables: [{name: team, default: Docs}]\n---\n{{author}} of {{team}}",
    "promptgarden/ping.md": "{{include:pong}}",
    "promptgarden/pong.md": "{{promptgarden://ping}}",
    "promptgarden/broken.md": "---\ndescription: x\n---\nfine\n{{#if a}}",
  };

  test("apply variable defaults and types, also through includes", async () => {
    const { render, library } = await createFixture(promptFiles);
    for (const text of ["@brief", "promptgarden://brief\n", "{{include:brief}}"]) {
      const rendered = await render(text, { topic: "{{author}}", author: "Al", long: "no" });
      expect(rendered.text).toBe("{{author}} in a plain tone. Al of Docs");
      const required = preparePrompt(library, text).variables.filter((variable) => variable.required);
      expect(required.map(({ name }) => name)).toEqual(["topic", "author"]);
    }
    expect((await render("Ask @brief")).text).toBe("Ask @brief");
  });

  test("report all variable errors at once", async () => {
    const { render } = await createFixture(promptFiles);
    await expect(render("@brief", { tone: "rude" })).rejects.toThrow(
      /topic is required: What to cover\n.*plain, warm.\nauthor is required/,
    );
  });

  test("reject cycles and unknown prompts, and report syntax errors with file and line", async () => {
    const { library } = await createFixture(promptFiles);
    expect(() => preparePrompt(library, "@ping")).toThrow("ping → pong → ping");
    expect(() => preparePrompt(library, "{{include:breif}}")).toThrow('Did you mean "brief"');
    expect(preparePrompt(library, "@broken").problems).toMatchObject([
      { file: expect.stringContaining("broken.md"), line: 5 },
    ]);
  });

  test("insert files verbatim, if the read permission allows it", async () => {
    const { render, directory } = await createFixture(
      {},
      { "a.txt": "\ufeff{{x}}", big: "x".repeat(2_000_001), binary: "\0" },
    );
    const rendered = await render("{{file:{{name}}.txt}}{{#if no}}{{file:absent}}{{/if}}", { name: "a" });
    expect(rendered).toMatchObject({ text: "{{x}}", files: [join(directory, "a.txt")] });
    await expect(render("{{file:a.txt}}", {}, createDenyOptions("read", "*.txt"))).rejects.toThrow('read "*.txt"');
    for (const [name, cause] of [
      ["big", "over 2 MB"],
      ["binary", "not UTF-8"],
      [".git", "not a file"],
      ["{{env.KEY}}", /^(?!.*s3cret).*no such file/],
    ]) {
      await expect(render(`{{file:${name}}}`)).rejects.toThrow(cause);
    }
  });
});

describe("listing", () => {
  test("tool names are sanitized and shadow no other tool", async () => {
    const tools = ["bash", "opun_bash", "a.b", "7z", "workflow_run", "list-files"].map((id) => ({
      id,
      command: "true",
    }));
    const fixture = await createFixture({ "tools/all.yaml": { tools } });
    expect(Object.fromEntries(fixture.tools.map(({ name, tool }) => [tool.id, name]))).toEqual({
      bash: "opun_bash_2",
      opun_bash: "opun_bash",
      "a.b": "a_b",
      "7z": "opun_7z",
      workflow_run: "opun_workflow_run",
      "list-files": "list-files",
      "search-code": "search-code",
      "run-tests": "run-tests",
    });
  });

  test("an empty library adds nothing to a host", async () =>
    expect(listUserTools((await createFixture({})).library).tools).toEqual([]));

  test("tools that could never run are reported", async () => {
    const { diagnostics } = await createFixture({
      "mcp/tools/a.yaml": { name: "a", input_schema: {} },
      "tools/b.yaml": { prompt_ref: "none" },
    });
    expect(diagnostics.map(({ cause, fix }) => cause + fix)).toEqual([
      expect.stringContaining("unbound"),
      expect.stringContaining('no prompt named "none"'),
    ]);
  });
});

describe("calling", () => {
  test("a command receives arguments as shell words, never as shell source", async () => {
    const { callTool } = await createFixture({
      "tools/say.yaml": { command: "printf '<%s>' {{who}} {{mood}}", config: { mood: "calm" } },
    });
    expect(await callTool("say", { who: "a b", args: ["$HOME;"] })).toBe("<a b><calm><$HOME;>");
    expect(await callTool("say", { who: 1, arguments: "'x y' `z`" })).toBe("<1><calm><x y><`z`>");
    await expect(callTool("say", { mood: "x" })).rejects.toThrow(/no argument "mood".\nwho is required/);
  });

  test("a search that finds nothing is not a failure", async () => {
    const { callTool } = await createFixture({ "tools/fail.yaml": { command: "false" } }, { "a.txt": "needle" });
    expect(await callTool("search-code", { args: ["needle"] })).toContain("a.txt:1:needle");
    expect(await callTool("search-code", { args: ["thread"] })).toBe("No matches.");
    await expect(callTool("fail", {})).rejects.toThrow("exited with code 1");
  });

  test("a script gets its arguments by position", async () => {
    const declaredArguments = [{ name: "first" }, { name: "second", default: "b", choices: ["a", "b"] }];
    const script = '#!/bin/sh\nprintf "<%s>" "$@" "$OPUN_CONTEXT"';
    const { callTool } = await createFixture({
      "tools/s.yaml": { script, arguments: declaredArguments, context: { a: 1 } },
    });
    expect(await callTool("s", { args: ["c d"] })).toBe('<><b><c d><{"a":1}>');
    await expect(callTool("s", { second: "z" })).rejects.toThrow("Use one of: a, b");
  });

  test("permissions and provider restrictions are enforced", async () => {
    const { callTool, directory } = await createFixture({
      "tools/mark.yaml": { command: "touch marker", providers: ["gemini"] },
    });
    const model = { provider: "local", id: "m1" };
    await expect(callTool("mark", {}, createDenyOptions("bash"))).rejects.toThrow("denies");
    await expect(callTool("mark", {}, createDenyOptions("mark"))).rejects.toThrow("denies");
    await expect(callTool("mark", {}, { model })).rejects.toThrow("only for gemini");
    expect(existsSync(join(directory, "marker"))).toBe(false);
    expect(await callTool("mark", {}, { model, providers: { gemini: "local/m1" } })).toBe("(no output)");
  });

  test("workflow and prompt tools pass on config, context and the caller's text", async () => {
    const { callTool } = await createFixture({
      "workflows/audit.yaml": {
        name: "audit",
        variables: [{ name: "path", required: true }],
        agents: [{ prompt: "{{path}}" }],
      },
      "promptgarden/why.md": "Explain {{args}}.",
      "tools/audit.yaml": { workflow_ref: "audit", config: { depth: 2 } },
      "tools/why.yaml": { prompt_ref: "why", context: { brief: true } },
    });
    expect(JSON.parse(await callTool("audit", { path: "a", args: "b" }))).toEqual([
      "audit",
      { depth: 2, path: "a", args: "b" },
    ]);
    expect(await callTool("why", { args: "E42" })).toBe("Explain E42.\n\nbrief: true");
  });
});

describe("MCP tool files", () => {
  const input_schema = { type: "object", properties: { n: { type: "integer", default: 4 } } };
  const createScriptFixture = (code, overrides = {}) =>
    createFixture({
      "mcp/tools/js.yaml": { name: "js", input_schema, implementation: { type: "javascript", code }, ...overrides },
    });

  test.each([
    "function double(n) { return n * 2 }\nfunction go(input) { console.log(1); return { v: double(input.n) } }",
    "const go = async ({ n }) => { const twice = (x) => x * 2; return { v: twice(await n) } }",
  ])("runs %j with defaults", async (code) => {
    const { callTool } = await createScriptFixture(code);
    expect(await callTool("js", { n: null })).toBe('{"v":8}');
    await expect(callTool("js", { n: "x" })).rejects.toThrow(/do not match the input_schema of js:\nn: /);
  });

  test.each([
    ["function f() { for (;;); }", "stopped after", { timeout: 1 }],
    ["function f() { const all = []; for (;;) all.push(new ArrayBuffer(1e7)) }", "out of memory", { timeout: 60 }],
    ["function f() { return f() + 1 }", /stack/, {}],
    ["function f() { return process.env }", "not defined", {}],
    ["function f( {", "js failed", {}],
    ["function f() { return {} }", "output_schema", { output_schema: { required: ["v"] } }],
  ])("rejects %j", async (code, cause, overrides) => {
    await expect((await createScriptFixture(code, overrides)).callTool("js", {})).rejects.toThrow(cause);
  });

  test("a busy script does not block the main thread, and can be cancelled", async () => {
    const { callTool } = await createScriptFixture("function f() { for (;;); }", { timeout: 600 });
    await expect(callTool("js", {}, { signal: AbortSignal.timeout(500) })).rejects.toThrow("cancelled");
  });

  test("binds to a server's tool of the same name", async () => {
    const server = {
      name: "notes",
      command: "node",
      args: [join(import.meta.dirname, "../../../support/tool-server.mjs")],
      env: { NOTES_KEY: "${KEY}" },
    };
    const { callTool } = await createFixture({
      "config.yaml": { mcp_servers: [{ name: "gone", command: join(root, "absent") }, server] },
      "mcp/tools/other.yaml": { name: "other", input_schema: {} },
      "mcp/tools/find.yaml": {
        name: "find-notes",
        input_schema: { properties: { topic: { type: "string" }, most: { default: 3 } } },
        output_schema: { properties: { notes: { type: "array" } } },
      },
    });
    expect(await callTool("find-notes", { topic: "a" })).toBe('{"notes":["a","3","s3cret"]}');
    await expect(callTool("find-notes", { topic: "odd" })).rejects.toThrow("output_schema");
    await expect(callTool("find-notes", { topic: "crash" })).rejects.toThrow('failed on "notes"');
    await expect(callTool("find-notes", { topic: "a" }, createDenyOptions("notes_*"))).rejects.toThrow(
      '"notes" is denied',
    );
    await expect(callTool("other", {})).rejects.toThrow(/unbound.*\n.*"gone" did not start/);
  });
});

test("MCP servers are expanded, skipped or reported", async () => {
  const { library, env, home } = await createFixture({
    "shared-config.yaml": {
      mcp_servers: [
        { name: "opun", command: "opun" },
        { name: "unwanted", command: "a", installed: false },
        { name: "files", command: "serve", args: ["~/docs", "${MODE:-ro}"] },
        { name: "needy", command: "a", env: { A: "${ONE}${TWO}" } },
      ],
    },
    "config.yaml": {
      mcp_servers: ["bare", { name: "files", env: { A: "${KEY}" } }, { name: "theirs", env: { B: "b" } }],
    },
  });
  expect(resolveMcpServers(library, env, home)).toEqual({
    servers: [
      { name: "files", command: ["serve", `${home}/docs`, "ro"], environment: { A: "s3cret" } },
      { name: "theirs", command: [], environment: { B: "b" } },
    ],
    diagnostics: [expect.objectContaining({ cause: expect.stringContaining("ONE, TWO") })],
  });
});

describe("JSON in an answer", () => {
  const schema = { type: "object", properties: { ok: { type: "boolean" } }, required: ["ok"] };

  test.each([
    '{"ok":true}',
    'It was {"ok":false}, and now:\n```json\n{"ok":true}\n```\nBye',
    'See [1] and {this}: {"ok":true} (it\'s "done" [sic])',
    'Use a { here. {"ok":true}',
  ])("is found in %j", (text) => expect(extractJson(text, schema)).toEqual({ ok: true, value: { ok: true } }));

  test.each(["All good.", '{"ok":"yes"}', '{"items":[{"ok":true},{"ok"', '{"inner":{"ok":true}}'])(
    "is not found in %j",
    (text) => {
      expect(extractJson(text, schema).ok).toBe(false);
    },
  );

  test("properties of Object.prototype do not count as present", () => {
    expect(validateJsonSchema({ required: ["constructor"] }, {})).toHaveLength(1);
    expect(validateJsonSchema({ properties: { toString: { type: "string" } } }, {})).toEqual([]);
  });
});
