import { expect, test } from "bun:test";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildAgentRegistry } from "../../../src/agents/agent-registry";
import { resolveModels } from "../../../src/agents/model-resolution";
import { createDefaultConfig } from "../../../src/config/defaults";
import { resolveAppDirectories } from "../../../src/config/directories";
import { loadConfig } from "../../../src/config/load";
import { formatModelRef } from "../../../src/formats/model";

const models = ["small", "main", "big", "fast"].map((id) => ({ provider: "local", id, variants: [] }));
const BOTH_TIERS = { fast: "local/small", strong: "big" };

function resolveModelLabels(specifier, tiers) {
  const catalog = { agents: [], mcpServers: [], models };
  const callerModel = { provider: "local", id: "main" };
  return resolveModels(specifier, {
    catalog,
    callerModel: callerModel,
    tiers,
    providers: {},
    env: {},
    describeMissingCli: () => "",
  }).map(formatModelRef);
}

test.each([
  [{ model: "fast" }, BOTH_TIERS, ["local/small"]],
  [{ model: " Strong " }, BOTH_TIERS, ["local/big"]],
  [{ model: "fast", fallback: ["strong"] }, BOTH_TIERS, ["local/small", "local/big"]],
  [{ model: "fast", fallback: ["strong"] }, {}, ["local/main"]],
  [{ provider: "claude", model: "strong" }, BOTH_TIERS, ["local/big"]],
  [{ provider: "local", model: "fast" }, BOTH_TIERS, ["local/fast"]],
])("%j with the tiers %j resolves to %j", (specifier, tiers, expected) => {
  expect(resolveModelLabels(specifier, tiers)).toEqual(expected);
});

test("the error for a tier with an unknown model names the setting", () => {
  expect(() => resolveModelLabels({ model: "fast" }, { fast: "local/tiny" })).toThrow(
    /^models\.fast in .*no model "local\/tiny"/,
  );
});

test("search agents default to the fast tier and the oracle to strong, unless they set a model", () => {
  const getAgentModels = (config) =>
    Object.fromEntries(
      buildAgentRegistry({ ...createDefaultConfig(), ...config }, []).flatMap(({ name, model }) =>
        model ? [[name, model]] : [],
      ),
    );
  expect(getAgentModels({})).toEqual({});
  const agents = new Map([
    ["librarian", { model: "local/main" }],
    ["orchestrator", { model: "strong" }],
  ]);
  expect(getAgentModels({ models: BOTH_TIERS, agents })).toEqual({
    explore: "local/small",
    librarian: "local/main",
    oracle: "big",
    orchestrator: "big",
  });
});

test("OPENCODE_CONFIG_DIR overrides the global and the project config", () => {
  const home = mkdtempSync(join(tmpdir(), "tiers-"));
  const files = {
    ".config/opencode": { models: { fast: "global", strong: "global" }, disabled_agents: ["oracle"] },
    "project/.opencode": { models: { fast: "project", strong: "fast" } },
    work: { models: { fast: "profile" } },
  };
  for (const [directory, config] of Object.entries(files)) {
    mkdirSync(join(home, directory), { recursive: true });
    writeFileSync(join(home, directory, "oh-my-opencode-lite.json"), JSON.stringify(config));
  }
  const env = { HOME: home, USERPROFILE: home, OPENCODE_CONFIG_DIR: join(home, "work") };
  const { config, diagnostics } = loadConfig(resolveAppDirectories(join(home, "project"), env));
  expect(config).toMatchObject({ models: { fast: "profile", strong: "global" }, disabled_agents: ["oracle"] });
  expect(diagnostics.map(({ fix }) => fix)).toEqual([expect.stringContaining("Name a model")]);
});
