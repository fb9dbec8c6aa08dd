import { afterAll, describe, expect, test } from "bun:test";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { buildAgentRegistry, requireSubagent } from "../../../src/agents/agent-registry";
import { resolveAppDirectories } from "../../../src/config/directories";
import { loadConfig } from "../../../src/config/load";
import { setPreset } from "../../../src/config/preset";
import { findUnknownAgentWarnings, listEffectiveSettings } from "../../../src/config/setting-origins";
import { evaluatePermission } from "../../../src/formats/permissions/rules";

const temporaryDirectory = mkdtempSync(join(tmpdir(), "opun-config-"));
afterAll(() => rmSync(temporaryDirectory, { recursive: true }));

function loadTestConfig(projectConfig, globalConfig = undefined, extension = "json") {
  const home = mkdtempSync(join(temporaryDirectory, "home-"));
  mkdirSync(join(home, "repo/.git"), { recursive: true });
  const files = {
    project: join(home, `repo/.opencode/oh-my-opencode-lite.${extension}`),
    global: join(home, ".config/opencode/oh-my-opencode-lite.json"),
  };
  for (const [name, content] of Object.entries({ project: projectConfig, global: globalConfig })) {
    if (content === undefined) continue;
    mkdirSync(dirname(files[name]), { recursive: true });
    writeFileSync(files[name], typeof content === "string" ? content : JSON.stringify(content, null, 2));
  }
  const directories = resolveAppDirectories(join(home, "repo/src/deep"), { HOME: home, USERPROFILE: home });
  return { ...loadConfig(directories), directories, files };
}

const getAgent = (config, name) => requireSubagent(buildAgentRegistry(config, []), name);
const getEffect = (config, name, action, resource = "x") =>
  evaluatePermission(
    [{ action: "*", resource: "*", effect: "allow" }, ...getAgent(config, name).rules],
    action,
    resource,
  );

describe("loading", () => {
  test.each([undefined, "", "// nothing yet\n", "{}"])("%p yields the defaults", (text) => {
    const { config, diagnostics } = loadTestConfig(text);
    expect(config.limits).toEqual({ concurrency: 8, timeout: 1800, stall: 180, depth: 2, tasks: 200 });
    expect([config.blocked, diagnostics]).toEqual([undefined, []]);
  });

  test("accepts a BOM, CRLF, comments, trailing commas, any key case and quoted numbers", () => {
    const text = '\ufeff{\r\n// mine\r\n"Limits": {"concurrency": "3", "stall": 0.25, "timeout": "2m",},\r\n}';
    const { config, diagnostics } = loadTestConfig(text, undefined, "jsonc");
    expect(diagnostics).toEqual([]);
    expect(config.limits).toMatchObject({ concurrency: 3, stall: 0.25, timeout: 120 });
  });

  test("the project config overrides only the keys that it sets", () => {
    const dba = { name: "dba", description: "Databases", prompt: "Global." };
    const { config, layers, files } = loadTestConfig(
      {
        agents: { frontend: { temperature: 0, permission: { webfetch: "deny" } } },
        custom_agents: [{ ...dba, prompt: "Project." }],
        disabled_agents: ["oracle"],
        limits: { depth: 1, per_provider: { b: 2 } },
      },
      {
        agents: { "frontend-ui-ux-engineer": { model: ["a/x", "a/y"], temperature: 1, permission: { bash: "ask" } } },
        custom_agents: [{ ...dba, model: "a/x" }],
        disabled_agents: ["librarian"],
        limits: { concurrency: 2, per_provider: { a: 1 } },
      },
    );
    expect(getAgent(config, "frontend-ui-ux")).toMatchObject({ model: "a/x", fallback: ["a/y"], temperature: 0 });
    expect([getEffect(config, "frontend", "bash"), getEffect(config, "frontend", "webfetch")]).toEqual(["ask", "deny"]);
    expect(config.custom_agents).toEqual([{ ...dba, prompt: "Project." }]);
    expect(config.disabled_agents).toEqual(["librarian", "oracle"]);
    expect(config.limits).toMatchObject({ concurrency: 2, depth: 1, per_provider: { a: 1, b: 2 } });
    const fileByKey = Object.fromEntries(
      listEffectiveSettings(layers).map(({ key, at: position }) => [key, position?.file]),
    );
    expect(fileByKey).toMatchObject({ "limits.concurrency": files.global, "limits.depth": files.project });
    expect(fileByKey["limits.stall"]).toBeUndefined();
  });

  test("an invalid key is dropped alone, and reported with its position", () => {
    const { config, diagnostics, files } = loadTestConfig(
      '{"agents": {"oracle": {\n  "temperature": 9,\n  "modle": "x",\n  "model": "a/x"}},\n"custom_agents": [{"name": "half"}]}',
    );
    expect(config.agents.get("oracle")).toEqual({ model: "a/x" });
    expect([config.blocked, config.custom_agents]).toEqual([undefined, []]);
    expect(diagnostics[0]).toMatchObject({ file: files.project, line: 2, column: 3, severity: "error" });
    expect(diagnostics.at(-1)).toMatchObject({ line: 3, severity: "warning", fix: 'Did you mean "model"?' });
  });

  test("an agent may be named constructor, and an unknown agent name is reported", () => {
    const { config, layers } = loadTestConfig({
      custom_agents: [{ name: "constructor", description: "Builds", prompt: "Build." }],
      agents: { oracel: { model: "a/x" }, limiter: { model: "a/x" } },
    });
    expect([config.blocked, getAgent(config, "constructor").prompt]).toEqual([undefined, "Build."]);
    expect(findUnknownAgentWarnings(layers, ["oracle", "limiter"])).toMatchObject([{ fix: 'Did you mean "oracle"?' }]);
  });
});

describe("failing closed", () => {
  test.each([
    '{"limits": {"cost": "five"}}',
    '{"limits": {"concurrency": 0}}',
    '{"limits": {"timeout": 0}}',
    '{"limits": {"cots": 5}}',
    '{"limits": {"per_provider": {"a": -1}}}',
    '{"limits": 4}',
    '{"limts": {"cost": 5}}',
    '{"cost": 5}',
    '{"limits": {"cost": 5}, "limits": {"depth": 1}}',
    '{"permission": {"bash": "deny"}}',
    '{"agents": {"oracle": {"permissions": {"read": "deny"}}}}',
    '{"agent": {"oracle": {"permission": {"read": "deny"}}}}',
    '{"agents": {"oracle": {"allowed_tools": ["read"]}}}',
    '{"presets": {"p": {"oracle": {"permission": "deny"}}}}',
    '{"agents": {"oracle": ',
    "[]",
    `${"[".repeat(200_000)}`,
  ])("case %# blocks new tasks and reports the position", (text) => {
    const { config, diagnostics, files } = loadTestConfig(text);
    expect(config.blocked).toContain(`${files.project}:1:`);
    expect(diagnostics.map(({ severity }) => severity)).toEqual(["error"]);
  });

  test.each([[{ bash: "nope" }], [{ bash: { "rm *": "dney" } }], [{ bash: false }], [{ bahs: "deny" }], [["bash"]]])(
    "the invalid permission %j is treated as deny",
    (permission) => {
      const custom_agents = [{ name: "broken" }, { name: "mine", description: "d", prompt: "p", permission }];
      const { config } = loadTestConfig({ agents: { "document-writer": { permission, model: "a/x" } }, custom_agents });
      expect([getEffect(config, "document-writer", "bash"), getEffect(config, "mine", "bash")]).toEqual([
        "deny",
        "deny",
      ]);
      expect([config.blocked, getAgent(config, "document-writer").model]).toEqual([undefined, "a/x"]);
      expect(loadTestConfig({ agents: { oracle: { permission } } }).diagnostics).toHaveLength(1);
    },
  );

  test("an invalid permission is reported at its own key", () => {
    const { diagnostics } = loadTestConfig({ agents: { oracle: { permission: { bash: { "rm *": "dney" } } } } });
    expect(diagnostics).toMatchObject([{ line: 6, fix: 'Did you mean "deny"?' }]);
  });

  test("permission aliases apply, and an invalid tools list allows no tool", () => {
    const { config } = loadTestConfig({
      agents: { frontend: { permission: { Shell: "DENY" }, tools: { bash: false } } },
    });
    expect([getEffect(config, "frontend", "bash"), getEffect(config, "frontend", "edit")]).toEqual(["deny", "allow"]);
    expect(getAgent(config, "frontend").tools).toEqual([]);
  });
});

describe("presets", () => {
  const presets = { cheap: { "*": "a/small", oracle: { model: "a/big", variant: "high" } }, best: { "*": "a/big" } };

  test("a preset overrides an agent's own model", () => {
    const { config } = loadTestConfig({
      presets,
      preset: "Cheap",
      agents: { explore: { model: "b/x", variant: "low" } },
    });
    expect(getAgent(config, "explore")).toMatchObject({ model: "a/small", variant: undefined });
    expect(getAgent(config, "oracle")).toMatchObject({ model: "a/big", variant: "high" });
    expect(buildAgentRegistry(config, [])[0].model).toBeUndefined();
  });

  test("an unknown preset is reported with the choices", () => {
    const { diagnostics, directories } = loadTestConfig({ presets, preset: "fastest" });
    expect(diagnostics).toMatchObject([{ fix: "Choose from: cheap, best." }]);
    expect(() => setPreset(directories, "chaep")).toThrow('Did you mean "cheap"?');
  });

  test("setPreset changes nothing else in the file", () => {
    const body = `\r\n\t// mine\r\n\t"presets": ${JSON.stringify(presets)} // last\r\n}`;
    const { directories, files } = loadTestConfig({}, `{${body}`);
    expect(setPreset(directories, "cheap")).toBe(files.global);
    setPreset(directories, "best");
    expect(readFileSync(files.global, "utf8")).toBe(`{\r\n\t"preset": "best",${body}`);
    expect(loadConfig(directories).config.preset).toBe("best");
  });

  test("setPreset writes to the file whose preset takes precedence", () => {
    const { directories, files } = loadTestConfig({ preset: "cheap" }, { presets });
    expect(setPreset(directories, "best")).toBe(files.project);
    expect(loadConfig(directories).config.preset).toBe("best");
  });
});
